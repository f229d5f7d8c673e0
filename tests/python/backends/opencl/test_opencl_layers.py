"""The opencl backend's kernels, within the limits of a phone's GPU."""

import os
import shutil
from pathlib import Path

import pytest

from checkout import DIGITS, ROOT
from layer_oracles import assert_close

full = pytest.mark.full
SPECIALISED = "-O", "opencl.specialise=1"


def test_specialised_kernels_fit_work_groups_of_64(cli, monkeypatch):
    monkeypatch.setenv("POCL_MAX_WORK_GROUP_SIZE", "64")
    expected, _ = cli.output(DIGITS, "-b", "ref")
    actual, _ = cli.output(DIGITS, "-b", "opencl", *SPECIALISED)
    assert_close(actual, expected, 1e-4)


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
    flags += ("--serial",)  # it aborts if two threads run kernels
    printed = cli("backends", "--check", "opencl", *flags, *SPECIALISED, env=environment).stderr
    assert [line for line in printed.splitlines() if not line.endswith(" generated.")] == []
