/* A carried cache of a fixed size, as in TFLite's decoders, is written by a scatter. The runtime
 * runs that one itself, in place, and notes what it overwrites in case the run fails. */
#include "runtime/planning/plan.h"

/* The plan's output port that is the next value of the carried state at this input port, or 0. */
static size_t port_of_next(const frl_plan *plan, size_t port)
{
    const frl_network *network = plan->network;
    const frl_stage *stage = plan->stage;
    for (size_t i = 0; i < network->state_count; i++) {
        if (network->program->inputs[network->input_count + i] != stage->inputs[port].value ||
            !network->source->states[i]->carries)
            continue;
        for (size_t j = 0; j < stage->output_count; j++) {
            if (stage->outputs[j].value == network->program->outputs[network->output_count + i])
                return plan->graph->input_count + j;
        }
    }
    return 0;
}

static bool is_plain_scatter(const frl_layer *layer)
{
    if (!layer || layer->op != FRL_OP_SCATTER_ND || frl_layer_int(layer, FRL_ATTR_FUNCTION) ||
        frl_task_of(layer)->role != FRL_ROLE_WORKLOAD)
        return false;
    for (size_t i = 0; i < layer->input_count + layer->output_count; i++) {
        if (!frl_kind_is_host(frl_placement_of(frl_operand_at(layer, i))->kind))
            return false;
    }
    return true;
}

void frl_choose_updates(frl_plan *plan)
{
    const frl_stage *stage = plan->stage;
    if (frl_graph_failed(plan->graph) || !frl_option_number(plan->network->options, "in_place"))
        return;
    for (size_t i = 0; i < stage->input_count; i++) {
        const frl_tensor *cache = plan->graph->inputs[i]->tensor;
        if (stage->inputs[i].tensor->use_count != 1 || cache->use_count != 1)
            continue;
        frl_layer *layer = cache->uses->layer;
        const size_t next =
            is_plain_scatter(layer) && frl_input(layer, 0) == cache ? port_of_next(plan, i) : 0;
        if (!next || plan->regions[next + 1].tensor != layer->outputs[0])
            continue;
        frl_task *task = frl_task_of(layer);
        task->backend = NULL;
        task->role = FRL_ROLE_TRANSFER;
        for (size_t j = 0; j < layer->input_count + layer->output_count; j++)
            task->needs[j] = (frl_operand_needs){FRL_LAYOUT_DENSE};
        plan->regions[next + 1].updated_port = i + 1;
    }
}
