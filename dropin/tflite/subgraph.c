/* A subgraph's network and runner, with its tensors bound to them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lite.h"

static lite_tensor *input_at(const lite_subgraph *subgraph, size_t index)
{
    return subgraph->tensors[subgraph->declared->inputs[index]];
}

static lite_tensor *output_at(const lite_subgraph *subgraph, size_t index)
{
    return subgraph->tensors[subgraph->declared->outputs[index]];
}

frl_error *lite_subgraph_tensor(lite_subgraph *subgraph, int64_t index, lite_tensor **tensor)
{
    const TfLiteInterpreter *interpreter = subgraph->interpreter;
    FRL_TRY(lite_check_index("tensor", index, subgraph->declared->tensor_count));
    if (!subgraph->tensors[index])
        FRL_TRY(lite_tensor_create(
            frl_model_declared_tensor(interpreter->model->model, subgraph->index, (size_t)index),
            &interpreter->options.reporter, &subgraph->tensors[index]));
    *tensor = subgraph->tensors[index];
    return NULL;
}

/* ---- The network and the runner ---- */

static void print_warning(void *user, frl_severity severity, const char *message)
{
    if (severity >= FRL_LOG_WARNING)
        fprintf(stderr, "WARNING: ferrule: %s\n", message);
}

static bool is_cancelled(void *interpreter)
{
    return atomic_load_explicit(&((TfLiteInterpreter *)interpreter)->is_cancelled,
                                memory_order_relaxed);
}

/* TFLite lets an input take a shape that the file does not allow. The first time, every size of
 * every input is left open, so that further shapes cost only a plan. */
static frl_error *open_inputs(const lite_subgraph *subgraph, frl_options *options)
{
    for (size_t i = 0; i < subgraph->declared->input_count; i++) {
        int64_t dims[FRL_MAX_RANK];
        const int rank = lite_tensor_get_shape(input_at(subgraph, i), dims);
        for (int axis = 0; axis < input_at(subgraph, i)->seen.dims->count; axis++)
            dims[axis] = FRL_OPEN;
        const char *name = frl_tensor_name(frl_network_input(subgraph->network, i));
        FRL_TRY(dropin_set_shape(options, name, rank, dims));
    }
    return NULL;
}

static frl_error *create_with(const lite_subgraph *subgraph, frl_options *options,
                              frl_network **network)
{
    frl_options_set_logger(options, print_warning, NULL);
    FRL_TRY(frl_options_set(options, "keep_model", "1")); /* for resizing, and other signatures */
    if (subgraph->signature)
        FRL_TRY(frl_options_set(options, "signature", subgraph->signature));
    if (subgraph->is_resized)
        FRL_TRY(open_inputs(subgraph, options));
    FRL_TRY(frl_network_create(subgraph->interpreter->model->model, options, network));
    return dropin_check_ports(*network, subgraph->declared);
}

static frl_error *replace_network(lite_subgraph *subgraph)
{
    const TfLiteInterpreterOptions *given = &subgraph->interpreter->options;
    const int threads =
        given->threads > given->xnnpack_threads ? given->threads : given->xnnpack_threads;
    frl_options *options = NULL;
    frl_network *network = NULL;
    FRL_TRY(dropin_create_options(threads > 1 ? threads : 1, &options));
    frl_error *error = create_with(subgraph, options, &network);
    frl_options_free(options);
    frl_network_free(error ? network : subgraph->network);
    if (!error)
        subgraph->network = network;
    return error;
}

/* As in TFLite, variable tensors then start again, and resource variables go on. */
static frl_error *replace_runner(lite_subgraph *subgraph)
{
    TfLiteInterpreter *interpreter = subgraph->interpreter;
    frl_runner *runner = NULL;
    frl_runner *sibling = interpreter->main ? interpreter->main->runner : NULL;
    FRL_TRY(frl_runner_create(subgraph->network, &runner));
    frl_error *error = sibling ? frl_runner_share_variables(runner, sibling) : NULL;
    frl_runner_free(error ? runner : subgraph->runner);
    if (error)
        return error;
    if (interpreter->options.can_cancel)
        frl_runner_set_cancel_callback(runner, is_cancelled, interpreter);
    subgraph->runner = runner;
    return NULL;
}

/* ---- Opening ---- */

static frl_error *add_port(lite_subgraph *subgraph, size_t place)
{
    const frl_declared_graph *graph = subgraph->declared;
    const bool is_input = place < graph->input_count;
    const size_t port = is_input ? place : place - graph->input_count;
    lite_tensor *tensor = NULL;
    subgraph->ports[place] = (int)(is_input ? graph->inputs : graph->outputs)[port];
    FRL_TRY(lite_subgraph_tensor(subgraph, subgraph->ports[place], &tensor));
    tensor->is_input |= is_input;
    return lite_tensor_check_port(tensor, is_input ? frl_network_input(subgraph->network, port)
                                                   : frl_network_output(subgraph->network, port));
}

static frl_error *set_up(lite_subgraph *subgraph)
{
    const frl_declared_graph *graph = subgraph->declared;
    const size_t port_count = graph->input_count + graph->output_count;
    subgraph->tensors = calloc(graph->tensor_count + 1, sizeof *subgraph->tensors);
    subgraph->ports = calloc(port_count + 1, sizeof *subgraph->ports);
    subgraph->is_bound = calloc(graph->output_count + 1, sizeof *subgraph->is_bound);
    if (!subgraph->tensors || !subgraph->ports || !subgraph->is_bound)
        return frl_out_of_memory();
    FRL_TRY(replace_network(subgraph));
    for (size_t i = 0; i < port_count; i++)
        FRL_TRY(add_port(subgraph, i));
    return replace_runner(subgraph);
}

/* The one that runs the lowest subgraph, which in any converter's file is subgraph 0. */
static const frl_declared_signature *main_signature(const frl_model *model)
{
    const frl_declared_signature *lowest = NULL;
    for (size_t i = 0; i < frl_model_declared_signature_count(model); i++) {
        const frl_declared_signature *each = frl_model_declared_signature(model, i);
        if (!lowest || each->graph < lowest->graph)
            lowest = each;
    }
    return lowest;
}

frl_error *lite_subgraph_open(TfLiteInterpreter *interpreter,
                              const frl_declared_signature *signature, lite_subgraph **subgraph)
{
    const frl_model *model = interpreter->model->model;
    signature = signature ? signature : main_signature(model);
    const size_t index = signature ? signature->graph : 0;
    if (!interpreter->subgraphs[index]) {
        lite_subgraph *opened = malloc(sizeof *opened);
        if (!opened)
            return frl_out_of_memory();
        *opened = (lite_subgraph){interpreter, frl_model_declared_graph(model, index), index,
                                  signature ? signature->name : NULL};
        frl_error *error = set_up(opened);
        if (error) {
            lite_subgraph_free(opened);
            return error;
        }
        interpreter->subgraphs[index] = opened;
    }
    *subgraph = interpreter->subgraphs[index];
    return NULL;
}

void lite_subgraph_free(lite_subgraph *subgraph)
{
    if (!subgraph)
        return;
    frl_runner_free(subgraph->runner);
    frl_network_free(subgraph->network);
    for (size_t i = 0; subgraph->tensors && i < subgraph->declared->tensor_count; i++)
        lite_tensor_free(subgraph->tensors[i]);
    free((void *)subgraph->tensors);
    free(subgraph->ports);
    free(subgraph->is_bound);
    free(subgraph);
}

/* ---- Allocating ---- */

frl_error *lite_subgraph_resize(lite_subgraph *subgraph, size_t index, int rank, const int *dims)
{
    lite_tensor *tensor = NULL;
    FRL_TRY(lite_subgraph_tensor(subgraph, (int64_t)index, &tensor));
    const host_ints *old = tensor->seen.dims;
    if (rank == old->count &&
        (!rank || (dims && memcmp(dims, old->values, (size_t)rank * sizeof *dims) == 0)))
        return NULL;
    FRL_TRY(lite_tensor_resize(tensor, rank, dims));
    subgraph->is_allocated = false;
    return NULL;
}

static bool network_takes_inputs(const lite_subgraph *subgraph)
{
    for (size_t i = 0; i < subgraph->declared->input_count; i++) {
        const frl_tensor *port = frl_network_input(subgraph->network, i);
        int64_t dims[FRL_MAX_RANK];
        const int rank = lite_tensor_get_shape(input_at(subgraph, i), dims);
        if (frl_tensor_rank(port) != rank && frl_tensor_rank(port) != FRL_OPEN)
            return false;
        for (int axis = 0; axis < frl_tensor_rank(port); axis++) {
            if (frl_tensor_dims(port)[axis] != dims[axis] &&
                frl_tensor_dims(port)[axis] != FRL_OPEN)
                return false;
        }
    }
    return true;
}

/* The inputs have no values here, so an output's shape is known only if it holds for all values. */
static frl_error *plan(lite_subgraph *subgraph)
{
    for (size_t i = 0; i < subgraph->declared->input_count; i++) {
        int64_t dims[FRL_MAX_RANK];
        const int rank = lite_tensor_get_shape(input_at(subgraph, i), dims);
        FRL_TRY(frl_runner_set_shape(subgraph->runner, i, rank, dims));
    }
    FRL_TRY(frl_runner_prepare(subgraph->runner));
    for (size_t i = 0; i < subgraph->declared->output_count; i++) {
        const frl_tensor *planned = frl_runner_output(subgraph->runner, i);
        lite_tensor *tensor = output_at(subgraph, i);
        subgraph->is_bound[i] = frl_tensor_rank(planned) != FRL_OPEN && !tensor->is_input;
        for (size_t j = 0; j < i; j++)
            subgraph->is_bound[i] &= output_at(subgraph, j) != tensor;
        if (subgraph->is_bound[i])
            FRL_TRY(lite_tensor_take_shape(tensor, planned));
    }
    return NULL;
}

static frl_error *bind(lite_subgraph *subgraph)
{
    for (size_t i = 0; i < subgraph->declared->input_count; i++) {
        lite_tensor *tensor = input_at(subgraph, i);
        int64_t dims[FRL_MAX_RANK];
        const int rank = lite_tensor_get_shape(tensor, dims);
        const frl_type type = frl_tensor_type(frl_network_input(subgraph->network, i));
        FRL_TRY(lite_tensor_allocate(tensor));
        FRL_TRY(frl_runner_bind_input(subgraph->runner, i, type, rank, dims, tensor->seen.data));
    }
    for (size_t i = 0; i < subgraph->declared->output_count; i++) {
        lite_tensor *tensor = output_at(subgraph, i);
        FRL_TRY(lite_tensor_allocate(tensor));
        if (subgraph->is_bound[i])
            FRL_TRY(
                frl_runner_bind_output(subgraph->runner, i, tensor->seen.data, tensor->seen.bytes));
    }
    return NULL;
}

frl_error *lite_subgraph_allocate(lite_subgraph *subgraph)
{
    if (subgraph->is_allocated)
        return NULL;
    atomic_store(&subgraph->interpreter->is_cancelled, false);
    if (!network_takes_inputs(subgraph)) {
        subgraph->is_resized = true;
        FRL_TRY(replace_network(subgraph));
    }
    FRL_TRY(replace_runner(subgraph));
    FRL_TRY(plan(subgraph));
    FRL_TRY(bind(subgraph));
    subgraph->is_allocated = true;
    return NULL;
}

frl_error *lite_subgraph_lend(lite_subgraph *subgraph, int index, TfLiteCustomAllocation memory)
{
    const size_t port_count = subgraph->declared->input_count + subgraph->declared->output_count;
    size_t place = 0;
    while (place < port_count && subgraph->ports[place] != index)
        place++;
    if (place == port_count)
        return frl_error_create(FRL_ERROR_ARGUMENT, "tensor %d is no input or output", index);
    lite_tensor *tensor = subgraph->tensors[index];
    if (!memory.data || memory.bytes < tensor->seen.bytes)
        return frl_error_create(FRL_ERROR_ARGUMENT, "tensor '%s' needs %zu bytes, not %zu",
                                tensor->seen.name, tensor->seen.bytes,
                                memory.data ? memory.bytes : 0);
    lite_tensor_lend(tensor, memory.data, memory.bytes);
    frl_error *error = subgraph->is_allocated ? bind(subgraph) : NULL;
    subgraph->is_allocated &= !error;
    return error;
}

frl_error *lite_subgraph_reset(lite_subgraph *subgraph)
{
    if (!subgraph->is_allocated)
        return NULL;
    subgraph->is_allocated = false;
    return lite_subgraph_allocate(subgraph);
}

frl_error *lite_subgraph_follow_options(lite_subgraph *subgraph)
{
    FRL_TRY(replace_network(subgraph));
    return lite_subgraph_reset(subgraph);
}

/* ---- Running ---- */

static frl_error *copy_output(lite_tensor *tensor, const frl_tensor *result)
{
    FRL_TRY(lite_tensor_take_shape(tensor, result));
    FRL_TRY(lite_tensor_allocate(tensor));
    if (tensor->seen.bytes)
        memcpy(tensor->seen.data, frl_tensor_data(result), tensor->seen.bytes);
    return NULL;
}

frl_error *lite_subgraph_invoke(lite_subgraph *subgraph)
{
    if (!subgraph->is_allocated)
        return frl_error_create(FRL_ERROR_ARGUMENT,
                                "the model is not ready: allocate its tensors first");
    atomic_store_explicit(&subgraph->interpreter->is_cancelled, false, memory_order_relaxed);
    FRL_TRY(frl_runner_run(subgraph->runner));
    for (size_t i = 0; i < subgraph->declared->output_count; i++) {
        if (!subgraph->is_bound[i] && !output_at(subgraph, i)->is_input)
            FRL_TRY(copy_output(output_at(subgraph, i), frl_runner_output(subgraph->runner, i)));
    }
    return NULL;
}
