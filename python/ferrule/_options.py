"""Python's values, spelt as the library's option strings and paths."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ferrule._errors import Error

_Single: TypeAlias = str | int | float | np.generic | os.PathLike[str]
OptionValue: TypeAlias = _Single | Sequence[_Single | None] | NDArray[Any]


def encode_path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error("the path holds a NUL character", "io")
    return encoded


def encode_options(options: Mapping[str, OptionValue]) -> dict[bytes, bytes]:
    return {_encode(key, key): _encode_value(key, value) for key, value in options.items()}


def _encode_value(key: str, value: object) -> bytes:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, list | tuple):
        return _encode(key, value)
    if str(key).startswith("shape."):
        sizes = (b"?" if size is None else _encode(key, size) for size in value)
        return b"x".join(sizes) or b"scalar"
    return (b":" if key == "plugins" else b",").join(_encode(key, item) for item in value)


def _encode(key: str, value: object) -> bytes:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | os.PathLike):
        text = os.fsencode(value)
    elif isinstance(value, float):
        text = str(value).encode()
    elif isinstance(value, int):
        text = b"%d" % value
    else:
        raise Error(f"option {key!r} takes text, a number or a path, not {value!r}", "option")
    if b"\0" in text:
        raise Error(f"option {key!r} holds a NUL character", "option")
    return text
