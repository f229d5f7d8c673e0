"""The tree, and what each part of it includes, are as docs/architecture.md's table says."""

import re

import pytest

from checkout import ROOT

PARTS = ["cli", "conformance", "delegate", "dropin", "include", "python", "src"]
MOST_SOURCES = 27


def read_table():
    """For each folder, the folders and files of src/ that it may include."""
    page = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `([\w/]+/)` \|.*\|(.*)\|$", page, re.MULTILINE)
    return {folder: re.findall(r"`([\w./]+)`", allowed) for folder, allowed in rows}


def part_of(path, table):
    return max((folder for folder in table if path.startswith(folder)), key=len)


def forbidden_includes(path, text, table):
    part = part_of(path, table)
    allowed = [part, *(f"src/{name}" for name in table[part])]
    found = []
    for name in re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', text, re.MULTILINE):
        places = [(ROOT / path).parent / name, ROOT / "src" / name]
        target = next((place.resolve() for place in places if place.is_file()), None)
        if target and target.is_relative_to(ROOT / "src"):
            relative = str(target.relative_to(ROOT))
            if not relative.startswith(tuple(allowed)):
                found.append(relative)
    return found


def sources():
    paths = (path for part in PARTS for path in (ROOT / part).rglob("*.[ch]"))
    return sorted(str(path.relative_to(ROOT)) for path in paths)


def test_includes_keep_to_the_table():
    table = read_table()
    found = {path: forbidden_includes(path, (ROOT / path).read_text(), table) for path in sources()}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("src/backends/cpu/backend.c", '#include "base/options.h"'),
        ("src/backends/cpu/backend.c", '#include "../ref/kernels.h"'),
        ("src/backends/opencl/backend.c", "#  include <graph/graph.h>"),
        ("src/graph/graph.c", '#include "runtime/network.h"'),
        ("delegate/plugin.c", '#include "runtime/network.h"'),
        ("dropin/tflite/model.c", '#include "graph/model.h"'),
        ("cli/main.c", '#include "base/text.h"'),
    ],
)
def test_a_planted_include_is_found(path, line):
    text = f"{(ROOT / path).read_text()}{line}\n"
    assert len(forbidden_includes(path, text, read_table())) == 1


def test_the_table_is_the_tree():
    table = read_table()
    assert [folder for folder in table if not (ROOT / folder).is_dir()] == []
    page = (ROOT / "docs/architecture.md").read_text()
    for folder in {path.rsplit("/", 1)[0] + "/" for path in sources()}:
        part = part_of(folder, table)
        (row,) = re.findall(rf"^\| `{part}` .*", page, re.MULTILINE)
        assert folder == part or f"`{folder.removeprefix(part)}`" in row, folder


def test_no_folder_is_crowded():
    folders = [path.rsplit("/", 1)[0] for path in sources() if path.endswith(".c")]
    assert {name for name in folders if folders.count(name) > MOST_SOURCES} == set()
