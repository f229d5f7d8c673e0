"""Pictures as inputs, with Pillow as the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from corpus import model_path

PIXELS = np.random.default_rng(0).integers(0, 256, (21, 34, 3), np.uint8)
OPEN = [1, "height", "width", 3]


def save(cli, image=None, form="PNG", **settings):
    (image or Image.fromarray(PIXELS)).save(cli.folder / "picture", form, **settings)
    return "picture"


def decoded(cli, mode="RGB"):
    with Image.open(cli.folder / "picture") as image:
        return np.asarray(ImageOps.exif_transpose(image).convert(mode))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_png(cli, mode):
    picture = save(cli, Image.fromarray(PIXELS).convert(mode))
    result, printed = cli.output(cli.echo("uint8", OPEN), "-i", picture)
    assert_array_equal(result[0], decoded(cli))
    assert ("alpha dropped" in printed) == mode.endswith("A")


def test_a_palette_with_transparency_fills_a_fourth_channel(cli):
    picture = save(cli, Image.fromarray(PIXELS).quantize(4), transparency=2)
    result, _ = cli.output(cli.echo("uint8", [1, 21, 34, 4]), "-i", picture)
    assert_array_equal(result[0], decoded(cli, "RGBA"))


def test_sixteen_bits_are_kept(cli):
    values = np.random.default_rng(1).integers(0, 65536, (5, 7), np.uint16)
    picture = save(cli, Image.fromarray(values))
    result, _ = cli.output(cli.echo("float32", [1, 5, 7]), "-i", picture)
    assert_allclose(result[0], values / 65535, rtol=1e-6)


@pytest.mark.parametrize(("mode", "progressive"), [("RGB", 0), ("RGB", 1), ("L", 0), ("CMYK", 0)])
def test_jpeg(cli, mode, progressive):
    inks = Image.fromarray(np.dstack([PIXELS, PIXELS[::-1, :, 0]]))
    image = Image.frombytes("CMYK", inks.size, inks.tobytes()).convert(mode)
    picture = save(cli, image, "JPEG", progressive=progressive)
    result, _ = cli.output(cli.echo("uint8", OPEN), "-i", picture)
    assert_allclose(result[0].astype(int), decoded(cli), atol=1)


@pytest.mark.parametrize(("form", "orientation"), [*(("JPEG", n) for n in range(1, 9)), ("PNG", 6)])
def test_exif_orientation(cli, form, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x0112] = orientation
    result, _ = cli.output(cli.echo("uint8", OPEN), "-i", save(cli, form=form, exif=exif))
    assert_allclose(result[0].astype(int), decoded(cli), atol=1)


@pytest.mark.parametrize(("height", "width"), [(5, 8), (50, 77), (40, 9), (2, 1)])
def test_resizing_is_antialiased_bilinear(cli, height, width):
    words = ["-i", save(cli), "--std", 1, "--shape", f"1x{height}x{width}x3"]
    result, printed = cli.output(cli.echo("float32", OPEN), *words)
    for channel in range(3):
        plane = Image.fromarray(PIXELS[..., channel].astype(np.float32))
        assert_allclose(result[0, ..., channel], plane.resize((width, height), 2), atol=1e-3)
    assert f"PNG 34x21, resized to {width}x{height}" in printed


GREY = PIXELS @ [0.299, 0.587, 0.114]
PLANES = PIXELS.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("dtype", "shape", "flags", "expected"),
    [
        ("float32", [1, 21, 34, 3], "", PIXELS[None] / 255),
        ("float32", ["n", 3, "h", "w"], "", PLANES[None] / 255),
        ("float32", ["n", "c", "h", "w"], "", PLANES[None] / 255),
        ("float32", [3, 21, 34], "--mean 127.5 --std 127.5", PLANES / 127.5 - 1),
        (
            "float32",
            [21, 34, 3],
            "--bgr --mean 1,2,3 --std 4,5,6",
            (PIXELS[..., ::-1] - [1, 2, 3]) / [4, 5, 6],
        ),
        ("float32", [1, 1, 21, 34], "", GREY[None, None] / 255),
        ("float32", [1, 21, 34, 1], "--mean 5", GREY[None, ..., None] - 5),
        ("float32", [21, 34], "", GREY / 255),
        ("int8", [1, 21, 34, 3], "", PIXELS[None] - 128.0),
        ("int32", [2, 3, 21, 34], "--bgr", np.stack([PLANES[::-1]] * 2)),
    ],
)
def test_layout_and_normalisation(cli, dtype, shape, flags, expected):
    result, _ = cli.output(cli.echo(dtype, shape), "-i", save(cli), *flags.split())
    assert result.shape == expected.shape
    assert_allclose(result, expected, rtol=1e-6, atol=1e-5)


def test_a_flat_input_takes_a_grey_square(cli):
    square = PIXELS[:8, :8, 0]
    result, _ = cli.output(cli.echo("uint8", [1, 64]), "-i", save(cli, Image.fromarray(square)))
    assert_array_equal(result, square.reshape(1, 64))


def test_normalised_values_are_quantised_and_scores_dequantised(cli, corpus):
    """The model's input has scale 1/128 and zero point 128, and its output scale 1/256."""
    model = model_path(corpus, "mobilenet_v1_025_224_u8.tflite")
    pixels = np.random.default_rng(2).integers(0, 128, (224, 224, 3), np.uint8)
    words = [model, "-i", save(cli, Image.fromarray(pixels)), "--mean", 64, "--std", 64]
    expected, _ = cli.output(model, "-i", cli.save("x.npy", pixels[None] * 2))
    assert_array_equal(cli.output(*words)[0], expected)
    best = cli.json("run", *words)["outputs"][0]["top"][0]
    assert (best["index"], best["score"]) == (expected.argmax(), expected.max() / 256)


def test_deviations_in_the_wrong_unit_are_pointed_out(cli):
    result = cli("run", cli.echo("float32", OPEN), "-i", save(cli), "--std", "0.229,0.224,0.225")
    assert "pixel units" in result.stderr


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_a_picture_that_is_cut_short_is_refused(cli, form):
    path = cli.folder / save(cli, form=form)
    path.write_bytes(path.read_bytes()[:-100])
    message = cli.error("run", cli.echo("uint8", OPEN), "-i", "picture")
    assert message == f"ferrule: picture: the {form} is damaged: the file is cut short\n"


@pytest.mark.parametrize("shape", [[10], [1, 490], [1, 5, 6, 7]])
def test_an_input_that_is_no_picture_refuses_one(cli, shape):
    message = cli.error("run", cli.echo("float32", shape), "-i", save(cli))
    assert f"input 'x' is float32 {shape}" in message
