"""Times several calls in short turns, so that a machine's changes of pace touch all alike."""

import gc
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple


class Pace(NamedTuple):
    turn_seconds: float
    fewest_rounds: int
    fewest_calls: int
    clock: Callable[[], float] = time.perf_counter


USUAL = Pace(0.04, 5, 3)
QUICK = Pace(0.02, 3, 2)


def settle() -> None:
    """Waits until this process is idle: a runtime's threads spin for a while after its last run."""
    pause = 0.005
    for _ in range(200):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return


def _call_for(
    call: Callable[[], object], seconds: float, fewest: int, clock: Callable[[], float]
) -> list[float]:
    times: list[float] = []
    deadline = clock() + seconds
    while True:
        start = clock()
        call()
        end = clock()
        times.append(end - start)
        if end >= deadline and len(times) >= fewest:
            return times


def _take_turn(call: Callable[[], object], pace: Pace) -> float:
    settle()
    _call_for(
        call, pace.turn_seconds / 4, 1, pace.clock
    )  # wakes the threads and refills the caches
    return median(_call_for(call, pace.turn_seconds, pace.fewest_calls, pace.clock))


def time_in_turns(
    calls: Sequence[Callable[[], object]], seconds: float, pace: Pace = USUAL
) -> list[list[float]]:
    """For each call, its median seconds in each round. Each round starts with the next call."""
    turns: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    gc.disable()
    try:
        while (rounds := len(turns[0])) < pace.fewest_rounds or time.perf_counter() < deadline:
            for place in range(len(calls)):
                index = (rounds + place) % len(calls)
                turns[index].append(_take_turn(calls[index], pace))
    finally:
        gc.enable()
    return turns
