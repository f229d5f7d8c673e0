"""MediaPipe's custom operators, against XNNPACK where it has them, and otherwise arithmetic."""

import struct

import numpy as np
import pytest
from scipy import ndimage

import ferrule
import tflite_oracle as oracle
from tflite_builder import Model, Spec, constant, pack, single, unpack
from tflite_cases import flex_options
from tflite_checks import assert_like_litert, assert_matches, run

SAME, VALID = 1, 2


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("padding", [SAME, VALID])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (4, 2), (3, 1), (5, 3)])
def test_transpose_convolution_with_bias(backends, padding, kernel, stride):
    sizes = [n * stride + (kernel - stride) * (padding == VALID) for n in (6, 12)]
    operands = [normal(1, 6, 12, 5), constant(normal(3, kernel, kernel, 5)), constant(normal(3))]
    output = Spec(np.float32, None, [1, *sizes, 3])
    model, inputs = single(
        "Convolution2DTransposeBias", operands, output, struct.pack("<3i", padding, stride, stride)
    )
    (expected,) = oracle.run(oracle.with_builtins(model), inputs)
    assert_matches(run(model, inputs, backends)[0], expected)


def pool_and_unpool(shape, height, width, padding):
    table = struct.pack("<10i", padding, width, height, width, height, 0, 0, 0, 0, 0)
    pooled = [shape[0], shape[1] // height, shape[2] // width, shape[3]]
    model = Model()
    main = model.main
    x = main.input(np.float32, shape)
    found = main.op("MaxPoolingWithArgmax2D", [x], [Spec(np.float32, None, pooled)] * 2, table)
    main.output(found[0], main.op("MaxUnpooling2D", found, Spec(np.float32, None, shape), table))
    return model.build()


@pytest.mark.parametrize("padding", [SAME, VALID])
@pytest.mark.parametrize(("height", "width"), [(2, 2), (3, 2), (1, 4)])
def test_unpooling_puts_each_maximum_back(backends, padding, height, width):
    x = normal(2, 6, 8, 3)
    windows = x.reshape(2, 6 // height, height, 8 // width, width, 3)
    maxima = windows.max((2, 4), keepdims=True)
    pooled, restored = run(pool_and_unpool(x.shape, height, width, padding), [x], backends)
    assert_matches(pooled, maxima.squeeze((2, 4)))
    assert_matches(restored, np.where(windows == maxima, windows, 0).reshape(x.shape))


def test_unpooling_matches_xnnpack(backends):
    x = normal(1, 6, 8, 3)
    assert_like_litert(pool_and_unpool(x.shape, 2, 2, VALID), [x], backends, oracle.XNNPACK)


def second_version(name, operands, shape, **fields):
    model, inputs = single(name, operands, Spec(np.float32, None, shape), flex_options(**fields))
    table = unpack(model)
    table.operatorCodes[0].version = 2
    return pack(table), inputs


def turn(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def transform(linear, offset):
    matrix = np.eye(4, dtype=np.float32)
    matrix[:2, :2], matrix[:2, 3] = linear, offset
    return matrix[None]


@pytest.mark.parametrize("target", [0, 0.7])
def test_a_turned_box_of_landmarks_gives_its_own_transform(backends, target):
    """The box is 6 by 2 about (3, 1), and is then turned and moved."""
    upright = np.array([[9, 9], [0, 0], [6, 0], [6, 2], [0, 2], [1, 1]], float)
    upright = np.vstack([upright, upright[5] + turn(target)[:, 0]])
    landmarks = np.c_[upright @ turn(2.0).T + [40, 30], np.arange(7)].astype(np.float32)
    model, inputs = second_version(
        "Landmarks2TransformMatrix",
        [landmarks[None]],
        [1, 4, 4],
        subset_idxs=[1, 2, 3, 4, 5],
        left_rotation_idx=5,
        right_rotation_idx=6,
        target_rotation_radians=target,
        output_width=12,
        output_height=8,
        scale_x=2.0,
        scale_y=1.5,
    )
    linear = turn(2.0) @ np.diag([2 * 6 / 12, 1.5 * 2 / 8])
    expected = transform(linear, turn(2.0) @ [3, 1] + [40, 30] - linear @ [6, 4])
    assert_matches(*run(model, inputs, backends), expected)


@pytest.mark.parametrize("width", [2, 3])
def test_landmarks_are_transformed_in_the_plane(backends, width):
    points, linear = normal(1, 9, width), 1.5 * turn(0.4)
    model, inputs = second_version("TransformLandmarks", [points, transform(linear, [3, -2])], None)
    expected = points.copy()
    expected[..., :2] = points[..., :2] @ linear.T + [3, -2]
    assert_matches(*run(model, inputs, backends), expected)


def test_a_crop_is_sampled_bilinearly_and_is_zero_outside(backends):
    x, linear, offset = normal(1, 9, 11, 5), 1.3 * turn(0.4), [2.2, -1.4]
    operands = [x, transform(linear, offset)]
    model, inputs = second_version("TransformTensorBilinear", operands, [1, 6, 8, 5])
    centres = np.stack(np.meshgrid(np.arange(8), np.arange(6)), -1) + 0.5
    places = np.moveaxis((centres @ linear.T + offset - 0.5)[..., ::-1], -1, 0)
    planes = [ndimage.map_coordinates(x[0, ..., channel], places, order=1) for channel in range(5)]
    assert 0 < np.count_nonzero(planes[0]) < planes[0].size
    assert_matches(*run(model, inputs, backends), np.stack(planes, -1)[None])


def test_the_first_version_of_a_transform_is_refused():
    model, _ = single("TransformLandmarks", [normal(1, 9, 3), normal(1, 4, 4)], Spec(np.float32))
    with pytest.raises(ferrule.Error, match="its version is 1, and only 2 is implemented"):
        ferrule.load(model)
