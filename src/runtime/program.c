#include "runtime/program.h"

#include "graph/constant.h"
#include "graph/edit.h"
#include "graph/exactness.h"
#include "graph/widen.h"
#include "runtime/caches/carry.h"

typedef struct tensor_notes {
    size_t value;               /* plus one */
    const frl_stage *linked_to; /* the last stage that it became an input of */
    const frl_stage *wanted_by; /* the last stage that must know its values to be planned */
    bool is_output;
} tensor_notes;

/* Errors go to the graph's builder. */
typedef struct cutter {
    frl_network *network;
    frl_graph *graph;
    frl_program *program;
    frl_timing timing;
    tensor_notes *notes;
} cutter;

static frl_program *cut(frl_network *network, frl_graph *graph);

static size_t add_value(const cutter *self, const frl_tensor *like)
{
    frl_network *network = self->network;
    const frl_tensor **values =
        frl_graph_grow(self->graph, (void *)network->values, network->value_count, sizeof(void *));
    if (!values)
        return 0;
    network->values = values;
    values[network->value_count] = like;
    return network->value_count++;
}

static size_t value_of(const cutter *self, frl_tensor *tensor)
{
    tensor_notes *notes = &self->notes[tensor->id];
    if (!notes->value) {
        frl_constant_values(tensor);
        notes->value = add_value(self, tensor) + 1;
    }
    return notes->value - 1;
}

static void add_link(const cutter *self, frl_link **links, size_t *count, frl_link link)
{
    frl_link *grown = frl_graph_grow(self->graph, *links, *count, sizeof link);
    if (grown) {
        grown[(*count)++] = link;
        *links = grown;
    }
}

static bool append_stage(frl_graph *graph, frl_stage ***stages, size_t *count, frl_stage *stage)
{
    frl_stage **grown = frl_graph_grow(graph, (void *)*stages, *count, sizeof(void *));
    if (grown) {
        grown[(*count)++] = stage;
        *stages = grown;
    }
    return grown != NULL;
}

static frl_stage *add_stage(const cutter *self, frl_stage_kind kind, size_t layer_count,
                            const frl_layer **layers)
{
    frl_network *network = self->network;
    frl_program *program = self->program;
    frl_stage *stage = frl_graph_allocate(self->graph, 1, sizeof *stage);
    if (!stage)
        return NULL;
    *stage = (frl_stage){kind, network->stage_count, .layer_count = layer_count, .layers = layers};
    bool added = append_stage(self->graph, &network->stages, &network->stage_count, stage) &&
                 append_stage(self->graph, &program->stages, &program->stage_count, stage);
    return added ? stage : NULL;
}

/* ---- Stages of layers ---- */

static bool runs_at(const cutter *self, const frl_layer *layer, size_t time)
{
    return layer && self->timing.layer_times[layer->id] == time;
}

/* Follows bound attributes, and the conditions of branches that a plan builds in, back to the
 * tensors that they are computed from. */
static void find_wanted(const cutter *self, const frl_stage *stage)
{
    for (size_t i = stage->layer_count; i-- > 0;) {
        const frl_layer *layer = stage->layers[i];
        bool wanted = layer->op == FRL_OP_IF;
        for (size_t j = 0; j < layer->output_count && layer->op != FRL_OP_SHAPE; j++)
            wanted |= self->notes[layer->outputs[j]->id].wanted_by == stage;
        stage->is_wanted[i] = wanted;
        FRL_EACH_OPERAND (use, layer) {
            if (wanted && self->timing.from_shapes[use->tensor->id])
                self->notes[use->tensor->id].wanted_by = stage;
        }
        for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
            if (attribute->bound.tensor)
                self->notes[attribute->bound.tensor->id].wanted_by = stage;
        }
    }
}

static bool is_used_after(const cutter *self, const frl_tensor *tensor, size_t time)
{
    FRL_EACH_USE (use, tensor) {
        if (!runs_at(self, use->layer, time))
            return true;
    }
    return false;
}

static void add_layers(const cutter *self, size_t time, size_t count, const frl_layer **layers)
{
    frl_stage *stage = add_stage(self, FRL_STAGE_LAYERS, count, layers);
    if (!stage || !(stage->is_wanted = frl_graph_allocate(self->graph, count, sizeof(bool))))
        return;
    find_wanted(self, stage);
    for (size_t i = 0; i < count; i++) {
        FRL_EACH_OPERAND (use, layers[i]) {
            frl_tensor *input = use->tensor;
            tensor_notes *notes = &self->notes[input->id];
            if (input->is_constant || runs_at(self, input->producer, time) ||
                notes->linked_to == stage)
                continue;
            notes->linked_to = stage;
            stage->shapes_vary |= notes->wanted_by == stage || !frl_tensor_has_shape(input);
            add_link(self, &stage->inputs, &stage->input_count,
                     (frl_link){input, value_of(self, input), notes->wanted_by == stage});
        }
        for (size_t j = 0; j < layers[i]->output_count; j++) {
            frl_tensor *output = layers[i]->outputs[j];
            if (is_used_after(self, output, time))
                add_link(self, &stage->outputs, &stage->output_count,
                         (frl_link){output, value_of(self, output)});
        }
    }
}

/* ---- Branches and loops ---- */

/* Whether argument `index` has one value throughout: all but what a loop really carries. */
static bool is_steady(const frl_layer *layer, size_t index)
{
    const frl_graph *body = frl_layer_graph(layer, FRL_ATTR_BODY);
    return layer->op == FRL_OP_IF || index >= (size_t)frl_layer_int(layer, FRL_ATTR_COUNT) ||
           frl_graph_result(body, index + 1) == frl_graph_input(body, index);
}

static bool is_built_in(const frl_layer *layer, size_t index)
{
    return frl_input(layer, index + 1)->is_constant && is_steady(layer, index);
}

static bool is_handed_on(const frl_layer *layer, size_t output)
{
    return layer->op == FRL_OP_LOOP && output > 0 &&
           output <= (size_t)frl_layer_int(layer, FRL_ATTR_COUNT) && is_steady(layer, output - 1);
}

static frl_graph *simplify_body(frl_network *network, const frl_layer *layer, const frl_graph *body)
{
    frl_graph *graph = frl_graph_new(&network->builder);
    frl_copier copier = frl_copier_begin(graph, body);
    for (size_t i = 0; copier.copies && i < body->input_count; i++) {
        const frl_tensor *input = frl_graph_input(body, i);
        if (is_built_in(layer, i))
            copier.copies[input->id] = frl_constant_clone(graph, frl_input(layer, i + 1));
        else
            frl_tensor_set_shape(frl_copy_as_input(&copier, input), FRL_OPEN, NULL);
    }
    if (!frl_copy_layers(&copier, body))
        return NULL;
    for (size_t i = 0; i < body->output_count; i++) {
        if (!is_handed_on(layer, i))
            frl_graph_add_output(graph, NULL, frl_copy_of(&copier, frl_graph_result(body, i)));
    }
    frl_exactness need = {0};
    for (size_t i = 0; i < layer->output_count; i++)
        frl_exactness_join(&need, layer->outputs[i]->exactness);
    for (size_t i = 0; i < graph->output_count; i++)
        graph->outputs[i]->declared.exactness = need;
    frl_remove_dead(graph);
    frl_mark_exactness(graph);
    return graph;
}

/* Spreads a list of values back over the places of those that were left out. */
static size_t *spread(frl_graph *graph, const frl_layer *layer, const size_t *values, size_t count,
                      bool (*is_left_out)(const frl_layer *layer, size_t index))
{
    size_t *places = frl_graph_allocate(graph, count, sizeof *places);
    for (size_t i = 0; places && i < count; i++)
        places[i] = is_left_out(layer, i) ? FRL_NO_VALUE : *values++;
    return places;
}

static frl_program *cut_body(const cutter *self, const frl_layer *layer, frl_attr attr)
{
    const frl_graph *body = frl_layer_graph(layer, attr);
    frl_program *program =
        body ? cut(self->network, simplify_body(self->network, layer, body)) : NULL;
    if (program) {
        program->inputs =
            spread(self->graph, layer, program->inputs, body->input_count, is_built_in);
        program->outputs =
            spread(self->graph, layer, program->outputs, body->output_count, is_handed_on);
    }
    return program;
}

static void add_control(const cutter *self, const frl_layer **layers)
{
    const frl_layer *layer = *layers;
    frl_stage *stage =
        add_stage(self, layer->op == FRL_OP_IF ? FRL_STAGE_IF : FRL_STAGE_LOOP, 1, layers);
    if (!stage)
        return;
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_tensor *input = frl_input(layer, i);
        bool returned = is_handed_on(layer, i) && layer->outputs[i - 1]->uses;
        bool unread = i > 0 && is_built_in(layer, i - 1) && !returned;
        add_link(self, &stage->inputs, &stage->input_count,
                 (frl_link){input, unread ? FRL_NO_VALUE : value_of(self, input)});
    }
    for (size_t i = 0; i < layer->output_count; i++)
        add_link(self, &stage->outputs, &stage->output_count,
                 (frl_link){layer->outputs[i], value_of(self, layer->outputs[i])});
    stage->bodies[0] = cut_body(self, layer, FRL_ATTR_BODY);
    stage->bodies[1] = cut_body(self, layer, FRL_ATTR_ELSE);
}

/* ---- Whole graphs ---- */

static void add_stages(const cutter *self)
{
    const frl_timing *timing = &self->timing;
    size_t *ends = frl_graph_allocate(self->graph, timing->latest + 2, sizeof *ends);
    const frl_layer **sorted =
        frl_graph_allocate(self->graph, self->graph->layer_count, sizeof(void *));
    if (!ends || !sorted)
        return;
    FRL_EACH_LAYER (layer, self->graph)
        ends[timing->layer_times[layer->id] + 1]++;
    for (size_t time = 1; time <= timing->latest; time++)
        ends[time] += ends[time - 1];
    FRL_EACH_LAYER (layer, self->graph)
        sorted[ends[timing->layer_times[layer->id]]++] = layer;

    for (size_t time = 0, first = 0; time <= timing->latest; first = ends[time++]) {
        if (time % 2 == 0 && ends[time] > first)
            add_layers(self, time, ends[time] - first, sorted + first);
        for (size_t i = first; time % 2 && i < ends[time] && !frl_graph_failed(self->graph); i++)
            add_control(self, sorted + i);
    }
}

/* Each output has a value to itself, so that the caller can bind it. */
static size_t add_output(const cutter *self, frl_tensor *result)
{
    tensor_notes *notes = &self->notes[result->id];
    size_t value = value_of(self, result);
    if (result->producer && !notes->is_output) {
        notes->is_output = true;
        return value;
    }
    frl_stage *stage = add_stage(self, FRL_STAGE_COPY, 0, NULL);
    if (!stage)
        return 0;
    size_t copy = add_value(self, result);
    add_link(self, &stage->inputs, &stage->input_count, (frl_link){result, value});
    add_link(self, &stage->outputs, &stage->output_count, (frl_link){result, copy});
    return copy;
}

static bool has_past(const frl_graph *graph)
{
    for (size_t i = 0; i < graph->input_count; i++) {
        if (frl_is_past(frl_graph_input(graph, i)))
            return true;
    }
    return false;
}

/* In the last stage that reads any: an earlier one may only want their shapes. */
static void mark_pasts(const frl_program *program)
{
    for (size_t i = program->stage_count; i-- > 0;) {
        frl_stage *stage = program->stages[i];
        for (size_t j = 0; j < stage->input_count && stage->kind == FRL_STAGE_LAYERS; j++) {
            stage->inputs[j].is_past = frl_is_past(stage->inputs[j].tensor);
            stage->past_count += stage->inputs[j].is_past;
        }
        if (stage->past_count)
            return;
    }
}

static frl_program *cut(frl_network *network, frl_graph *graph)
{
    if (frl_graph_failed(graph))
        return NULL;
    cutter self = {network, graph, frl_graph_allocate(graph, 1, sizeof(frl_program))};
    self.notes = frl_graph_allocate(graph, graph->tensor_count, sizeof *self.notes);
    size_t *inputs = frl_graph_allocate(graph, graph->input_count, sizeof *inputs);
    size_t *outputs = frl_graph_allocate(graph, graph->output_count, sizeof *outputs);
    if (!self.program || !self.notes || !inputs || !outputs ||
        !frl_time_layers(graph, graph == network->graph && has_past(graph), &self.timing))
        return NULL;

    *self.program = (frl_program){.inputs = inputs, .outputs = outputs};
    for (size_t i = 0; i < graph->input_count; i++)
        inputs[i] = value_of(&self, graph->inputs[i]->tensor);
    add_stages(&self);
    for (size_t i = 0; i < graph->output_count; i++)
        outputs[i] = add_output(&self, graph->outputs[i]->use.tensor);
    return frl_graph_failed(graph) ? NULL : self.program;
}

/* The last outputs are the next run's inputs from `first_state` on. */
static void mark_across_runs(frl_graph *graph, size_t first_state, size_t state_count)
{
    frl_mark_exactness(graph);
    for (size_t i = 1; i <= state_count; i++)
        graph->outputs[graph->output_count - i]->declared.exactness =
            graph->inputs[first_state + state_count - i]->tensor->exactness;
    if (state_count)
        frl_mark_exactness(graph);
}

frl_error *frl_program_create(frl_network *network)
{
    mark_across_runs(network->graph, network->input_count, network->state_count);
    network->program = cut(network, network->graph);
    if (network->program && frl_option_number(network->options, "optimise"))
        mark_pasts(network->program);
    return frl_builder_take_error(&network->builder);
}
