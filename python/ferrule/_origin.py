"""What a network was made from, so that another process can make it again."""

import os

from ferrule import _core
from ferrule._errors import Error


def _identity(path: bytes) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class Origin:
    def __init__(self, source: bytes, is_path: bool, options: dict[bytes, bytes]) -> None:
        self._source = source
        self._path = os.path.abspath(source) if is_path else None
        self._identity = _identity(source) if is_path else None
        self.options = options

    def open(self) -> _core.Network:
        return _core.Network(self._source, self._path is not None, self.options)

    def portable(self) -> tuple[bytes, bytes | None, dict[bytes, bytes]]:
        """The model's contents, its path if it has one, and the options."""
        if (path := self._path) is None:
            return self._source, None, self.options
        if not os.path.isfile(path) or _identity(path) != self._identity:
            raise Error(f"{os.fsdecode(path)} has gone or changed since it was loaded", "io")
        with open(path, "rb") as file:
            return file.read(), path, self.options
