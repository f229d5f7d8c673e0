/* Convolutions and matrix products: sums of an input times weights, plus a bias. */
#include "graph/edit.h"
#include "graph/rules/quantised.h"
#include "graph/rules/window.h"

static bool is_integer(const frl_tensor *tensor)
{
    return frl_type_is_integer(tensor->type);
}

static bool gives_exact_sum(const frl_layer *layer)
{
    const frl_tensor *y = layer->outputs[0];
    return is_integer(y) && !frl_is_quantised(y) && frl_type_size(y->type) >= 4;
}

static bool is_all_integer(const frl_layer *layer)
{
    const frl_tensor *bias = frl_input(layer, 2);
    return is_integer(frl_input(layer, 0)) && is_integer(frl_input(layer, 1)) &&
           (!bias || is_integer(bias)) && !frl_type_is_float(layer->outputs[0]->type);
}

bool frl_weighted_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *bias = frl_input(layer, 2);
    frl_tensor *y = layer->outputs[0];
    if (!frl_check_rescale(layer) || !frl_check_dynamic(layer))
        return false;
    if (!is_all_integer(layer))
        return frl_float_types(layer);
    if (y->type == FRL_TYPE_UNKNOWN)
        y->type = frl_is_quantised(y) || frl_type_size(x->type) >= 4 ? x->type : FRL_INT32;
    if (bias && frl_type_size(bias->type) < 4)
        return frl_layer_fail(layer, "the bias is %s but an integer sum takes int32 or int64",
                              frl_type_name(bias->type));
    return frl_check_domain(layer, y, "the output", FRL_ON_NUMBERS);
}

bool frl_conv_types(frl_layer *layer)
{
    return frl_check_window(layer) && frl_check_range(layer, FRL_ATTR_GROUPS, 1, INT32_MAX) &&
           frl_weighted_types(layer);
}

/* Files give the bias any shape of the right size. Passes and backends only see a list. */
static bool flatten_bias(frl_layer *layer)
{
    frl_tensor *bias = frl_input(layer, 2);
    if (bias && bias->rank != 1)
        frl_use_set(&layer->inputs[2],
                    frl_make_reshape(bias, FRL_INTS((int64_t)frl_tensor_count(bias))));
    return !frl_graph_failed(layer->graph);
}

/* Integer arithmetic needs one scale for each whole sum. Without that it goes through float32. */
static bool expand_mixed(frl_layer *layer, int channel_axis, frl_tensor **results)
{
    if (!is_all_integer(layer))
        return frl_dynamic_expand(layer, results) || frl_float_expand(layer, results);
    const frl_tensor *weights = frl_input(layer, 1);
    if (!frl_is_per_axis(frl_input(layer, 0)) && !frl_is_per_axis(layer->outputs[0]) &&
        (!frl_is_per_axis(weights) || weights->quantisation.axis == channel_axis))
        return false;
    if (!frl_is_quantised(layer->outputs[0]))
        return frl_layer_unsupported(layer, "an integer sum takes per-axis scales only along the "
                                            "weights' output channels");
    return frl_through_float(layer, results);
}

static frl_ratio derive_ratio(const frl_layer *layer, size_t channel)
{
    float input = frl_scale_of(frl_input(layer, 0), 0);
    float weight = frl_scale_of(frl_input(layer, 1), channel);
    float output = frl_scale_of(layer->outputs[0], 0);
    float product = input * weight;
    return (frl_ratio){product / output, frl_multiplier_of((double)input * weight / output)};
}

/* Only an exact multiplier meets ties. One that is a unit too large takes them away from zero. */
static frl_ratio derive_ratio_ties_away(const frl_layer *layer, size_t channel)
{
    frl_ratio ratio = derive_ratio(layer, channel);
    double exact = (double)frl_scale_of(frl_input(layer, 0), 0) *
                   frl_scale_of(frl_input(layer, 1), channel) / frl_scale_of(layer->outputs[0], 0);
    if (ldexp(exact, ratio.fixed.shift) == ratio.fixed.multiplier &&
        ratio.fixed.multiplier % 2 == 0)
        ratio.fixed.multiplier++;
    return ratio;
}

/* The bias, and the rescaling if there is any. */
static bool resolve_epilogue(frl_layer *layer, int64_t channels)
{
    const frl_tensor *weights = frl_input(layer, 1);
    const frl_tensor *bias = frl_input(layer, 2);
    if (bias && (int64_t)frl_tensor_count(bias) != channels)
        return frl_layer_fail(layer,
                              "the bias has %zu values but the output has %" PRId64 " channels",
                              frl_tensor_count(bias), channels);
    if (!frl_check_scale_axis(layer, weights))
        return false;
    if (!is_all_integer(layer) || gives_exact_sum(layer)) {
        frl_drop_rescale(layer);
        return true;
    }
    bool wide = frl_type_size(frl_input(layer, 0)->type) > 1 && (!bias || bias->type == FRL_INT64);
    const frl_resolver *resolver = layer->graph->builder->resolver;
    bool once = frl_layer_int(layer, FRL_ATTR_ROUNDING) == FRL_ROUNDING_ONCE;
    if (once)
        frl_layer_unset(layer, FRL_ATTR_ROUNDING);
    frl_rounding fixed = wide || once ? FRL_ROUNDING_SINGLE : FRL_ROUNDING_DOUBLE;
    frl_rescaling rescaling = {
        .rounding = resolver && resolver->fixed_rounding ? fixed : FRL_ROUNDING_FLOAT,
        .channels = (size_t)channels,
        .per_channel = frl_is_per_axis(weights),
        .short_multipliers = wide,
        .derive = once ? derive_ratio_ties_away : derive_ratio,
    };
    return frl_resolve_rescale(layer, &rescaling);
}

/* ---- Convolutions ---- */

bool frl_conv_expand(frl_layer *layer, frl_tensor **results)
{
    return expand_mixed(layer, 0, results) ||
           (flatten_bias(layer) && frl_window_expand(layer, results));
}

static bool resolve_groups(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *filter = frl_input(layer, 1);
    int64_t channels = x->dims[x->rank - 1];
    int64_t depth = filter->dims[x->rank - 1];
    int64_t groups = frl_layer_int(layer, FRL_ATTR_GROUPS);
    if (!groups)
        groups = depth && channels >= depth && channels % depth == 0 ? channels / depth : 1;
    if (groups == 1 && channels != depth)
        return frl_layer_fail(
            layer, "the filter has %" PRId64 " input channels but the input has %" PRId64, depth,
            channels);
    if (channels % groups || channels / groups != depth)
        return frl_layer_fail(layer,
                              "the filter has %" PRId64 " groups of %" PRId64
                              " input channels but the input has %" PRId64,
                              groups, depth, channels);
    if (filter->dims[0] % groups)
        return frl_layer_fail(layer,
                              "the filter has %" PRId64 " output channels, which %" PRId64
                              " groups cannot share",
                              filter->dims[0], groups);
    frl_layer_set_int(layer, FRL_ATTR_GROUPS, groups);
    return true;
}

bool frl_conv_resolve(frl_layer *layer)
{
    const frl_tensor *filter = frl_input(layer, 1);
    return resolve_groups(layer) && frl_window_resolve(layer, filter->dims + 1, filter->dims[0]) &&
           resolve_epilogue(layer, filter->dims[0]);
}

/* ---- Matrix products ---- */

/* A vector is a matrix of one row on the left, or of one column on the right. */
static frl_tensor *with_matrices(frl_layer *layer)
{
    frl_tensor *a = frl_input(layer, 0);
    frl_tensor *b = frl_input(layer, 1);
    frl_tensor *inputs[3] = {a, b, frl_input(layer, 2)};
    int64_t added[2] = {0};
    size_t count = 0;
    if (a->rank == 1) {
        inputs[0] = frl_make_reshape(a, FRL_INTS(1, a->dims[0]));
        added[count++] = -2;
    }
    if (b->rank == 1) {
        inputs[1] = frl_make_reshape(b, FRL_INTS(b->dims[0], 1));
        added[count++] = -1;
    }
    frl_layer *inner = frl_begin_again(layer, inputs);
    if (!inner)
        return NULL;
    if (a->rank == 1)
        frl_layer_unset(inner, FRL_ATTR_TRANSPOSE_A);
    if (b->rank == 1)
        frl_layer_unset(inner, FRL_ATTR_TRANSPOSE_B);
    frl_tensor *product = frl_end_like(inner, layer->outputs[0]);
    return frl_make_with(FRL_OP_SQUEEZE, product, FRL_ATTR_AXES, count, added);
}

bool frl_matmul_expand(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *a = frl_input(layer, 0);
    const frl_tensor *b = frl_input(layer, 1);
    if (!frl_check_rank(layer, a, "the left operand", 1, FRL_MAX_RANK) ||
        !frl_check_rank(layer, b, "the right operand", 1, FRL_MAX_RANK))
        return false;
    int columns = b->rank - 1 - (frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) != 0);
    if (expand_mixed(layer, b->rank > 1 ? columns : -1, results))
        return true;
    return flatten_bias(layer) && (a->rank == 1 || b->rank == 1) &&
           frl_expand_to(results, with_matrices(layer));
}

bool frl_matmul_resolve(frl_layer *layer)
{
    frl_dims a = frl_dims_of(frl_input(layer, 0));
    frl_dims b = frl_dims_of(frl_input(layer, 1));
    bool transpose_a = frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A);
    bool transpose_b = frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B);
    int64_t rows = a.dims[a.rank - 2 + transpose_a];
    int64_t depth = a.dims[a.rank - 1 - transpose_a];
    int64_t columns = b.dims[b.rank - 1 - transpose_b];
    if (depth != b.dims[b.rank - 2 + transpose_b])
        return frl_layer_fail(
            layer, "the left operand (%s) has depth %" PRId64 " but the right (%s) has %" PRId64,
            FRL_SHAPE_OF(&a), depth, FRL_SHAPE_OF(&b), b.dims[b.rank - 2 + transpose_b]);
    a.rank -= 2;
    b.rank -= 2;
    if (!frl_broadcast_dims(layer, &a, &b))
        return false;
    a.dims[a.rank++] = rows;
    a.dims[a.rank++] = columns;
    return frl_give_shape(layer, 0, &a) && resolve_epilogue(layer, columns);
}

/* A left operand that is read transposed can be transposed first. */
bool frl_matmul_decompose(frl_layer *layer, frl_tensor **results)
{
    if (frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) || !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A))
        return frl_dynamic_decompose(layer, results);
    frl_tensor *a = frl_input(layer, 0);
    int64_t order[FRL_MAX_RANK];
    for (int axis = 0; axis < a->rank; axis++)
        order[axis] = axis < a->rank - 2 ? axis : 2 * a->rank - 3 - axis;
    frl_tensor *inputs[] = {frl_make_transpose(a, (size_t)a->rank, order), frl_input(layer, 1),
                            frl_input(layer, 2)};
    frl_layer *plain = frl_begin_again(layer, inputs);
    if (!plain)
        return false;
    frl_layer_unset(plain, FRL_ATTR_TRANSPOSE_A);
    return frl_expand_to(results, frl_end_like(plain, layer->outputs[0]));
}
