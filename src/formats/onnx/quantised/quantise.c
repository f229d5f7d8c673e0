/* Between floats and quantised integers. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/narrow.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/quantised/encoding.h"
#include "graph/constant.h"

/* How many values a scale or zero point has, or 0 unless it is a constant list. */
static size_t count_of(const frl_tensor *values)
{
    if (!values)
        return 1;
    return values->is_constant && values->rank <= 1 ? frl_tensor_count(values) : 0;
}

static double value_of(frl_tensor *values, size_t index, double fallback)
{
    const void *data = values ? frl_constant_values(values) : NULL;
    return data ? frl_load_float(data, values->type, count_of(values) > 1 ? index : 0) : fallback;
}

static bool can_label(onnx_encoding encoding)
{
    size_t scales = count_of(encoding.scale);
    size_t zeros = count_of(encoding.zero);
    bool storable = encoding.type == FRL_INT8 || encoding.type == FRL_UINT8 ||
                    encoding.type == FRL_INT16 || encoding.type == FRL_INT32;
    return storable && !encoding.block && scales && zeros &&
           (scales == zeros || scales == 1 || zeros == 1) &&
           (encoding.axis >= 0 || FRL_MAX(scales, zeros) == 1) &&
           (!encoding.zero || encoding.zero->type == encoding.type);
}

const frl_tensor *frl_onnx_label(onnx_node *node, onnx_encoding encoding)
{
    if (!can_label(encoding))
        return NULL;
    size_t count = FRL_MAX(count_of(encoding.scale), count_of(encoding.zero));
    float *scales = frl_onnx_allocate(node->scope, count, sizeof *scales);
    int32_t *zeros = frl_onnx_allocate(node->scope, count, sizeof *zeros);
    if (!scales || !zeros)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        scales[i] = (float)value_of(encoding.scale, i, 1);
        zeros[i] = (int32_t)value_of(encoding.zero, i, 0);
        if (!isnormal(scales[i]) || scales[i] < 0)
            return NULL;
    }
    frl_tensor *label = frl_tensor_new(node->graph, encoding.type);
    frl_tensor_set_scales(label, count > 1 ? (int)encoding.axis : 0, count, scales, zeros);
    return label;
}

/* A scale or zero point as float32, shaped to broadcast against `x`. */
static frl_tensor *spread(frl_tensor *values, frl_tensor *x, onnx_encoding encoding)
{
    bool single = count_of(values) == 1;
    values = frl_make_cast(frl_make_unscaled(values), FRL_FLOAT32);
    if (single)
        return as_scalar(values);
    if (!encoding.block)
        return frl_make_along(values, x, encoding.axis);
    frl_tensor *places = iota(dimension(x, encoding.axis));
    frl_tensor *blocks = frl_make_binary_by(FRL_FN_DIV, places, (double)encoding.block);
    return frl_make_gather(values, blocks, encoding.axis);
}

frl_tensor *frl_onnx_round_to(frl_tensor *x, frl_type type, frl_tensor *zero)
{
    x = frl_make_unary(FRL_FN_ROUND, x);
    return frl_make_cast(zero ? plus(x, frl_make_cast(zero, FRL_FLOAT32)) : x, type);
}

/* The quotient is rounded to `precision`, and given as float32. */
static frl_tensor *in_steps(frl_tensor *x, onnx_encoding encoding, frl_type precision)
{
    frl_tensor *scale = frl_make_cast(spread(encoding.scale, x, encoding), precision);
    return frl_make_cast(quotient(frl_make_cast(x, precision), scale), FRL_FLOAT32);
}

static frl_tensor *spread_zero(frl_tensor *x, onnx_encoding encoding)
{
    return encoding.zero ? spread(encoding.zero, x, encoding) : NULL;
}

static frl_tensor *divide_and_round(frl_tensor *x, onnx_encoding encoding, frl_type precision)
{
    frl_tensor *y = in_steps(x, encoding, precision);
    return frl_onnx_round_to(y, encoding.type, spread_zero(x, encoding));
}

frl_tensor *frl_onnx_quantise(onnx_node *node, frl_tensor *x, onnx_encoding encoding)
{
    const frl_tensor *label = frl_onnx_label(node, encoding);
    if (label)
        return frl_make_quantise(frl_make_cast(x, FRL_FLOAT32), label, false);
    return divide_and_round(x, encoding, FRL_FLOAT32);
}

frl_tensor *frl_onnx_dequantise(onnx_node *node, frl_tensor *x, onnx_encoding encoding)
{
    const frl_tensor *label = frl_onnx_label(node, encoding);
    if (label)
        return frl_make_dequantise(frl_make_bitcast(x, label));
    frl_tensor *y = frl_make_cast(frl_make_unscaled(x), FRL_FLOAT32);
    if (encoding.zero)
        y = minus(y, spread(encoding.zero, x, encoding));
    return product(y, spread(encoding.scale, x, encoding));
}

static onnx_encoding encoding_of(onnx_node *node, frl_type type)
{
    onnx_encoding encoding = {
        .type = type,
        .scale = node->inputs[1],
        .zero = is_absent(node->inputs[2]) ? NULL : node->inputs[2],
        .axis = frl_onnx_axis(node, "axis", 1),
        .block = frl_onnx_size(node, "block_size", 0, 0),
    };
    const int rank = frl_onnx_stored_rank(node->inputs[0]);
    if (encoding.axis < 0 && encoding.axis >= -rank)
        encoding.axis += rank;
    /* A float32 holds a narrow float. */
    if (!frl_type_is_integer(type) && type != FRL_FLOAT32)
        frl_onnx_reject(node, "quantised values cannot be %s", frl_type_name(type));
    return encoding;
}

frl_tensor *frl_onnx_quantise_linear(onnx_node *node)
{
    frl_onnx_has(node, "saturate");
    frl_tensor *x = node->inputs[0];
    const onnx_narrow *narrow = frl_onnx_narrow_target(node, "output_dtype", node->inputs[2]);
    frl_type implied = node->inputs[2] ? node->inputs[2]->type : FRL_UINT8;
    frl_type type = narrow ? narrow->holder : frl_onnx_type(node, "output_dtype", implied);
    onnx_encoding encoding = encoding_of(node, type);
    frl_type precision = frl_onnx_type(node, "precision", encoding.scale->type);
    precision = frl_type_is_float(precision) ? precision : FRL_FLOAT32;
    if (type == FRL_FLOAT32) {
        frl_tensor *y = plus_any(in_steps(x, encoding, precision), spread_zero(x, encoding));
        return narrow ? frl_onnx_cast_narrow(node, y, narrow)
                      : frl_onnx_reject(node, "quantised values cannot be float32");
    }
    frl_tensor *y = precision == FRL_FLOAT32 ? frl_onnx_quantise(node, x, encoding)
                                             : divide_and_round(x, encoding, precision);
    return narrow ? frl_onnx_note_narrow(node->scope, frl_onnx_saturate_narrow(y, narrow), narrow)
                  : y;
}

frl_tensor *frl_onnx_dequantise_linear(onnx_node *node)
{
    onnx_encoding encoding = encoding_of(node, node->inputs[0]->type);
    frl_type type = frl_onnx_type(node, "output_dtype", encoding.scale->type);
    frl_tensor *compressed = frl_onnx_dequantise_blocks(node->inputs[0], encoding, type);
    return compressed ? compressed
                      : frl_make_cast(frl_onnx_dequantise(node, node->inputs[0], encoding), type);
}
