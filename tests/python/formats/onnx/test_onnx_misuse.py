"""Well-formed files whose nodes are wrong: each gives an error or a result, and never a crash."""

import copy
import re

import numpy as np
import pytest
from onnx import AttributeProto

import ferrule
import onnx_suite
from checkout import ROOT
from onnx_builder import Builder

EXTREMES = [0, 1, -1, 2, 3, -3, 9, 2**40, 2**63 - 1, -(2**63)]
OPERATORS = ROOT / "src/formats/onnx/operators.c"
CONTRIBUTED = re.findall(r'"(com\.microsoft:\w+)"', OPERATORS.read_text())


def pick(random, items):
    return items[random.integers(len(items))]


def spoil(random, node, names, operators):
    """Changes one thing about a node."""
    kind = random.integers(6)
    if kind == 0:
        node.domain, _, node.op_type = pick(random, operators).rpartition(":")
    elif kind == 1 and node.input:
        node.input[random.integers(len(node.input))] = pick(random, ["", *names])
    elif kind == 2:
        node.input.append(pick(random, ["", *names]))
    elif kind == 3:
        items = pick(random, [node.input, node.output, node.attribute])
        del items[random.integers(len(items) + 1) :]
    elif node.attribute:
        attribute = pick(random, node.attribute)
        attribute.i = pick(random, EXTREMES)
        if attribute.type == AttributeProto.INTS:
            del attribute.ints[len(attribute.ints) - random.integers(2) :]
            attribute.ints.append(attribute.i)
        if attribute.g.node:
            spoil(random, pick(random, attribute.g.node), names, operators)


def spoilt(random, case, operators):
    """A model and its inputs, some of which have become constants."""
    model = copy.deepcopy(case.model)
    feeds = dict(zip((item.name for item in model.graph.input), case.inputs(), strict=True))
    names = list(feeds)
    for name in names:
        if feeds[name].dtype == np.int64 and feeds[name].size and random.integers(4) == 0:
            feeds[name] = feeds[name].copy()
            feeds[name].flat[-1] = pick(random, EXTREMES)
        if random.integers(2):
            b = Builder()
            b.constant(feeds.pop(name))
            b.initialisers[0].name = name
            model.graph.initializer.extend(b.initialisers)
    for _ in range(random.integers(3)):
        spoil(random, pick(random, model.graph.node), names, operators)
    return model.SerializeToString(), feeds


@pytest.mark.parametrize("count", [1000, pytest.param(30000, marks=pytest.mark.full)])
def test_spoilt_nodes_give_an_error_or_a_result(count, backends):
    by_operator = {}
    for case in onnx_suite.cases("node"):
        if "expanded" not in case.name:
            by_operator.setdefault(case.model.graph.node[-1].op_type, []).append(case)
    families, operators = list(by_operator.values()), [*by_operator, *CONTRIBUTED * 2]
    random = np.random.default_rng(count)
    ran = 0
    for _ in range(count):
        model, feeds = spoilt(random, pick(random, pick(random, families)), operators)
        try:
            ferrule.load(model, backends, threads=1, options={"memory_limit": 1 << 24}).run(feeds)
            ran += 1
        except ferrule.Error as error:
            assert error.code in ("model", "unsupported", "input", "limit", "memory"), error
    assert 0 < ran < count
