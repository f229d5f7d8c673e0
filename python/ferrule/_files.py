"""The programs and libraries that come with the package."""

from pathlib import Path

from ferrule._errors import Error


def bundled(name: str) -> Path:
    path = Path(__file__).parent / name
    if not path.exists():
        raise Error(f"this build of Ferrule was made without {name}", "io")
    return path


def delegate_path() -> str:
    """The LiteRT external delegate's shared object, for LiteRT's `load_delegate`."""
    return str(bundled("libferrule_delegate.so"))
