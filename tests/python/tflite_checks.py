"""Running TFLite models in Ferrule, and comparing what comes out."""

import numpy as np

import ferrule
import tflite_oracle as oracle
from corpus import relative_error


def as_pairs(array):
    """Ferrule takes and gives a complex tensor as floats with a last axis of 2."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def assert_matches(actual, expected, steps=0, tolerance=1e-4, place=""):
    expected = as_pairs(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), place
    if expected.dtype.kind == "f":
        assert relative_error(actual, expected) <= tolerance, place
    elif steps:
        assert np.abs(actual.astype(np.int64) - expected).max(initial=0) <= steps, place
    else:
        np.testing.assert_array_equal(actual, expected, place)


def run(model, inputs, backends, **options):
    """The outputs, as a list."""
    return list(ferrule.load(model, backends=backends, options=options).run(inputs).values())


def assert_like_litert(model, inputs, backends, kernels=oracle.REFERENCE, **limits):
    actual = run(model, inputs, backends, rounding="fixed")
    for array, expected in zip(actual, oracle.run(model, inputs, kernels), strict=True):
        assert_matches(array, expected, **limits)
