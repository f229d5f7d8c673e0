"""Times Ferrule beside other runtimes. Run `make bench`, or `python -m bench --help`."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("FERRULE_BUILD") or ROOT / "build")

# The package under test is the one just built; the inputs and oracles are the tests'.
sys.path[:0] = [str(BUILD / "python"), str(ROOT / "tests/python/support")]
sys.path.append(str(BUILD / "rivals"))
# NumPy's own idle threads would spin on the cores being measured.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
