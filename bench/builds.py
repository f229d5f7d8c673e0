"""Times other builds of the library beside this one, such as Clang's or a wheel's, on the corpus.

    python -m bench.builds build/clang/libferrule.so.0

Each build runs in a process of its own, on one thread. They take turns, and the figure is the ratio
of the least processor times. Outputs are checked against this build's.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import ferrule
from bench import BUILD
from bench.arguments import add_corpus, choose
from corpus import MODELS, inputs, model_path, relative_error

_TURNS = 5
_TURN_SECONDS = 0.03


@cache
def _loaded(corpus: Path, model: str) -> tuple[ferrule.Network, list[Any]]:
    return ferrule.load(model_path(corpus, model), threads=1), inputs(corpus, model)


def _turn(corpus: Path, model: str) -> tuple[float, list[Any]]:
    network, feeds = _loaded(corpus, model)
    network.reset()
    outputs = list(network.run(feeds).values())
    times: list[float] = []
    while sum(times) < _TURN_SECONDS:
        start = time.thread_time()
        network.run(feeds)
        times.append(time.thread_time() - start)
    return min(times), outputs


def _worker(library: Path) -> ProcessPoolExecutor:
    """The extension binds to the library that is preloaded."""
    os.environ["LD_PRELOAD"] = str(library.resolve(strict=True))
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    worker.submit(int).result()
    del os.environ["LD_PRELOAD"]
    return worker


def _ratios(workers: list[ProcessPoolExecutor], corpus: Path, model: str) -> list[float]:
    turns = [[w.submit(_turn, corpus, model).result() for w in workers] for _ in range(_TURNS)]
    (_, expected), *others = turns[0]
    for _, outputs in others:
        if (error := max(map(relative_error, outputs, expected))) > 1e-4:
            raise SystemExit(f"{model}: the builds' outputs differ by {error:.2g}")
    ours, *theirs = (min(seconds for seconds, _ in each) for each in zip(*turns, strict=True))
    return [seconds / ours for seconds in theirs]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.builds", description=__doc__.splitlines()[0])
    parser.add_argument("libraries", nargs="+", type=Path, help="each build's libferrule.so.0")
    parser.add_argument("-m", "--models", nargs="+", default=[], help="parts of their names")
    add_corpus(parser)
    arguments = parser.parse_args()
    workers = [_worker(path) for path in [BUILD / "libferrule.so.0", *arguments.libraries]]
    rows = []
    for model in choose(parser, MODELS, arguments.models):
        rows.append(_ratios(workers, arguments.corpus, model))
        print(f"{model:42}", *(f"{ratio:5.2f}" for ratio in rows[-1]), flush=True)
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print(f"{'geometric mean':42}", *(f"{mean:5.2f}" for mean in means))


if __name__ == "__main__":
    main()
