/* Rules of the layers whose meaning lies elsewhere: in a body, or in a plug-in. */
#include <inttypes.h>

#include "graph/ops.h"
#include "graph/widen.h"

static bool check_condition(const frl_layer *layer, const frl_tensor *condition)
{
    if (condition->type != FRL_BOOL)
        return frl_layer_fail(layer, "the condition must be bool but is %s",
                              frl_type_name(condition->type));
    if (frl_tensor_has_shape(condition) && frl_tensor_count(condition) != 1)
        return frl_layer_fail(layer, "the condition must be one value but has the shape %s",
                              FRL_SHAPE_OF(condition));
    return true;
}

/* The body takes the layer's inputs after the first, and gives `output_count` outputs. */
static bool check_body(const frl_layer *layer, frl_attr attr, size_t output_count)
{
    const frl_graph *body = frl_layer_graph(layer, attr);
    const char *name = frl_attr_name(attr);
    if (!body)
        return frl_layer_fail(layer, "it has no '%s'", name);
    if (body->input_count != layer->input_count - 1 || body->output_count != output_count)
        return frl_layer_fail(layer, "its '%s' maps %zu tensors to %zu, not %zu to %zu", name,
                              body->input_count, body->output_count, layer->input_count - 1,
                              output_count);
    for (size_t i = 0; i < body->input_count; i++) {
        const frl_tensor *argument = frl_input(layer, i + 1);
        frl_type wanted = frl_graph_input(body, i)->type;
        if (!argument || argument->type != wanted)
            return frl_layer_fail(layer, "its '%s' takes %s as input %zu but is given %s", name,
                                  frl_type_name(wanted), i,
                                  argument ? frl_type_name(argument->type) : "nothing");
    }
    return true;
}

static bool check_same_type(const frl_layer *layer, size_t index, const frl_tensor *a,
                            const frl_tensor *b)
{
    return a->type == b->type || frl_layer_fail(layer, "output %zu is both %s and %s", index,
                                                frl_type_name(a->type), frl_type_name(b->type));
}

bool frl_if_types(frl_layer *layer)
{
    if (!check_condition(layer, frl_input(layer, 0)) ||
        !check_body(layer, FRL_ATTR_BODY, layer->output_count) ||
        !check_body(layer, FRL_ATTR_ELSE, layer->output_count))
        return false;
    for (size_t i = 0; i < layer->output_count; i++) {
        const frl_tensor *then = frl_graph_result(frl_layer_graph(layer, FRL_ATTR_BODY), i);
        const frl_tensor *otherwise = frl_graph_result(frl_layer_graph(layer, FRL_ATTR_ELSE), i);
        if (!check_same_type(layer, i, then, otherwise))
            return false;
        frl_tensor_encode_like(layer->outputs[i], then);
    }
    return true;
}

bool frl_if_inline(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *condition = frl_input(layer, 0);
    bool holds = frl_load_int(condition->data, FRL_BOOL, 0);
    const frl_graph *body = frl_layer_graph(layer, holds ? FRL_ATTR_BODY : FRL_ATTR_ELSE);
    frl_copier copier = frl_copier_begin(layer->graph, body);
    for (size_t i = 0; copier.copies && i < body->input_count; i++)
        copier.copies[frl_graph_input(body, i)->id] = frl_input(layer, i + 1);
    if (!frl_copy_layers(&copier, body))
        return false;
    for (size_t i = 0; i < layer->output_count; i++)
        results[i] = frl_copy_of(&copier, frl_graph_result(body, i));
    return true;
}

bool frl_loop_types(frl_layer *layer)
{
    int64_t carried = frl_layer_int(layer, FRL_ATTR_COUNT);
    if (carried < 0 || (uint64_t)carried > FRL_MIN(layer->input_count - 1, layer->output_count) ||
        frl_layer_bound(layer, FRL_ATTR_COUNT))
        return frl_layer_fail(layer, "it carries %" PRId64 " values but has %zu and gives %zu",
                              carried, layer->input_count - 1, layer->output_count);
    if (!check_condition(layer, frl_input(layer, 0)) ||
        !check_body(layer, FRL_ATTR_BODY, layer->output_count + 1))
        return false;
    const frl_graph *body = frl_layer_graph(layer, FRL_ATTR_BODY);
    for (size_t i = 0; i < layer->output_count; i++) {
        const frl_tensor *result = frl_graph_result(body, i + 1);
        if (i < (size_t)carried && !check_same_type(layer, i, frl_input(layer, i + 1), result))
            return false;
        frl_tensor_encode_like(layer->outputs[i], result);
    }
    return check_condition(layer, frl_graph_result(body, 0));
}

bool frl_custom_types(frl_layer *layer)
{
    if (!frl_layer_has(layer, FRL_ATTR_NAME))
        return frl_layer_fail(layer, "a custom layer needs a name");
    for (size_t i = 0; i < layer->output_count; i++) {
        if (layer->outputs[i]->type == FRL_TYPE_UNKNOWN)
            frl_tensor_encode_like(layer->outputs[i], frl_input(layer, 0));
    }
    return true;
}

bool frl_custom_resolve(frl_layer *layer)
{
    const frl_resolver *resolver = layer->graph->builder->resolver;
    resolver->infer(resolver->user, layer);
    for (size_t i = 0; i < layer->output_count; i++) {
        const frl_tensor *output = layer->outputs[i];
        if (!frl_tensor_has_shape(output) || output->type == FRL_TYPE_UNKNOWN)
            return frl_layer_unsupported(
                layer,
                "neither the model nor a backend gives the type and shape of output %zu of '%s'", i,
                frl_layer_bytes(layer, FRL_ATTR_NAME, NULL));
    }
    return true;
}
