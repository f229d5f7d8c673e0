#include "base/types.h"

#include <inttypes.h>
#include <stdio.h>

#include "numerics/checked.h"

typedef struct type_facts {
    const char *name;
    size_t size;
} type_facts;

static const type_facts types[] = {
    [FRL_TYPE_UNKNOWN] = {"unknown", 0}, [FRL_FLOAT32] = {"float32", 4},
    [FRL_FLOAT16] = {"float16", 2},      [FRL_BFLOAT16] = {"bfloat16", 2},
    [FRL_FLOAT64] = {"float64", 8},      [FRL_INT8] = {"int8", 1},
    [FRL_UINT8] = {"uint8", 1},          [FRL_INT16] = {"int16", 2},
    [FRL_UINT16] = {"uint16", 2},        [FRL_INT32] = {"int32", 4},
    [FRL_UINT32] = {"uint32", 4},        [FRL_INT64] = {"int64", 8},
    [FRL_UINT64] = {"uint64", 8},        [FRL_BOOL] = {"bool", 1},
};

static const type_facts *facts(frl_type type)
{
    return &types[(size_t)type < FRL_COUNT_OF(types) ? type : FRL_TYPE_UNKNOWN];
}

const char *frl_type_name(frl_type type)
{
    return facts(type)->name;
}

size_t frl_type_size(frl_type type)
{
    return facts(type)->size;
}

frl_shape_text frl_shape_text_of(int rank, const int64_t *dims)
{
    if (rank < 0)
        return (frl_shape_text){"any shape"};
    frl_shape_text shape = {"scalar"};
    size_t length = 0;
    for (int axis = 0; axis < FRL_MIN(rank, FRL_MAX_RANK); axis++) {
        char *end = shape.text + length;
        size_t room = sizeof shape.text - length;
        const char *cross = axis ? "x" : "";
        length +=
            (size_t)(dims[axis] == FRL_OPEN ? snprintf(end, room, "%s?", cross)
                                            : snprintf(end, room, "%s%" PRId64, cross, dims[axis]));
    }
    return shape;
}
