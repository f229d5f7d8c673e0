"""Small TFLite models, and parts of them, that several files of tests use."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflite_builder import RELU6, SAME, Model, Scale, Spec, options

FLOAT = Spec(np.float32)
RESOURCE = Spec("RESOURCE")
ROWS = np.random.default_rng(0).uniform(-2, 2, (4, 3)).astype(np.float32)
INDEX_LISTS = [
    (schema.SparseIndexVector.Int32Vector, schema.Int32VectorT, np.int32),
    (schema.SparseIndexVector.Uint16Vector, schema.Uint16VectorT, np.uint16),
    (schema.SparseIndexVector.Uint8Vector, schema.Uint8VectorT, np.uint8),
]


def small_network():
    rng, model = np.random.default_rng(0), Model()
    main, scale = model.main, Scale(0.1, -3)
    x = main.input(np.int8, [1, 4, 4, 2], scale)
    weights = main.constant(
        rng.integers(-9, 9, (3, 2, 2, 2)).astype(np.int8), Scale([0.1, 0.2, 0.3])
    )
    bias = main.constant(np.arange(3, dtype=np.int32), Scale([0.01, 0.02, 0.03]))
    window = {"padding": SAME, "strideH": 1, "strideW": 2, "fusedActivationFunction": RELU6}
    y = main.op("CONV_2D", [x, weights, bias], Spec(np.int8, scale), options("Conv2D", **window))
    y = main.op("LOGISTIC", [y], Spec(np.int8, Scale(1 / 256, -128)))
    y = main.op("DEQUANTIZE", [y], FLOAT)
    y = main.op("RESHAPE", [y, main.constant(np.array([2, -1], np.int32))], FLOAT)
    main.output(main.op("SOFTMAX", [y], FLOAT, options("Softmax", beta=1.0)))
    model.signature("serve", main, {"x": x}, {"y": main.table.outputs[0]})
    return model, [rng.integers(-128, 128, (1, 4, 4, 2)).astype(np.int8)]


def doubling(stored=(2, 3)):
    """The first signature lists its inputs in another order than their names and tensors have."""
    model = Model()
    main, other = model.main, model.subgraph()
    b, a = (main.input(np.float32, stored, name=name) for name in ("serving_b:0", "serving_a:0"))
    main.table.inputs.reverse()
    joined = main.op("CONCATENATION", [a, b], FLOAT, options("Concatenation", axis=0))
    main.output(joined)
    x = other.input(np.float32, [-1, 3])
    other.output(other.op("NEG", [x], FLOAT))
    model.signature("negate", other, {"x": x}, {"y": other.table.outputs[0]})
    model.signature("join", main, {"b": b, "a": a}, {"joined": joined})
    return model.build()


def handle(graph, name="total"):
    return graph.op("VAR_HANDLE", [], RESOURCE, options("VarHandle", container="", sharedName=name))


def add_to(graph, variable, x):
    total = graph.op("ADD", [graph.op("READ_VARIABLE", [variable], FLOAT), x], FLOAT)
    graph.op("ASSIGN_VARIABLE", [variable, total], [])
    return total


def model_with_variable(computed=False):
    model = Model()
    start = model.subgraph()
    first = start.constant(ROWS[3])
    if computed:
        first = start.op("EXP", [first], Spec(np.float32, None, [3]))
    start.op("ASSIGN_VARIABLE", [handle(start), first], [])
    model.main.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=start.index))
    return model


def product_model(weights_in):
    """x [2, 64] times the weights that `weights_in(graph)` adds; and such an x."""
    model = Model()
    main = model.main
    operands = [main.input(np.float32, [2, 64]), weights_in(main), -1]
    main.output(main.op("FULLY_CONNECTED", operands, FLOAT, options("FullyConnected")))
    return model, np.random.default_rng(1).uniform(-1, 1, (2, 64)).astype(np.float32)


def sparse_constant(graph, dense, block, index_list, scale=None):
    """Compresses the second axis of a matrix of blocks."""
    rows, columns = dense.shape[0] // block[0], dense.shape[1] // block[1]
    blocks = dense.reshape(rows, block[0], columns, block[1]).transpose(0, 2, 1, 3)
    kept = blocks.any((2, 3))
    kind, holder, dtype = index_list
    compressed = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=kind,
        arraySegments=holder(np.cumsum([0, *kept.sum(1)]).astype(dtype)),
        arrayIndicesType=kind,
        arrayIndices=holder(kept.nonzero()[1].astype(dtype)),
    )
    blocked = [axis for axis in range(2) if block[axis] > 1]
    levels = [schema.DimensionMetadataT(denseSize=rows), compressed]
    levels += [schema.DimensionMetadataT(denseSize=block[axis]) for axis in blocked]
    sparsity = schema.SparsityParametersT(list(range(len(levels))), blocked, levels)
    buffer = graph.model.buffer(blocks[kept])
    return graph.tensor(dense.dtype, dense.shape, scale, buffer=buffer, sparsity=sparsity)


def mostly_zeros(shape, dtype):
    rng = np.random.default_rng(2)
    return (rng.integers(-9, 10, shape) * (rng.random(shape) < 0.15)).astype(dtype)
