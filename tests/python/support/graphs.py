"""Builds graphs through graph.h and runs them, by ctypes.

    graph = Graph()
    x = graph.input(values, scale=0.5, zero_point=-3)
    y = graph.layer("conv", x, filter, padding="same", dtype=np.int8, scale=0.1)
    (result,) = graph.run(y, backends="cpu,ref", rounding="fixed")

Operators, attributes and their values go by the header's names, in lower case. A layer takes an
array or a `Quantised` as a constant, and binds an attribute that is given a tensor.
"""

import ctypes
import functools
import json
import re
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import NamedTuple

import ml_dtypes
import numpy as np

from checkout import BUILD, ROOT

HEADERS = "".join(
    (ROOT / "include/ferrule" / name).read_text() for name in ("ferrule.h", "graph.h")
)


def enumeration(prefix):
    return {
        name.lower(): int(value) for name, value in re.findall(rf"{prefix}(\w+) =\s+(\d+)", HEADERS)
    }


OPS = enumeration("FRL_OP_")
ATTRIBUTES = enumeration("FRL_ATTR_")
FUNCTIONS = enumeration("FRL_FN_")
CODES = {value: name for name, value in enumeration("FRL_ERROR_").items()}
TYPES = {
    np.dtype(getattr(ml_dtypes, name, name)): value
    for name, value in enumeration("FRL_").items()
    if re.fullmatch(r"(b?float|u?int)\d+|bool", name)
}
DTYPES = {value: dtype for dtype, value in TYPES.items()}
FLOAT_ATTRIBUTES = {
    name.lower() for name in re.findall(r"FRL_ATTR_(\w+) = \d+, +/\* float", HEADERS)
}
WRITE_FUNCTION = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)
C_TYPES = {
    "void": None,
    "bool": ctypes.c_bool,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "size_t": c_size_t,
    "int64_t": c_int64,
    "uint64_t": ctypes.c_uint64,
}


def c_type(declaration):
    if "*" in declaration:
        return c_char_p if "char" in declaration else c_void_p
    return C_TYPES.get(declaration.split()[0], c_int)


@functools.cache
def library():
    """libferrule, with each function's types as the headers declare them."""
    loaded = ctypes.CDLL(str(BUILD / "libferrule.so"))
    pattern = r"^FRL_(?:API|FALLIBLE) ([\w *]+?)(frl_\w+)\(([^)]*)\);"
    for result, name, parameters in re.findall(pattern, HEADERS, re.MULTILINE):
        if hasattr(loaded, name):
            function = getattr(loaded, name)
            function.restype = c_type(result)
            function.argtypes = [c_type(each) for each in parameters.split(",") if each != "void"]
    return loaded


class Error(Exception):
    """`code` is an frl_code by name, such as "model"."""

    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


def check(error):
    if error:
        code, message = library().frl_error_code(error), library().frl_error_message(error)
        library().frl_error_free(error)
        raise Error(CODES[code], message.decode())


class Quantised(NamedTuple):
    """Stored values and their encoding. Lists of scales and zero points lie along `axis`."""

    values: np.ndarray
    scale: object
    zero_point: object = 0
    axis: int = 0

    def real(self):
        shape = [-1 if axis == self.axis else 1 for axis in range(self.values.ndim)]
        zero_point = np.reshape(self.zero_point, shape)
        return (self.values.astype(np.int64) - zero_point) * np.reshape(
            np.float32(self.scale), shape
        )


class Tensor(NamedTuple):
    handle: int


def pointer_to(values, dtype):
    """The pointer keeps the array alive."""
    return np.ascontiguousarray(values, dtype).ctypes.data_as(c_void_p)


def describe(array):
    return TYPES[array.dtype], array.ndim, pointer_to(array.shape, np.int64)


def set_scales(handle, scale, zero_point=0, axis=0):
    if scale is not None:
        scales, zero_points = np.broadcast_arrays(np.ravel(scale), zero_point)
        lists = pointer_to(scales, np.float32), pointer_to(zero_points, np.int32)
        library().frl_tensor_set_scales(handle, axis, len(scales), *lists)


def set_attribute(layer, name, value):
    lib, key = library(), ATTRIBUTES[name]
    if isinstance(value, Tensor):
        lib.frl_layer_bind(layer, key, value.handle)
    elif isinstance(value, Graph):
        lib.frl_layer_set_graph(layer, key, value.handle)
    elif name in ("name", "data", "reason"):
        text = value.encode() if isinstance(value, str) else value
        lib.frl_layer_set_bytes(layer, key, len(text), text)
    elif isinstance(value, str):
        choices = FUNCTIONS if name == "function" else enumeration(f"FRL_{name.upper()}_")
        lib.frl_layer_set_int(layer, key, choices[value])
    elif name in FLOAT_ATTRIBUTES:
        lib.frl_layer_set_floats(layer, key, np.size(value), pointer_to(value, np.float64))
    else:
        lib.frl_layer_set_ints(layer, key, np.size(value), pointer_to(value, np.int64))


class Graph:
    def __init__(self, parent=None):
        """With a parent, it is a body for that graph's `if` or `loop`."""
        self.parent = parent
        self.values = []
        self.output_count = 0
        self.handle = c_void_p(parent and library().frl_graph_add_body(parent.handle))
        if not parent:
            check(library().frl_graph_create(None, byref(self.handle)))

    def __del__(self):
        if self.handle and not self.parent:
            library().frl_graph_free(self.handle)

    def input(self, values, scale=None, zero_point=0, axis=0, shape=None):
        """Runs are given `values`. The graph is told `shape`, where -1 leaves a dimension open."""
        if isinstance(values, Quantised):
            return self.input(*values, shape=shape)
        values = np.asarray(values)
        shape = values.shape if shape is None else shape
        name = f"x{len(self.values)}".encode()
        handle = library().frl_graph_add_input(
            self.handle, name, TYPES[values.dtype], len(shape), pointer_to(shape, np.int64)
        )
        set_scales(handle, scale, zero_point, axis)
        self.values.append(values)
        return Tensor(handle)

    def constant(self, values, scale=None, zero_point=0, axis=0):
        if isinstance(values, Quantised):
            return self.constant(*values)
        values = np.asarray(values)
        data = pointer_to(values, values.dtype)
        handle = library().frl_graph_add_constant(self.handle, *describe(values), data)
        set_scales(handle, scale, zero_point, axis)
        return Tensor(handle)

    def layer(
        self, op, *inputs, dtype=None, scale=None, zero_point=0, scale_axis=0, outputs=1, **settings
    ):
        """`dtype` and the scales are the first output's. Several outputs come as a list."""
        lib = library()
        tensors = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        handles = (c_void_p * len(tensors))(*[x and x.handle for x in tensors])
        layer = lib.frl_layer_begin(self.handle, OPS[op], len(tensors), handles)
        if outputs != 1:
            lib.frl_layer_set_output_count(layer, outputs)
        for name, value in settings.items():
            if value is not None:
                set_attribute(layer, name, value)
        if dtype is not None:
            lib.frl_tensor_set_type(lib.frl_layer_result(layer, 0), TYPES[np.dtype(dtype)])
        set_scales(lib.frl_layer_result(layer, 0), scale, zero_point, scale_axis)
        results = [Tensor(lib.frl_layer_end(layer))]
        while handle := lib.frl_layer_result(layer, len(results)):
            results.append(Tensor(handle))
        return results if len(results) > 1 else results[0]

    def output(self, *tensors):
        for tensor in tensors:
            name = f"y{self.output_count}".encode()
            library().frl_graph_add_output(self.handle, name, tensor.handle)
            self.output_count += 1

    def finish(self, *outputs):
        self.output(*outputs)
        handle, self.handle = self.handle, None
        model = Model(self.values)
        check(library().frl_graph_finish(handle, byref(model.handle)))
        return model

    def run(self, *outputs, **options):
        return self.finish(*outputs).runner(**options).run()


class Model:
    def __init__(self, values):
        self.handle = c_void_p()
        self.values = values

    def __del__(self):
        library().frl_model_free(self.handle)

    def runner(self, backends="ref", **options):
        return Runner(self, {"backends": backends, **options})


class Runner:
    def __init__(self, model, settings):
        lib = library()
        self.values = model.values
        self.handle, self.network, options = c_void_p(), c_void_p(), c_void_p()
        check(lib.frl_options_create(byref(options)))
        try:
            for key, value in settings.items():
                check(lib.frl_options_set(options, key.encode(), str(value).encode()))
            check(lib.frl_network_create(model.handle, options, byref(self.network)))
        finally:
            lib.frl_options_free(options)
        check(lib.frl_runner_create(self.network, byref(self.handle)))

    def __del__(self):
        library().frl_runner_free(self.handle)
        library().frl_network_free(self.network)

    def run(self, values=None):
        """The outputs, for `values` or else for those that the graph's inputs were given."""
        lib = library()
        for index, array in enumerate(self.values if values is None else values):
            data = pointer_to(array, array.dtype)
            check(lib.frl_runner_set_input(self.handle, index, *describe(array), data))
        check(lib.frl_runner_run(self.handle))
        return [self.output(index) for index in range(lib.frl_network_output_count(self.network))]

    def output(self, index):
        lib = library()
        tensor = lib.frl_runner_output(self.handle, index)
        dims = ctypes.cast(lib.frl_tensor_dims(tensor), POINTER(c_int64))
        data = ctypes.string_at(lib.frl_tensor_data(tensor), lib.frl_tensor_bytes(tensor))
        values = np.frombuffer(data, DTYPES[lib.frl_tensor_type(tensor)])
        return values.reshape(dims[: lib.frl_tensor_rank(tensor)])

    def counter(self, name):
        return library().frl_runner_counter(self.handle, name.encode())

    def explain(self):
        """The report on the last run, as a dict."""
        parts = []
        write = WRITE_FUNCTION(lambda _, text, length: parts.append(ctypes.string_at(text, length)))
        check(library().frl_runner_explain(self.handle, 1, write, None))
        return json.loads(b"".join(parts))


def run_layer(op, *inputs, options=None, **settings):
    """One layer's output, or its outputs as a list, with every operand an input of the graph."""
    graph = Graph()
    made = graph.layer(op, *[x if x is None else graph.input(x) for x in inputs], **settings)
    results = graph.run(*(made if isinstance(made, list) else [made]), **(options or {}))
    return results if len(results) > 1 else results[0]
