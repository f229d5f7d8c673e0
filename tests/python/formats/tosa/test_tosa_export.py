"""Exporting to TOSA from the command line, Python and C, and what the backend adds to that."""

import threading
import zlib

import numpy as np
import pytest
from onnx import helper

import ferrule
import graphs
import tosa_oracle
from tflite_builder import Scale, Spec, Value, single
from tflite_cases import Draw
from tflite_checks import as_pairs
from tflite_operators import GENERATORS
from tosa_oracle import assert_same

FLOATS = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


def chain(cli, operators, shape=(2, 3)):
    """An ONNX model of operators with one input each."""
    names = [f"t{index}" for index in range(len(operators) + 1)]
    nodes = [
        helper.make_node(
            operator, [x], [y], f"{operator}_node", domain="acme" * (operator == "Blur")
        )
        for operator, x, y in zip(operators, names, names[1:], strict=False)
    ]
    return cli.model(nodes, [("t0", "float32", shape)], [(names[-1], "float32", shape)])


def exported(model, folder):
    """A built model, through the C function."""
    path = folder / "built.tosa"
    graphs.check(graphs.library().frl_model_export_tosa(model.handle, None, bytes(path)))
    return path


def test_the_command_writes_a_file_that_every_command_opens(cli):
    assert cli.json("export", chain(cli, ["Tanh", "Softplus"]), "-o", "m.tosa")["file"] == "m.tosa"
    values, _ = cli.output("m.tosa", "-i", cli.save("x.npy", FLOATS), "-b", "tosa")
    np.testing.assert_allclose(values, np.log1p(np.exp(np.tanh(FLOATS))), rtol=1e-5)
    assert cli.json("info", "m.tosa")["format"] == "tosa"
    assert "Tanh_node" in cli("explain", "m.tosa").stdout
    assert "-o FILE.tosa" in cli.error("export", "m.tosa", status=2)
    assert "nowhere/m.tosa" in cli.error("export", "m.tosa", "-o", "nowhere/m.tosa")


def test_every_layer_that_cannot_be_lowered_is_listed_and_nothing_is_written(cli):
    model = chain(cli, ["Atan", "Relu", "Cosh", "Blur"])
    (cli.folder / "old.tosa").write_text("as it was")
    for target in ("new.tosa", "old.tosa"):
        message = cli.error("export", model, "-o", target)
        assert "3 layers are unsupported" in message
        assert "'Atan_node' (Atan): tosa: TOSA has no atan of float32" in message
        assert "Cosh_node" in message and "Blur_node" in message and "Relu_node" not in message
    assert sorted(path.name for path in cli.folder.iterdir()) == ["model.onnx", "old.tosa"]
    assert (cli.folder / "old.tosa").read_text() == "as it was"


def test_an_open_batch_is_one_and_other_open_sizes_must_be_given(cli):
    told = cli("export", chain(cli, ["Exp"], ["n", 3]), "-o", "m.tosa").stderr
    assert "taken as 1x3" in told
    assert ferrule.load(cli.folder / "m.tosa").inputs[0].shape == (1, 3)
    model = chain(cli, ["Exp"], ["n", "m"])
    assert "--shape" in cli.error("export", model, "-o", "m.tosa")
    contents = (cli.folder / model).read_bytes()
    ferrule.export_tosa(contents, cli.folder / "m.tosa", {"shape.t0": (4, 5)})
    assert ferrule.load(cli.folder / "m.tosa").inputs[0].shape == (4, 5)


def test_outputs_may_be_inputs_constants_or_each_other(tmp_path):
    graph = graphs.Graph()
    x = graph.input(np.arange(250, 256, dtype=np.uint8))
    best = graph.layer("arg_reduce", x, function="arg_max")
    path = exported(graph.finish(x, x, graph.constant(FLOATS), best, best), tmp_path)
    outputs = ferrule.load(path).run(graph.values)
    assert list(outputs) == ["y0", "y1", "y2", "y3", "y4"]
    assert [values.dtype for values in outputs.values()] == ["u1", "u1", "f4", "i4", "i4"]
    assert_same(outputs.values(), [*2 * graph.values, FLOATS, np.int32(5), np.int32(5)])


def accumulator(folder):
    graph, library = graphs.Graph(), graphs.library()
    state = library.frl_graph_add_state(graph.handle, b"total", graph.constant(FLOATS).handle)
    total = graph.layer("binary", graphs.Tensor(state), graph.input(FLOATS), function="add")
    library.frl_graph_update_state(graph.handle, state, total.handle)
    return exported(graph.finish(total), folder)


def test_state_becomes_a_variable(tmp_path):
    network = ferrule.load(accumulator(tmp_path))
    for times in (2, 3, 4):
        np.testing.assert_allclose(network.run([FLOATS])["y0"], times * FLOATS, rtol=1e-6)


@pytest.mark.arm_tools
def test_the_reference_model_takes_that_variable(tmp_path):
    results = tosa_oracle.reference_results(tmp_path, {accumulator(tmp_path).stem: [FLOATS]})
    assert_same(results["built"], [2 * FLOATS])


@pytest.mark.parametrize("ties_away", [0, 1])
@pytest.mark.parametrize("scale", [0.1, 1 / 3, 0.5, 7e-4])
def test_quantising_is_exact_on_both_sides_of_every_tie(scale, ties_away):
    scale = np.float32(scale)
    ties = (np.arange(-140, 140, dtype=np.float32) + np.float32(0.5)) * scale
    x = np.concatenate([(ties.view(np.int32) + step).view(np.float32) for step in range(-2, 3)])
    steps = (x / scale).astype(np.float64)
    whole = np.trunc(steps + np.copysign(0.5, steps)) if ties_away else np.rint(steps)
    encoding = {"dtype": np.int8, "scale": scale, "zero_point": 3, "ties_away": ties_away}
    result = graphs.run_layer("quantise", x, options={"backends": "tosa"}, **encoding)
    np.testing.assert_array_equal(result, np.clip(whole + 3, -128, 127))


def test_a_part_works_in_the_arena_and_shows_its_operators(cli):
    network = ferrule.load(cli.folder / chain(cli, ["Tanh", "Exp", "Softmax"], (64, 256)), ["tosa"])
    events = network.time_steps([np.ones((64, 256), np.float32)])
    assert [event.name for event in events if not event.nested] == ["tosa graph"]
    assert {"TANH", "EXP", "REDUCE_SUM"} <= {event.name for event in events if event.nested}
    counters = network.counters()
    assert counters["arena_bytes"] >= 64 * 256 * 4 and counters["copied_bytes"] == 0


def test_a_part_can_be_cancelled_and_then_runs_again(cli):
    x = np.zeros((256, 256), np.float32)
    runner = ferrule.load(cli.folder / chain(cli, ["Cos"] * 30, x.shape), ["tosa"]).runner()
    expected = runner.run([x])["t30"]
    threading.Timer(0.005, runner.cancel).start()
    with pytest.raises(ferrule.Error, match="cancelled"):
        while True:
            np.testing.assert_array_equal(runner.run([x])["t30"], expected)
    np.testing.assert_array_equal(runner.run([x])["t30"], expected)


@pytest.mark.arm_tools
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 2, 3))])
def test_the_reference_model_agrees_on_each_tflite_operator_that_exports(tmp_path, seed):
    inputs, expected, steps = {}, {}, {}
    for name, generators in GENERATORS.items():
        for index, (kind, generator) in enumerate(generators):
            case = generator(name, Draw(kind, [zlib.crc32(name.encode()), index, seed]))
            model, given = single(name, case.operands, case.outputs, case.table, case.intermediates)
            label = f"{name}_{index}"
            try:
                ferrule.export_tosa(model, tmp_path / f"{label}.tosa")
            except ferrule.Error as error:
                assert error.code in ("unsupported", "input"), label
                continue
            inputs[label] = [as_pairs(x) for x in given]
            network = ferrule.load(model, ["ref"], threads=1, options={"rounding": "fixed"})
            expected[label] = network.run(inputs[label]).values()
            if name == "TFLite_Detection_PostProcess":  # the export ends before it
                expected[label] = inputs[label][:2]
            # Integers that are made from the results of float layers are not promised their bits.
            layers = {layer["op"] for layer in network.explain()["layers"]}
            steps[label] = int({"dequantise", "quantise"} <= layers)
    print(f"\n{len(inputs)} of {sum(map(len, GENERATORS.values()))} export")
    assert len(inputs) > 300
    wrong = {}
    for label, results in tosa_oracle.reference_results(tmp_path, inputs).items():
        try:
            assert results is not None, "it is illegal or unpredictable"
            assert_same(results, expected[label], steps[label])
        except AssertionError as error:
            wrong[label] = str(error)[:200]
    assert wrong == {}


@pytest.mark.arm_tools
@pytest.mark.parametrize("bits", [0, 12, 16, 20, 29, 33])
def test_a_product_with_a_huge_factor_saturates(tmp_path, bits):
    a, b = np.int8([0, 1, -1, 3, 127, -128]), np.int8([5, 1, 1, -2, 127, 127])
    operands = [Value(a, Scale(1.0)), Value(b, Scale(1.0))]
    model, given = single("MUL", operands, Spec(np.int8, Scale(2.0**-bits, 3)))
    ferrule.export_tosa(model, tmp_path / "model.tosa")
    expected = [np.int8(np.clip(a * 2.0**bits * np.float64(b) + 3, -128, 127))]
    assert_same(ferrule.load(tmp_path / "model.tosa").run(given).values(), expected)
    assert_same(tosa_oracle.reference_results(tmp_path, {"model": given})["model"], expected)
