"""The cases of ONNX's own backend suite, as the onnx package ships them."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, defs, numpy_helper

import exports

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"

_NUMBERS = {
    getattr(TensorProto, name)
    for width in (8, 16, 32, 64)
    for name in (f"INT{width}", f"UINT{width}")
} | {
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.FLOAT16,
    TensorProto.BFLOAT16,
    TensorProto.BOOL,
}
_RANDOM = ("Bernoulli", "Multinomial", "Random")


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    folder: Path

    def _arrays(self, stem):
        files = (self.folder / "test_data_set_0").glob(f"{stem}_*.pb")
        ordered = sorted(files, key=lambda file: int(file.stem.split("_")[1]))
        return [numpy_helper.to_array(onnx.load_tensor(file)) for file in ordered]

    def inputs(self):
        return self._arrays("input")

    def outputs(self):
        return self._arrays("output")


def check(outputs, expected):
    """With the tolerances of ONNX's own runner."""
    for got, wanted in zip(outputs, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        elif wanted.dtype.name == "bfloat16":
            np.testing.assert_allclose(got.astype("f"), wanted.astype("f"), 2**-6, 1e-7)
        else:
            np.testing.assert_allclose(got, wanted, 1e-3, 1e-7)


def _is_ordinary(case):
    """No strings, sequences, optionals or narrow types as ports, and nothing random or trained."""
    graph = case.model.graph
    if any(
        port.type.tensor_type.elem_type not in _NUMBERS for port in [*graph.input, *graph.output]
    ):
        return False
    return "training" not in case.name and not any(
        node.op_type.startswith(_RANDOM) or "training" in node.domain for node in graph.node
    )


@functools.cache
def cases(suite):
    """Those on ordinary number tensors, of "node", "simple", "pytorch-converted" and so on.

    "later" has the node cases of the opsets that came after the installed package.
    """
    root = exports.onnx_cases(defs.onnx_opset_version()) if suite == "later" else DATA / suite
    folders = sorted(file.parent for file in root.glob("*/model.onnx"))
    found = (
        Case(folder.name.removeprefix("test_"), onnx.load(folder / "model.onnx"), folder)
        for folder in folders
    )
    return [case for case in found if _is_ordinary(case)]
