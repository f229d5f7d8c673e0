#include "graph/constant.h"

#include "base/checksum.h"
#include "base/limits.h"
#include "graph/model.h"

enum {
    /* Up to this size a constant is computed or copied at once, and known by its values. */
    SMALL_BYTES = 256,
    /* Bounds the work of computing a constant, and the depth of the recursion that does it. */
    LARGEST_RECIPE = 24,
};

static void hold(frl_tensor *constant, const void *data)
{
    constant->is_constant = true;
    constant->data = data;
    constant->key = data ? frl_hash_list(0, data, frl_tensor_bytes(constant)) : 0;
}

static frl_tensor *begin_constant(frl_graph *graph, frl_type type, int rank, const int64_t *dims,
                                  const void *data)
{
    frl_tensor *constant = frl_tensor_new(graph, type);
    frl_tensor_set_shape(constant, rank, dims);
    if (frl_graph_failed(graph))
        return NULL;
    constant->source_bytes = frl_tensor_bytes(constant);
    if (frl_type_size(type) && frl_tensor_has_shape(constant) &&
        (data || !frl_tensor_count(constant)))
        return constant;
    frl_graph_fail(graph, FRL_ERROR_ARGUMENT, "a constant needs a type, a whole shape and values");
    return NULL;
}

frl_tensor *frl_graph_add_constant(frl_graph *graph, frl_type type, int rank, const int64_t *dims,
                                   const void *data)
{
    frl_tensor *constant = begin_constant(graph, type, rank, dims, data);
    if (constant)
        hold(constant, frl_graph_copy_bytes(graph, data, frl_tensor_bytes(constant)));
    return frl_graph_failed(graph) ? NULL : constant;
}

/* The same in every process: by their place in the model's files, or else by their values. */
static uint64_t key_of_borrowed(const frl_model *model, const void *data, size_t bytes)
{
    for (size_t i = 0; model && i < model->file_count; i++) {
        uintptr_t offset = (uintptr_t)data - (uintptr_t)model->files[i].bytes;
        if (offset < model->files[i].size)
            return frl_hash_word(frl_hash_word(frl_hash_word(0, bytes), i), offset);
    }
    return frl_checksum(data, bytes);
}

frl_tensor *frl_graph_borrow_constant(frl_graph *graph, frl_type type, int rank,
                                      const int64_t *dims, const void *data)
{
    frl_tensor *constant = begin_constant(graph, type, rank, dims, data);
    if (!constant)
        return NULL;
    size_t bytes = frl_tensor_bytes(constant);
    if (bytes <= SMALL_BYTES) {
        hold(constant, frl_graph_copy_bytes(graph, data, bytes));
        return constant->data ? constant : NULL;
    }
    constant->is_constant = true;
    constant->key = key_of_borrowed(graph->builder->model, data, bytes);
    if ((uintptr_t)data % frl_type_size(type))
        constant->unaligned = data;
    else
        constant->data = data;
    return constant;
}

static void share_values(frl_tensor *tensor, const frl_tensor *constant)
{
    tensor->is_constant = true;
    tensor->data = constant->data;
    tensor->unaligned = constant->unaligned;
    tensor->recipe = constant->recipe;
    tensor->recipe_size = constant->recipe_size;
    tensor->source_bytes = constant->source_bytes;
    tensor->key = constant->key;
}

frl_tensor *frl_constant_clone(frl_graph *graph, const frl_tensor *constant)
{
    frl_tensor *clone = frl_tensor_like(graph, constant);
    if (clone)
        share_values(clone, constant);
    return clone;
}

uint64_t frl_tensor_key(const frl_tensor *constant)
{
    size_t rank = (size_t)FRL_MAX(constant->rank, 0);
    return frl_hash_encoding(frl_hash_bytes(constant->key, constant->dims, rank * sizeof(int64_t)),
                             constant);
}

/* As for the filter of a 1x1 convolution. */
static bool moves_only_unit_axes(const frl_layer *transpose)
{
    const int64_t *permutation = frl_layer_ints(transpose, FRL_ATTR_PERMUTATION, NULL);
    const frl_tensor *x = frl_input(transpose, 0);
    int64_t last = -1;
    for (int axis = 0; axis < x->rank; axis++) {
        if (x->dims[permutation[axis]] == 1)
            continue;
        if (permutation[axis] < last)
            return false;
        last = permutation[axis];
    }
    return true;
}

static bool relabels(const frl_layer *layer)
{
    if (layer->op == FRL_OP_TRANSPOSE)
        return moves_only_unit_axes(layer);
    return layer->op == FRL_OP_RESHAPE || layer->op == FRL_OP_BITCAST || layer->op == FRL_OP_COPY;
}

static frl_error *evaluate(const frl_layer *layer, const frl_resolver *resolver,
                           const frl_allocator *allocator, void *const *outputs)
{
    void *few[4] = {0};
    size_t count = layer->input_count;
    void **inputs =
        count <= FRL_COUNT_OF(few) ? few : frl_allocate(allocator, count * sizeof(void *));
    if (!inputs)
        return frl_out_of_memory();

    frl_error *error = NULL;
    for (size_t i = 0; i < count && !error; i++) {
        const frl_tensor *input = frl_input(layer, i);
        if (!input || input->data) {
            inputs[i] = input ? (void *)input->data : NULL;
            continue;
        }
        inputs[i] = frl_allocate_raw(allocator, frl_tensor_bytes(input), 1);
        error = inputs[i] ? frl_constant_read(input, resolver, allocator, inputs[i])
                          : frl_out_of_memory();
    }
    if (!error)
        error = frl_error_recode(resolver->evaluate(resolver, layer, inputs, outputs),
                                 FRL_ERROR_INPUT, FRL_ERROR_MODEL);

    for (size_t i = 0; i < count; i++) {
        if (inputs[i] && inputs[i] != frl_input(layer, i)->data)
            frl_release(allocator, inputs[i]);
    }
    if (inputs != few)
        frl_release(allocator, inputs);
    return error;
}

static const frl_tensor *unlabelled(const frl_tensor *constant)
{
    while (!constant->data && !constant->unaligned && relabels(constant->recipe))
        constant = frl_input(constant->recipe, 0);
    return constant;
}

const void *frl_constant_stored(const frl_tensor *constant)
{
    constant = unlabelled(constant);
    return constant->data ? constant->data : constant->unaligned;
}

frl_error *frl_constant_read(const frl_tensor *constant, const frl_resolver *resolver,
                             const frl_allocator *allocator, void *memory)
{
    const void *values = frl_constant_stored(constant);
    if (!values)
        return evaluate(unlabelled(constant)->recipe, resolver, allocator, &memory);
    return frl_copy_cancellably(memory, values, frl_tensor_bytes(constant),
                                resolver ? resolver->cancellation : NULL);
}

const void *frl_constant_values(frl_tensor *constant)
{
    if (!constant || !constant->is_constant || constant->data)
        return constant ? constant->data : NULL;
    frl_builder *builder = constant->graph->builder;
    void *memory = frl_graph_allocate(constant->graph, 1, frl_tensor_bytes(constant));
    if (!memory)
        return NULL;
    frl_error *error =
        frl_constant_read(constant, builder->resolver, builder->arena.allocator, memory);
    if (error)
        frl_graph_fail_with(constant->graph, error);
    else
        constant->data = memory;
    return constant->data;
}

bool frl_constant_scalar(frl_tensor *tensor, double *value)
{
    const void *data = tensor && frl_tensor_count(tensor) == 1 ? frl_constant_values(tensor) : NULL;
    if (data)
        *value = frl_load_float(data, tensor->type, 0);
    return data != NULL;
}

/* The first of the rows that a layer takes, if they are whole and in order. Otherwise negative. */
static int64_t first_row(const frl_layer *layer)
{
    if (layer->op == FRL_OP_SLICE) {
        const frl_tensor *x = frl_input(layer, 0);
        const int64_t *steps = frl_layer_ints(layer, FRL_ATTR_STEPS, NULL);
        for (int i = 0; i < x->rank; i++) {
            if (steps[i] != 1 || (i && layer->outputs[0]->dims[i] != x->dims[i]))
                return -1;
        }
        return x->rank ? frl_layer_ints(layer, FRL_ATTR_STARTS, NULL)[0] : -1;
    }
    if (layer->op != FRL_OP_GATHER || frl_layer_int(layer, FRL_ATTR_AXIS))
        return -1;
    frl_tensor *indices = frl_input(layer, 1);
    const void *values = frl_tensor_count(indices) ? frl_constant_values(indices) : NULL;
    const int64_t first = values ? frl_load_int(values, indices->type, 0) : -1;
    for (size_t i = 0; first >= 0 && i < frl_tensor_count(indices); i++) {
        const int64_t row = frl_load_int(values, indices->type, i);
        if (row < first || row >= frl_input(layer, 0)->dims[0] || row - first != (int64_t)i)
            return -1;
    }
    return first;
}

const frl_tensor *frl_constant_table(const frl_tensor *constant, size_t *offset)
{
    const frl_layer *recipe = constant->recipe;
    while (recipe && relabels(recipe))
        recipe = frl_input(recipe, 0)->recipe;
    /* Finding the rows may compute the indices, which changes their graph. */
    const int64_t first = recipe && recipe->graph == constant->graph ? first_row(recipe) : -1;
    const frl_tensor *table = first >= 0 ? frl_input(recipe, 0) : NULL;
    if (!table || (!table->data && !table->unaligned) || !frl_tensor_count(table))
        return NULL;
    *offset = frl_tensor_bytes(table) / (size_t)table->dims[0] * (size_t)first;
    return table;
}

static bool fold_now(frl_layer *layer)
{
    frl_graph *graph = layer->graph;
    void **outputs = frl_graph_allocate(graph, layer->output_count, sizeof(void *));
    size_t bytes = 0;
    for (size_t i = 0; outputs && i < layer->output_count; i++) {
        outputs[i] = frl_graph_allocate(graph, 1, frl_tensor_bytes(layer->outputs[i]));
        bytes |= frl_tensor_bytes(layer->outputs[i]);
    }
    if (!outputs || frl_graph_failed(graph))
        return false;
    frl_builder *builder = graph->builder;
    frl_error *error =
        bytes ? evaluate(layer, builder->resolver, builder->arena.allocator, outputs) : NULL;
    if (error)
        return frl_graph_fail_with(graph, error);
    for (size_t i = 0; i < layer->output_count; i++)
        hold(layer->outputs[i], outputs[i]);
    return true;
}

/* A few bytes of a file can describe a huge constant, which would be computed while it loads. */
static bool check_growth(frl_layer *layer)
{
    uint64_t limit = layer->graph->builder->resolver->memory_limit;
    limit = limit ? FRL_MIN(limit, FRL_MAX_FOLDED_BYTES) : FRL_MAX_FOLDED_BYTES;
    size_t source = 0;
    FRL_EACH_OPERAND (use, layer)
        source = FRL_MAX(source, use->tensor->source_bytes);
    for (size_t i = 0; i < layer->output_count; i++) {
        size_t bytes = frl_tensor_bytes(layer->outputs[i]);
        layer->outputs[i]->source_bytes = source;
        if (bytes > limit && bytes / FRL_MAX_FOLDED_GROWTH > source)
            return frl_layer_over_limit(layer,
                                        "it makes a constant of %zu bytes, and the limit is %zu",
                                        bytes, (size_t)limit);
    }
    return true;
}

bool frl_fold_layer(frl_layer *layer)
{
    if (!check_growth(layer))
        return false;
    frl_tensor *output = layer->outputs[0];
    if (relabels(layer))
        share_values(output, frl_input(layer, 0));
    output->recipe = layer->output_count == 1 ? layer : NULL;
    if (relabels(layer))
        return true;

    size_t size = 1;
    for (size_t i = 0; i < layer->input_count; i++) {
        const frl_tensor *input = frl_input(layer, i);
        size += input && !input->data ? input->recipe_size : 0;
    }
    if (layer->output_count > 1 || size > LARGEST_RECIPE || frl_tensor_bytes(output) <= SMALL_BYTES)
        return fold_now(layer);

    output->is_constant = true;
    output->recipe_size = size;
    output->key = frl_hash_attributes(frl_layer_key(layer), layer);
    return true;
}
