"""Recordings as inputs."""

import os
import subprocess

import numpy as np
import onnx
import pytest

import corpus as published
from wav_builder import SAMPLES, wav


def _run(cli, dtype, shape, content):
    (cli.folder / "sound").write_bytes(content)
    return cli.output(cli.echo(dtype, shape), "-i", "sound")


@pytest.mark.parametrize(
    "form",
    [
        *({"bits": bits} for bits in (8, 16, 24, 32)),
        {"bits": 32, "floats": True},
        {"bits": 64, "floats": True, "extensible": True},
        {"bits": 24, "extensible": True},
        {"order": ">"},
        {"size": 0xFFFFFFFF},
    ],
    ids=str,
)
def test_every_coding_gives_the_samples(cli, form):
    values, _ = _run(cli, np.float32, ["batch", "time"], wav(SAMPLES, **form))
    np.testing.assert_array_equal(values, SAMPLES[None].astype(np.float32), strict=True)


STEREO = np.stack([SAMPLES, np.full(32, 0.5)], 1)


@pytest.mark.parametrize(
    ("dtype", "shape", "expected", "said"),
    [
        (np.float32, [32], STEREO.mean(1), "2 channels mixed"),
        (np.float32, [1, 2, 32], STEREO.T[None], "16000 Hz"),
        (np.float32, [20, 2], STEREO[:20], "cut to 20"),
        (np.float32, [40, 2], np.pad(STEREO, [(0, 8), (0, 0)]), "padded with silence to 40"),
        (np.int16, ["time", 2], STEREO * 32768, "16-bit values"),
    ],
)
def test_a_recording_is_fitted_to_the_input(cli, dtype, shape, expected, said):
    values, printed = _run(cli, dtype, shape, wav(STEREO))
    np.testing.assert_array_equal(values, expected.astype(dtype), strict=True)
    assert said in printed


def test_a_published_recording_reads_as_python_reads_it(cli, corpus):
    values, _ = cli.output(cli.echo(np.float32, ["time"]), "-i", corpus / "inputs/yes.wav")
    np.testing.assert_array_equal(values, published.samples(corpus, "yes.wav"))


@pytest.mark.parametrize(
    ("shape", "content", "message"),
    [
        ([1, 49, 10, 1], wav(SAMPLES), "if it takes features"),
        ([32], wav(SAMPLES)[:-9], "cut short: its samples take 64 bytes, but only 55"),
        ([32], wav(SAMPLES)[:36], "does not say how it is coded"),
        ([32], b"OggS" + bytes(99), "libsndfile cannot read it"),
    ],
    ids=["features", "samples cut", "header cut", "damaged"],
)
def test_what_cannot_be_used_is_named(cli, shape, content, message):
    (cli.folder / "sound").write_bytes(content)
    assert message in cli.error("run", cli.echo(np.float32, shape), "-i", "sound")


TONE = 0.5 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000) * np.hanning(16000)


def _converted(cli, name, *settings, source=None):
    (cli.folder / "tone.wav").write_bytes(wav(TONE))
    subprocess.run(["sox", "-D", source or "tone.wav", *settings, name], cwd=cli.folder, check=True)
    return name


def _distance(values, expected):
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "settings", "bound"),
    [
        ("x.flac", [], 2e-4),
        ("x.aiff", [], 2e-4),
        ("x.ogg", [], 0.05),
        ("x.wav", ["-e", "mu-law"], 0.02),
        ("x.wav", ["-r", "8000"], 1e-3),
        ("x.flac", ["-r", "44100", "-c", "2"], 1e-3),
    ],
    ids=str,
)
def test_other_formats_and_rates_give_the_tone(cli, name, settings, bound):
    words = cli.echo(np.float32, ["time"]), "-i", _converted(cli, name, *settings)
    assert _distance(cli.output(*words, "--rate", 16000)[0], TONE) < bound


def test_an_onnx_files_stated_rate_is_used(cli):
    path = cli.folder / cli.echo(np.float32, ["time"])
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"sample_rate": "16000"})
    onnx.save(model, path)
    recording = _converted(cli, "x.wav", "-r", "44100")
    assert _distance(cli.output(path, "-i", recording)[0], TONE) < 1e-3
    assert cli.output(path, "-i", recording, "--rate", 8000)[0].shape == (8000,)


def test_a_stereo_flac_of_speech_gives_the_wavs_samples(cli, corpus):
    """libsoxr's pass band ends at 91% of 8 kHz, and a second's spectrum has a bin for each Hz."""
    flac = _converted(cli, "x.flac", "-r", "44100", "-c", "2", source=corpus / "inputs/yes.wav")
    values, printed = cli.output(cli.echo(np.float32, [1, 16000]), "-i", flac, "--rate", 16000)
    assert "FLAC, 44100 samples at 44100 Hz, resampled to 16000 Hz, 2 channels mixed" in printed
    spectra = np.fft.rfft([values[0], published.samples(corpus, "yes.wav")])[:, :7200]
    assert _distance(*spectra) < 2e-3


@pytest.mark.parametrize(("start", "is_speech"), [(0, False), (8000, True)])
def test_a_stereo_flac_gives_a_speech_model_the_wavs_answer(cli, corpus, start, is_speech):
    """Silero's voice detector hears 576 samples at 16 kHz. The word is in mid-recording."""
    (cli.folder / "yes.wav").write_bytes(wav(published.samples(corpus, "yes.wav")[start:]))
    flac = _converted(cli, "x.flac", "-r", "44100", "-c", "2", source="yes.wav")
    words = [published.model_path(corpus, "silero_vad_f32.onnx"), "--shape", "input=1x576"]
    words += ["-i", "state=" + cli.save("state.npy", np.zeros((2, 1, 128), np.float32))]
    words += ["-i", "sr=" + cli.save("sr.npy", np.int64(16000))]
    expected = cli.output(*words, "-i", "yes.wav")[0].item()
    chance = cli.output(*words, "-i", flac, "--rate", 16000)[0].item()
    assert (expected > 0.5) == (chance > 0.5) == is_speech
    assert chance == pytest.approx(expected, abs=0.01)


def test_an_mp3_without_a_tag_is_decoded(cli):
    """A frame of MPEG-1 at 128 kbit/s and 32 kHz has 576 bytes, and 1,152 samples: here silent."""
    values, _ = _run(cli, np.float32, ["time"], (b"\xff\xfb\x98\xc0" + bytes(572)) * 20)
    np.testing.assert_array_equal(values, np.zeros(20 * 1152, np.float32), strict=True)


@pytest.mark.parametrize("name", ["x.flac", "x.ogg"])
def test_a_recording_that_is_cut_short_is_refused(cli, name):
    path = cli.folder / _converted(cli, name)
    path.write_bytes(path.read_bytes()[:-200])
    assert "cut short" in cli.error("run", cli.echo(np.float32, ["time"]), "-i", name)


def test_without_the_libraries_wav_is_still_read(cli):
    for library in ("libsndfile.so.1", "libsoxr.so.0"):
        (cli.folder / library).write_text("not a library")
    flac, broken = _converted(cli, "x.flac"), os.environ | {"LD_LIBRARY_PATH": str(cli.folder)}
    run = "run", cli.echo(np.float32, ["time"]), "-i"
    assert "16000 samples" in cli(*run, "tone.wav", "--rate", 16000, env=broken).stdout
    assert "libsndfile" in cli(*run, flac, status=1, env=broken).stderr
    assert "libsoxr" in cli(*run, "tone.wav", "--rate", 8000, status=1, env=broken).stderr
