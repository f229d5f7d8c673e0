"""The ways in which a TFLite file can store its weights."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ferrule
import tflite_oracle as oracle
from tflite_builder import VALID, Model, Scale, Spec, Value, constant, options, pack, single
from tflite_checks import assert_like_litert, assert_matches, run
from tflite_samples import INDEX_LISTS, mostly_zeros, product_model, sparse_constant

FLOAT = Spec(np.float32)


@pytest.mark.parametrize("index_list", INDEX_LISTS, ids=["int32", "uint16", "uint8"])
@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_densify(backends, dtype, block, index_list):
    model, dense = Model(), mostly_zeros((6, 12), dtype)
    sparse = sparse_constant(model.main, dense, block, index_list)
    model.main.output(model.main.op("DENSIFY", [sparse], Spec(dtype, None, dense.shape)))
    assert_matches(run(model.build(), [], backends)[0], dense)
    assert_like_litert(model.build(), [], backends)


def test_sparse_weights_need_no_densify(backends):
    dense = mostly_zeros((8, 64), np.float32)
    model, x = product_model(lambda graph: sparse_constant(graph, dense, (1, 4), INDEX_LISTS[0]))
    assert_matches(run(model.build(), [x], backends)[0], x @ dense.T)


def test_a_sparse_index_outside_the_tensor_is_an_error():
    dense = mostly_zeros((8, 64), np.float32)
    model, _ = product_model(lambda graph: sparse_constant(graph, dense, (1, 1), INDEX_LISTS[0]))
    model.main.table.tensors[1].sparsity.dimMetadata[1].arrayIndices.values[0] = 64
    with pytest.raises(ferrule.Error, match="sparse layout of tensor 't1'"):
        ferrule.load(model.build())


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_int4_weights(backends, name):
    rng = np.random.default_rng(3)
    window = {"padding": VALID, "strideH": 1, "strideW": 1}
    shape, axis, table = {
        "CONV_2D": ([6, 3, 3, 6], 0, options("Conv2D", **window)),
        "DEPTHWISE_CONV_2D": ([1, 3, 3, 6], 3, options("DepthwiseConv2D", **window)),
        "FULLY_CONNECTED": ([6, 6], 0, options("FullyConnected")),
    }[name]
    x = Value(rng.integers(-128, 128, (1, 5, 5, 6)).astype(np.int8), Scale(0.02, 5))
    scales = rng.uniform(0.05, 0.1, 6)
    weights = Value(rng.integers(-7, 8, shape), Scale(scales, 0, axis), "constant", "INT4")
    bias = Value(rng.integers(-99, 99, 6).astype(np.int32), Scale(scales * 0.02), "constant")
    model, inputs = single(name, [x, weights, bias], Spec(np.int8, Scale(0.05, -2)), table)
    assert_like_litert(model, inputs, backends)


@pytest.mark.parametrize(
    ("packed", "least", "most"), [("INT4", -8, 7), ("UINT4", 0, 15), ("INT2", -2, 1)]
)
def test_packed_values_of_an_odd_count(backends, packed, least, most):
    stored = np.resize(np.arange(least, most + 1), (3, 7))
    model, _ = single("DEQUANTIZE", [Value(stored, Scale(0.5, 1), "constant", packed)], FLOAT)
    assert_matches(run(model, [], backends)[0], np.float32((stored - 1) * 0.5))


def test_blockwise_weights(backends):
    rng = np.random.default_rng(4)
    stored, scales = rng.integers(-7, 8, (8, 64)), rng.uniform(0.1, 1, (8, 2)).astype(np.float16)

    def blockwise(graph):
        details = schema.BlockwiseQuantizationT(graph.constant(scales), -1, 32)
        weights = graph.constant(stored, packed="INT4")
        graph.table.tensors[weights].quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
        )
        return weights

    model, x = product_model(blockwise)
    real = np.float32(stored * np.repeat(scales, 32, 1))
    assert_matches(run(model.build(), [x], backends, quantise_inputs="never")[0], x @ real.T)
    assert_like_litert(model.build(), [x], backends, oracle.OPTIMISED, tolerance=0.02)


def test_float16_weights_behind_dequantize(backends):
    stored = np.random.default_rng(5).normal(size=(5, 64)).astype(np.float16)
    model, x = product_model(lambda graph: graph.op("DEQUANTIZE", [graph.constant(stored)], FLOAT))
    assert_like_litert(model.build(), [x], backends)


def test_a_buffer_after_the_flatbuffer(backends):
    weights = mostly_zeros((5, 64), np.float32)
    model, x = product_model(lambda graph: graph.constant(weights))
    model.table.buffers[1] = schema.BufferT(offset=1001, size=weights.nbytes)
    data = pack(model.table).ljust(1001, b"\0") + weights.tobytes()
    assert_matches(run(data, [x], backends)[0], x @ weights.T)
    with pytest.raises(ferrule.Error, match="truncated"):
        ferrule.load(data[:-1])


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D", "EMBEDDING_LOOKUP"])
def test_hybrid_weights_that_are_marked_unsigned_are_signed(backends, name):
    rng = np.random.default_rng(6)
    stored = rng.integers(-127, 128, (5, 64), np.int8).view(np.uint8)
    x, bias = rng.uniform(-1, 1, (2, 64)).astype(np.float32), constant(np.zeros(5, np.float32))
    operands, table = [x, constant(stored, Scale(0.01)), bias], options("FullyConnected")
    if name == "CONV_2D":
        operands = [x[None, None], constant(stored[:, None, None], Scale(0.01)), bias]
        table = options("Conv2D", strideW=1, strideH=1)
    if name == "EMBEDDING_LOOKUP":
        operands, table = [np.int32([4, 1]), operands[1]], None
    model, inputs = single(name, operands, FLOAT, table)
    assert_like_litert(model, inputs, backends, oracle.OPTIMISED, tolerance=0.02)


def test_signatures_share_what_is_unpacked():
    """Unpacked for each signature, these weights would pass the limit on what a file may fill."""
    model, stored = Model(), np.random.default_rng(7).integers(-8, 8, (1 << 12, 1 << 8))
    main = model.main
    operands = [main.input(np.int32, [1]), main.constant(stored, Scale(0.5), "INT4")]
    main.output(main.op("EMBEDDING_LOOKUP", operands, FLOAT))
    for index in range(300):
        model.signature(str(index), main, {}, {})
    (y,) = run(model.build(), [np.int32([9])], ["ref"], signature="299")
    assert_matches(y, np.float32(stored[9:10] / 2))


@pytest.mark.parametrize(("packed", "bits"), [("INT2", 2), ("INT4", 4), (None, 8)])
def test_a_tied_embedding_stays_compressed_and_is_held_once(tmp_path, packed, bits):
    rng, model = np.random.default_rng(8), Model()
    stored = rng.integers(-(1 << bits - 1), 1 << bits - 1, (2000, 1024), np.int8)
    scales = rng.uniform(0.01, 0.02, 2000).astype(np.float32)
    main = model.main
    table = main.constant(stored, Scale(scales, 0, 0), packed)
    rows = main.op("EMBEDDING_LOOKUP", [main.input(np.int32, [2]), table], FLOAT)
    main.output(rows)
    main.output(main.op("FULLY_CONNECTED", [rows, table], FLOAT, options("FullyConnected")))
    (tmp_path / "tied.tflite").write_bytes(model.build())
    real, ids = stored * scales[:, None], np.int32([1999, 3])
    for option, tolerance in ("never", 1e-5), ("auto", 1e-2):
        net = ferrule.load(tmp_path / "tied.tflite", ["cpu"], options={"quantise_inputs": option})
        looked_up, y = net.run([ids]).values()
        np.testing.assert_array_equal(looked_up, real[ids])
        assert np.linalg.norm(y - real[ids] @ real.T) < tolerance * np.linalg.norm(y)
        assert net.counters()["weight_bytes"] < 1.1 * stored.size * bits / 8
