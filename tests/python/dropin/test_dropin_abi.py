"""The replacement libraries link, load and lay things out as the peers' own do."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import speech
from checkout import BUILD, ROOT
from corpus import model_path
from environments import without

pytestmark = pytest.mark.as_shipped

DROPIN = BUILD / "dropin"
ORT_SOURCES = ROOT / "dropin/onnxruntime"
(REAL_ORT,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")


def run(*command, cwd="/", **variables):
    """What it prints. It must succeed, and say nothing on stderr if it is given `variables`."""
    environment = without("LD_LIBRARY_PATH") | {key: str(x) for key, x in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not (variables and done.stderr)
    return done.stdout


def functions_of(library):
    symbols = run("nm", "-D", "--defined-only", library)
    return set(re.findall(r" [^A] (\w+)", symbols))


def folder_with(library, folder, name):
    folder.mkdir()
    shutil.copy(library, folder / name)
    return folder


def test_only_the_peers_functions_are_exported():
    declared = set(re.findall(r"\b(TfLite\w+)\(", (ROOT / "dropin/tflite/api.h").read_text()))
    assert functions_of(DROPIN / "libtensorflowlite_c.so") == declared
    expected = {"OrtGetApiBase", "OrtSessionOptionsAppendExecutionProvider_CPU"}
    assert functions_of(DROPIN / "libonnxruntime.so") == expected


@pytest.mark.parametrize(
    ("library", "name", "version", "function"),
    [
        ("libonnxruntime.so", "libonnxruntime.so.1.14.0", "1.14.0", "OrtGetApiBase"),
        ("libonnxruntime.so", "libonnxruntime.so", "1.28.2", "OrtGetApiBase"),
        ("libonnxruntime.so", "libonnxruntime.so.1", "1.40.1", "OrtGetApiBase"),
        ("libtensorflowlite_c.so", "libtensorflowlite_c.so", "1.0", "TfLiteVersion"),
    ],
)
def test_one_copied_file_serves_any_symbol_version(tmp_path, library, name, version, function):
    """The program is linked against a library in which the function gives NULL."""
    (tmp_path / "peer.c").write_text(f"void *{function}(void) {{ return 0; }}")
    (tmp_path / "peer.map").write_text(f"VERS_{version} {{ global: *; }};")
    (tmp_path / "app.c").write_text(
        f"void *{function}(void); int main() {{ return !{function}(); }}"
    )
    linking = f"-Wl,-soname,{name},--version-script=peer.map"
    run("cc", "-shared", "-fPIC", "peer.c", linking, "-o", name, cwd=tmp_path)
    run("cc", "app.c", f"./{name}", cwd=tmp_path)
    assert f"{function}@VERS_{version}" in run("nm", "-D", "a.out", cwd=tmp_path)
    shutil.copy(DROPIN / library, tmp_path / name)
    run(tmp_path / "a.out", LD_LIBRARY_PATH=tmp_path)


def test_they_install_in_a_folder_of_their_own(tmp_path):
    run("cmake", "--install", BUILD / "dropin", "--prefix", tmp_path)
    installed = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.so*")}
    names = ["libonnxruntime.so", "libonnxruntime.so.1", "libtensorflowlite_c.so"]
    assert installed == {f"lib/ferrule/dropin/{name}" for name in names}


def assert_c_tests_pass_on(library, name, program, tmp_path):
    folder = folder_with(library, tmp_path / "real", name)
    assert str(folder / name) in run("ldd", BUILD / "tests" / program, LD_LIBRARY_PATH=folder)
    printed = run("env", f"LD_LIBRARY_PATH={folder}", BUILD / "tests" / program, "like_*")
    assert printed.count("OK ] like_") > 8


def test_onnx_runtime_itself_passes_the_c_tests(tmp_path):
    assert_c_tests_pass_on(REAL_ORT, "libonnxruntime.so", "test_dropin_onnxruntime", tmp_path)


@pytest.mark.full
def test_tflite_itself_passes_the_c_tests(tmp_path):
    """No package that the tests can get has its headers, so its library vouches for the layouts."""
    real = speech.site_packages() / speech.LIBRARIES["pymicro_wakeword"]
    assert_c_tests_pass_on(real, real.name, "test_dropin_tflite", tmp_path)
    ours_alone = functions_of(DROPIN / real.name) - functions_of(real)
    assert all(name.startswith("TfLiteExternalDelegate") for name in ours_alone)


# ---- Against ONNX Runtime's published headers ----

OLDEST, NEWEST = "1.15.1", "1.24.2"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Gives the folders of a release's headers and of its library."""
    if not shutil.which("micromamba"):
        pytest.skip("ONNX Runtime's headers come from conda-forge, which takes micromamba")
    root = tmp_path_factory.mktemp("onnxruntime")

    def fetch(version):
        if not (root / version).exists():
            wanted = ["-c", "conda-forge", f"onnxruntime-cpp={version}=*cpu"]
            run("micromamba", "create", "-q", "-y", "--no-deps", "-p", root / version, *wanted)
        (header,) = (root / version).rglob("onnxruntime_c_api.h")
        return header.parent, root / version / "lib"

    return fetch


def check_statically(headers, text, tmp_path):
    (tmp_path / "check.c").write_text(
        f"#include <stddef.h>\n#include <onnxruntime_c_api.h>\n{text}"
    )
    run("cc", "-fsyntax-only", "-I", headers, "check.c", cwd=tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_the_slots_are_in_the_headers_order_and_have_its_types(release, version, tmp_path):
    headers, _ = release(version)
    macros = [
        "HAS(r,n,p)=@HAS|n|r(*)p",
        *(f"{k}(n)=@{k}|n|" for k in ("NO_EFFECT", "LACKS", "GIVES_NULL")),
    ]
    listing = run("cpp", "-P", *(f"-D{macro}" for macro in macros), ORT_SOURCES / "slots.def")
    slots = [" ".join(slot.split()).split("|") for slot in listing.split("@")[1:]]
    theirs = run("cpp", "-P", headers / "onnxruntime_c_api.h").split("struct OrtApi {")[1]
    declarations = theirs.split("\n};")[0].split(";")[:-1]
    assert 250 < len(declarations) <= len(slots)

    checks = []
    for place, (declaration, (kind, name, type_)) in enumerate(
        zip(declarations, slots, strict=False)
    ):
        checks.append(f"offsetof(OrtApi, {name}) == {place} * sizeof(void *)")
        if kind != "HAS":
            assert declaration.strip().startswith("OrtStatus") == (kind != "GIVES_NULL"), name
        elif version == NEWEST:  # older ones differ in their qualifiers
            checks.append(
                f"__builtin_types_compatible_p(__typeof__(((OrtApi *)0)->{name}), {type_})"
            )
    check_statically(headers, "".join(f'_Static_assert({x}, "{x}");\n' for x in checks), tmp_path)


@pytest.mark.full
def test_the_enums_and_structs_are_the_headers(release, tmp_path):
    ours = (ORT_SOURCES / "api.h").read_text()
    enums = "".join(re.findall(r"typedef enum \w+ \{(.*?)\}", ours, re.DOTALL))
    checks = [f"{name} == {value}" for name, value in re.findall(r"(\w+) = (-?\d+)", enums)]
    assert len(checks) > 30
    layouts = {
        "OrtAllocator": ["version", "Alloc", "Free", "Info", "Reserve"],
        "OrtApiBase": ["GetApi", "GetVersionString"],
    }
    places = [f"offsetof({name}, {field})" for name, fields in layouts.items() for field in fields]
    prints = "".join(f'printf("%zu\\n", {place});' for place in [*places, "sizeof(OrtAllocator)"])
    (tmp_path / "ours.c").write_text(
        f'#include <stdio.h>\n#include "api.h"\nint main() {{{prints}}}'
    )
    run("cc", "-I", ORT_SOURCES, "ours.c", cwd=tmp_path)
    *offsets, size = run(tmp_path / "a.out").split()
    checks += [f"{place} == {offset}" for place, offset in zip(places, offsets, strict=True)]
    checks.append(f"sizeof(OrtAllocator) <= {size}")
    text = "".join(f'_Static_assert({x}, "{x}");\n' for x in checks)
    check_statically(release(NEWEST)[0], text, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_a_cpp_program_gives_its_usual_answers(release, version, corpus, tmp_path):
    headers, libraries = release(version)
    source, model = Path(__file__).with_name("client.cpp"), model_path(corpus, "mnist_f32.onnx")
    run("c++", "-std=c++17", "-I", headers, source, "-L", libraries, "-lonnxruntime",
        "-Wl,--allow-shlib-undefined", cwd=tmp_path)  # fmt: skip
    (needed,) = re.findall(r"\[(libonnxruntime.*)\]", run("readelf", "-d", "a.out", cwd=tmp_path))
    replaced = folder_with(DROPIN / "libonnxruntime.so", tmp_path / "replaced", needed)
    ours = run(tmp_path / "a.out", model, LD_LIBRARY_PATH=replaced).splitlines()

    # The package's own library needs others, so the wheel's is the oracle.
    real = folder_with(REAL_ORT, tmp_path / "real", "libonnxruntime.so.1")
    run("c++", "-std=c++17", "-I", headers, source, real / "libonnxruntime.so.1", cwd=tmp_path)
    theirs = run("env", f"LD_LIBRARY_PATH={real}", tmp_path / "a.out", model).splitlines()
    assert len(ours) == len(theirs) == 8
    for own, their in zip(ours, theirs, strict=True):
        if their.startswith("values "):
            own_values, their_values = (np.float32(line.split()[1:]) for line in (own, their))
            np.testing.assert_allclose(own_values, their_values, rtol=1e-4, atol=1e-4)
        else:
            assert own == their
