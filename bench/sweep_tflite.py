"""The sweep's TFLite cases: the operators of real models, in each of the types that they come in.

A case's name is its kind and then its operator, as in `int8/add`. A hybrid operator has int8
weights and float inputs.
"""

import inspect
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy import float32, int8, int16, int32, int64, uint8

from bench.sweep_cases import SIZES
from bench.sweep_graphs import Array, Feed
from tflite_builder import RELU, SAME, TANH, VALID, Model, Scale, Spec, Value, options

DTYPES: dict[str, Any] = {
    "int8": int8,
    "uint8": uint8,
    "int16": int16,
    "hybrid": float32,
    "float": float32,
}


class Tensor(NamedTuple):
    number: int
    spec: Any


class Graph:
    """Builds a model of one kind. Values are drawn so that few results saturate."""

    def __init__(self, kind: str, rng: np.random.Generator) -> None:
        self.kind, self.rng = kind, rng
        self.model = Model()
        self.feed: Feed = {}

    def spec(self, reach: float = 4, kind: str = "") -> Any:
        """For values that reach about so far from zero."""
        dtype = DTYPES[kind or self.kind]
        if dtype is float32:
            return Spec(dtype)
        limits = np.iinfo(dtype)
        middle = (limits.min + limits.max + 1) // 2
        step = reach * self.rng.uniform(0.8, 1.3) / (limits.max - middle)
        return Spec(dtype, Scale(step, 0 if dtype is int16 else middle + self.rng.integers(-9, 9)))

    def unit(self, is_signed: bool = False) -> Any:
        """The fixed encoding of results from 0, or from -1, up to 1."""
        dtype = DTYPES[self.kind]
        if dtype is float32 or dtype is int16:
            return Spec(dtype, Scale(2**-15) if dtype is int16 else None)
        return Spec(dtype, Scale(2.0 ** (is_signed - 8), np.iinfo(dtype).min + 128 * is_signed))

    def values(self, spec: Any, shape: Sequence[int], low: float = -3) -> Array:
        real = self.rng.random(shape, float32) * (3 - low) + low
        if spec.scale is None:
            return real.astype(spec.dtype)
        limits, stored = np.iinfo(spec.dtype), real / spec.scale.scale + spec.scale.zero_point
        return np.clip(np.rint(stored), limits.min, limits.max).astype(spec.dtype)

    def given(self, array: Array, spec: Any = None) -> Tensor:
        spec, name = spec or Spec(array.dtype), f"x{len(self.feed)}"
        self.feed[name] = array
        return Tensor(self.model.main.input(array.dtype, array.shape, spec.scale, name), spec)

    def x(self, *shape: int, spec: Any = None, low: float = -3) -> Tensor:
        spec = spec or self.spec()
        return self.given(self.values(spec, shape, low), spec)

    def alike(self, *shapes: Sequence[int]) -> list[Tensor]:
        spec = self.spec()
        return [self.x(*shape, spec=spec) for shape in shapes]

    def constant(self, array: Array, scale: Any = None) -> Tensor:
        return Tensor(self.model.main.constant(array, scale), Spec(array.dtype, scale))

    def k(self, *shape: int, kind: str = "") -> Tensor:
        spec = self.spec(kind=kind)
        return self.constant(self.values(spec, shape), spec.scale)

    def weights(self, shape: Sequence[int], axis: int | None = 0) -> Tensor:
        """Of 7 bits, on which no peer saturates. There is a scale for each entry along `axis`."""
        reach = (shape[axis or 0] / np.prod(shape)) ** 0.5
        stored = self.rng.integers(-63, 64, shape, int8)
        if self.kind == "float":
            return self.constant(stored * float32(reach / 63))
        if self.kind == "uint8":
            return self.constant(stored.view(uint8) ^ 128, Scale(reach / 63, 126))
        scales = self.rng.uniform(0.7, 1.3, 1 if axis is None else shape[axis]) * reach / 63
        return self.constant(stored, Scale(scales, 0, axis or 0))

    def bias(self, x: Tensor, weights: Tensor, count: int) -> Tensor:
        real = self.rng.uniform(-0.5, 0.5, count)
        if x.spec.scale is None:
            return self.constant(real.astype(float32))
        scales = float32(x.spec.scale.scale) * np.asarray(weights.spec.scale.scale, float32)
        dtype = int64 if self.kind == "int16" else int32
        return self.constant((real / scales).astype(dtype), Scale(scales))

    def op(self, name: str, *operands: Any, to: Any = None, table: str = "", **fields: Any) -> Any:
        """Lists become int32 constants. The result is encoded as `to`, or the first tensor."""
        to = to or next(x.spec for x in operands if isinstance(x, Tensor))
        numbers = [
            x.number if isinstance(x, Tensor) else self.model.main.constant(np.array(x, int32))
            for x in operands
        ]
        results = self.model.main.op(name, numbers, to, options(table, **fields) if table else None)
        return Tensor(results, to) if isinstance(to, Spec) else list(map(Tensor, results, to))

    def finish(self, outputs: Tensor | list[Tensor]) -> bytes:
        """Stores every tensor's shape as a converter does, or XNNPACK would pass operators by."""
        main = self.model.main
        results = [outputs] if isinstance(outputs, Tensor) else outputs
        main.output(*(y.number for y in results))
        inputs = dict(zip(self.feed, main.table.inputs, strict=True))
        self.model.signature("run", main, inputs, {f"y{y.number}": y.number for y in results})
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        plain = Interpreter(None, self.model.build(), experimental_op_resolver_type=resolver)
        plain.allocate_tensors()
        for details in plain.get_tensor_details()[: len(main.table.tensors)]:
            tensor = main.table.tensors[details["index"]]
            tensor.shape, tensor.hasRank = details["shape"].tolist(), True
        return self.model.build()


def window(stride: int, dilation: int = 1) -> dict[str, int]:
    steps = {"strideH": stride, "strideW": stride, "padding": SAME}
    return steps | {"dilationHFactor": dilation, "dilationWFactor": dilation}


def conv(
    g: Graph, shape: list[int], filters: int, *taps: int, stride: int = 1, gap: int = 1
) -> Any:
    x, w = g.x(*shape), g.weights([filters, *taps, shape[-1]])
    how = window(stride, gap) | {"fusedActivationFunction": RELU}
    return g.op("CONV_2D", x, w, g.bias(x, w, filters), to=g.spec(), table="Conv2D", **how)


def depthwise(g: Graph, shape: list[int], *taps: int, stride: int = 1) -> Any:
    x, w = g.x(*shape), g.weights([1, *taps, shape[-1]], 3)
    how: dict[str, Any] = {"depthMultiplier": 1, "table": "DepthwiseConv2D", "to": g.spec()}
    how |= window(stride)
    return g.op("DEPTHWISE_CONV_2D", x, w, g.bias(x, w, shape[-1]), **how)


def transposed(g: Graph, s: int, c: int) -> Any:
    x, w = g.x(1, s, s, c), g.weights([32, 4, 4, c])
    how = {"strideH": 2, "strideW": 2, "padding": SAME, "table": "TransposeConv", "to": g.spec()}
    return g.op("TRANSPOSE_CONV", [1, 2 * s, 2 * s, 32], w, x, g.bias(x, w, 32), **how)


def dense(g: Graph, rows: int, depth: int, units: int) -> Any:
    x, w = g.x(rows, depth), g.weights([units, depth], None)
    return g.op("FULLY_CONNECTED", x, w, g.bias(x, w, units), to=g.spec(), table="FullyConnected")


def lstm(g: Graph, steps: int, units: int) -> Tensor:
    main, x = g.model.main, g.x(1, steps, units)
    matrices = [g.weights([units, units], None).number for _ in range(8)]
    biases = [g.k(units).number for _ in range(4)]
    states = [main.operand(Value(np.zeros((1, units), float32), role="variable")) for _ in range(2)]
    operands = [x.number, *matrices, -1, -1, -1, *biases, -1, -1, *states]
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    return Tensor(main.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, x.spec, table), x.spec)


def binary(g: Graph, op: str, a: Tensor, b: Tensor, reach: float = 8) -> Any:
    return g.op(op, a, b, to=g.spec(reach), table=op.title().replace("_", ""))


def pool(g: Graph, op: str, x: Tensor, side: int, stride: int) -> Any:
    how = {"filterHeight": side, "filterWidth": side, "strideH": stride, "strideW": stride}
    return g.op(op, x, table="Pool2D", padding=VALID if side == stride else SAME, **how)


def reduce(g: Graph, op: str, x: Tensor, *axes: int, reach: float = 0) -> Any:
    return g.op(op, x, axes, to=g.spec(reach) if reach else None, table="Reducer", keepDims=True)


def softmax(g: Graph, *shape: int) -> Any:
    return g.op("SOFTMAX", g.x(*shape), to=g.unit(), table="Softmax", beta=1.0)


def resize(g: Graph, op: str, s: int, c: int, factor: int) -> Any:
    how: dict[str, Any] = {"table": op.title().replace("_", ""), "halfPixelCenters": True}
    return g.op(op, g.x(1, s, s, c), [factor * s] * 2, **how)


def concatenate(g: Graph, parts: list[Tensor], axis: int) -> Any:
    return g.op("CONCATENATION", *parts, table="Concatenation", axis=axis)


def layer_norm(g: Graph, t: int, d: int) -> Any:
    """As Keras exports it, up to the scaling."""
    x = g.x(1, t, d)
    mean = reduce(g, "MEAN", x, 2, reach=1)
    variance = reduce(g, "MEAN", binary(g, "SQUARED_DIFFERENCE", x, mean, 14), 2, reach=6)
    return binary(g, "MUL", binary(g, "SUB", x, mean, 4), g.op("RSQRT", variance, to=g.spec(1)), 4)


Q8, Q = "int8 uint8", "int8 uint8 int16"
# fmt: off
OPERATORS: list[tuple[str, str, Callable[..., Any]]] = [
    ("conv_3x3", f"{Q} hybrid float", lambda g, s, c: conv(g, [1, s // 2, s, c], c, 3, 3)),
    ("conv_1x1", f"{Q} hybrid", lambda g, s, c: conv(g, [1, s, s, c], 2 * c, 1, 1)),
    ("conv_stem", Q8, lambda g, p: conv(g, [1, p, p, 3], 32, 3, 3, stride=2)),
    ("conv_dilated", "int8", lambda g, s, c: conv(g, [1, s // 2, s, c], c, 3, 3, gap=2)),
    ("conv_1d", "int8 int16", lambda g, t, c: conv(g, [1, t, 1, c], c, 9, 1)),
    ("depthwise_3x3", f"{Q} hybrid float", lambda g, s, c: depthwise(g, [1, s, s, c], 3, 3)),
    ("depthwise_5x5_stride_2", "int8", lambda g, s, c: depthwise(g, [1, s, s, c], 5, 5, stride=2)),
    ("depthwise_1d", "int8", lambda g, t, c: depthwise(g, [1, t, 1, 2 * c], 15, 1)),
    ("transposed_conv", "int8 int16", lambda g, v, c: transposed(g, v, c)),
    ("dense_one_row", f"{Q} hybrid float", lambda g, d: dense(g, 1, d, 2 * d)),
    ("dense_many_rows", "int8 int16 hybrid", lambda g, t, d: dense(g, t // 2, d, d)),
    ("batch_matmul", "int8 int16", lambda g, h, s:
        g.op("BATCH_MATMUL", g.x(h, s, 64), g.x(h, 64, s), to=g.spec(90), table="BatchMatMul")),
    ("lstm", "hybrid float", lambda g, s, c: lstm(g, s, 2 * c)),

    ("add", f"{Q} float", lambda g, s, c: binary(g, "ADD", g.x(1, s, s, c), g.x(1, s, s, c))),
    ("add_row", "int8 int16", lambda g, t, d: binary(g, "ADD", g.x(1, t, d), g.k(d))),
    ("sub_column", "int8 int16", lambda g, t, d: binary(g, "SUB", g.x(1, t, d), g.x(1, t, 1))),
    ("mul", Q, lambda g, s, c: binary(g, "MUL", g.x(1, s, s, c), g.x(1, s, s, c))),
    ("mul_channels", "int8 int16", lambda g, s, c:
        binary(g, "MUL", g.x(1, s, s, c), g.x(1, 1, 1, c))),
    ("mul_scalar", "int8", lambda g, t, d: binary(g, "MUL", g.x(1, t, d), g.k(1))),
    ("squared_difference", "int8", lambda g, t, d:
        binary(g, "SQUARED_DIFFERENCE", g.x(1, t, d), g.x(1, t, 1), 36)),
    ("maximum", "int8 int16", lambda g, t, d: g.op("MAXIMUM", *g.alike([t, d], [t, d]))),
    ("greater", Q, lambda g, t, d: g.op("GREATER", *g.alike([t, d], [t, d]), to=Spec(bool))),
    ("select", "int8", lambda g, t, d: g.op(
        "SELECT_V2", g.given(g.rng.random((t, d)) < 0.5), *(x := g.alike([t, d], [t, d])),
        to=x[0].spec)),
    ("prelu", f"{Q8} float", lambda g, s, c:
        g.op("PRELU", g.x(1, s, s, c), g.k(1, 1, c), to=g.spec(8))),

    ("quantise", Q, lambda g, t, d: g.op("QUANTIZE", g.x(t, d, spec=Spec(float32)), to=g.spec())),
    ("dequantise", Q, lambda g, t, d: g.op("DEQUANTIZE", g.x(t, d), to=Spec(float32))),
    ("requantise", Q, lambda g, t, d: g.op("QUANTIZE", g.x(2, t, d), to=g.spec())),
    ("to_int8", "uint8 int16", lambda g, p:
        g.op("QUANTIZE", g.x(1, p, p, 3), to=g.spec(kind="int8"))),
    ("to_int16", "int8", lambda g, t, d: g.op("QUANTIZE", g.x(t, d), to=g.spec(kind="int16"))),

    ("relu", "int8 int16", lambda g, s, c: g.op("RELU", g.x(1, s, s, c), to=g.spec())),
    ("leaky_relu", "int8 int16", lambda g, s, c:
        g.op("LEAKY_RELU", g.x(1, s, s, c), to=g.spec(), table="LeakyRelu", alpha=0.1)),
    ("hard_swish", "int8 float", lambda g, s, c: g.op("HARD_SWISH", g.x(1, s, s, c), to=g.spec())),
    ("logistic", f"{Q} float", lambda g, s, c: g.op("LOGISTIC", g.x(1, s, s, c), to=g.unit())),
    ("tanh", "int8 int16 float", lambda g, t, d: g.op("TANH", g.x(t, d), to=g.unit(True))),
    ("gelu", "int8 float", lambda g, t, d: g.op("GELU", g.x(t, d), to=g.spec(), table="Gelu")),
    ("rsqrt", "int8", lambda g, t, d: g.op("RSQRT", g.x(t, d, low=0.2), to=g.spec())),
    ("swish", "int8 int16", lambda g, s, c:
        binary(g, "MUL", x := g.x(1, s, s, c), g.op("LOGISTIC", x, to=g.unit()), 4)),

    ("max_pool", Q, lambda g, s, c: pool(g, "MAX_POOL_2D", g.x(1, 2 * s, 2 * s, c // 2), 3, 2)),
    ("average_pool", Q, lambda g, s, c: pool(g, "AVERAGE_POOL_2D", g.x(1, s, s, c), 3, 1)),
    ("global_pool", "int8", lambda g, v, d: pool(g, "AVERAGE_POOL_2D", g.x(1, v, v, d), v, v)),
    ("mean_pixels", f"{Q} float", lambda g, s, c:
        reduce(g, "MEAN", g.x(1, s, s, c), 1, 2, reach=1)),
    ("mean_last", "int8 int16 float", lambda g, t, d: reduce(g, "MEAN", g.x(2, t, d), 2, reach=1)),
    ("sum_outer", "int8", lambda g, b, t, c: reduce(g, "SUM", g.x(b, t, c), 0, 2, reach=200)),
    ("max_last", "int8 int16", lambda g, a: reduce(g, "REDUCE_MAX", g.x(1, a, 80), 2)),
    ("max_tokens", "int8", lambda g, t, d: reduce(g, "REDUCE_MAX", g.x(2, t, d), 1)),
    ("argmax", Q8, lambda g, p:
        g.op("ARG_MAX", g.x(1, p // 2, p, 21), 3, to=Spec(int32), table="ArgMax", outputType=2)),
    ("softmax", f"{Q} float", lambda g, t: softmax(g, 2, t, t)),
    ("softmax_pairs", "int8", lambda g, p: softmax(g, 1, p // 2, p, 2)),
    ("log_softmax", "int8", lambda g, t, c:
        g.op("LOG_SOFTMAX", g.x(t, 4 * c), to=Spec(int8, Scale(1 / 16, 127)))),
    ("l2_norm", "int8", lambda g, t, d:
        g.op("L2_NORMALIZATION", g.x(t, d), to=g.unit(True), table="L2Norm")),
    ("layer_norm", "int8", layer_norm),

    ("pad", "int8 int16", lambda g, s, c:
        g.op("PAD", g.x(1, s, s, c), [[0, 0], [1, 1], [1, 1], [0, 0]])),
    ("pad_channels", "int8", lambda g, s:
        g.op("PAD", g.x(1, 2 * s, 2 * s, 24), [[0, 0], [0, 0], [0, 0], [0, 8]])),
    ("mirror_pad", "int8", lambda g, p:
        g.op("MIRROR_PAD", g.x(1, p, p, 3), [[0, 0], [4, 4], [4, 4], [0, 0]], table="MirrorPad")),
    ("concatenate", "int8 int16", lambda g, s, c:
        concatenate(g, g.alike([1, s, s, c], [1, s, s, 24]), 3)),
    ("concatenate_rescaled", "uint8", lambda g, s, c:
        concatenate(g, [g.x(1, s, s, c), g.x(1, s, s, 32)], 3)),
    ("split", "int8", lambda g, s, c:
        g.op("SPLIT", 3, x := g.x(1, s, s, c), to=[x.spec] * 2, table="Split", numSplits=2)),
    ("strided_slice", "int8", lambda g, p: g.op(
        "STRIDED_SLICE", g.x(1, p, p, 3), [0, 1, 1, 0], [1, p, p, 3], [1, 2, 2, 1],
        table="StridedSlice")),
    ("transpose", "int8 int16 float", lambda g, t, d: g.op("TRANSPOSE", g.x(1, t, d), [0, 2, 1])),
    ("transpose_to_pixels", "int8", lambda g, p: g.op("TRANSPOSE", g.x(1, 3, p, p), [0, 2, 3, 1])),
    ("shuffle_channels", "int8", lambda g, s, c:
        g.op("TRANSPOSE", g.x(s * s, 2, c // 2), [0, 2, 1])),
    ("depth_to_space", "int8", lambda g, p:
        g.op("DEPTH_TO_SPACE", g.x(1, p // 2, p // 2, 27), table="DepthToSpace", blockSize=3)),
    ("gather", "int8", lambda g, t, d:
        g.op("GATHER", g.k(2000, d), g.given(g.rng.integers(0, 2000, t, int32)), table="Gather")),
    ("resize_bilinear", Q, lambda g, v, c: resize(g, "RESIZE_BILINEAR", v, c, 2)),
    ("resize_logits", "int8", lambda g, v: resize(g, "RESIZE_BILINEAR", v, 21, 8)),
    ("resize_nearest", "int8 int16", lambda g, v, c: resize(g, "RESIZE_NEAREST_NEIGHBOR", v, c, 2)),

    ("call_invoke", "float", lambda g: g.op("RELU", g.x(1, 8))),
    ("call_tensors", "float", lambda g: g.op("RELU", g.x(1, 8))),
    ("call_signature", "float", lambda g: g.op("RELU", g.x(1, 8))),
]
# fmt: on
CASES = {f"{kind}/{name}": make for name, kinds, make in OPERATORS for kind in kinds.split()}


def build(name: str, seed: int) -> tuple[bytes, list[Feed]]:
    """A case's sizes depend on its name and the seed, and not on which others run."""
    g = Graph(name.split("/")[0], np.random.default_rng([seed, zlib.crc32(name.encode())]))
    wanted = inspect.signature(CASES[name]).parameters
    sizes = {key: int(g.rng.choice(SIZES[key])) for key in wanted if key in SIZES}
    return g.finish(CASES[name](g, **sizes)), [g.feed]
