"""Small ONNX models that several files of tests run, with values for them."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

TYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
TYPES += ["float16", "float32", "float64", "bool", ml_dtypes.bfloat16]
A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.float32([[9, 7, 5], [3, 1, 8]])


def tensor(name, shape, dtype=np.float32):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def model(nodes, graph_inputs, graph_outputs, **constants):
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "test", graph_inputs, graph_outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def two_by_two(shape=(2, 3)):
    nodes = [
        helper.make_node("Add", ["left", "right"], ["sum"], "adding"),
        helper.make_node("Sub", ["left", "right"], ["difference"], "subtracting"),
    ]
    ports = [tensor(name, shape) for name in ("left", "right", "sum", "difference")]
    return model(nodes, ports[:2], ports[2:])


X = np.arange(-12, 12, dtype=np.float32).reshape(1, 2, 3, 4)
MIXED = np.stack([X[:, 0] + 2 * X[:, 1], 3 * X[:, 0] + 4 * X[:, 1]], 1)
INNER = {"mixed": MIXED, "../a\nb": np.maximum(MIXED, 0)}


def mixer(cli):
    """The passes fold its ReLU into its convolution, which they make channels-last."""
    weights = numpy_helper.from_array(np.float32([1, 2, 3, 4]).reshape(2, 2, 1, 1), "w")
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["mixed"], "mixer"),
        helper.make_node("Relu", ["mixed"], ["../a\nb"]),
        helper.make_node("Neg", ["../a\nb"], ["y"]),
    ]
    ports = [("x", np.float32, X.shape)], [("y", np.float32, X.shape)]
    return cli.folder / cli.model(nodes, *ports, [weights])
