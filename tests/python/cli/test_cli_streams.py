"""bench at a frame rate and in streams, profile's slowest steps, and info's MACs."""

import numpy as np
import pytest

from checkout import DIGITS, ROOT
from onnx_builder import Builder
from pixel_formats import passing_model


def test_paced_streams_run_no_faster_than_their_frames(cli):
    (cli.folder / "m.onnx").write_bytes(passing_model((1, 8, 8, 3)))
    flags = ["m.onnx", "-O", "frame=nv12 64x48", "--fps", 50, "--streams", 3, "--runs", 4]
    report = cli.json("bench", *flags)
    assert (report["streams"], report["runs"], report["fps"]) == (3, 12, 50)
    assert 0 < report["runs_per_second"] <= 150.001
    assert report["processor_ms_per_run"] > 0
    printed = cli("bench", *flags).stdout
    assert " at 50 a second: " in printed
    assert "% of one core" in printed


def test_a_frame_comes_from_a_raw_file_and_not_from_a_picture(cli):
    (cli.folder / "m.onnx").write_bytes(passing_model((1, 8, 8, 3)))
    (cli.folder / "red.nv12").write_bytes(bytes([81] * 64 * 48 + [90, 240] * 32 * 24))
    flags = ["m.onnx", "-O", "frame=nv12 64x48", "-i"]
    result, _ = cli.output(*flags, "red.nv12")
    np.testing.assert_allclose(result, np.broadcast_to([1, 0, 0], result.shape), atol=0.005)
    assert "takes frames" in cli.error("run", *flags, ROOT / "demo/digit.png", status=2)


def test_frames_are_compared_and_need_a_size_to_be_random(cli):
    printed = cli("compare", DIGITS, "-O", "frame=yuyv 64x48", "--against", "ref").stdout
    assert "they agree" in printed
    assert "frames have no size" in cli.error("bench", DIGITS, "-O", "frame=nv12", status=2)


@pytest.mark.parametrize(("command", "key"), [("save", "frame"), ("export", "frame.picture")])
def test_a_file_is_not_written_without_the_frames_that_were_asked_for(cli, command, key):
    (cli.folder / "m.onnx").write_bytes(passing_model((1, 8, 8, 3)))
    flags = ["m.onnx", "-O", f"{key}=nv12 64x48", "-o", "written"]
    assert "'frame' is not written" in cli.error(command, *flags, status=2)
    assert not (cli.folder / "written").exists()


def test_frames_that_no_machine_could_keep_up_with_are_late_or_dropped(cli):
    report = cli.json("bench", DIGITS, "--fps", 1e8, "--runs", 5)
    assert report["late_frames"] == 5
    assert report["dropped_frames"] >= 4


@pytest.mark.parametrize("flags", [["--fps", 0], ["--streams", 0], ["--streams", 2, "--decode", 2]])
def test_wrong_pacing_is_refused(cli, flags):
    assert flags[0] in cli.error("bench", DIGITS, *flags, status=2)


def test_profile_lists_the_slowest_steps(cli):
    everything = cli.json("profile", DIGITS, "--sort", "--runs", 3)
    times = [layer["time_ms"] for layer in everything["layers"]]
    assert times == sorted(times, reverse=True)
    assert sorted(layer["step"] for layer in everything["layers"]) == list(range(len(times)))
    top = cli.json("profile", DIGITS, "--top", 2, "--runs", 3)
    first, second = (layer["time_ms"] for layer in top["layers"])
    assert first >= second >= (top["total_ms"] - first - second) / (len(times) - 2) > 0


def test_info_counts_macs_once_shapes_are_known(cli):
    b = Builder()
    x = b.parameter(np.float32, (1, 3, None, None), "x")
    (cli.folder / "m.onnx").write_bytes(b.bytes(b.node("Conv", x, np.ones((5, 3, 3, 3), "f"))))
    assert cli.json("info", "m.onnx")["macs"] is None
    assert "depend on the inputs" in cli("info", "m.onnx").stdout
    fixed = ["info", "m.onnx", "--shape", "x=1x3x202x102"]
    assert cli.json(*fixed)["macs"] == 200 * 100 * 5 * 27
    assert "MACs       2.70 M\n" in cli(*fixed).stdout
