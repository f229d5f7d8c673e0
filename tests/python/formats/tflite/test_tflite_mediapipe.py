"""MediaPipe's custom operators, which among LiteRT's kernels only XNNPACK runs."""

import struct

import numpy as np
import pytest

import tflite_oracle as oracle
from tflite_builder import Model, Spec, constant, single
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
