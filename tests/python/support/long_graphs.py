"""Models of any number of small layers, in the shapes that tempt a planner into quadratic work.

Each function takes about that number, and gives a model's bytes.
"""

import numpy as np

import tflite_builder as tflite
from onnx_builder import Builder, int64s

X = np.ones((1, 4, 2, 2), np.float32)


def _start():
    b = Builder(opset=17)
    return b, b.input(X)


def _conv(b, x):
    return b.node("Conv", x, np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1))


def chain(layers):
    """Elementwise layers that all fuse."""
    b, x = _start()
    for i in range(layers):
        x = b.node("Sin", x) if i % 2 else b.node("Add", x, np.float32(i))
    return b.bytes(x)


def residual(layers):
    b, x = _start()
    for _ in range(layers // 3):
        x = b.node("Add", x, b.node("Relu", _conv(b, x)))
    return b.bytes(x)


def fan(layers):
    """One tensor with every layer as its user, and sums that keep half of them alive at once."""
    b, x = _start()
    branches = [b.node("Pow", x, np.float32(i)) for i in range(layers // 2)]
    for branch in reversed(branches):
        x = b.node("Add", x, branch)
    return b.bytes(x)


def hourglass(layers):
    """Skip connections that all nest."""
    b, x = _start()
    skips = [x := b.node("Softmax", x) for _ in range(layers // 2)]
    for skip in reversed(skips):
        x = b.node("Add", x, skip)
    return b.bytes(x)


def concatenation(layers):
    b, x = _start()
    return b.bytes(
        b.node("Concat", *[x := b.node("Sin", x) for _ in range(layers // 2)], axis=1),
        [x := b.node("Cos", x) for _ in range(layers // 2)][-1],
    )


def outputs(layers):
    b, x = _start()
    return b.bytes([x := b.node("Sin", b.node("Cos", x)) for _ in range(layers // 2)])


def views(layers):
    """Layers that only move values."""
    b, x = _start()
    for _ in range(layers // 5):
        x = b.node("Transpose", b.node("Reshape", x, int64s(1, 2, 2, 4)), perm=[0, 3, 1, 2])
        x = b.node("Concat", *b.node("Split", x, axis=1, outputs=2)[::-1], axis=1)
        x = b.node("Sin", x)
    return b.bytes(x)


def constants(layers):
    """Everything folds."""
    b, x = _start()
    value = b.constant(X)
    for _ in range(layers):
        value = b.node("Sin", value)
    return b.bytes(b.node("Add", x, value))


def tflite_chain(layers):
    model = tflite.Model()
    graph = model.main
    x = graph.input(np.float32, X.shape)
    for i in range(layers):
        x = graph.op(["LOGISTIC", "SIN"][i % 2], [x], tflite.Spec(np.float32))
    graph.output(x)
    return model.build()


FAMILIES = [chain, residual, fan, hourglass, concatenation, outputs, views, constants, tflite_chain]
