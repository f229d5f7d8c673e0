"""Matrix products of float64, int32 and int64, against NumPy."""

import numpy as np
import pytest

import ferrule
from cpu_levels import levels
from graphs import Graph
from onnx_builder import Builder


def draw(random, dtype, *shape):
    """Whole numbers, whose sums are exact in float64 and wrap in the integers."""
    most = 2**20 if dtype is np.float64 else np.iinfo(dtype).max
    return random.integers(-most, most, shape).astype(dtype)


def check(b, y, wanted):
    for level in levels():
        for threads in (1, 3):
            net = ferrule.load(b.bytes(y), threads=threads, options={"cpu.isa": level})
            np.testing.assert_array_equal(*net.run(b.feeds).values(), wanted, strict=True)
    steps = net.profile(b.feeds, 1, ceilings=False).layers
    assert [step["backend"] for step in steps if step["op"] == "matmul"] == ["cpu"]


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
@pytest.mark.parametrize("seed", range(4))
def test_batches(dtype, seed):
    random, b = np.random.default_rng(seed), Builder()
    rows, depth, columns = random.integers(1, 150 if seed % 2 else 12, 3)
    left, right = draw(random, dtype, 2, 1, rows, depth), draw(random, dtype, 3, depth, columns)
    y = b.node("MatMul", b.input(left), b.input(right) if seed < 2 else right)
    check(b, b.node("Neg", y), -(left @ right))


@pytest.mark.parametrize("flip_a", [0, 1])
@pytest.mark.parametrize("flip_b", [0, 1])
def test_transposed_operands_and_a_bias(flip_a, flip_b):
    random, graph = np.random.default_rng(0), Graph()
    left, right, bias = (draw(random, np.float64, *s) for s in ([37, 50], [50, 71], [71]))
    a, b = (graph.input(x.T.copy() if flip else x) for x, flip in ((left, flip_a), (right, flip_b)))
    y = graph.layer("matmul", a, b, bias, transpose_a=flip_a, transpose_b=flip_b)
    runner = graph.finish(y).runner("cpu")
    np.testing.assert_array_equal(runner.run()[0], left @ right + bias)
    assert "plain" not in str(runner.explain())
