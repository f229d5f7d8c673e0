"""The com.microsoft operators that ONNX Runtime's tools write into transformers."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
import onnx_oracle
from onnx_builder import Builder
from plans import Plan

HEADS, WIDTH = 2, 8
MASKS = {
    "none": None,
    "lengths": np.array([5, 2], np.int32),
    "keys": np.array([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]], np.int32),
    "pairs": np.tril(np.ones((2, 5, 5), np.int32), 1),
}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def normal(random):
    return lambda *shape: random.standard_normal(shape, np.float32)


def agreeing(b, outputs, backends):
    return onnx_oracle.assert_agrees(b.model(outputs), b.feeds, backends)


def test_activations_and_scaled_products(backends, normal):
    b = Builder(open_shapes=True)
    x = b.input(normal(2, 3, 8))
    results = [
        b.node("com.microsoft:BiasGelu", x, normal(8)),
        b.node("com.microsoft:FastGelu", x, normal(8)),
        b.node("com.microsoft:FastGelu", x),
        b.node("com.microsoft:QuickGelu", x),
        b.node("com.microsoft:QuickGelu", x, alpha=1.0),
        b.node("com.microsoft:FusedMatMul", x, x, alpha=0.5, transB=1),
        b.node("com.microsoft:FusedMatMul", x, normal(3, 4), transA=1),
    ]
    agreeing(b, results, backends)


def test_normalisations_of_sums(backends, normal):
    b = Builder(opset=17, open_shapes=True)
    x, skip = b.input(normal(2, 3, 8)), b.input(normal(2, 3, 8))
    whole = b.node("com.microsoft:SkipLayerNormalization", x, skip, *normal(3, 8), outputs=4)
    b.nodes[-1].output[1:3] = ["", ""]
    results = [
        whole[0],
        whole[3],
        b.node("com.microsoft:SkipLayerNormalization", x, skip, normal(8), epsilon=0.1),
        b.node("com.microsoft:SkipSimplifiedLayerNormalization", x, skip, *normal(2, 8)),
        b.node("SimplifiedLayerNormalization", x, normal(8), epsilon=0.1),
    ]
    agreeing(b, results, backends)


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("quantised", [False, True])
def test_embeddings(backends, random, normal, has_segments, quantised):
    def some(shape):
        return random.integers(0, 256, shape, np.uint8) if quantised else normal(*shape)

    b = Builder(open_shapes=True)
    tokens = b.input(random.integers(0, 11, (2, 5), np.int32))
    segments = b.input(random.integers(0, 2, (2, 5), np.int32)) if has_segments else None
    weights = [some((11, 8)), some((9, 8)), some((2, 8)) if has_segments else None]
    weights += [some((8,)), some((8,))]
    operands = [tokens, segments, *weights, b.input(np.tril(np.ones((2, 5), np.int32), 2))]
    if quantised:
        for values in random.uniform(0.01, 0.02, 5).astype("f"), np.arange(120, 125, dtype="B"):
            operands += [None if w is None else v for w, v in zip(weights, values, strict=True)]
    name = f"com.microsoft:{'Q' * quantised}EmbedLayerNormalization"
    agreeing(b, b.node(name, *operands, outputs=2), backends)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("quantised", [False, True])
def test_attention_with_its_projection(backends, random, normal, mask, causal, quantised):
    b = Builder(open_shapes=True)
    mask = None if MASKS[mask] is None else b.input(MASKS[mask])
    x, bias = b.input(normal(2, 5, WIDTH)), normal(3 * WIDTH)
    attributes = {"num_heads": HEADS, "unidirectional": causal}
    if quantised:
        x, scale, zero = b.node("DynamicQuantizeLinear", x, outputs=3)
        weights = random.integers(-60, 60, (WIDTH, 3 * WIDTH), np.int8)
        operands = x, weights, bias, scale, np.float32(0.01), mask, zero, np.int8(0)
        y = b.node("com.microsoft:QAttention", *operands, **attributes)
    else:
        y = b.node("com.microsoft:Attention", x, normal(WIDTH, 3 * WIDTH), bias, mask, **attributes)
    assert "attention" in Plan(agreeing(b, y, backends)).ops


def test_attention_with_a_past_a_bias_and_uneven_heads(backends, normal):
    b = Builder(open_shapes=True)
    x, past = b.input(normal(2, 3, WIDTH)), b.input(normal(2, 2, HEADS, 2, WIDTH // HEADS))
    operands = x, normal(WIDTH, 3 * WIDTH), normal(3 * WIDTH), b.input(MASKS["keys"]), past
    results = b.node(
        "com.microsoft:Attention", *operands, num_heads=HEADS, unidirectional=1, outputs=2
    )
    operands = x, normal(WIDTH, 14), normal(14), None, None, b.input(normal(1, HEADS, 3, 3))
    uneven = {"num_heads": HEADS, "qkv_hidden_sizes": [4, 4, 6], "scale": 0.3}
    agreeing(b, [*results, b.node("com.microsoft:Attention", *operands, **uneven)], backends)


@pytest.mark.parametrize("mask", MASKS)
def test_multi_head_attention(backends, normal, mask):
    def attention(*operands, **attributes):
        return b.node("com.microsoft:MultiHeadAttention", *operands, num_heads=HEADS, **attributes)

    b = Builder(open_shapes=True)
    mask = None if MASKS[mask] is None else b.input(MASKS[mask])
    q, k, v = (b.input(x) for x in normal(3, 2, 5, WIDTH))
    split = [b.input(x) for x in normal(2, 2, HEADS, 5, WIDTH // HEADS)]
    results = [
        attention(q, k, v, normal(3 * WIDTH), mask, b.input(normal(1, HEADS, 5, 5)), scale=0.3),
        attention(q, *split, normal(3 * WIDTH), mask),
        *attention(q, k, v, None, None, None, *split, unidirectional=1, outputs=3),
    ]
    agreeing(b, results, backends)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[4], [[0, 1, 2], [7, 3, 5]]], ids=["first", "all"])
def test_rotation_by_position(backends, normal, interleaved, positions):
    def rotation(x, pairs, **attributes):
        operands = b.input(x), b.input(np.array(positions)), *normal(2, 9, pairs)
        attributes["interleaved"] = interleaved
        return b.node("com.microsoft:RotaryEmbedding", *operands, **attributes)

    b = Builder(open_shapes=True)
    results = [
        rotation(normal(2, 3, 24), 4),
        rotation(normal(2, 5, 3, 8), 4),
        rotation(normal(2, 3, 24), 2, num_heads=3, rotary_embedding_dim=4),
    ]
    agreeing(b, results, backends)


@pytest.mark.parametrize(
    "attributes",
    [{}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2}],
    ids=["plain", "rotary", "window"],
)
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("past", "added", "totals"),
    [(0, 5, [5, 5]), (5, 1, [6, 6]), (5, 1, [6, 3]), (4, 3, [7]), (9, 1, [4, 2])],
    ids=["prompt", "token", "uneven", "chunk", "roomy"],
)
def test_grouped_attention(backends, normal, attributes, packed, past, added, totals):
    b, batch = Builder(open_shapes=True), len(totals)
    widths = [128] if packed else [64, 32, 32]
    operands = [b.input(normal(batch, added, width)) for width in widths] + [None] * 2 * packed
    operands += [b.input(cache) for cache in normal(2, batch, 2, past, 16)]
    operands += [b.input(np.int32(totals) - 1), b.input(np.int32(max(totals)))]
    operands += [*normal(2, 12, 8)] if attributes else []
    heads = {"num_heads": 4, "kv_num_heads": 2}
    results = b.node(
        "com.microsoft:GroupQueryAttention", *operands, outputs=3, **heads, **attributes
    )
    agreeing(b, results, backends)


@pytest.mark.parametrize("kind", [0, 1], ids=["fp4", "nf4"])
def test_four_bit_float_weights(backends, random, normal, kind):
    b = Builder()
    codes, scales = random.integers(0, 256, 60, np.uint8), random.uniform(0.1, 1, 8).astype("f")
    sizes = {"K": 24, "N": 5, "block_size": 16, "quant_type": kind}
    y = b.node("com.microsoft:MatMulBnb4", b.input(normal(2, 24)), codes, scales, **sizes)
    agreeing(b, y, backends)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("form", ["int4", "uint4", "int4 down", "packed", "bytes"])
def test_embeddings_in_blocks(backends, random, form, has_zeros):
    def stored(rows, columns):
        if form in ("packed", "bytes"):
            return random.integers(0, 256, (rows, -(-columns // (1 + (form == "packed")))), "B")
        element, least = (TensorProto.UINT4, 0) if form == "uint4" else (TensorProto.INT4, -8)
        values = random.integers(least, least + 16, rows * columns)
        return helper.make_tensor("", element, (rows, columns), values)

    b = Builder(open_shapes=True)
    is_down = form == "int4 down"
    blocks = (2, 48) if is_down else (20, 3)
    operands = [stored(20, 48), b.input(np.array([[3, 19, 0], [3, 7, 17]]))]
    operands += [random.uniform(0.1, 1, blocks).astype("f"), *[stored(*blocks)] * has_zeros]
    how = {"block_size": 16, "quantize_axis": int(not is_down), "bits": 8 if form == "bytes" else 4}
    agreeing(b, b.node("com.microsoft:GatherBlockQuantized", *operands, **how), backends)


def test_what_is_not_implemented_is_listed_at_once(normal):
    b = Builder()
    x = b.input(normal(2, 5, WIDTH))
    results = [
        b.node("com.microsoft:FusedMatMul", x, x, transBatchA=1),
        b.node("com.microsoft:Attention", x, normal(WIDTH, 24), num_heads=HEADS, do_rotary=1),
        b.node("com.microsoft:BiasGelu", x, normal(WIDTH), unheard=1),
    ]
    with pytest.raises(ferrule.Error, match=r"(?s)transposed batches.*rotation.*'unheard'") as info:
        ferrule.load(b.bytes(results))
    assert info.value.code == "unsupported"
