"""The conformance kit: it passes sound backends and catches planted faults."""

import re
import shlex

import pytest

from checkout import ROOT
from pins import assert_pinned


def check_planted(cli, name, fault, *flags, status=3):
    plugin = ["--plugin", cli.plugin(name), "-O", f"{name}.fault={fault}"]
    return cli.json("backends", "--check", name, *plugin, *flags, status=status)


def check_rescale(cli, name, fault, *flags, status=3):
    return check_planted(cli, name, fault, "--layer", "rescale", *flags, status=status)


@pytest.mark.parametrize(
    ("backend", "flags"),
    [
        ("ref", ""),
        ("cpu", ""),
        ("tosa", ""),
        pytest.param("opencl", "--cases 3 --timeout 120", marks=pytest.mark.full),
    ],
)
def test_built_in_backends_pass_and_claim_what_is_pinned(cli, backend, flags):
    printed = cli("backends", "--check", backend, *flags.split(), timeout=None).stdout
    assert_pinned(ROOT / f"tests/check_counts/{backend}.txt", printed.split("\n\n")[0] + "\n")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("skeleton", "--cases 3"),
        ("npu", "--cases 3"),
        pytest.param("skeleton", "", marks=pytest.mark.full),
        pytest.param("npu", "", marks=pytest.mark.full),
        pytest.param("npu", "-O precision=fp16", marks=pytest.mark.full),
    ],
)
def test_the_example_and_the_test_accelerator_pass(cli, name, flags):
    report = cli.json("backends", "--check", name, "--plugin", cli.plugin(name), *flags.split())
    assert {"conv", "binary"} <= {entry["layer"] for entry in report["counts"] if entry["claimed"]}


@pytest.mark.full
@pytest.mark.parametrize("flags", ["-t 1", "-t 3 -O cpu.isa=portable"])
def test_cpu_passes_many_more_cases(cli, flags):
    cli("backends", "--check", "cpu", "--seed", 1, "--cases", 60, *flags.split())


def test_every_layer_that_is_offered_has_a_generator(cli):
    header = (ROOT / "include/ferrule/graph.h").read_text()
    listing = header.split("enum frl_op {")[1].split("} frl_op;")[0]
    # A comment lies above its layer or beside it.
    rows = re.findall(r"(?:/\*((?:(?!\*/).)*)\*/\s*)?FRL_OP_(\w+) =\s+\d+,([^\n]*)", listing, re.S)
    offered = {name.lower() for above, name, beside in rows if "expands:" not in above + beside}
    report = check_planted(cli, "planted", "none", "--cases", 1, status=0)
    covered = {entry["layer"] for entry in report["counts"] if "chain" not in entry["layer"]}
    # An iota always folds to a constant, and the rest have no meaning of their own to check.
    assert covered == offered - {"iota", "if", "loop", "custom", "fused"}


@pytest.mark.parametrize("name", ["planted", "planted_device"])
def test_a_plugin_without_faults_passes(cli, name):
    report = check_rescale(cli, name, "chatter", status=0)
    claimed = {(entry["layer"], entry["dtype"]) for entry in report["counts"] if entry["claimed"]}
    assert claimed == {("rescale", "int8")}


@pytest.mark.parametrize(
    ("name", "fault", "message"),
    [
        ("planted", "ties_away", "but ref gives"),
        ("planted", "rounds_once", "but ref gives"),
        ("planted", "wraps", "but ref gives"),
        ("planted", "unwritten", "but ref gives"),
        ("planted", "overrun", "wrote past the end"),
        ("planted", "underrun", "wrote before the start"),
        ("planted", "scratch", "wrote past the end of a block of 10 bytes"),
        ("planted", "overread", "it crashed|it ended the process"),
        ("planted", "clobber", "wrote into input 0"),
        ("planted", "leak", "leaked"),
        ("planted", "crash", "it crashed: Aborted"),
        ("planted_device", "overrun", "past the end .* 'planted_memory'"),
        ("planted_device", "scratch", "past the end .* 'planted_memory'"),
        ("planted_device", "one_in_flight", "with two runners at once"),
        ("planted_device", "jams", "after a cancelled run"),
        ("planted_device", "clobber", "but ref gives|other bits"),
    ],
)
def test_a_planted_fault_is_caught_and_can_be_repeated(cli, name, fault, message):
    (failure,) = check_rescale(cli, name, fault)["failures"]
    assert (failure["layer"], failure["dtype"]) == ("rescale", "int8")
    assert re.search(message, failure["message"])
    assert failure["message"] in cli(*shlex.split(failure["command"])[1:], status=3).stdout


@pytest.mark.parametrize(
    ("option", "layer", "message"),
    [
        ("shape_blind=1", "fusion_chain", "in a later shape.*the program is for another shape"),
        ("shape_blind=1", "long_chain", "in a later shape.*the program is for another shape"),
        ("fail=long_program", "long_chain", "planted fault in long_program"),
    ],
)
def test_a_fault_of_a_compiler_is_caught(cli, option, layer, message):
    flags = ["--plugin", cli.plugin("npu"), "-O", f"npu.{option}", "--layer", layer]
    (failure,) = cli.json("backends", "--check", "npu", *flags, status=3)["failures"]
    assert re.search(message, failure["message"])


@pytest.mark.parametrize("seed", range(3))
def test_a_failing_case_shrinks(cli, seed):
    (failure,) = check_rescale(cli, "planted", "overrun", "--seed", seed)["failures"]
    shape = re.match(r"x0 = input int8 \[(.*?)\]", failure["description"])[1]
    assert shape.replace("1, ", "") in {"3", "2, 2"}
    assert "rescale(x0) rounding=float" in failure["description"]


def test_a_hang_is_a_failing_case(cli):
    (failure,) = check_rescale(cli, "planted", "hang", "--timeout", 0.5)["failures"]
    assert "did not finish within 0.5 seconds" in failure["message"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("map_offset", "mapping a buffer"),
        ("import_copies", "importing 'fd'"),
        ("import_closes", "closed the caller's descriptor"),
        ("export_offset", "exporting 'fd'"),
    ],
)
def test_a_broken_buffer_kind_is_caught(cli, fault, message):
    failure = check_rescale(cli, "planted_device", fault)["failures"][0]
    assert failure["buffer_kind"] == "planted_memory"
    assert message in failure["message"]


def test_claiming_nothing_or_being_unusable_is_no_pass(cli):
    words = ["backends", "--check", "planted", "--plugin", cli.plugin("planted"), "--cases", 1]
    assert "claimed NOTHING" in cli.error(*words, "-O", "planted.fault=idle", status=3)
    assert "no device is plugged in" in cli.error(*words, "-O", "planted.fault=absent")
