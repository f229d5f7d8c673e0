/* ONNX has no atan2, so both of PyTorch's exporters write it in pieces:
 *
 *     angle = atan(y / x)
 *     x < 0 ? (y > 0 ? angle + pi : angle - pi) : angle
 *
 * That is NaN at the origin, and -pi where y is +0 and x is negative, as in the first bin of any
 * spectrum. The model was trained with the real function, which this pass gives it back. */
#include <math.h>

#include "passes/passes.h"
#include "passes/rewrite.h"

/* Pi in float16 or bfloat16 is out by 9.7e-4. */
#define PI_TOLERANCE 1e-3

/* Some of the pieces may have been widened, and others not. */
static frl_tensor *before_casts(frl_tensor *x)
{
    for (const frl_layer *cast; (cast = frl_feeder(x, FRL_OP_CAST)); x = frl_input(cast, 0)) {
        if (!frl_type_is_short_float(frl_input(cast, 0)->type) || x->type != FRL_FLOAT32)
            break;
    }
    return x;
}

static const frl_layer *made_by(frl_tensor *x, frl_function function)
{
    const frl_layer *layer = frl_feeder(before_casts(x), 0);
    bool suits = layer && (layer->op == FRL_OP_UNARY || layer->op == FRL_OP_BINARY) &&
                 frl_function_of(layer) == function && !frl_is_clamped(layer);
    return suits ? layer : NULL;
}

/* Whether `result` is that function of `x` and a scalar near `value`. */
static bool is_made_of(frl_tensor *result, frl_function function, frl_tensor *x, double value)
{
    const frl_layer *layer = made_by(result, function);
    double scalar;
    return layer && before_casts(frl_input(layer, 0)) == before_casts(x) &&
           frl_constant_scalar(frl_input(layer, 1), &scalar) &&
           fabs(scalar - value) <= (value != 0 ? PI_TOLERANCE : 0);
}

static bool compares_with_zero(frl_tensor *condition, frl_function function, frl_tensor *x)
{
    if (!condition->is_constant || !x->is_constant)
        return is_made_of(condition, function, x, 0);
    /* The comparison has been folded. */
    const void *values = frl_constant_values(condition);
    const void *wanted = frl_constant_values(frl_make_binary_by(function, x, 0));
    return values && wanted && frl_tensor_count(condition) == frl_tensor_count(x) &&
           !memcmp(values, wanted, frl_tensor_bytes(condition));
}

static void include_pieces(const frl_layer *select)
{
    frl_edit_include(select);
    for (size_t i = 0; i < select->input_count; i++) {
        const frl_layer *piece = frl_feeder(frl_input(select, i), 0);
        if (piece)
            frl_edit_include(piece);
    }
}

static bool restore(frl_layer *layer)
{
    const frl_tensor *output = layer->outputs[0];
    frl_tensor *angle = frl_input(layer, 2);
    const frl_layer *atan = made_by(angle, FRL_FN_ATAN);
    const frl_layer *slope = atan ? made_by(frl_input(atan, 0), FRL_FN_DIV) : NULL;
    const frl_layer *behind = frl_feeder(before_casts(frl_input(layer, 1)), FRL_OP_SELECT);
    if (!slope || !behind)
        return false;
    frl_tensor *y = frl_input(slope, 0);
    frl_tensor *x = frl_input(slope, 1);
    frl_tensor *is_above = frl_input(behind, 0);
    if (!compares_with_zero(frl_input(layer, 0), FRL_FN_LESS, x) ||
        !(compares_with_zero(is_above, FRL_FN_GREATER, y) ||
          compares_with_zero(is_above, FRL_FN_GREATER_EQUAL, y)) ||
        !is_made_of(frl_input(behind, 1), FRL_FN_ADD, angle, M_PI) ||
        !is_made_of(frl_input(behind, 2), FRL_FN_SUB, angle, M_PI))
        return false;

    frl_edit_at(layer);
    frl_edit_include(slope);
    include_pieces(layer);
    include_pieces(behind);
    /* Whoever writes y >= 0 wants +pi for -0 too. */
    if (!compares_with_zero(is_above, FRL_FN_GREATER, y))
        y = frl_make_binary_by(FRL_FN_ADD, y, 0);
    frl_tensor *whole = frl_make_cast(frl_make_binary(FRL_FN_ATAN2, y, x), output->type);
    return frl_replace(layer, frl_reshape_as(whole, output));
}

/* Whether the pairs along the last axis were made by padding real values with zeros. */
static bool is_real(const frl_tensor *x)
{
    const int last = x->rank - 1;
    const frl_layer *layer = frl_feeder(x, 0);
    if (layer && layer->op == FRL_OP_SLICE)
        return frl_layer_ints(layer, FRL_ATTR_STEPS, NULL)[last] == 1 &&
               frl_input(layer, 0)->dims[last] == 2 && is_real(frl_input(layer, 0));
    if (!layer || layer->op != FRL_OP_PAD || frl_input(layer, 1) ||
        frl_layer_int(layer, FRL_ATTR_BORDER) != FRL_BORDER_CONSTANT ||
        frl_layer_ints(layer, FRL_ATTR_PADS, NULL)[last])
        return false;
    return frl_input(layer, 0)->dims[last] == 1 || is_real(frl_input(layer, 0));
}

/* The first and middle bins of a real signal's spectrum are real. PyTorch gives them an imaginary
 * part of +0, where a complex transform leaves noise whose sign would choose between pi and -pi. */
static void clear_real_bins(frl_layer *fourier)
{
    frl_tensor *y = fourier->outputs[0];
    int axis = (int)frl_layer_int(fourier, FRL_ATTR_AXIS);
    int64_t length = y->dims[axis];
    int64_t dims[FRL_MAX_RANK] = {length, 1, 1, 1, 1, 1, 1, 1};
    dims[y->rank - 1 - axis] = 2;
    bool *is_zero = frl_graph_allocate(y->graph, (size_t)length, 2 * sizeof *is_zero);
    if (!is_zero || !frl_tensor_count(y))
        return;
    is_zero[1] = true;
    is_zero[length % 2 ? 1 : length + 1] = true;
    frl_edit_at(fourier);
    frl_tensor *mask = frl_graph_add_constant(y->graph, FRL_BOOL, y->rank - axis, dims, is_zero);
    frl_tensor *noisy = frl_layer_end(frl_begin_with(fourier, frl_input(fourier, 0)));
    frl_replace(fourier, frl_make_select(mask, frl_make_scalar(y->graph, y->type, 0), noisy));
}

void frl_restore_atan2(frl_graph *graph)
{
    if (frl_graph_failed(graph))
        return;
    bool has_atan2 = false;
    FRL_EACH_LAYER (layer, graph) {
        has_atan2 |= (layer->op == FRL_OP_SELECT && restore(layer)) ||
                     (layer->op == FRL_OP_BINARY && frl_function_of(layer) == FRL_FN_ATAN2);
    }
    FRL_EACH_LAYER (layer, graph) {
        if (has_atan2 && layer->op == FRL_OP_FOURIER && is_real(frl_input(layer, 0)))
            clear_real_bins(layer);
    }
    graph->cursor = NULL;
    if (has_atan2)
        frl_remove_dead(graph);
}
