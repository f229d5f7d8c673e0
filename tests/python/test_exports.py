"""Published transformers, as the usual exporters write them. The first run fetches them."""

from itertools import product
from statistics import median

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
    assert ops.count("attention") == attentions
    assert not {"softmax", "reduce", "erf"} & set(ops)


def test_minilm_at_changing_lengths():
    batches = [[7], [128], [1], [33, 5, 20], [512], [7], [64, 63]]
    assert_fused(agreeing(exports.path("minilm"), map(exports.sentences, batches)), 6)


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


def test_dynamically_quantised_minilm():
    """One float that rounds the other way moves an int8 by a step, and later layers' steps with it.
    So short sentences mostly agree, and the others are as near to the float model as the oracle."""
    path = exports.path("minilm_quantised")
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
def blocks():
    return dict(zip(BLOCKS, exports.paths(BLOCKS), strict=True))


@pytest.mark.parametrize("name", BLOCKS)
def test_each_exporter_s_attention_is_recognised(blocks, name, backends):
    feeds = [exports.sentences(lengths, 99) for lengths in ([5, 5], [17, 3, 11])]
    assert_fused(agreeing(blocks[name], feeds, backends), 1)
