"""Threads that take turns on one model, and a fork while another thread is in the library."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert import interpreter as litert
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
import ferrule.litert
import ferrule.onnxruntime
from onnx_builder import Builder
from tflite_samples import add_to, handle, model_with_variable

ONES = np.ones(3, np.float32)


def on_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def running_total():
    model = model_with_variable()
    graph = model.main
    graph.output(add_to(graph, handle(graph), graph.input(np.float32, [3])))
    return model.build()


def add_one(runner):
    (total,) = runner.run([ONES]).values()
    return total


def test_a_network_with_state_serves_one_thread_until_it_is_reset(backends):
    net = ferrule.load(running_total(), backends)
    first = add_one(net)
    with pytest.raises(ferrule.Error, match=r"keeps state.*MainThread.*runner\(\)"):
        on_new_thread(add_one, net)
    assert_allclose(add_one(net), first + 1, atol=1e-6)
    net.reset()
    assert_array_equal(on_new_thread(add_one, net), first)
    with pytest.raises(ferrule.Error, match="keeps state"):
        on_new_thread(add_one, net)

    runner = net.runner()
    for turn in range(3):
        assert_allclose(on_new_thread(add_one, runner), first + turn, atol=1e-6)


def test_an_interpreters_state_passes_between_threads_as_litert_s_does():
    def totals(module):
        interpreter = module.Interpreter(model_content=running_total())
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], ONES)
        for _ in range(3):
            on_new_thread(interpreter.invoke)
            yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    assert_array_equal(list(totals(ferrule.litert)), list(totals(litert)))


@pytest.mark.parametrize("module", [onnxruntime, ferrule.onnxruntime])
def test_a_sessions_seeded_noise_goes_on_from_thread_to_thread(module):
    b = Builder()
    model = b.bytes(b.node("RandomNormalLike", b.input(ONES), seed=3.0))
    alone, shared = module.InferenceSession(model), module.InferenceSession(model)
    expected = [alone.run(None, b.feeds) for _ in range(3)]
    assert len(np.unique(expected)) == 9
    assert_array_equal([on_new_thread(shared.run, None, b.feeds) for _ in range(3)], expected)


def test_overlapping_runs_of_a_session_never_repeat_seeded_noise():
    b = Builder()
    noise = b.node("RandomNormalLike", b.input(np.ones(1 << 18, np.float32)), seed=3.0)
    session = ferrule.onnxruntime.InferenceSession(b.bytes(noise))
    with ThreadPoolExecutor(4) as pool:
        draws = pool.map(lambda _: session.run(None, b.feeds)[0][:4].tobytes(), range(16))
        assert len(set(draws)) == 16


def child_succeeds(work):
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(60)
            work()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_takes_over_from_a_thread_that_packs_or_runs(backends):
    b = Builder(open_shapes=True)
    x = b.input(np.ones((2, 1024), np.float32))
    for factor in 1, 2, 0.25, 2:
        x = b.node("Relu", b.node("MatMul", x, factor * np.eye(1024, dtype=np.float32)))
    net = ferrule.load(b.bytes(x), backends, threads=2)
    runner, ended = net.runner(), threading.Event()

    def check(*users):
        for user in users:
            assert_array_equal(user.run(b.feeds)[x], 1)

    def keep_running():
        while not ended.is_set():
            check(runner)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(keep_running)
        outcomes = [child_succeeds(lambda: check(net, runner)) for _ in range(5)]
        ended.set()
        running.result()
    assert all(outcomes)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_carries_on_the_state_that_another_thread_left():
    net = ferrule.load(running_total())
    first = on_new_thread(add_one, net)
    assert child_succeeds(lambda: assert_allclose(add_one(net), first + 1, atol=1e-6))
