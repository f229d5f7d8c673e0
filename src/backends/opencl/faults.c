/* How a kernel tells of an index that is out of range. A runner has one record, which the first
 * such kernel of a segment marks as its own, and which is read when the segment ends. */
#include <inttypes.h>

#include "numerics/value_limits.h"
#include "opencl.h"

frl_error *frl_cl_create_fault(const frl_cl *cl, frl_cl_runner *runner)
{
    if (runner->fault_memory)
        return NULL;
    return frl_cl_create_memory(cl, 0, sizeof runner->fault, NULL, &runner->fault_memory);
}

frl_error *frl_cl_watch_for_fault(const frl_cl *cl, frl_cl_runner *runner)
{
    const bool is_ready = runner->is_fault_clear || runner->batches.checks_indices;
    runner->is_fault_clear = false;
    runner->batches.checks_indices = true;
    if (is_ready)
        return NULL;
    return FRL_CL_CALL(cl, EnqueueFillBuffer, runner->queue, runner->fault_memory, &(int32_t){0},
                       sizeof(int32_t), 0, sizeof runner->fault, 0, NULL, NULL);
}

frl_error *frl_cl_report_fault(frl_cl_runner *runner)
{
    const frl_cl_fault_record *found = &runner->fault;
    runner->is_fault_clear = !found->mark;
    for (size_t i = 0; found->mark && i < runner->batches.count; i++) {
        const frl_call *call = runner->batches.calls[i];
        if (((const frl_cl_job *)call->data)->fault_mark != found->mark)
            continue;
        if (frl_layer_op(call->layer) == FRL_OP_CHECK)
            return frl_call_error(call, frl_check_values(call->layer, &found->index, 1));
        return frl_call_error(call,
                              frl_error_create(FRL_ERROR_INPUT,
                                               "an index is %" PRId64 " but axis %d has size %d",
                                               found->index, found->axis, found->size));
    }
    return NULL;
}
