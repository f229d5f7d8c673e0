#include "graph/copy.h"

#include "graph/constant.h"
#include "graph/edit.h"

frl_copier frl_copier_begin(frl_graph *graph, const frl_graph *source)
{
    if (frl_graph_failed(graph))
        return (frl_copier){graph};
    return (frl_copier){graph, frl_graph_allocate(graph, source->tensor_count, sizeof(void *))};
}

frl_tensor *frl_copy_of(const frl_copier *copier, const frl_tensor *tensor)
{
    if (!tensor || !copier->copies)
        return NULL;
    frl_tensor **copy = &copier->copies[tensor->id];
    if (!*copy && tensor->is_constant)
        *copy = frl_constant_clone(copier->graph, tensor);
    if (!*copy)
        frl_graph_fail(copier->graph, FRL_ERROR_ARGUMENT,
                       "tensor '%s' is used before the layer that gives it has ended",
                       tensor->name);
    return *copy;
}

frl_tensor *frl_copy_as_input(const frl_copier *copier, const frl_tensor *tensor)
{
    frl_tensor *input =
        frl_graph_add_input(copier->graph, NULL, tensor->type, tensor->rank, tensor->dims);
    if (!input)
        return NULL;
    input->name = tensor->name;
    frl_tensor_encode_like(input, tensor);
    copier->copies[tensor->id] = input;
    return input;
}

frl_layer *frl_begin_copy(const frl_copier *copier, const frl_layer *layer,
                          frl_tensor *const *inputs)
{
    frl_graph *graph = copier->graph;
    frl_layer *copy = frl_layer_begin(graph, layer->op, layer->input_count, inputs);
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
        if (attribute->bound.tensor)
            frl_layer_bind(copy, attribute->key, frl_copy_of(copier, attribute->bound.tensor));
        else
            frl_layer_put_attribute(copy, attribute);
    }
    frl_layer_set_output_count(copy, layer->output_count);
    for (size_t i = 0; i < layer->output_count && !frl_graph_failed(graph); i++) {
        const frl_tensor *output = layer->outputs[i];
        copy->outputs[i]->name = output->name;
        frl_tensor_encode_like(copy->outputs[i], output);
        if (layer->op == FRL_OP_CUSTOM)
            frl_tensor_set_shape(copy->outputs[i], output->rank, output->dims);
    }
    return copy;
}

void frl_copy_layer(const frl_copier *copier, const frl_layer *layer)
{
    frl_graph *graph = copier->graph;
    frl_origins origins = graph->origins;
    graph->names_layers = true;
    graph->origins = layer->origins;

    frl_tensor *few[4] = {0};
    frl_tensor **inputs = layer->input_count <= FRL_COUNT_OF(few)
                              ? few
                              : frl_graph_allocate(graph, layer->input_count, sizeof(void *));
    for (size_t i = 0; inputs && i < layer->input_count; i++)
        inputs[i] = frl_copy_of(copier, frl_input(layer, i));
    frl_layer *copy = frl_begin_copy(copier, layer, inputs);
    frl_layer_end(copy);
    for (size_t i = 0; i < layer->output_count && !frl_graph_failed(graph); i++)
        copier->copies[layer->outputs[i]->id] = copy->outputs[i];
    graph->origins = origins;
}
