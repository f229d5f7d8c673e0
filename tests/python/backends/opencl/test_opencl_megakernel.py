"""Consecutive launches as the steps of one, which changes no bit of a float32 result."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import decoders
import ferrule
from checkout import BUILD, DIGITS
from generation import Carried, logits_over
from graphs import Error, Graph
from onnx_builder import Builder

BOARD = BUILD / "tests/plugins/fake/board_opencl.so"
RANDOM = np.random.default_rng(0)
STEPS, ALONE = ({"opencl.megakernel": value} for value in (1, 0))


def normal(*shape):
    return RANDOM.normal(size=shape).astype("f")


def tower(blocks, width=24):
    """Each block is a product and a norm, and all blocks have the same two kernels."""
    b = Builder(opset=17)
    y = b.parameter(np.dtype("f"), [None, width])
    for _ in range(blocks):
        y = b.node("LayerNormalization", b.node("MatMul", y, normal(width, width)), normal(width))
    return b.bytes(y)


def launches_of(net, feeds):
    """Once the backend has learnt how much fits in a batch."""
    counts = []
    for _ in range(8):
        net.run(feeds)
        counts.append(net.counters()["opencl.launches"])
    return min(np.diff(counts))


def test_steps_share_a_launch_and_follow_new_inputs_and_sizes():
    model = tower(6)
    steps, alone = (ferrule.load(model, ["opencl"], options=each) for each in (STEPS, ALONE))
    for rows in 37, 5, 37, 300:
        x = normal(rows, 24)
        np.testing.assert_array_equal(*(list(net.run([x]).values()) for net in (steps, alone)))
    assert [launches_of(net, [normal(5, 24)]) for net in (steps, alone)] == [1, 12]


def test_more_steps_than_a_launch_or_the_list_holds():
    model, x = tower(400), normal(3, 24)
    steps, alone = (ferrule.load(model, ["opencl"], options=each) for each in (STEPS, ALONE))
    for _ in range(2):
        np.testing.assert_array_equal(*(list(net.run([x]).values()) for net in (steps, alone)))


@pytest.mark.full
def test_more_buffers_than_a_launch_takes():
    model, x = tower(45, width=520), normal(2, 520)
    steps, alone = (ferrule.load(model, ["opencl"], options=each) for each in (STEPS, ALONE))
    np.testing.assert_array_equal(*(list(net.run([x]).values()) for net in (steps, alone)))


@pytest.mark.full
def test_more_kernels_than_a_megakernel_takes(caplog):
    caplog.set_level(logging.DEBUG, "ferrule")
    b = Builder(opset=17)
    y = b.input(normal(3, 4))
    for width in range(4, 60):
        y = b.node("MatMul", y, normal(width, width + 1) / 4)
    options = {"opencl.specialise": 1}
    steps = ferrule.load(b.bytes(y), ["opencl"], options=options | STEPS)
    assert re.findall(r"compiled (\d+) kernels", caplog.text) == ["48", "8"]
    alone = ferrule.load(b.bytes(y), ["opencl"], options=options | ALONE)
    np.testing.assert_array_equal(*(list(net.run(b.feeds).values()) for net in (steps, alone)))


def test_runners_work_at_once():
    net = ferrule.load(tower(6), ["opencl"], options=STEPS)
    inputs = [normal(37, 24) for _ in range(4)]
    expected = [list(net.run([x]).values()) for x in inputs]

    def run_often(x):
        runner = net.runner()
        return [list(runner.run([x]).values()) for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        for results, wanted in zip(pool.map(run_often, inputs), expected, strict=True):
            np.testing.assert_array_equal(results, [wanted] * 20)


def test_each_step_is_timed_in_a_profile():
    net = ferrule.load(tower(6), ["opencl"], options=STEPS)
    events = [event for event in net.time_steps([normal(37, 24)]) if event.nested]
    assert len(events) == 12
    assert min(event.duration_ns for event in events) > 0


@pytest.mark.parametrize("options", [STEPS, ALONE])
def test_the_first_layer_with_a_bad_index_is_named_and_the_next_run_is_sound(options):
    graph, table = Graph(), normal(9, 4)
    y = graph.input(table)
    for count in 7, 5, 3:
        y = graph.layer("gather", y, graph.input(np.arange(count)), axis=0)
    runner = graph.finish(y).runner("opencl", **options)
    for second, third, message in (
        (7, 0, "7 .* size 7"),
        (0, 6, "6 .* size 5"),
        (8, 9, "8 .* size 7"),
    ):
        with pytest.raises(Error, match=f"an index is {message}"):
            runner.run([table, np.arange(7), np.full(5, second), np.full(3, third)])
        (y,) = runner.run()
        np.testing.assert_array_equal(y, table[:3])


@pytest.mark.full
def test_a_decoder():
    model = decoders.make(decoders.Config(accuracy_level=0)).SerializeToString()
    options = {"carry": "auto", "cache_capacity": 8, "opencl.specialise": 1}
    nets = (ferrule.load(model, ["opencl"], options=options | each) for each in (STEPS, ALONE))
    actual, expected = (logits_over(Carried(net), [5, 9, 2], range(1, 300, 20)) for net in nets)
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("rows", [37, 15_000, 30_000])
def test_copies_that_fit_in_pinned_memory_and_that_do_not(monkeypatch, rows):
    monkeypatch.setenv("BOARD_OPENCL", "own_memory own_type")
    model = tower(2)
    board = ferrule.load(model, ["opencl"], options={**STEPS, "opencl.library": BOARD})
    plain = ferrule.load(model, ["opencl"], options=ALONE)
    for x in normal(2, rows, 24):
        np.testing.assert_array_equal(*(list(net.run([x]).values()) for net in (board, plain)))


def test_a_gpu_whose_caches_may_be_stale_is_refused(monkeypatch):
    monkeypatch.setenv("BOARD_OPENCL", "halves")
    options = {**STEPS, "opencl.library": BOARD}
    with pytest.raises(ferrule.Error, match="megakernel is 1, which needs"):
        ferrule.load(DIGITS, ["opencl"], options=options)
