"""Kernels at sizes that the conformance kit does not reach, which cross their tiles' edges."""

import numpy as np
import pytest

from corpus import relative_error
from graphs import Graph, Quantised

pytestmark = pytest.mark.full
RANDOM = np.random.default_rng(0)
BOUNDS = {np.float32: 1e-5, np.float16: 2e-3}


def normal(dtype, *shape):
    return RANDOM.normal(size=shape).astype(dtype)


def assert_agrees(model, dtype):
    actual = model.runner("opencl", **{"opencl.specialise": 1}).run()
    for index, pair in enumerate(zip(actual, model.runner("cpu,ref").run(), strict=True)):
        if dtype in BOUNDS:
            assert relative_error(*pair) < BOUNDS[dtype], index
        else:
            np.testing.assert_array_equal(*pair, str(index))


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8])
def test_products(dtype):
    graph, outputs = Graph(), []

    def product(op, shape, filters, **settings):
        depth = np.prod(filters[1:])
        if dtype is np.float16:
            x, bias = graph.input(normal(dtype, *shape)), normal(dtype, filters[0])
            weights = dtype(normal("f", *filters) / depth**0.5)
        else:
            x = graph.input(RANDOM.integers(0, 256, shape).astype(dtype), 0.25, 7)
            scales = RANDOM.uniform(1, 2, filters[0]) / depth**0.5 / 128
            weights = Quantised(RANDOM.integers(-128, 128, filters, np.int8), scales)
            bias = RANDOM.integers(-9999, 9999, filters[0], np.int32)
            settings |= {"dtype": dtype, "scale": 0.5, "zero_point": 100}
        outputs.append(graph.layer(op, x, weights, bias, **settings))

    for rows, depth, columns in (
        (1, 512, 1000),
        (197, 768, 304),
        (130, 4112, 250),
        (2100, 80, 1001),
        (4100, 1040, 520),
    ):
        product("matmul", (rows, depth), (columns, depth), transpose_b=True)
    product("conv", (3, 37, 29, 48), (136, 3, 3, 48), padding="same")
    product("conv", (1, 7, 7, 528), (520, 3, 3, 528), padding="same")
    product("conv", (1, 96, 96, 3), (200, 16, 16, 3), strides=[16, 16])
    product("conv", (4, 90, 90, 3), (64, 7, 7, 3), padding="same", strides=[2, 2])
    product("conv", (8, 30, 30, 128), (96, 3, 3, 32), groups=4, dilations=[2, 1])
    product("conv", (8, 28, 28, 256), (512, 1, 1, 256), strides=[2, 2], min=0)
    assert_agrees(graph.finish(*outputs), dtype)


@pytest.mark.parametrize("dtype", BOUNDS)
def test_attention(dtype):
    graph, outputs = Graph(), []
    for queries, keys, depth in (197, 197, 64), (49, 49, 32), (1, 700, 128), (70, 300, 40):
        q = graph.input(normal(dtype, 2, 6, queries, depth))
        k, v = (graph.input(normal(dtype, 2, 2, keys, depth)) for _ in range(2))
        mask = graph.input(dtype(np.where(RANDOM.random((2, 1, 1, keys)) < 0.2, -1e4, 0)))
        for causal in False, True:
            outputs.append(graph.layer("attention", q, k, v, mask, alpha=0.125, causal=causal))
    assert_agrees(graph.finish(*outputs), dtype)


@pytest.mark.parametrize("safe_softmax", [False, True])
def test_attention_whose_masks_hide_whole_tiles_and_rows(safe_softmax):
    graph = Graph()
    q, k, v = (graph.input(normal(np.float16, 1, 2, count, 64)) for count in (40, 300, 300))
    mask = np.zeros((1, 1, 40, 300), np.float16)
    mask[..., :20, :96] = mask[..., 10:, 200:] = mask[..., 7, :] = -np.inf
    y = graph.layer("attention", q, k, v, graph.input(mask), alpha=0.125, safe_softmax=safe_softmax)
    model = graph.finish(y)
    actual = model.runner("opencl", **{"opencl.specialise": 1}).run()
    np.testing.assert_allclose(actual, model.runner().run(), atol=2e-3)


@pytest.mark.parametrize("dtype", BOUNDS)
def test_a_norm_stores_its_rows_rolled_and_in_windows(dtype):
    graph = Graph()
    x = graph.input(normal(dtype, 2, 14, 14, 96))
    y = graph.layer("normalise", x, axes=[3], function="standardise", epsilon=1e-5)
    parts = [graph.layer("slice", y, starts=[a], ends=[b], axes=[1]) for a, b in ((3, 14), (0, 3))]
    y = graph.layer("reshape", graph.layer("concat", *parts, axis=1), shape=[2, 2, 7, 2, 7, 96])
    y = graph.layer("transpose", y, permutation=[0, 1, 3, 2, 4, 5])
    y = graph.layer("binary", y, graph.input(normal(dtype, 7, 1, 96)), function="add")
    assert_agrees(graph.finish(y), dtype)
