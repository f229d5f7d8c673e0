"""Float layers between DequantizeLinear and QuantizeLinear."""

import numpy as np
import pytest

from plans import planned
from random_graphs import Model


@pytest.fixture(params=[np.uint8, np.int8])
def dtype(request):
    return request.param


def encoding(dtype, scale, offset=3):
    return scale, dtype(offset + (128 if dtype is np.uint8 else 0))


def real_input(m, dtype, *shape, scale=0.02, offset=-5):
    return m.DequantizeLinear(m.random(*shape, dtype=dtype), *encoding(dtype, scale, offset))


def weights(m, shape, axis):
    scales = 0.004 if axis is None else m.rng.uniform(0.002, 0.004, shape[axis])
    zeros = np.zeros(np.shape(scales), np.int8)
    return m.DequantizeLinear(m.integers(shape, np.int8), scales, zeros, axis=axis or 0), scales


def without_transposes(plan):
    return [op for op in plan.ops if op != "transpose"]


@pytest.mark.parametrize("filters", [2, 24])
@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("bias", ["none", "int32", "float"])
def test_convolution(dtype, filters, axis, bias):
    m = Model()
    filter_, scales = weights(m, (filters, 3, 3, 3), axis)
    operands = [m.Pad(real_input(m, dtype, 1, 3, 12, 12), [0, 0, 1, 1] * 2), filter_]
    if bias == "int32":
        operands.append(
            m.DequantizeLinear(m.integers(filters, np.int32, 9999), scales * 0.02, axis=0)
        )
    if bias == "float":
        operands.append(m.normal(filters))
    y = m.QuantizeLinear(m.Clip(m.Conv(*operands), -1.0, 2.5), *encoding(dtype, 0.031))
    plan = planned(m, y, steps=1)
    assert without_transposes(plan) == ["conv"]
    assert plan.origins >= {y, operands[0]}


def test_transposed_convolution(dtype):
    m = Model()
    y = m.ConvTranspose(real_input(m, dtype, 1, 8, 6, 6), weights(m, (8, 5, 2, 2), 1)[0])
    plan = planned(m, m.QuantizeLinear(y, *encoding(dtype, 0.031)), steps=1)
    assert without_transposes(plan) == ["transpose_conv"]


@pytest.mark.parametrize(("axis", "folds"), [(None, True), (1, True), (0, False)])
def test_matrix_product_and_bias(dtype, axis, folds):
    m = Model()
    y = m.Add(m.MatMul(real_input(m, dtype, 2, 9, 16), weights(m, (16, 16), axis)[0]), m.normal(16))
    plan = planned(m, m.QuantizeLinear(y, *encoding(dtype, 0.031)), steps=1)
    assert (plan.ops == ["matmul"]) == folds


def test_a_float_result_that_is_also_read_stays(dtype):
    m = Model()
    y = m.Add(real_input(m, dtype, 40, scale=0.5), real_input(m, dtype, 40, scale=0.25))
    assert "quantise" in planned(m, y, m.QuantizeLinear(y, *encoding(dtype, 1.0))).ops


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
def test_arithmetic(dtype, op):
    m = Model()
    y = getattr(m, op)(real_input(m, dtype, 30, 20), real_input(m, dtype, 20, scale=0.0137))
    y = m.QuantizeLinear(m.Relu(y), *encoding(dtype, 0.0311))
    assert planned(m, y, steps=1).ops == [op.lower()]


@pytest.mark.parametrize(
    "mean",
    [
        lambda m, x: m.ReduceMean(x, [2, 3]),
        lambda m, x: m.GlobalAveragePool(x),
        lambda m, x: m.AveragePool(x, kernel_shape=[7, 7]),
    ],
)
def test_mean(dtype, mean):
    m = Model()
    y = m.QuantizeLinear(mean(m, real_input(m, dtype, 2, 200, 7, 7)), *encoding(dtype, 0.0071))
    assert without_transposes(planned(m, y, steps=1)) == ["reduce"]


MOVES = {
    "pool": lambda m, x: m.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "resize": lambda m, x: m.Resize(x, "", [1.0, 1.0, 2.0, 2.0]),
    "pad": lambda m, x: m.Pad(x, [0, 1, 0, 2, 0, 0, 1, 0]),
    "slice": lambda m, x: m.Slice(x, [1], [5], [2], [2]),
    "gather": lambda m, x: m.Gather(x, [2, 0], axis=1),
    "concat": lambda m, x: m.Concat(x, x, axis=3),
    "clamp": lambda m, x: m.Clip(x, 0.0, 1.0),
}


@pytest.mark.parametrize("op", MOVES)
def test_movement_works_on_stored_values(dtype, op):
    m = Model()
    y = MOVES[op](m, real_input(m, dtype, 1, 3, 6, 6))
    plan = planned(m, m.QuantizeLinear(y, *encoding(dtype, 0.02, -5)))
    assert without_transposes(plan) == [op]


def test_a_concat_of_other_scales_takes_tables(dtype):
    m = Model()
    parts = [real_input(m, dtype, 300, scale=scale, offset=3) for scale in (0.5, 0.25, 0.1)]
    y = m.QuantizeLinear(m.Concat(*parts, axis=0), *encoding(dtype, 0.25))
    assert [op for op in planned(m, y).ops if op != "copy"] == ["table", "table", "concat"]


@pytest.mark.parametrize(
    "chain",
    [
        lambda m, x: m.Sigmoid(x),
        lambda m, x: m.Sub(x, [[0.3] * 4]),
        lambda m, x: m.Mul(x, m.Tanh(m.Softplus(x))),
        lambda m, x: m.Where(m.Less(x, 0.3), m.Div(x, 3.0), m.Floor(x)),
        lambda m, x: m.Sub(m.DequantizeLinear(m.QuantizeLinear(m.Exp(x), 0.1), 0.1), x),
    ],
)
def test_a_function_of_one_byte_is_a_table(dtype, chain):
    m = Model()
    y = m.QuantizeLinear(chain(m, real_input(m, dtype, 500, 4)), *encoding(dtype, 0.0173))
    plan = planned(m, y)
    assert plan.ops == ["table"]
    assert plan.origins == {node.name for node in m.nodes}


def test_a_constant_for_each_element_is_no_table(dtype):
    m = Model()
    y = m.Max(real_input(m, dtype, 50, 3), [0.5, 0.5, 0.25])
    assert "table" not in planned(m, m.QuantizeLinear(y, *encoding(dtype, 0.0173))).ops


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("clip", [False, True])
def test_a_convolution_multiplies_integers_though_floats_follow(dtype, axis, clip):
    m = Model()
    x = real_input(m, dtype, 1, 8, 9, 9)
    y = m.Conv(x, weights(m, (12, 8, 3, 3), axis)[0], m.normal(12), pads=[1] * 4)
    plan = planned(m, m.LeakyRelu(m.Clip(y, -1.0, 2.5) if clip else y))
    assert [tensor["dtype"] for tensor in plan.outputs_of("conv")] == ["int32"]


@pytest.mark.parametrize(("axis", "sums"), [(None, "int32"), (1, "int32"), (0, "float32")])
def test_a_matrix_product_multiplies_integers_though_floats_follow(dtype, axis, sums):
    m = Model()
    y = m.MatMul(real_input(m, dtype, 2, 9, 40), weights(m, (40, 40), axis)[0])
    plan = planned(m, m.Tanh(m.Add(y, m.normal(40))))
    assert [tensor["dtype"] for tensor in plan.outputs_of("matmul")] == [sums]
