"""The commands, their usage and their reports."""

import os
import re
import subprocess

import numpy as np
import pytest
from onnx import helper, numpy_helper

from checkout import ROOT
from corpus import PHOTOS, model_path

COMMANDS = ["run", "info", "bench", "explain", "backends"]


@pytest.mark.parametrize(("photo", "label"), PHOTOS.items())
def test_mobilenet_names_the_photo(cli, corpus, photo, label):
    printed = cli(
        "run",
        model_path(corpus, "mobilenet_v2_224_i8.tflite"),
        *("-i", corpus / "inputs" / photo),
        *("--labels", corpus / "labels/imagenet_1001.txt", "--top", 1),
    )
    assert f" {label} (class" in printed.stdout
    assert "resized to 224x224" in printed.stdout
    assert printed.stderr == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(cli, command):
    assert f"ferrule {command} " in cli("--help").stdout.split("Examples:")[1]
    assert f"ferrule {command} " in cli(command, "--help").stdout.split("Examples:")[1]


def test_version(cli):
    name, version = cli("--version").stdout.split()
    assert name == "ferrule"
    assert version.count(".") == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no command"),
        ("rnu model.onnx", "did you mean 'run'"),
        ("run", "needs a model"),
        ("run model.onnx x.npy", "inputs follow -i"),
        ("run model.onnx --lables x", "did you mean '--labels'"),
        ("run model.onnx --label x", "did you mean '--labels'"),
        ("run model.onnx -z", "no flag '-z'"),
        ("info model.onnx --top 3", "info has no flag '--top'"),
        ("run model.onnx --top", "--top needs a value"),
        ("run model.onnx --top 0", "not '0'"),
        ("run model.onnx --json=1", "takes no value"),
        ("run model.onnx --mean 1,2", "or three"),
        ("run model.onnx --std 0", "other than 0"),
        ("run model.onnx -t many", "'many'"),
        ("run model.onnx -O rounding", "KEY=VALUE"),
        ("run model.onnx -O runding=fixed", "'rounding'"),
        ("run model.onnx -O cpu.iza=portable", "cpu.isa"),
        ("run model.onnx -b cpus", "'cpu'"),
        ("info model.onnx -b cpus", "'cpu'"),
        ("backends -b cpus", "'cpu'"),
        ("backends --check cpus", "'cpu'"),
        ("backends --check cpu -O cpu.iza=portable", "cpu.isa"),
        ("backends --check ref --case conv/int9/1", "--case takes"),
        ("backends --cases 3", "go with --check"),
        ("run model.onnx --shape image=2y3", "2y3"),
        ("run model.onnx --shape imagen=2", "image'"),
        ("run model.onnx -i imagen=x.npy", "'image'"),
        ("run model.onnx -i image=a -i image=b", "twice"),
        ("run model.onnx -i a -i b", "1 input, but 2 files"),
        ("run model.onnx --threshold 0.2", "goes with --draw"),
        ("run model.onnx --draw found.JPG", "only PNG"),
        ("compare model.onnx --against y.npy", "use --expected"),
        ("save model.onnx -o saved --shape 2", "takes no --shape"),
        ("bench model.onnx --seconds -1", "above 0"),
    ],
)
def test_wrong_usage(cli, words, message):
    cli.echo("float32", [2], ["image"])
    assert message in cli.error(*words.split(), status=2)


@pytest.mark.parametrize("command", COMMANDS[:4])
def test_a_bad_model_fails_and_is_named(cli, command):
    (cli.folder / "notes.onnx").write_text("just some words, and no model")
    for name in ["missing.onnx", "notes.onnx"]:
        result = cli(command, name, "--json", status=1)
        assert result.stderr.startswith(f"ferrule: {name}: ")
        assert result.stdout == ""


def test_missing_inputs_are_random_seeded_and_announced(cli):
    model = cli.echo("float32", ["batch", 50], ["a", "b"])
    first, printed = cli.output(model)
    assert "random" in printed
    assert first.shape == (1, 50)
    assert len(np.unique(first)) == 50
    assert not np.array_equal(first, np.load(cli.folder / "out/output_1.npy"))
    assert np.array_equal(first, cli.output(model)[0])
    assert not np.array_equal(first, cli.output(model, "--seed", 1)[0])
    assert cli.output(model, "--shape", "a=3x50")[0].shape == (3, 50)
    assert "random" in cli("run", model, "--json").stderr


def test_sizes_that_do_not_fit_lead_to_the_flag(cli):
    pool = helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2])
    model = cli.model([pool], [("x", "float32", [1, 1, "h", "w"])], [("y", "float32", None)])
    assert "--shape" in cli.error("run", model)
    assert cli.json("info", model, "--shape", "1x1x4x6")["outputs"][0]["shape"] == [1, 1, 3, 5]


def test_files_go_to_named_inputs_and_then_in_order(cli):
    model = cli.echo("int32", [1], ["a", "b=c", "d"])
    for name, value in [("one.npy", 1), ("t=2.npy", 2), ("three.npy", 3)]:
        cli.save(name, np.int32([value]))
    cli("run", model, "-i", "t=2.npy", "-i", "b=c=one.npy", "-i", "three.npy", "-o", "a/b c/é")
    written = sorted((cli.folder / "a/b c/é").iterdir())
    assert [path.name for path in written] == [f"output_{i}.npy" for i in range(3)]
    assert [np.load(path).item() for path in written] == [2, 1, 3]


def test_odd_names_and_nan_stay_json_and_stay_text(cli):
    name = 'a"\\\n\x1b[2J é'
    model = cli.echo("float32", [4], [name])
    values = cli.save("x.npy", np.float32([np.nan, 1, np.inf, -2]))
    report = cli.json("run", model, "-i", values)
    output = report["outputs"][0]
    assert report["inputs"][0]["name"] == name
    assert (output["min"], output["max"], output["nan_count"]) == (-2, None, 1)
    assert [entry["index"] for entry in output["top"]] == [2, 1, 3, 0]
    assert cli.json("info", model)["inputs"][0]["name"] == name
    for command in ["run", "info", "explain"]:
        assert "\x1b" not in cli(command, model).stdout
    not_utf8 = os.fsdecode(b"caf\xe9.onnx")
    (cli.folder / model).rename(cli.folder / not_utf8)
    assert cli.json("info", not_utf8)["model"] == "caf\ufffd.onnx"


def dense_model(cli, last="Relu", domain=""):
    weights = numpy_helper.from_array(np.ones((8, 8), np.float32), "w")
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("MatMul", ["a", "w"], ["b"]),
        helper.make_node(last, ["b"], ["y"], domain=domain),
    ]
    shape = ["n", 8]
    return cli.model(nodes, [("x", "float32", shape)], [("y", "float32", shape)], [weights])


def test_info(cli):
    info = cli.json("info", dense_model(cli))
    assert info["format"] == "onnx"
    assert info["inputs"] == [{"name": "x", "dtype": "float32", "shape": [None, 8]}]
    assert info["operators"] == {"MatMul": 2, "Relu": 1}
    assert info["weight_bytes"] == 8 * 8 * 4
    assert (info["unsupported"], info["problem"]) == ([], None)
    assert "'x' float32 [?, 8]" in cli("info", "model.onnx").stdout


def test_info_describes_a_model_that_cannot_run(cli):
    model = dense_model(cli, "Sparkle", "acme")
    assert "Sparkle" in cli.error("run", model)
    info = cli.json("info", model)
    (unsupported,) = info["unsupported"]
    assert "Sparkle" in unsupported["operator"]
    assert "Sparkle" in info["problem"]
    assert "Sparkle (1 unsupported" in cli("info", model).stdout


def test_bench(cli):
    report = cli.json("bench", dense_model(cli), "--runs", 37, "--shape", "5x8")
    times = [report["run_ms"][key] for key in ["min", "median", "p90", "p99", "max"]]
    assert report["runs"] == 37
    assert report["inputs"][0]["shape"] == [5, 8]
    assert times == sorted(times)
    assert min(times[0], report["load_ms"], report["prepare_ms"], report["first_run_ms"]) > 0
    assert report["peak_resident_bytes"] > report["counters"]["arena_bytes"]
    assert "median" in cli("bench", "model.onnx", "--seconds", 0.01).stdout


def test_explain_plans_for_the_given_shape(cli):
    model = dense_model(cli)
    small = cli.json("explain", model, "-b", "ref")["memory"]
    large = cli.json("explain", model, "-b", "ref", "--shape", "x=1000x8")["memory"]
    assert small["arena_bytes"] < 1000 * 8 * 4 <= large["lower_bound_bytes"] <= large["arena_bytes"]
    assert "matmul" in cli("explain", model).stdout


def test_explain_covers_later_stages(cli):
    nodes = [helper.make_node("Reshape", ["x", "s"], ["a"]), helper.make_node("Exp", ["a"], ["y"])]
    model = cli.model(nodes, [("x", "float32", [6]), ("s", "int64", [2])], [("y", "float32", None)])
    layers = cli.json("explain", model, "-i", "s=" + cli.save("s.npy", np.int64([2, 3])))["layers"]
    assert "exp" in [layer.get("function") for layer in layers]


def test_backends_lists_devices_options_and_buffers(cli):
    plugins = ["--plugin", cli.plugin("planted"), "--plugin", cli.plugin("planted_device")]
    words = ["backends", *plugins, "-O", "planted.fault=absent"]
    listed = {entry["name"]: entry for entry in cli.json(*words)["backends"]}
    assert listed["ref"]["usable"]
    assert "isa" in listed["cpu"]["options"]
    assert "no device is plugged in" in listed["planted"]["problem"]
    assert listed["planted_device"]["buffer_kinds"][0]["imports"] == ["fd"]
    printed = cli(*words).stdout
    assert all(text in printed for text in ["cpu.isa", "no device is plugged", "planted_memory"])
    assert [entry["name"] for entry in cli.json("backends", "-b", "CpuRef")["backends"]] == ["ref"]


def test_library_warnings_are_shown(cli):
    words = ["--plugin", cli.plugin("planted"), "-b", "planted,ref", "-O", "planted.fault=warns"]
    assert "the device is hot" in cli("run", dense_model(cli), *words).stderr


def test_the_installed_command_finds_its_library(cli):
    prefix = cli.folder / "first"
    install = ["cmake", "--install", cli.build_dir, "--prefix", prefix]
    subprocess.run(install, check=True, capture_output=True)
    cli.program = prefix.rename(cli.folder / "moved") / "bin/ferrule"
    assert "ref" in cli("backends").stdout


def keys_of(value):
    if isinstance(value, dict):
        own = {key: each for key, each in value.items() if key not in ("operators", "counters")}
        return set(value) | keys_of(list(own.values()))
    return set().union(*map(keys_of, value)) if isinstance(value, list) else set()


def test_the_manual_has_every_key(cli):
    manual = (ROOT / "docs/cli.md").read_text().split("\n## JSON\n")[1]
    model = dense_model(cli)
    reports = [
        cli.json("run", model),
        cli.json("info", model),
        cli.json("bench", model, "--runs", 1),
        cli.json("save", model, "-o", "saved"),
        cli.json("backends", "-b", "planted_device", "--plugin", cli.plugin("planted_device")),
        cli.json("backends", "--check", "ref", "--case", "copy/float32/0"),
    ]
    assert keys_of(reports) <= set(re.findall(r"`(\w+)`", manual))


def test_the_man_page_has_every_command_and_flag(cli):
    page = (ROOT / "cli/ferrule.1").read_text().replace("\\-", "-")
    listed = cli("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = re.findall(r"^  ([a-z-]+)", listed, re.MULTILINE)
    assert re.findall(r"^\.SS (.*)", page, re.MULTILINE) == commands
    helps = [cli(name, "--help").stdout for name in commands if name != "execute-network"]
    flags = set(re.findall(r"^  (?:-\w,|   ) (--[a-z-]+)", "".join(helps), re.MULTILINE))
    assert set(re.findall(r"--[a-z-]+", page)) == flags
