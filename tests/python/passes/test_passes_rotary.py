"""Rotary position embedding, in pieces and whole."""

import numpy as np
import pytest

import ferrule
import onnx_oracle
from plans import Plan, planned
from random_graphs import Model


def in_pieces(m, x, cut=4, table=(1, 1, 5, 8), negated=0, other=None, swap=False):
    halves = [m.Slice(other or x, [cut], [8], [3]), m.Slice(x, [0], [cut], [3])]
    halves[negated] = m.Neg(halves[negated])
    terms = [[x, m.random(*table)], [m.Concat(*halves, axis=-1), m.random(*table)]]
    order = -1 if swap else 1
    return m.Add(*[m.Mul(*term[::order]) for term in terms][::order])


@pytest.mark.parametrize("swap", [False, True])
def test_the_pieces_become_one_layer(swap):
    m = Model()
    assert planned(m, in_pieces(m, m.random(2, 3, 5, 8), swap=swap)).ops == ["rotary"]


@pytest.mark.parametrize(
    "how", [{"cut": 3}, {"negated": 1}, {"table": (5, 1)}, {"table": (2, 1, 1, 5, 8)}, {"other": 1}]
)
def test_what_is_nearly_a_rotation_keeps_its_values(how):
    m = Model()
    how = {"other": m.random(2, 3, 5, 8)} if "other" in how else how
    assert "rotary" not in planned(m, in_pieces(m, m.random(2, 3, 5, 8), **how)).ops


@pytest.mark.parametrize("order", [(0, 2, 1, 3), (0, 3, 2, 1)])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turning", [0, 4])
def test_the_operator_reads_heads_where_they_lie(order, interleaved, turning):
    m = Model()
    m.opset = 23
    x = m.Transpose(m.random(2, 10, 10, 10), perm=order)
    tables = m.normal(2, 12, turning // 2 or 5)
    positions = m.input(m.rng.integers(0, 12, (2, 10)))
    y = m.RotaryEmbedding(
        x, *tables, positions, interleaved=interleaved, rotary_embedding_dim=turning
    )
    net = ferrule.load(m.bytes(y), backends=["cpu"])
    expected = onnx_oracle.run(m.bytes(y), m.feeds)[y]
    np.testing.assert_allclose(net.run(m.feeds)[y], expected, atol=1e-5)
    assert Plan(net).ops.count("rotary") == 1


@pytest.mark.parametrize(
    ("second", "first_sum", "turns"), [(4, "Sub", True), (3, "Sub", False), (4, "Add", False)]
)
def test_halves_that_turn_apart_and_are_joined(second, first_sum, turns):
    m = Model()
    x, cosines, sines = m.random(2, 5, 9), m.random(5, 4), m.random(5, 4)
    a, b = m.Slice(x, [0], [4], [2]), m.Slice(x, [second], [second + 4], [2])
    low = getattr(m, first_sum)(m.Mul(a, cosines), m.Mul(sines, b))
    y = m.Concat(low, m.Add(m.Mul(a, sines), m.Mul(b, cosines)), axis=-1)
    assert ("rotary" in planned(m, y).ops) == turns
