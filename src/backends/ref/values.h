/* How the reference kernels reach their operands. Whatever its type, an element is computed as a
 * double or as a 64-bit integer, and is loaded and stored a run at a time. */
#ifndef FRL_BACKENDS_REF_VALUES_H
#define FRL_BACKENDS_REF_VALUES_H

#include "ferrule/backend.h"
#include "numerics/checked.h"
#include "numerics/elements.h"

enum {
    FRL_ELEMENTS_PER_POLL = 4096
};

/* `real` for a float type; `whole` for integers and bool, with uint64 as its bits. */
typedef union frl_value {
    double real;
    int64_t whole;
} frl_value;

typedef struct frl_array {
    const frl_tensor *tensor; /* NULL for an omitted input */
    char *data;
    frl_type type;
    bool is_float;
    int rank;
    const int64_t *dims;
    int64_t count;
    int64_t size;         /* of an element */
    int64_t zero_point;   /* the first, if there are several */
    const frl_call *call; /* if it is an operand of one */
} frl_array;

frl_array frl_array_of(const frl_tensor *tensor, void *data);
frl_array frl_call_input(const frl_call *call, size_t index);
frl_array frl_call_output(const frl_call *call, size_t index);
/* Whether its call is cancelled. A long loop then stops, with whatever it has written. */
static inline bool frl_array_is_abandoned(const frl_array *array)
{
    return array->call && frl_call_is_cancelled(array->call);
}

/* For a loop over single elements: whether to go on to this one. It asks only now and then. */
static inline bool frl_goes_on(const frl_call *call, int64_t element)
{
    return element % FRL_ELEMENTS_PER_POLL != FRL_ELEMENTS_PER_POLL - 1 ||
           !frl_call_is_cancelled(call);
}

/* The product of the dimensions from `first` up to `end`. */
int64_t frl_array_span(const frl_array *array, int first, int end);

/* These take `count` elements, from element `at` on and `step` apart. */
void frl_array_load(const frl_array *array, int64_t at, int64_t step, int64_t count,
                    frl_value *values);
void frl_array_store(const frl_array *array, int64_t at, int64_t step, int64_t count,
                     const frl_value *values);
void frl_array_copy(const frl_array *to, int64_t to_at, int64_t to_step, const frl_array *from,
                    int64_t from_at, int64_t from_step, int64_t count);

static inline frl_value frl_array_get(const frl_array *array, int64_t at)
{
    frl_value value;
    frl_array_load(array, at, 1, 1, &value);
    return value;
}

static inline void frl_array_set(const frl_array *array, int64_t at, frl_value value)
{
    frl_array_store(array, at, 1, 1, &value);
}

/* A number as the array's kind of value. */
double frl_value_to_real(const frl_array *array, frl_value value);
frl_value frl_value_from_real(const frl_array *array, double real);

static inline int64_t frl_wrapping_add(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static inline int64_t frl_wrapping_mul(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

/* Bytes of scratch; SIZE_MAX, which no allocation meets, if that is too many to count. */
static inline size_t frl_scratch_for(int64_t count, size_t size)
{
    size_t bytes;
    return frl_checked_mul(count, size, &bytes) ? bytes : SIZE_MAX;
}

/* The lines of elements along one axis. */
typedef struct frl_lanes {
    int64_t count;
    int64_t length;
    int64_t step;
} frl_lanes;

/* Along the layer's AXIS. */
frl_lanes frl_lanes_of(const frl_layer *layer, const frl_tensor *tensor);

static inline int64_t frl_lane_start(frl_lanes lanes, int64_t lane)
{
    return lane / lanes.step * lanes.length * lanes.step + lane % lanes.step;
}

#endif
