"""Each way of getting Ferrule, tried away from the checkout on a published model."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import decoders
import tflite_oracle as oracle
from checkout import DIGITS, ROOT
from corpus import inputs, model_path
from environments import without
from generation import Passed
from pixel_formats import nv12_of

pytestmark = pytest.mark.as_shipped

MOBILENET = "mobilenet_v2_224_u8.tflite"
MACAW = 89
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def run(*command, cwd, stdin=None, **variables):
    environment = without("PYTHONPATH", "MAKEFLAGS") | variables
    result = subprocess.run(command, cwd=cwd, env=environment, input=stdin, capture_output=True)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()
    return result.stdout.decode()


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    """It is moved after installing, since nothing in it should name its place."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build_dir, "--prefix", folder / "first", cwd=folder)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def examples(prefix):
    source = shutil.copytree(ROOT / "examples", prefix.parent / "examples")
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={' '.join(WARNINGS)}"]
    run("cmake", "-G", "Ninja", "-B", "build", *settings, cwd=source)
    run("cmake", "--build", "build", cwd=source)
    return source / "build"


def assert_example_classifies(program, corpus, **variables):
    pixels = inputs(corpus, MOBILENET)[0].tobytes()
    printed = run(program, model_path(corpus, MOBILENET), cwd="/", stdin=pixels, **variables)
    assert printed.startswith(f"class {MACAW}, score ")


def assert_command_classifies(corpus, *command):
    flags = ["-i", corpus / "inputs/macaw.jpg", "--labels", corpus / "labels/imagenet_1001.txt"]
    printed = run(*command, "run", model_path(corpus, MOBILENET), *flags, cwd="/")
    assert re.search(r" 1\. \S+ +macaw ", printed)


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_a_c_program_builds_through_pkg_config(prefix, corpus, tmp_path, static):
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, "ferrule"]
    flags = shlex.split(run(*query, cwd=tmp_path, PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig")))
    shutil.copy(ROOT / "examples/classify.c", tmp_path)
    run("cc", "-std=c11", *WARNINGS, "classify.c", *["-static"] * static, *flags, cwd=tmp_path)
    assert ("[libferrule.so.0]" in run("readelf", "-d", "a.out", cwd=tmp_path)) != static
    folder = "" if static else str(prefix / "lib")
    assert_example_classifies(tmp_path / "a.out", corpus, LD_LIBRARY_PATH=folder)


def test_a_cmake_project_finds_the_package(examples, corpus):
    assert_example_classifies(examples / "classify", corpus)


def test_the_generating_example_writes_the_tokens_that_onnx_runtime_does(examples, tmp_path):
    path = decoders.save(decoders.Config(accuracy_level=0), tmp_path / "model.onnx")
    peer, tokens, expected = Passed(onnxruntime.InferenceSession(path), depth=32), [5, 9, 200], []
    printed = run(examples / "generate", path, "20", *map(str, tokens), cwd="/")
    for _ in range(20):
        tokens = [int(peer.step(tokens)[-1].argmax())]
        expected += tokens
    assert list(map(int, printed.split())) == expected


def test_the_detecting_example_follows_its_frames_and_copies_none(examples, corpus):
    name = "ssd_mobilenet_v1_u8.tflite"
    path, (photo,) = model_path(corpus, name), inputs(corpus, name)
    frames = [photo if shown == "x" else np.zeros_like(photo) for shown in "x.x..xx"]
    stream = b"".join(frame.tobytes() for frame in frames)
    printed = run(examples / "detect", path, cwd="/", stdin=stream)
    people = re.findall(r"frame (\d): class 0, score \S+ box (.*)", printed)
    assert [frame for frame, _ in people] == ["0", "2", "5", "6"]
    boxes, *_ = oracle.run(path.read_bytes(), [photo], oracle.XNNPACK)
    for _, box in people:
        np.testing.assert_allclose(np.array(box.split(), float), boxes[0, 0], atol=0.04)
    assert printed.endswith("\n0 bytes of the last frame were copied\n")


# Preloaded, it says how often the process has asked for memory.
COUNTING = """#include <malloc.h>
#include <stdio.h>
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);
static _Atomic long count;
void *malloc(size_t n) { return count++, __libc_malloc(n); }
void *calloc(size_t m, size_t n) { return count++, __libc_calloc(m, n); }
void *aligned_alloc(size_t a, size_t n) { return count++, __libc_memalign(a, n); }
int posix_memalign(void **p, size_t a, size_t n) { return (*p = aligned_alloc(a, n)) ? 0 : 12; }
__attribute__((destructor)) static void tell(void) { printf("%ld allocations", count); }"""


def test_the_faces_example_follows_the_nose_and_allocates_nothing(examples, corpus, tmp_path):
    scene = Image.new("RGB", (1280, 720), "grey")
    scene.paste(Image.open(corpus / "inputs/grace_hopper.jpg"), (300, 60))
    turns = [0, 25, None, -25]  # about the scene's centre, and anticlockwise
    views = [
        scene.rotate(turn, Image.BILINEAR) if turn is not None else Image.new("RGB", scene.size)
        for turn in turns
    ]
    lap = b"".join(nv12_of(np.asarray(view)).tobytes() for view in views)
    (tmp_path / "counting.c").write_text(COUNTING)
    run("cc", "-shared", "-fPIC", "counting.c", "-o", "counting.so", cwd=tmp_path)
    models = [model_path(corpus, f"{name}_f16.tflite") for name in ("blazeface", "face_landmark")]
    settings = {"cwd": "/", "LD_PRELOAD": str(tmp_path / "counting.so")}
    short, long = (
        run(examples / "faces", *models, stdin=lap * laps, **settings) for laps in (2, 5)
    )

    found = np.array(re.findall(r"frame (\d+): the nose is at (\d+) (\d+)", long), int)
    assert list(found[:, 0]) == [frame for frame in range(20) if frame % 4 != 2]
    face = np.float32(scene.resize((192, 192), Image.BILINEAR, (430, 140, 700, 410)))[None] / 255
    points, _ = oracle.run(models[1].read_bytes(), [face], oracle.XNNPACK)
    centre, nose = 640 + 360j, 430 + 140j + complex(*points.ravel()[3:5]) * 270 / 192
    for frame, x, y in found:
        expected = centre + (nose - centre) * np.exp(-1j * np.radians(turns[frame % 4]))
        assert abs(complex(x, y) - expected) < 5, frame
    assert short.splitlines()[-1] == long.splitlines()[-1] != "0 allocations"


def test_the_installed_command_runs(prefix, corpus):
    assert_command_classifies(corpus, prefix / "bin/ferrule")


def test_the_headers_are_c_and_cpp(prefix, tmp_path):
    for header in (prefix / "include/ferrule").glob("*.h"):
        for language in (["cc", "-xc", "-std=c11"], ["c++", "-xc++", "-std=c++11"]):
            run(*language, "-pedantic", *WARNINGS, "-fsyntax-only", header, cwd=tmp_path)


def test_a_vendor_can_use_the_numerics(prefix, tmp_path):
    names = sorted(path.name for path in (ROOT / "src/numerics").glob("*.h"))
    includes = "".join(f"#include <ferrule/numerics/{name}>\n" for name in names)
    (tmp_path / "vendor.c").write_text(f"""{includes}#include <stdio.h>
        int main(void) {{
            long scaled = frl_rescale_fixed(1000, frl_multiplier_of(0.3), true);
            printf("%ld %d", scaled, frl_fixed_sigmoid(0));
        }}""")
    folders = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    run("cc", "-Wall", "-Werror", "vendor.c", *folders, "-lferrule", "-lm", cwd=tmp_path)
    assert run("./a.out", cwd=tmp_path) == "300 16384"


def test_the_library_exports_just_what_the_reference_describes(prefix, tmp_path):
    run(sys.executable, ROOT / "scripts/api_reference.py", "api.html", cwd=tmp_path)
    page = (tmp_path / "api.html").read_text()
    anchors = re.findall(r' id="(.*?)"', page)
    assert len(set(anchors)) == len(anchors)
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(anchors)
    assert "<p>Allocates nothing if the runner has lately run these shapes.</p>" in page

    functions = re.findall(r'id="(frl_\w+)">\w+</b>\(', page)
    functions = {name for name in functions if not name.endswith("_fn")} - {"frl_plugin_backend"}
    inline = "".join(path.read_text() for path in (prefix / "include/ferrule").rglob("*.h"))
    functions -= set(re.findall(r"^(?:static inline|#define) [^(\n]*?(frl_\w+)\(", inline, re.M))
    exported = run("nm", "-D", "--defined-only", "-j", prefix / "lib/libferrule.so.0", cwd="/")
    assert set(exported.split()) == functions
    archived = run("nm", "-g", "--defined-only", "-j", prefix / "lib/libferrule.a", cwd="/")
    assert not [name for name in archived.split() if not name.startswith("frl_")]


@pytest.mark.full
def test_the_deb(build_dir, corpus, tmp_path):
    run("cpack", "--config", build_dir / "CPackConfig.cmake", "-B", tmp_path, cwd=tmp_path)
    (package,) = tmp_path.glob("ferrule_*.deb")
    assert "libjpeg" in run("dpkg-deb", "--field", package, "Depends", cwd="/")
    run("apt-get", "install", "--simulate", package, cwd="/")
    run("dpkg-deb", "--extract", package, "root", cwd=tmp_path)
    usr = tmp_path / "root/usr"
    assert_command_classifies(corpus, usr / "bin/ferrule")
    for name in ("libferrule_delegate.so", "libferrule.a", "pkgconfig/ferrule.pc", "cmake/ferrule"):
        assert (usr / "lib" / name).exists()


def repository_of_the_working_tree(folder):
    made = shutil.ignore_patterns(".*", "build", "dist", "__pycache__")
    shutil.copytree(ROOT, folder, ignore=made)
    git = ["git", "-c", "user.name=Ferrule", "-c", "user.email=ferrule@invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        run(*git, *words, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.full
def test_pip_builds_from_git_a_wheel_that_stands_alone(build_dir, corpus, tmp_path):
    """A plug-in, built elsewhere, must bind to the wheel's copy of the library."""
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    source = repository_of_the_working_tree(tmp_path / "source")
    run(python, "-m", "pip", "wheel", "--no-deps", source, cwd=tmp_path)
    (package,) = tmp_path.glob("ferrule-*-cp311-abi3-*.whl")
    run(python, "-m", "pip", "install", package, cwd=tmp_path)

    script = """if True:
        import sys, numpy, ferrule, ferrule.litert, ferrule.onnxruntime
        net = ferrule.load(sys.argv[1], ["npu", "cpu", "ref"], options={"plugins": sys.argv[2]})
        print(*[y.argmax() for y in net.run(numpy.load("x.npy")).values()], ferrule.delegate_path())
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "libferrule" in line})
    """
    path, (x,) = model_path(corpus, MOBILENET), inputs(corpus, MOBILENET)
    np.save(tmp_path / "x.npy", x)
    plugin = build_dir / "tests/plugins/npu.so"
    best, delegate, library = run(python, "-c", script, path, plugin, cwd=tmp_path).split()
    assert int(best) == MACAW
    package = Path(library).parent
    assert package.is_relative_to(tmp_path)
    assert {"libferrule.so.0", "_core.abi3.so", "_core.pyi", "py.typed"} <= {*os.listdir(package)}
    assert_command_classifies(corpus, tmp_path / "venv/bin/ferrule")

    script = """if True:
        import sys, numpy
        from ai_edge_litert.interpreter import Interpreter, load_delegate
        delegate = load_delegate(sys.argv[2], {"disable-tflite-runtime-fallback": True})
        host = Interpreter(sys.argv[1], experimental_delegates=[delegate])
        host.allocate_tensors()
        host.set_tensor(host.get_input_details()[0]["index"], numpy.load("x.npy"))
        host.invoke()
        print(host.get_tensor(host.get_output_details()[0]["index"]).argmax())
    """
    assert int(run(sys.executable, "-c", script, path, delegate, cwd=tmp_path)) == MACAW


@pytest.mark.full
@pytest.mark.parametrize(
    ("target", "qemu", "triplet"),
    [
        ("aarch64", "qemu-aarch64", "aarch64-linux-gnu"),
        ("armhf", "qemu-arm", "arm-linux-gnueabihf"),
    ],
)
def test_one_command_cross_builds(corpus, target, qemu, triplet):
    run("make", target, cwd=ROOT)
    built = ROOT / "build" / target
    assert (built / "libferrule_delegate.so").exists()
    assert_command_classifies(corpus, qemu, "-L", f"/usr/{triplet}", built / "ferrule")


@pytest.mark.full
def test_backends_and_formats_can_be_left_out(corpus, tmp_path):
    settings = ["-DFERRULE_BACKENDS=ref", "-DFERRULE_FORMATS=onnx", "-DCMAKE_BUILD_TYPE=None"]
    run("cmake", "-G", "Ninja", "-S", ROOT, "-DFERRULE_WERROR=ON", *settings, cwd=tmp_path)
    run("cmake", "--build", ".", cwd=tmp_path)
    assert not (tmp_path / "libferrule_delegate.so").exists()
    demo = ["./ferrule", "run", DIGITS]
    assert re.search(r"^backends +ref", run(*demo, cwd=tmp_path), re.M)
    with pytest.raises(AssertionError, match="unknown backend 'cpu'"):
        run(*demo, "-b", "cpu", cwd=tmp_path)
    with pytest.raises(AssertionError, match="none of the formats that this build reads"):
        run("./ferrule", "run", model_path(corpus, MOBILENET), cwd=tmp_path)
