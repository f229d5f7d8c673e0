"""Inputs that take a camera's frames."""

import asyncio

import numpy as np
import pytest

import ferrule
from cpu_levels import levels
from onnx_builder import Builder
from pixel_formats import FORMATS, expected_rgb, passing_model, places, random_planes, stored

NEAR = 0.05  # of a step, for positions in float32 and weights of 14 bits


def load(frame, shape=(1, 8, 8, 3), *encoding, backend="cpu", **options):
    model = passing_model(shape, *encoding)
    return ferrule.load(model, [backend], options={"frame": frame, **options})


def seen(net, pixels, crop=None):
    net.set_crop(crop)
    (result,) = net.run([pixels.reshape([size or -1 for size in net.inputs[0].shape])]).values()
    return result


def random_crop(rng, width, height):
    x, y, across, down = rng.uniform(0.1, [1, 1, 1.3, 1.3]) * [width, height, width, height]
    angle = rng.choice([0, 0, np.pi, rng.uniform(-4, 4)])
    return ferrule.Crop(*map(float, np.float32([x, y, across, down, angle])))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("seed", range(6))
def test_every_format_agrees_with_float64_and_on_every_level(form, seed):
    rng = np.random.default_rng([seed, FORMATS.index(form)])
    width, height = (int(side) for side in rng.integers(4, [12 if seed == 5 else 200, 60]))
    size = [int(side) for side in rng.integers(1, [70, 20])]
    planes = random_planes(rng, form, width, height)
    stride = 4 * width + 2 * int(rng.integers(1, 9))
    rows = height + height % 2 + 2 * int(rng.integers(2))
    colours = {"bt709": seed % 2, "full_range": seed // 2 % 2}
    letterbox = seed % 3 == 0
    words = [f"{form} {width}x{height} stride={stride} rows={rows} std=1 fill=10,20,30"]
    words += [word for word, is_set in {**colours, "letterbox": letterbox}.items() if is_set]
    pixels, shape = stored(form, planes, stride, rows), (1, size[1], size[0], 3)
    reference = load(" ".join(words), shape, backend="ref")
    others = [load(" ".join(words), shape, **{"cpu.isa": level}) for level in levels()]
    for crop in [random_crop(rng, width, height) for _ in range(5)]:
        result = seen(reference, pixels, crop)
        x, y = places(crop, *size, letterbox)
        expected = expected_rgb(form, planes, x, y, [10, 20, 30], **colours)
        np.testing.assert_allclose(result[0], expected, atol=NEAR)
        centres = np.stack(np.meshgrid(np.arange(size[0]), np.arange(size[1])), -1) + 0.5
        np.testing.assert_allclose(reference.to_frame(centres), np.stack([x, y], -1), atol=1e-3)
        for net in others:
            np.testing.assert_array_equal(seen(net, pixels, crop), result)
    assert {net.counters()["plans_built"] for net in [reference, *others]} == {1}


@pytest.mark.parametrize("form", ["nv12", "bgr"])
@pytest.mark.parametrize("side", [224, 640])
def test_a_whole_noisy_frame_is_rounded_to_the_nearest_step(form, side):
    planes = random_planes(np.random.default_rng(side), form, 1920, 1080)
    net = load(f"{form} 1920x1080 mean=127.5 std=127.5", (1, side, side, 3), np.int8, 1 / 128, -1)
    rgb = expected_rgb(form, planes, *places((960, 540, 1920, 1080, 0), side, side))
    exact = np.clip((rgb / 127.5 - 1) * 128 - 1, -128, 127)
    assert np.abs(seen(net, stored(form, planes))[0] - exact).max() < 0.7
    assert net.counters()["io_copied_bytes"] == 0


@pytest.mark.parametrize(
    ("form", "channels", "encoding"),
    [("nv12", 3, (np.int8, 1 / 127, 3)), ("yuyv", 1, (np.uint8, 1 / 99, 120)), ("bgra", 3, ())],
)
def test_opencl_gives_the_same_values(form, channels, encoding):
    rng = np.random.default_rng(1)
    pixels = stored(form, random_planes(rng, form, 322, 200))
    words, shape = f"{form} 322x200 mean=120 std=128 fill=114", (1, 61, 77, channels)
    device, host = (load(words, shape, *encoding, backend=name) for name in ("opencl", "cpu"))
    for crop in [None, *(random_crop(rng, 322, 200) for _ in range(8))]:
        np.testing.assert_array_equal(seen(device, pixels, crop), seen(host, pixels, crop))
    assert device.counters()["plans_built"] == 1


PICTURE = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)


@pytest.mark.parametrize(
    ("words", "encoding", "expected"),
    [
        ("", (np.float32,), PICTURE / 255),
        ("", (np.float16,), PICTURE / 255),
        ("", (np.uint8,), PICTURE),
        ("", (np.int32,), PICTURE),
        ("", (np.uint8, 1 / 128, 128), PICTURE),
        ("", (np.int8, 0.3, 5), PICTURE - 128.0),
        ("", (np.int16, 1 / 25500, 0), PICTURE * 100.0),
        ("mean=100 std=0.5", (np.int8, 1.0, 3), np.clip(PICTURE * 2.0 - 197, -128, 127)),
        ("mean=1,2,3 std=4,-5,6", (np.float32,), (PICTURE - [1.0, 2, 3]) / [4, -5, 6]),
        ("to_bgr mean=1,2,3", (np.float32,), PICTURE[..., ::-1] - [1.0, 2, 3]),
    ],
)
def test_values_are_normalised_for_the_inputs_type(backends, words, encoding, expected):
    net = load(f"rgb 48x40 {words}", (1, 40, 48, 3), *encoding, backend=backends[0])
    tolerance = 1e-3 if encoding == (np.float16,) else 1e-6
    np.testing.assert_allclose(seen(net, PICTURE)[0], expected, rtol=tolerance, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((None, 3, 40, 48), PICTURE.transpose(2, 0, 1)[None]),
        ((3, 40, 48), PICTURE.transpose(2, 0, 1)),
        ((40, 48, 3), PICTURE),
        ((1, 1, 40, 48), (PICTURE @ [0.299, 0.587, 0.114])[None, None]),
    ],
)
def test_the_inputs_layout_is_followed(shape, expected):
    result = seen(load("rgb 48x40 std=1", shape), PICTURE)
    np.testing.assert_allclose(result, expected, atol=1e-3, strict=False)
    assert result.shape == expected.shape


def test_a_model_that_quantises_its_float_input_gets_bytes_at_once():
    b, encoding = Builder(), (np.float32(1 / 300), np.int8(-127))
    x = b.node("Transpose", b.parameter(np.float32, (1, 3, 40, 48)), perm=[0, 2, 3, 1])
    net = ferrule.load(b.bytes(b.node("QuantizeLinear", x, *encoding)), options={"frame": "rgb"})
    (result,) = net.run([PICTURE]).values()
    assert np.abs(result[0] - np.minimum(PICTURE / 255 * 300 - 127, 127)).max() <= 0.5
    assert [layer["op"] for layer in net.explain()["layers"] if not layer["view"]] == ["frame"]


def test_a_quarter_turn_moves_pixels_exactly():
    net = load("rgb 48x40", (1, 48, 40, 3), np.uint8)
    turned = seen(net, PICTURE, ferrule.Crop(24, 20, 40, 48, np.pi / 2))
    np.testing.assert_array_equal(turned[0], np.rot90(PICTURE))


def test_awaited_runs_have_the_crop_of_their_call():
    net = load("rgb 48x40", (1, 8, 8, 3), np.uint8)
    crops = [ferrule.Crop(14, 24, 8, 8), None, ferrule.Crop(4, 4, 8, 8)]

    async def run_all():
        runs = []
        for crop in crops:
            net.set_crop(crop)
            runs.append(net.run_async([PICTURE]))
        return await asyncio.gather(*runs)

    for crop, outputs in zip(crops, asyncio.run(run_all()), strict=True):
        np.testing.assert_array_equal(*outputs.values(), seen(net, PICTURE, crop))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_comparisons_watches_and_profiles_have_the_crop(dtype):
    b = Builder()
    b.parameter(dtype, (1, 5, 5, 3), "unused")
    model = b.bytes(b.node("Neg", b.parameter(dtype, (1, 3, 8, 8), "picture")))
    net = ferrule.load(model, options={"frame": "rgb", "frame.picture": "rgb 48x40 std=1"})
    net.set_crop(ferrule.Crop(14, 24, 8, 8), "picture")
    inputs, name = [PICTURE, PICTURE], net.outputs[0].name
    expected = -PICTURE[20:28, 10:18].transpose(2, 0, 1)[None].astype(dtype)
    assert not net.compare(inputs, expected={name: expected}).differs
    assert net.compare(inputs, expected={name: expected + 9}).differs
    against_ref = net.compare(inputs, ["ref"])
    assert against_ref.layers
    assert not against_ref.differs

    watched = []
    net.watch(inputs, lambda name, values, layers: watched.append(values))
    np.testing.assert_array_equal(watched[0][0], PICTURE[20:28, 10:18])
    assert net.profile(inputs, 1, ceilings=False).layers[0]["op"] == "frame"
    net.set_crop(ferrule.Crop(400, 24, 8, 8), "picture")
    with pytest.raises(ferrule.Error, match="lies outside"):
        net.profile(inputs, 1, ceilings=False)


def test_a_comparison_names_the_main_layer_after_a_frame():
    b = Builder()
    x = b.node("Conv", b.parameter(np.float32, (1, 3, 8, 8)), np.ones((5, 3, 3, 3), "f"))
    net = ferrule.load(b.bytes(b.node("Relu", x)), options={"frame": "rgb"})
    (layer,) = net.compare([PICTURE], ["ref"]).layers
    assert layer["layer"]["operator"] == "Conv"


def test_a_letterbox_has_bars_and_maps_back():
    net = load("rgb 48x40 letterbox fill=114", (1, 48, 48, 3), np.uint8)
    expected = np.pad(PICTURE, [(4, 4), (0, 0), (0, 0)], constant_values=114)
    np.testing.assert_array_equal(seen(net, PICTURE)[0], expected)
    np.testing.assert_array_equal(net.to_frame([[0, 4], [48, 44]]), [[0, 0], [48, 40]])


def test_without_a_size_each_frame_has_its_own():
    net = load("nv12 std=1", (1, 9, 9, 3))
    for width, height in [(64, 48), (20, 30)]:
        planes = random_planes(np.random.default_rng(width), "nv12", width, height)
        (result,) = net.run([stored("nv12", planes)]).values()
        x, y = places((width / 2, height / 2, width, height, 0), 9, 9)
        np.testing.assert_allclose(result[0], expected_rgb("nv12", planes, x, y), atol=NEAR)
        np.testing.assert_allclose(net.to_frame([9, 9]), [width, height], rtol=1e-6)
    with pytest.raises(ferrule.Error, match=r"no nv12 frame has the shape"):
        net.run([np.zeros((31, 20), np.uint8)])


def test_two_inputs_have_their_own_crops_beside_a_carried_one():
    b = Builder()
    names = ["left", "right", "total"]
    left, right, total = (b.parameter(np.float32, (1, 8, 8, 3), name) for name in names)
    result = b.node("Add", b.node("Sub", left, right), total)
    model = b.bytes(b.node("Identity", result), result)
    words = {f"frame.{name}": "rgb 48x40 std=1" for name in names[:2]}
    carried = {"carry.total": ferrule.load(model).outputs[1].name}
    net = ferrule.load(model, options=words | carried)
    net.set_crop(ferrule.Crop(4, 4, 8, 8), "left")
    net.set_crop(ferrule.Crop(14, 24, 8, 8), "right")
    for runs in (1, 2):
        (difference,) = net.run([PICTURE, PICTURE]).values()
        expected = runs * (PICTURE[:8, :8] * 1.0 - PICTURE[20:28, 10:18])
        np.testing.assert_array_equal(difference[0], expected)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "the formats are grey, rgb"),
        ("nv13", "starts with 'nv13'"),
        ("nv12 1920x1080 stride=1900", "takes 1920 bytes, but the stride is 1900"),
        ("rgb 100x100 stride=299", "takes 300 bytes, but the stride is 299"),
        ("nv12 1920x1080 rows=1000", "1080 high, but has only 1000 rows"),
        ("nv12 64x63", "even stride and rows"),
        ("nv12 stride=64", "need the frame's size"),
        ("nv12 2x2", "sides from 4"),
        ("rgba 32768x32768", "2 GiB|too large|limit"),
        ("nv12 letterbx", "unknown word 'letterbx'.*letterbox"),
        ("nv12 mean=1,2", "one number, or three"),
        ("nv12 std=0", "must not be 0"),
        ("nv12 64x64 std=1e-300", "out of range"),
    ],
)
def test_a_wrong_option_is_refused(words, message):
    with pytest.raises(ferrule.Error, match=message):
        load(words)


def test_an_input_that_is_no_picture_is_refused():
    with pytest.raises(ferrule.Error, match="not one picture of 1 or 3 channels"):
        load("rgb", (2, 8, 8, 3))
    with pytest.raises(ferrule.Error, match=r"give the size to resize to with 'shape\.picture'"):
        load("rgb", (1, 3, None, None))
    with pytest.raises(ferrule.Error, match=r"no such input.*picture"):
        load("rgb", **{"frame.pictur": "rgb"})
    net = load("rgb 48x40", (1, 3, None, None), **{"shape.picture": (1, 3, 5, 6)})
    assert seen(net, PICTURE).shape == (1, 3, 5, 6)


@pytest.mark.parametrize(
    ("crop", "message"),
    [
        ((5, 5, 0, 5), "cannot be 0 by 5 pixels"),
        ((5, 5, 5, -1), "cannot be 5 by -1 pixels"),
        ((5, 5, np.inf, 5), "cannot be inf by 5 pixels"),
        ((np.nan, 5, 5, 5), "cannot lie at"),
        ((5, 5, 5, 5, np.inf), "cannot lie at"),
        ((60, 5, 20, 20), "lies outside the frame of 48x40"),
        ((-10, -10, 100, 20, -np.pi / 4), "lies outside the frame of 48x40"),
    ],
)
def test_a_wrong_crop_is_refused(crop, message):
    net = load("rgb 48x40")
    whole = seen(net, PICTURE)
    with pytest.raises(ferrule.Error, match=message):
        seen(net, PICTURE, ferrule.Crop(*crop))
    np.testing.assert_array_equal(seen(net, PICTURE), whole)


def test_a_short_frame_and_an_input_without_frames_are_refused():
    with pytest.raises(ferrule.Error, match="its shape must be"):
        load("nv12 64x48").run([np.zeros((48, 64), np.uint8)])
    plain = ferrule.load(passing_model((1, 8, 8, 3)))
    with pytest.raises(ferrule.Error, match="does not take frames"):
        plain.set_crop(None)
    with pytest.raises(ferrule.Error, match="does not take frames"):
        plain.to_frame([0, 0])
