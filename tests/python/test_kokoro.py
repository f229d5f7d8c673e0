"""The Kokoro speech model, which takes the phase of a spectrum by PyTorch's export of atan2."""

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import exports
import ferrule
import onnx_oracle

pytestmark = [pytest.mark.full, pytest.mark.as_shipped]

# "Hello, world.", as phonemes. The voices are not in the model's file, so the style is zeros.
FEEDS = {
    "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 3, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
    "style": np.zeros((1, 256), np.float32),
    "speed": np.float32([1]),
}


def spectrum(signal, length, hop):
    window = np.float32(np.hanning(length + 1)[:-1])
    return np.fft.rfft(sliding_window_view(signal, length)[::hop] * window)


def as_exported_and_as_trained(path):
    """ONNX Runtime's sound, and its sound when given the phase that PyTorch would compute."""
    model = onnx.load(path)
    graph = model.graph
    (stft,) = (node for node in graph.node if node.op_type == "STFT")
    (angle,) = (node.output[0] for node in graph.node if node.op_type == "Atan")
    (atan2,) = (node for node in graph.node if node.op_type == "Where" and angle in node.input)
    graph.output.append(onnx.helper.make_empty_tensor_value_info(stft.input[0]))
    exported, source = onnx_oracle.run(model, FEEDS).values()

    phase = np.float32(np.angle(spectrum(source.ravel(), 20, 5)).T[None])
    graph.input.append(onnx.helper.make_tensor_value_info(atan2.output[0], 1, phase.shape))
    graph.node.remove(atan2)
    trained, _ = onnx_oracle.run(model, {**FEEDS, atan2.output[0]: phase}).values()
    return exported.ravel(), trained.ravel()


def distance(sound, wanted):
    """Of the magnitudes, relative to the wanted ones."""
    ours, theirs = (np.abs(spectrum(x, 1024, 256)) for x in (sound, wanted))
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def test_it_sounds_as_it_was_trained_to():
    path = exports.path("kokoro")
    exported, trained = as_exported_and_as_trained(path)
    (sound,) = (y.ravel() for y in ferrule.load(path).run(FEEDS).values())
    assert distance(sound, trained) <= distance(exported, trained)
    assert sound.std() == pytest.approx(trained.std(), rel=0.05)
