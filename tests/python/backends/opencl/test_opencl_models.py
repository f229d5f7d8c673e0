"""Whole models on the opencl backend alone, with general kernels and with specialised ones."""

import logging

import numpy as np
import pytest

import exports
import ferrule
import onnx_oracle
from bench.networks import NETWORKS
from corpus import MODELS, QUANTISED_MODELS, inputs, model_path, relative_error
from plans import UNOPTIMISED
from random_graphs import compare_on_random_graphs

full = pytest.mark.full
LEFT_TO_REF = {"ssd_mobilenet_v1_u8.tflite": ["detect"], "kws_dscnn_i16.tflite": ["softmax"]}
# A processor gets the general kernels, and takes long to compile a model's specialised ones.
EACH_FORM = [
    ("kws_dscnn_i8.tflite", 1, "fixed"),
    ("lstm_mnist_f32.tflite", 0, "float"),
    pytest.param("blazeface_f16.tflite", 1, "float", marks=full),
    pytest.param("mobilenet_v1_025_224_u8.tflite", 1, "fixed", marks=full),
    *(pytest.param(model, "auto", "float", marks=full) for model in MODELS),
]


@pytest.mark.parametrize(("model", "specialise", "rounding"), EACH_FORM)
def test_a_corpus_model_agrees_with_ref(corpus, model, specialise, rounding):
    path, given = model_path(corpus, model), inputs(corpus, model)
    options = {"rounding": rounding}
    expected = ferrule.load(path, backends=["ref"], options=options).run(given)
    backends = ["opencl", "ref"] if model in LEFT_TO_REF else ["opencl"]
    net = ferrule.load(path, backends, options={**options, "opencl.specialise": specialise})
    for name, values in net.run(given).items():
        if model in QUANTISED_MODELS:
            np.testing.assert_array_equal(values, expected[name], name)
        else:
            assert relative_error(values, expected[name]) < 1e-4, name
    left = [layer["op"] for layer in net.explain()["layers"] if layer["backend"] == "ref"]
    assert left == LEFT_TO_REF.get(model, [])


@full
@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_resnet_50(precision, bound):
    model = NETWORKS["resnet50_f32.onnx"]()
    net = ferrule.load(model, ["opencl"], options={"precision": precision})
    feeds = {net.inputs[0].name: np.random.default_rng(0).normal(size=net.inputs[0].shape)}
    feeds = {name: x.astype(np.float32) for name, x in feeds.items()}
    onnx_oracle.assert_close(net.run(feeds), onnx_oracle.run(model, feeds), bound)


@full
@pytest.mark.parametrize("specialise", [0, 1])
def test_minilm_compiles_nothing_for_a_new_length(caplog, specialise):
    caplog.set_level(logging.DEBUG, "ferrule")
    path = exports.path("minilm")
    net = ferrule.load(path, ["opencl"], options={"opencl.specialise": specialise})
    oracle = onnx_oracle.session(path)
    for length in 7, 16, 33, 2:
        caplog.clear()
        feeds = exports.sentences([length])
        ((y,), (expected,)) = net.run(feeds).values(), oracle.run(None, feeds)
        assert relative_error(y, expected) < 1e-4
        assert ("compiled" in caplog.text) == (length == 7)


@pytest.mark.parametrize("others", ["ref", "cpu"])
@pytest.mark.parametrize("batch", [0, *(pytest.param(n, marks=full) for n in range(1, 3))])
def test_random_graphs(others, batch):
    first = 100_000 + 8 * batch + 4 * (others == "cpu")
    tested = {"backends": ["opencl", others], "options": {"opencl.specialise": batch % 2}}
    compare_on_random_graphs(range(first, first + (4 if batch else 1)), tested, UNOPTIMISED)
