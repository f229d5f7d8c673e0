"""State and caches that a runner carries, and decoding with one plan, against ONNX Runtime."""

import subprocess
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import decoders
import ferrule
import ferrule.onnxruntime
from checkout import BUILD

HEAD = '<ir_version: 9, opset_import: ["" : 18]>\n'
# As Optimum writes a block: shared heads repeated, and a mask and positions from the length.
EXPORT = """decoder (float[B,4,S,8] x, int64[B,T] attention_mask, float[B,2,P,8] past_key,
    float[B,2,P,8] past_value) => (float[B,4,S,8] y, float[B,2,T,8] present_key,
    float[B,2,T,8] present_value)
  <int64 i1 = {1}, int64 i0 = {0}, int64 i2 = {2}, int64[1] l0 = {0}, int64[1] l1 = {1},
   int64[1] l2 = {2}, int64[2] l12 = {1, 2}, int64[5] twice = {1, 1, 2, 1, 1}, int64 window = {6},
   int64[4] heads = {0, 4, -1, 8}, float zero = {0}, float low = {-1e30}, int64[1] l3 = {3},
   int64[1] back = {-12}, int64[1] end = {99999}, int64[1] l4 = {4}> {
  past_shape = Shape(past_key)  past = Gather(past_shape, i2)
  x_shape = Shape(x)  count = Gather(x_shape, i2)  total = Add(past, count)
  places = Range(past, total, i1)  column = Unsqueeze(places, l1)  all = Range(i0, total, i1)
  angles = Cast<to = 1>(column)  waves = Sin(angles)  q = Add(x, waves)
  k = Slice(q, l0, l2, l1)  v = Slice(x, l2, l4, l1)
  present_key = Concat<axis = -2>(past_key, k)  present_value = Concat<axis = -2>(past_value, v)
  keys = Identity(present_key)  values = Identity(present_value)
  k5 = Unsqueeze(keys, l2)  k6 = Expand(k5, twice)  k7 = Reshape(k6, heads)
  v5 = Unsqueeze(values, l2)  v6 = Expand(v5, twice)  v7 = Reshape(v6, heads)
  given = Cast<to = 9>(attention_mask)  wide = Unsqueeze(given, l12)
  earlier = LessOrEqual(all, column)  seen = And(earlier, wide)
  turned = Transpose<perm = [0, 1, 3, 2]>(k7)  scores = MatMul(q, turned)
  mask = Where(seen, zero, low)  masked = Add(scores, mask)
  weights = Softmax<axis = -1>(masked)  y = MatMul(weights, v7)
}"""
ADDED = "masked = Add(scores, mask)"
# Each with whether one plan serves it throughout.
FORMS = {
    "added mask": (EXPORT, True),
    "selected mask": (EXPORT.replace(ADDED, "masked = Where(seen, scores, low)"), True),
    "window": (
        EXPORT.replace(
            "seen = And(earlier, wide)",
            "oldest = Sub(column, window) near = Greater(all, oldest) seen = And(earlier, near)",
        ),
        True,
    ),
    "not attention": (EXPORT.replace(ADDED, "cut = Relu(scores) masked = Add(cut, mask)"), False),
    "the last keys only": (
        EXPORT.replace("Identity(present_key)", "Slice(present_key, back, end, l2)")
        .replace("Identity(present_value)", "Slice(present_value, back, end, l2)")
        .replace(ADDED, "last = Slice(mask, back, end, l3) masked = Add(scores, last)"),
        False,
    ),
    "a scale that changes late": (
        EXPORT.replace(
            ADDED,
            "limit = Mul(window, i2) late = Greater(total, limit) more = Cast<to = 1>(late) "
            "factor = Exp(more) scaled = Mul(scores, factor) masked = Add(scaled, mask)",
        ),
        False,
    ),
}
AUTO = {"carry": "auto"}


def parsed(text):
    return onnx.parser.parse_model(HEAD + text).SerializeToString()


def feeds(past, count, batch=2):
    mask = np.ones((batch, past + count), np.int64)
    mask[1:, 1:2] = 0
    x = np.random.default_rng(past).standard_normal((batch, 4, count, 8), "f")
    return {"x": x, "attention_mask": mask}


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("form", FORMS)
def test_carried_and_passed_caches_agree_with_the_oracle(form, backends):
    text, has_one_plan = FORMS[form]
    oracle = onnxruntime.InferenceSession(parsed(text))
    carried = ferrule.load(parsed(text), backends, options={**AUTO, "cache_capacity": 6})
    passed = ferrule.load(parsed(text), backends)
    assert [port.name for port in carried.inputs + carried.outputs] == ["x", "attention_mask", "y"]
    key = value = np.zeros((2, 2, 0, 8), "f")
    for count in [3, *[1] * 14, 20, 1, 2, 2, 1]:
        given = feeds(key.shape[2], count)
        cache = {"past_key": key, "past_value": value}
        y, key, value = oracle.run(None, given | cache)
        close(carried.run(given)["y"], y)
        for actual, expected in zip(
            passed.run(given | cache).values(), (y, key, value), strict=True
        ):
            close(actual, expected)
    assert carried.cache_length == 43
    for net in carried, passed:
        assert (net.counters()["plans_built"] == 4) == has_one_plan


def test_a_thousand_steps_build_and_take_nothing():
    net = ferrule.load(parsed(EXPORT), options=AUTO)
    net.run(feeds(0, 5))
    net.run(feeds(5, 1))
    before = net.counters()
    for past in range(6, 1006):
        net.run(feeds(past, 1))
    after = net.counters()
    for name in "plans_built", "weights_packed", "held_bytes":
        assert after[name] == before[name]
    assert (after["cache_length"], after["cache_capacity"]) == (1006, 2048)
    assert after["cache_bytes"] == 2 * 2 * 2 * 2048 * 8 * 4
    assert after["io_copied_bytes"] < 1024


def test_rewinding_failing_and_resetting():
    runner = ferrule.load(parsed(EXPORT), options={**AUTO, "cache_limit": 9}).runner()
    first = runner.run(feeds(0, 4))["y"]
    steps = [runner.run(feeds(past, 1))["y"] for past in range(4, 9)]
    with pytest.raises(ferrule.Error, match="would hold 10 positions, but cache_limit is 9"):
        runner.run(feeds(9, 1))
    with pytest.raises(ferrule.Error, match="holds 9 positions, so it cannot be rewound to 10"):
        runner.rewind(10)
    runner.rewind(6)
    with pytest.raises(ferrule.Error, match="attention_mask"):
        runner.run(feeds(8, 1))
    runner.cancel()
    with pytest.raises(ferrule.Error, match="cancelled"):
        runner.run(feeds(6, 1))
    assert runner.cache_length == 6
    np.testing.assert_array_equal(runner.run(feeds(6, 1))["y"], steps[2])
    runner.reset()
    assert runner.cache_length == 0
    close(runner.run(feeds(0, 4, batch=1))["y"], first[:1])


def test_recurrent_state_beside_a_cache_is_not_rewound():
    text = """mixed (float[1,S] x, float[1,P] past, float[1,1] sum)
        => (float[1,1] y, float[1,T] present, float[1,1] sum_out) {
        present = Concat<axis = 1>(past, x)  y = ReduceSum(present)  sum_out = Add(sum, y) }"""
    net = ferrule.load(parsed(text), options=AUTO)
    net.run([np.ones((1, 3), "f")])
    net.rewind(3)
    with pytest.raises(ferrule.Error, match=r"'sum' is a state .* cannot be rewound"):
        net.rewind(2)
    assert net.run([np.ones((1, 1), "f")])["y"] == 4


@pytest.mark.parametrize(
    ("cut", "counts"),
    [
        ("present = Slice(all, back, end, l1)", [6]),
        ("kept = Slice(past, back, end, l1) present = Concat<axis = 1>(kept, x)", [2, 1, 1, 1, 1]),
    ],
)
def test_a_sliding_window_is_rewound_only_until_it_drops_positions(cut, counts):
    text = f"""window (float[1,S] x, float[1,P] past) => (float[1,1] y, float[1,T] present)
        <int64[1] l1 = {{1}}, int64[1] back = {{-4}}, int64[1] end = {{9999}}> {{
        all = Concat<axis = 1>(past, x)  y = ReduceSum(all)  {cut} }}"""
    net = ferrule.load(parsed(text), options=AUTO)
    for _ in range(2):
        net.run([np.array([[1, 2, 4]], "f")])
        net.run([np.zeros((1, 0), "f")])
        net.rewind(1)
        assert net.run([np.array([[8]], "f")])["y"] == 9
        for count in counts:
            net.run([np.ones((1, count), "f")])
        with pytest.raises(ferrule.Error, match="'past' keeps only its latest positions"):
            net.rewind(1)
        net.reset()


def test_a_merged_decoder_that_starts_anew_can_be_rewound():
    text = """merged (float[1,S] x, bool[1] use, float[1,P] past)
        => (float[1,1] y, float[1,T] present) {
        present = If(use) <
            then_branch = a () => (float[1,T] all) { all = Concat<axis = 1>(past, x) },
            else_branch = b () => (float[1,T] own) { own = Identity(x) }>
        y = ReduceSum(present) }"""
    net = ferrule.load(parsed(text), options=AUTO)
    for x, use in ([1, 1, 1], False), ([1], True), ([2, 4], False):
        net.run([np.array([x], "f"), np.array([use])])
    net.rewind(1)
    assert net.run([np.array([[8]], "f"), np.array([True])])["y"] == 10


@pytest.mark.parametrize(("count", "total"), [(1, 1), (1, 20), (3, 3), (18, 18)])
def test_a_mask_that_forgets_the_cache_does_not_overwrite_it(count, total):
    def given(count, total):
        return [np.arange(count)[None], np.ones((1, total), np.int64)]

    runner = ferrule.load(decoders.make(decoders.Config()).SerializeToString(), options=AUTO)
    runner.run(given(20, 20))
    expected = runner.run(given(1, 21))["logits"]
    runner.rewind(20)
    with pytest.raises(ferrule.Error, match="holds 20 positions, but the run's total length"):
        runner.run(given(count, total))
    np.testing.assert_array_equal(runner.run(given(1, 21))["logits"], expected)


def test_tools_that_repeat_a_run_start_each_with_an_empty_cache(tmp_path):
    model = tmp_path / "model.onnx"
    model.write_bytes(parsed(EXPORT))
    net = ferrule.load(model, options=AUTO)
    assert net.profile(feeds(0, 3), runs=3, ceilings=False).layers
    assert not net.compare(feeds(0, 3), ["ref"]).differs
    shapes = "--shape", "x=1x4x3x8", "--shape", "attention_mask=1x3", "-O", "carry=auto"
    for words in ["bench", "--streams", "2"], ["profile"]:
        subprocess.run([BUILD / "ferrule", *words, model, *shapes, "--runs", "3"], check=True)


@pytest.mark.parametrize(("rounding", "bound"), [("auto", 5e-2), ("never", 1e-4)])
def test_a_comparison_allows_for_inputs_that_are_rounded_to_int8(rounding, bound):
    model = decoders.make(decoders.Config()).SerializeToString()
    net = ferrule.load(model, options=AUTO | {"quantise_inputs": rounding})
    comparison = net.compare([np.array([[3, 1, 4]]), np.ones((1, 3), np.int64)], ["ref"])
    assert not comparison.differs
    assert {row["tolerance"] for row in comparison.layers if row["error"]} == {1e-4, bound}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"carry.past_kye": "present_key"}, "no input 'past_kye' to carry.*past_key"),
        ({"carry.past_key": "presnt_key"}, "no output 'presnt_key' to carry.*present_key"),
        ({"carry.attention_mask": "y"}, "output 'y' is float32.*which is int64"),
        ({"carry.past_key": "y", "carry.past_value": "y"}, "carried into two inputs"),
    ],
)
def test_a_wrong_pairing_is_refused(options, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(parsed(EXPORT), options=options)


def test_streaming_state_starts_as_zeros_for_the_first_batch():
    text = "sums (float[B,3] x, float[2,B,3] state) => (float[2,B,3] y, float[2,B,3] stateN)"
    net = ferrule.load(parsed(text + "{ y = Neg(state) stateN = Add(state, x) }"), options=AUTO)
    for batch in 4, 1:
        for step in range(3):
            close(net.run([np.ones((batch, 3), "f")])["y"], np.full((2, batch, 3), -step, "f"))
        net.reset()
    with pytest.raises(ferrule.Error, match="no cache to rewind"):
        net.rewind(0)


def test_a_fixed_cache_is_shared_updated_in_place_and_restored():
    def load(count):
        text = f"""step (float[{count},64] x, int64[{count},1] at, int64[2] wanted,
            float[1024,64] cache) => (float[2,64] y, float[1024,64] cache_out) {{
            cache_out = ScatterND(cache, at, x)  y = Gather(cache_out, wanted) }}"""
        return ferrule.load(parsed(text), options=AUTO)

    prefill = load(3).runner()
    decode = load(1).runner(variables_of=prefill)
    x = np.arange(4 * 64, dtype="f").reshape(4, 64)
    prefill.run([x[:3], np.array([[0], [1], [5]]), np.array([0, 0])])
    with pytest.raises(ferrule.Error, match="1024"):
        decode.run([x[3:], np.array([[5]]), np.array([0, 1024])])
    close(decode.run([x[3:], np.array([[6]]), np.array([5, 6])])["y"], x[2:])
    assert decode.counters()["held_bytes"] < 1024 * 64


@pytest.mark.parametrize("window", [-1, 5])
def test_grouped_attention_carried_and_in_one_bound_buffer(window):
    config = replace(decoders.Config(), accuracy_level=0, window=window)
    model = decoders.make(config).SerializeToString()
    oracle = onnxruntime.InferenceSession(model)
    carried = ferrule.load(model, options=AUTO)
    session = ferrule.onnxruntime.InferenceSession(model)
    names = [port.name for port in oracle.get_inputs()[2:]]
    cache = [np.zeros((1, 2, 0, 32), "f")] * len(names)
    buffers = [np.zeros((1, 2, 16, 32), "f") for _ in names]
    binding = session.io_binding()
    binding.bind_output("logits")
    for name, buffer in zip(names, buffers, strict=True):
        value = ferrule.onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)
    for count in [3, *[1] * 13]:
        total = cache[0].shape[2] + count
        given = {"input_ids": np.arange(total, total + count)[None]}
        given["attention_mask"] = np.ones((1, total), np.int64)
        logits, *cache = oracle.run(None, given | dict(zip(names, cache, strict=True)))
        close(carried.run(given)["logits"], logits)
        for name, array in given.items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        close(binding.get_outputs()[0].numpy(), logits)
    close(np.array(buffers), np.array(cache))
    for counters in carried.counters(), session._idle_runners[0].counters():
        assert counters["plans_built"] == 2
        assert counters["io_copied_bytes"] < 2048


def test_the_command_takes_a_folder_as_one_stream(tmp_path):
    text = "sums (float[3] state, float[3] x) => (float[3] state_out, float[3] y)"
    model = tmp_path / "sums.onnx"
    model.write_bytes(parsed(text + "{ state_out = Add(state, x) y = Neg(state_out) }"))
    (tmp_path / "in").mkdir()
    for name in "abc":
        np.save(tmp_path / "in" / name, np.ones(3, "f"))
    command = [BUILD / "ferrule", "run", model, "-O", "carry=auto", "-i", tmp_path / "in"]
    subprocess.run([*command, "-o", tmp_path / "out"], check=True)
    sums = [np.load(file)[0] for file in sorted((tmp_path / "out").glob("*/*.npy"))]
    assert sums == [-1, -2, -3]
