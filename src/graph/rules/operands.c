#include "graph/rules/operands.h"

#include <math.h>

#include "graph/rules/quantised.h"

/* ---- Types ---- */

static frl_domain domain_of(const frl_tensor *tensor)
{
    if (frl_is_quantised(tensor) || frl_type_is_float(tensor->type))
        return FRL_ON_FLOATS;
    return tensor->type == FRL_BOOL ? FRL_ON_BOOL : FRL_ON_INTEGERS;
}

static const char *quantised_word(const frl_tensor *tensor)
{
    return frl_is_quantised(tensor) ? "quantised " : "";
}

bool frl_check_domain(const frl_layer *layer, const frl_tensor *tensor, const char *role,
                      frl_domain domain)
{
    static const char *const names[] = {
        [FRL_ON_FLOATS] = "floats or quantised values",
        [FRL_ON_INTEGERS] = "plain integers",
        [FRL_ON_BOOL] = "bool",
        [FRL_ON_NUMBERS] = "numbers",
        [FRL_ON_BITS] = "plain integers or bool",
    };
    if (!tensor || domain_of(tensor) & domain)
        return true;
    const char *function = frl_function_name(frl_function_of(layer));
    return frl_layer_fail(layer, "%s is %s%s but %s takes %s", role, quantised_word(tensor),
                          frl_type_name(tensor->type), function ? function : frl_op_name(layer->op),
                          names[domain]);
}

bool frl_check_function(const frl_layer *layer, const frl_function *allowed)
{
    int64_t function = frl_layer_int(layer, FRL_ATTR_FUNCTION);
    const frl_function_row *row = frl_function_row_of(function);
    if (!row && !function)
        return frl_layer_fail(layer, "%s needs a function", frl_op_name(layer->op));
    if (!row)
        return frl_layer_fail(layer, "there is no function %" PRId64, function);
    while (*allowed && *allowed != function)
        allowed++;
    if (!*allowed)
        return frl_layer_fail(layer, "%s is not a function of %s", row->name,
                              frl_op_name(layer->op));
    return frl_check_domain(layer, frl_input(layer, 0), "the input", row->domain);
}

bool frl_check_none_omitted(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->input_count; i++)
        if (!frl_input(layer, i))
            return frl_layer_fail(layer, "input %zu is missing", i);
    return true;
}

bool frl_check_pair_alike(const frl_layer *layer, size_t first, size_t second)
{
    const frl_tensor *a = frl_input(layer, first);
    const frl_tensor *b = frl_input(layer, second);
    bool quantised = frl_is_quantised(a) || frl_is_quantised(b);
    return (quantised ? domain_of(a) == domain_of(b) : a->type == b->type) ||
           frl_layer_fail(layer, "input %zu is %s%s but input %zu is %s%s", first,
                          quantised_word(a), frl_type_name(a->type), second, quantised_word(b),
                          frl_type_name(b->type));
}

bool frl_check_alike(const frl_layer *layer, size_t first)
{
    for (size_t i = first + 1; i < layer->input_count; i++) {
        if (frl_input(layer, i) && !frl_check_pair_alike(layer, first, i))
            return false;
    }
    return true;
}

static bool fail_output_type(const frl_layer *layer, const frl_tensor *y, frl_type type)
{
    return frl_layer_fail(layer, "the output is %s%s but %s gives %s", quantised_word(y),
                          frl_type_name(y->type), frl_op_name(layer->op), frl_type_name(type));
}

bool frl_give_type(frl_layer *layer, size_t output, frl_type type)
{
    frl_tensor *y = layer->outputs[output];
    if (y->type == FRL_TYPE_UNKNOWN)
        y->type = type;
    return (y->type == type && !frl_is_quantised(y)) || fail_output_type(layer, y, type);
}

bool frl_give_type_of(frl_layer *layer, const frl_tensor *x)
{
    frl_tensor *y = layer->outputs[0];
    if (y->type == FRL_TYPE_UNKNOWN)
        y->type = frl_is_per_axis(x) && !frl_is_quantised(y) ? FRL_FLOAT32 : x->type;
    if (y->type == x->type && !frl_is_quantised(y) && !frl_is_per_axis(x))
        frl_tensor_encode_like(y, x);
    if (frl_any_quantised(layer) ? domain_of(x) == domain_of(y) : x->type == y->type)
        return true;
    if (frl_is_quantised(x))
        return frl_layer_fail(layer, "the input is quantised but the %s output has no scale",
                              frl_type_name(y->type));
    return fail_output_type(layer, y, x->type);
}

bool frl_pass_encoding(frl_layer *layer, size_t output)
{
    const frl_tensor *x = frl_input(layer, 0);
    frl_tensor *y = layer->outputs[output];
    if (y->type != FRL_TYPE_UNKNOWN && y->type != x->type)
        return fail_output_type(layer, y, x->type);
    /* Per-axis scales only find their place once the shapes are known, so they are not compared. */
    if (frl_is_per_tensor(y) && !frl_is_per_axis(x) && !frl_same_quantisation(x, y))
        return frl_layer_fail(layer,
                              "the output has scale %g and zero point %d but the input has %g and "
                              "%d, and %s only moves values",
                              frl_tensor_scale(y, 0), (int)frl_tensor_zero_point(y, 0),
                              frl_tensor_scale(x, 0), (int)frl_tensor_zero_point(x, 0),
                              frl_op_name(layer->op));
    frl_tensor_encode_like(y, x);
    return true;
}

bool frl_move_types(frl_layer *layer)
{
    for (size_t i = 0; i < layer->output_count; i++)
        if (!frl_pass_encoding(layer, i))
            return false;
    return true;
}

bool frl_float_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    return frl_check_domain(layer, x, "the input", FRL_ON_FLOATS) && frl_check_alike(layer, 0) &&
           frl_give_type_of(layer, x);
}

/* ---- Attributes ---- */

frl_list frl_list_of(const frl_layer *layer, frl_attr attr)
{
    frl_list list = {0};
    list.values = frl_layer_ints(layer, attr, &list.count);
    return list;
}

bool frl_check_range(const frl_layer *layer, frl_attr attr, int64_t least, int64_t most)
{
    frl_list list = frl_list_of(layer, attr);
    for (size_t i = 0; i < list.count; i++) {
        int64_t value = list.values[i];
        if (value < least || value > most)
            return frl_layer_fail(layer, "%s holds %" PRId64 " but the %s is %" PRId64,
                                  frl_attr_name(attr), value, value < least ? "least" : "most",
                                  value < least ? least : most);
    }
    return true;
}

bool frl_check_clamp(const frl_layer *layer)
{
    if (isnan(frl_layer_float(layer, FRL_ATTR_MIN)) || isnan(frl_layer_float(layer, FRL_ATTR_MAX)))
        return frl_layer_fail(layer, "min and max may not be NaN");
    return true;
}

bool frl_check_length(const frl_layer *layer, frl_attr attr, size_t expected)
{
    size_t count = 0;
    if (frl_attr_row_of(attr)->kind == FRL_KIND_FLOATS)
        frl_layer_floats(layer, attr, &count);
    else
        frl_layer_ints(layer, attr, &count);
    return count == 0 || count == expected ||
           frl_layer_fail(layer, "%s has %zu values but needs %zu", frl_attr_name(attr), count,
                          expected);
}

bool frl_read_list(const frl_layer *layer, frl_attr attr, int count, int64_t fallback,
                   int64_t *values)
{
    frl_list list = frl_list_of(layer, attr);
    if (list.count != 1 && !frl_check_length(layer, attr, (size_t)count))
        return false;
    for (int i = 0; i < count; i++)
        values[i] = list.count ? list.values[list.count > 1 ? i : 0] : fallback;
    return true;
}

bool frl_read_axis(const frl_layer *layer, int64_t given, int rank, int *axis)
{
    *axis = 0;
    if (given < -rank || given >= rank)
        return frl_layer_fail(layer, "there is no axis %" PRId64 " at rank %d", given, rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return true;
}

bool frl_resolve_axis(frl_layer *layer, int rank, int *axis)
{
    if (!frl_read_axis(layer, frl_layer_int(layer, FRL_ATTR_AXIS), rank, axis))
        return false;
    frl_layer_set_int(layer, FRL_ATTR_AXIS, *axis);
    return true;
}

bool frl_read_axes(const frl_layer *layer, frl_attr attr, int rank, size_t fallback, frl_axes *axes)
{
    frl_list list = frl_list_of(layer, attr);
    bool seen[FRL_MAX_RANK] = {0};
    *axes = (frl_axes){0};
    for (size_t i = 0; i < (list.count ? list.count : fallback); i++) {
        int axis;
        if (!frl_read_axis(layer, list.count ? list.values[i] : (int64_t)i, rank, &axis))
            return false;
        if (seen[axis])
            return frl_layer_fail(layer, "%s names axis %d twice", frl_attr_name(attr), axis);
        seen[axis] = true;
        axes->items[axes->count++] = axis;
    }
    return true;
}

bool frl_resolve_axis_set(frl_layer *layer, int rank, int first, bool *chosen)
{
    frl_list list = frl_list_of(layer, FRL_ATTR_AXES);
    for (int axis = 0; axis < rank; axis++)
        chosen[axis] = !list.count && axis >= first;
    for (size_t i = 0; i < list.count; i++) {
        int axis;
        if (!frl_read_axis(layer, list.values[i], rank, &axis))
            return false;
        chosen[axis] = true;
    }
    int64_t sorted[FRL_MAX_RANK] = {0};
    size_t count = 0;
    for (int axis = 0; axis < rank; axis++)
        if (chosen[axis])
            sorted[count++] = axis;
    frl_layer_set_ints(layer, FRL_ATTR_AXES, count, sorted);
    return true;
}

/* ---- Shapes ---- */

frl_dims frl_dims_of(const frl_tensor *tensor)
{
    frl_dims shape = {0};
    frl_append_dims(&shape, tensor, 0, tensor->rank);
    return shape;
}

void frl_append_dims(frl_dims *shape, const frl_tensor *tensor, int first, int end)
{
    for (int axis = first; axis < end; axis++)
        shape->dims[shape->rank++] = tensor->dims[axis];
}

int64_t frl_count_between(const frl_tensor *tensor, int first, int end)
{
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        count *= tensor->dims[axis];
    return count;
}

bool frl_check_rank(const frl_layer *layer, const frl_tensor *tensor, const char *role, int least,
                    int most)
{
    if (tensor->rank >= least && tensor->rank <= most)
        return true;
    const char *bound = tensor->rank < least ? "at least " : "at most ";
    return frl_layer_fail(layer, "%s has rank %d (%s) but needs %s%d", role, tensor->rank,
                          FRL_SHAPE_OF(tensor), least == most ? "" : bound,
                          tensor->rank < least ? least : most);
}

bool frl_broadcast_dims(const frl_layer *layer, frl_dims *shape, const frl_dims *other)
{
    frl_dims joint = {.rank = FRL_MAX(shape->rank, other->rank)};
    for (int back = 1; back <= joint.rank; back++) {
        int64_t a = back <= shape->rank ? shape->dims[shape->rank - back] : 1;
        int64_t b = back <= other->rank ? other->dims[other->rank - back] : 1;
        if (a != b && a != 1 && b != 1)
            return frl_layer_fail(layer, "%s and %s do not broadcast", FRL_SHAPE_OF(shape),
                                  FRL_SHAPE_OF(other));
        joint.dims[joint.rank - back] = a == 1 ? b : a;
    }
    *shape = joint;
    return true;
}

bool frl_check_broadcasts(const frl_layer *layer, const frl_tensor *operand, const char *role,
                          const char *whose, const frl_dims *shape)
{
    bool fits = !operand || operand->rank <= shape->rank;
    for (int back = 1; operand && fits && back <= operand->rank; back++) {
        int64_t size = operand->dims[operand->rank - back];
        fits = size == 1 || size == shape->dims[shape->rank - back];
    }
    return fits || frl_layer_fail(layer, "%s is %s, which does not broadcast to %s %s", role,
                                  FRL_SHAPE_OF(operand), whose, FRL_SHAPE_OF(shape));
}

bool frl_check_scale_axis(const frl_layer *layer, const frl_tensor *tensor)
{
    const frl_quantisation *scales = &tensor->quantisation;
    if (scales->count <= 1 || (scales->axis >= 0 && scales->axis < tensor->rank &&
                               tensor->dims[scales->axis] == (int64_t)scales->count))
        return true;
    return frl_layer_fail(layer, "there are %zu scales along axis %d but the shape is %s",
                          scales->count, scales->axis, FRL_SHAPE_OF(tensor));
}

bool frl_give_shape(frl_layer *layer, size_t output, const frl_dims *shape)
{
    if (shape->rank > FRL_MAX_RANK)
        return frl_layer_unsupported(layer, "the output would have rank %d but the most is %d",
                                     shape->rank, FRL_MAX_RANK);
    frl_tensor_set_shape(layer->outputs[output], shape->rank, shape->dims);
    return !frl_graph_failed(layer->graph) && frl_check_scale_axis(layer, layer->outputs[output]);
}

bool frl_give_input_shape(frl_layer *layer)
{
    frl_dims shape = frl_dims_of(frl_input(layer, 0));
    return frl_give_shape(layer, 0, &shape);
}

bool frl_fail_overflow(const frl_layer *layer, frl_attr attr)
{
    return frl_layer_fail(layer, "%s makes a size too large to count", frl_attr_name(attr));
}

/* ---- Expanding ---- */

frl_layer *frl_begin_again(const frl_layer *layer, frl_tensor *const *inputs)
{
    frl_layer *again = frl_layer_begin(layer->graph, layer->op, layer->input_count, inputs);
    if (again)
        frl_layer_copy_attributes(again, layer);
    return frl_graph_failed(layer->graph) ? NULL : again;
}

frl_tensor *frl_reshape_to(frl_tensor *x, const frl_dims *shape)
{
    return frl_make_reshape(x, (size_t)shape->rank, shape->dims);
}

bool frl_expand_to(frl_tensor **results, frl_tensor *result)
{
    results[0] = result;
    return result != NULL;
}
