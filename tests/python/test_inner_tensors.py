"""A model's inner tensors, as outputs."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import ferrule

X = np.arange(-12, 12, dtype=np.float32).reshape(1, 2, 3, 4)
MIXED = np.stack([X[:, 0] + 2 * X[:, 1], 3 * X[:, 0] + 4 * X[:, 1]], 1)
INNER = {"mixed": MIXED, "../a\nb": np.maximum(MIXED, 0)}


def mixer(cli):
    """The passes fold its ReLU into its convolution, which they make channels-last."""
    weights = numpy_helper.from_array(np.float32([1, 2, 3, 4]).reshape(2, 2, 1, 1), "w")
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["mixed"], "mixer"),
        helper.make_node("Relu", ["mixed"], ["../a\nb"]),
        helper.make_node("Neg", ["../a\nb"], ["y"]),
    ]
    ports = [("x", np.float32, X.shape)], [("y", np.float32, X.shape)]
    return cli.folder / cli.model(nodes, *ports, [weights])


@pytest.fixture
def model(cli):
    return mixer(cli)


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


def test_a_dump_keeps_names_out_of_paths(cli, model):
    cli("run", model, "-i", cli.save("x.npy", X), "--dump", "all/of")
    files = {path.name: np.load(path) for path in sorted((cli.folder / "all").rglob("*.npy"))}
    assert _lists(files) == _lists(
        {
            "%2E.%2Fa%0Ab.npy": INNER["../a\nb"],
            "mixed.npy": MIXED,
            "output_0.npy": -np.maximum(MIXED, 0),
        }
    )


def test_one_tensor_is_shown_and_written(cli, model):
    flags = ["-i", cli.save("x.npy", X), "--tensor", "mixed", "-o", "."]
    assert [each["name"] for each in cli.json("run", model, *flags)["outputs"]] == ["y", "mixed"]
    np.testing.assert_array_equal(np.load(cli.folder / "mixed.npy"), MIXED)
