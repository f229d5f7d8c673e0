"""Seeded matrices of a few bits, and MatMulNBits nodes that multiply by them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper


def _pack(fields: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    per_byte = 8 // bits
    fields = np.pad(fields, [(0, 0), (0, -fields.shape[1] % per_byte)])
    parts = [fields[:, i::per_byte] << i * bits for i in range(per_byte)]
    return np.asarray(np.bitwise_or.reduce(parts), np.uint8)


@dataclass
class Matrix:
    """Takes `depth` inputs to one output for each row of `fields`."""

    bits: int
    block: int
    depth: int
    fields: NDArray[np.uint8]
    scales: NDArray[np.float32]
    zero_points: NDArray[Any] | None

    def floats(self) -> NDArray[np.float64]:
        zeros = 2 ** (self.bits - 1) if self.zero_points is None else self.zero_points[..., None]
        steps = self.fields.reshape(*self.scales.shape, -1).astype(np.float64) - zeros
        return (steps * self.scales[..., None]).reshape(len(steps), -1)[:, : self.depth]

    def constants(self, name: str) -> list[TensorProto]:
        packed = _pack(self.fields, self.bits).reshape(*self.scales.shape, -1)
        arrays: list[NDArray[Any]] = [packed, self.scales]
        if (zeros := self.zero_points) is not None:
            arrays.append(_pack(zeros, self.bits) if zeros.dtype == np.uint8 else zeros)
        return [numpy_helper.from_array(array, f"{name}_{i}") for i, array in enumerate(arrays)]

    def node(self, x: str, name: str, y: str, accuracy_level: int) -> onnx.NodeProto:
        parts = [f"{name}_{i}" for i in range(2 if self.zero_points is None else 3)]
        how: dict[str, Any] = {"K": self.depth, "N": len(self.fields), "bits": self.bits}
        how |= {"block_size": self.block, "accuracy_level": accuracy_level}
        return helper.make_node("MatMulNBits", [x, *parts], [y], domain="com.microsoft", **how)


def draw_matrix(
    random: np.random.Generator, depth: int, columns: int, bits: int, block: int, zeros: str = ""
) -> Matrix:
    """Its results are about as large as its inputs. `zeros` names a kind, or is empty."""
    shape = (columns, -(-depth // block))
    fields = random.integers(0, 2**bits, (columns, shape[1] * block), np.uint8)
    scales = random.uniform(2, 4, shape) * random.choice([-1, 1], shape) / (2**bits * depth**0.5)
    points: dict[str, NDArray[Any]] = {
        "whole": random.integers(0, 2**bits, shape, np.uint8),
        "whole floats": random.integers(0, 2**bits, shape).astype(np.float32),
        "float": random.uniform(0, 2**bits, shape).astype(np.float32),
    }
    return Matrix(bits, block, depth, fields, scales.astype(np.float32), points.get(zeros))


def model_of(nodes: list[onnx.NodeProto], constants: list[TensorProto], *shape: int) -> bytes:
    """From `x` to the last node's output."""
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "blocks", [x], [y], constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return bytes(model.SerializeToString())
