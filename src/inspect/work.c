/* Counting a layer's multiply-accumulates and bytes. */
#include "graph/compressed.h"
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

/* Weights count as they are stored, since a backend need not expand them. */
static uint64_t stored_bytes(const frl_tensor *tensor)
{
    frl_compressed matrix;
    if (frl_is_compressed(tensor, &matrix))
        return frl_tensor_bytes(matrix.values) + frl_tensor_bytes(matrix.scales) +
               (matrix.zero_points ? frl_tensor_bytes(matrix.zero_points) : 0);
    const frl_tensor *source = frl_tensor_quantised_source(tensor);
    source = source ? source : frl_tensor_narrow_source(tensor);
    return frl_tensor_bytes(source ? source : tensor);
}

uint64_t frl_layer_bytes_moved(const frl_layer *layer)
{
    const frl_layer *head = layer->member_count ? layer->members[0] : layer;
    bool picks = head->op == FRL_OP_SLICE || head->op == FRL_OP_GATHER ||
                 head->op == FRL_OP_GATHER_ND || head->op == FRL_OP_GATHER_ELEMENTS;
    uint64_t bytes = 0;
    FRL_EACH_OPERAND (use, layer) {
        bool is_picked_from = picks && use->tensor == frl_input(head, 0);
        bytes += stored_bytes(is_picked_from ? head->outputs[0] : use->tensor);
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
