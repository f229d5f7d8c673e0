/* Layers that take or make indices. */
#include "cases.h"

/* Valid along an axis of this size, and sometimes counted from its end. */
static operand pick_indices(maker *m, int64_t size)
{
    int64_t least = one_in(m, 2) ? -size : 0;
    return index_operand(m, least, size - 1);
}

static void append_axes(operand *target, const operand *source, int first, int end)
{
    for (int axis = first; axis < end; axis++)
        target->dims[target->rank++] = source->dims[axis];
}

static frl_layer *begin_indexed(maker *m, frl_op op, operand *x, operand *indices, operand *updates)
{
    frl_tensor *operands[3] = {add_input(m, x)};
    operands[1] = add_input_or_constant(m, indices);
    operands[2] = updates ? add_input_or_constant(m, updates) : NULL;
    return frl_layer_begin(m->graph, op, updates ? 3 : 2, operands);
}

void make_gather(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    int axis = (int)pick(m, 0, x.rank - 1);
    int batch = one_in(m, 3) ? (int)pick(m, 0, axis) : 0;
    operand indices = pick_indices(m, x.dims[axis]);
    append_axes(&indices, &x, 0, batch);
    for (int64_t more = pick(m, 0, 2); more > 0; more--)
        indices.dims[indices.rank++] = pick(m, 1, 5);
    frl_layer *layer = begin_indexed(m, FRL_OP_GATHER, &x, &indices, NULL);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    frl_layer_set_int(layer, FRL_ATTR_BATCH_DIMS, batch);
    finish(m, layer);
}

/* Rows of coordinates along some of the axes that follow the batch. */
static operand pick_coordinates(maker *m, const operand *x, int batch)
{
    int depth = (int)pick(m, 1, x->rank - batch);
    int64_t shortest = x->dims[batch];
    for (int axis = batch; axis < batch + depth; axis++)
        shortest = x->dims[axis] < shortest ? x->dims[axis] : shortest;
    operand indices = pick_indices(m, shortest);
    append_axes(&indices, x, 0, batch);
    indices.dims[indices.rank++] = pick(m, 1, 5);
    indices.dims[indices.rank++] = depth;
    return indices;
}

void make_gather_nd(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    int batch = x.rank > 1 && one_in(m, 3);
    operand indices = pick_coordinates(m, &x, batch);
    frl_layer *layer = begin_indexed(m, FRL_OP_GATHER_ND, &x, &indices, NULL);
    frl_layer_set_int(layer, FRL_ATTR_BATCH_DIMS, batch);
    finish(m, layer);
}

static operand pick_element_indices(maker *m, const operand *x, int axis)
{
    operand indices = pick_indices(m, x->dims[axis]);
    append_axes(&indices, x, 0, x->rank);
    indices.dims[axis] = pick(m, 1, 5);
    return indices;
}

void make_gather_elements(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    int axis = (int)pick(m, 0, x.rank - 1);
    operand indices = pick_element_indices(m, &x, axis);
    frl_layer *layer = begin_indexed(m, FRL_OP_GATHER_ELEMENTS, &x, &indices, NULL);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    finish(m, layer);
}

static frl_layer *begin_scatter(maker *m, frl_op op, operand *x, operand *indices, operand *updates)
{
    static const frl_function functions[] = {0,          FRL_FN_ADD, FRL_FN_SUB,
                                             FRL_FN_MUL, FRL_FN_MIN, FRL_FN_MAX};
    frl_function function = x->type == FRL_BOOL ? 0 : TURN_FROM(m, functions);
    if (function)
        x->scale = updates->scale = 0;
    if (function == FRL_FN_MUL && frl_type_is_float(x->type))
        set_range(updates, -2, 2);
    frl_layer *layer = begin_indexed(m, op, x, indices, updates);
    if (function)
        frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    return layer;
}

void make_scatter_nd(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    operand indices = pick_coordinates(m, &x, 0);
    operand updates = x;
    updates.rank = 0;
    append_axes(&updates, &indices, 0, 1);
    append_axes(&updates, &x, (int)indices.dims[1], x.rank);
    finish(m, begin_scatter(m, FRL_OP_SCATTER_ND, &x, &indices, &updates));
}

void make_scatter_elements(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    int axis = (int)pick(m, 0, x.rank - 1);
    operand indices = pick_element_indices(m, &x, axis);
    operand updates = x;
    updates.dims[axis] = indices.dims[axis];
    frl_layer *layer = begin_scatter(m, FRL_OP_SCATTER_ELEMENTS, &x, &indices, &updates);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    finish(m, layer);
}

void make_check(maker *m)
{
    operand x = pick_operand(m, 0, 3);
    const double limits[] = {-3, 100};
    set_range(&x, limits[0], limits[1]);
    frl_layer *layer = begin_on(m, FRL_OP_CHECK, &x);
    frl_layer_set_floats(layer, FRL_ATTR_LIMITS, COUNT_OF(limits), limits);
    finish(m, layer);
}

void make_non_zero(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    x.scale = 0;
    set_range(&x, 0, 1);
    finish(m, begin_on(m, FRL_OP_NON_ZERO, &x));
}

static frl_tensor *add_fractions(maker *m, operand x)
{
    set_range(&x, 0, 1);
    return add_input(m, &x);
}

static void pick_suppression(maker *m, frl_layer *layer)
{
    frl_layer_set_int(layer, FRL_ATTR_COUNT, pick(m, 1, 8));
    frl_layer_set_float(layer, FRL_ATTR_OVERLAP, 0.11 + 0.2 * (double)pick(m, 0, 3));
    frl_layer_set_float(layer, FRL_ATTR_THRESHOLD, 0.01 + 0.3 * (double)pick(m, 0, 2));
}

void make_suppress(maker *m)
{
    int64_t batch = pick(m, 1, 2);
    int64_t boxes = pick_size(m, 45);
    int64_t classes = pick(m, 1, 3);
    frl_tensor *operands[2] = {add_fractions(m, (operand){m->type, 3, {batch, boxes, 4}})};
    operands[1] = add_fractions(m, (operand){m->type, 3, {batch, classes, boxes}});
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_SUPPRESS, 2, operands);
    pick_suppression(m, layer);
    if (one_in(m, 4))
        frl_layer_set_float(layer, FRL_ATTR_BETA, 0.5);
    finish(m, layer);
}

void make_detect(maker *m)
{
    int64_t boxes = pick_size(m, 45);
    int64_t classes = pick(m, 1, 4);
    int64_t scores = classes + pick(m, 0, 1);
    operand anchors = {m->type, 2, {boxes, 4}};
    set_range(&anchors, 0.2, 0.8);
    frl_tensor *operands[3] = {add_input(m, &(operand){m->type, 3, {1, boxes, 4}})};
    operands[1] = add_fractions(m, (operand){m->type, 3, {1, boxes, scores}});
    operands[2] = add_constant(m, &anchors);
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_DETECT, 3, operands);
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, 4, (double[]){10, 10, 5, 5});
    frl_layer_set_int(layer, FRL_ATTR_CLASSES, classes);
    pick_suppression(m, layer);
    if (one_in(m, 2))
        frl_layer_set_int(layer, FRL_ATTR_COUNT_PER_CLASS, pick(m, 1, 5));
    else
        frl_layer_set_int(layer, FRL_ATTR_CLASSES_PER_BOX, pick(m, 1, classes));
    finish(m, layer);
}
