"""Python's values, spelt as the library's option strings."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import SupportsIndex, TypeAlias

from ferrule._errors import Error

_Single: TypeAlias = str | SupportsIndex | float | os.PathLike[str]
OptionValue: TypeAlias = _Single | Sequence[_Single]

_SEPARATORS = {"plugins": b":", "shape": b"x"}


def encode_options(options: Mapping[str, OptionValue]) -> dict[bytes, bytes]:
    return {_encode(key, key): _encode_value(key, value) for key, value in options.items()}


def _encode_value(key: str, value: OptionValue) -> bytes:
    if not isinstance(value, list | tuple):
        return _encode(key, value)
    separator = _SEPARATORS.get(key.partition(".")[0], b",")
    return separator.join(_encode(key, item) for item in value)


def _encode(key: str, value: object) -> bytes:
    if isinstance(value, str | os.PathLike):
        text = os.fsencode(value)
    elif isinstance(value, float):
        text = str(value).encode()
    elif isinstance(value, SupportsIndex):
        text = b"%d" % operator.index(value)
    else:
        raise Error(f"option {key!r} takes text, a number or a path, not {value!r}", "option")
    if b"\0" in text:
        raise Error(f"option {key!r} holds a NUL character", "option")
    return text
