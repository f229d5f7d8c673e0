"""What LiteRT and ONNX Runtime tell of a model's file, and Ferrule itself has no use for.

That is a TFLite file's own numbering of tensors, and an ONNX file's names for open dimensions and
its metadata. The library has already accepted the file, so only a few tables are read here.
"""

import contextlib
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ferrule._errors import Error

Contents: TypeAlias = bytes | mmap.mmap


@contextlib.contextmanager
def contents_of(source: Path | bytes) -> Iterator[Contents]:
    try:
        if isinstance(source, bytes):
            yield source
            return
        with source.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            yield mapped
    except OSError as error:
        raise Error(str(error), "io") from error
    except (IndexError, struct.error) as error:
        raise Error("the model's description is damaged", "model") from error


def _text(stored: bytes) -> str:
    return stored.decode(errors="surrogateescape")


class Table:
    """A FlatBuffer's table. Fields are numbered as in the schema."""

    def __init__(self, contents: Contents, reference: int = 0) -> None:
        self._contents = contents
        self._start = self._follow(reference)
        self._fields = self._start - self._read("i", self._start)

    def _read(self, letter: str, place: int) -> int:
        return struct.unpack_from("<" + letter, self._contents, place)[0]

    def _follow(self, place: int) -> int:
        return place + self._read("I", place)

    def _find(self, field: int) -> int:
        """0 if the field is absent."""
        entry = 4 + 2 * field
        offset = (
            self._read("H", self._fields + entry) if entry < self._read("H", self._fields) else 0
        )
        return offset and self._start + offset

    def _items(self, field: int, width: int) -> range:
        if not (place := self._find(field)):
            return range(0)
        first = self._follow(place) + 4
        end = first + width * self._read("I", first - 4)
        if end > len(self._contents):
            raise IndexError(end)
        return range(first, end, width)

    def number(self, field: int, letter: str = "i") -> int:
        place = self._find(field)
        return place and self._read(letter, place)

    def array(self, field: int, dtype: DTypeLike) -> NDArray[Any]:
        items = self._items(field, np.dtype(dtype).itemsize)
        return np.frombuffer(self._contents[items.start : items.stop], dtype).copy()

    def text(self, field: int) -> str:
        return _text(self.array(field, np.uint8).tobytes())

    def child(self, field: int) -> "Table | None":
        place = self._find(field)
        return Table(self._contents, place) if place else None

    def children(self, field: int) -> list["Table"]:
        return [Table(self._contents, place) for place in self._items(field, 4)]


class Message:
    """A protobuf message. Of a field that should be single, the last one counts."""

    def __init__(self, contents: Contents, span: range | None = None) -> None:
        self._contents = contents
        self._numbers: dict[int, int] = {}
        self._spans: dict[int, list[range]] = {}
        place, end = (0, len(contents)) if span is None else (span.start, span.stop)
        while place < end:
            key, place = self._varint(place)
            field, kind = divmod(key, 8)
            if kind == 0:
                self._numbers[field], place = self._varint(place)
                continue
            size, place = self._varint(place) if kind == 2 else (4 if kind == 5 else 8, place)
            self._spans.setdefault(field, []).append(range(place, min(place + size, end)))
            place += size

    def _varint(self, place: int) -> tuple[int, int]:
        value = 0
        for index in range(10):
            byte = self._contents[place + index]
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value, place + index + 1
        raise IndexError(place)

    def number(self, field: int) -> int | None:
        value = self._numbers.get(field)
        return value - (1 << 64) if value and value >> 63 else value

    def text(self, field: int) -> str:
        span = self._spans.get(field, [range(0)])[-1]
        return _text(self._contents[span.start : span.stop])

    def child(self, field: int) -> "Message":
        return Message(self._contents, self._spans.get(field, [range(0)])[-1])

    def children(self, field: int) -> list["Message"]:
        return [Message(self._contents, span) for span in self._spans.get(field, [])]
