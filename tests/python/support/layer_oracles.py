"""What the layers should give, worked out with NumPy and Python's integers."""

import math

import numpy as np
import scipy.special


def floats(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def integers(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


def assert_close(actual, expected, tolerance=2e-6):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual.astype(np.float64), expected, tolerance, tolerance)


def round_away(x):
    return np.sign(x) * np.floor(np.abs(np.float64(x)) + 0.5)


def saturate(values, dtype):
    limits = np.iinfo(dtype)
    return np.clip(values, limits.min, limits.max).astype(dtype)


def quantise(real, dtype, scale, zero_point, rounder=round_away):
    return saturate(rounder(np.float32(real) / np.float32(scale)) + zero_point, dtype)


def multiplier_of(scale):
    fraction, exponent = math.frexp(scale)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    return (multiplier, 31 - exponent) if multiplier < 2**31 else (2**30, 30 - exponent)


def rescale(values, multiplier, shift, rounding="double"):
    """Double rounding is written as its two steps: ties upward, and then ties away from zero."""
    product = np.asarray(values, np.int64) * multiplier
    if rounding == "single" or shift <= 31:
        return (product + (1 << shift - 1)) >> shift
    high = (product + (1 << 30)) >> 31
    return np.sign(high) * ((np.abs(high) + (1 << shift - 32)) >> shift - 31)


def windows(x, kernel, strides, dilations, pads, fill=0):
    """[N, output..., C, kernel...] of a channels-last array."""
    count = len(kernel)
    borders = [(0, 0), *zip(pads[:count], pads[count:], strict=True), (0, 0)]
    padded = np.pad(x, borders, constant_values=fill)
    extents = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, extents, tuple(range(1, count + 1)))
    steps = [1, *strides, 1, *dilations]
    return view[tuple(slice(None, None, step) for step in steps)]


def convolve(x, weights, strides, dilations, pads):
    wide = np.float64 if x.dtype.kind == "f" else np.int64
    count, depth = x.ndim - 2, weights.shape[-1]
    view = windows(x.astype(wide), weights.shape[1:-1], strides, dilations, pads)
    groups = x.shape[-1] // depth
    parts = zip(np.split(view, groups, count + 1), np.split(weights, groups), strict=True)
    sums = [np.tensordot(v, np.swapaxes(w, 0, -1), count + 1) for v, w in parts]
    return np.concatenate(sums, -1)


def spread(x, weights, strides, dilations, leading, sizes):
    """A transposed convolution: each input adds its taps to the output."""
    wide = np.float64 if x.dtype.kind == "f" else np.int64
    groups = x.shape[-1] // weights.shape[-1]
    y = np.zeros((len(x), *sizes, len(weights)), wide)
    for source in np.ndindex(x.shape[1:-1]):
        for tap in np.ndindex(weights.shape[1:-1]):
            place = np.multiply(source, strides) + np.multiply(tap, dilations) - leading
            if np.all((place >= 0) & (place < sizes)):
                pixels = x[:, *source].astype(wide).reshape(len(x), groups, -1)
                taps = weights[:, *tap].reshape(groups, -1, weights.shape[-1])
                y[:, *place] += np.einsum("ngc,goc->ngo", pixels, taps).reshape(len(x), -1)
    return y


def to_first(x):
    return np.moveaxis(x, -1, 1)


def softmax(x, axis=-1):
    powers = np.exp(np.float64(x) - np.max(x, axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


ALPHA, BETA = 0.25, 0.375
ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "round": np.rint}
UNARY_ON_NUMBERS = {"abs": np.abs, "neg": np.negative, "sign": np.sign, "square": np.square}
UNARY = {
    **UNARY_ON_NUMBERS,
    **ROUNDINGS,
    **{
        name: getattr(np, name)
        for name in ("sqrt", "reciprocal", "exp", "log", "sin", "cos", "tan")
    },
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asinh", "acosh", "atanh")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": scipy.special.erf,
    "is_nan": np.isnan,
    "sigmoid": scipy.special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "silu": lambda x: x * scipy.special.expit(x),
    "gelu": lambda x: x * (1 + scipy.special.erf(x / np.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hard_sigmoid": lambda x: np.clip(ALPHA * x + BETA, 0, 1),
    "leaky_relu": lambda x: np.where(x < 0, ALPHA * x, x),
    "elu": lambda x: np.where(x < 0, ALPHA * np.expm1(x), x),
    "linear": lambda x: ALPHA * x + BETA,
}
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
BINARY_ON_NUMBERS = {
    **{name: getattr(np, name) for name in COMPARISONS},
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mod": np.mod,
    "remainder": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "prelu": lambda a, b: np.where(a < 0, a * b, a),
}
BINARY_ON_FLOATS = {
    **BINARY_ON_NUMBERS,
    "div": np.divide,
    "floor_div": lambda a, b: np.floor(a / b),
    "pow": np.power,
    "atan2": np.arctan2,
}
BINARY_ON_BITS = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
BINARY_ON_INTEGERS = {
    **BINARY_ON_NUMBERS,
    **BINARY_ON_BITS,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "floor_div": np.floor_divide,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}
