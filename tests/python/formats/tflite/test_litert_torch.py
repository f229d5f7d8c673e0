"""What litert-torch writes. The first run installs it."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import exports
import ferrule
from plans import Plan
from tflite_checks import assert_matches

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    ("name", "fused"),
    [
        ("torch_cnn", {"normalise": 5}),
        ("torch_encoder", {"normalise": 8, "attention": 4}),
        ("torch_decoder", {"normalise": 9, "rotary": 8, "attention": 4}),
        ("torch_decoder_transposed", {"normalise": 9, "rotary": 8}),
    ],
)
def test_an_export_matches_litert(name, fused, backends):
    path = exports.litert_torch(name)
    peer = Interpreter(str(path))
    for signature in peer.get_signature_list():
        runner = peer.get_signature_runner(signature)
        feeds = exports.signature_feeds(runner.get_input_details())
        network = ferrule.load(path, backends, options={"signature": signature})
        actual = network.run(feeds)
        for output, expected in runner(**feeds).items():
            assert_matches(actual[output], expected, place=f"{signature} {output}")
        if backends == ["ref"]:
            assert {op: Plan(network).ops.count(op) for op in fused} == fused


@pytest.mark.parametrize("name", ["torch_decoder", "torch_decoder_transposed"])
def test_a_decoder_s_cache_is_carried_from_prefill_to_decode(name):
    path = exports.litert_torch(name)
    peer = Interpreter(str(path))
    ports = peer.get_signature_runner("prefill").get_input_details()
    cache = {port: np.zeros(ports[port]["shape"], "f") for port in ports if "kv_cache" in port}
    options = {"carry": "auto"}
    prefill = ferrule.load(path, options=options | {"signature": "prefill"}).runner()
    decode = ferrule.load(path, options=options | {"signature": "decode"})
    decode = decode.runner(variables_of=prefill)
    steps = [("prefill", prefill, range(64)), *(("decode", decode, [n]) for n in (64, 65, 66))]
    for signature, runner, positions in steps:
        feeds = {"tokens": np.int32([positions]) * 7, "input_pos": np.int32(positions)}
        cache = peer.get_signature_runner(signature)(**feeds, **cache)
        assert_matches(runner.run(feeds)["logits"], cache.pop("logits"), place=signature)


def test_scatters_and_windows_in_stablehlo(backends):
    """By NumPy, since LiteRT refuses the scatters that add or choose."""
    random = np.random.default_rng(0)
    x, places = random.standard_normal((2, 8, 8, 8), "f"), random.integers(8, size=(2, 8, 8, 8))
    copied, added, greatest = x.copy(), x.copy(), x.copy()
    copied[:, :, 1::2] = x[:, :, :4] * 2
    n, c, h, w = np.indices(x.shape)
    np.add.at(added, (n, c, places, w), x)
    np.maximum.at(greatest, (n, c, h, places), x)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (2, 3))
    pooled = windows[..., ::2, ::2].max((4, 5))
    averaged = x.reshape(1, 2, 4, 2, 4, 2, 4, 2).mean((3, 5, 7))
    network = ferrule.load(exports.litert_torch("torch_indexing"), backends)
    actual = network.run([x, np.int32(places)])
    for index, expected in enumerate([copied, added, greatest, pooled, averaged]):
        assert_matches(actual[f"output_{index}"], expected, place=f"output {index}")
