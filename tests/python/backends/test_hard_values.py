"""NaN, infinities, zeros and outliers reach the same outputs on each backend as on ref."""

import numpy as np
import pytest
import test_cpu_layers as layers

from cpu_levels import levels
from graphs import Graph, Quantised

OPENCL_FORMS = [{"opencl.specialise": 0}, {"opencl.specialise": 1}]
DRAWS = [
    *(layers.conv, layers.depthwise, layers.separable, layers.winograd, layers.transpose_conv),
    *(layers.matmul, layers.hybrid, layers.pool, layers.elementwise, layers.convert),
    *(layers.reduce, layers.arg_reduce, layers.softmax),
]


def check_seed(draw, seed, settings):
    case = layers.Case(seed)
    made = draw(case)
    model = case.graph.finish(*(made if isinstance(made, list) else [made]))
    inputs = [x.copy() for x in model.values]
    for x in inputs:
        if x.dtype == np.float32:
            for value in (np.nan, np.inf, -np.inf, 0):
                x.flat[case.between(0, x.size - 1, case.between(0, 1))] = value
    expected = model.runner("ref", optimise=0).run(inputs)
    for options in settings:
        for actual, wanted in zip(model.runner(**options).run(inputs), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-3, 2e-3, err_msg=f"{seed} {options}")


def cpu_settings():
    return [{"backends": "cpu", "cpu.isa": level} for level in levels()]


def every_backend():
    return [*cpu_settings(), {"backends": "opencl"}, {"backends": "ref"}]


@pytest.mark.parametrize("draw", DRAWS)
def test_seeded_float_layers_on_cpu(draw):
    for seed in range(0, 120, 3):
        check_seed(draw, seed, cpu_settings())


@pytest.mark.full
@pytest.mark.parametrize("draw", DRAWS)
def test_seeded_float_layers_on_opencl(draw):
    for seed in range(0, 24, 3):
        check_seed(draw, seed, [{"backends": "opencl,ref"}])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_transposed_convolution_spreads_a_value_only_over_its_taps(value):
    x, graph = np.zeros((1, 4, 4, 8), np.float32), Graph()
    x[0, 1, 2, 3] = value
    weights = np.ones((5, 3, 3, 8), np.float32)
    model = graph.finish(graph.layer("transpose_conv", graph.input(x), weights, strides=[2, 2]))
    expected = np.zeros((1, 9, 9, 5))
    expected[0, 2:5, 4:7] = value
    for options in every_backend():
        np.testing.assert_array_equal(model.runner(**options).run()[0], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_transposed_convolution_spreads_a_weight_only_where_its_tap_reaches(value, dtype):
    x, graph = np.ones((1, 4, 4, 32), dtype), Graph()
    weights = np.zeros((16, 2, 2, 32), dtype)
    weights[3, 1, 0, 5] = value
    model = graph.finish(graph.layer("transpose_conv", graph.input(x), weights, strides=[3, 3]))
    expected = np.zeros((1, 11, 11, 16))
    expected[0, 1::3, 0::3, 3] = value
    for options in {"backends": "ref"}, *({"backends": "opencl", **form} for form in OPENCL_FORMS):
        np.testing.assert_array_equal(model.runner(**options).run()[0], expected, str(options))


@pytest.mark.parametrize("groups", [1, 16])
def test_padding_is_a_real_zero_to_an_infinite_weight(groups):
    x, graph = np.ones((1, 6, 6, 16), np.float32), Graph()
    weights = np.ones((16, 3, 3, 16 // groups), np.float32)
    weights[0, 0, 0, 0] = weights[1, 2, 2, 0] = np.inf
    model = graph.finish(graph.layer("conv", graph.input(x), weights, padding="same"))
    expected = np.full((6, 6), np.inf)
    expected[0] = expected[:, 0] = np.nan
    for options in every_backend():
        (actual,) = model.runner(**options).run()
        np.testing.assert_array_equal(actual[0, ..., 0], expected, str(options))
        np.testing.assert_array_equal(actual[0, ::-1, ::-1, 1], expected, str(options))
        assert np.isfinite(actual[..., 2:]).all()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("function", ["standardise", "l2", "rms"])
def test_normalising_values_that_are_huge_tiny_or_far_from_zero(function, axis):
    x = np.random.default_rng(0).normal(size=(6, 300))
    x = np.float32(
        x * [[1], [1e25], [1e-25], [1e35], [1], [1]] + [[0], [0], [0], [0], [1e4], [1e6]]
    )
    exact = np.float64(x)
    if function == "standardise":
        exact -= exact.mean(1, keepdims=True)
    exact /= np.sqrt((np.sum if function == "l2" else np.mean)(exact**2, 1, keepdims=True))
    if axis == 0:
        x, exact = x.T.copy(), exact.T
    graph = Graph()
    y = graph.layer("normalise", graph.input(x), function=function, axes=[axis], epsilon=0)
    model = graph.finish(y)
    for options in every_backend():
        (actual,) = model.runner(**options).run()
        np.testing.assert_allclose(actual, exact, 2e-6, 1e-6, err_msg=str(options))


@pytest.mark.parametrize("rows", [1, 3])
def test_huge_values_times_weights_that_stay_bytes(rows):
    random = np.random.default_rng(0)
    x = np.float32(random.uniform(size=(rows, 70)))
    x[-1, 5] = np.finfo(np.float32).min
    weights = Quantised(random.integers(-127, 128, (40, 70), np.int8), 0.001)
    graph = Graph()
    y = graph.layer("matmul", graph.input(x), graph.layer("dequantise", weights), transpose_b=True)
    model = graph.finish(y)
    for options in every_backend():
        (actual,) = model.runner(**options).run()
        np.testing.assert_allclose(actual, x @ weights.real().T, 1e-6, 2e-6, err_msg=str(options))
