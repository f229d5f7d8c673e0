"""Decoders on the opencl backend: compressed weights, fused kernels and the cache on the device."""

from dataclasses import replace

import numpy as np
import pytest

import decoders
import ferrule
from corpus import relative_error
from generation import Carried, logits_over, token_feeds

full = pytest.mark.full
CONFIGS = {**decoders.CONFIGS, "float16": decoders.Config(floats="float16")}
NAMES = {"input_ids", "attention_mask"}


def load(name, backend, **options):
    model = decoders.make(replace(CONFIGS[name], accuracy_level=0)).SerializeToString()
    if backend == "opencl":
        options = {"opencl.specialise": 1, **options}
    return ferrule.load(model, [backend], options={"carry": "auto", **options})


@pytest.mark.parametrize(
    ("name", "options", "bound"),
    [
        ("tiny_llama", {}, 1e-4),
        pytest.param("tiny_llama", {"opencl.specialise": 0}, 1e-4, marks=full),
        pytest.param("tiny_llama", {"precision": "fp16"}, 1e-2, marks=full),
        pytest.param("float16", {}, 1e-2, marks=full),
        *(pytest.param(f"tiny_{name}", {}, 1e-4, marks=full) for name in ("qwen", "gemma", "glm")),
    ],
)
def test_logits_agree_with_ref_as_the_cache_outgrows_its_capacity(name, options, bound):
    net = load(name, "opencl", cache_capacity=8, **options)
    actual, expected = (
        logits_over(Carried(each), [5, 9, 2], range(1, 300, 1 if name == "tiny_gemma" else 20))
        for each in (net, load(name, "ref"))
    )
    assert max(map(relative_error, actual, expected)) < bound
    assert net.counters()["plans_built"] == 2


def test_a_step_moves_no_cache_and_has_five_kernels_for_each_block():
    net, size = load("tiny_llama", "opencl"), decoders.make(decoders.Config()).ByteSize()
    net.run(token_feeds(NAMES, [5, 9, 2], 0))
    net.run(token_feeds(NAMES, [7], 3))
    before = net.counters()
    net.run(token_feeds(NAMES, [7], 4))
    after = net.counters()
    kernels = [layer["kernel"].split()[0] for layer in net.explain()["layers"]]
    assert [kernels.count(name) for name in ("product_blocks", "attention")] == [2 * 4 + 1, 2]
    assert not {"normalise", "rotary", "append"} & set(kernels)
    assert (after["io_copied_bytes"], after["opencl.waits"] - before["opencl.waits"]) == (0, 1)
    assert before["weight_bytes"] < 1.2 * size


def test_the_cache_survives_rewinding_long_steps_failures_and_release():
    nets = load("tiny_llama", "opencl"), load("tiny_llama", "ref")
    runners = [net.runner() for net in nets]
    for action in [1, 2, 3], [4], [5], "rewind", [6], "release", [7], "fail", [8], [9] * 17, [1]:
        results = []
        for runner in runners:
            length = runner.cache_length
            if action == "rewind":
                runner.rewind(length - 1)
            elif action == "release":
                runner.release()
            elif action == "fail":
                with pytest.raises(ferrule.Error, match="index"):
                    runner.run(token_feeds(NAMES, [9999], length))
            else:
                results.append(runner.run(token_feeds(NAMES, action, length))["logits"])
        assert not results or relative_error(*results) < 1e-4, action


@full
def test_a_cache_that_the_caller_passes_is_sent_in_each_step():
    model = decoders.make(decoders.Config(accuracy_level=0)).SerializeToString()
    net, theirs = ferrule.load(model, ["opencl"]), ferrule.load(model, ["ref"])
    cache = {port.name: np.zeros((1, 2, 0, 32), "f") for port in net.inputs[2:]}
    for past, tokens in (0, [5, 9]), (2, [1]), (3, [2]), (4, [3]):
        feeds = token_feeds(NAMES, tokens, past) | cache
        actual, expected = net.run(feeds).values(), theirs.run(feeds).values()
        assert max(map(relative_error, actual, expected)) < 1e-4
        cache = dict(zip(cache, list(actual)[1:], strict=True))
    assert net.counters()["plans_built"] == 2


@full
def test_sequences_of_different_lengths_share_a_cache():
    nets = load("tiny_llama", "opencl"), load("tiny_llama", "ref")
    tokens, lengths = np.array([[1, 2, 3, 4], [5, 6, 0, 0]]), np.array([[4], [2]])
    for step in range(5):
        mask = (np.arange(4 + step) < lengths + step).astype(np.int64)
        feeds = {"input_ids": tokens[:, :1] + step if step else tokens, "attention_mask": mask}
        actual, expected = (net.run(feeds)["logits"] for net in nets)
        assert relative_error(actual, expected) < 1e-4
