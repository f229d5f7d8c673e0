"""Well-known networks with seeded weights, which are good for timing and for nothing else."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tflite_builder as tflite
from corpus import Array

SIDE = 224
CLASSES = 1000
_SEED = 0
_RESIDUAL_GAIN = 0.3  # keeps the values from growing block by block


class Value(NamedTuple):
    """A tensor of square images."""

    tensor: Any
    channels: int
    side: int


class Conv(NamedTuple):
    """`most` is the top of a ReLU, or None for no activation."""

    channels: int
    kernel: int = 1
    stride: int = 1
    most: float | None = np.inf
    depthwise: bool = False
    gain: float = 1


class Writer(Protocol):
    image: Value

    def conv(self, x: Value, conv: Conv) -> Value: ...
    def add(self, a: Value, b: Value, relu: bool) -> Value: ...
    def max_pool(self, x: Value) -> Value: ...
    def classify(self, x: Value) -> bytes: ...


def _weights(random: np.random.Generator, x: Value, conv: Conv) -> tuple[Array, Array]:
    """He's normal weights, as outputs, inputs, height and width; and a small bias."""
    shape = (conv.channels, 1 if conv.depthwise else x.channels, conv.kernel, conv.kernel)
    deviation = conv.gain * np.sqrt((1 if conv.most is None else 2) / np.prod(shape[1:]))
    weights = random.standard_normal(shape, np.float32) * np.float32(deviation)
    return weights, random.standard_normal(conv.channels, np.float32) / 10


class OnnxWriter:
    """In float32, as PyTorch exports a network once batch norm is folded."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(_SEED)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.image = Value("image", 3, SIDE)

    def node(self, op: str, *operands: str | Array, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def constant(self, array: Array) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x: Value, conv: Conv) -> Value:
        y = self.node(
            "Conv",
            x.tensor,
            *_weights(self.random, x, conv),
            kernel_shape=[conv.kernel] * 2,
            strides=[conv.stride] * 2,
            pads=[conv.kernel // 2] * 4,
            group=x.channels if conv.depthwise else 1,
        )
        if conv.most == np.inf:
            y = self.node("Relu", y)
        elif conv.most:
            y = self.node("Clip", y, np.array(0, np.float32), np.array(conv.most, np.float32))
        return Value(y, conv.channels, x.side // conv.stride)

    def add(self, a: Value, b: Value, relu: bool) -> Value:
        y = self.node("Add", a.tensor, b.tensor)
        return a._replace(tensor=self.node("Relu", y) if relu else y)

    def max_pool(self, x: Value) -> Value:
        y = self.node("MaxPool", x.tensor, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return Value(y, x.channels, x.side // 2)

    def classify(self, x: Value) -> bytes:
        weights, bias = _weights(self.random, x, Conv(CLASSES, most=None))
        features = self.node("Flatten", self.node("GlobalAveragePool", x.tensor))
        scores = self.node("Gemm", features, weights[:, :, 0, 0], bias, transB=1)
        first = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIDE, SIDE])
        last = helper.make_tensor_value_info(scores, onnx.TensorProto.FLOAT, [1, CLASSES])
        graph = helper.make_graph(self.nodes, "network", [first], [last], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
        return bytes(model.SerializeToString())


class TfliteWriter:
    """In int8 with a scale for each channel of the weights, as TensorFlow's converter gives."""

    SIGNED = tflite.Scale(16 / 255, 0)
    POSITIVE = tflite.Scale(8 / 255, -128)

    def __init__(self) -> None:
        self.random = np.random.default_rng(_SEED)
        self.model = tflite.Model()
        self.graph = self.model.main
        image = self.graph.input(np.int8, [1, SIDE, SIDE, 3], tflite.Scale(1 / 128, 0))
        self.image = Value(image, 3, SIDE)

    def op(self, name: str, operands: list[int], like: Value, relu: bool, table: Any) -> Value:
        shape = [1, like.side, like.side, like.channels]
        spec = tflite.Spec(np.int8, self.POSITIVE if relu else self.SIGNED, shape)
        return like._replace(tensor=self.graph.op(name, operands, spec, table))

    def conv(self, x: Value, conv: Conv) -> Value:
        weights, bias = _weights(self.random, x, conv)
        scales = np.abs(weights).max(axis=(1, 2, 3)) / 127
        steps = np.rint(weights.transpose(0, 2, 3, 1) / scales[:, None, None, None])
        bias_scales = scales * self.graph.table.tensors[x.tensor].quantization.scale[0]
        constants = [
            self.graph.constant(steps.astype(np.int8), tflite.Scale(scales)),
            self.graph.constant(np.int32(bias / bias_scales), tflite.Scale(bias_scales)),
        ]
        table = tflite.options(
            "Conv2D",
            strideH=conv.stride,
            strideW=conv.stride,
            fusedActivationFunction=tflite.RELU if conv.most else tflite.LINEAR,
        )
        like = Value(None, conv.channels, x.side // conv.stride)
        return self.op("CONV_2D", [x.tensor, *constants], like, bool(conv.most), table)

    def add(self, a: Value, b: Value, relu: bool) -> Value:
        activation = tflite.RELU if relu else tflite.LINEAR
        table = tflite.options("Add", fusedActivationFunction=activation)
        return self.op("ADD", [a.tensor, b.tensor], a, relu, table)

    def max_pool(self, x: Value) -> Value:
        table = tflite.options("Pool2D", strideH=2, strideW=2, filterHeight=3, filterWidth=3)
        return self.op("MAX_POOL_2D", [x.tensor], x._replace(side=x.side // 2), True, table)

    def classify(self, x: Value) -> bytes:
        axes = self.graph.constant(np.array([1, 2], np.int32))
        table = tflite.options("Reducer", keepDims=True)
        features = self.op("MEAN", [x.tensor, axes], x._replace(side=1), True, table)
        self.graph.output(self.conv(features, Conv(CLASSES, most=None)).tensor)
        return bytes(self.model.build())


def _resnet(writer: Writer, depths: list[int], bottleneck: bool) -> bytes:
    x = writer.max_pool(writer.conv(writer.image, Conv(64, 7, 2)))
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            y = writer.conv(x, Conv(width)) if bottleneck else x
            y = writer.conv(y, Conv(width, 3, stride))
            last = Conv(4 * width) if bottleneck else Conv(width, 3)
            y = writer.conv(y, last._replace(most=None, gain=_RESIDUAL_GAIN))
            if x[1:] != y[1:]:
                x = writer.conv(x, Conv(y.channels, 1, stride, None))
            x = writer.add(y, x, relu=True)
    return writer.classify(x)


def _mobilenet_v2(writer: Writer) -> bytes:
    x = writer.conv(writer.image, Conv(32, 3, 2, 6))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (channels, depth, stride) in enumerate(stages):
        for block in range(depth):
            y = writer.conv(x, Conv(6 * x.channels, most=6)) if stage else x
            y = writer.conv(y, Conv(y.channels, 3, 1 if block else stride, 6, depthwise=True))
            y = writer.conv(y, Conv(channels, most=None, gain=_RESIDUAL_GAIN if block else 1))
            x = writer.add(y, x, relu=False) if block else y
    return writer.classify(writer.conv(x, Conv(1280, most=6)))


NETWORKS: dict[str, Callable[[], bytes]] = {
    "mobilenet_v2_f32.onnx": lambda: _mobilenet_v2(OnnxWriter()),
    "resnet18_f32.onnx": lambda: _resnet(OnnxWriter(), [2, 2, 2, 2], bottleneck=False),
    "resnet50_f32.onnx": lambda: _resnet(OnnxWriter(), [3, 4, 6, 3], bottleneck=True),
    "resnet50_i8.tflite": lambda: _resnet(TfliteWriter(), [3, 4, 6, 3], bottleneck=True),
}
