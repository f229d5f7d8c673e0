"""Start-up, peak memory, growth with the input, and the library's size."""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import corpus
import ferrule
from bench import BUILD, ROOT
from bench.suite import Subject, subject_of
from bench.timing import time_in_turns
from tflite_oracle import with_builtins

MIB = 1 << 20


def _start_ferrule(subject: Subject, threads: int) -> object:
    net = ferrule.load(subject.path, threads=threads)
    return net, net.run(subject.inputs)


def _start_litert(subject: Subject, threads: int) -> object:
    interpreter = Interpreter(model_path=str(subject.path), num_threads=threads)
    interpreter.allocate_tensors()
    for tensor, value in zip(interpreter.get_input_details(), subject.inputs, strict=True):
        interpreter.set_tensor(tensor["index"], value)
    interpreter.invoke()
    return interpreter, [
        interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()
    ]


def _start_onnxruntime(subject: Subject, threads: int) -> object:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(subject.path, options, ["CPUExecutionProvider"])
    names = [tensor.name for tensor in session.get_inputs()]
    return session, session.run(None, dict(zip(names, subject.inputs, strict=True)))


def _ms_in_child(start: Callable[[], object]) -> float:
    """This process has imported every runtime and used none, so its child starts from cold."""
    context = multiprocessing.get_context("fork")
    elapsed = context.Value("d", 0)

    def timed() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        before = time.perf_counter()
        _alive = start()
        elapsed.value = time.perf_counter() - before
        os._exit(0)

    child = context.Process(target=timed)
    child.start()
    child.join()
    if child.exitcode:
        raise SystemExit(f"{start} failed")
    return 1e3 * float(elapsed.value)


def cold_ms(subject: Subject, threads: int, starts: int, folder: Path) -> list[float]:
    """Ferrule's and the peer's."""
    peer = partial(_start_onnxruntime, subject, threads)
    if subject.path.suffix == ".tflite":
        (folder / "peer.tflite").write_bytes(with_builtins(subject.path.read_bytes()))
        peer = partial(_start_litert, subject._replace(path=folder / "peer.tflite"), threads)
    both = partial(_start_ferrule, subject, threads), peer
    rounds = [[_ms_in_child(start) for start in both] for _ in range(starts)]
    return [median(times) for times in zip(*rounds, strict=True)]


def _command(subject: Subject, threads: int, folder: Path, *more: str) -> Any:
    arguments = [BUILD / "ferrule", "bench", subject.path, f"-t{threads}", "--json", "--runs=5"]
    for index, value in enumerate(subject.inputs):
        np.save(folder / f"{index}.npy", value)
        arguments += ["-i", folder / f"{index}.npy"]
    return json.loads(
        subprocess.run([*map(str, arguments), *more], capture_output=True, check=True).stdout
    )


def _warm_ms(run: Any) -> float:
    return float(run["load_ms"] + run["prepare_ms"] + run["first_run_ms"] - run["run_ms"]["median"])


def _extra_bytes(run: Any) -> int:
    planned = run["counters"]["weight_bytes"] + run["counters"]["arena_bytes"]
    return int(run["peak_resident_bytes"] - planned)


def _idle_bytes(threads: int) -> int:
    """What the command and its libraries take, with a model of next to nothing."""
    subject = Subject("digits", ROOT / "demo" / "digits.onnx", [])
    return _extra_bytes(_command(subject, threads, Path()))


def report_start(subjects: list[Subject], threads: int, starts: int) -> None:
    print(f"\n| {threads} thread{'s' * (threads > 1)} | cold, ms | the peer's | speed ", end="")
    print("| warm, ms | extra MiB | above idle |\n|---|--:|--:|--:|--:|--:|--:|")
    speeds, idle = [], _idle_bytes(threads)
    for subject in subjects:
        with tempfile.TemporaryDirectory() as name:
            ours, theirs = cold_ms(subject, threads, starts, Path(name))
            run = partial(_command, subject, threads, Path(name))
            plain = run()
            _filling, *warm = (run("-O", f"cache_dir={name}") for _ in range(starts + 1))
        over, extra = median(map(_warm_ms, warm)), max(map(_extra_bytes, [plain, *warm]))
        sizes = [extra, extra - idle]
        speeds.append(theirs / ours)
        cells = [f"{speeds[-1]:.1f}x", f"{over:.1f}", *(f"{x / MIB:.1f}" for x in sizes)]
        print(f"| {subject.name} | {ours:.1f} | {theirs:.1f} | {' | '.join(cells)} |", flush=True)
    print(f"| geometric mean | | | {geometric_mean(speeds):.1f}x | | | |")


def _more_pixels(subject: Subject) -> corpus.Array:
    """About ten times as many, in the same proportions, with sides that strides still divide."""
    image = subject.inputs[0]
    first = 2 if corpus.PICTURE_MODELS[subject.name].channels_first else 1
    pads = [(0, 0)] * image.ndim
    for axis in (first, first + 1):
        pads[axis] = (0, 32 * round(image.shape[axis] * (10**0.5 - 1) / 32))
    return np.pad(image, pads, "wrap")


def growth(subject: Subject, larger: corpus.Array, threads: int, seconds: float) -> float | None:
    """The cost of ten times the input, or None if the model's own layers fix its size."""
    net = ferrule.load(subject.path, threads=threads)
    shape = {f"shape.{net.inputs[0].name}": "x".join(map(str, larger.shape))}
    try:
        grown = ferrule.load(subject.path, threads=threads, options=shape)
        grown.run([larger])
    except ferrule.Error:
        return None
    calls = [partial(net.run, subject.inputs), partial(grown.run, [larger])]
    cost = median(b / a for a, b in zip(*time_in_turns(calls, seconds), strict=True))
    return cost * 10 * subject.inputs[0].size / larger.size


def report_growth(subjects: list[Subject], counts: list[int], seconds: float) -> None:
    titles = [f"{what}, {count}" for what in ("batch", "pixels") for count in counts]
    print(f"\n| ten times the input, threads | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")
    for subject in (each for each in subjects if each.name in corpus.PICTURE_MODELS):
        larger = np.repeat(subject.inputs[0], 10, axis=0), _more_pixels(subject)
        costs = [growth(subject, by, n, seconds) for by in larger for n in counts]
        cells = [f"{cost:.1f}x" if cost else "" for cost in costs]
        if any(costs):
            print(f"| {subject.name} | {' | '.join(cells)} |", flush=True)


def report_size() -> None:
    with tempfile.NamedTemporaryFile() as stripped:
        subprocess.run(["strip", BUILD / "libferrule.so", "-o", stripped.name], check=True)
        size = Path(stripped.name).stat().st_size
    dynamic = subprocess.check_output(["readelf", "-d", BUILD / "libferrule.so"], text=True)
    needs = sorted(re.findall(r"\(NEEDED\).*\[(.+)\]", dynamic))
    print(f"\nlibferrule.so, stripped, is {size / MIB:.2f} MiB, and needs {' and '.join(needs)}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.footprint", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", help="parts of models' file names (default: the whole corpus)")
    add("-t", "--threads", type=int, action="append", help="default: 1 and 2")
    add("--only", choices=["start", "growth", "size"])
    add("--starts", type=int, default=31, help="of each model in each way (default: 31)")
    add("-s", "--seconds", type=float, default=1, help="for each figure of growth (default: 1)")
    add("--corpus", type=Path, default=os.environ.get("FERRULE_CORPUS"))
    given = parser.parse_args()
    if not given.corpus and given.only != "size":
        parser.error("FERRULE_CORPUS or --corpus must name the corpus")
    names = [name for name in corpus.MODELS if any(x in name for x in given.models or [""])]
    subjects = [subject_of(name, given.corpus) for name in names if given.only != "size"]
    counts = given.threads or [1, 2]
    if given.only in (None, "start"):
        for count in counts:
            report_start(subjects, count, given.starts)
    if given.only in (None, "growth"):
        report_growth(subjects, counts, given.seconds)
    if given.only in (None, "size"):
        report_size()


if __name__ == "__main__":
    main()
