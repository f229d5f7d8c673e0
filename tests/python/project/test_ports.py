"""Other compilers, C libraries and processors, builds that leave parts out, and the wheels.

To keep these short, each build has only the parts and the optimisation that its test is about.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from checkout import ROOT
from corpus import MODELS, TFLITE_MODELS, inputs, model_path, relative_error
from environments import without

pytestmark = pytest.mark.as_shipped
on_x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds for x86-64")

MODEL = "mobilenet_v1_025_224_u8.tflite"
UNOPTIMISED = ["-DCMAKE_BUILD_TYPE=None", "-DFERRULE_FORMATS=tflite"]
SMALL_KIB = 1300


def attempt(*command, cwd=ROOT, **variables):
    environment = without("PYTHONPATH", "MAKEFLAGS", "FERRULE_NO_INSTALL") | variables
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=cwd, env=environment, **how)


def run(*command, **how):
    result = attempt(*command, **how)
    assert result.returncode == 0, result.stdout[-8000:]
    return result.stdout


def configure(folder, *settings):
    return attempt("cmake", "-G", "Ninja", "-B", folder, "-DFERRULE_WERROR=ON", *settings, ".")


def build(folder, purpose, *settings, target="all"):
    run("scripts/install-packages", purpose)
    configured = configure(folder, *settings)
    assert configured.returncode == 0, configured.stdout
    run("cmake", "--build", folder, "--target", target, "--parallel", str(os.cpu_count()))
    return configured.stdout


def expected_of(corpus, model):
    return list(ferrule.load(model_path(corpus, model)).run(inputs(corpus, model)).values())


def assert_command_gives_our_bits(corpus, folder, *command):
    np.save(folder / "x.npy", *inputs(corpus, MODEL))
    flags = ["-i", folder / "x.npy", "-o", folder / "results", "-t", "2"]
    run(*command, "run", model_path(corpus, MODEL), *flags)
    actual = np.load(folder / "results/output_0.npy")
    np.testing.assert_array_equal(actual, *expected_of(corpus, MODEL))


def assert_python_agrees(corpus, folder, models, *python, **variables):
    """Gives the path of the library that it loaded."""
    script = """if True:
        import sys, numpy, ferrule
        for path in sys.argv[1:]:
            name = path.split("/")[-1]
            outputs = ferrule.load(path).run(list(numpy.load(name + ".in.npz").values()))
            numpy.savez(name + ".out.npz", *outputs.values())
        print(next(line.split()[-1] for line in open("/proc/self/maps") if "libferrule" in line))
    """
    for model in models:
        np.savez(folder / f"{model}.in.npz", *inputs(corpus, model))
    paths = [model_path(corpus, model) for model in models]
    library = run(*python, "-c", script, *paths, cwd=folder, **variables).splitlines()[-1]
    for model in models:
        outputs = np.load(folder / f"{model}.out.npz").values()
        for actual, expected in zip(outputs, expected_of(corpus, model), strict=True):
            assert relative_error(actual, expected) < 1e-4, model
    return Path(library)


def assert_library_agrees(corpus, folder, models):
    library = (folder / "libferrule.so.0").resolve()
    variables = {"LD_PRELOAD": str(library), "PYTHONPATH": str(Path(ferrule.__file__).parents[1])}
    assert assert_python_agrees(corpus, folder, models, sys.executable, **variables) == library


@pytest.fixture
def bare_machine(tmp_path):
    """Variables for a machine whose compiler finds only libc's headers, and a mock apt-get."""
    programs = {
        "apt-get": f'echo "$@" >>{tmp_path}/asked',
        "sudo": '"$@"',
        "cc": "! grep -v -e stdio.h -e stdlib.h",
        "cmake": "",
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CC": "cc"}


@pytest.mark.parametrize(
    ("argument", "packages"),
    [
        ("CMAKE_ARGS=", "libpng-dev libjpeg-dev libsndfile1-dev libsoxr-dev opencl-c-headers"),
        ("CMAKE_ARGS=-DFERRULE_BACKENDS=opencl,cpu", "opencl-c-headers"),
        ("CMAKE_ARGS=-DFERRULE_BACKENDS=cpu", None),
        ("FERRULE_NO_INSTALL=1", None),
    ],
)
def test_what_make_installs(bare_machine, tmp_path, argument, packages):
    run("make", argument, **bare_machine)
    asked = tmp_path / "asked"
    assert (
        asked.read_text().split("recommends ")[1].strip() if asked.exists() else None
    ) == packages


@pytest.mark.parametrize(
    ("target", "message"),
    [("native", "missing: .*libcmocka-dev"), ("tosa-tools", "make .*absent-tosa yourself")],
)
def test_what_is_needed_but_may_not_be_installed(bare_machine, tmp_path, target, message):
    variables = [f"VENV={tmp_path}/absent", f"TOSA_VENV={tmp_path}/absent-tosa"]
    result = attempt("make", target, "FERRULE_NO_INSTALL=1", *variables, **bare_machine)
    assert result.returncode != 0
    assert re.search(message, result.stdout)
    assert not [*tmp_path.glob("absent*"), *tmp_path.glob("asked")]


@pytest.mark.full
def test_musl_tools_which_has_no_opencl_or_picture_headers(corpus, tmp_path):
    settings = ["-DCMAKE_C_COMPILER=musl-gcc", "-DFERRULE_LEVELS=portable", *UNOPTIMISED]
    assert "opencl is left out" in build(tmp_path, "musl", *settings)
    assert "ld-musl" in run("readelf", "-l", tmp_path / "ferrule")
    assert_command_gives_our_bits(corpus, tmp_path, tmp_path / "ferrule")
    assert "opencl" not in run(tmp_path / "ferrule", "backends")
    assert "but CL/cl.h is missing" in configure(tmp_path, "-DFERRULE_BACKENDS=opencl").stdout
    wrong = configure(tmp_path, "-DFERRULE_BACKENDS=cpu", "-DFERRULE_LEVELS=avx3")
    assert "'avx3', but the choices are: portable" in " ".join(wrong.stdout.split())


@pytest.mark.full
def test_riscv64(corpus, tmp_path):
    toolchain = f"-DCMAKE_TOOLCHAIN_FILE={ROOT}/cmake/riscv64-linux-gnu.cmake"
    build(tmp_path, "riscv64", toolchain, "-DFERRULE_BACKENDS=cpu", *UNOPTIMISED)
    qemu = ["qemu-riscv64", "-L", "/usr/riscv64-linux-gnu"]
    assert_command_gives_our_bits(corpus, tmp_path, *qemu, tmp_path / "ferrule")


@pytest.mark.full
@on_x86_64
def test_clang_agrees_and_keeps_the_sums_in_registers(corpus, tmp_path):
    parts = ["-DFERRULE_BACKENDS=cpu,ref", "-DFERRULE_FORMATS=tflite,onnx", "-DFERRULE_LEVELS=avx2"]
    build(tmp_path, "clang", "-DCMAKE_C_COMPILER=clang", *parts, target="libferrule.so")
    assert_library_agrees(corpus, tmp_path, MODELS)
    for kernel, product in [("gemm_f32_2", "vfmadd231ps"), ("gemm_q8_2", "vpmaddwd")]:
        code = run("objdump", f"--disassemble={kernel}", tmp_path / "libferrule.so")
        unbroken = re.split(r"\tj[a-z]+ |%ymm.*\(%rsp|\(%rsp.*%ymm", code)
        assert max(stretch.count(product) for stretch in unbroken) >= 4 * 6 * 2, kernel


@pytest.mark.full
@on_x86_64
def test_the_smallest_build(corpus, tmp_path):
    parts = ["-DFERRULE_BACKENDS=cpu", "-DFERRULE_FORMATS=tflite", "-DFERRULE_LEVELS=avx2"]
    build(tmp_path, "build", "-DCMAKE_BUILD_TYPE=MinSizeRel", "-DFERRULE_REPORTS=OFF", *parts)
    run("strip", tmp_path / "libferrule.so", "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size <= SMALL_KIB << 10
    assert_library_agrees(corpus, tmp_path, TFLITE_MODELS)
    command, model = tmp_path / "ferrule", model_path(corpus, MODEL)
    assert_command_gives_our_bits(corpus, tmp_path, command)
    for report in ("explain", "profile"):
        assert "FERRULE_REPORTS=OFF" in attempt(command, report, model).stdout
    older = ["qemu-x86_64", "-cpu", "Nehalem"]
    run("scripts/install-packages", "aarch64")  # for qemu
    assert "this build needs avx2" in attempt(*older, command, "run", model).stdout


def installed_wheel(name, tag, folder, level=None):
    """With a level, it has just that one, and is not optimised."""
    quick = {"SKBUILD_CMAKE_BUILD_TYPE": "None", "CMAKE_ARGS": f"-DFERRULE_LEVELS={level}"}
    run("make", f"wheel-{name}", f"ARGS=--dist={folder}", **(quick if level else {}))
    (wheel,) = folder.glob(f"ferrule-*-cp311-abi3-*{tag}*.whl")
    install = ["install", "--no-deps", "--platform", tag, "--target", folder / "site"]
    run(sys.executable, "-m", "pip", *install, wheel)
    return folder / "site"


def assert_reads_pictures(corpus, *command):
    for picture in ("macaw.jpg", "espresso.png"):
        flags = [model_path(corpus, MODEL), "-i", corpus / "inputs" / picture]
        ours = run(Path(ferrule.__file__).with_name("ferrule"), "run", *flags)
        best = re.search(r" 1\. .*", ours)[0]
        assert best in run(*command, "run", *flags)


@pytest.mark.full
@on_x86_64
def test_the_whole_wheel_for_x86_64(corpus, tmp_path):
    site = installed_wheel("manylinux_x86_64", "manylinux_2_28_x86_64", tmp_path)
    library = assert_python_agrees(corpus, tmp_path, MODELS, sys.executable, PYTHONPATH=str(site))
    assert library.parent == site / "ferrule"
    assert_reads_pictures(corpus, site / "ferrule/ferrule")
    assert "opencl" in run(site / "ferrule/ferrule", "backends")
    assert "Independent JPEG Group" in (site / "ferrule/NOTICES.txt").read_text()


@pytest.mark.full
@pytest.mark.parametrize(
    ("machine", "qemu", "triplet"),
    [
        ("aarch64", "qemu-aarch64", "aarch64-linux-gnu"),
        ("armv7l", "qemu-arm", "arm-linux-gnueabihf"),
    ],
)
def test_a_wheel_for_arm_runs_in_its_python(corpus, tmp_path, machine, qemu, triplet):
    site = installed_wheel(f"manylinux_{machine}", f"manylinux_2_28_{machine}", tmp_path, "neon")
    root = ROOT / "build/wheels" / f"python-{triplet}"
    run("scripts/unpack-target-libraries", triplet, root, "python3", "python3-numpy")
    folders = [f"lib/{triplet}", *(f"usr/lib/{triplet}/{name}" for name in ("", "blas", "lapack"))]
    search = "LD_LIBRARY_PATH=" + ":".join(str(root / folder) for folder in folders)
    emulator = [shutil.which(qemu), "-L", root, "-E", search]
    python = [*emulator, root / "usr/bin/python3"]
    library = assert_python_agrees(corpus, tmp_path, [MODEL], *python, PYTHONPATH=str(site))
    assert library.parent == site / "ferrule"
    assert_reads_pictures(corpus, *emulator, site / "ferrule/ferrule")


@pytest.mark.full
@on_x86_64
def test_the_wheel_for_musl(corpus, tmp_path):
    """Debian has no Python for musl, so the command runs the model. Of the extension, musl's loader
    must find all but the interpreter's own symbols."""
    run("scripts/install-packages", "musl")
    site = installed_wheel("musllinux_x86_64", "musllinux_1_2_x86_64", tmp_path, "avx2")
    assert_command_gives_our_bits(corpus, tmp_path, site / "ferrule/ferrule")
    loader = ["/lib/ld-musl-x86_64.so.1", "--list"]
    run(*loader, site / "ferrule/libferrule_delegate.so")
    printed = attempt(*loader, site / "ferrule/_core.abi3.so").stdout
    missing = re.findall(r"^Error .*: (.*): symbol not found", printed, re.M)
    assert len(missing) == printed.count("\nError ") + printed.startswith("Error ") > 0
    assert [name for name in missing if not name.startswith(("Py", "_Py"))] == []


def test_a_build_without_reports_still_has_each_of_their_functions():
    def defined_in(paths):
        return {
            name
            for path in paths
            for name in re.findall(r"^\w.*?(frl_\w+)\(", path.read_text(), re.M)
        }

    folder = ROOT / "src/inspect"
    kept = defined_in([folder / "left_out.c", folder / "check_backends.c", folder / "work.c"])
    assert defined_in(folder.glob("*.c")) & defined_in(ROOT.glob("include/ferrule/*.h")) <= kept
