"""Published models on the `tosa` backend alone, and exported."""

import ferrule
import numpy as np
import pytest
import tosa_oracle
from corpus import inputs, model_path, relative_error

SMALL = ["kws_dscnn_i8.tflite", "kws_dscnn_i16.tflite", "mnist_f32.onnx"]
LARGE = [
    "mobilenet_v2_224_i8.tflite",
    "mobilenet_v2_224_u8.tflite",
    "mobilenet_v1_025_224_u8.tflite",
    "mobilenet_v1_025_224_f32.tflite",
    "blazeface_f16.tflite",
    "face_landmark_f16.tflite",
    "fastestdet_f32.onnx",
]
MODELS = SMALL + [pytest.param(name, marks=pytest.mark.full) for name in LARGE]


def results_of(path, given, backends):
    network = ferrule.load(path, backends=backends, options={"rounding": "fixed"})
    return list(network.run(given).values())


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind == "f":
            assert relative_error(ours, theirs) < 1e-4
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("model", MODELS)
def test_the_backend_alone_gives_the_results_of_ref(corpus, model):
    path, given = model_path(corpus, model), inputs(corpus, model)
    network = ferrule.load(path, backends=["tosa"])
    assert_same(network.run(given).values(), results_of(path, given, ["ref"]))
    assert [layer["kernel"] for layer in network.explain()["layers"]] == ["tosa graph"]


@pytest.mark.parametrize("model", MODELS)
def test_an_export_opens_again_with_the_same_ports_and_results(corpus, model, tmp_path):
    path, given = model_path(corpus, model), inputs(corpus, model)
    ferrule.export_tosa(path, tmp_path / "model.tosa")
    original, exported = ferrule.load(path), ferrule.load(tmp_path / "model.tosa")
    assert [port[:2] for port in exported.inputs] == [port[:2] for port in original.inputs]
    assert [port[:2] for port in exported.outputs] == [port[:2] for port in original.outputs]
    assert_same(exported.run(given).values(), results_of(path, given, ["ref"]))


@pytest.mark.parametrize("model", MODELS)
def test_the_reference_model_gives_the_same_results(corpus, model, tmp_path):
    path, given = model_path(corpus, model), inputs(corpus, model)
    ferrule.export_tosa(path, tmp_path / "model.tosa")
    expected = results_of(path, given, ["ref"])
    assert_same(tosa_oracle.reference_results(tmp_path / "model.tosa", given, expected), expected)
