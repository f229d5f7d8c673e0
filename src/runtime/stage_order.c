#include "runtime/program.h"

static bool is_foreseen(const bool *from_shapes, const frl_tensor *tensor)
{
    return tensor->is_constant || from_shapes[tensor->id];
}

static bool trace(frl_graph *owner, const frl_layer *layer, bool *from_shapes);

static bool waits_for_a_run(const frl_layer *layer, const bool *from_shapes)
{
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
        if (attribute->bound.tensor && !is_foreseen(from_shapes, attribute->bound.tensor))
            return true;
    }
    return false;
}

/* Whether the branch fits in one stage. Outputs that it does not foresee lose their mark. */
static bool trace_branch(frl_graph *owner, const frl_layer *branching, frl_attr attr, bool *outer)
{
    const frl_graph *body = frl_layer_graph(branching, attr);
    bool *inner = frl_graph_allocate(owner, body->tensor_count, sizeof *inner);
    if (!inner)
        return false;
    for (size_t i = 0; i < body->input_count; i++)
        inner[frl_graph_input(body, i)->id] = is_foreseen(outer, frl_input(branching, i + 1));
    FRL_EACH_LAYER (layer, body) {
        if (!trace(owner, layer, inner) || waits_for_a_run(layer, inner))
            return false;
    }
    for (size_t i = 0; i < body->output_count; i++)
        outer[branching->outputs[i]->id] &= is_foreseen(inner, frl_graph_result(body, i));
    return true;
}

static void mark_outputs(const frl_layer *layer, bool *from_shapes, bool foreseen)
{
    for (size_t i = 0; i < layer->output_count; i++)
        from_shapes[layer->outputs[i]->id] = foreseen;
}

/* Marks the outputs that follow from shapes. Returns false if the runtime must run the layer
 * itself, as it must any loop, and a branch unless a plan can choose it and build it in. */
static bool trace(frl_graph *owner, const frl_layer *layer, bool *from_shapes)
{
    if (layer->op == FRL_OP_IF) {
        mark_outputs(layer, from_shapes, true);
        if (is_foreseen(from_shapes, frl_input(layer, 0)) &&
            trace_branch(owner, layer, FRL_ATTR_BODY, from_shapes) &&
            trace_branch(owner, layer, FRL_ATTR_ELSE, from_shapes))
            return true;
    }
    bool controls = layer->op == FRL_OP_IF || layer->op == FRL_OP_LOOP;
    bool foreseen = !controls && layer->op != FRL_OP_CUSTOM && !layer->is_deferred;
    FRL_EACH_OPERAND (use, layer)
        foreseen &= layer->op == FRL_OP_SHAPE || is_foreseen(from_shapes, use->tensor);
    mark_outputs(layer, from_shapes, foreseen);
    return !controls;
}

static size_t time_of(const frl_timing *timing, const frl_tensor *tensor)
{
    return tensor->producer ? timing->layer_times[tensor->producer->id] : 0;
}

bool frl_time_layers(frl_graph *graph, bool keys_scalars, frl_timing *timing)
{
    *timing = (frl_timing){frl_graph_allocate(graph, graph->layer_count, sizeof(size_t)),
                           frl_graph_allocate(graph, graph->tensor_count, sizeof(bool))};
    if (!timing->layer_times || !timing->from_shapes)
        return false;
    for (size_t i = 0; i < graph->input_count && keys_scalars; i++) {
        const frl_tensor *input = frl_graph_input(graph, i);
        timing->from_shapes[input->id] = !frl_type_is_float(input->type) && input->rank <= 1 &&
                                         frl_tensor_has_shape(input) &&
                                         frl_tensor_count(input) == 1;
    }
    FRL_EACH_LAYER (layer, graph) {
        size_t time = 0;
        FRL_EACH_OPERAND (use, layer)
            time = FRL_MAX(time, time_of(timing, use->tensor));
        for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
            const frl_tensor *bound = attribute->bound.tensor;
            if (bound && !is_foreseen(timing->from_shapes, bound))
                time = FRL_MAX(time, time_of(timing, bound) + 1);
        }
        time = trace(graph, layer, timing->from_shapes) ? frl_round_up(time, 2) : time | 1;
        timing->layer_times[layer->id] = time;
        timing->latest = FRL_MAX(timing->latest, time);
    }
    return !frl_graph_failed(graph);
}
