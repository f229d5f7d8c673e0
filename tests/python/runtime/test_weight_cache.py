"""Packed weights in `cache_dir`: read back when they fit, and otherwise packed again."""

import logging
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ferrule
from onnx_builder import Builder
from onnx_oracle import run

X = np.random.default_rng(0).standard_normal((1, 8, 6, 6)).astype(np.float32)


def convolutions(seed):
    """Every seed gives a file of the same size, with the weights in the same places."""
    random, builder = np.random.default_rng(seed), Builder(open_shapes=True)
    y = builder.input(X)
    for depth, groups in (8, 1), (1, 8), (8, 1):
        weights = random.standard_normal((8, depth, 3, 3)).astype(np.float32)
        y = builder.node("Conv", y, weights, group=groups, pads=[1] * 4)
    return builder.bytes(y)


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(convolutions(1))
    np.save(path.with_suffix(".npy"), X)
    return path


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "made" / "cache"


def packs(model, cache, threads=1, **options):
    """Checks a start's result against ONNX Runtime, and tells whether it packed any weights."""
    net = ferrule.load(model, threads=threads, options={"cache_dir": cache, **options})
    (actual,) = net.run([X]).values()
    contents = model if isinstance(model, bytes) else model.read_bytes()
    (expected,) = run(contents, {net.inputs[0].name: X}).values()
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
    assert net.counters()["weight_bytes"] > 0
    return net.counters()["weights_packed"] > 0


def test_a_second_start_packs_and_writes_nothing(model, cache):
    assert packs(model, cache)
    (file,) = cache.iterdir()
    written = file.stat()
    assert not packs(model, cache)
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)


def test_models_in_memory_are_told_apart(cache):
    models = [convolutions(1), convolutions(2)]
    assert [packs(model, cache) for model in models * 2] == [True, True, False, False]


def test_a_retrained_model_of_the_same_size_and_time_is_told_apart(model, cache):
    assert packs(model, cache)
    before = model.stat()
    model.write_bytes(convolutions(2))
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert model.stat().st_size == before.st_size
    assert [packs(model, cache), packs(model, cache)] == [True, False]


@pytest.mark.parametrize("map_files", [0, 1])
def test_a_moved_model_and_folder_serve_other_threads(model, cache, tmp_path, map_files):
    assert packs(model, cache)
    moved = shutil.copytree(cache, tmp_path / "device")
    assert not packs(model.rename(moved / "renamed"), moved, threads=3, map_files=map_files)
    assert len(list(moved.glob("*.weights"))) == 1


def test_the_folder_keeps_to_its_limit_by_removing_what_was_used_least_recently(cache):
    models = [convolutions(seed) for seed in range(4)]
    packs(models[0], cache)
    (first,) = cache.iterdir()
    limit = {"cache_dir_limit": 7 * first.stat().st_size // 2}
    assert packs(models[1], cache, **limit)
    assert packs(models[2], cache, **limit)
    for file in cache.iterdir():  # so that the clock's grain does not matter
        os.utime(file, (0, 0) if file == first else (1000, 1000))
    strangers = [cache / "notes.txt", cache / f"{0:016x}.jpg"]
    for stranger in strangers:
        stranger.write_bytes(bytes(100_000))
        os.utime(stranger, (0, 0))

    assert not packs(models[0], cache, **limit)
    assert packs(models[3], cache, **limit)
    assert len(list(cache.glob("*.weights"))) == 3
    assert first.exists()
    assert all(stranger.exists() for stranger in strangers)


def test_a_file_above_the_limit_is_not_written(model, cache, caplog):
    with caplog.at_level(logging.WARNING):
        assert packs(model, cache, cache_dir_limit="1K")
    assert "cache_dir_limit is 1024" in caplog.text
    assert not list(cache.iterdir())


def test_each_set_of_options_keeps_its_own(model, cache):
    settings = [{}, {"cpu.isa": "portable"}]
    assert [packs(model, cache, **each) for each in settings * 2] == [True, True, False, False]


def flipped(contents, place):
    spoilt = bytearray(contents)
    spoilt[place] ^= 1
    return bytes(spoilt)


def test_a_damaged_file_is_made_again(model, cache):
    packs(model, cache)
    (file,) = cache.iterdir()
    whole = file.read_bytes()
    flips = [flipped(whole, place) for place in (0, 64, 90, len(whole) // 2, -1)]
    for spoilt in b"", whole[:70], whole[:-1], whole + b"\0", bytes(len(whole)), *flips:
        file.write_bytes(spoilt)
        assert [packs(model, cache), packs(model, cache)] == [True, False]


def test_a_network_outlives_its_file(model, cache):
    packs(model, cache)
    net = ferrule.load(model, threads=1, options={"cache_dir": cache})
    (expected,) = net.run([X]).values()
    shutil.rmtree(cache)
    np.testing.assert_array_equal(*net.run([X]).values(), expected)


def test_a_folder_that_cannot_be_written_is_only_a_warning(model, caplog):
    with caplog.at_level(logging.WARNING):
        assert packs(model, model / "cache")
    assert "the packed weights are not kept" in caplog.text


def start_command(command, model, cache, library=None):
    """Runs the model in a new process, and gives the bytes of its output."""
    environment = os.environ | ({"LD_LIBRARY_PATH": str(library)} if library else {})
    arguments = ["run", model, "-i", model.with_suffix(".npy"), "-O", f"cache_dir={cache}"]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [command, *arguments, "-o", folder], env=environment, capture_output=True, check=True
        )
        assert b"not kept" not in done.stderr
        return Path(folder, "output_0.npy").read_bytes()


def test_processes_that_start_together_leave_one_whole_file(build_dir, model, cache):
    command = build_dir / "ferrule"
    alone = start_command(command, model, cache.parent / "alone")
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: start_command(command, model, cache), range(6))) == {alone}
    (file,) = cache.iterdir()
    written = file.stat().st_ino
    assert start_command(command, model, cache) == alone
    assert file.stat().st_ino == written


def test_another_build_does_not_use_the_file(build_dir, model, cache, tmp_path):
    """The other build is this one with another build ID."""
    other = tmp_path / "other"
    other.mkdir()
    for file in build_dir / "ferrule", *build_dir.glob("libferrule.so*"):
        contents = file.read_bytes()
        note = contents.index(b"\3\0\0\0GNU\0")
        (other / file.name).write_bytes(flipped(contents, note + 8))
        shutil.copymode(file, other / file.name)
    expected = start_command(build_dir / "ferrule", model, cache)
    (file,) = cache.iterdir()
    before = file.read_bytes()
    assert start_command(other / "ferrule", model, cache, other) == expected
    assert list(cache.iterdir()) == [file]
    assert file.read_bytes() != before
