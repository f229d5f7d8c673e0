/* Scatters into carried state, in place, and undoing them if the run fails. */
#include <inttypes.h>

#include "runtime/running/runner.h"

/* In the journal, it follows the bytes that were at `address`. */
typedef struct entry {
    char *address;
    size_t bytes;
} entry;

static frl_error *make_room(frl_runner *runner, size_t more)
{
    frl_memory larger;
    const size_t needed = runner->journal_bytes + more;
    if (needed <= runner->journal.bytes)
        return NULL;
    FRL_TRY(frl_runner_check_limit(runner, 2 * needed - runner->journal.bytes));
    FRL_TRY(frl_memory_create(runner->network->kinds.items, 2 * needed, 1, &larger));
    if (runner->journal_bytes)
        memcpy(larger.handle, runner->journal.handle, runner->journal_bytes);
    frl_memory smaller = runner->journal;
    runner->journal = larger;
    frl_memory_destroy(&smaller);
    return NULL;
}

static frl_error *overwrite(frl_runner *runner, entry range, const char *values)
{
    if (!range.bytes)
        return NULL;
    FRL_TRY(make_room(runner, range.bytes + sizeof range));
    char *end = (char *)runner->journal.handle + runner->journal_bytes;
    memcpy(end, range.address, range.bytes);
    memcpy(end + range.bytes, &range, sizeof range);
    runner->journal_bytes += range.bytes + sizeof range;
    memcpy(range.address, values, range.bytes);
    return NULL;
}

void frl_journal_undo(frl_runner *runner)
{
    while (runner->journal_bytes) {
        const char *end = (char *)runner->journal.handle + runner->journal_bytes;
        entry last;
        memcpy(&last, end - sizeof last, sizeof last);
        memcpy(last.address, end - sizeof last - last.bytes, last.bytes);
        runner->journal_bytes -= last.bytes + sizeof last;
    }
}

/* Which slice of the cache that row of indices names. */
static frl_error *find_slice(const frl_call *call, size_t row, size_t *slice)
{
    const frl_tensor *cache = frl_input(call->layer, 0);
    const frl_tensor *indices = frl_input(call->layer, 1);
    const size_t depth = (size_t)indices->dims[indices->rank - 1];
    *slice = 0;
    for (size_t axis = 0; axis < depth; axis++) {
        const int64_t size = cache->dims[axis];
        const int64_t index = frl_load_int(call->inputs[1], indices->type, row * depth + axis);
        if (index < -size || index >= size)
            return frl_error_create(FRL_ERROR_INPUT,
                                    "index %" PRId64 " is out of range for an axis of %" PRId64,
                                    index, size);
        *slice = *slice * (size_t)size + (size_t)(index < 0 ? index + size : index);
    }
    return NULL;
}

frl_error *frl_scatter_in_place(const frl_call *call)
{
    frl_runner *runner = frl_runner_of_call(call);
    const frl_tensor *indices = frl_input(call->layer, 1);
    size_t rows = 1;
    for (int axis = 0; axis + 1 < indices->rank; axis++)
        rows *= (size_t)indices->dims[axis];
    const size_t bytes = rows ? frl_tensor_bytes(frl_input(call->layer, 2)) / rows : 0;
    const char *values = call->inputs[2];
    entry range = {call->outputs[0]};
    /* Neighbouring slices make one entry. */
    for (size_t row = 0; row < rows; row++) {
        size_t slice = 0;
        FRL_TRY(find_slice(call, row, &slice));
        char *address = (char *)call->outputs[0] + slice * bytes;
        if (address != range.address + range.bytes) {
            FRL_TRY(overwrite(runner, range, values));
            values += range.bytes;
            range = (entry){address};
        }
        range.bytes += bytes;
    }
    return overwrite(runner, range, values);
}
