#include "graph/constant.h"

#include "base/checksum.h"
#include "graph/model.h"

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
    frl_model *model = graph->builder->model;
    if (model && !strcmp(model->format, "built"))
        model->stored_bytes += constant->source_bytes;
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
    size_t file_index = 0;
    size_t offset = 0;
    if (frl_model_find_bytes(model, data, &file_index, &offset))
        return frl_hash_word(frl_hash_word(frl_hash_word(0, bytes), file_index), offset);
    return frl_checksum(data, bytes);
}

frl_tensor *frl_graph_borrow_constant(frl_graph *graph, frl_type type, int rank,
                                      const int64_t *dims, const void *data)
{
    frl_tensor *constant = begin_constant(graph, type, rank, dims, data);
    if (!constant)
        return NULL;
    size_t bytes = frl_tensor_bytes(constant);
    if (bytes <= FRL_SMALL_CONSTANT_BYTES) {
        hold(constant, frl_graph_copy_bytes(graph, data, bytes));
        return constant->data ? constant : NULL;
    }
    constant->is_constant = true;
    constant->key = key_of_borrowed(graph->builder->model, data, bytes);
    constant->extent = frl_model_add_extent(graph, data, bytes);
    if (constant->extent || (uintptr_t)data % frl_type_size(type))
        constant->stored = data;
    else
        constant->data = data;
    return constant;
}

void frl_constant_share(frl_tensor *tensor, const frl_tensor *constant)
{
    tensor->is_constant = true;
    tensor->data = constant->data;
    tensor->stored = constant->stored;
    tensor->extent = constant->extent;
    tensor->varies_with_plan = constant->varies_with_plan;
    tensor->recipe = constant->recipe;
    tensor->is_costly = constant->is_costly;
    tensor->recipe_cost.work = constant->recipe_cost.work;
    tensor->recipe_size = constant->recipe_size;
    tensor->source_bytes = constant->source_bytes;
    tensor->key = constant->key;
}

frl_tensor *frl_constant_clone(frl_graph *graph, const frl_tensor *constant)
{
    frl_tensor *clone = frl_tensor_like(graph, constant);
    if (clone)
        frl_constant_share(clone, constant);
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

bool frl_layer_relabels(const frl_layer *layer)
{
    if (layer->op == FRL_OP_TRANSPOSE)
        return moves_only_unit_axes(layer);
    return layer->op == FRL_OP_RESHAPE || layer->op == FRL_OP_BITCAST || layer->op == FRL_OP_COPY;
}

static const frl_tensor *unlabelled(const frl_tensor *constant)
{
    while (!constant->data && !constant->stored && frl_layer_relabels(constant->recipe))
        constant = frl_input(constant->recipe, 0);
    return constant;
}

const void *frl_constant_address(const frl_tensor *constant)
{
    constant = unlabelled(constant);
    return constant->data ? constant->data : constant->stored;
}

frl_extent *frl_constant_extent(const frl_tensor *constant)
{
    constant = unlabelled(constant);
    return constant->data ? NULL : constant->extent;
}

const void *frl_constant_aligned(const frl_tensor *constant)
{
    if (constant->data || !constant->stored)
        return constant->data;
    return (uintptr_t)constant->stored % frl_type_size(constant->type) ? NULL : constant->stored;
}

frl_error *frl_constant_each_extent(const frl_tensor *tensor, frl_extent_fn *visit, void *user)
{
    if (!tensor || !tensor->is_constant)
        return NULL;
    tensor = unlabelled(tensor);
    if (tensor->data || tensor->stored)
        return !tensor->data && tensor->extent ? visit(user, tensor->extent) : NULL;
    for (size_t i = 0; i < tensor->recipe->input_count; i++)
        FRL_TRY(frl_constant_each_extent(frl_input(tensor->recipe, i), visit, user));
    return NULL;
}

static frl_error *keep_extent(void *user, frl_extent *extent)
{
    return frl_extent_keep(extent);
}

frl_error *frl_constant_keep_sources(const frl_tensor *tensor)
{
    return frl_constant_each_extent(tensor, keep_extent, NULL);
}

const void *frl_constant_stored(const frl_tensor *constant)
{
    frl_error *error = frl_extent_keep(frl_constant_extent(constant));
    frl_error_free(error);
    return error ? NULL : frl_constant_address(constant);
}

const void *frl_tensor_data(const frl_tensor *tensor)
{
    return tensor->data || !frl_constant_aligned(tensor) ? tensor->data
                                                         : frl_constant_stored(tensor);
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
        if (!input)
            continue;
        if (frl_constant_aligned(input)) {
            error = frl_extent_hold(frl_constant_extent(input));
            inputs[i] = error ? NULL : (void *)frl_constant_aligned(input);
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
        if (inputs[i] && inputs[i] == frl_constant_aligned(frl_input(layer, i)))
            frl_extent_let_go(frl_constant_extent(frl_input(layer, i)));
        else
            frl_release(allocator, inputs[i]);
    }
    if (inputs != few)
        frl_release(allocator, inputs);
    return error;
}

frl_error *frl_constant_read(const frl_tensor *constant, const frl_resolver *resolver,
                             const frl_allocator *allocator, void *memory)
{
    const void *values = frl_constant_address(constant);
    if (!values)
        return evaluate(unlabelled(constant)->recipe, resolver, allocator, &memory);
    frl_extent *extent = frl_constant_extent(constant);
    FRL_TRY(frl_extent_hold(extent));
    frl_error *error = frl_copy_cancellably(memory, values, frl_tensor_bytes(constant),
                                            resolver ? resolver->cancellation : NULL);
    frl_extent_let_go(extent);
    return error;
}

static frl_error *make_values(frl_tensor *constant)
{
    frl_builder *builder = constant->graph->builder;
    const void *in_place = frl_constant_aligned(constant);
    if (in_place || builder->is_plan)
        FRL_TRY(frl_constant_keep_sources(constant));
    void *memory =
        in_place ? NULL : frl_graph_allocate(constant->graph, 1, frl_tensor_bytes(constant));
    if (memory)
        FRL_TRY(frl_constant_read(constant, builder->resolver, builder->arena.allocator, memory));
    constant->data = in_place ? in_place : memory;
    return NULL;
}

const void *frl_constant_values(frl_tensor *constant)
{
    if (!constant || !constant->is_constant || constant->data || constant->is_costly)
        return constant ? constant->data : NULL;
    frl_error *error = make_values(constant);
    if (error)
        frl_graph_fail_with(constant->graph, error);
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
    while (recipe && frl_layer_relabels(recipe))
        recipe = frl_input(recipe, 0)->recipe;
    /* Finding the rows may compute the indices, which changes their graph. */
    const int64_t first = recipe && recipe->graph == constant->graph ? first_row(recipe) : -1;
    const frl_tensor *table = first >= 0 ? frl_input(recipe, 0) : NULL;
    if (!table || (!table->data && !table->stored) || !frl_tensor_count(table))
        return NULL;
    *offset = frl_tensor_bytes(table) / (size_t)table->dims[0] * (size_t)first;
    return table;
}

bool frl_constant_compute(frl_layer *layer)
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
    frl_error *error = NULL;
    for (size_t i = 0; i < layer->input_count && builder->is_plan && !error; i++)
        error = frl_constant_keep_sources(frl_input(layer, i));
    if (bytes && !error)
        error = evaluate(layer, builder->resolver, builder->arena.allocator, outputs);
    if (error)
        return frl_graph_fail_with(graph, error);
    for (size_t i = 0; i < layer->output_count; i++)
        hold(layer->outputs[i], outputs[i]);
    return true;
}
