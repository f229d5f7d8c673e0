"""Where things are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("FERRULE_BUILD") or ROOT / "build").resolve()
DIGITS = ROOT / "demo/digits.onnx"
