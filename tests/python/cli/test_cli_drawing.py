"""Folders of inputs, and boxes and masks drawn onto pictures."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from PIL import Image

GREY = (100, 100, 100)


def test_each_file_of_a_folder_is_a_run(cli):
    folder = cli.folder / "mes données"
    (folder / "inner").mkdir(parents=True)
    for name, text in {"10": "5 6", "2.txt": "3 4", "bad": "1 2 3", ".hidden": "?"}.items():
        (folder / name).write_text(text)
    model = cli.echo(np.float32, [2])
    runs = cli.json("run", model, "-i", f"x={folder.name}/", "-o", "out", status=1)["runs"]
    assert [run["outputs"][0]["max"] for run in runs[:2]] == [4, 6]
    assert runs[2]["file"] == "bad"
    assert "there are 3 values" in runs[2]["error"]
    assert np.load(cli.folder / "out/10/output_0.npy").tolist() == [5, 6]
    assert "1 of 3 runs failed" in cli.error("run", model, "-i", folder)
    assert "no files" in cli.error("run", model, "-i", folder / "inner")


def test_a_folder_with_a_file_for_each_input_is_one_run(cli):
    (cli.folder / "set").mkdir()
    (cli.folder / "set/b.txt").write_text("2")
    cli.save("set/input_0.npy", np.float32([1]))
    report = cli.json("run", cli.echo(np.float32, [1], ["a", "b"]), "-i", "set")
    assert [output["max"] for output in report["outputs"]] == [1, 2]


def _draw(cli, outputs, *flags, status=0):
    """Runs a model that takes a picture, and gives these constants."""
    Image.new("RGB", (200, 100), GREY).save(cli.folder / "photo.png")
    (cli.folder / "labels").write_text("nothing\ncat\ndog\n")
    model = cli.model(
        [helper.make_node("Identity", [f"c{i}"], [f"y{i}"]) for i in range(len(outputs))],
        [("x", np.float32, [1, 3, 8, 8])],
        [(f"y{i}", values.dtype, values.shape) for i, values in enumerate(outputs)],
        [numpy_helper.from_array(values, f"c{i}") for i, values in enumerate(outputs)],
    )
    words = ["run", model, "-i", "photo.png", "--labels", "labels", "--draw", "drawn.png", *flags]
    if status:
        return cli.error(*words, status=status)
    report = cli.json(*words)
    with Image.open(cli.folder / "drawn.png") as drawn:
        return report, (np.array(drawn) != GREY).any(2)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_boxes(cli, order):
    boxes = np.float32([[[0.25, 0.5, 0.75, 1.5], [0, 0, 0.5, 0.5], [0, 0, 1, 1]]])
    outputs = boxes, np.float32([[2, 1, 1]]), np.float32([[0.75, 0.25, 0.9]]), np.float32([2])
    report, painted = _draw(cli, [outputs[i] for i in order])
    sides = {"top": 0.25, "left": 0.5, "bottom": 0.75, "right": 1}
    assert report["boxes"] == [{"index": 2, "label": "dog", "score": 0.75, **sides}]
    outline = np.zeros((100, 200), bool)
    outline[25:75, 100:] = True
    outline[27:73, 102:198] = False
    np.testing.assert_array_equal(painted, outline)
    assert len(_draw(cli, outputs, "--threshold", 0.2)[0]["boxes"]) == 2


CLASSES = np.zeros((1, 10, 20), np.int64)
CLASSES[:, :5, 15:] = 1
SCORES = np.float32(np.eye(3)[CLASSES])


@pytest.mark.parametrize(
    "mask",
    [CLASSES, SCORES, SCORES.transpose(0, 3, 1, 2), SCORES[..., 1:2]],
    ids=["classes", "channels last", "channels first", "one score"],
)
def test_masks(cli, mask):
    report, painted = _draw(cli, [mask])
    assert report["mask"] == [{"index": 1, "label": "cat", "share": 0.125}]
    np.testing.assert_array_equal(painted, CLASSES[0].repeat(10, 0).repeat(10, 1) == 1)


def test_other_outputs_are_not_guessed_at(cli):
    assert "nothing to draw" in _draw(cli, [np.zeros((1, 896, 16), np.float32)], status=1)


@pytest.mark.parametrize(
    ("model", "labels", "key"),
    [("ssd_mobilenet_v1_u8", "coco_90", "boxes"), ("deeplabv3_dm05_u8", "pascal_voc", "mask")],
)
def test_published_models_find_the_person(cli, corpus, model, labels, key):
    flags = ["-i", corpus / "inputs/grace_hopper.jpg", "--labels", corpus / f"labels/{labels}.txt"]
    report = cli.json("run", corpus / f"models/{model}.tflite", *flags, "--draw", "drawn.png")
    assert "person" in [each["label"] for each in report[key]]
