"""Operands for Arm NN's LSTMs, and what they should give."""

import itertools

import numpy as np

from layer_oracles import quantise

BATCH, DEPTH, UNITS = 3, 5, 19
CLIPS = [np.inf, 0.9, 0.4]
EPSILON = 1e-8
OPTIONS = [
    set(chosen)
    for count in range(5)
    for chosen in itertools.combinations(["cifg", "peephole", "projection", "norm"], count)
]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def bytes_of(x, scale):
    return np.rint(x / scale).astype(np.int8)


class Lstm:
    """Operands that are whole numbers of 128ths, so that quantising them loses nothing."""

    def __init__(self, options, steps):
        rng = np.random.default_rng(len(options))

        def draw(*shape, reach=127):
            return np.float32(rng.integers(-reach, reach + 1, shape) / 128)

        self.gates = "ofc" if "cifg" in options else "iofc"
        self.kind = 4 if "cifg" in options else 3
        rows, width = len(self.gates) * UNITS, 7 if "projection" in options else UNITS
        self.x, self.hidden, self.cell = (
            draw(steps, BATCH, DEPTH),
            draw(BATCH, width),
            draw(BATCH, UNITS),
        )
        self.weights, self.recurrent = draw(rows, DEPTH), draw(rows, width, reach=40)
        self.bias = draw(rows)
        self.peepholes = draw(rows - UNITS) if "peephole" in options else None
        self.norm = draw(rows) if "norm" in options else None
        self.projection = draw(width, UNITS, reach=30) if "projection" in options else None
        self.projection_bias = draw(width, reach=20) if "projection" in options else None

    def gate(self, name, x, hidden, cell):
        own = slice(self.gates.index(name) * UNITS, (self.gates.index(name) + 1) * UNITS)
        total = x @ self.weights[own].T + hidden @ self.recurrent[own].T
        if self.peepholes is not None and name != "c":
            total += self.peepholes[own] * cell
        if self.norm is not None:
            total -= total.mean(1, keepdims=True)
            total *= self.norm[own] / np.sqrt(total.var(1, keepdims=True) + EPSILON)
        return (np.tanh if name == "c" else sigmoid)(total + self.bias[own])

    def expected(self, clips):
        """Every step's output, and the two states after the last."""
        hidden, cell, outputs = np.float64(self.hidden), np.float64(self.cell), []
        for x in np.float64(self.x):
            forget = self.gate("f", x, hidden, cell)
            admit = self.gate("i", x, hidden, cell) if "i" in self.gates else 1 - forget
            cell = forget * cell + admit * self.gate("c", x, hidden, cell)
            cell = np.clip(cell, -clips[1], clips[1])
            hidden = self.gate("o", x, hidden, cell) * np.tanh(cell)
            if self.projection is not None:
                hidden = hidden @ self.projection.T + self.projection_bias
                hidden = np.clip(hidden, -clips[2], clips[2])
            outputs.append(hidden)
        return [np.stack(outputs), hidden, cell]


def stored(values, dtype, bits):
    return None if values is None else np.rint(values * 2.0**bits).astype(dtype)


def assert_near(actual, real, bits, zero_point=0):
    """Within two 128ths of the real values. The TFLite operators' tests have the exact bits."""
    wanted = quantise(real, actual.dtype, 2.0**-bits, zero_point)
    assert np.abs(np.int64(actual) - wanted).max() <= 2 << (bits - 7)
