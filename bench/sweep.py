"""Times Ferrule beside ONNX Runtime on many small graphs, to find where it is slow.

    make bench-sweep ARGS="--seed 3 --cpu-time conv/ softmax"

A ratio is ONNX Runtime's time over Ferrule's, so under 1 is slower. A case that Ferrule gets wrong
or refuses counts as 0.001x, and makes the exit status 1.
"""

import argparse
import base64
import functools
import statistics
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy import float16, float64

import ferrule
import ferrule.litert
import ferrule.onnxruntime
from bench.sweep_cases import CASES, build
from bench.sweep_graphs import Array, Feed

Run = Callable[[Feed], Sequence[Array]]

SLOW, CLIP, FAILED = 0.8, 3.0, 0.001
ROUNDS, BURST_SECONDS = 7, 0.01
TFLITE_RELU = (  # one ReLU of 1x8, deflated
    "eNqTYGBgCHHzMWZg4GMQYRBg4GHgAIqwAHkMQB4DgwwQvwFiZiBmBGKILAhC+CA1PHCdLEASImYDxA5A7IKkjoGBCy"
    "wPUscFNYsHKg/DDFj4TFBzQHbe+v//P0gKphckV2IIoWHuY2AQA7uHAc4HAXagKMR4FL0GqHoRfuJh4AYrh/hJGKJX"
    "GAD26wq1"
)


def session(module: Any, model: bytes, threads: int) -> Run:
    options = module.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # in the other's turn
    return functools.partial(module.InferenceSession(model, options).run, None)


def open_ferrule(name: str, model: bytes, threads: int) -> Run:
    if name == "call/onnxruntime":
        return session(ferrule.onnxruntime, model, threads)
    if name == "call/litert":
        content = zlib.decompress(base64.b64decode(TFLITE_RELU))
        interpreter = ferrule.litert.Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()

        def invoke(feed: Feed) -> list[Array]:
            interpreter.set_tensor(0, feed["x0"])
            interpreter.invoke()
            return [interpreter.get_tensor(1)]

        return invoke
    net = ferrule.load(model, threads=threads)
    return lambda feed: list(net.run(feed).values())


def fault(got: Array, want: Array, is_quantised: bool) -> str:
    """How a result differs, if it does. Floats are judged by their relative L2 distance."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    distance = got.astype(float64) - want
    if want.dtype.kind == "f":
        error = np.linalg.norm(distance) / (np.linalg.norm(want.astype(float64)) + 1e-30)
        limit = 2e-2 if is_quantised else 3e-3 if want.dtype == float16 else 1e-4
    else:
        error, limit = np.abs(distance).max(), int(is_quantised and want.itemsize == 1)
    return "" if error <= limit else f"off by {error:.2g}"


def slowest_step(model: bytes, feed: Feed, threads: int) -> str:
    times: Counter[str] = Counter()
    for step in ferrule.load(model, threads=threads).profile(feed, 3, ceilings=False).layers:
        kernel = step["kernel"] if step["backend"] != "ref" else step["op"]
        times[f"{step['backend']} {kernel}"] += step["time_ms"]
    return ", ".join(f"{k} {ms / times.total():.0%}" for k, ms in times.most_common(2))


def measure(name: str, seed: int, threads: int, clock: Callable[[], float]) -> tuple[float, str]:
    """The ratio, and what to say of it."""
    model, feeds = build(name, seed)

    def timed(run: Run, repeats: int = 1) -> tuple[float, Sequence[Array]]:
        start = clock()
        for feed in feeds * repeats:
            results = run(feed)
        return (clock() - start) / repeats / len(feeds), results

    theirs = session(ort, model, threads)
    wanted = theirs(feeds[-1])
    try:
        ours = open_ferrule(name, model, threads)
        first, results = timed(ours)
    except ferrule.Error as error:
        return FAILED, f"REFUSED: {' '.join(str(error).split())}"
    for got, want in zip(results, wanted, strict=True):
        if difference := fault(got, want, name.startswith("quant/")):
            return FAILED, f"WRONG: {difference}"

    samples: dict[Run, list[float]] = {theirs: [], ours: [] if first < 1 else [first]}
    for _ in range(ROUNDS if first < 0.1 else 3):
        for run in [theirs, ours] if first < 1 else [theirs]:
            once = timed(run)[0]  # which also warms the caches
            repeats = int(BURST_SECONDS / once / len(feeds))
            samples[run].append(timed(run, repeats)[0] if repeats else once)
    peer, own = (statistics.median(samples[run]) for run in (theirs, ours))
    why = slowest_step(model, feeds[-1], threads) if peer / own < SLOW and first < 1 else ""
    return peer / own, f"{peer * 1e3:9.4f} {own * 1e3:10.4f}  {why}".rstrip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("filters", nargs="*", help="only cases whose names hold one of these")
    parser.add_argument("--seed", type=int, default=0, help="varies the sizes and the values")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    args = parser.parse_args()
    names = [name for name in CASES if any(part in name for part in args.filters or [""])]
    if not names:
        parser.error("no case has such a name")
    clock = time.process_time if args.cpu_time else time.perf_counter

    print(f"{'case':34} {'ratio':>7} {'ORT ms':>9} {'Ferrule ms':>10}  slowest steps")
    ratios: dict[str, float] = {}
    for name in names:
        ratios[name], remark = measure(name, args.seed, args.threads, clock)
        print(f"{name:34} {ratios[name]:6.3f}x {remark}", flush=True)
    mean = statistics.geometric_mean(min(ratio, CLIP) for ratio in ratios.values())
    slow, worst = sum(ratio < SLOW for ratio in ratios.values()), min(names, key=ratios.__getitem__)
    print(
        f"geometric mean {mean:.3f}x, {slow} of {len(names)} under {SLOW}x, "
        f"worst {ratios[worst]:.3f}x ({worst})"
    )
    return int(FAILED in ratios.values())


if __name__ == "__main__":
    sys.exit(main())
