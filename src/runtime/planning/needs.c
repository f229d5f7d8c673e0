/* What a backend says of the memory that a layer's workload can use. */
#include "runtime/planning/plan.h"

struct frl_needs {
    const frl_layer *layer;
    frl_operand_needs *operands;
};

/* Where to look for an input from `start` on: its uses say so sooner if the layer has thousands. */
static size_t skip_to_input(const frl_layer *layer, const frl_tensor *input, size_t start)
{
    if (start + input->use_count >= layer->input_count)
        return start;
    size_t found = layer->input_count;
    for (const frl_use *use = input->uses; use; use = use->next) {
        if (use->layer == layer && use >= layer->inputs + start)
            found = FRL_MIN(found, (size_t)(use - layer->inputs));
    }
    return found;
}

/* A tensor may be several operands. Visits each in turn, starting from `*index`. */
static frl_operand_needs *next_match(const frl_needs *needs, const frl_tensor *operand,
                                     size_t *index)
{
    const frl_layer *layer = needs->layer;
    if (!operand)
        return NULL;
    *index = skip_to_input(layer, operand, *index);
    while (*index < layer->input_count + layer->output_count) {
        if (frl_operand_at(layer, (*index)++) == operand)
            return &needs->operands[*index - 1];
    }
    return NULL;
}

void frl_needs_layout(frl_needs *needs, const frl_tensor *operand, frl_layout layout)
{
    size_t index = 0;
    for (frl_operand_needs *match; (match = next_match(needs, operand, &index));)
        match->layout = layout;
}

void frl_needs_alignment(frl_needs *needs, const frl_tensor *operand, size_t alignment)
{
    size_t index = 0;
    if (!frl_is_power_of_two(alignment))
        return;
    for (frl_operand_needs *match; (match = next_match(needs, operand, &index));)
        match->alignment = FRL_MAX(match->alignment, alignment);
}

void frl_needs_padding(frl_needs *needs, const frl_tensor *operand, size_t bytes)
{
    size_t index = 0;
    for (frl_operand_needs *match; (match = next_match(needs, operand, &index));)
        match->padding = FRL_MAX(match->padding, bytes);
}

void frl_needs_packed(frl_needs *needs, const frl_tensor *constant)
{
    size_t index = 0;
    for (frl_operand_needs *match; (match = next_match(needs, constant, &index));)
        match->packed = constant->is_constant;
}

void frl_needs_in_place(frl_needs *needs, const frl_tensor *output, const frl_tensor *input)
{
    size_t output_index = needs->layer->input_count;
    frl_operand_needs *match = next_match(needs, output, &output_index);
    for (size_t i = 0; match && i < FRL_MIN(needs->layer->input_count, 64); i++) {
        if (input && frl_input(needs->layer, i) == input)
            match->may_overwrite |= UINT64_C(1) << i;
    }
}

void frl_gather_needs(frl_layer *layer)
{
    frl_task *task = frl_task_of(layer);
    const frl_context *backend = task->backend;
    task->needs = frl_graph_allocate(layer->graph, layer->input_count + layer->output_count,
                                     sizeof *task->needs);
    size_t elements = 0;
    for (size_t i = 0; i < layer->output_count; i++)
        elements |= frl_tensor_count(layer->outputs[i]);
    task->role = elements ? FRL_ROLE_WORKLOAD : FRL_ROLE_EMPTY;
    if (elements && task->needs && backend->backend.needs)
        backend->backend.needs(backend->state, layer, &(frl_needs){layer, task->needs});
}
