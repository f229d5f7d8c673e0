"""Attention in the pieces that exporters write, and the products that lead to it."""

import numpy as np
import pytest

import ferrule
from onnx_oracle import assert_close, run
from plans import Plan, planned
from random_graphs import Model

BATCH, HEADS, LENGTH, DEPTH = 2, 4, 7, 8
WIDTH = HEADS * DEPTH
LOWEST = float(np.finfo(np.float32).min)
CAUSAL = np.tri(LENGTH, dtype=bool)


def linear(m, x, columns=WIDTH):
    return m.Add(m.MatMul(x, m.normal(WIDTH, columns) / 4), m.normal(columns))


def heads(m, x, order=(0, 2, 1, 3)):
    return m.Transpose(m.Reshape(x, [BATCH, LENGTH, -1, DEPTH]), perm=order)


def projections(m, x):
    """Queries, transposed keys and values."""
    return heads(m, linear(m, x)), heads(m, linear(m, x), (0, 2, 3, 1)), heads(m, linear(m, x))


def padding(m, hidden=LOWEST):
    shown = np.arange(LENGTH) < np.reshape([LENGTH, 3], (BATCH, 1, 1, 1))
    return m.input(np.where(shown, 0, hidden).astype(np.float32))


def bert(m, x):
    q, k, v = projections(m, x)
    return m.MatMul(m.Softmax(m.Add(m.Div(m.MatMul(q, k), DEPTH**0.5), padding(m, -1e4))), v)


def distilbert(m, x):
    q, k, v = projections(m, x)
    hidden = m.Expand(m.Less(padding(m), 0.0), [BATCH, HEADS, LENGTH, LENGTH])
    return m.MatMul(m.Softmax(m.Where(hidden, LOWEST, m.MatMul(m.Div(q, DEPTH**0.5), k))), v)


def gpt2(m, x):
    q, k, v = m.Split(linear(m, x, 3 * WIDTH), axis=2, num_outputs=3, outputs=3)
    scores = m.Div(m.MatMul(heads(m, q), m.Transpose(heads(m, k), perm=(0, 1, 3, 2))), 3.0)
    return m.MatMul(m.Softmax(m.Add(m.Where(CAUSAL, scores, LOWEST), padding(m))), heads(m, v))


def scaled_dot_product(m, x):
    """PyTorch's, which gives zeros to a query that sees no key."""
    q, k, v = projections(m, x)
    mask = m.input(np.where(np.tri(LENGTH, k=-1), 0, -np.inf).astype(np.float32))
    weights = m.Softmax(m.Add(m.MatMul(m.Mul(q, 0.6), m.Mul(k, 0.6)), mask))
    return m.MatMul(m.Where(m.IsNaN(weights), 0.0, weights), v)


def joined_batches(m, x):
    """BART's and Whisper's."""
    q, k, v = (m.Reshape(heads(m, linear(m, x)), [-1, LENGTH, DEPTH]) for _ in range(3))
    scores = m.Reshape(m.MatMul(q, m.Transpose(k, perm=(0, 2, 1))), [BATCH, HEADS, LENGTH, LENGTH])
    scores = m.Reshape(m.Max(m.Add(scores, padding(m)), LOWEST), [-1, LENGTH, LENGTH])
    return m.Reshape(m.MatMul(m.Softmax(scores), v), [BATCH, HEADS, LENGTH, DEPTH])


def stacked(m, x):
    """timm's."""
    whole = m.Reshape(linear(m, x, 3 * WIDTH), [BATCH, LENGTH, 3, HEADS, DEPTH])
    q, k, v = (m.Gather(m.Transpose(whole, perm=(2, 0, 3, 1, 4)), index) for index in range(3))
    return m.MatMul(m.Softmax(m.MatMul(m.Mul(q, 0.3), m.Transpose(k, perm=(0, 1, 3, 2)))), v)


def relative_bias(m, x):
    """T5's."""
    q, k, v = projections(m, x)
    scores = m.Add(m.Add(m.MatMul(q, k), m.normal(1, HEADS, LENGTH, LENGTH)), padding(m))
    return m.MatMul(m.Softmax(scores), v)


def shared_heads(m, x):
    """Llama's."""

    def repeated():
        few = m.Unsqueeze(heads(m, linear(m, x, WIDTH // 2)), [2])
        return m.Reshape(m.Expand(few, [1, 1, 2, 1, 1]), [BATCH, HEADS, LENGTH, DEPTH])

    scores = m.MatMul(heads(m, linear(m, x)), m.Transpose(repeated(), perm=(0, 1, 3, 2)))
    return m.MatMul(m.Softmax(m.Mul(scores, 0.3)), repeated())


def operator(m, x):
    m.opset = 23
    q, k, v = (heads(m, linear(m, x, columns)) for columns in (WIDTH, WIDTH // 2, WIDTH // 2))
    return m.Attention(q, k, v, is_causal=1)


FORMS = [
    *(bert, distilbert, gpt2, scaled_dot_product, joined_batches, stacked, relative_bias),
    *(shared_heads, operator),
]


def block(form):
    m = Model()
    y = form(m, m.random(BATCH, LENGTH, WIDTH))
    return m, linear(m, m.Reshape(m.Transpose(y, perm=(0, 2, 1, 3)), [BATCH, LENGTH, WIDTH]))


@pytest.mark.parametrize("form", FORMS)
def test_one_attention_lies_between_two_products(form):
    ops = planned(*block(form)).ops
    assert [op for op in ops if op in ("matmul", "softmax", "attention")] == [
        *("matmul", "attention", "matmul")
    ]


@pytest.mark.parametrize("form", FORMS)
def test_cpu_attends_without_moving_the_heads(form):
    m, y = block(form)
    net = ferrule.load(m.bytes(y), backends=["cpu"])
    assert_close(net.run(m.feeds), run(m.bytes(y), m.feeds))
    assert not {event.op for event in net.time_steps(m.feeds)} & {"transpose", "slice", "copy"}


@pytest.mark.parametrize(
    "weigh",
    [
        lambda m, scores: m.Softmax(scores, axis=2),
        lambda m, scores: m.LogSoftmax(scores),
        lambda m, scores: m.Softmax(m.Mul(scores, m.normal(HEADS, 1, 1))),
        lambda m, scores: m.Softmax(m.Sigmoid(scores)),
        lambda m, scores: m.Softmax(m.Min(scores, 1.0)),
        lambda m, scores: m.Softmax(m.Add(m.Relu(scores), padding(m))),
        lambda m, scores: m.Softmax(m.Mul(m.Where(CAUSAL, scores, -1e30), -1.0)),
        lambda m, scores: m.Add(m.Softmax(scores), 0.5),
    ],
)
def test_near_misses_are_left(weigh):
    m = Model()
    q, k, v = projections(m, m.random(BATCH, LENGTH, WIDTH))
    assert "attention" not in planned(m, m.MatMul(weigh(m, m.MatMul(q, k)), v)).ops


def test_weights_that_are_an_output_are_computed():
    m = Model()
    q, k, v = projections(m, m.random(BATCH, LENGTH, WIDTH))
    weights = m.Softmax(m.MatMul(q, k))
    assert "attention" not in planned(m, weights, m.MatMul(weights, v)).ops


@pytest.mark.parametrize("hidden", [LOWEST, -1e30, -1e9])
def test_a_sentence_that_is_all_padding_is_the_mean_of_its_values(backends, hidden):
    m = Model()
    q, k, v = projections(m, m.random(BATCH, LENGTH, WIDTH))
    shown = m.input(np.arange(LENGTH) < np.reshape([0, 3], (BATCH, 1, 1, 1)))
    model = m.bytes(m.MatMul(m.Softmax(m.Where(shown, m.MatMul(q, k), hidden)), v))
    net = ferrule.load(model, backends=backends)
    assert_close(net.run(m.feeds), run(model, m.feeds))
    assert "attention" in Plan(net).ops


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1100), (300, 600)])
def test_more_keys_and_queries_than_a_block_holds(threads, queries, keys):
    m = Model()
    q, k, v = m.random(1, 2, queries, 24), m.random(1, 2, 24, keys), m.random(1, 2, keys, 40)
    mask = np.where(np.tri(queries, keys, keys - queries - 9), 0, LOWEST).astype(np.float32)
    model = m.bytes(m.MatMul(m.Softmax(m.Add(m.MatMul(q, k), m.input(mask))), v))
    net = ferrule.load(model, backends=["cpu"], threads=threads)
    assert_close(net.run(m.feeds), run(model, m.feeds))
    assert net.counters()["arena_bytes"] < 1 << 20


@pytest.mark.parametrize("axis", [0, 1])
def test_values_far_from_zero_are_normalised_without_loss(backends, axis):
    m = Model()
    x = m.random(3000, 300)
    m.feeds[x] += 1000
    y = m.MeanVarianceNormalization(x, axes=[axis])
    exact = m.feeds[x].astype(float)
    exact = (exact - exact.mean(axis, keepdims=True)) / exact.std(axis, keepdims=True)
    actual = ferrule.load(m.bytes(y), backends=backends).run(m.feeds)[y]
    np.testing.assert_allclose(actual, exact, atol=1e-3)
