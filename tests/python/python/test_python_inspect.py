"""Comparing, watching, profiling and saving from Python."""

import json
import locale
import subprocess

import numpy as np
import pytest

import ferrule
from onnx_samples import INNER, MIXED, X, mixer
from random_graphs import random_graph


@pytest.fixture
def path(cli):
    return mixer(cli)


def test_compare_finds_a_fault_and_saves_its_case(cli, path):
    planted = {"plugins": cli.plugin("faulty"), "faulty.layer": "mixer", "faulty.when": "alone"}
    comparison = ferrule.load(path, ["faulty"], options=planted).compare([X], against=["ref"])
    assert comparison.differs
    assert [layer["name"] for layer in comparison.first["chain"]] == ["mixer", "../a\nb"]
    assert "layer 1 '../a\\x0ab' (Relu)" in str(comparison)
    comparison.save_case(cli.folder / "case")
    (result,) = ferrule.load(cli.folder / "case").run([X]).values()
    np.testing.assert_array_equal(result, INNER["../a\nb"])


def test_compare_with_values(path):
    net = ferrule.load(path)
    assert not net.compare([X], expected=INNER).differs
    comparison = net.compare([X], expected={**INNER, "mixed": MIXED * 1.5}, tolerance=0.1)
    assert comparison.first["own_error"] == pytest.approx(1 / 3)
    with pytest.raises(ferrule.Error, match="either"):
        net.compare([X])


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 3000), marks=pytest.mark.full)], ids=["few", "many"]
)
def test_compare_follows_every_pass(seeds):
    """A tensor of the plan that was taken for the wrong one of the model would differ."""
    for seed in seeds:
        content, feeds = random_graph(seed)
        comparison = ferrule.load(content, ["ref"], 1).compare(feeds, options={"optimise": 0})
        assert not comparison.first, f"seed {seed}:\n{comparison}"


def test_watch_shows_the_plans_tensors_or_all_that_are_kept(path, backends):
    def seen(**options):
        tensors = {}
        ferrule.load(path, backends, options=options).watch(
            [X], lambda name, values, layers: tensors.update({name: values.tolist()})
        )
        return tensors

    assert "mixed" not in seen()
    kept = seen(all_outputs=1)
    assert {name: kept[name] for name in INNER} == {k: v.tolist() for k, v in INNER.items()}
    with pytest.raises(ZeroDivisionError):
        ferrule.load(path, backends).watch([X], lambda *_: 1 / 0)


def test_measure_and_the_other_reports(path):
    net = ferrule.load(path)
    profile = net.profile([X], runs=3, ceilings=False)
    assert sum(layer["macs"] for layer in profile.layers) == X.size * 2
    assert profile.total_ms == pytest.approx(sum(layer["time_ms"] for layer in profile.layers))
    assert "median of 3 runs" in str(profile)
    assert "mixer" in [event["name"] for event in json.loads(profile.trace())["traceEvents"]]
    assert '"time_ms": ' in profile.html()
    assert '"time_ms": ' not in net.explain_as("html")
    assert net.explain_as("dot").startswith("digraph")


def test_save(cli, path):
    ferrule.load(path).save(cli.folder / "saved")
    net = ferrule.load(cli.folder / "saved")
    assert net.format == "ferrule"
    np.testing.assert_array_equal(net.run([X])["y"], -np.maximum(MIXED, 0))


def test_reports_and_text_inputs_ignore_a_locales_decimal_comma(cli, path, monkeypatch):
    codes = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    (cli.folder / "map").write_text(f"<code_set_name> ASCII\nCHARMAP\n{codes}END CHARMAP\n")
    numeric = 'decimal_point ","\nthousands_sep "."\ngrouping 3'
    (cli.folder / "source").write_text(f"LC_NUMERIC\n{numeric}\nEND LC_NUMERIC\n")
    command = ["localedef", "-c", "-f", "./map", "-i", "./source", "./comma"]
    subprocess.run(command, cwd=cli.folder, capture_output=True)  # warns of the other categories
    monkeypatch.setenv("LOCPATH", str(cli.folder))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "comma")
    try:
        assert locale.str(0.5) == "0,5"
        comparison = ferrule.load(path).compare([X], expected={"mixed": MIXED * 2})
        assert comparison.first["own_error"] == 0.5
        assert "error is 0.5," in str(comparison)
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)

    monkeypatch.setenv("LC_NUMERIC", "comma")
    (cli.folder / "x").write_text("1.5")
    assert cli.json("run", cli.echo(np.float32, [1]), "-i", "x")["outputs"][0]["max"] == 1.5
