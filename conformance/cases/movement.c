/* Layers that move values without computing on them. */
#include "cases.h"

void make_copy(maker *m)
{
    operand x = pick_operand(m, 0, 5);
    finish(m, begin_on(m, FRL_OP_COPY, &x));
}

void make_bitcast(maker *m)
{
    static const frl_type by_size[] = {
        [1] = FRL_INT8, [2] = FRL_UINT16, [4] = FRL_UINT32, [8] = FRL_UINT64};
    operand x = pick_operand(m, 0, 4);
    frl_layer *layer = begin_on(m, FRL_OP_BITCAST, &x);
    set_result(layer, &(operand){x.type == FRL_INT8 ? FRL_UINT8 : by_size[frl_type_size(x.type)]});
    finish(m, layer);
}

void make_reshape(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    frl_layer *layer = begin_on(m, FRL_OP_RESHAPE, &x);
    int64_t shape[] = {1, x.dims[pick(m, 0, x.rank - 1)], -1};
    size_t skipped = x.rank == 2 ? 0 : (size_t)pick(m, 0, 1);
    frl_layer_set_ints(layer, FRL_ATTR_SHAPE, COUNT_OF(shape) - skipped, shape + skipped);
    finish(m, layer);
}

void make_transpose(maker *m)
{
    operand x = pick_operand(m, 2, 5);
    int64_t order[FRL_MAX_RANK] = {0};
    for (int axis = 1; axis < x.rank; axis++) {
        int64_t place = pick(m, 0, axis);
        order[axis] = order[place];
        order[place] = axis;
    }
    frl_layer *layer = begin_on(m, FRL_OP_TRANSPOSE, &x);
    frl_layer_set_ints(layer, FRL_ATTR_PERMUTATION, (size_t)x.rank, order);
    finish(m, layer);
}

void make_slice(maker *m)
{
    static const int64_t strides[] = {1, 1, 1, 2, -1, 3, -2};
    operand x = pick_operand(m, 1, 4);
    int64_t starts[FRL_MAX_RANK];
    int64_t ends[FRL_MAX_RANK];
    int64_t steps[FRL_MAX_RANK];
    for (int axis = 0; axis < x.rank; axis++) {
        int64_t size = x.dims[axis];
        int64_t first = pick(m, 0, size - 1);
        int64_t last = size - 1 - pick(m, 0, size - 1 - first);
        steps[axis] = PICK_FROM(m, strides);
        starts[axis] = steps[axis] > 0 ? first : last;
        ends[axis] = steps[axis] > 0 ? last + 1 : first - 1 - size;
    }
    frl_layer *layer = begin_on(m, FRL_OP_SLICE, &x);
    frl_layer_set_ints(layer, FRL_ATTR_STARTS, (size_t)x.rank, starts);
    frl_layer_set_ints(layer, FRL_ATTR_ENDS, (size_t)x.rank, ends);
    frl_layer_set_ints(layer, FRL_ATTR_STEPS, (size_t)x.rank, steps);
    finish(m, layer);
}

void make_concat(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    int axis = x.rank - 1 - (int)pick(m, 0, x.rank - 1);
    frl_tensor *parts[4] = {add_input(m, &x)};
    size_t count = (size_t)pick(m, 2, COUNT_OF(parts));
    for (size_t i = 1; i < count; i++) {
        operand part = x;
        part.dims[axis] = one_in(m, 10) ? 0 : pick_size(m, axis == x.rank - 1 ? 33 : 4);
        if (x.scale != 0 && one_in(m, 4))
            quantise(m, &part, 0);
        parts[i] = add_input_or_constant(m, &part);
    }
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_CONCAT, count, parts);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    set_result(layer, &x);
    finish(m, layer);
}

void make_pad(maker *m)
{
    size_t turn = pick_turn(m, 8);
    frl_border border = turn < 4 ? FRL_BORDER_CONSTANT : (frl_border)(turn - 3);
    operand x = pick_operand(m, 1, 4);
    operand value = x;
    value.rank = 0;
    frl_tensor *operands[2] = {add_input(m, &x)};
    if (border == FRL_BORDER_CONSTANT && one_in(m, 2))
        operands[1] = add_input_or_constant(m, &value);
    int64_t pads[2 * FRL_MAX_RANK];
    for (int i = 0; i < 2 * x.rank; i++) {
        int64_t room = x.dims[i % x.rank] - (border == FRL_BORDER_REFLECT);
        pads[i] = pick(m, 0, border == FRL_BORDER_CONSTANT || room > 2 ? 2 : room);
    }
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_PAD, 2, operands);
    frl_layer_set_ints(layer, FRL_ATTR_PADS, 2 * (size_t)x.rank, pads);
    frl_layer_set_int(layer, FRL_ATTR_BORDER, border);
    finish(m, layer);
}

void make_broadcast(maker *m)
{
    operand y = pick_operand(m, 1, 5);
    operand x = y;
    narrow_for_broadcast(m, &x);
    frl_layer *layer = begin_on(m, FRL_OP_BROADCAST, &x);
    frl_layer_set_ints(layer, FRL_ATTR_SHAPE, (size_t)y.rank, y.dims);
    finish(m, layer);
}
