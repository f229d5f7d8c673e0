"""Optimised plans on every backend and mix of backends, against the unoptimised graph on ref."""

import pytest

from hard_graphs import compare_on_hard_graphs
from plans import UNOPTIMISED
from random_graphs import compare_on_random_graphs

BATCH = 50
WAYS = {
    "ref": {},
    "cpu": {},
    "cpu,ref": {"cpu.isa": "portable"},
    "cpu,npu,ref": {"memory_strategy": "buffers"},
    "npu,cpu,ref": {},
    "npu,ref": {"views": 0},
    "tosa,ref": {"rounding": "float"},
    "npu,tosa,cpu,ref": {"rounding": "float", "views": 0},
    "skeleton,npu,cpu": {},
    "npu,skeleton,cpu,ref": {"in_place": 0},
}
# 20,000 graphs in all, and each way has its own.
BATCHES = [
    pytest.param(way, batch, marks=[pytest.mark.full] * (batch >= len(WAYS)))
    for batch, way in zip(range(400), 400 * list(WAYS), strict=False)
]
# Each graph is a program to compile, which takes PoCL seconds. So these have 240 more in all.
OPENCL_WAYS = {
    "opencl,ref": {"opencl.specialise": 0},
    "opencl,cpu,ref": {"opencl.specialise": 1},
    "npu,opencl,ref": {"opencl.specialise": 1, "memory_strategy": "buffers"},
    "skeleton,opencl,cpu,ref": {"opencl.specialise": 0},
}
OPENCL_GRAPHS = [
    pytest.param(way, 400 * BATCH + index, marks=[pytest.mark.full] * (index >= len(OPENCL_WAYS)))
    for index, way in enumerate(60 * list(OPENCL_WAYS))
]


def compare(build_dir, seeds, way, options, threads):
    options = {"plugins": build_dir / "tests/plugins", **options}
    tested = {"backends": way.split(","), "threads": threads, "options": options}
    compare_on_random_graphs(seeds, tested, UNOPTIMISED)


@pytest.mark.parametrize(("way", "batch"), BATCHES)
def test_results_are_unchanged(build_dir, way, batch):
    seeds = range(batch * BATCH, (batch + 1) * BATCH)
    compare(build_dir, seeds, way, WAYS[way], threads=1 + batch // len(WAYS) % 3)


@pytest.mark.parametrize(("way", "seed"), OPENCL_GRAPHS)
def test_results_are_unchanged_with_opencl(build_dir, caplog, way, seed):
    compare(build_dir, [seed], way, OPENCL_WAYS[way], threads=1)
    assert not caplog.messages, "a backend that fails is replaced, with a warning"


# ---- Hard inputs ----

# The number of batches. The first four of each are quick.
HARD_WAYS = {"ref": 400, "cpu": 100, "cpu,npu,ref": 10, "npu,cpu,ref": 10, "tosa,ref": 20}
HARD_BATCHES = [
    pytest.param(way, batch, marks=[pytest.mark.full] * (batch > 3))
    for way, count in HARD_WAYS.items()
    for batch in range(count)
]


@pytest.mark.parametrize(("way", "batch"), HARD_BATCHES)
def test_each_element_is_right_on_hard_inputs(build_dir, way, batch):
    options = {"plugins": build_dir / "tests/plugins"}
    tested = {"backends": way.split(","), "threads": 1 + batch % 2, "options": options}
    assert compare_on_hard_graphs(range(batch * BATCH, (batch + 1) * BATCH), tested) > 0.75


@pytest.mark.full
@pytest.mark.parametrize("seed", range(100))
def test_each_element_is_right_on_hard_inputs_with_opencl(seed):
    compare_on_hard_graphs([seed], {"backends": ["opencl", "ref"], "threads": 1})


def test_hard_inputs_show_what_the_guards_prevent():
    with pytest.raises(AssertionError, match="are wrong"):
        compare_on_hard_graphs(range(2000), {"backends": ["ref"], "options": {"fast_math": 1}})
