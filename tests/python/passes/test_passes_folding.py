"""Layers that fold into their neighbours, and work that is dead, duplicated or idle."""

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from onnx_builder import Builder, int64s
from plans import OPTIMISED, UNOPTIMISED, conv, planned
from random_graphs import Model

PRODUCERS = {
    "conv": lambda m, x: conv(m, x, 4, 6, 3),
    "depthwise": lambda m, x: m.Conv(m.Concat(x, x, axis=1), m.normal(6, 4, 3, 3), group=2),
    "transpose_conv": lambda m, x: m.ConvTranspose(x, m.normal(4, 3, 2, 2), group=2),
    "matmul": lambda m, x: m.MatMul(m.Reshape(x, [-1, 5]), m.normal(5, 6)),
    "gemm": lambda m, x: m.Gemm(m.Reshape(x, [-1, 5]), m.normal(6, 5), m.normal(6), transB=1),
}


@pytest.mark.parametrize("producer", PRODUCERS)
def test_batch_norm_arithmetic_and_clamps_fold(producer):
    m = Model()
    x = PRODUCERS[producer](m, m.random(2, 4, 5, 5))
    x = m.BatchNormalization(x, m.normal(6), m.normal(6), m.normal(6), m.normal(6) ** 2)
    shape = (6,) if producer in ("matmul", "gemm") else (6, 1, 1)
    x = m.Div(m.Sub(m.Mul(0.7, x), m.normal(*shape)), m.normal(*shape))
    plan = planned(m, m.Min(m.Relu(x), 3.0))
    assert len([op for op in plan.ops if op not in ("transpose", "concat")]) == 1
    assert plan.origins >= {node.name for node in m.nodes if node.op_type != "Reshape"}


@pytest.mark.parametrize(
    ("after", "op"),
    [
        (lambda m, x: m.Mul(m.Relu(x), m.normal(6, 1, 1)), "mul"),
        (lambda m, x: m.Mul(x, m.normal(5)), "mul"),
        (lambda m, x: m.Div(m.normal(6, 1, 1), x), "div"),
        (lambda m, x: m.Mul(x, np.float32("inf")), "mul"),
        (lambda m, x: m.Add(x, m.normal(3, 6, 1, 1)), "add"),
    ],
    ids=["after a clamp", "along a row", "as the divisor", "infinite", "broadcasting"],
)
def test_arithmetic_that_must_not_fold(after, op):
    m = Model()
    assert op in planned(m, after(m, conv(m, m.random(1, 4, 5, 5), 4, 6))).ops


def test_an_output_that_is_also_read_keeps_its_negatives():
    m = Model()
    x = conv(m, m.random(1, 4, 5, 5), 4, 6)
    ops = planned(m, x, m.Relu(x), m.Mul(x, 3.0)).ops
    assert (ops.count("conv"), ops.count("clamp"), ops.count("mul")) == (1, 1, 1)


@pytest.mark.parametrize("bounds", [(0.0, 1.0), (-2.0, -1.0), (2.0, 3.0), (-5.0, 5.0)])
def test_clamps_compose(bounds):
    m = Model()
    y = m.Clip(m.Clip(m.Add(m.random(50), m.random(50)), -0.5, 0.5), *bounds)
    assert planned(m, y).ops == ["add"]


def test_a_folded_layer_keeps_its_name_and_its_tensor_takes_the_last_one():
    m = Model()
    product = m.MatMul(m.random(2, 3), m.normal(3, 4))
    relu = m.Relu(m.Add(product, m.normal(4)))
    plan = planned(m, m.Tanh(relu))
    assert plan.layers[0]["name"] == product
    assert plan.outputs_of("matmul")[0]["name"] == relu


SPATIAL = [0, 0, 1, 2, 0, 0, 0, 1]


def mean_pool(m, x, **attributes):
    return m.AveragePool(x, kernel_shape=[4, 4], strides=[2, 2], **attributes)


@pytest.mark.parametrize(
    ("pad", "reader", "folds"),
    [
        ([SPATIAL], lambda m, x: conv(m, x, 3, 2, 3, pads=[1, 0, 1, 1], strides=[2, 1]), True),
        ([SPATIAL, 0.0], lambda m, x: conv(m, x, 3, 2), True),
        ([SPATIAL], mean_pool, True),
        ([SPATIAL], lambda m, x: mean_pool(m, x, pads=[1] * 4, count_include_pad=1), True),
        ([SPATIAL], lambda m, x: mean_pool(m, x, pads=[1] * 4), False),
        ([SPATIAL], lambda m, x: m.MaxPool(m.Neg(m.Abs(x)), kernel_shape=[3, 3]), False),
        ([SPATIAL], lambda m, x: m.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]), False),
        ([SPATIAL, 1.0], lambda m, x: conv(m, x, 3, 2), False),
        ([[0, 1, 1, 1, 0, 0, 1, 1]], lambda m, x: conv(m, x, 4, 2), False),
    ],
)
def test_padding(pad, reader, folds):
    m = Model()
    y = reader(m, m.Pad(m.random(1, 3, 6, 6), *pad))
    assert ("pad" not in planned(m, y).ops) == folds


@pytest.mark.parametrize(("cut", "folds"), [(1, True), (2, False)])
def test_a_crop_comes_off_the_padding(cut, folds):
    m = Model()
    x = conv(m, m.random(1, 3, 9, 9), 3, 2, 3, pads=[2] * 4, strides=[2, 1])
    assert ("slice" not in planned(m, m.Slice(x, [cut, 0], [99, -2], [2, 3])).ops) == folds


def test_space_to_batch_becomes_a_dilation():
    m = Model()
    x = m.Pad(m.random(2, 8, 9, 3), [0, 2, 3, 0, 0, 2, 3, 0])
    x = m.Transpose(m.Reshape(x, [2, 6, 2, 5, 3, 3]), perm=[2, 4, 0, 1, 3, 5])
    x = conv(m, m.Transpose(m.Reshape(x, [12, 6, 5, 3]), perm=[0, 3, 1, 2]), 3, 4, 3)
    x = m.Reshape(m.Transpose(x, perm=[0, 2, 3, 1]), [2, 3, 2, 4, 3, 4])
    y = m.Reshape(m.Transpose(x, perm=[2, 3, 0, 4, 1, 5]), [2, 8, 9, 4])
    assert planned(m, m.Relu(y)).ops == ["conv"]


def test_dead_and_duplicate_layers_go():
    m = Model()
    x = m.random(3, 4)
    m.Exp(x)
    same, again, other = (m.Sin(m.Add(x, constant)) for constant in (2.0, 2.0, 3.0))
    plan = planned(m, m.Max(m.Sub(same, other), again))
    assert sorted(plan.ops) == ["add", "add", "max", "sin", "sin", "sub"]
    assert plan.origins >= {same, again}


def test_duplicate_outputs_are_both_given():
    m = Model()
    x = m.random(3, 4)
    assert planned(m, m.Sin(x), m.Sin(x), m.Mul(x, 1.0)).ops.count("sin") == 1


def there_and_back(through, back=TensorProto.FLOAT):
    return lambda m, x: m.Cast(m.Cast(x, to=through), to=back)


@pytest.mark.parametrize(
    ("layers", "dtype", "is_idle"),
    [
        (lambda m, x: m.Div(m.Sub(m.Add(0.0, m.Mul(x, [1.0])), 0.0), 1.0), np.float32, True),
        (lambda m, x: m.Sub(0.0, x), np.float32, False),
        (lambda m, x: m.Mul(x, np.ones((2, 1, 1))), np.float32, False),
        (there_and_back(TensorProto.DOUBLE), np.float32, True),
        (there_and_back(TensorProto.INT32), np.float32, False),
        (there_and_back(TensorProto.INT64, TensorProto.INT32), np.int32, True),
        (there_and_back(TensorProto.DOUBLE, TensorProto.INT32), np.int32, True),
        (there_and_back(TensorProto.INT16, TensorProto.INT32), np.int32, False),
    ],
)
def test_identities(layers, dtype, is_idle):
    m = Model()
    y = m.Neg(layers(m, m.random(3, 4, dtype=dtype)))
    assert (planned(m, y).ops == ["neg"]) == is_idle


def test_weights_are_not_packed_again_for_a_new_shape():
    m = Model()
    x = conv(m, m.random(1, 16, 5, 5), 16, 80, 3)
    x = m.BatchNormalization(x, m.normal(80), m.normal(80), m.normal(80), m.normal(80) ** 2)
    y = conv(m, m.Gather(m.Tanh(x), m.rng.permutation(80), axis=1), 80, 8)
    net = ferrule.load(m.bytes(y), threads=1, options={"shape.x0": "1x16x?x?"})
    net.run(m.feeds)
    packed = net.counters()["weights_packed"]
    net.run([m.normal(1, 16, 6, 5)])
    assert (net.counters()["plans_built"], net.counters()["weights_packed"]) == (2, packed)


@pytest.mark.parametrize("misalignment", range(4))
@pytest.mark.parametrize("form", ["slice", "gather"])
def test_every_length_reads_its_positions_in_one_table(backends, form, misalignment):
    b = Builder(open_shapes=True)
    table = np.arange(40 * 72, dtype=np.float32).reshape(40, 72)
    x = b.input(table)
    end = b.node("Add", b.node("Shape", x, end=1), int64s(2))
    if form == "slice":
        rows = b.node("Slice", table, int64s(2), end)
    else:
        places = b.node("Range", np.int64(2), b.node("Squeeze", end), np.int64(1))
        rows = b.node("Gather", table, places)
    model = b.model(b.node("Add", x, rows))
    model.producer_name = "x" * (1 + misalignment)
    net, packed = ferrule.load(model.SerializeToString(), backends), set()
    for length in 3, 38, 17:
        (y,) = net.run([table[:length]]).values()
        np.testing.assert_array_equal(y, table[:length] + table[2 : 2 + length])
        packed.add(net.counters()["weights_packed"])
    assert len(packed) == 1
    with pytest.raises(ferrule.Error):
        net.run([table[:39]])


@pytest.mark.parametrize("length", [2_000, pytest.param(100_000, marks=pytest.mark.full)])
def test_a_very_long_chain(length):
    m = Model()
    x = m.random(2, 3, 4)
    for _ in range(length // 5):
        x = m.Transpose(m.Relu(m.Transpose(x, perm=[2, 0, 1])), perm=[1, 2, 0])
        x = m.Reshape(m.Reshape(x, [6, 4]), [2, 3, 4])
    net = ferrule.load(m.bytes(x), **OPTIMISED)
    np.testing.assert_array_equal(net.run(m.feeds)[x], np.maximum(m.feeds["x0"], 0))
    assert len(net.explain()["layers"]) < length / 20


def _resized(m, x, factor, mode):
    return m.Resize(x, "", np.float32([1, 1, factor, factor]), mode=mode)


def _pyramid(factors, mode, special=1.0):
    m = Model()
    pieces = []
    for factor in factors:
        values = m.normal(2, 64, 8 // factor, 12 // factor)
        values[0, 3, 1, 1] = values[0, 5, 1, 2] = special
        pieces.append(_resized(m, m.input(values), factor, mode))
    return m, m.Relu(conv(m, m.Concat(*pieces, axis=1), 64 * len(factors), 24))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("factors", [[2], [4, 1], [1, 2, 1, 4], [2, 4]], ids=str)
def test_a_pointwise_convolution_runs_before_upsampling(factors, mode):
    plan = planned(*_pyramid(factors, mode))
    heights = sorted(tensor["shape"][1] for tensor in plan.outputs_of("conv"))
    assert heights == sorted({8 // factor for factor in factors})
    assert plan.ops.count("resize") == sum(factor > 1 for factor in factors)


@pytest.mark.parametrize("backend", ["ref", "cpu"])
@pytest.mark.parametrize("special", [np.inf, np.nan])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsampling_afterwards_spreads_special_values_alike(mode, special, backend):
    m, y = _pyramid([4, 1, 2], mode, special)
    model = m.bytes(y)
    expected = ferrule.load(model, **UNOPTIMISED).run(m.feeds)[y]
    actual = ferrule.load(model, [backend]).run(m.feeds)[y]
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-5)


@pytest.mark.parametrize(("mode", "kernel"), [("cubic", 1), ("linear", 3)])
def test_other_convolutions_stay_after_upsampling(mode, kernel):
    m = Model()
    plan = planned(m, conv(m, _resized(m, m.random(1, 64, 4, 4), 2, mode), 64, 24, kernel))
    assert plan.ops.index("resize") < plan.ops.index("conv")


@pytest.mark.parametrize("allowzero", [0, 1])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0), (0, -2)])
@pytest.mark.parametrize("is_own", [True, False])
def test_a_reshape_by_open_sizes(axes, allowzero, is_own):
    """Only the tensor's own sizes, each in its own place, can be left for the reshape to keep."""
    b = Builder(open_shapes=True)
    values = np.arange(2 * 3 * 8, dtype=np.float32).reshape(2, 3, 8)
    x, other = b.input(values), b.input(values.reshape(3, 2, 8))
    shape = b.node("Shape", x if is_own else other)
    sizes = [b.node("Unsqueeze", b.node("Gather", shape, np.int64(a)), int64s(0)) for a in axes]
    wanted = b.node("Concat", *sizes, int64s(-1), int64s(4), axis=0)
    y = b.node("Reshape", x, wanted, allowzero=allowzero)
    dims = [b.feeds[x if is_own else other].shape[axis] for axis in axes]
    actual = ferrule.load(b.bytes(y)).run(b.feeds)[y]
    np.testing.assert_array_equal(actual, values.reshape(*dims, -1, 4), strict=True)
