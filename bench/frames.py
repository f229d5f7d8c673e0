"""A 1080p frame to a model's input on one thread, beside OpenCV's convert, resize and normalise.

Both write into arrays made beforehand. OpenCV converts the whole frame first, as is usual, or else
resizes NV12's planes first, which keeps only half the colours' resolution. Times are processor
time, in turns over several frames.
An error is the most steps, of 255 or of the int8 scale, from the same filter in float64, on noise.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import cv2
import numpy as np

import ferrule
from bench.arguments import add_options, choose
from corpus import Array
from pixel_formats import expected_rgb, passing_model, places, random_planes, stored

_WIDTH, _HEIGHT = 1920, 1080
_WHOLE = ferrule.Crop(_WIDTH / 2, _HEIGHT / 2, _WIDTH, _HEIGHT)
_TURNED = ferrule.Crop(900, 500, 600, 600, 0.4)
_CONVERSIONS = {"nv12": cv2.COLOR_YUV2RGB_NV12, "yuyv": cv2.COLOR_YUV2RGB_YUYV}
_FRAMES = 4

Way = Callable[[Array], object]


class Case(NamedTuple):
    form: str
    side: int
    dtype: str
    crop: ferrule.Crop = _WHOLE


CASES = {
    f"{form} {side} {dtype}{' turned' * (crop is _TURNED)}": Case(form, side, dtype, crop)
    for form, crop in [("nv12", _WHOLE), ("nv12", _TURNED), ("yuyv", _WHOLE), ("bgr", _WHOLE)]
    for side in (224, 640)
    for dtype in ("float32", "int8")
}


def _opencv_ways(case: Case) -> dict[str, Way]:
    size = (case.side, case.side)
    whole, small = np.empty((_HEIGHT, _WIDTH, 3), np.uint8), np.empty((*size, 3), np.uint8)
    luma, chroma = np.empty(size, np.uint8), np.empty((case.side // 2, case.side // 2, 2), np.uint8)
    result = np.empty(small.shape, case.dtype)
    rows, result_rows = small.reshape(case.side, -1), result.reshape(case.side, -1)
    x, y = (each - 0.5 for each in places(case.crop, *size))
    warp = np.array([[at[0, 1] - at[0, 0], at[1, 0] - at[0, 0], at[0, 0]] for at in (x, y)])
    gain, depth = (1 / 127.5, cv2.CV_32F) if case.dtype == "float32" else (128 / 127.5, cv2.CV_8S)

    def normalise() -> None:  # Python has no Mat::convertTo, and this is the same one pass
        cv2.addWeighted(rows, gain, rows, 0, -127.5 * gain, result_rows, depth)

    def usual(frame: Array) -> None:
        colours = (
            cv2.cvtColor(frame, _CONVERSIONS[case.form], whole) if case.form != "bgr" else frame
        )
        if case.crop is _TURNED:
            cv2.warpAffine(colours, warp, size, small, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        else:
            cv2.resize(colours, size, small)
        if case.form == "bgr":
            cv2.cvtColor(small, cv2.COLOR_BGR2RGB, small)
        normalise()

    def planes(frame: Array) -> None:
        cv2.resize(frame[:_HEIGHT], size, luma)
        cv2.resize(frame[_HEIGHT:].reshape(_HEIGHT // 2, -1, 2), chroma.shape[:2], chroma)
        cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2RGB_NV12, small)
        normalise()

    has_planes = case.form == "nv12" and case.crop is _WHOLE
    return {"usual": usual, "planes": planes} if has_planes else {"usual": usual}


def _time(ways: dict[str, Way], frames: list[Array], seconds: float) -> dict[str, float]:
    turns: dict[str, list[float]] = {name: [] for name in ways}
    deadline = time.process_time() + seconds
    for name in itertools.cycle(ways):
        start = time.process_time()
        for frame in frames * 2:
            ways[name](frame)
        turns[name].append((time.process_time() - start) / len(frames) / 2)
        if time.process_time() > deadline and min(map(len, turns.values())) >= 3:
            break
    return {name: 1e3 * median(times) for name, times in turns.items()}


def _measure(case: Case, seconds: float, options: dict[str, Any]) -> tuple[dict[str, float], float]:
    is_float = case.dtype == "float32"
    model = passing_model(
        (1, case.side, case.side, 3), np.dtype(case.dtype), None if is_float else 1 / 128
    )
    words = f"{case.form} {_WIDTH}x{_HEIGHT} mean=127.5 std=127.5"
    net = ferrule.load(model, threads=1, options={"frame": words, **options})
    net.set_crop(case.crop)
    planes = random_planes(np.random.default_rng(0), case.form, _WIDTH, _HEIGHT)
    shape: Any = net.inputs[0].shape
    frames = [stored(case.form, planes).reshape(shape) for _ in range(_FRAMES)]
    (result,) = net.run(frames[:1]).values()

    real = expected_rgb(case.form, planes, *places(case.crop, case.side, case.side)) / 127.5 - 1
    steps = (result - real) * 127.5 if is_float else result - np.clip(real * 128, -128, 127)
    ways: dict[str, Way] = {"ferrule": lambda frame: net.run([frame], out=[result])}
    return _time(ways | _opencv_ways(case), frames, seconds), np.abs(steps).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="parts of the cases' names")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each case")
    add_options(parser)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    print("| case | Ferrule ms | OpenCV ms | ratio | OpenCV by planes ms | ratio | error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in choose(parser, CASES, arguments.cases):
        times, error = _measure(CASES[name], arguments.seconds, dict(arguments.options))
        if error > 2:
            raise SystemExit(f"{name}: the result is {error:.2f} steps out")
        own = times["ferrule"]
        peers = [
            f"{times[way]:.2f} | {times[way] / own:.1f}" if way in times else " | "
            for way in ("usual", "planes")
        ]
        print(f"| {name} | {own:.2f} | {' | '.join(peers)} | {error:.2f} |", flush=True)


if __name__ == "__main__":
    main()
