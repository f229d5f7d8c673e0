"""Rewrites and decompositions keep a model's meaning where the last digit, or a zero, decides."""

import numpy as np
import pytest

import ferrule
from plans import OPTIMISED, Plan
from random_graphs import Model

WAYS = ["ref", "cpu", "tosa,ref", pytest.param("opencl,ref", marks=pytest.mark.full)]
WHOLE = np.arange(1, 257, dtype=np.float32)
INF, NAN = np.inf, np.nan


@pytest.fixture(params=WAYS)
def run(request):
    backends = request.param.split(",")
    return lambda m, y, **options: ferrule.load(m.bytes(y), backends, options=options).run(m.feeds)[
        y
    ]


def given(m, values):
    return m.input(np.float32(values))


def flat_pictures(m):
    return given(m, np.broadcast_to(WHOLE[:, None, None, None], (256, 1, 7, 7)))


def sum_by_conv(m):
    return m.Conv(flat_pictures(m), np.ones((1, 1, 7, 7)))


def sum_by_matmul(m):
    return m.MatMul(m.Flatten(flat_pictures(m)), np.ones((49, 1)))


# Each gives the numbers from 1 to 256, if every step is rounded as it is written.
WHOLE_NUMBERS = {
    "conv": lambda m: m.Div(sum_by_conv(m), 49.0),
    "matmul": lambda m: m.Div(sum_by_matmul(m), 49.0),
    "through a reshape": lambda m: m.Div(m.Reshape(m.Mul(sum_by_conv(m), 3.0), [-1]), 147.0),
    "transposed conv": lambda m: m.Div(
        m.ConvTranspose(given(m, 41 * WHOLE[None, None, None]), np.ones((1, 1, 1, 1))), 41.0
    ),
    "large weights": lambda m: m.Div(m.MatMul(given(m, 41 * WHOLE[:, None]), [[999.0]]), 40959.0),
    "before a product": lambda m: m.MatMul(m.Div(given(m, 41 * WHOLE[:, None]), 41.0), [[1.0]]),
    "before a product of inputs": lambda m: m.MatMul(
        m.Div(given(m, 41 * WHOLE[:, None]), 41.0), given(m, [[1]])
    ),
    "before a tenth": lambda m: m.MatMul(m.Div(given(m, 410 * WHOLE[:, None]), 41.0), [[0.1]]),
    "quotient": lambda m: m.Div(given(m, WHOLE * WHOLE[::-1]), given(m, WHOLE[::-1])),
    "root": lambda m: m.Sqrt(given(m, WHOLE**2)),
    "mean": lambda m: m.ReduceMean(given(m, np.tile(WHOLE, (41, 1))), [0]),
}
STEPS = {
    "floor": lambda m, x: m.Floor(x),
    "ceil": lambda m, x: m.Ceil(x),
    "cast": lambda m, x: m.Cast(x, to=6),
    "equal": lambda m, x: m.Where(m.Equal(m.Reshape(x, [-1]), WHOLE), WHOLE, 0.0),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("source", WHOLE_NUMBERS)
def test_whole_numbers_stay_whole_before_a_step(run, source, step):
    m = Model()
    np.testing.assert_array_equal(run(m, STEPS[step](m, WHOLE_NUMBERS[source](m))).ravel(), WHOLE)


def test_a_norm_in_pieces_divides_before_a_step(run):
    m = Model()
    x = given(m, WHOLE[:, None] * [1, -1])
    y = m.Floor(m.Div(x, m.Sqrt(m.ReduceMean(m.Mul(x, x), [1]))))
    np.testing.assert_array_equal(run(m, y), [[1, -1]] * 256)


def test_equal_counts_stay_tied(run):
    m = Model()
    sums = m.MatMul(given(m, WHOLE[:, None] * [1, 2, 3]), np.float32([[1, 0], [1, 0], [0, 1]]))
    assert not run(m, m.ArgMax(m.Div(sums, 49.0), axis=1)).any()


def test_halves_stay_ties_before_quantising(run):
    m = Model()
    y = m.QuantizeLinear(m.Div(sum_by_matmul(m), 49.0), 2.0)
    np.testing.assert_array_equal(run(m, y).ravel(), np.rint(WHOLE / 2))


def test_fast_math_lifts_the_guard():
    m = Model()
    model = m.bytes(m.Floor(m.Div(sum_by_matmul(m), 49.0)))
    for fast_math, ops in (0, ["matmul", "div", "floor"]), (1, ["matmul", "floor"]):
        assert Plan(ferrule.load(model, options={"fast_math": fast_math}, **OPTIMISED)).ops == ops


def trained(m, x, count):
    for _ in range(count):
        x = m.MatMul(x, m.normal(8, 8))
    return x


@pytest.mark.parametrize(
    ("after", "folds"),
    [
        (lambda m, x: m.Tanh(x), True),
        (lambda m, x: m.Greater(m.Sigmoid(x), 0.5), True),
        (lambda m, x: m.ArgMax(x), True),
        (lambda m, x: m.Floor(trained(m, x, 1)), True),
        (lambda m, x: m.Sqrt(m.Add(m.Mul(x, x), 1e-5)), True),
        (lambda m, x: m.Div(x, m.random(8)), True),
        (lambda m, x: m.Div(m.random(8), x), False),
        (lambda m, x: m.Log(m.Abs(x)), False),
        (lambda m, x: m.Sign(m.Transpose(x)), False),
        (lambda m, x: m.Floor(m.MatMul(x, np.ones((8, 8)))), False),
        (lambda m, x: m.Round(m.Reshape(x, m.input(np.int64([-1])))), False),
    ],
)
def test_how_far_a_need_for_exact_values_reaches(after, folds):
    m = Model()
    quotient = m.Div(trained(m, m.random(3, 8), 1), 49.0)
    net = ferrule.load(m.bytes(after(m, quotient)), **OPTIMISED)
    net.run(m.feeds)
    (layer,) = (x for x in Plan(net).layers if quotient in [o["name"] for o in x["origins"]])
    assert (layer["op"] == "matmul") == folds


def times_one(m, values):
    return m.MatMul(given(m, np.float32(values)[:, None]), [[1.0]])


def gelu(m, x):
    return m.Mul(m.Mul(x, 0.5), m.Add(m.Erf(m.Div(x, 2**0.5)), 1.0))


def hard_sigmoid(m, x):
    return m.Clip(m.Add(m.Mul(x, 0.2), 0.5), 0.0, 1.0)


def pooled_logarithm(m):
    x = m.DequantizeLinear(m.input(np.int8([[[-1, 100]]])), 1.0)
    return m.QuantizeLinear(m.MaxPool(m.Log(x), kernel_shape=[2]), 1.0, np.int8(0))


def long_integer_sum(m):
    x = m.DequantizeLinear(m.input(np.full((1, 40000), 255, np.uint8)), 1.0)
    weights = m.DequantizeLinear(np.full((40000, 1), 255, np.uint8), 1.0)
    return m.QuantizeLinear(m.MatMul(x, weights), 2.0**25)


MAGIC = 1.5 * 2**23
EDGES = {
    "rounding by addition": (
        lambda m: m.Sub(m.Add(times_one(m, [0.3, 1.6]), MAGIC), MAGIC),
        [0, 2],
    ),
    "the same before a gate": (
        lambda m: hard_sigmoid(m, m.Sub(m.Add(given(m, [0.3]), MAGIC), MAGIC)),
        [0.5],
    ),
    "a tiny factor": (
        lambda m: m.Mul(m.MatMul(given(m, [[1e30], [INF]]), [[1e-20]]), 1e-30),
        [1e-20, INF],
    ),
    "a huge divisor": (
        lambda m: m.Div(m.MatMul(given(m, [[1e30], [INF]]), [[1e-20]]), 1e30),
        [1e-20, INF],
    ),
    "a zero divisor": (lambda m: m.Div(times_one(m, [-1, 0, 1]), 0.0), [-INF, NAN, INF]),
    "a subnormal divisor": (lambda m: m.Div(given(m, [2**-130]), given(m, [2**-140])), [1024]),
    "a zero factor": (lambda m: m.Mul(times_one(m, [1, INF]), 0.0), [0, NAN]),
    "a negative factor": (lambda m: m.Reciprocal(m.Mul(times_one(m, [0]), -2.0)), [-INF]),
    "adding zero": (lambda m: m.Reciprocal(m.Add(given(m, [-0.0]), 0.0)), [INF]),
    "the sign of -0": (lambda m: m.Reciprocal(m.Sign(given(m, [-0.0]))), [INF]),
    "rounding to -0": (lambda m: m.Reciprocal(m.Round(given(m, [-0.3, 0.3]))), [-INF, INF]),
    "the tail of a gate": (lambda m: m.Sign(gelu(m, given(m, [-7, 1]))), [0, 1]),
    "a NaN in a pool": (pooled_logarithm, [0]),
    "a sum beyond int32": (long_integer_sum, [78]),
    "an infinite slope": (lambda m: m.PRelu(given(m, [2, -2]), np.float32([INF])), [2, -INF]),
    "softplus": (lambda m: m.Softplus(given(m, [-30, -80])), np.exp([-30, -80])),
    "elu": (lambda m: m.Elu(given(m, [-1e-9, -INF])), [-1e-9, -1]),
    "celu": (lambda m: m.Celu(given(m, [-1e-9, -INF]), alpha=2.0), [-1e-9, -2]),
    "an infinite weight on padding": (
        lambda m: m.Conv(m.Pad(given(m, [[[1, 1]]]), [0, 0, 1, 0, 0, 0]), [[[INF, 1]]]),
        [NAN, INF],
    ),
    "col2im": (
        lambda m: m.Col2Im(given(m, [[[1, NAN], [INF, 4]]]), [1, 4], [1, 2], strides=[1, 2]),
        [1, INF, NAN, 4],
    ),
    "roi_align": (
        lambda m: m.RoiAlign(
            given(m, np.full((1, 1, 2, 2), NAN)), given(m, [[8, 8, 9, 9]]), np.int64([0])
        ),
        [0],
    ),
}


@pytest.mark.parametrize("edge", EDGES)
def test_edges(backends, edge):
    build, expected = EDGES[edge]
    for way in backends, ["tosa", *backends]:
        m = Model()
        y = build(m)
        actual = ferrule.load(m.bytes(y), way).run(m.feeds)[y]
        np.testing.assert_allclose(actual.ravel(), expected, 1e-5, err_msg=str(way))


# ---- PyTorch's export of atan2 ----

SPECIAL = [-INF, -2, -1e-30, -0.0, 0, 1, 1e30, INF, NAN]


def atan2(m, y, x, dtype=np.float32, pi=np.pi, bound=0, above="Greater"):
    angle = m.Atan(m.Div(y, x))
    pi, zero = m.node("Identity", np.array(pi, dtype)), np.array(0, dtype)
    behind = m.Where(getattr(m, above)(y, zero), m.Add(angle, pi), m.Sub(angle, pi))
    return m.Where(m.Less(x, np.array(bound, dtype)), behind, angle)


@pytest.mark.parametrize("optimise", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_atan2_is_pytorch_s(run, exporter, dtype, optimise):
    m = Model()
    with np.errstate(over="ignore"):
        ys, xs = np.array(SPECIAL, dtype)[:, None], np.array(SPECIAL, dtype)
    y, expected = atan2(m, m.input(ys), m.input(xs), dtype), np.arctan2(ys, xs)
    if exporter == "dynamo":
        y, expected = m.Where(m.IsNaN(y), np.array(0, dtype), y), np.nan_to_num(expected)
    np.testing.assert_allclose(
        run(m, y, optimise=optimise), expected, 4 * np.finfo(dtype).eps, 1e-37
    )


def test_atan2_of_a_constant_or_with_another_comparison(run):
    m = Model()
    y = atan2(m, m.constant(np.float32([0, 0, 1])), given(m, [-1, 0, -1]))
    np.testing.assert_allclose(run(m, y), [np.pi, 0, 0.75 * np.pi], 1e-6)
    y = atan2(m, given(m, [-0.0, 0]), given(m, [-1, 0]), above="GreaterOrEqual")
    np.testing.assert_allclose(run(m, y), [np.pi, 0], 1e-6)


@pytest.mark.parametrize(("change", "behind"), [({"pi": 3}, -3), ({"bound": -0.5}, -np.pi)])
def test_what_only_resembles_atan2_is_left(run, change, behind):
    m = Model()
    y = atan2(m, given(m, [0, 0]), given(m, [-1, 0]), **change)
    np.testing.assert_allclose(run(m, y), [behind, NAN], 1e-6)


@pytest.mark.parametrize("length", [16, 20, 400])
def test_the_real_bins_of_a_spectrum_have_a_phase_of_0_or_pi(backends, length):
    m = Model()
    signal = m.random(1, 40 * length, 1)
    window = np.float32(np.hanning(length + 1)[:-1])
    spectrum = m.STFT(signal, np.int64(length // 4), window, np.int64(length))
    real = m.Gather(spectrum, 0, axis=3)
    phase = atan2(m, m.Gather(spectrum, 1, axis=3), real)
    reals, phases = ferrule.load(m.bytes(real, phase), backends).run(m.feeds).values()
    np.testing.assert_allclose(phases[..., [0, -1]], np.pi * (reals[..., [0, -1]] < 0), 1e-6)
