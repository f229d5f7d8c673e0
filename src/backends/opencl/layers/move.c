/* Layers that move values along fixed strides. */
#include "backends/opencl/kernel.h"

/* Where a tensor's elements are taken from or put. */
typedef struct side {
    frl_cl_pattern pattern;
    int64_t start;
} side;

static side own_side(const frl_tensor *tensor)
{
    return (side){frl_cl_broadcast(tensor, tensor, 0)};
}

static void launch_move(frl_cl_builder *builder, const frl_tensor *x, side from, side to,
                        size_t count)
{
    frl_cl_operand_as(builder, "X", x, frl_cl_bits_of(x));
    frl_cl_operand_as(builder, "Y", frl_layer_output(builder->layer, 0), frl_cl_bits_of(x));
    frl_cl_set_pattern(builder, "X", from.pattern);
    frl_cl_set_pattern(builder, "Y", to.pattern);
    frl_cl_size(builder, "X_START", from.start);
    frl_cl_size(builder, "Y_START", to.start);
    frl_cl_launch_over(builder, "move", frl_cl_move_source, count, 1);
}

void frl_cl_copy_whole(frl_cl_builder *builder, const frl_tensor *x)
{
    launch_move(builder, x, own_side(x), own_side(frl_layer_output(builder->layer, 0)),
                frl_tensor_count(x));
}

static void describe_concat(frl_cl_builder *builder)
{
    const frl_tensor *y = frl_layer_output(builder->layer, 0);
    const int64_t *strides = frl_tensor_strides(y);
    const int64_t along = frl_layer_int(builder->layer, FRL_ATTR_AXIS);
    int64_t start = 0;
    for (size_t i = 0; i < frl_layer_input_count(builder->layer); i++) {
        const frl_tensor *x = frl_layer_input(builder->layer, i);
        side to = {.start = start};
        for (int axis = 0; axis < frl_tensor_rank(y); axis++)
            frl_cl_add_axis(&to.pattern, frl_tensor_dims(x)[axis], strides[axis]);
        launch_move(builder, x, own_side(x), to, frl_tensor_count(x));
        start += frl_tensor_dims(x)[along] * strides[along];
    }
}

static side source_of(const frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_op op = frl_layer_op(layer);
    if (op == FRL_OP_BROADCAST)
        return (side){frl_cl_broadcast(x, y, 0)};
    if (op != FRL_OP_TRANSPOSE && op != FRL_OP_SLICE)
        return own_side(x);

    const int64_t *strides = frl_tensor_strides(x);
    const int64_t *permutation = frl_layer_ints(layer, FRL_ATTR_PERMUTATION, NULL);
    const int64_t *starts = frl_layer_ints(layer, FRL_ATTR_STARTS, NULL);
    const int64_t *steps = frl_layer_ints(layer, FRL_ATTR_STEPS, NULL);
    side from = {0};
    for (int axis = 0; axis < frl_tensor_rank(y); axis++) {
        frl_cl_add_axis(&from.pattern, frl_tensor_dims(y)[axis],
                        op == FRL_OP_SLICE ? strides[axis] * steps[axis]
                                           : strides[permutation[axis]]);
        from.start += op == FRL_OP_SLICE ? starts[axis] * strides[axis] : 0;
    }
    return from;
}

static void describe_move(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (frl_layer_op(layer) == FRL_OP_CONCAT)
        describe_concat(builder);
    else
        launch_move(builder, frl_layer_input(layer, 0), source_of(layer), own_side(y),
                    frl_tensor_count(y));
}

const frl_cl_op frl_cl_move_op = {describe_move, .only_moves = true,
                                  .input_layout = FRL_LAYOUT_STRIDED};
