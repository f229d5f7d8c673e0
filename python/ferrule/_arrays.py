"""What the extension falls back on when the inputs are not plainly a list of packed arrays."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule._errors import Error

Shape: TypeAlias = tuple[int | None, ...] | None
# A tensor's name, type name, shape, and scales with their zero points.
Description: TypeAlias = tuple[str, str | None, Shape, list[tuple[float, int]]]
Inputs: TypeAlias = Sequence[ArrayLike] | Mapping[str, ArrayLike] | NDArray[Any]

_MAX_RANK = 8


def dtype_named(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error("bfloat16 arrays need the package ml_dtypes", "unsupported") from None
    return np.dtype(ml_dtypes.bfloat16)


def order_inputs(given: Inputs, inputs: Sequence[Description]) -> tuple[Any, ...]:
    """One value for each of the model's inputs, in its order."""
    names = [name for name, *_ in inputs]
    if isinstance(given, Mapping):
        return _order_by_name(given, names)
    values = tuple(given) if isinstance(given, list | tuple) else (given,)
    if len(values) != len(names):
        wanted = f"{len(names)} input{'' if len(names) == 1 else 's'} ({_quoted(names)})"
        raise Error(f"the model takes {wanted} but was given {len(values)}", "input")
    return values


def _order_by_name(given: Mapping[str, ArrayLike], names: list[str]) -> tuple[Any, ...]:
    for key in given:
        if key not in names:
            nearest = difflib.get_close_matches(str(key), names, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it has {_quoted(names)}"
            raise Error(f"the model has no input {key!r}; {hint}", "input")
    if missing := [name for name in names if name not in given]:
        raise Error(f"no value was given for input {_quoted(missing)}", "input")
    return tuple(given[name] for name in names)


def _quoted(names: list[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def pack_input(value: Any, description: Description) -> tuple[NDArray[Any], bool]:
    """A packed, aligned, native array of the value, and whether it holds the bits of bfloat16."""
    name, type_name, *_ = description
    try:
        array = _as_array(value, type_name)
    except (TypeError, ValueError, OverflowError) as error:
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
    array = np.asarray(value)
    if type_name is None or not _is_untyped(value):
        return array
    dtype = dtype_named(type_name)
    fitting = {"b": "b", "i": "biu", "u": "biu"}.get(dtype.kind, "biuf")
    if array.size and array.dtype.kind not in fitting:
        return array
    return np.array(value, dtype)


def _is_untyped(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_untyped, value))
    return type(value) in (bool, int, float)
