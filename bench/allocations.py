"""Decodes through the C interface, with an allocator that counts its calls."""

import ctypes
from collections.abc import Mapping
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from bench import BUILD
from generation import token_feeds

_INT64 = 11
_Allocate = CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t)
_Release = CFUNCTYPE(None, c_void_p, c_void_p)


class _Allocator(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("user", c_void_p), ("get", _Allocate), ("put", _Release))


class Decoder:
    """For a model that takes `input_ids` and `attention_mask`. Use it in a `with` statement."""

    def __init__(self, path: Path, options: Mapping[str, object]) -> None:
        self._library, libc = ctypes.CDLL(str(BUILD / "libferrule.so")), ctypes.CDLL(None)
        self._library.frl_error_message.restype = c_char_p
        self._library.frl_runner_counter.restype = c_uint64
        libc.memalign.restype = c_void_p
        self._allocations = self._length = 0

        def allocate(_: int, size: int, alignment: int) -> int:
            self._allocations += 1
            return libc.memalign(c_size_t(alignment), c_size_t(size))

        release = _Release(lambda _, memory: libc.free(c_void_p(memory)))
        self._allocator = _Allocator(ctypes.sizeof(_Allocator), None, _Allocate(allocate), release)
        settings, model, self._network, self._runner = (c_void_p() for _ in range(4))
        self._call("options_create", byref(settings))
        self._library.frl_options_set_allocator(settings, byref(self._allocator))
        for key, value in options.items():
            self._call("options_set", settings, key.encode(), str(value).encode())
        self._call("model_open", bytes(path), settings, byref(model))
        self._call("network_create", model, settings, byref(self._network))
        self._call("runner_create", self._network, byref(self._runner))
        self._library.frl_model_free(model)
        self._library.frl_options_free(settings)

    def __enter__(self) -> "Decoder":
        return self

    def __exit__(self, *_: object) -> None:
        self._library.frl_runner_free(self._runner)
        self._library.frl_network_free(self._network)

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, f"frl_{name}")
        function.restype = c_void_p
        if error := function(*arguments):
            raise RuntimeError(self._library.frl_error_message(c_void_p(error)).decode())

    def step(self, tokens: list[int]) -> None:
        for name, values in token_feeds(["attention_mask"], tokens, self._length).items():
            index, dims = c_size_t(), np.array(values.shape, np.int64)
            self._call("network_find_input", self._network, name.encode(), byref(index))
            shape = c_int(dims.size), c_void_p(dims.ctypes.data)
            data = c_void_p(values.ctypes.data)
            self._call("runner_set_input", self._runner, index, _INT64, *shape, data)
        self._call("runner_run", self._runner)
        self._length += len(tokens)

    def counts(self) -> list[int]:
        """The plans, the packings and the allocations so far."""
        names = b"plans_built", b"weights_packed"
        counters = [self._library.frl_runner_counter(self._runner, name) for name in names]
        return [*counters, self._allocations]
