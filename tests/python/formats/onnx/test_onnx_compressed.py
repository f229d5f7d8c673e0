"""Weights of a few bits stay compressed, and a tied embedding is held once."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import decoders
import ferrule

TYPES = {
    "int2": (TensorProto.INT2, 2, -2),
    "uint2": (TensorProto.UINT2, 2, 0),
    "int4": (TensorProto.INT4, 4, -8),
    "uint4": (TensorProto.UINT4, 4, 0),
    "int8": (TensorProto.INT8, 8, -128),
    "uint8": (TensorProto.UINT8, 8, 0),
}
ROWS, DEPTH = 203, 160
node = helper.make_node


def packed(name, kind, values):
    element, bits, _ = TYPES[kind]
    fields = np.append(values.ravel() % 2**bits, np.zeros(-values.size % (8 // bits), int))
    data = (fields.reshape(-1, 8 // bits) << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
    return TensorProto(name=name, data_type=element, dims=values.shape, raw_data=data.tobytes())


def weights(kind, block, zero_points=True, transposed=False, depth=DEPTH, scale_type=np.float32):
    """The constants and node that give "w", and its real values as [ROWS, depth]."""
    rng, (_, bits, least) = np.random.default_rng(0), TYPES[kind]
    blocks = -(-depth // block) if block else 1
    values = rng.integers(least, least + 2**bits, (ROWS, depth))
    zeros = rng.integers(least, least + 2**bits, (ROWS, blocks)) * zero_points
    scales = (rng.uniform(0.5, 1, (ROWS, blocks)) / 2**bits).astype(scale_type)
    each = np.arange(depth) // (block or depth)
    real = (values - zeros[:, each]).astype("f") * scales[:, each]

    def stored(array):
        return (
            array.ravel() if array is not values and not block else array.T if transposed else array
        )

    constants = [packed("q", kind, stored(values)), numpy_helper.from_array(stored(scales), "s")]
    constants += [packed("z", kind, stored(zeros))] * zero_points
    how = {"axis": int(transposed != bool(block)), "block_size": block}
    return constants, node("DequantizeLinear", [c.name for c in constants], ["w"], **how), real


def model(constants, nodes, element=TensorProto.FLOAT):
    read = {name for each in nodes for name in each.input}
    ports = [("x", element, ["rows", "depth"]), ("i", TensorProto.INT64, ["a", "b"])]
    inputs = [helper.make_tensor_value_info(*port) for port in ports if port[0] in read]
    results = [each.output[0] for each in nodes if each.output[0] not in read]
    outputs = [helper.make_tensor_value_info(name, element, None) for name in results]
    graph = helper.make_graph(nodes, "g", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 25), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets).SerializeToString()


def rows_of(count, depth=DEPTH):
    return np.random.default_rng(count).normal(size=(count, depth)).astype("f")


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


INDICES = np.int64([[0, ROWS - 1, 7], [-1, 7, -ROWS]])
GATHER = node("Gather", ["w", "i"], ["rows"])
TIED = [GATHER, node("Transpose", ["w"], ["t"]), node("MatMul", ["x", "t"], ["y"])]


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("block", [0, 32, 64])
@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("op", ["MatMul", "Gemm"])
def test_a_product_reads_dequantised_weights_as_they_are_stored(kind, block, zero_points, op):
    constants, dequantise, real = weights(kind, block, zero_points, transposed=op == "MatMul")
    product = node(op, ["x", "w"], ["y"], **({"transB": 1} if op == "Gemm" else {}))
    for backend in "ref", "cpu":
        net = ferrule.load(model(constants, [dequantise, product]), [backend])
        for count in 1, 20:
            assert_close(net.run([rows_of(count)])["y"], rows_of(count) @ real.T)
    # The stored bytes of a model in memory, their packing, and a few words for each block.
    assert net.counters()["weight_bytes"] < real.size * (2 * TYPES[kind][1] / 8 + 0.7)


@pytest.mark.parametrize("kind", ["int2", "uint4", "int4", "int8"])
@pytest.mark.parametrize(("block", "depth"), [(0, 161), (5, 33), (9, 40), (16, 47), (256, 100)])
@pytest.mark.parametrize("transposed", [False, True])
def test_rows_and_blocks_need_not_fill_their_bytes(backends, kind, block, depth, transposed):
    constants, dequantise, real = weights(kind, block, True, transposed, depth)
    product = node("Gemm", ["x", "w"], ["y"], transB=int(not transposed))
    x = rows_of(3, depth)
    net = ferrule.load(model(constants, [dequantise, product]), backends)
    assert_close(net.run([x])["y"], x @ real.T)
    (alone,) = ferrule.load(model(constants, [dequantise]), backends).run([]).values()
    np.testing.assert_array_equal(alone, real.T if transposed else real)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("block", [0, 32])
@pytest.mark.parametrize("backend", ["ref", "cpu", "tosa,ref"])
def test_a_gather_expands_only_its_rows(kind, block, backend):
    constants, dequantise, real = weights(kind, block)
    net = ferrule.load(model(constants, [dequantise, GATHER]), backend.split(","))
    np.testing.assert_array_equal(net.run([INDICES])["rows"], real[INDICES])
    assert max(tensor["bytes"] for tensor in net.explain()["tensors"]) <= real.size


@pytest.mark.parametrize("kind", ["int4", "uint4"])
@pytest.mark.parametrize("zero_points", [False, True])
def test_gather_block_quantized_of_four_bit_types(backends, kind, zero_points):
    constants, _, real = weights(kind, 32, zero_points)
    names = ["q", "i", "s", "z"][: 3 + zero_points]
    gather = node("GatherBlockQuantized", names, ["y"], domain="com.microsoft", block_size=32)
    net = ferrule.load(model(constants, [gather]), backends)
    np.testing.assert_array_equal(net.run([INDICES])["y"], real[INDICES])


def assert_held_once(content, real, tmp_path, stored_bytes, tolerance=1e-5):
    (tmp_path / "tied.onnx").write_bytes(content)
    net = ferrule.load(tmp_path / "tied.onnx", ["cpu"])
    for count in 1, 20:
        x = rows_of(count, real.shape[1]).astype(net.inputs[0].dtype)
        rows, y = net.run([x, INDICES]).values()
        np.testing.assert_array_equal(rows, real[INDICES].astype(rows.dtype))
        assert_close(y.astype("f"), x.astype("f") @ real.T.astype("f"), tolerance)
    assert "tied gather" in net.explain()["layers"][0]["kernel"]
    assert stored_bytes <= net.counters()["weight_bytes"] < 1.4 * stored_bytes
    with pytest.raises(ferrule.Error, match=f"index {ROWS} is out of range"):
        net.run([x, np.int64([[ROWS]])])


@pytest.mark.parametrize("kind", ["int4", "int8", "uint8"])
@pytest.mark.parametrize("block", [0, 64])
def test_a_quantised_tied_embedding_is_held_once(tmp_path, kind, block):
    constants, dequantise, real = weights(kind, block, False, depth=4096)
    stored_bytes = real.size * TYPES[kind][1] // 8
    assert_held_once(model(constants, [dequantise, *TIED]), real, tmp_path, stored_bytes)


def test_a_table_that_is_dequantised_after_its_gather_is_held_once(tmp_path):
    table = np.random.default_rng(0).integers(0, 256, (ROWS, 4096), np.uint8)
    arrays = {"q": table, "s": np.float32(0.01), "z": np.uint8(120)}
    nodes = [
        node("Gather", ["q", "i"], ["bytes"]),
        node("DequantizeLinear", ["bytes", "s", "z"], ["rows"]),
        node("DequantizeLinear", ["q", "s", "z"], ["w"]),
        *TIED[1:],
    ]
    constants = [numpy_helper.from_array(np.array(x), name) for name, x in arrays.items()]
    real = (table.astype("f") - 120) * arrays["s"]
    assert_held_once(model(constants, nodes), real, tmp_path, table.size)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_a_tied_embedding_of_floats_is_held_once(tmp_path, dtype, tolerance):
    real = rows_of(ROWS, 1024).astype(dtype)
    table = numpy_helper.from_array(real, "w")
    assert_held_once(model([table], TIED, table.data_type), real, tmp_path, real.nbytes, tolerance)


def test_float16_scales_keep_the_weights_compressed():
    constants, dequantise, real = weights("int4", 32, transposed=True, scale_type=np.float16)
    nodes = [dequantise, node("MatMul", ["x", "w"], ["y"])]
    net, x = ferrule.load(model(constants, nodes, TensorProto.FLOAT16)), rows_of(3).astype("e")
    assert_close(net.run([x])["y"].astype("f"), x.astype("f") @ real.T, 1e-3)
    assert any("blocks" in layer["kernel"] for layer in net.explain()["layers"])


def test_products_that_share_an_input_are_joined():
    constants, dequantise, real = weights("int4", 32)
    others = [numpy_helper.from_array(numpy_helper.to_array(constants[1]) * 2, "s2")]
    others.append(numpy_helper.from_array(np.int64([-1, 7, 29]), "heads"))
    nodes = [dequantise, node("DequantizeLinear", ["q", "s2", "z"], ["w2"], block_size=32)]
    for name in "w", "w2":
        nodes.append(node("Gemm", ["x", name], [f"{name}.x"], transB=1))
        nodes.append(node("Reshape", [f"{name}.x", "heads"], [f"{name}.y"]))
    net, x = ferrule.load(model(constants + others, nodes), ["cpu"]), rows_of(2)
    for factor, y in enumerate(net.run([x]).values(), 1):
        assert_close(y, factor * (x @ real.T).reshape(2, 7, 29))
    kernels = [layer["kernel"] for layer in net.explain()["layers"] if layer["op"] == "matmul"]
    assert kernels == ["matmul by blocks float32"]


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("option", ["auto", "always", "never"])
def test_inputs_are_quantised_as_the_file_or_the_option_asks(level, option):
    constants, _, real = weights("uint4", 32, False)
    fields = np.frombuffer(constants[0].raw_data, np.uint8).reshape(ROWS, -1, 16)
    real -= 8 * np.repeat(numpy_helper.to_array(constants[1]), 32, 1)
    how = {"K": DEPTH, "N": ROWS, "block_size": 32, "accuracy_level": level}
    product = node("MatMulNBits", ["x", "q", "s"], ["y"], domain="com.microsoft", **how)
    content = model([numpy_helper.from_array(fields, "q"), constants[1]], [product])
    net, x = ferrule.load(content, ["cpu"], options={"quantise_inputs": option}), rows_of(1)
    error = np.linalg.norm(net.run([x])["y"] - x @ real.T) / np.linalg.norm(x @ real.T)
    quantises = option == "always" or (option == "auto" and level == 4)
    assert 1e-4 < error < 1e-2 if quantises else error < 1e-5


def test_scales_of_the_wrong_shape_are_named():
    constants, dequantise, _ = weights("int4", 32)
    constants[1] = numpy_helper.from_array(np.ones((ROWS, 4), "f"), "s")
    with pytest.raises(ferrule.Error, match=r"scales are 203x4, but .* blocks of 32 need 203x5"):
        ferrule.load(model(constants, [dequantise, GATHER]))


def test_a_saved_model_stays_compressed(cli):
    constants, dequantise, real = weights("int4", 32, transposed=True)
    content = model(constants, [dequantise, node("MatMul", ["x", "w"], ["y"])])
    (cli.folder / "model.onnx").write_bytes(content)
    cli("save", "model.onnx", "-o", "saved.frl")
    assert (cli.folder / "saved.frl").stat().st_size < len(content) + 1024
    assert_close(ferrule.load(cli.folder / "saved.frl").run([rows_of(2)])["y"], rows_of(2) @ real.T)


@pytest.mark.parametrize("name", ["tiny_llama", "tiny_qwen", "tiny_gemma"])
def test_a_decoder_holds_its_file_once_and_packs_once(tmp_path, name):
    config = replace(decoders.CONFIGS[name], width=512, heads=16, vocabulary=8000, kv_heads=2)
    path = decoders.save(config, tmp_path / "decoder.onnx")
    net, seen = ferrule.load(path, ["cpu"], options={"plan_cache": 1}), set()
    for length in 5, 1, 40, 1:
        inputs = {port.name: np.zeros((1, 2, 0, 32), "f") for port in net.inputs[2:]}
        ones = np.ones((1, length), np.int64)
        net.run({"input_ids": ones, "attention_mask": ones, **inputs})
        seen.add(net.counters()["weight_bytes"])
    assert max(seen) - min(seen) < 4096
    assert max(seen) < 1.05 * path.with_suffix(".onnx.data").stat().st_size


@pytest.mark.parametrize("keep_model", [0, 1])
def test_weight_bytes_counts_a_table_that_is_read_in_place(tmp_path, keep_model):
    table = rows_of(ROWS, 1024)
    (tmp_path / "m.onnx").write_bytes(model([numpy_helper.from_array(table, "w")], [GATHER]))
    net = ferrule.load(tmp_path / "m.onnx", options={"keep_model": keep_model})
    net.run([INDICES])
    assert net.counters()["weight_bytes"] == table.nbytes
