"""Products whose method depends on their input: on its zeros, or on its large bytes."""

import numpy as np
import pytest

import ferrule
from cpu_levels import levels
from graphs import Graph
from random_graphs import Model

# Channels, outputs, the window and its stride: whole and ragged chunks, groups and last panels.
SIZES = [(64, 64, 1, 1), (203, 217, 1, 1), (32, 112, 1, 2), (40, 400, 2, 2), (13, 128, 5, 1)]


def draw(channels, outputs, window, density):
    random = np.random.default_rng([channels, outputs])
    x = random.standard_normal((2, 13, 11, channels), np.float32)
    x[random.random(x.shape) >= density] = 0
    weights = random.standard_normal((outputs, window, window, channels), np.float32)
    return x, weights, random.standard_normal(outputs, np.float32)


def assert_like_ref(x, weights, bias, stride, follow=lambda graph, y: y):
    graph = Graph()
    y = graph.layer("conv", graph.input(x), weights, bias, padding="same", strides=[stride] * 2)
    model = graph.finish(follow(graph, y))
    (expected,) = model.runner("ref").run()
    for level in levels():
        for threads in (1, 3):
            (actual,) = model.runner("cpu", threads=threads, **{"cpu.isa": level}).run()
            np.testing.assert_allclose(actual, expected, 1e-5, 5e-5, err_msg=level)


@pytest.mark.parametrize("density", [0, 0.05, 0.3])
@pytest.mark.parametrize(("channels", "outputs", "window", "stride"), SIZES)
def test_what_follows_the_product_is_applied(channels, outputs, window, stride, density):
    x, weights, bias = draw(channels, outputs, window, density)
    addend = np.float32(
        np.random.default_rng(0).random((*x[:, ::stride, ::stride].shape[:3], outputs))
    )

    def follow(graph, y):
        y = graph.layer("binary", y, graph.input(addend), function="add")
        return graph.layer("unary", graph.layer("unary", y, function="hard_swish"), function="abs")

    assert_like_ref(x, weights, bias, stride, follow)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", ["input", "weights"])
def test_nothing_that_is_not_finite_is_skipped(place, value):
    x, weights, bias = draw(100, 200, 1, 0.1)
    (x if place == "input" else weights)[-1, 0, 0, 70] = value
    assert_like_ref(x, weights, bias, 1)


@pytest.mark.parametrize("large", [0, 0.003, 0.02, 1], ids="{} large".format)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("side", "channels", "outputs", "stride"),
    [(9, 96, 72, 1), (7, 116, 69, 2), (1, 260, 70, 1), (2, 96, 64, 1), (30, 200, 130, 1)],
)
def test_large_bytes_do_not_saturate(side, channels, outputs, stride, dtype, large):
    """From no spills to so many that the weights are widened."""
    random = np.random.default_rng(channels)
    shape, least = (2, side, side, channels), np.iinfo(dtype).min
    x = np.where(random.random(shape) < large, 255, random.integers(0, 129, shape))
    weights = random.choice([0, 1, 90, 255, 255], (outputs, channels, 1, 1))
    weights[0], weights[1] = 0, 255
    zero = 128 if dtype is np.int8 else 101
    m = Model()
    operands = (
        m.input((x + least).astype(dtype).transpose(0, 3, 1, 2).copy()),
        (weights + least).astype(dtype),
    )
    y = m.ConvInteger(*operands, dtype(3 + least), dtype(zero + least), strides=[stride] * 2)
    expected = np.einsum("nhwc,oc->nohw", x[:, ::stride, ::stride] - 3, weights[..., 0, 0] - zero)
    for level in levels():
        for threads in (1, 3):
            net = ferrule.load(m.bytes(y), ["cpu"], threads, {"cpu.isa": level})
            np.testing.assert_array_equal(net.run(m.feeds)[y], expected, level)
