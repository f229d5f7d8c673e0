"""libonnxruntime.so on models that are easier to write here than in C."""

import ctypes
import re

import numpy as np
import onnx
import pytest

from checkout import BUILD, ROOT

SLOTS = ROOT / "dropin/onnxruntime/slots.def"
NAMES = re.findall(r"^(?:HAS\([^,]+,\s*|[A-Z_]+\()(\w+)", SLOTS.read_text(), re.MULTILINE)
Pointer = ctypes.c_void_p


class Library:
    """Its handles last for the process."""

    def __init__(self, path):
        library = ctypes.CDLL(str(path))
        library.OrtGetApiBase.restype = ctypes.POINTER(Pointer)
        get_api = ctypes.CFUNCTYPE(ctypes.POINTER(Pointer), ctypes.c_uint32)
        self.table = get_api(library.OrtGetApiBase()[0])(23)
        self.env = self.make("CreateEnv", 3, b"tests")
        self.memory = self.make("CreateCpuMemoryInfo", 0, 0)

    def slot(self, name, count):
        return ctypes.CFUNCTYPE(Pointer, *[Pointer] * count)(self.table[NAMES.index(name)])

    def call(self, name, *arguments):
        if status := self.slot(name, len(arguments))(*arguments):
            raise RuntimeError(ctypes.string_at(self.slot("GetErrorMessage", 1)(status)).decode())

    def make(self, name, *arguments):
        made = Pointer()
        self.call(name, *arguments, ctypes.byref(made))
        return made.value

    def session(self, model, entries=()):
        options, data = self.make("CreateSessionOptions"), model.SerializeToString()
        for key in entries:
            self.call("AddSessionConfigEntry", options, key.encode(), b"1")
        return self.make("CreateSessionFromArray", self.env, data, len(data), options)

    def lists(self, arrays):
        values = [
            self.make(
                "CreateTensorWithDataAsOrtValue",
                *(self.memory, array.ctypes.data, array.nbytes),
                *((ctypes.c_int64 * array.ndim)(*array.shape), array.ndim),
                onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
            )
            for array in arrays.values()
        ]
        names = (ctypes.c_char_p * len(arrays))(*(name.encode() for name in arrays))
        return names, (Pointer * len(arrays))(*values)

    def run(self, session, feeds, out):
        names, values = self.lists(out)
        self.call("Run", session, None, *self.lists(feeds), len(feeds), names, len(out), values)


@pytest.fixture
def library():
    return Library(BUILD / "dropin/libonnxruntime.so")


def parsed(graph):
    header = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
    return onnx.parser.parse_model(header + graph)


@pytest.mark.parametrize("shift", [-40, 0, 40])
def test_one_buffer_is_a_states_input_and_output(library, shift):
    model = parsed("g(float[40, 40] x) => (float[40, 40] y) { y = Transpose(x) }")
    memory = np.arange(1680, dtype=np.float32)
    x, y = (memory[start:][:1600].reshape(40, 40) for start in (40, 40 + shift))
    expected = x.T.copy()
    library.run(library.session(model), {"x": x}, {"y": y})
    np.testing.assert_equal(y, expected)


@pytest.mark.parametrize("is_file", [False, True])
def test_an_initialiser_holds_its_default_unless_it_is_fed(library, tmp_path, is_file):
    model = parsed("""g(float[2] w, float[2] x, float[2] b) => (float[2] y)
        <float[2] w = {1, 2}, float[2] b = {3, 4}> { p = Mul(x, w) y = Add(p, b) }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    session = (
        library.make("CreateSession", library.env, bytes(path), None)
        if is_file
        else library.session(model)
    )
    allocator = library.make("GetAllocatorWithDefaultOptions")
    assert library.make("SessionGetOverridableInitializerCount", session) == 2
    name = library.make("SessionGetOverridableInitializerName", session, 1, allocator)
    assert ctypes.string_at(name) == b"b"
    with pytest.raises(RuntimeError, match="the model has 2"):
        library.make("SessionGetOverridableInitializerTypeInfo", session, 2)

    x, y, other = np.float32([[5, 7], [0, 0], [-1, 9]])
    for fed in [{}, {"w": other}, {"b": other, "w": x}, {"w": x}, {}]:
        library.run(session, fed | {"x": x}, {"y": y})
        np.testing.assert_equal(y, x * fed.get("w", [1, 2]) + fed.get("b", [3, 4]))

    binding = library.make("CreateIoBinding", session)
    for call, arrays in [("BindInput", {"x": x, "w": other, "b": x}), ("BindOutput", {"y": y})]:
        for name, value in zip(*library.lists(arrays), strict=True):
            library.call(call, binding, name, value)
    library.call("RunWithBinding", session, None, binding)
    np.testing.assert_equal(y, x * other + x)
    if is_file:
        path.unlink()
        with pytest.raises(RuntimeError, match="has changed or gone"):
            library.run(session, {"x": x, "b": x}, {"y": y})
    library.slot("ReleaseIoBinding", 1)(binding)
    library.slot("ReleaseSession", 1)(session)


def test_an_entry_keeps_the_inputs_of_products_in_float(library, monkeypatch):
    model = parsed("""g(float[1, 256] x) => (float[1, 256] y) { y = com.microsoft.MatMulNBits
        <K = 256, N = 256, bits = 4, block_size = 32, accuracy_level = 4>(x, w, s) }""")
    random = np.random.default_rng(1)
    packed = random.integers(0, 256, (256, 8, 16), np.uint8)
    for name, array in [("w", packed), ("s", np.ones(256 * 8, np.float32))]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    x = random.standard_normal((1, 256), np.float32)
    exact = x @ (np.stack([packed & 15, packed >> 4], -1).reshape(256, 256).T - 8.0)

    def error(*entries):
        y = np.zeros_like(x)
        library.run(library.session(model, entries), {"x": x}, {"y": y})
        return np.linalg.norm(y - exact) / np.linalg.norm(exact)

    assert error("mlas.qnbit.force_fp32") < 1e-5 < 1e-3 < error()
    monkeypatch.setenv("FERRULE_OPTIONS", "quantise_inputs=auto")
    assert error("mlas.qnbit.force_fp32") > 1e-3
    with pytest.raises(RuntimeError, match="cannot honour the entry"):
        error("session.set_denormal_as_zero")
