#include <inttypes.h>

#include "runtime/running/runner.h"

const frl_kind *frl_value_kind(const frl_runner *runner, const frl_value *value)
{
    return value->buffer ? value->buffer->memory.kind : runner->network->kinds.items;
}

void frl_value_set_shape(frl_value *value, int rank, const int64_t *dims)
{
    value->tensor.rank = rank;
    for (int axis = 0; axis < rank; axis++)
        value->tensor.dims[axis] = dims[axis];
    frl_dense_strides(&value->tensor, 1, value->tensor.strides);
}

uint64_t frl_runner_held_bytes(const frl_runner *runner)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < runner->network->kinds.count; i++) {
        for (size_t j = 0; j < runner->buffers[i].count; j++)
            bytes += runner->buffers[i].items[j].bytes;
    }
    for (size_t i = 0; i < runner->network->value_count; i++)
        bytes += runner->values[i].own.bytes + runner->values[i].mirror.memory.bytes;
    return bytes + runner->prologue_memory.bytes + runner->journal.bytes;
}

frl_error *frl_runner_check_limit(frl_runner *runner, size_t more)
{
    uint64_t limit = runner->limit;
    uint64_t wanted = limit ? frl_runner_held_bytes(runner) + more : 0;
    if (wanted <= limit)
        return NULL;
    runner->met_limit = true;
    return frl_error_create(FRL_ERROR_LIMIT,
                            "the runner needs %" PRIu64 " bytes, but memory_limit is %" PRIu64,
                            wanted, limit);
}

frl_error *frl_runner_grow(frl_runner *runner, frl_memory *memory, const frl_region *needed,
                           size_t keep)
{
    bool aligned = needed->alignment <= 1 || !frl_kind_is_host(needed->kind) ||
                   (uintptr_t)memory->handle % needed->alignment == 0;
    if (memory->kind && memory->bytes >= needed->bytes && aligned)
        return NULL;
    size_t bytes = FRL_MAX(memory->bytes, needed->bytes);
    FRL_TRY(frl_runner_check_limit(runner, bytes - memory->bytes));
    if (memory->kind)
        frl_runner_unbind(runner, false);
    if (!keep)
        frl_memory_destroy(memory);

    frl_memory larger;
    FRL_TRY(frl_memory_create(needed->kind, bytes, needed->alignment, &larger));
    if (keep)
        memcpy(larger.handle, memory->handle, keep);
    /* In this order, a forked child finds memory that is there, and as large as it is said to be.
     */
    frl_memory smaller = *memory;
    larger.bytes = smaller.bytes;
    *memory = larger;
    atomic_signal_fence(memory_order_seq_cst);
    memory->bytes = bytes;
    frl_memory_destroy(&smaller);
    return NULL;
}

frl_error *frl_runner_grow_sparse(frl_runner *runner, frl_memory *memory, size_t bytes)
{
    const frl_network *network = runner->network;
    FRL_TRY(frl_runner_check_limit(runner, bytes - memory->bytes));
    frl_runner_unbind(runner, true);
    frl_memory_destroy(memory);
    void *start = frl_allocate_sparse(network->allocator, bytes, network->kinds.host_alignment);
    if (!start)
        return frl_out_of_memory();
    *memory = (frl_memory){network->kinds.items, start, bytes, start};
    return NULL;
}

frl_error *frl_value_reserve(frl_runner *runner, frl_value *value, size_t bytes, size_t keep)
{
    return frl_runner_grow(runner, &value->own,
                           &(frl_region){.kind = runner->network->kinds.items, .bytes = bytes},
                           keep);
}

void frl_fill_with_zeros(const frl_tensor *tensor)
{
    const frl_quantisation *quantisation = &tensor->quantisation;
    void *data = (void *)tensor->data;
    if (frl_tensor_bytes(tensor))
        memset(data, 0, frl_tensor_bytes(tensor));
    size_t run = 1;
    for (int axis = quantisation->axis + 1; axis < tensor->rank; axis++)
        run *= (size_t)tensor->dims[axis];
    for (size_t i = 0; quantisation->count && i < frl_tensor_count(tensor); i++)
        frl_store_int(data, tensor->type, i,
                      quantisation->zero_points[i / run % quantisation->count]);
}

frl_error *frl_value_check_bound(const frl_runner *runner, const frl_value *value)
{
    const frl_tensor *tensor = &value->tensor;
    const size_t bytes = frl_kind_bytes(frl_value_kind(runner, value), tensor);
    if ((value->bound || value->buffer) && bytes > value->capacity)
        return frl_error_create(FRL_ERROR_INPUT,
                                "output '%s' is %s %s, which takes %zu bytes, but %zu are bound",
                                tensor->name, frl_type_name(tensor->type), FRL_SHAPE_OF(tensor),
                                bytes, value->capacity);
    return NULL;
}

frl_error *frl_value_place(frl_runner *runner, frl_value *value)
{
    value->tensor.data = NULL;
    FRL_TRY(frl_value_check_bound(runner, value));
    const bool is_own = (!value->bound && !value->buffer) || value->overwrites_input;
    if (is_own)
        FRL_TRY(frl_value_reserve(runner, value, frl_tensor_bytes(&value->tensor), 0));
    value->tensor.data = is_own ? value->own.handle : value->bound;
    return NULL;
}

frl_error *frl_value_check_on_host(const frl_runner *runner, const frl_value *value)
{
    const frl_kind *kind = frl_value_kind(runner, value);
    if (frl_kind_is_host(kind))
        return NULL;
    return frl_error_create(FRL_ERROR_UNSUPPORTED,
                            "the runtime itself reads or writes '%s', so it cannot be bound to "
                            "'%s' memory",
                            value->tensor.name, kind->is.name);
}

frl_error *frl_value_assign(frl_runner *runner, frl_value *value, const frl_tensor *from)
{
    FRL_TRY(frl_value_check_on_host(runner, value));
    frl_value_set_shape(value, from->rank, from->dims);
    FRL_TRY(frl_value_place(runner, value));
    size_t bytes = frl_tensor_bytes(from);
    if (bytes)
        memmove((void *)value->tensor.data, from->data, bytes);
    return NULL;
}
