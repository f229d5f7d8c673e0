"""Sequences and optionals within a graph, beside ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
import onnx_oracle
from onnx_builder import Builder, int64s
from plans import Plan

X = np.random.default_rng(0).standard_normal((3, 7, 2)).astype(np.float32)
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(FLOATS)

either_way = pytest.mark.parametrize("open_shapes", [False, True], ids=["fixed", "open"])


def agree(b, backends, *outputs):
    return onnx_oracle.assert_agrees(b.model(*outputs), b.feeds, backends, tolerance=1e-6)


def declare(body, name, kind):
    body.inputs.append(helper.make_value_info(name, kind))
    return name


def typed(graph, *kinds):
    for output, kind in zip(graph.output[-len(kinds) :], kinds, strict=True):
        output.type.CopyFrom(kind)
    return graph


def items(b, sequence, positions, given=np.int64):
    return [b.node("SequenceAt", sequence, given(i)) for i in positions]


SPLITS = {
    "unbound": (None, {"axis": -1, "keepdims": 0}),
    "unbound by PyTorch": (np.int64(1), {"axis": 0, "keepdims": 0}),
    "single": (None, {"axis": 1}),
    "even but for the last": (np.int64(3), {"axis": 1}),
    "listed": (int64s(4, 1, 2), {"axis": -2}),
    "along the first axis": (np.int32([2, 1]), {}),
}


@either_way
@pytest.mark.parametrize("split", SPLITS)
def test_a_split_tensor_is_read_joined_and_edited(split, open_shapes, backends):
    b, (sizes, how) = Builder(open_shapes=open_shapes), SPLITS[split]
    pieces = b.node("SplitToSequence", b.input(X), sizes, **how)
    join = {"axis": how.get("axis", 0), "new_axis": int("keepdims" in how)}
    shorter = b.node("SequenceErase", pieces, np.int64(0))
    turned = b.node("SequenceInsert", shorter, *items(b, pieces, [0]))
    joined = [b.node("ConcatFromSequence", each, **join) for each in (pieces, shorter, turned)]
    read = items(b, pieces, [1, -1]) + items(b, turned, [0, -1], lambda i: b.input(np.int32(i)))
    agree(b, backends, joined, read, b.node("SequenceLength", shorter))


@either_way
@pytest.mark.parametrize("is_fed", [False, True], ids=["constant positions", "fed positions"])
def test_a_list_holds_tensors_of_any_rank(is_fed, open_shapes, backends):
    b = Builder(open_shapes=open_shapes)

    def position(i):
        return b.input(np.int64(i)) if is_fed else np.int64(i)

    some = b.node("SequenceConstruct", b.input(X), b.input(X[0]), X[0, 0, 0])
    some = b.node("SequenceInsert", some, b.input(X[1, 1]), position(-1))
    some = b.node("SequenceInsert", b.node("Identity", some), X[:0], position(4))
    fewer = b.node("SequenceErase", b.node("SequenceErase", some), position(1))
    agree(b, backends, items(b, some, range(5), position), items(b, fewer, range(-3, 0), position))


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (1, 0), (-1, 0), (0, 1), (-2, 1)])
def test_a_loop_appends_to_a_sequence(axis, new_axis, backends):
    b = Builder()
    rows = b.node("SplitToSequence", b.input(X), keepdims=0)
    body = b.body()
    step, goes_on = body.parameter(np.int64, []), body.parameter(bool, [])
    row = body.node("SequenceAt", rows, step)
    if not new_axis:
        ends = body.node("Add", step, int64s(1))
        row = body.node("Slice", row, int64s(0), ends, int64s(axis))
    longer = body.node("SequenceInsert", declare(body, "so_far", SEQUENCE), row)
    graph = typed(body.graph(body.node("Identity", goes_on), longer), SEQUENCE)
    count = b.input(np.int64(3))
    every = b.node("Loop", count, np.array(True), b.node("SequenceEmpty"), body=graph)
    model = b.model(b.node("ConcatFromSequence", every, axis=axis, new_axis=new_axis))
    net = ferrule.load(model.SerializeToString(), backends=backends)
    for steps in (3, 1, 2):
        feeds = b.feeds | {count: np.array(steps)}
        onnx_oracle.assert_close(net.run(feeds), onnx_oracle.run(model, feeds), 0)


def test_a_map_takes_sequences_and_tensors(backends):
    b = Builder()
    pieces = b.node("SplitToSequence", b.input(X), int64s(2, 5), axis=1)
    body = b.body()
    first, second, third = (body.parameter(np.float32) for _ in range(3))
    outputs = body.node("Sum", first, second, third), body.node("Shape", first)
    graph = typed(body.graph(*outputs), FLOATS, helper.make_tensor_type_proto(7, None))
    sums, shapes = b.node("SequenceMap", pieces, b.input(X[0, 0]), pieces, outputs=2, body=graph)
    agree(b, backends, items(b, sums, [0, 1]), items(b, shapes, [1]))


@pytest.mark.parametrize("holds", [False, True])
@pytest.mark.parametrize("kind", [FLOATS, SEQUENCE], ids=["tensor", "sequence"])
def test_a_branch_gives_an_optional(kind, holds, backends):
    b = Builder()
    x = b.input(X)
    some, none, use, skip = (b.body() for _ in range(4))
    element = x if kind is FLOATS else b.node("SequenceConstruct", x, x)
    optional = helper.make_optional_type_proto(kind)
    maybe = b.node(
        "If",
        b.input(np.array(holds)),
        then_branch=typed(some.graph(some.node("Optional", element)), optional),
        else_branch=typed(none.graph(none.node("Optional", type=kind)), optional),
    )
    held = use.node("OptionalGetElement", maybe)
    held = use.node("Neg", held) if kind is FLOATS else use.node("ConcatFromSequence", held, axis=0)
    branches = {"then_branch": use.graph(held), "else_branch": skip.graph(skip.node("Abs", x))}
    has = b.node("OptionalHasElement", maybe)
    agree(b, backends, has, b.node("If", has, **branches))


def test_a_known_list_leaves_no_layers():
    b = Builder()
    pair = b.node("SequenceInsert", b.node("SequenceConstruct", b.input(X)), b.input(X))
    net = ferrule.load(b.bytes(b.node("ConcatFromSequence", pair, axis=1)), backends=["ref"])
    assert Plan(net).ops == ["concat"]


@pytest.mark.parametrize("position", [2, -3])
def test_a_position_out_of_range_fails(position):
    b = Builder()
    pair = b.node("SequenceConstruct", b.input(X), X)
    with pytest.raises(ferrule.Error, match="position in a sequence"):
        ferrule.load(b.bytes(items(b, pair, [position]))).run(b.feeds)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b, some: some, r"\(output\).* a sequence or optional"),
        (lambda b, some: b.node("Relu", some), r"\(Relu\): it takes tensors"),
        (lambda b, some: b.node("example:Odd", some), r"\(example:Odd\).* its sequence"),
        (lambda b, some: b.node("SequenceLength", X), "not a sequence"),
        (lambda b, some: b.node("SequenceInsert", some, int64s(1)), "not a tensor of float32"),
        (lambda b, some: b.node("SequenceInsert", some, some), "input 1 must be a tensor"),
    ],
)
def test_misuse_is_an_error(misuse, message):
    b = Builder()
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(b.bytes(misuse(b, b.node("SequenceConstruct", b.input(X)))))


@either_way
def test_the_mean_of_an_empty_bag_is_zero(open_shapes, backends):
    b = Builder(open_shapes=open_shapes)
    y = b.node("ReduceMean", b.input(X[:0]), int64s(0), keepdims=0)
    np.testing.assert_array_equal(ferrule.load(b.bytes(y), backends).run(b.feeds)[y], X[0] * 0)
