"""What seeded one-operator models are made with.

A generator takes an operator's name and a Draw, and gives a Case. tflite_compute_cases.py has the
operators that compute, tflite_layout_cases.py those that move values, tflite_random_cases.py those
that draw or hash, and tflite_recurrent_cases.py those that have a state.
"""

from typing import Any, NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from tflite_builder import SAME, VALID, Scale, Spec, Value, constant
from tflite_oracle import REFERENCE

# A "q" marks integers that have a scale.
DTYPES = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "c64": np.complex64,
    "q8": np.int8,
    "qu8": np.uint8,
    "q16": np.int16,
    "i8": np.int8,
    "u8": np.uint8,
    "i16": np.int16,
    "u16": np.uint16,
    "i32": np.int32,
    "u32": np.uint32,
    "i64": np.int64,
    "bool": np.bool_,
    "hybrid": np.float32,  # with quantised weights
}
REALS = "f32 q8 qu8 q16"
GENERATORS = {}


class Case(NamedTuple):
    operands: list
    outputs: Any
    table: Any = None
    steps: int = 0  # by which integers may differ; docs/models.md gives each reason
    kernels: str = REFERENCE
    runs: int = 1
    expected: Any = None  # by NumPy, where LiteRT is wrong
    intermediates: tuple = ()


def cases(names, kinds):
    def register(generator):
        for name in names.split():
            GENERATORS.setdefault(name, []).extend((kind, generator) for kind in kinds.split())
        return generator

    return register


def dequantised(value):
    if value is None or value.scale is None:
        return value
    scale, zero_point, axis = value.scale
    others = [other for other in range(value.array.ndim) if other != axis]
    real = (value.array - np.int64(zero_point)) * np.expand_dims(np.ravel(scale), others)
    return value._replace(array=np.float32(real), scale=None)


def flex_options(**fields):
    return bytes(flexbuffers.Dumps(fields))


class Draw:
    """Random shapes, scales and values of one kind."""

    def __init__(self, kind, seed):
        self.kind = kind
        self.dtype = np.dtype(DTYPES[kind])
        self.quantised = kind.startswith("q")
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, shape, dtype=np.int32):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def flag(self):
        return bool(self.int(0, 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, least=1, most=4):
        return [self.int(1, 5) for _ in range(self.int(least, most))]

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def broadcastable(self, shape):
        return [self.pick(1, size, size) for size in shape[self.int(0, len(shape)) :]]

    def scale(self, reach=4.0):
        """Its values reach about so far from zero."""
        if not self.quantised:
            return None
        info = np.iinfo(self.dtype)
        middle = (info.min + info.max + 1) // 2
        step = float(np.float32(reach * self.rng.uniform(0.6, 1.6) / (info.max - middle)))
        return Scale(step, 0 if self.kind == "q16" else middle + self.int(-30, 30))

    def floats(self, shape, low=-3.0, high=3.0):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def value(self, shape, scale=None, positive=False):
        if self.quantised:
            scale = scale or self.scale()
            info = np.iinfo(self.dtype)
            least = scale.zero_point + max(info.max // 16, 1) if positive else info.min
            return Value(self.ints(least, info.max, shape, self.dtype), scale)
        if self.dtype.kind == "c":
            return Value(np.asarray(self.floats(shape) + 1j * self.floats(shape), self.dtype))
        if self.dtype.kind == "f":
            return Value(self.floats(shape, 0.2 if positive else -3).astype(self.dtype))
        if self.dtype.kind == "b":
            return Value(self.ints(0, 1, shape, bool))
        least = 1 if positive else 0 if self.dtype.kind == "u" else -9
        return Value(self.ints(least, 9, shape, self.dtype))

    def either(self, value):
        """As a constant or as an input."""
        return value._replace(role=self.pick("constant", "input"))

    def parameter(self, values, dtype=np.int32):
        return self.either(Value(np.asarray(values, dtype)))

    def like(self, value):
        return Spec(value.array.dtype, value.scale)

    def result(self, reach=4.0):
        return Spec(self.dtype, self.scale(reach))

    def activation(self):
        return self.int(0, 3)

    def window(self, axes="HW", dilated=True):
        fields = {"padding": self.pick(SAME, VALID), "fusedActivationFunction": self.activation()}
        for axis in axes:
            fields[f"stride{axis}"] = self.int(1, 3)
            if dilated:
                fields[f"dilation{axis}Factor"] = self.int(1, 2)
        return fields

    def weights(self, x, shape, axis, per_axis=None):
        """Constant weights, and a bias for their `axis`, to suit the input `x`."""
        channels = shape[axis]
        if self.kind in ("f32", "f16"):
            return constant(self.floats(shape, -1, 1)), constant(self.floats(channels))
        if self.kind == "qu8":
            scale = Scale(float(self.floats((), 0.002, 0.006)), self.int(100, 150))
            stored = self.ints(0, 255, shape, np.uint8)
        else:
            count = channels if (self.flag() if per_axis is None else per_axis) else 1
            scale = Scale(self.floats(count, 0.002, 0.006), 0, axis)
            stored = self.ints(-127, 127, shape, np.int8)
        if self.kind == "hybrid":
            return constant(stored, scale), constant(self.floats(channels))
        bias = self.ints(-3000, 3000, channels, np.int64 if self.kind == "q16" else np.int32)
        return constant(stored, scale), constant(bias, Scale(x.scale.scale * scale.scale))
