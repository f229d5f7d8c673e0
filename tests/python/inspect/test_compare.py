"""`ferrule compare`, mostly against tests/check_plugins/faulty.c."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import corpus as published
import ferrule

RANDOM = np.random.default_rng(0)
SHAPE = [1, 4, 6, 5]


def _constant(name, values):
    return numpy_helper.from_array(np.float32(values), name)


@pytest.fixture
def model(cli):
    """Channels first, so that the plan's tensors are not the model's."""
    nodes = [
        helper.make_node("Conv", ["x", "w1"], ["a"], "first", pads=[1] * 4),
        helper.make_node("Relu", ["a"], ["b"], "relu"),
        helper.make_node("MaxPool", ["b"], ["c"], "pool", kernel_shape=[2, 2]),
        helper.make_node("Conv", ["c", "w2"], ["d"], "second"),
        helper.make_node("Tanh", ["d"], ["e"], "squash"),
        helper.make_node("Softmax", ["e"], ["y"], "last", axis=1),
    ]
    weights = [
        _constant("w1", RANDOM.normal(0, 0.2, (8, 4, 3, 3))),
        _constant("w2", RANDOM.normal(0, 0.2, (8, 8, 1, 1))),
    ]
    return cli.model(nodes, [("x", np.float32, SHAPE)], [("y", np.float32, None)], weights)


def faulty(cli, layer, when="alone"):
    options = ["-O", f"faulty.layer={layer}", "-O", f"faulty.when={when}"]
    return ["--plugin", cli.plugin("faulty"), "-b", "faulty", *options]


def chain_of(row):
    return [layer["name"] for layer in row["chain"]]


@pytest.mark.parametrize("other", [["--against", "ref"], ["--against", "ref", "--unoptimised"]])
def test_with_no_fault_they_agree(cli, model, other):
    report = cli.json("compare", model, *other)
    assert (report["differs"], report["first"], report["first_nan"]) == (False, None, None)
    named = [name for row in report["layers"] for name in chain_of(row)]
    assert named == ["first", "relu", "pool", "second", "squash", "last"]


def test_a_layers_own_error_is_told_from_what_it_inherited(cli, model):
    report = cli.json("compare", model, *faulty(cli, "pool"), "--against", "ref", status=3)
    assert report["first"]["layer"] == {"index": 2, "name": "pool", "operator": "MaxPool"}
    assert (report["first"]["differing"], report["first"]["backend"]) == (8, "faulty")
    assert report["first"]["largest_difference"] == pytest.approx(1)
    later = report["layers"][report["layers"].index(report["first"]) + 1 :]
    assert later
    assert all(row["own_error"] < 1e-5 < 1e-3 < row["error"] for row in later)
    assert report["outputs"][0]["departs"]
    cli("compare", model, *faulty(cli, "pool"), "--against", "ref", "--tolerance", 1)


def test_a_fault_of_a_fusion_names_the_chain_and_its_case_shows_it(cli, model):
    flags = [*faulty(cli, "squash", "fused"), "--against", "ref"]
    printed = cli("compare", model, *flags, "--save-case", "case", status=3).stdout
    assert "chain of 2 layers" in printed
    (row,) = cli.json("compare", "case", *flags, status=3)["layers"]
    assert (chain_of(row), row["departs"]) == (["second", "squash"], True)
    # Asking for the tensor between them ends the fusion, and would have hidden its fault.
    cli("compare", model, *flags, "-O", "output.d=1")


def test_a_pass_that_changes_results_shows_against_the_unoptimised_graph(cli):
    nodes = [
        helper.make_node("Add", ["x", "three"], ["a"], "shift"),
        helper.make_node("Clip", ["a", "zero", "six"], ["b"], "clip"),
        helper.make_node("Mul", ["b", "sixth"], ["c"], "scale"),
        helper.make_node("Mul", ["c", "x"], ["y"], "gate"),
    ]
    constants = {"three": 3, "zero": 0, "six": 6, "sixth": 0.1666675}
    ports = [("x", np.float32, [50])], [("y", np.float32, [50])]
    model = cli.model(nodes, *ports, [_constant(*each) for each in constants.items()])
    flags = ["-b", "ref", "--against", "ref", "--tolerance", 1e-6]
    cli("compare", model, *flags)
    report = cli.json("compare", model, *flags, "--unoptimised", status=3)
    assert chain_of(report["first"]) == ["shift", "clip", "scale", "gate"]


def test_a_fault_that_goes_when_looked_at_is_reported(cli, model):
    flags = [*faulty(cli, "pool", "segment"), "--against", "ref"]
    assert "one at a time" in cli("compare", model, *flags, status=3).stdout


def test_the_first_infinity_and_nan(cli):
    nodes = [
        helper.make_node("Log", ["x"], ["a"], "log"),
        helper.make_node("ReduceMin", ["a"], ["b"], "least"),
        helper.make_node("Sub", ["a", "b"], ["y"], "less"),
    ]
    model = cli.model(nodes, [("x", np.float32, [3])], [("y", np.float32, [3])])
    flags = ["-b", "ref", "--against", "cpu", "-i"]
    report = cli.json("compare", model, *flags, cli.save("x.npy", np.float32([1, 0, 2])))
    assert report["first_infinity"]["layer"]["name"] == "log"
    assert report["first_nan"]["layer"]["name"] == "less"
    printed = cli("compare", model, *flags, cli.save("x.npy", np.float32([1, np.nan, 2]))).stdout
    assert "first in input 'x'" in printed


def test_against_saved_outputs(cli, model):
    values, _ = cli.output(model, "-b", "ref")
    cli("compare", model, "--expected", "out")
    cli.save("wide.npy", values.astype(np.float64) * 1.01)
    (output,) = cli.json("compare", model, "--expected", "y=wide.npy", status=3)["outputs"]
    assert output["error"] == pytest.approx(0.01 / 1.01, 1e-3)
    cli.save("flat.npy", values.ravel())
    printed = cli("compare", model, "--expected", "flat.npy", status=3).stdout
    assert f"shapes differ: {'x'.join(map(str, values.shape))}, not {values.size}\n" in printed
    cli.save("whole.npy", values.astype(np.int8))
    assert "'y' is float32" in cli.error("compare", model, "--expected", "whole.npy")
    assert "--against" in cli.error("compare", model, status=2)


def test_expected_integers_do_not_wrap(cli):
    words = ["compare", cli.echo(np.int8, [1]), "-i", cli.save("x.npy", np.int8([-56]))]
    cli(*words, "--expected", cli.save("y.npy", np.int64([-56])))
    message = cli.error(*words, "--expected", cli.save("y.npy", np.uint8([200])))
    assert "'x_out' is int8, but a value for it is 200" in message


def test_against_saved_inner_tensors(cli, model):
    cli("run", model, "-b", "ref", "--dump", "trusted")
    cli("compare", model, "--expected", "trusted")
    report = cli.json("compare", model, *faulty(cli, "second"), "--expected", "trusted", status=3)
    assert [chain_of(row) for row in report["layers"] if row["departs"]] == [["second"]]


def test_the_other_sides_options_may_differ(cli, corpus):
    model = published.model_path(corpus, "kws_dscnn_i8.tflite")
    cli("compare", model, "-O", "rounding=fixed", "--against", "ref")
    rounded = ["compare", model, "--against-option", "rounding=fixed"]
    cli(*rounded, status=3)
    # The roundings are a step apart in one layer. In one of cpu's chains those steps add up.
    assert cli.json(*rounded, "-O", "optimise=0", status=3)["first"]["largest_difference"] == 1


def test_a_fault_in_one_convolution_of_mobilenet(cli, corpus):
    model = published.model_path(corpus, "mobilenet_v2_224_u8.tflite")
    victim = "MobilenetV2/expanded_conv_9/depthwise/Relu6"
    picture = ["-i", corpus / "inputs/macaw.jpg"]
    cli("compare", model, *picture, *faulty(cli, "none"), "--against", "cpu")
    flags = [*faulty(cli, victim), "--against", "cpu"]
    report = cli.json("compare", model, *picture, *flags, "--save-case", "case", status=3)
    assert [chain_of(row) for row in report["layers"] if row["departs"]] == [[victim]]

    assert cli.json("info", "case")["operators"] == {"DEPTHWISE_CONV_2D": 1}
    assert (cli.folder / "case").stat().st_size < 100_000
    spoilt, _ = cli.output("case", *faulty(cli, victim))
    right, _ = cli.output("case", "-b", "ref")
    assert (spoilt != right).sum() == report["first"]["differing"] == right.shape[-1]


@pytest.mark.full
@pytest.mark.parametrize("name", published.MODELS)
def test_published_models_agree_with_their_unoptimised_graphs(cli, corpus, name):
    flags = []
    for index, values in enumerate(published.inputs(corpus, name)):
        flags += ["-i", cli.save(f"{index}.npy", values)]
    cli("compare", published.model_path(corpus, name), *flags, "--against", "ref", "--unoptimised")


def test_a_loop_is_one_layer(cli):
    def port(name, kind, shape):
        return helper.make_tensor_value_info(name, kind, shape)

    body = helper.make_graph(
        [helper.make_node("Tanh", ["v"], ["w"], "inner")],
        "body",
        [port("i", 7, []), port("c", 9, []), port("v", 1, [3])],
        [port("c", 9, []), port("w", 1, [3])],
    )
    nodes = [
        helper.make_node("Exp", ["x"], ["a"], "before"),
        helper.make_node("Loop", ["n", "", "a"], ["b"], "loop", body=body),
        helper.make_node("Sqrt", ["b"], ["y"], "after"),
    ]
    ports = [("x", np.float32, [3])], [("y", np.float32, [3])]
    model = cli.model(nodes, *ports, [numpy_helper.from_array(np.int64(4), "n")])
    cli("compare", model, "--against", "ref", "--unoptimised")
    flags = [*faulty(cli, "inner"), "-b", "faulty,ref", "--against", "ref"]
    report = cli.json("compare", model, *flags, "--save-case", "case", status=3)
    assert [chain_of(row) for row in report["layers"] if row["departs"]] == [["loop"]]
    cli("compare", "case", *flags, status=3)
    steps = cli.json("profile", model, "--runs", 1)["layers"]
    assert [step["calls"] for step in steps if step["name"] == "inner"] == [4]


NO_DRIVER = ["-O", "opencl.library=libAbsent.so"]


@pytest.mark.parametrize(
    "words",
    [
        "compare -b opencl,cpu --against cpu,ref",
        "compare -b cpu --against opencl,ref",
        "compare -b opencl,cpu --expected out",
        "bench -b opencl,cpu",
        "profile -b opencl,cpu",
    ],
)
def test_nothing_is_reported_for_a_backend_that_is_unusable(cli, model, words):
    cli("run", model, "-o", "out")
    result = cli(*words.split(), model, *NO_DRIVER, "--json", status=1)
    assert "backend 'opencl' is unusable here" in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    "words",
    [
        "compare -b npu,cpu --against ref",
        "compare --against npu,ref",
        "bench -b npu,cpu",
        "profile -b npu,cpu",
    ],
)
def test_nothing_is_reported_for_a_backend_that_ran_no_layer(cli, words):
    ports = [[(name, np.float32, [4])] for name in "xy"]
    model = cli.model([helper.make_node("Sin", ["x"], ["y"])], *ports)
    result = cli(*words.split(), model, "--plugin", cli.plugin("npu"), status=1)
    assert "backend 'npu' ran no layer" in result.stderr


def test_a_check_of_an_unusable_backend_fails(cli):
    assert "cannot be checked here" in cli.error("backends", "--check", "opencl", *NO_DRIVER)


def test_python_vouches_only_for_backends_that_ran(cli, model):
    inputs, options = [np.zeros(SHAPE, np.float32)], {"opencl.library": "libAbsent.so"}
    without = ferrule.load(cli.folder / model, backends=["opencl", "cpu"], options=options)
    for report in (
        lambda: without.compare(inputs, ["ref"]),
        lambda: without.profile(inputs),
        lambda: ferrule.load(cli.folder / model).compare(inputs, ["opencl", "ref"], options),
    ):
        with pytest.raises(ferrule.Error, match="backend 'opencl' is unusable here"):
            report()
