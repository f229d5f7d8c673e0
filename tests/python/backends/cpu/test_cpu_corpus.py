"""The cpu backend against ref on whole models, at every level and several thread counts."""

import numpy as np
import pytest

import ferrule
from corpus import PICTURE_MODELS, QUANTISED_MODELS, inputs, model_path, relative_error
from cpu_levels import levels

SMALL = ["kws_dscnn_i8.tflite", "mnist_f32.onnx", "mobilenet_v1_025_224_u8.tflite"]
MODELS = [
    pytest.param(name, marks=[] if name in SMALL else [pytest.mark.full])
    for name in dict.fromkeys([*SMALL, *PICTURE_MODELS])
]


@pytest.mark.parametrize("model", MODELS)
def test_every_level_agrees_with_ref(corpus, model):
    path, given = model_path(corpus, model), inputs(corpus, model)
    is_quantised = model in QUANTISED_MODELS
    for rounding in ["float", "fixed"] if is_quantised else ["float"]:
        expected = ferrule.load(path, backends=["ref"], options={"rounding": rounding}).run(given)
        for level in levels():
            for threads in (1, 2, 3):
                options = {"rounding": rounding, "cpu.isa": level}
                network = ferrule.load(path, threads=threads, options=options)
                for name, values in network.run(given).items():
                    where = f"{name} on {level} with {threads} threads, rounding {rounding}"
                    if is_quantised:
                        np.testing.assert_array_equal(values, expected[name], where)
                    else:
                        assert relative_error(values, expected[name]) < 1e-4, where


@pytest.mark.parametrize("model", PICTURE_MODELS)
def test_only_small_layers_are_left_to_ref(corpus, model):
    network = ferrule.load(model_path(corpus, model))
    network.run(inputs(corpus, model))
    report = network.explain()
    shapes = {tensor["id"]: tensor["shape"] for tensor in report["tensors"]}
    for layer in report["layers"]:
        if layer["backend"] != "cpu":
            assert np.prod(shapes[layer["outputs"][0]]) < 1000, layer
