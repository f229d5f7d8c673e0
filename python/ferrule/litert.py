"""LiteRT's Python interpreter, run by Ferrule.

from ferrule.litert import Interpreter  # was: from ai_edge_litert.interpreter import ...
"""

import contextlib
import copy
import enum
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule._arrays import dtype_named
from ferrule._errors import CompatibleRuntimeError as _RuntimeError
from ferrule._errors import CompatibleValueError as _ValueError
from ferrule._errors import Error
from ferrule._network import Network, Runner, open_model
from ferrule._options import OptionValue, encode_options
from ferrule._origin import DeclaredTensor, Model, Origin

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

Details: TypeAlias = dict[str, Any]

_CACHE_LINE = 64

# In the schema's order. What is narrower than a byte is told as a byte, as LiteRT does.
_TYPES = """float32 float16 int32 uint8 int64 bytes bool int16 complex64 int8 float64 complex128
    uint64 object object uint32 uint16 int8 bfloat16 int8 uint8""".split()  # noqa: SIM905


@contextlib.contextmanager
def _raising(kind: type[Error]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise kind(str(error), error.code) from None


class OpResolverType(enum.Enum):
    """BUILTIN_REF asks for the bits of LiteRT's reference kernels. The others are alike."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> NoReturn:
    """Raises ValueError, as LiteRT does where a delegate's device is missing."""
    raise _ValueError(f"Ferrule cannot load LiteRT's delegate {library}; name its own `backends`")


def _describe(index: int, tensor: DeclaredTensor) -> Details:
    code, scales, zero_points = tensor.type_code, tensor.scales, tensor.zero_points
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(tensor.example_dims, np.int32),
        "shape_signature": np.array(tensor.dims, np.int32),
        "dtype": dtype_named(_TYPES[code] if code < len(_TYPES) else "object").type,
        "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(scales, np.float32),
            "zero_points": np.array(zero_points, np.int32),
            "quantized_dimension": tensor.scale_axis,
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }


def _prepare(model: Model, options: Mapping[str, OptionValue]) -> Network:
    """The model keeps its weights as stored, as any resizing or signature needs a new network."""
    return Network(Origin(model, encode_options(options)))


def _aligned_zeros(details: Details) -> NDArray[Any]:
    """Kernels are quicker on arrays that start on a cache line."""
    shape, dtype = details["shape"].tolist(), np.dtype(details["dtype"])
    memory = np.zeros(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


class _Signature(NamedTuple):
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


def _signatures(model: Model) -> dict[str, _Signature]:
    return {
        each.name: _Signature(
            each.graph,
            dict(sorted(zip(each.input_names, each.inputs, strict=True))),
            dict(sorted(zip(each.output_names, each.outputs, strict=True))),
        )
        for each in model.signatures()
    }


class _Subgraph:
    """One entry point, with the arrays of its inputs and outputs by their tensors' indices.

    Ferrule takes a complex array as pairs of floats.
    """

    def __init__(
        self,
        model: Model,
        index: int,
        options: dict[str, OptionValue],
        sibling: "_Subgraph | None",
    ) -> None:
        self._model, self._options = model, options
        self._network = _prepare(model, options)
        self._runner: Runner = self._network.runner(
            variables_of=sibling._runner if sibling else None
        )
        graph = model.graphs()[index]
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self._details = {
            i: _describe(i, model.tensor(index, i)) for i in self.inputs + self.outputs
        }
        self._arrays: dict[int, NDArray[Any]] = {}
        self._feeds: list[NDArray[Any]] = []
        self._is_allocated = False

    def details(self, index: int) -> Details:
        return copy.deepcopy(self._port(index))

    def is_port(self, index: int) -> bool:
        return index in self._details

    def _port(self, index: int) -> Details:
        if index not in self._details:
            raise _ValueError(f"tensor {index} is no input or output, and Ferrule keeps no others")
        return self._details[index]

    def _is_complex(self, index: int) -> bool:
        return issubclass(self._details[index]["dtype"], np.complexfloating)

    def _set_shape(self, index: int, shape: Any) -> None:
        details = self._details[index]
        details["shape"] = np.array(shape, np.int32)
        if not (details["shape_signature"] < 0).any():
            details["shape_signature"] = details["shape"]

    def resize(self, index: int, sizes: ArrayLike, strict: bool) -> None:
        details, shape = self._port(index), np.array(sizes, np.int32)
        if index not in self.inputs or shape.ndim != 1 or (shape < 0).any():
            raise _ValueError(f"tensor {index} cannot be resized to {shape.tolist()}", "input")
        signature = details["shape_signature"]
        if strict and (
            len(shape) != len(signature) or any((signature >= 0) & (signature != shape))
        ):
            message = f"input {index} is {signature.tolist()}, so it cannot be {shape.tolist()}"
            raise _RuntimeError(message, "input")
        if not np.array_equal(shape, details["shape"]):
            self._set_shape(index, shape)
            self._arrays.pop(index, None)
            self._is_allocated = False

    def _open_inputs(self) -> None:
        """LiteRT lets an input take other sizes than the file allows."""
        opened = {
            f"shape.{port.name}": [None] * len(port.shape)
            for port in self._network.inputs
            if port.shape
        }
        self._network = _prepare(self._model, {**self._options, **opened})

    def allocate(self) -> None:
        if self._is_allocated:
            return
        shapes = [
            (*self._details[index]["shape"].tolist(), *[2] * self._is_complex(index))
            for index in self.inputs
        ]
        if any(
            size not in (None, given)
            for port, shape in zip(self._network.inputs, shapes, strict=True)
            for size, given in zip(port.shape or (), shape, strict=False)
        ):
            self._open_inputs()
        self.reset()
        for index, shape in zip(self.outputs, self._runner.prepare(shapes).values(), strict=True):
            if shape is not None:
                self._set_shape(index, shape[: len(shape) - self._is_complex(index)])
        self._arrays = {i: _aligned_zeros(details) for i, details in self._details.items()}
        self._is_allocated = True
        self._hold()

    def _hold(self) -> None:
        """Binds the arrays once, where their shapes allow, so that `invoke` has only to run."""
        ports = self.inputs + self.outputs
        self._feeds = [
            array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array
            for array in map(self._arrays.__getitem__, self.inputs)
        ]
        if len(set(ports)) == len(ports) and all(
            self._arrays[index].dtype.kind in "fiub" for index in ports
        ):
            self._runner._runner.hold(self._feeds, tuple(self._arrays[i] for i in self.outputs))

    def reset(self) -> None:
        """As in LiteRT, variable tensors start again and resource variables go on."""
        self._runner = self._network.runner(variables_of=self._runner)
        if self._is_allocated:
            self._hold()

    def array(self, index: int) -> NDArray[Any]:
        if (array := self._arrays.get(index)) is None:
            self._port(index)
            raise _ValueError(f"tensor {index} has no memory: call allocate_tensors() first")
        return array

    def set_alike(self, index: int, value: ArrayLike) -> bool:
        """Copies an array that has just the tensor's shape and type, and otherwise says no."""
        array = self._arrays.get(index)
        if array is None or type(value) is not np.ndarray:
            return False
        if value.dtype is not array.dtype or value.shape != array.shape:
            return False
        array[...] = value
        return True

    def set(self, index: int, value: ArrayLike) -> None:
        array, given = self.array(index), np.asarray(value)
        if given.shape != array.shape or not np.can_cast(given.dtype, array.dtype, "equiv"):
            wanted = f"tensor {index} '{self._details[index]['name']}' is {array.dtype}"
            message = f"{wanted} {array.shape}, but was given {given.dtype} {given.shape}"
            raise _ValueError(message, "input")
        array[...] = given

    def invoke(self) -> None:
        if not self._is_allocated:
            raise _RuntimeError("the model is not ready: call allocate_tensors() first")
        runner = self._runner._runner
        try:
            if runner.invoke():
                return
            results = runner.run(self._feeds, None, None, None)
        except Error as error:
            raise _RuntimeError(str(error), error.code) from None
        for index, array in zip(self.outputs, results.values(), strict=True):
            details = self._details[index]
            if array.dtype != details["dtype"]:
                array = array.view(details["dtype"])[..., 0]
            if array.shape != self._arrays[index].shape:
                self._set_shape(index, array.shape)
            if index not in self.inputs:
                self._arrays[index] = array


class SignatureRunner:
    """Runs one signature on arrays given by name, and follows their shapes."""

    def __init__(self, interpreter: "Interpreter", signature_key: str) -> None:
        if signature_key not in interpreter._signatures:
            known = list(interpreter._signatures)
            raise _ValueError(f"there is no signature {signature_key!r}; the model has {known}")
        self._signature = interpreter._signatures[signature_key]
        self._subgraph = interpreter._subgraph(self._signature.subgraph)

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        subgraph, indices = self._subgraph, self._signature.inputs
        if inputs.keys() != indices.keys():
            raise _ValueError(f"the signature takes {list(indices)}, not {list(inputs)}", "input")
        for name, value in inputs.items():
            if not (subgraph._is_allocated and subgraph.set_alike(indices[name], value)):
                self._resize_and_set(inputs)
                break
        if not inputs:
            self._resize_and_set(inputs)
        subgraph.invoke()
        results = {}
        for name, index in self._signature.outputs.items():
            results[name] = subgraph._arrays[index].copy()
        return results

    def _resize_and_set(self, inputs: dict[str, ArrayLike]) -> None:
        subgraph, indices = self._subgraph, self._signature.inputs
        for name, value in inputs.items():
            subgraph.resize(indices[name], np.shape(value), strict=False)
        with _raising(_RuntimeError):
            subgraph.allocate()
        for name, value in inputs.items():
            subgraph.set(indices[name], value)

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(i) for name, i in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(i) for name, i in self._signature.outputs.items()}


class Interpreter:
    """Takes LiteRT's arguments, and also `backends` and `options` as `ferrule.load` does."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        *,
        backends: Sequence[str] | None = None,
        options: Mapping[str, OptionValue] | None = None,
        **experimental: object,
    ) -> None:
        for name in experimental:
            if not name.startswith("experimental_"):
                raise TypeError(f"Interpreter() got an unexpected keyword argument {name!r}")
        if bool(model_path) == bool(model_content):
            raise _ValueError("give one of `model_path` and `model_content`")
        if experimental_delegates:
            warnings.warn("Ferrule ignores LiteRT's delegates; name its `backends`", stacklevel=2)
        if experimental_preserve_all_tensors:
            warnings.warn("Ferrule keeps only inputs and outputs", stacklevel=2)

        self._options: dict[str, OptionValue] = {"threads": num_threads or 1}
        if experimental_op_resolver_type.name == "BUILTIN_REF":
            self._options["rounding"] = "fixed"
        if backends is not None:
            self._options["backends"] = backends
        self._options |= options or {}
        self._opened: dict[int, _Subgraph] = {}
        with _raising(_ValueError):
            source = model_path or bytes(model_content or b"")
            self._model = open_model(source, encode_options(self._options))
        if self._model.format != "tflite":
            raise _ValueError("this is not a TFLite model; ferrule.load opens it", "model")
        self._signatures = _signatures(self._model)
        self._main = self._subgraph(min((s.subgraph for s in self._signatures.values()), default=0))

    def _subgraph(self, index: int) -> _Subgraph:
        if index not in self._opened:
            keys = [key for key, each in self._signatures.items() if each.subgraph == index]
            if self._opened and not keys:
                raise _ValueError(f"no signature runs subgraph {index}")
            options = self._options | ({"signature": keys[0]} if keys else {})
            with _raising(_ValueError):
                sibling = next(iter(self._opened.values()), None)
                self._opened[index] = _Subgraph(self._model, index, options, sibling)
        return self._opened[index]

    def allocate_tensors(self) -> None:
        with _raising(_RuntimeError):
            self._main.allocate()

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        if not self._main.set_alike(tensor_index, value):
            self._main.set(tensor_index, value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        subgraph = self._subgraph(subgraph_index) if subgraph_index else self._main
        return subgraph.array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives the tensor's own array. Call it anew after each `invoke`."""
        return lambda: self._main.array(tensor_index)

    def reset_all_variables(self) -> None:
        self._main.reset()

    def get_input_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.inputs))

    def get_output_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """Tensors that are no inputs or outputs have the shapes that the file stores."""
        if subgraph_index not in range(self.num_subgraphs()):
            raise _ValueError(f"there is no subgraph {subgraph_index}")
        opened = self._opened.get(subgraph_index)
        return [
            opened.details(i)
            if opened and opened.is_port(i)
            else _describe(i, self._model.tensor(subgraph_index, i))
            for i in range(self._model.graphs()[subgraph_index].tensor_count)
        ]

    def num_subgraphs(self) -> int:
        return len(self._model.graphs())

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in sorted(self._signatures.items())
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        if signature_key is None and len(self._signatures) != 1:
            raise _ValueError(f"name a signature: the model has {list(self._signatures)}")
        return SignatureRunner(self, signature_key or next(iter(self._signatures), ""))
