"""Times Ferrule beside LiteRT and ONNX Runtime. Run `make bench`, or `python -m bench --help`."""

import os
import sys
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]
_BUILD = Path(os.environ.get("FERRULE_BUILD") or _ROOT / "build")

# The package under test is the one just built; the inputs and oracles are the tests'.
sys.path[:0] = [str(_BUILD / "python"), str(_ROOT / "tests" / "python")]
# NumPy's own idle threads would spin on the cores being measured.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
