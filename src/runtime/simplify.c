#include "graph/constant.h"
#include "graph/edit.h"
#include "graph/names.h"
#include "graph/widen.h"
#include "passes/passes.h"
#include "runtime/caches/carry.h"
#include "runtime/frames/frames.h"
#include "runtime/planning/refusals.h"

frl_error *frl_choose_signature(const frl_network *network, const frl_graph **graph)
{
    const frl_model *model = network->model;
    frl_suggestion suggestion = {.wanted = frl_option(network->options, "signature")};
    for (size_t i = 0; i < model->signature_count; i++) {
        *graph = model->signatures[i].graph;
        if (!suggestion.wanted || !strcmp(suggestion.wanted, model->signatures[i].name))
            return NULL;
        frl_suggestion_offer(&suggestion, model->signatures[i].name);
    }
    return frl_suggestion_append(
        &suggestion,
        frl_error_create(FRL_ERROR_OPTION, "there is no signature '%s'", suggestion.wanted));
}

static void list_custom_layers(const frl_options *options, const frl_graph *graph,
                               frl_refusal_list *list)
{
    if (!graph)
        return;
    FRL_EACH_LAYER (layer, graph) {
        if (layer->op == FRL_OP_CUSTOM &&
            !frl_options_operator(options, frl_layer_bytes(layer, FRL_ATTR_NAME, NULL)))
            frl_refusal_list_add(list, layer, NULL);
        list_custom_layers(options, frl_layer_graph(layer, FRL_ATTR_BODY), list);
        list_custom_layers(options, frl_layer_graph(layer, FRL_ATTR_ELSE), list);
    }
}

/* Unless a backend might claim them, unknown operators are refused now, whatever the shapes. */
static frl_error *check_operators(const frl_network *network, const frl_graph *graph)
{
    for (size_t i = 0; i < network->backend_count; i++) {
        const frl_backend *backend = &network->backends[i]->backend;
        if (backend->capabilities & FRL_CAN_RUN_CUSTOM &&
            backend->create != frl_custom_backend.create)
            return NULL;
    }
    frl_refusal_list list = {.text.allocator = network->allocator};
    list_custom_layers(network->options, graph, &list);
    return frl_refusal_list_finish(&list);
}

static frl_error *apply_shape(frl_network *network, const char *name, const char *text)
{
    frl_suggestion suggestion = {.wanted = name};
    for (size_t i = 0; i < network->graph->input_count; i++) {
        frl_tensor *input = network->graph->inputs[i]->tensor;
        const bool is_state = i >= network->input_count;
        if (is_state && !network->source->states[i - network->input_count]->carries)
            continue;
        int rank = 0;
        int64_t dims[FRL_MAX_RANK];
        frl_suggestion_offer(&suggestion, input->name);
        if (strcmp(input->name, name) != 0 || !frl_parse_shape(text, &rank, dims))
            continue;
        if (input->rank != FRL_OPEN && rank != input->rank)
            return frl_error_create(FRL_ERROR_INPUT, "input '%s' is %s, so it cannot be %s", name,
                                    FRL_SHAPE_OF(input), text);
        /* A carried input that starts empty along an axis can only grow along it. */
        for (int axis = 0; is_state && axis < rank; axis++) {
            if (!dims[axis]) {
                dims[axis] = FRL_OPEN;
                network->source->states[i - network->input_count]->growing_axis = axis;
            }
        }
        frl_tensor_set_shape(input, rank, dims);
        return frl_builder_take_error(&network->builder);
    }
    return frl_suggestion_append(
        &suggestion,
        frl_error_create(FRL_ERROR_OPTION, "a shape is given, but there is no input '%s'", name));
}

static frl_error *apply_shapes(frl_network *network, bool *applied)
{
    const frl_options *options = network->options;
    for (size_t i = 0; i < options->setting_count; i++) {
        const frl_setting *setting = &options->settings[i];
        if (strncmp(setting->key, FRL_SHAPE_KEY, strlen(FRL_SHAPE_KEY)) != 0)
            continue;
        FRL_TRY(apply_shape(network, setting->key + strlen(FRL_SHAPE_KEY), setting->value));
        *applied = true;
    }
    return NULL;
}

/* Where an output's shape is still open, the model's own word for it is the best there is. */
static void copy_outputs(const frl_copier *copier, const frl_graph *source, bool reshaped)
{
    for (size_t i = 0; i < source->output_count; i++) {
        const frl_tensor *declared = frl_graph_output(source, i);
        frl_tensor *result = frl_copy_of(copier, frl_graph_result(source, i));
        frl_graph_add_output(copier->graph, declared->name, result);
        int64_t dims[FRL_MAX_RANK];
        for (int axis = 0; axis < declared->rank; axis++)
            dims[axis] = reshaped ? FRL_OPEN : declared->dims[axis];
        if (result && !frl_tensor_has_shape(result))
            frl_graph_declare_output(copier->graph, declared->rank, dims);
    }
}

/* ---- Inner tensors as further outputs ---- */

static void add_result(frl_network *network, const frl_tensor *tensor)
{
    const frl_tensor **results = frl_graph_grow(network->graph, (void *)network->results,
                                                network->output_count, sizeof(void *));
    if (!results)
        return;
    results[network->output_count++] = tensor;
    network->results = results;
}

static void tap(frl_network *network, frl_name_map *taken, const char *name,
                const frl_tensor *tensor)
{
    if (frl_name_map_get(taken, name, strlen(name)))
        return;
    if (!frl_name_map_put(taken, name, strlen(name), network))
        frl_graph_fail_with(network->graph, frl_out_of_memory());
    frl_graph_add_output(network->graph, name, network->copies[tensor->id]);
    add_result(network, tensor);
}

static void tap_all(frl_network *network, const frl_name_map *names, frl_name_map *taken)
{
    FRL_EACH_LAYER (layer, network->source) {
        for (size_t i = 0; i < layer->output_count; i++) {
            const frl_tensor *tensor = layer->outputs[i];
            if (frl_name_map_get(names, tensor->name, strlen(tensor->name)) == tensor &&
                !network->copies[tensor->id]->is_constant)
                tap(network, taken, tensor->name, tensor);
        }
    }
}

static const char *tapped_name(const frl_setting *setting)
{
    bool taps = !strncmp(setting->key, FRL_OUTPUT_KEY, strlen(FRL_OUTPUT_KEY)) &&
                !strcmp(setting->value, "1");
    return taps ? setting->key + strlen(FRL_OUTPUT_KEY) : NULL;
}

static frl_error *add_inner_outputs(frl_network *network)
{
    const frl_options *options = network->options;
    bool all = frl_option_number(options, "all_outputs");
    bool any = all;
    for (size_t i = 0; i < options->setting_count; i++)
        any |= tapped_name(&options->settings[i]) != NULL;
    if (!any)
        return NULL;

    frl_name_map names = {.arena = &network->builder.arena};
    frl_name_map taken = names;
    FRL_TRY(frl_map_names(network->source, &names));
    for (size_t i = 0; i < network->source->output_count; i++) {
        const char *name = frl_graph_output(network->source, i)->name;
        if (!frl_name_map_put(&taken, name, strlen(name), network))
            return frl_out_of_memory();
    }
    for (size_t i = 0; i < options->setting_count; i++) {
        const char *name = tapped_name(&options->settings[i]);
        const frl_tensor *tensor = NULL;
        if (!name || frl_name_map_get(&taken, name, strlen(name)))
            continue;
        FRL_TRY(frl_find_name(network->source, &names, name, &tensor));
        tap(network, &taken, name, tensor);
    }
    if (all)
        tap_all(network, &names, &taken);
    return NULL;
}

static void copy_state_updates(frl_network *network, const frl_copier *copier,
                               const frl_graph *source)
{
    network->initial_state = frl_graph_allocate(copier->graph, source->state_count, sizeof(void *));
    for (size_t i = 0; network->initial_state && i < source->state_count; i++) {
        const frl_state *state = source->states[i];
        frl_graph_add_output(copier->graph, state->tensor->name,
                             frl_copy_of(copier, state->next.tensor));
        if (!state->carries)
            network->initial_state[i] =
                frl_constant_values(frl_constant_clone(copier->graph, state->initial));
    }
}

frl_error *frl_simplify(frl_network *network, bool carries)
{
    const frl_graph *source = NULL;
    FRL_TRY(frl_choose_signature(network, &source));
    FRL_TRY(check_operators(network, source));
    network->graph = frl_graph_new(&network->builder);
    if (carries)
        FRL_TRY(frl_carry_ports(network, &source));
    network->input_count = source->input_count;
    network->source = source;
    network->state_count = source->state_count;

    frl_copier copier = frl_copier_begin(network->graph, source);
    for (size_t i = 0; i < source->input_count; i++)
        frl_copy_as_input(&copier, frl_graph_input(source, i));
    for (size_t i = 0; i < source->state_count; i++)
        frl_copy_as_input(&copier, source->states[i]->tensor);
    FRL_TRY(frl_builder_take_error(&network->builder));
    bool reshaped = false;
    FRL_TRY(apply_shapes(network, &reshaped));
    if (carries)
        FRL_TRY(frl_frames_add_layers(network, copier.copies));

    if (frl_copy_layers(&copier, source)) {
        network->copies = copier.copies;
        copy_outputs(&copier, source, reshaped);
        for (size_t i = 0; i < source->output_count; i++)
            add_result(network, frl_graph_result(source, i));
        FRL_TRY(add_inner_outputs(network));
        copy_state_updates(network, &copier, source);
        if (frl_option_number(network->options, "optimise"))
            frl_keep_own_sizes(network->graph);
        frl_remove_dead(network->graph);
    }
    FRL_TRY(frl_builder_take_error(&network->builder));
    return frl_carry_settle(network);
}
