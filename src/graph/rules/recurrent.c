/* The recurrent layer's types and shapes. parts/unroll.c has its decomposition. */
#include "graph/rules/quantised.h"
#include "numerics/fixed_lstm.h"

/* Each operand's name in errors, and its type in the integer form. */
static const struct {
    const char *role;
    frl_type integer_type;
    bool needs_lstm;
} operands[] = {
    [FRL_RECURRENT_X] = {"the input's product", FRL_INT32},
    [FRL_RECURRENT_WEIGHTS] = {"the recurrent matrix", FRL_INT8},
    [FRL_RECURRENT_HIDDEN] = {"the hidden state", FRL_INT8},
    [FRL_RECURRENT_CELL] = {"the cell state", FRL_INT16, true},
    [FRL_RECURRENT_BIAS] = {"the bias", FRL_INT32},
    [FRL_RECURRENT_LENGTHS] = {"the list of lengths", FRL_INT32},
    [FRL_RECURRENT_PEEPHOLES] = {"the peephole vector", FRL_INT16, true},
    [FRL_RECURRENT_NORM] = {"the normalisation's scale", FRL_INT16, true},
    [FRL_RECURRENT_PROJECTION] = {"the projection", FRL_INT8, true},
    [FRL_RECURRENT_PROJECTION_BIAS] = {"the projection's bias", FRL_INT32, true},
};

static frl_gates gates_of(const frl_layer *layer)
{
    return frl_gates_of((frl_cell)frl_layer_int(layer, FRL_ATTR_CELL));
}

static bool is_integer(const frl_layer *layer)
{
    return !frl_type_is_float(frl_input(layer, FRL_RECURRENT_X)->type);
}

static bool check_operand_type(const frl_layer *layer, size_t index)
{
    const frl_tensor *operand = frl_input(layer, index);
    if (!operand)
        return true;
    const char *role = operands[index].role;
    if (operands[index].needs_lstm && !frl_is_lstm(gates_of(layer)))
        return frl_layer_fail(layer, "%s is given, but only an LSTM has one", role);
    frl_type type = is_integer(layer) || index == FRL_RECURRENT_LENGTHS
                        ? operands[index].integer_type
                        : frl_input(layer, FRL_RECURRENT_X)->type;
    if (operand->type != type)
        return frl_layer_fail(layer, "%s is %s but must be %s", role, frl_type_name(operand->type),
                              frl_type_name(type));
    bool is_state = index == FRL_RECURRENT_HIDDEN || index == FRL_RECURRENT_CELL;
    if (is_integer(layer) && is_state)
        return frl_is_per_tensor(operand) || frl_layer_fail(layer, "%s needs one scale", role);
    return !frl_is_quantised(operand) || frl_layer_fail(layer, "%s may not have a scale", role);
}

static bool check_integer_form(const frl_layer *layer)
{
    if (!frl_is_lstm(gates_of(layer)))
        return frl_layer_unsupported(layer, "only an LSTM has an integer form");
    if (frl_input(layer, FRL_RECURRENT_LENGTHS))
        return frl_layer_unsupported(layer, "an integer LSTM takes no lengths");
    if (frl_input(layer, FRL_RECURRENT_BIAS) && !frl_input(layer, FRL_RECURRENT_NORM))
        return frl_layer_unsupported(layer, "an integer LSTM takes a bias only if it normalises");
    float scale = frl_tensor_scale(frl_input(layer, FRL_RECURRENT_CELL), 0);
    int bits = scale > 0 ? -ilogbf(scale) : 0;
    if (bits < FRL_LEAST_CELL_BITS || bits > FRL_UNIT_BITS || scale != ldexpf(1, -bits) ||
        frl_tensor_zero_point(frl_input(layer, FRL_RECURRENT_CELL), 0))
        return frl_layer_unsupported(layer,
                                     "the cell state's scale is %g, but must be a power of two "
                                     "from 2^-15 to 2^-9, with zero point 0",
                                     scale);
    return frl_check_rescale(layer) &&
           frl_check_range(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_DOUBLE, FRL_ROUNDING_DOUBLE) &&
           frl_check_range(layer, FRL_ATTR_ZERO_POINT, INT8_MIN, INT8_MAX);
}

bool frl_recurrent_types(frl_layer *layer)
{
    if (frl_layer_bound(layer, FRL_ATTR_CELL))
        return frl_layer_fail(layer, "the kind of cell may not come from a tensor");
    if (!frl_check_range(layer, FRL_ATTR_CELL, FRL_CELL_PLAIN, FRL_CELL_LSTM_NO_FORGET))
        return false;
    bool is_lstm = frl_is_lstm(gates_of(layer));
    if (is_lstm && !frl_input(layer, FRL_RECURRENT_CELL))
        return frl_layer_fail(layer, "an LSTM needs a cell state");
    if (frl_input(layer, FRL_RECURRENT_PROJECTION_BIAS) &&
        !frl_input(layer, FRL_RECURRENT_PROJECTION))
        return frl_layer_fail(layer, "there is a projection's bias but no projection");
    for (size_t i = 0; i < layer->input_count; i++)
        if (!check_operand_type(layer, i))
            return false;
    if (is_integer(layer) && !check_integer_form(layer))
        return false;
    frl_layer_set_output_count(layer, is_lstm ? 3 : 2);
    for (size_t i = 0; i < layer->output_count; i++)
        frl_tensor_encode_like(layer->outputs[i],
                               frl_input(layer, i < 2 ? FRL_RECURRENT_HIDDEN : FRL_RECURRENT_CELL));
    return !frl_graph_failed(layer->graph);
}

/* ---- Resolving ---- */

static bool check_shape(const frl_layer *layer, frl_recurrent_input index, size_t rank,
                        const int64_t *dims)
{
    const frl_tensor *operand = frl_input(layer, index);
    if (!operand ||
        (operand->rank == (int)rank && !memcmp(operand->dims, dims, rank * sizeof *dims)))
        return true;
    return frl_layer_fail(layer, "%s is %s but must be %s", operands[index].role,
                          FRL_SHAPE_OF(operand), frl_shape_text_of((int)rank, dims).text);
}

static bool check_shapes(const frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, FRL_RECURRENT_X);
    const frl_tensor *projection = frl_input(layer, FRL_RECURRENT_PROJECTION);
    if (!frl_check_rank(layer, x, operands[FRL_RECURRENT_X].role, 3, 3) ||
        (projection && !frl_check_rank(layer, projection, "the projection", 2, 2)))
        return false;
    int64_t batch = x->dims[1];
    int64_t depth = x->dims[2];
    int64_t units = depth / gates_of(layer).count;
    int64_t width = projection ? projection->dims[0] : units;
    if (!units || !width || depth % gates_of(layer).count)
        return frl_layer_fail(layer,
                              "%d gates cannot share %" PRId64 " units and give %" PRId64 " values",
                              gates_of(layer).count, depth, width);
    return check_shape(layer, FRL_RECURRENT_WEIGHTS, FRL_INTS(depth, width)) &&
           check_shape(layer, FRL_RECURRENT_HIDDEN, FRL_INTS(batch, width)) &&
           check_shape(layer, FRL_RECURRENT_CELL, FRL_INTS(batch, units)) &&
           check_shape(layer, FRL_RECURRENT_BIAS, FRL_INTS(depth)) &&
           check_shape(layer, FRL_RECURRENT_LENGTHS, FRL_INTS(batch)) &&
           check_shape(layer, FRL_RECURRENT_PEEPHOLES, FRL_INTS(depth - units)) &&
           check_shape(layer, FRL_RECURRENT_NORM, FRL_INTS(depth)) &&
           check_shape(layer, FRL_RECURRENT_PROJECTION, FRL_INTS(width, units)) &&
           check_shape(layer, FRL_RECURRENT_PROJECTION_BIAS, FRL_INTS(width));
}

/* With no steps, or no sequences, the states pass through. */
bool frl_recurrent_expand(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *x = frl_input(layer, FRL_RECURRENT_X);
    frl_tensor *hidden = frl_input(layer, FRL_RECURRENT_HIDDEN);
    if (frl_tensor_count(x) || !check_shapes(layer))
        return false;
    results[0] =
        frl_make_with(FRL_OP_BROADCAST, hidden, FRL_ATTR_SHAPE, FRL_INTS(x->dims[0], 1, 1));
    results[1] = hidden;
    if (layer->output_count > 2)
        results[2] = frl_input(layer, FRL_RECURRENT_CELL);
    return results[0] != NULL;
}

/* Gives an unset list its defaults, and refuses a value that is NaN or below `least`. */
static bool resolve_floats(frl_layer *layer, frl_attr attr, size_t count, const double *defaults,
                           double least)
{
    size_t given = 0;
    const double *values = frl_layer_floats(layer, attr, &given);
    for (size_t i = 0; i < given; i++)
        if (!(values[i] >= least))
            return frl_layer_fail(layer, "%s may not hold %g", frl_attr_name(attr), values[i]);
    if (!given)
        frl_layer_set_floats(layer, attr, count, defaults);
    return frl_check_length(layer, attr, count) && !frl_graph_failed(layer->graph);
}

static const int64_t usual_activations[FRL_ACTIVATION_COUNT] = {
    FRL_ACTIVATION_SIGMOID, FRL_ACTIVATION_TANH, FRL_ACTIVATION_TANH};

static bool resolve_lists(frl_layer *layer)
{
    static const double no_factors[2 * FRL_ACTIVATION_COUNT] = {0};
    static const double no_limits[FRL_LIMIT_COUNT] = {INFINITY, INFINITY, INFINITY};
    if (!frl_list_of(layer, FRL_ATTR_ACTIVATIONS).count)
        frl_layer_set_ints(layer, FRL_ATTR_ACTIVATIONS, FRL_ACTIVATION_COUNT, usual_activations);
    return frl_check_length(layer, FRL_ATTR_ACTIVATIONS, FRL_ACTIVATION_COUNT) &&
           frl_check_range(layer, FRL_ATTR_ACTIVATIONS, FRL_ACTIVATION_SIGMOID,
                           FRL_ACTIVATION_SOFTPLUS) &&
           resolve_floats(layer, FRL_ATTR_FACTORS, FRL_COUNT_OF(no_factors), no_factors,
                          -INFINITY) &&
           resolve_floats(layer, FRL_ATTR_LIMITS, FRL_LIMIT_COUNT, no_limits, 0);
}

static bool resolve_arithmetic(frl_layer *layer)
{
    if (!is_integer(layer)) {
        frl_drop_rescale(layer);
        frl_layer_unset(layer, FRL_ATTR_ZERO_POINT);
        return true;
    }
    if (memcmp(frl_list_of(layer, FRL_ATTR_ACTIVATIONS).values, usual_activations,
               sizeof usual_activations) != 0 ||
        isfinite(frl_layer_floats(layer, FRL_ATTR_LIMITS, NULL)[FRL_LIMIT_SUMS]))
        return frl_layer_unsupported(
            layer, "an integer LSTM takes only the usual activations, and no limit on its sums");
    size_t count = 0;
    frl_layer_floats(layer, FRL_ATTR_SCALES, &count);
    if (count != FRL_SCALE_COUNT)
        return frl_layer_fail(layer, "scales has %zu values but needs %d", count, FRL_SCALE_COUNT);
    return frl_resolve_rescale(layer, &(frl_rescaling){FRL_ROUNDING_DOUBLE, FRL_SCALE_COUNT});
}

bool frl_recurrent_resolve(frl_layer *layer)
{
    if (!check_shapes(layer) || !resolve_lists(layer) || !resolve_arithmetic(layer))
        return false;
    frl_dims sequence = frl_dims_of(frl_input(layer, FRL_RECURRENT_X));
    sequence.dims[2] = frl_input(layer, FRL_RECURRENT_HIDDEN)->dims[1];
    for (size_t i = 1; i < layer->output_count; i++) {
        frl_dims state =
            frl_dims_of(frl_input(layer, i == 1 ? FRL_RECURRENT_HIDDEN : FRL_RECURRENT_CELL));
        if (!frl_give_shape(layer, i, &state))
            return false;
    }
    return frl_give_shape(layer, 0, &sequence);
}
