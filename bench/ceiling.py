"""The processor's peak rates of multiply-adds and of reading memory, which ceiling.c measures."""

import ctypes
import mmap
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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


@contextmanager
def reader(size: int, threads: int) -> Iterator[Callable[[], object]]:
    """A call that reads so many bytes from huge pages, with a share for each thread."""
    read = ctypes.CDLL(str(BUILD / "bench" / "libceiling.so")).read_flat_out
    read.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    share = size // threads // mmap.PAGESIZE * mmap.PAGESIZE
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory, ThreadPoolExecutor(threads) as pool:
        memory.madvise(mmap.MADV_HUGEPAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        ctypes.memset(start, 1, size)

        def read_all() -> None:
            others = [pool.submit(read, start + i * share, share) for i in range(1, threads)]
            read(start, share)
            for other in others:
                other.result()

        yield read_all
