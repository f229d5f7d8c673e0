/* The course of a comparison. comparison.h tells the idea. */
#include <math.h>
#include <stdlib.h>

#include "graph/compose.h"
#include "graph/constant.h"
#include "graph/names.h"
#include "inspect/comparison.h"
#include "inspect/trial.h"

frl_error *frl_comparison_create(frl_runner *runner, frl_comparison **comparison)
{
    *comparison = NULL;
    if (!runner)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the runner is NULL");
    const frl_network *network = runner->network;
    frl_comparison *self = *comparison = frl_allocate(network->allocator, sizeof *self);
    if (!self)
        return frl_out_of_memory();
    *self = (frl_comparison){runner, network->source, .tolerance = -1};
    self->given.arena.allocator = self->builder.arena.allocator = network->allocator;
    self->builder.resolver = &network->resolver;
    self->names.arena = &self->given.arena;
    return NULL;
}

void frl_comparison_free(frl_comparison *comparison)
{
    if (!comparison)
        return;
    frl_builder_free(&comparison->builder);
    frl_builder_free(&comparison->given);
    frl_release(comparison->runner->network->allocator, comparison);
}

void frl_comparison_set_tolerance(frl_comparison *comparison, double tolerance)
{
    comparison->tolerance = tolerance;
}

static frl_error *find_tensor(frl_comparison *self, const char *name, const frl_tensor **tensor)
{
    const frl_network *network = self->runner->network;
    for (size_t i = 0; i < network->output_count; i++) {
        *tensor = network->results[i];
        if (!strcmp(frl_network_output(network, i)->name, name))
            return NULL;
    }
    frl_error *error = self->names.count ? NULL : frl_map_names(self->source, &self->names);
    if (error)
        self->names = (frl_name_map){.arena = &self->given.arena};
    return error ? error : frl_find_name(self->source, &self->names, name, tensor);
}

/* Integers that wrapped to the tensor's type might seem to agree. */
static frl_error *check_range(const char *name, frl_type type, const frl_tensor *values)
{
    for (size_t i = 0; !frl_type_is_float(type) && i < frl_tensor_count(values); i++) {
        double value = frl_load_float(values->data, values->type, i);
        bool is_above = type != FRL_UINT64 && value > (double)frl_type_max(type);
        if (is_above || value < (double)frl_type_min(type))
            return frl_error_create(FRL_ERROR_INPUT, "'%s' is %s, but a value for it is %.0f", name,
                                    frl_type_name(type), value);
    }
    return NULL;
}

frl_error *frl_comparison_expect(frl_comparison *comparison, const char *name, frl_type type,
                                 int rank, const int64_t *dims, const void *data)
{
    frl_comparison *self = comparison;
    const frl_tensor *tensor = NULL;
    FRL_TRY(find_tensor(self, name, &tensor));
    if (frl_type_is_float(type) != frl_type_is_float(tensor->type))
        return frl_error_create(FRL_ERROR_INPUT, "'%s' is %s, but the values for it are %s%s", name,
                                frl_type_name(tensor->type), frl_type_name(type),
                                frl_is_quantised(tensor) ? "; give the stored values" : "");
    if (!self->expected)
        self->expected = frl_graph_new(&self->given);
    frl_tensor *values = frl_graph_add_constant(self->expected, type, rank, dims, data);
    if (!values)
        return frl_builder_take_error(&self->given);
    FRL_TRY(check_range(name, tensor->type, values));
    frl_expectation *all =
        frl_graph_grow(self->expected, self->expectations, self->expectation_count, sizeof *all);
    if (all) {
        all[self->expectation_count++] = (frl_expectation){tensor, values};
        self->expectations = all;
    }
    return frl_builder_take_error(&self->given);
}

frl_tensor *frl_comparison_keep(frl_comparison *self, const frl_tensor *tensor)
{
    frl_tensor *kept =
        frl_graph_add_constant(self->store, tensor->type, tensor->rank, tensor->dims, tensor->data);
    frl_tensor_encode_like(kept, tensor);
    return kept;
}

/* ---- The runner's side ---- */

static frl_error *keep_values(frl_comparison *self, size_t count, const size_t *indices,
                              frl_tensor ***kept)
{
    const frl_runner *runner = self->runner;
    *kept = frl_graph_allocate(self->store, count, sizeof(void *));
    for (size_t i = 0; *kept && i < count; i++) {
        FRL_TRY(frl_value_check_on_host(runner, &runner->values[indices[i]]));
        (*kept)[i] = frl_comparison_keep(self, &runner->values[indices[i]].tensor);
    }
    return frl_builder_take_error(&self->builder);
}

static frl_error *run_plainly(frl_comparison *self, frl_tensor ***outputs)
{
    const frl_network *network = self->runner->network;
    frl_runner_reset(self->runner);
    FRL_TRY(frl_run_repeatably(self->runner));
    FRL_TRY(frl_runner_check_backends(self->runner));
    FRL_TRY(keep_values(self, network->output_count, network->program->outputs, outputs));
    frl_runner_reset(self->runner);
    FRL_TRY(frl_state_prepare(self->runner));
    FRL_TRY(
        keep_values(self, network->graph->input_count, network->program->inputs, &self->inputs));
    return network->frame_count ? frl_convert_frames(self) : NULL;
}

/* A file may hold wider numbers than the tensor, as NumPy readily makes. */
static frl_tensor *in_type_of(frl_comparison *self, const frl_tensor *like, frl_tensor *values)
{
    frl_tensor *own = frl_graph_adopt(self->store, values);
    own = frl_make_cast(own, like->type);
    return frl_constant_values(own) ? own : NULL;
}

static void sight_expectations(frl_comparison *self)
{
    FRL_EACH_LAYER (layer, self->source) {
        for (size_t i = 0; i < layer->output_count; i++) {
            size_t id = layer->outputs[i]->id;
            self->sightings[id] =
                (frl_sighting){NULL, self->runner->network->copies[id]->is_constant, NULL, "", ""};
        }
    }
    for (size_t i = 0; i < self->expectation_count; i++) {
        const frl_expectation *each = &self->expectations[i];
        self->sightings[each->tensor->id].values = in_type_of(self, each->tensor, each->values);
    }
}

/* ---- Layers ---- */

static int in_running_order(const void *left, const void *right)
{
    size_t a = (*(const frl_layer *const *)left)->id;
    size_t b = (*(const frl_layer *const *)right)->id;
    return (a > b) - (a < b);
}

/* `seen` and `found` have room for every layer. */
static void find_chain(frl_comparison *self, frl_row *row, const frl_row **seen,
                       const frl_layer **found)
{
    size_t count = 0;
    found[count++] = row->is.layer = row->tensor->producer;
    for (size_t next = 0; next < count; next++) {
        FRL_EACH_OPERAND (use, found[next]) {
            const frl_layer *layer = use->tensor->producer;
            const frl_sighting *sighting = &self->sightings[use->tensor->id];
            if (!layer || sighting->values || sighting->is_fixed || seen[layer->id] == row)
                continue;
            seen[layer->id] = row;
            found[count++] = layer;
        }
    }
    qsort((void *)found, count, sizeof(void *), in_running_order);
    const frl_origin *main = self->sightings[row->tensor->id].origin;
    for (size_t i = count; i-- > 0;) {
        if (found[i]->origins.count && found[i]->origins.items[0] == main)
            row->is.layer = found[i];
    }
    row->is.chain = frl_graph_copy_bytes(self->store, (const void *)found, count * sizeof(void *));
    row->is.chain_length = row->is.chain ? count : 0;
}

static void list_layers(frl_comparison *self)
{
    const frl_graph *source = self->source;
    const frl_row **seen = frl_graph_allocate(self->store, source->layer_count, sizeof(void *));
    const frl_layer **found = frl_graph_allocate(self->store, source->layer_count, sizeof(void *));
    self->layers = frl_graph_allocate(self->store, source->tensor_count, sizeof *self->layers);
    if (frl_graph_failed(self->store))
        return;
    FRL_EACH_LAYER (layer, source) {
        for (size_t i = 0; i < layer->output_count; i++) {
            const frl_tensor *tensor = layer->outputs[i];
            const frl_sighting *sighting = &self->sightings[tensor->id];
            if (!sighting->values)
                continue;
            frl_row *row = &self->layers[self->layer_count++];
            *row = (frl_row){{sizeof row->is, tensor->name, .backend = sighting->backend,
                              .kernel = sighting->kernel},
                             tensor};
            find_chain(self, row, seen, found);
        }
    }
}

/* The other side is the reference, unless the known values are the expected ones. */
static frl_gap gap_from(const frl_comparison *self, const frl_row *row, const frl_tensor *other)
{
    const frl_tensor *known = self->sightings[row->tensor->id].values;
    return self->against ? frl_gap_between(row->tensor, known, other)
                         : frl_gap_between(row->tensor, other, known);
}

static void judge_layer(const frl_comparison *self, frl_row *row, unsigned traits)
{
    for (size_t i = 0; i < row->is.chain_length; i++)
        traits |= frl_traits_of_layer(row->is.chain[i]) | (i ? FRL_TRAIT_SEVERAL : 0);
    row->is.own_error = row->gap.error;
    frl_judge(self, row, traits);
}

static frl_error *compare_layers(frl_comparison *self, const frl_options *options, unsigned traits)
{
    list_layers(self);
    size_t count = self->layer_count;
    const frl_tensor **tensors = frl_graph_allocate(self->store, count, sizeof(void *));
    frl_tensor **results = frl_graph_allocate(self->store, count, sizeof(void *));
    FRL_TRY(frl_builder_take_error(&self->builder));
    for (size_t i = 0; i < count; i++)
        tensors[i] = self->layers[i].tensor;

    bool agrees = true;
    FRL_TRY(frl_excerpt_run(self, (frl_excerpt){count, tensors}, options, results));
    for (size_t i = 0; i < count; i++) {
        frl_row *row = &self->layers[i];
        row->gap = gap_from(self, row, results[i]);
        row->is.error = row->gap.error;
        agrees &= row->gap.error == 0;
    }
    if (!agrees)
        FRL_TRY(frl_excerpt_run(self, (frl_excerpt){count, tensors, true}, options, results));

    /* A tensor that only views another is of no interest while it is right. */
    self->layer_count = 0;
    for (size_t i = 0; i < count; i++) {
        frl_row *row = &self->layers[i];
        row->gap = agrees ? row->gap : gap_from(self, row, results[i]);
        judge_layer(self, row, traits);
        if (*row->is.backend || row->gap.error > 0 || !self->against)
            self->layers[self->layer_count++] = *row;
    }
    return NULL;
}

/* ---- Outputs ---- */

/* Where rounding can tip a choice, outputs may lie far apart though every layer is right. The
 * layers then speak for them, if the outputs were the same when the layers were looked at. */
static void judge_output(const frl_comparison *self, frl_row *row, frl_gap unsteadiness,
                         unsigned traits)
{
    frl_row steady = {.tensor = row->tensor, .gap = unsteadiness};
    frl_judge(self, &steady, traits);
    frl_judge(self, row, traits);
    bool jumps = (traits & FRL_TRAIT_JUMPS) || frl_may_round_inputs(self, traits);
    bool layers_speak =
        self->against && self->tolerance < 0 && jumps && !frl_comparison_first(self);
    row->is_unsteady = steady.is.departs;
    row->is.departs = row->is_unsteady || (row->is.departs && !layers_speak);
}

static frl_error *compare_outputs(frl_comparison *self, const frl_options *options,
                                  frl_tensor *const *outputs, unsigned traits)
{
    const frl_network *network = self->runner->network;
    size_t count = network->output_count;
    frl_tensor **wanted = frl_graph_allocate(self->store, count, sizeof(void *));
    self->outputs = frl_graph_allocate(self->store, count, sizeof *self->outputs);
    FRL_TRY(frl_builder_take_error(&self->builder));
    if (self->against)
        FRL_TRY(frl_excerpt_run(self, (frl_excerpt){count, network->results}, options, wanted));

    traits |= frl_traits_of_graph(self->source);
    for (size_t i = 0; i < count; i++) {
        const frl_tensor *tensor = network->results[i];
        wanted[i] = self->against ? wanted[i] : self->sightings[tensor->id].values;
        if (!wanted[i])
            continue;
        frl_row *row = &self->outputs[self->output_count++];
        frl_gap gap = frl_gap_between(tensor, outputs[i], wanted[i]);
        *row = (frl_row){{sizeof row->is, frl_network_output(network, i)->name, gap.error, NAN,
                          .backend = "", .kernel = ""},
                         tensor,
                         gap};
        judge_output(self, row,
                     frl_gap_between(tensor, frl_runner_output(self->runner, i), outputs[i]),
                     traits);
    }
    return NULL;
}

/* ---- The whole ---- */

static unsigned traits_of_options(const frl_options *options)
{
    bool coarse =
        frl_option_is(options, "precision", "fp16") || frl_option_number(options, "fast_math");
    return (coarse ? FRL_TRAIT_COARSE : 0) |
           (frl_option_is(options, "quantise_inputs", "always") ? FRL_TRAIT_INT8_INPUT : 0);
}

static bool expects_inner_tensors(const frl_comparison *self)
{
    const frl_network *network = self->runner->network;
    for (size_t i = 0; i < self->expectation_count; i++) {
        size_t output = 0;
        while (output < self->source->output_count &&
               network->results[output] != self->expectations[i].tensor)
            output++;
        if (output == self->source->output_count)
            return true;
    }
    return false;
}

static frl_error *compare(frl_comparison *self, frl_options *options, bool has_other_side)
{
    const frl_options *own = self->runner->network->options;
    if (frl_option_is(own, "rounding", "fixed"))
        FRL_TRY(frl_options_set_default(options, "rounding", "fixed"));
    self->store = frl_graph_new(&self->builder);
    self->sightings =
        frl_graph_allocate(self->store, self->source->tensor_count, sizeof *self->sightings);
    self->against =
        has_other_side ? frl_graph_string(self->store, frl_option(options, "backends")) : NULL;
    FRL_TRY(frl_builder_take_error(&self->builder));

    frl_tensor **outputs = NULL;
    FRL_TRY(run_plainly(self, &outputs));
    FRL_TRY(frl_capture(self, has_other_side));
    if (!has_other_side)
        sight_expectations(self);
    unsigned traits = traits_of_options(own) | traits_of_options(options);
    frl_error *error = has_other_side || expects_inner_tensors(self)
                           ? compare_layers(self, options, traits)
                           : NULL;
    if (!error)
        error = compare_outputs(self, options, outputs, traits);
    if (has_other_side)
        error = frl_error_wrap(error, "on %s", self->against);
    return frl_model_wrap_error(self->runner->network->model, error);
}

frl_error *frl_comparison_run(frl_comparison *comparison, const frl_options *against)
{
    frl_comparison *self = comparison;
    frl_builder_free(&self->builder);
    self->against = NULL;
    self->layer_count = self->output_count = 0;
    self->nan = self->infinity = (frl_first_seen){0};
    if (!against && !self->expectation_count)
        return frl_error_create(FRL_ERROR_ARGUMENT, "there is nothing to compare with");
    frl_options *options = NULL;
    FRL_TRY(frl_trial_options(against ? against : self->runner->network->options, &options));
    frl_error *error = compare(self, options, against != NULL);
    frl_options_free(options);
    if (error)
        self->layer_count = self->output_count = 0;
    return error;
}

const frl_difference *frl_comparison_output(const frl_comparison *comparison, size_t index)
{
    return index < comparison->output_count ? &comparison->outputs[index].is : NULL;
}

const frl_difference *frl_comparison_layer(const frl_comparison *comparison, size_t index)
{
    return index < comparison->layer_count ? &comparison->layers[index].is : NULL;
}

const frl_difference *frl_comparison_first(const frl_comparison *comparison)
{
    for (size_t i = 0; i < comparison->layer_count; i++) {
        if (comparison->layers[i].is.departs)
            return &comparison->layers[i].is;
    }
    return NULL;
}

bool frl_comparison_differs(const frl_comparison *comparison)
{
    for (size_t i = 0; i < comparison->output_count; i++) {
        if (comparison->outputs[i].is.departs)
            return true;
    }
    return frl_comparison_first(comparison) != NULL;
}

frl_error *frl_comparison_save_case(const frl_comparison *comparison, const char *path)
{
    const frl_row *row = (const frl_row *)frl_comparison_first(comparison);
    if (!row)
        return frl_error_create(FRL_ERROR_ARGUMENT, "no layer differs, so there is no case");
    FRL_TRY(frl_model_check_target(comparison->runner->network->model, path));
    return frl_excerpt_save(comparison, (frl_excerpt){1, &row->tensor, true}, path);
}
