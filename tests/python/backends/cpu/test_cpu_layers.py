"""The cpu backend against ref on seeded layers, over types, roundings, levels and threads.

Each case is a function that draws a small graph. Its inputs are often channels of a wider tensor
and its output part of one, so that kernels meet strided rows, and elementwise layers often follow,
so that they are fused. Integers must have ref's bits. FERRULE_TEST_THREADS fixes the threads.
"""

import os

import numpy as np
import pytest

from corpus import relative_error
from cpu_levels import levels
from graphs import Error, Graph, Quantised

FLOAT = np.float32
BYTES = (np.int8, np.uint8)
ROUNDINGS = ("float", "single", "double")
CHANNELS = (1, 2, 3, 4, 7, 8, 16, 17, 24, 33, 58, 64, 72)
FUNCTIONS = (
    *("abs", "neg", "square", "exp", "tanh", "erf", "sigmoid", "silu", "gelu", "gelu_tanh"),
    *("hard_swish", "hard_sigmoid", "leaky_relu", "elu", "linear"),
)


class Case:
    """A graph under construction, in one type."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.graph = Graph()
        self.is_float = seed % 3 == 0
        # Large enough that threads share the work.
        self.is_large = seed % 4 == 1
        self.dtype = FLOAT if self.is_float else self.pick(*BYTES)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, least, most, count=None):
        return self.random.integers(least, most + 1, count).tolist()

    def encoding(self, scale=0.05, dtype=None):
        """Keywords for a layer's output."""
        if self.is_float:
            return {}
        dtype = dtype or self.dtype
        zero_point = int(np.iinfo(dtype).min) + self.pick(0, 128, 255, *self.between(60, 200, 5))
        factor = self.pick(1, self.random.uniform(0.5, 2))
        return {"dtype": dtype, "scale": scale * factor, "zero_point": zero_point}

    def values(self, shape, dtype=None):
        if self.is_float:
            return self.random.standard_normal(shape).astype(FLOAT)
        limits = np.iinfo(dtype or self.dtype)
        return self.random.integers(limits.min, limits.max + 1, shape).astype(limits.dtype)

    def operand(self, shape, encoding=None):
        encoding = encoding or self.encoding(dtype=None if self.is_float else self.dtype)
        values = self.values(shape, encoding.get("dtype"))
        if self.is_float:
            return values
        return Quantised(values, encoding["scale"], encoding["zero_point"])

    def input(self, shape, encoding=None):
        if not shape or self.pick(True, False):
            return self.graph.input(self.operand(shape, encoding))
        wider = self.graph.input(self.operand([*shape[:-1], shape[-1] + 3], encoding))
        return self.graph.layer("slice", wider, axes=[-1], starts=[1], ends=[-2])

    def image(self, channels):
        sides = self.between(20, 50, 2) if self.is_large else self.between(1, 9, 2)
        return [self.pick(1, 1, 2), *sides, channels]

    def shape(self):
        if self.is_large:
            return self.image(self.pick(*CHANNELS))
        return [*self.between(1, 5, self.between(0, 3)), self.pick(*CHANNELS)]

    def clamp(self):
        if self.pick(True, False):
            return {}
        return {"min": -0.5, "max": 2} if self.is_float else {"min": 3, "max": 120}

    def rounding(self):
        return {} if self.is_float else {"rounding": self.pick(*ROUNDINGS)}

    def weights(self, shape, axis):
        if self.is_float:
            return self.values(shape)
        dtype = self.pick(*BYTES)
        count = self.pick(1, shape[axis])
        middle = int(np.iinfo(dtype).min) + 128
        zero_points = middle + self.pick(0, 1) * self.random.integers(-128, 128, count)
        scales = self.random.uniform(0.005, 0.02, count)
        return Quantised(self.values(shape, dtype), scales, zero_points, axis)

    def weighted(self, op, x, weights, channels, depth, **settings):
        bias = (
            self.values(channels)
            if self.is_float
            else np.int32(self.between(-9999, 9999, channels))
        )
        bias = self.pick(None, bias, bias)
        if not self.is_float and self.between(0, 7) == 0:
            return self.graph.layer(op, x, weights, bias, dtype=np.int32, **settings), None
        encoding = self.encoding(0.08 * depth**0.5, self.pick(*BYTES))
        settings |= {**encoding, **self.clamp(), **self.rounding()}
        return self.graph.layer(op, x, weights, bias, **settings), encoding

    def follow(self, y, encoding, shape):
        """Adds elementwise layers, and perhaps a concatenation. `shape` broadcasts to y's."""
        for _ in range(self.pick(0, 0, 1, 2, 3) if encoding is not None else 0):
            kind = self.pick("unary", "binary", "binary", "convert")
            encoding = self.encoding(0.1, self.pick(*BYTES))
            if kind == "unary":
                function = self.pick(*(name for name in FUNCTIONS if name != "exp"))
                y = self.graph.layer("unary", y, function=function, alpha=0.3, beta=0.1, **encoding)
            elif kind == "binary":
                other = self.pick(self.input, self.operand)(self.pick(shape, shape, shape[-1:], []))
                y = self.binary(*self.pick((y, other), (other, y), (y, y)), encoding)
            elif self.is_float:
                y = self.graph.layer("clamp", y, min=-1, max=1)
            else:
                y = self.graph.layer("quantise", self.graph.layer("dequantise", y), **encoding)
        if encoding is not None and self.pick(True, False):
            y = self.graph.layer("concat", y, self.graph.layer("clamp", y, min=1), axis=-1)
        return y

    def binary(self, a, b, encoding):
        functions = ("add", "sub", "mul", *(("min", "max", "prelu") if self.is_float else ()))
        settings = {**encoding, **self.clamp(), **self.rounding()}
        return self.graph.layer("binary", a, b, function=self.pick(*functions), **settings)

    def window(self, image, kernel, most_pad, keeps_size=False):
        """Settings that fit the image, and the output's two sizes."""
        strides = self.pick([1, 1], [1, 1], [2, 2], self.between(1, 3, 2))
        strides = [1, 1] if keeps_size else strides
        dilations = self.pick([1, 1], [1, 1], [2, 2], self.between(1, 3, 2))
        pads = self.pick([0] * 4, [self.between(0, most_pad(size)) for size in kernel * 2])
        sizes = []
        for i in (0, 1):
            reach = (kernel[i] - 1) * dilations[i] + 1
            image[i + 1] = max(image[i + 1], reach)
            sizes.append((image[i + 1] + pads[i] + pads[i + 2] - reach) // strides[i] + 1)
        return {"strides": strides, "dilations": dilations, "pads": pads}, sizes


def convolve(case, groups, channels, outputs, kernel):
    image = case.image(groups * channels)
    window, sizes = case.window(image, kernel, lambda size: size)
    weights = case.weights([groups * outputs, *kernel, channels], 0)
    depth = channels * kernel[0] * kernel[1]
    y, encoding = case.weighted(
        "conv", case.input(image), weights, groups * outputs, depth, **window
    )
    return y, encoding, [image[0], *sizes, groups * outputs]


def conv(case):
    kernel = case.pick([1, 1], [3, 3], case.between(1, 4, 2))
    groups = case.pick(1, 1, 1, 2, 3)
    channels = case.pick(*CHANNELS[: 6 if case.is_large else None])
    return case.follow(*convolve(case, groups, channels, case.pick(*CHANNELS, 130), kernel))


def depthwise(case):
    kernel = case.pick([3, 3], [3, 3], [5, 5], case.between(1, 4, 2))
    return case.follow(*convolve(case, case.pick(*CHANNELS), 1, case.pick(1, 1, 1, 2), kernel))


def separable(case):
    channels, outputs = case.pick(*CHANNELS), case.pick(*CHANNELS)
    y, encoding, shape = convolve(case, channels, 1, 1, case.pick([3, 3], [3, 3], [5, 5]))
    if encoding is None:
        return y
    weights = case.weights([outputs, 1, 1, channels], 0)
    y, encoding = case.weighted("conv", y, weights, outputs, channels * 25)
    return case.follow(y, encoding, [*shape[:3], outputs])


def winograd(case):
    """3x3 with enough channels and pixels for each size of tile."""
    channels, outputs = case.pick(16, 17, 24, 40), case.pick(16, 24, 33, 72)
    image, pads = [case.pick(1, 2), *case.between(4, 19, 2), channels], case.between(0, 2, 4)
    weights = case.weights([outputs, 3, 3, channels], 0)
    y, encoding = case.weighted(
        "conv", case.input(image), weights, outputs, channels * 9, pads=pads
    )
    sizes = [image[i + 1] + pads[i] + pads[i + 2] - 2 for i in (0, 1)]
    return case.follow(y, encoding, [image[0], *sizes, outputs])


def pipeline(case):
    """Windowed layers in a row, with so much between them that it goes through in bands."""
    case.is_large = True
    shape = [case.pick(1, 1, 2), *case.between(*((60, 80) if case.is_float else (120, 140)), 2), 3]
    y = case.input(shape)
    for kind in ("conv", *case.random.permutation(["depthwise", "pointwise", "pool"])):
        kernel = [1, 1] if kind == "pointwise" else case.between(1, 3, 2)
        window, shape[1:3] = case.window(
            shape, kernel, lambda size: size - 1, case.between(0, 2) > 0
        )
        if kind == "pool":
            y = case.graph.layer("pool", y, window=kernel, function="max", **window)
            continue
        inputs = 1 if kind == "depthwise" else shape[3]
        shape[3] = shape[3] if kind == "depthwise" else case.pick(24, 33)
        weights, depth = (
            case.weights([shape[3], *kernel, inputs], 0),
            inputs * kernel[0] * kernel[1],
        )
        encoding = case.encoding(0.08 * depth**0.5)
        y = case.graph.layer("conv", y, weights, **window, **encoding, **case.rounding())
        if case.pick(True, False):
            y = case.binary(y, case.input(case.pick(shape, shape[3:])), case.encoding(0.1))
    return y


def transpose_conv(case):
    channels, outputs = case.pick(*CHANNELS[:7]), case.pick(*CHANNELS[:8])
    kernel, strides = case.between(1, 4, 2), case.between(1, 3, 2)
    image = np.maximum(case.image(channels), [1, 3, 3, 1]).tolist()
    pads = [case.between(0, (size + 1) // 2 - 1 + (size > 2)) for size in kernel * 2]
    extra = [case.between(0, stride - 1) for stride in strides]
    weights = case.weights([outputs, *kernel, channels], 0)
    settings = {"strides": strides, "pads": pads, "output_padding": extra}
    y, encoding = case.weighted(
        "transpose_conv", case.input(image), weights, outputs, 16, **settings
    )
    return case.follow(y, encoding, [outputs])


def matmul(case):
    rows = case.between(60, 130) if case.is_large else case.between(1, 14)
    depth, columns = case.between(1, 150), case.pick(*CHANNELS, 200)
    depth, columns = case.pick((depth, columns), (depth + 128, columns + 128))
    flip_a, flip_b = case.is_float and case.pick(False, True), case.pick(False, True)
    batches = case.pick(([], []), ([2], []), ([3], [3]), ([2, 1], [3]), ([], [2]))
    a = case.input([*batches[0], *((depth, rows) if flip_a else (rows, depth))])
    shape = [*batches[1], *((columns, depth) if flip_b else (depth, columns))]
    b = case.pick(case.weights(shape, len(shape) - 1 - flip_b), case.input(shape))
    y, encoding = case.weighted(
        "matmul", a, b, columns, depth, transpose_a=flip_a, transpose_b=flip_b
    )
    return case.follow(y, encoding, [*np.broadcast_shapes(*batches), rows, columns])


def thin_matmul(case):
    """Of two variables, with few rows or few columns."""
    case.is_float, case.dtype = True, FLOAT
    few, depth = case.between(1, 5), case.between(30, 200)
    many = case.between(1500, 5000) if case.is_large else case.between(1, 90)
    (rows, columns), flip = case.pick((few, many), (many, few)), case.pick(False, True)
    batches = case.pick(([], []), ([2], []), ([3], [3]), ([], [2]))
    a = case.input([*batches[0], rows, depth])
    b = case.input([*batches[1], *((columns, depth) if flip else (depth, columns))])
    y, encoding = case.weighted("matmul", a, b, columns, depth, transpose_b=flip)
    return case.follow(y, encoding, [*np.broadcast_shapes(*batches), rows, columns])


def hybrid(case):
    """Floats by dequantised weights. They stay bytes if they are many or the rows are few, unless
    their scales or zero points do not suit."""
    case.is_float, case.dtype = True, FLOAT
    rows, depth, columns = case.between(1, 9), case.between(1, 250), case.pick(*CHANNELS, 200)
    depth, columns = (1200, 500) if case.is_large else (case.pick(depth, columns), columns)
    flip = case.pick(0, 1)
    shape, axis = [columns, depth][:: 2 * flip - 1], case.pick(1 - flip, 1 - flip, flip)
    scales = case.random.uniform(0.005, 0.02, case.pick(1, shape[axis]))
    zero_points = np.full(scales.size, case.pick(0, 0, 0, 3))
    stored = Quantised(np.int8(case.random.integers(-128, 128, shape)), scales, zero_points, axis)
    x, weights = case.input([rows, depth]), case.graph.layer("dequantise", stored)
    y, encoding = case.weighted("matmul", x, weights, columns, depth, transpose_b=flip)
    return case.follow(y, encoding, [rows, columns])


def narrow_floats(case):
    """Floats by weights that stay in 16 bits."""
    case.is_float, case.dtype = True, FLOAT
    rows = case.between(60, 300) if case.is_large else case.between(1, 9)
    depth, columns, flip = case.between(100, 250), case.between(100, 250), case.pick(0, 1)
    stored = np.float16(case.random.normal(0, 0.1, [columns, depth][:: 2 * flip - 1]))
    stored = case.pick(stored, case.graph.layer("cast", stored, dtype="bfloat16"))
    x, weights = case.input([rows, depth]), case.graph.layer("cast", stored, dtype=FLOAT)
    y, encoding = case.weighted("matmul", x, weights, columns, depth, transpose_b=flip)
    return case.follow(y, encoding, [rows, columns])


def pool(case):
    image, encoding = case.image(case.pick(*CHANNELS)), case.encoding()
    kernel = case.pick([2, 2], [3, 3], case.between(1, 4, 2), image[1:3])
    window, _ = case.window(image, kernel, lambda size: size - 1)
    if case.pick(True, False) and window["strides"] == [2, 2] and min(kernel) > 2:
        window |= {"ceil_mode": 1, "pads": [1] * 4}
    settings = {
        "function": case.pick("max", "mean"),
        "count_padding": case.pick(0, 1),
        **case.clamp(),
    }
    y = case.graph.layer(
        "pool", case.input(image, encoding), window=kernel, **window, **settings, **encoding
    )
    return case.follow(y, encoding, image[-1:])


def int16(case):
    """A convolution or a matrix product, and perhaps a pool."""
    case.is_float, case.dtype = False, np.int16
    groups = case.pick(1, 1, 2, case.pick(*CHANNELS))
    channels, outputs = (1, 1) if groups > 2 else (case.pick(*CHANNELS[:9]), case.pick(*CHANNELS))
    image, kernel = case.image(groups * channels), case.pick([1, 1], case.between(1, 3, 2))
    op, axis, shape = "conv", 0, [groups * outputs, *kernel, channels]
    settings, sizes = case.window(image, kernel, lambda size: size)
    if not case.between(0, 2):
        op, axis, sizes = "matmul", case.pick(0, 1), image[1:3]
        shape, settings = [outputs, image[3]][:: 1 - 2 * axis], {"transpose_b": 1 - axis}
    count = shape[axis]
    scales = case.random.uniform(0.005, 0.02, case.pick(1, count))
    weights = Quantised(case.values(shape, np.int8), scales, np.zeros(scales.size, int), axis)
    bias = case.pick(None, np.int32, np.int64, np.int64)
    most = 2**34 if bias is np.int64 and case.pick(0, 1) else 2**20
    bias = bias and bias(case.between(-most, most, count))
    scale = 0.001 * max((np.prod(shape) / count) ** 0.5, most / 2**22)
    encoding = {"dtype": np.int16, "scale": scale, "zero_point": 0}
    settings |= encoding | case.rounding() | case.pick({}, {"min": 0, "max": 20000})
    y = case.graph.layer(
        op, case.input(image, encoding | {"scale": 0.001}), weights, bias, **settings
    )
    window = [case.between(1, size) for size in sizes]
    function = case.pick("max", "mean")
    return [y, case.graph.layer("pool", y, window=window, function=function, **encoding)]


def resize(case):
    image, encoding = case.image(case.pick(*CHANNELS)), case.encoding()
    sizes = case.pick([2 * image[1], 2 * image[2]], case.between(1, 40, 2))
    settings = {
        "interpolation": case.pick("nearest", "linear", "linear"),
        "coordinates": case.pick("asymmetric", "half_pixel", "align_corners"),
        "nearest": case.pick("floor", "half_up"),
        **case.rounding(),
    }
    y = case.graph.layer(
        "resize", case.input(image, encoding), axes=[1, 2], sizes=sizes, **settings, **encoding
    )
    return case.follow(y, encoding, [image[0], *sizes, image[3]])


def elementwise(case):
    shape, encoding = case.shape(), case.encoding(0.1, case.pick(*BYTES))
    shapes = [[case.pick(size, size, 1) for size in shape] for _ in range(2)]
    y = case.binary(case.input(shapes[0]), case.input(shapes[1][case.between(0, 1) :]), encoding)
    return case.follow(y, encoding, shapes[0])


def convert(case):
    x, target = case.input(case.shape()), case.pick(*BYTES)
    if case.is_float:
        x = case.graph.layer("binary", x, FLOAT(64), function="mul")
        encoding = {"dtype": target, "scale": case.pick(0.5, 0.7), "zero_point": 9}
        op, settings = case.pick(
            ("cast", {"dtype": target}), ("quantise", {"ties_away": case.pick(0, 1), **encoding})
        )
    else:
        op, settings = case.pick(
            ("cast", {"dtype": case.pick(FLOAT, np.int32, target)}),
            ("dequantise", {}),
            ("clamp", {"min": 2.5, "max": 99.5}),
            ("rescale", {**case.encoding(dtype=target), **case.rounding(), **case.clamp()}),
        )
    return case.graph.layer(op, x, **settings)


def reduce(case):
    shape, encoding = case.shape(), case.encoding()
    first = case.between(0, len(shape) - 1)
    axes = list(range(first, case.between(first + 1, len(shape))))
    function = case.pick("add", "mean", "max", "min")
    x = case.input(shape, encoding)
    if function in ("add", "mean"):
        encoding = {**case.encoding(0.2), **case.rounding()}
    return case.graph.layer(
        "reduce", x, function=function, axes=axes, keep_dims=case.pick(0, 1), **encoding
    )


def arg_reduce(case):
    shape = case.shape()
    settings = {"reverse": case.pick(0, 1), "dtype": case.pick(np.int32, np.int64), "keep_dims": 1}
    axis = case.pick(-1, case.between(0, len(shape) - 1))
    return case.graph.layer(
        "arg_reduce",
        case.input(shape),
        function=case.pick("arg_min", "arg_max"),
        axis=axis,
        **settings,
    )


def softmax(case):
    shape = case.shape()
    settings = {"axis": case.pick(-1, case.between(0, len(shape) - 1)), "beta": case.pick(1, 0.3)}
    if case.is_float:
        settings["logarithm"] = case.pick(0, 1)
    else:
        settings |= {"dtype": case.dtype, "scale": 1 / 256, "zero_point": np.iinfo(case.dtype).min}
    y = case.graph.layer("softmax", case.input(shape), **settings)
    return case.graph.layer("concat", y, case.graph.layer("clamp", y, min=0), axis=-1)


def move(case):
    shape, encoding = case.shape(), case.encoding()
    rank, x = len(shape), case.input(shape, encoding)
    axis = case.pick(rank - 1, case.between(0, rank - 1))
    size = shape[axis]
    shuffle = np.arange(size - size % 2).reshape(2, -1).T.ravel() if size > 1 else np.int64([0])
    indices = case.pick(shuffle, np.int32(case.between(-size, size - 1, case.between(1, 40))))
    other = case.input([*shape[:axis], case.between(1, 5), *shape[axis + 1 :]], encoding)
    border = case.pick("reflect", "symmetric", "edge", "wrap")
    op, inputs, settings = case.pick(
        ("transpose", [x], {"permutation": case.random.permutation(rank)}),
        ("slice", [x], {"axes": [axis], "steps": [case.pick(2, 3, -1)]}),
        ("concat", [x, other, x], {"axis": axis}),
        ("pad", [x], {"pads": [case.pick(0, 0, 1, 5) for _ in range(2 * rank)]}),
        ("pad", [x], {"pads": [case.pick(0, 0, 1, 2) for _ in range(2 * rank)], "border": border}),
        ("broadcast", [x], {"shape": [2, *(size if size > 1 else 3 for size in shape)]}),
        ("gather", [x, indices], {"axis": axis}),
        ("gather", [x, case.graph.input(indices)], {"axis": axis}),
        ("reshape", [x], {"shape": [-1]}),
    )
    return case.graph.layer(op, *inputs, **settings)


def detect(case):
    boxes, classes = case.between(1, 400), case.between(1, 30)
    anchors = case.random.uniform(0.1, 0.9, (boxes, 4)).astype(FLOAT)
    scores = case.input([2, boxes, classes + case.pick(0, 1)])
    settings = {"factors": [10, 10, 5, 5], "count": case.between(1, 30), "classes": classes}
    limits = {"overlap": case.pick(0.1, 0.6), "threshold": case.pick(None, 0, 2)}
    return case.graph.layer(
        "detect", case.input([2, boxes, case.pick(4, 6)]), scores, anchors, **settings, **limits
    )


CASES = [
    conv,
    depthwise,
    separable,
    winograd,
    transpose_conv,
    matmul,
    thin_matmul,
    hybrid,
    narrow_floats,
    pool,
    int16,
    resize,
    elementwise,
    convert,
    reduce,
    arg_reduce,
    softmax,
    move,
    detect,
]


def check_seed(draw, seed):
    case = Case(seed)
    made = draw(case)
    model = case.graph.finish(*(made if isinstance(made, list) else [made]))
    expected = model.runner("ref").run()
    for level in levels():
        threads = case.between(2, 4) if case.is_large else 1
        threads = int(os.environ.get("FERRULE_TEST_THREADS", threads))
        where = f"seed {seed} on {level} with {threads} threads"
        runner = model.runner("cpu", threads=threads, **{"cpu.isa": level})
        for actual, wanted in zip(runner.run(), expected, strict=True):
            if case.is_float and wanted.dtype == FLOAT and draw not in (move, detect):
                assert actual.shape == wanted.shape, where
                assert relative_error(actual, wanted) < 1e-4, where
            else:
                np.testing.assert_array_equal(actual, wanted, where, strict=True)


@pytest.mark.parametrize("draw", CASES)
@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.full)], ids=["few", "many"]
)
def test_cpu_agrees_with_ref(draw, seeds):
    for seed in seeds:
        check_seed(draw, seed)


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 90), marks=pytest.mark.full)], ids=["few", "many"]
)
def test_pipelines_agree_with_ref(seeds):
    for seed in seeds:
        check_seed(pipeline, seed)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("op", ["gather_elements", "gather"])
def test_later_steps_wait_for_a_check_of_indices(op, index_type):
    """The indices lie in the arena, where the steps after the gather write."""
    random, graph = np.random.default_rng(0), Graph()
    x = random.normal(size=(512, 256)).astype(FLOAT)
    indices = random.integers(-256, 256, (256, 512) if op == "gather_elements" else (16, 16))
    indices = indices.astype(index_type)
    turned = graph.layer("transpose", graph.input(indices), permutation=[1, 0])
    y = graph.layer("reshape", graph.layer(op, graph.input(x), turned, axis=1), shape=[512, 256])
    y = graph.layer("reshape", graph.layer("transpose", y, permutation=[1, 0]), shape=[512, 256])
    model = graph.finish(graph.layer("softmax", y, axis=-1))
    (expected,) = model.runner("ref").run()
    runner = model.runner("cpu", threads=4)
    wrong = indices.copy()
    wrong[-1, -1] = 256
    for _ in range(20):
        for _ in range(3):
            assert relative_error(*runner.run(), expected) < 1e-5
        with pytest.raises(Error, match="index 256 is out of range"):
            runner.run([wrong, x])
