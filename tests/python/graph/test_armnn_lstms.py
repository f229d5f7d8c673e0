"""Builds the LSTMs of docs/armnn-layers.md, and runs each on each backend alone."""

import numpy as np
import pytest

from armnn_lstms import CLIPS, EPSILON, OPTIONS, Lstm, assert_near, bytes_of, stored
from armnn_rows import Recorder, names_in, rows_under
from graphs import Quantised
from layer_oracles import assert_close

ROWS = rows_under("The LSTMs")
on_the_processor = pytest.mark.parametrize("backend", ["ref", "cpu"])
everywhere = pytest.mark.parametrize(
    "backend", ["ref", "cpu", pytest.param("opencl", marks=pytest.mark.full)]
)


def build(lstm, g, x, matrix=lambda weights: weights):
    normalises = lstm.norm is not None
    bias = None if normalises else lstm.bias
    return g.layer(
        "recurrent",
        g.layer("matmul", x, matrix(lstm.weights), bias, transpose_b=1),
        matrix(lstm.recurrent),
        g.input(lstm.hidden),
        g.input(lstm.cell),
        lstm.bias if normalises else None,
        None,
        lstm.peepholes,
        lstm.norm,
        None if lstm.projection is None else matrix(lstm.projection),
        lstm.projection_bias,
        cell=lstm.kind,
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
        built = build(lstm, g, g.layer("unsqueeze", lstm.x[0], axes=0))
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
        y = g.layer("transpose", build(lstm, g, x, matrix)[0], permutation=[1, 0, 2])
        (actual,) = run("UnidirectionalSequenceLstm" + variant, g, [y])
        assert_close(actual, lstm.expected(CLIPS)[0].swapaxes(0, 1), 1e-4)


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
