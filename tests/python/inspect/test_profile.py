"""`ferrule profile`, its trace, and the progress of `ferrule bench`."""

import json
import os
import subprocess

import numpy as np
import pytest
from onnx import helper, numpy_helper

import ferrule


def _ones(name, *shape):
    return numpy_helper.from_array(np.ones(shape, np.float32), name)


@pytest.mark.parametrize(
    ("operator", "settings", "x", "weights", "macs", "result"),
    [
        ("Conv", {"group": 2}, (1, 4, 7, 7), (6, 2, 3, 3), 5 * 5 * 6 * 2 * 9, 150),
        ("ConvTranspose", {"strides": [2, 2]}, (1, 4, 3, 3), (4, 5, 2, 2), 9 * 4 * 5 * 4, 180),
        ("MatMul", {}, (2, 3, 7), (7, 5), 2 * 3 * 7 * 5, 30),
        ("Gemm", {"transA": 1}, (7, 3), (7, 5), 3 * 7 * 5, 15),
    ],
)
def test_work_is_counted_by_the_formula(cli, operator, settings, x, weights, macs, result):
    node = helper.make_node(operator, ["x", "w"], ["y"], "product", **settings)
    ports = [("x", np.float32, x)], [("y", np.float32, None)]
    net = ferrule.load(cli.folder / cli.model([node], *ports, [_ones("w", *weights)]), ["ref"])
    layers = net.profile([np.ones(x, np.float32)], 1, ceilings=False).layers
    (layer,) = [layer for layer in layers if layer["macs"]]
    assert (layer["name"], layer["macs"]) == ("product", macs)
    assert layer["bytes"] == 4 * (np.prod(x) + np.prod(weights) + result)
    assert layer["ceiling_share"] is None


def test_the_report_and_the_trace_cover_every_step(cli, corpus):
    model = corpus / "models/kws_dscnn_i8.tflite"
    flags = ["--plugin", cli.plugin("npu"), "-b", "npu,cpu", "-t", 2]
    report = cli.json("profile", model, *flags, "--runs", 3, "--trace", "trace.json")
    plan = [
        each for each in cli.json("explain", model, *flags)["layers"] if each["step"] is not None
    ]
    keys = "step", "backend", "kernel", "origins"
    assert [[layer[key] for key in keys] for layer in report["layers"]] == [
        [layer[key] for key in keys] for layer in plan
    ]
    assert {layer["backend"] for layer in report["layers"]} == {"npu", "cpu", "runtime"}
    assert sum(layer["share"] for layer in report["layers"]) == pytest.approx(1)
    assert all(
        (0 < layer["device_ms"] <= layer["time_ms"]) == (layer["backend"] == "npu")
        for layer in report["layers"]
    )

    rates = {(each["backend"], each["of"]): each["per_second"] for each in report["ceilings"]}
    for layer in (layer for layer in report["layers"] if layer["backend"] == "cpu"):
        computing = layer["macs"] and layer["macs"] / rates["cpu", "int8"]
        least_ms = 1000 * max(computing, layer["bytes"] / rates["cpu", "bytes"])
        assert layer["ceiling_share"] == pytest.approx(least_ms / layer["time_ms"])

    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    run, *steps = [event for event in events if event["ph"] == "X" and event["tid"] == 1]
    assert [step["args"]["kernel"] for step in steps] == [layer["kernel"] for layer in plan]
    times = [time for step in steps for time in (step["ts"], step["ts"] + step["dur"] - 1e-4)]
    assert [run["ts"], *times, run["dur"]] == sorted([run["ts"], *times, run["dur"]])


def test_progress_is_shown_only_on_a_terminal(cli):
    words = [cli.program, "bench", cli.echo(np.float32, [1]), "--seconds", "0.5", "--json"]
    assert "%" not in cli(*words[1:]).stderr
    screen, terminal = os.openpty()
    subprocess.run(words, cwd=cli.folder, stdout=subprocess.PIPE, stderr=terminal, check=True)
    os.close(terminal)
    shown = os.read(screen, 10000)
    os.close(screen)
    assert shown.endswith(b"\r\x1b[K")
    assert b" runs of " in shown


@pytest.mark.parametrize("command", [["run"], ["bench", "--runs", 1]])
def test_time_on_ref_is_told_with_its_layer_and_reason(cli, command):
    node = helper.make_node("Sin", ["x"], ["y"], "wave")
    model = cli.model([node], [("x", np.float64, [1 << 16])], [("y", np.float64, None)])
    (layer,) = [layer for layer in cli.json("explain", model)["layers"] if layer["refusals"]]
    told = cli(*command, model).stderr
    assert "of the time went to ref" in told
    assert f"'wave' (unary), not on cpu: {layer['refusals'][0]['reason']}" in told
    assert "went to ref" not in cli(*command, model, "-b", "ref").stderr
