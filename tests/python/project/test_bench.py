"""That the benchmark reports truly. Nothing here depends on how long anything takes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from checkout import ROOT

PAGES = ["README.md", "docs/performance.md"]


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
    assert summary["sets"]["corpus"]["most_on_ref"] == 0


def test_a_set_is_chosen_and_its_time_on_ref_is_given(corpus):
    status, report = bench(corpus, "--quick", "--set", "wider", "-O", "backends=ref", "ad01")
    assert status == 0
    assert [(row["set"], row["ref_share"]) for row in report["results"]] == [("wider", 1)]


def test_a_model_with_state_is_checked_from_its_start(corpus):
    status, report = bench(corpus, "--quick", "okay_nabu")
    assert (status, report["results"][0]["error"]) == (0, 0)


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


def test_publishing_rewrites_only_the_figures(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench.language import results_in
    from bench.measure import Result, Rival
    from bench.publish import publish

    def row(model, speed, rival):
        times = {"ferrule_ms": 2, "peer_ms": 2 * speed, "speed": speed}
        return Result(model, "corpus", 1, devices={"cpu": "avx2"}, rivals={"ncnn": rival}, **times)

    (tmp_path / "docs").mkdir()
    pages = [Path(shutil.copy(ROOT / page, tmp_path / page)) for page in PAGES]
    before = [page.read_text() for page in pages]
    table = [
        row("a.onnx", 4 / 3, Rival(3)),
        row("b.onnx", 50, Rival(1, problem="wrong")),
        *results_in(
            "threads: 1      Ferrule ms   peer ms   speed\n"
            "A decoder, 4 bits     1.00      2.00   2.00x  0.10 from fp32\n"
            "    with a cache      4.00      1.00   0.25x\n"
            "Planning              0.50  3.0% of an inference\n"
        ),
    ]
    publish({"processor": "Z (1)", "cores": 2, "load": 0}, [table], tmp_path)

    readme, manual = after = [page.read_text() for page in pages]
    headline = " ".join(readme.split())
    assert "**1.19x** at 1 thread" in headline  # the fourth root of 4/3 * 3 * 2 * 1/4
    assert "The lowest is 0.25x, for A decoder, 4 bits, with a cache at 1 thread" in headline
    assert "| 2 | 2.00x | 1.33x |" in readme
    assert "| b.onnx | 2 | 100 | **50.00x** | (0.50x) |  |  |" in manual
    assert "| **mean of all** |  |  | **1.19x** | **1.50x** |  |  |" in manual
    assert "b.onnx" in ElementTree.parse(tmp_path / "docs/performance.svg").getroot().itertext()
    figures = re.compile("<!-- (headline|tables) -->.*?<!-- end -->", re.DOTALL)
    assert [figures.sub("", page) for page in after] == [figures.sub("", page) for page in before]
