"""Normalisations and activations that were exported in pieces."""

import math

import pytest

from plans import planned
from random_graphs import Model

ROOT_TWO, SLOPE, CUBIC = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715


def erf_gate(m, x, root=ROOT_TWO):
    return m.Add(m.Erf(m.Div(x, root)), 1.0)


def tanh_gate(m, x, cube):
    return m.Add(1.0, m.Tanh(m.Mul(SLOPE, m.Add(x, m.Mul(cube, CUBIC)))))


def factored_gate(m, x):
    return m.Add(m.Tanh(m.Mul(m.Mul(x, SLOPE), m.Add(1.0, m.Mul(m.Mul(x, CUBIC), x)))), 1.0)


def relu6(m, x, top=6.0):
    return m.Clip(m.Add(x, 3.0), 0.0, top)


FORMS = [
    ("gelu", lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x)), 0.5)),
    ("gelu", lambda m, x: m.Mul(m.Mul(0.5, x), erf_gate(m, x))),
    ("gelu", lambda m, x: m.Mul(x, m.Add(0.5, m.Mul(0.5, m.Erf(m.Mul(x, 1 / ROOT_TWO)))))),
    ("gelu", lambda m, x: m.Mul(m.Mul(0.5, x), m.Sub(1.0, m.Erf(m.Div(m.Neg(x), ROOT_TWO))))),
    ("gelu_tanh", lambda m, x: m.Mul(m.Mul(x, 0.5), tanh_gate(m, x, m.Pow(x, 3.0)))),
    ("gelu_tanh", lambda m, x: m.Mul(0.5, m.Mul(x, tanh_gate(m, x, m.Mul(x, m.Mul(x, x)))))),
    ("gelu_tanh", lambda m, x: m.Mul(m.Mul(x, 0.5), factored_gate(m, x))),
    ("silu", lambda m, x: m.Mul(m.Sigmoid(x), x)),
    ("hard_swish", lambda m, x: m.Div(m.Mul(x, relu6(m, x)), 6.0)),
    ("hard_swish", lambda m, x: m.Mul(x, m.Mul(relu6(m, x), 0.166667))),
    ("hard_swish", lambda m, x: m.Mul(x, m.HardSigmoid(x, alpha=1 / 6))),
    ("hard_sigmoid", lambda m, x: m.Div(relu6(m, x), 6.0)),
    ("hard_sigmoid", lambda m, x: m.Clip(m.Add(m.Mul(x, 0.2), 0.5), 0.0, 1.0)),
    ("square", lambda m, x: m.Pow(x, 2.0)),
    ("mul", lambda m, x: m.Div(x, 8.0)),
]


def wide_input(m):
    x = m.random(3, 50)
    m.feeds[x] *= 3
    return x


@pytest.mark.parametrize(("function", "form"), FORMS)
def test_activations(function, form):
    m = Model()
    plan = planned(m, form(m, wide_input(m)))
    assert plan.ops == [function]
    assert plan.origins == {node.name for node in m.nodes}


@pytest.mark.parametrize(
    "form",
    [
        lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x, 1.41)), 0.5),
        lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x)), 0.25),
        lambda m, x: m.Mul(m.Mul(x, 0.5), tanh_gate(m, x, m.Pow(x, 2.0))),
        lambda m, x: m.Mul(x, m.Sigmoid(m.Mul(x, 1.702))),
        lambda m, x: m.Mul(m.random(3, 50), m.Sigmoid(x)),
        lambda m, x: m.Div(x, m.Sigmoid(x)),
        lambda m, x: m.Div(m.Mul(x, relu6(m, x, 5.0)), 6.0),
        lambda m, x: m.Mul(x, m.HardSigmoid(x)),
    ],
)
def test_near_misses_are_left(form):
    m = Model()
    ops = planned(m, form(m, wide_input(m))).ops
    assert not {"gelu", "gelu_tanh", "silu", "hard_swish"} & set(ops)


def test_a_quotient_is_exact_before_a_floor_and_a_product_before_a_softmax():
    m = Model()
    x = m.random(200)
    m.feeds[x][:] = range(0, 200 * 41, 41)
    assert planned(m, m.Floor(m.Div(x, 41.0))).ops == ["div", "floor"]
    assert planned(m, m.Softmax(m.Div(x, 999.0))).ops == ["mul", "softmax"]


def mean(m, x, axes=(-1,)):
    return m.ReduceMean(x, list(axes))


def pytorch_layer_norm(m, x, axes=(-1,)):
    centred = m.Sub(x, mean(m, x))
    return m.Div(centred, m.Sqrt(m.Add(mean(m, m.Pow(centred, 2.0), axes), 1e-2)))


def tensorflow_layer_norm(m, x):
    centre = mean(m, x)
    difference = m.Sub(x, centre)
    deviation = m.Sqrt(m.Add(mean(m, m.Mul(difference, difference)), 1e-2))
    factor = m.Mul(m.Reciprocal(deviation), m.normal(50))
    return m.Add(m.Mul(x, factor), m.Sub(m.normal(50), m.Mul(centre, factor)))


def rms_norm(m, x):
    return m.Mul(x, m.Div(1.0, m.Sqrt(m.Add(mean(m, m.Pow(x, 2.0)), 1e-2))))


@pytest.mark.parametrize("form", [pytorch_layer_norm, tensorflow_layer_norm, rms_norm])
def test_normalisations_with_scale_and_bias(form):
    m = Model()
    plan = planned(m, m.Add(m.Mul(m.normal(50), form(m, wide_input(m))), m.normal(50)))
    assert plan.ops == ["normalise"]
    assert plan.origins == {node.name for node in m.nodes}


def test_a_mean_over_other_axes_is_no_layer_norm():
    m = Model()
    assert planned(m, pytorch_layer_norm(m, wide_input(m), [0])).ops == [
        "reduce",
        "sub",
        "normalise",
    ]


def test_channels_first_layer_norm_between_convolutions():
    m = Model()
    x = m.Conv(m.random(1, 3, 4, 5), m.normal(6, 3, 1, 1))
    centred = m.Sub(x, mean(m, x, [1]))
    x = m.Div(centred, m.Sqrt(m.Add(mean(m, m.Pow(centred, 2.0), [1]), 1e-6)))
    y = m.Conv(m.Mul(x, m.normal(6, 1, 1)), m.normal(2, 6, 1, 1))
    assert planned(m, y).ops == ["transpose", "conv", "normalise", "conv", "transpose"]
