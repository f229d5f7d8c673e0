"""Transposes and channel shuffles."""

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from plans import OPTIMISED, conv, planned
from random_graphs import Model

# What lies between two convolutions, and how many channels it leaves of six.
BETWEEN = {
    "unary": (lambda m, x: m.Tanh(x), 6),
    "residual": (lambda m, x: m.Add(m.Tanh(conv(m, x, 6, 6)), x), 6),
    "channel constant": (lambda m, x: m.PRelu(x, m.normal(6, 1, 1)), 6),
    "row constant": (lambda m, x: m.Max(x, m.normal(7)), 6),
    "whole constant": (lambda m, x: m.Mul(m.normal(6, 5, 7), x), 6),
    "lower rank": (lambda m, x: m.Add(x, m.random(6, 1, 1)), 6),
    "select": (lambda m, x: m.Where(m.Greater(x, 0.1), x, m.normal(5, 1)), 6),
    "cast": (lambda m, x: m.Cast(m.Cast(x, to=TensorProto.INT32), to=TensorProto.FLOAT), 6),
    "concat": (lambda m, x: m.Concat(x, m.Abs(x), axis=1), 12),
    "concat of rows": (lambda m, x: m.Concat(x, m.normal(2, 6, 1, 7), axis=-2), 6),
    "slice": (lambda m, x: m.Slice(x, [1, 5], [5, 0], [1, 3], [1, -2]), 4),
    "pad": (lambda m, x: m.Pad(x, [0, 1, 2, 0, 0, 0, 1, 3], mode="reflect"), 7),
    "squeeze and excite": (lambda m, x: m.Mul(x, m.Sigmoid(m.ReduceMean(x, [2, 3]))), 6),
    "arg max": (lambda m, x: m.Cast(m.ArgMax(x, axis=2), to=TensorProto.FLOAT), 6),
    "cumulate": (lambda m, x: m.CumSum(x, 3), 6),
    "softmax": (lambda m, x: m.Softmax(x, axis=1), 6),
    "instance norm": (lambda m, x: m.InstanceNormalization(x, m.normal(6), m.normal(6)), 6),
    "gather": (lambda m, x: m.Gather(x, [4, 0, -1], axis=2), 6),
    "resize": (lambda m, x: m.Resize(x, "", [1.0, 1.0, 2.0, 3.0], mode="linear"), 6),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_transposes_between_convolutions_cancel(name):
    between, channels = BETWEEN[name]
    m = Model()
    y = conv(m, between(m, conv(m, m.random(2, 3, 5, 7), 3, 6)), channels, 4)
    ops = planned(m, y).ops
    assert ops[0] == ops[-1] == "transpose"
    assert ops.count("transpose") == 2


def test_a_reduction_that_drops_axes_needs_no_transpose():
    m = Model()
    y = m.ReduceMean(conv(m, m.random(2, 3, 5, 7), 3, 6), [2, 3], keepdims=0)
    assert planned(m, y).ops == ["transpose", "conv", "reduce"]


def test_a_region_stays_if_permuting_it_would_move_more():
    m = Model()
    small = m.Transpose(m.random(1, 1, 3, 2), perm=[0, 1, 3, 2])
    y = m.Add(m.Add(small, m.random(30, 20, 2, 3)), m.random(30, 20, 2, 3))
    assert planned(m, y).elements_written("transpose") == 6


def test_a_tensor_added_to_its_own_transpose():
    m = Model()
    x = m.Tanh(m.Transpose(m.random(40, 40)))
    assert planned(m, m.Add(x, m.Transpose(x))).ops.count("transpose") <= 2


def test_consecutive_transposes_and_reshapes_merge():
    m = Model()
    x = m.Transpose(m.Transpose(m.random(2, 3, 4), perm=[1, 2, 0]), perm=[1, 2, 0])
    plan = planned(m, m.Reshape(m.Reshape(x, [8, 3]), [2, 12]))
    assert [layer["op"] for layer in plan.layers if layer["op"] != "copy"] == [
        "transpose",
        "reshape",
    ]


def test_moving_only_axes_of_size_one_is_a_reshape():
    m = Model()
    assert planned(m, m.Abs(m.Transpose(m.random(1, 5, 1, 3), perm=[2, 1, 3, 0]))).ops == ["abs"]


def test_patch_embedding_keeps_its_channels_last():
    m = Model()
    patches = conv(m, m.random(2, 3, 8, 8), 3, 5, 4, strides=[4, 4])
    y = m.Tanh(m.Transpose(m.Reshape(patches, [2, 5, 4]), perm=[0, 2, 1]))
    assert planned(m, y).ops == ["transpose", "conv", "tanh"]


def test_one_dimensional_convolutions():
    m = Model()
    x = m.Conv(m.random(1, 3, 9), m.normal(4, 3, 3))
    x = m.Relu(m.BatchNormalization(x, m.normal(4), m.normal(4), m.normal(4), m.normal(4) ** 2))
    y = m.Conv(x, m.normal(2, 4, 3))
    assert planned(m, y).ops == ["transpose", "conv", "conv", "transpose"]


def test_transposed_operands_become_flags():
    m = Model()
    a, b = (m.Transpose(m.random(*shape), perm=[0, 2, 1]) for shape in [(2, 3, 4), (2, 5, 3)])
    assert planned(m, m.MatMul(a, b)).ops == ["matmul"]


@pytest.mark.parametrize("transposed", [0, 1])
def test_flatten_goes_into_the_weights(transposed):
    m = Model()
    rows = m.Flatten(conv(m, m.random(2, 3, 4, 5), 3, 6))
    weights = m.normal(7, 120) if transposed else m.normal(120, 7)
    y = m.Gemm(rows, weights, m.normal(7), transB=transposed)
    assert planned(m, y).ops == ["transpose", "conv", "matmul"]


def test_flatten_across_the_batch_keeps_its_transpose():
    m = Model()
    rows = m.Reshape(m.Transpose(m.random(2, 3, 4), perm=[1, 0, 2]), [3, 8])
    assert planned(m, m.MatMul(rows, m.normal(8, 5))).ops == ["transpose", "matmul"]


def shuffle_and_split(m, x, batch, channels, size):
    x = m.Reshape(x, [batch, 2, channels // 2, size, size])
    x = m.Reshape(m.Transpose(x, perm=[0, 2, 1, 3, 4]), [batch, channels, size, size])
    return m.Split(x, axis=1, num_outputs=2, outputs=2)


def deal_out(m, x, batch, channels, size):
    x = m.Transpose(m.Reshape(x, [-1, 2, size * size]), perm=[1, 0, 2])
    x = m.Reshape(x, [2, batch, channels // 2, size, size])
    return m.Gather(x, 0), m.Gather(x, 1)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("shuffle", [shuffle_and_split, deal_out])
def test_shuffle_units_need_no_gather(shuffle, batch):
    m = Model()
    x = m.random(batch, 3, 5, 5)
    x = m.Concat(conv(m, x, 3, 13), conv(m, x, 3, 13), axis=1)
    for _ in range(4):
        kept, read = shuffle(m, x, batch, 26, 5)
        x = m.Concat(kept, m.Relu(conv(m, read, 13, 13)), axis=1)
    ops = planned(m, conv(m, x, 26, 4)).ops
    assert ops.count("transpose") == 2
    assert "gather" not in ops


def test_a_permutation_goes_through_a_depthwise_convolution():
    m = Model()
    x = m.Gather(m.Tanh(conv(m, m.random(1, 3, 5, 5), 3, 6)), [3, 0, 5, 1, 4, 2], axis=1)
    y = conv(m, conv(m, x, 6, 6, 3, group=6), 6, 4)
    assert planned(m, y).ops == ["transpose", "conv", "tanh", "conv", "conv", "transpose"]


@pytest.mark.parametrize("reader", ["output", "grouped"])
def test_a_permutation_stays_for_a_reader_that_needs_it(reader):
    m = Model()
    x = m.Gather(m.Tanh(conv(m, m.random(1, 3, 5, 5), 3, 6)), [3, 0, 5, 1, 4, 2], axis=1)
    other = x if reader == "output" else conv(m, x, 6, 4, group=2)
    assert "gather" in planned(m, conv(m, x, 6, 4), other).ops


def test_a_gather_out_of_range_still_fails():
    m = Model()
    y = m.Gather(m.Gather(m.random(2, 4), [1, 0, 3], axis=1), np.array([0, 3]), axis=1)
    with pytest.raises(ferrule.Error):
        ferrule.load(m.bytes(y), **OPTIMISED).run(m.feeds)
