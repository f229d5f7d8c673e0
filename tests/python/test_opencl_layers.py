"""The conformance kit and Arm NN's layers, on the opencl backend alone."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import test_armnn_lstms as lstms
from graphs import ROOT, Error
from layer_oracles import assert_close
from test_armnn_layers import LAID_OUT, OTHERS, Recorder

full = pytest.mark.full
SPECIALISED = "-O", "opencl.specialise=1"
REFUSED = "DetectionPostProcess", "Pooling3d"


def test_specialised_kernels_fit_work_groups_of_64(cli, monkeypatch):
    monkeypatch.setenv("POCL_MAX_WORK_GROUP_SIZE", "64")
    expected, _ = cli.output(ROOT / "demo/digits.onnx", "-b", "ref")
    actual, _ = cli.output(ROOT / "demo/digits.onnx", "-b", "opencl", *SPECIALISED)
    assert_close(actual, expected, 1e-4)


@full
def test_the_kit_passes_and_claims_what_is_pinned(cli):
    """After changing what the backend claims, run this with FERRULE_UPDATE_PINS=1."""
    command = [cli.program, "backends", "--check", "opencl", "--cases", "3", "--timeout", "120"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    table = result.stdout.split("\n\n")[0] + "\n"
    pinned = ROOT / "tests/check_counts/opencl.txt"
    if os.environ.get("FERRULE_UPDATE_PINS"):
        pinned.write_text(table)
    assert table == pinned.read_text()


def layers_of_the_kit():
    rows = (ROOT / "tests/check_counts/opencl.txt").read_text().splitlines()[1:]
    return [row.split()[0] for row in rows if any(cell[0] in "123456789" for cell in row.split())]


@full
@pytest.mark.parametrize("layer", layers_of_the_kit())
def test_no_races_or_stray_accesses_within_a_phones_limits(cli, layer):
    """Oclgrind refuses a kernel that exceeds the limits, and logs all else that it finds."""
    simulator = Path(
        shutil.which("oclgrind") or pytest.fail("run scripts/install-packages oclgrind")
    )
    (library,) = simulator.parents[1].glob("lib/oclgrind/liboclgrind-rt.so")
    settings = {"MAX_WGSIZE": 64, "LOCAL_MEM_SIZE": 16384, "DATA_RACES": 1, "CHECK_API": 1}
    environment = os.environ | {f"OCLGRIND_{key}": str(value) for key, value in settings.items()}
    flags = "--layer", layer, "--cases", 1, "--timeout", 300, "-O", f"opencl.library={library}"
    printed = cli("backends", "--check", "opencl", *flags, *SPECIALISED, env=environment).stderr
    assert [line for line in printed.splitlines() if not line.endswith(" generated.")] == []


class OnOpencl(Recorder):
    def run(self, *outputs):
        return super().run(*outputs, backends="opencl")


def assert_row(name, first=False):
    graph = OnOpencl(first)
    built, expected = (LAID_OUT | OTHERS)[name](graph)
    if name in LAID_OUT:
        expected = graph.laid_out(expected)
    if not isinstance(built, list):
        built, expected = [built], [expected]
    for actual, wanted in zip(built and graph.run(*built), expected, strict=True):
        assert_close(actual, wanted, 1e-4)


@full
@pytest.mark.parametrize("name", LAID_OUT | OTHERS)
def test_an_arm_nn_layer(name):
    if name.startswith(REFUSED):
        with pytest.raises(Error, match=r"no kernel for detect|two spatial axes"):
            assert_row(name)
        return
    for first in (False, True) if name in LAID_OUT else (False,):
        assert_row(name, first)


@full
def test_arm_nns_float_lstms():
    lstms.test_lstm("opencl")
    lstms.test_sequence_lstm("opencl", "")
    lstms.test_sequence_lstm("opencl", ": int8 weights")
