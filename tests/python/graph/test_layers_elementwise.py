"""Elementwise layers and conversions on `ref`."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

from graphs import FUNCTIONS, Quantised, run_layer
from layer_oracles import (
    ALPHA,
    BETA,
    BINARY_ON_BITS,
    BINARY_ON_FLOATS,
    BINARY_ON_INTEGERS,
    COMPARISONS,
    UNARY,
    UNARY_ON_NUMBERS,
    assert_close,
    assert_same,
    floats,
    integers,
    multiplier_of,
    quantise,
    rescale,
    round_away,
    saturate,
)

INTEGER_TYPES = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
SPECIAL = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3.25, 7, 80, -80, np.inf, -np.inf, np.nan]


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def test_every_function_has_an_oracle():
    covered = {*UNARY, *BINARY_ON_FLOATS, *BINARY_ON_INTEGERS, "not"}
    assert covered == {name for name, value in FUNCTIONS.items() if value < FUNCTIONS["mean"]}


@pytest.mark.parametrize("function", UNARY)
def test_unary_on_floats(function):
    x = np.append(floats(np.random.default_rng(0), 300, dtype=np.float64) * 2, SPECIAL)
    y = run_layer("unary", x, function=function, alpha=ALPHA, beta=BETA)
    assert_close(y, UNARY[function](x), 1e-13)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_binary_on_floats(dtype):
    a = np.array(SPECIAL, dtype)
    for function, oracle in BINARY_ON_FLOATS.items():
        expected = oracle(a[:, None].astype(np.float64), a.astype(np.float64))
        expected = expected if function in COMPARISONS else expected.astype(dtype)
        y = run_layer("binary", a[:, None], a, function=function)
        assert y.dtype == expected.dtype
        assert_close(y, expected.astype(np.float64), 1e-15)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integers_wrap_and_divide_by_zero(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 0, 1, 2, 7, 64, 100], dtype)
    a = np.concatenate([edges, ~edges, integers(np.random.default_rng(1), dtype, 8)])
    for function, oracle in BINARY_ON_INTEGERS.items():
        assert_same(run_layer("binary", a[:, None], a, function=function), oracle(a[:, None], a))
    exponents = np.arange(5, dtype=dtype)
    assert_same(run_layer("binary", a[:, None], exponents, function="pow"), a[:, None] ** exponents)
    for function, oracle in {**UNARY_ON_NUMBERS, "not": np.invert, "floor": np.copy}.items():
        assert_same(run_layer("unary", a, function=function), oracle(a))
    assert_same(run_layer("clamp", a, min=1.5, max=100.5), np.clip(a, 2, 100))
    assert_same(run_layer("binary", a, a, function="add", min=0), np.maximum(a + a, 0))


def test_negative_integer_powers_truncate():
    y = run_layer("binary", np.int32([[-2], [-1], [0], [1]]), np.int32([-1, -2]), function="pow")
    assert y.tolist() == [[0, 0], [-1, 1], [0, 0], [1, 1]]


def test_bool():
    a = np.array([False, True])
    for function, oracle in {**BINARY_ON_BITS, "equal": np.equal}.items():
        assert_same(run_layer("binary", a[:, None], a, function=function), oracle(a[:, None], a))
    assert_same(run_layer("unary", a, function="not"), ~a)


@pytest.mark.parametrize("seed", range(20))
def test_broadcasting(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([0, 1, 2, 3, 300], rng.integers(0, 5), p=[0.05, 0.2, 0.35, 0.35, 0.05])
    shapes = [np.where(rng.random(len(shape)) < 0.6, shape, 1)[rng.integers(0, 2) :] for _ in "abc"]
    a, b, c = (floats(rng, *each) for each in shapes)
    assert_same(run_layer("binary", a, b, function="sub"), a - b)
    assert_same(run_layer("select", c > 0, a, b), np.where(c > 0, a, b))


def test_clamp_keeps_nan_and_lets_the_upper_bound_win():
    x = np.float32([-2, 0.5, 3, np.nan])
    assert_same(run_layer("clamp", x, min=0), np.float32([0, 0.5, 3, np.nan]))
    assert_same(run_layer("clamp", x, min=2, max=1), np.float32([1, 1, 1, np.nan]))


def test_casts():
    x = np.float32([-300, -1.9, 0, 0.4, 1.9, 300, np.inf, np.nan])
    assert_same(run_layer("cast", x, dtype=np.int8), np.int8([-128, -1, 0, 0, 1, 127, 127, 0]))
    assert_same(run_layer("cast", x, dtype=bool), x != 0)
    assert_same(run_layer("cast", x, dtype=np.float16), np.float16(x))
    large = np.uint64([2**64 - 1, 256, 2**53 + 1])
    for dtype in np.int8, np.int64, np.float64, bool:
        assert_same(run_layer("cast", large, dtype=dtype), large.astype(dtype))
    assert_same(run_layer("bitcast", x, dtype=np.uint32), x.view(np.uint32))


def test_quantise_and_dequantise():
    x = np.float32([[-2.5, -1.5, 0.5, 1e9], [2.5, 1.5, -0.5, -np.inf]])
    for ties_away, rounder in (0, np.rint), (1, round_away):
        y = run_layer("quantise", x, dtype=np.int8, scale=1, zero_point=3, ties_away=ties_away)
        assert_same(y, quantise(x, np.int8, 1, 3, rounder))
    scales, zeros = [0.5, 0.1, 2, 3], [0, 100, 200, 7]
    y = run_layer("quantise", x, dtype=np.uint8, scale=scales, zero_point=zeros, scale_axis=1)
    assert_same(y, quantise(x, np.uint8, scales, zeros, np.rint))
    for stored in Quantised(y, scales, zeros, 1), Quantised(y, scales[:2], zeros[:2]):
        assert_same(run_layer("dequantise", stored), np.float32(stored.real()))


def test_rescale():
    x = integers(np.random.default_rng(2), np.int16, 200, 2)
    stored, scale = Quantised(x, 0.25, -9), np.float32(77.7)
    centred, pair = np.int64(x) + 9, multiplier_of(0.25 / float(scale))
    for rounding in None, "single":
        y = run_layer(
            "rescale", stored, dtype=np.uint8, scale=scale, zero_point=90, rounding=rounding
        )
        assert_same(y, saturate(rescale(centred, *pair, rounding) + 90, np.uint8))
    y = run_layer("rescale", x, dtype=np.int32, scales=[0.5, 3], rounding="float")
    assert_same(y, np.int32(np.rint(x * [0.5, 3])))
    for stored in Quantised(x[:2], [2, 4], [1, 2], 0), Quantised(x, [2, 4], [1, 2], 1):
        assert_same(run_layer("rescale", stored, dtype=np.int32), np.int32(stored.real()))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantised_arithmetic(dtype):
    rng = np.random.default_rng(3)
    sa, sb, sy = np.float32([0.031, 0.017, 0.043])
    a, b = (
        Quantised(integers(rng, dtype, 90, 1), sa, 3),
        Quantised(integers(rng, dtype, 90), sb, 20),
    )
    left, right = np.int64(a.values) - 3, np.int64(b.values) - 20
    fixed = {"rounding": "fixed"}
    headroom, common = 2 ** (15 if dtype == np.int16 else 20), 2 * float(sa)
    for function, sign in ("add", 1), ("sub", -1):
        total = rescale(left * headroom, *multiplier_of(float(sa) / common))
        total = total + sign * rescale(right * headroom, *multiplier_of(float(sb) / common))
        steps = rescale(total, *multiplier_of(common / headroom / float(sy)))
        settings = {"function": function, "scale": sy, "zero_point": 7}
        assert_same(
            run_layer("binary", a, b, options=fixed, **settings), saturate(steps + 7, dtype)
        )
        ratios = np.float64([sa, sign * sb]) / float(sy)
        short = np.int64(np.rint(ratios * 2**15))
        quick = (left * short[0] + right * short[1] + 2**14) >> 15
        steps = np.rint(np.float32(left) * (sa / sy) + np.float32(sign * right) * (sb / sy))
        assert_same(
            run_layer("binary", a, b, rounding="float", **settings), saturate(steps + 7, dtype)
        )
        steps = steps if dtype == np.int16 else quick
        assert_same(run_layer("binary", a, b, **settings), saturate(steps + 7, dtype))
    sy = sy * (256 if dtype == np.int16 else 1)
    steps = rescale(left * right, *multiplier_of(float(sa * sb / sy)))
    for options, exact in (fixed, steps), ({}, np.rint(np.float32(left * right) * (sa * sb / sy))):
        y = run_layer(
            "binary", a, b, function="mul", scale=sy, zero_point=7, max=100, options=options
        )
        assert_same(y, saturate(np.minimum(exact + 7, 100), dtype))


def test_other_quantised_functions_go_through_float():
    rng = np.random.default_rng(4)
    a = Quantised(integers(rng, np.int8, 99), 0.5, 3)
    b = Quantised(integers(rng, np.uint8, 99), 0.25, 99)
    y = run_layer("binary", a, b, function="max", scale=1, zero_point=-4, min=0)
    assert_same(y, np.maximum(quantise(np.maximum(a.real(), b.real()), np.int8, 1, -4), 0))
    assert_same(run_layer("binary", a, b, function="less"), a.real() < b.real())
    y = run_layer("select", a.values > 0, a, b)
    assert_same(y, quantise(np.where(a.values > 0, a.real(), b.real()), np.int8, 0.5, 3))
    assert_same(
        run_layer("clamp", a, min=3, scale=0.25), saturate(np.maximum(a.real() * 4, 3), np.int8)
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantised_unary_is_a_table(dtype):
    x = Quantised(integers(np.random.default_rng(5), dtype, 500), 4 / (np.iinfo(dtype).max + 1), 5)
    y = run_layer("unary", x, function="sigmoid", dtype=np.uint8, scale=1 / 256)
    assert_same(y, quantise(scipy.special.expit(x.real()), np.uint8, 1 / 256, 0))
    for rounding, rounder in (None, round_away), ("float", np.rint):
        y = run_layer("unary", x, function="leaky_relu", alpha=0.5, rounding=rounding)
        assert_same(y, quantise(np.maximum(x.real(), x.real() / 2), dtype, x.scale, 5, rounder))


def test_table():
    table, x = floats(np.random.default_rng(6), 256), np.int8([-128, 0, 127])
    assert_same(run_layer("table", x, table), table[[0, 128, 255]])
