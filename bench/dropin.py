"""Times the replacements for the peers' C libraries: `python -m bench.dropin`.

`models` runs each model of the corpus through its peer's C API, beside Ferrule's own. `programs`
runs published speech programs on their own library and on Ferrule's. Everything has one
thread, and the times are processor time. A program's work leaves out its loading.
"""

import argparse
import ctypes
import os
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import corpus
import speech
from bench import BUILD
from bench.arguments import add_corpus, choose

_LEAST_CALL_SECONDS = 0.001  # so that Python's share of a call does not show


def _seconds_each(way: Any, runs: ctypes.c_void_p, times: int) -> float:
    way(runs, ctypes.c_size_t(1))  # refills the caches
    start = time.thread_time()
    way(runs, ctypes.c_size_t(times))
    return (time.thread_time() - start) / times


def time_model(library: ctypes.CDLL, path: Path, seconds: float) -> None:
    """The process ends if the two ways give different bits."""
    runs = ctypes.c_void_p(library.open_peer_runs(os.fsencode(path)))
    library.compare_peer_runs(runs)
    times = 1 + int(_LEAST_CALL_SECONDS / _seconds_each(library.run_own_api, runs, 1))
    own, peer = [], []
    deadline = time.thread_time() + seconds
    while time.thread_time() < deadline:
        own.append(_seconds_each(library.run_own_api, runs, times))
        peer.append(_seconds_each(library.run_peer_api, runs, times))
    library.close_peer_runs(runs)
    ratio = median(b / a for a, b in zip(own, peer, strict=True))
    own_ms, peer_ms = median(own) * 1e3, median(peer) * 1e3
    print(f"{path.name:34} {own_ms:10.4f} {peer_ms:14.4f} {ratio:6.3f}", flush=True)


def time_program(programs: speech.Programs, name: str, rounds: int) -> None:
    pairs = [(programs.run(name, False), programs.run(name, True)) for _ in range(rounds)]
    for theirs, ours in pairs:
        speech.assert_same_answers(name, ours.answers, theirs.answers)
    print(f"{name:18}", end="")
    for part in ("seconds", "working_seconds"):
        real, own = ([getattr(pair[side], part) for pair in pairs] for side in (0, 1))
        speed_up = median(a / b for a, b in zip(real, own, strict=True))
        print(f" {median(real) * 1e3:15.1f} {median(own) * 1e3:10.1f} {speed_up:8.2f}", end="")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.dropin", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="`models`, `programs`, or parts of their names (default: all)")
    add("-s", "--seconds", type=float, default=2, help="for each model (default: 2)")
    add("-r", "--rounds", type=int, default=5, help="for each program (default: 5)")
    add_corpus(parser)
    given = parser.parse_args()
    groups = {"models": corpus.MODELS, "programs": list(speech.LIBRARIES)}
    parts = [part for name in given.names for part in groups.get(name, [name])]
    names = choose(parser, [*corpus.MODELS, *speech.LIBRARIES], parts)

    if models := [name for name in names if name in corpus.MODELS]:
        os.environ["CMOCKA_TEST_ABORT"] = "1"  # or a failed check would not say why
        library = ctypes.CDLL(str(BUILD / "bench/libpeer_runs.so"))
        library.open_peer_runs.restype = ctypes.c_void_p
        print(f"{'model':34} own API ms  peer's API ms  ratio")
        for model in models:
            time_model(library, corpus.model_path(given.corpus, model), given.seconds)
    if chosen := [name for name in names if name in speech.LIBRARIES]:
        with tempfile.TemporaryDirectory() as folder:
            programs = speech.Programs(given.corpus, Path(folder))
            columns = (f" {part}: real ms Ferrule ms speed-up" for part in ("in all", "  work"))
            print(f"{'program':18}", *columns, sep="")
            for name in chosen:
                time_program(programs, name, given.rounds)


if __name__ == "__main__":
    main()
