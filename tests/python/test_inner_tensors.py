"""A model's inner tensors, as outputs."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import ferrule

X = np.arange(-12, 12, dtype=np.float32).reshape(1, 2, 3, 4)
MIXED = np.stack([X[:, 0] + 2 * X[:, 1], 3 * X[:, 0] + 4 * X[:, 1]], 1)
INNER = {"mixed": MIXED, "../a\nb": np.maximum(MIXED, 0)}


@pytest.fixture
def model(cli):
    """The passes fold its ReLU into its convolution, which they make channels-last."""
    weights = numpy_helper.from_array(np.float32([1, 2, 3, 4]).reshape(2, 2, 1, 1), "w")
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["mixed"], "mixer"),
        helper.make_node("Relu", ["mixed"], ["../a\nb"]),
        helper.make_node("Neg", ["../a\nb"], ["y"]),
    ]
    ports = [("x", np.float32, X.shape)], [("y", np.float32, X.shape)]
    return cli.folder / cli.model(nodes, *ports, [weights])


def _lists(arrays):
    return [(name, values.tolist()) for name, values in arrays.items()]


@pytest.mark.parametrize(
    ("options", "added"),
    [
        ({"output.mixed": 1, "output.y": 1, "output.other": 0}, {"mixed": MIXED}),
        ({"output.mixer": 1}, {"mixer": MIXED}),
        ({"all_outputs": 1}, INNER),
    ],
)
def test_inner_tensors_follow_the_outputs(model, backends, options, added):
    outputs = ferrule.load(model, backends, options=options).run([X])
    assert _lists(outputs) == _lists({"y": -np.maximum(MIXED, 0), **added})


def test_an_unknown_name_gets_the_nearest(model):
    with pytest.raises(ferrule.Error, match=r"no layer gives a tensor 'mixd'.*'mixed'"):
        ferrule.load(model, options={"output.mixd": 1})
