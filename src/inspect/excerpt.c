/* Part of the model's graph, as a model of its own. Each of its inputs has its values as an
 * example. It borrows the model's constants and the comparison's. */
#include "graph/constant.h"
#include "graph/copy.h"
#include "inspect/comparison.h"
#include "inspect/trial.h"
#include "runtime/frames/frames.h"

typedef enum mark {
    READ = 1,  /* by a layer of the excerpt */
    GIVEN = 2, /* as an output */
} mark;

typedef struct builder {
    const frl_comparison *self;
    frl_excerpt excerpt;
    frl_copier copier;
    uint8_t *marks;       /* by the source's ids */
    frl_tensor **results; /* likewise */
} builder;

static frl_tensor *cut_at(const builder *build, const frl_tensor *tensor)
{
    return build->excerpt.is_cut ? build->self->sightings[tensor->id].values : NULL;
}

static bool is_needed(const builder *build, const frl_layer *layer)
{
    for (size_t i = 0; i < layer->output_count; i++) {
        uint8_t marks = build->marks[layer->outputs[i]->id];
        if (marks & GIVEN || (marks & READ && !cut_at(build, layer->outputs[i])))
            return true;
    }
    return false;
}

static void mark_tensors(const builder *build)
{
    for (size_t i = 0; i < build->excerpt.count; i++) {
        const frl_tensor *tensor = build->excerpt.tensors[i];
        build->marks[tensor->id] |= tensor->producer ? GIVEN : READ;
    }
    for (const frl_layer *layer = build->self->source->last; layer; layer = layer->previous) {
        if (!is_needed(build, layer))
            continue;
        FRL_EACH_OPERAND (use, layer)
            build->marks[use->tensor->id] |= READ;
    }
}

static void feed(const builder *build, const frl_tensor *tensor, const frl_tensor *values)
{
    frl_graph *graph = build->copier.graph;
    if (!values || !(build->marks[tensor->id] & READ))
        return;
    frl_tensor_set_shape(frl_copy_as_input(&build->copier, tensor), values->rank, values->dims);
    frl_tensor *example = frl_constant_clone(graph, values);
    if (frl_graph_failed(graph))
        return;
    example->name = FRL_METADATA_EXAMPLE;
    frl_port *port = graph->inputs[graph->input_count - 1];
    port->declared.name = tensor->name;
    frl_port_add_metadata(port, example);
}

static void copy_layers(const builder *build)
{
    const frl_graph *source = build->self->source;
    for (size_t i = 0; i < source->input_count; i++)
        feed(build, frl_graph_input(source, i), build->self->inputs[i]);
    for (size_t i = 0; i < source->state_count; i++)
        feed(build, source->states[i]->tensor, build->self->inputs[source->input_count + i]);
    FRL_EACH_LAYER (layer, source) {
        if (is_needed(build, layer))
            frl_copy_layer(&build->copier, layer);
        for (size_t i = 0; i < layer->output_count; i++) {
            const frl_tensor *output = layer->outputs[i];
            build->results[output->id] = build->copier.copies[output->id];
            feed(build, output, cut_at(build, output));
        }
    }
}

/* An error of building is left in the graph. */
static frl_error *build_graph(const frl_comparison *self, frl_excerpt excerpt, frl_graph **graph)
{
    FRL_TRY(frl_graph_create(self->runner->network->options, graph));
    size_t tensor_count = self->source->tensor_count;
    builder build = {self, excerpt, frl_copier_begin(*graph, self->source),
                     frl_graph_allocate(*graph, tensor_count, 1),
                     frl_graph_allocate(*graph, tensor_count, sizeof(void *))};
    if (frl_graph_failed(*graph))
        return NULL;
    mark_tensors(&build);
    copy_layers(&build);
    for (size_t i = 0; i < excerpt.count; i++) {
        const frl_tensor *tensor = excerpt.tensors[i];
        frl_graph_add_output(*graph, tensor->name,
                             tensor->producer ? build.results[tensor->id]
                                              : frl_copy_of(&build.copier, tensor));
    }
    return NULL;
}

frl_error *frl_excerpt_run(frl_comparison *self, frl_excerpt excerpt, const frl_options *options,
                           frl_tensor **results)
{
    frl_graph *graph = NULL;
    frl_runner *runner = NULL;
    if (!excerpt.count)
        return NULL;
    FRL_TRY(build_graph(self, excerpt, &graph));
    FRL_TRY(frl_trial_runner(graph, options, &runner));
    const frl_cancellation *callers = &self->runner->cancellation;
    frl_runner_set_cancel_callback(runner, callers->callback, callers->user);
    frl_error *error = NULL;
    for (size_t i = 0; i < graph->input_count && !error; i++) {
        const frl_tensor *values = frl_graph_input_metadata(graph, i, FRL_METADATA_EXAMPLE);
        error = frl_runner_bind_input(runner, i, values->type, values->rank, values->dims,
                                      values->data);
    }
    if (!error)
        error = frl_runner_run(runner);
    if (!error && self->against && !excerpt.is_cut)
        error = frl_runner_check_backends(runner);
    for (size_t i = 0; i < excerpt.count && !error; i++)
        results[i] = frl_comparison_keep(self, frl_runner_output(runner, i));
    frl_runner_free(runner);
    return error ? error : frl_builder_take_error(&self->builder);
}

frl_error *frl_excerpt_save(const frl_comparison *self, frl_excerpt excerpt, const char *path)
{
    frl_graph *graph = NULL;
    frl_model *model = NULL;
    FRL_TRY(build_graph(self, excerpt, &graph));
    FRL_TRY(frl_graph_finish(graph, &model));
    frl_error *error = frl_model_save(model, path);
    frl_model_free(model);
    return error;
}

/* ---- Frames ---- */

static frl_tensor *copy_with_producers(const frl_copier *copier, const frl_tensor *tensor)
{
    if (!tensor->is_constant && !copier->copies[tensor->id]) {
        FRL_EACH_OPERAND (use, tensor->producer)
            copy_with_producers(copier, use->tensor);
        frl_copy_layer(copier, tensor->producer);
    }
    return frl_copy_of(copier, tensor);
}

/* The layers that the option `frame` put before the model, on the last run's frames and crops. */
static frl_error *build_conversion(const frl_comparison *self, frl_graph **graph)
{
    const frl_network *network = self->runner->network;
    FRL_TRY(frl_graph_create(network->options, graph));
    const frl_copier copier = frl_copier_begin(*graph, network->graph);
    for (size_t i = 0; i < network->graph->input_count && !frl_graph_failed(*graph); i++)
        copier.copies[network->graph->inputs[i]->tensor->id] =
            frl_constant_clone(*graph, self->inputs[i]);
    for (size_t i = 0; i < network->frame_count && !frl_graph_failed(*graph); i++) {
        const frl_tensor *input = frl_graph_input(self->source, network->frames[i].input);
        frl_graph_add_output(*graph, input->name,
                             copy_with_producers(&copier, network->copies[input->id]));
    }
    return NULL;
}

frl_error *frl_convert_frames(frl_comparison *self)
{
    const frl_network *network = self->runner->network;
    frl_options *options = NULL;
    frl_graph *graph = NULL;
    frl_runner *runner = NULL;
    FRL_TRY(frl_options_create(&options));
    frl_options_set_allocator(options, network->allocator);
    frl_error *error = frl_options_set(options, "backends", "ref");
    error = error ? error : frl_options_set(options, "threads", "1");
    error = error ? error : build_conversion(self, &graph);
    error = error ? error : frl_trial_runner(graph, options, &runner);
    error = error ? error : frl_runner_run(runner);
    for (size_t i = 0; i < network->frame_count && !error; i++)
        self->inputs[network->frames[i].input] =
            frl_comparison_keep(self, frl_runner_output(runner, i));
    frl_runner_free(runner);
    frl_options_free(options);
    return error ? error : frl_builder_take_error(&self->builder);
}
