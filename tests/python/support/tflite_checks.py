"""Running TFLite models in Ferrule, and comparing what comes out."""

import numpy as np

import ferrule
import tflite_oracle as oracle
from corpus import assert_within


def as_pairs(array):
    """Ferrule takes and gives a complex tensor as floats with a last axis of 2."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def assert_matches(actual, expected, steps=0, tolerance=1e-4, place=""):
    assert_within(actual, as_pairs(expected), tolerance, steps, place)


def run(model, inputs, backends, **options):
    """The outputs, as a list."""
    return list(ferrule.load(model, backends=backends, options=options).run(inputs).values())


def assert_like_litert(model, inputs, backends, kernels=oracle.REFERENCE, **limits):
    actual = run(model, inputs, backends, rounding="fixed")
    for array, expected in zip(actual, oracle.run(model, inputs, kernels), strict=True):
        assert_matches(array, expected, **limits)
