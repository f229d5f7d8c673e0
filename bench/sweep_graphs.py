"""Builds the small ONNX graphs that the sweep's cases are made of."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy import float32, float64, int8, int32, int64, uint8
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
Feed = dict[str, Array]
Layer = Callable[[str], str]

OPEN_SIZES = range(9, 33)  # what an open axis goes through: more shapes than stay planned
MICROSOFT = {"GroupQueryAttention", "MatMulNBits", "MultiHeadAttention"}
END = 2**62
TORCH_NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


class Graph:
    """Builds a model. `g.Relu(x)` adds a node, and operands that are not names become constants."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.proto = onnx.GraphProto(name="case")
        self.feed: Feed = {}
        self.open: set[str] = set()

    def __getattr__(self, op: str) -> Callable[..., Any]:
        def add(*operands: Any, outputs: int = 1, **attributes: Any) -> str | list[str]:
            names = [f"y{len(self.proto.node)}_{i}" for i in range(outputs)]
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            domain = "com.microsoft" if op in MICROSOFT else ""
            self.proto.node.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"k{len(self.proto.initializer)}"
        array = array.astype(float32) if array.dtype == float64 and array is not value else array
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def given(self, array: Array, is_open: bool = False) -> str:
        """An input with these values. If it is open, each call cuts its axis 1 anew."""
        name, kind = f"x{len(self.feed)}", helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = ["open" if is_open and i == 1 else size for i, size in enumerate(array.shape)]
        self.proto.input.append(helper.make_tensor_value_info(name, kind, shape))
        self.feed[name] = array
        self.open |= {name} if is_open else set()
        return name

    def x(self, *shape: int, of: DTypeLike = float32) -> str:
        return self.given(self.rng.standard_normal(shape, float32).astype(of))

    def u(self, *shape: int, low: float = 0.1, high: float = 1) -> str:
        return self.given(self.rng.uniform(low, high, shape).astype(float32))

    def i(self, high: int, *shape: int, of: DTypeLike = int64) -> str:
        return self.given(self.rng.integers(0, high, shape).astype(of))

    def mask(self, *shape: int) -> str:
        return self.i(2, *shape, of=bool)

    def w(self, *shape: int, of: DTypeLike = float32) -> Array:
        return (self.rng.standard_normal(shape, float32) * 0.05).astype(of)

    def q(self, *shape: int) -> Array:
        """Weights of 7 bits, on which ONNX Runtime's AVX2 kernels do not saturate."""
        return self.rng.integers(-63, 64, shape, int8)

    def model(self, outputs: str | list[str]) -> bytes:
        names = [outputs] if isinstance(outputs, str) else outputs
        self.proto.output.extend(map(helper.make_empty_tensor_value_info, names))
        version = 23 if any(node.op_type == "Attention" for node in self.proto.node) else 20
        opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.proto, ir_version=10, opset_imports=opsets)
        return bytes(model.SerializeToString())

    def feeds(self) -> list[Feed]:
        return [
            {k: x[:, :size].copy() if k in self.open else x for k, x in self.feed.items()}
            for size in (OPEN_SIZES if self.open else [0])
        ]


def conv(g: Graph, x: str, *shape: int, dilation: int = 1, **attributes: Any) -> str:
    """A padded convolution with weights of this shape, a bias and a ReLU."""
    pads, dilations = [k // 2 * dilation for k in shape[2:]] * 2, [dilation] * len(shape[2:])
    weights, bias = g.w(*shape), g.w(shape[0]) + 0.25  # so that the ReLU lets something through
    return g.Relu(g.Conv(x, weights, bias, pads=pads, dilations=dilations, **attributes))


def convs(g: Graph, c: int, space: list[int], window: list[int], group: int = 1, **how: Any) -> str:
    x = g.x(1, c, *space)
    for _ in range(3):
        x = conv(g, x, c, c // group, *window, group=group, **how)
    return x


def amid(g: Graph, c: int, space: list[int], layer: Layer, c_out: int = 0) -> str:
    """A layer between two thin convolutions, so that it gets the layout of a real network."""
    ones = [1] * len(space)
    return conv(g, layer(conv(g, g.x(1, 16, *space), c, 16, *ones)), 16, c_out or c, *ones)


def deconv(g: Graph, x: str, *shape: int, stride: int, group: int = 1) -> str:
    pads, strides = [(k - stride) // 2 for k in shape[2:]] * 2, [stride] * len(shape[2:])
    weights, bias = g.w(*shape), g.w(shape[1] * group)
    return g.ConvTranspose(x, weights, bias, pads=pads, strides=strides, group=group)


def pool(g: Graph, op: str, x: str, window: list[int], stride: int, **attributes: Any) -> Any:
    pads, strides = [0 if k == stride else k // 2 for k in window] * 2, [stride] * len(window)
    return getattr(g, op)(x, kernel_shape=window, strides=strides, pads=pads, **attributes)


def resize(g: Graph, x: str, *scales: float, **attributes: Any) -> str:
    return g.Resize(x, "", [1.0, 1.0, *scales], **attributes)


def dynamic(g: Graph, op: str, x: str, weights: Array, **attributes: Any) -> str:
    """What onnxruntime's quantize_dynamic writes."""
    q, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    sums = getattr(g, op)(q, weights, zero, weights.dtype.type(0), **attributes)
    return g.Mul(g.Cast(sums, to=TensorProto.FLOAT), g.Mul(scale, 0.01))


def nbits(g: Graph, rows: int, k: int, n: int, bits: int = 4, level: int = 0) -> str:
    weights = g.rng.integers(0, 256, (n, k // 32, 4 * bits), uint8)
    how = {"K": k, "N": n, "bits": bits, "block_size": 32, "accuracy_level": level}
    return g.MatMulNBits(g.x(1, rows, k), weights, g.w(n, k // 32), **how)


def qdq(g: Graph, shape: list[int], layer: Layer, scale: float = 0.05) -> str:
    x = g.DequantizeLinear(g.i(256, *shape, of=uint8), 0.02, uint8(128))
    return g.QuantizeLinear(layer(x), scale, uint8(128))


def qw(g: Graph, *shape: int) -> str:
    return g.DequantizeLinear(g.q(*shape), 0.001, int8(0))


def attend(g: Graph, q: str, k: str, v: str, edit: Layer = str, guard: bool = False) -> str:
    """With `guard`, rows of NaN become zeros, as PyTorch exports a boolean mask."""
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.125)
    shares = g.Softmax(edit(scores), axis=-1)
    return g.MatMul(g.Where(g.IsNaN(shares), 0.0, shares) if guard else shares, v)


def qkv(g: Graph, *shape: int) -> tuple[str, str, str]:
    return g.x(*shape), g.x(*shape), g.x(*shape)


def encoder(g: Graph, x: str, d: int, layers: int) -> str:
    for _ in range(layers):
        y = g.LayerNormalization(x, g.w(d) + 1, g.w(d))
        heads = (g.Reshape(g.MatMul(y, g.w(d, d)), [0, 0, -1, 32]) for _ in range(3))
        q, k, v = (g.Transpose(head, perm=[0, 2, 1, 3]) for head in heads)
        y = g.Reshape(g.Transpose(attend(g, q, k, v), perm=[0, 2, 1, 3]), g.Shape(x))
        x = g.Add(x, g.MatMul(g.Gelu(g.MatMul(y, g.w(d, 2 * d))), g.w(2 * d, d)))
    return x


def decode(g: Graph, h: int, t: int, repeats: int) -> list[str]:
    """One step with a cache, whose heads are repeated as `transformers` does it."""
    cache = [g.Concat(g.x(1, h, t, 64), g.x(1, h, 1, 64), axis=2) for _ in range(2)]
    wide = (g.Expand(g.Unsqueeze(x, [2]), [1, h, repeats, t + 1, 64]) for x in cache)
    k, v = cache if repeats == 1 else (g.Reshape(x, [1, -1, t + 1, 64]) for x in wide)
    return [attend(g, g.x(1, h * repeats, 1, 64), k, v), *cache]


def grouped_query(g: Graph, new: int, past: int) -> list[str]:
    inputs = [g.x(1, new, 64 * heads) for heads in (16, 4, 4)]
    inputs += [g.x(1, 4, past, 64), g.x(1, 4, past, 64)]
    inputs += [g.given(np.array([past + new - 1], int32)), g.given(np.array(past + new, int32))]
    return g.GroupQueryAttention(*inputs, num_heads=16, kv_num_heads=4, outputs=3)


def rotary(g: Graph, x: str, t: int) -> str:
    turned = g.Concat(g.Neg(g.Slice(x, [32], [END], [3])), g.Slice(x, [0], [32], [3]), axis=3)
    return g.Add(g.Mul(x, g.x(1, 1, t, 64)), g.Mul(turned, g.x(1, 1, t, 64)))


def rms_norm(g: Graph, x: str, axis: int, gain: Array) -> str:
    mean = g.ReduceMean(g.Pow(x, 2.0), [axis])
    return g.Mul(g.Div(x, g.Sqrt(g.Add(mean, 1e-5))), gain)


def layer_norm(g: Graph, x: str, axis: int, gain: Array) -> str:
    return g.Add(rms_norm(g, g.Sub(x, g.ReduceMean(x, [axis])), axis, gain), gain / 2)


def group_norm(g: Graph, x: str, c: int) -> str:
    y = g.InstanceNormalization(g.Reshape(x, [0, 16, -1]), [1.0] * 16, [0.0] * 16)
    return g.Add(g.Mul(g.Reshape(y, g.Shape(x)), g.w(c, 1, 1)), g.w(c, 1, 1))


def l2_norm(g: Graph, x: str, axis: int) -> str:
    return g.Div(x, g.Expand(g.Clip(g.ReduceL2(x, [axis]), 1e-12), g.Shape(x)))


def suppress(g: Graph, count: int, classes: int, least: float) -> str:
    boxes = g.rng.uniform([0, 0, 20, 20], [640, 640, 200, 200], (1, count, 4)).astype(float32)
    scores = g.rng.permutation(classes * count).reshape(1, classes, count) / (classes * count)
    inputs = g.given(boxes), g.given(scores.astype(float32))
    return g.NonMaxSuppression(*inputs, [200], [0.5], [least], center_point_box=1)


def roi_align(g: Graph, x: str, count: int) -> str:
    boxes = g.rng.uniform([0, 0, 21, 21], [19, 19, 39, 39], (count, 4)).astype(float32)
    how = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    return g.RoiAlign(x, g.given(boxes), g.i(1, count), **how)


def distinct(g: Graph, high: int, *shape: int) -> str:
    """Indices that do not repeat along the last axis."""
    return g.given(g.rng.random((*shape[:-1], high)).argsort()[..., : shape[-1]].copy())


def recurrent(g: Graph, op: str, t: int, batch: int, size: int, ways: int = 1, **how: Any) -> str:
    rows = size * {"GRU": 3, "LSTM": 4}[op]
    weights = g.w(ways, rows, size), g.w(ways, rows, size), g.w(ways, 2 * rows)
    how |= {"hidden_size": size, "direction": "forward" if ways == 1 else "bidirectional"}
    return getattr(g, op)(g.x(t, batch, size), *weights, **how)


def loop(g: Graph, trips: int, size: int, step: str) -> list[str]:
    body = onnx.parser.parse_graph(f"""
        body (int64 i, bool go, float[1, {size}] x) => (bool on, float[1, {size}] y, float[1] top)
        {{ on = Identity(go) {step} top = ReduceMax<keepdims = 0>(y, {g.constant([1])}) }}""")
    return g.Loop(g.given(np.array(trips)), True, g.x(1, size), body=body, outputs=2)


def scan(g: Graph, t: int, size: int) -> list[str]:
    row = f"float[{size}]"
    body = onnx.parser.parse_graph(f"""
        body ({row} state, {row} a, {row} b) => ({row} y, {row} z)
        {{ kept = Mul(state, a) y = Add(kept, b) z = Identity(y) }}""")
    inputs = g.x(size), g.u(t, size), g.x(t, size)
    return g.Scan(*inputs, body=body, num_scan_inputs=2, outputs=2)


def varying_convs(g: Graph, c: int, height: int) -> str:
    x = g.Transpose(varying(g, 1, height, c), perm=[0, 3, 2, 1])
    for _ in range(4):
        x = conv(g, x, c, c, 3, 3)
    return x


def varying(g: Graph, *shape: int) -> str:
    return g.given(g.w(shape[0], max(OPEN_SIZES), *shape[1:]) * 20, is_open=True)
