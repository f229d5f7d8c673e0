"""Masks, indices, comparisons, selects and casts on cpu, against ref, alone and in chains."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from cpu_levels import levels
from graphs import Graph

COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
ORDERINGS = [*COMPARISONS, "min", "max"]
DIVISIONS = ["div", "floor_div", "mod", "remainder", "shift_left", "shift_right"]
BITWISE = ["and", "or", "xor"]
RING = ["add", "sub", "mul"]
OF_INDICES = [*ORDERINGS, *DIVISIONS, *BITWISE, *RING]
BINARY = {
    np.bool_: [*BITWISE, "equal", "not_equal"],
    np.uint8: OF_INDICES,
    np.int8: [*ORDERINGS, *RING],
    np.int16: [*ORDERINGS, *RING],
    np.float64: [*RING, "div"],
    np.int32: OF_INDICES,
    np.int64: OF_INDICES,
    np.float32: [*COMPARISONS, "floor_div", "mod", "remainder", "pow", "atan2"],
}
UNARY = {
    np.bool_: ["not"],
    np.int32: ["neg", "abs", "sign"],
    np.int64: ["neg", "abs", "sign"],
    np.float32: ["is_nan", "sign"],
    np.float64: ["neg", "abs", "sqrt"],
}
CASTS = [
    *itertools.permutations([np.bool_, np.uint8, np.int32, np.int64, np.float32], 2),
    *itertools.product([np.int32, np.int64, np.float32], [np.int8, np.int16]),
    *itertools.product([np.int16, np.uint16, np.float16, ml_dtypes.bfloat16], [np.float32]),
    *itertools.product([np.float32], [np.float16, ml_dtypes.bfloat16, np.float64]),
    (np.float64, np.float32),
    *itertools.product([np.int32, np.int64], [np.float64]),
    *itertools.product([np.bool_, np.uint8, np.int32, np.int64], [np.float16]),
    *itertools.product([np.float16, ml_dtypes.bfloat16], [np.bool_, np.uint8, np.int64]),
    (np.bool_, ml_dtypes.bfloat16),
]
# Rows with and without whole chunks, each operand repeated along them or across them.
SHAPES = [
    [(3, 200), (3, 200), (3, 200)],
    [(70, 1), (1, 131), ()],
    [(5,), (2, 67, 1), (2, 1, 5)],
    [(), (64,), (4, 1)],
]


def draw(rng, dtype, shape):
    """Ordinary values, among the extremes of their type."""
    if dtype is np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        hard = np.array([limits.min, limits.max, limits.max // 3, 0, 1, 33, 64], dtype)
        plain = rng.integers(max(limits.min, -9), 10, shape, dtype)
    else:
        hard = [np.nan, np.inf, -np.inf, -0.0, 2.0**31, -(2.0**63), 65520, 1e-7, 255.5, 1 / 3]
        plain = rng.integers(-12, 13, shape) / 4
    with np.errstate(all="ignore"):
        return np.where(rng.random(shape) < 0.3, rng.choice(hard, shape), plain).astype(dtype)


def assert_like_ref(graph, *outputs, steps=None):
    model = graph.finish(*outputs)
    expected = model.runner("ref", optimise=0).run()
    for level, threads in zip(levels(), itertools.cycle([1, 3])):
        runner = model.runner("cpu,ref", threads=threads, **{"cpu.isa": level})
        for actual, wanted in zip(runner.run(), expected, strict=True):
            assert actual.dtype == wanted.dtype
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, wanted)
            else:
                np.testing.assert_allclose(np.float64(actual), np.float64(wanted), 2.0**-22)
        stage = runner.explain()
        assert {layer["backend"] for layer in stage["layers"]} == {"cpu"}
        assert steps is None or len(stage["layers"]) == steps


def cases(table):
    return [(dtype, name) for dtype, names in table.items() for name in names]


@pytest.mark.parametrize(("dtype", "function"), cases(BINARY))
def test_binary(dtype, function):
    rng, graph = np.random.default_rng(0), Graph()
    pairs = ([graph.input(draw(rng, dtype, shape)) for shape in three[:2]] for three in SHAPES)
    assert_like_ref(graph, *(graph.layer("binary", *pair, function=function) for pair in pairs))


@pytest.mark.parametrize(("dtype", "function"), cases(UNARY))
def test_unary(dtype, function):
    graph = Graph()
    x = graph.input(draw(np.random.default_rng(1), dtype, (3, 111)))
    assert_like_ref(graph, graph.layer("unary", x, function=function))


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
@pytest.mark.parametrize("bounds", [{"min": 0}, {"min": -3, "max": 4}, {"min": -1e30, "max": 5}])
def test_clamp(dtype, bounds):
    graph = Graph()
    x = graph.input(draw(np.random.default_rng(2), dtype, (150,)))
    assert_like_ref(graph, graph.layer("clamp", x, **bounds))


@pytest.mark.parametrize(("source", "target"), CASTS)
def test_cast(source, target):
    graph = Graph()
    x = graph.input(draw(np.random.default_rng(3), source, (333,)))
    assert_like_ref(graph, graph.layer("cast", x, dtype=target))


@pytest.mark.parametrize("late", [5, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1])
def test_casts_between_int64_and_floats_that_mostly_fit_int32(late):
    values = np.arange(-300, 300) * 7001
    values[400] = late
    graph = Graph()
    real = graph.layer("cast", graph.input(values), dtype=np.float32)
    whole = graph.layer("cast", graph.input(np.float32(values)), dtype=np.int64)
    assert_like_ref(graph, real, whole)


def test_every_float16_widens_and_comes_back():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (np.float32(values[:-1]) + np.float32(values[1:])) / 2
    graph = Graph()
    wide = graph.layer("cast", graph.input(values), dtype=np.float32)
    assert_like_ref(graph, wide, graph.layer("cast", graph.input(ties), dtype=np.float16))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int16, np.float32, np.int64])
def test_select(dtype):
    rng, graph = np.random.default_rng(4), Graph()
    outputs = []
    for shapes in SHAPES:
        types = zip([np.bool_, dtype, dtype], shapes, strict=True)
        outputs.append(graph.layer("select", *(graph.input(draw(rng, *each)) for each in types)))
    assert_like_ref(graph, *outputs)


def test_any_byte_but_zero_is_true():
    graph = Graph()
    a, b = (graph.input(np.arange(200, dtype=np.uint8)[::way].view(bool)) for way in (1, -1))
    outputs = [graph.layer("binary", a, b, function=name) for name in BINARY[np.bool_]]
    assert_like_ref(graph, *outputs, graph.layer("cast", a, dtype=np.int64))


def test_a_mask_is_made_and_used_in_one_step():
    rng, graph = np.random.default_rng(5), Graph()
    rows, columns = (graph.input(draw(rng, np.int64, shape)) for shape in [(300, 1), (290,)])
    x = graph.layer("binary", rows, columns, function="sub")
    x = graph.layer("binary", x, np.int64(2), function="greater")
    x = graph.layer("binary", x, graph.input(draw(rng, np.bool_, (290,))), function="and")
    x = graph.layer("select", x, graph.input(draw(rng, np.float32, (300, 290))), np.float32(3))
    x = graph.layer("binary", x, np.float32(1.5), function="pow", max=2)
    assert_like_ref(graph, graph.layer("cast", x, dtype=np.int32), steps=1)


def test_a_long_chain_of_selects_follows_a_product():
    rng, graph = np.random.default_rng(6), Graph()
    x = graph.input(np.float32(rng.integers(-3, 4, (90, 8))))
    x = graph.layer("matmul", x, np.float32(rng.integers(-3, 4, (8, 5))))
    for i in range(14):
        condition = graph.input(rng.random([(90, 5), (90, 1), (5,)][i % 3]) < 0.9)
        x = graph.layer("select", condition, x, draw(rng, np.float32, [(5,), ()][i % 2]))
    assert_like_ref(graph, x)
