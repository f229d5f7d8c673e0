"""Fourier transforms on cpu, at every level, and long ones on ref too, against NumPy."""

import numpy as np
import pytest

from corpus import relative_error
from cpu_levels import levels
from graphs import Graph

LENGTHS = [2, 3, 4, 6, 8, 15, 16, 49, 62, 128, 400, 1024, 1009, 2 * 1013]


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def results(graph, y, kernel):
    model = graph.finish(y)
    for level in levels():
        runner = model.runner("cpu,ref", threads=2, **{"cpu.isa": level})
        yield runner.run()[0]
        assert f"{kernel} float32" in [layer["kernel"] for layer in runner.explain()["layers"]]


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize(("outer", "inner"), [(1, 1), (37, 1), (3, 7)])
def test_complex_signals(outer, inner, inverse):
    for length in LENGTHS:
        x = np.random.default_rng(length).normal(size=(outer, length, inner, 2)).astype(np.float32)
        graph = Graph()
        y = graph.layer("fourier", graph.input(x), axis=1, reverse=inverse)
        expected = (np.fft.ifft if inverse else np.fft.fft)(x @ [1, 1j], axis=1)
        for actual in results(graph, y, "fourier"):
            assert relative_error(actual, pairs(expected)) < 1e-6, length


@pytest.mark.parametrize("signals", [1, 37])
@pytest.mark.parametrize(("zeros", "dropped"), [(0, 0), (1, 1)])
def test_real_signals_take_half_the_length(signals, zeros, dropped):
    for length in LENGTHS:
        x = np.random.default_rng(length).normal(size=(signals, length - zeros, 1)).astype("f")
        graph, kept = Graph(), length // 2 + 1 - dropped
        padded = graph.layer("pad", graph.input(x), pads=[0, 0, 0, 0, zeros, 1])
        y = graph.layer("slice", graph.layer("fourier", padded), axes=1, ends=kept)
        expected = np.fft.rfft(np.float64(x[..., 0]), length)[:, :kept]
        is_joined = length % 2 == 0 and kept < length
        for actual in results(graph, y, "real fourier" if is_joined else "fourier"):
            assert relative_error(actual, pairs(expected)) < 1e-6, length


def test_a_signal_is_not_touched_by_its_neighbours():
    x = np.zeros((3, 64, 1), np.float32)
    x[0], x[2] = 1e9, np.nan
    graph = Graph()
    padded = graph.layer("pad", graph.input(x), pads=[0, 0, 0, 0, 0, 1])
    y = graph.layer("slice", graph.layer("fourier", padded), axes=1, ends=33)
    for actual in results(graph, y, "real fourier"):
        assert not actual[1].any()


@pytest.mark.parametrize("length", [257, 65537, 2 * 32771, 263 * 269, 3**11, 2**17])
def test_long_signals_and_large_prime_factors(backends, length):
    x = np.random.default_rng(length).normal(size=(2, length, 2)).astype(np.float32)
    x[1, :, 1] = 0
    graph = Graph()
    given = graph.input(x)
    both = [graph.layer("fourier", given, reverse=inverse) for inverse in (False, True)]
    spectra = graph.run(*both, backends=",".join(backends))
    for actual, transform in zip(spectra, (np.fft.fft, np.fft.ifft), strict=True):
        assert relative_error(actual, pairs(transform(x @ [1, 1j]))) < 1e-6
        # A real signal's lowest and highest frequencies have a phase of 0 or pi, never -pi.
        ends = actual[1, [0] if length % 2 else [0, length // 2], 1]
        assert ends.tobytes() == bytes(ends.nbytes)
