"""`ferrule evaluate`, on a model whose scores are its input."""

import numpy as np
import pytest
from onnx import helper

NAMES = ["ant", "bee", "cat, tabby", "dog", "eel", "red fox", "gnu"]
# Each file's class, and the place at which the scores put that class.
FILES = {"a.npy": (2, 0), "b c.npy": (5, 0), "d.npy": (5, 4), "e.npy": (0, 5)}
EXPECTED = {"inputs": 4, "top1": 0.5, "top5": 0.75}


def scores(right, place):
    order = [each for each in range(len(NAMES)) if each != right]
    order.insert(place, right)
    return -np.float32(np.argsort(order))[None]


@pytest.fixture
def model(cli):
    (cli.folder / "labels.txt").write_text("\n".join(NAMES))
    return cli.echo(np.float32, [1, len(NAMES)])


def lay_out(cli, folder_of=lambda _: ""):
    for name, (right, place) in FILES.items():
        (cli.folder / "inputs" / folder_of(right)).mkdir(parents=True, exist_ok=True)
        cli.save(f"inputs/{folder_of(right)}/{name}", scores(right, place))


def accuracy(report):
    return {key: report[key] for key in EXPECTED}


@pytest.mark.parametrize(
    "folders", [{0: "0", 2: "2", 5: "5"}, {0: "Ant", 2: "tabby", 5: "red_fox"}]
)
def test_a_folder_for_each_class(cli, model, folders):
    lay_out(cli, folders.get)
    words = ["evaluate", model, "-i", "inputs/", "--labels", "labels.txt"]
    assert accuracy(cli.json(*words)) == EXPECTED
    assert cli(*words).stdout == "top-1      50.00% (2 of 4)\ntop-5      75.00% (3 of 4)\n"


def test_folders_with_other_names_are_the_classes_in_order(cli, model):
    for right in range(len(NAMES)):
        (cli.folder / f"inputs/n0{right}").mkdir(parents=True)
        cli.save(f"inputs/n0{right}/x.npy", scores(right, right % 2))
    assert cli.json("evaluate", model, "-i", "inputs")["top1"] == pytest.approx(4 / 7)


@pytest.mark.parametrize(
    "text",
    [
        "2\n5\n5\n0\n",
        "e.npy 0\nd.npy 5\nb c.npy 5\na.npy 2\nabsent.npy 1",
        '\ufefffile,label\r\na.npy,"cat, tabby"\r\n"b c.npy",red fox\r\nd.npy,5\r\ne.npy,ant\r\n',
        "a.npy\tcat\nb c.npy\t5\nd.npy;5\ne.npy;0\n",
    ],
)
def test_a_list_of_classes(cli, model, text):
    lay_out(cli)
    (cli.folder / "truth.csv").write_bytes(text.encode())
    words = ["-i", "inputs", "--truth", "truth.csv", "--labels", "labels.txt"]
    assert accuracy(cli.json("evaluate", model, *words)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n5\n5", "there are 3 lines for 4 files"),
        ("a.npy 2\nb c.npy 5\nd.npy 5", "no line gives the class of 'e.npy'"),
        ("2\n5\n5\n7", "'7' is not a number below 7"),
        ("2\n5\n5\nant", "name the classes with --labels"),
    ],
)
def test_a_wrong_list_is_named(cli, model, text, message):
    lay_out(cli)
    (cli.folder / "truth.txt").write_text(text)
    assert message in cli.error("evaluate", model, "-i", "inputs", "--truth", "truth.txt")


def test_agreement_needs_no_classes(cli, model):
    lay_out(cli, lambda right: f"day {right}")
    assert "not known" in cli.error("evaluate", model, "-i", "inputs/day 5", status=2)
    (cli.folder / model).rename(cli.folder / "first.onnx")
    shift = np.float32([[0, 0, 0, 0, 0, -9, 0]])
    ports = [[(name, np.float32, shift.shape)] for name in "xy"]
    constant = helper.make_tensor("shift", 1, shift.shape, shift.ravel())
    other = cli.model([helper.make_node("Add", ["x", "shift"], ["y"])], *ports, [constant])
    report = cli.json("evaluate", other, "-i", "inputs", "--against", "first.onnx")
    assert report["agreement"] == 0.75
    size = np.linalg.norm([scores(*each) for each in FILES.values()])
    assert report["outputs"][0]["error"] == pytest.approx(18 / size)
