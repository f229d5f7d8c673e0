"""ONNX Runtime's values and bindings, as NumPy arrays on the processor."""

import ctypes
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ferrule._arrays import dtype_named
from ferrule._ort_errors import failure

# NumPy's type, or its number in ONNX's TensorProto.
ElementType: TypeAlias = DTypeLike | int

_ONNX_CODES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}
_ONNX_NAMES = {"float32": "float", "float64": "double"}


def type_name(dtype_name: str) -> str:
    return f"tensor({_ONNX_NAMES.get(dtype_name, dtype_name)})"


def type_name_of_code(code: int) -> str:
    return type_name(next((name for name in _ONNX_CODES if _ONNX_CODES[name] == code), "undefined"))


def _dtype_of(element_type: ElementType) -> np.dtype[Any]:
    wanted = element_type if isinstance(element_type, int) else np.dtype(element_type).name
    for name, code in _ONNX_CODES.items():
        if wanted in (name, code):
            return dtype_named(name)
    raise failure(f"Ferrule has no tensors of the type {wanted}", "unsupported")


def _sizes_of(shape: Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape))
    if any(size < 0 for size in sizes):
        raise failure(f"there can be no array of the shape {list(sizes)}")
    return sizes


def _array_at(address: int, element_type: ElementType, shape: Sequence[int]) -> NDArray[Any]:
    """The caller's own memory, which the caller keeps alive."""
    dtype, sizes = _dtype_of(element_type), _sizes_of(shape)
    if not (count := math.prod(sizes)):
        return np.empty(sizes, dtype)
    if not address:
        raise failure("buffer_ptr is null")
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise failure(f"arrays lie on the device 'cpu', not '{device_type}'")


class OrtValue:
    """An array on the processor, shared and not copied if it is packed in C order."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = np.asarray(array, order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        _check_device(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits for another type of the same size."""
        dtype = _dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise failure(f"an array of {data.dtype} cannot hold the bits of {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        _check_device(device_type)
        return cls(np.zeros(_sizes_of(shape), _dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        new, old = np.asarray(data), self._array
        if (new.dtype, new.size) != (old.dtype, old.size):
            raise failure(f"the value holds {old.size} {old.dtype}, not {new.size} {new.dtype}")
        old[...] = new.reshape(old.shape)

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **how: Any) -> Any:
        return self._array.__dlpack__(**how)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype.name)

    def element_type(self) -> int:
        return _ONNX_CODES[_dtype_of(self._array.dtype).name]

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    has_value = is_tensor
    is_tensor_sequence = is_sparse_tensor


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`, which reads and writes them in place."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, NDArray[Any]] = {}
        self._outputs: dict[str, NDArray[Any] | None] = {}
        self._results: dict[str, NDArray[Any]] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a fresh array."""
        _check_device(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise failure("an output that has a buffer_ptr needs an element_type and a shape")
        else:
            self._outputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue.numpy()

    def synchronize_inputs(self) -> None:
        """A run has ended when it returns, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._arrays()))

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [array.copy() for array in self._arrays()]

    def _arrays(self) -> list[NDArray[Any]]:
        """The caller's own arrays are there even before a run."""
        arrays = [
            self._results.get(name) if own is None else own for name, own in self._outputs.items()
        ]
        if any(array is None for array in arrays):
            raise failure("an output that is bound to no memory has no value until a run succeeds")
        return [array for array in arrays if array is not None]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = {}


class TypeHelper:
    """What Optimum takes from `onnxruntime.transformers.io_binding_helper`."""

    @staticmethod
    def _dtype_name(ort_type: str) -> str:
        for name in _ONNX_CODES:
            if type_name(name) == ort_type:
                return name
        raise failure(f"{ort_type!r} is no type of tensor that Ferrule has")

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[Any]:
        return dtype_named(TypeHelper._dtype_name(ort_type)).type

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _ONNX_CODES[TypeHelper._dtype_name(ort_type)]

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, TypeHelper._dtype_name(ort_type))
