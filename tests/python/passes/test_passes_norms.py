"""Norms whose means lose their axes and get them back from a reshape, as litert-torch writes."""

import numpy as np
import pytest

from plans import planned
from random_graphs import Model


def mean(m, x, axes):
    m.opset = 17
    return m.ReduceMean(x, axes=axes, keepdims=0)


def factor_of(m, squares, axes):
    return m.Reciprocal(m.Sqrt(m.Add(mean(m, squares, axes), np.float32(1e-5))))


@pytest.mark.parametrize(("shape", "is_norm"), [([2, 6, 1], True), ([2, 1, 6], False)])
def test_rms_norm(shape, is_norm):
    m = Model()
    x = m.random(2, 6, 6)
    y = m.Mul(x, m.Reshape(factor_of(m, m.Mul(x, x), [2]), shape))
    assert (planned(m, y).ops == ["normalise"]) == is_norm


@pytest.mark.parametrize("wrong", [None, "centre", "factor", "shift", "sign"])
def test_layer_norm(wrong):
    m = Model()

    def spread(values, role):
        return m.Reshape(values, [2, 1, 6] if role == wrong else [2, 6, 1])

    x = m.random(2, 6, 6)
    centre = mean(m, x, [2])
    centred = m.Sub(x, spread(centre, "centre"))
    factor = factor_of(m, m.Mul(centred, centred), [2])
    shift = (m.Add if wrong == "sign" else m.Sub)(np.float32(0), m.Mul(factor, centre))
    y = m.Add(m.Mul(x, spread(factor, "factor")), spread(shift, "shift"))
    assert (planned(m, y).ops == ["normalise"]) == (wrong is None)


@pytest.mark.parametrize(("shape", "is_norm"), [([1, 6, 1, 1], True), ([1, 1, 6, 1], False)])
def test_group_norm(shape, is_norm):
    m = Model()
    x = m.random(1, 6, 6, 5)
    groups = m.Reshape(x, [1, 2, 3, 30])
    centre = m.Reshape(mean(m, groups, [2, 3]), [1, 2, 1, 1])
    centred = m.Sub(groups, centre)
    factor = m.Reshape(factor_of(m, m.Mul(centred, centred), [2, 3]), [1, 2, 1, 1])
    factor = m.Mul(factor, m.normal(1, 2, 3, 1))
    shift = m.Add(m.Mul(m.Mul(centre, np.float32(-1)), factor), m.normal(1, 2, 3, 1))
    y = m.Add(m.Mul(x, m.Reshape(factor, shape)), m.Reshape(shift, shape))
    assert ("reduce" not in planned(m, y).ops) == is_norm
