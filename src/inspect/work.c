/* Counting a layer's multiply-accumulates and bytes. */
#include "inspect/profile.h"
#include "runtime/running/counters.h"

uint64_t frl_runner_macs(const frl_runner *runner)
{
    uint64_t macs = 0;
    for (size_t i = 0; i < runner->network->stage_count; i++) {
        const frl_plan *plan = frl_runner_last_plan(runner, i);
        for (size_t j = 0; plan && j < plan->step_count; j++)
            macs += frl_layer_macs(plan->steps[j].layer);
    }
    return macs;
}

uint64_t frl_layer_bytes_moved(const frl_layer *layer)
{
    const frl_layer *head = layer->member_count ? layer->members[0] : layer;
    bool picks = head->op == FRL_OP_SLICE || head->op == FRL_OP_GATHER ||
                 head->op == FRL_OP_GATHER_ND || head->op == FRL_OP_GATHER_ELEMENTS;
    uint64_t bytes = 0;
    FRL_EACH_OPERAND (use, layer) {
        bool is_picked_from = picks && use->tensor == frl_input(head, 0);
        bytes += frl_tensor_bytes(is_picked_from ? head->outputs[0] : use->tensor);
    }
    for (size_t i = 0; i < layer->output_count; i++)
        bytes += frl_tensor_bytes(layer->outputs[i]);
    return bytes;
}

frl_type frl_layer_product_type(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->member_count; i++) {
        if (frl_layer_macs(layer->members[i]))
            return frl_layer_product_type(layer->members[i]);
    }
    if (!frl_layer_macs(layer))
        return FRL_TYPE_UNKNOWN;
    frl_type type = frl_input(layer, 0)->type;
    return type == FRL_UINT8 ? FRL_INT8 : type;
}
