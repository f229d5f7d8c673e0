"""What is too large is refused before it is taken, and what is no model is named."""

import bz2
import gzip
import io
import lzma
import pickle
import resource
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
import tflite_builder as tflite
from graphs import Error, Graph
from long_graphs import FAMILIES
from onnx_builder import Builder, floats, int64s

GIBIBYTE = 1 << 30
TERABYTE = [1 << 19, 1 << 19]  # of float32
WITHIN_THE_LIMIT = [1 << 16, 1 << 17]


def an_input(shape):
    b = Builder()
    return b.bytes(b.node("Relu", b.parameter(np.float32, shape)))


def a_constant_without_its_values(shape):
    b = Builder()
    hollow = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=shape, raw_data=bytes(4))
    return b.bytes(b.node("Add", b.input(floats(1)), hollow))


def a_folded_constant(shape):
    b = Builder()
    filled = b.node("Sin", b.node("ConstantOfShape", int64s(*shape)))
    return b.bytes(b.node("ReduceSum", b.node("Add", b.input(floats(1)), filled)))


def a_sparse_constant(shape):
    b = Builder()
    one, place = map(onnx.numpy_helper.from_array, (floats(1), int64s(0)))
    sparse = b.node("Constant", sparse_value=helper.make_sparse_tensor(one, place, shape))
    return b.bytes(b.node("Add", b.input(floats(1)), sparse))


def a_result(shape):
    b = Builder()
    return b.bytes(b.node("Expand", b.input(floats(1)), int64s(*shape)))


def a_result_shaped_by_values(shape):
    b = Builder()
    x = b.input(floats(1))
    nought = b.node("Cast", b.node("Greater", x, floats(9e9)), to=onnx.TensorProto.INT64)
    return b.bytes(b.node("Expand", x, b.node("Add", nought, int64s(*shape))))


def a_tflite_input(shape):
    model = tflite.Model()
    x = model.main.input(np.float32, shape)
    model.main.output(model.main.op("SIN", [x], tflite.Spec(np.float32)))
    return model.build()


def a_tflite_variable(shape):
    model = tflite.Model()
    operands = [model.main.input(np.float32, [1]), model.main.tensor(np.float32, shape)]
    model.main.table.tensors[operands[1]].isVariable = True
    model.main.output(model.main.op("ADD", operands, tflite.Spec(np.float32)))
    return model.build()


def many_tflite_variables(shape):
    model, size = tflite.Model(), 1 << 24
    for _ in range(shape[0] * shape[1] // size):
        model.main.tensor(np.float32, [size], isVariable=True)
    model.main.output(0)
    return model.build()


DECLARATIONS = [
    an_input,
    a_constant_without_its_values,
    a_folded_constant,
    a_sparse_constant,
    a_result,
    a_result_shaped_by_values,
    a_tflite_input,
    a_tflite_variable,
    many_tflite_variables,
]


def cap():
    """The kernel ends a process that goes past a second of processor time."""
    resource.setrlimit(resource.RLIMIT_AS, (GIBIBYTE, GIBIBYTE))
    resource.setrlimit(resource.RLIMIT_CPU, (1, 1))


@pytest.mark.as_shipped
@pytest.mark.parametrize("declare", DECLARATIONS)
@pytest.mark.parametrize(
    ("shape", "flags"), [(TERABYTE, []), (WITHIN_THE_LIMIT, ["-O", "memory_limit=64M"])]
)
def test_a_small_file_cannot_ask_for_much(cli, declare, shape, flags):
    (cli.folder / "model").write_bytes(declare(shape))
    message = cli("run", "model", "-t", 1, *flags, status=1, preexec_fn=cap).stderr
    assert any(words in message for words in ("limit", "larger than", "holds 4 bytes")), message


def test_bodies_that_share_bodies_are_counted_at_each_use():
    """Otherwise 30 layers would be planned as a billion."""
    graphs = [Graph()]
    for _ in range(30):
        graphs.append(Graph(graphs[-1]))
    inner = None
    for graph in reversed(graphs):
        x = graph.input(np.bool_(True))
        graph.output(graph.layer("if", x, x, body=inner, **{"else": inner}) if inner else x)
        inner = graph
    with pytest.raises(Error, match="more than the limit of 1000000 layers") as caught:
        graphs[0].finish()
    assert caught.value.code == "limit"


def test_a_layer_that_is_over_a_limit_is_named_once():
    """A plan needs this constant for a shape, and cannot leave it to the run."""
    b = Builder()
    x = b.parameter(np.float32, [None, None])
    filled = b.node("ConstantOfShape", b.node("Mul", b.node("Shape", x), int64s(*WITHIN_THE_LIMIT)))
    size = b.node("Cast", b.node("ReduceMax", filled), to=onnx.TensorProto.INT64)
    net = ferrule.load(b.bytes(b.node("Expand", x, b.node("Reshape", size, int64s(1)))))
    with pytest.raises(ferrule.Error, match="the limit is 1073741824") as caught:
        net.prepare([(1, 1)])
    assert (caught.value.code, str(caught.value).count("ConstantOfShape")) == ("limit", 1)


def measure(cli, model):
    (cli.folder / "model").write_bytes(model)
    return cli.json("bench", "model", "-t", 1, "--runs", 1)


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_memory_grows_as_the_graph_does(cli, family):
    small, large = (measure(cli, family(layers)) for layers in (10_000, 100_000))
    assert large["peak_resident_bytes"] < 11 * small["peak_resident_bytes"]


def zipped(name):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr(name, b"weights")
    return archive.getvalue()


MODEL = an_input([1])
NOT_MODELS = [
    ("empty", b""),
    ("truncated", MODEL[:-3]),
    ("truncated", a_tflite_input([1])[:6]),
    ("Git LFS", b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 3504\n"),
    ("web page", b"\n\n<!DOCTYPE html>\n<html lang=en>"),
    ("web page", b"<html><head><title>404</title>"),
    ("web page", b"\xef\xbb\xbf<!DocType html>"),
    ("web page", b"<HTML><HEAD>"),
    ("text, which starts '404: Not Found'", b"404: Not Found\n"),
    ("TensorFlow", b"\x08\x01\x12\x89\x01\n\x07\x22\x05serve".ljust(142, b"\0")),
    ("TensorFlow", b"\n\x10\n\x01x\x12\x0bPlaceholder"),
    ("ONNX Runtime's own", b"\x18\0\0\0ORTM" + bytes(24)),
    ("gzip", gzip.compress(MODEL)),
    ("xz", lzma.compress(MODEL)),
    ("bzip2", bz2.compress(MODEL)),
    ("tar archive", b"model.onnx".ljust(257, b"\0") + b"ustar\00000".ljust(255, b"\0")),
    ("PyTorch", zipped("archive/data.pkl")),
    ("Keras", zipped("config.json")),
    ("Keras", b"\x89HDF\r\n\x1a\n" + bytes(88)),
    ("MediaPipe task", b"\0\0" + zipped("detector.tflite")),
    ("Core ML", b"\x08\x04\x12\x04\x0a\x02\x0a\0"),
    ("safetensors", b'\x30\0\0\0\0\0\0\0{"weight":{"dtype":"F32"'),
    *[("PyTorch", pickle.dumps({"weight": [1.0]}, protocol)) for protocol in (2, 4, 5)],
]


@pytest.mark.parametrize(("cause", "contents"), NOT_MODELS, ids=[case[0] for case in NOT_MODELS])
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, cause, contents):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(ferrule.Error, match=rf"model\.onnx: .*{cause}") as caught:
        ferrule.load(tmp_path / "model.onnx")
    assert caught.value.code == "model"
