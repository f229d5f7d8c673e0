"""What was built against a release's headers, frozen in tests/abi, must keep working.

abidiff compares two libraries. Each is made here from one set of headers, and has a variable whose
type shows each function, type, member and numeric macro. What is only added does not count.
"""

import re
import shutil
import subprocess

import numpy as np
import pytest

from checkout import ROOT
from graphs import Graph

RELEASES = sorted(path for path in (ROOT / "tests/abi").iterdir() if path.is_dir())
MAY_RISE = {"FRL_BACKEND_ABI", "FRL_LAYER_VERSION"}
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def text_of(headers):
    text = "".join(path.read_text() for path in sorted(headers.glob("ferrule/*.h")))
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def functions_in(text):
    return re.findall(r"^FRL_(?:API|FALLIBLE)\b[^(;]*\b(frl_\w+)\(", text, re.MULTILINE)


def witnesses(text):
    """C declarations. A struct is reached only through its members, so that it may grow."""
    for name in functions_in(text) + re.findall(r"^typedef [^({;]*\b(frl_\w+)\(", text, re.M):
        yield f"__typeof__({name}) *is_{name};"
    for name, body in re.findall(r"struct (frl_\w+) \{(.*?)\}", text, re.DOTALL):
        for member in re.findall(r"(\w+)(?:\)\([^;]*\))?;", body):
            yield f"__typeof__(((struct {name} *)0)->{member}) *is_{name}_{member};"
            yield f"char at_{name}_{member}[1 + offsetof(struct {name}, {member})];"
    numbers = re.findall(r"^(?:#define| +) ?(FRL_\w+) (?:= )?\(?-?\d", text, re.MULTILINE)
    for name in sorted(set(numbers) - MAY_RISE):
        yield f"char is_{name}[2 + {name}];"


def describe(headers, declarations, library):
    """Gives the compiler's complaint, if any."""
    includes = [f"#include <ferrule/{path.name}>" for path in headers.glob("ferrule/*.h")]
    command = ["gcc", "-g", "-femit-struct-debug-baseonly", "-shared", f"-I{headers}"]
    command += ["-xc", "-", "-o", library]
    source = "\n".join([*includes, *declarations])
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr


def incompatibilities(old, new, folder):
    declarations = list(witnesses(text_of(old)))
    assert not describe(old, declarations, folder / "old.so")
    if complaint := describe(new, declarations, folder / "new.so"):
        return complaint
    command = ["abidiff", "old.so", "new.so"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr if done.returncode else ""


@each_release
def test_the_headers_are_compatible(release, tmp_path):
    assert not incompatibilities(release, ROOT / "include", tmp_path)


@each_release
def test_the_library_exports_every_function(release, build_dir):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", build_dir / "libferrule.so"])
    missing = set(functions_in(text_of(release))) - set(symbols.decode().split())
    assert missing == {"frl_plugin_backend"}


@pytest.mark.parametrize(
    ("old", "new", "compatible"),
    [
        ("} frl_backend;", "    int later;\n} frl_backend;", True),
        ("} frl_code;", "    FRL_ERROR_LATER = 99,\n} frl_code;", True),
        ("} frl_code;", "} frl_code;\nFRL_API void frl_later(void);", True),
        ("    const char *alias;", "    int between;\n    const char *alias;", False),
        ("    int fd;", "    float fd;", False),
        ("void (*close)(void *state);", "void (*close)(void *state, int more);", False),
        ("FRL_ERROR_IO = 3", "FRL_ERROR_IO = 30", False),
        ("FRL_MAX_RANK 8", "FRL_MAX_RANK 6", False),
        ("frl_pool_create(size_t", "frl_pool_create(int", False),
        ("frl_pool_free(frl_pool", "frl_pool_free(frl_model", False),
        ("frl_runner_reset(", "frl_runner_restart(", False),
    ],
)
def test_the_comparison_tells_growth_from_a_break(tmp_path, old, new, compatible):
    changed = shutil.copytree(RELEASES[0], tmp_path / "changed")
    (header,) = (path for path in changed.glob("ferrule/*.h") if old in path.read_text())
    header.write_text(header.read_text().replace(old, new))
    assert bool(incompatibilities(RELEASES[0], changed, tmp_path)) != compatible


@each_release
@pytest.mark.parametrize("name", ["skeleton", "npu"])
def test_an_old_plugin_still_runs(release, name, build_dir):
    x = np.arange(8, dtype=np.float32).reshape(1, 1, 1, 8)
    graph = Graph()
    y = graph.layer("conv", graph.input(x), 2 * np.eye(8, dtype="f").reshape(8, 1, 1, 8))
    runner = graph.finish(y).runner(name, plugins=build_dir / "tests/plugins" / release.name)
    np.testing.assert_array_equal(runner.run()[0], 2 * x)
