#include "quantise/source.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "quantise/copy.h"

bool is_product(const frl_layer *layer)
{
    const frl_op op = frl_layer_op(layer);
    return op == FRL_OP_CONV || op == FRL_OP_TRANSPOSE_CONV || op == FRL_OP_MATMUL;
}

bool is_real(const frl_tensor *tensor)
{
    return tensor && frl_type_is_float(frl_tensor_type(tensor)) &&
           frl_tensor_type(tensor) != FRL_FLOAT64;
}

bool is_fixed(const source_model *source, const frl_tensor *tensor)
{
    return frl_tensor_is_constant(tensor) ||
           map_get(&source->fixed_layers, frl_tensor_producer(tensor));
}

static bool reads_only_fixed(const source_model *source, const frl_layer *layer)
{
    for (size_t i = 0; i < frl_layer_input_count(layer); i++) {
        if (frl_layer_input(layer, i) && !is_fixed(source, frl_layer_input(layer, i)))
            return false;
    }
    for (frl_attr attr = 1; frl_attr_name(attr); attr++) {
        if (frl_layer_bound(layer, attr) && !is_fixed(source, frl_layer_bound(layer, attr)))
            return false;
    }
    return frl_layer_op(layer) != FRL_OP_CUSTOM;
}

/* Follows first inputs back, since dequantising may come before moves, or after a cast. */
static bool has_integer_weights(const source_model *source, const frl_layer *product)
{
    for (const frl_tensor *at = frl_layer_input(product, 1); at && is_fixed(source, at);) {
        if (frl_type_size(frl_tensor_type(at)) == 1)
            return true;
        at = frl_tensor_producer(at) ? frl_layer_input(frl_tensor_producer(at), 0) : NULL;
    }
    return false;
}

static void survey(source_model *source, const frl_graph *graph)
{
    if (!graph)
        return;
    for (const frl_layer *layer = frl_graph_first_layer(graph); layer;
         layer = frl_layer_next(layer)) {
        if (reads_only_fixed(source, layer))
            map_put(&source->fixed_layers, layer, source);
        source->is_quantised |= is_product(layer) && has_integer_weights(source, layer);
        survey(source, frl_layer_graph(layer, FRL_ATTR_BODY));
        survey(source, frl_layer_graph(layer, FRL_ATTR_ELSE));
    }
}

static void take_piece(void *user, const char *piece, size_t length)
{
    contents *file = user;
    if (file->bytes)
        memcpy(file->bytes + file->size, piece, length);
    file->size += length;
}

frl_error *saved_size(const frl_model *model, size_t *bytes)
{
    contents counted = {0};
    TRY(frl_model_write(model, take_piece, &counted));
    *bytes = counted.size;
    return NULL;
}

/* A file's weights may be misaligned, but a saved model's are not. */
frl_error *source_open(const session *opened, source_model *source)
{
    *source = (source_model){0};
    size_t bytes = 0;
    TRY(saved_size(opened->model, &bytes));
    source->saved.bytes = allocate(bytes, 1);
    TRY(frl_model_write(opened->model, take_piece, &source->saved));
    TRY(frl_model_open_memory(source->saved.bytes, bytes, NULL, &source->model));
    source->graph = frl_model_graph(source->model, session_signature(opened));
    survey(source, source->graph);
    return NULL;
}

void source_free(source_model *source)
{
    map_free(&source->fixed_layers);
    frl_model_free(source->model);
    free(source->saved.bytes);
}

static frl_error *widen(const frl_tensor *tensor, array *values)
{
    *values = (array){FRL_FLOAT32, frl_tensor_rank(tensor)};
    memcpy(values->dims, frl_tensor_dims(tensor), (size_t)values->rank * sizeof(int64_t));
    TRY(array_allocate(values));
    const void *data = frl_tensor_data(tensor);
    if (frl_tensor_type(tensor) == FRL_FLOAT32 && values->count)
        memcpy(values->data, data, array_bytes(values));
    for (size_t i = 0; frl_tensor_type(tensor) != FRL_FLOAT32 && i < values->count; i++)
        ((float *)values->data)[i] = (float)frl_load_float(data, frl_tensor_type(tensor), i);
    return NULL;
}

frl_error *fixed_values(const source_model *source, const frl_tensor *tensor, array *values)
{
    if (frl_tensor_is_constant(tensor) && frl_tensor_data(tensor))
        return widen(tensor, values);
    copier copy = {source};
    frl_model *model = NULL;
    frl_runner *runner = NULL;
    TRY(frl_graph_create(NULL, &copy.graph));
    frl_graph_add_output(copy.graph, "values", copy_of(&copy, tensor));
    frl_error *error = copy_finish(&copy, &model);
    error = error ? error : runner_for(model, NULL, &runner);
    error = error ? error : frl_runner_run(runner);
    error = error ? error : widen(frl_runner_output(runner, 0), values);
    frl_runner_free(runner);
    frl_model_free(model);
    return error;
}

static void transpose(array *matrix)
{
    enum {
        BAND = 16
    };
    const size_t rows = (size_t)matrix->dims[0];
    const size_t columns = (size_t)matrix->dims[1];
    const float *from = matrix->data;
    float *to = allocate(matrix->count, sizeof *to);
    for (size_t top = 0; top < rows; top += BAND)
        for (size_t column = 0; column < columns; column++)
            for (size_t row = top; row < rows && row < top + BAND; row++)
                to[column * rows + row] = from[row * columns + column];
    free(matrix->data);
    *matrix = (array){FRL_FLOAT32, 2, {(int64_t)columns, (int64_t)rows}, matrix->count, to};
}

frl_error *weight_rows(const source_model *source, const frl_layer *layer, array *rows)
{
    const bool is_matmul = frl_layer_op(layer) == FRL_OP_MATMUL;
    const frl_tensor *weights = frl_layer_input(layer, frl_layer_op(layer) != FRL_OP_GATHER);
    *rows = (array){0};
    if (!is_real(weights) || !is_fixed(source, weights))
        return NULL;
    TRY(fixed_values(source, weights, rows));
    bool suits = rows->count && (is_matmul ? rows->rank == 2 : rows->rank >= 2);
    for (size_t i = 0; i < rows->count; i++)
        suits &= isfinite(((const float *)rows->data)[i]) != 0;
    if (!suits) {
        free(rows->data);
        *rows = (array){0};
    } else if (is_matmul && !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B)) {
        transpose(rows);
    }
    return NULL;
}

phrase layer_phrase(const frl_layer *layer)
{
    phrase said = {"a layer"};
    if (frl_layer_origin_count(layer))
        snprintf(said.text, sizeof said.text, "layer %zu '%.140s' (%.24s)",
                 frl_layer_origin_index(layer, 0), frl_layer_origin_name(layer, 0),
                 frl_layer_origin_operator(layer, 0));
    return said;
}
