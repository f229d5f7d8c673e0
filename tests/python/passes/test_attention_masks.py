"""Fused attention means what its pieces do, whatever the masks and whatever lies behind them."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import ferrule
import onnx_oracle
from plans import Plan
from random_graphs import Model

LOWEST = float(np.finfo(np.float32).min)
BATCH, HEADS, DEPTH = 2, 2, 8


class Scores:
    """Builds attention in pieces, and follows it in NumPy's float32."""

    def __init__(self, queries=20, keys=20, spoil=lambda q, k, v: None):
        self.m = m = Model()
        self.queries, self.keys = queries, keys
        q, k, self.v = (m.normal(BATCH, HEADS, n, DEPTH) for n in (queries, keys, keys))
        spoil(q, k, self.v)
        self.name = m.MatMul(m.input(q), m.Transpose(m.input(k), perm=(0, 1, 3, 2)))
        self.values = q @ k.swapaxes(2, 3)

    def padding(self, first=0, end=14):
        """Which keys are hidden. The first sentence is whole."""
        at = np.arange(self.keys)
        return np.stack([at < 0, (at < first) | (at >= end)])[:, None, None]

    def future(self, diagonal=0):
        return ~np.tri(self.queries, self.keys, diagonal, bool)

    def add(self, mask, name=None):
        mask = np.float32(mask)
        self.name = self.m.Add(self.name, name or self.m.input(mask))
        self.values = self.values + mask
        return self

    def fill(self, hidden, value, name=None):
        self.name = self.m.Where(name or self.m.input(hidden), np.float32(value), self.name)
        self.values = np.where(hidden, np.float32(value), self.values)
        return self

    def scale(self, factor):
        self.name, self.values = self.m.Mul(self.name, factor), self.values * np.float32(factor)
        return self

    def cap(self, cap):
        self.name = self.m.Mul(self.m.Tanh(self.m.Div(self.name, cap)), cap)
        self.values = np.tanh(self.values / np.float32(cap)) * np.float32(cap)
        return self

    def at_least(self, bound):
        self.name = self.m.Max(self.name, bound)
        self.values = np.maximum(self.values, np.float32(bound))
        return self

    def check(self, backends, drops_nan=False, threads=None, fused=True):
        """Compares every element, and gives the plan that `cpu` makes."""
        m = self.m
        name = m.Softmax(self.name)
        weights = np.exp(self.values - self.values.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        if drops_nan:
            name, weights = m.Where(m.IsNaN(name), 0.0, name), np.nan_to_num(weights)
        y = m.MatMul(name, m.input(self.v))
        expected = (weights[..., None] * self.v[:, :, None]).sum(-2)
        actual = ferrule.load(m.bytes(y), backends, threads).run(m.feeds)[y]
        np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=1e-4)
        plan = Plan(ferrule.load(m.bytes(y), backends=["cpu", "ref"]))
        assert ("attention" in plan.ops) == fused
        return plan


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def has_square(plan, scores):
    sides = [scores.queries, scores.keys]
    return any(list(tensor["shape"][-2:]) == sides for tensor in plan.tensors.values())


def spoiler(operand, value, position=17):
    def spoil(*operands):
        operands["qkv".index(operand)][1, 0, position, 3] = value

    return spoil


MASKS = {
    "filled": lambda s: s.fill(s.padding(), -np.inf),
    "filled with the lowest": lambda s: s.fill(s.padding(), LOWEST),
    "added": lambda s: s.add(np.where(s.padding(), -np.inf, 0)),
    "added, and shallow": lambda s: s.add(s.padding() * -1e9),
    "causal, filled": lambda s: s.fill(s.future(), -np.inf, s.m.constant(s.future())),
    "causal, added": lambda s: s.add(mask := s.future() * LOWEST, s.m.constant(mask)),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("operand", "qkv")
@pytest.mark.parametrize("junk", [np.nan, np.inf, 1e12])
def test_junk_behind_a_mask_shows_only_where_it_does_in_the_pieces(backends, mask, operand, junk):
    MASKS[mask](Scores(70, 70, spoiler(operand, junk, 67))).check(backends)


@pytest.mark.parametrize("operand", "kv")
@pytest.mark.parametrize("junk", [1, np.nan, 1e12])
@pytest.mark.parametrize("position", [20, 300, 1990])
@pytest.mark.parametrize(("queries", "drops_nan"), [(1, False), (3, True), (11, False)])
def test_threads_share_the_keys_of_a_few_queries(operand, junk, position, queries, drops_nan):
    s = Scores(queries, 2000, spoiler(operand, junk, position))
    s.add(s.padding(end=150) * LOWEST).check(["cpu"], drops_nan, threads=3)


def test_fast_math_skips_hidden_keys_unread():
    s = Scores(1, 100, spoiler("v", np.nan, 70))
    m = s.add(s.padding() * LOWEST).m
    y = m.MatMul(m.Softmax(s.name), m.input(s.v))
    quick = ferrule.load(m.bytes(y), backends=["cpu"], options={"fast_math": 1}).run(m.feeds)[y]
    weights = np.exp(s.values) / np.exp(s.values).sum(-1, keepdims=True)
    np.testing.assert_allclose(quick, weights @ np.nan_to_num(s.v), atol=2e-5)


@pytest.mark.parametrize("operand", "kv")
@pytest.mark.parametrize("position", [3, 1100])
def test_nan_weights_are_dropped_across_blocks_of_keys(backends, operand, position):
    s = Scores(7, 1200, spoiler(operand, np.nan, position))
    s.add(np.where(np.arange(7)[:, None] == 2, -np.inf, 0)).check(backends, drops_nan=True)


@pytest.mark.parametrize("value", [-np.inf, LOWEST, -1e9, -1e4, -3, 0, 5, np.inf, np.nan])
def test_two_fills_of_any_value(backends, value):
    s = Scores()
    rows = s.padding().swapaxes(2, 3)
    s.fill(rows, value).fill(s.padding(), value).check(backends)


@pytest.mark.parametrize(
    "masks",
    [
        lambda s: s.fill(s.future(), LOWEST).add(s.padding(3) * LOWEST),
        lambda s: s.add(s.padding(3) * LOWEST).fill(s.future(), -1e4),
        lambda s: s.fill(s.padding(0, 0), LOWEST).add(s.padding(0, 0) * LOWEST).scale(0.25),
        lambda s: s.fill(s.future(), -8.0).scale(0.5).add(s.m.normal(HEADS, 20, 20)),
        lambda s: s.add(np.where(s.padding(0, 0), -np.inf, 0)).at_least(LOWEST),
        lambda s: s.add(s.padding() * LOWEST).at_least(-1.0).scale(0.5),
        lambda s: s.scale(0.5).cap(1.5).add(s.padding() * LOWEST),
        lambda s: s.add(b := s.m.normal(20, 20), s.m.constant(b)).add(s.padding() * LOWEST),
        lambda s: s.add(s.padding() * LOWEST).add(b := s.m.normal(20, 20), s.m.constant(b)),
    ],
)
def test_masks_in_a_row(backends, masks):
    masks(Scores()).check(backends)


@pytest.mark.parametrize(
    "masks",
    [
        lambda s: s.add(s.padding() * -1e30).add(s.padding() * 1e30),
        lambda s: s.add(np.full((20, 20), -1e9)).add(s.m.normal(20, 20) * 30),
        lambda s: s.add(s.padding() * LOWEST).cap(1.5),
    ],
)
def test_masks_that_cannot_be_summed_or_moved_keep_their_order(backends, masks):
    masks(Scores()).check(backends, fused=False)


@pytest.mark.parametrize("value", [LOWEST, -1e30, -1e9])
def test_an_added_mask_swallows_the_scores_of_a_row_that_sees_no_key(backends, value):
    Scores().add(np.where(np.arange(20)[:, None] == 5, value, np.zeros(20))).check(backends)


@pytest.mark.parametrize("form", ["bool", "float", "lengths"])
@pytest.mark.parametrize(("operand", "position"), [(0, 1), (1, 0), (1, 3)])
def test_onnx_attention_gives_zeros_only_to_queries_that_see_no_key(
    backends, form, operand, position
):
    m = Model()
    m.opset, operands = 24, m.normal(3, 1, HEADS, 4, DEPTH)
    operands[operand, 0, 0, position] = np.nan
    shown = np.tri(4, k=-1, dtype=bool) | (np.arange(HEADS) == 0)[:, None, None] & (
        np.arange(4) < 3
    )
    masks = {
        "bool": [shown],
        "float": [np.float32(np.where(shown, 0, -np.inf))],
        "lengths": [None, None, None, np.int64([3])],
    }[form]
    y = m.Attention(*(None if x is None else m.input(x) for x in [*operands, *masks]))
    actual = ferrule.load(m.bytes(y), backends=backends).run(m.feeds)[y]
    np.testing.assert_allclose(actual, onnx_oracle.run(m.bytes(y), m.feeds)[y], atol=2e-5)
    assert "attention" in Plan(ferrule.load(m.bytes(y))).ops


# ---- Causal masks ----


def square(s, value):
    return s.m.Expand(value, [s.queries, s.keys])


def positions(s, dtype=np.int64):
    """Of the queries, as a column, and of the keys."""
    queries, keys = (s.m.Range(*np.array([0, n, 1], dtype)) for n in (s.queries, s.keys))
    return s.m.Unsqueeze(queries, [1]), keys


def lower_triangle(s, diagonal):
    return s.m.Equal(s.m.Trilu(square(s, 1.0), diagonal, upper=0), 0.0)


def upper_triangle(s, diagonal):
    return s.m.Trilu(square(s, True), diagonal + 1)


def compared(s, diagonal):
    queries, keys = positions(s)
    return s.m.Not(s.m.LessOrEqual(keys, s.m.Add(queries, diagonal)))


def subtracted(s, diagonal):
    return s.m.Less(s.m.Sub(*positions(s, np.float32)), -float(diagonal))


def cut_from_a_buffer(s, diagonal):
    buffer = np.tri(64, k=diagonal - 2, dtype=np.float32)[None, None]
    return s.m.Equal(s.m.Slice(buffer, [2, 0], [2 + s.queries, s.keys], [2, 3]), 0.0)


@pytest.mark.parametrize(
    "future", [lower_triangle, upper_triangle, compared, subtracted, cut_from_a_buffer]
)
@pytest.mark.parametrize(
    ("queries", "keys", "diagonal"),
    [(20, 20, 0), (20, 20, -1), (9, 30, 21), (9, 30, 0), (30, 9, 2)],
)
def test_a_triangle_becomes_the_causal_flag(backends, future, queries, keys, diagonal):
    s = Scores(queries, keys)
    plan = s.fill(s.future(diagonal), -np.inf, future(s, diagonal)).check(backends)
    assert not has_square(plan, s)


@pytest.mark.parametrize("value", [LOWEST, -np.inf, -2.0])
@pytest.mark.parametrize("first", [0, 4], ids=["right", "left"])
@pytest.mark.parametrize("filled_too", [False, True])
def test_a_causal_mask_with_padding_makes_no_square(backends, value, first, filled_too):
    s = Scores()
    m = s.m
    if filled_too:
        s.fill(s.future(), LOWEST, cut_from_a_buffer(s, 0))
    hidden = m.Expand(m.Or(compared(s, 0), m.input(s.padding(first))), [BATCH, 1, 20, 20])
    s.add(np.where(s.future() | s.padding(first), value, 0), m.Where(hidden, value, 0.0))
    assert not has_square(s.check(backends, drops_nan=True), s)


@pytest.mark.parametrize("in_order", [True, False])
def test_a_mask_that_is_assigned_to_a_whole_slice(backends, in_order):
    s = Scores()
    m, shape = s.m, [BATCH, 1, 20, 20]
    causal = m.Expand(m.Where(compared(s, 0), LOWEST, 0.0), shape)
    lists = [np.arange(n).reshape(-1, *[1] * (3 - axis)) for axis, n in enumerate(shape)]
    lists[0] = lists[0] if in_order else lists[0][::-1]
    indices = m.Concat(*(m.Unsqueeze(m.Expand(x, shape), [-1]) for x in lists), axis=-1)
    mask = m.ScatterND(causal, indices, m.Where(m.input(s.padding()), LOWEST, causal))
    s.add((s.future() | s.padding()[lists[0].ravel()]) * LOWEST, mask)
    assert has_square(s.check(backends), s) != in_order


def test_what_is_nearly_a_triangle_keeps_its_values(backends):
    s = Scores()
    holed = s.future()
    holed[12, 5] = True
    s.fill(holed, LOWEST, s.m.constant(holed)).check(backends)
    s = Scores()
    band = s.m.Or(compared(s, 0), s.m.Not(compared(s, -4)))
    s.fill(s.future() | ~s.future(-4), LOWEST, band).check(backends)
    s = Scores()
    queries, keys = positions(s)
    steep = s.m.Greater(keys, s.m.Mul(queries, 2))
    s.fill(np.arange(20) > 2 * np.arange(20)[:, None], LOWEST, steep).check(backends)


def test_a_long_causal_sequence_needs_memory_only_in_proportion():
    m = Model()
    m.open_shapes, length = True, 16400
    x = m.random(1, 1, length, 4)
    one = numpy_helper.from_array(np.ones(1, np.float32))
    ones = m.ConstantOfShape(m.Gather(m.Shape(x), [2, 2]), value=one)
    mask = m.Where(m.Cast(m.Trilu(ones, upper=0), to=TensorProto.BOOL), 0.0, -np.inf)
    y = m.MatMul(m.Softmax(m.Add(m.MatMul(x, m.Transpose(x, perm=(0, 1, 3, 2))), mask)), x)
    net = ferrule.load(m.bytes(y), backends=["cpu"], options={"memory_limit": "16M"})
    actual, values = net.run(m.feeds)[y][0, 0], m.feeds[x][0, 0].astype(float)
    assert max(np.prod(tensor["shape"]) for tensor in Plan(net).tensors.values()) == values.size
    for row in 0, 1, 8000, length - 1:
        weights = np.exp(values[: row + 1] @ values[row])
        expected = weights @ values[: row + 1] / weights.sum()
        np.testing.assert_allclose(actual[row], expected, atol=1e-4)
