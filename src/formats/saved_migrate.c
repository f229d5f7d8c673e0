/* What earlier versions of the saved format leave unsaid. */
#include "base/name_map.h"
#include "formats/saved.h"
#include "graph/constant.h"

/* Only the random operators make a uint64 state that a layer of theirs advances. */
static void infer_noise(frl_state *state, size_t index)
{
    const frl_layer *update = state->next.tensor->producer;
    if (state->initial->type != FRL_UINT64 || state->initial->rank || !update ||
        !update->origins.count ||
        strncmp(update->origins.items[0]->operator_name, "Random", strlen("Random")) != 0)
        return;
    uint64_t start = 0;
    memcpy(&start, frl_constant_stored(state->initial), sizeof start);
    state->kind = start == frl_unseeded_noise_start(index) ? FRL_STATE_UNSEEDED_NOISE
                                                           : FRL_STATE_SEEDED_NOISE;
}

/* A state that has one name, type and shape in two signatures is a variable. */
static void infer_variable(frl_state *state, frl_name_map *first_by_name)
{
    const frl_tensor *tensor = state->tensor;
    const size_t length = strlen(tensor->name);
    frl_state *first = frl_name_map_get(first_by_name, tensor->name, length);
    if (!first && !frl_name_map_put(first_by_name, tensor->name, length, state))
        frl_graph_fail_with(tensor->graph, frl_out_of_memory());
    if (first && length && first->tensor->graph != tensor->graph && !frl_state_is_noise(first) &&
        first->tensor->type == tensor->type && frl_same_shape(first->tensor, tensor))
        first->kind = state->kind = FRL_STATE_VARIABLE;
}

void frl_saved_infer_state_kinds(frl_model *model, frl_arena *scratch)
{
    frl_name_map first_by_name = {.arena = scratch};
    for (size_t i = 0; i < model->signature_count; i++) {
        const frl_graph *graph = model->signatures[i].graph;
        for (size_t j = 0; j < graph->state_count; j++) {
            infer_noise(graph->states[j], j);
            if (!frl_state_is_noise(graph->states[j]))
                infer_variable(graph->states[j], &first_by_name);
        }
    }
}
