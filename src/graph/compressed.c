#include "graph/compressed.h"

#include "graph/compose.h"
#include "graph/constant.h"
#include "numerics/elements.h"

frl_tensor *frl_make_compressed(const frl_compressed *matrix, frl_type type)
{
    frl_layer *layer =
        frl_layer_begin(matrix->values ? matrix->values->graph : NULL, FRL_OP_DEQUANTISE_BLOCKS,
                        FRL_TENSORS(matrix->values, matrix->scales, matrix->zero_points));
    frl_layer_set_int(layer, FRL_ATTR_BITS, matrix->bits);
    frl_layer_set_int(layer, FRL_ATTR_BLOCK, matrix->block);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, matrix->depth);
    if (matrix->allows_int8_input)
        frl_layer_set_int(layer, FRL_ATTR_INT8_INPUT, 1);
    frl_tensor_set_type(frl_layer_result(layer, 0), type);
    return frl_layer_end(layer);
}

/* Widening a float16 model puts a cast after each of its constants. */
static bool keeps_values(const frl_layer *layer)
{
    const frl_tensor *y = layer->outputs[0];
    if (layer->op == FRL_OP_CAST)
        return y->type == FRL_FLOAT32 && frl_type_is_short_float(frl_input(layer, 0)->type);
    return frl_layer_relabels(layer) && frl_input(layer, 0)->type == y->type;
}

bool frl_is_compressed(const frl_tensor *tensor, frl_compressed *matrix)
{
    const frl_layer *recipe = tensor && tensor->is_constant ? tensor->recipe : NULL;
    while (recipe && keeps_values(recipe))
        recipe = frl_input(recipe, 0)->recipe;
    if (!recipe || recipe->op != FRL_OP_DEQUANTISE_BLOCKS || tensor->is_costly ||
        !frl_same_shape(tensor, recipe->outputs[0]))
        return false;
    if (matrix)
        *matrix = (frl_compressed){
            .values = frl_input(recipe, 0),
            .scales = frl_input(recipe, 1),
            .zero_points = frl_input(recipe, 2),
            .bits = frl_layer_int(recipe, FRL_ATTR_BITS),
            .block = frl_layer_int(recipe, FRL_ATTR_BLOCK),
            .depth = tensor->dims[1],
            .allows_int8_input = frl_layer_int(recipe, FRL_ATTR_INT8_INPUT),
            .type = recipe->outputs[0]->type,
        };
    return true;
}

bool frl_gathers_compressed(const frl_layer *layer)
{
    if (layer->op != FRL_OP_GATHER || !frl_is_compressed(frl_input(layer, 0), NULL))
        return false;
    const int64_t axis = frl_layer_int(layer, FRL_ATTR_AXIS);
    return (axis == 0 || axis == -2) && !frl_layer_int(layer, FRL_ATTR_BATCH_DIMS);
}

bool frl_tensor_blocks(const frl_tensor *constant, frl_blocks *blocks)
{
    frl_compressed matrix;
    if (!frl_is_compressed(constant, &matrix))
        return false;
    *blocks = (frl_blocks){sizeof *blocks,          (int)matrix.bits, matrix.block,
                           matrix.values,           matrix.scales,    matrix.zero_points,
                           matrix.allows_int8_input};
    return true;
}

/* ---- From a file's fields ---- */

static frl_layer *begin_repack(const frl_fields *fields)
{
    frl_layer *layer = frl_begin_on(FRL_OP_REPACK, fields->bytes);
    frl_layer_set_int(layer, FRL_ATTR_BITS, fields->bits);
    frl_layer_set_ints(layer, FRL_ATTR_SHAPE, FRL_INTS(fields->rows, fields->columns));
    return layer;
}

frl_tensor *frl_make_unpacked(const frl_fields *fields)
{
    return frl_layer_end(begin_repack(fields));
}

bool frl_is_fields(frl_tensor *x, frl_fields *fields)
{
    if (!x || (x->type != FRL_INT8 && x->type != FRL_UINT8))
        return false;
    const frl_layer *maker = x->is_constant ? x->recipe : x->producer;
    while (maker && maker->op == FRL_OP_BITCAST && frl_input(maker, 0)->type == x->type)
        maker = frl_input(maker, 0)->recipe;
    size_t rank = 0;
    const int64_t *shape =
        maker && maker->op == FRL_OP_REPACK ? frl_layer_ints(maker, FRL_ATTR_SHAPE, &rank) : NULL;
    if (rank == 2 && !frl_layer_int(maker, FRL_ATTR_COUNT) &&
        !frl_layer_int(maker, FRL_ATTR_TRANSPOSE_A)) {
        *fields = (frl_fields){frl_graph_adopt(x->graph, frl_input(maker, 0)),
                               frl_layer_int(maker, FRL_ATTR_BITS), shape[0], shape[1]};
        return fields->bytes != NULL;
    }
    *fields = (frl_fields){x, 8, x->dims[0], x->dims[1]};
    return x->is_constant && x->rank == 2 && frl_tensor_count(x);
}

frl_tensor *frl_make_repacked(const frl_fields *fields, bool transposes, int64_t block)
{
    const int64_t length = transposes ? fields->rows : fields->columns;
    frl_layer *layer = begin_repack(fields);
    if (transposes)
        frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_A, 1);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, ((length - 1) / block + 1) * block);
    return frl_layer_end(layer);
}

/* A column with an item for each row, from a list that may have only one. */
static frl_tensor *for_each_row(frl_graph *graph, frl_type type, size_t count, const void *items,
                                int64_t rows)
{
    frl_tensor *column = frl_graph_add_constant(graph, type, FRL_INTS((int64_t)count, 1), items);
    return count > 1 ? column
                     : frl_make_with(FRL_OP_BROADCAST, column, FRL_ATTR_SHAPE, FRL_INTS(rows, 1));
}

/* NULL if they are all the default. They are fields if they fit. */
static frl_tensor *zero_points_by_row(const frl_fields *fields, const frl_quantisation *scales,
                                      int64_t rows)
{
    frl_graph *graph = fields->bytes->graph;
    const int64_t middle = INT64_C(1) << (fields->bits - 1);
    const int64_t rise = fields->bytes->type == FRL_INT8 ? middle : 0;
    bool are_default = true;
    frl_type type = FRL_UINT8;
    for (size_t i = 0; i < scales->count; i++) {
        const int64_t zero = scales->zero_points[i] + rise;
        are_default &= zero == middle;
        type = zero < 0 || zero >= 2 * middle ? FRL_FLOAT32 : type;
    }
    void *zeros =
        are_default ? NULL : frl_graph_allocate(graph, scales->count, frl_type_size(type));
    for (size_t i = 0; zeros && i < scales->count; i++)
        frl_store_float(zeros, type, i, (double)(scales->zero_points[i] + rise));
    return zeros ? for_each_row(graph, type, scales->count, zeros, rows) : NULL;
}

frl_tensor *frl_make_compressed_by_row(const frl_fields *fields, bool transposes,
                                       const frl_quantisation *scales, bool allows_int8_input)
{
    if (!fields->bytes)
        return NULL;
    const int64_t rows = transposes ? fields->columns : fields->rows;
    const int64_t depth = transposes ? fields->rows : fields->columns;
    frl_compressed matrix = {.bits = fields->bits,
                             .block = depth,
                             .depth = depth,
                             .allows_int8_input = allows_int8_input};
    matrix.values = frl_make_repacked(fields, transposes, depth);
    matrix.scales =
        for_each_row(fields->bytes->graph, FRL_FLOAT32, scales->count, scales->scales, rows);
    matrix.zero_points = zero_points_by_row(fields, scales, rows);
    return frl_make_compressed(&matrix, FRL_FLOAT32);
}
