"""The command never loses a file of the user's, and leaves no stale result."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import ferrule


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def out(cli):
    """Holds three outputs of one model. model.onnx then has one."""
    cli("run", cli.echo("float32", [4], "abc"), "-o", "out")
    cli.echo("float32", [2])
    return cli.folder / "out"


def test_only_an_earlier_runs_results_are_removed(cli, out):
    (out / "notes.txt").write_text("mine")
    np.save(out / "output_01.npy", 1)
    shutil.copy2(out / "output_1.npy", out / "copied.npy")
    (out / "output_2.npy").rename(out / "renamed.npy")
    cli("run", "model.onnx", "-o", "out")
    assert names(out) == ["copied.npy", "notes.txt", "output_0.npy", "output_01.npy", "renamed.npy"]
    assert np.load(out / "output_0.npy").shape == (2,)


def test_a_file_of_a_folder_that_fails_keeps_no_earlier_result(cli):
    (cli.folder / "in").mkdir()
    for name in "abc":
        (cli.folder / "in" / name).write_text("1 2")
    words = "run", cli.echo("float32", [2]), "-i", "in", "-o", "out"
    cli(*words)
    for name in "bc":
        (cli.folder / "in" / name).write_text("1 2 3")
    (cli.folder / "out/c/notes.txt").write_text("mine")
    assert "2 of 3 runs failed" in cli.error(*words)
    left = sorted(str(path.relative_to(cli.folder)) for path in (cli.folder / "out").rglob("*"))
    assert left == ["out/a", "out/a/output_0.npy", "out/c", "out/c/notes.txt"]


def test_an_earlier_dump_is_removed(cli):
    nodes = [helper.make_node("Neg", ["x"], ["inner"]), helper.make_node("Exp", ["inner"], ["y"])]
    cli("run", cli.model(nodes, [("x", "float32", [2])], [("y", "float32", [2])]), "--dump", "out")
    assert "inner.npy" in names(cli.folder / "out")
    cli("run", cli.echo("float32", [2]), "--dump", "out")
    assert "inner.npy" not in names(cli.folder / "out")


@pytest.mark.parametrize("name", ["output_1.npy", "output_7.npy"])
def test_a_users_file_that_is_named_as_an_output_stops_the_run(cli, out, name):
    np.save(out / name, np.arange(5))
    before = contents(out)
    assert f"out/{name}: this file would pass for" in cli.error("run", "model.onnx", "-o", "out")
    assert contents(out) == before


def test_an_earlier_result_that_is_an_input_is_kept(cli, out):
    before = contents(out)
    cli.error("run", cli.echo("float32", [4]), "-i", "out/output_2.npy", "-o", "out")
    assert contents(out) == before


@pytest.fixture
def inputs(cli):
    weights = numpy_helper.from_array(np.arange(4, dtype=np.float32), "w")
    ports = [[(name, "float32", [4])] for name in "xy"]
    path = cli.folder / cli.model([helper.make_node("Add", ["x", "w"], ["y"])], *ports, [weights])
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=0)
    (cli.folder / "soft").symlink_to("model.onnx")
    (cli.folder / "hard").hardlink_to(path)
    (cli.folder / "labels").write_text("a\nb\nc\nd\n")
    for name in ("x.npy", "y.npy", "output_0.npy"):
        cli.save(name, np.zeros(4, np.float32))
    (cli.folder / "linked").mkdir()
    (cli.folder / "linked/output_0.npy").symlink_to("../labels")
    return contents(cli.folder)


@pytest.mark.parametrize(
    "words",
    [
        *(f"save model.onnx -o {target}" for target in ("model.onnx", "soft", "hard", "w")),
        "save soft -o ./model.onnx",
        "export model.onnx -o w",
        "explain model.onnx --dot model.onnx",
        "explain model.onnx -t 1 --runs 1 --html w",
        "profile model.onnx -t 1 --runs 1 -i x.npy --trace x.npy",
        "compare model.onnx --expected y.npy --save-case y.npy",
        "run model.onnx -i output_0.npy -o .",
        "run model.onnx --labels labels -o linked",
        "execute-network -m model.onnx -d x.npy -w x.npy",
        "execute-network -m model.onnx -I 2 -d x.npy,y.npy -w y.npy,z",
    ],
)
def test_no_command_writes_over_what_it_reads(cli, inputs, words):
    assert "will not write over it" in cli.error(*words.split())
    assert contents(cli.folder) == inputs


def test_a_drawing_does_not_replace_its_picture(cli):
    Image.new("L", (32, 32), 200).save(cli.folder / "x.png")
    model = cli.echo("float32", [1, 32, 32, 1])
    before = contents(cli.folder)
    assert "will not write over it" in cli.error("run", model, "-i", "x.png", "--draw", "x.png")
    assert contents(cli.folder) == before


@pytest.mark.parametrize("target", ["model.onnx", "soft", "w"])
def test_the_library_does_not_save_over_the_model(cli, inputs, target):
    with pytest.raises(ferrule.Error, match="the model was read from this file"):
        ferrule.load(cli.folder / "model.onnx").save(cli.folder / target)
    assert contents(cli.folder) == inputs
