"""Each row of docs/armnn-layers.md, built, with what NumPy says that it should give."""

import re
from functools import partial

import numpy as np
import pytest

from checkout import ROOT
from graphs import ATTRIBUTES, Error, Graph, Quantised
from layer_oracles import (
    BINARY_ON_FLOATS,
    UNARY,
    convolve,
    floats,
    quantise,
    softmax,
    spread,
    to_first,
    windows,
)

PAGE = (ROOT / "docs/armnn-layers.md").read_text()
OWN_SETTINGS = ATTRIBUTES.keys() - {"zero_point"}  # Graph.layer gives that to the output
RNG = np.random.default_rng(0)
X, Y = floats(RNG, 2, 3, 4), floats(RNG, 3, 1)
IMAGE, VOLUME, BIAS = floats(RNG, 4, 4, 6, 8), floats(RNG, 1, 4, 5, 6, 3), floats(RNG, 16)
FILTER, FILTER_3D, DEPTHWISE = (
    floats(RNG, 16, 2, 3, 8),
    floats(RNG, 2, 2, 3, 3, 16),
    floats(RNG, 1, 2, 3, 16),
)
WINDOW = {"strides": [1, 2], "dilations": [2, 1], "pads": [1, 0, 1, 2]}
WINDOW_3D = {"strides": [1, 2, 1], "dilations": [2, 1, 1], "pads": [1, 0, 1, 0, 1, 2]}


def rows_under(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return dict(re.findall(r"^\| (.+?) \| (.+) \|$", section, re.MULTILINE)[1:])


class Recorder(Graph):
    """Notes what it builds, in the page's terms. A layer's first operand is an input."""

    def __init__(self, backend, first=False):
        super().__init__()
        self.backend = backend
        self.first = first
        self.channel_axis, self.spatial_axes = (1, [2, 3]) if first else (-1, [1, 2])
        self.used = set()

    def run(self, *outputs):
        return super().run(*outputs, backends=self.backend)

    def laid_out(self, image):
        return to_first(image) if self.first else image

    def layer(self, op, *inputs, **settings):
        self.used |= {op.upper()} | {name.upper() for name in settings if name in OWN_SETTINGS}
        choices = settings.keys() & {"function", "border", "interpolation"}
        self.used |= {settings[name].upper() for name in choices}
        if isinstance(inputs[0], np.ndarray | Quantised) and op != "broadcast":
            inputs = self.input(inputs[0]), *inputs[1:]
        return super().layer(op, *inputs, **settings)

    def windowed(self, op, image, *others, **settings):
        return self.layer(op, self.laid_out(image), *others, channels_first=self.first, **settings)


# Each row takes a Recorder, and gives what it built and what that should be, channels last.


def batch_normalization(g):
    gamma, beta, mean, variance = np.abs(FILTER[:4, 0, 0])
    y = g.layer(
        "batch_norm",
        g.laid_out(IMAGE),
        gamma,
        beta,
        mean,
        variance,
        epsilon=0.1,
        axis=g.channel_axis,
    )
    return y, (IMAGE - mean) / np.sqrt(variance + 0.1) * gamma + beta


def blocks_of(image):
    return [image[:, i::2, j::2] for i in range(2) for j in range(2)]


def unblocked(blocks):
    count, height, width, channels = blocks[0].shape
    image = np.zeros((count, 2 * height, 2 * width, channels))
    for place, block in zip(blocks_of(image), blocks, strict=True):
        place[...] = block
    return image


def channel_shuffle(g):
    x, axis = g.laid_out(IMAGE), g.channel_axis % 4
    split = g.layer("reshape", x, shape=[*x.shape[:axis], 2, 4, *x.shape[axis + 1 :]])
    swapped = g.layer(
        "transpose", split, permutation=[*range(axis), axis + 1, axis, *range(axis + 2, 5)]
    )
    return g.layer("reshape", swapped, shape=x.shape), IMAGE[..., [0, 4, 1, 5, 2, 6, 3, 7]]


def convolution_3d(g):
    order = [4, 3, 0, 1, 2] if g.first else [4, 0, 1, 2, 3]
    y = g.windowed(
        "conv", VOLUME, g.layer("transpose", FILTER_3D, permutation=order), BIAS, **WINDOW_3D
    )
    return y, np.einsum(
        "ndhwcijk,ijkco->ndhwo", windows(VOLUME, [2, 2, 3], **WINDOW_3D), np.float64(FILTER_3D)
    ) + BIAS


def depthwise_convolution(g):
    order = [3, 0, 1, 2] if g.first else [3, 1, 2, 0]
    y = g.windowed(
        "conv", IMAGE, g.layer("transpose", DEPTHWISE, permutation=order), BIAS, **WINDOW
    )
    taps = windows(IMAGE.repeat(2, -1), [2, 3], **WINDOW)
    return y, np.einsum("nhwcij,ijc->nhwc", taps, np.float64(DEPTHWISE[0])) + BIAS


def instance_normalization(g):
    settings = {"function": "standardise", "epsilon": 0.1, "axes": g.spatial_axes}
    y = g.layer("normalise", g.laid_out(IMAGE), np.float32(2), np.float32(3), **settings)
    return y, (IMAGE - IMAGE.mean((1, 2), keepdims=True)) / np.sqrt(
        IMAGE.var((1, 2), keepdims=True) + 0.1
    ) * 2 + 3


def normalization(across, g):
    axes = g.channel_axis if across else g.spatial_axes
    y = g.layer(
        "local_norm", g.laid_out(IMAGE), window=3, alpha=0.2, beta=0.75, epsilon=2, axes=axes
    )
    if across:
        sums = np.apply_along_axis(np.convolve, -1, IMAGE**2, np.ones(3), "same")
    else:
        sums = windows(IMAGE**2, [3, 3], [1, 1], [1, 1], [1] * 4).sum((-1, -2))
    return y, IMAGE / (2 + 0.2 * sums) ** 0.75


def pooling(x, function, oracle, g):
    count = x.ndim - 2
    strides, pads = [2] * count, [1] * count + [0] * count
    y = g.windowed("pool", x, function=function, window=3, strides=strides, pads=pads)
    return y, oracle(
        windows(x, [3] * count, strides, [1] * count, pads, np.nan), tuple(range(-count, 0))
    )


def resize(interpolation, g):
    settings = {"sizes": [8, 3], "coordinates": "asymmetric", "axes": g.spatial_axes}
    y = g.layer("resize", g.laid_out(IMAGE), interpolation=interpolation, **settings)
    rows = np.arange(8) / 2 if interpolation == "linear" else np.arange(8) // 2
    return y, np.apply_along_axis(partial(np.interp, rows, range(4)), 1, IMAGE[:, :, ::2])


POOLS = {
    "max": ("max", np.nanmax),
    "average": ("mean", np.nanmean),
    "L2": ("l2", lambda taps, axes: np.sqrt(np.nanmean(taps**2, axes))),
}
LAID_OUT = {
    "BatchNormalization": batch_normalization,
    "BatchToSpaceNd": lambda g: (
        g.windowed("batch_to_space", IMAGE, window=[2, 2], pads=[1, 0, 0, 2]),
        unblocked(np.split(IMAGE, 4))[:, 1:, :-2],
    ),
    "ChannelShuffle": channel_shuffle,
    "Convolution2d": lambda g: (
        g.windowed("conv", IMAGE, g.laid_out(FILTER), BIAS, **WINDOW),
        convolve(IMAGE, FILTER, **WINDOW) + BIAS,
    ),
    "Convolution3d": convolution_3d,
    "DepthToSpace": lambda g: (
        g.windowed("depth_to_space", IMAGE, window=2),
        unblocked(np.split(IMAGE, 4, -1)),
    ),
    "DepthwiseConvolution2d": depthwise_convolution,
    "InstanceNormalization": instance_normalization,
    "L2Normalization": lambda g: (
        g.layer("normalise", g.laid_out(IMAGE), function="l2", epsilon=1e-12, axes=g.channel_axis),
        IMAGE / np.linalg.norm(IMAGE, axis=-1, keepdims=True),
    ),
    "Normalization: across": partial(normalization, True),
    "Normalization: within": partial(normalization, False),
    **{f"Pooling2d: {name}": partial(pooling, IMAGE, *pool) for name, pool in POOLS.items()},
    **{f"Pooling3d: {name}": partial(pooling, VOLUME, *pool) for name, pool in POOLS.items()},
    "Resize: bilinear": partial(resize, "linear"),
    "Resize: nearest neighbour": partial(resize, "nearest"),
    "SpaceToBatchNd": lambda g: (
        g.windowed("space_to_batch", IMAGE, window=[2, 2], pads=[1, 0, 1, 2]),
        np.concatenate(blocks_of(np.pad(IMAGE, [(0, 0), (1, 1), (0, 2), (0, 0)]))),
    ),
    "SpaceToDepth": lambda g: (
        g.windowed("space_to_depth", IMAGE, window=2),
        np.concatenate(blocks_of(IMAGE), -1),
    ),
    "TransposeConvolution2d": lambda g: (
        g.windowed(
            "transpose_conv",
            IMAGE,
            g.laid_out(FILTER),
            BIAS,
            strides=2,
            pads=[1, 0, 0, 0],
            sizes=[7, 14],
        ),
        spread(IMAGE, FILTER, [2, 2], [1, 1], [1, 0], [7, 14]) + BIAS,
    ),
}


def one(op, inputs, expected, **settings):
    return lambda g: (g.layer(op, *inputs, **settings), expected)


def unary(function, x=X):
    return one("unary", [x], UNARY[function](np.float64(x)), function=function)


def binary(function, a=X, b=Y):
    return one("binary", [a, b], BINARY_ON_FLOATS[function](np.float64(a), b), function=function)


def reduce(function, oracle):
    return one(
        "reduce", [X], oracle(X, (0, 2), keepdims=True), function=function, axes=[0, 2], keep_dims=1
    )


def pad(border, *value, **numpy_settings):
    expected = np.pad(X, [(0, 1), (1, 0), (2, 3)], border, **numpy_settings)
    return one("pad", [X, *value], expected, pads=[0, 1, 2, 1, 0, 3], border=border)


def scaled_tanh(g):
    inner = g.layer("unary", g.layer("unary", X, function="linear", alpha=0.5), function="tanh")
    return g.layer("unary", inner, function="linear", alpha=3), 3 * np.tanh(0.5 * X)


def debug(g):
    x = g.input(X)
    return [x, x], [X, X]


def detection(regular, g):
    """Boxes 0 and 1 overlap and are of different classes. Box 2 moves, and doubles in height."""
    encodings = np.float32([[[0] * 4, [0] * 4, [10, -5, 5 * np.log(2), 0]]])
    anchors = np.float32([[1, 1, 2, 2], [1, 1.25, 2, 2], [9, 9, 2, 2]])
    scores = np.float32([[[0, 0.9, 0.1], [0, 0.1, 0.8], [0, 0.7, 0.1]]])
    settings = {
        "factors": [10, 10, 5, 5],
        "classes": 2,
        "count": 2,
        "overlap": 0.5,
        "threshold": 0.2,
    }
    settings |= {"count_per_class": 1} if regular else {}
    second, label, score = ([0, 0.25, 2, 2.25], 1, 0.8) if regular else ([9, 7, 13, 9], 0, 0.7)
    expected = [[[[0, 0, 2, 2], second]], [[0, label]], [[0.9, score]], [2]]
    return g.layer("detect", encodings, scores, anchors, **settings), expected


def fake_quantization(g):
    stored = g.layer("quantise", X, ties_away=1, dtype=np.uint8, scale=3 / 255, zero_point=85)
    return g.layer("cast", stored, dtype=np.float32), quantise(X, np.uint8, 3 / 255, 85)


def fully_connected(g):
    weights, rows = FILTER[:, :, :, 0].reshape(16, 6), g.layer("reshape", X, shape=[-1, 6])
    return g.layer("matmul", rows, weights, BIAS, transpose_b=1), X.reshape(4, 6) @ np.float64(
        weights.T
    ) + BIAS


def stack(g):
    parts = [g.layer("unsqueeze", part, axes=1) for part in X]
    return g.layer("concat", *parts, axis=1), np.stack(X, 1)


def stand_in(g):
    """`ref` knows no such operator, and must say so."""
    y = g.layer("custom", X, name="Mystery", dtype=np.float32)
    with pytest.raises(Error, match="Mystery"):
        g.run(y)
    return [], []


def strided_slice(g):
    cut = g.layer("slice", X, starts=[1, -(2**63), 2**63 - 1], ends=[2, 3, 0], steps=[1, 2, -1])
    return g.layer("squeeze", cut, axes=0), X[1, :3:2, :0:-1]


WHOLE, POSITIVE, INDICES = np.rint(X), np.abs(X), np.int32([[1, 2], [0, 1]])
MARKED = np.zeros((2, 3, 1), bool)
MARKED[*INDICES.T] = True
OTHERS = {
    "Activation: sigmoid": unary("sigmoid"),
    "Activation: tanh": scaled_tanh,
    "Activation: linear": one("unary", [X], 2 * X + 3, function="linear", alpha=2, beta=3),
    "Activation: ReLU": one("clamp", [X], np.maximum(X, 0), min=0),
    "Activation: bounded ReLU": one("clamp", [X], np.clip(X, -1, 0.5), min=-1, max=0.5),
    "Activation: soft ReLU": unary("softplus"),
    "Activation: leaky ReLU": one(
        "unary", [X], np.maximum(X, X / 4), function="leaky_relu", alpha=0.25
    ),
    "Activation: abs": unary("abs"),
    "Activation: sqrt": unary("sqrt", POSITIVE),
    "Activation: square": unary("square"),
    "Activation: ELU": one(
        "unary", [X], np.where(X < 0, 2 * np.expm1(X), X), function="elu", alpha=2
    ),
    "Activation: hard swish": unary("hard_swish"),
    "Activation: GELU": unary("gelu"),
    "ArgMinMax: min": one("arg_reduce", [X], X.argmin(1), function="arg_min", axis=1),
    "ArgMinMax: max": one("arg_reduce", [X], X.argmax(1), function="arg_max", axis=1),
    "BatchMatMul": one("matmul", [X, Y.T], X.mT @ Y, transpose_a=1, transpose_b=1),
    "BroadcastTo": lambda g: (
        g.layer("broadcast", g.input(Y), shape=X.shape),
        np.broadcast_to(Y, X.shape),
    ),
    "Cast": one("cast", [X], np.trunc(X), dtype=np.int32),
    **{
        f"Comparison: {name}": binary(
            name.replace(" or ", " ").replace(" ", "_"), WHOLE, np.rint(Y)
        )
        for name in ["equal", "not equal", "less", "less or equal", "greater", "greater or equal"]
    },
    "Concat": one("concat", [X, POSITIVE], np.concatenate([X, POSITIVE], 1), axis=1),
    "Constant": lambda g: (g.constant(X), X),
    "ConvertFp16ToFp32": one("cast", [np.float16(X)], np.float16(X), dtype=np.float32),
    "ConvertFp32ToFp16": one("cast", [X], np.float16(X), dtype=np.float16),
    "Debug": debug,
    "Dequantize": one("dequantise", [Quantised(np.uint8([0, 255]), 0.5, 10)], [-5, 122.5]),
    "DetectionPostProcess": partial(detection, False),
    "DetectionPostProcess: regular NMS": partial(detection, True),
    **{
        f"ElementwiseBinary: {name}": binary(name.replace(" ", "_"))
        for name in ["add", "sub", "mul", "div", "floor div", "min", "max", "squared difference"]
    },
    "ElementwiseBinary: power": binary("pow", POSITIVE),
    **{f"ElementwiseUnary: {name}": unary(name) for name in ["abs", "exp", "neg", "sin", "ceil"]},
    **{f"ElementwiseUnary: {name}": unary(name, POSITIVE) for name in ["sqrt", "rsqrt", "log"]},
    "ElementwiseUnary: not": one("unary", [X > 0], X <= 0, function="not"),
    "FakeQuantization": fake_quantization,
    "Fill": lambda g: (
        g.layer("broadcast", np.float32(7), shape=g.input(np.int32([2, 3]))),
        np.full((2, 3), 7),
    ),
    "Floor": unary("floor"),
    "FullyConnected": fully_connected,
    "Gather": one("gather", [X, INDICES], X[:, INDICES], axis=1),
    "GatherNd": one("gather_nd", [X, INDICES], X[[1, 0], [2, 1]]),
    "Input": lambda g: (g.input(X), X),
    "LogicalBinary: and": one("binary", [X > 0, Y > 0], (X > 0) & (Y > 0), function="and"),
    "LogicalBinary: or": one("binary", [X > 0, Y > 0], (X > 0) | (Y > 0), function="or"),
    "LogSoftmax": one("softmax", [X], np.log(softmax(2 * X, 1)), logarithm=1, axis=1, beta=2),
    "Mean": reduce("mean", np.mean),
    "MemCopy": one("copy", [X], X),
    "Output": lambda g: (g.input(Y), Y),
    "Pad: constant": pad("constant", np.float32(7), constant_values=7),
    "Pad: reflect": pad("reflect"),
    "Pad: symmetric": pad("symmetric"),
    "Permute": one(
        "transpose", [X], np.moveaxis(X, [0, 1, 2], [1, 2, 0]), permutation=np.argsort([1, 2, 0])
    ),
    "Prelu": binary("prelu"),
    "Quantize": one(
        "quantise",
        [np.float32([-0.25, 1.25, 99])],
        [2, 6, 127],
        ties_away=1,
        dtype=np.int8,
        scale=0.5,
        zero_point=3,
    ),
    "Quantize: from quantised values": one(
        "rescale", [Quantised(np.uint8([0, 131]), 0.5, 128)], [-128, 6], dtype=np.int8, scale=0.25
    ),
    "Rank": lambda g: (g.layer("squeeze", g.layer("shape", g.layer("shape", X))), 3),
    "Reduce: sum": reduce("add", np.sum),
    "Reduce: product": reduce("mul", np.prod),
    "Reduce: min": reduce("min", np.min),
    "Reduce: max": reduce("max", np.max),
    "Reduce: mean": reduce("mean", np.mean),
    "Reshape": one("reshape", [X], X.reshape(4, 6), shape=[4, 6]),
    "ReverseV2": one("slice", [X], np.flip(X, (0, 2)), axes=[0, 2], steps=[-1, -1]),
    "ScatterNd": one("scatter_nd", [X, INDICES, np.ones_like(X[0, :2])], np.where(MARKED, 1, X)),
    "ScatterNd: add, and likewise sub, mul, min, max": one(
        "scatter_nd", [X, INDICES, np.ones_like(X[0, :2])], X + MARKED, function="add"
    ),
    "Shape": one("shape", [X], [2, 3, 4]),
    "Slice": one("slice", [X], X[1:2, :2, 1:4], starts=[1, 0, 1], ends=[2, 2, 4]),
    "Softmax": one("softmax", [X], softmax(2 * X, 1), axis=1, beta=2),
    "Splitter": one("split", [X], np.split(X, [1], 2), axis=2, sizes=[1, 3], outputs=2),
    "Stack": stack,
    "StandIn": stand_in,
    "StridedSlice": strided_slice,
    "Tile": one("tile", [X], np.tile(X, [2, 1, 3]), repeats=[2, 1, 3]),
    "Transpose": one("transpose", [X], X.transpose(1, 2, 0), permutation=[1, 2, 0]),
}
LAID_OUT_ROWS, OTHER_ROWS = rows_under("Layers with a data layout"), rows_under("The other layers")


def names_in(row):
    marked = " ".join(re.findall(r"\*\*\w+\*\*|`[A-Z_=0-9]+`", row))
    return set(re.findall(r"\w+", marked))
