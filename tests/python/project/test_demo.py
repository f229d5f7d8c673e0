import re
import subprocess

import numpy as np
import onnxruntime
from sklearn.datasets import load_digits

import ferrule
from checkout import ROOT
from corpus import relative_error

DEMO = ROOT / "demo"


def test_the_demo_names_its_picture(build_dir):
    command = [build_dir / "ferrule", "run", "digits.onnx", "-i", "digit.png"]
    run = subprocess.run(
        [*command, "--labels", "labels.txt"], cwd=DEMO, capture_output=True, text=True, check=True
    )
    labels = (DEMO / "labels.txt").read_text().split()
    assert next(word for word in run.stdout.split() if word in labels) == "three"
    assert "cpu" in run.stdout
    assert re.search(r"\d (ms|us|µs)", run.stdout)


def test_the_demo_model_reads_digits_that_it_never_saw(backends):
    digits = load_digits()
    pictures = (digits.images[-300:, None, None] / 16).astype(np.float32)
    net = ferrule.load(DEMO / "digits.onnx", backends=backends)
    oracle = onnxruntime.InferenceSession(DEMO / "digits.onnx")
    got = np.concatenate([net.run([x])["probabilities"] for x in pictures])
    expected = np.concatenate([oracle.run(None, {"picture": x})[0] for x in pictures])
    assert relative_error(got, expected) < 1e-4
    assert np.mean(got.argmax(axis=1) == digits.target[-300:]) > 0.9
