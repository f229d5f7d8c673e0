"""The Kokoro speech model, which takes the phase of a spectrum by PyTorch's export of atan2."""

import copy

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


def with_input(model, name, values):
    """A copy in which that tensor is an input."""
    model = copy.deepcopy(model)
    model.graph.node.remove(next(node for node in model.graph.node if name in node.output))
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, values.shape))
    return model


def sounds(path, feeds):
    """ONNX Runtime's, as exported and with the phase that PyTorch would compute; and Ferrule's,
    end to end and from ONNX Runtime's harmonic source."""
    model = onnx.load(path)
    nodes = model.graph.node
    (signal,) = (node.input[0] for node in nodes if node.op_type == "STFT")
    (angle,) = (node.output[0] for node in nodes if node.op_type == "Atan")
    (atan2,) = (node.output[0] for node in nodes if node.op_type == "Where" and angle in node.input)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(signal))
    exported, source = onnx_oracle.run(model, feeds).values()
    model.graph.output.pop()

    phase = np.float32(np.angle(spectrum(source.ravel(), 20, 5)).T[None])
    (trained,) = onnx_oracle.run(with_input(model, atan2, phase), {**feeds, atan2: phase}).values()
    (whole,) = ferrule.load(path).run(feeds).values()
    net = ferrule.load(with_input(model, signal, source).SerializeToString())
    (from_source,) = net.run({**feeds, signal: source}).values()
    return [sound.ravel() for sound in (exported, trained, whole, from_source)]


def distance(sound, wanted):
    """Of the magnitudes, relative to the wanted ones."""
    ours, theirs = (np.abs(spectrum(x, 1024, 256)) for x in (sound, wanted))
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def test_it_sounds_as_it_was_trained_to():
    exported, trained, whole, from_source = sounds(exports.path("kokoro"), FEEDS)
    assert distance(whole, trained) <= distance(exported, trained)
    assert distance(from_source, trained) <= distance(exported, trained)
    # The source is the sine of a long running sum, so it differs between any two runtimes. This
    # voice has clicks that move with it, and hold a quarter of the energy.
    assert from_source.std() == pytest.approx(trained.std(), rel=0.05)
