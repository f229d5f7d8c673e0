"""That the benchmark reports truly. Nothing here depends on how long anything takes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def bench(corpus, *arguments):
    command = [sys.executable, "-m", "bench", "--corpus", corpus, "--json", "-t1", "-s0"]
    command.append("--peer-only")
    result = subprocess.run([*command, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def test_both_peers_are_timed_and_summarised(corpus):
    status, report = bench(corpus, "--profile", "kws_dscnn_i8", "mnist_f32.onnx")
    assert status == 0
    assert [row["peer"] for row in report["results"]] == ["LiteRT", "ONNX Runtime"]
    assert all(row["steps"] for row in report["results"])
    first, second = (row["peer_ms"] / row["ferrule_ms"] for row in report["results"])
    (summary,) = report["summaries"]
    assert summary["geometric_mean"] == pytest.approx((min(first, 3) * min(second, 3)) ** 0.5)
    assert summary["worst"] == pytest.approx(min(first, second))


def test_a_model_that_does_not_load_is_reported(corpus):
    status, report = bench(corpus, "-O", "backends=absent", "mnist_f32.onnx")
    assert status == 1
    assert "absent" in report["results"][0]["problem"]
    assert report["summaries"][0]["failed"] == ["mnist_f32.onnx"]


def test_a_wrong_answer_does_not_count(corpus):
    options = ["-O", "backends=ref", "-O", "precision=fp16"]  # too coarse for the bound on fp32
    status, report = bench(corpus, *options, "mnist_f32.onnx")
    assert status == 1
    assert "differ" in report["results"][0]["problem"]
    assert report["summaries"][0]["geometric_mean"] is None
