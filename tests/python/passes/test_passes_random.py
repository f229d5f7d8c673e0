"""What the passes must never make worse, on seeded random graphs."""

import ferrule
from plans import OPTIMISED, UNOPTIMISED, Plan
from random_graphs import random_graph


def transposing_cost(plan):
    """In bytes, where a layer costs as much as 4096."""
    return sum(tensor["bytes"] + 4096 for tensor in plan.outputs_of("transpose"))


def test_no_more_is_transposed_than_before():
    for seed in range(200):
        model, _ = random_graph(seed)
        before, after = (Plan(ferrule.load(model, **way)) for way in (UNOPTIMISED, OPTIMISED))
        assert transposing_cost(after) <= transposing_cost(before), seed
