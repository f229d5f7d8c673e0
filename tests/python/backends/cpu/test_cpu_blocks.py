"""Products with block-quantised weights, against NumPy in float64 and against ONNX Runtime."""

import numpy as np
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

import ferrule
from block_matrices import draw_matrix, model_of
from cpu_levels import levels

EXACT, ROUNDED = 0, 4  # accuracy levels


def product_of(matrix, rows, accuracy_level):
    node = matrix.node("x", "w", "y", accuracy_level)
    return model_of([node], matrix.constants("w"), rows, matrix.depth)


def run(model, x, level="auto", threads=1, **options):
    net = ferrule.load(model, ["cpu"], threads, {"cpu.isa": level, **options})
    assert "matmul by blocks" in str(net.explain())
    return net.run({"x": x})["y"]


def distance(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("zeros", ["", "whole", "whole floats", "float"])
@pytest.mark.parametrize("block", [12, 16, 24, 32, 128, 256])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_products_match_float64(bits, block, zeros):
    random = np.random.default_rng([bits, block, len(zeros)])
    for rows in (1, random.integers(2, 9), random.integers(9, 80)):
        matrix = draw_matrix(random, *random.integers(20, 700, 2).tolist(), bits, block, zeros)
        x = random.standard_normal((rows, matrix.depth), np.float32)
        wanted = x @ matrix.floats().T
        # Each input's error is spread evenly over a step, of at most 1/127 of the row's largest.
        deviation = np.outer(np.abs(x).max(1), np.linalg.norm(matrix.floats(), axis=1)) / 127
        deviation /= 12**0.5
        exact, rounded = (product_of(matrix, int(rows), how) for how in (EXACT, ROUNDED))
        for level in levels():
            threads = int(random.integers(1, 4))
            assert distance(run(exact, x, level, threads), wanted) < 1e-6, (rows, level)
            errors = np.abs(run(rounded, x, level, threads) - wanted)
            assert (errors < 5 * deviation).all(), (rows, level)


@pytest.mark.parametrize("kind", ["normal", "positive", "outliers"])
@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, 32), (4, 128), (8, 32), (8, 64)])
def test_rounded_inputs_lose_no_more_than_in_onnx_runtime(bits, block, kind):
    random = np.random.default_rng(block)
    matrix = draw_matrix(random, 512, 256, bits, block, "whole")
    x = random.standard_normal((64, 512), np.float32)
    x = {"normal": x, "positive": np.abs(x), "outliers": x**5}[kind]
    model, wanted = product_of(matrix, 64, ROUNDED), x @ matrix.floats().T
    (theirs,) = ort.InferenceSession(model).run(None, {"x": x})
    assert 1e-4 < distance(run(model, x), wanted) <= distance(theirs, wanted) * 1.001


@pytest.mark.parametrize("kind", ["uniform", "relu", "silu", "negative", "normal"])
def test_rounded_inputs_lose_no_more_than_with_a_zero_point_for_each_row(kind):
    """That is LiteRT's method. It has 256 values where these inputs have 255."""
    random = np.random.default_rng(0)
    matrix = draw_matrix(random, 500, 256, 4, 128)
    normal, uniform = random.standard_normal((63, 500), np.float32), random.random((63, 500), "f")
    x = {
        "uniform": uniform,
        "relu": np.maximum(normal, 0),
        "silu": normal / (1 + np.exp(-normal)),
        "negative": -3 - uniform,
        "normal": normal,
    }[kind]
    step = (x.max(1, keepdims=True, initial=0) - x.min(1, keepdims=True, initial=0)) / 255
    wanted, theirs = x @ matrix.floats().T, (np.rint(x / step) * step) @ matrix.floats().T
    results = [run(product_of(matrix, 63, ROUNDED), x, level) for level in levels()]
    for got in results:
        assert distance(got, wanted) < distance(theirs, wanted) * 1.02
        assert distance(got, results[0]) < 2e-6


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("accuracy_level", [EXACT, ROUNDED])
def test_what_is_not_finite_reaches_its_own_row_alone(rows, accuracy_level):
    random = np.random.default_rng(rows)
    matrix = draw_matrix(random, 100, 50, 4, 32)
    model = product_of(matrix, rows, accuracy_level)
    for odd in (np.nan, np.inf, -np.inf):
        x = random.random((rows, 100), np.float32)
        x[rows // 2, random.integers(100)] = odd
        with np.errstate(invalid="ignore"):
            wanted = (x[:, None] * matrix.floats()).sum(-1)
        if accuracy_level == ROUNDED:
            wanted[rows // 2] = np.nan
        for level in levels():
            np.testing.assert_allclose(run(model, x, level), wanted, atol=0.02)


@pytest.mark.parametrize("rows", [1, 5, 150])
@pytest.mark.parametrize("accuracy_level", [EXACT, ROUNDED])
@pytest.mark.parametrize("activation", ["Relu", "HardSwish", "Tanh"])
def test_bias_residual_and_activation_are_fused(rows, accuracy_level, activation):
    random = np.random.default_rng(rows)
    matrix = draw_matrix(random, 333, 333, 4, 32, "whole")
    bias = random.standard_normal(333, np.float32)
    nodes = [
        matrix.node("x", "w", "product", accuracy_level),
        helper.make_node("Add", ["product", "bias"], ["biased"]),
        helper.make_node("Add", ["biased", "x"], ["sum"]),
        helper.make_node(activation, ["sum"], ["y"]),
    ]
    constants = [*matrix.constants("w"), numpy_helper.from_array(bias, "bias")]
    model = model_of(nodes, constants, rows, 333)
    x = random.standard_normal((rows, 333), np.float32)
    total = run(product_of(matrix, rows, accuracy_level), x).astype(np.float64) + bias + x
    wanted = {
        "Relu": np.maximum(total, 0),
        "HardSwish": total * np.clip(total / 6 + 0.5, 0, 1),
        "Tanh": np.tanh(total),
    }[activation]
    assert len(ferrule.load(model).profile({"x": x}, 1, ceilings=False).layers) == 1
    for threads in (1, 3):
        np.testing.assert_allclose(run(model, x, threads=threads), wanted, atol=2e-5)
