/* The caches and masks of a decoding plan whose attention works in a backend's own memory. Each has
 * a mirror there. A carried cache is sent once and then grows in its mirror alone, until something
 * else needs it. Any other is sent in every step. */
#include "runtime/caches/carry.h"
#include "runtime/running/runner.h"

/* Copies the positions that are in use, and not the room after each head's. */
static frl_error *copy(const frl_value *value, bool to_mirror)
{
    const frl_memory *mirror = &value->mirror.memory;
    const int64_t *dims = value->tensor.dims;
    const size_t heads = value->pitch ? (size_t)(dims[FRL_CACHE_BATCH] * dims[FRL_CACHE_HEADS]) : 1;
    const size_t bytes = frl_tensor_bytes(&value->tensor);
    for (size_t head = 0; head < heads && bytes; head++) {
        const frl_tensor run = {.type = FRL_UINT8, .rank = 1, .dims = {(int64_t)(bytes / heads)}};
        const size_t offset = head ? head * (size_t)(value->pitch * dims[FRL_CACHE_DEPTH]) *
                                         frl_type_size(value->tensor.type)
                                   : 0;
        const int64_t stride = 1;
        const frl_operand device = {mirror->kind, mirror->handle, offset, &stride};
        const frl_operand host = {mirror->kind->all->items, (void *)value->tensor.data, offset,
                                  &stride};
        FRL_TRY(to_mirror ? frl_transfer(&run, host, device) : frl_transfer(&run, device, host));
    }
    return NULL;
}

static frl_error *send(frl_runner *runner, frl_value *value, const frl_kind *kind)
{
    frl_memory *memory = &value->mirror.memory;
    size_t bytes = FRL_MAX(frl_tensor_bytes(&value->tensor), 1);
    if (value->pitch)
        bytes = bytes / (size_t)value->tensor.dims[FRL_CACHE_POSITIONS] * (size_t)value->pitch;
    else if (bytes > memory->bytes)
        bytes += bytes / 4; /* the next step's will be longer */
    if (memory->kind && memory->kind != kind) {
        frl_runner_unbind(runner, true);
        frl_memory_destroy(memory);
    }
    FRL_TRY(frl_runner_grow(runner, memory, &(frl_region){.kind = kind, .bytes = bytes}, 0));
    runner->io_copied_bytes += frl_tensor_bytes(&value->tensor);
    return copy(value, true);
}

frl_error *frl_mirror_update(frl_runner *runner, frl_value *value, const frl_kind *kind,
                             bool is_kept)
{
    if (!is_kept || value->mirror.memory.kind != kind)
        FRL_TRY(frl_mirror_recall(value));
    if (!value->mirror.is_ahead && !frl_kind_is_host(kind))
        FRL_TRY(send(runner, value, kind));
    return NULL;
}

frl_error *frl_mirror_recall(frl_value *value)
{
    if (value->mirror.is_ahead)
        FRL_TRY(frl_error_wrap(copy(value, false), "the cache '%s'", value->tensor.name));
    value->mirror.is_ahead = false;
    return NULL;
}
