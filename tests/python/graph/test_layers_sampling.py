"""Resizing, grid sampling, Fourier transforms and boxes on `ref`."""

import itertools

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from graphs import Quantised, run_layer
from layer_oracles import assert_close, assert_same, floats, integers, round_away, saturate

COORDINATES = {
    "asymmetric": "asymmetric",
    "half_pixel": "half_pixel",
    "align_corners": "align_corners",
    "half_pixel_or_0": "pytorch_half_pixel",
    "half_pixel_centred": "half_pixel_symmetric",
    "region": "tf_crop_and_resize",
}
NEAREST = {
    "floor": "floor",
    "ceil": "ceil",
    "half_down": "round_prefer_floor",
    "half_up": "round_prefer_ceil",
}


def onnx_reference(operator, inputs, **attributes):
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
    node = onnx.helper.make_node(operator, names, ["y"], **attributes)
    return ReferenceEvaluator(node).run(None, dict(zip(names, inputs, strict=True)))[0]


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize(
    "method",
    [
        *[{"interpolation": "nearest", "nearest": nearest} for nearest in NEAREST],
        {"interpolation": "linear"},
        {"interpolation": "linear", "antialias": 1},
        {"interpolation": "cubic"},
        {"interpolation": "cubic", "antialias": 1, "exclude_outside": 1},
    ],
    ids=lambda method: "-".join(map(str, method.values())),
)
def test_resize(coordinates, method):
    x, region = floats(np.random.default_rng(0), 8, 3), np.float64([0.125, -0.25, 0.75, 1])
    attributes = {
        "mode": method["interpolation"],
        "nearest_mode": NEAREST[method.get("nearest", "floor")],
        "antialias": method.get("antialias", 0),
        "exclude_outside": method.get("exclude_outside", 0),
        "coordinate_transformation_mode": COORDINATES[coordinates],
        "extrapolation_value": 9.0,
    }
    for factors, sizes in (np.float32([0.4375, 2.5]), None), (None, np.int64([5, 6])):
        y = run_layer(
            "resize",
            x,
            factors=factors,
            sizes=sizes,
            coordinates=coordinates,
            region=region,
            beta=9,
            **method,
        )
        assert_close(y, onnx_reference("Resize", [x, region, factors, sizes], **attributes), 1e-5)


def test_resize_by_arithmetic():
    x = np.float32([[0, 3]])
    settings = {"axes": -1, "sizes": 4, "interpolation": "linear"}
    assert run_layer("resize", x, coordinates="align_corners", **settings).tolist() == [
        [0, 1, 2, 3]
    ]
    assert run_layer("resize", x, coordinates="half_pixel", **settings).tolist() == [
        [0, 0.75, 2.25, 3]
    ]
    assert run_layer("resize", np.zeros(10, bool), factors=np.float32(0.7)).shape == (7,)
    assert run_layer("resize", x[:0], **settings).shape == (0, 4)


def test_nearest_positions_are_exact_unless_rounded():
    x, index = np.arange(26, dtype=np.int32), np.arange(22)
    assert_same(run_layer("resize", x, sizes=22), np.int32(index * 26 // 22))
    rounded = np.int32(np.float32(index) * (np.float32(26) / np.float32(22)))
    assert (rounded != index * 26 // 22).any()
    assert_same(run_layer("resize", x, sizes=22, rounding="float"), rounded)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("axes", [(1, 2), (2, 3), (0, 1)])
def test_quantised_bilinear_rounds_once(dtype, axes):
    x = integers(np.random.default_rng(1), dtype, 2, 3, 4, 5)
    settings = {
        "axes": axes,
        "factors": [2, 4],
        "interpolation": "linear",
        "coordinates": "half_pixel",
    }
    exact = run_layer("resize", np.float64(x), **settings)
    y = run_layer("resize", Quantised(x, 0.1, 4), rounding="double", **settings)
    assert_same(y, saturate(round_away(exact), dtype))
    y = run_layer("resize", Quantised(x, 0.1, 4), rounding="float", **settings)
    assert_same(y, saturate(np.floor(exact + 0.5), dtype))


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("border", "mode"), [("constant", "zeros"), ("edge", "border"), ("reflect", "reflection")]
)
def test_grid_sample(interpolation, border, mode):
    rng = np.random.default_rng(2)
    for sizes, corners in itertools.product([(4, 5), (2, 3, 2)], [0, 1]):
        x, grid = floats(rng, 2, 2, *sizes), floats(rng, 2, *[1] * (len(sizes) - 1), 7, len(sizes))
        settings = {"interpolation": interpolation, "border": border, "channels_first": 1}
        y = run_layer(
            "grid_sample", x, grid, coordinates="align_corners" if corners else None, **settings
        )
        expected = onnx_reference(
            "GridSample", [x, grid], mode=interpolation, padding_mode=mode, align_corners=corners
        )
        assert_close(y, expected, 2e-5)


@pytest.mark.parametrize("length", [1, 2, 7, 12, 400, 4096])
def test_fourier(length):
    x = floats(np.random.default_rng(3), 2, length, 3, 2, dtype=np.float64)
    for reverse, oracle in (0, np.fft.fft), (1, np.fft.ifft):
        expected = np.ascontiguousarray(oracle(x.view(complex), axis=1)).view(np.float64)
        assert_close(run_layer("fourier", x, axis=1, reverse=reverse), expected, 1e-11)


def test_suppression():
    rng = np.random.default_rng(4)
    boxes, scores = rng.random((2, 30, 4), np.float32), rng.random((2, 3, 30), np.float32)
    rows, kept, count = run_layer("suppress", boxes, scores, count=12, overlap=0.25, threshold=0.5)
    limits = [np.int64([12]), np.float32([0.25]), np.float32([0.5])]
    expected = onnx_reference("NonMaxSuppression", [boxes, scores, *limits])
    assert rows.shape == (72, 3)
    assert_same(rows[:count], expected)
    assert_same(kept[:count], scores[*expected.T])
    assert count < 72
    assert not rows[count:].any()


def test_soft_suppression_reorders():
    boxes = np.float32([[[0, 0, 1, 2], [0, 0, 1, 1], [5, 5, 6, 6]]])
    rows, kept, count = run_layer(
        "suppress", boxes, np.float32([[[0.9, 0.8, 0.7]]]), count=3, overlap=1, beta=0.5
    )
    assert (rows[:, 2].tolist(), count) == ([0, 2, 1], 3)
    assert_close(kept, [0.9, 0.7, 0.8 * np.exp(-0.25)])


@pytest.mark.parametrize(
    ("settings", "found", "count"),
    [
        ({}, [(0, 0, 9), (2, 1, 5)], 2),
        ({"classes_per_box": 2}, [(0, 0, 9), (0, 1, 1), (2, 1, 5), (2, 0, 2)], 2),
        ({"count_per_class": 2}, [(0, 0, 9), (1, 1, 8), (2, 1, 5)], 3),
    ],
)
@pytest.mark.parametrize("quantised", [False, True])
def test_detection(settings, found, count, quantised):
    anchors = np.float32([[0, 0, 2, 2], [0, 0.25, 2, 2], [9, 9, 2, 2]])
    scores = np.uint8([[[99, 9, 1], [99, 3, 8], [99, 2, 5]]])
    scores = Quantised(scores + np.uint8(3), 1, 3) if quantised else np.float32(scores)
    settings = {"classes": 2, "count": 3, "overlap": 0.5, "threshold": 5, **settings}
    boxes, labels, kept, counts = run_layer(
        "detect", np.zeros((1, 3, 4), np.float32), scores, anchors, **settings
    )
    corners = np.concatenate([anchors[:, :2] - 1, anchors[:, :2] + 1], 1)
    expected = np.zeros((3 * settings.get("classes_per_box", 1), 6), np.float32)
    expected[: len(found)] = [[*corners[box], label, score] for box, label, score in found]
    assert_same(np.column_stack([boxes[0], labels[0], kept[0]]), expected)
    assert counts.tolist() == [count]
