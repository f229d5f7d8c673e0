"""Models beside their own TOSA exports, both on the default backends with `rounding=fixed`.

Run `make bench-tosa`.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import ferrule
from bench.arguments import add_corpus
from bench.timing import time_in_turns
from corpus import inputs, model_path

_MODELS = ["mobilenet_v2_224_i8.tflite", "mobilenet_v2_224_u8.tflite", "kws_dscnn_i8.tflite"]


def _compare(corpus: Path, name: str, threads: int, seconds: float) -> bool:
    given = inputs(corpus, name)
    with tempfile.TemporaryDirectory() as folder:
        paths = [model_path(corpus, name), Path(folder, "model.tosa")]
        ferrule.export_tosa(paths[0], paths[1])
        networks = [ferrule.load(p, threads=threads, options={"rounding": "fixed"}) for p in paths]
    results = [network.run(given).values() for network in networks]
    same = all(np.array_equal(*pair) for pair in zip(*results, strict=True))
    original, exported = time_in_turns([partial(net.run, given) for net in networks], seconds)
    ratio = median(ours / theirs for ours, theirs in zip(exported, original, strict=True))
    print(
        f"{name:32} original {median(original) * 1e3:7.3f} ms  "
        f"exported {median(exported) * 1e3:7.3f} ms  ratio {ratio:.2f}  "
        f"{'same bits' if same else 'DIFFERENT RESULTS'}"
    )
    return same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=_MODELS, help="quantised ones of the corpus")
    parser.add_argument("-t", "--threads", type=int, default=1)
    parser.add_argument("-s", "--seconds", type=float, default=3)
    add_corpus(parser)
    given = parser.parse_args()
    same = [_compare(given.corpus, name, given.threads, given.seconds) for name in given.models]
    return 0 if all(same) else 1


if __name__ == "__main__":
    sys.exit(main())
