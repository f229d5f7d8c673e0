#include "runtime/caches/carry.h"

#include <stdio.h>

enum {
    LONGEST_NAME = 256,
    DEEPEST_SEARCH = 8,
};

/* ---- Pairing ---- */

typedef struct pairing {
    const frl_graph *source;
    size_t *outputs;  /* for each input, the output that it carries, plus one */
    bool *is_carried; /* for each output */
    size_t count;
} pairing;

typedef const frl_tensor *port_fn(const frl_graph *graph, size_t index);

static bool find_port(const frl_graph *graph, port_fn *port, const char *name, size_t *index)
{
    for (*index = 0; port(graph, *index); ++*index) {
        if (!strcmp(port(graph, *index)->name, name))
            return true;
    }
    return false;
}

static frl_error *need_port(const frl_graph *graph, port_fn *port, const char *name, size_t *index)
{
    if (find_port(graph, port, name, index))
        return NULL;
    frl_suggestion suggestion = {.wanted = name};
    for (size_t i = 0; port(graph, i); i++)
        frl_suggestion_offer(&suggestion, port(graph, i)->name);
    return frl_suggestion_append(
        &suggestion, frl_error_create(FRL_ERROR_OPTION, "there is no %s '%s' to carry",
                                      port == frl_graph_input ? "input" : "output", name));
}

static void pair(pairing *self, size_t input, size_t output)
{
    self->outputs[input] = output + 1;
    self->is_carried[output] = true;
    self->count++;
}

static frl_error *pair_as_named(pairing *self, const frl_options *options)
{
    for (size_t i = 0; i < options->setting_count; i++) {
        const frl_setting *setting = &options->settings[i];
        size_t input = 0;
        size_t output = 0;
        if (strncmp(setting->key, FRL_CARRY_KEY, strlen(FRL_CARRY_KEY)) != 0)
            continue;
        FRL_TRY(
            need_port(self->source, frl_graph_input, setting->key + strlen(FRL_CARRY_KEY), &input));
        FRL_TRY(need_port(self->source, frl_graph_output, setting->value, &output));
        if (self->is_carried[output])
            return frl_error_create(FRL_ERROR_OPTION, "output '%s' is carried into two inputs",
                                    setting->value);
        pair(self, input, output);
    }
    return NULL;
}

/* An exporter's habit: an input's name has the first prefix and suffix, and its output's has the
 * second ones in their place. */
static const struct {
    const char *prefixes[2];
    const char *suffixes[2];
} habits[] = {
    {{"past_key_values", "present"}, {"", ""}},
    {{"past", "present"}, {"", ""}},
    {{"in_", "out_"}, {"", ""}},
    {{"", "out_"}, {"", ""}},
    {{"", "new_"}, {"", ""}},
    {{"", "next_"}, {"", ""}},
    {{"", ""}, {"_in", "_out"}},
    {{"", ""}, {"", "_out"}},
    {{"", ""}, {"", "_next"}},
    {{"", ""}, {"", "N"}},
    {{"", ""}, {"", "n"}},
    {{"", ""}, {"0", "n"}},
    {{"", ""}, {"", ""}},
};

static bool rename_by_habit(const char *name, size_t habit, char renamed[LONGEST_NAME])
{
    const char *const *prefixes = habits[habit].prefixes;
    const char *const *suffixes = habits[habit].suffixes;
    const size_t lead = strlen(prefixes[0]);
    const size_t tail = strlen(suffixes[0]);
    const size_t length = strlen(name);
    return length >= lead + tail && length < LONGEST_NAME && !strncmp(name, prefixes[0], lead) &&
           !strcmp(name + length - tail, suffixes[0]) &&
           snprintf(renamed, LONGEST_NAME, "%s%.*s%s", prefixes[1], (int)(length - lead - tail),
                    name + lead, suffixes[1]) < LONGEST_NAME;
}

/* What a model is given to work on may be named like its result, as `mix` and `mix_out` are. So a
 * model's first input is carried only under a name that says so. */
static bool may_be_state(const frl_graph *source, size_t input)
{
    const char *name = frl_graph_input(source, input)->name;
    return input || strstr(name, "past") || strstr(name, "cache") || strstr(name, "state");
}

static frl_error *pair_by_habit(pairing *self)
{
    const frl_graph *source = self->source;
    for (size_t input = 0; input < source->input_count; input++) {
        const frl_tensor *tensor = frl_graph_input(source, input);
        for (size_t habit = 0; habit < FRL_COUNT_OF(habits) && !self->outputs[input]; habit++) {
            char name[LONGEST_NAME];
            size_t output = 0;
            if (may_be_state(source, input) && rename_by_habit(tensor->name, habit, name) &&
                find_port(source, frl_graph_output, name, &output) && !self->is_carried[output] &&
                frl_graph_result(source, output)->type == tensor->type)
                pair(self, input, output);
        }
    }
    if (self->count)
        return NULL;
    return frl_error_create(FRL_ERROR_OPTION,
                            "carry=auto finds no input that is named like an output, as "
                            "'past_key_values.0.key' is like 'present.0.key'; pair them with "
                            "carry.INPUT=OUTPUT");
}

static frl_state *make_state(frl_network *network, const frl_port *input, const frl_port *output)
{
    frl_state *state = frl_graph_allocate(network->graph, 1, sizeof *state);
    frl_tensor *initial = frl_graph_allocate(network->graph, 1, sizeof *initial);
    if (!state || !initial)
        return NULL;
    *state = (frl_state){input->tensor, initial, {output->use.tensor}, FRL_STATE_PRIVATE};
    state->carries = output->declared.name;
    state->growing_axis = -1;
    return state;
}

/* The view shares the source's layers and tensors. */
static const frl_graph *make_view(frl_network *network, const pairing *pairs)
{
    const frl_graph *source = pairs->source;
    frl_graph *view = frl_graph_copy_bytes(network->graph, source, sizeof *source);
    if (!view)
        return NULL;
    view->inputs = frl_graph_allocate(network->graph, source->input_count, sizeof(void *));
    view->outputs = frl_graph_allocate(network->graph, source->output_count, sizeof(void *));
    view->states =
        frl_graph_allocate(network->graph, source->state_count + pairs->count, sizeof(void *));
    if (frl_graph_failed(network->graph))
        return NULL;
    view->input_count = view->output_count = 0;
    for (size_t i = 0; i < source->state_count; i++)
        view->states[i] = source->states[i];
    for (size_t i = 0; i < source->input_count; i++) {
        if (pairs->outputs[i])
            view->states[view->state_count++] =
                make_state(network, source->inputs[i], source->outputs[pairs->outputs[i] - 1]);
        else
            view->inputs[view->input_count++] = source->inputs[i];
    }
    for (size_t i = 0; i < source->output_count; i++) {
        if (!pairs->is_carried[i])
            view->outputs[view->output_count++] = source->outputs[i];
    }
    return view;
}

frl_error *frl_carry_ports(frl_network *network, const frl_graph **source)
{
    pairing pairs = {*source,
                     frl_graph_allocate(network->graph, (*source)->input_count, sizeof(size_t)),
                     frl_graph_allocate(network->graph, (*source)->output_count, sizeof(bool))};
    if (frl_graph_failed(network->graph))
        return frl_builder_take_error(&network->builder);
    FRL_TRY(pair_as_named(&pairs, network->options));
    if (frl_option_is(network->options, "carry", "auto"))
        FRL_TRY(pair_by_habit(&pairs));
    const frl_graph *view = pairs.count ? make_view(network, &pairs) : *source;
    FRL_TRY(frl_builder_take_error(&network->builder));
    *source = view;
    return NULL;
}

/* ---- What grows ---- */

static bool only_regroups(frl_op op)
{
    return op == FRL_OP_GATHER || op == FRL_OP_SLICE || op == FRL_OP_SPLIT ||
           op == FRL_OP_SQUEEZE || op == FRL_OP_UNSQUEEZE || op == FRL_OP_RESHAPE ||
           op == FRL_OP_TRANSPOSE || op == FRL_OP_CAST || op == FRL_OP_COPY;
}

static bool widens(const frl_layer *layer)
{
    return layer && layer->op == FRL_OP_CAST && frl_input(layer, 0)->type == FRL_FLOAT16 &&
           layer->outputs[0]->type == FRL_FLOAT32;
}

frl_tensor *frl_before_widening(frl_tensor *x)
{
    return widens(x->producer) ? frl_input(x->producer, 0) : x;
}

/* The layer that puts something after `x`, also within a branch; or NULL. With `is_direct`, nothing
 * but a widening may lie between the two. */
static const frl_layer *find_extender(const frl_tensor *x, bool is_direct, int depth)
{
    FRL_EACH_USE (use, x) {
        const frl_layer *layer = use->layer;
        const frl_layer *found = NULL;
        if (!layer || depth == DEEPEST_SEARCH)
            continue;
        const bool is_first = use == layer->inputs;
        if (is_first && (layer->op == FRL_OP_CONCAT || layer->op == FRL_OP_APPEND))
            return layer;
        for (int i = 0; layer->op == FRL_OP_IF && !is_first && i < 2 && !found; i++) {
            const frl_graph *body = frl_layer_graph(layer, i ? FRL_ATTR_ELSE : FRL_ATTR_BODY);
            found = find_extender(frl_graph_input(body, (size_t)(use - layer->inputs) - 1),
                                  is_direct, depth + 1);
        }
        const bool follows = is_first && (is_direct ? widens(layer) : only_regroups(layer->op));
        for (size_t i = 0; follows && i < layer->output_count && !found; i++)
            found = find_extender(layer->outputs[i], is_direct, depth + 1);
        if (found)
            return found;
    }
    return NULL;
}

/* The open axis along which the input is itself extended, or -1. */
static int extended_axis(const frl_tensor *input)
{
    const frl_layer *layer = find_extender(input, true, 0);
    if (!layer || frl_layer_bound(layer, FRL_ATTR_AXIS))
        return -1;
    int64_t axis =
        layer->op == FRL_OP_APPEND ? FRL_CACHE_POSITIONS : frl_layer_int(layer, FRL_ATTR_AXIS);
    axis += axis < 0 ? input->rank : 0;
    return axis >= 0 && axis < input->rank && input->dims[axis] == FRL_OPEN ? (int)axis : -1;
}

bool frl_is_past(const frl_tensor *input)
{
    return !input->producer && (input->type == FRL_FLOAT32 || input->type == FRL_FLOAT16) &&
           input->rank == FRL_CACHE_RANK && extended_axis(input) == FRL_CACHE_POSITIONS;
}

bool frl_is_appended_to(const frl_tensor *past)
{
    const frl_layer *layer = find_extender(past, true, 0);
    return layer && layer->op == FRL_OP_APPEND;
}

bool frl_may_restart(const frl_tensor *past)
{
    const frl_layer *layer = find_extender(past, false, 0);
    return layer && layer->graph != past->graph;
}

bool frl_fills_window(const frl_tensor *present, int64_t length)
{
    for (const frl_layer *layer = present->producer; layer && only_regroups(layer->op);
         layer = frl_input(layer, 0)->producer) {
        size_t count = 0;
        const int64_t *starts = frl_layer_ints(layer, FRL_ATTR_STARTS, &count);
        for (size_t i = 0; starts && i < count; i++) {
            if (starts[i] < 0 && starts[i] >= -length)
                return true;
        }
    }
    return false;
}

/* A batch is one of the first two axes, and comes before an axis that grows. */
static int growing_axis(const frl_tensor *input)
{
    int last = -1;
    int count = 0;
    for (int axis = 0; axis < input->rank; axis++) {
        last = input->dims[axis] == FRL_OPEN ? axis : last;
        count += input->dims[axis] == FRL_OPEN;
    }
    if (extended_axis(input) >= 0)
        return extended_axis(input);
    return count > 1 || last > 1 ? last : -1;
}

static frl_error *check_pair(const frl_state *state, const frl_tensor *input,
                             const frl_tensor *next)
{
    if (input->rank == FRL_OPEN)
        return frl_error_create(FRL_ERROR_OPTION,
                                "input '%s' is carried but has no rank: give it one with shape.%s",
                                input->name, input->name);
    bool fits = next->type == input->type && (next->rank == FRL_OPEN || next->rank == input->rank);
    for (int axis = 0; fits && axis < next->rank; axis++)
        fits = next->dims[axis] == input->dims[axis] || next->dims[axis] == FRL_OPEN ||
               input->dims[axis] == FRL_OPEN;
    if (!fits)
        return frl_error_create(FRL_ERROR_OPTION,
                                "output '%s' is %s %s, so it cannot be carried into input '%s', "
                                "which is %s %s",
                                state->carries, frl_type_name(next->type), FRL_SHAPE_OF(next),
                                input->name, frl_type_name(input->type), FRL_SHAPE_OF(input));
    if (!frl_same_quantisation(input, next))
        return frl_error_create(FRL_ERROR_OPTION,
                                "output '%s' cannot be carried into input '%s', which has another "
                                "scale or zero point",
                                state->carries, input->name);
    return NULL;
}

frl_error *frl_carry_settle(frl_network *network)
{
    for (size_t i = 0; i < network->state_count; i++) {
        frl_state *state = network->source->states[i];
        const frl_tensor *input = frl_graph_input(network->graph, network->input_count + i);
        if (!state->carries)
            continue;
        FRL_TRY(
            check_pair(state, input, frl_graph_result(network->graph, network->output_count + i)));
        *state->initial = (frl_tensor){.name = input->name, .rank = input->rank};
        frl_tensor_encode_like(state->initial, input);
        for (int axis = 0; axis < input->rank; axis++)
            state->initial->dims[axis] = FRL_MAX(input->dims[axis], 0);
        state->kind = frl_tensor_has_shape(input) ? FRL_STATE_VARIABLE : FRL_STATE_PRIVATE;
        if (state->growing_axis < 0)
            state->growing_axis = growing_axis(input);
        state->is_cache = state->growing_axis >= 0 && find_extender(input, false, 0);
    }
    return NULL;
}
