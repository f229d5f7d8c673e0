"""The corpus's models with real inputs for each, and how results are compared.

The corpus is not in the repository: FERRULE_CORPUS names it, and the `corpus` fixture gives it.
"""

import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

Array = NDArray[Any]

# Each photo's ImageNet label.
PHOTOS = {
    "chickadee.jpg": "chickadee",
    "dragonfly.jpg": "dragonfly",
    "hotdog.jpg": "hotdog",
    "macaw.jpg": "macaw",
    "espresso.png": "espresso",
    "grace_hopper.jpg": "military uniform",
}


class Picture(NamedTuple):
    """A model that takes `(pixel - mean) / deviation`, or the bytes if it has no deviation."""

    height: int
    width: int
    mean: ArrayLike = 0
    deviation: ArrayLike | None = None
    channels_first: bool = False
    bgr: bool = False
    photo: str = "grace_hopper.jpg"


_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = 255 * np.array([0.229, 0.224, 0.225])

PICTURE_MODELS = {
    "mobilenet_v2_224_u8.tflite": Picture(224, 224, photo="macaw.jpg"),
    "mobilenet_v2_224_i8.tflite": Picture(224, 224, photo="chickadee.jpg"),
    "mobilenet_v1_025_224_f32.tflite": Picture(224, 224, 127.5, 127.5, photo="espresso.png"),
    "mobilenet_v1_025_224_u8.tflite": Picture(224, 224, photo="dragonfly.jpg"),
    "ssd_mobilenet_v1_u8.tflite": Picture(300, 300),
    "deeplabv3_dm05_u8.tflite": Picture(513, 513),
    "movenet_lightning_i8.tflite": Picture(192, 192),
    "blazeface_f16.tflite": Picture(128, 128, 127.5, 127.5),
    "face_landmark_f16.tflite": Picture(192, 192, 0, 255),
    "selfie_seg_f16.tflite": Picture(256, 256, 0, 255),
    "shufflenet_v2_qop_u8.onnx": Picture(
        224, 224, _IMAGENET_MEAN, _IMAGENET_DEVIATION, channels_first=True, photo="hotdog.jpg"
    ),
    "fastestdet_f32.onnx": Picture(352, 352, 0, 255, channels_first=True, bgr=True),
    "ultraface_rfb_f32.onnx": Picture(240, 320, 127, 128, channels_first=True),
    "yunet_dynamic_f32.onnx": Picture(320, 320, 0, 1, channels_first=True, bgr=True),
}


def as_input(photo: Image.Image, model: Picture) -> Array:
    resized = photo.convert("RGB").resize((model.width, model.height), Image.Resampling.BILINEAR)
    pixels = np.array(resized)[None, :, :, :: -1 if model.bgr else 1]
    if model.deviation is not None:
        centred = pixels - np.asarray(model.mean, np.float64)
        pixels = (centred / np.asarray(model.deviation)).astype(np.float32)
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) if model.channels_first else pixels)


def _picture(corpus: Path, model: Picture) -> Array:
    with Image.open(corpus / "inputs" / model.photo) as photo:
        return as_input(photo, model)


def _digit() -> Array:
    """A seven, white on black, from 0 to 1."""
    large = Image.new("L", (112, 112))
    ImageDraw.Draw(large).line([(28, 30), (84, 28), (50, 94)], fill=255, width=11, joint="curve")
    return np.asarray(large.resize((28, 28), Image.Resampling.BOX), np.float32) / np.float32(255)


def _features(dtype: type[np.generic], scale: float = 1, zero_point: int = 0) -> Array:
    """Seeded stand-ins for a second of MFCC features, of about their size."""
    values = np.random.default_rng(0).normal(0, 4, (1, 49, 10, 1))
    values[:, :, 0] -= 20
    if dtype is np.float32:
        return values.astype(dtype)
    return np.rint(values / scale + zero_point).astype(dtype)


def samples(corpus: Path, name: str) -> Array:
    """A 16 kHz recording, such as "yes.wav", from -1 to 1."""
    with wave.open(str(corpus / "inputs" / name)) as recording:
        frames = recording.readframes(recording.getnframes())
    return np.frombuffer(frames, "<i2") / np.float32(32768)


def _speech(corpus: Path) -> list[Array]:
    loud = samples(corpus, "yes.wav")[None, 8000:8576]
    return [loud, np.zeros((2, 1, 128), np.float32), np.array(16000, np.int64)]


_OTHER_MODELS: dict[str, Callable[[Path], list[Array]]] = {
    "kws_dscnn_i8.tflite": lambda _: [_features(np.int8, 0.584703, 83)],
    "kws_dscnn_hybrid.tflite": lambda _: [_features(np.float32)],
    "kws_dscnn_i16.tflite": lambda _: [_features(np.int16, 0.00754232).reshape(1, 490)],
    "lstm_mnist_f32.tflite": lambda _: [_digit()[None]],
    "mnist_f32.onnx": lambda _: [_digit()[None, None]],
    "silero_vad_f32.onnx": _speech,
}

MODELS = [*PICTURE_MODELS, *_OTHER_MODELS]
TFLITE_MODELS = [name for name in MODELS if name.endswith(".tflite")]
ONNX_MODELS = [name for name in MODELS if name.endswith(".onnx")]
QUANTISED_MODELS = [name for name in MODELS if Path(name).stem.endswith(("_u8", "_i8", "_i16"))]


def model_path(corpus: Path, model: str) -> Path:
    return corpus / "models" / model


def inputs(
    corpus: Path, model: str, photo: str | None = None, size: tuple[int, int] | None = None
) -> list[Array]:
    """The inputs of a model, named by its file, in its order. `size` is a height and a width."""
    if model in _OTHER_MODELS:
        return _OTHER_MODELS[model](corpus)
    picture = PICTURE_MODELS[model]
    height, width = size or (picture.height, picture.width)
    picture = picture._replace(height=height, width=width, photo=photo or picture.photo)
    return [_picture(corpus, picture)]


def relative_error(actual: ArrayLike, expected: ArrayLike) -> float:
    """The relative L2 error, where an output near zero is measured against 0.01 an element.

    A NaN or an infinity must be matched exactly, and so must the shape.
    """
    got, wanted = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if got.shape != wanted.shape:
        return np.inf
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return np.inf
    if not finite.any():
        return 0.0
    got, wanted = got[finite], wanted[finite]
    size = max(float(np.linalg.norm(wanted)), 0.01 * wanted.size**0.5)
    return float(np.linalg.norm(got - wanted)) / size


def assert_within(actual: Array, expected: Array, tolerance: float, steps: int, place: str) -> None:
    """Floats by their relative error, and integers to within `steps`."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), place
    if expected.dtype.kind == "f":
        assert relative_error(actual, expected) <= tolerance, place
    elif steps:
        assert np.abs(actual.astype(np.int64) - expected).max(initial=0) <= steps, place
    else:
        np.testing.assert_array_equal(actual, expected, place)
