"""Top-k, suppression, running sums, gathers and scatters on cpu, against ref, bit for bit."""

import itertools

import numpy as np
import pytest

from cpu_levels import levels
from graphs import Error, Graph

NUMBERS = [np.float32, np.float64, np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64]


def draw(rng, dtype, shape, spread=1000):
    """With ties, and a few of the type's extremes."""
    if np.issubdtype(dtype, np.integer):
        hard = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    else:
        hard = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0], dtype)
    plain = rng.integers(-spread, spread + 1, shape).astype(dtype)
    return np.where(rng.random(shape) < rng.choice([0, 0.01]), rng.choice(hard, shape), plain)


def assert_like_ref(graph, *outputs):
    model = graph.finish(*outputs)
    expected = model.runner("ref", optimise=0).run()
    for level, threads in zip(levels(), itertools.cycle([1, 3])):
        runner = model.runner("cpu,ref", threads=threads, **{"cpu.isa": level})
        for actual, wanted in zip(runner.run(), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
        assert {layer["backend"] for layer in runner.explain()["layers"]} == {"cpu"}


@pytest.mark.parametrize("dtype", [*NUMBERS, np.uint64])
@pytest.mark.parametrize("function", ["max", "min"])
def test_top_k(dtype, function):
    rng, graph, outputs = np.random.default_rng(0), Graph(), []
    for shape, axis, count in [
        *(((1,), 0, 1), ((90, 16), 1, 2), ((3, 131, 2), 1, 131), ((40, 700), 1, 20)),
        *(((2, 5000), 1, 300), ((70_001,), 0, 1), ((3000,), 0, 3000), ((97, 5), 0, 7)),
    ]:
        for spread in 1, 10**6:
            x = graph.input(draw(rng, dtype, shape, spread))
            outputs += graph.layer("top_k", x, function=function, axis=axis, count=count, outputs=2)
    assert_like_ref(graph, *outputs)


@pytest.mark.parametrize("seed", range(12))
def test_suppression(seed):
    rng, graph = np.random.default_rng(seed), Graph()
    images, classes, count = rng.integers(1, 3), rng.choice([1, 1, 40]), rng.choice([5, 900, 3000])
    corners = rng.integers(0, rng.choice([4, 40]), (images, count, 4)).astype(np.float32)
    corners[rng.random(corners.shape) < 0.002] = np.nan
    scores = draw(rng, np.float32, (images, classes, count), 50) / np.float32(10)
    outputs = graph.layer(
        "suppress",
        graph.input(corners),
        graph.input(scores),
        count=int(rng.choice([1, 10, 10**6])),
        overlap=float(rng.choice([0, 0.1, 0.5])),
        threshold=float(rng.choice([-np.inf, 0, 0.1, 4.7])),
        outputs=3,
    )
    assert_like_ref(graph, *outputs)


@pytest.mark.parametrize("dtype", [*NUMBERS, np.bool_])
def test_non_zero(dtype):
    rng, graph, outputs = np.random.default_rng(1), Graph(), []
    for shape in (1,), (1500,), (3, 700, 1), (4, 5, 6, 7):
        x = draw(rng, np.float32 if dtype is np.bool_ else dtype, shape, 1).astype(dtype)
        x[rng.random(shape) < rng.choice([0, 0.99])] = 0
        outputs += graph.layer("non_zero", graph.input(x), outputs=2)
    assert_like_ref(graph, *outputs)


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        *itertools.product([np.float32, np.int64], ["add", "mul"]),
        *itertools.product([np.float64, np.int32], ["add"]),
    ],
)
def test_running_totals(dtype, function):
    rng, graph, outputs = np.random.default_rng(2), Graph(), []
    for shape, axis in ((1,), 0), ((50, 333), 1), ((2, 1100, 267), 1), ((7, 9), 0):
        x = graph.input(draw(rng, dtype, shape, 3))
        for exclusive, reverse in itertools.product([0, 1], repeat=2):
            settings = {"axis": axis, "exclusive": exclusive, "reverse": reverse}
            outputs.append(graph.layer("cumulate", x, function=function, **settings))
    assert_like_ref(graph, *outputs)


def indices(rng, choices, shape):
    choices = np.asarray(choices)
    return rng.integers(-choices * rng.integers(2), choices, shape).astype(
        rng.choice([np.int32, np.int64])
    )


def draw_shape(rng):
    return [int(size) for size in rng.choice([1, 2, 4, 7, 33], rng.integers(1, 5))]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
def test_gathers(dtype):
    rng, graph, outputs = np.random.default_rng(3), Graph(), []
    for _ in range(25):
        shape = draw_shape(rng)
        x, axis = graph.input(draw(rng, dtype, shape)), int(rng.integers(len(shape)))
        picks = [rng.integers(1, size + 1) for size in shape]
        picks[axis] = rng.integers(1, 300)
        chosen = graph.input(indices(rng, shape[axis], picks))
        outputs.append(graph.layer("gather_elements", x, chosen, axis=axis))
        batches = int(rng.integers(axis + 1))
        chosen = graph.input(indices(rng, shape[axis], [*shape[:batches], 3, 11]))
        outputs.append(graph.layer("gather", x, chosen, axis=axis, batch_dims=batches))
        choices = shape[batches : axis + 1]
        chosen = graph.input(indices(rng, choices, [*shape[:batches], 21, len(choices)]))
        outputs.append(graph.layer("gather_nd", x, chosen, batch_dims=batches))
    assert_like_ref(graph, *outputs)


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        *itertools.product([np.uint8, np.float32, np.int64], [None]),
        *itertools.product([np.float32], ["add", "mul", "min", "max"]),
        *itertools.product([np.int32, np.int64], ["add"]),
    ],
)
def test_scatters_go_in_order(dtype, function):
    rng, graph, outputs = np.random.default_rng(4), Graph(), []
    how = {"function": function} if function else {}
    for _ in range(15):
        shape = draw_shape(rng)
        x, axis = graph.input(draw(rng, dtype, shape)), int(rng.integers(len(shape)))
        picks = [rng.integers(1, size + 1) for size in shape]
        chosen = graph.input(indices(rng, shape[axis], picks))
        updates = graph.input(draw(rng, dtype, picks))
        y = graph.layer("scatter_elements", x, chosen, updates, axis=axis, **how)
        chosen = graph.input(indices(rng, shape[: axis + 1], [9, axis + 1]))
        updates = graph.input(draw(rng, dtype, [9, *shape[axis + 1 :]]))
        outputs.append(graph.layer("scatter_nd", y, chosen, updates, **how))
    assert_like_ref(graph, *outputs)


def test_a_scatter_of_a_tables_own_rows_reads_them_as_they_were():
    graph = Graph()
    x = graph.layer("unary", graph.input(np.float32(np.arange(64).reshape(8, 8))), function="neg")
    rows = graph.layer("slice", x, starts=[0], ends=[4])
    chosen = graph.input(np.int64([[1], [2], [3], [4]]))
    assert_like_ref(graph, graph.layer("scatter_nd", x, chosen, rows))


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("bad", [64, -65, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("layer", ["gather", "gather_elements", "scatter_elements"])
def test_an_index_out_of_range_fails_the_run(layer, bad, threads):
    graph, chosen = Graph(), np.zeros((900, 64), np.int64)
    chosen[700, 5] = bad
    operands = [np.ones((64, 64), np.float32), chosen, np.float32(chosen)]
    y = graph.layer(layer, *map(graph.input, operands[: 3 if "scatter" in layer else 2]), axis=0)
    with pytest.raises(Error, match=f"index {bad} is out of range for an axis of 64"):
        graph.finish(y).runner("cpu", threads=threads).run()
