"""Carrying the state of published models, and of TFLite's decoders, against their own runtimes."""

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import exports
import ferrule
from corpus import relative_error
from generation import Carried, Passed, logits_over
from tflite_builder import Model, Spec, options

AUTO = {"carry": "auto"}
STREAMS = {
    "models/silero_vad_f32.onnx": ("input", (1, 576), {"state": (2, 1, 128)}),
    "wider/models/gtcrn_f32.onnx": (
        "mix",
        (1, 257, 1, 2),
        {
            "conv_cache": (2, 1, 16, 16, 33),
            "tra_cache": (2, 3, 1, 1, 16),
            "inter_cache": (2, 1, 33, 16),
        },
    ),
}


@pytest.mark.parametrize("file", STREAMS)
def test_a_streaming_model_carries_its_state(corpus, file):
    name, shape, states = STREAMS[file]
    if not (corpus / file).exists():
        pytest.skip(f"the corpus lacks {file}")
    net, oracle = (
        ferrule.load(corpus / file, options=AUTO),
        onnxruntime.InferenceSession(corpus / file),
    )
    rate = {"sr": np.array(16000)} if "silero" in file else {}
    state = {key: np.zeros(size, "f") for key, size in states.items()}
    for chunk in np.random.default_rng(0).standard_normal((6, *shape), "f") / 4:
        expected, *later = oracle.run(None, {name: chunk} | rate | state)
        state = dict(zip(state, later, strict=True))
        (actual,) = net.run({name: chunk} | rate).values()
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def tflite_decoder(cache_shape, axis):
    """As LiteRT's converter writes one: each signature updates a slice of a cache of fixed size."""
    model = Model()
    for key, count, graph in [("prefill", 5, model.main), ("decode", 1, model.subgraph())]:
        rows = [count if i == axis else size for i, size in enumerate(cache_shape)]
        inputs = {
            "x": graph.input(np.float32, rows),
            "input_pos": graph.input(np.int32, [1]),
            "kv_cache_k_0": graph.input(np.float32, cache_shape),
        }
        zero = graph.constant(np.zeros(1, np.int32))
        parts = [inputs["input_pos"] if i == axis else zero for i in range(4)]
        start = graph.op(
            "CONCATENATION", parts, Spec(np.int32, None, [4]), options("Concatenation")
        )
        operands = [inputs["kv_cache_k_0"], inputs["x"], start]
        cache = graph.op("DYNAMIC_UPDATE_SLICE", operands, Spec(np.float32, None, cache_shape))
        along = graph.constant(np.array([axis], np.int32))
        y = graph.op("SUM", [cache, along], Spec(np.float32), options("Reducer"))
        graph.output(y, cache)
        model.signature(key, graph, inputs, {"y": y, "kv_cache_k_0": cache})
    return model.build()


@pytest.mark.parametrize(
    ("shape", "axis"), [([1, 512, 2, 32], 1), ([1, 2, 512, 32], 2), ([1, 2, 32, 512], 3)]
)
def test_prefill_and_decode_update_one_cache_in_place(shape, axis):
    model = tflite_decoder(shape, axis)
    oracle, cache = Interpreter(model_content=model), np.zeros(shape, "f")
    prefill = ferrule.load(model, options=AUTO | {"signature": "prefill"}).runner()
    decode = ferrule.load(model, options=AUTO | {"signature": "decode"}).runner(
        variables_of=prefill
    )
    random = np.random.default_rng(0)
    for key, runner, start, count in [
        ("prefill", prefill, 0, 5),
        *[("decode", decode, start, 1) for start in (5, 6, 3, 600)],
        ("prefill", prefill, 7, 5),
    ]:
        rows = [count if i == axis else size for i, size in enumerate(shape)]
        given = {"x": random.random(rows, "f"), "input_pos": np.array([start], np.int32)}
        expected = oracle.get_signature_runner(key)(**given, kv_cache_k_0=cache)
        cache = expected["kv_cache_k_0"]
        np.testing.assert_allclose(runner.run(given)["y"], expected["y"], rtol=1e-5)
    assert decode.counters()["held_bytes"] < cache.nbytes / 2


@pytest.mark.full
@pytest.mark.as_shipped
@pytest.mark.parametrize("name", ["whisper", "distilgpt2"])
def test_an_export_decodes_with_one_plan_and_rewinds(name):
    path, others = exports.path(name), {}
    if name == "whisper":
        path = path.with_name("decoder_model_merged.onnx")
        others = {"encoder_hidden_states": np.random.default_rng(0).random((1, 1500, 384), "f")}
    carried = Carried(ferrule.load(path, options=AUTO), others)
    sides = [carried, Passed(onnxruntime.InferenceSession(path), others)]
    for side in sides:
        side.step([50, 51, 52, 53])
        side.mark()
    for first in 100, 200:
        ours, theirs = (logits_over(side, [first], range(first, first + 12)) for side in sides)
        assert relative_error(ours, theirs) < 1e-4
    assert carried.runner.counters()["plans_built"] == 2
