"""Small ONNX models, written as expressions.

b = Builder(opset=17)
y = b.node("Relu", b.node("Conv", b.input(x), weights, pads=[1, 1, 1, 1]))
net = ferrule.load(b.bytes(y)); net.run(b.feeds)
"""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def int64s(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class Builder:
    """A graph. Values are known by their names; an array in place of one is an initialiser."""

    def __init__(self, opset=21, open_shapes=False):
        self.opset = opset
        self.open_shapes = open_shapes
        self.nodes, self.inputs, self.initialisers, self.functions = [], [], [], []
        self.feeds = {}
        self.domains = set()
        self._numbers = itertools.count()

    def body(self):
        """A builder for a subgraph, which may use this graph's names."""
        body = Builder(self.opset)
        body._numbers, body.domains = self._numbers, self.domains
        return body

    def _name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def parameter(self, dtype, shape=None, name=None):
        """An input with no value. A dimension, or the whole shape, may be None."""
        name = name or self._name("x")
        self.inputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return name

    def input(self, value, name=None):
        """An input, whose value goes into `feeds`."""
        value = np.asarray(value)
        shape = [None] * value.ndim if self.open_shapes else value.shape
        name = self.parameter(value.dtype, shape, name)
        self.feeds[name] = value
        return name

    def constant(self, value):
        """From an array, or a TensorProto."""
        is_proto = isinstance(value, onnx.TensorProto)
        tensor = value if is_proto else numpy_helper.from_array(np.asarray(value))
        tensor.name = self._name("c")
        self.initialisers.append(tensor)
        return tensor.name

    def _value(self, value):
        if value is None:
            return ""
        return value if isinstance(value, str) else self.constant(value)

    def node(self, operator, *inputs, outputs=1, **attributes):
        """Gives the output, or a list of several. Another domain goes before a colon."""
        domain, _, operator = operator.rpartition(":")
        if domain:
            self.domains.add(domain)
        names = [self._name("y") for _ in range(outputs)]
        operands = [self._value(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, operands, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def graph(self, *outputs):
        names = [name for item in outputs for name in ([item] if isinstance(item, str) else item)]
        declared = [helper.make_empty_tensor_value_info(name) for name in names]
        return helper.make_graph(self.nodes, "graph", self.inputs, declared, self.initialisers)

    def model(self, *outputs):
        opsets = [("", self.opset), *((domain, 1) for domain in sorted(self.domains))]
        return helper.make_model(
            self.graph(*outputs),
            ir_version=10,
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets],
            functions=self.functions,
        )

    def bytes(self, *outputs):
        return self.model(*outputs).SerializeToString()
