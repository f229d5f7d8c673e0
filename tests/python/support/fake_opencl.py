"""The settings of tests/plugins/fake_opencl.c, a driver that computes nothing."""

import ctypes
from ctypes import c_bool, c_size_t, c_uint

from checkout import BUILD

PATH = BUILD / "tests/plugins/fake/opencl.so"


class Settings(ctypes.Structure):
    """The start of fake_driver."""

    _fields_ = (
        *((name, c_size_t) for name in ("failing_call", "memory_left", "largest_buffer")),
        *((name, c_bool) for name in ("refuses_to_build", "has_no_platforms", "shares_memory")),
        ("nvidia_version", c_uint),
    )


def settings():
    return Settings.in_dll(ctypes.CDLL(str(PATH)), "fake_opencl")
