"""Faults that users of other runtimes have met, as TFLite models, each with its whole kind."""

import itertools

import numpy as np
import pytest

import ferrule
import tflite_oracle as oracle
from placed import at_each_offset, before_a_guard_page, run_in_place
from tflite_builder import SAME, VALID, Model, Scale, Spec, Value, constant, options, single
from tflite_cases import Draw
from tflite_checks import assert_like_litert, assert_matches, run

FLOAT = Spec(np.float32)
REALS = ["f32", "q8", "qu8", "q16"]


def floats(values, *shape):
    return np.asarray(values, np.float32).reshape(shape)


def ints(values):
    return constant(values, None, np.int32)


def window(kind, padding=SAME, stride=1, **fields):
    return options(kind, padding=padding, strideH=stride, strideW=stride, **fields)


def result_of(backends, *operator, **settings):
    return run(*single(*operator), backends, **settings)[0]


def test_dilation_with_same_padding(backends):
    operands = [floats(range(8), 1, 1, 8, 1), constant(np.ones((1, 1, 3, 1), np.float32))]
    for name, kind in (("CONV_2D", "Conv2D"), ("DEPTHWISE_CONV_2D", "DepthwiseConv2D")):
        actual = result_of(backends, name, operands, FLOAT, window(kind, dilationWFactor=2))
        assert actual.ravel().tolist() == [2, 4, 6, 9, 12, 15, 10, 12]


@pytest.mark.parametrize("kind", REALS)
def test_dilation_with_same_padding_at_any_stride(backends, kind):
    d = Draw(kind, 0)
    for stride, dilation, taps in itertools.product((1, 2), (2, 3), (2, 3)):
        x = d.value([1, 7, 8, 3])
        table = window("Conv2D", SAME, stride, dilationHFactor=dilation, dilationWFactor=dilation)
        operands = [x, *d.weights(x, [4, taps, taps, 3], 0)]
        assert_like_litert(*single("CONV_2D", operands, d.result(8), table), backends)


@pytest.mark.parametrize("kind", REALS)
def test_channel_counts_that_fill_no_vector(backends, kind):
    d = Draw(kind, 1)
    for (depth, filters), stride in itertools.product([(3, 45), (1, 1), (17, 7)], (1, 2)):
        x = d.value([1, 9, 11, depth])
        operands = [x, *d.weights(x, [filters, 3, 3, depth], 0)]
        assert_like_litert(
            *single("CONV_2D", operands, d.result(8), window("Conv2D", SAME, stride)), backends
        )


@pytest.mark.parametrize("rounding", ["float", "fixed"])
def test_per_channel_scales(backends, rounding):
    unit = Scale(1.0)
    operands = [
        Value(np.ones((1, 2), np.int8), unit),
        constant(np.ones((2, 2), np.int8), Scale([1, 4])),
    ]
    actual = result_of(
        backends, "FULLY_CONNECTED", operands, Spec(np.int8, unit), rounding=rounding
    )
    assert actual.tolist() == [[2, 8]]


@pytest.mark.parametrize("kind", ["q8", "q16"])
def test_per_channel_scales_in_depthwise(backends, kind):
    d = Draw(kind, 2)
    for depth, multiplier in ((4, 1), (2, 2), (1, 4), (33, 1)):
        x = d.value([1, 5, 5, depth])
        operands = [x, *d.weights(x, [1, 3, 3, depth * multiplier], 3, per_axis=True)]
        table = window("DepthwiseConv2D", depthMultiplier=multiplier)
        assert_like_litert(*single("DEPTHWISE_CONV_2D", operands, d.result(), table), backends)


def test_an_average_leaves_same_padding_out_of_its_divisor(backends):
    table = window("Pool2D", SAME, 3, filterHeight=1, filterWidth=7)
    actual = result_of(
        backends, "AVERAGE_POOL_2D", [np.ones((1, 1, 9, 1), np.float32)], FLOAT, table
    )
    assert_matches(actual, floats([1, 1, 1], 1, 1, 3, 1))


def padded_then(name, x, table, *weights):
    model = Model()
    main, like = model.main, Spec(x.array.dtype, x.scale)
    border = main.operand(ints([[0, 0], [1, 1], [1, 1], [0, 0]]))
    padded = main.op("PAD", [main.operand(x), border], like)
    main.output(main.op(name, [padded, *map(main.operand, weights)], like, table))
    return model.build(), [x.array]


def test_padding_is_not_folded_into_a_maximum(backends):
    table = window("Pool2D", VALID, 2, filterHeight=3, filterWidth=3)
    model = padded_then("MAX_POOL_2D", Value(-np.ones((1, 4, 4, 1), np.float32)), table)
    assert run(*model, backends)[0].ravel().tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize("kind", REALS)
def test_padding_before_any_window(backends, kind):
    d = Draw(kind, 3)
    for padding, stride in itertools.product((SAME, VALID), (1, 2)):
        x = d.value([1, 4, 5, 3])
        table = window("Pool2D", padding, stride, filterHeight=3, filterWidth=3)
        for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
            assert_like_litert(*padded_then(name, x, table), backends)
        weights = d.weights(x, [2, 3, 3, 3], 0)
        assert_like_litert(
            *padded_then("CONV_2D", x, window("Conv2D", padding, stride), *weights), backends
        )


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -5), (np.uint8, 131), (np.int16, 0)])
def test_quantised_padding_is_the_zero_point(backends, dtype, zero):
    x = Value(np.full((1, 2), 9, dtype), Scale(0.5, zero))
    actual = result_of(backends, "PAD", [x, ints([[0, 0], [1, 2]])], Spec(dtype, x.scale))
    assert actual.tolist() == [[zero, 9, 9, zero, zero]]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ({"alignCorners": True}, [0, 1, 2, 3]),
        ({"halfPixelCenters": True}, [0, 0.75, 2.25, 3]),
        ({}, [0, 1.5, 3, 3]),
    ],
)
def test_resize_coordinates(backends, mode, expected):
    table = options("ResizeBilinear", **mode)
    for sizes, shape in (([1, 4], (1, 1, -1, 1)), ([4, 1], (1, -1, 1, 1))):
        actual = result_of(
            backends, "RESIZE_BILINEAR", [floats([0, 3], *shape), ints(sizes)], FLOAT, table
        )
        assert_matches(actual, floats(expected, *shape))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("mode", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
@pytest.mark.parametrize(("size", "resized"), [(40, 240), (97, 31), (13, 300)])
def test_quantised_resize_is_within_a_step_of_exact(backends, dtype, mode, size, resized):
    limits, table = np.iinfo(dtype), options("ResizeBilinear", **mode)
    x = np.random.default_rng(size).integers(limits.min, limits.max, (1, size, size, 3), dtype)
    corners, centre = "alignCorners" in mode, 0.5 * ("halfPixelCenters" in mode)
    positions = (np.arange(resized) + centre) * (size - corners) / (resized - corners) - centre
    weights = np.stack([np.interp(positions, np.arange(size), one) for one in np.eye(size)])
    exact = np.einsum("nhwc,hy,wx->nyxc", x, weights, weights, optimize=True)
    scale = Scale(0.5)
    operands = [Value(x, scale), ints([resized, resized])]
    model, inputs = single("RESIZE_BILINEAR", operands, Spec(dtype, scale), table)
    assert np.abs(run(model, inputs, backends, rounding="float")[0] - exact).max() < 0.55
    assert_like_litert(model, inputs, backends)


def test_fully_connected_takes_ties_away_from_zero_under_fixed_rounding(backends):
    x = Value(np.arange(-100, 100, dtype=np.int8).reshape(-1, 1), Scale(1.0))
    weights = constant(np.ones((2, 1), np.int8), Scale([0.25, 0.375]))
    model, inputs = single("FULLY_CONNECTED", [x, weights], Spec(np.int8, Scale(1.0)))
    real = x.array * [0.25, 0.375]
    (actual,) = run(model, inputs, backends, rounding="fixed")
    np.testing.assert_array_equal(actual, np.trunc(real + np.copysign(0.5, real)))
    assert_like_litert(model, inputs, backends)


@pytest.mark.parametrize("kind", REALS)
def test_broadcasting_across_ranks(backends, kind):
    d = Draw(kind, 4)
    shapes = [([2, 4, 4], [1, 1, 4, 4]), ([1, 1, 4, 4], [2, 4, 1]), ([], [3, 1]), ([3, 1], [5])]
    for name, (a, b) in itertools.product(("ADD", "SUB", "MUL"), shapes):
        model, inputs = single(name, [d.value(a), d.value(b)], d.result(8), options(name.title()))
        assert run(model, inputs, backends)[0].shape == np.broadcast_shapes(a, b)
        assert_like_litert(model, inputs, backends)


@pytest.mark.parametrize("axis", [-1, -2, -3])
def test_negative_axes(backends, axis):
    parts = [floats(range(start, start + 6), 1, 2, 3) for start in (0, 6)]
    joined = result_of(backends, "CONCATENATION", parts, FLOAT, options("Concatenation", axis=axis))
    assert_matches(joined, np.concatenate(parts, axis))
    stacked = result_of(backends, "PACK", parts, FLOAT, options("Pack", valuesCount=2, axis=axis))
    assert_matches(stacked, np.stack(parts, axis))


@pytest.mark.parametrize("kind", REALS)
def test_reducing_any_axes(backends, kind):
    d = Draw(kind, 5)
    for axes in (c for count in range(1, 5) for c in itertools.combinations(range(4), count)):
        table = options("Reducer", keepDims=d.flag())
        assert_like_litert(
            *single("MEAN", [d.value([1, 3, 3, 3]), ints(axes)], d.result(), table), backends
        )


def test_reducing_no_axes_changes_nothing(backends):
    x = floats(range(6), 2, 3)
    assert_matches(result_of(backends, "SUM", [x, ints([])], FLOAT, options("Reducer")), x)


@pytest.mark.parametrize(
    ("index", "begin", "masks"),
    [
        (np.s_[..., 0, 2:], [0, 0, 2], {"ellipsisMask": 1, "shrinkAxisMask": 2, "endMask": 4}),
        (
            np.s_[-1, ..., None],
            [-1, 0, 0],
            {"shrinkAxisMask": 1, "ellipsisMask": 2, "newAxisMask": 4},
        ),
        (np.s_[None, 1:, 2], [0, 1, 2], {"newAxisMask": 1, "endMask": 2, "shrinkAxisMask": 4}),
    ],
)
def test_slice_masks(backends, index, begin, masks):
    x = floats(range(24), 2, 3, 4)
    operands = [x, ints(begin), ints(np.add(begin, 1)), ints([1, 1, 1])]
    assert_matches(
        result_of(backends, "STRIDED_SLICE", operands, FLOAT, options("StridedSlice", **masks)),
        x[index],
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("name", ["CONCATENATION", "PACK"])
def test_joining_different_scales(backends, name, dtype):
    parts = [Value(np.array([4], dtype), Scale(scale)) for scale in (0.5, 0.25)]
    assert result_of(backends, name, parts, Spec(dtype, Scale(0.25))).ravel().tolist() == [8, 4]


def chain(d, x, names):
    """Operators in a row. Gives the model and the result of each."""
    model = Model()
    main, results = model.main, []
    y = main.operand(x)
    for name in names:
        weights = d.weights(x, [4, 1, 1, 4], 0) if name == "CONV_2D" else []
        table = window("Conv2D") if weights else None
        y = main.op(name, [y, *map(main.operand, weights)], d.like(x), table)
        results.append(y)
    return model, results


@pytest.mark.parametrize("kind", ["f32", "q8"])
@pytest.mark.parametrize("names", [["CONV_2D"] * 3, ["RELU", "CONV_2D", "RELU6"]], ids="-".join)
def test_an_input_is_not_overwritten(backends, kind, names):
    d = Draw(kind, 6)
    x = d.value([1, 5, 5, 4])
    model, results = chain(d, x, names)
    model.main.output(results[-1])
    network, before = ferrule.load(model.build(), backends=backends), x.array.copy()
    first, second = (next(iter(network.run([x.array]).values())).copy() for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(x.array, before)


@pytest.mark.parametrize("kind", ["f32", "q8"])
def test_an_output_that_is_also_read_keeps_its_values(backends, kind):
    d = Draw(kind, 7)
    x = d.value([1, 5, 5, 4])
    model, results = chain(d, x, ["CONV_2D", "RELU", "CONV_2D", "RELU6"])
    model.main.output(*results)
    assert run(model.build(), [x.array], backends)[0].min() < (x.scale.zero_point if x.scale else 0)
    assert_like_litert(model.build(), [x.array], backends)


def test_a_transposed_convolution_has_its_stated_size(backends):
    weights, bias = constant(np.ones((1, 1, 3, 1), np.float32)), constant(floats([0.5], 1))
    operands = [ints([1, 1, 6, 1]), weights, floats([1, 2], 1, 1, 2, 1), bias]
    table = options("TransposeConv", padding=VALID, strideH=1, strideW=2)
    actual = result_of(backends, "TRANSPOSE_CONV", operands, FLOAT, table)
    assert actual.ravel().tolist() == [1.5, 1.5, 3.5, 2.5, 2.5, 0.5]


@pytest.mark.parametrize("kind", REALS)
def test_a_transposed_convolutions_borders(backends, kind):
    d = Draw(kind, 8)
    for taps, size in itertools.product((4, 3, 1), (8, 7)):
        x = d.value([1, 4, 4, 8])
        weights, bias = d.weights(x, [4, taps, taps, 8], 0)
        operands = [ints([1, size, size, 4]), weights, x, bias]
        table = window("TransposeConv", SAME, 2)
        model, inputs = single("TRANSPOSE_CONV", operands, d.result(8), table)
        (expected,), data = oracle.run(model, inputs), np.frombuffer(model, np.uint8)
        assert_matches(run_in_place(data, inputs, expected, backends, rounding="fixed"), expected)


def test_half_precision_sums(backends):
    x = np.full((1, 64, 64, 2), 20, np.float32)
    whole = window("Pool2D", VALID, filterHeight=64, filterWidth=64)
    for array in (x, x.astype(np.float16)):
        output = Spec(array.dtype)
        for operator in (
            ("MEAN", [array, ints([1, 2])], output),
            ("AVERAGE_POOL_2D", [array], output, whole),
        ):
            assert result_of(backends, *operator, precision="fp16").ravel().tolist() == [20, 20]


@pytest.mark.parametrize("rounding", ["float", "fixed"])
def test_int8_products_do_not_saturate(backends, rounding):
    x = Value(np.full((1, 4), 127, np.int8), Scale(1.0, -128))
    weights = constant(np.full((1, 4), 127, np.int8), Scale(1.0))
    output = Spec(np.int8, Scale(129540 / 100))
    assert result_of(backends, "FULLY_CONNECTED", [x, weights], output, rounding=rounding) == 100


@pytest.mark.parametrize("kind", ["f32", "q8"])
def test_nothing_is_read_past_an_inputs_end(backends, kind):
    d = Draw(kind, 9)
    x = d.value([1, 64, 64, 3])
    x = x._replace(array=before_a_guard_page(x.array))
    unit = Spec(d.dtype, x.scale and Scale(1 / 256, -128))
    for operator in (
        ("SOFTMAX", [x], unit, options("Softmax", beta=1.0)),
        ("LOGISTIC", [x], unit),
        ("ADD", [x, x], d.result()),
        ("CONV_2D", [x, *d.weights(x, [5, 1, 1, 3], 0)], d.result(), window("Conv2D")),
        (
            "DEPTHWISE_CONV_2D",
            [x, *d.weights(x, [1, 3, 3, 3], 3)],
            d.result(),
            window("DepthwiseConv2D"),
        ),
        ("MAX_POOL_2D", [x], d.like(x), window("Pool2D", filterHeight=2, filterWidth=2)),
    ):
        assert_like_litert(*single(*operator), backends)


@pytest.mark.parametrize("kind", REALS)
def test_weights_at_any_address(backends, kind):
    d = Draw(kind, 10)
    x = d.value([1, 5, 5, 4])
    model, results = chain(d, x, ["CONV_2D", "CONV_2D"])
    model.main.output(results[-1])
    data = model.build()
    (expected,) = run(data, [x.array], backends)
    for moved in at_each_offset(data):
        np.testing.assert_array_equal(run_in_place(moved, [x.array], expected, backends), expected)


@pytest.mark.parametrize("name", ["REDUCE_MAX", "REDUCE_MIN"])
def test_a_nan_wins_wherever_it_is(backends, name):
    for length in (2, 19):
        x = np.where(np.eye(length), np.nan, 1).astype(np.float32)
        for axis in (0, 1):
            assert np.isnan(result_of(backends, name, [x, ints([axis])], FLOAT)).all()


def test_zero_size_tensors(backends):
    empty, pair = np.zeros(0, np.float32), floats([1, 2], 2)
    for parts in ([empty, pair], [pair, constant(empty)]):
        assert_matches(result_of(backends, "CONCATENATION", parts, FLOAT), pair)
    assert result_of(backends, "ADD", [np.zeros((0, 2), np.float32), pair], FLOAT).shape == (0, 2)
    assert result_of(backends, "SUM", [empty, ints([0])], FLOAT) == 0
