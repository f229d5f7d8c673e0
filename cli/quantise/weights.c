#include "quantise/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "quantise/copy.h"
#include "support/hash.h"

enum {
    LEAST_WEIGHTS = 1024,
    /* A narrower table is more likely of positions or angles than of embeddings. */
    LEAST_TABLE_WIDTH = 129,
};

#define MOST_FLOAT16 65504

static frl_error *round_to_halves(const array *rows, narrow_weights *made, double *loss)
{
    array *halves = &made->matrix.values;
    *halves = *rows;
    halves->type = FRL_FLOAT16;
    TRY(array_allocate(halves));
    for (size_t i = 0; i < rows->count; i++) {
        const float weight = ((const float *)rows->data)[i];
        frl_store_float(halves->data, FRL_FLOAT16, i, weight);
        const double error = frl_load_float(halves->data, FRL_FLOAT16, i) - weight;
        *loss += error * error;
    }
    return NULL;
}

static frl_error *round_by_row(const array *rows, narrow_weights *made, double *loss)
{
    block_matrix *matrix = &made->matrix;
    *matrix = (block_matrix){*rows, {FRL_FLOAT32, 1, {rows->dims[0]}}};
    matrix->values.type = FRL_INT8;
    matrix->values.data = NULL;
    TRY(array_allocate(&matrix->values));
    TRY(array_allocate(&matrix->scales));
    const size_t depth = rows->count / matrix->scales.count;
    for (size_t row = 0; row < matrix->scales.count; row++) {
        const float *weights = (const float *)rows->data + row * depth;
        int8_t *stored = (int8_t *)matrix->values.data + row * depth;
        float scale = 0x1p-60F;
        for (size_t k = 0; k < depth; k++)
            scale = fmaxf(scale, fabsf(weights[k]) / INT8_MAX);
        ((float *)matrix->scales.data)[row] = scale;
        for (size_t k = 0; k < depth; k++) {
            stored[k] = (int8_t)lrintf(weights[k] / scale);
            *loss += pow((double)stored[k] * scale - weights[k], 2);
        }
    }
    return NULL;
}

/* NULL if it is better left alone. An embedding, and so a head that is tied to it, keeps eight
 * bits: four there cost more than in any other matrix. */
static const narrow_weights *narrowed(narrowing *self, const frl_layer *layer, const array *rows)
{
    const uint64_t hash = frl_hash_bytes((uint64_t)rows->dims[0], rows->data, array_bytes(rows));
    for (const narrow_weights *known = self->items; known < self->items + self->count; known++) {
        if (known->hash == hash && known->shape.rank == rows->rank &&
            !memcmp(known->shape.dims, rows->dims, (size_t)rows->rank * sizeof(int64_t)))
            return known;
    }
    double squares = 0;
    float largest = 0;
    for (const float *at = rows->data, *end = at + rows->count; at < end; at++) {
        squares += (double)*at * *at;
        largest = fabsf(*at) > largest ? fabsf(*at) : largest;
    }
    if (self->bits == 16 && largest > MOST_FLOAT16)
        return NULL;
    const frl_op op = frl_layer_op(layer);
    self->items = reallocate(self->items, self->count + 1, sizeof *self->items);
    narrow_weights *made = &self->items[self->count++];
    *made = (narrow_weights){layer, hash, *rows,
                             op == FRL_OP_MATMUL || self->bits == 16 ? self->bits : 8,
                             self->bits != 16 && (op == FRL_OP_MATMUL || op == FRL_OP_GATHER)};
    double loss = 0;
    self->error = made->in_blocks
                      ? round_to_blocks(rows, made->bits, self->block, &made->matrix, &loss)
                  : made->bits == 16 ? round_to_halves(rows, made, &loss)
                                     : round_by_row(rows, made, &loss);
    made->error = loss > 0 ? sqrt(loss / squares) : 0;
    return self->error ? NULL : made;
}

static frl_tensor *borrowed(frl_graph *graph, const array *values)
{
    return values->data ? frl_graph_borrow_constant(graph, values->type, values->rank, values->dims,
                                                    values->data)
                        : NULL;
}

static frl_tensor *widened(frl_graph *graph, const narrow_weights *weights, size_t block,
                           frl_type type)
{
    const block_matrix *matrix = &weights->matrix;
    frl_tensor *values = borrowed(graph, &matrix->values);
    if (weights->bits == 16)
        return convert(graph, FRL_OP_CAST, values, type, 0, 0);
    if (!weights->in_blocks) {
        frl_tensor_set_scales(values, 0, matrix->scales.count, matrix->scales.data, NULL);
        return convert(graph, FRL_OP_DEQUANTISE, values, type, 0, 0);
    }
    frl_tensor *operands[] = {values, borrowed(graph, &matrix->scales),
                              borrowed(graph, &matrix->zero_points)};
    frl_layer *layer = frl_layer_begin(graph, FRL_OP_DEQUANTISE_BLOCKS, 3, operands);
    frl_layer_set_int(layer, FRL_ATTR_BITS, (int64_t)weights->bits);
    frl_layer_set_int(layer, FRL_ATTR_BLOCK, (int64_t)block);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, weights->shape.dims[1]);
    frl_layer_set_int(layer, FRL_ATTR_INT8_INPUT, 1);
    frl_tensor_set_type(frl_layer_result(layer, 0), type);
    return frl_layer_end(layer);
}

static bool is_lookup(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_GATHER && frl_layer_int(layer, FRL_ATTR_AXIS) == 0 &&
           !frl_layer_int(layer, FRL_ATTR_BATCH_DIMS);
}

static bool rewrite(copier *copy, const frl_layer *layer)
{
    narrowing *self = copy->user;
    const bool looks_up = is_lookup(layer);
    array rows = {0};
    if (self->error || !(looks_up || is_product(layer) || frl_layer_op(layer) == FRL_OP_RECURRENT))
        return false;
    self->error = weight_rows(copy->source, layer, &rows);
    const bool suits = !self->error && rows.count >= LEAST_WEIGHTS &&
                       (!looks_up || (rows.rank == 2 && rows.dims[1] >= LEAST_TABLE_WIDTH));
    const narrow_weights *weights = suits ? narrowed(self, layer, &rows) : NULL;
    free(rows.data);
    if (!weights)
        return false;
    const size_t place = !looks_up;
    frl_tensor *operands[2] = {looks_up ? NULL : copy_of(copy, frl_layer_input(layer, 0))};
    operands[place] =
        widened(copy->graph, weights, self->block, frl_tensor_type(frl_layer_input(layer, place)));
    frl_layer *begun = copy_begin(copy, layer, place + 1, operands);
    if (frl_layer_op(layer) == FRL_OP_MATMUL)
        frl_layer_set_int(begun, FRL_ATTR_TRANSPOSE_B, 1);
    copy_end(copy, layer, begun);
    return true;
}

frl_error *narrow_model(const source_model *source, narrowing *self, frl_model **model)
{
    copier copy = {source, rewrite, .user = self};
    TRY(frl_graph_create(NULL, &copy.graph));
    copy_graph(&copy, source->graph);
    frl_error *error = copy_finish(&copy, model);
    if (!self->error)
        return error;
    frl_error_free(error);
    return self->error;
}

void narrowing_free(narrowing *self)
{
    for (size_t i = 0; i < self->count; i++) {
        free(self->items[i].matrix.values.data);
        free(self->items[i].matrix.scales.data);
        free(self->items[i].matrix.zero_points.data);
    }
    free(self->items);
}
