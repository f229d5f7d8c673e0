#include "graph/compressed.h"

#include "graph/compose.h"
#include "graph/constant.h"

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
        };
    return true;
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
