"""Decoders with seeded weights, in the form that onnxruntime-genai's builder writes.

python tests/python/support/decoders.py NAME FILE.onnx
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper


@dataclass(frozen=True)
class Config:
    layers: int = 2
    width: int = 128
    heads: int = 4
    kv_heads: int = 2
    depth: int = 32  # of a head
    hidden: int = 256  # of the feed-forward part
    vocabulary: int = 320
    positions: int = 2048
    bits: int = 4
    block: int = 32
    zero_points: bool = False
    accuracy_level: int = 4
    tied: bool = True  # the embedding is the last product's matrix
    packed: bool = True  # one product gives the queries, keys and values
    biases: bool = False  # of that product
    qk_norms: bool = False
    soft_cap: float = 0  # of the scores and of the logits
    window: int = -1  # of every other layer
    interleaved: bool = False
    gelu: bool = False
    floats: str = "float32"  # of the scales, the cache and the arithmetic


_QWEN = Config(bits=4, block=128, zero_points=True, packed=False, qk_norms=True)
_GEMMA = Config(bits=8, block=64, kv_heads=1, soft_cap=30, window=512, gelu=True, tied=False)
CONFIGS = {
    "tiny_llama": Config(),
    "tiny_qwen": _QWEN,
    "tiny_gemma": replace(_GEMMA, soft_cap=2, window=6),
    "tiny_glm": Config(block=16, zero_points=True, biases=True, interleaved=True, kv_heads=4),
    "qwen": replace(
        _QWEN, layers=14, width=1024, heads=16, kv_heads=8, depth=128, hidden=3072, vocabulary=32000
    ),
    "gemma": replace(_GEMMA, layers=18, width=640, depth=256, hidden=2048, vocabulary=16000),
}


class _Builder:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, values: NDArray[Any]) -> str:
        values = values.astype(self.config.floats) if values.dtype.kind == "f" else values
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def near(self, centre: float, *shape: int) -> str:
        return self.constant(self.rng.uniform(centre - 0.2, centre + 0.2, shape).astype("f"))

    def node(self, op: str, *inputs: str, others: tuple[str, ...] = (), **how: Any) -> str:
        """Gives the first output, and names the `others`."""
        domain, _, op = op.rpartition(":")
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name, *others], name, None, domain, **how))
        return name

    def matrix(self, rows: int, columns: int) -> list[str]:
        """The integers, the scales and perhaps the zero points of a matrix that keeps sizes."""
        bits, block = self.config.bits, self.config.block
        blocks = -(-columns // block)
        values = self.rng.integers(0, 256, (rows, blocks, block * bits // 8), np.uint8)
        scales = self.rng.uniform(2, 4, (rows, blocks)) / (2**bits * columns**0.5)
        scales *= self.rng.choice([-1, 1], scales.shape)
        arrays = [values, scales.astype(np.float16).astype("f")]
        if self.config.zero_points:
            middle = 2 ** (bits - 1)
            size = (rows, -(-blocks * bits // 8), 8 // bits)
            points = self.rng.integers(middle - 1, middle + 2, size) << np.arange(0, 8, bits)
            arrays.append(points.sum(-1).astype(np.uint8))
        return [self.constant(array) for array in arrays]

    def product(self, x: str, columns: int, rows: int, matrix: list[str] | None = None) -> str:
        c = self.config
        how: dict[str, Any] = {
            "bits": c.bits,
            "block_size": c.block,
            "accuracy_level": c.accuracy_level,
        }
        matrix = matrix or self.matrix(rows, columns)
        return self.node("com.microsoft:MatMulNBits", x, *matrix, K=columns, N=rows, **how)

    def embed(self, matrix: list[str]) -> str:
        c = self.config
        rows = self.node("Reshape", matrix[0], self.ints(c.vocabulary, -1))
        how: dict[str, Any] = {
            "bits": c.bits,
            "block_size": c.block,
            "gather_axis": 0,
            "quantize_axis": 1,
        }
        op = "com.microsoft:GatherBlockQuantized"
        return self.node(op, rows, "input_ids", *matrix[1:], **how)

    def norm(self, x: str, size: int) -> str:
        return self.node("SimplifiedLayerNormalization", x, self.near(1, size), epsilon=1e-6)

    def skip_norm(self, residual: str, x: str) -> tuple[str, str]:
        """The normalised sum, and the sum."""
        total, scale = f"sum_{len(self.nodes)}", self.near(1, self.config.width)
        op = "com.microsoft:SkipSimplifiedLayerNormalization"
        return self.node(op, residual, x, scale, others=("", "", total), epsilon=1e-6), total

    def head_norm(self, x: str, heads: int) -> str:
        depth = self.config.depth
        x = self.norm(self.node("Reshape", x, self.ints(0, -1, depth)), depth)
        return self.node("Reshape", x, self.ints(0, -1, heads * depth))

    def projections(self, x: str) -> list[str]:
        c = self.config
        counts = [c.heads, c.kv_heads, c.kv_heads]
        sizes = [count * c.depth for count in ([sum(counts)] if c.packed else counts)]
        parts = [self.product(x, c.width, size) for size in sizes]
        if c.biases:
            pairs = zip(parts, sizes, strict=True)
            parts = [self.node("Add", part, self.near(0, size)) for part, size in pairs]
        if c.qk_norms:
            parts[:2] = map(self.head_norm, parts[:2], counts)
        return [*parts, "", ""][:3]

    def shared_inputs(self) -> list[str]:
        """The lengths and the angles that every attention reads."""
        c = self.config
        lengths = self.node("ReduceSum", "attention_mask", self.ints(1), keepdims=0)
        lasts = self.node("Sub", lengths, self.ints(1))
        shape = self.node("Shape", "attention_mask")
        total = self.node("Gather", shape, self.constant(np.array(1, np.int64)))
        angles = np.outer(np.arange(c.positions), 1e4 ** -(np.arange(0, c.depth, 2) / c.depth))
        tables = [self.constant(f(angles).astype("f")) for f in (np.cos, np.sin)]
        return [*(self.node("Cast", x, to=TensorProto.INT32) for x in (lasts, total)), *tables]

    def attention(self, x: str, layer: int, shared: list[str]) -> str:
        c = self.config
        y = self.node(
            "com.microsoft:GroupQueryAttention",
            *self.projections(x),
            *(f"past_key_values.{layer}.{part}" for part in ("key", "value")),
            *shared,
            others=(f"present.{layer}.key", f"present.{layer}.value"),
            num_heads=c.heads,
            kv_num_heads=c.kv_heads,
            scale=c.depth**-0.5,
            local_window_size=-1 if layer % 2 else c.window,
            softcap=float(c.soft_cap),
            do_rotary=1,
            rotary_interleaved=int(c.interleaved),
        )
        return self.product(y, c.heads * c.depth, c.width)

    def feed_forward(self, x: str) -> str:
        c = self.config
        gate, up = (self.product(x, c.width, c.hidden) for _ in range(2))
        if c.gelu:
            gate = self.node("com.microsoft:FastGelu", gate)
        else:
            gate = self.node("Mul", gate, self.node("Sigmoid", gate))
        return self.product(self.node("Mul", gate, up), c.hidden, c.width)

    def decoder(self) -> None:
        c = self.config
        shared = self.shared_inputs()
        table = self.matrix(c.vocabulary, c.width)
        residual = self.embed(table)
        x = self.norm(residual, c.width)
        for layer in range(c.layers):
            x, residual = self.skip_norm(residual, self.attention(x, layer, shared))
            x, residual = self.skip_norm(residual, self.feed_forward(x))
        x = self.product(x, c.width, c.vocabulary, table if c.tied else None)
        if c.soft_cap:
            cap = self.constant(np.array(c.soft_cap, "f"))
            self.node("Mul", self.node("Tanh", self.node("Div", x, cap)), cap)
        self.nodes[-1].output[0] = "logits"


def make(config: Config) -> onnx.ModelProto:
    builder = _Builder(config)
    builder.decoder()
    port = helper.make_tensor_value_info
    floats = helper.np_dtype_to_tensor_dtype(np.dtype(config.floats))

    def cache(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        shape: list[str | int] = ["batch_size", config.kv_heads, length, config.depth]
        return [
            port(f"{prefix}.{layer}.{part}", floats, shape)
            for part in ("key", "value")
            for layer in range(config.layers)
        ]

    inputs = [
        port("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
        port("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
        *cache("past_key_values", "past_sequence_length"),
    ]
    logits = port("logits", floats, ["batch_size", "sequence_length", config.vocabulary])
    outputs = [logits, *cache("present", "total_sequence_length")]
    graph = helper.make_graph(builder.nodes, "decoder", inputs, outputs, builder.constants)
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def save(config: Config, path: Path) -> Path:
    """With the weights in a file beside it, as the builder leaves them."""
    data = path.with_name(f"{path.name}.data")
    data.unlink(missing_ok=True)
    onnx.save(make(config), path, save_as_external_data=True, location=data.name)
    return path


if __name__ == "__main__":
    save(CONFIGS[sys.argv[1]], Path(sys.argv[2]))
