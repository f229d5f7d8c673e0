"""Seeded one-operator models of the operators that draw or hash. See tflite_cases.py."""

import numpy as np

from tflite_builder import Spec, Value, constant, options
from tflite_cases import Case, cases
from tflite_oracle import OPTIMISED


def seeds(d):
    return options("Random", seed=d.int(1, 2**62), seed2=d.int(-(2**62), 2**62))


@cases("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", "i32")
def noise(name, d):
    return Case([d.parameter(d.shape())], Spec(np.float32), seeds(d), kernels=OPTIMISED, runs=3)


@cases("MULTINOMIAL", "f32")
def multinomial(name, d):
    logits = d.floats([d.int(1, 3), d.int(2, 9)])
    logits[0, 0] = d.pick(0, -np.inf, np.nan)
    operands = [Value(logits), constant(d.int(1, 30), dtype=np.int32)]
    return Case(operands, Spec(d.pick(np.int32, np.int64)), seeds(d), kernels=OPTIMISED, runs=3)


@cases("LSH_PROJECTION", "i32 f32")
def projection(name, d):
    rows = d.int(1, 6)
    operands = [constant(d.floats([d.int(1, 4), d.int(1, 12)])), d.value([rows, d.int(1, 7)])]
    operands += [Value(d.floats(rows))] if d.flag() else []
    return Case(operands, Spec(np.int32), options("LSHProjection", type=d.int(1, 2)))
