"""Runs the command line that was just built."""

import json
import subprocess
from typing import Any

from bench import BUILD


def report_of(*words: object) -> Any:
    command = [str(word) for word in (BUILD / "ferrule", *words, "--json")]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
