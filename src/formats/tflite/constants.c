/* Makes constants of a file's weights. Only packed and sparse ones are copied out of it. */
#include <inttypes.h>
#include <string.h>

#include "formats/algebra.h"
#include "formats/stored.h"
#include "formats/tflite/scope.h"

enum {
    MOST_LEVELS = 2 * FRL_MAX_RANK,
};

/* Counts a tensor whose values have to be made. Tensors may share their buffers, so a small file
 * could otherwise ask for any amount. */
static bool may_fill(frl_lite_context *context, frl_graph *graph, const frl_lite_tensor *tensor)
{
    size_t bytes = frl_tensor_bytes(&tensor->declared);
    context->shared->filled_bytes += bytes;
    return context->shared->filled_bytes <= context->records->fill_limit ||
           frl_graph_fail(graph, FRL_ERROR_LIMIT,
                          "tensor '%s' has %zu bytes to fill, and the limit for all is %" PRIu64,
                          tensor->declared.name, bytes, context->records->fill_limit);
}

static const uint8_t *zero_points(frl_graph *graph, const frl_lite_tensor *tensor)
{
    const frl_tensor *declared = &tensor->declared;
    uint8_t *data = frl_graph_allocate(graph, frl_tensor_bytes(declared), 1);
    int32_t zero = frl_tensor_zero_point(declared, 0);
    for (size_t i = 0, count = frl_tensor_count(declared); data && zero && i < count; i++)
        frl_store_int(data, declared->type, i, zero);
    return data;
}

typedef struct sparse_walk {
    const frl_lite_sparsity *sparsity;
    int64_t sizes[MOST_LEVELS];
    int64_t strides[MOST_LEVELS]; /* in the dense tensor */
    const uint8_t *values;
    size_t value_count;
    size_t width;
    size_t steps_left; /* rows that overlap could otherwise take any time */
    uint8_t *dense;
} sparse_walk;

/* Gives each level its extent and stride. Each axis must be walked exactly once. */
static bool lay_out_levels(sparse_walk *walk, const frl_tensor *declared)
{
    const frl_lite_sparsity *sparsity = walk->sparsity;
    size_t rank = (size_t)declared->rank;
    size_t count = sparsity->order.count;
    if (count > MOST_LEVELS || count != rank + sparsity->block_map.count)
        return false;
    size_t level_of[MOST_LEVELS] = {0};
    uint32_t seen = 0;
    for (size_t level = 0; level < count; level++) {
        int64_t axis = sparsity->order.values[level];
        if (axis < 0 || axis >= (int64_t)count || seen >> axis & 1)
            return false;
        seen |= 1U << axis;
        level_of[axis] = level;
    }
    int64_t stride = 1;
    for (size_t axis = rank; axis-- > 0; stride *= declared->dims[axis]) {
        walk->sizes[level_of[axis]] = declared->dims[axis];
        walk->strides[level_of[axis]] = stride;
    }
    for (size_t i = 0; i < sparsity->block_map.count; i++) {
        int64_t axis = sparsity->block_map.values[i];
        size_t inner = level_of[rank + i];
        int64_t block = sparsity->levels[inner].dense_size;
        if (axis < 0 || axis >= (int64_t)rank || block < 1 || walk->sizes[level_of[axis]] % block)
            return false;
        walk->sizes[inner] = block;
        walk->strides[inner] = walk->strides[level_of[axis]];
        walk->sizes[level_of[axis]] /= block;
        walk->strides[level_of[axis]] *= block;
    }
    return true;
}

/* `node` numbers the entries of the level above; past the last level, it numbers the values. */
static bool scatter_level(sparse_walk *walk, size_t depth, int64_t node, int64_t offset)
{
    if (!walk->steps_left--)
        return false;
    if (depth == walk->sparsity->order.count) {
        if (node >= (int64_t)walk->value_count)
            return false;
        memcpy(walk->dense + (size_t)offset * walk->width,
               walk->values + (size_t)node * walk->width, walk->width);
        return true;
    }
    const frl_lite_level *level = &walk->sparsity->levels[depth];
    int64_t first = node * walk->sizes[depth];
    int64_t end = first + walk->sizes[depth];
    if (level->compressed) {
        if (node + 1 >= (int64_t)level->segments.count)
            return false;
        first = level->segments.values[node];
        end = level->segments.values[node + 1];
        if (first < 0 || end > (int64_t)level->indices.count)
            return false;
    }
    for (int64_t child = first; child < end; child++) {
        int64_t index = level->compressed ? level->indices.values[child] : child - first;
        if (index < 0 || index >= walk->sizes[depth] ||
            !scatter_level(walk, depth + 1, child, offset + index * walk->strides[depth]))
            return false;
    }
    return true;
}

static const uint8_t *densify(frl_graph *graph, const frl_lite_tensor *tensor,
                              const uint8_t *values, size_t count)
{
    size_t elements = frl_tensor_count(&tensor->declared);
    sparse_walk walk = {
        .sparsity = tensor->sparsity,
        .values = values,
        .value_count = count,
        .width = frl_type_size(tensor->declared.type),
        .dense = frl_graph_allocate(graph, frl_tensor_bytes(&tensor->declared), 1),
    };
    if (!walk.dense || !elements)
        return walk.dense;
    if (!frl_checked_mul(elements, tensor->sparsity->order.count + 1, &walk.steps_left))
        walk.steps_left = SIZE_MAX;
    if (lay_out_levels(&walk, &tensor->declared) && scatter_level(&walk, 0, 0, 0))
        return walk.dense;
    frl_graph_fail(graph, FRL_ERROR_MODEL, "the sparse layout of tensor '%s' does not fit it",
                   tensor->declared.name);
    return NULL;
}

static const uint8_t *values_of(frl_graph *graph, const frl_lite_tensor *tensor)
{
    const frl_tensor *declared = &tensor->declared;
    if (!tensor->data)
        return zero_points(graph, tensor);
    uint64_t bits = tensor->packed_bits ? (uint64_t)tensor->packed_bits
                                        : 8 * (uint64_t)frl_type_size(declared->type);
    uint64_t held = (uint64_t)tensor->data_size * 8 / bits;
    size_t count = frl_tensor_count(declared);
    if (held < count && !tensor->sparsity) {
        frl_graph_fail(graph, FRL_ERROR_MODEL,
                       "tensor '%s' has the shape %s, but its buffer holds %" PRIu64 " values",
                       declared->name, FRL_SHAPE_OF(declared), held);
        return NULL;
    }
    count = (size_t)FRL_MIN(held, count);
    const uint8_t *values = tensor->data;
    if (tensor->packed_bits)
        values = frl_unpack_bits(graph, values, count, (unsigned)bits,
                                 frl_type_is_signed(declared->type));
    else if (declared->type == FRL_BOOL)
        values = frl_tidy_bools(graph, values, count);
    return values && tensor->sparsity ? densify(graph, tensor, values, count) : values;
}

/* Several signatures may use the same packed weights, which are unpacked only once. */
static const uint8_t *shared_values_of(frl_lite_context *context, frl_graph *graph,
                                       const frl_lite_tensor *tensor)
{
    const frl_tensor *declared = &tensor->declared;
    if (!tensor->data || tensor->sparsity || declared->type == FRL_BOOL)
        return may_fill(context, graph, tensor) ? values_of(graph, tensor) : NULL;
    if (!tensor->packed_bits)
        return values_of(graph, tensor);

    const uintptr_t key[] = {(uintptr_t)tensor->data, frl_tensor_count(declared), declared->type,
                             (uintptr_t)tensor->packed_bits};
    frl_name_map *unpacked = &context->shared->unpacked;
    const uint8_t *values = frl_name_map_get(unpacked, (const char *)key, sizeof key);
    if (values || !may_fill(context, graph, tensor))
        return values;
    values = values_of(graph, tensor);
    const char *lasting_key = frl_graph_copy_bytes(graph, key, sizeof key);
    if (lasting_key && !frl_name_map_put(unpacked, lasting_key, sizeof key, (void *)values))
        frl_graph_fail_with(graph, frl_out_of_memory());
    return values;
}

static frl_tensor *stored_constant(frl_lite_context *context, frl_graph *graph,
                                   const frl_lite_tensor *tensor)
{
    const frl_tensor *declared = &tensor->declared;
    const uint8_t *values = shared_values_of(context, graph, tensor);
    if (!values)
        return NULL;
    frl_tensor *constant =
        frl_graph_borrow_constant(graph, declared->type, declared->rank, declared->dims, values);
    if (constant)
        frl_tensor_encode_like(constant, declared);
    frl_tensor_set_name(constant, declared->name);
    return constant;
}

static frl_tensor *block_column(frl_lite_context *context, frl_graph *graph,
                                const frl_lite_tensor *tensor)
{
    frl_tensor *values = frl_make_cast(stored_constant(context, graph, tensor), FRL_FLOAT32);
    return frl_make_reshape(values, FRL_INTS(-1, 1));
}

/* No layer takes a scale for each block, so these weights become float32. */
static frl_tensor *dequantise_blocks(frl_lite_context *context, frl_tensor *stored,
                                     const frl_lite_tensor *tensor)
{
    frl_graph *graph = stored->graph;
    const frl_tensor *declared = &tensor->declared;
    const frl_lite_tensor *zeros = tensor->block_zero_points;
    if (tensor->block_size < 1 || !tensor->block_scales->data || (zeros && !zeros->data)) {
        frl_graph_fail(graph, FRL_ERROR_MODEL, "tensor '%s' lacks its blocks' size or scales",
                       declared->name);
        return NULL;
    }
    frl_tensor *blocks = frl_make_cast(stored, FRL_FLOAT32);
    blocks = frl_make_reshape(blocks, FRL_INTS(-1, tensor->block_size));
    if (zeros)
        blocks = minus(blocks, block_column(context, graph, zeros));
    blocks = product(blocks, block_column(context, graph, tensor->block_scales));
    return frl_make_reshape(blocks, (size_t)declared->rank, declared->dims);
}

frl_tensor *frl_lite_constant(frl_lite_context *context, frl_graph *graph,
                              const frl_lite_tensor *tensor)
{
    if (tensor->foreign) {
        int64_t size = (int64_t)tensor->data_size;
        const void *bytes = size ? (const void *)tensor->data : "";
        return frl_graph_borrow_constant(graph, FRL_UINT8, 1, &size, bytes);
    }
    frl_tensor *stored = stored_constant(context, graph, tensor);
    return stored && tensor->block_scales ? dequantise_blocks(context, stored, tensor) : stored;
}
