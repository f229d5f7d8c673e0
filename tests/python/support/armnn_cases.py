"""A network of one layer for each of Arm NN's, with what NumPy says that it should give."""

from typing import Any, NamedTuple

import numpy as np

from armnn_builder import (
    NCDHW,
    NCHW,
    NDHWC,
    NHWC,
    ORIGINS,
    Network,
    Spec,
    const_tensor,
    described,
    lists,
)
from armnn_rows import (
    BIAS,
    DEPTHWISE,
    FILTER,
    FILTER_3D,
    IMAGE,
    INDICES,
    MARKED,
    POSITIVE,
    VOLUME,
    WHOLE,
    WINDOW,
    WINDOW_3D,
    X,
    Y,
    blocks_of,
    unblocked,
)
from graphs import Quantised
from layer_oracles import (
    BINARY_ON_FLOATS,
    UNARY,
    convolve,
    quantise,
    softmax,
    spread,
    to_first,
    windows,
)


class Case(NamedTuple):
    kind: str
    x: Any  # an input of the network
    expected: Any  # an array, or a list of them
    descriptor: dict
    others: tuple = ()  # connected constants
    own: tuple = ()  # constants within the layer
    is_old: bool = False

    @property
    def results(self):
        listed = self.expected if isinstance(self.expected, list) else [self.expected]
        return [np.float32(y) if getattr(y, "dtype", None) == np.float64 else y for y in listed]

    def build(self, outputs=None):
        network = Network(self.is_old)
        inputs = [network.input(self.x), *self.others]
        outputs = outputs or [Spec.like(y) for y in self.results]
        tables = [const_tensor(value) for value in self.own]
        results = network.add(self.kind, inputs, outputs, tables, **self.descriptor)
        return network.build(results), network.feeds


def case(kind, x, expected, *others, own=(), is_old=False, **descriptor):
    return Case(kind, x, expected, descriptor, others, own, is_old)


def window_fields(strides, pads, dilations=()):
    """From lists with the width last."""
    count = len(strides)
    sides = [("padLeft", "padRight"), ("padTop", "padBottom"), ("padFront", "padBack")]
    fields = {
        name: pads[count - 1 - axis + side * count]
        for axis in range(count)
        for side, name in enumerate(sides[axis])
    }
    for name, values in [("stride", strides), ("dilation", dilations)]:
        fields |= {name + axis: value for axis, value in zip("XYZ", values[::-1], strict=False)}
    return fields


def laid_out(is_first):
    """The layers that have a data layout."""
    turned = to_first if is_first else lambda x: x

    def image(kind, expected, *others, x=IMAGE, **fields):
        layouts = [NHWC, NCHW] if x.ndim == 4 else [NDHWC, NCDHW]
        fields["dataLayout"] = layouts[is_first]
        return case(kind, turned(x), turned(expected), *others, **fields)

    window = {"biasEnabled": 1, **window_fields(**WINDOW)}
    convolved = convolve(IMAGE, FILTER, **WINDOW) + BIAS
    yield image("Convolution2d", convolved, turned(FILTER), BIAS, **window)
    yield image("Convolution2d", convolved, own=(turned(FILTER), BIAS), is_old=True, **window)
    taps = windows(IMAGE.repeat(2, -1), [2, 3], **WINDOW)
    weighed = np.einsum("nhwcij,ijc->nhwc", taps, np.float64(DEPTHWISE[0])) + BIAS
    old = DEPTHWISE.reshape(2, 3, 8, 2).transpose(3, 2, 0, 1)
    yield image("DepthwiseConvolution2d", weighed, DEPTHWISE, BIAS, **window)
    yield image("DepthwiseConvolution2d", weighed, own=(DEPTHWISE, BIAS), **window)
    yield image("DepthwiseConvolution2d", weighed, own=(old, BIAS), is_old=True, **window)
    taps = windows(VOLUME, [2, 2, 3], **WINDOW_3D)
    weighed = np.einsum("ndhwcijk,ijkco->ndhwo", taps, np.float64(FILTER_3D))
    yield image("Convolution3d", weighed, FILTER_3D, x=VOLUME, **window_fields(**WINDOW_3D))
    yield image(
        "TransposeConvolution2d",
        spread(IMAGE, FILTER, [2, 2], [1, 1], [1, 0], [7, 14]) + BIAS,
        own=(turned(FILTER), BIAS),
        biasEnabled=1,
        **window_fields([2, 2], [1, 0, 0, 0]),
    )

    oracles = [np.nanmax, np.nanmean, lambda taps, axes: np.sqrt(np.nanmean(taps**2, axes))]
    for x, size in [(IMAGE, [2, 3]), (VOLUME, [2, 3, 4])]:
        count = len(size)
        kind, axes = f"Pooling{count}d", tuple(range(-count, 0))
        strides, pads = [1, 2, 1][:count], [1, 0, 2][:count] + [0, 1, 0][:count]
        fields = window_fields(strides, pads)
        fields |= dict(zip(["poolWidth", "poolHeight", "poolDepth"], size[::-1], strict=False))
        taps = windows(x, size, strides, [1] * count, pads, np.nan)
        for code, oracle in enumerate(oracles):
            yield image(kind, oracle(taps, axes), x=x, poolType=code, paddingMethod=1, **fields)
        yield image(kind, np.nan_to_num(taps).mean(axes), x=x, poolType=1, **fields)
    yield image("Pooling2d", IMAGE.mean((1, 2), keepdims=True), poolType=1)
    past = np.nanmax(windows(IMAGE, [3, 3], [2, 2], [1, 1], [0, 0, 1, 1], np.nan), (-1, -2))
    fields = {"poolWidth": 3, "poolHeight": 3, "strideX": 2, "strideY": 2}
    yield image("Pooling2d", past, outputShapeRounding=1, **fields)

    def resized(rows):
        return np.apply_along_axis(lambda line: np.interp(rows, range(4), line), 1, IMAGE)

    size, rows = {"targetHeight": 7, "targetWidth": 6}, np.arange(7)
    yield image("Resize", resized(rows * 4 // 7), **size)
    yield image("Resize", resized((rows + 1) // 2), alignCorners=1, **size)
    yield image("Resize", resized((rows + 0.5) * 4 // 7), halfPixelCenters=1, **size)
    yield image("Resize", resized(rows * 4 / 7), method=1, **size)
    yield image("Resize", resized(rows / 2), method=1, alignCorners=1, **size)
    yield image("ResizeBilinear", resized((rows + 0.5) * 4 / 7 - 0.5), halfPixelCenters=1, **size)

    mean, variance, beta, gamma = own = np.abs(FILTER[:4, 0, 0])
    normal = (IMAGE - mean) / np.sqrt(variance + 0.1) * gamma + beta
    yield image("BatchNormalization", normal, own=own, eps=0.1)
    centred = IMAGE - IMAGE.mean((1, 2), keepdims=True)
    normal = centred / np.sqrt(IMAGE.var((1, 2), keepdims=True) + 0.1) * 2 + 3
    yield image("InstanceNormalization", normal, gamma=2, beta=3, eps=0.1)
    yield image("L2Normalization", IMAGE / np.linalg.norm(IMAGE, axis=-1, keepdims=True))
    across = np.apply_along_axis(np.convolve, -1, IMAGE**2, np.ones(3), "same")
    within = windows(IMAGE**2, [3, 3], [1, 1], [1, 1], [1] * 4).sum((-1, -2))
    for code, sums in enumerate([across, within]):
        fields = {"normChannelType": code, "normSize": 3 - code, "alpha": 0.2, "beta": 0.75, "k": 2}
        yield image("Normalization", IMAGE / (2 + 0.2 * sums) ** 0.75, **fields)

    cropped = unblocked(np.split(IMAGE, 4))[:, 1:, :-2]
    yield image("BatchToSpaceNd", cropped, blockShape=[2, 2], crops=[1, 0, 0, 2])
    padded = np.pad(IMAGE, [(0, 0), (1, 1), (0, 2), (0, 0)])
    batched = np.concatenate(blocks_of(padded))
    yield image("SpaceToBatchNd", batched, blockShape=[2, 2], padList=[1, 1, 0, 2])
    yield image("DepthToSpace", unblocked(np.split(IMAGE, 4, -1)), blockSize=2)
    yield image("SpaceToDepth", np.concatenate(blocks_of(IMAGE), -1), blockSize=2)


def elementwise():
    wide = np.float64(X)
    activations = [
        UNARY["sigmoid"](wide),
        2 * np.tanh(-0.5 * wide),
        2 * wide - 0.5,
        np.maximum(X, 0),
        np.clip(X, -0.5, 2),
        UNARY["softplus"](wide),
        np.where(X > 0, X, 2 * X),
        np.abs(X),
        None,
        X * X,
        np.where(X > 0, wide, 2 * np.expm1(wide)),
        UNARY["hard_swish"](wide),
        UNARY["gelu"](wide),
    ]
    for code, y in enumerate(activations):
        x, y = (POSITIVE, np.sqrt(POSITIVE)) if y is None else (X, y)
        yield case("Activation", x, y, activationFunction=code, a=2, b=-0.5)
    for code, name in enumerate("abs rsqrt sqrt exp neg not log sin ceil".split()):  # noqa: SIM905
        x = X > 0 if name == "not" else POSITIVE
        y = ~x if name == "not" else UNARY[name](np.float64(x))
        yield case("ElementwiseUnary", x, y, operation=code)
    for kind in ["Abs", "Floor", "Rsqrt"]:
        yield case(kind, POSITIVE, UNARY[kind.lower()](np.float64(POSITIVE)))

    def of_two(kind, name, a=POSITIVE, b=Y, **fields):
        return case(kind, a, BINARY_ON_FLOATS[name](np.float64(a), b), b, **fields)

    names = ["add", "div", "max", "min", "mul", "sub", "squared_difference", "pow", "floor_div"]
    kinds = ["Addition", "Division", "Maximum", "Minimum", "Multiplication", "Subtraction"]
    yield from (of_two("ElementwiseBinary", name, operation=i) for i, name in enumerate(names))
    yield from map(of_two, kinds, names)
    yield of_two("Prelu", "prelu", X)
    names = ["equal", "greater", "greater_equal", "less", "less_equal", "not_equal"]
    for code, name in enumerate(names):
        yield of_two("Comparison", name, WHOLE, np.rint(Y), operation=code)
    yield from (of_two(name.title(), name, WHOLE, np.rint(Y)) for name in names[:2])
    yield case("LogicalBinary", X > 0, (X > 0) & (Y > 0), Y > 0)
    yield case("LogicalBinary", X > 0, (X > 0) | (Y > 0), Y > 0, operation=1)

    stored = Quantised(np.uint8([0, 131]), 0.5, 128)
    yield case("Cast", X, np.int32(X))
    yield case("Cast", stored, np.float32([0, 131]))
    yield case("Dequantize", stored, np.float32([-64, 1.5]))
    yield case("Dequantize", np.float16(X), np.float32(np.float16(X)))
    yield case("Quantize", np.float32([-0.25, 1.25, 99]), Quantised(np.int8([2, 6, 127]), 0.5, 3))
    yield case("Quantize", stored, Quantised(np.int8([-128, 6]), 0.25, 0))


def products_and_reductions():
    weights = FILTER[:, :, :, 0].reshape(16, 6)
    y = X.reshape(4, 6) @ np.float64(weights.T)
    fields = {"biasEnabled": 1, "transposeWeightsMatrix": 1}
    yield case("FullyConnected", X, y + BIAS, weights, BIAS, **fields)
    yield case("FullyConnected", X, y, own=(weights.T,), is_old=True)
    yield case("BatchMatMul", X, X.mT @ Y, Y.T, transposeX=1, transposeY=1)
    y = np.einsum("nikc,njkc->nijc", IMAGE, np.float64(IMAGE))
    yield case("BatchMatMul", IMAGE, y, IMAGE, transposeY=1, dataLayoutX=NHWC, dataLayoutY=NHWC)

    yield case("Mean", X, X.mean((0, 2), keepdims=True), axis=[0, 2], keepDims=1)
    yield case("Mean", X, X.mean(keepdims=True).ravel())
    for code, oracle in enumerate([np.sum, np.max, np.mean, np.min, np.prod]):
        yield case("Reduce", X, oracle(X, 1), axis=[1], reduceOperation=code)
    yield case("ArgMinMax", X, np.int32(X.argmin(0)))
    yield case("ArgMinMax", X, X.argmax(-1), argMinMaxFunction=1, axis=-1)
    yield case("Softmax", X, softmax(2 * X, 1), beta=2, axis=1)
    yield case("LogSoftmax", X, np.log(softmax(X)))

    # Boxes 0 and 1 overlap, and are of different classes. Box 2 moves, and doubles in height.
    encodings = np.float32([[[0] * 4, [0] * 4, [10, -4, 5 * np.log(2), 0]]])
    anchors = np.float32([[1, 1, 2, 2], [1, 1.25, 2, 2], [9, 9, 2, 2]])
    scores = np.float32([[[0, 0.9, 0.1], [0, 0.1, 0.8], [0, 0.7, 0.1]]])
    fields = {"scaleX": 8, "scaleY": 10, "scaleW": 3, "scaleH": 5, "nmsIouThreshold": 0.5}
    fields |= {"maxDetections": 2, "maxClassesPerDetection": 1, "numClasses": 2}
    fields |= {"nmsScoreThreshold": 0.2, "detectionsPerClass": 1, "own": (anchors,)}
    for regular, (box, label, score) in enumerate(
        [([9, 7, 13, 9], 0, 0.7), ([0, 0.25, 2, 2.25], 1, 0.8)]
    ):
        y = [*map(np.float32, [[[[0, 0, 2, 2], box]], [[0, label]], [[0.9, score]], [2]])]
        yield case("DetectionPostProcess", encodings, y, scores, useRegularNms=regular, **fields)


def movement():
    yield case("Reshape", X, X.reshape(4, 6), targetShape=[4, 6])
    yield case("Transpose", X, X.transpose(1, 2, 0), dimMappings=[1, 2, 0])
    yield case("Permute", X, np.moveaxis(X, [0, 1, 2], [1, 2, 0]), dimMappings=[1, 2, 0])
    yield case("ChannelShuffle", IMAGE, IMAGE[:, :, [0, 3, 1, 4, 2, 5]], axis=2, numGroups=2)
    yield case("ReverseV2", X, np.flip(X, (0, 2)), np.int32([0, -1]))
    yield case("Tile", X, np.tile(X, [2, 1, 3]), multiples=[2, 1, 3])
    yield case("Fill", np.int32([2, 3]), np.full((2, 3), 7.0), value=7)
    yield case("Shape", X, np.int32(X.shape))
    yield case("Rank", X, np.array(3, np.int32))
    pads = [(0, 1), (1, 0), (2, 3)]
    yield case("Pad", X, np.pad(X, pads, constant_values=7), padList=pads, padValue=7)
    for code, mode in [(1, "reflect"), (2, "symmetric")]:
        yield case("Pad", X, np.pad(X, pads, mode), padList=pads, paddingMode=code)
    stored, padded = (Quantised(np.uint8(values), 0.5, 9) for values in ([1, 2], [7, 1, 2]))
    yield case("Pad", stored, padded, padList=[1, 0], padValue=7)

    views = {"viewOrigins": lists([[0, 0, 0], [0, 0, 4]]), "concatAxis": 1}
    for kind in ["Concat", "Merger"]:
        yield case(kind, X, np.concatenate([X, POSITIVE], 2), POSITIVE, **views)
    yield case("Stack", X, np.stack([X, POSITIVE], 1), POSITIVE, axis=1)
    origins = described(ORIGINS, viewOrigins=lists([[0, 0, 0], [0, 1, 2]]))
    sizes = lists([[2, 3, 1], [1, 2, 2]])
    yield case("Splitter", X, [X[..., :1], X[:1, 1:, 2:]], origins=origins, viewSizes=sizes)
    yield case("Slice", X, X[1:2, :2, 1:], begin=[1, 0, 1], size=[1, 2, 3])
    bounds = {"begin": [-1, 1, 1], "end": [0, 3, 0], "stride": [1, 2, -1]}
    yield case("StridedSlice", X, X[-1, :3:2, :0:-1], beginMask=6, shrinkAxisMask=1, **bounds)
    yield case(
        "StridedSlice", X, X[None, ..., 1::-1], newAxisMask=1, ellipsisMask=2, endMask=4, **bounds
    )
    yield case("Gather", X, X[:, INDICES], INDICES, axis=1)
    yield case("Gather", X, X[1], np.int32([1]))
    yield case("GatherNd", X, X[[1, 0], [2, 1]], INDICES)
    ones = np.ones_like(X[0, :2])
    for code, y in enumerate([1, X + 1, X - 1, np.maximum(X, 1), np.minimum(X, 1)]):
        yield case("ScatterNd", X, np.where(MARKED, y, X), INDICES, ones, function=code)
    marked = np.float32(np.broadcast_to(MARKED, X.shape))
    yield case("ScatterNd", np.int32(X.shape), marked, INDICES, ones, inputEnabled=0)


def quantised_products():
    """With a scale for each output. The expected values are within a step."""
    x = Quantised(quantise(IMAGE, np.int8, 1 / 32, 3), 1 / 32, 3)
    real = (np.float64(x.values) - 3) / 32
    scales = np.float32(np.arange(1, 17) / 256)
    bias = np.int32(BIAS * 32 / scales)
    stored = np.int8(np.clip(DEPTHWISE * 30, -127, 127))
    taps = windows(real.repeat(2, -1), [2, 3], **WINDOW)
    y = np.einsum("nhwcij,ijc->nhwc", taps, stored[0] * np.float64(scales)) + bias * scales / 32
    y = Quantised(quantise(y, np.int8, 0.125, -5), 0.125, -5)
    fields = {"biasEnabled": 1, "dataLayout": NHWC, **window_fields(**WINDOW)}
    yield case("DepthwiseConvolution2d", x, y, Quantised(stored, scales, 0, 3), bias, **fields)
    old = Quantised(stored.reshape(2, 3, 8, 2).transpose(3, 2, 0, 1), scales, 0, 0)
    yield case("DepthwiseConvolution2d", x, y, own=(old, bias), is_old=True, **fields)
    y = Quantised(quantise(np.clip(real, 0, 1), np.uint8, 1 / 200, 10), 1 / 200, 10)
    yield case("Activation", x, y, activationFunction=4, a=1)


CASES = [
    *laid_out(False),
    *laid_out(True),
    *elementwise(),
    *products_and_reductions(),
    *movement(),
    *quantised_products(),
]
