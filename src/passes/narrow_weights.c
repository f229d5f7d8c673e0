/* Weights that are widened to float32 and then moved, as by a transpose or a concat, are moved
 * first instead. Their values stay the same, and a backend finds the narrow ones behind them. */
#include "ferrule/backend.h"
#include "passes/rewrite.h"

enum {
    MOST_PARTS = 8,
};

/* How a float32 constant is stored. */
typedef struct storage {
    frl_type type; /* unknown unless all of it has one narrow type */
    bool allows_int8_input;
} storage;

static const frl_tensor *source_of(const frl_tensor *real)
{
    const frl_tensor *bytes = frl_tensor_quantised_source(real);
    return bytes && frl_is_byte_type(bytes->type) ? bytes : frl_tensor_narrow_source(real);
}

static size_t moved_inputs(const frl_tensor *real)
{
    const frl_layer *recipe = real->is_constant && !real->is_costly ? real->recipe : NULL;
    if (recipe && recipe->op == FRL_OP_CONCAT)
        return recipe->input_count <= MOST_PARTS ? recipe->input_count : 0;
    return recipe && (recipe->op == FRL_OP_TRANSPOSE || recipe->op == FRL_OP_RESHAPE ||
                      recipe->op == FRL_OP_SLICE || recipe->op == FRL_OP_GATHER);
}

/* `fuel` bounds the walk, since a chain of reshapes has no bound of its own. */
static storage storage_of(const frl_tensor *real, int *fuel)
{
    if (source_of(real))
        return (storage){source_of(real)->type, frl_tensor_allows_int8_input(real)};
    storage all = {FRL_TYPE_UNKNOWN, true};
    for (size_t i = 0; i < moved_inputs(real); i++) {
        const storage part =
            --*fuel < 0 ? (storage){0} : storage_of(frl_input(real->recipe, i), fuel);
        if (part.type == FRL_TYPE_UNKNOWN || (i && part.type != all.type))
            return (storage){0};
        all = (storage){part.type, all.allows_int8_input && part.allows_int8_input};
    }
    return all;
}

static storage weights_storage(const frl_tensor *weights)
{
    return weights && weights->type == FRL_FLOAT32 ? storage_of(weights, &(int){4 * MOST_PARTS})
                                                   : (storage){0};
}

bool frl_quantises_input(const frl_layer *product)
{
    const storage stored = weights_storage(frl_input(product, 1));
    return frl_layer_int(product, FRL_ATTR_DYNAMIC_INPUT) ||
           (frl_is_byte_type(stored.type) && stored.allows_int8_input);
}

bool frl_keeps_narrow_weights(const frl_layer *product)
{
    if (product->op == FRL_OP_MATMUL)
        return weights_storage(frl_input(product, 1)).type != FRL_TYPE_UNKNOWN;
    return product->op == FRL_OP_CONV && frl_quantises_input(product);
}

/* Parts with other scales are joined by giving each index along the axis its own. */
static frl_tensor *join_bytes(int axis, size_t count, frl_tensor *const *parts)
{
    frl_graph *graph = parts[0]->graph;
    frl_tensor label = {.type = parts[0]->type, .rank = FRL_OPEN};
    frl_tensor *plain[MOST_PARTS];
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (frl_is_per_axis(parts[i]) && parts[i]->quantisation.axis != axis)
            return NULL;
        plain[i] = frl_make_bitcast(parts[i], &label);
        total += (size_t)parts[i]->dims[axis];
    }
    float *scales = frl_graph_allocate(graph, total, sizeof *scales);
    int32_t *zero_points = frl_graph_allocate(graph, total, sizeof *zero_points);
    if (!scales || !zero_points)
        return NULL;
    for (size_t i = 0, next = 0; i < count; i++) {
        for (size_t j = 0; j < (size_t)parts[i]->dims[axis]; j++, next++) {
            scales[next] = frl_tensor_scale(parts[i], j);
            zero_points[next] = frl_tensor_zero_point(parts[i], j);
        }
    }
    label.quantisation = (frl_quantisation){total, total > 1 ? axis : 0, scales, zero_points};
    return frl_make_bitcast(frl_make_concat(axis, count, plain), &label);
}

/* Whether the scales of `part` can follow it through the recipe of `real`. */
static bool keeps_scales(const frl_tensor *real, const frl_tensor *part)
{
    const int axis = part->quantisation.axis;
    if (frl_is_per_axis(part) && real->recipe->op == FRL_OP_RESHAPE)
        return frl_same_axis(part, axis, real) >= 0;
    return !frl_is_per_axis(part) || real->recipe->op != FRL_OP_GATHER ||
           frl_layer_int(real->recipe, FRL_ATTR_AXIS) != axis;
}

/* The narrow values of `real`, in its shape; or NULL. */
static frl_tensor *narrowed(frl_graph *graph, const frl_tensor *real)
{
    if (source_of(real))
        return frl_constant_clone(graph, source_of(real));
    const frl_layer *recipe = real->recipe;
    frl_tensor *parts[MOST_PARTS] = {0};
    for (size_t i = 0; i < recipe->input_count; i++) {
        const frl_tensor *input = frl_input(recipe, i);
        parts[i] =
            i < moved_inputs(real) ? narrowed(graph, input) : frl_constant_clone(graph, input);
        if (!parts[i] || !parts[i]->is_constant)
            return NULL;
    }
    if (!parts[0] || !keeps_scales(real, parts[0]))
        return NULL;
    if (recipe->op == FRL_OP_CONCAT && frl_is_quantised(parts[0]))
        return join_bytes((int)frl_layer_int(recipe, FRL_ATTR_AXIS), recipe->input_count, parts);
    frl_layer *moved = frl_layer_begin(graph, recipe->op, recipe->input_count, parts);
    if (moved)
        frl_layer_copy_attributes(moved, recipe);
    return frl_layer_end(moved);
}

static void narrow_operand(frl_layer *layer, size_t index)
{
    const frl_tensor *real = frl_input(layer, index);
    const storage stored = weights_storage(real);
    if (stored.type == FRL_TYPE_UNKNOWN || source_of(real))
        return;
    frl_edit_at(layer);
    frl_tensor *narrow = narrowed(layer->graph, real);
    frl_tensor *weights = frl_is_byte_type(stored.type)
                              ? frl_make_weights(narrow, stored.allows_int8_input)
                              : frl_make_cast(narrow, FRL_FLOAT32);
    if (weights && weights->is_constant && !weights->is_costly)
        frl_use_set(&layer->inputs[index], weights);
}

void frl_narrow_weights(frl_graph *graph)
{
    FRL_EACH_LAYER (layer, graph) {
        if (layer->op == FRL_OP_RECURRENT) {
            narrow_operand(layer, FRL_RECURRENT_WEIGHTS);
            narrow_operand(layer, FRL_RECURRENT_PROJECTION);
        } else if (frl_keeps_narrow_weights(layer)) {
            narrow_operand(layer, 1);
        }
    }
}
