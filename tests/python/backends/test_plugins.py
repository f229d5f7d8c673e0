"""Backends as plug-ins: the tests' accelerator, the skeleton, and those that must not load."""

import logging
import shutil
import subprocess

import numpy as np
import pytest

import ferrule
import graphs
from checkout import DIGITS, ROOT
from corpus import inputs, model_path, relative_error
from graphs import Graph

MOBILENET = "mobilenet_v2_224_i8.tflite"


@pytest.fixture
def plugins(build_dir):
    return build_dir / "tests/plugins"


def run(corpus, model, backends, **options):
    net = ferrule.load(model_path(corpus, model), backends=backends, options=options)
    return net, list(net.run(inputs(corpus, model)).values())


def assert_same_bits(outputs, expected):
    assert [each.tobytes() for each in outputs] == [each.tobytes() for each in expected]


@pytest.mark.parametrize(
    ("model", "rounding"),
    [
        (MOBILENET, "float"),
        pytest.param(MOBILENET, "fixed", marks=pytest.mark.full),
        pytest.param("mobilenet_v2_224_u8.tflite", "fixed", marks=pytest.mark.full),
        pytest.param("ssd_mobilenet_v1_u8.tflite", "float", marks=pytest.mark.full),
        ("ssd_mobilenet_v1_u8.tflite", "fixed"),
    ],
)
def test_a_model_split_with_cpu_gives_the_bits_of_ref(corpus, plugins, model, rounding):
    net, outputs = run(corpus, model, ["npu", "cpu"], plugins=plugins, rounding=rounding)
    assert_same_bits(outputs, run(corpus, model, ["ref"], rounding=rounding)[1])

    plan = net.explain()
    assert {edge["strategy"] for edge in plan["edges"]} == {"direct", "import", "copy"}
    assert net.counters()["npu.layers"] > 30
    assert any(layer["members"] for layer in plan["layers"] if layer["backend"] == "npu")
    tensors = {tensor["id"]: tensor for tensor in plan["tensors"]}
    for edge in plan["edges"]:
        tensor = tensors[edge["tensor"]]
        if "npu" in (edge["from"], edge["to"]):
            assert (edge["strategy"] == "import") == (tensor["shape"][-1] % 32 == 0)
    for layer in plan["layers"]:
        if layer["backend"] == "cpu" and layer["op"] != "copy":
            assert [refusal["backend"] for refusal in layer["refusals"]] == ["npu"]


@pytest.mark.parametrize("call", ["rewrite", "create"])
def test_a_part_that_fails_late_falls_back(corpus, plugins, caplog, call):
    options = {"plugins": plugins / "npu.so", "npu.fail": call, "npu.fail_on": "expanded_conv_5/"}
    with caplog.at_level(logging.WARNING, "ferrule"):
        net, outputs = run(corpus, MOBILENET, ["npu", "cpu"], **options)
    assert_same_bits(outputs, run(corpus, MOBILENET, ["cpu"])[1])
    assert f"planted fault in {call}" in caplog.text

    layers = net.explain()["layers"]
    failed = [x for x in layers if any("it failed" in each["reason"] for each in x["refusals"])]
    assert {layer["backend"] for layer in failed} == {"cpu"}
    assert 0 < len(failed) < 10
    assert net.counters()["npu.layers"] > 30


def test_a_cache_from_a_build_machine_leaves_nothing_to_compile(corpus, plugins, tmp_path, caplog):
    def start(folder, **options):
        caplog.clear()
        options |= {"plugins": folder / "npu.so", "cache_dir": folder / "cache"}
        with caplog.at_level(logging.DEBUG, "ferrule"):
            net = ferrule.load(folder / MOBILENET, ["npu", "cpu"], options=options)
        return net, caplog.text.count("npu: compiling")

    builder = tmp_path / "builder"
    builder.mkdir()
    for file in model_path(corpus, MOBILENET), plugins / "npu.so":
        shutil.copy(file, builder)
    assert start(builder, threads=4)[1] > 10
    device = shutil.copytree(builder, tmp_path / "device")
    net, compilations = start(device, threads=1)
    assert compilations == 0
    outputs = net.run(inputs(corpus, MOBILENET)).values()
    assert_same_bits(outputs, run(corpus, MOBILENET, ["cpu"])[1])
    (file,) = (device / "cache").iterdir()
    assert file.read_bytes() == (builder / "cache" / file.name).read_bytes()


def test_a_strict_list_names_every_refused_layer(corpus, plugins):
    with pytest.raises(ferrule.Error) as caught:
        run(corpus, MOBILENET, ["npu"], plugins=plugins)
    assert caught.value.code == "unsupported"
    assert str(caught.value).count("(DEPTHWISE_CONV_2D): npu: it has no grouped") == 17


@pytest.mark.parametrize("backend_list", [["ref"], ["npu", "ref"], ["npu", "cpu", "ref"]])
def test_half_precision_converts_only_at_the_borders(corpus, plugins, backend_list):
    model = "mobilenet_v1_025_224_f32.tflite"
    net, (output,) = run(corpus, model, backend_list, plugins=plugins, precision="fp16")
    assert output.dtype == np.float32
    assert 1e-5 < relative_error(output, run(corpus, model, ["cpu"])[1][0]) < 0.05

    plan = net.explain()
    types = {tensor["id"]: tensor["dtype"] for tensor in plan["tensors"]}
    for layer in plan["layers"]:
        if layer["backend"] in ("npu", "ref") and layer["op"] != "cast":
            assert types[layer["outputs"][0]] == "float16"
    casts = sum(layer["op"] == "cast" for layer in plan["layers"])
    assert casts == 2 or "cpu" in backend_list


def test_half_precision_keeps_long_sums(backends):
    values = np.full((1, 64, 64, 1), 20, np.float32)
    options = {"backends": ",".join(backends), "precision": "fp16"}
    assert graphs.run_layer("reduce", values, function="mean", options=options) == 20
    assert graphs.run_layer("pool", values, function="mean", options=options) == 20


def test_a_fused_layer_follows_an_input_that_a_later_backend_rebuilds():
    values = np.linspace(0, 0.8, 48, dtype=np.float32).reshape(2, 4, 3, 2)
    graph = Graph()
    places = np.broadcast_to(np.int64([1, 0]), values.shape).copy()
    operands = graph.input(values), places, graph.input(3 * values)
    x = graph.layer("scatter_elements", *operands, axis=3, function="sub")  # only on ref
    y = graph.layer(
        "binary", graph.layer("matmul", x, x, transpose_b=1), np.float32(6), function="div"
    )
    runner = graph.finish(y).runner("cpu,ref", precision="fp16")
    exact = values - 3 * values[..., ::-1]
    assert relative_error(runner.run()[0], exact @ exact.swapaxes(2, 3) / 6) < 0.01
    assert [layer["backend"] for layer in runner.explain()["layers"] if layer["op"] != "cast"] == [
        "ref",
        "cpu",
    ]


def custom_graph(values, name):
    graph = Graph()
    x = graph.layer("unary", graph.input(values, shape=[-1, 3]), function="neg")
    return graph.finish(graph.layer("unary", graph.layer("custom", x, name=name), function="abs"))


def test_a_plugin_claims_an_operator_that_ferrule_does_not_know(plugins):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    runner = custom_graph(values, "Twice").runner("npu,cpu,ref", plugins=plugins)
    assert np.array_equal(runner.run()[0], 2 * values)
    assert np.array_equal(runner.run([values[:1]])[0], 2 * values[:1])
    with pytest.raises(graphs.Error, match="knows the operator 'Twice'"):
        custom_graph(values, "Twice").runner("cpu,ref", plugins=plugins)
    with pytest.raises(graphs.Error, match="Thrice") as caught:
        custom_graph(values, "Thrice").runner("npu,cpu,ref", plugins=plugins).run()
    assert caught.value.code == "unsupported"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("missing.so", "No such file"),
        ("newer_abi.so", "built for ABI version 3, but this is Ferrule"),
        ("declines.so", "does not work with ABI version 2"),
        ("no_entry.so", "exports no frl_plugin_backend"),
        ("no_create.so", "needs a name, `supports` and `create`"),
    ],
)
def test_an_unfit_plugin_is_named_with_the_cause(plugins, name, words):
    with pytest.raises(ferrule.Error, match=f"plug-in .*{name}: .*{words}"):
        ferrule.load(DIGITS, options={"plugins": plugins / "unfit" / name})


def test_a_folder_may_hold_other_libraries_but_not_broken_ones(plugins, tmp_path):
    shutil.copy(plugins / "skeleton.so", tmp_path)
    shutil.copy(plugins / "unfit/no_entry.so", tmp_path)
    arguments = DIGITS, ["skeleton", "ref"], 1, {"plugins": tmp_path}
    assert list(ferrule.load(*arguments).backends) == ["skeleton", "ref"]
    (tmp_path / "text.so").write_text("not a library")
    with pytest.raises(ferrule.Error, match=r"text\.so: it cannot be loaded"):
        ferrule.load(*arguments)


def test_the_skeleton_builds_outside_the_tree_and_runs_a_model(build_dir, tmp_path):
    prefix = tmp_path / "prefix"
    subprocess.run(["cmake", "--install", build_dir, "--prefix", prefix], check=True)
    folder = shutil.copytree(ROOT / "examples/skeleton", tmp_path / "skeleton")
    flags = "CFLAGS=-O2 -Wall -Wextra -Werror"
    subprocess.run(["make", "-C", folder, f"PREFIX={prefix}", flags], check=True)

    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(2, 3, 4, 5)), rng.normal(size=(5, 1, 1, 5))
    for fuse, kernels in [(1, ["conv_add"]), (0, ["single", "single"])]:
        graph = Graph()
        x = graph.input(np.float32(values))
        y = graph.layer("conv", x, np.float32(weights), min=0)
        y = graph.layer("unary", graph.layer("binary", x, y, function="add"), function="tanh")
        options = {"plugins": folder / "skeleton.so", "skeleton.fuse": fuse}
        runner = graph.finish(y).runner("skeleton,cpu", **options)
        expected = np.tanh(values + np.maximum(values @ weights[:, 0, 0].T, 0))
        assert relative_error(runner.run()[0], expected) < 1e-5
        layers = runner.explain()["layers"]
        assert [layer["kernel"] for layer in layers if layer["backend"] == "skeleton"] == kernels
