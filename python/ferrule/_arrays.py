"""What the extension falls back on for all but a plain list of packed arrays."""

import difflib
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule._errors import Error


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Shape: TypeAlias = tuple[int | None, ...] | None
# A tensor's name, type name, shape, and scales with their zero points.
Description: TypeAlias = tuple[str, str | None, Shape, list[tuple[float, int]]]
Value: TypeAlias = ArrayLike | SupportsDLPack
Inputs: TypeAlias = Sequence[Value] | Mapping[str, Value] | SupportsDLPack
Targets: TypeAlias = Sequence[Value | None] | Mapping[str, Value | None] | SupportsDLPack
Shapes: TypeAlias = Sequence[Sequence[int]] | Mapping[str, Sequence[int]]

_MAX_RANK = 8
_UNREADABLE = (TypeError, ValueError, ArithmeticError, BufferError, RuntimeError)


def dtype_named(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error("bfloat16 arrays need the package ml_dtypes", "unsupported") from None
    return np.dtype(ml_dtypes.bfloat16)


def order_inputs(given: Inputs | Shapes, inputs: Sequence[Description]) -> tuple[Any, ...]:
    """One value for each of the model's inputs, in its order."""
    names = [name for name, *_ in inputs]
    if isinstance(given, Mapping):
        return _order_by_name(given, names)
    values = tuple(given) if isinstance(given, list | tuple) else (given,)
    if len(values) != len(names):
        wanted = f"{len(names)} input{'' if len(names) == 1 else 's'} ({_quoted(names)})"
        raise Error(f"the model takes {wanted} but was given {len(values)}", "input")
    return values


def check_names(given: Mapping[str, Any], names: list[str], what: str, code: str) -> None:
    for key in given:
        if key not in names:
            nearest = difflib.get_close_matches(str(key), names, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it has {_quoted(names)}"
            if what == "input" and not nearest:
                hint += ". An initialiser becomes one if the option 'feed' names it"
            raise Error(f"the model has no {what} {key!r}; {hint}", code)


def _order_by_name(given: Mapping[str, Any], names: list[str]) -> tuple[Any, ...]:
    check_names(given, names, "input", "input")
    if missing := [name for name in names if name not in given]:
        raise Error(f"no value was given for input {_quoted(missing)}", "input")
    return tuple(given[name] for name in names)


def order_shapes(given: Shapes, inputs: Sequence[Description]) -> tuple[tuple[int, ...], ...]:
    try:
        shapes = tuple(tuple(map(operator.index, shape)) for shape in order_inputs(given, inputs))
    except TypeError as error:
        raise Error(f"each input's shape must be a list of integers: {error}", "input") from None
    if any(not 0 <= size < 2**63 for shape in shapes for size in shape):
        raise Error(f"there can be no arrays of the shapes {shapes}", "input")
    return shapes


def order_targets(
    given: Targets, outputs: Sequence[Description]
) -> tuple[NDArray[Any] | None, ...]:
    """The caller's memory for each of the model's outputs, or None. The extension checks shapes."""
    if isinstance(given, Mapping):
        names = [output[0] for output in outputs]
        check_names(given, names, "output", "argument")
        given = [given.get(name) for name in names]
    values = given if isinstance(given, list | tuple) else [given]
    if len(values) != len(outputs):
        raise Error(f"the model has {len(outputs)} outputs, but `out` has {len(values)}")
    return tuple(map(_as_target, values, outputs))


def _as_target(value: Any, description: Description) -> NDArray[Any] | None:
    if value is None:
        return None
    name, type_name, *_ = description
    try:
        array = value if isinstance(value, np.ndarray) else _share(value)
    except _UNREADABLE as error:
        raise Error(f"the array for output {name!r} does not share its memory: {error}") from error
    if not type_name or array.dtype != dtype_named(type_name):
        raise Error(f"the array for output {name!r} must be {type_name} but is {array.dtype}")
    if not (array.flags.c_contiguous and array.flags.writeable):
        raise Error(f"the array for output {name!r} must be writable, and packed in C order")
    return array


def _share(value: Any) -> NDArray[Any]:
    return np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(memoryview(value))


def _quoted(names: list[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def pack_input(value: Any, description: Description) -> tuple[NDArray[Any], bool]:
    """A packed, aligned, native array of the value, and whether it holds the bits of bfloat16."""
    name, type_name, *_ = description
    try:
        array = _as_array(value, type_name)
    except _UNREADABLE as error:
        raise Error(f"input {name!r} cannot be read as {type_name}: {error}", "input") from error
    if array.ndim > _MAX_RANK:
        raise Error(f"input {name!r} has {array.ndim} dimensions; {_MAX_RANK} is the most", "input")

    dtype = array.dtype
    if dtype.name == "bfloat16":
        bits = np.dtype(np.uint16).newbyteorder(dtype.byteorder)
        return _packed(array.view(bits), np.uint16), True
    if dtype.kind == "b":
        return _packed(array.view(np.uint8), np.bool_), False
    if dtype.char not in "efdbhilqBHILQ":
        raise Error(f"input {name!r} must be {type_name} but is {dtype}", "input")
    return _packed(array, dtype.char), False


def _packed(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    packed = np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    return packed.view(dtype)  # An equivalent type, such as "<f4", has another buffer format.


def _as_array(value: Any, type_name: str | None) -> NDArray[Any]:
    """Arrays keep their type. Python's own numbers have none, and take the input's if they fit."""
    speaks_only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    array = np.from_dlpack(value) if speaks_only_dlpack else np.asarray(value)
    if type_name is None or not _is_untyped(value):
        return array
    dtype = dtype_named(type_name)
    fitting = {"b": "b", "i": "biu", "u": "biu"}.get(dtype.kind, "biuf")
    if array.size and array.dtype.kind not in fitting:
        return array
    with np.errstate(over="raise"):
        return np.array(value, dtype)


def _is_untyped(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_untyped, value))
    return type(value) in (bool, int, float)
