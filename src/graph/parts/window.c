/* Convolutions and pools as simpler ones, for a backend that refuses them. Each function takes one
 * step, and its parts may be decomposed in turn. Integer sums stay the same. */
#include "graph/rules/window.h"
#include "graph/edit.h"

enum {
    MOST_PHASES = 4096
};

static int64_t entry_of(const frl_layer *layer, frl_attr attr, int index)
{
    return frl_layer_ints(layer, attr, NULL)[index];
}

static void change_entry(frl_layer *part, frl_attr attr, int index, int64_t value)
{
    int64_t values[2 * FRL_MOST_SPATIAL];
    size_t count = 0;
    const int64_t *given = part ? frl_layer_ints(part, attr, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        values[i] = i == (size_t)index ? value : given[i];
    frl_layer_set_ints(part, attr, count, values);
}

/* `count` indices along one axis. */
static frl_tensor *take_run(frl_tensor *x, int axis, int64_t first, int64_t step, int64_t count)
{
    int64_t end = first + (count - 1) * step + (step > 0 ? 1 : -1);
    frl_layer *slice = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_int(slice, FRL_ATTR_AXES, axis);
    frl_layer_set_int(slice, FRL_ATTR_STARTS, first);
    frl_layer_set_int(slice, FRL_ATTR_ENDS, end < 0 ? -INT64_MAX : end);
    frl_layer_set_int(slice, FRL_ATTR_STEPS, step);
    return frl_layer_end(slice);
}

/* The indices from `first` up to `end` along one axis, with zeros for those outside. */
static frl_tensor *take_padded(frl_tensor *x, int axis, int64_t first, int64_t end)
{
    int64_t size = x ? x->dims[axis] : 0;
    bool misses = first >= size || end <= 0;
    frl_layer *pad = frl_begin_on(FRL_OP_PAD, x);
    frl_layer_set_int(pad, FRL_ATTR_AXES, axis);
    frl_layer_set_ints(pad, FRL_ATTR_PADS,
                       FRL_INTS(misses ? end - first : -first, misses ? -size : end - size));
    return frl_layer_end(pad);
}

static frl_layer *begin_part(const frl_layer *layer, frl_tensor *x, frl_tensor *filter)
{
    return frl_layer_begin_like(layer, layer->input_count,
                                (frl_tensor *[]){x, filter, frl_input(layer, 2)});
}

static frl_tensor *shaped_as_result(const frl_layer *layer, frl_tensor *y)
{
    return frl_make_reshape(y, (size_t)layer->outputs[0]->rank, layer->outputs[0]->dims);
}

/* ---- Three axes as two ---- */

static void drop_first_axis(frl_layer *flat, const frl_layer *layer)
{
    static const frl_attr lists[] = {FRL_ATTR_STRIDES, FRL_ATTR_DILATIONS, FRL_ATTR_WINDOW};
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    frl_layer_set_ints(flat, FRL_ATTR_PADS, FRL_INTS(pads[1], pads[2], pads[4], pads[5]));
    for (size_t i = 0; i < FRL_COUNT_OF(lists); i++)
        if (frl_layer_has(layer, lists[i]))
            frl_layer_set_ints(flat, lists[i], 2, frl_layer_ints(layer, lists[i], NULL) + 1);
}

/* For each tap along the first axis, the plane that it joins to each plane of the output. A
 * transposed convolution must have no stride along that axis. */
static frl_tensor **planes_of_taps(const frl_layer *layer, frl_tensor *x)
{
    bool is_transposed = layer->op == FRL_OP_TRANSPOSE_CONV;
    int64_t taps = frl_input(layer, 1)->dims[1];
    int64_t outputs = layer->outputs[0]->dims[1];
    int64_t stride = entry_of(layer, FRL_ATTR_STRIDES, 0);
    int64_t dilation = entry_of(layer, FRL_ATTR_DILATIONS, 0);
    int64_t pad = entry_of(layer, FRL_ATTR_PADS, 0);
    int64_t reach = (taps - 1) * dilation;
    int64_t first = is_transposed ? pad - reach : -pad;
    frl_tensor **planes = frl_graph_allocate(layer->graph, (size_t)taps, sizeof(void *));
    x = take_padded(x, 1, first, first + (outputs - 1) * stride + reach + 1);
    for (int64_t tap = 0; planes && tap < taps; tap++)
        planes[is_transposed ? taps - 1 - tap : tap] =
            take_run(x, 1, tap * dilation, stride, outputs);
    return planes;
}

/* Those planes lie side by side, as the channels of each group. */
static frl_tensor *with_stacked_planes(const frl_layer *layer)
{
    const int64_t *dims = frl_input(layer, 0)->dims;
    const int64_t *taps = frl_input(layer, 1)->dims;
    frl_tensor *x = frl_make_reshape(frl_input(layer, 0),
                                     FRL_INTS(dims[0], dims[1], dims[2], dims[3], -1, taps[4]));
    frl_tensor **planes = planes_of_taps(layer, x);
    if (!planes)
        return NULL;
    x = frl_make_reshape(frl_make_concat(-1, (size_t)taps[1], planes),
                         FRL_INTS(-1, dims[2], dims[3], taps[1] * dims[4]));
    frl_tensor *filter = frl_make_transpose(frl_input(layer, 1), FRL_INTS(0, 2, 3, 1, 4));
    frl_layer *flat =
        begin_part(layer, x, frl_make_reshape(filter, FRL_INTS(taps[0], taps[2], taps[3], -1)));
    drop_first_axis(flat, layer);
    return shaped_as_result(layer, frl_layer_end(flat));
}

/* A convolution for each of those planes keeps a depthwise layer depthwise. */
static frl_tensor *with_summed_planes(const frl_layer *layer)
{
    const int64_t *dims = frl_input(layer, 0)->dims;
    const int64_t *taps = frl_input(layer, 1)->dims;
    frl_tensor **planes = planes_of_taps(layer, frl_input(layer, 0));
    frl_tensor *sum = NULL;
    for (int64_t tap = 0; planes && tap < taps[1]; tap++) {
        frl_tensor *filter = take_run(frl_input(layer, 1), 1, tap, 1, 1);
        frl_tensor *inputs[] = {
            frl_make_reshape(planes[tap], FRL_INTS(-1, dims[2], dims[3], dims[4])),
            frl_make_reshape(filter, FRL_INTS(taps[0], taps[2], taps[3], 1)),
            frl_input(layer, 2),
        };
        frl_layer *flat = frl_layer_begin_like(layer, tap ? 2 : layer->input_count, inputs);
        if (!flat)
            return NULL;
        drop_first_axis(flat, layer);
        frl_layer_unset(flat, FRL_ATTR_MIN);
        frl_layer_unset(flat, FRL_ATTR_MAX);
        frl_tensor *part = frl_layer_end(flat);
        sum = tap ? frl_make_binary(FRL_FN_ADD, part, sum) : part;
    }
    return sum;
}

static frl_tensor *clamped_as(const frl_layer *layer, frl_tensor *y)
{
    if (!frl_layer_has(layer, FRL_ATTR_MIN) && !frl_layer_has(layer, FRL_ATTR_MAX))
        return y;
    frl_layer *clamp = frl_begin_on(FRL_OP_CLAMP, y);
    if (frl_layer_has(layer, FRL_ATTR_MIN))
        frl_layer_set_float(clamp, FRL_ATTR_MIN, frl_layer_float(layer, FRL_ATTR_MIN));
    if (frl_layer_has(layer, FRL_ATTR_MAX))
        frl_layer_set_float(clamp, FRL_ATTR_MAX, frl_layer_float(layer, FRL_ATTR_MAX));
    return frl_layer_end(clamp);
}

/* ---- Convolutions ---- */

/* A channel multiplier: each channel of the input is repeated for its outputs. */
static frl_tensor *with_repeated_channels(const frl_layer *layer)
{
    frl_tensor *x = frl_input(layer, 0);
    int64_t outputs = frl_input(layer, 1)->dims[0];
    int64_t *sources = frl_graph_allocate(layer->graph, (size_t)outputs, sizeof *sources);
    if (!sources)
        return NULL;
    for (int64_t i = 0; i < outputs; i++)
        sources[i] = i / (outputs / x->dims[3]);
    x = frl_make_gather(x, frl_make_ints(layer->graph, (size_t)outputs, sources), 3);
    frl_layer *depthwise = begin_part(layer, x, frl_input(layer, 1));
    frl_layer_set_int(depthwise, FRL_ATTR_GROUPS, outputs);
    return frl_layer_end(depthwise);
}

static frl_tensor *with_bias_added(const frl_layer *layer)
{
    frl_layer *bare =
        frl_layer_begin_like(layer, FRL_TENSORS(frl_input(layer, 0), frl_input(layer, 1)));
    if (!bare)
        return NULL;
    frl_layer_unset(bare, FRL_ATTR_MIN);
    frl_layer_unset(bare, FRL_ATTR_MAX);
    return clamped_as(layer, frl_make_binary(FRL_FN_ADD, frl_layer_end(bare), frl_input(layer, 2)));
}

static bool has_empty_operand(const frl_layer *layer)
{
    return !frl_tensor_count(frl_input(layer, 0)) || !frl_tensor_count(frl_input(layer, 1));
}

bool frl_conv_decompose(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *filter = frl_input(layer, 1);
    const frl_tensor *bias = frl_input(layer, 2);
    bool is_depthwise = filter->dims[x->rank - 1] == 1;
    if (frl_dynamic_decompose(layer, results))
        return true;
    if (has_empty_operand(layer))
        return false;
    if (x->rank == 5 && is_depthwise && x->dims[4] > 1 && x->type == FRL_FLOAT32)
        return frl_expand_to(results,
                             shaped_as_result(layer, clamped_as(layer, with_summed_planes(layer))));
    if (x->rank == 5)
        return frl_expand_to(results, with_stacked_planes(layer));
    if (is_depthwise && filter->dims[0] > x->dims[3] && filter->dims[0] < 16 * x->dims[3])
        return frl_expand_to(results, with_repeated_channels(layer));
    return bias && !bias->is_constant && x->type == FRL_FLOAT32 &&
           frl_expand_to(results, with_bias_added(layer));
}

/* ---- Transposed convolutions ---- */

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* The outputs at `phase`, `phase` + stride and so on along one axis, which have the same taps. They
 * are a transposed convolution with no stride there. If they have none, they lie before the input.
 */
static frl_tensor *make_phase(const frl_layer *layer, int index, int64_t phase, int64_t outputs)
{
    frl_tensor *x = frl_input(layer, 0);
    int64_t kernel = frl_input(layer, 1)->dims[index + 1];
    int64_t stride = entry_of(layer, FRL_ATTR_STRIDES, index);
    int64_t dilation = entry_of(layer, FRL_ATTR_DILATIONS, index);
    int64_t start = phase + entry_of(layer, FRL_ATTR_PADS, index);
    int64_t shared = common_divisor(stride, dilation);
    int64_t step = stride / shared;
    int64_t first = 0;
    while (first < FRL_MIN(kernel, step) && (start - first * dilation) % stride)
        first++;
    bool has_taps = first < FRL_MIN(kernel, step);
    int64_t taps = has_taps ? (kernel - first + step - 1) / step : 1;
    int64_t leading = has_taps ? (start - first * dilation) / stride : -outputs;
    int64_t reach = x->dims[index + 1] + (taps - 1) * (dilation / shared);

    frl_layer *part = begin_part(
        layer, x, take_run(frl_input(layer, 1), index + 1, has_taps ? first : 0, step, taps));
    change_entry(part, FRL_ATTR_STRIDES, index, 1);
    change_entry(part, FRL_ATTR_DILATIONS, index, dilation / shared);
    change_entry(part, FRL_ATTR_PADS, index, leading);
    change_entry(part, FRL_ATTR_PADS, x->rank - 2 + index, reach - leading - outputs);
    return frl_layer_end(part);
}

/* Joining the phases along the next axis interleaves them. */
static frl_tensor *in_phases(const frl_layer *layer, int index)
{
    frl_dims shape = frl_dims_of(layer->outputs[0]);
    int64_t wanted = shape.dims[index + 1];
    int64_t stride = entry_of(layer, FRL_ATTR_STRIDES, index);
    int64_t count = FRL_MIN(stride, wanted);
    int64_t outputs = (wanted + stride - 1) / stride;
    frl_tensor **phases = frl_graph_allocate(layer->graph, (size_t)count, sizeof(void *));
    if (!phases)
        return NULL;
    for (int64_t phase = 0; phase < count; phase++)
        phases[phase] = make_phase(layer, index, phase, outputs);
    shape.dims[index + 1] = outputs * count;
    frl_tensor *y = frl_make_reshape(frl_make_concat(index + 2, (size_t)count, phases),
                                     (size_t)shape.rank, shape.dims);
    return frl_make_slice(y, index + 1, 0, wanted);
}

/* With no strides, it is a convolution by the reversed filter. */
static frl_tensor *as_convolution(const frl_layer *layer)
{
    static const frl_attr lists[] = {FRL_ATTR_DILATIONS, FRL_ATTR_GROUPS, FRL_ATTR_ROUNDING,
                                     FRL_ATTR_MULTIPLIERS, FRL_ATTR_SHIFTS};
    static const frl_attr reals[] = {FRL_ATTR_MIN, FRL_ATTR_MAX, FRL_ATTR_SCALES};
    frl_tensor *inputs[] = {frl_input(layer, 0), frl_input(layer, 1), frl_input(layer, 2)};
    int spatial = inputs[0]->rank - 2;
    int64_t pads[2 * FRL_MOST_SPATIAL] = {0};
    for (int i = 0; i < spatial; i++) {
        int64_t size = frl_input(layer, 0)->dims[i + 1];
        int64_t taps = frl_input(layer, 1)->dims[i + 1];
        int64_t end = entry_of(layer, FRL_ATTR_PADS, i) + layer->outputs[0]->dims[i + 1];
        int64_t first =
            entry_of(layer, FRL_ATTR_PADS, i) - (taps - 1) * entry_of(layer, FRL_ATTR_DILATIONS, i);
        if (first < size && end > 0) {
            pads[i] = FRL_MAX(-first, 0);
            pads[spatial + i] = FRL_MAX(end - size, 0);
        }
        inputs[0] = take_padded(inputs[0], i + 1, first + pads[i], end - pads[spatial + i]);
        inputs[1] = take_run(inputs[1], i + 1, taps - 1, -1, taps);
    }
    frl_layer *conv = frl_layer_begin(layer->graph, FRL_OP_CONV, layer->input_count, inputs);
    frl_layer_set_ints(conv, FRL_ATTR_PADS, 2 * (size_t)spatial, pads);
    for (size_t i = 0, count; i < FRL_COUNT_OF(lists); i++) {
        const int64_t *values = frl_layer_ints(layer, lists[i], &count);
        if (frl_layer_has(layer, lists[i]))
            frl_layer_set_ints(conv, lists[i], count, values);
    }
    for (size_t i = 0, count; i < FRL_COUNT_OF(reals); i++) {
        const double *values = frl_layer_floats(layer, reals[i], &count);
        if (frl_layer_has(layer, reals[i]))
            frl_layer_set_floats(conv, reals[i], count, values);
    }
    return frl_end_like(conv, layer->outputs[0]);
}

bool frl_transpose_conv_decompose(frl_layer *layer, frl_tensor **results)
{
    int spatial = frl_input(layer, 0)->rank - 2;
    int strided = spatial;
    double phases = 1;
    for (int i = spatial; i--;) {
        phases *= (double)entry_of(layer, FRL_ATTR_STRIDES, i);
        strided = entry_of(layer, FRL_ATTR_STRIDES, i) > 1 ? i : strided;
    }
    if (has_empty_operand(layer) || !frl_tensor_count(layer->outputs[0]) || phases > MOST_PHASES)
        return false;
    if (strided == spatial)
        return frl_expand_to(results, as_convolution(layer));
    if (spatial == 3 && strided > 0 && frl_layer_int(layer, FRL_ATTR_GROUPS) == 1)
        return frl_expand_to(results, with_stacked_planes(layer));
    return frl_expand_to(results, in_phases(layer, strided));
}

/* ---- Pools ---- */

/* The largest in each plane, and then across the planes. */
static frl_tensor *in_two_pools(const frl_layer *layer)
{
    const int64_t *dims = frl_input(layer, 0)->dims;
    frl_layer *within = frl_layer_begin_like(
        layer, FRL_TENSORS(
                   frl_make_reshape(frl_input(layer, 0), FRL_INTS(-1, dims[2], dims[3], dims[4]))));
    drop_first_axis(within, layer);
    frl_layer *across = frl_layer_begin_like(
        layer, FRL_TENSORS(frl_make_reshape(frl_layer_end(within),
                                            FRL_INTS(dims[0], dims[1], -1, dims[4]))));
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    frl_layer_set_ints(across, FRL_ATTR_PADS, FRL_INTS(pads[0], 0, pads[3], 0));
    frl_layer_set_ints(across, FRL_ATTR_WINDOW, FRL_INTS(entry_of(layer, FRL_ATTR_WINDOW, 0), 1));
    frl_layer_set_ints(across, FRL_ATTR_STRIDES, FRL_INTS(entry_of(layer, FRL_ATTR_STRIDES, 0), 1));
    frl_layer_set_ints(across, FRL_ATTR_DILATIONS,
                       FRL_INTS(entry_of(layer, FRL_ATTR_DILATIONS, 0), 1));
    return shaped_as_result(layer, frl_layer_end(across));
}

static frl_tensor *as_root_of_mean(const frl_layer *layer)
{
    frl_layer *mean = frl_layer_begin_like(
        layer, FRL_TENSORS(frl_make_unary(FRL_FN_SQUARE, frl_input(layer, 0))));
    if (!mean)
        return NULL;
    frl_layer_set_int(mean, FRL_ATTR_FUNCTION, FRL_FN_MEAN);
    frl_layer_unset(mean, FRL_ATTR_MIN);
    frl_layer_unset(mean, FRL_ATTR_MAX);
    return clamped_as(layer, frl_make_unary(FRL_FN_SQRT, frl_layer_end(mean)));
}

bool frl_pool_decompose(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (!frl_tensor_count(x) || !frl_tensor_count(layer->outputs[0]))
        return false;
    if (frl_function_of(layer) == FRL_FN_L2 && x->type == FRL_FLOAT32)
        return frl_expand_to(results, as_root_of_mean(layer));
    return x->rank == 5 && frl_function_of(layer) == FRL_FN_MAX &&
           frl_expand_to(results, in_two_pools(layer));
}
