"""Published transformers, as the usual exporters write them. The first run fetches them."""

from fnmatch import fnmatch
from itertools import product
from statistics import median

import numpy as np
import pytest

import exports
import ferrule
import onnx_oracle
from corpus import relative_error
from plans import Plan

pytestmark = pytest.mark.full

BLOCKS = [
    "_".join(form)
    for form in product(
        ["bert", "distilbert", "gpt2", "llama", "t5"],
        ["eager", "sdpa"],
        ["script", "dynamo", "dynamo23"],
    )
    if form[:2] != ("t5", "sdpa")  # which it does not have
]
WHOLE = [
    *("bart", "bloom", "convnextv2", "deberta-v2", "gpt_neox", "mpnet", "qwen2"),
    *("segformer", "swin", "t5", "wav2vec2", "whisper"),
]


def agreeing(path, many_feeds, backends=None):
    """One network that has given ONNX Runtime's outputs for each set of inputs."""
    net, oracle = ferrule.load(path, backends), onnx_oracle.session(path)
    names = [output.name for output in oracle.get_outputs()]
    for feeds in many_feeds:
        feeds = {tensor.name: feeds[tensor.name] for tensor in net.inputs}
        expected = dict(zip(names, oracle.run(None, feeds), strict=True))
        onnx_oracle.assert_close(net.run(feeds), expected)
    return net


def assert_fused(net, attentions):
    ops = Plan(net).ops
    assert ops.count("attention") + ops.count("cached_attention") == attentions
    assert not {"softmax", "reduce", "erf"} & set(ops)


def test_minilm_at_changing_lengths():
    batches = [[7], [128], [1], [33, 5, 20], [512], [7], [64, 63]]
    assert_fused(agreeing(exports.path("minilm"), map(exports.sentences, batches)), 6)


def test_minilm_after_onnx_runtime_s_optimiser():
    net = agreeing(exports.path("minilm_fused"), map(exports.sentences, [[7], [33, 5, 20]]))
    assert Plan(net).ops.count("attention") == 6


def test_minilm_on_ref():
    agreeing(exports.path("minilm"), [exports.sentences([9, 4])], ["ref"])


def test_minilm_packs_its_weights_once_and_its_memory_is_bounded():
    net = ferrule.load(exports.path("minilm"))
    net.run(exports.sentences([200]))
    first, sizes = net.counters(), []
    for batch, length in exports.many_shapes():
        net.run(exports.sentences([length] * batch))
        sizes.append(exports.resident_bytes())
    last = net.counters()
    assert last["plans_built"] == first["plans_built"] + 1000
    for counter in "weights_packed", "weight_bytes":
        assert last[counter] == first[counter]
    assert max(sizes[500:]) <= max(sizes[:250]) + (4 << 20)


@pytest.mark.parametrize("name", ["minilm_quantised", "minilm_fused_quantised"])
def test_dynamically_quantised_minilm(name):
    """One float that rounds the other way moves an int8 by a step, and later layers' steps with it.
    So short sentences mostly agree, and the others are as near to the float model as the oracle."""
    path = exports.path(name)
    net, oracle = ferrule.load(path), onnx_oracle.session(path, quantised=True)
    exact = onnx_oracle.session(exports.path("minilm"))
    apart, ours, theirs = [], 0, 0
    for feeds in map(exports.sentences, [*([n] for n in range(2, 10)), [128], [40, 23]]):
        (y,), (wanted,) = net.run(feeds).values(), oracle.run(None, feeds)
        (truth,) = exact.run(None, feeds)
        apart.append(relative_error(y, wanted))
        ours += relative_error(y, truth)
        theirs += relative_error(wanted, truth)
    assert median(apart) <= 1e-5
    assert ours <= 1.1 * theirs
    assert Plan(net).ops.count("attention") == 6


def test_vit():
    assert_fused(agreeing(exports.path("vit"), map(exports.pictures, [1, 2])), 12)


def test_whisper_encoder():
    assert_fused(agreeing(exports.path("whisper_encoder"), map(exports.spectrograms, [1, 2])), 4)


def test_piper_speaks_as_the_oracle_does_when_its_noise_is_off():
    path = exports.path("piper")
    feeds = {"input": exports.sentences([40], 100)["input_ids"], "input_lengths": np.array([40])}
    quiet, noisy = ({**feeds, "scales": np.float32([noise, 1, noise])} for noise in (0, 0.7))
    net = ferrule.load(path)
    # A waveform's phase magnifies the last digits of what comes before it.
    onnx_oracle.assert_close(net.run(quiet), onnx_oracle.run(path, quiet), tolerance=1e-3)
    first, second = (net.run(noisy)["output"].ravel()[:4096] for _ in range(2))
    assert 0.1 < relative_error(first, second) < np.inf


def test_distilgpt2_generates_the_same_tokens():
    path = exports.path("distilgpt2")
    net, oracle = ferrule.load(path), onnx_oracle.session(path)
    held = []

    def run(feeds):
        outputs = list(net.run(feeds).values())
        held.append(net.counters()["weight_bytes"])
        return outputs

    expected = list(exports.generate(lambda feeds: oracle.run(None, feeds), 32))
    assert list(exports.generate(run, 32)) == expected
    assert len(set(expected)) > 8
    assert held[-1] - held[0] < 4096  # only the masks of the cached plans
    assert_fused(net, 6)


@pytest.fixture(scope="module")
def small_models():
    names = [*BLOCKS, *(f"whole_{family}" for family in WHOLE)]
    return dict(zip(names, exports.paths(names), strict=True))


@pytest.mark.parametrize("name", BLOCKS)
def test_each_exporter_s_attention_is_recognised(small_models, name, backends):
    # The oracle's RotaryEmbedding does not spread the exporter's one row of angles over a batch.
    batches = [[5], [17]] if fnmatch(name, "llama*23") else [[5, 5], [17, 3, 11]]
    feeds = [exports.sentences(lengths, 99) for lengths in batches]
    assert_fused(agreeing(small_models[name], feeds, backends), 1)


def seeded_inputs(path, batch, length, past):
    """For a file of Optimum's, by the names that it gives to open dimensions."""
    sizes = {
        "batch_size": batch,
        "sequence_length": length * 1000 if "wav2vec2" in str(path) else length,
        "decoder_sequence_length": 1 if past else length,
        "encoder_sequence_length": 6,
        "encoder_sequence_length / 2": 6,
        "past_sequence_length": past,
        "past_decoder_sequence_length": past,
        "past_sequence_length + sequence_length": past + length,
        "num_channels": 3,
        "height": 32 * length,
        "width": 64,
    }
    random, feeds = np.random.default_rng(0), {}
    for tensor in onnx_oracle.session(path).get_inputs():
        shape = [size if isinstance(size, int) else sizes[size] for size in tensor.shape]
        if tensor.type == "tensor(float)":
            feeds[tensor.name] = random.standard_normal(shape, np.float32)
        elif tensor.type == "tensor(bool)":
            feeds[tensor.name] = np.full(shape, past > 0)
        elif "mask" in tensor.name:
            feeds[tensor.name] = np.tril(np.ones(shape, np.int64), shape[1] - batch)
        else:
            feeds[tensor.name] = random.integers(1, 99, shape)
    return feeds


@pytest.mark.parametrize("family", WHOLE)
def test_optimum_s_exports(small_models, family, backends):
    files = list(small_models[f"whole_{family}"].parent.glob("*.onnx"))
    assert files
    for path in files:
        steps = [(2, 1, 3), (1, 2, 4)] if "with_past" in path.name else [(2, 3, 0), (1, 2, 4)]
        agreeing(path, [seeded_inputs(path, *step) for step in steps], backends)


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_modules_that_export_with_sequences_or_in_training_mode(exporter, backends):
    path, random = exports.path(f"lists_{exporter}"), np.random.default_rng(0)
    values = random.standard_normal((2, 3, 8, 8), "f"), random.integers(20, size=9)
    names = [tensor.name for tensor in ferrule.load(path).inputs]
    agreeing(path, [dict(zip(names, values, strict=True))], backends)
