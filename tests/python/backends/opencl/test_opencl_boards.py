"""The limits and extensions of boards' drivers, which tests/plugins/board_opencl.c imposes."""

import ctypes
import mmap
import os

import numpy as np
import pytest

import ferrule
import opencl_caller
from checkout import BUILD, DIGITS
from corpus import relative_error
from graphs import Graph, Quantised

LIBRARY = BUILD / "tests/plugins/fake/board_opencl.so"
RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.normal(size=(1, 14, 14, 16)).astype("f")
FILTER = RANDOM.normal(size=(16, 3, 3, 16)).astype("f") / 12


@pytest.fixture
def board(monkeypatch):
    def with_traits(traits):
        monkeypatch.setenv("BOARD_OPENCL", traits)
        return {"opencl.library": LIBRARY}

    return with_traits


def residual_block(shape=None):
    """Its three tensors of 12 KiB are alive at once."""
    graph = Graph()
    x = graph.input(IMAGE, shape=shape)
    first = graph.layer("conv", x, FILTER, padding="same", min=0)
    second = graph.layer("normalise", first, axes=[3], function="rms", epsilon=1e-5)
    third = graph.layer("softmax", second, axis=3)
    y = graph.layer("binary", first, third, function="add")
    return graph.finish(graph.layer("binary", y, second, function="mul"))


@pytest.mark.parametrize(
    "traits",
    ["no_profiling", "small_groups", "small_buffers", "few_arguments", "mali", "own_memory"],
)
def test_a_limit_changes_no_result(board, traits):
    model = residual_block((-1, 14, 14, 16) if traits == "few_arguments" else None)
    (actual,) = model.runner("opencl", **board(traits)).run()
    assert relative_error(actual, model.runner().run()[0]) < 1e-5


def test_layers_are_timed_without_a_profiling_queue(board):
    net = ferrule.load(DIGITS, ["opencl"], options=board("no_profiling"))
    events = net.time_steps([np.zeros(port.shape, port.dtype) for port in net.inputs])
    assert min(event.duration_ns for event in events if event.nested) > 0


@pytest.mark.parametrize(
    ("traits", "reason"),
    [
        ("toward_zero", "rounds floats toward zero"),
        ("no_long", "has no 64-bit integers"),
        ("wrong_rounding", "fails its self-test.*conversions to and from fp16"),
    ],
)
def test_a_device_that_would_give_other_bits_is_refused(board, caplog, traits, reason):
    with pytest.raises(ferrule.Error, match=reason):
        ferrule.load(DIGITS, ["opencl"], options=board(traits))
    net = ferrule.load(DIGITS, ["opencl", "cpu"], options=board(traits))
    assert {layer["backend"] for layer in net.explain()["layers"]} == {"cpu"}
    assert f"Board {traits}" in caplog.text


def byte_products():
    graph, outputs = Graph(), []
    for x_type in np.int8, np.uint8:
        for w_type in np.int8, np.uint8:
            x = graph.input(RANDOM.integers(0, 256, (5, 64)).astype(x_type), 0.25, 3)
            weights = Quantised(RANDOM.integers(0, 256, (64, 8)).astype(w_type), 0.5, 1)
            outputs.append(graph.layer("matmul", x, weights, dtype=np.int16, scale=16.0))
    return graph.finish(*outputs)


@pytest.mark.parametrize("traits", ["khr_dot", "arm_dot", "wrong_dot"])
def test_dot_products_give_the_same_bits_or_are_done_without(board, cli, traits):
    model = byte_products()
    np.testing.assert_array_equal(
        model.runner("opencl", **board(traits)).run(), model.runner().run()
    )
    printed = cli("run", DIGITS, "-b", "opencl", "-O", f"opencl.library={LIBRARY}").stderr
    assert ("without integer dot products" in printed) == (traits == "wrong_dot")


@pytest.mark.parametrize("overflows", [False, True])
def test_half_arithmetic_is_used_unless_it_overflows(board, overflows):
    x, weights = np.float16(IMAGE), np.float16(FILTER)
    if overflows:
        x[..., ::2], weights[..., ::4], weights[..., 2::4] = 256, 300, -300
    graph = Graph()
    model = graph.finish(graph.layer("conv", graph.input(x), weights, padding="same"))
    (in_halves,) = model.runner("opencl", **board("halves")).run()
    (in_floats,) = model.runner("opencl", **board("")).run()
    assert np.array_equal(in_halves, in_floats) == overflows
    assert np.isfinite(in_halves).all()
    assert overflows or relative_error(in_halves, model.runner().run()[0]) < 2e-3


@pytest.mark.parametrize("traits", ["mali imports", "mali", "own_memory"])
@pytest.mark.parametrize("source", ["host", "fd"])
def test_frames_are_imported_and_their_changes_are_seen(board, traits, source):
    oracle = ferrule.load(DIGITS, ["ref"])
    frame = np.zeros(oracle.inputs[0].shape, "f")
    (expected,) = oracle.run([frame]).values()
    imports = ctypes.c_size_t.in_dll(ctypes.CDLL(str(LIBRARY)), "board_imports")
    net, before = opencl_caller.Network(DIGITS, {}, board(traits)), imports.value

    descriptor = os.memfd_create("frames")
    os.ftruncate(descriptor, 8192)
    memory = np.frombuffer(mmap.mmap(descriptor, 8192), "f")
    x, y = memory[16 : 16 + frame.size], memory[1600 : 1600 + expected.size]
    shared = descriptor if source == "fd" else memory
    net.bind_input(shared, frame, 64)
    net.bind_output(shared, expected, 6400)
    os.close(descriptor)
    for _ in range(2):
        x[:] = RANDOM.uniform(size=x.size)
        net.run()
        (expected,) = oracle.run([x.reshape(frame.shape)]).values()
        assert relative_error(y, expected.ravel()) < 1e-5
    assert imports.value - before == (2 if "imports" in traits else 0)
    net.close()
