"""For the tests of the passes: run a model three ways, and look at the optimised plan."""

import math

import numpy as np

import ferrule
from onnx_oracle import assert_close, run

OPTIMISED = {"backends": ["ref"], "threads": 1}
UNOPTIMISED = {**OPTIMISED, "options": {"optimise": 0}}
FREE = {"reshape", "bitcast"}


class Plan:
    def __init__(self, net):
        explained = net.explain()
        # The runtime adds copies of its own, where two tensors cannot share memory.
        self.layers = [layer for layer in explained["layers"] if layer["op"] != "copy"]
        self.tensors = {tensor["id"]: tensor for tensor in explained["tensors"]}

    @property
    def ops(self):
        """In running order, with a unary or binary layer as its function, and none that is free."""
        return [
            layer["function"] if layer["op"] in ("unary", "binary") else layer["op"]
            for layer in self.layers
            if layer["op"] not in FREE
        ]

    @property
    def origins(self):
        return {origin["name"] for layer in self.layers for origin in layer["origins"]}

    def outputs_of(self, *ops):
        return [self.tensors[layer["outputs"][0]] for layer in self.layers if layer["op"] in ops]

    def elements_written(self, *ops):
        return sum(math.prod(tensor["shape"]) for tensor in self.outputs_of(*ops))


def planned(m, *outputs, steps=0):
    """Checks a `Model` against ONNX Runtime and against optimise=0, and gives its plan.

    Up to one in a hundred integers may be `steps` away.
    """
    model = m.bytes(*outputs)
    net = ferrule.load(model, **OPTIMISED)
    actual = net.run(m.feeds)
    for expected in run(model, m.feeds), ferrule.load(model, **UNOPTIMISED).run(m.feeds):
        assert_close(actual, expected, steps=steps)
        assert not steps or all(np.mean(actual[y] != expected[y]) <= 0.01 for y in outputs)
    return Plan(net)


def conv(m, x, channels, filters, kernel=1, **attributes):
    weights = m.normal(filters, channels // attributes.get("group", 1), kernel, kernel)
    return m.Conv(x, weights / (kernel * channels**0.5), m.normal(filters), **attributes)
