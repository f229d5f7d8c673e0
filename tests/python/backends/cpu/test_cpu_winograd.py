"""Winograd's convolution mixes the pixels of a tile, which must never show."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from cpu_levels import levels
from graphs import Graph

# Channels, outputs, height and width: for each size of tile, ragged edges and several slabs.
SIZES = [(32, 32, 24, 24), (17, 72, 21, 18), (64, 40, 2, 41)]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def convolve(x, weights):
    padded = np.pad(np.float64(x), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))
    return np.einsum("nhwcyx,oyxc->nhwo", windows, np.float64(weights))


def results(x, weights, follow=lambda graph, y: y, **options):
    """At each level, the output and whether Winograd's method made it."""
    graph = Graph()
    y = graph.layer("conv", graph.input(x), weights, padding="same")
    model = graph.finish(follow(graph, y))
    for level in levels():
        runner = model.runner("cpu", threads=2, **{"cpu.isa": level}, **options)
        (actual,) = runner.run()
        yield actual, any("winograd" in layer["kernel"] for layer in runner.explain()["layers"])


def assert_as_good_as_direct(actual, x, weights, addend=0):
    """Each output is judged by the products of its own window."""
    with np.errstate(all="ignore"):
        exact = convolve(x, weights) + addend
        allowed = 4e-6 * (convolve(abs(x), abs(weights)) + abs(addend))
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(actual[~finite], exact[~finite])
    assert (abs(actual[finite] - exact[finite]) <= allowed[finite]).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e4, 1e8, 5e37])
@pytest.mark.parametrize(("channels", "outputs", "height", "width"), SIZES)
def test_an_outlier_reaches_only_the_windows_that_hold_it(channels, outputs, height, width, value):
    x, weights = normal(2, height, width, channels), normal(outputs, 3, 3, channels)
    weights[1::4, 1] = 0
    x[0, 0, 0, 0] = x[0, height // 4, 7, 5] = x[1, -1, -1, -1] = value
    addend = normal(2, height, width, outputs)

    def add(graph, y):
        return graph.layer("binary", y, graph.input(addend), function="add")

    for actual, is_winograd in results(x, weights, add):
        assert is_winograd
        assert_as_good_as_direct(actual, x, weights, addend)


@pytest.mark.parametrize("scale", [0, 1e-6])
@pytest.mark.parametrize(("channels", "outputs", "height", "width"), SIZES)
def test_a_hole_in_the_input_is_one_in_the_output(channels, outputs, height, width, scale):
    x, weights = normal(2, height, width, channels), normal(outputs, 3, 3, channels)
    x[0, 1:4, 1:4] *= scale
    x[1, :, 3:] *= scale
    for actual, is_winograd in results(x, weights):
        assert is_winograd
        assert_as_good_as_direct(actual, x, weights)


def test_an_infinite_weight():
    x, weights = abs(normal(1, 24, 24, 32)), normal(32, 3, 3, 32)
    weights[3, 1, 1, 7] = np.inf
    for actual, _ in results(x, weights):
        assert_as_good_as_direct(actual, x, weights)


@pytest.mark.parametrize("kind", ["count", "integers", "one counting output"])
def test_a_filter_that_counts_is_exact(kind):
    x = np.float32(normal(1, 24, 24, 32) > 0)
    weights = np.rint(4 * normal(32, 3, 3, 32)) if kind == "integers" else normal(32, 3, 3, 32)
    counting = slice(-1, None) if kind == "one counting output" else slice(None)
    if kind != "integers":
        weights[counting] = 1
    for actual, _ in results(x, weights):
        np.testing.assert_array_equal(actual[..., counting], convolve(x, weights)[..., counting])


def test_a_filter_that_averages_each_channel_keeps_that_channels_zeros():
    x = abs(normal(1, 24, 24, 32))
    x[0, 5:11, 6:13, ::2] = 0
    weights = np.float32(np.eye(32)[:, None, None] * np.full((3, 3, 1), 1 / 9))
    for actual, _ in results(x, weights):
        assert_as_good_as_direct(actual, x, weights)


@pytest.mark.parametrize("function", ["sqrt", "log", "floor", "sign"])
def test_last_digits_that_decide_something_are_summed_directly(function):
    x, weights = abs(normal(1, 24, 24, 32)), abs(normal(32, 3, 3, 32))

    def follow(graph, y):
        return graph.layer("unary", y, function=function)

    assert not any(is_winograd for _, is_winograd in results(x, weights, follow))
    assert all(is_winograd for _, is_winograd in results(x, weights, follow, fast_math=1))


def test_fast_math_lifts_the_guards():
    x, weights = normal(1, 24, 24, 32), np.ones((32, 3, 3, 32), np.float32)
    for actual, is_winograd in results(x, weights, fast_math=1):
        assert is_winograd
        assert_as_good_as_direct(actual, x, weights)


def test_dead_outputs_are_not_taken_for_filters_that_count():
    x, weights = normal(1, 24, 24, 32), normal(32, 3, 3, 32)
    weights[0] = 0
    weights[1] = np.float16(1e-7 * weights[1])
    assert all(is_winograd for _, is_winograd in results(x, weights))


def test_a_float16_layer_whose_digits_decide_something_is_summed_directly():
    x, weights = np.float16(abs(normal(1, 24, 24, 32))), np.float16(abs(normal(32, 3, 3, 32)))
    assert all(is_winograd for _, is_winograd in results(x, weights))
    roots = results(x, weights, lambda graph, y: graph.layer("unary", y, function="sqrt"))
    assert not any(is_winograd for _, is_winograd in roots)


@pytest.mark.parametrize(
    ("loud", "deaf_outputs", "gain"),
    [(1, slice(None), 1e-6), (15, slice(None), 1e-6), (1, slice(None), 0), (1, slice(0, 9), 0)],
)
@pytest.mark.parametrize(("channels", "outputs", "height", "width"), SIZES[:2])
def test_loud_channels_hide_no_outlier(channels, outputs, height, width, loud, deaf_outputs, gain):
    x, weights = normal(1, height, width, channels), normal(outputs, 3, 3, channels)
    x[..., :loud] *= 1e6
    weights[deaf_outputs, ..., :loud] *= gain
    x[0, 9, 10, 15] = 1e6
    for actual, is_winograd in results(x, weights):
        assert is_winograd
        assert_as_good_as_direct(actual, x, weights)
