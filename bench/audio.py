"""Recurrent layers and the front ends of speech models, one operator at a time, beside the peer."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import ferrule
from bench.arguments import choose
from bench.runtimes import peers, with_ferrule
from bench.timing import time_in_turns
from corpus import Array, relative_error
from onnx_builder import Builder
from tflite_builder import TANH, Spec, options, single
from tflite_cases import Draw, flex_options
from tflite_recurrent_cases import Lstm

Model = tuple[bytes, list[Array]]


def _uniform(*shape: int) -> Array:
    return (np.random.default_rng(0).uniform(-1, 1, shape) / shape[-1] ** 0.5).astype(np.float32)


def _onnx_recurrent(operator: str, steps: int, batch: int, units: int) -> Model:
    b, rows = Builder(), (4 if operator == "LSTM" else 3) * units
    x, weights = _uniform(steps, batch, units) * 8, _uniform(2, 1, rows, units)
    attributes = {"linear_before_reset": 1} if operator == "GRU" else {}  # as PyTorch exports it
    y = b.node(
        operator, b.input(x), *weights, _uniform(1, 2 * rows), hidden_size=units, **attributes
    )
    return b.bytes(y), [x]


def _tflite_lstm(kind: str, steps: int, batch: int, units: int) -> Model:
    d = Draw(kind, 0)
    cell = Lstm(d, d.value([batch, steps, units]), units)
    cell.coupled = cell.peeps = cell.projects = False
    cell.hidden = cell.product if d.quantised else None
    operands = [cell.x, *cell.weights(), *cell.states(batch)]
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    output = Spec(d.dtype, cell.hidden)
    return single("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, output, table, cell.intermediates())


def _rfft(frames: int, length: int) -> Model:
    d = Draw("f32", 0)
    lengths = d.parameter([1, length])._replace(role="constant")
    return single("RFFT2D", [d.value([frames, 1, length]), lengths], Spec(np.complex64))


def _spectrogram(window: int, stride: int) -> Model:
    table = flex_options(window_size=window, stride=stride, magnitude_squared=True)
    return single("AudioSpectrogram", [_uniform(16000, 1)], Spec(np.float32), table)


def _stft(window: int, stride: int) -> Model:
    b, x = Builder(), _uniform(1, 16000, 1)
    y = b.node("STFT", b.input(x), np.int64(stride), np.hanning(window).astype(np.float32))
    return b.bytes(y), [x]


_RECURRENT = {
    "LSTM.onnx": partial(_onnx_recurrent, "LSTM"),
    "GRU.onnx": partial(_onnx_recurrent, "GRU"),
    "LSTM float.tflite": partial(_tflite_lstm, "f32"),
    "LSTM hybrid.tflite": partial(_tflite_lstm, "hybrid"),
    "LSTM int8.tflite": partial(_tflite_lstm, "q8"),
}
_SIZES = [(1, 1, 128), (50, 1, 64), (50, 1, 256), (20, 1, 512), (20, 16, 256)]
CASES: dict[str, Callable[[], Model]] = {
    **{
        "{}x{}x{} {}".format(*sizes, name): partial(make, *sizes)
        for name, make in _RECURRENT.items()
        for sizes in _SIZES
    },
    "1x512 RFFT2D.tflite": partial(_rfft, 1, 512),
    "98x512 RFFT2D.tflite": partial(_rfft, 98, 512),
    "640 by 320 AudioSpectrogram.tflite": partial(_spectrogram, 640, 320),
    "512 by 160 STFT.onnx": partial(_stft, 512, 160),
    "400 by 160 STFT.onnx": partial(_stft, 400, 160),
}


def _compare(path: Path, threads: int, seconds: float) -> bool:
    data, inputs = CASES[path.name]()
    path.write_bytes(data)
    ours = with_ferrule(ferrule.load(path, threads=threads), inputs)
    peer = peers(path, inputs, threads)[0]
    (actual,), (expected,) = ours.run(), peer.run()
    error = relative_error(actual.ravel(), expected.ravel().view(actual.dtype))
    is_right = error <= (0.02 if "hybrid" in path.name else 0 if "int8" in path.name else 1e-4)
    mine, theirs = (1e3 * median(times) for times in time_in_turns([ours.run, peer.run], seconds))
    line = f"{path.name:<34}{mine:>11.4f}{theirs:>10.4f}{theirs / mine:>7.2f}x{error:>9.1e}"
    print(line if is_right else f"{line}  FAILED: the outputs differ", flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.audio", description=__doc__)
    parser.add_argument("cases", nargs="*", help="parts of names (default: all)")
    parser.add_argument("-t", "--threads", type=int, default=1)
    parser.add_argument("-s", "--seconds", type=float, default=1, help="for each case")
    arguments = parser.parse_args()
    names = choose(parser, CASES, arguments.cases)
    print(f"{'steps x batch x units':<34}{'Ferrule ms':>11}{'peer ms':>10}{'speed':>8}{'error':>9}")
    with tempfile.TemporaryDirectory() as folder:
        right = [
            _compare(Path(folder, name), arguments.threads, arguments.seconds) for name in names
        ]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
