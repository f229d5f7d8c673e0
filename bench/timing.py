"""Times several calls in short turns, so that a machine's changes of pace touch all alike."""

import gc
import time
from collections.abc import Callable, Sequence
from statistics import median

_TURN_SECONDS = 0.04
_FEWEST_ROUNDS = 5
_FEWEST_CALLS = 3


def settle() -> None:
    """Waits until this process is idle: a runtime's threads spin for a while after its last run."""
    pause = 0.005
    for _ in range(200):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return


def _call_for(call: Callable[[], object], seconds: float, fewest: int) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        times.append(end - start)
        if end >= deadline and len(times) >= fewest:
            return times


def _take_turn(call: Callable[[], object]) -> float:
    settle()
    _call_for(call, _TURN_SECONDS / 4, 1)  # wakes the threads and refills the caches
    return median(_call_for(call, _TURN_SECONDS, _FEWEST_CALLS))


def time_in_turns(calls: Sequence[Callable[[], object]], seconds: float) -> list[list[float]]:
    """For each call, its median seconds in each round. Each round starts with the next call."""
    turns: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    gc.disable()
    try:
        while (rounds := len(turns[0])) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
            for place in range(len(calls)):
                index = (rounds + place) % len(calls)
                turns[index].append(_take_turn(calls[index]))
    finally:
        gc.enable()
    return turns
