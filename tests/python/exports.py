"""Published transformers, fetched and exported on first use, and inputs for them."""

import fcntl
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

_ROOT = Path(__file__).resolve().parents[2]
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ferrule")
_FOLDER = Path(os.environ.get("FERRULE_MODELS") or _CACHE / "models")
_VENV = Path(os.environ.get("FERRULE_EXPORT_VENV") or _CACHE / "export-venv")

# "The quick brown fox jumps over the"
PROMPT = [464, 2068, 7586, 21831, 18045, 625, 262]


def paths(names: Sequence[str]) -> list[Path]:
    """Of models that scripts/export_models.py knows. The first call installs PyTorch."""
    models = [_FOLDER / name / "model.onnx" for name in names]
    if not all(model.exists() for model in models):
        _FOLDER.mkdir(parents=True, exist_ok=True)
        scripts = _ROOT / "scripts"
        with (_FOLDER / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
            for command in (
                [scripts / "make-venv", _VENV, scripts / "requirements-export.txt"],
                [_VENV / "bin/python", scripts / "export_models.py", _FOLDER, *names],
            ):
                subprocess.run(list(map(str, command)), check=True, env=environment, stdout=2)
    return models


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
