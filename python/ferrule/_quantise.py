"""Quantising and evaluating, through the command that comes with the package."""

import json
import logging
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ferrule._errors import Error
from ferrule._files import bundled

File = str | PathLike[str]
Sample = ArrayLike | Mapping[str, ArrayLike]
Samples = File | Mapping[str, File] | Iterable[Sample]

_USAGE_STATUS = 2
_logger = logging.getLogger("ferrule")


def _input_flags(inputs: Samples, scratch: Path) -> list[str]:
    if isinstance(inputs, str | PathLike):
        return [f"--input={fspath(inputs)}"]
    if isinstance(inputs, Mapping):
        if not all(isinstance(folder, str | PathLike) for folder in inputs.values()):
            raise Error("a dict of inputs names folders; for arrays, give a dict for each run")
        return [f"--input={name}={fspath(folder)}" for name, folder in inputs.items()]
    folders: dict[str, Path] = {}
    for index, sample in enumerate(inputs):
        for name, value in (sample if isinstance(sample, Mapping) else {"": sample}).items():
            if isinstance(value, str | PathLike):
                raise Error(f"run {index} is given a path; give arrays, or one folder of files")
            folder = folders.setdefault(name, scratch / str(len(folders)))
            folder.mkdir(exist_ok=True)
            np.save(folder / f"{index}.npy", np.asarray(value))
    if not folders:
        raise Error("there are no inputs", "input")
    return [f"--input={name}{'=' if name else ''}{folder}" for name, folder in folders.items()]


def _flags(name: str, value: object) -> list[str]:
    if value is None or isinstance(value, bool):
        return [f"--{name}"] if value else []
    if isinstance(value, Mapping):
        between = "x" if name == "shapes" else ","
        return [f"--{name[:-1]}={key}={_text(each, between)}" for key, each in value.items()]
    return [f"--{name}={_text(value, ',')}"]


def _text(value: object, between: str) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return between.join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value)


def _call(
    command: str, model: File, inputs: Samples | None, settings: Mapping[str, object]
) -> dict[str, Any]:
    """The command's notes are logged as they come, and the last one is its error."""
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "report").open("w+") as report:
        words = [] if inputs is None else _input_flags(inputs, Path(scratch))
        words += [flag for name, value in settings.items() for flag in _flags(name, value)]
        with subprocess.Popen(
            [bundled("ferrule"), command, "--json", *words, "--", model],
            stdout=report,
            stderr=subprocess.PIPE,
            errors="backslashreplace",
        ) as process:
            said = ""
            for line in process.stderr or ():
                said = (
                    line.removeprefix("ferrule: ") if line.startswith("ferrule: ") else said + line
                )
                _logger.info("%s", line.removeprefix("ferrule: ").rstrip())
        if process.returncode:
            said = re.sub(re.escape(scratch) + r"/\d+/(\d+)\.npy", r"run \1", said.rstrip())
            raise Error(said, "option" if process.returncode == _USAGE_STATUS else "input")
        report.seek(0)
        result: dict[str, Any] = json.load(report)
        return result


def quantise(
    model: File,
    output: File,
    inputs: Samples | None = None,
    *,
    budget: float | None = None,
    ports: str | None = None,
    weights: str | None = None,
    block: int | None = None,
    **flags: object,
) -> dict[str, Any]:
    """Writes an int8 copy of a float model, or with `weights` narrows those alone.

    `inputs` is a folder, a folder for each input's name, or any number of runs' inputs: each an
    array, or {name: array}. Other keywords are the command's flags, such as `mean`, `std`,
    `threads`, `shapes={name: shape}` and `options={key: value}`. Returns its report.
    """
    own = {"output": output, "budget": budget, "ports": ports, "weights": weights, "block": block}
    return _call("quantise", model, inputs, own | flags)


def evaluate(
    model: File,
    inputs: Samples,
    *,
    truth: File | Sequence[int | str] | None = None,
    against: File | None = None,
    **flags: object,
) -> dict[str, Any]:
    """Measures top-1 and top-5 accuracy, or the agreement with another model.

    `truth` is a file, or each input's class. The rest is as for `quantise`.
    """
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as listed:
        if not (truth is None or isinstance(truth, str | PathLike)):
            print(*truth, sep="\n", file=listed, flush=True)
            truth = listed.name
        return _call("evaluate", model, inputs, {"truth": truth, "against": against} | flags)
