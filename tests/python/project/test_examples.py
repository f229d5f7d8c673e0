"""The examples in Python. Those in C are built against an installed Ferrule, in test_install.py."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import exports
import ferrule
from checkout import DIGITS, ROOT
from corpus import PHOTOS, model_path, samples
from environments import python_with, without

# Runs a command in a network of its own, which has nothing but loopback.
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_streaming_finds_each_word(corpus):
    silence, yes = (samples(corpus, name) for name in ("silence.wav", "yes.wav"))
    sound = (np.concatenate([silence, yes, silence, yes, silence]) * 32768).astype("<i2")
    model = model_path(corpus, "silero_vad_f32.onnx")
    command = [sys.executable, ROOT / "examples/stream_audio.py", model]
    lines = subprocess.check_output(command, input=sound.tobytes()).decode().splitlines()
    assert [line.split()[-1] for line in lines] == ["starts", "ends"] * 2
    times = [float(line.split()[0]) for line in lines]
    assert 1 < times[0] < times[1] < 2.3
    assert 3 < times[2] < times[3] < 4.3


def run_with_tokenizers(example, *arguments, text=None):
    python = python_with("export", os.environ.get("FERRULE_EXPORT_VENV"))
    environment = os.environ | {"PYTHONPATH": str(Path(ferrule.__file__).parents[1])}
    command = [python, ROOT / "examples" / example, *arguments]
    return subprocess.check_output(command, input=text, env=environment, text=True)


@pytest.mark.full
@pytest.mark.as_shipped
@pytest.mark.parametrize("name", ["smollm2_int4", "smollm2"])
def test_the_chat_answers_and_remembers(name):
    text = "Hello, my name is Alice.\nWhat is my name?\n"
    answers = run_with_tokenizers("chat.py", exports.path(name).parent, text=text).split("> ")
    assert "Hello" in answers[1]
    assert "Alice" in answers[2]


@pytest.mark.full
@pytest.mark.as_shipped
@pytest.mark.parametrize("name", ["whisper", "whisper_int8"])
def test_whisper_hears_the_word(corpus, name):
    heard = run_with_tokenizers(
        "transcribe.py", exports.path(name).parent, corpus / "inputs/yes.wav"
    )
    assert heard.strip(" .!\n").lower() == "yes"


# Takes Ray's place, and ends the example where the cluster would start.
STAND_IN = """
import os, pathlib, sys
def init(address, **settings):
    print(os.environ["RAY_USAGE_STATS_ENABLED"], *os.listdir(pathlib.Path.home()))
    sys.exit()
"""


def test_the_ray_example_keeps_its_own_cluster_from_asking_where_it_is(tmp_path):
    (tmp_path / "ray.py").write_text(STAND_IN)
    environment = without("RAY_USAGE_STATS_ENABLED") | {
        "HOME": str(tmp_path),
        "PYTHONPATH": f"{tmp_path}:{Path(ferrule.__file__).parents[1]}",
    }
    command = [sys.executable, ROOT / "examples/score_folder.py", DIGITS]
    printed = subprocess.check_output([*command, "photos", "scores"], env=environment)
    assert printed == b"0 ray_bootstrap_config.yaml\n"


def isolation():
    works = shutil.which("unshare") and not subprocess.run([*ISOLATED, "true"]).returncode
    return ISOLATED if works else []


@pytest.mark.full
@pytest.mark.as_shipped
def test_ray_scores_a_folder(corpus, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    for name in PHOTOS:
        for copy in range(2):
            shutil.copy(corpus / "inputs" / name, photos / f"{copy}{name}")
    (photos / "broken.jpg").write_text("not a picture")
    (photos / "notes.txt").write_text("not even by name")

    # Without this file Ray asks the clouds' metadata services where it is, even with no reports.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")
    model = model_path(corpus, "mobilenet_v2_224_u8.tflite")
    command = [python_with("ray"), ROOT / "examples/score_folder.py", model, photos, "scores"]
    with tempfile.TemporaryDirectory() as short_path:  # for the names of sockets
        environment = without("RAY_ADDRESS") | {
            "HOME": str(tmp_path),
            "RAY_TMPDIR": short_path,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps it to loopback
        }
        subprocess.run([*isolation(), *command], check=True, cwd=tmp_path, env=environment)

    tables = [path.read_text().splitlines() for path in (tmp_path / "scores").glob("*.csv")]
    rows = [row for table in tables for row in csv.DictReader(table)]
    labels = [*(corpus / "labels/imagenet_1001.txt").read_text().splitlines(), "unreadable"]
    expected = [(f"{copy}{name}", label) for name, label in PHOTOS.items() for copy in range(2)]
    found = [(Path(row["path"]).name, labels[int(row["class"])]) for row in rows]
    assert sorted(found) == sorted([*expected, ("broken.jpg", "unreadable")])
    assert len({row["worker"] for row in rows}) <= 2
