"""Python environments for what is too heavy for the tests' own, made on first use."""

import fcntl
import os
import subprocess
from pathlib import Path

from checkout import ROOT

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ferrule")


def without(*names: str) -> dict[str, str]:
    """This process's environment variables, less some."""
    return {key: value for key, value in os.environ.items() if key not in names}


def python_with(name: str, place: str | None = None) -> Path:
    """An interpreter that has the packages of scripts/requirements-NAME.txt."""
    venv, scripts = Path(place or CACHE / f"{name}-venv"), ROOT / "scripts"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}-venv.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [scripts / "make-venv", venv, scripts / f"requirements-{name}.txt"]
        subprocess.run(command, check=True, env=without("LD_PRELOAD", "PYTHONPATH"), stdout=2)
    return venv / "bin/python"
