#include "quantise/copy.h"

#include <stdlib.h>

static const char *const metadata_keys[] = {FRL_METADATA_MEAN, FRL_METADATA_DEVIATION,
                                            FRL_METADATA_SAMPLE_RATE, FRL_METADATA_LABELS};

static void copy_scales(frl_tensor *copy, const frl_tensor *tensor)
{
    const size_t count = frl_tensor_scale_count(tensor);
    if (!count)
        return;
    float *scales = allocate(count, sizeof *scales);
    int32_t *zero_points = allocate(count, sizeof *zero_points);
    for (size_t i = 0; i < count; i++) {
        scales[i] = frl_tensor_scale(tensor, i);
        zero_points[i] = frl_tensor_zero_point(tensor, i);
    }
    frl_tensor_set_scales(copy, frl_tensor_scale_axis(tensor), count, scales, zero_points);
    free(scales);
    free(zero_points);
}

static frl_tensor *borrow(copier *self, const frl_tensor *constant)
{
    frl_tensor *copy =
        frl_graph_borrow_constant(self->graph, frl_tensor_type(constant), frl_tensor_rank(constant),
                                  frl_tensor_dims(constant), frl_tensor_data(constant));
    frl_tensor_set_name(copy, frl_tensor_name(constant));
    copy_scales(copy, constant);
    return copy;
}

frl_tensor *copy_of(copier *self, const frl_tensor *tensor)
{
    frl_tensor *copy = tensor ? map_get(&self->copies, tensor) : NULL;
    if (copy || !tensor)
        return copy;
    if (frl_tensor_is_constant(tensor)) {
        copy = borrow(self, tensor);
    } else if (is_fixed(self->source, tensor)) {
        const frl_layer *producer = frl_tensor_producer(tensor);
        copy_end(self, producer, copy_begin(self, producer, 0, NULL));
        return map_get(&self->copies, tensor);
    } else if (self->supply) {
        copy = self->supply(self, tensor);
    }
    map_put(&self->copies, tensor, copy);
    return copy;
}

static const frl_graph *copy_body(const copier *parent, const frl_graph *body)
{
    copier inner = *parent;
    inner.graph = frl_graph_add_body(parent->graph);
    inner.copies = (pointer_map){0};
    copy_graph(&inner, body);
    map_free(&inner.copies);
    return inner.graph;
}

static void copy_attribute(copier *self, const frl_layer *layer, frl_attr attr, frl_layer *copy)
{
    size_t counts[3] = {0};
    const int64_t *ints = frl_layer_ints(layer, attr, &counts[0]);
    const double *floats = frl_layer_floats(layer, attr, &counts[1]);
    const char *bytes = frl_layer_bytes(layer, attr, &counts[2]);
    if (frl_layer_bound(layer, attr))
        frl_layer_bind(copy, attr, copy_of(self, frl_layer_bound(layer, attr)));
    else if (frl_layer_graph(layer, attr))
        frl_layer_set_graph(copy, attr, copy_body(self, frl_layer_graph(layer, attr)));
    else if (counts[0])
        frl_layer_set_ints(copy, attr, counts[0], ints);
    else if (counts[1])
        frl_layer_set_floats(copy, attr, counts[1], floats);
    else if (counts[2])
        frl_layer_set_bytes(copy, attr, counts[2], bytes);
}

frl_layer *copy_begin(copier *self, const frl_layer *layer, size_t count, frl_tensor *const *first)
{
    const size_t all = frl_layer_input_count(layer) > count ? frl_layer_input_count(layer) : count;
    frl_tensor **inputs = (frl_tensor **)allocate(all + 1, sizeof(void *));
    for (size_t i = 0; i < all; i++)
        inputs[i] = i < count ? first[i] : copy_of(self, frl_layer_input(layer, i));
    frl_layer *copy = frl_layer_begin(self->graph, frl_layer_op(layer), all, inputs);
    free((void *)inputs);
    for (frl_attr attr = 1; frl_attr_name(attr); attr++) {
        if (attr != FRL_ATTR_MIN && attr != FRL_ATTR_MAX)
            copy_attribute(self, layer, attr, copy);
    }
    frl_layer_set_output_count(copy, frl_layer_output_count(layer));
    return copy;
}

void copy_end(copier *self, const frl_layer *layer, frl_layer *begun)
{
    copy_attribute(self, layer, FRL_ATTR_MIN, begun);
    copy_attribute(self, layer, FRL_ATTR_MAX, begun);
    for (size_t i = 0; i < frl_layer_output_count(layer); i++) {
        const frl_tensor *output = frl_layer_output(layer, i);
        frl_tensor *copy = frl_layer_result(begun, i);
        frl_tensor_set_name(copy, frl_tensor_name(output));
        frl_tensor_set_type(copy, frl_tensor_type(output));
        copy_scales(copy, output);
        if (frl_layer_op(layer) == FRL_OP_CUSTOM)
            frl_tensor_set_shape(copy, frl_tensor_rank(output), frl_tensor_dims(output));
    }
    frl_layer_end(begun);
    for (size_t i = 0; i < frl_layer_output_count(layer); i++)
        map_put(&self->copies, frl_layer_output(layer, i), frl_layer_result(begun, i));
}

frl_tensor *copy_input(copier *self, const frl_graph *from, size_t index, frl_type type)
{
    const frl_tensor *port = frl_graph_input(from, index);
    frl_tensor *copy = frl_graph_add_input(self->graph, frl_tensor_name(port), type,
                                           frl_tensor_rank(port), frl_tensor_dims(port));
    copy_scales(copy, port);
    for (size_t i = 0; i < COUNT_OF(metadata_keys); i++) {
        const frl_tensor *said = frl_graph_input_metadata(from, index, metadata_keys[i]);
        if (said)
            frl_graph_describe_input(self->graph, metadata_keys[i], borrow(self, said));
    }
    if (type == frl_tensor_type(port))
        map_put(&self->copies, port, copy);
    return copy;
}

void copy_output(copier *self, const frl_graph *from, size_t index, frl_tensor *result)
{
    const frl_tensor *port = frl_graph_output(from, index);
    if (result && frl_tensor_rank(result) == FRL_OPEN && frl_tensor_producer(result))
        frl_tensor_set_shape(result, frl_tensor_rank(port), frl_tensor_dims(port));
    frl_graph_add_output(self->graph, frl_tensor_name(port), result);
    for (size_t i = 0; i < COUNT_OF(metadata_keys); i++) {
        const frl_tensor *said = frl_graph_output_metadata(from, index, metadata_keys[i]);
        if (said)
            frl_graph_describe_output(self->graph, metadata_keys[i], borrow(self, said));
    }
}

void copy_layers(copier *self, const frl_graph *from)
{
    const frl_tensor *initial = NULL;
    const frl_tensor *next = NULL;
    const frl_tensor *state = NULL;
    for (size_t i = 0; (state = frl_graph_state(from, i, &initial, &next)); i++)
        map_put(&self->copies, state,
                frl_graph_add_state(self->graph, frl_tensor_name(state), copy_of(self, initial)));
    for (const frl_layer *layer = frl_graph_first_layer(from); layer;
         layer = frl_layer_next(layer)) {
        if (map_get(&self->source->fixed_layers, layer))
            continue;
        frl_graph_name_layers(self->graph,
                              frl_layer_origin_count(layer) ? frl_layer_origin_name(layer, 0) : "");
        if (!self->rewrite || !self->rewrite(self, layer))
            copy_end(self, layer, copy_begin(self, layer, 0, NULL));
    }
    for (size_t i = 0; (state = frl_graph_state(from, i, &initial, &next)); i++) {
        if (next)
            frl_graph_update_state(self->graph, copy_of(self, state), copy_of(self, next));
    }
}

void copy_graph(copier *self, const frl_graph *from)
{
    for (size_t i = 0; i < frl_graph_input_count(from); i++)
        copy_input(self, from, i, frl_tensor_type(frl_graph_input(from, i)));
    copy_layers(self, from);
    for (size_t i = 0; i < frl_graph_output_count(from); i++)
        copy_output(self, from, i, copy_of(self, frl_graph_result(from, i)));
}

frl_error *copy_finish(copier *self, frl_model **model)
{
    map_free(&self->copies);
    return frl_graph_finish(self->graph, model);
}

frl_tensor *convert(frl_graph *graph, frl_op op, frl_tensor *x, frl_type type, float scale,
                    int32_t zero_point)
{
    if (op == FRL_OP_CAST && (!x || frl_tensor_type(x) == type))
        return x;
    frl_layer *layer = frl_layer_begin(graph, op, 1, &x);
    frl_tensor_set_type(frl_layer_result(layer, 0), type);
    if (scale > 0)
        frl_tensor_set_scale(frl_layer_result(layer, 0), scale, zero_point);
    return frl_layer_end(layer);
}

frl_error *runner_for(frl_model *model, const frl_options *options, frl_runner **runner)
{
    frl_network *network = NULL;
    TRY(frl_network_create(model, options, &network));
    frl_error *error = frl_runner_create(network, runner);
    frl_network_free(network);
    return error;
}
