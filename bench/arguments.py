"""What the benchmarks' command lines share."""

import os
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterable
from pathlib import Path


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"'{text}' is not KEY=VALUE")
    return key, value


def _corpus(text: str) -> Path:
    if not text or not Path(text, "models").is_dir():
        raise ArgumentTypeError("it, or FERRULE_CORPUS, must name a folder with models/ in it")
    return Path(text)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-O", dest="options", type=_option, action="append", default=[], metavar="KEY=VALUE"
    )


def add_corpus(parser: ArgumentParser) -> None:
    default = os.environ.get("FERRULE_CORPUS", "")
    parser.add_argument("--corpus", type=_corpus, default=default, help="default: FERRULE_CORPUS")


def choose(parser: ArgumentParser, names: Iterable[str], parts: list[str]) -> list[str]:
    """The names that hold any of the parts, or all if there are none."""
    known = list(names)
    for part in parts:
        if not any(part in name for name in known):
            parser.error(f"none has '{part}' in its name: {', '.join(known)}")
    return [name for name in known if any(part in name for part in parts or [""])]
