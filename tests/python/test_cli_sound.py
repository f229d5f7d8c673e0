"""WAV files as inputs."""

import numpy as np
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
        ([32], wav(SAMPLES).replace(b"\x10\0\0\0\1\0", b"\x10\0\0\0\7\0"), "compressed (coding 7)"),
    ],
    ids=["features", "samples cut", "header cut", "compressed"],
)
def test_what_cannot_be_used_is_named(cli, shape, content, message):
    (cli.folder / "sound").write_bytes(content)
    assert message in cli.error("run", cli.echo(np.float32, shape), "-i", "sound")
