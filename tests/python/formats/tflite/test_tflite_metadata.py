"""Labels, normalisation and sample rates from a .tflite file's own metadata."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import ferrule
import tflite_builder as lite
from wav_builder import wav


def _build(builder, value):
    """A dict of fields by number is a table, and a list a vector of tables."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_build(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    children = {key: _build(builder, item) for key, item in value.items() if type(item) is not int}
    builder.StartObject(max(value) + 1)
    for key, item in value.items():
        if key in children:
            builder.PrependUOffsetTRelativeSlot(key, children[key], 0)
        else:
            builder.PrependUint32Slot(key, item, 0)
    return builder.EndObject()


def described(shape, about_input, labels=b"red\ngreen\nblue\n", outside=False, weights=None):
    """A model that passes float values on, or multiplies them, and whose output has labels."""
    builder = flatbuffers.Builder()
    about_output = {6: [{0: "notes.txt", 2: 1}, {0: "labels.txt", 2: 2}]}
    builder.Finish(_build(builder, {3: [{2: [about_input], 3: [about_output]}]}), b"M001")

    operand = np.zeros(shape, np.float32)
    model = lite.unpack(lite.single("ABS", [operand], lite.Spec(np.float32))[0])
    if weights is not None:
        built = lite.Model()
        operands = [built.main.input(np.float32, shape), built.main.constant(weights), -1]
        table = lite.options("FullyConnected")
        built.main.output(built.main.op("FULLY_CONNECTED", operands, lite.Spec(np.float32), table))
        model = lite.unpack(built.build())
    model.metadata = [schema.MetadataT(name="TFLITE_METADATA", buffer=len(model.buffers))]
    metadata = bytes(builder.Output())
    inside = schema.BufferT(data=np.frombuffer(metadata, np.uint8))
    model.buffers.append(schema.BufferT(offset=1000, size=len(metadata)) if outside else inside)
    file = io.BytesIO(lite.pack(model).ljust(1000, b"\0") + metadata * outside)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("notes.txt", "not these")
        archive.writestr("labels.txt", labels)
    return file.getvalue()


NORMALISED = {4: [{0: 1, 1: {0: np.float32([10, 20, 30]), 1: np.float32([2])}}]}


@pytest.fixture
def green(cli):
    Image.new("RGB", (4, 4), (20, 220, 40)).save(cli.folder / "green.png")
    return "green.png"


@pytest.mark.parametrize(("words", "expected"), [("", [5, 100, 5]), ("std=10", [2, 22, 4])])
def test_frames_are_normalised_as_stated_unless_the_option_says(words, expected):
    net = ferrule.load(described([1, 1, 1, 3], NORMALISED), options={"frame": f"rgb {words}"})
    (values,) = net.run([np.full((4, 4, 3), [20, 220, 40], np.uint8)]).values()
    np.testing.assert_allclose(values.ravel(), expected, rtol=1e-6)


def test_labels_and_normalisation_apply_unless_flags_are_given(cli, green):
    (cli.folder / "model").write_bytes(described([1, 1, 1, 3], NORMALISED))
    cli("save", "model", "-o", "saved")
    (cli.folder / "large").write_bytes(described([1, 1, 1, 3], NORMALISED, outside=True))
    for model in "model", "saved", "large":
        values, printed = cli.output(model, "-i", green)
        assert values.ravel().tolist() == [5, 100, 5]
        assert "metadata" in printed
        assert "green (class 1)" in printed
    (cli.folder / "labels").write_text("rot\ngrün\nblau")
    values, printed = cli.output("model", "-i", green, "--std", "10", "--labels", "labels")
    assert values.ravel().tolist() == [2, 22, 4]
    assert "grün (class 1)" in printed


def test_a_quantised_model_keeps_both(cli, green):
    (cli.folder / "model").write_bytes(
        described([1, 1, 1, 3], NORMALISED, weights=np.eye(3, dtype="f"))
    )
    for shade in range(5):
        (cli.folder / f"photos/{shade}").mkdir(parents=True)
        Image.new("RGB", (4, 4), (0, 255 - shade, 0)).save(cli.folder / f"photos/{shade}/x.png")
    assert "calibrating" in cli("quantise", "model", "-i", "photos", "-o", "quantised").stderr
    values, printed = cli.output("quantised", "-i", green)
    np.testing.assert_allclose(values.ravel(), [5, 100, 5], atol=0.3)
    assert "green (class 1)" in printed


@pytest.mark.parametrize("rate", [16000, 44100])
def test_a_recording_is_resampled_to_the_stated_rate(cli, rate):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)

    (cli.folder / "model").write_bytes(described([1600], {3: {0: 4, 1: {0: 16000}}}))
    (cli.folder / "sound").write_bytes(wav(tone(rate), rate=rate))
    values, _ = cli.output("model", "-i", "sound")
    np.testing.assert_allclose(values[200:-200], abs(tone(16000))[200:-200], atol=1e-3)


def test_a_model_runs_without_labels_that_are_damaged(cli, green):
    for content in (
        described([1, 1, 1, 3], NORMALISED)[:-30],
        described([1, 1, 1, 3], NORMALISED, labels=b"\0\1\2"),
    ):
        (cli.folder / "model").write_bytes(content)
        (output,) = cli.json("run", "model", "-i", green, "--top", 1)["outputs"]
        assert output["top"] == [{"index": 1, "label": None, "score": 100}]


def test_a_published_classifier_names_the_bird(cli, corpus):
    model = corpus / "models/mobilenet_v1_025_224_u8.tflite"
    report = cli.json("run", model, "-i", corpus / "inputs/chickadee.jpg")
    assert report["outputs"][0]["top"][0]["label"] == "chickadee"
