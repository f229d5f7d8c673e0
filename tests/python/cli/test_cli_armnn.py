"""`ferrule execute-network`, with the flags and text files of Arm NN's ExecuteNetwork."""

import re

import numpy as np
import pytest

from corpus import inputs, model_path
from onnx_samples import two_by_two
from tflite_builder import Model, Scale, Spec

TWO = ["-m", "two.onnx", "-s", "1,2:1,2"]


@pytest.fixture
def execute(cli):
    """Gives the lines that were printed, less the times."""
    (cli.folder / "two.onnx").write_bytes(two_by_two((None, None)))
    for name, text in {"a": "1 2\n", "b": "10\n20", "c": "0.5,\t0.25"}.items():
        (cli.folder / name).write_text(text)

    def run(*words):
        lines = cli("execute-network", *words).stdout.splitlines()
        assert any(re.fullmatch(r"Inference time: \d+\.\d\d ms", line) for line in lines)
        return [line.rstrip() for line in lines if not line.startswith("Inference time")]

    return run


def test_a_photo_as_text_is_classified(execute, cli, corpus):
    name = "mobilenet_v2_224_u8.tflite"
    np.savetxt(cli.folder / "photo.txt", inputs(corpus, name)[0].ravel(), "%d")
    flags = ["-c", "CpuAcc", "--compute=CpuRef", "--number-of-threads", 2, "-d", "photo.txt"]
    (line,) = execute("-m", model_path(corpus, name), *flags)
    assert np.array(line.split(": ")[1].split(), int).argmax() == 89


def test_names_order_the_files_and_the_outputs(execute):
    assert execute(*TWO, "-d", "a,b") == [
        "sum: 11.000000 22.000000",
        "difference: -9.000000 -18.000000",
    ]
    flags = ["-d", "a", "-d", "b", "-i", "right, left", "-o", "difference"]
    assert execute(*TWO, *flags) == ["difference: 9.000000 18.000000"]


def test_a_tflite_models_tensors_go_by_their_own_names_too(execute, cli):
    model = Model()
    a, b = (model.main.input(np.float32, [2], name=f"serving_{name}:0") for name in "ab")
    model.main.output(model.main.op("SUB", [a, b], Spec(np.float32)))
    model.signature("serving", model.main, {"a": a, "b": b}, {"y": 2})
    (cli.folder / "m").write_bytes(model.build())
    flags = ["-m", "m", "-d", "a,b", "-i", "serving_b:0,serving_a:0", "-o", "t2"]
    assert execute(*flags) == ["t2: 9.000000 18.000000"]


def test_runs_take_sets_of_files_in_turn(execute, cli):
    assert execute(*TWO, "-d", "a,b,a,c", "-I", 2, "-o", "sum", "-N", "-w", "x,y") == []
    assert [(cli.folder / name).read_text() for name in "xy"] == [
        "sum: 11 22 \n",
        "sum: 1.5 2.25 \n",
    ]
    lines = execute(*TWO, "-d", "a,b,a,c", "-I", 3, "-o", "sum", "-w", "x")
    assert [line.split()[1] for line in lines] == ["11.000000", "1.500000", "11.000000"]
    assert execute(*TWO, "-d", "x,a", "-o", "sum") == ["sum: 12.000000 24.000000"]


def test_quantising_and_inner_tensors(execute, cli):
    model = Model()
    x = model.main.input(np.int8, [4], Scale(0.5, 3))
    inner = model.main.op("RELU", [x], Spec(np.int8, Scale(0.5, 0)))
    model.main.output(model.main.op("QUANTIZE", [inner], Spec(np.uint8, Scale(0.25, 1))))
    (cli.folder / "m").write_bytes(model.build())
    (cli.folder / "real").write_text("-1 0.25 1.1 999")
    (cli.folder / "stored").write_text("1 4 5 127")
    assert execute("-m", "m", "-d", "stored") == ["t2: 1 3 5 249"]
    assert execute("-m", "m", "-d", "real", "-qp") == ["t1: 0 1 2 124", "t2: 1 3 5 249"]
    assert execute("-m", "m", "-d", "real", "-q", "-l", "-F") == [
        "t2: 0.000000 0.500000 1.000000 62.000000"
    ]
    assert np.load(cli.folder / "intermediate-layers/t1.npy").tolist() == [0, 1, 2, 124]
    cli.save("real.npy", np.float64([-1, 0.25, 1.1, 999]))
    assert cli.output("m", "-i", "real.npy", "--quantise")[0].tolist() == [1, 3, 5, 249]
    assert "real" in cli.error("execute-network", "-m", "m", "-d", "real", "--quantize-input=false")


def test_the_other_commands_follow(execute, cli):
    assert any("adding" in line for line in execute(*TWO, "-Ne"))
    execute(*TWO, "-v", "-B", "CpuRef", "--fp16-turbo-mode=false", "--enable-fast-math")
    assert (cli.folder / "two.dot").read_text().startswith("digraph")


def test_a_dynamic_backend_and_a_cache(execute, cli, corpus):
    (cli.folder / "backends").mkdir()
    (cli.folder / "backends/npu.so").symlink_to(cli.plugin("npu"))
    model = ["-m", model_path(corpus, "kws_dscnn_i8.tflite")]
    flags = ["-b", "backends", "-c", "npu,CpuAcc", "--cached-network-filepath", "net"]
    assert execute(*model, *flags, "-B", "CpuRef")[0] == execute(*model, "-c", "CpuRef")[0]
    assert list((cli.folder / "net.ferrule").iterdir())


def test_a_flag_with_no_meaning_says_so(execute, cli):
    notes = cli("execute-network", *TWO, "-T", "delegate", "-R", "-f", "onnx-binary").stderr
    for name in ("tflite-executor", "reuse-buffers", "model-format"):
        assert f"--{name} has no meaning here: " in notes
    assert "random" in notes
    assert "--input-tensor-data" in cli("execute-network", "--help").stdout


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["-A"], 2, "--compare-with-tflite has no meaning here"),
        (["-x", 1], 2, "--subgraph-number has no meaning here"),
        (["--iteratoins", 2], 2, "did you mean '--iterations'"),
        (["-Z"], 2, "no flag '-Z'"),
        (["-I"], 2, "-I needs a value"),
        (["-I", "-1"], 2, "takes a number from 1 up"),
        (["-r", "soon"], 2, "takes milliseconds"),
        (["--tuning-level", 4], 2, "takes 0 to 3"),
        (["--enable-fast-math=yes"], 2, "takes true or false"),
        (["extra"], 2, "takes only flags"),
        (["-c", "CpuAc"], 2, "did you mean 'CpuAcc'"),
        (["-d", "a,b,c"], 2, "-d lists 3, and the model has 2 inputs"),
        (["-s", "1,2"], 2, "-s lists 1, and the model has 2 inputs"),
        (["-i", "lift"], 2, "no input 'lift'; it has 'left', 'right'"),
        (["-o", "total"], 2, "no output 'total'"),
        (["-w", "x"], 2, "-w lists 1, for 2 outputs"),
        (["-w", "missing/x,y"], 1, "missing/x: cannot create"),
        (["-d", "a,missing"], 1, "missing: cannot open"),
        (["-s", "1,3:1,3", "-d", "a,b"], 1, "there are 2 values"),
        (["-r", "1e-9"], 1, "the threshold is 1e-09 ms"),
    ],
)
def test_mistakes(execute, cli, flags, status, message):
    assert message in cli("execute-network", *TWO, *flags, status=status).stderr
