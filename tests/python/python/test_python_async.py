"""Runs that are started and waited for, or awaited."""

import asyncio
import os
import select
import signal
import threading

import numpy as np
import pytest

import ferrule
from onnx_builder import Builder

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3
FOR_EVER = 1_000_000


@pytest.fixture
def load(build_dir):
    """Loads y = |x + x|, whose sum takes the test accelerator so long."""

    def load(latency_ms, **options):
        b = Builder(open_shapes=True)
        x = b.input(X)
        options |= {"plugins": build_dir / "tests/plugins/npu.so", "npu.latency_ms": latency_ms}
        return ferrule.load(b.bytes(b.node("Abs", b.node("Add", x, x))), ["npu", "cpu"], 1, options)

    return load


def test_start_poll_and_wait_with_changing_shapes(load):
    runner = load(1).runner()
    for x in X, X + 1, X[:1], X:
        runner.start([x])
        assert select.select([runner], [], [], 60)[0] == [runner]
        np.testing.assert_array_equal(*runner.wait().values(), np.abs(2 * x))
        assert not select.select([runner], [], [], 0)[0]
    np.testing.assert_array_equal(*runner.run([X]).values(), np.abs(2 * X))


def test_outputs_go_into_the_callers_arrays(load):
    runner, out = load(0).runner(), np.zeros_like(X)
    for x in X, X + 1:
        runner.start([x], out=[out])
        assert next(iter(runner.wait().values())) is out
        np.testing.assert_array_equal(out, np.abs(2 * x))


def test_calls_out_of_turn_are_refused(load):
    runner = load(FOR_EVER).runner()
    with pytest.raises(ferrule.Error, match="no run has been started"):
        runner.wait()
    with pytest.raises(ferrule.Error, match="float32"):
        runner.start([X.astype(np.int32)])
    runner.start([X])
    for call in runner.start, runner.run:
        with pytest.raises(ferrule.Error, match="must be waited for"):
            call([X])
    del runner  # which has to cancel the run, or this test would not end


def test_awaited_runs_overlap(load):
    net, in_flight = load(20), []

    async def one(x):
        in_flight.append(x)
        (y,) = (await net.run_async([x])).values()
        assert len(in_flight) == 12
        np.testing.assert_array_equal(y, np.abs(2 * x))

    async def all_of_them():
        await asyncio.gather(*(one(X + i) for i in range(12)))

    asyncio.run(all_of_them())


def test_a_crowd_of_tasks_does_not_use_up_the_descriptors(load):
    net, count = load(0), 100 * max(16, os.cpu_count())

    async def crowd():
        return await asyncio.gather(*(net.run_async([X + i]) for i in range(count)))

    before = len(os.listdir("/proc/self/fd"))
    for i, outputs in enumerate(asyncio.run(crowd())):
        np.testing.assert_array_equal(*outputs.values(), np.abs(2 * (X + i)))
    assert len(os.listdir("/proc/self/fd")) - before < count / 10


def test_cancelling_the_task_cancels_the_run_and_no_other(load):
    runner = load(300).runner()

    async def cancel_and_run():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(runner.run_async([X]), 0.01)
        return await runner.run_async([X])

    np.testing.assert_array_equal(*asyncio.run(cancel_and_run()).values(), np.abs(2 * X))


def test_a_timeout_ends_every_kind_of_run(load):
    net = load(FOR_EVER, timeout_ms=20)
    for run in net.run, lambda inputs: asyncio.run(net.run_async(inputs)):
        with pytest.raises(ferrule.Error, match="longer than timeout_ms=20") as caught:
            run([X])
        assert caught.value.code == "cancelled"


def test_ctrl_c_ends_a_wait(load):
    runner = load(FOR_EVER).runner()
    runner.start([X])
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        runner.wait()
    assert runner.counters()["stages"] == 1
