"""Builds the LSTMs of docs/armnn-layers.md, and runs each on each backend alone."""

import itertools

import numpy as np
import pytest

from armnn_rows import Recorder, names_in, rows_under
from graphs import Quantised
from layer_oracles import assert_close, quantise

ROWS = rows_under("The LSTMs")
BATCH, DEPTH, UNITS = 3, 5, 19
CLIPS = [np.inf, 0.9, 0.4]
EPSILON = 1e-8
OPTIONS = [
    set(chosen)
    for count in range(5)
    for chosen in itertools.combinations(["cifg", "peephole", "projection", "norm"], count)
]

on_the_processor = pytest.mark.parametrize("backend", ["ref", "cpu"])
everywhere = pytest.mark.parametrize(
    "backend", ["ref", "cpu", pytest.param("opencl", marks=pytest.mark.full)]
)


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

    def build(self, g, x, matrix=lambda weights: weights):
        normalises = self.norm is not None
        bias = None if normalises else self.bias
        return g.layer(
            "recurrent",
            g.layer("matmul", x, matrix(self.weights), bias, transpose_b=1),
            matrix(self.recurrent),
            g.input(self.hidden),
            g.input(self.cell),
            self.bias if normalises else None,
            None,
            self.peepholes,
            self.norm,
            None if self.projection is None else matrix(self.projection),
            self.projection_bias,
            cell=self.kind,
            limits=CLIPS,
            epsilon=EPSILON,
        )


def run(row, g, outputs):
    assert g.used == names_in(ROWS[row])
    return g.run(*outputs)


@everywhere
def test_lstm(backend):
    for options in OPTIONS:
        g, lstm = Recorder(backend), Lstm(options, 1)
        built = lstm.build(g, g.layer("unsqueeze", lstm.x[0], axes=0))
        for pair in zip(run("Lstm", g, built), lstm.expected(CLIPS), strict=True):
            assert_close(*pair, 1e-4)


@pytest.mark.parametrize("variant", ["", ": int8 weights"])
@everywhere
def test_sequence_lstm(backend, variant):
    for options in OPTIONS:
        g, lstm = Recorder(backend), Lstm(options, 4)

        def matrix(weights, g=g):
            stored = Quantised(bytes_of(weights, 1 / 128), 1 / 128)
            return g.layer("dequantise", g.constant(stored)) if variant else weights

        x = g.layer("transpose", lstm.x.swapaxes(0, 1), permutation=[1, 0, 2])
        y = g.layer("transpose", lstm.build(g, x, matrix)[0], permutation=[1, 0, 2])
        (actual,) = run("UnidirectionalSequenceLstm" + variant, g, [y])
        assert_close(actual, lstm.expected(CLIPS)[0].swapaxes(0, 1), 1e-4)


def stored(values, dtype, bits):
    return None if values is None else np.rint(values * 2.0**bits).astype(dtype)


def assert_near(actual, real, bits, zero_point=0):
    """Within two 128ths of the real values. The TFLite operators' tests have the exact bits."""
    wanted = quantise(real, actual.dtype, 2.0**-bits, zero_point)
    assert np.abs(np.int64(actual) - wanted).max() <= 2 << (bits - 7)


@on_the_processor
def test_q_lstm(backend):
    """Bytes have 7 bits of fraction, the cell 11, and a gate's sum 12."""
    for options in OPTIONS:
        g, lstm = Recorder(backend), Lstm(options, 1)
        normalises = lstm.norm is not None
        x = g.layer("unsqueeze", stored(lstm.x[0], np.int8, 7), axes=0)
        bias = None if normalises else stored(lstm.bias, np.int32, 14)
        built = g.layer(
            "recurrent",
            g.layer("matmul", x, stored(lstm.weights, np.int8, 7), bias, transpose_b=1),
            stored(lstm.recurrent, np.int8, 7),
            g.input(stored(lstm.hidden, np.int8, 7), 2.0**-7),
            g.input(stored(lstm.cell, np.int16, 11), 2.0**-11),
            stored(lstm.bias, np.int32, 14 + 10) if normalises else None,
            None,
            stored(lstm.peepholes, np.int16, 14),
            stored(lstm.norm, np.int16, 14),
            stored(lstm.projection, np.int8, 7),
            stored(lstm.projection_bias, np.int32, 14),
            cell=lstm.kind,
            scales=2.0
            ** np.repeat([12 - 14, 12 - 14, 12 - 25, 12 - 14, 7 - 30, -7], [4] * 4 + [1] * 2),
        )
        _, hidden, cell = run("QLstm", g, built)
        _, real_hidden, real_cell = lstm.expected([np.inf] * 3)
        assert_near(hidden, real_hidden, 7)
        assert_near(cell, real_cell, 11)


@on_the_processor
def test_quantized_lstm(backend):
    g, lstm = Recorder(backend), Lstm(set(), 1)

    def unsigned(values):
        return Quantised(stored(values + 1, np.uint8, 7), 2.0**-7, 128)

    def shorts(bits):
        return {"dtype": np.int16, "scale": 2.0**-bits}

    joined = g.layer("concat", unsigned(lstm.x[0]), g.input(unsigned(lstm.hidden)))
    weights, bias = np.hstack([lstm.weights, lstm.recurrent]), stored(lstm.bias, np.int32, 14)
    sums = g.layer("matmul", joined, unsigned(weights), bias, transpose_b=1, **shorts(12))
    admit, output, forget, candidate = (
        g.layer("unary", part, function="tanh" if name == "c" else "sigmoid", **shorts(15))
        for name, part in zip(lstm.gates, g.layer("split", sums, outputs=4), strict=True)
    )
    old = g.input(stored(lstm.cell, np.int16, 11), 2.0**-11)
    terms = [
        g.layer("binary", *pair, function="mul", **shorts(11))
        for pair in [(forget, old), (admit, candidate)]
    ]
    cell = g.layer("binary", *terms, function="add")
    squashed = g.layer("unary", cell, function="tanh", **shorts(15))
    product = g.layer("binary", output, squashed, function="mul")
    hidden = g.layer("rescale", product, dtype=np.uint8, scale=2.0**-7, zero_point=128)
    hidden, cell = run("QuantizedLstm", g, [hidden, cell])
    _, real_hidden, real_cell = lstm.expected([np.inf] * 3)
    assert_near(hidden, real_hidden, 7, 128)
    assert_near(cell, real_cell, 11)
