"""The library's errors and messages, as exceptions and log records."""

import logging
import signal
import threading

_CODES = {
    1: "argument",
    2: "option",
    3: "io",
    4: "model",
    5: "unsupported",
    6: "input",
    7: "memory",
    8: "limit",
    9: "backend",
    10: "cancelled",
}
_LEVELS = {0: logging.DEBUG, 1: logging.INFO}
_logger = logging.getLogger("ferrule")


class Error(Exception):
    """Every refusal and failure of the library. `code` tells its kind, such as "unsupported"."""

    __module__ = "ferrule"

    def __init__(self, message: str, code: str = "argument") -> None:
        super().__init__(message)
        self.code = code


class CompatibleValueError(Error, ValueError):
    """What LiteRT's and ONNX Runtime's callers catch for a wrong model, input or argument."""


class CompatibleRuntimeError(Error, RuntimeError):
    """What LiteRT's callers catch for a failure to allocate or run."""


def from_library(message: bytes, code: int) -> Error:
    return Error(message.decode(errors="backslashreplace"), _CODES.get(code, "unknown"))


def log(severity: int, message: bytes) -> None:
    level = _LEVELS.get(severity, logging.WARNING)
    _logger.log(level, "%s", message.decode(errors="backslashreplace"))


def ctrl_c_raises() -> bool:
    """Whether it would raise here. A program that handles SIGINT itself may want work to go on."""
    return (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
