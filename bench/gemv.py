"""One row through a fully connected layer of int8, hybrid or int4 weights, beside LiteRT.

Memory is what a fresh process has gained once the model is open and has run, in MiB. An error is
the relative distance from the product in float64, or for int8 the most steps from the exact result.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import interpreter as litert

import ferrule.litert
from bench.arguments import choose
from corpus import Array, relative_error
from tflite_builder import Model, Scale, Spec, options

_SIZES = [(256, 256), (640, 1000), (1024, 4096), (4096, 4096), (4096, 16384)]
CASES = {
    f"{kind} {depth}x{units}": (kind, depth, units)
    for kind in ("int8", "hybrid", "int4")
    for depth, units in _SIZES
}
_X, _Y = Scale(1 / 40, 3), Scale(1 / 30, -5)
_TURN_SECONDS = 0.01


def _write(path: Path, kind: str, depth: int, units: int) -> tuple[Array, Array]:
    """Returns an input, and the result in exact arithmetic."""
    rng, most = np.random.default_rng(depth + units), 7 if kind == "int4" else 127
    stored = rng.integers(-most, most + 1, (units, depth), np.int8)
    scales = (rng.uniform(1, 2, units) / most / depth**0.5).astype(np.float32)
    real = x = rng.standard_normal((1, depth), np.float32)
    model, result = Model(), Spec(np.int8, _Y) if kind == "int8" else Spec(np.float32)
    if kind == "int8":
        x = np.clip(np.rint(real / _X.scale) + _X.zero_point, -128, 127).astype(np.int8)
        real = (x - np.float64(_X.zero_point)) * _X.scale
    main = model.main
    operands = [
        main.input(x.dtype, x.shape, _X if kind == "int8" else None),
        main.constant(stored, Scale(scales, 0, 0), "INT4" if kind == "int4" else None),
        -1,
    ]
    y = main.op("FULLY_CONNECTED", operands, result, options("FullyConnected"))
    main.table.tensors[y].shape, main.table.tensors[y].hasRank = [1, units], True  # for XNNPACK
    main.output(y)
    path.write_bytes(model.build())
    exact = np.array([row @ real[0].astype(np.float64) for row in stored])[None] * scales
    if kind == "int8":
        exact = np.clip(np.rint(exact / _Y.scale) + _Y.zero_point, -128, 127)
    return x, exact


def _open(path: Path, x: Array, threads: int, ours: dict[str, str] | None) -> Any:
    """LiteRT, if there are no options. It has run once."""
    if ours is None:
        interpreter = litert.Interpreter(str(path), num_threads=threads)
    else:
        interpreter = ferrule.litert.Interpreter(str(path), num_threads=threads, options=ours)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter


def _resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def _gain(path: Path, x: Array, threads: int, ours: dict[str, str] | None) -> float:
    before = _resident_mib()
    interpreter = _open(path, x, threads, ours)
    interpreter.invoke()
    return _resident_mib() - before


def _error(interpreter: Any, exact: Array) -> float:
    y = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    return float(np.abs(y - exact).max() if y.dtype == np.int8 else relative_error(y, exact))


def _least_times(calls: list[Callable[[], object]], seconds: float) -> list[float]:
    """Of short turns, so that a machine's changes of pace touch both alike."""
    least, end = [np.inf] * len(calls), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for index, call in enumerate(calls):
            turn_end = time.perf_counter() + _TURN_SECONDS
            while (start := time.perf_counter()) < turn_end:
                call()
                least[index] = min(least[index], time.perf_counter() - start)
    return least


def _compare(name: str, path: Path, arguments: argparse.Namespace) -> bool:
    x, exact = _write(path, *CASES[name])
    ours = dict(option.split("=", 1) for option in arguments.option)
    sides = [(path, x, arguments.threads, options) for options in (ours, None)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        memory = [pool.apply(_gain, side) for side in sides]
    both = [_open(*side) for side in sides]
    errors = [_error(interpreter, exact) for interpreter in both]
    mine, theirs = _least_times([interpreter.invoke for interpreter in both], arguments.seconds)
    is_right = errors[0] <= (1 if x.dtype == np.int8 else max(errors[1] * 1.1, 1e-5))
    print(
        f"{name:<18}{mine * 1e6:>10.1f}{theirs * 1e6:>10.1f}{theirs / mine:>7.2f}x"
        f"{path.stat().st_size / mine / 1e9:>7.1f}{memory[0]:>8.1f}{memory[1]:>8.1f}"
        f"{errors[0]:>9.2g}{errors[1]:>9.2g}{'' if is_right else '  FAILED: less accurate'}",
        flush=True,
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gemv", description=__doc__)
    parser.add_argument("cases", nargs="*", help="parts of names (default: all)")
    parser.add_argument("-t", "--threads", type=int, default=1)
    parser.add_argument("-s", "--seconds", type=float, default=1, help="for each case")
    parser.add_argument(
        "-O", dest="option", action="append", default=[], help="Ferrule's KEY=VALUE"
    )
    arguments = parser.parse_args()
    names = choose(parser, CASES, arguments.cases)
    print(
        f"{'depth x units':<18}{'Ferrule us':>10}{'LiteRT':>10}{'speed':>8}{'GB/s':>7}"
        f"{'MiB':>8}{'LiteRT':>8}{'error':>9}{'LiteRT':>9}"
    )
    with tempfile.TemporaryDirectory() as folder:
        right = [_compare(name, Path(folder, f"{name}.tflite"), arguments) for name in names]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
