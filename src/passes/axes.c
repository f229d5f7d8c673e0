#include "passes/axes.h"

size_t frl_permuted_inputs(const frl_layer *layer)
{
    if (layer->output_count != 1 || !frl_input(layer, 0) || frl_working_rank(layer) < 2 ||
        frl_has_axis_scales(layer) || !frl_tensor_count(layer->outputs[0]))
        return 0;
    switch (layer->op) {
    case FRL_OP_CONCAT:
    case FRL_OP_NORMALISE:
        return layer->input_count;
    case FRL_OP_GATHER:
        return frl_input(layer, 1)->rank <= 1 && !frl_layer_int(layer, FRL_ATTR_BATCH_DIMS);
    case FRL_OP_RESIZE: /* Integers are interpolated in an order that decides their last bit. */
        return frl_type_is_float(layer->outputs[0]->type) ||
               frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_NEAREST;
    case FRL_OP_ARG_REDUCE:
    case FRL_OP_CUMULATE:
    case FRL_OP_PAD:
    case FRL_OP_REDUCE:
    case FRL_OP_SLICE:
    case FRL_OP_SOFTMAX:
    case FRL_OP_TABLE:
        return 1;
    default:
        return frl_is_elementwise(layer) ? layer->input_count : 0;
    }
}

int frl_working_rank(const frl_layer *layer)
{
    return layer->op == FRL_OP_BINARY || layer->op == FRL_OP_SELECT ? layer->outputs[0]->rank
                                                                    : frl_input(layer, 0)->rank;
}

/* A bit for each axis in AXES, or else for AXIS. */
static unsigned named_axes(const frl_layer *layer)
{
    size_t count;
    const int64_t *axes = frl_layer_ints(layer, FRL_ATTR_AXES, &count);
    if (!count && layer->op != FRL_OP_REDUCE)
        axes = frl_layer_ints(layer, FRL_ATTR_AXIS, &count);
    unsigned mask = 0;
    for (size_t i = 0; i < count; i++)
        mask |= 1U << axes[i];
    return mask;
}

bool frl_slows(const frl_layer *layer, const frl_permutation *permutation)
{
    int last = permutation->rank - 1;
    int64_t new_last = permutation->axes[last];
    const int64_t *from = frl_input(layer, 0)->dims;
    const int64_t *to = layer->outputs[0]->dims;
    if (layer->op == FRL_OP_RESIZE)
        return from[last] == to[last] && from[new_last] != to[new_last];
    if (layer->op != FRL_OP_SOFTMAX && layer->op != FRL_OP_NORMALISE)
        return false;
    return named_axes(layer) == 1U << last && new_last != last;
}

frl_permutation frl_output_permutation(const frl_layer *layer, const frl_permutation *permutation)
{
    int rank = layer->outputs[0]->rank;
    if (rank == permutation->rank)
        return *permutation;
    unsigned kept = ~named_axes(layer);
    frl_permutation result = {0};
    for (int i = 0; i < permutation->rank && result.rank < rank; i++) {
        unsigned bit = 1U << permutation->axes[i];
        if (kept & bit)
            result.axes[result.rank++] = __builtin_popcount(kept & (bit - 1));
    }
    return result;
}

static frl_tensor *permute_operand(frl_tensor *x, const frl_permutation *permutation)
{
    if (!x)
        return NULL;
    int missing = permutation->rank - x->rank;
    int64_t dims[FRL_MAX_RANK];
    for (int i = 0; i < permutation->rank; i++)
        dims[i] = i < missing ? 1 : x->dims[i - missing];
    if (missing && frl_tensor_count(x) == 1)
        return x;
    if ((!missing && !x->is_constant) || frl_reorders(permutation, dims))
        return frl_permute(frl_make_reshape(x, (size_t)permutation->rank, dims), permutation);

    int64_t permuted[FRL_MAX_RANK];
    for (int i = 0; i < permutation->rank; i++)
        permuted[i] = dims[permutation->axes[i]];
    return frl_make_reshape(x, (size_t)permutation->rank, permuted);
}

/* Attributes with one value, or one run of values after another, for each axis. */
static void permute_lists(frl_layer *layer, const frl_layer *from,
                          const frl_permutation *permutation)
{
    static const frl_attr lists[] = {FRL_ATTR_STARTS, FRL_ATTR_ENDS,    FRL_ATTR_STEPS,
                                     FRL_ATTR_PADS,   FRL_ATTR_FACTORS, FRL_ATTR_SIZES,
                                     FRL_ATTR_REGION};
    size_t rank = (size_t)permutation->rank;
    for (size_t i = 0; i < FRL_COUNT_OF(lists); i++) {
        if (!frl_layer_has(from, lists[i]))
            continue;
        bool is_real = lists[i] == FRL_ATTR_FACTORS || lists[i] == FRL_ATTR_REGION;
        size_t count;
        const double *reals = is_real ? frl_layer_floats(from, lists[i], &count) : NULL;
        const int64_t *ints = is_real ? NULL : frl_layer_ints(from, lists[i], &count);
        if (count != rank && count != 2 * rank)
            continue;
        double new_reals[2 * FRL_MAX_RANK];
        int64_t new_ints[2 * FRL_MAX_RANK];
        for (size_t j = 0; j < count; j++) {
            size_t source = j - j % rank + (size_t)permutation->axes[j % rank];
            new_reals[j] = reals ? reals[source] : 0;
            new_ints[j] = ints ? ints[source] : 0;
        }
        if (is_real)
            frl_layer_set_floats(layer, lists[i], count, new_reals);
        else
            frl_layer_set_ints(layer, lists[i], count, new_ints);
    }
}

static void permute_named_axes(frl_layer *layer, const frl_layer *from,
                               const frl_permutation *permutation)
{
    unsigned mask = named_axes(from);
    int64_t axes[FRL_MAX_RANK];
    size_t count = 0;
    for (int i = 0; i < permutation->rank; i++) {
        if (mask >> permutation->axes[i] & 1)
            axes[count++] = i;
    }
    if (count)
        frl_layer_set_ints(
            layer, frl_layer_has(from, FRL_ATTR_AXES) ? FRL_ATTR_AXES : FRL_ATTR_AXIS, count, axes);
}

frl_tensor *frl_permute_layer(const frl_layer *layer, const frl_permutation *permutation)
{
    frl_tensor **inputs =
        (frl_tensor **)frl_graph_allocate(layer->graph, layer->input_count, sizeof *inputs);
    if (!inputs)
        return NULL;
    size_t permuted = frl_permuted_inputs(layer);
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_tensor *input = frl_input(layer, i);
        inputs[i] = i < permuted ? permute_operand(input, permutation) : input;
    }
    frl_layer *result = frl_layer_begin_like(layer, layer->input_count, inputs);
    permute_lists(result, layer, permutation);
    permute_named_axes(result, layer, permutation);
    return frl_layer_end(result);
}
