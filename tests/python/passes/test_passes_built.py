"""Forms that TFLite models and built graphs have, and that ONNX cannot spell."""

import numpy as np
import pytest

from corpus import relative_error
from graphs import Graph, Quantised
from plans import Plan


def both_ways(graph, *outputs, **options):
    """The optimised plan, its outputs, and those of the unoptimised one."""
    model = graph.finish(*outputs)
    runner = model.runner(**options)
    actual = runner.run()
    return Plan(runner), actual, model.runner(optimise=0, **options).run()


def integer_step(graph, rng, x, earlier):
    dtype = rng.choice([np.int8, np.uint8])
    encoding = {"dtype": dtype, "scale": rng.uniform(0.02, 0.09), "zero_point": rng.integers(0, 99)}
    rounding = str(rng.choice(["float", "single", "double"]))
    kind = rng.integers(4)
    if kind == 0:
        return graph.layer("rescale", x, rounding=rounding, min=5, **encoding)
    if kind == 1:
        return graph.layer("unary", x, function=str(rng.choice(["tanh", "elu"])), **encoding)
    other = earlier if kind == 2 else Quantised(np.array(rng.integers(99), dtype), 0.03, 7)
    function = str(rng.choice(["add", "sub", "mul", "squared_difference"]))
    return graph.layer("binary", x, other, function=function, rounding=rounding, **encoding)


@pytest.mark.parametrize("seed", range(40))
def test_integer_chains_keep_their_bits(seed):
    rng, graph = np.random.default_rng(seed), Graph()
    values = [graph.input(np.arange(256).astype(rng.choice([np.int8, np.uint8])), 0.05, 11)]
    for _ in range(rng.integers(2, 7)):
        values.append(integer_step(graph, rng, values[-1], values[rng.integers(len(values))]))
    plan, actual, expected = both_ways(graph, values[-1])
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert plan.ops in (["table"], ["clamp"])


def quantised_conv(graph, rng, x, shape, **attributes):
    scales = rng.uniform(0.001, 0.004, shape[0])
    weights = Quantised(rng.integers(-127, 128, shape, np.int8), scales)
    bias = rng.integers(-3000, 3000, shape[0], np.int32)
    return graph.layer(
        "conv", x, weights, bias, dtype=np.int8, scale=0.04, zero_point=-3, **attributes
    )


def quantised_input(graph, rng, *shape):
    return graph.input(rng.integers(-128, 128, shape, np.int8), 0.05, 11)


@pytest.mark.parametrize("rounding", ["float", "fixed"])
def test_each_channel_keeps_its_multiplier_when_reordered(rounding):
    rng, graph = np.random.default_rng(0), Graph()
    x = quantised_conv(graph, rng, quantised_input(graph, rng, 1, 6, 6, 5), (12, 1, 1, 5))
    order = rng.permutation(12)
    first, second = (graph.layer("gather", x, part, axis=3) for part in (order[:5], order[5:]))
    second = quantised_conv(graph, rng, second, (7, 3, 3, 1))
    second = quantised_conv(graph, rng, second, (4, 1, 1, 7))
    plan, actual, expected = both_ways(graph, first, second, rounding=rounding)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
    assert "gather" not in plan.ops


@pytest.mark.parametrize(("value", "folds"), [(None, True), (11, True), (0, False)])
def test_quantised_padding_folds_if_it_is_the_zero_point(value, folds):
    rng, graph = np.random.default_rng(0), Graph()
    border = None if value is None else np.int8(value)
    x = graph.layer("pad", quantised_input(graph, rng, 1, 6, 6, 5), border, axes=[1], pads=[1, 2])
    plan, actual, expected = both_ways(graph, quantised_conv(graph, rng, x, (4, 3, 3, 5)))
    np.testing.assert_array_equal(actual, expected)
    assert (plan.ops == ["conv"]) == folds


@pytest.mark.parametrize(("stride", "folds"), [(1, True), (2, False)])
def test_space_to_batch_with_its_padding_and_crops(stride, folds):
    rng, graph = np.random.default_rng(0), Graph()
    x = quantised_input(graph, rng, 2, 9, 7, 5)
    x = graph.layer("space_to_batch", x, window=[2, 3], pads=[2, 3, 3, 5])
    x = quantised_conv(graph, rng, x, (4, 3, 3, 5), strides=stride)
    x = graph.layer("batch_to_space", x, window=[2, 3], pads=[0, 0, 1, 2])
    plan, actual, expected = both_ways(graph, graph.layer("clamp", x, min=-3))
    np.testing.assert_array_equal(actual, expected)
    assert (plan.ops == ["conv"]) == folds


def binary(graph, function, *operands, **attributes):
    operands = [np.float32(x) if isinstance(x, float) else x for x in operands]
    return graph.layer("binary", *operands, function=function, **attributes)


@pytest.mark.parametrize("function", ["hard_sigmoid", "hard_swish"])
def test_hard_activations_with_a_fused_relu6(function):
    values, graph = np.linspace(-5, 5, 99, dtype=np.float32), Graph()
    x = graph.input(values)
    y = binary(graph, "mul", binary(graph, "add", x, 3.0, min=0, max=6), 1 / 6)
    expected = np.clip(values + 3, 0, 6) / 6
    if function == "hard_swish":
        y, expected = binary(graph, "mul", y, x), expected * values
    plan, (actual,), _ = both_ways(graph, y)
    assert relative_error(actual, expected) < 1e-6
    assert plan.ops == [function]


def test_layer_norm_as_keras_exports_it():
    rng, graph = np.random.default_rng(0), Graph()
    values, (scale, bias) = (rng.normal(1, 2, (n, 30)).astype(np.float32) for n in (5, 2))
    x = graph.input(values)
    over_rows = {"function": "mean", "axes": [-1], "keep_dims": 1}
    mean = graph.layer("reduce", x, **over_rows)
    variance = graph.layer("reduce", binary(graph, "squared_difference", x, mean), **over_rows)
    factor = graph.layer("unary", binary(graph, "add", variance, 1e-3), function="rsqrt")
    factor = binary(graph, "mul", factor, scale)
    shift = binary(graph, "sub", bias, binary(graph, "mul", mean, factor))
    y = binary(graph, "add", binary(graph, "mul", x, factor), shift)

    plan, (actual,), _ = both_ways(graph, y)
    centred = values - values.mean(1, keepdims=True)
    expected = centred / np.sqrt(values.var(1, keepdims=True) + 1e-3) * scale + bias
    assert relative_error(actual, expected) < 1e-6
    assert plan.ops == ["normalise"]


@pytest.mark.parametrize("bias_shape", [(4, 1), (1, 1, 1, 4)])
def test_a_bias_of_any_shape_is_scaled_and_reordered(bias_shape):
    rng, graph = np.random.default_rng(0), Graph()
    x, weights, bias, factors = (
        rng.normal(size=shape).astype(np.float32) for shape in [(1, 2, 3, 5), (4, 5), 4, 4]
    )
    y = graph.layer("conv", graph.input(x), weights[:, None, None], bias.reshape(bias_shape))
    y = graph.layer("gather", binary(graph, "mul", y, factors), np.int64([2, 0, 3, 1]))
    plan, (actual,), _ = both_ways(graph, y)
    assert relative_error(actual, ((x @ weights.T + bias) * factors)[..., [2, 0, 3, 1]]) < 1e-6
    assert plan.ops == ["conv"]


def test_a_product_is_not_merged_into_one_that_comes_after_its_readers():
    """The two only become siblings once each has taken in its transpose."""
    rng, graph = np.random.default_rng(0), Graph()
    values, *weights = rng.normal(size=(3, 6, 6)).astype(np.float32)
    x = graph.layer("transpose", graph.input(values))
    heads = (graph.layer("reshape", graph.layer("matmul", x, w), shape=[6, 2, 3]) for w in weights)
    _, actual, _ = both_ways(graph, *(graph.layer("cumulate", y, function="add") for y in heads))
    assert relative_error(actual, (values.T @ weights).reshape(2, 6, 2, 3).cumsum(-1)) < 1e-5


def test_bounds_the_wrong_way_round_are_no_hard_sigmoid():
    graph = Graph()
    x = graph.input(np.linspace(-9, 9, 7, dtype=np.float32))
    y = binary(graph, "mul", binary(graph, "add", x, -4.0, min=0, max=-8), -1 / 8)
    np.testing.assert_array_equal(graph.run(y), [np.ones(7)])
