/* The table of operators, and what a lowering is given. */
#ifndef FRL_FORMATS_TFLITE_OPERATORS_H
#define FRL_FORMATS_TFLITE_OPERATORS_H

#include "formats/tflite/record.h"
#include "graph/compose.h"

typedef struct frl_lite_row frl_lite_row;
typedef struct frl_lite_scope frl_lite_scope;

/* One operator, while it is being lowered. */
typedef struct frl_lite_call {
    frl_graph *graph;
    frl_lite_scope *scope;
    const frl_lite_row *row;
    const frl_lite_operator *record;
    const frl_lite_options *options;
    const frl_tensor *like; /* the first output, as the file declares it */

    /* Those that the row requires are there. Any other may be NULL, and `in` may be read up to the
     * row's most. A variable tensor arrives as its present value. */
    size_t input_count;
    frl_tensor **in;
    size_t output_count;
    frl_tensor **results;
} frl_lite_call;

/* Returns the first result, and stores any others. Results need the declared types, and are then
 * given the declared scales. A failure is left in the graph. */
typedef frl_tensor *frl_lite_lowering(frl_lite_call *call);

/* Sets of types. */
enum {
    FRL_LITE_FLOATS = 1 << 0,
    FRL_LITE_INTEGERS = 1 << 1, /* without a scale */
    FRL_LITE_BOOL = 1 << 2,
    FRL_LITE_QUANTISED_8 = 1 << 3,
    FRL_LITE_QUANTISED_16 = 1 << 4, /* or wider */
    FRL_LITE_COMPLEX = 1 << 5,
    FRL_LITE_PER_AXIS = 1 << 6,
    FRL_LITE_RESOURCE = 1 << 7,
    /* Complex too, by lowering the operator once for each part. */
    FRL_LITE_PARTWISE = 1 << 8,
    /* No type: the delegate decodes none of this family's options, and leaves it to the host. */
    FRL_LITE_FILE_ONLY = 1 << 9,
};

enum {
    FRL_LITE_MANY = UINT8_MAX
};

struct frl_lite_row {
    const char *name;
    frl_lite_lowering *lower; /* NULL if the operator is refused */
    uint16_t types;           /* that the subject may have */
    uint8_t least_inputs;
    uint8_t most_inputs;
    frl_function function; /* for a lowering that serves several operators */
    uint8_t subject;       /* the input that holds the data */
    uint8_t extra_outputs; /* besides the first; FRL_LITE_MANY for any number, even none */
};

/* NULL if the operator is not even known by name. */
const frl_lite_row *frl_lite_row_of(const frl_lite_operator *record);

/* ---- For lowerings (scope.c) ---- */

/* The operator is sound, but is left to a plug-in; or it is wrong. Both return NULL. */
frl_tensor *frl_lite_refuse(frl_lite_call *call, const char *format, ...) FRL_PRINTF(2, 3);
frl_tensor *frl_lite_fail(frl_lite_call *call, const char *format, ...) FRL_PRINTF(2, 3);
/* The records of operands, which must be there. */
const frl_lite_tensor *frl_lite_input(const frl_lite_call *call, size_t index);
const frl_lite_tensor *frl_lite_output(const frl_lite_call *call, size_t index);
const frl_lite_tensor *frl_lite_intermediate(const frl_lite_call *call, size_t index);
/* Gives its next value to an input, which must be a variable tensor (variables.c). */
void frl_lite_update(frl_lite_call *call, size_t index, frl_tensor *next);

#endif
