"""Runs the fuzzers, and prints the executions and the edges covered by each.

What they find is left in the build's `findings`, and what they learn in its `learnt`.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple


class Target(NamedTuple):
    program: str
    minutes: float
    longest: int


TARGETS = {
    "tflite": Target("model", 20, 8192),
    "onnx": Target("model", 20, 8192),
    "tosa": Target("model", 20, 8192),
    "armnn": Target("model", 20, 8192),
    "saved": Target("model", 20, 8192),
    "cache": Target("cache", 5, 64),
    "npy": Target("npy", 5, 1024),
    "wav": Target("wav", 5, 1024),
    "text": Target("text", 5, 1024),
}
QUICK_SEEDS, QUICK_RUNS = 300, 2000


def sample(seeds: Path, folder: Path) -> Path:
    found = sorted(seeds.glob("*"))
    for path in random.Random(0).sample(found, min(QUICK_SEEDS, len(found))):
        shutil.copy(path, folder)
    return folder


def fuzz(name: str, arguments: argparse.Namespace) -> bool:
    target, build, seeds = TARGETS[name], arguments.build, arguments.seeds / name
    if name != "cache" and not seeds.is_dir():
        print(f"{name:8}has no seeds in {seeds}")
        return False
    learnt, findings = build / "learnt" / name, build / "findings"
    for folder in learnt, findings, seeds:
        folder.mkdir(parents=True, exist_ok=True)
    command = [build / f"tests/fuzz/fuzz_{target.program}", f"-artifact_prefix={findings}/{name}-"]
    command += [f"-max_len={target.longest}", "-timeout=60", "-print_final_stats=1"]
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.quick:
            command += ["-seed=1", f"-runs={QUICK_RUNS}", sample(seeds, Path(scratch))]
        else:
            seconds = round(60 * (arguments.minutes or target.minutes))
            command += [f"-max_total_time={seconds}", learnt, seeds]
        done = subprocess.run(command, cwd=scratch, capture_output=True, errors="replace")
    if done.returncode:
        report = re.split(r"^#\d+\t.*\n", done.stderr, flags=re.MULTILINE)[-1]
        print(f"{name:8}found something:\n{report}", flush=True)
        return False
    runs, edges = re.findall(r"#(\d+)\s+DONE +cov: (\d+)", done.stderr)[-1]
    print(f"{name:8}{int(runs):>12,} executions{int(edges):>8,} edges, no finding", flush=True)
    return True


def absolute(text: str) -> Path:
    return Path(text).resolve()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}")
    parser.add_argument("--build", type=absolute, default="build/fuzz")
    parser.add_argument("--seeds", type=absolute, default="build/seeds")
    parser.add_argument("--minutes", type=float, help="for each; 20 for a model, 5 for others")
    parser.add_argument("--quick", action="store_true", help="a short run from a fixed seed")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(lambda name: fuzz(name, arguments), arguments.names or TARGETS))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
