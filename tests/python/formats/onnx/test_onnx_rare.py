"""Operators and modes that ONNX's own suite covers thinly, or not at all."""

import numpy as np
import onnxruntime
import pytest

import ferrule
import onnx_oracle
from onnx_builder import Builder, floats

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.standard_normal((2, 3, 9, 11), np.float32)


def agree(b, backends, *outputs):
    onnx_oracle.assert_agrees(b.model(*outputs), b.feeds, backends, tolerance=1e-5)


def run(b, y, backends):
    return next(iter(ferrule.load(b.bytes(y), backends=backends).run(b.feeds).values()))


@pytest.mark.parametrize("shape", [(1, 1), (6, 6), (2, 3, 5, 5), (0, 2, 2), (2, 0, 0)])
def test_determinants(shape, backends):
    b, x = Builder(open_shapes=True), RANDOM.standard_normal(shape)
    np.testing.assert_allclose(run(b, b.node("Det", b.input(x)), backends), np.linalg.det(x), 1e-10)


def test_determinants_that_need_pivots_or_are_zero(backends):
    b = Builder()
    x = np.float32([np.eye(3)[[1, 0, 2]], np.eye(3)[[1, 2, 0]], np.ones((3, 3)), np.zeros((3, 3))])
    assert run(b, b.node("Det", b.input(x)), backends).tolist() == [-1, 1, 0, 0]


def test_a_long_running_log_sum(backends):
    b, x = Builder(29), RANDOM.normal(0, 300, (2, 1001)).astype(np.float32)
    y = run(b, b.node("LogCumSumExp", b.input(x), axis=1), backends)
    np.testing.assert_allclose(y, np.logaddexp.accumulate(np.float64(x), 1), 1e-6)


REGIONS = floats([1, 0.5, 1, 17, 13], [0, 4, 4, 4, 4], [1, -6, 3, 9, 40], [0, 50, 50, 60, 60])


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
def test_roi_align_by_maximum(mode, ratio, backends):
    b = Builder()
    how = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio}
    inputs = b.input(IMAGES), b.input(REGIONS[:, 1:]), b.input(np.int64(REGIONS[:, 0]))
    agree(
        b,
        backends,
        b.node("RoiAlign", *inputs, mode="max", coordinate_transformation_mode=mode, **how),
    )


def test_max_roi_pool(backends):
    b, how = Builder(), {"pooled_shape": [2, 3], "spatial_scale": 0.5}
    agree(b, backends, b.node("MaxRoiPool", b.input(IMAGES), b.input(REGIONS), **how))


@pytest.mark.parametrize("x", [IMAGES, IMAGES[:, :, 0, 0], IMAGES[:1, :, 0]], ids=np.shape)
def test_batch_norm_by_its_own_statistics(x, backends):
    b, operands = Builder(open_shapes=True), np.abs(IMAGES[0, :, 0, :4].T)
    how = {"training_mode": 1, "momentum": 0.8, "outputs": 3}
    agree(b, backends, b.node("BatchNormalization", b.input(x), *operands, **how))


def test_dropout_of_nothing_in_training_mode(backends):
    b = Builder()
    agree(b, backends, b.node("Dropout", b.input(IMAGES), np.float32(0), np.array(True), outputs=2))


@pytest.mark.parametrize(
    ("activation", "attributes"),
    [
        ("Relu", {}),
        ("Tanh", {}),
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Clip", {}),
    ],
)
def test_a_model_that_onnx_runtime_optimised_and_saved(activation, attributes, backends, tmp_path):
    b, bounds = Builder(), [*floats(-1, 0.5)] * (activation == "Clip")
    y = b.node("Conv", b.input(IMAGES), IMAGES[:, :, :2, :2], IMAGES[:, 0, 0, 0])
    y = b.node("Flatten", b.node(activation, y, *bounds, **attributes))
    y = b.node("Gemm", y, RANDOM.standard_normal((160, 5), np.float32) / 9, floats(1))
    model = b.model(b.node(activation, y, *bounds, **attributes))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(saved := tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert b"FusedConv" in saved.read_bytes()
    assert b"FusedGemm" in saved.read_bytes() or bounds
    onnx_oracle.assert_agrees(saved, b.feeds, backends, tolerance=1e-5)


def test_random_draws_have_their_chances(backends):
    b, chances, count = Builder(), floats([0.1, 0, 0.6, 0.3], [0, 1, 0, 0]), 20000
    with np.errstate(divide="ignore"):
        classes = b.node("Multinomial", b.input(np.log(chances) + 5), sample_size=count, seed=1.0)
    coins = b.node("Bernoulli", b.input(np.tile(chances, (count, 1, 1))), seed=2.0)
    classes, coins = ferrule.load(b.bytes(classes, coins), backends=backends).run(b.feeds).values()
    for shares in np.eye(4)[classes].mean(1), coins.mean(0):
        assert np.all(np.abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / count))
