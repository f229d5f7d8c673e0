"""TFLite's branches, loops, variables, composites and signatures."""

import numpy as np
import pytest

import ferrule
import tflite_oracle as oracle
from cancelling import cancelled_soon
from tflite_builder import Model, Scale, Spec, options
from tflite_checks import assert_matches
from tflite_samples import ROWS, add_to, handle, model_with_variable

FLOAT, INT, BOOL = Spec(np.float32), Spec(np.int32), Spec(bool)


def assert_runs_match(model, runs, backends):
    data = model.build()
    network = ferrule.load(data, backends=backends)
    expected = oracle.run_many(data, runs, oracle.OPTIMISED)
    for _ in range(2):
        for inputs, wanted in zip(runs, expected, strict=True):
            for actual, array in zip(network.run(inputs).values(), wanted, strict=True):
                assert_matches(actual, array)
        network.reset()


def branch(graph, condition, arguments, outputs, then_graph, else_graph):
    table = options("If", thenSubgraphIndex=then_graph.index, elseSubgraphIndex=else_graph.index)
    return graph.op("IF", [condition, *arguments], outputs, table)


def counted_loop(graph, count, carried, step):
    """Runs `step(body, *carried)` so many times. `carried` pairs tensors with their Specs."""
    specs = [Spec(np.int32, None, []), Spec(np.int32, None, []), *(spec for _, spec in carried)]
    condition, body = graph.model.subgraph(), graph.model.subgraph()
    turn, limit, *_ = (condition.input(spec.dtype, spec.shape, spec.scale) for spec in specs)
    condition.output(condition.op("LESS", [turn, limit], BOOL))
    turn, limit, *values = (body.input(spec.dtype, spec.shape, spec.scale) for spec in specs)
    following = body.op("ADD", [turn, body.constant(np.int32(1))], INT)
    body.output(following, limit, *step(body, *values))
    table = options("While", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    inputs = [graph.constant(np.int32(0)), count, *(tensor for tensor, _ in carried)]
    return graph.op("WHILE", inputs, specs, table)[2:]


def test_branches_may_give_different_shapes(backends):
    model = Model()
    product, joined = model.subgraph(), model.subgraph()
    for graph, name in ((product, "MUL"), (joined, "CONCATENATION")):
        graph.output(graph.op(name, [graph.input(np.float32, [3]) for _ in range(2)], FLOAT))
    main = model.main
    condition, x = main.input(bool, [1]), main.input(np.float32, [3])
    y = branch(main, condition, [x, main.constant(ROWS[3])], FLOAT, product, joined)
    main.output(main.op("TANH", [y], FLOAT))
    runs = [[np.array([turn % 2 == 0]), row] for turn, row in enumerate(ROWS)]
    assert_runs_match(model, runs, backends)


def test_quantised_values_keep_their_scale_through_a_branch(backends):
    model, scale = Model(), Scale(0.05, -3)
    bodies = model.subgraph(), model.subgraph()
    for graph, name in zip(bodies, ("ADD", "MUL"), strict=True):
        x = graph.input(np.int8, [5], scale)
        graph.output(graph.op(name, [x, x], Spec(np.int8, scale)))
    main = model.main
    y = branch(
        main, main.input(bool, []), [main.input(np.int8, [5], scale)], Spec(np.int8, scale), *bodies
    )
    main.output(main.op("DEQUANTIZE", [y], FLOAT))
    x = np.array([-100, -9, 0, 17, 90], np.int8)
    assert_runs_match(model, [[np.array(True), x], [np.array(False), x]], backends)


@pytest.mark.parametrize("name", ["MUL", "CONCATENATION"])
def test_loops_run_any_number_of_times_and_may_grow(backends, name):
    model = Model()
    main, row = model.main, Spec(np.float32, None, [3])
    count, x = main.input(np.int32, []), main.input(np.float32, [3])
    carried = [(x, row), (x, row), (main.constant(ROWS[3]), row)]

    def step(body, value, fixed, weights):
        return [
            body.op(name, [value, body.op("ADD", [fixed, weights], FLOAT)], FLOAT),
            fixed,
            weights,
        ]

    main.output(counted_loop(main, count, carried, step)[0])
    assert_runs_match(model, [[np.array(n, np.int32), ROWS[n]] for n in (2, 0, 3, 1)], backends)


def test_loops_nest(backends):
    model = Model()
    main, row = model.main, Spec(np.float32, None, [3])

    def outer(body, value):
        def inner(graph, x):
            return [graph.op("COS", [x], FLOAT)]

        return counted_loop(body, body.constant(np.int32(2)), [(value, row)], inner)

    count = main.input(np.int32, [])
    main.output(*counted_loop(main, count, [(main.input(np.float32, [3]), row)], outer))
    assert_runs_match(model, [[np.array(3, np.int32), ROWS[0]]], backends)


@pytest.mark.parametrize("computed", [False, True])
def test_a_variable_lasts_from_run_to_run_until_reset(backends, computed):
    model = model_with_variable(computed)
    main = model.main
    main.output(add_to(main, handle(main), main.input(np.float32, [3])))
    assert_runs_match(model, [[row] for row in ROWS], backends)


def test_a_branch_changes_a_variable_that_it_names(backends):
    model = model_with_variable()
    adding, idle, main = model.subgraph(), model.subgraph(), model.main
    adding.output(add_to(adding, handle(adding), adding.input(np.float32, [3])))
    idle.output(idle.op("NEG", [idle.input(np.float32, [3])], FLOAT))
    y = branch(main, main.input(bool, []), [main.input(np.float32, [3])], FLOAT, adding, idle)
    main.output(y, main.op("READ_VARIABLE", [handle(main)], FLOAT))
    assert_runs_match(model, [[np.array(i != 1), row] for i, row in enumerate(ROWS)], backends)


def test_a_loop_changes_a_variable_that_it_is_passed(backends):
    model = model_with_variable()
    main = model.main
    count, x = main.input(np.int32, []), main.input(np.float32, [3])

    def step(body, variable, value):
        return [variable, body.op("SIN", [add_to(body, variable, value)], FLOAT)]

    carried = [(handle(main), Spec("RESOURCE", None, [])), (x, Spec(np.float32, None, [3]))]
    main.output(counted_loop(main, count, carried, step)[1])
    main.output(main.op("READ_VARIABLE", [handle(main)], FLOAT))
    assert_runs_match(model, [[np.array(n, np.int32), ROWS[n]] for n in (2, 0, 3)], backends)


@pytest.mark.parametrize("fed", [True, False], ids=["on an input", "on constants alone"])
def test_an_endless_loop_can_be_cancelled(backends, fed):
    model = Model()
    main, condition, body = model.main, model.subgraph(), model.subgraph()
    condition.input(np.float32, [3])
    condition.output(condition.constant(np.array(True)))
    body.output(body.op("NEG", [body.input(np.float32, [3])], FLOAT))
    table = options("While", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    x = main.input(np.float32, [3]) if fed else main.constant(ROWS[0])
    main.output(main.op("WHILE", [x], FLOAT, table))
    runner = ferrule.load(model.build(), backends=backends).runner()
    assert cancelled_soon(runner, [ROWS[0]] * fed)


def test_a_cancelled_or_failed_run_leaves_the_state_as_it_was(backends):
    model = model_with_variable()
    main = model.main
    count, x, place = (
        main.input(np.int32, []),
        main.input(np.float32, [3]),
        main.input(np.int32, []),
    )
    add_to(main, handle(main), x)

    def step(body, value):
        add_to(body, handle(body), value)
        return [value]

    counted_loop(main, count, [(x, Spec(np.float32, None, [3]))], step)
    total = main.op("READ_VARIABLE", [handle(main)], FLOAT)
    main.output(main.op("GATHER", [total, place], FLOAT))
    runner = ferrule.load(model.build(), backends=backends).runner()
    runner.run([1, ROWS[0], 0])
    assert cancelled_soon(runner, [2**31 - 1, ROWS[1], 0])
    with pytest.raises(ferrule.Error, match="index"):
        runner.run([1, ROWS[1], 3])
    assert_matches(*runner.run([0, ROWS[2], 1]).values(), (ROWS[3] + 2 * ROWS[0] + ROWS[2])[1])


def test_a_variable_tensor_works_inside_a_loop(backends):
    model = Model()
    main = model.main

    def step(body, x):
        weights = [body.constant(array) for array in (ROWS[:3], ROWS[1:] / 3, ROWS[0])]
        state = body.tensor(np.float32, [1, 3], isVariable=True)
        return [
            body.op("RNN", [x, *weights, state], FLOAT, options("RNN", fusedActivationFunction=4))
        ]

    count, x = main.input(np.int32, []), main.input(np.float32, [1, 3])
    main.output(*counted_loop(main, count, [(x, Spec(np.float32, None, [1, 3]))], step))
    network = ferrule.load(model.build(), backends=backends)
    hidden = np.zeros((1, 3))
    for count in (2, 1, 3):
        expected = ROWS[count : count + 1]
        (actual,) = network.run([np.array(count, np.int32), expected]).values()
        for _ in range(count):
            expected = hidden = np.tanh(expected @ ROWS[:3].T + hidden @ (ROWS[1:] / 3).T + ROWS[0])
        assert_matches(actual, expected.astype(np.float32))


def composite(graph, x, decomposition):
    table = options(
        "StableHLOComposite", name="test.silu", decompositionSubgraphIndex=decomposition.index
    )
    table.compositeAttributes = np.zeros(1, np.uint8)
    return graph.op("STABLEHLO_COMPOSITE", [x], Spec(np.float32, None, [3]), table)


def test_a_composite_runs_as_its_decomposition(backends):
    model = Model()
    parts, main = model.subgraph(), model.main
    x = parts.input(np.float32, [3])
    parts.output(parts.op("MUL", [x, parts.op("LOGISTIC", [x], FLOAT)], FLOAT))
    main.output(composite(main, composite(main, main.input(np.float32, [3]), parts), parts))
    assert_runs_match(model, [[ROWS[0]]], backends)


def test_a_subgraph_that_calls_itself_is_refused():
    model = Model()
    main = model.main
    main.output(composite(main, main.input(np.float32, [3]), main))
    with pytest.raises(ferrule.Error, match="nested more than"):
        ferrule.load(model.build())


def test_calls_that_multiply_without_end_are_refused():
    model = Model()
    graphs = [model.main, *(model.subgraph() for _ in range(30))]
    for graph, called in zip(graphs, [*graphs[1:], None], strict=True):
        x = graph.input(np.float32, [3])
        graph.output(composite(graph, composite(graph, x, called), called) if called else x)
    with pytest.raises(ferrule.Error, match="too often"):
        ferrule.load(model.build())


def test_each_signature_has_its_own_graph_and_names(backends):
    model = Model()
    for key, graph, name in (("minus", model.main, "SUB"), ("over", model.subgraph(), "DIV")):
        a, b = graph.input(np.float32, [3]), graph.input(np.float32, [3])
        graph.output(graph.op(name, [a, b], FLOAT))
        model.signature(key, graph, {"right": b, "left": a}, {f"{key}_out": graph.table.outputs[0]})
    feeds = {"left": ROWS[0], "right": ROWS[1]}
    first = ferrule.load(model.build(), backends=backends)
    assert [port[0] for port in first.inputs] == ["left", "right"]
    assert_matches(first.run(feeds)["minus_out"], ROWS[0] - ROWS[1])
    second = ferrule.load(model.build(), backends=backends, options={"signature": "over"})
    assert_matches(second.run(feeds)["over_out"], ROWS[0] / ROWS[1])


def test_stored_shapes_are_only_examples(backends):
    model = Model()
    main = model.main
    x = main.input(np.float32, [-1, 3])
    rows = main.op("SHAPE", [x], INT, options("Shape", outType=2))
    flipped = main.op("REVERSE_V2", [rows, main.constant(np.array([0], np.int32))], INT)
    main.output(main.op("RESHAPE", [x, flipped], Spec(np.float32, None, [1, 1])))
    network = ferrule.load(model.build(), backends=backends)
    for count in (4, 1, 2):
        (actual,) = network.run([ROWS[:count]]).values()
        assert_matches(actual, ROWS[:count].reshape(3, count))
