"""If, Loop, Scan and the model's own functions, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import AttributeProto, helper

import ferrule
import onnx_oracle
from cancelling import cancelled_soon
from onnx_builder import Builder, floats, int64s


def branch(b, operator, *inputs, **attributes):
    body = b.body()
    return body.graph(body.node(operator, *inputs, **attributes))


def loop_body(b):
    body = b.body()
    return body, body.parameter(np.int64, ()), body.parameter(np.bool_, ())


@pytest.mark.parametrize("open_shapes", [False, True])
def test_nested_branches_capture_from_every_level(backends, open_shapes):
    b = Builder(open_shapes=open_shapes)
    outer, inner = b.input(True, "outer"), b.input([True], "inner")
    x, weights = b.input(floats(1, -2, 3)), b.constant(floats(4, 5, 6))
    doubled = b.node("Add", x, x)
    then = b.body()
    local = then.node("Neg", doubled)
    nested = then.node(
        "If",
        inner,
        then_branch=branch(then, "Mul", local, weights),
        else_branch=branch(then, "Concat", x, local, axis=0),
    )
    y = b.node("If", outer, then_branch=then.graph(nested), else_branch=branch(b, "Abs", weights))
    model = b.bytes(b.node("Exp", y))
    net = ferrule.load(model, backends=backends)
    for first, second in [(True, True), (True, False), (False, True), (True, True)]:
        feeds = {**b.feeds, "outer": np.array(first), "inner": np.array([second])}
        onnx_oracle.assert_close(net.run(feeds), onnx_oracle.run(model, feeds))


def test_a_branch_that_is_not_taken_need_not_fit_the_shapes(backends):
    b = Builder(open_shapes=True)
    x = b.input(np.ones((2, 3), np.float32))
    is_single = b.node("Equal", b.node("Gather", b.node("Shape", x), np.int64(0)), np.int64(1))
    squeezed, kept = branch(b, "Squeeze", x, int64s(0)), branch(b, "Identity", x)
    model = b.model(b.node("If", is_single, then_branch=squeezed, else_branch=kept))
    for rows in (2, 1):
        onnx_oracle.assert_agrees(model, [np.ones((rows, 3), np.float32)], backends)


@pytest.mark.parametrize(
    ("limit", "condition"),
    [(2, None), (50, None), (None, None), (None, True), (2, True), (50, True), (1, True)],
)
def test_loop_stops_by_count_or_condition(backends, limit, condition):
    b = Builder()
    step = b.node("Neg", b.input(floats(-1, -2)))
    body, counter, _ = loop_body(b)
    total = body.node("Add", body.parameter(np.float32, [2]), step)
    grown = body.node("Concat", body.parameter(np.float32, [None]), total, axis=0)
    small = body.node("Less", body.node("ReduceSum", total, keepdims=0), np.float32(10))
    graph = body.graph(small, total, grown, body.node("Mul", counter, counter))
    controls = [None if item is None else b.input(item) for item in (limit, condition)]
    results = b.node("Loop", *controls, floats(0, 0), floats(9), body=graph, outputs=3)
    onnx_oracle.assert_agrees(b.model(results), b.feeds, backends)


@pytest.mark.parametrize(("limit", "condition"), [(0, True), (3, False)])
def test_loop_that_never_runs_gives_its_inputs(backends, limit, condition):
    b = Builder()
    body, _, going = loop_body(b)
    value = body.node("Neg", body.parameter(np.float32, [2]))
    graph = body.graph(body.node("Identity", going), value, body.node("Abs", value))
    graph.output[2].type.CopyFrom(graph.input[2].type)
    results = b.node(
        "Loop", b.input(limit), b.input(condition), floats(1, 2), body=graph, outputs=2
    )
    last, stacked = ferrule.load(b.bytes(results), backends=backends).run(b.feeds).values()
    assert (last.tolist(), stacked.shape) == ([1, 2], (0, 2))


def negating_loop(limit):
    b = Builder(open_shapes=True)
    body, _, going = loop_body(b)
    graph = body.graph(body.node("Identity", going), body.node("Neg", body.parameter("f", [None])))
    x = b.input(floats(1, 2))
    return b.bytes(b.node("Loop", limit and b.input(limit), True, x, body=graph)), b.feeds


def test_a_loop_whose_shapes_stay_the_same_is_planned_once(backends):
    plans = []
    for limit in 1, 101:
        model, feeds = negating_loop(limit)
        net = ferrule.load(model, backends)
        assert [y.tolist() for y in net.run(feeds).values()] == [[-1, -2]]
        plans.append(net.counters()["plans_built"])
    assert plans[0] == plans[1] <= 2


def test_an_endless_loop_can_be_cancelled(backends):
    model, feeds = negating_loop(None)
    assert cancelled_soon(ferrule.load(model, backends).runner(), feeds)


@pytest.mark.parametrize(("input_axis", "output_axis"), [(0, 0), (1, -1), (-1, 1), (2, -2)])
@pytest.mark.parametrize("backwards", [(0, 0), (1, 0), (0, 1)])
def test_scan_along_any_axis_in_either_direction(backends, input_axis, output_axis, backwards):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 3, 4)).astype(np.float32)
    start = np.take(x, 0, input_axis)
    b = Builder(open_shapes=True)
    decay = b.input(np.float32(0.5))
    body = b.body()
    state, item = (body.parameter(np.float32, [None, None]) for _ in range(2))
    state = body.node("Add", body.node("Mul", state, decay), item)
    results = b.node(
        "Scan",
        b.input(start),
        b.input(x),
        body=body.graph(state, body.node("Tanh", state)),
        num_scan_inputs=1,
        scan_input_axes=[input_axis],
        scan_output_axes=[output_axis],
        scan_input_directions=[backwards[0]],
        scan_output_directions=[backwards[1]],
        outputs=2,
    )
    onnx_oracle.assert_agrees(b.model(results), b.feeds, backends)


def function(name, inputs, nodes, **attributes):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["result"], nodes, opsets, **attributes)


def referring(node, name, reference):
    node.attribute.append(
        AttributeProto(name=name, ref_attr_name=reference, type=AttributeProto.FLOAT)
    )
    return node


def test_functions_pass_attributes_defaults_and_omitted_inputs(backends):
    leaky = referring(helper.make_node("LeakyRelu", ["x"], ["bent"]), "alpha", "slope")
    clip = helper.make_node("Clip", ["bent", "", "top"], ["result"])
    call = helper.make_node("Bend", ["x"], ["result"], domain="local")
    b = Builder()
    b.functions = [
        function(
            "Bend",
            ["x", "top"],
            [leaky, clip],
            attribute_protos=[helper.make_attribute("slope", 0.25)],
        ),
        function("Outer", ["x"], [referring(call, "slope", "lean")], attributes=["lean"]),
    ]
    x = b.input(floats(-4, 1, 8))
    results = [
        b.node("local:Bend", x, np.float32(2)),
        b.node("local:Bend", x, slope=0.5),
        b.node("local:Outer", x, lean=2.0),
    ]
    outputs = ferrule.load(b.bytes(results), backends=backends).run(b.feeds)
    assert [y.tolist() for y in outputs.values()] == [[-1, 1, 2], [-2, 1, 8], [-8, 1, 8]]


def test_a_function_that_calls_itself_is_an_error():
    b = Builder()
    call = helper.make_node("Again", ["x"], ["result"], domain="local")
    b.functions = [function("Again", ["x"], [call])]
    with pytest.raises(ferrule.Error, match="nested more than 32 deep"):
        ferrule.load(b.bytes(b.node("local:Again", b.input(floats(1)))))


@pytest.mark.full
def test_functions_cannot_multiply_without_bound():
    def call(level, source, result):
        return helper.make_node(
            f"Level{level}" if level else "Identity",
            [source],
            [result],
            domain="local" if level else "",
        )

    b = Builder()
    b.functions = [
        function(
            f"Level{level + 1}", ["x"], [call(level, "x", "half"), call(level, "half", "result")]
        )
        for level in range(30)
    ]
    with pytest.raises(ferrule.Error, match="more than 1000000 nodes"):
        ferrule.load(b.bytes(b.node("local:Level30", b.input(floats(1)))))
