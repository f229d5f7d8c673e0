"""A model's inner tensors, as outputs."""

import numpy as np
import pytest

import ferrule
from onnx_samples import INNER, MIXED, X, mixer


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
