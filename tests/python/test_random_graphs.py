"""Optimised plans on every backend and mix of backends, against the unoptimised graph on ref."""

import pytest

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


@pytest.mark.parametrize(("way", "batch"), BATCHES)
def test_results_are_unchanged(build_dir, way, batch):
    options = {"plugins": build_dir / "tests/plugins", **WAYS[way]}
    tested = {"backends": way.split(","), "threads": 1 + batch // len(WAYS) % 3, "options": options}
    compare_on_random_graphs(range(batch * BATCH, (batch + 1) * BATCH), tested, UNOPTIMISED)
