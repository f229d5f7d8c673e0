/* The runtime's own copy, by way of the host. */
#include "graph/graph.h"
#include "runtime/services/kinds.h"

static bool is_addressable(frl_operand operand)
{
    return operand.kind->is.flags & FRL_BUFFER_ADDRESSABLE;
}

static size_t span_of(const frl_tensor *like, const int64_t *strides)
{
    int64_t last = 0;
    for (int axis = 0; axis < like->rank; axis++)
        last += (like->dims[axis] - 1) * strides[axis];
    return (size_t)(last + 1) * frl_type_size(like->type);
}

static frl_error *map(frl_operand operand, size_t bytes, uint32_t access, char **address)
{
    if (is_addressable(operand)) {
        *address = (char *)operand.handle + operand.offset;
        return NULL;
    }
    const frl_kind *kind = operand.kind;
    frl_error *error =
        operand.runner_states && kind->is.runner_map
            ? kind->is.runner_map(kind->state, operand.runner_states[kind->backend_index],
                                  operand.handle, operand.offset, bytes, access, (void **)address)
            : kind->is.map(kind->state, operand.handle, operand.offset, bytes, access,
                           (void **)address);
    return frl_error_wrap(error, "cannot map '%s' memory", kind->is.name);
}

/* Returns `error` if there is one, and otherwise its own. */
static frl_error *unmap(frl_operand operand, void *address, frl_error *error)
{
    const frl_kind *kind = operand.kind;
    if (is_addressable(operand))
        return error;
    frl_error *own =
        operand.runner_states && kind->is.runner_unmap
            ? kind->is.runner_unmap(kind->state, operand.runner_states[kind->backend_index],
                                    operand.handle, address)
            : kind->is.unmap(kind->state, operand.handle, address);
    if (!error)
        return frl_error_wrap(own, "cannot unmap '%s' memory", kind->is.name);
    frl_error_free(own);
    return error;
}

static void copy_strided(const frl_tensor *like, const char *from, const int64_t *from_strides,
                         char *to, const int64_t *to_strides)
{
    int64_t element = (int64_t)frl_type_size(like->type);
    int64_t run = 1;
    int outer = like->rank;
    while (outer > 0 && (like->dims[outer - 1] == 1 ||
                         (from_strides[outer - 1] == run && to_strides[outer - 1] == run)))
        run *= like->dims[--outer];

    int64_t index[FRL_MAX_RANK] = {0};
    int64_t source = 0;
    int64_t target = 0;
    for (int axis = 0; axis >= 0;) {
        memcpy(to + target * element, from + source * element, (size_t)(run * element));
        for (axis = outer - 1; axis >= 0; axis--) {
            int64_t step = ++index[axis] < like->dims[axis] ? 1 : 1 - like->dims[axis];
            source += step * from_strides[axis];
            target += step * to_strides[axis];
            if (index[axis] < like->dims[axis])
                break;
            index[axis] = 0;
        }
    }
}

/* Two ranges of one buffer are mapped as one. */
static frl_error *transfer_within(const frl_tensor *like, frl_operand from, frl_operand to)
{
    size_t from_end = from.offset + span_of(like, from.strides);
    size_t to_end = to.offset + span_of(like, to.strides);
    frl_operand both = from;
    both.offset = FRL_MIN(from.offset, to.offset);
    char *start = NULL;
    FRL_TRY(map(both, FRL_MAX(from_end, to_end) - both.offset, FRL_ACCESS_READ | FRL_ACCESS_WRITE,
                &start));
    copy_strided(like, start + (from.offset - both.offset), from.strides,
                 start + (to.offset - both.offset), to.strides);
    return unmap(both, start, NULL);
}

frl_error *frl_transfer(const frl_tensor *like, frl_operand from, frl_operand to)
{
    if (!frl_tensor_count(like))
        return NULL;
    if (from.kind == to.kind && from.handle == to.handle && !is_addressable(from))
        return transfer_within(like, from, to);

    /* What lies between the rows of a view may be another tensor's. */
    size_t span = span_of(like, to.strides);
    uint32_t keep = span > frl_tensor_bytes(like) ? FRL_ACCESS_READ : 0;
    char *source = NULL;
    char *target = NULL;
    FRL_TRY(map(from, span_of(like, from.strides), FRL_ACCESS_READ, &source));
    frl_error *error = map(to, span, FRL_ACCESS_WRITE | keep, &target);
    if (!error) {
        copy_strided(like, source, from.strides, target, to.strides);
        error = unmap(to, target, NULL);
    }
    return unmap(from, source, error);
}
