"""A program that has an OpenCL context, queue and buffers of its own, and lends them to Ferrule."""

import ctypes
from ctypes import byref, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p

import numpy as np

from graphs import TYPES, check, library

GPU, ANY_DEVICE = 4, 0xFFFFFFFF


class Source(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("type", ctypes.c_char_p),
        ("pointer", c_void_p),
        ("fd", c_int),
        ("offset", c_size_t),
        ("bytes", c_size_t),
    )


class Device:
    """The first GPU of any platform, or else the first device."""

    def __init__(self, queue_properties=0):
        self.cl = ctypes.CDLL("libOpenCL.so.1")
        platforms, count, device = (c_void_p * 16)(), c_uint(), c_void_p()
        assert self.cl.clGetPlatformIDs(16, platforms, byref(count)) == 0
        assert any(
            self.cl.clGetDeviceIDs(c_void_p(platform), c_uint64(kind), 1, byref(device), None) == 0
            for kind in (GPU, ANY_DEVICE)
            for platform in platforms[: count.value]
        )
        self.context = self.create("Context", None, 1, byref(device), None, None)
        self.queue = self.create("CommandQueue", self.context, device, c_uint64(queue_properties))

    def create(self, kind, *arguments):
        function, status = getattr(self.cl, f"clCreate{kind}"), c_int()
        function.restype = c_void_p
        made = c_void_p(function(*arguments, byref(status)))
        assert status.value == 0, f"clCreate{kind} gave {status.value}"
        return made

    def transfer(self, function, memory, array):
        place = c_size_t(0), c_size_t(array.nbytes), c_void_p(array.ctypes.data)
        assert function(self.queue, memory, 1, *place, 0, None, None) == 0

    def upload(self, array):
        memory = self.create("Buffer", self.context, c_uint64(0), c_size_t(array.nbytes), None)
        self.transfer(self.cl.clEnqueueWriteBuffer, memory, array)
        return memory

    def download(self, memory, like):
        array = np.empty_like(like)
        self.transfer(self.cl.clEnqueueReadBuffer, memory, array)
        return array


class Network:
    """A model of one output, on the opencl backend alone."""

    def __init__(self, path, handles, options):
        self.frl = frl = library()
        settings, model, self.network, self.runner = (c_void_p() for _ in range(4))
        self.buffers = []
        check(frl.frl_options_create(byref(settings)))
        try:
            for key, value in {"backends": "opencl", **options}.items():
                check(frl.frl_options_set(settings, key.encode(), str(value).encode()))
            for key, handle in handles.items():
                check(frl.frl_options_set_handle(settings, f"opencl.{key}".encode(), handle))
            check(frl.frl_model_open(bytes(path), settings, byref(model)))
            check(frl.frl_network_create(model, settings, byref(self.network)))
            check(frl.frl_runner_create(self.network, byref(self.runner)))
        finally:
            frl.frl_model_free(model)
            frl.frl_options_free(settings)
        self.device = frl.frl_network_backend_device(self.network, 0).decode()

    def wrap(self, memory, size, offset):
        """`memory` is a cl_mem, an array or a descriptor."""
        place = b"cl_mem", memory, -1
        if isinstance(memory, np.ndarray):
            place = b"host", memory.ctypes.data, -1
        elif isinstance(memory, int):
            place = b"fd", None, memory
        source, buffer = Source(ctypes.sizeof(Source), *place, offset, size), c_void_p()
        check(self.frl.frl_buffer_import(self.network, None, byref(source), byref(buffer)))
        self.buffers.append(buffer)
        return buffer

    def bind_input(self, memory, like, offset=0, index=0):
        shape = TYPES[like.dtype], like.ndim, (c_int64 * like.ndim)(*like.shape)
        buffer = self.wrap(memory, like.nbytes, offset)
        check(self.frl.frl_runner_bind_input_buffer(self.runner, index, *shape, buffer))

    def bind_output(self, memory, like, offset=0):
        buffer = self.wrap(memory, like.nbytes, offset)
        check(self.frl.frl_runner_bind_output_buffer(self.runner, 0, buffer))

    def run(self):
        check(self.frl.frl_runner_run(self.runner))

    def counter(self, name):
        return self.frl.frl_runner_counter(self.runner, name.encode())

    def close(self):
        self.frl.frl_runner_free(self.runner)
        for buffer in self.buffers:
            self.frl.frl_buffer_free(buffer)
        self.frl.frl_network_free(self.network)
