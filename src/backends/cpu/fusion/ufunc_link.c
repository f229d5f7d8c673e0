/* A link of a chain that a ufunc computes. */
#include <math.h>

#include "chain.h"
#include "numerics/elements.h"

typedef struct ufunc_link {
    const frl_cpu_ufunc *ufunc;
    size_t arity;
    size_t element_bytes[FRL_CPU_UFUNC_OPERANDS];
    bool swaps;
    /* A CLAMP's second and third operands, and what others ignore in their place. */
    uint64_t bounds[2][FRL_CPU_UFUNC_CHUNK];
    frl_cpu_map_fn *clamp; /* for a float result, if the layer has bounds */
} ufunc_link;

static bool is_greater(frl_function function)
{
    return function == FRL_FN_GREATER || function == FRL_FN_GREATER_EQUAL;
}

static frl_cpu_ufunc key_of(const frl_layer *layer)
{
    static const uint8_t unsigned_types[] = {
        [1] = FRL_UINT8, [2] = FRL_UINT16, [4] = FRL_UINT32, [8] = FRL_UINT64};
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_function function = (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
    frl_cpu_ufunc key = {frl_layer_op(layer), function, frl_tensor_type(frl_layer_input(layer, 0)),
                         frl_tensor_type(y)};
    if (key.op == FRL_OP_SELECT)
        key.from = key.to = unsigned_types[frl_cpu_element_bytes(y)];
    if (is_greater(function))
        key.function = function == FRL_FN_GREATER ? FRL_FN_LESS : FRL_FN_LESS_EQUAL;
    return key;
}

static const frl_cpu_ufunc *search(const frl_cpu_ufunc *list, frl_cpu_ufunc key)
{
    for (; list->run; list++)
        if (list->op == key.op && list->function == key.function && list->from == key.from &&
            list->to == key.to)
            return list;
    return NULL;
}

static bool has_bounds(const frl_layer *layer)
{
    return frl_layer_has(layer, FRL_ATTR_MIN) || frl_layer_has(layer, FRL_ATTR_MAX);
}

/* An integer layer clamps its exact result, which a ufunc has already wrapped. */
static bool can_clamp(const frl_layer *layer)
{
    const double least = frl_layer_float(layer, FRL_ATTR_MIN);
    const double most = frl_layer_float(layer, FRL_ATTR_MAX);
    if (frl_layer_op(layer) == FRL_OP_CLAMP)
        return least == floor(least) && most == floor(most);
    return !has_bounds(layer) || frl_cpu_is_f32(frl_layer_output(layer, 0));
}

const frl_cpu_ufunc *frl_cpu_ufunc_for(const frl_cpu_kernels *kernels, const frl_layer *layer)
{
    if (frl_layer_has(layer, FRL_ATTR_ROUNDING) || !can_clamp(layer))
        return NULL;
    const frl_cpu_ufunc key = key_of(layer);
    const frl_cpu_ufunc *found = search(kernels->ufuncs, key);
    return found ? found : search(frl_cpu_scalar_ufuncs, key);
}

#define FILL(type)                                        \
    for (size_t i = 0; i < FRL_CPU_UFUNC_CHUNK; i += 8) { \
        if (i >= count)                                   \
            break;                                        \
        for (size_t j = 0; j < 8; j++)                    \
            ((type *)chunk)[i + j] = (type)bits;          \
    }

/* At least `count` of a chunk's elements. */
static void broadcast(void *chunk, const void *element, size_t bytes, size_t count)
{
    const uint64_t bits = bytes == 8   ? *(const uint64_t *)element
                          : bytes == 4 ? *(const uint32_t *)element
                          : bytes == 2 ? *(const uint16_t *)element
                                       : *(const uint8_t *)element;
    if (bytes == 8) {
        FILL(uint64_t)
    } else if (bytes == 4) {
        FILL(uint32_t)
    } else if (bytes == 2) {
        FILL(uint16_t)
    } else {
        memset(chunk, (int)bits, FRL_CPU_UFUNC_CHUNK);
    }
}

static void run(const frl_cpu_rows *rows, const frl_cpu_math *math)
{
    const ufunc_link *self = math->table;
    const char *const starts[] = {rows->a, rows->b, rows->c};
    const size_t strides[] = {rows->a_stride, rows->b_stride, rows->c_stride};
    const bool repeats[] = {rows->a_repeats, rows->b_repeats, rows->c_repeats};
    uint64_t chunks[FRL_CPU_UFUNC_OPERANDS][FRL_CPU_UFUNC_CHUNK];
    frl_cpu_ufunc_job job = {{NULL, self->bounds[0], self->bounds[1]}, .count = rows->columns};
    for (size_t row = 0; row < rows->rows; row++) {
        for (size_t i = 0; i < self->arity; i++) {
            const char *x = starts[i] + row * strides[i];
            if (repeats[i] && (!row || strides[i]))
                broadcast(chunks[i], x, self->element_bytes[i], rows->columns);
            job.x[i ^ self->swaps] = repeats[i] ? (const char *)chunks[i] : x;
            job.steps[i ^ self->swaps] = repeats[i] ? 0 : FRL_CPU_UFUNC_CHUNK;
        }
        job.y = (char *)rows->y + row * rows->y_stride;
        self->ufunc->run(&job);
    }
    if (self->clamp)
        self->clamp(&(frl_cpu_rows){rows->rows, rows->columns, rows->y, rows->y, rows->y,
                                    rows->y_stride, rows->y_stride, rows->y_stride},
                    math);
}

frl_error *frl_cpu_ufunc_link_create(frl_cpu_build *build, const frl_layer *layer,
                                     frl_cpu_link *link)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_tensor *y = frl_layer_output(layer, 0);
    ufunc_link *self = frl_cpu_allocate(build, 1, sizeof *self);
    if (!self)
        return frl_out_of_memory();
    self->ufunc = frl_cpu_ufunc_for(kernels, layer);
    self->arity = frl_layer_input_count(layer);
    self->swaps = is_greater((frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION));
    self->clamp = frl_cpu_is_f32(y) && has_bounds(layer) ? kernels->clamp_f32 : NULL;
    for (size_t i = 0; i < self->arity; i++)
        self->element_bytes[i] = frl_cpu_element_bytes(frl_layer_input(layer, i));
    for (size_t i = 0; frl_layer_op(layer) == FRL_OP_CLAMP && i < 2; i++) {
        const double bound = frl_layer_float(layer, i ? FRL_ATTR_MAX : FRL_ATTR_MIN);
        for (size_t j = 0; j < FRL_CPU_UFUNC_CHUNK; j++)
            frl_store_float(self->bounds[i], frl_tensor_type(y), j, bound);
    }
    link->kernel = run;
    link->math.table = self;
    link->cycles = self->ufunc->cycles * (double)kernels->lanes / 8;
    return NULL;
}
