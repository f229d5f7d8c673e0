"""Seeded one-operator models of the operators that compute. See tflite_cases.py."""

import array
import itertools

import numpy as np

from tflite_builder import LINEAR, VALID, Scale, Spec, Value, constant, options
from tflite_cases import DTYPES, REALS, Case, Draw, cases, dequantised, flex_options
from tflite_oracle import OPTIMISED


@cases("CONV_2D", REALS + " hybrid")
def conv(name, d):
    depth, groups = d.int(1, 9), 1 if d.kind == "hybrid" else d.pick(1, 1, 2)
    x = d.value([d.int(1, 2), d.int(5, 9), d.int(5, 9), depth * groups])
    shape = [groups * d.int(1, 9), d.int(1, 3), d.int(1, 3), depth]
    table = options("Conv2D", **d.window())
    return Case([x, *d.weights(x, shape, 0)], d.result(8), table)


@cases("DEPTHWISE_CONV_2D", REALS + " hybrid")
def depthwise(name, d):
    depth, multiplier = d.int(1, 19), d.pick(1, 1, 2, 3)
    x = d.value([d.int(1, 2), d.int(5, 9), d.int(5, 9), depth])
    shape = [1, d.int(1, 3), d.int(1, 3), depth * multiplier]
    table = options("DepthwiseConv2D", depthMultiplier=multiplier, **d.window())
    per_axis = d.kind == "hybrid" or d.flag()
    return Case([x, *d.weights(x, shape, 3, per_axis)], d.result(), table)


@cases("CONV_3D", "f32")
def conv_3d(name, d):
    x = d.value([d.int(1, 2), 5, d.int(5, 7), d.int(5, 7), d.int(1, 4)])
    shape = [*d.ints(1, 3, 3), x.array.shape[-1], d.int(1, 5)]
    weights, bias = d.weights(x, shape, 4)
    table = options("Conv3D", **d.window("DHW"))
    return Case([x, weights, d.pick(bias, None)], d.result(), table)


def transposed_sizes(d, fields, axes, kernel):
    """An input's sizes, and output sizes that a convolution would take back to them."""
    sizes, outputs = [d.int(1, 4) for _ in axes], []
    for axis, size, taps in zip(axes, sizes, kernel, strict=True):
        stride = fields[f"stride{axis}"]
        reach = (taps - 1) * fields.get(f"dilation{axis}Factor", 1) + 1
        first = reach if fields["padding"] == VALID else 1
        outputs.append((size - 1) * stride + first + d.int(0, stride - 1))
    return sizes, outputs


@cases("TRANSPOSE_CONV", REALS)
def transpose_conv(name, d):
    fields, kernel = d.window(dilated=False), d.ints(1, 4, 2)
    sizes, outputs = transposed_sizes(d, fields, "HW", kernel)
    batch, depth, filters = d.int(1, 2), d.int(1, 9), d.int(1, 9)
    x = d.value([batch, *sizes, depth])
    weights, bias = d.weights(x, [filters, *kernel, depth], 0)
    operands = [d.parameter([batch, *outputs, filters]), weights, x, bias]
    return Case(operands[: d.int(3, 4)], d.result(8), options("TransposeConv", **fields))


@cases("CONV_3D_TRANSPOSE", "f32")
def conv_3d_transpose(name, d):
    fields, kernel = d.window("DHW"), d.ints(1, 3, 3)
    sizes, outputs = transposed_sizes(d, fields, "DHW", kernel)
    x = d.value([1, *sizes, 3])
    weights, bias = d.weights(x, [*kernel, 2, 3], 3)
    operands = [d.parameter([1, *outputs, 2]), weights, x, bias]
    return Case(operands[: d.int(3, 4)], d.result(), options("Conv3D", **fields))


@cases("FULLY_CONNECTED", REALS + " hybrid")
def fully_connected(name, d):
    depth, keep = d.int(1, 20), d.flag()
    x = d.value([*d.shape(1, 2), depth] if keep or d.flag() else [d.int(1, 3), depth, 1, 1])
    weights, bias = d.weights(x, [d.int(1, 20), depth], 0)
    if d.kind == "f32":
        weights = d.either(weights)
    table = options("FullyConnected", fusedActivationFunction=d.activation(), keepNumDims=keep)
    return Case([x, weights, d.pick(bias, bias, None)], d.result(8), table, int(d.kind == "q16"))


@cases("FULLY_CONNECTED", "q8")
def fully_connected_to_int16(name, d):
    """LiteRT's kernels are wrong about this."""
    x = d.value([d.int(1, 4), d.int(1, 40)])
    weights, bias = d.weights(x, [d.int(1, 20), x.array.shape[1]], 0)
    real = dequantised(x).array @ dequantised(weights).array.T + dequantised(bias).array
    output = Spec(np.int16, Scale(0.001))
    expected = np.int16(np.rint(real / output.scale.scale))
    return Case([x, weights, bias], output, options("FullyConnected"), steps=1, expected=expected)


@cases("BATCH_MATMUL", "f32 q8 q16")
def batch_matmul(name, d):
    batch, (rows, depth, columns) = d.shape(0, 2), d.ints(1, 9, 3)
    flip_a, flip_b = d.flag(), d.flag()
    a = d.value([*d.broadcastable(batch), *([depth, rows] if flip_a else [rows, depth])])
    b = d.value([*d.broadcastable(batch), *([columns, depth] if flip_b else [depth, columns])])
    table = options("BatchMatMul", adjX=flip_a, adjY=flip_b)
    return Case([a, d.either(b)], d.result(30), table)


@cases("AVERAGE_POOL_2D MAX_POOL_2D", REALS)
@cases("L2_POOL_2D", "f32")
def pool(name, d):
    x = d.value([d.int(1, 2), d.int(4, 9), d.int(4, 9), d.int(1, 19)])
    size = {"filterHeight": d.int(1, 4), "filterWidth": d.int(1, 4)}
    return Case([x], d.like(x), options("Pool2D", **size, **d.window(dilated=False)))


def pooled_volume(x, window, strides, padding, reduce):
    runs = []
    for size, taps, stride in zip(x.shape[1:4], window, strides, strict=True):
        count = -(-(size if padding == "SAME" else size - taps + 1) // stride)
        before = max((count - 1) * stride + taps - size, 0) // 2
        starts = np.arange(count) * stride - before
        runs.append([slice(max(start, 0), start + taps) for start in starts])
    values = [reduce(x[:, *place].astype(float), (1, 2, 3)) for place in itertools.product(*runs)]
    y = np.stack(values, 1).reshape(len(x), *map(len, runs), -1)
    return (y if x.dtype.kind == "f" else np.trunc(y + np.sign(y) / 2)).astype(x.dtype)


@cases("AveragePool3D MaxPool3D", "f32 q8 q16")
def pool_3d(name, d):
    """LiteRT's wheel leaves these out."""
    x, padding = d.value([d.int(1, 2), *d.ints(3, 6, 3), d.int(1, 9)]), d.pick("SAME", "VALID")
    window, strides = d.ints(1, 3, 3).tolist(), d.ints(1, 3, 3).tolist()
    as_list = d.pick(list, lambda values: array.array("i", values))  # of any types, or of one
    sizes = {"ksize": as_list([1, *window, 1]), "strides": as_list([1, *strides, 1])}
    reduce = np.max if name == "MaxPool3D" else np.mean
    table = flex_options(data_format="NDHWC", padding=padding, **sizes)
    expected = pooled_volume(x.array, window, strides, padding, reduce)
    return Case([x], d.like(x), table, expected=expected)


@cases("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", REALS)
def resize(name, d):
    x = d.value([d.int(1, 2), d.int(1, 7), d.int(1, 7), d.int(1, 5)])
    mode = d.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    table = options(name.title().replace("_", ""), **mode)
    return Case([x, d.parameter(d.ints(1, 14, 2))], d.like(x), table)


@cases("ABS", "f32 q8 q16 i32")
@cases("NEG", "f32 f16 i32 i64")
@cases("SIGN", "f32 f64 i32")
@cases("SQUARE", "f32")
@cases("SIN COS FLOOR", "f32 f16")
@cases("EXP", "f32 q8 q16")
@cases("HARD_SWISH", "f32 q8 qu8")
@cases("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1", "f32 q8 qu8")
@cases("RELU RELU6", "q16")
@cases("LOGICAL_NOT", "bool")
def unary(name, d):
    return Case([d.value([*d.shape(0, 3), 40])], d.result(20 if name == "EXP" else 4))


@cases("CEIL ROUND", "f32")
@cases("ELU", "f32 q8")
def unary_without_reference(name, d):
    x = d.value([*d.shape(0, 3), 40])
    if name == "ROUND":
        x = Value(np.round(x.array * 4) / 4)
    return Case([x], d.result(), kernels=OPTIMISED)


@cases("SQRT RSQRT LOG", "f32 q8 q16")
def unary_of_positives(name, d):
    return Case([d.value([*d.shape(0, 3), 40], positive=True)], d.result())


@cases("GELU", REALS)
def gelu(name, d):
    return Case([d.value([*d.shape(), 20])], d.result(), options("Gelu", approximate=d.flag()))


@cases("LEAKY_RELU", REALS)
def leaky_relu(name, d):
    table = options("LeakyRelu", alpha=d.pick(0.01, 0.3, 1.5))
    return Case([d.value([*d.shape(), 20])], d.result(), table)


def unit_scale(d, signed):
    """The fixed scale of an output that lies between 0, or -1, and 1."""
    if not d.quantised:
        return None
    least = np.iinfo(d.dtype).min
    if d.kind == "q16":
        return Scale(2**-15)
    return Scale(2**-7, least + 128) if signed else Scale(2**-8, least)


@cases("LOGISTIC TANH", REALS + " f16")
def squash(name, d):
    output = Spec(d.dtype, unit_scale(d, name == "TANH"))
    return Case([d.value([*d.shape(), 20], d.scale(d.pick(2, 12)))], output)


@cases("SOFTMAX", REALS)
def softmax(name, d):
    x = d.value([*d.shape(0, 3), d.int(1, 40)])
    table = options("Softmax", beta=d.pick(1.0, 1.0, 0.5, 2.0))
    return Case([x], Spec(d.dtype, unit_scale(d, False)), table)


@cases("LOG_SOFTMAX", "f32 q8 qu8")
def log_softmax(name, d):
    scale = Scale(1 / 16, np.iinfo(d.dtype).max) if d.quantised else None
    return Case([d.value([*d.shape(0, 3), d.int(1, 40)])], Spec(d.dtype, scale), steps=1)


@cases("L2_NORMALIZATION", "f32 q8 qu8")
def l2_normalization(name, d):
    x = d.value([*d.shape(0, 3), d.int(2, 20)])
    return Case([x], Spec(d.dtype, unit_scale(d, True)), options("L2Norm"), steps=1)


@cases("LOCAL_RESPONSE_NORMALIZATION", "f32")
def local_response_normalization(name, d):
    """The reference kernel's window stops one short."""
    fields = {"radius": d.int(0, 4), "bias": 1.5, "alpha": 0.3, "beta": d.pick(0.5, 0.75)}
    x = d.value([*d.shape(3, 3), d.int(1, 9)])
    return Case([x], d.result(), options("LocalResponseNormalization", **fields), kernels=OPTIMISED)


def pair(d, positive=False, same_scale=False):
    shape = [*d.shape(0, 3), d.int(1, 20)]
    shapes = [shape, d.pick(shape, d.broadcastable(shape))][:: d.pick(1, -1)]
    a = d.value(shapes[0])
    return [a, d.either(d.value(shapes[1], a.scale if same_scale else None, positive))]


@cases("ADD SUB MUL", REALS + " i32 i64")
@cases("ADD MUL", "f16 i16")
@cases("MUL", "c64")
def arithmetic(name, d):
    activation = LINEAR if d.kind == "c64" else d.activation()
    return Case(pair(d), d.result(8), options(name.title(), fusedActivationFunction=activation))


@cases("DIV", REALS + " i32")
def divide(name, d):
    table = options("Div", fusedActivationFunction=d.activation())
    a, b = pair(d, positive=True)
    if d.quantised:  # LiteRT shifts by more than 31 bits when the quotient is tiny
        tiny = abs(a.array.astype(int) - a.scale.zero_point) < 16
        a = a._replace(array=np.where(tiny, a.scale.zero_point - 16, a.array).astype(d.dtype))
    return Case([a, b], d.result(8), table, steps=int(d.quantised))


@cases("FLOOR_DIV", "f32 i8 i16 i32")
@cases("FLOOR_MOD", "f32 i8 i16 i32 i64")
@cases("ATAN2", "f32 f64")
def divide_either_sign(name, d):
    a, b = pair(d, positive=True)
    signs = d.ints(0, 1, b.array.shape) * 2 - 1
    b = b._replace(array=np.asarray(b.array * signs, d.dtype))
    if name == "ATAN2":
        a, b = (Value(x.copy()) for x in np.broadcast_arrays(a.array, b.array))
    return Case([a, b], d.result())


@cases("POW", "f32 i32")
def power(name, d):
    a, b = pair(d, positive=True)
    return Case([Value(np.asarray(abs(a.array))), b], d.result())


@cases("MAXIMUM MINIMUM", REALS + " f16 i32 i64")
@cases("LOGICAL_AND LOGICAL_OR", "bool")
@cases("BITWISE_XOR", "i8 u8 i16 u16 i32 u32")
def same_scale_binary(name, d):
    operands = pair(d, same_scale=True)
    return Case(operands, d.like(operands[0]))


@cases("RIGHT_SHIFT", "i8 u8 i16 u16 i32 u32")
def right_shift(name, d):
    a, b = pair(d)
    info = np.iinfo(d.dtype)
    return Case([d.ints(info.min, info.max, a.array.shape, d.dtype), b], d.result())


@cases("SQUARED_DIFFERENCE", "f32 i32 q8")
def squared_difference(name, d):
    return Case(pair(d), d.result(30))


@cases("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", REALS + " f16 i32 i64")
@cases("EQUAL NOT_EQUAL", "bool")
def compare(name, d):
    a, b = pair(d, same_scale=d.kind == "q16" or d.flag())
    if d.quantised and d.flag():  # neighbouring values
        b = Value(a.array ^ d.ints(0, 3, a.array.shape, d.dtype), a.scale)
    return Case([a, b], Spec(bool))


@cases("PRELU", REALS)
def prelu(name, d):
    shape = [*d.shape(0, 3), 20]
    slopes = Draw("q8", d.int(0, 999)) if d.kind == "q16" else d
    slope = slopes.value(d.broadcastable(shape), slopes.scale(1))
    return Case([d.value(shape), d.either(slope)], d.result())


@cases("ADD_N", "f32 i32")
def add_n(name, d):
    shape = d.shape()
    return Case([d.value(shape) for _ in range(d.int(2, 5))], d.result())


@cases("SELECT SELECT_V2", REALS + " f16 i32 i64 bool")
def select(name, d):
    shape = d.shape()
    shapes = [d.pick(shape, shape[:1], []), shape, shape]
    if name == "SELECT_V2":
        shapes = [d.broadcastable(shape) for _ in range(3)]
    a = d.value(shapes[1])
    output = Spec(d.dtype, a.scale, np.broadcast_shapes(*shapes[name == "SELECT" :]))
    return Case([d.ints(0, 1, shapes[0], bool), a, d.value(shapes[2], a.scale)], output)


@cases("BUCKETIZE", "f32 f64 i32 i64")
def bucketize(name, d):
    boundaries = np.sort(d.ints(-4, 4, d.int(1, 6), np.float32))
    return Case([d.value(d.shape())], Spec(np.int32), options("Bucketize", boundaries=boundaries))


@cases("QUANTIZE", "q8 qu8 q16")
def quantize(name, d):
    output, shape = d.result(), [*d.shape(0, 2), 30]
    if d.flag():
        halves = d.ints(-300, 300, shape) / 2 * output.scale.scale
        return Case([d.pick(d.floats(shape, -6, 6), halves.astype(np.float32))], output)
    source = Draw(d.pick("q8", "q16" if d.kind != "qu8" else "qu8"), d.int(0, 999))
    return Case([source.value(shape)], output)


@cases("QUANTIZE DEQUANTIZE", "q8")
def per_axis(name, d):
    shape = [d.int(2, 5) for _ in range(d.int(1, 4))]
    axis = d.int(0, len(shape) - 1)
    scale = Scale(d.floats(shape[axis], 0.01, 0.05), d.ints(-9, 9, shape[axis]), axis)
    if name == "QUANTIZE":
        return Case([d.floats(shape)], Spec(d.dtype, scale, shape))
    return Case([d.either(Value(d.ints(-128, 127, shape, np.int8), scale))], Spec(np.float32))


@cases("DEQUANTIZE", "q8 qu8 q16 f16")
def dequantize(name, d):
    return Case([d.either(d.value(d.shape()))], Spec(np.float32))


@cases("FAKE_QUANT", "f32")
def fake_quant(name, d):
    low, high = float(d.floats((), -3, 0.5)), float(d.floats((), 1, 3))
    table = options("FakeQuant", min=low, max=high, numBits=d.pick(4, 8, 16))
    return Case([d.value(d.shape())], d.result(), table)


@cases("CAST", "f16 f32 f64 u8 i8 i16 u16 i32 u32 i64 bool c64")
def cast(name, d):
    target = np.dtype(DTYPES[d.pick("f32", "u8", "i16", "i32", "i64", "bool", "c64")])
    if d.kind in ("f16", "c64"):
        target = np.dtype(d.pick(np.float32, np.int32))
    return Case([d.value(d.shape(0), positive=target.kind == "u")], Spec(target))


@cases("BITCAST", "u8 i16 i32 u32 i64 f32")
def bitcast(name, d):
    target = np.dtype(d.pick(np.int8, np.uint16, np.int32, np.int64))
    shape = d.shape(1, 3)
    if target.itemsize > d.dtype.itemsize:
        shape.append(target.itemsize // d.dtype.itemsize)
    return Case([d.value(shape)], Spec(target))


def some_axes(d, rank):
    axes = d.rng.permutation(rank)[: d.int(1, rank)]
    axes = [int(axis) - rank * d.flag() for axis in axes]
    return d.pick(d.parameter(axes), d.parameter(axes), constant([*axes, axes[0]], None, np.int32))


@cases("MEAN", REALS + " i32 i64")
@cases("SUM", "f32 i32 i64 q8 q16")
@cases("REDUCE_MAX REDUCE_MIN", REALS + " i32 i64")
@cases("REDUCE_ANY REDUCE_ALL", "bool")
def reduce(name, d):
    x = d.value(d.shape())
    output = d.result(20 if name == "SUM" else 4) if name in ("MEAN", "SUM") else d.like(x)
    table = options("Reducer", keepDims=d.flag())
    return Case([x, some_axes(d, x.array.ndim)], output, table)


@cases("REDUCE_PROD", "f32 i32 i64 q8")
def reduce_prod(name, d):
    x = d.value([d.int(1, 3), d.int(1, 2)], d.scale(1))
    table = options("Reducer", keepDims=d.flag())
    return Case([x, some_axes(d, 2)], d.result(1), table, steps=int(d.quantised))


@cases("ARG_MAX ARG_MIN", "f32 q8 qu8 i32 bool")
def arg_reduce(name, d):
    x, index_type = d.value(d.shape()), d.pick("INT32", "INT64")
    axis = d.parameter(d.pick(d.axis(x.array.ndim), [d.axis(x.array.ndim)]))
    table = options(name.title().replace("_", ""), outputType=2 if index_type == "INT32" else 4)
    return Case([x, axis], Spec(index_type), table)


@cases("CUMSUM", "f32 i32 i64")
def cumsum(name, d):
    x = d.value(d.shape())
    table = options("Cumsum", exclusive=d.flag(), reverse=d.flag())
    return Case([x, d.parameter(d.axis(x.array.ndim))], d.result(), table)


@cases("TOPK_V2", "f32 q8 qu8 i32 i64")
def top_k(name, d):
    x = d.value([*d.shape(0, 2), 12])
    return Case([x, d.parameter(d.int(1, 12))], [d.like(x), Spec(np.int32)])


@cases("REDUCE_WINDOW", "f32 i32")
def reduce_window(name, d):
    rank = d.int(1, 3)
    x = d.value(d.ints(3, 7, rank))
    window = [constant(d.ints(1, 2, rank), None, np.int64) for _ in range(3)]
    start = d.value([])._replace(role="constant")
    table = options("ReduceWindow", reduceFunction=d.int(1, 4))
    return Case([x, start, *window], d.result(), table)


@cases("RFFT2D", "f32")
def rfft2d(name, d):
    x = d.value([*d.shape(0, 2), d.int(1, 9), d.int(2, 20)])
    lengths = d.parameter([d.pick(1, 2, 4, 8), d.pick(2, 8, 16)])
    return Case([x, lengths], Spec(np.complex64))


@cases("AudioSpectrogram", "f32")
def spectrogram(name, d):
    window = d.pick(d.int(2, 70), 32)
    table = flex_options(window_size=window, stride=d.int(1, 40), magnitude_squared=d.flag())
    return Case([d.value([d.int(window - 1, 300), d.int(1, 3)])], d.result(), table)


@cases("Mfcc", "f32")
def mfcc(name, d):
    power = d.value([d.int(1, 2), d.int(1, 9), d.pick(33, 129, 257)], positive=True)
    table = flex_options(
        lower_frequency_limit=d.pick(0, 20, 312.5),
        upper_frequency_limit=d.pick(3000, 3999.0),
        filterbank_channel_count=d.int(13, 40),
        dct_coefficient_count=d.int(1, 13),
    )
    return Case([power, d.parameter([d.pick(8000, 16000)])], d.result(), table)


@cases("REAL IMAG COMPLEX_ABS", "c64")
def complex_part(name, d):
    return Case([d.value(d.shape())], Spec(np.float32))


@cases("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", "f32")
def non_max_suppression(name, d):
    count = d.int(1, 20)
    corners = d.floats([count, 2], 0, 1)
    boxes = np.concatenate([corners, corners + d.floats([count, 2], 0.3, 1)], 1)
    limits = [d.parameter(d.int(1, 12)), d.parameter(0.4, np.float32), d.parameter(0.2, np.float32)]
    operands = [boxes, d.floats(count, 0, 1), *limits]
    if name.endswith("V4"):
        return Case(operands, [Spec(np.int32), Spec(np.int32)])
    operands.append(d.parameter(d.pick(0, 0.5), np.float32))
    return Case(operands, [Spec(np.int32), Spec(np.float32), Spec(np.int32)])


@cases("TFLite_Detection_PostProcess", "f32 qu8")
def detection_post_process(name, d):
    """There are enough boxes to fill every row, since LiteRT leaves the rest unwritten."""
    count, classes = d.int(60, 90), d.int(1, 4)
    anchors = np.concatenate([d.floats([count, 2], 0, 1), d.floats([count, 2], 0.05, 0.2)], 1)
    scores = d.value([1, count, classes + d.int(0, 1)], positive=True)
    fields = {
        "max_detections": d.int(1, 6),
        "max_classes_per_detection": 1,
        "detections_per_class": d.int(6, 9),
        "use_regular_nms": d.flag(),
        "nms_score_threshold": 0.3,
        "nms_iou_threshold": d.pick(0.1, 0.5),
        "num_classes": classes,
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
    }
    stored = constant(anchors)
    if d.quantised:
        stored = constant(np.round(anchors * 255), Scale(1 / 255), np.uint8)
    operands = [d.value([1, count, 4]), scores, stored]
    return Case(operands, [Spec(np.float32)] * 4, flex_options(**fields))
