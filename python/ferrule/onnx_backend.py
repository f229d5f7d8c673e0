"""Ferrule as an `onnx.backend`: pass this module wherever a backend is wanted.

rep = ferrule.onnx_backend.prepare(model, backends=["ref"])
outputs = rep.run([x])
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule._arrays import Inputs
from ferrule._errors import Error
from ferrule._network import Network, load

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

__all__ = ["Prepared", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

Outputs = tuple[NDArray[Any], ...]


class Prepared:
    """A model that is ready to run, as ONNX's `BackendRep`."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def run(self, inputs: Inputs) -> Outputs:
        """The outputs in the model's order. They can also be indexed by name."""
        from onnx.backend.base import namedtupledict

        outputs = self.network.run(inputs)
        return namedtupledict("Outputs", list(outputs))(*outputs.values())


def supports_device(device: str) -> bool:
    """Only "CPU": the keyword `backends` of `prepare` says where the layers run."""
    return device.split(":")[0] == "CPU"


def prepare(model: "ModelProto", device: str = "CPU", **settings: Any) -> Prepared:
    """Takes the keywords of `ferrule.load`, and leaves any others to the caller's harness."""
    if not supports_device(device):
        raise Error(f"the device must be 'CPU', not {device!r}", "option")
    known = {key: settings[key] for key in ("backends", "threads", "options") if key in settings}
    return Prepared(load(model.SerializeToString(), **known))


def is_compatible(model: "ModelProto", device: str = "CPU", **settings: Any) -> bool:
    """Whether the backends can run every operator of the model."""
    try:
        return supports_device(device) and bool(prepare(model, device, **settings))
    except Error as error:
        if error.code != "unsupported":
            raise
        return False


def run_model(model: "ModelProto", inputs: Inputs, device: str = "CPU", **settings: Any) -> Outputs:
    return prepare(model, device, **settings).run(inputs)


def run_node(
    node: "NodeProto",
    inputs: Sequence[ArrayLike],
    device: str = "CPU",
    outputs_info: object = None,
    **settings: Any,
) -> Outputs:
    """Runs one node, in the opset `opset_version` or else the newest. Outputs are inferred."""
    from onnx import defs, helper

    names = [name for name in node.input if name]
    if len(names) != len(inputs):
        raise Error(f"the node takes {len(names)} inputs but was given {len(inputs)}", "input")
    arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = settings.get("opset_version", 1 if node.domain else defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], "node", declared, outputs),
        opset_imports=[helper.make_opsetid(node.domain, opset)],
    )
    return run_model(model, arrays, device, **settings)
