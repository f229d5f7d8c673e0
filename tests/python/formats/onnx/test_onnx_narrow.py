"""Floats of 8 and 4 bits and integers of 4 and 2, within a graph. ml_dtypes gives the values."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
import onnx_oracle
from onnx_builder import Builder, element_type

NAMES = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
FLOATS = [getattr(ml_dtypes, name) for name in NAMES]
INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
FLOAT32 = element_type(np.float32)


def every(dtype):
    return np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)


def run(b, y, backends):
    (result,) = ferrule.load(b.bytes(y), backends=backends).run(b.feeds).values()
    return result


def assert_same_floats(actual, expected):
    expected = expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    assert np.array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


@pytest.mark.parametrize("dtype", [*FLOATS, ml_dtypes.float8_e8m0fnu])
def test_every_stored_value_is_read(dtype, backends):
    b = Builder(25)
    y = b.node("Mul", b.node("Cast", every(dtype), to=FLOAT32), b.input(np.float32(1)))
    assert_same_floats(run(b, y, backends), every(dtype))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_cast_rounds_to_even_and_saturates_or_overflows(dtype, saturate, backends):
    values = np.unique(np.nan_to_num(every(dtype).astype(np.float32), posinf=0, neginf=0))
    most = values[-1]
    values = np.append(values, [2 * most - values[-2], 1e30])
    ties = np.float32(values[:-1] / 2 + values[1:] / 2)
    x = np.concatenate([values, ties, np.nextafter(ties, np.inf), [np.inf, 1e-40]], dtype="f")
    x = np.concatenate([x, -x] + [[np.nan]] * (dtype is not FLOATS[-1]), dtype="f")
    b = Builder(25)
    narrow = b.node("Cast", b.input(x), to=element_type(dtype), saturate=saturate)
    expected = (np.clip(x, -most, most) if saturate else x).astype(dtype)
    assert_same_floats(run(b, b.node("Cast", narrow, to=FLOAT32), backends), expected)


@pytest.mark.parametrize(
    ("mode", "powers"), [("up", [0, 1, 1, -1]), ("down", [0, 0, 0, -2]), ("nearest", [0, 0, 1, -2])]
)
def test_a_cast_to_a_power_of_two(mode, powers, backends):
    b, to = Builder(25), element_type(ml_dtypes.float8_e8m0fnu)
    narrow = b.node("Cast", b.input(np.float32([1, 1.25, 1.5, 0.3])), to=to, round_mode=mode)
    assert np.log2(run(b, b.node("Cast", narrow, to=FLOAT32), backends)).tolist() == powers


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_cast_to_an_integer_wraps(dtype, backends):
    b, x = Builder(25), np.arange(-20, 20, dtype=np.int8)
    narrow = b.node("CastLike", b.input(x), b.node("Identity", np.zeros(1, dtype)))
    y = b.node("Cast", narrow, to=element_type(np.int8))
    assert np.array_equal(run(b, y, backends), x.astype(dtype).astype(np.int8))


@pytest.mark.parametrize("how", ["whole", "by axis", "in blocks", "with no zero point"])
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_quantising_and_back(dtype, how, backends):
    random, b = np.random.default_rng(0), Builder(25)
    x = random.normal(0, 4, (6, 8)).astype(np.float32)
    shape = {"by axis": (8,), "in blocks": (6, 2)}.get(how, ())
    scale = np.float32(random.uniform(0.01, 2, shape))
    attributes = {"block_size": 4} if how == "in blocks" else {}
    zero = int(dtype in INTEGERS and how != "with no zero point")
    given = [scale] if how == "with no zero point" else [scale, np.full(shape, zero).astype(dtype)]
    typed = attributes if given[1:] else {"output_dtype": element_type(dtype)}
    stored = b.node("QuantizeLinear", b.input(x), *given, **typed)
    y = run(b, b.node("DequantizeLinear", stored, *given, **attributes), backends)

    scale = scale.repeat(4, 1) if attributes else scale
    limits = ml_dtypes.iinfo(dtype) if dtype in INTEGERS else ml_dtypes.finfo(dtype)
    steps = np.rint(x / scale) + zero if dtype in INTEGERS else x / scale
    steps = np.clip(steps, float(limits.min), float(limits.max)).astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(y, (steps - zero) * scale)


def test_weights_of_eight_bits_in_a_product(backends):
    random, b = np.random.default_rng(0), Builder(21)
    stored = random.normal(0, 50, (40, 24)).astype(FLOATS[0])
    weights = b.node("DequantizeLinear", stored, np.float32(random.uniform(0.1, 1, 24)))
    y = b.node("MatMul", b.input(random.standard_normal((3, 40), np.float32)), weights)
    onnx_oracle.assert_agrees(b.model(y), b.feeds, backends, tolerance=1e-6)


def test_a_narrow_output_is_refused_by_name():
    b = Builder(25)
    y = b.node("Cast", b.input(np.float32([1])), to=element_type(FLOATS[0]))
    with pytest.raises(
        ferrule.Error, match=rf"'{y}' \(output\).* float8e4m3fn is implemented only"
    ):
        ferrule.load(b.bytes(y))
