"""The ways in which a file can hold a model, and in which it can be wrong."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, external_data_helper, helper, numpy_helper

import ferrule
import onnx_oracle
from onnx_builder import Builder, element_type, floats, int64s


def failure(model, code):
    if isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    with pytest.raises(ferrule.Error) as caught:
        ferrule.load(model, ["ref"])
    assert caught.value.code == code, caught.value
    return str(caught.value)


def only_output(model, inputs=()):
    (output,) = ferrule.load(model, ["ref"]).run(inputs).values()
    return output


# ---- What is read ----


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
)
def test_values_that_are_not_raw(dtype):
    values = np.array([[0, 1, 100], [-1, -100, 3]]).astype(dtype)
    b = Builder()
    tensor = helper.make_tensor("", element_type(dtype), values.shape, values.flatten())
    output = only_output(b.bytes(b.node("Identity", tensor)))
    np.testing.assert_array_equal(output, values, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constants(indices):
    values = numpy_helper.from_array(floats(7, 8), "sparse")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    b = Builder()
    model = b.model(b.node("Add", "sparse", b.node("Constant", sparse_value=sparse)))
    model.graph.sparse_initializer.append(sparse)
    assert only_output(model.SerializeToString()).tolist() == [[0, 14, 0], [0, 0, 16]]


def test_weights_among_the_inputs_and_nodes_out_of_order():
    b = Builder(opset=8)
    weights = b.constant(floats(2, 3))
    b.parameter(np.float32, [2], weights)
    y = b.node("Neg", b.node("Mul", b.node("Abs", b.input(floats(-1, 2), "x")), weights))
    b.nodes.reverse()
    net = ferrule.load(b.bytes(y), ["ref"])
    assert [item.name for item in net.inputs] == ["x"]
    assert net.run(b.feeds)[y].tolist() == [-2, -6]


def test_an_input_of_any_rank():
    b = Builder(opset=11)
    model = b.bytes(b.node("Softmax", b.parameter(np.float32)))
    net = ferrule.load(model, ["ref"])
    for shape in [(2, 3), (2, 3, 4)]:
        x = [np.arange(np.prod(shape), dtype=np.float32).reshape(shape)]
        onnx_oracle.assert_close(net.run(x), onnx_oracle.run(model, x))


# ---- What is refused ----


def test_every_refusal_is_listed_at_once():
    b = Builder()
    y = b.node("example:Unheard", b.input(floats(1, 2)))
    y = b.node("Relu", y, sharpness=3)
    y = b.node("Pad", y, int64s(1, 1), mode="spiral")
    y = b.node("Cast", b.node("Abs", y), to=TensorProto.FLOAT8E5M2)
    b.nodes[1].name = "second"
    message = failure(b.model(y), "unsupported")
    for part in ["example:Unheard", "'second' (Relu)", "'sharpness'", "'spiral'", "float8e5m2"]:
        assert part in message
    assert "Abs" not in message


def test_an_unknown_result_type_does_not_make_the_model_look_damaged():
    b = Builder()
    x = b.input(floats(1, 2))
    y = b.node("Where", b.node("example:IsNice", x), x, x)
    assert "example:IsNice" in failure(b.model(y), "unsupported")


def test_an_unknown_operator_in_a_branch_is_refused_at_load():
    b = Builder()
    x, bodies = b.input(floats(1)), [b.body(), b.body()]
    then, otherwise = (
        body.graph(body.node(name, x))
        for body, name in zip(bodies, ["Abs", "example:Unheard"], strict=True)
    )
    y = b.node("If", b.input(True), then_branch=then, else_branch=otherwise)
    assert "example:Unheard" in failure(b.model(y), "unsupported")


def test_a_later_opset_and_a_string_input_are_refused():
    b = Builder(opset=99)
    assert "opset 99" in failure(b.model(b.node("Abs", b.input(floats(1)))), "unsupported")
    b = Builder()
    message = failure(b.model(b.node("Identity", b.parameter(object, [1], "words"))), "unsupported")
    assert "input 'words': the type string" in message


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (
            [("Abs", ["nowhere"], ["y"])],
            "layer 0 'y' (Abs): nothing in the model defines 'nowhere'",
        ),
        ([("Abs", ["z"], ["y"]), ("Abs", ["y"], ["z"])], "needed before it can be computed"),
        ([("Abs", ["x"], ["y"]), ("Neg", ["x"], ["y"])], "'y' is defined twice"),
        ([("Add", ["x"], ["y"])], "input 1 is missing"),
        ([("Abs", ["x", "x"], ["y"])], "it has 2 inputs, but takes at most 1"),
        ([("Concat", ["x"], ["y"])], "the attribute 'axis' is missing"),
    ],
)
def test_a_wrong_graph_says_what_is_wrong(nodes, expected):
    b = Builder()
    b.input(floats(1), "x")
    b.nodes = [helper.make_node(*node) for node in nodes]
    assert expected in failure(b.model("y"), "model")


def test_a_constant_of_the_wrong_size():
    b = Builder()
    y = b.node("Abs", floats(1, 2, 3))
    b.initialisers[0].dims[0] = 4
    assert "holds 12 bytes, but its type and shape (float32, 4) need 16" in failure(
        b.model(y), "model"
    )


# ---- Weights in other files ----


def save_external(path, location, **place):
    """A model whose output is three floats from that file."""
    b = Builder()
    y = b.node("Identity", floats(0, 0, 0))
    external_data_helper.set_external_data(b.initialisers[0], location, **place)
    b.initialisers[0].ClearField("raw_data")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b.bytes(y))
    return path


def test_external_weights_as_onnx_saves_them(tmp_path, monkeypatch, backends):
    weights = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)
    b = Builder()
    y = b.node("MatMul", b.node("MatMul", b.input(weights[0]), weights[0]), weights[1])
    onnx.save(
        b.model(y),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        location="m.data",
        size_threshold=0,
    )
    monkeypatch.chdir(tmp_path)
    onnx_oracle.assert_agrees("m.onnx", b.feeds, backends)
    assert "opened from memory" in failure((tmp_path / "m.onnx").read_bytes(), "io")


def test_a_pointer_is_not_read_as_the_weights(tmp_path):
    (tmp_path / "m.data").write_text("version https://git-lfs.github.com/spec/v1\n" * 99)
    assert "Git LFS pointer" in failure(save_external(tmp_path / "m.onnx", "m.data"), "model")


def test_external_weights_in_a_subfolder_at_an_odd_offset(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / "a..b").write_bytes(b"x" + floats(1, 2, 3).tobytes())
    path = save_external(tmp_path / "m.onnx", "weights/a..b", offset=1)
    assert only_output(path).tolist() == [1, 2, 3]


@pytest.mark.parametrize("misalignment", range(4))
def test_embeddings_are_read_in_the_file(tmp_path, misalignment):
    b = Builder()
    table = np.arange(500 * 8, dtype=np.float32).reshape(500, 8)
    model = b.model(b.node("Gather", table, b.input(np.array([499, 3]))))
    model.producer_name = "x" * (1 + misalignment)
    onnx.save(model, tmp_path / "m.onnx")
    net = ferrule.load(tmp_path / "m.onnx")
    np.testing.assert_array_equal(*net.run(b.feeds).values(), table[[499, 3]])
    assert (net.counters()["weights_packed"], net.counters()["weight_bytes"]) == (0, table.nbytes)


def test_a_linked_model_finds_weights_linked_beside_it(tmp_path):
    save_external(tmp_path / "blobs" / "1", "m.data")
    (tmp_path / "blobs" / "2").write_bytes(floats(1, 2, 3).tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "m.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot" / "m.data").symlink_to("../blobs/2")
    assert only_output(tmp_path / "snapshot" / "m.onnx").tolist() == [1, 2, 3]


@pytest.mark.parametrize("location", ["../model2/data", "{}/model2/data", "link", "folder/data"])
def test_external_weights_are_confined_to_the_folder(tmp_path, location):
    path = save_external(tmp_path / "model" / "m.onnx", location.format(tmp_path))
    (tmp_path / "model2").mkdir()
    (tmp_path / "model2" / "data").write_bytes(bytes(12))
    (path.parent / "link").symlink_to("../model2/data")
    (path.parent / "folder").symlink_to("../model2")
    assert "outside the model's folder" in failure(path, "model")


@pytest.mark.parametrize(
    ("location", "place", "code", "expected"),
    [
        ("absent", {}, "io", "in 'absent': there is no such file"),
        ("pipe", {}, "io", "not a regular file"),
        ("data", {"offset": 4}, "model", "truncated"),
        ("data", {"offset": 2**63 - 1}, "model", "truncated"),
        ("data", {"length": 8}, "model", "the length is 8 bytes"),
    ],
)
def test_external_weights_that_are_not_there(tmp_path, location, place, code, expected):
    (tmp_path / "data").write_bytes(bytes(12))
    os.mkfifo(tmp_path / "pipe")
    assert expected in failure(save_external(tmp_path / "m.onnx", location, **place), code)


# ---- Damage ----


def varied_model():
    random = np.random.default_rng(0)
    b = Builder(opset=17)
    x = b.input(random.normal(size=(1, 2, 4, 4)).astype(np.float32))
    y = b.node("Conv", x, np.ones((2, 2, 1, 1), np.float32), floats(1, 2), pads=[1, 0, 1, 0])
    y = b.node("Resize", b.node("MaxPool", y, kernel_shape=[2, 2]), None, floats(1, 1, 2, 2))
    encoding = b.constant(np.float32(0.1)), b.constant(np.uint8(3))
    y = b.node("Reshape", b.node("QuantizeLinear", y, *encoding), int64s(-1, 3))
    y = b.node("QLinearMatMul", y, *encoding, np.ones((3, 2), np.uint8), *encoding, *encoding)
    y = b.node("DequantizeLinear", y, *encoding)
    then, otherwise = b.body(), b.body()
    y = b.node(
        "If",
        b.input(True),
        then_branch=then.graph(then.node("Softmax", y, axis=1)),
        else_branch=otherwise.graph(otherwise.node("Gather", y, int64s(0))),
    )
    return b.bytes(b.node("Slice", y, int64s(1), int64s(5))), list(b.feeds.values())


def test_every_truncation_says_so():
    data, inputs = varied_model()
    onnx_oracle.assert_agrees(data, inputs, ["ref"])
    for size in range(2, len(data)):
        assert "truncated" in failure(data[:size], "model"), size


@pytest.mark.parametrize("count", [1000, pytest.param(40000, marks=pytest.mark.full)])
def test_changed_bytes_give_an_error_or_a_result(count, backends):
    data, inputs = varied_model()
    random = np.random.default_rng(count)
    ran = 0
    for _ in range(count):
        damaged = bytearray(data)
        for place in random.integers(len(data), size=random.integers(1, 3)):
            damaged[place] = random.choice([random.integers(256), damaged[place] ^ 1, 0, 255])
        try:
            ferrule.load(damaged, backends, threads=1, options={"memory_limit": 1 << 20}).run(
                inputs
            )
            ran += 1
        except ferrule.Error as error:
            assert error.code in ("model", "unsupported", "input", "limit", "io"), error
    assert 0 < ran < count
