"""Resource variables that the signatures of one TFLite model share."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as theirs

import ferrule
from ferrule import litert as ours
from tflite_builder import Model, Spec, options
from tflite_samples import RESOURCE, ROWS, add_to, handle

ROW = Spec(np.float32, None, [3])


def initialiser(model, first, computed=False):
    graph = model.subgraph()
    value = graph.op("NEG", [graph.constant(-first)], ROW) if computed else graph.constant(first)
    graph.op("ASSIGN_VARIABLE", [handle(graph), value], [])
    return graph


def store(start):
    """Signatures that set, add to and get one variable. `start` says what gives its first value."""
    model = Model()
    graphs = {"set": model.main, "add": model.subgraph(), "get": model.subgraph()}
    first = None if start == "nothing" else initialiser(model, ROWS[3], start == "computed")
    calls = {
        "nothing": {},
        "one signature": {"set": first},
        "two initialisers": {"set": first, "add": first, "get": initialiser(model, ROWS[2])},
    }.get(start, dict.fromkeys(graphs, first))
    for key, graph in graphs.items():
        if key in calls:
            graph.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=calls[key].index))
        x = graph.input(np.float32, [3])
        if key == "set":
            graph.op("ASSIGN_VARIABLE", [handle(graph), x], [])
            y = graph.op("NEG", [x], ROW)
        elif key == "add":
            y = add_to(graph, handle(graph), x)
        else:
            y = graph.op("MUL", [graph.op("READ_VARIABLE", [handle(graph)], ROW), x], ROW)
        graph.output(y)
        model.signature(key, graph, {"x": x}, {"y": y})
    return model.build()


STARTS = ["constant", "computed", "nothing", "one signature", "two initialisers"]


@pytest.mark.parametrize("start", STARTS)
def test_the_stand_in_shares_them_as_litert_does(start):
    def application(module):
        interpreter = module.Interpreter(model_content=store(start))
        calls = ["set", "get", "add", "add", "reset", "get", "set", "add", "get"]
        for turn, key in enumerate(calls if start in STARTS[2:] else ["get", "add", *calls]):
            if key == "reset":
                interpreter.reset_all_variables()
            else:
                yield interpreter.get_signature_runner(key)(x=ROWS[turn % 3])["y"]

    np.testing.assert_equal(list(application(ours)), list(application(theirs)))


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("start", STARTS[:4])
def test_runners_share_them_when_asked(backends, tmp_path, start, saved):
    source = store(start)
    if saved:
        ferrule.load(source).save(source := tmp_path / "store.frl")
    nets = {
        key: ferrule.load(source, backends, options={"signature": key}) for key in ("set", "get")
    }
    setter = nets["set"].runner()
    setter.run([ROWS[0]])
    getter = nets["get"].runner(variables_of=setter)
    np.testing.assert_equal(getter.run([ROWS[1]])["y"], ROWS[0] * ROWS[1])
    setter.run([ROWS[2]])
    del setter, nets["set"]
    getter.release()
    np.testing.assert_equal(getter.run([ROWS[1]])["y"], ROWS[2] * ROWS[1])

    getter.reset()
    for runner in getter, nets["get"].runner():
        if start == "nothing":
            with pytest.raises(ferrule.Error, match="'total' has no value yet"):
                runner.run([ROWS[1]])
        else:
            np.testing.assert_equal(runner.run([ROWS[1]])["y"], ROWS[3] * ROWS[1])


def test_containers_keep_variables_of_one_name_apart():
    model = Model()
    main = model.main
    start = model.subgraph()
    main.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=start.index))
    for container, first in zip("ab", ROWS, strict=False):
        table = options("VarHandle", container=container, sharedName="v")
        start.op(
            "ASSIGN_VARIABLE",
            [start.op("VAR_HANDLE", [], RESOURCE, table), start.constant(first)],
            [],
        )
        main.output(main.op("READ_VARIABLE", [main.op("VAR_HANDLE", [], RESOURCE, table)], ROW))
    net = ferrule.load(model.build())
    outputs = net.runner(variables_of=net.runner()).run([])
    np.testing.assert_equal(list(outputs.values()), list(ROWS[:2]))


def test_variables_of_other_shapes_are_not_shared():
    model = Model()
    start, main = initialiser(model, ROWS[:2]), model.main
    main.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=start.index))
    main.output(main.op("READ_VARIABLE", [handle(main)], Spec(np.float32)))
    with pytest.raises(ferrule.Error, match=r"'total' is float32 .* in one runner"):
        ferrule.load(model.build()).runner(variables_of=ferrule.load(store("constant")).runner())


def test_a_variable_without_a_first_value_takes_any_shape():
    model = Model()
    setter, getter = model.main, model.subgraph()
    x, unused = setter.input(np.float32, [-1, 3]), getter.input(np.float32, [1])
    setter.op("ASSIGN_VARIABLE", [handle(setter), x], [])
    setter.output(x)
    getter.output(
        y := getter.op("READ_VARIABLE", [handle(getter)], Spec(np.float32, None, [-1, 3]))
    )
    model.signature("set", setter, {"x": x}, {"y": x})
    model.signature("get", getter, {"x": unused}, {"y": y})
    interpreter = ours.Interpreter(model_content=model.build())
    for rows in ROWS[:1], np.tile(ROWS, (50, 1)), ROWS[1:3]:
        interpreter.get_signature_runner("set")(x=rows)
        np.testing.assert_equal(interpreter.get_signature_runner("get")(x=ROWS[0, :1])["y"], rows)
