"""`ferrule.litert`, put through the same calls as LiteRT's own interpreter."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as theirs

import ferrule
from corpus import TFLITE_MODELS, inputs, model_path
from ferrule import litert as ours
from onnx_samples import two_by_two
from tflite_builder import Model, Spec, options
from tflite_checks import assert_matches
from tflite_samples import doubling

X = np.arange(6, dtype=np.float32).reshape(2, 3)
FLOATS = Spec(np.float32)


def assert_alike(application, *arguments):
    np.testing.assert_equal(application(ours, *arguments), application(theirs, *arguments))


def ready(module, model):
    interpreter = module.Interpreter(model_content=model)
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize("model", TFLITE_MODELS)
def test_a_published_model_is_described_alike(corpus, model):
    def describe(module):
        interpreter = module.Interpreter(str(model_path(corpus, model)))
        details = [interpreter.get_input_details(), interpreter.get_output_details()]
        named = [tensor for tensor in interpreter.get_tensor_details() if tensor["name"]]
        return details, named[:40], interpreter.get_signature_list(), interpreter.num_subgraphs()

    assert_alike(describe)


@pytest.mark.parametrize("model", ["blazeface_f16", "lstm_mnist_f32", "mobilenet_v1_025_224_u8"])
def test_a_published_model_runs_alike(corpus, model):
    def application(module):
        interpreter = module.Interpreter(
            model_path=model_path(corpus, f"{model}.tflite"),
            num_threads=2,
            experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF,
        )
        interpreter.allocate_tensors()
        for turn in range(3):
            (port,), (x,) = interpreter.get_input_details(), inputs(corpus, f"{model}.tflite")
            interpreter.set_tensor(port["index"], x)
            interpreter.invoke()
            yield from (
                interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()
            )
            if turn:
                interpreter.reset_all_variables()

    for actual, expected in zip(application(ours), application(theirs), strict=True):
        assert_matches(actual, expected)


@pytest.mark.parametrize("stored", [(2, 3), (-1, 3)])
def test_resizing_and_writing_in_place(stored):
    def application(module):
        interpreter, seen = module.Interpreter(model_content=doubling(stored)), []
        for rows in (2, 5, 1):
            for port in interpreter.get_input_details():
                interpreter.resize_tensor_input(port["index"], [rows, 3])
            interpreter.allocate_tensors()
            seen += [interpreter.get_input_details(), interpreter.get_output_details()[0]["shape"]]
            interpreter.tensor(0)()[:] = X[0]
            x = (
                np.full((3, rows), rows, ">f4").T
                if module is ours
                else np.full((rows, 3), rows, "f")
            )
            interpreter.set_tensor(1, x)
            x[:] = -1
            interpreter.invoke()
            seen += [interpreter.get_tensor(2), interpreter.tensor(2)().copy()]
        return seen

    assert_alike(application)


def test_signatures():
    def application(module):
        interpreter = module.Interpreter(model_content=doubling())
        join, negate = map(interpreter.get_signature_runner, ["join", "negate"])
        seen = [interpreter.get_signature_list(), join.get_input_details()]
        seen += [join(a=X, b=-X[:1]), negate(x=X), negate(x=X[:1])]
        return seen, negate.get_output_details()["y"]["shape"]

    assert_alike(application)


def test_complex_tensors_and_shapes_that_depend_on_values():
    model = Model()
    z = model.main.input(np.complex64, [3])
    size = model.main.op("COMPLEX_ABS", [z], FLOATS)
    model.main.output(model.main.op("MUL", [z, z], Spec(np.complex64), options("Mul")))
    model.main.output(model.main.op("WHERE", [size], Spec(np.int64)))

    def application(module):
        interpreter = ready(module, model.build())
        interpreter.set_tensor(z, np.complex64([1 + 2j, 0, -3j]))
        interpreter.invoke()
        ports = interpreter.get_output_details()
        return [(port["shape"], interpreter.get_tensor(port["index"])) for port in ports]

    assert_alike(application)


MISTAKES = {
    "no model": lambda module: module.Interpreter(),
    "no file": lambda module: module.Interpreter("missing.tflite"),
    "an empty file": lambda module: module.Interpreter("/dev/null"),
    "a truncated file": lambda module: module.Interpreter(model_content=doubling()[:99]),
    "an ONNX model": lambda module: module.Interpreter(model_content=two_by_two()),
    "no threads": lambda module: module.Interpreter(model_content=doubling(), num_threads=-2),
    "early set": lambda module: module.Interpreter(model_content=doubling()).set_tensor(0, X),
    "early run": lambda module: module.Interpreter(model_content=doubling()).invoke(),
    "type": lambda module: ready(module, doubling()).set_tensor(0, X.astype(float)),
    "shape": lambda module: ready(module, doubling()).set_tensor(0, X[0]),
    "index": lambda module: ready(module, doubling()).get_tensor(99),
    "strict": lambda module: ready(module, doubling()).resize_tensor_input(0, [4, 3], strict=True),
    "which signature": lambda module: ready(module, doubling()).get_signature_runner(),
    "no signature": lambda module: ready(module, doubling()).get_signature_runner("split"),
    "name": lambda module: ready(module, doubling()).get_signature_runner("negate")(z=X),
    "misfit": lambda module: ready(module, doubling()).get_signature_runner("join")(a=X, b=X.T),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_raises_what_litert_raises(mistake):
    with pytest.raises((ValueError, RuntimeError)) as expected:
        MISTAKES[mistake](theirs)
    with pytest.raises(expected.type) as raised:
        MISTAKES[mistake](ours)
    assert isinstance(raised.value, ferrule.Error)


def test_what_has_no_meaning_here_says_so():
    with pytest.raises(ValueError, match="cannot load LiteRT's delegate"):
        ours.load_delegate("libedgetpu.so.1")
    with pytest.warns(UserWarning, match="ignores LiteRT's delegates"):
        ours.Interpreter(model_content=doubling(), experimental_delegates=[object()])
    with pytest.raises(ValueError, match="did you mean 'ref'"):
        ours.Interpreter(model_content=doubling(), backends=["reff"])
