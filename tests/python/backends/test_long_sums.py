"""A sum of millions of floats keeps its digits."""

import numpy as np
import pytest

import ferrule
from onnx_builder import Builder

X = np.where(np.arange(1 << 22) % 7, np.float32(0.1), np.float32(0.3))
WIDE = np.float64(X)
LISTS = ["cpu", "opencl"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(0)


def run(backend, operator, x, *operands, **attributes):
    b = Builder(17)
    model = b.bytes(b.node(operator, b.input(x), *operands, **attributes))
    (y,) = ferrule.load(model, [backend]).run(x).values()
    return y


@pytest.mark.parametrize("backend", LISTS)
@pytest.mark.parametrize(
    ("operator", "shape", "attributes", "oracle"),
    [
        ("ReduceMean", [-1], {}, np.mean),
        ("ReduceMean", [-1, 2], {"axes": [0], "keepdims": 0}, lambda x: x.mean(0)),
        ("GlobalAveragePool", [1, 1, 2048, 2048], {}, np.mean),
        ("Softmax", [-1], {}, softmax),
        ("Softmax", [-1, 2], {"axis": 0}, softmax),
    ],
)
def test_the_error_does_not_grow_with_the_count(backend, operator, shape, attributes, oracle):
    actual = run(backend, operator, X.reshape(shape), **attributes)
    np.testing.assert_allclose(actual, oracle(WIDE.reshape(shape)), 5e-6)


@pytest.mark.parametrize("backend", LISTS)
def test_a_running_sum(backend):
    np.testing.assert_allclose(run(backend, "CumSum", X, np.int64(0)), WIDE.cumsum(), 1e-6)


@pytest.mark.parametrize("backend", LISTS)
def test_an_infinity_stays_one(backend):
    x = np.where(np.arange(5000) == 700, np.float32(np.inf), X[:5000])
    assert run(backend, "ReduceMean", x) == np.inf
