#include "partition.h"

#include <limits.h>
#include <stdlib.h>

#include "base/options.h"
#include "ferrule/inspect.h"
#include "graph/model.h"

typedef enum tensor_role {
    UNUSED,
    INSIDE, /* a constant, or what one of the nodes writes */
    INPUT,
    VARIABLE,
} tensor_role;

struct frl_host_partition {
    frl_options *options;
    frl_lite_decoder decoder;   /* whose scratch lasts as long as the partition */
    frl_lite_subgraph subgraph; /* without its tensors, which change when the host resizes */
    uint8_t *roles;             /* of each of the host's tensors */
    frl_lite_ints variables;    /* in the order of the network's states */
    frl_network *network;       /* kept alive by the runner */
    frl_runner *runner;
};

/* ---- Decoding the nodes ---- */

static void note_roles(frl_host_partition *partition, const host_context *context,
                       frl_lite_ints operands, bool are_read)
{
    for (size_t i = 0; i < operands.count; i++) {
        int64_t index = operands.values[i];
        if (index < 0 || partition->roles[index])
            continue;
        const host_tensor *tensor = &context->tensors[index];
        bool is_input = are_read && tensor->storage != HOST_STORED_IN_FILE;
        partition->roles[index] = tensor->is_variable ? VARIABLE : is_input ? INPUT : INSIDE;
    }
}

static frl_lite_ints tensors_with_role(frl_host_partition *partition, tensor_role role)
{
    size_t count = 0;
    for (size_t i = 0; i < partition->subgraph.tensor_count; i++)
        count += partition->roles[i] == role;
    frl_lite_decoder *decoder = &partition->decoder;
    int64_t *indices = frl_lite_allocate(decoder, &decoder->scratch, count, sizeof *indices);
    count = 0;
    for (size_t i = 0; indices && i < partition->subgraph.tensor_count; i++) {
        if (partition->roles[i] == role)
            indices[count++] = (int64_t)i;
    }
    return (frl_lite_ints){count, indices};
}

static frl_error *decode_nodes(frl_host_partition *partition, host_context *context,
                               const frl_host_part *part)
{
    frl_lite_decoder *decoder = &partition->decoder;
    frl_arena *arena = &decoder->scratch;
    frl_lite_operator *records = frl_arena_allocate(arena, part->node_count, sizeof *records);
    partition->roles = frl_arena_allocate(arena, context->tensor_count, 1);
    partition->subgraph = (frl_lite_subgraph){
        .tensor_count = context->tensor_count,
        .operator_count = part->node_count,
        .operators = records,
        .operator_numbers = frl_arena_copy(arena, part->nodes, part->node_count * sizeof(size_t)),
        .outputs = {part->output_count,
                    frl_arena_copy(arena, part->outputs, part->output_count * sizeof(int64_t))},
    };
    if (!records || !partition->roles || !partition->subgraph.operator_numbers ||
        !partition->subgraph.outputs.values)
        return frl_out_of_memory();

    for (size_t i = 0; i < part->node_count; i++) {
        host_node *node = NULL;
        host_kernel *kernel = NULL;
        if (context->find_node(context, (int)part->nodes[i], &node, &kernel) != HOST_OK)
            return frl_error_create(FRL_ERROR_ARGUMENT, "there is no node %zu", part->nodes[i]);
        frl_host_decode_node(decoder, node, kernel, &records[i]);
        note_roles(partition, context, records[i].inputs, true);
        note_roles(partition, context, records[i].outputs, false);
        note_roles(partition, context, records[i].intermediates, false);
    }
    partition->subgraph.inputs = tensors_with_role(partition, INPUT);
    partition->variables = tensors_with_role(partition, VARIABLE);
    return decoder->error;
}

/* ---- Making the network ---- */

static frl_error *lower(const frl_host_partition *partition, const host_context *context,
                        bool any_sizes, frl_lite_decoder *decoder, frl_model *model)
{
    frl_lite_subgraph subgraph = partition->subgraph;
    frl_lite_tensor *tensors =
        frl_lite_allocate(decoder, &decoder->scratch, subgraph.tensor_count, sizeof *tensors);
    for (size_t i = 0; tensors && i < subgraph.tensor_count; i++) {
        const host_tensor *tensor = &context->tensors[i];
        if (partition->roles[i] == UNUSED)
            continue;
        if (!frl_host_tensor_suits(tensor))
            return frl_error_create(FRL_ERROR_LIMIT, "tensor %zu has too many axes", i);
        FRL_TRY(
            frl_error_wrap(frl_host_decode_tensor(decoder, tensor, &tensors[i]), "tensor %zu", i));
        if (any_sizes && partition->roles[i] == INPUT)
            tensors[i].open_axes = (1U << tensor->dims->count) - 1;
    }
    FRL_TRY(decoder->error);
    subgraph.tensors = tensors;
    const frl_lite_model records = {1, &subgraph, 1, &(frl_lite_signature){""},
                                    .fill_limit = UINT64_MAX};
    FRL_TRY(frl_lite_lower(&records, model));
    return frl_model_seal(model);
}

/* The inputs have their present ranks. Their sizes are open where the file says so, or else all. */
static frl_error *build(frl_host_partition *partition, const host_context *context, bool any_sizes)
{
    frl_runner_free(partition->runner);
    partition->runner = NULL;
    frl_model *model = NULL;
    FRL_TRY(frl_model_new(partition->options, NULL, &model));
    model->format = "tflite";
    frl_lite_decoder decoder = {
        .scratch.allocator = &model->allocator,
        .lasting = &model->builder.arena,
        .budget = UINT64_MAX,
    };
    frl_error *error = lower(partition, context, any_sizes, &decoder, model);
    frl_arena_free(&decoder.scratch);

    frl_network *network = NULL;
    if (!error)
        error = frl_network_create(model, partition->options, &network);
    if (!error)
        error = frl_runner_create(network, &partition->runner);
    partition->network = error ? NULL : network;
    frl_network_free(network);
    frl_model_free(model);
    return error;
}

/* Returns the rank, which is too large if `dims` could not hold them. */
static int shape_of(const host_tensor *tensor, int64_t *dims)
{
    int rank = tensor->dims->count + frl_host_is_complex(tensor);
    for (int axis = 0; axis < FRL_MIN(rank, FRL_MAX_RANK); axis++)
        dims[axis] = axis < tensor->dims->count ? tensor->dims->values[axis] : 2;
    return rank;
}

static frl_error *set_shapes(frl_host_partition *partition, const host_context *context)
{
    int64_t dims[FRL_MAX_RANK];
    frl_lite_ints inputs = partition->subgraph.inputs;
    for (size_t i = 0; i < inputs.count; i++) {
        int rank = shape_of(&context->tensors[inputs.values[i]], dims);
        if (rank > FRL_MAX_RANK)
            return frl_error_create(FRL_ERROR_LIMIT, "an input has %d axes", rank);
        FRL_TRY(frl_runner_set_shape(partition->runner, i, rank, dims));
    }
    for (size_t i = 0; i < partition->variables.count; i++) {
        const host_tensor *variable = &context->tensors[partition->variables.values[i]];
        if (variable->bytes != frl_tensor_bytes(frl_runner_state(partition->runner, i)))
            return frl_error_create(FRL_ERROR_INPUT, "a variable has been resized");
    }
    for (size_t i = 0; i < partition->subgraph.outputs.count; i++)
        FRL_TRY(frl_runner_bind_output(partition->runner, i, NULL, 0));
    return NULL;
}

static bool blames_shapes(const frl_error *error)
{
    return frl_error_code(error) == FRL_ERROR_MODEL || frl_error_code(error) == FRL_ERROR_INPUT;
}

/* Until the host prepares, its shapes may be placeholders. They serve to ask the backends, but it
 * is no fault if they do not suit the layers. */
static frl_error *try_out(frl_host_partition *partition, const host_context *context)
{
    frl_error *error = build(partition, context, false);
    if (blames_shapes(error)) {
        frl_error_free(error);
        error = build(partition, context, true);
    }
    FRL_TRY(error);
    FRL_TRY(set_shapes(partition, context));
    error = frl_runner_prepare(partition->runner);
    if (!blames_shapes(error))
        return error;
    frl_error_free(error);
    return NULL;
}

frl_error *frl_host_partition_create(host_context *context, const frl_options *options,
                                     const frl_host_part *part, frl_host_partition **partition)
{
    frl_host_partition *created = calloc(1, sizeof *created);
    frl_error *error = created ? frl_options_copy(options, &created->options) : frl_out_of_memory();
    if (!error) {
        created->decoder.scratch.allocator = &created->options->allocator;
        created->decoder.budget = UINT64_MAX;
        error = decode_nodes(created, context, part);
    }
    if (!error)
        error = try_out(created, context);
    if (error)
        frl_host_partition_free(created);
    *partition = error ? NULL : created;
    return error;
}

void frl_host_partition_free(frl_host_partition *partition)
{
    if (!partition)
        return;
    frl_runner_free(partition->runner);
    frl_arena_free(&partition->decoder.scratch);
    frl_options_free(partition->options);
    free(partition);
}

/* ---- Running ---- */

static frl_error *resize_like(host_context *context, host_tensor *tensor, const frl_tensor *result)
{
    int rank = result->rank - frl_host_is_complex(tensor);
    for (int axis = 0; axis < rank; axis++) {
        if (result->dims[axis] > INT_MAX)
            return frl_error_create(FRL_ERROR_LIMIT, "'%s' is %s, which LiteRT cannot hold",
                                    result->name, FRL_SHAPE_OF(result));
    }
    host_ints *dims = malloc(sizeof *dims + (size_t)rank * sizeof(int));
    if (!dims)
        return frl_out_of_memory();
    dims->count = rank;
    for (int axis = 0; axis < rank; axis++)
        dims->values[axis] = (int)result->dims[axis];
    if (context->resize(context, tensor, dims) == HOST_OK)
        return NULL;
    return frl_error_create(FRL_ERROR_MEMORY, "LiteRT could not make '%s' %s", result->name,
                            FRL_SHAPE_OF(result));
}

static host_tensor *output_of(const frl_host_partition *partition, const host_context *context,
                              size_t index)
{
    return &context->tensors[partition->subgraph.outputs.values[index]];
}

frl_error *frl_host_partition_prepare(frl_host_partition *partition, host_context *context)
{
    /* The host lets any input be resized, whatever the file says. */
    frl_error *misfit = partition->runner ? set_shapes(partition, context) : NULL;
    if (misfit || !partition->runner) {
        frl_error_free(misfit);
        FRL_TRY(build(partition, context, true));
        FRL_TRY(set_shapes(partition, context));
    }
    FRL_TRY(frl_runner_prepare(partition->runner));

    for (size_t i = 0; i < partition->subgraph.outputs.count; i++) {
        host_tensor *tensor = output_of(partition, context, i);
        const frl_tensor *result = frl_runner_output(partition->runner, i);
        /* The host's kernels would take such a tensor's values as already known. */
        if (tensor->storage == HOST_STORED_BY_PREPARE)
            tensor->storage = HOST_STORED_ON_HEAP;
        if (result->rank != FRL_OPEN) {
            FRL_TRY(resize_like(context, tensor, result));
        } else if (tensor->storage != HOST_STORED_ON_HEAP) {
            tensor->storage = HOST_STORED_ON_HEAP;
            tensor->data = NULL;
        }
    }
    return NULL;
}

static frl_error *bind_ports(frl_host_partition *partition, const host_context *context)
{
    frl_runner *runner = partition->runner;
    frl_lite_ints inputs = partition->subgraph.inputs;
    for (size_t i = 0; i < inputs.count; i++) {
        const host_tensor *tensor = &context->tensors[inputs.values[i]];
        int64_t dims[FRL_MAX_RANK];
        int rank = FRL_MIN(shape_of(tensor, dims), FRL_MAX_RANK);
        frl_type type = frl_network_input(partition->network, i)->type;
        FRL_TRY(frl_runner_bind_input(runner, i, type, rank, dims, tensor->data));
    }
    for (size_t i = 0; i < partition->subgraph.outputs.count; i++) {
        const host_tensor *tensor = output_of(partition, context, i);
        void *data = tensor->storage == HOST_STORED_ON_HEAP ? NULL : tensor->data;
        FRL_TRY(frl_runner_bind_output(runner, i, data, tensor->bytes));
    }
    return NULL;
}

/* The host owns the state between runs, so that it can reset it. */
static frl_error *run_with_state(frl_host_partition *partition, const host_context *context)
{
    frl_lite_ints variables = partition->variables;
    for (size_t i = 0; i < variables.count; i++) {
        const host_tensor *variable = &context->tensors[variables.values[i]];
        FRL_TRY(frl_runner_set_state(partition->runner, i, variable->data, variable->bytes));
    }
    FRL_TRY(frl_runner_run(partition->runner));
    for (size_t i = 0; i < variables.count; i++) {
        const host_tensor *variable = &context->tensors[variables.values[i]];
        if (variable->bytes)
            memcpy(variable->data, frl_runner_state(partition->runner, i)->data, variable->bytes);
    }
    return NULL;
}

frl_error *frl_host_partition_run(frl_host_partition *partition, host_context *context)
{
    FRL_TRY(bind_ports(partition, context));
    FRL_TRY(run_with_state(partition, context));

    for (size_t i = 0; i < partition->subgraph.outputs.count; i++) {
        host_tensor *tensor = output_of(partition, context, i);
        const frl_tensor *result = frl_runner_output(partition->runner, i);
        if (tensor->storage != HOST_STORED_ON_HEAP)
            continue;
        FRL_TRY(resize_like(context, tensor, result));
        if (tensor->bytes)
            memcpy(tensor->data, result->data, tensor->bytes);
    }
    return NULL;
}
