"""Python environments for what is too heavy for the tests' own, made on first use."""

import fcntl
import filecmp
import os
import shutil
import subprocess
import sys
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


def packages_of(name: str) -> Path:
    """A folder for PYTHONPATH that has just the packages of scripts/requirements-NAME.txt."""
    folder, listed = CACHE / f"{name}-packages", ROOT / f"scripts/requirements-{name}.txt"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}-packages.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / listed.name).exists() or not filecmp.cmp(listed, folder / listed.name):
            shutil.rmtree(folder, ignore_errors=True)
            command = ["-m", "pip", "install", "-q", "--no-deps", "--no-compile", "-r", str(listed)]
            subprocess.run([sys.executable, *command, "--target", folder], check=True, stdout=2)
            shutil.copy(listed, folder)
    return folder
