"""Optimised plans against unoptimised ones, on seeded random graphs."""

import pytest

import ferrule
from plans import OPTIMISED, UNOPTIMISED, Plan
from random_graphs import compare_on_random_graphs, random_graph

BATCH = 100
BATCHES = [0, 1, 2, *(pytest.param(i, marks=pytest.mark.full) for i in range(3, 50))]


@pytest.mark.parametrize("batch", BATCHES)
def test_results_are_unchanged(batch, backends):
    seeds = range(batch * BATCH, (batch + 1) * BATCH)
    compare_on_random_graphs(seeds, {"backends": backends, "threads": 2}, UNOPTIMISED)


def transposing_cost(plan):
    """In bytes, where a layer costs as much as 4096."""
    return sum(tensor["bytes"] + 4096 for tensor in plan.outputs_of("transpose"))


def test_no_more_is_transposed_than_before():
    for seed in range(200):
        model, _ = random_graph(seed)
        before, after = (Plan(ferrule.load(model, **way)) for way in (UNOPTIMISED, OPTIMISED))
        assert transposing_cost(after) <= transposing_cost(before), seed
