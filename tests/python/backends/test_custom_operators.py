"""The example of a custom operator, and the reader of options, on files of each format."""

import ctypes
import subprocess

import numpy as np
import pytest

from checkout import ROOT
from ferrule._network import open_model
from onnx_builder import Builder
from tflite_builder import Spec, single
from tflite_cases import flex_options

X = np.float32([[1, -2, 3]])


def onnx_model(**options):
    b = Builder(open_shapes=True)
    return b.bytes(b.node("Repeat", b.input(X), **options))


def tflite_model(**options):
    table = flex_options(**options) if options else None
    return single("Repeat", [X], Spec(np.float32, None, [1, 1]), table)[0]


@pytest.fixture(params=[onnx_model, tflite_model])
def write(request, tmp_path):
    def write(**options):
        (tmp_path / "model").write_bytes(request.param(**options))
        return tmp_path / "model"

    return write


@pytest.mark.as_shipped
def test_the_example_takes_its_shape_from_an_option(build_dir, tmp_path, write):
    program = tmp_path / "custom_operator"
    flags = [f"-I{ROOT}/include", f"-L{build_dir}", f"-Wl,-rpath,{build_dir}", "-lferrule"]
    subprocess.run(["cc", ROOT / "examples/custom_operator.c", "-o", program, *flags], check=True)

    def run(**options):
        command = [program, write(**options), *map(str, X[0])]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    for options in {}, {"times": 3}:
        printed = np.float32(run(**options).stdout.split())
        np.testing.assert_array_equal(printed, np.repeat(X, options.get("times", 2)))
    assert "(Repeat): its option 'times' is not a number" in run(times="many").stderr


@pytest.mark.parametrize("is_saved", [False, True])
def test_each_kind_of_option_is_read(build_dir, write, tmp_path, is_saved):
    path = write(whole=-7, real=0.5, sizes=[3, -4, 5], gains=[0.25, 2.0], mode="near", blank="")
    if is_saved:
        open_model(path, {}).core.save(bytes(path := tmp_path / "saved"))
    library, model = ctypes.CDLL(str(build_dir / "libferrule.so")), ctypes.c_void_p()

    def call(name, *arguments):
        function = getattr(library, f"frl_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    assert not call("model_open", bytes(path), None, ctypes.byref(model))
    layer = call("graph_first_layer", call("model_graph", model, ctypes.c_size_t(0)))

    def read(kind, key, *results):
        if error := call(f"layer_option_{kind}", layer, key.encode(), *results):
            message = ctypes.string_at(call("error_message", error)).decode()
            call("error_free", error)
            raise ValueError(message)

    def number(key):
        read("number", key, ctypes.byref(value := ctypes.c_double(99)))
        return value.value

    def numbers(key, capacity=3):
        values, count = (ctypes.c_double * capacity)(), ctypes.c_size_t(0)
        read("numbers", key, ctypes.c_size_t(capacity), values, ctypes.byref(count))
        return values[: count.value]

    def text(key):
        start, length = ctypes.c_char_p(b"default"), ctypes.c_size_t(7)
        read("text", key, ctypes.byref(start), ctypes.byref(length))
        return ctypes.string_at(start, length.value)

    assert [number(key) for key in ("whole", "real", "absent")] == [-7, 0.5, 99]
    assert [numbers(key) for key in ("sizes", "gains", "absent")] == [[3, -4, 5], [0.25, 2], []]
    assert [text(key) for key in ("mode", "blank", "absent")] == [b"near", b"", b"default"]
    for reader, key in (number, "sizes"), (numbers, "whole"), (numbers, "mode"), (text, "real"):
        with pytest.raises(ValueError, match=f"its option '{key}' is not"):
            reader(key)
    with pytest.raises(ValueError, match="has 3 numbers, not at most 2"):
        numbers("sizes", 2)
    call("model_free", model)
