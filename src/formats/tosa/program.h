/* A TOSA 1.0 graph in memory. All else in this folder leads to or from it:
 *
 *     layers --lower/--> program --encode.c--> file --decode.c--> program --raise/--> layers
 *
 * The enumerations have the numbers that the file format gives them. */
#ifndef FRL_FORMATS_TOSA_PROGRAM_H
#define FRL_FORMATS_TOSA_PROGRAM_H

#include "base/error.h"
#include "base/memory.h"
#include "base/types.h"
#include "numerics/checked.h"

typedef enum tosa_type {
    TOSA_NO_TYPE,
    TOSA_BOOL,
    TOSA_INT4,
    TOSA_INT8,
    TOSA_INT16,
    TOSA_INT32,
    TOSA_INT48,
    TOSA_FP32,
    TOSA_FP16,
    TOSA_BF16,
    TOSA_SHAPE,
    TOSA_TYPE_END, /* those from here on belong to extensions that are not implemented */
} tosa_type;

// clang-format off
typedef enum tosa_opcode {
    TOSA_ARGMAX = 1, TOSA_AVG_POOL2D, TOSA_CONV2D, TOSA_CONV3D, TOSA_DEPTHWISE_CONV2D, TOSA_FFT2D,
    TOSA_MATMUL, TOSA_MAX_POOL2D, TOSA_RFFT2D, TOSA_TRANSPOSE_CONV2D,
    TOSA_CLAMP, TOSA_ERF, TOSA_SIGMOID, TOSA_TANH,
    TOSA_ADD, TOSA_ARITHMETIC_RIGHT_SHIFT, TOSA_BITWISE_AND, TOSA_BITWISE_OR, TOSA_BITWISE_XOR,
    TOSA_INTDIV, TOSA_LOGICAL_AND, TOSA_LOGICAL_LEFT_SHIFT, TOSA_LOGICAL_RIGHT_SHIFT,
    TOSA_LOGICAL_OR, TOSA_LOGICAL_XOR, TOSA_MAXIMUM, TOSA_MINIMUM, TOSA_MUL, TOSA_POW, TOSA_SUB,
    TOSA_TABLE,
    TOSA_ABS, TOSA_BITWISE_NOT, TOSA_CEIL, TOSA_CLZ, TOSA_COS, TOSA_EXP, TOSA_FLOOR, TOSA_LOG,
    TOSA_LOGICAL_NOT, TOSA_NEGATE, TOSA_RECIPROCAL, TOSA_RSQRT, TOSA_SIN,
    TOSA_SELECT, TOSA_EQUAL, TOSA_GREATER, TOSA_GREATER_EQUAL,
    TOSA_REDUCE_ALL, TOSA_REDUCE_ANY, TOSA_REDUCE_MAX, TOSA_REDUCE_MIN, TOSA_REDUCE_PRODUCT,
    TOSA_REDUCE_SUM,
    TOSA_CONCAT, TOSA_PAD, TOSA_RESHAPE, TOSA_REVERSE, TOSA_SLICE, TOSA_TILE, TOSA_TRANSPOSE,
    TOSA_GATHER, TOSA_SCATTER, TOSA_RESIZE, TOSA_CAST, TOSA_RESCALE, TOSA_CONST, TOSA_IDENTITY,
    TOSA_CUSTOM, TOSA_COND_IF, TOSA_WHILE_LOOP, TOSA_VARIABLE, TOSA_VARIABLE_WRITE,
    TOSA_VARIABLE_READ, TOSA_CONST_SHAPE,
    TOSA_OPCODE_END,
} tosa_opcode;
// clang-format on

enum {
    TOSA_PROPAGATE_NAN = 1,
    TOSA_IGNORE_NAN
};
enum {
    TOSA_NEAREST = 1,
    TOSA_BILINEAR
};
enum {
    TOSA_SINGLE_ROUND = 1,
    TOSA_INEXACT_ROUND,
    TOSA_DOUBLE_ROUND
};

typedef struct tosa_program tosa_program;
typedef struct tosa_block tosa_block;
typedef struct tosa_op tosa_op;

typedef struct tosa_shape {
    int rank;
    int64_t dims[FRL_MAX_RANK];
} tosa_shape;

/* A tensor, or a shape, which is a list of type TOSA_SHAPE. Constants have no operator here. */
typedef struct tosa_value {
    tosa_program *program;
    const char *name; /* a wish: the encoder makes names unique */
    tosa_type type;
    tosa_shape shape;
    tosa_op *producer;    /* NULL for an input, a constant or a variable */
    size_t use_count;     /* as an operand or as a block's output */
    size_t unsigned_uses; /* those by a RESCALE that takes it as unsigned */

    bool is_constant;
    /* A constant's or a variable's elements, as frl_tosa_host_type, at any address. NULL for zeros,
     * and in a trial lowering for what it need not know. */
    const void *data;
    bool data_lasts;  /* beyond the program, for as long as what is raised from it */
    size_t variable;  /* 1 + its index among the program's variables, or 0 */
    bool is_captured; /* it is only among them to reach other blocks, and is no state */

    void *note;         /* the decoder's, or the encoder's */
    frl_tensor *raised; /* what stands for it among the layers */
} tosa_value;

typedef struct tosa_values {
    size_t count;
    tosa_value **items;
} tosa_values;

typedef struct tosa_list {
    size_t count;
    const int64_t *values;
} tosa_list;

typedef struct tosa_bytes {
    size_t count;
    const void *values;
} tosa_bytes;

/* An operator's row says which of these it has. */
typedef struct tosa_attributes {
    int64_t axis;
    int64_t mode;
    int64_t rounding;
    int64_t accumulator; /* tosa_type */
    tosa_list kernel;
    tosa_list stride;
    tosa_list dilation;
    tosa_list pad; /* before and after, for each axis in turn */
    tosa_list permutation;
    double least;
    double most;
    bool ignores_nan;
    bool local_bound;
    bool inverse;
    bool round;
    bool scale32;
    bool per_channel;
    bool input_unsigned;
    bool output_unsigned;
    tosa_block *graphs[2]; /* then and else, or condition and body */
    const char *name;
    const char *domain;
    tosa_bytes options;
} tosa_attributes;

struct tosa_op {
    tosa_opcode code;
    size_t index;         /* in its block, as the file counts */
    const char *location; /* the model's name for the layer that it came from */
    tosa_values inputs;
    tosa_values outputs;
    tosa_attributes attributes;
};

struct tosa_block {
    const char *name;
    tosa_values inputs;
    tosa_values outputs;
    size_t op_count;
    tosa_op **ops; /* in running order */
};

/* Start one as `{.arena.allocator = ...}`, and do not move it. Like a graph it keeps its first
 * error, after which building does nothing. */
struct tosa_program {
    frl_arena arena;
    frl_error *error;
    size_t block_count;
    tosa_block **blocks; /* the main one first */
    tosa_values variables;

    tosa_block *block;    /* that new operators go into */
    const char *location; /* of new operators */
    tosa_value nothing;   /* stands for every value that could not be made */
};

/* Frees the program, and hands over its error. */
frl_error *frl_tosa_finish(tosa_program *program);
/* These keep the error if it is the first, and return `nothing`. */
tosa_value *frl_tosa_fail(tosa_program *program, frl_error *error);
tosa_value *frl_tosa_refuse(tosa_program *program, const char *format, ...) FRL_PRINTF(2, 3);

/* A zeroed array; NULL once the program has failed. */
void *frl_tosa_allocate(tosa_program *program, size_t count, size_t size);
/* NULL once the program has failed. */
tosa_block *frl_tosa_add_block(tosa_program *program, const char *name);
tosa_value *frl_tosa_new_value(tosa_program *program, tosa_type type, tosa_shape shape);
void frl_tosa_append(tosa_values *list, tosa_value *value);
void frl_tosa_append_op(tosa_program *program, tosa_block *block, tosa_op *op);

const char *frl_tosa_type_name(tosa_type type);
/* How elements lie in memory: int4 as int8, and int48 and shapes as int64. */
frl_type frl_tosa_host_type(tosa_type type);
bool frl_tosa_is_float(tosa_type type);

tosa_shape frl_tosa_shape(size_t rank, const int64_t *dims);
bool frl_tosa_same_shape(const tosa_shape *a, const tosa_shape *b);
/* The product of the dimensions from `first` up to `end`. */
int64_t frl_tosa_span(const tosa_shape *shape, int first, int end);
size_t frl_tosa_count(const tosa_value *value);
size_t frl_tosa_bytes(const tosa_value *value);

/* An element of a constant. */
int64_t frl_tosa_int(const tosa_value *constant, size_t index);
double frl_tosa_real(const tosa_value *constant, size_t index);

/* For "%s". */
#define TOSA_SHAPE_TEXT(shape) (frl_shape_text_of((shape).rank, (shape).dims).text)

static inline tosa_value *frl_tosa_input(const tosa_op *op, size_t index)
{
    return op->inputs.items[index];
}

static inline tosa_value *frl_tosa_output(const tosa_op *op)
{
    return op->outputs.items[0];
}

static inline int64_t frl_tosa_scalar(const tosa_op *op, size_t input)
{
    return frl_tosa_int(frl_tosa_input(op, input), 0);
}

/* Fills an empty program from a file's bytes, which must outlive it, and checks it (decode.c). */
void frl_tosa_decode(tosa_program *program, const uint8_t *bytes, size_t size);
/* The file, in the program's memory; NULL once the program has failed (encode.c). */
const uint8_t *frl_tosa_encode(tosa_program *program, size_t *size);

#endif
