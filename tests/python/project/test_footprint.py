"""What the library costs before it runs anything."""

import re
import subprocess

import pytest

pytestmark = pytest.mark.as_shipped


def test_the_stripped_library_is_at_most_three_mebibytes(build_dir, tmp_path):
    subprocess.run(["strip", build_dir / "libferrule.so", "-o", tmp_path / "stripped"], check=True)
    assert (tmp_path / "stripped").stat().st_size <= 3 << 20


def test_the_library_needs_only_libc_and_libm(build_dir):
    """Before glibc 2.34, its threads and dlopen were files of their own."""
    dynamic = subprocess.check_output(["readelf", "-d", build_dir / "libferrule.so"], text=True)
    needs = set(re.findall(r"\(NEEDED\).*\[([a-z]+)", dynamic))
    assert needs - {"libpthread", "libdl", "ld"} == {"libc", "libm"}
