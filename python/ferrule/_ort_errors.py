"""The library's errors, as the classes that ONNX Runtime's callers catch."""

from ferrule._errors import CompatibleValueError, Error

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Error):
    """Any failure that has no class of its own."""


class InvalidArgument(CompatibleValueError):
    """A wrong input, name or argument."""


class NoSuchFile(Error):
    """The model cannot be opened."""


class InvalidProtobuf(Error):
    """The model is damaged, or contradicts itself."""


class NotImplemented(Error):
    """A valid model or setting that Ferrule cannot honour."""


# Ferrule does not tell these apart.
InvalidGraph = InvalidProtobuf
EPFail = RuntimeException = Fail

_CLASSES: dict[str, type[Error]] = {
    "argument": InvalidArgument,
    "input": InvalidArgument,
    "io": NoSuchFile,
    "model": InvalidProtobuf,
    "option": InvalidArgument,
    "unsupported": NotImplemented,
}


def failure(message: str, code: str = "argument") -> Error:
    return _CLASSES.get(code, Fail)(message, code)
