"""Writes TFLite models for tests, with LiteRT's own schema classes.

    model = Model()
    x = model.main.input(np.float32, [1, 4])
    y = model.main.op("SOFTMAX", [x], Spec(np.float32), options("Softmax", beta=1.0))
    model.main.output(y)
    data = model.build()

`single` does the same for one operator, from arrays.
"""

from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
LINEAR, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
OPERATOR_NAMES = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}


class Scale(NamedTuple):
    """One scale and zero point, or lists of them along an axis."""

    scale: Any
    zero_point: Any = 0
    axis: int = 0


class Spec(NamedTuple):
    """A tensor that an operator writes. `dtype` is NumPy's, or a name of the schema: "STRING"."""

    dtype: Any
    scale: Scale | None = None
    shape: Any = None


class Value(NamedTuple):
    """An operand of `single`: an input of the model, a constant, or a variable tensor."""

    array: np.ndarray
    scale: Scale | None = None
    role: str = "input"
    packed: str | None = None  # "INT4" or "INT2", for a constant


def constant(array, scale=None, dtype=None):
    return Value(np.asarray(array, dtype), scale, "constant")


def options(kind, **fields):
    """An options table: `options("Conv2D", strideW=1, ...)`."""
    return getattr(schema, f"{kind}OptionsT")(**fields)


def type_code(dtype):
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper()
    return getattr(schema.TensorType, name)


def pack_bits(array, bits):
    fields = np.asarray(array).reshape(-1, 1).astype(np.uint8)
    lowest_first = np.unpackbits(fields, axis=1, count=bits, bitorder="little")
    return np.packbits(lowest_first, bitorder="little")


class Graph:
    """A subgraph. Tensors are known by their indices."""

    def __init__(self, model):
        self.model = model
        self.index = len(model.table.subgraphs)
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.table.subgraphs.append(self.table)

    def tensor(self, dtype, shape=None, scale=None, name=None, **fields):
        """A size of -1 is open."""
        index = len(self.table.tensors)
        table = schema.TensorT(type=type_code(dtype), name=name or f"t{index}", **fields)
        table.hasRank = shape is not None
        table.shape = [1 if size < 0 else int(size) for size in (() if shape is None else shape)]
        if shape is not None and -1 in list(shape):
            table.shapeSignature = list(shape)
        if scale:
            scales = np.atleast_1d(np.asarray(scale.scale, np.float32))
            zero_points = np.broadcast_to(scale.zero_point, scales.shape).astype(np.int64)
            table.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zero_points, quantizedDimension=scale.axis
            )
        self.table.tensors.append(table)
        return index

    def input(self, dtype, shape, scale=None, name=None):
        self.table.inputs.append(self.tensor(dtype, shape, scale, name))
        return self.table.inputs[-1]

    def constant(self, array, scale=None, packed=None):
        array = np.asarray(array)
        data = pack_bits(array, int(packed[-1])) if packed else array
        buffer = self.model.buffer(data)
        return self.tensor(packed or array.dtype, array.shape, scale, buffer=buffer)

    def operand(self, value):
        if value is None:
            return -1
        array, scale, role, packed = value if isinstance(value, Value) else Value(value)
        if role == "constant":
            return self.constant(array, scale, packed)
        if role == "variable":
            return self.tensor(array.dtype, array.shape, scale, isVariable=True)
        return self.input(array.dtype, array.shape, scale)

    def output(self, *tensors):
        self.table.outputs.extend(tensors)

    def op(self, name, inputs, outputs, table=None, intermediates=()):
        """Gives a tensor for a Spec, and a list for a list. A name that is not built in is custom,
        and its `table` is bytes."""
        specs = [outputs] if isinstance(outputs, Spec) else outputs
        results = [self.tensor(spec.dtype, spec.shape, spec.scale) for spec in specs]
        operator = schema.OperatorT(
            opcodeIndex=self.model.code(name), inputs=list(inputs), outputs=results
        )
        if intermediates:
            operator.intermediates = [
                self.tensor(spec.dtype, [0], spec.scale) for spec in intermediates
            ]
        kind = type(table).__name__.removesuffix("T")
        if isinstance(table, bytes):
            operator.customOptions = np.frombuffer(table, np.uint8)
        elif hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = table
        elif table is not None:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            operator.builtinOptions2 = table
        self.table.operators.append(operator)
        return results[0] if isinstance(outputs, Spec) else results


def operator_code(name):
    code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    return schema.OperatorCodeT(
        builtinCode=code,
        version=2 if name == "BROADCAST_TO" else 1,  # the first that LiteRT has
        deprecatedBuiltinCode=min(code, 127),
        customCode=name if code == schema.BuiltinOperator.CUSTOM else None,
    )


class Model:
    def __init__(self):
        self.table = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()]
        )
        self.codes = {}
        self.main = Graph(self)

    def subgraph(self):
        return Graph(self)

    def buffer(self, array):
        data = np.frombuffer(np.asarray(array).tobytes(), np.uint8)
        self.table.buffers.append(schema.BufferT(data=data))
        return len(self.table.buffers) - 1

    def code(self, name):
        if name not in self.codes:
            self.codes[name] = len(self.codes)
            self.table.operatorCodes.append(operator_code(name))
        return self.codes[name]

    def signature(self, key, graph, inputs, outputs):
        """`inputs` and `outputs` map names to tensors."""
        inputs, outputs = (
            [schema.TensorMapT(name=name, tensorIndex=index) for name, index in ports.items()]
            for ports in (inputs, outputs)
        )
        table = schema.SignatureDefT(inputs, outputs, signatureKey=key, subgraphIndex=graph.index)
        self.table.signatureDefs = [*(self.table.signatureDefs or []), table]

    def build(self):
        return pack(self.table)


def pack(table):
    builder = flatbuffers.Builder(1024)
    builder.Finish(table.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def unpack(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def name_of(table, operator):
    code = table.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    is_custom = number == schema.BuiltinOperator.CUSTOM
    return code.customCode.decode() if is_custom else OPERATOR_NAMES[number]


def single(name, operands, outputs, table=None, intermediates=()):
    """A model of one operator, and its inputs. An operand is a Value, an array or None."""
    model = Model()
    specs = [outputs] if isinstance(outputs, Spec) else outputs
    tensors = [model.main.operand(operand) for operand in operands]
    model.main.output(*model.main.op(name, tensors, specs, table, intermediates))
    values = [v if isinstance(v, Value) else Value(v) for v in operands if v is not None]
    return model.build(), [value.array for value in values if value.role == "input"]
