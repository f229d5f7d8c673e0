"""Seeded random ONNX graphs, and a check that two ways of loading one give the same results.

Quantised parts use scales that are powers of two and small weights, so that their float steps are
exact: whatever is done to them, integers must come out the same to the bit.
"""

import math
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

import ferrule
from onnx_builder import Builder
from onnx_oracle import assert_close


class Model(Builder):
    """A model with seeded inputs, written as calls: `m.Relu(m.Add(x, 1.0))`.

    Python's floats become float32. Each layer has the name of its first output.
    """

    def __init__(self, seed=0):
        super().__init__(opset=18)
        self.rng = np.random.default_rng(seed)

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def integers(self, shape, dtype, most=None):
        limits = np.iinfo(dtype)
        low, high = (max(-most, limits.min), most) if most else (limits.min, limits.max)
        return self.rng.integers(low, high, shape, dtype, endpoint=True)

    def random(self, *shape, dtype=np.float32):
        return self.input(
            self.normal(*shape) if dtype == np.float32 else self.integers(shape, dtype)
        )

    def constant(self, value):
        array = np.asarray(value)
        return super().constant(array.astype(np.float32) if array.dtype == np.float64 else array)

    def __getattr__(self, operator):
        def add(*operands, **attributes):
            result = self.node(operator, *operands, **attributes)
            self.nodes[-1].name = self.nodes[-1].output[0]
            return result

        return add


class Value(NamedTuple):
    """A float32 tensor. It is `exact` if it has few enough bits that no step rounded it."""

    name: str
    shape: tuple
    exact: bool = False


class Chooser:
    """A model in the making, and seeded choices."""

    def __init__(self, seed):
        self.m = Model(seed)
        self.rng = self.m.rng

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def chance(self, probability):
        return self.rng.random() < probability

    def between(self, least, most):
        return int(self.rng.integers(least, most, endpoint=True))


class Generator(Chooser):
    """Each `add_` method takes a value, and gives a new one, or None if it does not suit."""

    LARGEST = 6000
    EPSILON = 1.0  # so that normalising nearly equal values does not magnify their last bit

    def __init__(self, seed):
        super().__init__(seed)
        self.values, self.outputs = [], []

    def encoding(self):
        dtype = np.uint8 if self.unsigned else np.int8
        return 2.0 ** self.between(-5, -3), dtype(self.between(-9, 9) + 128 * self.unsigned)

    def new_input(self, shape):
        if not self.quantised:
            return Value(self.m.random(*shape), shape)
        scale, zero = self.encoding()
        stored = self.m.random(*shape, dtype=zero.dtype)
        return Value(self.m.DequantizeLinear(stored, scale, zero), shape, True)

    def requantise(self, name, shape):
        encoding = self.encoding()
        stored = self.m.QuantizeLinear(name, *encoding)
        if self.chance(0.15):
            self.outputs.append(stored)
        return Value(self.m.DequantizeLinear(stored, *encoding), shape, True)

    def result(self, name, shape, exact):
        """Of arithmetic, whose bits would pile up unless it were quantised again."""
        if self.chance(0.4):
            name = self.m.Relu(name) if self.chance(0.5) else self.m.Clip(name, -0.75, 2.0)
        return self.requantise(name, shape) if exact and self.chance(0.9) else Value(name, shape)

    def weights(self, shape, exact, axis, depth):
        if not exact:
            return self.m.normal(*shape) / np.float32(math.sqrt(depth))
        stored = self.m.integers(shape, np.int8, 8)
        if self.chance(0.5):
            return self.m.DequantizeLinear(stored, 2.0**-4, np.int8(self.pick([0, 0, 1])))
        scales = 2.0 ** self.rng.integers(-6, -3, shape[axis])
        return self.m.DequantizeLinear(stored, scales, np.zeros(shape[axis], np.int8), axis=axis)

    def constant(self, shape, exact):
        values = self.rng.choice([-1.5, -1, -0.5, 0.5, 1, 1.25, 2], shape).astype(np.float32)
        return values if exact or self.chance(0.3) else values * np.float32(0.9)

    def partner(self, suits):
        return self.pick([value for value in self.values if suits(value.shape)])

    # ---- Arithmetic ----

    def add_conv(self, x):
        if len(x.shape) not in (3, 4):
            return None
        batch, channels, *sizes = x.shape
        groups = self.pick([1, 1, channels, 2 if channels % 2 == 0 else 1])
        filters = groups * self.between(1, 8 if groups == 1 else 1 + self.chance(0.2))
        kernel, stride = self.pick([1, 1, 3]), self.pick([1, 1, 1, 2])
        shape = (filters, channels // groups, *[kernel] * len(sizes))
        operands = [x.name, self.weights(shape, x.exact, 0, math.prod(shape[1:]))]
        if self.chance(0.6):
            operands.append(self.constant([filters], x.exact))
        pads, strides = [kernel // 2] * 2 * len(sizes), [stride] * len(sizes)
        name = self.m.Conv(*operands, group=groups, pads=pads, strides=strides)
        return self.result(name, (batch, filters, *[-(-n // stride) for n in sizes]), x.exact)

    def add_transpose_conv(self, x):
        if len(x.shape) != 4:
            return None
        batch, channels, height, width = x.shape
        filters = self.between(1, 5)
        weights = self.weights((channels, filters, 2, 2), x.exact, 1, channels)
        name = self.m.ConvTranspose(x.name, weights, strides=[2, 1])
        return self.result(name, (batch, filters, 2 * height, width + 1), x.exact)

    def add_matmul(self, x):
        if self.chance(0.5):
            x = Value(self.m.Flatten(x.name), (x.shape[0], math.prod(x.shape[1:])), x.exact)
        depth, width = x.shape[-1], self.between(1, 9)
        if len(x.shape) >= 2 and self.chance(0.3):
            order = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
            name = self.m.MatMul(x.name, self.m.Transpose(x.name, perm=order))
            return Value(self.m.Tanh(self.m.Div(name, 3.0 * depth)), (*x.shape[:-1], x.shape[-2]))
        name = self.m.MatMul(x.name, self.weights((depth, width), x.exact, 1, depth))
        if self.chance(0.5):
            name = self.m.Add(name, self.constant([width], x.exact))
        return self.result(name, (*x.shape[:-1], width), x.exact)

    def add_batch_norm(self, x):
        if len(x.shape) < 2:
            return None
        scale, bias, mean, deviation = (self.constant([x.shape[1]], False) for _ in range(4))
        return Value(self.m.BatchNormalization(x.name, scale, bias, mean, deviation**2), x.shape)

    def add_constant_arithmetic(self, x):
        shape = [n if self.chance(0.3) else 1 for n in x.shape][self.between(0, len(x.shape)) :]
        op = self.pick(["Add", "Sub", "Mul", "Max", "Min"] + ["Div"] * (not x.exact))
        operands = [x.name, self.constant(shape, x.exact)]
        if op != "Div" and self.chance(0.3):
            operands.reverse()
        return self.result(getattr(self.m, op)(*operands), x.shape, x.exact)

    def add_arithmetic(self, x):
        def broadcasts(shape):
            pairs = zip(shape[::-1], x.shape[::-1], strict=False)
            return len(shape) <= len(x.shape) and all(a in (1, b) for a, b in pairs)

        y = self.partner(broadcasts)
        op = self.pick(["Add", "Add", "Sub", "Mul", "Max"])
        other = self.m.Tanh(y.name) if op == "Mul" and not (x.exact and y.exact) else y.name
        operands = [x.name, other][:: self.pick([1, -1])]
        return self.result(getattr(self.m, op)(*operands), x.shape, x.exact and y.exact)

    def add_where(self, x):
        y = self.partner(lambda shape: shape == x.shape)
        mask = self.m.Less(x.name, 0.25) if x.exact else self.rng.random(x.shape[-1:]) < 0.5
        return Value(self.m.Where(mask, x.name, y.name), x.shape, x.exact and y.exact)

    def add_unary(self, x):
        op = self.pick(["Relu", "Abs", "Neg", "Sigmoid", "Tanh", "HardSwish", "Identity"])
        name = getattr(self.m, op)(x.name)
        if x.exact and self.chance(0.8):
            return self.requantise(name, x.shape)
        return Value(name, x.shape)

    def add_activation_in_pieces(self, x):
        m = self.m
        gate = self.pick(
            [
                lambda: m.Sigmoid(x.name),
                lambda: m.Div(m.Clip(m.Add(x.name, 3.0), 0.0, self.pick([6.0, 5.0])), 6.0),
                lambda: m.Mul(m.Add(m.Erf(m.Div(x.name, self.pick([2**0.5, 1.4]))), 1.0), 0.5),
            ]
        )()
        if self.chance(0.2):
            self.values.append(Value(gate, x.shape))
        return Value(m.Mul(x.name, gate), x.shape)

    def add_normalisation_in_pieces(self, x):
        m = self.m
        axes = [[self.between(0, len(x.shape) - 1)]] * 2
        if self.chance(0.2):
            axes[1] = [0]
        centred = m.Sub(x.name, m.ReduceMean(x.name, axes[0])) if self.chance(0.7) else x.name
        deviation = m.Sqrt(m.Add(m.ReduceMean(m.Pow(centred, 2.0), axes[1]), self.EPSILON))
        return Value(m.Div(centred, deviation), x.shape)

    def add_along_axis(self, x):
        axis = self.between(0, len(x.shape) - 1)
        if self.chance(0.2):
            return Value(self.m.Tanh(self.m.CumSum(x.name, axis)), x.shape)
        if self.chance(0.5):
            return Value(self.m.Softmax(x.name, axis=axis), x.shape)
        scale = self.constant(x.shape[axis:], False)
        return Value(
            self.m.LayerNormalization(x.name, scale, axis=axis, epsilon=self.EPSILON), x.shape
        )

    def add_reduce(self, x):
        axes = [axis for axis in range(len(x.shape)) if self.chance(0.4)]
        keep = self.chance(0.6) or len(axes) == len(x.shape)
        if not axes:
            return None
        if x.exact and self.chance(0.2):
            self.outputs.append(self.m.ArgMax(x.name, axis=axes[0], keepdims=keep))
        shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes)
        op = self.pick(["ReduceMax", "ReduceMean"])
        name = getattr(self.m, op)(x.name, axes, keepdims=keep)
        if x.exact and (math.prod(x.shape) // math.prod(shape)).bit_count() == 1:
            return self.requantise(name, shape)
        return Value(name, shape)

    def add_pool(self, x):
        if len(x.shape) != 4:
            return None
        pad = 1 if min(x.shape[2:]) < 3 else self.between(0, 1)
        window = {"kernel_shape": [3, 3], "pads": [pad] * 4}
        shape = (*x.shape[:2], *[n + 2 * pad - 2 for n in x.shape[2:]])
        if self.chance(0.5):
            return Value(self.m.MaxPool(x.name, **window), shape, x.exact)
        counts = self.between(0, 1)
        return Value(self.m.AveragePool(x.name, count_include_pad=counts, **window), shape)

    # ---- Movement ----

    def add_transpose(self, x):
        order = self.rng.permutation(len(x.shape)).tolist()
        shape = tuple(x.shape[axis] for axis in order)
        return Value(self.m.Transpose(x.name, perm=order), shape, x.exact)

    def add_reshape(self, x):
        shape = list(x.shape)
        axis = self.between(0, len(shape) - 1)
        if axis and (len(shape) > 4 or self.chance(0.5)):
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        else:
            factor = self.pick([n for n in range(1, 5) if shape[axis] % n == 0])
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        if len(shape) > 5:
            return None
        return Value(self.m.Reshape(x.name, shape), tuple(shape), x.exact)

    def add_concat(self, x):
        axis = min(1, len(x.shape) - 1) if self.chance(0.7) else self.between(0, len(x.shape) - 1)

        def rest(shape):
            return len(shape), shape[:axis], shape[axis + 1 :]

        parts = [x] + [self.partner(lambda s: rest(s) == rest(x.shape)) for _ in range(2)]
        parts = parts[: self.between(2, 3)][:: self.pick([1, -1])]
        shape = (*x.shape[:axis], sum(part.shape[axis] for part in parts), *x.shape[axis + 1 :])
        name = self.m.Concat(*[part.name for part in parts], axis=axis)
        exact = all(part.exact for part in parts)
        return (
            self.requantise(name, shape)
            if exact and self.chance(0.5)
            else Value(name, shape, exact)
        )

    def add_selection(self, x):
        axis = min(1, len(x.shape) - 1) if self.chance(0.6) else self.between(0, len(x.shape) - 1)
        size = x.shape[axis]
        if self.chance(0.5):
            start, step = self.between(0, size - 1), self.pick([1, 1, 2, -1])
            end = size if step > 0 else -size - 1
            sizes = [len(range(size)[start:end:step])]
            name = self.m.Slice(x.name, [start], [end], [axis], [step])
        else:
            indices = self.pick(
                [self.rng.permutation(size), self.rng.integers(-size, size, self.between(1, size))]
            )
            indices = indices[0] if len(x.shape) > 1 and self.chance(0.2) else indices
            sizes, name = indices.shape, self.m.Gather(x.name, indices, axis=axis)
        return Value(name, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]), x.exact)

    def add_shuffle_units(self, x):
        """Half of the channels go through a convolution, and are shuffled with the rest."""
        if len(x.shape) != 4 or x.shape[1] % 2:
            return None
        m, (batch, channels, *sizes) = self.m, x.shape
        half = (batch, channels // 2, *sizes)
        name = x.name
        for _ in range(self.between(1, 3)):
            if self.chance(0.5):
                name = m.Transpose(m.Reshape(name, [batch, 2, -1, *sizes]), perm=[0, 2, 1, 3, 4])
                name = m.Reshape(name, list(x.shape))
                name = self.requantise(name, x.shape).name if x.exact else name
                kept, read = m.Split(name, axis=1, num_outputs=2, outputs=2)
            else:
                name = m.Transpose(m.Reshape(name, [-1, 2, math.prod(sizes)]), perm=[1, 0, 2])
                name = m.Reshape(name, [2, *half])
                kept, read = m.Gather(name, 0), m.Gather(name, 1)
            if self.chance(0.15):
                self.values.append(Value(self.pick([kept, read]), half, x.exact))
            name = m.Conv(read, self.weights((half[1], half[1], 1, 1), x.exact, 0, half[1]))
            name = m.Concat(kept, self.requantise(name, half).name if x.exact else name, axis=1)
        return self.requantise(name, x.shape) if x.exact else Value(name, x.shape)

    def add_pad(self, x):
        rank = len(x.shape)
        first = 2 if rank > 2 and self.chance(0.8) else 0
        pads = [self.between(0, 1) * (i % rank >= first) for i in range(2 * rank)]
        shape = tuple(n + pads[i] + pads[rank + i] for i, n in enumerate(x.shape))
        value = self.pick([[], [], [0.0], [0.5]])
        mode = self.pick(["constant"] * 4 + ["edge"])
        return Value(self.m.Pad(x.name, pads, *value, mode=mode), shape, x.exact)

    def add_resize(self, x):
        if len(x.shape) != 4:
            return None
        mode = self.pick(["nearest", "linear"])
        shape = (*x.shape[:2], 2 * x.shape[2], self.pick([1, 2]) * x.shape[3])
        name = self.m.Resize(x.name, "", "", list(shape), mode=mode)
        return Value(name, shape, x.exact and mode == "nearest")

    def add_cast(self, x):
        through = self.pick([TensorProto.DOUBLE] + [TensorProto.INT8] * x.exact)
        name = self.m.Cast(self.m.Cast(x.name, to=through), to=TensorProto.FLOAT)
        return Value(name, x.shape, x.exact)

    def add_input(self, x):
        return self.new_input(x.shape)

    def generate(self):
        self.quantised, self.unsigned = self.chance(0.4), self.chance(0.5)
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        steps += [self.add_conv] * 4 + [self.add_transpose, self.add_arithmetic, self.add_concat]
        shape = (self.pick([1, 1, 2]), self.pick([1, 3, 4, 6, 10, 16]), *self.rng.integers(1, 8, 2))
        self.values.append(self.new_input(tuple(int(n) for n in shape)))
        for _ in range(self.between(2, 24)):
            x = self.values[-1] if self.chance(0.75) else self.pick(self.values)
            y = self.pick(steps)(x)
            if y and math.prod(y.shape) <= self.LARGEST:
                self.values.append(y)
        self.outputs += [value.name for value in self.values[:-1] if self.chance(0.1)]
        outputs = dict.fromkeys([self.values[-1].name, *self.outputs])
        return self.m.bytes(*outputs), self.m.feeds


def random_graph(seed):
    """A model's bytes, and its inputs by name."""
    return Generator(seed).generate()


def compare_on_random_graphs(seeds, tested, trusted):
    """`tested` and `trusted` are arguments of `ferrule.load`, such as {"backends": ["ref"]}."""
    for seed in seeds:
        model, feeds = random_graph(seed)
        expected = ferrule.load(model, **trusted).run(feeds)
        try:
            actual = ferrule.load(model, **tested).run(feeds)
            assert_close(actual, expected)
            for name, wanted in expected.items():
                if wanted.dtype.kind == "f":
                    np.testing.assert_allclose(actual[name], wanted, 1e-4, 1e-4, err_msg=name)
        except (AssertionError, ferrule.Error) as error:
            raise AssertionError(f"seed {seed}: {error}") from error
