"""Seeded random graphs with hard inputs and discontinuous layers, judged element by element.

The inputs hold exact zeros, small integers, outliers, infinities, NaNs, or float16 near its limits.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto

import ferrule
from plans import UNOPTIMISED
from random_graphs import Chooser
from shadows import Shadow, assert_matches, given, moved, reach, replicate, with_errors

ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
COMPARISONS = {"Equal": np.equal, "Less": np.less, "GreaterOrEqual": np.greater_equal}
STEPS = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Sign": np.sign}
CURVES = {"Tanh": np.tanh, "Sigmoid": lambda x: 1 / (1 + np.exp(-x))}
POLES = {"Sqrt": np.sqrt, "Log": np.log, "Reciprocal": np.reciprocal}
NUMBERS = [0, 1, -1, 2, 3, -3, 7, 41, 49, 255, 0.5, 0.1, 1 / 3]
EXTREMES = [1e-20, 1e20, 1.5 * 2**23, np.inf, -np.inf]


def windows(x, size, pad):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) if pad else x
    return sliding_window_view(padded, (size, size), (2, 3))


def winograd_size(x, weights):
    """Winograd's errors are relative to a whole tile, whose norm may be 32 times a window's."""
    squares = np.nan_to_num(x, posinf=0, neginf=0) ** 2
    norms = np.sqrt(windows(squares.sum(1, keepdims=True), 3, 1).sum((4, 5)))
    return 4 * norms * np.sqrt((weights**2).sum((1, 2, 3)))[:, None, None]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class HardGenerator(Chooser):
    """Each `add_` method takes a shadow, and gives a new one, or None if it does not suit."""

    LARGEST = 30000

    def __init__(self, seed, has_float16=True):
        super().__init__(seed)
        self.dtype = np.float16 if self.chance(0.15) and has_float16 else np.float32
        self.shadows = []

    # ---- Operands ----

    def sprinkle(self, values, choices):
        places = self.rng.integers(values.size, size=self.between(1, 3))
        values.flat[places] = self.rng.choice(choices, len(places))

    def new_input(self, shape, is_finite=False):
        values = self.pick(
            [
                lambda: self.m.normal(*shape),
                lambda: self.rng.integers(-3, 9, shape),
                lambda: self.rng.integers(0, 2, shape),
                lambda: np.full(shape, self.between(1, 255)),
            ]
        )().astype(self.dtype)
        if self.chance(0.4):
            values[..., : shape[-1] // 2] = self.pick([0.0, 0.0, -0.0])
        if self.chance(0.25):
            self.sprinkle(values, [300, -65504, 6e-8] if self.dtype == np.float16 else [1e8, -1e8])
        if self.chance(0.2) and not is_finite:
            self.sprinkle(values, [np.inf, -np.inf, np.nan])
        return given(self.m.input(values), values)

    def constant(self, values):
        values = np.asarray(values, self.dtype)
        return given(self.m.constant(values), values)

    def number(self, shape=()):
        return self.constant(self.rng.choice(NUMBERS + EXTREMES * self.chance(0.1), shape))

    def partner(self, x):
        return self.pick([y for y in self.shadows if y.shape == x.shape] or [x])

    # ---- Layers, with their shadows ----

    def arithmetic(self, op, a, b):
        b = b.settled() if op == "Div" else b
        replicas = replicate(ARITHMETIC[op], [a, b])
        unsure, size = a.unsure | b.unsure, None
        if op in ("Add", "Sub"):
            size = np.abs(a.values) + np.abs(b.values)
        elif op == "Mul":
            unsure |= a.may_be_zero & np.isinf(b.values) | b.may_be_zero & np.isinf(a.values)
        else:
            unsure |= self.is_near_pole(b) | a.may_be_zero & (b.values == 0)
        name = self.m.node(op, a.name, b.name)
        return with_errors(self.rng, Shadow(name, replicas, a.rounded | b.rounded, unsure), size)

    def is_near_pole(self, x):
        """A rounded zero has no sure sign."""
        return x.may_be_zero | x.rounded & (x.values == 0)

    def sums(self, name, function, x, weights, floor=0):
        """`function` takes the values and the weights."""
        replicas = np.stack([function(values, weights) for values in x.replicas])
        size = function(np.nan_to_num(np.abs(x.values), posinf=0), np.abs(weights))
        ones = np.ones_like(weights)
        is_short = (x.values * 4 == np.rint(x.values * 4)) & (weights == np.rint(weights)).all()
        inexact = x.rounded | (np.isfinite(x.values) & ~is_short & (x.values != 0))
        rounded = reach(lambda mask: function(mask, ones), [inexact]) | (size > 2**20)
        unsure = reach(lambda mask: function(mask, ones), [x.unsure])
        return with_errors(self.rng, Shadow(name, replicas + 0, rounded, unsure), size + floor)

    def weights(self, shape):
        kind = self.pick(["counting", "whole", "trained", "trained"])
        if kind == "trained":
            return self.constant(self.m.normal(*shape) / math.sqrt(math.prod(shape[1:])))
        return self.constant(
            np.ones(shape) if kind == "counting" else self.rng.integers(-2, 4, shape)
        )

    def mean(self, x, axis):
        name = self.m.ReduceMean(x.name, [axis])
        return self.averaged(name, lambda values, _: values.sum(axis, keepdims=True), x)

    def averaged(self, name, function, x):
        total = self.sums(name, function, x, np.ones(1))
        count = function(np.ones(x.shape), None).max()
        return with_errors(self.rng, total._replace(replicas=total.replicas / count))

    def curve(self, op, x):
        y = moved(self.m.node(op, x.name), CURVES[op], x)
        unsure = y.unsure | (x.slack > 1)
        return with_errors(self.rng, y._replace(rounded=np.ones(x.shape, bool), unsure=unsure))

    def pole(self, op, x):
        x = x.settled()
        y = moved(self.m.node(op, x.name), POLES[op], x)
        rounded = y.rounded | (op == "Log")
        y = y._replace(rounded=rounded, unsure=y.unsure | self.is_near_pole(x))
        return with_errors(self.rng, y)

    def clip(self, x, least, most):
        name = self.m.Clip(x.name, self.dtype(least), self.dtype(most))
        return moved(name, lambda values: np.clip(values, least, most), x)

    def stepped(self, name, step, x, unsure):
        return given(name, step(x.values))._replace(rounded=unsure, unsure=unsure)

    # ---- What a graph is made of ----

    def add_conv(self, x):
        if len(x.shape) != 4:
            return None
        size = self.pick([1, 3, 3, 3, 7 if x.shape[1] < 5 else 3])
        filters = x.shape[1] if x.shape[1] >= 16 else self.between(1, 5)
        weights = self.weights((filters, x.shape[1], size, size))
        name = self.m.Conv(x.name, weights.name, pads=[size // 2] * 4)

        def convolve(values, filter_values):
            if filter_values.size == 1:  # BLAS would skip a product by zero
                return values * filter_values
            patches = windows(values, size, size // 2)
            return np.tensordot(patches, filter_values, [(1, 4, 5), (1, 2, 3)]).transpose(
                0, 3, 1, 2
            )

        floor = winograd_size(x.values, weights.values) if size == 3 and filters >= 16 else 0
        y = self.sums(name, convolve, x, weights.values, floor)
        return self.scaled(y, (filters, 1, 1))

    def add_matmul(self, x):
        weights = self.weights((x.shape[-1], self.between(1, 9)))
        y = self.sums(self.m.MatMul(x.name, weights.name), np.matmul, x, weights.values)
        return self.scaled(y, y.shape[-1:])

    def scaled(self, x, shape):
        """Arithmetic that could be folded into the weights before it."""
        if self.chance(0.15):  # so that some quotients are whole
            divisor = self.constant(self.pick(x.values.ravel()))
            return self.add_step(self.arithmetic("Div", x, divisor))
        for _ in range(self.between(0, 2)):
            op = self.pick([*ARITHMETIC, "Div"])
            x = self.arithmetic(op, x, self.number(self.pick([(), shape])))
        return x

    def add_constant_arithmetic(self, x):
        operands = [x, self.number(self.pick([(), x.shape[-1:]]))][:: self.pick([1, 1, -1])]
        return self.arithmetic(self.pick([*ARITHMETIC]), *operands)

    def add_arithmetic(self, x):
        y = self.partner(x) if self.chance(0.7) else self.new_input(x.shape)
        return self.arithmetic(self.pick([*ARITHMETIC]), x, y)

    def add_mean(self, x):
        if len(x.shape) != 4 or min(x.shape[2:]) < 3 or self.chance(0.5):
            return self.mean(x, self.between(0, len(x.shape) - 1))
        name = self.m.AveragePool(x.name, kernel_shape=[3, 3])
        return self.averaged(name, lambda values, _: windows(values, 3, 0).sum((4, 5)), x)

    def add_clamp(self, x):
        return self.clip(x, *self.pick([(0, np.inf), (0, 6), (-1, 1)]))

    def add_power(self, x):
        exponent = self.pick([2, 3])
        y = moved(self.m.Pow(x.name, self.dtype(exponent)), lambda values: values**exponent, x)
        is_whole = (x.values == np.rint(x.values)) & (np.abs(x.values) <= 255)
        return with_errors(self.rng, y._replace(rounded=y.rounded | ~is_whole & (exponent == 3)))

    def add_curve(self, x):
        return self.curve(self.pick([*CURVES]), x)

    def add_activation_in_pieces(self, x):
        if self.chance(0.5):
            return self.arithmetic("Mul", x, self.curve("Sigmoid", x))
        gate = self.clip(self.arithmetic("Add", x, self.constant(3)), 0, 6)
        gate = self.arithmetic("Mul", x, gate) if self.chance(0.5) else gate
        return self.arithmetic("Div", gate, self.constant(6))

    def add_norm_in_pieces(self, x):
        axis = self.between(0, len(x.shape) - 1)
        x = self.arithmetic("Sub", x, self.mean(x, axis)) if self.chance(0.5) else x
        variance = self.mean(self.arithmetic("Mul", x, x), axis)
        epsilon = self.constant(self.pick([0, 2**-14, 1]))
        root = self.pole("Sqrt", self.arithmetic("Add", variance, epsilon))
        if self.chance(0.5):
            return self.arithmetic("Div", x, root)
        return self.arithmetic("Mul", x, self.pole("Reciprocal", root))

    def add_step(self, x):
        op = self.pick([*STEPS, "Cast"])
        if op != "Cast":
            return self.stepped(self.m.node(op, x.name), STEPS[op], x, x.straddles(STEPS[op]))
        x = self.clip(x, -1000, 1000)
        name = self.m.CastLike(self.m.Cast(x.name, to=TensorProto.INT32), x.name)
        return self.stepped(
            name, lambda v: np.trunc(np.nan_to_num(v)) + 0, x, x.straddles(np.trunc)
        )

    def add_pole(self, x):
        return self.pole(self.pick([*POLES]), x)

    def add_comparison(self, x):
        op, bound = self.pick([*COMPARISONS]), self.pick([0, 0, 1, 3])
        unsure = x.straddles(lambda values: np.sign(values - bound))
        holds = COMPARISONS[op](x.values, bound)
        a, b = self.partner(x), self.number()
        name = self.m.Where(self.m.node(op, x.name, self.dtype(bound)), a.name, b.name)
        y = moved(name, lambda first, second: np.where(holds, first, second), a, b)
        return y._replace(rounded=y.rounded | unsure, unsure=y.unsure | unsure)

    def mask_scores(self, name, visible, replaces):
        """The masked scores, and the function that masks them in float32."""
        fill = self.dtype(self.pick([np.finfo(self.dtype).min] * 2 + [-np.inf]))
        if replaces:
            return self.m.Where(visible, name, fill), lambda x: np.where(visible, x, fill)
        mask = np.where(visible, self.dtype(0), fill)
        return self.m.Add(name, mask), lambda x: np.float32(x) + mask

    def add_attention(self, x):
        if len(x.shape) < 3 or self.dtype == np.float16:
            return None
        m, length = self.m, self.between(2, 9)
        keys, values = (self.new_input((*x.shape[:-2], length, x.shape[-1]), True) for _ in "kv")
        masks = [self.rng.random((self.pick([1, x.shape[-2]]), length)) < 0.7 for _ in range(2)]
        masks, replaces = masks[: self.between(1, 2)], self.chance(0.6)
        if replaces and self.chance(0.6):
            m.feeds[keys.name][..., ~masks[0].any(0), 0] = self.pick([np.nan, np.inf])
        order = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
        name = m.MatMul(x.name, m.Transpose(keys.name, perm=order))
        columns = np.float64(m.feeds[keys.name]).transpose(order)
        scores = self.arithmetic("Div", self.sums(name, np.matmul, x, columns), self.constant(3))

        name, replicas, doubtful = scores.name, scores.replicas, scores.unsure | (scores.slack > 1)
        for visible in masks:
            name, masked = self.mask_scores(name, visible, replaces)
            replicas = np.float64(masked(replicas))
            doubtful = doubtful & visible if replaces else doubtful
        unsure = np.broadcast_to(doubtful.any(-1, keepdims=True), scores.shape)
        weights = Shadow(m.Softmax(name), softmax(replicas), np.ones(scores.shape, bool), unsure)
        name = m.MatMul(weights.name, values.name)
        return self.sums(
            name, np.matmul, weights, values.values, np.abs(values.values).max() / 2**20
        )

    def add_movement(self, x):
        m, rank = self.m, len(x.shape)
        order, axis = self.rng.permutation(rank).tolist(), self.between(0, rank - 1)
        indices = self.rng.integers(x.shape[axis], size=x.shape[axis])
        pads = [(self.between(0, 1) * (i >= rank - 2),) * 2 for i in range(rank)]
        shape, other = (*x.shape[:-2], math.prod(x.shape[-2:])), self.partner(x)
        return self.pick(
            [
                lambda: moved(m.Transpose(x.name, perm=order), lambda v: v.transpose(order), x),
                lambda: moved(m.Reshape(x.name, shape), lambda v: v.reshape(shape), x),
                lambda: moved(m.Pad(x.name, np.ravel(pads, "F")), lambda v: np.pad(v, pads), x),
                lambda: moved(
                    m.Gather(x.name, indices, axis=axis), lambda v: v.take(indices, axis), x
                ),
                lambda: moved(
                    m.Concat(x.name, other.name, axis=axis),
                    lambda *parts: np.concatenate(parts, axis),
                    x,
                    other,
                ),
            ]
        )()

    def generate(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        steps += [self.add_conv, self.add_matmul, self.add_step, self.add_movement]
        is_wide = self.chance(0.04)  # enough for Winograd's transform
        shape = (1, 32, 16, 16) if is_wide else (*self.rng.integers(1, [3, 5, 9, 9]).tolist(),)
        self.shadows.append(self.new_input(shape))
        first = [self.add_conv] if is_wide else []
        for step in first + [self.pick(steps) for _ in range(self.between(2, 3 if is_wide else 8))]:
            y = step(self.shadows[-1] if self.chance(0.85) else self.pick(self.shadows))
            if y and math.prod(y.shape) <= self.LARGEST:
                self.shadows.append(y)
        return [self.shadows[-1], *[x for x in self.shadows[1:-1] if self.chance(0.15)]]


def compare_on_hard_graphs(seeds, tested):
    """The unoptimised graph on ref must match NumPy, and `tested` must match that graph.

    Returns the share of the elements that were judged.
    """
    judged = []
    widens = tested["backends"][0] in ("ref", "cpu")  # the others round float16 at most layers
    for seed in seeds:
        with np.errstate(all="ignore"):
            generator = HardGenerator(seed, widens)
            shadows, m = generator.generate(), generator.m
            model = m.bytes(*[shadow.name for shadow in shadows])
            trusted, actual = (ferrule.load(model, **x).run(m.feeds) for x in (UNOPTIMISED, tested))
            try:
                for shadow in shadows:
                    expected = trusted[shadow.name]
                    assert_matches(expected, shadow.values.astype(expected.dtype), shadow)
                    assert_matches(actual[shadow.name], expected, shadow)
                    judged.append(1 - shadow.unsure.mean())
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {error}") from error
    return np.mean(judged)
