/* Operators that only move values. */
#include "formats/tosa/raise/raise.h"

static frl_tensor *concatenate(const tosa_raiser *self, const tosa_op *op, const frl_tensor *first)
{
    frl_tensor **parts = frl_graph_allocate(self->graph, op->inputs.count, sizeof(void *));
    if (!parts)
        return NULL;
    for (size_t i = 0; i < op->inputs.count; i++)
        parts[i] = frl_make_bitcast(frl_tosa_stored(self, op, i), first);
    return frl_make_concat(op->attributes.axis, op->inputs.count, parts);
}

static frl_tensor *pad(const tosa_raiser *self, const tosa_op *op, frl_tensor *x)
{
    const tosa_value *padding = frl_tosa_input(op, 1);
    int64_t pairs[2 * FRL_MAX_RANK] = {0};
    for (size_t i = 0; i < frl_tosa_count(padding); i++)
        pairs[i] = frl_tosa_int(padding, i);
    frl_tensor *value = frl_make_bitcast(frl_tosa_stored(self, op, 2), x);
    frl_layer *layer = frl_layer_begin(self->graph, FRL_OP_PAD, FRL_TENSORS(x, value));
    frl_tosa_set_pads(layer, frl_tosa_count(padding) / 2, pairs);
    return frl_layer_end(layer);
}

static frl_tensor *reverse(const tosa_op *op, frl_tensor *x)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_int(layer, FRL_ATTR_AXES, op->attributes.axis);
    frl_layer_set_int(layer, FRL_ATTR_STEPS, -1);
    return frl_layer_end(layer);
}

static frl_tensor *slice(const tosa_op *op, frl_tensor *x)
{
    const tosa_shape *sizes = &frl_tosa_output(op)->shape;
    int64_t starts[FRL_MAX_RANK] = {0};
    int64_t ends[FRL_MAX_RANK] = {0};
    for (int axis = 0; axis < sizes->rank; axis++) {
        starts[axis] = frl_tosa_int(frl_tosa_input(op, 1), (size_t)axis);
        ends[axis] = starts[axis] + sizes->dims[axis];
    }
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_ints(layer, FRL_ATTR_STARTS, (size_t)sizes->rank, starts);
    frl_layer_set_ints(layer, FRL_ATTR_ENDS, (size_t)sizes->rank, ends);
    return frl_layer_end(layer);
}

static frl_tensor *gather(const tosa_raiser *self, const tosa_op *op, frl_tensor *x)
{
    frl_layer *layer =
        frl_layer_begin(self->graph, FRL_OP_GATHER, FRL_TENSORS(x, frl_tosa_plain(self, op, 1)));
    frl_layer_set_int(layer, FRL_ATTR_AXIS, 1);
    frl_layer_set_int(layer, FRL_ATTR_BATCH_DIMS, 1);
    return frl_layer_end(layer);
}

static frl_tensor *scatter(const tosa_raiser *self, const tosa_op *op, frl_tensor *x)
{
    const int64_t *dims = frl_tosa_input(op, 2)->shape.dims;
    frl_tensor *rows = frl_make_reshape(frl_tosa_plain(self, op, 1), FRL_INTS(dims[0], dims[1], 1));
    frl_tensor *indices = frl_make_with(FRL_OP_BROADCAST, rows, FRL_ATTR_SHAPE, 3, dims);
    frl_tensor *updates = frl_make_bitcast(frl_tosa_stored(self, op, 2), x);
    frl_layer *layer =
        frl_layer_begin(self->graph, FRL_OP_SCATTER_ELEMENTS, FRL_TENSORS(x, indices, updates));
    frl_layer_set_int(layer, FRL_ATTR_AXIS, 1);
    return frl_layer_end(layer);
}

frl_tensor *frl_tosa_raise_movement(const tosa_raiser *self, const tosa_op *op)
{
    const tosa_shape *shape = &frl_tosa_output(op)->shape;
    frl_tensor *x = frl_tosa_stored(self, op, 0);
    switch (op->code) {
    case TOSA_CONCAT:
        return concatenate(self, op, x);
    case TOSA_PAD:
        return pad(self, op, x);
    case TOSA_REVERSE:
        return reverse(op, x);
    case TOSA_SLICE:
        return slice(op, x);
    case TOSA_TILE:
        return frl_make_bound(FRL_OP_TILE, x, FRL_ATTR_REPEATS, frl_tosa_plain(self, op, 1));
    case TOSA_TRANSPOSE:
        return frl_make_transpose(x, (size_t)shape->rank, op->attributes.permutation.values);
    case TOSA_GATHER:
        return gather(self, op, x);
    case TOSA_SCATTER:
        return scatter(self, op, x);
    default:
        return frl_make_reshape(x, (size_t)shape->rank, shape->dims);
    }
}
