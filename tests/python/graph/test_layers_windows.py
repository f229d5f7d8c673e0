"""Convolutions, matrix products and pools on `ref`."""

import numpy as np
import pytest

from graphs import Graph, Quantised, run_layer
from layer_oracles import (
    assert_close,
    assert_same,
    convolve,
    floats,
    integers,
    multiplier_of,
    quantise,
    rescale,
    round_away,
    saturate,
    spread,
    to_first,
    windows,
)


def random_window(rng):
    count = int(rng.integers(1, 4))
    kernel, strides, dilations = rng.integers(1, 4, (3, count))
    sizes = (kernel - 1) * dilations + rng.integers(1, 5, count)
    return (
        sizes,
        kernel,
        {"strides": strides, "dilations": dilations, "pads": rng.integers(0, 3, 2 * count)},
    )


def run_either_layout(op, seed, x, *others, **settings):
    if seed % 2:
        return run_layer(op, x, *others, **settings)
    others = [to_first(each) if each.ndim > 1 else each for each in others]
    return np.moveaxis(run_layer(op, to_first(x), *others, channels_first=1, **settings), 1, -1)


@pytest.mark.parametrize("seed", range(24))
def test_convolution(seed):
    rng = np.random.default_rng(seed)
    sizes, kernel, window = random_window(rng)
    groups, depth, filters = rng.integers(1, 4, 3)
    x, bias = floats(rng, 2, *sizes, groups * depth), floats(rng, groups * filters)
    weights = floats(rng, groups * filters, *kernel, depth)
    y = run_either_layout("conv", seed, x, weights, bias, min=-1, max=2, **window)
    assert_close(y, np.clip(convolve(x, weights, **window) + bias, -1, 2))


@pytest.mark.parametrize("seed", range(16))
def test_transposed_convolution(seed):
    rng = np.random.default_rng(seed)
    sizes, kernel, window = random_window(rng)
    sizes, count = np.minimum(sizes, 3), len(sizes)
    strides, dilations = window["strides"], window["dilations"]
    groups, depth, filters = rng.integers(1, 3, 3)
    x, weights = (
        floats(rng, 2, *sizes, groups * depth),
        floats(rng, groups * filters, *kernel, depth),
    )
    reach = (sizes - 1) * strides + (kernel - 1) * dilations + 1
    leading = np.minimum(window["pads"][:count], reach - 1)
    extra = rng.integers(0, 3, count)
    window["pads"] = [*leading, *[0] * count]
    y = run_either_layout("transpose_conv", seed, x, weights, output_padding=extra, **window)
    assert_close(y, spread(x, weights, strides, dilations, leading, reach - leading + extra))


@pytest.mark.parametrize(
    ("settings", "leading", "size"),
    [
        ({"padding": "same"}, 0, 4),
        ({"padding": "same_leading"}, 1, 4),
        ({"padding": "same", "sizes": [3]}, 1, 3),
        ({"padding": "same", "sizes": [7]}, 0, 7),
        ({"sizes": [6]}, 0, 6),
    ],
)
def test_a_transposed_convolution_takes_its_padding_from_its_size(settings, leading, size):
    x, weights = np.float32([[[1], [10]]]), np.float32([[[1], [2], [3]]])
    y = run_layer("transpose_conv", x, weights, np.float32([0.5]), strides=2, **settings)
    assert_close(y, spread(x, weights, [2], [1], [leading], [size]) + 0.5)


def test_same_padding():
    row = np.arange(8, dtype=np.float32).reshape(1, 8, 1)
    y = run_layer("conv", row, np.ones((1, 3, 1), np.float32), dilations=2, padding="same")
    assert y.ravel().tolist() == [2, 4, 6, 9, 12, 15, 10, 12]
    for padding, expected in ("same", [3, 9, 15, 13]), ("same_leading", [1, 6, 12, 18]):
        y = run_layer("conv", row, np.ones((1, 3, 1), np.float32), strides=2, padding=padding)
        assert y.ravel().tolist() == expected


@pytest.mark.parametrize("rounding", ["float", "fixed"])
@pytest.mark.parametrize("op", ["conv", "matmul"])
@pytest.mark.parametrize(
    "types",
    [(np.int8,) * 3, (np.uint8,) * 3, (np.uint8, np.int8, np.int8), (np.int16, np.int8, np.int16)],
)
def test_quantised_sums(types, op, rounding):
    rng = np.random.default_rng(1)
    wide = types[0] == np.int16
    x = Quantised(integers(rng, types[0], 2, 9, 9, 7), np.float32(0.03), 5)
    scales, zeros = rng.uniform(1e-3, 4e-3, 5).astype(np.float32), rng.integers(0, 120, 5)
    weights = integers(rng, types[1], 5, 1, 1, 7)
    bias = rng.integers(-9999, 9999, 5).astype(np.int64 if wide else np.int32)
    out = np.float32(0.021)
    settings = {"transpose_b": 1} if op == "matmul" else {}
    operand = Quantised(weights.reshape(5, 7) if op == "matmul" else weights, scales, zeros)
    settings |= {"dtype": types[2], "scale": out, "zero_point": 9, "min": 3 - 30000 * wide}
    y = run_layer(op, x, operand, bias, options={"rounding": rounding}, **settings)

    sums = (x.values.astype(np.int64) - 5) @ (weights.reshape(5, 7) - zeros[:, None]).T + bias
    if rounding == "float":
        steps = np.rint(np.float32(sums) * (x.scale * scales / out))
    else:
        pairs = [multiplier_of(float(x.scale) * float(scale) / float(out)) for scale in scales]
        if wide:
            pairs = [((m + 2**15) >> 16, shift - 16) for m, shift in pairs]
        steps = np.stack(
            [rescale(sums[..., i], *pairs[i], "single" if wide else "double") for i in range(5)], -1
        )
    assert_same(y, saturate(np.maximum(steps + 9, settings["min"]), types[2]))


def test_quantised_padding_is_a_real_zero():
    rng = np.random.default_rng(2)
    x, weights = integers(rng, np.int8, 1, 4, 4, 8), integers(rng, np.int8, 4, 4, 4, 8)
    window = {"strides": [2, 2], "dilations": [1, 1], "pads": [1] * 4}
    centred = x.astype(np.int64) + 7
    y = run_layer("conv", Quantised(x, 1, -7), weights, **window)
    assert_same(y, np.int32(convolve(centred, weights, **window)))
    y = run_layer("transpose_conv", Quantised(x, 1, -7), weights, **window)
    assert_same(y, np.int32(spread(centred, weights, [2, 2], [1, 1], [1, 1], [8, 8])))


def test_the_builders_own_multipliers_are_kept():
    x, weights = np.int8([[100, -100]]), np.int8([[1, 0, 3], [0, 1, 0]])
    given = {"rounding": "single", "multipliers": [1, 3, 5], "shifts": [3, 3, 5]}
    assert run_layer("matmul", x, weights, dtype=np.int8, **given).tolist() == [[13, -37, 47]]


def test_sums_are_exact():
    y = run_layer("matmul", np.full((1, 4), 255, np.uint8), np.full((4, 1), 127, np.int8))
    assert_same(y, np.int32([[129540]]))
    large = np.int64([[2**40 + 1, 3]])
    assert run_layer("matmul", large, np.int64([[2**20], [1]])).item() == 2**60 + 2**20 + 3


def test_float_inputs_take_quantised_weights():
    rng = np.random.default_rng(3)
    x, weights = floats(rng, 3, 6), Quantised(integers(rng, np.int8, 6, 2), [0.5, 0.25], 0, 1)
    assert_close(run_layer("matmul", x, weights), np.float64(x) @ weights.real())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "shapes",
    [
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 1, 35, 4), (5, 4, 2)),
        ((3, 0), (0, 2)),
        ((0, 4), (4, 2)),
    ],
)
def test_matrix_products_broadcast(shapes, dtype):
    rng = np.random.default_rng(4)
    a, b = (floats(rng, *shape, dtype=dtype) for shape in shapes)
    expected = np.float64(a) @ np.float64(b)
    assert_close(run_layer("matmul", a, b), expected, 4 * np.finfo(dtype).eps)
    a, b = (each.mT if each.ndim > 1 else each for each in (a, b))
    assert_close(
        run_layer("matmul", a, b, transpose_a=1, transpose_b=1), expected, 4 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("seed", range(12))
def test_pools(seed):
    rng = np.random.default_rng(seed)
    sizes, kernel, window = random_window(rng)
    window["pads"] %= np.tile(kernel, 2)
    x = floats(rng, 2, *sizes, 3, dtype=np.float64)
    taps = windows(x, kernel, fill=np.nan, **window).reshape(-1, kernel.prod())
    places = np.broadcast_to(np.arange(sizes.prod()).reshape(*sizes, 1), x.shape)
    places = windows(places, kernel, **window).reshape(taps.shape)
    cases = [
        ("max", 0, np.nanmax(taps, -1)),
        ("add", 0, np.nansum(taps, -1)),
        ("mean", 0, np.nanmean(taps, -1)),
        ("mean", 1, np.nansum(taps, -1) / kernel.prod()),
        ("l2", 0, np.sqrt(np.nanmean(taps**2, -1))),
        ("arg_max", 0, places[np.arange(len(taps)), np.nanargmax(taps, -1)]),
    ]
    for function, padded, expected in cases:
        settings = {"function": function, "count_padding": padded, "window": kernel}
        assert_close(run_either_layout("pool", seed, x, **settings, **window).ravel(), expected)


def test_ceil_mode():
    ones = np.ones((1, 9, 1), np.float32)
    settings = {"function": "mean", "window": 7, "strides": 3, "pads": 3, "ceil_mode": 1}
    assert_close(
        run_layer("pool", ones, count_padding=1, **settings).ravel(), [4 / 7, 1, 6 / 7, 0.5]
    )
    row = np.float32([1, 2, 3, 4, 5]).reshape(1, 5, 1)
    settings = {"function": "mean", "window": 2, "strides": 2, "ceil_mode": 1}
    assert run_layer("pool", row, **settings).ravel().tolist() == [1.5, 3.5, 5]
    for count_padding, first in (0, 1), (1, 0.5):  # no window starts in the padding
        y = run_layer("pool", row, pads=1, count_padding=count_padding, **settings)
        assert y.ravel().tolist() == [first, 2.5, 4.5]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantised_pools(dtype):
    x = Quantised(integers(np.random.default_rng(5), dtype, 2, 8, 8, 3), 0.5, 11)
    window = {"strides": [2, 2], "dilations": [1, 1], "pads": [1] * 4}
    taps = windows(np.float64(x.values), [2, 2], fill=11, **window)
    y = run_layer("pool", x, function="mean", window=2, count_padding=1, **window)
    assert_same(y, round_away(taps.mean((-1, -2))).astype(dtype))
    assert_same(run_layer("pool", x, function="max"), x.values.max((1, 2), keepdims=True))
    y = run_layer("pool", x, function="max", scale=2, zero_point=1, max=20)
    assert_same(y, np.minimum(quantise(x.real().max((1, 2), keepdims=True), dtype, 2, 1), 20))


def test_a_plan_is_made_for_each_shape():
    rng = np.random.default_rng(6)
    graph, weights = Graph(), floats(rng, 2, 3, 3, 1)
    x = graph.input(floats(rng, 1, 1, 1, 1), shape=[-1, -1, -1, 1])
    runner = graph.finish(graph.layer("conv", x, weights, strides=2, padding="same")).runner()
    for shape, pads in ((1, 5, 4, 1), [1, 0, 1, 1]), ((0, 4, 4, 1), [0, 0, 1, 1]):
        values = floats(rng, *shape)
        assert_close(runner.run([values])[0], convolve(values, weights, [2, 2], [1, 1], pads))
    assert runner.run([floats(rng, 1, 0, 4, 1)])[0].shape == (1, 0, 2, 2)
