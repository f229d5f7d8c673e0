#include "formats/tosa/program.h"

#include <string.h>

frl_error *frl_tosa_finish(tosa_program *program)
{
    frl_arena_free(&program->arena);
    return program->error;
}

tosa_value *frl_tosa_fail(tosa_program *program, frl_error *error)
{
    if (program->error)
        frl_error_free(error);
    else
        program->error = error;
    program->nothing = (tosa_value){program, "", TOSA_INT32};
    return &program->nothing;
}

tosa_value *frl_tosa_refuse(tosa_program *program, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    frl_error *error = frl_error_create_v(FRL_ERROR_UNSUPPORTED, format, arguments);
    va_end(arguments);
    return frl_tosa_fail(program, error);
}

static void *checked(tosa_program *program, void *memory)
{
    if (!memory)
        frl_tosa_fail(program, frl_out_of_memory());
    return program->error ? NULL : memory;
}

void *frl_tosa_allocate(tosa_program *program, size_t count, size_t size)
{
    return program->error ? NULL
                          : checked(program, frl_arena_allocate(&program->arena, count, size));
}

static void *grow(tosa_program *program, void *pointers, size_t count)
{
    return checked(program, frl_arena_grow(&program->arena, pointers, count, sizeof(void *)));
}

tosa_block *frl_tosa_add_block(tosa_program *program, const char *name)
{
    tosa_block *block = frl_tosa_allocate(program, 1, sizeof *block);
    tosa_block **blocks = grow(program, (void *)program->blocks, program->block_count);
    if (!blocks)
        return NULL;
    block->name = name;
    blocks[program->block_count++] = block;
    program->blocks = blocks;
    return block;
}

tosa_value *frl_tosa_new_value(tosa_program *program, tosa_type type, tosa_shape shape)
{
    tosa_value *value = frl_tosa_allocate(program, 1, sizeof *value);
    if (!value)
        return frl_tosa_fail(program, NULL);
    *value = (tosa_value){program, "", type, shape};
    return value;
}

void frl_tosa_append(tosa_values *list, tosa_value *value)
{
    tosa_value **items = grow(value->program, (void *)list->items, list->count);
    if (!items)
        return;
    items[list->count++] = value;
    list->items = items;
}

void frl_tosa_append_op(tosa_program *program, tosa_block *block, tosa_op *op)
{
    tosa_op **ops = grow(program, (void *)block->ops, block->op_count);
    if (!ops)
        return;
    ops[block->op_count++] = op;
    block->ops = ops;
}

/* ---- Types, shapes and elements ---- */

static const struct {
    const char *name;
    frl_type host;
} types[] = {
    [TOSA_BOOL] = {"bool", FRL_BOOL},
    [TOSA_INT4] = {"int4", FRL_INT8},
    [TOSA_INT8] = {"int8", FRL_INT8},
    [TOSA_INT16] = {"int16", FRL_INT16},
    [TOSA_INT32] = {"int32", FRL_INT32},
    [TOSA_INT48] = {"int48", FRL_INT64},
    [TOSA_FP32] = {"fp32", FRL_FLOAT32},
    [TOSA_FP16] = {"fp16", FRL_FLOAT16},
    [TOSA_BF16] = {"bf16", FRL_BFLOAT16},
    [TOSA_SHAPE] = {"shape", FRL_INT64},
    {"fp8e4m3"},
    {"fp8e5m2"},
    {"fp6e2m3"},
    {"fp6e3m2"},
    {"fp4e2m1"},
    {"fp8ue8m0"},
    {"int64"},
    {"mxint8"},
};

const char *frl_tosa_type_name(tosa_type type)
{
    return type && (size_t)type < FRL_COUNT_OF(types) ? types[type].name : "of an unknown type";
}

frl_type frl_tosa_host_type(tosa_type type)
{
    return (size_t)type < TOSA_TYPE_END ? types[type].host : FRL_TYPE_UNKNOWN;
}

bool frl_tosa_is_float(tosa_type type)
{
    return frl_type_is_float(frl_tosa_host_type(type));
}

tosa_shape frl_tosa_shape(size_t rank, const int64_t *dims)
{
    tosa_shape shape = {(int)rank};
    for (size_t axis = 0; axis < rank; axis++)
        shape.dims[axis] = dims[axis];
    return shape;
}

bool frl_tosa_same_shape(const tosa_shape *a, const tosa_shape *b)
{
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims);
}

int64_t frl_tosa_span(const tosa_shape *shape, int first, int end)
{
    int64_t span = 1;
    for (int axis = first; axis < end; axis++)
        span *= shape->dims[axis];
    return span;
}

size_t frl_tosa_count(const tosa_value *value)
{
    return (size_t)frl_tosa_span(&value->shape, 0, value->shape.rank);
}

size_t frl_tosa_bytes(const tosa_value *value)
{
    return frl_tosa_count(value) * frl_type_size(frl_tosa_host_type(value->type));
}

static uint64_t element_of(const tosa_value *constant, size_t index)
{
    size_t size = frl_type_size(frl_tosa_host_type(constant->type));
    uint64_t element = 0;
    if (constant->data)
        memcpy(&element, (const char *)constant->data + index * size, size);
    return element;
}

int64_t frl_tosa_int(const tosa_value *constant, size_t index)
{
    uint64_t element = element_of(constant, index);
    return frl_load_int(&element, frl_tosa_host_type(constant->type), 0);
}

double frl_tosa_real(const tosa_value *constant, size_t index)
{
    uint64_t element = element_of(constant, index);
    return frl_load_float(&element, frl_tosa_host_type(constant->type), 0);
}
