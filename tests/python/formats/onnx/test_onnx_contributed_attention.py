"""The corners of com.microsoft's attention and rotation, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import ferrule
import onnx_oracle
from random_graphs import Model

HEADS, DEPTH = 2, 16
WIDTH = HEADS * DEPTH
LOWEST = float(np.finfo(np.float32).min)


def model():
    m = Model()
    m.open_shapes = True
    return m


def assert_agrees(m, outputs, backends):
    actual = ferrule.load(m.bytes(outputs), backends=backends).run(m.feeds)
    for name, expected in onnx_oracle.run(m.bytes(outputs), m.feeds).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-4, rtol=1e-4, strict=True)


def assert_both_fail(m, outputs, backends, message):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        onnx_oracle.run(m.bytes(outputs), m.feeds)
    net = ferrule.load(m.bytes(outputs), backends=backends)
    with pytest.raises(ferrule.Error, match=message) as info:
        net.run(m.feeds)
    assert info.value.code == "input"


# ---- GroupQueryAttention ----


def grouped(m, count, past, lasts, total, *, added=None, positions=None, bias=None, **attributes):
    batch, added = len(lasts), count if added is None else added
    operands = [m.random(batch, count, 2 * WIDTH), *(m.random(batch, added, WIDTH) for _ in "kv")]
    operands += [None if past is None else m.random(batch, HEADS, past, DEPTH) for _ in "kv"]
    operands += [m.input(np.int32(lasts)), m.input(np.int32(total))]
    operands += [m.normal(12, DEPTH // 2) if attributes.get("do_rotary") else None for _ in "cs"]
    operands += [None if positions is None else m.input(np.int64(positions))]
    operands += [None if bias is None else m.random(1, 2 * HEADS, count, bias)]
    attributes |= {"num_heads": 2 * HEADS, "kv_num_heads": HEADS}
    return m.node("com.microsoft:GroupQueryAttention", *operands, outputs=3, **attributes)


# The queries, the cache's length, seqlens_k, total_sequence_length, and the new keys.
STEPS = {
    "prompt with no past": (3, None, [2, 2], 3, 3),
    "padded prompt": (4, 0, [3, 0], 4, 4),
    "prompt into a roomy cache": (3, 6, [4, 1], 3, 3),
    "prompt of one token": (1, 0, [0, 0], 1, 1),
    "token": (1, 4, [4, 2], 5, 1),
    "token into a roomy cache": (1, 7, [3, 0], 4, 1),
    "chunk": (3, 4, [5], 7, 3),
    "shared token": (1, 5, [4, 2], 5, 0),
    "shared prompt": (3, 5, [2, 1], 3, 0),
    "shared chunk": (2, 6, [3], 4, 0),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "form", ["plain", "rotary", "positions", "bias", "both ways", "window 0", "window 2", "capped"]
)
def test_grouped_attention(backends, step, form):
    m = model()
    count, past, lasts, total, added = STEPS[step]
    how = {
        "plain": {},
        "rotary": {"do_rotary": 1},
        "positions": {"do_rotary": 1, "positions": m.rng.integers(1, 8, (len(lasts), count))},
        "bias": {"bias": total},
        "both ways": {"causal": 0},
        "window 0": {"local_window_size": 0},
        "window 2": {"local_window_size": 2, "scale": 0.1},
        "capped": {"softcap": 0.7},
    }[form]
    assert_agrees(m, grouped(m, count, past, lasts, total, added=added, **how), backends)


def test_norms_of_its_own_are_those_that_could_come_before_it(backends):
    """ONNX Runtime has them only on GPUs, so it is given queries and keys that NumPy normalised."""
    m = model()
    outputs = grouped(m, 3, 4, [6], 7, do_rotary=1)
    scales, feeds = m.normal(2, DEPTH), dict(m.feeds)
    for name, scale, epsilon in zip(m.feeds, scales, [0.5, 0.25], strict=False):
        heads = feeds[name].reshape(-1, DEPTH)
        heads = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * scale
        feeds[name] = heads.reshape(feeds[name].shape)
    expected = onnx_oracle.run(m.bytes(outputs), feeds)
    node = m.nodes[-1]
    node.input.extend([""] * (14 - len(node.input)) + [m.constant(scale) for scale in scales])
    node.attribute.append(helper.make_attribute("qk_norm_epsilon", 0.5))
    node.attribute.append(helper.make_attribute("k_norm_epsilon", 0.25))
    actual = ferrule.load(m.bytes(outputs), backends=backends).run(m.feeds)
    for name in outputs:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, rtol=1e-4)


def test_a_prompts_padding_and_a_caches_spare_room_may_hold_anything(backends):
    m = model()
    outputs = grouped(m, 4, 6, [3, 1], 4)
    _, keys, values, past_keys, past_values, *_ = m.feeds.values()
    keys[1, 2:] = values[1, 2:] = past_keys[:] = past_values[:] = np.nan
    assert_agrees(m, outputs, backends)


def test_a_decoder_is_not_cut_into_a_stage_for_each_node():
    m = model()
    x, *_ = grouped(m, 1, 4, [4], 5, do_rotary=1)
    first, how = m.nodes[-1], {"num_heads": 2 * HEADS, "kv_num_heads": HEADS, "do_rotary": 1}
    for _ in range(3):
        x, *_ = m.node("com.microsoft:GroupQueryAttention", x, *first.input[1:], outputs=3, **how)
    net = ferrule.load(m.bytes(x))
    net.run(m.feeds)
    assert net.counters()["plans_built"] == 2


def test_attributes_that_change_nothing(backends):
    m = model()
    idle = {"k_quant_type": "NONE", "v_quant_type": "NONE", "kv_cache_bit_width": 0}
    idle |= {"sliding_window_cache": 0, "qk_norm_epsilon": 1e-5, "k_norm_epsilon": 1e-5}
    outputs = grouped(m, 1, 3, [3], 4, **idle)
    assert_agrees(m, [*outputs, projected(m, None, rotary_embedding_dim=0)], backends)


@pytest.mark.parametrize(
    ("step", "how", "message"),
    [
        ((1, 3, [3, 4], 4), {}, "seqlens_k is 4 but must be from 0 to 3"),
        ((1, 3, [-1], 4), {}, "seqlens_k is -1 but must be from 0 to 3"),
        ((3, 4, [1], 7), {}, "seqlens_k is 1 but must be from 2 to 6"),
        ((1, 3, [3], 6), {}, "total_sequence_length is 6 but must be 4"),
        ((1, 3, [3], 0), {}, "total_sequence_length is 0 but must be from 1 to"),
        ((2, 3, [3], 4), {"added": 1}, "the length of its keys is 1 but must be 2"),
        ((1, 3, [3], 4), {"bias": 3}, "the length of attention_bias is 3 but must be 4"),
        ((1, 3, [3], 4), {"do_rotary": 1, "positions": [[-1]]}, "a position is -1 but must be"),
    ],
)
def test_lengths_that_disagree_fail_the_run(backends, step, how, message):
    m = model()
    assert_both_fail(m, grouped(m, *step, **how), backends, f"GroupQueryAttention.*{message}")


# ---- Attention and MultiHeadAttention ----


def projected(m, mask, **attributes):
    operands = m.random(2, 4, WIDTH), m.normal(WIDTH, 3 * WIDTH) / 4, m.normal(3 * WIDTH)
    mask = None if mask is None else m.input(np.int32(mask))
    return m.node("com.microsoft:Attention", *operands, mask, num_heads=HEADS, **attributes)


@pytest.mark.parametrize(
    "mask",
    [
        [3, 9],
        [4, 3, 1, 0],
        [3, 2, 0, 3, 5, 0, 3, 5],
        [[0], [1]],
        [[0]],
        [[1]],
        [[0, 2, -1, 1], [0, 0, 0, 0]],
    ],
    ids=str,
)
@pytest.mark.parametrize("causal", [0, 1])
def test_forms_of_mask(backends, mask, causal):
    m = model()
    assert_agrees(m, projected(m, mask, unidirectional=causal, mask_filter_value=LOWEST), backends)


def test_a_mask_of_no_known_length_fails_the_run(backends):
    m = model()
    assert_both_fail(m, projected(m, [1, 2, 3]), backends, "length of its mask is 3 but must be 2")


@pytest.mark.parametrize(("queries", "keys"), [(1, 4), (3, 5), (5, 3), (4, 4)])
@pytest.mark.parametrize("past", [None, 2])
@pytest.mark.parametrize("extra", ["none", "lengths", "packed lengths", "bias"])
def test_unidirectional_attention_with_unequal_lengths(backends, queries, keys, past, extra):
    m = model()
    total = keys + (past or 0)
    mask = {"lengths": [total, 2], "packed lengths": [total, 2, *[0] * 6]}.get(extra)
    operands = [m.random(2, length, WIDTH) for length in (queries, keys, keys)]
    operands += [None, m.input(np.int32(mask)) if mask else None]
    operands += [m.random(2, 1, queries, total) if extra == "bias" else None]
    operands += [m.random(2, HEADS, past, DEPTH) if past else None for _ in "kv"]
    how = {"num_heads": HEADS, "unidirectional": 1, "outputs": 3}
    assert_agrees(m, m.node("com.microsoft:MultiHeadAttention", *operands, **how), backends)


# ---- RotaryEmbedding ----


def rotation(m, shape, positions, pairs, **attributes):
    operands = m.random(*shape), m.input(np.int64(positions)), *m.normal(2, 9, pairs)
    return m.node("com.microsoft:RotaryEmbedding", *operands, **attributes)


@pytest.mark.parametrize("positions", [2, [2], [[0, 8, 1], [4, 4, 2]]], ids=str)
@pytest.mark.parametrize("shape", [(2, 3, WIDTH), (2, HEADS, 3, DEPTH)], ids=str)
@pytest.mark.parametrize(("pairs", "turning"), [(8, 0), (2, 4), (8, 4)])
def test_rotation(backends, positions, shape, pairs, turning):
    m = model()
    how = {"rotary_embedding_dim": turning, "num_heads": HEADS if turning else 0}
    assert_agrees(m, rotation(m, shape, positions, pairs, **how), backends)


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        ([-1], "a position is -1 but must be from 0 to 8"),
        (7, "a position is 9 but must be from 0 to 8"),
        ([1, 2, 3], "the length of position_ids is 3 but must be 1"),
        ([[1], [2]], "the length of position_ids is 1 but must be 3"),
    ],
)
def test_positions_that_do_not_fit_fail_the_run(backends, positions, message):
    m = model()
    assert_both_fail(m, rotation(m, (2, 3, WIDTH), positions, 8), backends, message)
