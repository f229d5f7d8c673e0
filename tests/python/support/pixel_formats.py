"""Frames in each pixel format, and what a model should see of them, worked out in float64."""

import numpy as np

from onnx_builder import Builder
from tflite_builder import Model, Scale, Spec

PACKED = {"rgb": "012", "bgr": "210", "rgba": "012x", "bgra": "210x"}
FORMATS = ["grey", *PACKED, "nv12", "nv21", "i420", "yuyv", "uyvy"]


def random_planes(rng, form, width, height):
    """Y, U and V; R, G and B; or grey."""
    across = 1 if form in PACKED else 2
    down = 2 if form in ("nv12", "nv21", "i420") else 1
    shapes = [(height, width), *[(-(-height // down), -(-width // across))] * 2]
    return [rng.integers(0, 256, shape, np.uint8) for shape in shapes[: 1 if form == "grey" else 3]]


def _padded(plane, rows, stride):
    return np.pad(plane, [(0, rows - len(plane)), (0, stride - plane.shape[1])], constant_values=77)


def _interleaved(*planes):
    return np.stack(planes, -1).reshape(len(planes[0]), -1)


def stored(form, planes, stride=None, rows=None):
    """The frame's bytes, as [rows, stride]."""
    first = planes[0]
    if form in PACKED:
        first = _interleaved(*(~first if c == "x" else planes[int(c)] for c in PACKED[form]))
    elif form in ("yuyv", "uyvy"):
        chroma = _interleaved(*planes[1:])
        luma = _padded(first, *chroma.shape)
        first = _interleaved(luma, chroma) if form == "yuyv" else _interleaved(chroma, luma)
    rows, stride = rows or len(first), stride or first.shape[1]
    parts = [_padded(first, rows, stride)]
    if form == "i420":
        parts += [_padded(plane, rows // 2, stride // 2) for plane in planes[1:]]
    elif form in ("nv12", "nv21"):
        chroma = planes[1:] if form == "nv12" else planes[:0:-1]
        parts.append(_padded(_interleaved(*chroma), rows // 2, stride))
    return np.concatenate([part.ravel() for part in parts]).reshape(-1, stride)


def rgb_to_yuv(bt709=False, full_range=False):
    """The standards' matrix and offsets."""
    red, blue = (0.2126, 0.0722) if bt709 else (0.299, 0.114)
    luma = np.array([red, 1 - red - blue, blue])
    rows = [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
    spans = np.ones(3) if full_range else np.array([219, 224, 224]) / 255
    return np.array(rows) * spans[:, None], np.array([0 if full_range else 16, 128, 128])


def nv12_of(rgb):
    matrix, offsets = rgb_to_yuv()
    y, u, v = np.moveaxis(rgb @ matrix.T + offsets, -1, 0)
    halved = [plane.reshape(len(y) // 2, 2, -1, 2).mean((1, 3)) for plane in (u, v)]
    return stored("nv12", [np.rint(plane).astype(np.uint8) for plane in (y, *halved)])


def places(crop, width, height, letterbox=False):
    """Where the centre of each of the model's pixels lies in the frame."""
    x, y, across, down, angle = crop
    across, down = across / width, down / height
    if letterbox:
        across = down = max(across, down)
    columns, rows = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    spots = ((columns - width / 2) * across + 1j * (rows - height / 2) * down) * np.exp(1j * angle)
    return x + spots.real, y + spots.imag


def _bilinear(plane, x, y):
    x, y = np.clip(x - 0.5, 0, plane.shape[1] - 1), np.clip(y - 0.5, 0, len(plane) - 1)
    left, top = x.astype(int), y.astype(int)
    wide = np.pad(plane, [(0, 1), (0, 1)])
    upper, lower = (
        wide[row, left] * (1 - (x - left)) + wide[row, left + 1] * (x - left)
        for row in (top, top + 1)
    )
    return upper * (1 - (y - top)) + lower * (y - top)


def expected_rgb(form, planes, x, y, fill=0, **colours):
    """From 0 to 255, at those places."""
    height, width = planes[0].shape
    samples = [
        _bilinear(plane, x / round(width / plane.shape[1]), y / round(height / len(plane)))
        for plane in planes
    ]
    rgb = np.stack(samples * 3 if form == "grey" else samples, -1)
    if form != "grey" and form not in PACKED:
        matrix, offsets = rgb_to_yuv(**colours)
        rgb = np.clip((rgb - offsets) @ np.linalg.inv(matrix).T, 0, 255)
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return np.where(is_inside[..., None], rgb, fill)


def passing_model(shape, dtype=np.float32, scale=None, zero_point=0):
    """A model that gives its input."""
    if scale is None:
        builder = Builder()
        return builder.bytes(builder.node("Identity", builder.parameter(dtype, shape, "picture")))
    model, encoding = Model(), Scale(scale, zero_point)
    operands = [model.main.input(dtype, shape, encoding), model.main.constant(np.int32(shape))]
    model.main.output(model.main.op("RESHAPE", operands, Spec(dtype, encoding)))
    return model.build()
