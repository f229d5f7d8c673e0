/* The operator table: what each operator takes and gives, how its attributes lie in a file, and
 * which of its uses are legal. Reading, writing and lowering all go by it. */
#ifndef FRL_FORMATS_TOSA_OPERATORS_H
#define FRL_FORMATS_TOSA_OPERATORS_H

#include "formats/tosa/program.h"

/* An operand has a fixed tosa_type, or one of these. */
enum {
    TOSA_AS_INPUT = 64, /* the typing's first type */
    TOSA_AS_WEIGHT,
    TOSA_AS_OUTPUT,
    TOSA_AS_RULED, /* the operator's rule checks it */
};

/* And a fixed rank, or one of these. */
enum {
    TOSA_ANY_RANK = -1,
    TOSA_SOME_AXES = -2,
    TOSA_ONE_VALUE = -3,  /* of shape [1] */
    TOSA_ZERO_POINT = -4, /* likewise, and 0 unless it is int8 */
};

typedef struct tosa_operand {
    const char *name;
    int type;
    int rank;
    bool is_constant;
} tosa_operand;

/* Types that go together. Each is a set, with a bit for each tosa_type. */
typedef struct tosa_typing {
    uint16_t inputs;
    uint16_t outputs;      /* none: as the input */
    uint16_t weights;      /* likewise */
    uint16_t accumulators; /* none: it has no such attribute */
} tosa_typing;

typedef enum tosa_field_kind {
    TOSA_FIELD_NUMBER = 1,
    TOSA_FIELD_FLAG,
    TOSA_FIELD_NAN_MODE,
    TOSA_FIELD_LIST,
    TOSA_FIELD_BOUND, /* the bytes of one element of the input's type */
    TOSA_FIELD_GRAPH,
    TOSA_FIELD_TEXT,
    TOSA_FIELD_BYTES,
} tosa_field_kind;

typedef struct tosa_field {
    uint8_t kind;
    uint16_t offset; /* in tosa_attributes */
} tosa_field;

enum {
    TOSA_MOST_FIELDS = 5
};

/* Checks what the operands' types and ranks do not, and turns `shape`, which starts as that of the
 * first input, into that of the outputs. */
typedef frl_error *tosa_rule(const tosa_op *op, tosa_shape *shape);

typedef struct tosa_row {
    const char *name;
    /* Both lists end in zeros. Without them, the rule alone checks the operands and outputs. */
    const tosa_operand *operands;
    const tosa_typing *typings;
    tosa_rule *rule;
    frl_function function;               /* that it applies, if it is one of graph.h's */
    tosa_field fields[TOSA_MOST_FIELDS]; /* in the order of the schema */
} tosa_row;

/* NULL if TOSA 1.0 has no such operator. */
const tosa_row *frl_tosa_row(tosa_opcode code);
/* The operator with that rule which applies the function to that type, or 0. */
tosa_opcode frl_tosa_opcode_for(frl_function function, tosa_type type, tosa_rule *rule);

/* Says which rule the operator breaks. Outputs of open rank are given their shape (legality.c). */
frl_error *frl_tosa_check(const tosa_op *op);
/* Whether a tensor of this type and shape can exist. */
frl_error *frl_tosa_check_value(const tosa_value *value);

#define frl_tosa_illegal(...) frl_error_create(FRL_ERROR_MODEL, __VA_ARGS__)

/* rules.c */
tosa_rule frl_tosa_same_rule, frl_tosa_broadcast_rule, frl_tosa_mul_rule, frl_tosa_clamp_rule,
    frl_tosa_table_rule, frl_tosa_rescale_rule, frl_tosa_argmax_rule, frl_tosa_reduce_rule,
    frl_tosa_axis_rule, frl_tosa_concat_rule, frl_tosa_pad_rule, frl_tosa_reshape_rule,
    frl_tosa_slice_rule, frl_tosa_tile_rule, frl_tosa_transpose_rule, frl_tosa_gather_rule,
    frl_tosa_scatter_rule, frl_tosa_if_rule, frl_tosa_while_rule;

/* spatial_rules.c */
tosa_rule frl_tosa_conv_rule, frl_tosa_pool_rule, frl_tosa_matmul_rule, frl_tosa_fft_rule,
    frl_tosa_resize_rule;

frl_error *frl_tosa_check_length(const char *what, size_t length, size_t expected);
frl_error *frl_tosa_check_range(const char *what, int64_t value, int64_t least, int64_t most);
frl_error *frl_tosa_check_equal(const char *what, int64_t value, const char *other,
                                int64_t expected);

#endif
