"""Published transformers, fetched and exported on first use, and inputs for them."""

import fcntl
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from checkout import ROOT
from environments import CACHE, python_with, without

Feeds = dict[str, NDArray[Any]]

_SCRIPTS = ROOT / "scripts"
_FOLDER = Path(os.environ.get("FERRULE_MODELS") or CACHE / "models")

# "Once upon a time, there was a"
PROMPT = [7454, 2402, 257, 640, 11, 612, 373, 257]


def _make(files: Sequence[Path], needs: str, *command: str | Path, venv: str | None = None) -> None:
    """Unless the files are there, runs a script in an environment of its own."""
    if all(file.exists() for file in files):
        return
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with (_FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all(file.exists() for file in files):
            python = python_with(needs, venv)
            subprocess.run([python, *command], check=True, env=without("LD_PRELOAD"), stdout=2)


def paths(names: Sequence[str]) -> list[Path]:
    """Of models that scripts/export_models.py knows. The first call installs PyTorch."""
    models = [_FOLDER / name / "model.onnx" for name in names]
    for needs, venv in [("builder", None), ("export", os.environ.get("FERRULE_EXPORT_VENV"))]:
        chosen = [name for name in names if name.endswith("_int4") == (needs == "builder")]
        folders = [_FOLDER / name for name in chosen]
        _make(folders, needs, _SCRIPTS / "export_models.py", _FOLDER, *chosen, venv=venv)
    return models


def architectures(names: Sequence[str]) -> list[Path]:
    """Of models that scripts/export_architectures.py knows."""
    script = _SCRIPTS / "export_architectures.py"
    folders = [_FOLDER / name for name in names]
    _make(folders, "export", script, _FOLDER, *names, venv=os.environ.get("FERRULE_EXPORT_VENV"))
    return [folder / "model.onnx" for folder in folders]


def litert_torch(name: str) -> Path:
    """Of a model that scripts/export_litert_torch.py knows."""
    model = _FOLDER / f"{name}.tflite"
    _make([model], "litert-torch", _SCRIPTS / "export_litert_torch.py", _FOLDER, name)
    return model


def signature_feeds(ports: dict[str, Any]) -> Feeds:
    """Seeded values for LiteRT's details of a signature's inputs. Positions start at 100."""
    random, feeds = np.random.default_rng(0), {}
    for name, port in ports.items():
        shape, dtype = port["shape"], port["dtype"]
        values = (
            random.normal(size=shape) if dtype == np.float32 else random.integers(8, size=shape)
        )
        feeds[name] = (np.arange(shape[0]) + 100 if name == "input_pos" else values).astype(dtype)
    return feeds


def onnx_cases(after: int) -> Path:
    """A folder of the newest onnx package's node cases for the opsets after that one."""
    folder = _FOLDER / f"onnx_cases_after_{after}"
    command = _SCRIPTS / "export_onnx_cases.py", folder, str(after)
    _make([folder], "newest-onnx", *command)
    return folder


def path(name: str) -> Path:
    return paths([name])[0]


def sentences(lengths: Sequence[int], vocabulary: int = 30522) -> Feeds:
    """A batch of seeded tokens for a BERT, padded to the longest."""
    shape = (len(lengths), max(lengths))
    return {
        "input_ids": np.random.default_rng(shape).integers(1, vocabulary, shape),
        "attention_mask": (np.arange(shape[1]) < np.array(lengths)[:, None]).astype(np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }


def pictures(batch: int) -> Feeds:
    return {"pixel_values": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), "f")}


def spectrograms(batch: int) -> Feeds:
    return {"input_features": np.random.default_rng(0).standard_normal((batch, 80, 3000), "f")}


def many_shapes() -> NDArray[np.int64]:
    """A thousand different pairs of a batch and a length, in a seeded order."""
    pairs = [(batch, length) for batch in range(1, 200) for length in range(1, 200)]
    return np.random.default_rng(0).permutation(sorted(pairs, key=np.prod)[:1000])


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def generate(run: Callable[[Feeds], Sequence[NDArray[Any]]], count: int) -> Iterator[int]:
    """distilgpt2's greedy tokens after PROMPT. `run` gives the outputs in the model's order."""
    names = [f"past_key_values.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    cache: Sequence[NDArray[Any]] = [np.zeros((1, 12, 0, 64), np.float32)] * len(names)
    tokens = PROMPT
    for _ in range(count):
        past = cache[0].shape[2]
        logits, *cache = run(
            {
                "input_ids": np.array([tokens]),
                "attention_mask": np.ones((1, past + len(tokens)), np.int64),
                "position_ids": np.arange(past, past + len(tokens))[None],
                **dict(zip(names, cache, strict=True)),
            }
        )
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]
