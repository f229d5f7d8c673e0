/* A whole model as one TOSA file. It is simplified and optimised as a network's would be. */
#include "runtime/network.h"

#ifndef FRL_READS_TOSA

frl_error *frl_model_export_tosa(frl_model *model, const frl_options *options, const char *path)
{
    return frl_error_create(FRL_ERROR_UNSUPPORTED, "this build was made without TOSA");
}

#else

#include <stdio.h>

#include "formats/tosa/lower/lower.h"
#include "graph/constant.h"
#include "graph/edit.h"
#include "graph/exactness.h"
#include "graph/widen.h"
#include "passes/passes.h"
#include "runtime/planning/refusals.h"
#include "support/write_file.h"

/* Takes a batch that is all that an input leaves open as 1. */
static frl_error *close_batches(frl_network *network)
{
    const frl_graph *source = NULL;
    FRL_TRY(frl_choose_signature(network, &source));
    for (size_t i = 0; i < source->input_count; i++) {
        frl_tensor input = *frl_graph_input(source, i);
        if (input.rank < 2 || input.dims[0] != FRL_OPEN)
            continue;
        input.dims[0] = 1;
        if (!frl_tensor_has_shape(&input))
            continue;
        size_t size = sizeof FRL_SHAPE_KEY + strlen(input.name);
        char *key = frl_arena_allocate(&network->builder.arena, size, 1);
        if (!key)
            return frl_out_of_memory();
        snprintf(key, size, FRL_SHAPE_KEY "%s", input.name);
        if (frl_option(network->options, key))
            continue;
        FRL_TRY(frl_options_set(network->registry->options, key, FRL_SHAPE_OF(&input)));
        frl_log(network->options, FRL_LOG_INFO, "input '%s' has an open batch, and is taken as %s",
                input.name, FRL_SHAPE_OF(&input));
    }
    return NULL;
}

static frl_error *check_inputs(const frl_graph *graph)
{
    for (size_t i = 0; i < graph->input_count; i++) {
        const frl_tensor *input = frl_graph_input(graph, i);
        if (!frl_tensor_has_shape(input))
            return frl_error_create(FRL_ERROR_INPUT,
                                    "input '%s' is %s, but TOSA's shapes are fixed: give it one "
                                    "with --shape, or the option '" FRL_SHAPE_KEY "%s'",
                                    input->name, FRL_SHAPE_OF(input), input->name);
    }
    return NULL;
}

/* Whether each of the layer's results is one output of the model, and nothing else. */
static bool only_ends_model(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->output_count; i++) {
        if (layer->outputs[i]->use_count != 1 || layer->outputs[i]->uses->layer)
            return false;
    }
    return true;
}

/* TOSA cannot sort, so an SSD ends before its post-processing, with the boxes' encodings and the
 * scores as the model stores them. An output that goes has no name. */
static void name_outputs(const frl_network *network, const char **names)
{
    frl_graph *graph = network->graph;
    for (size_t i = 0; i < network->output_count; i++)
        names[i] = frl_graph_output(graph, i)->name;
    FRL_EACH_LAYER (layer, graph) {
        if (layer->op != FRL_OP_DETECT || !only_ends_model(layer))
            continue;
        for (size_t i = 0, kept = 0; i < network->output_count; i++) {
            frl_tensor *result = (frl_tensor *)frl_graph_result(graph, i);
            if (result->producer != layer)
                continue;
            frl_tensor *raw = frl_input(layer, kept > 0);
            if (raw->producer && raw->producer->op == FRL_OP_DEQUANTISE)
                raw = frl_input(raw->producer, 0);
            names[i] = kept < 2 ? kept ? "scores" : "box_encodings" : NULL;
            if (kept++ < 2)
                frl_log(network->options, FRL_LOG_WARNING,
                        "TOSA has no detection post-processing, so its input is the output '%s', "
                        "%s, with scale %g and zero point %d",
                        names[i], FRL_SHAPE_OF(raw), (double)frl_tensor_scale(raw, 0),
                        (int)frl_tensor_zero_point(raw, 0));
            frl_replace_uses(result, raw);
        }
    }
    frl_remove_dead(graph);
}

static bool is_resolved(const frl_graph *graph)
{
    FRL_EACH_LAYER (layer, graph) {
        if (!layer->resolved)
            return false;
    }
    return true;
}

/* Such a layer is unresolved only because one before it is, which is listed. */
static bool waits_for_shapes(const frl_layer *layer)
{
    FRL_EACH_OPERAND (use, layer) {
        if (!frl_tensor_has_shape(use->tensor))
            return layer->op != FRL_OP_IF && layer->op != FRL_OP_LOOP && layer->op != FRL_OP_CUSTOM;
    }
    return false;
}

/* Returns the first of the layers that take its place, or NULL. */
static frl_layer *decompose(frl_layer *layer)
{
    frl_expansion *rewrite = frl_decomposition_of(layer);
    frl_layer *before = layer->previous;
    size_t first_new = layer->graph->layer_count;
    frl_edit_at(layer);
    frl_tensor **parts =
        rewrite && layer->resolved ? frl_layer_build_instead(layer, rewrite) : NULL;
    if (!parts)
        return NULL;
    frl_pass_on_exactness(layer, first_new);
    for (size_t i = 0; i < layer->output_count; i++)
        frl_replace_uses(layer->outputs[i], parts[i]);
    frl_layer_remove(layer);
    return before ? before->next : layer->graph->first;
}

/* Breaks up what cannot be lowered whole, and lists what cannot be lowered at all. */
static frl_error *fit_layers(const frl_network *network)
{
    static const frl_context tosa = {.backend.name = "tosa"};
    frl_graph *graph = network->graph;
    frl_refusal_list list = {.text.allocator = network->allocator};
    for (frl_layer *layer = graph->first; layer && !frl_graph_failed(graph);) {
        frl_layer *next = layer->next;
        frl_error *error =
            waits_for_shapes(layer) ? NULL : frl_tosa_try_layer(layer, network->allocator);
        if (frl_error_code(error) == FRL_ERROR_MEMORY) {
            frl_graph_fail_with(graph, error);
            break;
        }
        frl_layer *parts = error ? decompose(layer) : NULL;
        if (error && !parts)
            frl_refusal_list_add(&list, layer, &(frl_refusal){&tosa, frl_error_message(error)});
        frl_error_free(error);
        layer = parts ? parts : next;
    }
    frl_remove_dead(graph);
    return frl_refusal_list_finish(&list);
}

static frl_error *read_constant(void *user, const frl_tensor *constant, const void **data)
{
    *data = frl_constant_values((frl_tensor *)constant);
    return frl_builder_take_error(constant->graph->builder);
}

static void lower_network(tosa_lowering *lowering, const frl_network *network, const char **names)
{
    const frl_graph *graph = network->graph;
    tosa_value **variables =
        (tosa_value **)frl_tosa_allocate(&lowering->program, network->state_count, sizeof(void *));
    if (!variables)
        return;
    for (size_t i = 0; i < network->input_count; i++)
        frl_tosa_lower_input(lowering, frl_graph_input(graph, i), frl_graph_input(graph, i)->name);
    for (size_t i = 0; i < network->state_count; i++)
        variables[i] = frl_tosa_lower_state(
            lowering, frl_graph_input(graph, network->input_count + i), network->initial_state[i]);
    FRL_EACH_LAYER (layer, graph)
        frl_tosa_lower_layer(lowering, layer);
    for (size_t i = 0; i < network->output_count; i++) {
        if (names[i])
            frl_tosa_lower_output(lowering, frl_graph_result(graph, i), names[i]);
    }
    for (size_t i = 0; i < network->state_count; i++)
        frl_tosa_lower_update(lowering, variables[i],
                              frl_graph_result(graph, network->output_count + i));
}

static frl_error *fit_network(frl_network *network, const char ***names)
{
    FRL_TRY(close_batches(network));
    FRL_TRY(frl_simplify(network, false));
    FRL_TRY(check_inputs(network->graph));
    *names = frl_arena_allocate(&network->builder.arena, network->output_count, sizeof **names);
    if (!*names)
        return frl_out_of_memory();
    name_outputs(network, *names);
    if (is_resolved(network->graph) && frl_option_number(network->options, "optimise"))
        frl_optimise(network->graph);
    frl_mark_exactness(network->graph);
    FRL_TRY(frl_builder_take_error(&network->builder));
    frl_error *refusals = fit_layers(network);
    if (!network->builder.error)
        return refusals;
    frl_error_free(refusals);
    return frl_builder_take_error(&network->builder);
}

static frl_error *export_network(frl_network *network, const char *path)
{
    const char **names = NULL;
    FRL_TRY(frl_model_wrap_error(network->model, fit_network(network, &names)));
    tosa_lowering lowering;
    frl_piece file = {0};
    frl_tosa_begin_lowering(&lowering, network->allocator, read_constant, NULL);
    lower_network(&lowering, network, names);
    file.bytes = frl_tosa_end_lowering(&lowering, &file.size);
    frl_error *error = file.bytes ? frl_write_file(path, 1, &file, true) : NULL;
    FRL_TRY(frl_model_wrap_error(network->model, frl_tosa_finish(&lowering.program)));
    return error;
}

/* It takes unknown operators, so that they are listed with all else that cannot be lowered. */
static bool supports_nothing(void *state, const frl_layer *layer, frl_reason *reason)
{
    return false;
}

static frl_error *create_nothing(void *state, const frl_layer *layer, frl_workload *workload)
{
    return NULL;
}

static const frl_backend exporter = {
    .size = sizeof(frl_backend),
    .abi_version = FRL_BACKEND_ABI,
    .name = "export",
    .capabilities = FRL_PREFERS_FIXED_ROUNDING | FRL_CAN_RUN_CUSTOM,
    .supports = supports_nothing,
    .create = create_nothing,
};

static frl_error *begin_network(frl_model *model, frl_options *options, frl_network **network)
{
    FRL_TRY(frl_options_add_backend(options, &exporter));
    FRL_TRY(frl_options_set(options, "backends", exporter.name));
    FRL_TRY(frl_options_set(options, "threads", "1"));
    return frl_network_begin(model, options, network);
}

frl_error *frl_model_export_tosa(frl_model *model, const frl_options *options, const char *path)
{
    if (!path)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the file's path is NULL");
    FRL_TRY(frl_model_check_target(model, path));
    frl_options *own = NULL;
    frl_network *network = NULL;
    FRL_TRY(frl_options_copy(options, &own));
    frl_error *error = begin_network(model, own, &network);
    if (!error)
        error = export_network(network, path);
    frl_network_free(network);
    frl_options_free(own);
    return error;
}

#endif
