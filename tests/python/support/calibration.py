"""Float picture models with crops of the corpus's photos, and ONNX Runtime's static quantiser."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization
from PIL import Image

import corpus
import exports
from corpus import PICTURE_MODELS, Array, Picture

_IMAGENET = PICTURE_MODELS["shufflenet_v2_qop_u8.onnx"]
_PUBLISHED = [
    "mobilenet_v1_025_224_f32.tflite",
    "blazeface_f16.tflite",
    "fastestdet_f32.onnx",
    "ultraface_rfb_f32.onnx",
]
MODELS = {
    "trained_resnet18": _IMAGENET,
    "trained_resnet50": _IMAGENET,
    **{name: PICTURE_MODELS[name] for name in _PUBLISHED},
}


def path_of(folder: Path, name: str) -> Path:
    return corpus.model_path(folder, name) if name in PICTURE_MODELS else exports.path(name)


def crops(folder: Path, model: Picture, count: int, seed: int) -> list[Array]:
    """Of each photo in turn: from half of each side to all of it, and perhaps mirrored."""
    random, made = np.random.default_rng(seed), []
    for name in itertools.islice(itertools.cycle(corpus.PHOTOS), count):
        with Image.open(folder / "inputs" / name) as photo:
            size = random.uniform(0.5, 1, 2) * photo.size
            corner = random.uniform(0, 1, 2) * (photo.size - size)
            crop = photo.crop((*corner, *(corner + size)))
        if random.integers(2):
            crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        made.append(corpus.as_input(crop, model))
    return made


def save_all(folder: Path, arrays: list[Array]) -> Path:
    folder.mkdir(parents=True)
    for index, array in enumerate(arrays):
        np.save(folder / f"{index}.npy", array)
    return folder


def worst_error(actual: list[list[Array]], expected: list[list[Array]]) -> float:
    """The largest of the outputs' relative L2 errors, each over all the runs."""
    outputs = zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True)
    return max(corpus.relative_error(got, wanted) for got, wanted in outputs)


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, arrays: list[Array]) -> None:
        self._feeds = ({name: array} for array in arrays)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _session(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    return ort.InferenceSession(path, options)


def peer_errors(
    path: Path, calibrating: list[Array], held_back: list[Array], scratch: Path
) -> Iterator[tuple[str, float]]:
    """With each of its methods, and weights by tensor or by channel."""
    logging.getLogger().setLevel(logging.ERROR)
    ort.set_default_logger_severity(3)
    source, result = scratch / "prepared.onnx", scratch / "quantised.onnx"
    model = onnx.load(path)
    if model.opset_import[0].version < 13:  # which has scales by channel
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, result)
    quantization.quant_pre_process(result, source, skip_symbolic_shape=True)
    original = _session(source)
    name = original.get_inputs()[0].name
    expected = [original.run(None, {name: x}) for x in held_back]
    for method, by_channel in itertools.product(["MinMax", "Entropy", "Percentile"], [True, False]):
        quantization.quantize_static(
            source,
            result,
            _Reader(name, calibrating),
            per_channel=by_channel,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[method],
        )
        session = _session(result)
        actual = [session.run(None, {name: x}) for x in held_back]
        yield f"{method}, by {'channel' if by_channel else 'tensor'}", worst_error(actual, expected)
