"""The memory plan and what views save, over published models and small graphs."""

from collections import Counter

import numpy as np
import pytest

import ferrule
from corpus import MODELS, inputs, model_path
from graphs import Graph


def run(corpus, model, **options):
    net = ferrule.load(model_path(corpus, model), threads=1, options=options)
    return net, list(net.run(inputs(corpus, model)).values())


def most_alive(blocks):
    alive = Counter()
    for block in blocks:
        alive.update(dict.fromkeys(range(block["first"], block["last"] + 1), block["bytes"]))
    return max(alive.values())


def check_blocks(plan):
    """Each step's operands lie in blocks that are alive then, and no two such blocks overlap."""
    blocks = plan["memory"]["blocks"]
    tensors = {tensor["id"]: tensor for tensor in plan["tensors"]}
    holders = {block["tensor"]: block for block in blocks}
    for layer in plan["layers"]:
        for operand in filter(None, map(tensors.get, layer["inputs"] + layer["outputs"])):
            if layer["step"] is not None and not operand["constant"] and not operand["boundary"]:
                block = holders[operand["owner"]]
                assert block["first"] <= layer["step"] <= block["last"]
                assert operand["offset"] + operand["bytes"] <= block["bytes"]
    for index, a in enumerate(blocks):
        for b in blocks[:index]:
            if a["buffer"] == b["buffer"] and a["first"] <= b["last"] and b["first"] <= a["last"]:
                low, high = sorted((a, b), key=lambda block: block["offset"])
                assert low["offset"] + low["bytes"] <= high["offset"]


def test_the_arena_is_within_5_percent_of_its_lower_bound(corpus):
    ratios = []
    for model in MODELS:
        plan = run(corpus, model)[0].explain()
        memory = plan["memory"]
        check_blocks(plan)
        assert memory["lower_bound_bytes"] == most_alive(memory["blocks"]), model
        assert memory["arena_bytes"] == max(b["offset"] + b["bytes"] for b in memory["blocks"])
        ratios.append(memory["arena_bytes"] / memory["lower_bound_bytes"])
    assert np.mean(ratios) <= 1.05


@pytest.mark.parametrize("model", MODELS)
def test_memory_options_change_no_bits_and_no_boundary_byte_is_copied(corpus, model):
    net, expected = run(corpus, model)
    assert net.counters()["io_copied_bytes"] == 0
    for options in [{"views": 0, "in_place": 0}, {"memory_strategy": "buffers"}]:
        other, outputs = run(corpus, model, **options)
        for output, wanted in zip(outputs, expected, strict=True):
            assert output.tobytes() == wanted.tobytes()
        check_blocks(other.explain())
    assert {block["offset"] for block in other.explain()["memory"]["blocks"]} == {0}


@pytest.mark.parametrize("model", ["deeplabv3_dm05_u8.tflite", "fastestdet_f32.onnx"])
def test_channel_concatenations_copy_nothing(corpus, model):
    net, _ = run(corpus, model)
    layers = net.explain()["layers"]
    concats = [layer for layer in layers if layer["op"] == "concat"]
    assert concats
    assert all(layer["view"] and layer["backend"] == "cpu" for layer in concats)
    assert [layer["name"] for layer in layers if layer["op"] == "copy"] == []

    without, _ = run(corpus, model, views=0)
    assert without.counters()["copied_bytes"] > net.counters()["copied_bytes"] + 500_000


def test_working_in_place_shrinks_the_arena(backends):
    values = np.linspace(-2, 2, 4096, dtype=np.float32)
    arenas = []
    for in_place in (1, 0):
        graph = Graph()
        y = graph.input(values)
        for function in ("abs", "sqrt", "neg", "floor"):
            y = graph.layer("unary", y, function=function)
        runner = graph.finish(y).runner(",".join(backends), in_place=in_place, optimise=0)
        for _ in range(2):
            assert np.array_equal(runner.run()[0], np.floor(-np.sqrt(np.abs(values))))
        arenas.append(runner.counter("arena_bytes"))
    assert arenas == [values.nbytes, 2 * values.nbytes]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_split_and_a_join_cost_no_copy(axis):
    values = np.arange(-60, 60, dtype=np.float32).reshape(4, 5, 6)
    graph = Graph()
    x = graph.layer("unary", graph.input(values), function="neg")
    a, b = graph.layer("split", x, axis=axis, sizes=[1, -1], outputs=2)
    pieces = graph.layer("unary", b, function="abs"), graph.layer("unary", a, function="square")
    runner = graph.finish(graph.layer("concat", *pieces, axis=axis)).runner("cpu")
    first, rest = np.split(values, [1], axis)
    assert np.array_equal(runner.run()[0], np.concatenate([np.abs(rest), first**2], axis))
    # Along a middle axis the pieces are not rows of one stride, which is what the kernels take.
    assert (runner.counter("copied_bytes") == 0) == (axis != 1)


def test_a_piece_that_cannot_move_is_copied_alone(backends):
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    graph = Graph()
    x = graph.input(values)
    negated = graph.layer("unary", x, function="neg")
    runner = graph.finish(graph.layer("concat", negated, x, negated, axis=0)).runner(backends[0])
    assert np.array_equal(runner.run()[0], np.concatenate([-values, values, -values]))
    assert runner.counter("copied_bytes") == 2 * values.nbytes
