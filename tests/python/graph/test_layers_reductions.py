"""Reductions, rankings and normalisations on `ref`."""

import numpy as np
import pytest

from graphs import Quantised, run_layer
from layer_oracles import (
    assert_close,
    assert_same,
    floats,
    integers,
    multiplier_of,
    quantise,
    rescale,
    saturate,
    softmax,
    windows,
)

REDUCTIONS = {"add": np.sum, "mul": np.prod, "min": np.min, "max": np.max, "mean": np.mean}


@pytest.mark.parametrize("axes", [None, (0,), (-1,), (1, 2), (3, 0), (0, 2)])
@pytest.mark.parametrize("keep", [False, True])
def test_reductions(axes, keep):
    x = floats(np.random.default_rng(0), 2, 3, 1, 300, dtype=np.float64)
    settings = {"axes": axes, "keep_dims": keep}
    for function, oracle in REDUCTIONS.items():
        y = run_layer("reduce", x, function=function, **settings)
        assert_close(y, oracle(x, axes, keepdims=keep), 1e-12)
    for function, oracle in ("and", np.all), ("or", np.any):
        y = run_layer("reduce", x > -1, function=function, **settings)
        assert_same(y, oracle(x > -1, axes, keepdims=keep))


def test_reductions_of_nothing_and_of_nan():
    empty = np.zeros((2, 0), np.float32)
    for function, value in (
        ("add", 0),
        ("mul", 1),
        ("min", np.inf),
        ("max", -np.inf),
        ("mean", np.nan),
    ):
        assert_same(run_layer("reduce", empty, function=function, axes=1), np.float32([value] * 2))
    assert run_layer("reduce", np.uint64(empty), function="min") == 2**64 - 1
    assert not run_layer("reduce", empty > 0, function="max")
    x = np.float32([[np.nan, 1], [1, np.nan]])
    for function in "min", "max":
        assert np.isnan(run_layer("reduce", x, function=function, axes=1)).all()


def test_long_sums_keep_their_digits():
    assert run_layer("reduce", np.full((64, 64), 20, np.float16), function="mean") == 20
    assert run_layer("reduce", np.int64([2**60, 1]), function="add") == 2**60 + 1


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantised_sum_and_mean(dtype):
    x = Quantised(integers(np.random.default_rng(1), dtype, 40, 7, 7), np.float32(0.03), 6)
    sums = (np.int64(x.values) - 6).sum((1, 2))
    multiplier, shift = multiplier_of(float(x.scale) / 2**-6)
    y = run_layer("reduce", x, function="mean", axes=[1, 2], scale=2**-6, zero_point=9)
    assert_same(y, saturate(rescale(sums, (multiplier << 5) // 49, shift + 5) + 9, dtype))
    y = run_layer("reduce", x, function="add", axes=[1, 2], scale=1, zero_point=9)
    assert_same(y, saturate(rescale(sums, multiplier, shift + 6) + 9, dtype))
    assert_same(run_layer("reduce", x, function="min", axes=0), x.values.min(0))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint64])
def test_ranking_is_stable(axis, dtype):
    x = np.random.default_rng(2).integers(-3, 3, (5, 40, 6)).astype(dtype)
    for function, oracle in ("arg_min", np.argmin), ("arg_max", np.argmax):
        assert_same(run_layer("arg_reduce", x, function=function, axis=axis), oracle(x, axis))
        last = x.shape[axis] - 1 - oracle(np.flip(x, axis), axis, keepdims=True)
        y = run_layer(
            "arg_reduce", x, function=function, axis=axis, reverse=1, keep_dims=1, dtype=np.int32
        )
        assert_same(y, np.int32(last))
    for function, keys in ("min", x), ("max", -x if dtype == np.float32 else ~x):
        order = np.argsort(keys, axis, kind="stable").take(range(5), axis)
        values, indices = run_layer("top_k", x, function=function, axis=axis, count=5)
        assert_same(indices, order)
        assert_same(values, np.take_along_axis(x, order, axis))


def test_cumulate():
    x = np.int32([[1, 2, 3], [4, 5, 6]])
    assert_same(run_layer("cumulate", x, function="add", axis=0), x.cumsum(0, np.int32))
    y = run_layer("cumulate", np.float32(x), function="mul", exclusive=1, reverse=1)
    assert y.tolist() == [[6, 3, 1], [30, 6, 1]]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax(axis):
    x = floats(np.random.default_rng(3), 3, 4, 5) + np.float32(1000)
    assert_close(run_layer("softmax", x, axis=axis), softmax(x, axis))
    assert_close(
        run_layer("softmax", x, axis=axis, beta=-2, logarithm=1), np.log(softmax(-2 * x, axis))
    )


@pytest.mark.parametrize(
    ("source", "scale", "dtype", "steps", "zero_point", "error"),
    [
        (np.int8, 0.08, np.int8, 256, -128, 0.501),
        (np.uint8, 0.7, np.uint8, 256, 0, 0.501),
        (np.int8, 0.08, np.int16, 65536, -32768, 0.7),
        (np.int8, 100, np.int8, 256, -128, 0.501),
        (np.int16, 1e-4, np.int16, 32768, 0, 6),
        (np.int8, 0.08, np.int8, 100, 0, 0.501),
    ],
)
def test_quantised_softmax_is_near_the_real_one(source, scale, dtype, steps, zero_point, error):
    x = Quantised(integers(np.random.default_rng(4), source, 50, 12), scale, 0)
    y = run_layer("softmax", x, dtype=dtype, scale=1 / steps, zero_point=zero_point)
    expected = np.minimum(softmax(x.real()) * steps + zero_point, np.iinfo(dtype).max)
    assert np.abs(y - expected).max() <= error


@pytest.mark.parametrize("count", [2, 256, 512, 5000, 70000])
def test_quantised_softmax_of_equal_values(count):
    x = Quantised(np.zeros(count, np.uint8), 0.1)
    y = run_layer("softmax", x, dtype=np.uint16, scale=2**-16)
    assert_same(y, np.full(count, round(65536 / count), np.uint16))


@pytest.mark.parametrize(
    ("settings", "axes"), [({}, (2,)), ({"axis": 1}, (1, 2)), ({"axes": [-2, 0]}, (0, 1))]
)
def test_normalise(settings, axes):
    rng = np.random.default_rng(5)
    x, scale, bias = floats(rng, 3, 4, 5) + np.float32(9), floats(rng, 5), floats(rng, 4, 1)
    wide = np.float64(x)
    over = {"axis": axes, "keepdims": True}
    expected = {
        "standardise": (wide - wide.mean(**over)) / np.sqrt(wide.var(**over) + 400),
        "rms": wide / np.sqrt((wide**2).mean(**over) + 400),
        "l2": wide / np.sqrt(np.maximum((wide**2).sum(**over), 400)),
    }
    for function, plain in expected.items():
        given = {"function": function, "epsilon": 400, **settings}
        assert_close(run_layer("normalise", x, scale, bias, **given), plain * scale + bias)
        assert_close(run_layer("normalise", x, None, bias, **given), plain + bias)


def test_quantised_normalise():
    x = Quantised(np.int8([[3, 4], [-12, 5]]), 0.5)
    y = run_layer("normalise", x, function="l2", scale=1 / 128)
    assert_same(y, quantise([[3 / 5, 4 / 5], [-12 / 13, 5 / 13]], np.int8, 1 / 128, 0))


def test_an_even_local_window_leans_forward():
    x = floats(np.random.default_rng(6), 2, 7, 3)
    sums = windows(np.float64(x) ** 2, [4], [1], [1], [1, 2]).sum(-1)
    y = run_layer("local_norm", x, axes=1, window=4, alpha=0.3, beta=0.75, epsilon=2)
    assert_close(y, x / (2 + 0.3 * sums) ** 0.75)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij->ji", [(2, 3)]),
        ("ij,jk", [(2, 3), (3, 4)]),
        ("bA", [(2, 3)]),
        ("i,i", [(3,), (3,)]),
        ("i,j->ij", [(3,), (2,)]),
        (",i->i", [(), (2,)]),
        ("ii", [(3, 3)]),
        ("iji->j", [(3, 2, 3)]),
        ("iii->i", [(3, 3, 3)]),
        ("...ii -> ...i", [(2, 4, 4)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("bhqd,bhkd->bqhk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ab,bc,cd,b->da", [(2, 3), (3, 4), (4, 5), (3,)]),
        ("abc,cbd->", [(2, 3, 4), (4, 3, 1)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    rng = np.random.default_rng(7)
    operands = [np.asarray(rng.integers(-9, 9, shape), np.float64) for shape in shapes]
    assert_same(run_layer("einsum", *operands, name=equation), np.einsum(equation, *operands))
