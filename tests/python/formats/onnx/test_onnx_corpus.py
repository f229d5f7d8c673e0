"""The corpus's ONNX models, on real inputs, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
import onnx_oracle
from corpus import ONNX_MODELS, PHOTOS, inputs, model_path, samples
from onnx_builder import element_type

SHUFFLENET = "shufflenet_v2_qop_u8.onnx"
SILERO = "silero_vad_f32.onnx"
YUNET = "yunet_dynamic_f32.onnx"


@pytest.mark.parametrize("name", [name for name in ONNX_MODELS if name != SHUFFLENET])
def test_float_model_matches(corpus, backends, name):
    onnx_oracle.assert_agrees(model_path(corpus, name), inputs(corpus, name), backends)


def test_one_network_runs_yunet_at_three_sizes(corpus, backends):
    path = model_path(corpus, YUNET)
    net = ferrule.load(path, backends=backends)
    assert net.inputs[0].shape == (None, 3, None, None)
    for size, batch in [((160, 160), 1), ((96, 224), 1), ((64, 32), 2)]:
        pictures = [np.repeat(inputs(corpus, YUNET, size=size)[0], batch, axis=0)]
        onnx_oracle.assert_close(net.run(pictures), onnx_oracle.run(path, pictures))


def speech_probabilities(run, sound, rate):
    """One for each 32 ms. A chunk starts with the end of the last, and takes the state from it."""
    fresh, kept = rate * 32 // 1000, rate * 4 // 1000
    padded = np.pad(sound, [(0, 0), (kept, 0)])
    state, found = np.zeros((2, len(sound), 128), np.float32), []
    for start in range(0, sound.shape[1] - fresh + 1, fresh):
        chunk = padded[:, start : start + kept + fresh].copy()
        probability, state = run({"input": chunk, "state": state, "sr": np.array(rate, np.int64)})
        found.append(probability)
    return np.concatenate(found, 1)


@pytest.mark.parametrize("names", ["yes", "silence", "yes silence"])
def test_silero_streams_recordings(corpus, backends, names):
    path = model_path(corpus, SILERO)
    net, oracle = ferrule.load(path, backends=backends), onnx_oracle.session(path)
    sound = np.stack([samples(corpus, f"{name}.wav") for name in names.split()])
    actual = speech_probabilities(lambda feeds: net.run(feeds).values(), sound, 16000)
    expected = speech_probabilities(lambda feeds: oracle.run(None, feeds), sound, 16000)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert (actual.max(1) > 0.5).tolist() == [name == "yes" for name in names.split()]


@pytest.mark.parametrize("photo", list(PHOTOS)[:3])
def test_shufflenet_names_the_photo(corpus, photo):
    net = ferrule.load(model_path(corpus, SHUFFLENET))
    (scores,) = net.run(inputs(corpus, SHUFFLENET, photo)).values()
    labels = (corpus / "labels" / "imagenet_1000.txt").read_text().splitlines()
    assert labels[scores.argmax()].split(",")[0] == PHOTOS[photo]


@pytest.fixture(scope="module")
def shufflenet_values(corpus):
    """The model, and every tensor in it as the oracle computes it."""
    model = onnx.load(model_path(corpus, SHUFFLENET))
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    names = [name for node in model.graph.node for name in node.output]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    (picture,) = inputs(corpus, SHUFFLENET)
    values = onnx_oracle.run(exposed, [picture], quantised=True)
    return model, {model.graph.input[0].name: picture, **values}


def test_each_layer_of_shufflenet_is_within_one_step(shufflenet_values, backends):
    model, values = shufflenet_values
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        feeds = {name: values[name] for name in node.input if name not in weights}
        graph = helper.make_graph(
            [node],
            node.name,
            [
                helper.make_tensor_value_info(name, element_type(x.dtype), x.shape)
                for name, x in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output],
            [weights[name] for name in dict.fromkeys(node.input) if name in weights],
        )
        layer = helper.make_model(graph, opset_imports=model.opset_import).SerializeToString()
        actual = ferrule.load(layer, backends=backends, threads=1).run(feeds)
        onnx_oracle.assert_close(actual, {name: values[name] for name in node.output}, steps=1)


def test_shufflenet_gives_the_same_bits_on_every_backend(corpus):
    path, picture = model_path(corpus, SHUFFLENET), inputs(corpus, SHUFFLENET)
    # Its last layers go through floats, so stop at the last quantised convolution.
    model = onnx.load(path)
    last = [node for node in model.graph.node if node.op_type == "QLinearConv"][-1]
    model.graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(last.output[0]))
    trunk = model.SerializeToString()
    expected = ferrule.load(trunk, backends=["ref"]).run(picture)
    onnx_oracle.assert_close(ferrule.load(trunk, backends=["cpu", "ref"]).run(picture), expected)
