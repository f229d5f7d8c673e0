"""Times Ferrule beside ONNX Runtime and LiteRT on many small graphs, to find where it is slow.

    make bench-sweep ARGS="--seed 3 4 5 --threads 1 2"
    make bench-sweep ARGS="--half tflite --cpu-time int16/ softmax"

A ratio is the peer's time over Ferrule's, so under 1 is slower, and the means count none above 3.
A case that Ferrule gets wrong or refuses counts as 0.001x, and makes the exit status 1.
"""

import argparse
import functools
import itertools
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort
from ai_edge_litert import interpreter as litert
from numpy import float16, float64

import ferrule
import ferrule.litert
import ferrule.onnxruntime
from bench import sweep_cases, sweep_tflite
from bench.sweep_graphs import Array, Feed

Run = Callable[[Feed], Sequence[Array]]
Options = dict[str, Any]

SLOW, CLIP, FAILED = 0.8, 3.0, 0.001
ROUNDS, BURST_SECONDS = 7, 0.004


class Side(NamedTuple):
    """One runtime with a model open."""

    results: Run
    timed: Callable[[Feed], object]


class Limits(NamedTuple):
    """How far results may be from the peer's: floats by relative L2 distance, integers in steps."""

    floats: float = 1e-4
    steps: int = 0


def session(module: Any, model: bytes, threads: int, **extra: Any) -> Side:
    options = module.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # in the other's turn
    run = functools.partial(module.InferenceSession(model, options, **extra).run, None)
    return Side(run, run)


def open_onnx(name: str, model: bytes, threads: int, options: Options | None) -> Side:
    """The peer, if there are no options."""
    if options is None:
        return session(ort, model, threads)
    if name == "call/onnxruntime":
        return session(ferrule.onnxruntime, model, threads, options=options)
    net = ferrule.load(model, threads=threads, options=options)
    return Side(lambda feed: list(net.run(feed).values()), net.run)


def open_tflite(name: str, model: bytes, threads: int, options: Options | None) -> Side:
    """Only `invoke` is timed, but for the cases that are there to time the other calls."""
    if options is None:
        interpreter = litert.Interpreter(model_content=model, num_threads=threads)
    else:
        interpreter = ferrule.litert.Interpreter(None, model, num_threads=threads, options=options)
    interpreter.allocate_tensors()
    inputs = [details["index"] for details in interpreter.get_input_details()]
    outputs = [details["index"] for details in interpreter.get_output_details()]

    def results(feed: Feed) -> list[Array]:
        for index, array in zip(inputs, feed.values(), strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    if name.endswith("call_signature"):
        signature = interpreter.get_signature_runner()
        return Side(lambda feed: list(signature(**feed).values()), lambda feed: signature(**feed))
    return Side(
        results, results if name.endswith("call_tensors") else lambda _: interpreter.invoke()
    )


def onnx_limits(name: str, want: Array) -> Limits:
    if name.startswith("quant/"):
        return Limits(2e-2, int(want.itemsize == 1))
    return Limits(3e-3) if want.dtype == float16 else Limits()


def tflite_limits(name: str, want: Array) -> Limits:
    """LiteRT rounds a hybrid operator's inputs to 8 bits, and the positions of a resize to 10."""
    if name.startswith("hybrid/"):
        return Limits(3e-2)
    if want.dtype.kind == "b" or want.itemsize > 2:
        return Limits()
    return Limits(steps=2 if name.endswith("layer_norm") else 1)


class Half(NamedTuple):
    peer: str
    names: Collection[str]
    build: Callable[[str, int], tuple[bytes, list[Feed]]]
    open: Callable[[str, bytes, int, Options | None], Side]
    limits: Callable[[str, Array], Limits]


HALVES = {
    "onnx": Half("ORT", sweep_cases.CASES, sweep_cases.build, open_onnx, onnx_limits),
    "tflite": Half("LiteRT", sweep_tflite.CASES, sweep_tflite.build, open_tflite, tflite_limits),
}


def fault(got: Array, want: Array, limits: Limits) -> str:
    """How a result differs, if it does."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    distance = got.astype(float64) - want
    if want.dtype.kind == "f":
        size = np.sqrt(np.square(want, dtype=float64).sum())
        error, limit = np.sqrt(np.square(distance).sum()) / (size + 1e-30), limits.floats
    else:
        error, limit = np.abs(distance).max(), limits.steps
    return "" if error <= limit else f"off by {error:.2g}"


def slowest_steps(model: bytes, feed: Feed, threads: int, options: Options, is_slow: bool) -> str:
    """Of a case that is slow, or that has a step on `ref`."""
    net = ferrule.load(model, threads=threads, options=options)
    times: Counter[str] = Counter()
    for step in net.profile(list(feed.values()), 3 if is_slow else 1, ceilings=False).layers:
        kernel = step["kernel"] if step["backend"] != "ref" else step["op"]
        times[f"{step['backend']} {kernel}"] += step["time_ms"]
    if not is_slow and not any(kernel.startswith("ref ") for kernel in times):
        return ""
    return ", ".join(f"{k} {ms / times.total():.0%}" for k, ms in times.most_common(3))


def measure(half: Half, name: str, seed: int, threads: int, args: Any) -> tuple[float, str]:
    """The ratio, and what to say of it."""
    model, feeds = half.build(name, seed)
    options = dict(option.split("=", 1) for option in args.option)
    clock = time.process_time if args.cpu_time else time.perf_counter

    def timed(side: Side, repeats: int = 1) -> float:
        run, start = side.timed, clock()
        for feed in feeds * repeats:
            run(feed)
        return (clock() - start) / repeats / len(feeds)

    theirs = half.open(name, model, threads, None)
    wanted = theirs.results(feeds[-1])
    try:
        ours = half.open(name, model, threads, options)
        results = ours.results(feeds[-1])
    except ferrule.Error as error:
        return FAILED, f"REFUSED: {' '.join(str(error).split())}"
    for got, want in zip(results, wanted, strict=True):
        if difference := fault(got, want, half.limits(name, want)):
            return FAILED, f"WRONG: {difference}"

    samples: dict[Side, list[float]] = {theirs: [], ours: []}
    for _ in range(ROUNDS):
        for side, times in samples.items():
            if sum(times) * len(feeds) < 0.05 or not times:
                once = timed(side)  # which also warms the caches
                repeats = int(BURST_SECONDS / once / len(feeds))
                times.append(timed(side, repeats) if repeats else once)
    peer, own = map(statistics.median, samples.values())
    why = slowest_steps(model, feeds[-1], threads, options, peer / own < SLOW) if own < 1 else ""
    return peer / own, f"{peer * 1e3:9.4f} {own * 1e3:10.4f}  {why}".rstrip()


def summary(ratios: dict[str, float]) -> str:
    mean = statistics.geometric_mean(min(ratio, CLIP) for ratio in ratios.values())
    slow, worst = sum(x < SLOW for x in ratios.values()), min(ratios, key=ratios.__getitem__)
    return (
        f"geometric mean {mean:.3f}x, {slow} of {len(ratios)} under {SLOW}x, "
        f"worst {ratios[worst]:.3f}x ({worst})"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("filters", nargs="*", help="only cases whose names hold one of these")
    parser.add_argument("--half", choices=HALVES, help="only the cases of one format")
    parser.add_argument("--seed", type=int, nargs="+", default=[0], help="varies sizes and values")
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument(
        "-O", dest="option", action="append", default=[], help="Ferrule's KEY=VALUE"
    )
    args = parser.parse_args()

    summaries, has_failed = [], False
    halves = [args.half] if args.half else HALVES
    for key, seed, threads in itertools.product(halves, args.seed, args.threads):
        half, ratios = HALVES[key], {}
        names = [name for name in half.names if any(part in name for part in args.filters or [""])]
        if not names:
            continue
        title = f"{key}, seed {seed}, threads {threads}"
        print(f"{title:34} {'ratio':>7} {half.peer:>6} ms {'Ferrule ms':>10}  slowest steps")
        for name in names:
            ratios[name], remark = measure(half, name, seed, threads, args)
            print(f"{name:34} {ratios[name]:6.3f}x {remark}", flush=True)
        summaries.append(f"{title}: {summary(ratios)}")
        has_failed |= FAILED in ratios.values()
    if not summaries:
        parser.error("no case has such a name")
    print(*summaries, sep="\n")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
