"""Decoders of many shapes, with the cache carried and passed, against ONNX Runtime."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import decoders
import ferrule
from corpus import relative_error

PLAIN = decoders.Config(accuracy_level=0, tied=False, positions=128)
SHAPES = {
    "odd heads": replace(PLAIN, heads=7, kv_heads=1, depth=80, width=176, block=16),
    "depth 96": replace(PLAIN, heads=3, kv_heads=3, depth=96, block=64, zero_points=True),
    "long blocks": replace(PLAIN, depth=128, width=256, hidden=700, block=256, packed=False),
    "two bits": replace(PLAIN, bits=2, heads=10, kv_heads=2, vocabulary=333),
    "eight bits": replace(PLAIN, bits=8, block=128, zero_points=True, qk_norms=True, packed=False),
    "window": replace(PLAIN, window=7, soft_cap=5, tied=True),
    "float16": replace(PLAIN, floats="float16", tied=True),
}
COUNTS = [19, 1, 1, 1, 3, 1, 24, 1, 1]


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("name", SHAPES)
def test_a_conversation_agrees_with_the_oracle(name, batch):
    config = SHAPES[name]
    model = decoders.make(config).SerializeToString()
    oracle = onnxruntime.InferenceSession(model)
    carried = ferrule.load(model, threads=2, options={"carry": "auto", "cache_capacity": 24})
    passed = ferrule.load(model, threads=1)
    empty = np.zeros((batch, config.kv_heads, 0, config.depth), config.floats)
    theirs = ours = {port.name: empty for port in oracle.get_inputs()[2:]}
    limit = 1e-5 if config.floats == "float32" else 5e-3
    random, total, plans = np.random.default_rng(0), 0, []
    # ONNX Runtime takes a later prompt only for one sequence.
    for count in COUNTS if batch == 1 else [19, *[1] * 7]:
        total += count
        given = {
            "input_ids": random.integers(0, config.vocabulary, (batch, count)),
            "attention_mask": np.ones((batch, total), np.int64),
        }
        logits, *presents = oracle.run(None, given | theirs)
        own, *own_presents = passed.run(given | ours).values()
        assert relative_error(own, logits) < limit
        assert relative_error(np.array(own_presents), np.array(presents)) < limit
        assert relative_error(carried.run(given)["logits"], logits) < limit
        theirs = dict(zip(theirs, presents, strict=True))
        ours = dict(zip(ours, own_presents, strict=True))
        plans.append([net.counters()["plans_built"] for net in (carried, passed)])
    assert plans[1] == plans[3] == [2, 2]
    assert plans[-1] == plans[-3]


def test_a_long_passed_cache_takes_only_memory_that_nothing_refers_to():
    model = decoders.make(replace(PLAIN, positions=1024)).SerializeToString()
    oracle, net = onnxruntime.InferenceSession(model), ferrule.load(model, threads=2)
    random = np.random.default_rng(0)
    cache = {port.name: random.random((1, 2, 600, 32), "f") for port in oracle.get_inputs()[2:]}
    kept, addresses = [], set()
    for total in range(601, 621):
        given = {"input_ids": np.array([[total % 99]]), "attention_mask": np.ones((1, total), int)}
        expected = oracle.run(None, given | cache)[1:]
        cache = dict(zip(cache, list(net.run(given | cache).values())[1:], strict=True))
        np.testing.assert_allclose(list(cache.values()), expected, atol=1e-4)
        view = cache["past_key_values.0.key"][0, 1]
        if total < 607:
            kept.append((view, view.copy()))
        elif total > 609:
            addresses.add(cache["past_key_values.0.key"].ctypes.data)
    assert len(addresses) == 2
    assert all((view == copy).all() for view, copy in kept)
