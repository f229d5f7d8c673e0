/* Matrices that the model quantises by channel stay compressed, where they would otherwise be
 * expanded to floats or held twice. */
#include "graph/compressed.h"
#include "passes/rewrite.h"

enum {
    /* Bytes that are fewer gain nothing. */
    LEAST_VALUES = 16 * 1024,
    MOST_TABLES = 8,
};

/* Stored integers, and what they stand for. */
typedef struct quantised {
    frl_fields fields;
    const frl_quantisation *scales;
} quantised;

/* The tables that the graph gathers from, by the keys of their bytes. */
typedef struct tables {
    size_t count;
    uint64_t keys[MOST_TABLES];
} tables;

/* Looks through the casts of a float16 model, if `y` may lose their rounding. */
static bool is_quantised_matrix(const frl_tensor *x, const frl_tensor *y, quantised *matrix)
{
    const frl_layer *recipe = x->is_constant && !x->is_costly && x->rank == 2 ? x->recipe : NULL;
    while (recipe && recipe->op == FRL_OP_CAST && frl_may_round(y) &&
           frl_type_is_float(frl_input(recipe, 0)->type))
        recipe = frl_input(recipe, 0)->recipe;
    if (!recipe || recipe->op != FRL_OP_DEQUANTISE || x->type != FRL_FLOAT32)
        return false;
    matrix->scales = &frl_input(recipe, 0)->quantisation;
    return matrix->scales->count &&
           frl_is_fields(frl_graph_adopt(y->graph, frl_input(recipe, 0)), &matrix->fields) &&
           (matrix->fields.bits < 8 || frl_tensor_count(x) >= LEAST_VALUES);
}

/* The same bytes have one key, whatever their shape and scales. */
static frl_tensor *compress(quantised matrix, bool transposes, bool allows_int8_input)
{
    if (matrix.scales->count > 1 && matrix.scales->axis != transposes)
        return NULL;
    frl_tensor *bytes = matrix.fields.bytes;
    matrix.fields.bytes =
        frl_make_reshape(frl_make_bitcast(bytes, &(frl_tensor){.type = bytes->type}), FRL_INTS(-1));
    return frl_make_compressed_by_row(&matrix.fields, transposes, matrix.scales, allows_int8_input);
}

static void note_table(tables *seen, const frl_tensor *table)
{
    frl_compressed matrix;
    if (seen->count == MOST_TABLES || !frl_is_compressed(table, &matrix))
        return;
    const frl_layer *repack = matrix.values->recipe;
    seen->keys[seen->count++] =
        (repack && repack->op == FRL_OP_REPACK ? frl_input(repack, 0) : matrix.values)->key;
}

static bool gathers_rows(const frl_layer *layer)
{
    return layer && layer->op == FRL_OP_GATHER && frl_input(layer, 0)->is_constant &&
           !frl_layer_int(layer, FRL_ATTR_AXIS) && frl_tensor_count(layer->outputs[0]);
}

static void gather_instead(frl_layer *layer, const frl_layer *gather, quantised matrix,
                           tables *seen)
{
    frl_edit_at(layer);
    frl_edit_include(gather);
    frl_tensor *table = compress(matrix, false, false);
    if (table)
        frl_replace(layer, frl_make_gather(table, frl_input(gather, 1), 0));
    note_table(seen, table);
}

static void compress_table(frl_layer *gather, tables *seen)
{
    quantised matrix;
    if (is_quantised_matrix(frl_input(gather, 0), gather->outputs[0], &matrix))
        gather_instead(gather, gather, matrix, seen);
    else
        note_table(seen, frl_input(gather, 0));
}

/* Whether a product of floats has these bytes as its weights. */
static bool is_multiplied(const frl_layer *from, const frl_tensor *bytes)
{
    for (; from; from = from->next) {
        const frl_tensor *source =
            from->op == FRL_OP_MATMUL ? frl_tensor_quantised_source(frl_input(from, 1)) : NULL;
        if (source && source->key == bytes->key)
            return true;
    }
    return false;
}

/* Rows that are dequantised after they are gathered, from a table that is tied to a product. */
static void compress_tied_table(frl_layer *dequantise, tables *seen)
{
    const frl_tensor *rows = frl_input(dequantise, 0);
    const frl_layer *bitcast = frl_sole_feeder(rows, FRL_OP_BITCAST);
    const frl_layer *gather =
        frl_sole_feeder(bitcast ? frl_input(bitcast, 0) : rows, FRL_OP_GATHER);
    quantised matrix = {.scales = &rows->quantisation};
    if (gathers_rows(gather) && rows->quantisation.count == 1 &&
        frl_input(gather, 0)->type == rows->type && dequantise->outputs[0]->type == FRL_FLOAT32 &&
        frl_tensor_count(frl_input(gather, 0)) >= LEAST_VALUES &&
        frl_is_fields(frl_input(gather, 0), &matrix.fields) &&
        is_multiplied(dequantise, matrix.fields.bytes))
        gather_instead(dequantise, gather, matrix, seen);
}

/* Backends read those as they are, by frl_tensor_quantised_source. */
static bool is_symmetric_int8(const quantised *matrix)
{
    for (size_t i = 0; i < matrix->scales->count; i++) {
        if (matrix->scales->zero_points[i])
            return false;
    }
    return matrix->fields.bits == 8 && matrix->fields.bytes->type == FRL_INT8;
}

static void compress_weights(frl_layer *layer, const tables *seen)
{
    frl_tensor *x = frl_input(layer, 0);
    quantised matrix;
    if (!is_quantised_matrix(frl_input(layer, 1), layer->outputs[0], &matrix))
        return;
    size_t table = 0;
    while (table < seen->count && seen->keys[table] != matrix.fields.bytes->key)
        table++;
    const bool stays_bytes =
        is_symmetric_int8(&matrix) || (matrix.fields.bits == 8 && frl_quantises_input(layer));
    /* After a DEQUANTISE, it may yet become a product of integers. */
    if (frl_dequantiser_of(x) || frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) ||
        (stays_bytes && table == seen->count))
        return;
    frl_edit_at(layer);
    frl_tensor *weights =
        compress(matrix, !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B), frl_quantises_input(layer));
    if (!weights)
        return;
    frl_layer *product = frl_begin_weighted(layer, x, weights, frl_input(layer, 2));
    frl_layer_set_int(product, FRL_ATTR_TRANSPOSE_B, 1);
    frl_replace(layer, frl_layer_end(product));
}

void frl_compress_weights(frl_graph *graph)
{
    tables seen = {0};
    for (frl_layer *layer = graph->first; layer && !frl_graph_failed(graph); layer = layer->next) {
        if (gathers_rows(layer))
            compress_table(layer, &seen);
        else if (layer->op == FRL_OP_DEQUANTISE)
            compress_tied_table(layer, &seen);
        else if (layer->op == FRL_OP_MATMUL)
            compress_weights(layer, &seen);
    }
    frl_remove_dead(graph);
}
