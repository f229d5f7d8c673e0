/* Finding the values of the model's tensors in the plans that really run.
 *
 * A pass leaves each tensor that it replaces pointing to its successor, and the layers that it
 * removes still naming their inputs. So a tensor of the model is at hand if that trail leads to
 * tensors that ran, through layers that only move values, such as the transposes of a layout. */
#include <math.h>
#include <stdio.h>

#include "graph/compose.h"
#include "graph/constant.h"
#include "graph/copy.h"
#include "graph/edit.h"
#include "inspect/comparison.h"
#include "inspect/explain.h"

enum {
    LONGEST_TRAIL = 64
};

#define NOW UINT32_MAX

typedef enum mark {
    RAN = 1,
    SOUGHT = 2,
    CLAIMED = 4,
} mark;

/* Of one stage's plan. The copies are constants of the store. */
typedef struct plan_values {
    bool is_wanted;
    const frl_plan *plan;
    frl_copier copier;
    uint8_t *marks; /* by id */
} plan_values;

typedef struct capture {
    frl_comparison *self;
    plan_values *stages;
    frl_tensor **passed; /* by the network's ids: what stages hand each other */
    plan_values **homes; /* likewise: where each tensor is made */
} capture;

static void look_for_non_finite(frl_comparison *self, const frl_tensor *tensor,
                                frl_first_seen place)
{
    size_t count = frl_type_is_float(tensor->type) ? frl_tensor_count(tensor) : 0;
    for (size_t i = 0; i < count && !self->nan.found; i++) {
        double value = frl_load_float(tensor->data, tensor->type, i);
        if (isnan(value))
            self->nan = place;
        else if (isinf(value) && !self->infinity.found)
            self->infinity = place;
    }
}

static void watch(void *user, const frl_layer *layer, const frl_tensor *tensor)
{
    const capture *run = user;
    const frl_origin *origin = layer->origins.count ? layer->origins.items[0] : NULL;
    look_for_non_finite(run->self, tensor, (frl_first_seen){true, origin});

    const frl_plan *plan = frl_plan_of(layer);
    plan_values *values = &run->stages[plan->stage->index];
    if (values->is_wanted && !values->plan) {
        values->plan = plan;
        values->copier = frl_copier_begin(run->self->store, plan->graph);
        values->marks = frl_graph_allocate(run->self->store, plan->graph->tensor_count, 1);
    }
    if (!values->plan || frl_graph_failed(run->self->store))
        return;
    values->copier.copies[tensor->id] = frl_comparison_keep(run->self, tensor);
    values->marks[tensor->id] = RAN;
}

static bool moves_values(const frl_layer *layer)
{
    static const bool moves[] = {
        [FRL_OP_RESHAPE] = true, [FRL_OP_TRANSPOSE] = true, [FRL_OP_BITCAST] = true,
        [FRL_OP_COPY] = true,    [FRL_OP_SLICE] = true,     [FRL_OP_CONCAT] = true,
        [FRL_OP_GATHER] = true,  [FRL_OP_CAST] = true,      [FRL_OP_DEQUANTISE] = true,
    };
    return (size_t)layer->op < FRL_COUNT_OF(moves) && moves[layer->op];
}

/* The values that the tensor stood for at that time, or NULL. */
static frl_tensor *values_at(const plan_values *values, const frl_tensor *tensor, uint32_t time,
                             int steps_left)
{
    if (tensor->changed_at > time || !steps_left)
        return NULL;
    if (tensor->is_constant)
        return frl_copy_of(&values->copier, tensor);
    frl_tensor **copy = &values->copier.copies[tensor->id];
    if (*copy || values->marks[tensor->id] & SOUGHT)
        return *copy;
    values->marks[tensor->id] |= SOUGHT;
    if (tensor->successor)
        *copy = values_at(values, tensor->successor, tensor->replaced_at, steps_left - 1);

    const frl_layer *layer = tensor->producer;
    if (*copy || (tensor->successor && tensor->changed_at) || !layer || !moves_values(layer))
        return *copy;
    FRL_EACH_OPERAND (use, layer) {
        if (!values_at(values, use->tensor, frl_layer_is_linked(layer) ? NOW : layer->unlinked_at,
                       steps_left - 1))
            return NULL;
    }
    frl_copy_layer(&values->copier, layer);
    return *copy;
}

/* Adds a word to a list, unless it is there or the list is long. */
static const char *joined(frl_graph *store, const char *list, const char *word)
{
    char text[96];
    if (strstr(list, word) ||
        snprintf(text, sizeof text, "%s%s%s", list, *list ? "+" : "", word) >= (int)sizeof text)
        return *list ? list : frl_graph_string(store, word);
    return frl_graph_string(store, text);
}

/* Credits the sighting with the steps before the tensor that no earlier one has. */
static void claim_steps(const plan_values *values, const frl_tensor *tensor, frl_sighting *sighting,
                        int steps_left)
{
    uint8_t *marks = &values->marks[tensor->id];
    if (*marks & CLAIMED || tensor->is_constant || !steps_left)
        return;
    *marks |= CLAIMED;
    const frl_layer *layer = tensor->producer;
    if (tensor->successor && !(*marks & RAN)) {
        claim_steps(values, tensor->successor, sighting, steps_left - 1);
        return;
    }
    if (!layer)
        return;
    FRL_EACH_OPERAND (use, layer)
        claim_steps(values, use->tensor, sighting, steps_left - 1);
    if (!(*marks & RAN) || !frl_task_runs(frl_task_of(layer)))
        return;
    frl_graph *store = values->copier.graph;
    sighting->backend = joined(store, sighting->backend, frl_backend_of_layer(layer));
    sighting->kernel = joined(store, sighting->kernel, frl_kernel_of(layer));
    if (!sighting->origin && layer->origins.count && !moves_values(layer) &&
        layer->op != FRL_OP_FRAME)
        sighting->origin = layer->origins.items[0];
}

/* Of a 16-bit float tensor that was widened and is never rounded, the float32 one. */
static const frl_tensor *as_computed(const frl_tensor *simplified)
{
    const frl_layer *cast = simplified->is_constant ? NULL : simplified->producer;
    bool is_widened = cast && cast->op == FRL_OP_CAST && !frl_layer_is_linked(cast) &&
                      frl_type_is_short_float(simplified->type);
    return is_widened ? frl_input(cast, 0) : simplified;
}

static void sight_tensor(const capture *run, const frl_tensor *tensor)
{
    frl_sighting *sighting = &run->self->sightings[tensor->id];
    const frl_tensor *simplified = as_computed(run->self->runner->network->copies[tensor->id]);
    const plan_values *home = simplified->is_constant ? NULL : run->homes[simplified->id];
    const frl_tensor *planned = home && home->plan ? home->plan->copies[simplified->id] : NULL;
    *sighting = (frl_sighting){.backend = "", .kernel = ""};
    sighting->is_fixed = simplified->is_constant || (planned && planned->is_constant);
    if (sighting->is_fixed)
        return;
    frl_tensor *values = run->passed[simplified->id];
    if (!values && planned)
        values = values_at(home, planned, 0, LONGEST_TRAIL);
    if (frl_type_is_short_float(tensor->type))
        values = frl_make_cast(values, tensor->type);
    if (!frl_constant_values(values) || values->type != tensor->type)
        return;
    sighting->values = values;
    if (planned)
        claim_steps(home, planned, sighting, LONGEST_TRAIL);
}

static frl_error *gather_stage(const capture *run, const frl_stage *stage)
{
    const frl_runner *runner = run->self->runner;
    plan_values *values = &run->stages[stage->index];
    for (size_t i = 0; i < stage->input_count + stage->output_count; i++) {
        bool inward = i < stage->input_count;
        const frl_link *link = inward ? &stage->inputs[i] : &stage->outputs[i - stage->input_count];
        if (link->value == FRL_NO_VALUE || (!inward && !link->tensor->uses))
            continue;
        frl_tensor **passed = &run->passed[link->tensor->id];
        FRL_TRY(frl_value_check_on_host(runner, &runner->values[link->value]));
        if (!*passed)
            *passed = frl_comparison_keep(run->self, &runner->values[link->value].tensor);
        if (inward && values->plan)
            values->copier.copies[frl_graph_input(values->plan->graph, i)->id] = *passed;
    }
    for (size_t i = 0; i < stage->layer_count; i++) {
        for (size_t j = 0; j < stage->layers[i]->output_count; j++)
            run->homes[stage->layers[i]->outputs[j]->id] = values;
    }
    return NULL;
}

frl_error *frl_capture(frl_comparison *self, bool sight)
{
    frl_runner *runner = self->runner;
    const frl_network *network = runner->network;
    const frl_program *program = network->program;
    size_t tensor_count = network->graph->tensor_count;
    capture run = {self, frl_graph_allocate(self->store, network->stage_count, sizeof(plan_values)),
                   frl_graph_allocate(self->store, tensor_count, sizeof(void *)),
                   frl_graph_allocate(self->store, tensor_count, sizeof(void *))};
    FRL_TRY(frl_builder_take_error(&self->builder));
    for (size_t i = 0; i < program->stage_count; i++)
        run.stages[program->stages[i]->index].is_wanted = sight;
    for (size_t i = 0; i < network->input_count; i++)
        look_for_non_finite(self, self->inputs[i],
                            (frl_first_seen){true, .input = frl_network_input(network, i)->name});

    frl_watch_fn *watcher = runner->watcher;
    void *user = runner->watcher_user;
    frl_runner_watch(runner, watch, &run);
    frl_error *error = frl_run_repeatably(runner);
    frl_runner_watch(runner, watcher, user);
    frl_runner_reset(runner);
    FRL_TRY(error);
    FRL_TRY(frl_builder_take_error(&self->builder));
    if (!sight)
        return NULL;

    for (size_t i = 0; i < program->stage_count; i++)
        FRL_TRY(gather_stage(&run, program->stages[i]));
    FRL_EACH_LAYER (layer, self->source) {
        for (size_t i = 0; i < layer->output_count && !frl_graph_failed(self->store); i++)
            sight_tensor(&run, layer->outputs[i]);
    }
    return frl_builder_take_error(&self->builder);
}
