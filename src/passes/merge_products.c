/* Products of one tensor with several constant matrices, such as those that give an attention its
 * queries, keys and values, become one wider product and slices of it. */
#include "graph/compressed.h"
#include "passes/rewrite.h"
#include "passes/walk.h"

#define MOST_PRODUCTS 4
#define FURTHEST_SIBLING 1024

/* The reshape that cuts the product's columns into heads. Whatever else might follow a product
 * could have been fused with it, which a slice would prevent. */
static frl_layer *splitter_of(const frl_layer *product)
{
    const frl_tensor *weights = frl_input(product, 1);
    const frl_tensor *bias = frl_input(product, 2);
    const frl_tensor *y = product->outputs[0];
    frl_layer *reshape = frl_sole_user(y);
    if (!reshape || reshape->op != FRL_OP_RESHAPE || !reshape->outputs[0]->uses ||
        !frl_feeder(y, FRL_OP_MATMUL) || !weights->is_constant || weights->rank != 2 ||
        weights->type != FRL_FLOAT32 || y->type != FRL_FLOAT32 ||
        (bias && (!bias->is_constant || bias->type != FRL_FLOAT32)))
        return NULL;
    const frl_tensor *heads = reshape->outputs[0];
    return heads->rank && heads->dims[heads->rank - 1] < y->dims[y->rank - 1] ? reshape : NULL;
}

/* The merged product takes the place of `layer`, which is too late for an earlier one's readers. */
static bool comes_after(const frl_layer *other, const frl_layer *layer)
{
    for (int steps = 0; layer && layer != other && steps < FURTHEST_SIBLING; steps++)
        layer = layer->next;
    return layer == other;
}

static frl_type type_or_none(const frl_tensor *part)
{
    return part ? part->type : FRL_TYPE_UNKNOWN;
}

/* Compressed weights are joined part by part, so they must be alike. */
static bool can_join_weights(const frl_layer *layer, const frl_layer *other)
{
    frl_compressed a;
    frl_compressed b;
    const bool is_compressed = frl_is_compressed(frl_input(layer, 1), &a);
    if (is_compressed != frl_is_compressed(frl_input(other, 1), &b))
        return false;
    return !is_compressed ||
           (frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) && a.bits == b.bits && a.block == b.block &&
            a.type == b.type && a.allows_int8_input == b.allows_int8_input &&
            a.scales->type == b.scales->type &&
            type_or_none(a.zero_points) == type_or_none(b.zero_points));
}

static size_t find_siblings(frl_layer *layer, frl_layer **products)
{
    size_t count = 1;
    products[0] = layer;
    FRL_EACH_USE (use, frl_input(layer, 0)) {
        frl_layer *other = use->layer;
        if (other && other != layer && other->op == FRL_OP_MATMUL && use == other->inputs &&
            count < MOST_PRODUCTS && frl_same_attributes(layer, other) && splitter_of(other) &&
            can_join_weights(layer, other) && comes_after(other, layer))
            products[count++] = other;
    }
    return count;
}

static int64_t columns_of(const frl_layer *product)
{
    return product->outputs[0]->dims[product->outputs[0]->rank - 1];
}

static frl_tensor *join_compressed(frl_graph *graph, size_t count, frl_tensor *const *weights)
{
    frl_tensor *parts[3][MOST_PRODUCTS];
    frl_compressed matrix = {0};
    for (size_t i = 0; i < count && frl_is_compressed(weights[i], &matrix); i++) {
        parts[0][i] = frl_graph_adopt(graph, matrix.values);
        parts[1][i] = frl_graph_adopt(graph, matrix.scales);
        parts[2][i] = frl_graph_adopt(graph, matrix.zero_points);
    }
    matrix.values = frl_make_concat(0, count, parts[0]);
    matrix.scales = frl_make_concat(0, count, parts[1]);
    matrix.zero_points = matrix.zero_points ? frl_make_concat(0, count, parts[2]) : NULL;
    return frl_make_cast(frl_make_compressed(&matrix, matrix.type), FRL_FLOAT32);
}

static frl_tensor *make_merged(size_t count, frl_layer *const *products)
{
    frl_tensor *weights[MOST_PRODUCTS];
    frl_tensor *biases[MOST_PRODUCTS];
    bool has_bias = false;
    for (size_t i = 0; i < count; i++) {
        frl_edit_include(products[i]);
        weights[i] = frl_input(products[i], 1);
        biases[i] = frl_input(products[i], 2);
        has_bias |= biases[i] != NULL;
    }
    const frl_layer *first = products[0];
    for (size_t i = 0; i < count && has_bias; i++) {
        frl_tensor *bias = biases[i] ? biases[i] : frl_make_scalar(first->graph, FRL_FLOAT32, 0);
        biases[i] = frl_make_with(FRL_OP_BROADCAST, frl_make_reshape(bias, FRL_INTS(-1)),
                                  FRL_ATTR_SHAPE, FRL_INTS(columns_of(products[i])));
    }
    frl_tensor *matrix =
        frl_is_compressed(weights[0], NULL)
            ? join_compressed(first->graph, count, weights)
            : frl_make_concat(!frl_layer_int(first, FRL_ATTR_TRANSPOSE_B), count, weights);
    frl_tensor *bias = has_bias ? frl_make_concat(0, count, biases) : NULL;
    return frl_layer_end(frl_begin_weighted(first, frl_input(first, 0), matrix, bias));
}

/* Reshapes before it slices if it can, since a slice of the last axis has no reshape in place. */
static frl_tensor *take_columns(frl_tensor *merged, int64_t first, int64_t count,
                                const frl_tensor *shape)
{
    const int64_t width = merged->dims[merged->rank - 1];
    frl_walk walk = {0};
    frl_walk_append(&walk, (frl_loop){(int64_t)frl_tensor_count(merged) / width, width});
    frl_walk_append(&walk, (frl_loop){count, 1});
    frl_walk axes[FRL_MAX_RANK];
    frl_cutout cutout;
    if (frl_walk_split(&walk, shape, axes) &&
        frl_cutout_of(merged, first, shape->rank, axes, &cutout))
        return frl_make_cutout(merged, &cutout);
    return frl_reshape_as(frl_make_slice(merged, -1, first, first + count), shape);
}

bool frl_merge_products(frl_layer *layer)
{
    frl_layer *products[MOST_PRODUCTS];
    const size_t count = splitter_of(layer) ? find_siblings(layer, products) : 0;
    frl_tensor *merged = count > 1 ? make_merged(count, products) : NULL;
    int64_t first = 0;
    for (size_t i = 0; merged && i < count; first += columns_of(products[i++])) {
        frl_layer *reshape = splitter_of(products[i]);
        layer->graph->origins = reshape->origins;
        frl_replace(reshape,
                    take_columns(merged, first, columns_of(products[i]), reshape->outputs[0]));
    }
    return merged != NULL;
}
