"""The processor's highest rate of multiply-adds, which ceiling.c measures."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from bench import BUILD

_TRIES = 20
_CALLS = 10


@cache
def products_per_second(integer: bool, threads: int) -> float:
    """For float32, or for 8-bit integers with exact sums."""
    multiply = ctypes.CDLL(str(BUILD / "bench" / "libceiling.so")).multiply_flat_out
    multiply.argtypes, multiply.restype = [ctypes.c_bool], ctypes.c_double

    def work(_: int) -> float:
        return sum(multiply(integer) for _ in range(_CALLS))

    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            start = time.perf_counter()
            products = sum(pool.map(work, range(threads)))
            rates.append(products / (time.perf_counter() - start))
    return max(rates)
