"""Models and tensors at addresses of a test's choosing. `ferrule.load` would copy the model."""

import ctypes
import mmap

import numpy as np

import graphs


def before_a_guard_page(array):
    """A copy, after which nothing can be touched."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    placed = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    placed[...] = array
    return placed


def at_each_offset(data):
    """Copies of a model: at eight addresses in a row, and then against a guard page."""
    for offset in range(8):
        yield np.frombuffer(bytes(offset) + data, np.uint8)[offset:]
    yield before_a_guard_page(np.frombuffer(data, np.uint8))


def run_in_place(data, inputs, like, backends, **options):
    """Runs the model where it lies. Its one output ends at a guard page, and follows a marker."""
    lib, model = graphs.library(), graphs.Model(inputs)
    graphs.check(
        lib.frl_model_open_memory(data.ctypes.data, len(data), None, ctypes.byref(model.handle))
    )
    runner = model.runner(",".join(backends), **options)
    memory = before_a_guard_page(np.full(64 + like.size, 77, like.dtype))
    marker, output = memory[:64], memory[64:].reshape(like.shape)
    graphs.check(lib.frl_runner_bind_output(runner.handle, 0, output.ctypes.data, output.nbytes))
    runner.run()
    assert (marker == 77).all()
    return output
