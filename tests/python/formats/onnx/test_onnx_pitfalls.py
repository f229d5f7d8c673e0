"""Faults that other runtimes have had, each with its neighbours, on every backend."""

import itertools

import numpy as np
import pytest

import ferrule
import onnx_oracle
from onnx_builder import Builder, floats, int64s
from placed import at_each_offset, before_a_guard_page, run_in_place


def values(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


@pytest.fixture
def run(backends):
    """The one output of a builder's model."""
    return lambda b, y: ferrule.load(b.bytes(y), backends=backends).run(b.feeds)[y]


@pytest.fixture
def apply(run):
    """One operator, whose first operand is an input."""

    def apply(operator, x, *constants, **attributes):
        b = Builder()
        return run(b, b.node(operator, b.input(x), *constants, **attributes))

    return apply


@pytest.fixture
def agree(backends):
    return lambda b, *y, **how: onnx_oracle.assert_agrees(b.model(*y), b.feeds, backends, **how)


def test_dilation_with_same_padding(apply):
    row, ones = np.arange(8, dtype=np.float32).reshape(1, 1, 1, 8), np.ones((1, 1, 1, 3), "f")
    y = apply("Conv", row, ones, dilations=[1, 2], auto_pad="SAME_UPPER")
    assert y.ravel().tolist() == [2, 4, 6, 9, 12, 15, 10, 12]


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_is_the_explicit_padding_that_it_stands_for(apply, mode):
    for size, kernel, stride, dilation in itertools.product((7, 8), (2, 3), (1, 2), (2, 3)):
        total = (-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size
        pads = [total // 2, total - total // 2][:: 1 if mode == "SAME_UPPER" else -1]
        x, weights = values(1, 2, size), values(3, 2, kernel)
        steps = {"strides": [stride], "dilations": [dilation]}
        b = Builder()
        y = b.node("Conv", b.input(x), weights, pads=pads, **steps)
        actual = apply("Conv", x, weights, auto_pad=mode, **steps)
        onnx_oracle.assert_close({y: actual}, onnx_oracle.run(b.model(y), b.feeds))


@pytest.mark.parametrize(("inputs", "filters"), [(3, 45), (1, 7), (17, 1), (9, 33)])
def test_channel_counts_that_fill_no_vector(agree, inputs, filters):
    b = Builder()
    x, weights = b.input(values(1, inputs, 9, 11)), values(filters, inputs, 3, 3)
    agree(b, [b.node("Conv", x, weights, strides=[stride] * 2) for stride in (1, 2)])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_per_channel_scales(apply, dtype):
    unit = np.float32(1), dtype(0)
    weights = np.ones((2, 2), dtype), floats(1, 4), np.zeros(2, dtype)
    assert apply("QLinearMatMul", np.ones((1, 2), dtype), *unit, *weights, *unit).tolist() == [
        [2, 8]
    ]
    weights = np.ones((4, 1, 3, 3), dtype), floats(1, 2, 4, 8), np.zeros(4, dtype)
    y = apply("QLinearConv", np.ones((1, 4, 3, 3), dtype), *unit, *weights, *unit, group=4)
    assert y.ravel().tolist() == [9, 18, 36, 72]


def test_the_divisor_of_an_average(apply):
    window = {"kernel_shape": [7], "strides": [3], "pads": [3, 3], "ceil_mode": 1}
    x = np.ones((1, 1, 9), np.float32)
    counted = apply("AveragePool", x, count_include_pad=1, **window)
    np.testing.assert_allclose(counted.ravel(), [4 / 7, 1, 6 / 7, 0.5], 1e-6)
    np.testing.assert_allclose(apply("AveragePool", x, **window).ravel(), [1, 1, 1, 1], 1e-6)


def test_padding_is_not_folded_into_a_maximum(run):
    b = Builder()
    padded = b.node("Pad", b.input(-np.ones((1, 1, 4, 4), "f")), int64s(0, 0, 1, 1, 0, 0, 1, 1))
    y = b.node("MaxPool", padded, kernel_shape=[3, 3], strides=[2, 2])
    assert run(b, y).ravel().tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize(("mode", "value"), [("constant", 0), ("constant", 2), ("reflect", 0)])
def test_padding_before_any_window(agree, mode, value):
    b = Builder()
    x, pads = b.input(values(1, 2, 5, 5)), int64s(0, 0, 1, 2, 0, 0, 0, 1)
    padded = [b.node("Pad", x, pads, np.float32(value), mode=mode) for _ in range(3)]
    window = {"kernel_shape": [3, 3], "pads": [1, 0, 1, 0]}
    pooled = b.node("MaxPool", padded[0], **window), b.node("AveragePool", padded[1], **window)
    agree(b, pooled, b.node("Conv", padded[2], values(2, 2, 3, 3), **window))


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -5), (np.uint8, 200)])
def test_quantised_padding(run, dtype, zero):
    b = Builder()
    encoding = np.float32(0.5), dtype(zero)
    padded = b.node("Pad", b.node("DequantizeLinear", b.input(dtype([7])), *encoding), int64s(1, 1))
    assert run(b, b.node("QuantizeLinear", padded, *encoding)).tolist() == [zero, 7, zero]


@pytest.mark.parametrize(
    ("mapping", "expected"), [("align_corners", [0, 1, 2, 3]), ("half_pixel", [0, 0.75, 2.25, 3])]
)
@pytest.mark.parametrize("axis", range(4))
def test_resize_coordinates(apply, mapping, expected, axis):
    x = np.moveaxis(floats(0, 3).reshape(2, 1, 1, 1), 0, axis)
    method = {"mode": "linear", "coordinate_transformation_mode": mapping, "axes": [axis]}
    np.testing.assert_allclose(
        apply("Resize", x, None, None, int64s(4), **method).ravel(), expected, 1e-6
    )


@pytest.mark.parametrize("make", [Builder.constant, Builder.input])
def test_an_empty_optional_input(run, make):
    b = Builder(opset=11)
    x, nothing = b.input(values(1, 1, 2, 2)), make(b, floats())
    assert run(b, b.node("Resize", x, nothing, nothing, int64s(1, 1, 3, 5))).shape == (1, 1, 3, 5)
    y = b.node("Resize", x, nothing, floats(1, 1, 2, 3), make(b, int64s()))
    assert run(b, y).shape == (1, 1, 4, 6)


@pytest.mark.parametrize(
    "shapes",
    [[(2, 4, 4), (1, 1, 4, 4)], [(), (3, 2)], [(5, 1, 3), (2, 1, 4, 1)], [(3,), (1, 1, 1)]],
)
def test_broadcasting_across_ranks(apply, shapes):
    for p, q in itertools.permutations([values(*shape) for shape in shapes]):
        for operator, function in [("Add", np.add), ("Sub", np.subtract), ("Less", np.less)]:
            np.testing.assert_array_equal(apply(operator, p, q), function(p, q), strict=True)


@pytest.mark.parametrize("axis", [-1, -2, -3])
def test_negative_axes(apply, agree, axis):
    x = values(1, 2, 3)
    np.testing.assert_array_equal(apply("Concat", x, -x, axis=axis), np.concatenate([x, -x], axis))
    b = Builder()
    x = b.input(values(2, 3, 4))
    results = [b.node(name, x, axis=axis) for name in ("Softmax", "ArgMax", "Flatten")]
    results += [b.node(name, x, int64s(axis)) for name in ("ReduceMean", "Unsqueeze")]
    agree(b, results, b.node("Gather", x, int64s(-1, 0), axis=axis))


@pytest.mark.parametrize("axes", [[0], [1], [2], [3], [1, 3], [2, 3]])
def test_reducing_any_axis_of_quantised_values(agree, axes):
    b = Builder()
    x = b.input(np.random.default_rng(0).integers(-128, 128, (1, 3, 3, 3), np.int8))
    real = b.node("DequantizeLinear", x, np.float32(0.5), np.int8(-5))
    mean = b.node("ReduceMean", real, int64s(*axes))
    agree(b, b.node("QuantizeLinear", mean, np.float32(0.4), np.int8(3)), steps=1)


def test_joining_different_scales(run):
    b = Builder()
    x = b.input(np.int8([4]))
    parts = [b.node("DequantizeLinear", x, np.float32(scale)) for scale in (0.5, 0.25)]
    y = b.node("QuantizeLinear", b.node("Concat", *parts, axis=0), np.float32(0.25), np.int8(0))
    assert run(b, y).tolist() == [8, 4]


def test_an_input_is_not_overwritten(agree):
    b = Builder()
    x = values(1, 4, 6, 6)
    y = b.node("Relu", b.input(x))
    for _ in range(3):
        y = b.node("Conv", y, values(4, 4, 1, 1))
    net = agree(b, y)
    np.testing.assert_array_equal(net.run([x])[y], net.run([x])[y])
    np.testing.assert_array_equal(x, values(1, 4, 6, 6))


def test_an_output_that_is_also_read(agree):
    b = Builder()
    x = b.input(values(1, 2, 5, 5))
    y = b.node("Conv", x, values(3, 2, 3, 3))
    net = agree(b, y, b.node("Relu", y), b.node("Identity", y), b.node("Add", y, y), x)
    assert net.run(b.feeds)[y].min() < 0


def test_the_size_of_a_transposed_convolution(apply):
    operands = np.ones((1, 1, 1, 2), "f"), np.ones((1, 1, 1, 3), "f"), floats(10)
    for size in [{"output_shape": [1, 6]}, {"output_padding": [0, 1]}]:
        y = apply("ConvTranspose", *operands, strides=[1, 2], **size)
        assert y.ravel().tolist() == [11, 11, 12, 11, 11, 10]


def test_the_borders_of_a_quantised_transposed_convolution(agree):
    random = np.random.default_rng(0)
    b = Builder()
    x, weights = (
        random.integers(-128, 128, shape, np.int8) for shape in [(1, 8, 4, 4), (8, 4, 4, 4)]
    )
    x = b.node("DequantizeLinear", b.input(x), np.float32(0.1), np.int8(9))
    weights = b.node("DequantizeLinear", weights, floats(1, 2, 3, 4) / 100, axis=1)
    y = b.node("ConvTranspose", x, weights, strides=[2, 2], pads=[1, 1, 1, 1])
    agree(b, b.node("QuantizeLinear", y, np.float32(2), np.int8(-3)), steps=1)


@pytest.mark.parametrize("operator", ["GlobalAveragePool", "ReduceMean"])
def test_half_precision_sums(apply, backends, operator):
    b = Builder()
    y = b.node(operator, b.input(np.full((1, 1, 64, 64), 20, np.float32)))
    net = ferrule.load(b.bytes(y), backends=backends, options={"precision": "fp16"})
    assert net.run(b.feeds)[y].item() == 20
    assert apply(operator, np.full((1, 1, 64, 64), 20, np.float16)).item() == 20


@pytest.mark.parametrize("depth", [4, 64, 1001])
@pytest.mark.parametrize(
    "pair",
    [(np.uint8(255), np.int8(127)), (np.int8(-128), np.int8(-128)), (np.uint8(255), np.uint8(255))],
)
def test_integer_sums_do_not_saturate(apply, pair, depth):
    a, b = (np.full(depth, value) for value in pair)
    expected = depth * int(pair[0]) * int(pair[1])
    assert apply("MatMulInteger", a[None], b[:, None]).item() == expected
    assert apply("ConvInteger", a.reshape(1, -1, 1, 1), b.reshape(1, -1, 1, 1)).item() == expected


@pytest.mark.parametrize("operator", ["Softmax", "Sigmoid", "Transpose", "GlobalAveragePool"])
def test_nothing_is_read_past_the_end(backends, operator):
    x = values(1, 64, 64, 3)
    b = Builder()
    model = b.bytes(b.node(operator, b.input(x)))
    actual = ferrule.load(model, backends=backends).run([before_a_guard_page(x)])
    onnx_oracle.assert_close(actual, onnx_oracle.run(model, [x]))


def test_a_model_at_any_address(backends):
    b = Builder()
    y = b.node("Conv", b.input(values(1, 3, 5, 5)), values(4, 3, 3, 3), values(4))
    model = b.bytes(b.node("Mul", b.node("Reshape", y, int64s(4, 9)), values(9)))
    ((name, expected),) = onnx_oracle.run(model, b.feeds).items()
    for moved in at_each_offset(model):
        actual = run_in_place(moved, list(b.feeds.values()), expected, backends)
        onnx_oracle.assert_close({name: actual}, {name: expected})


@pytest.mark.parametrize("operator", ["ReduceMax", "ReduceMin", "Max", "Min"])
def test_nan_is_kept_wherever_it_lies(apply, operator):
    for size, place in [(2, 0), (2, 1), (37, 0), (37, 18), (37, 36)]:
        x = np.ones(size, np.float32)
        x[place] = np.nan
        other = [] if operator.startswith("Reduce") else [np.zeros(size, np.float32)]
        assert np.isnan(apply(operator, x, *other)).sum() == 1


def test_tensors_with_no_elements(apply):
    assert apply("Concat", floats(), floats(1, 2), axis=0).tolist() == [1, 2]
    empty = values(0, 3)
    assert apply("Add", empty, values(3)).shape == (0, 3)
    assert apply("Softmax", empty).shape == (0, 3)
    assert apply("MatMul", empty, values(3, 2)).shape == (0, 2)
    assert apply("MatMul", empty.T, values(0, 2)).tolist() == [[0, 0]] * 3
    assert apply("ReduceSum", empty, int64s(0)).tolist() == [[0, 0, 0]]
    assert apply("Conv", values(0, 2, 4, 4), values(3, 2, 3, 3)).shape == (0, 3, 2, 2)


@pytest.mark.parametrize("axes", [[1], [0]], ids=["along rows", "across them"])
def test_equal_values_normalise_to_nought(backends, axes):
    """Summing 1.8 a few thousand times in float32 drifts, and the small spread magnifies that."""
    b = Builder()
    x = b.input(np.full((2240, 8) if axes == [0] else (8, 2240), 1.8, np.float32))
    centred = b.node("Sub", x, b.node("ReduceMean", x, axes))
    variance = b.node("ReduceMean", b.node("Mul", centred, centred), axes)
    y = b.node("Div", centred, b.node("Sqrt", b.node("Add", variance, np.float32(1e-5))))
    assert np.abs(ferrule.load(b.bytes(y), backends=backends).run(b.feeds)[y]).max() < 1e-6


@pytest.mark.parametrize(
    ("shape", "axis"), [((50_000, 3), 0), ((7, 900, 3), 1), ((1000, 40), -1), ((300, 1), 0)]
)
def test_unique_slices_take_no_table_of_all_pairs(backends, shape, axis):
    rng = np.random.default_rng(0)
    x = rng.integers(-20, 20, shape).astype(np.float32)
    x = np.take(x, rng.integers(0, shape[axis], shape[axis]), axis)
    b = Builder()
    model = b.bytes(*b.node("Unique", b.input(x), axis=axis, outputs=4))
    listed = [*backends, "cpu"] if backends == ["opencl"] else backends  # for its NON_ZERO
    network = ferrule.load(model, backends=listed, options={"memory_limit": "64M"})
    expected = np.unique(x, True, True, True, axis=axis)
    for actual, wanted in zip(network.run(b.feeds).values(), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted.reshape(actual.shape))
