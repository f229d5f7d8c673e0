"""Writes small TOSA files, legal or not, with the flatbuffers package."""

import flatbuffers
import numpy as np

TYPES = {"bool": 1, "int8": 3, "int16": 4, "int32": 5, "float32": 7, "float16": 8, "fp8e4m3": 11}
CODES = {
    "CONV2D": 3,
    "MAX_POOL2D": 8,
    "ADD": 15,
    "MAXIMUM": 26,
    "SUB": 30,
    "CLZ": 35,
    "GREATER": 47,
    "REDUCE_MAX": 51,
    "RESCALE": 66,
    "CONST": 67,
    "IDENTITY": 68,
    "CUSTOM": 69,
    "COND_IF": 70,
    "WHILE_LOOP": 71,
    "VARIABLE": 72,
    "VARIABLE_WRITE": 73,
    "VARIABLE_READ": 74,
}
PROPAGATE, IGNORE = 1, 2
SINGLE_ROUND, DOUBLE_ROUND = 1, 3


class Byte(int):
    pass


def _write(builder, value):
    """A tuple is a table, with its fields in the schema's order, and a list a vector."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, bytes):
        return builder.CreateByteVector(value)
    children = [x if x is None or isinstance(x, int) else _write(builder, x) for x in value]
    if isinstance(value, list):
        builder.StartVector(4, len(value), 4)
        for item, child in zip(value[::-1], children[::-1], strict=True):
            prepend = builder.PrependInt32
            (prepend if isinstance(item, int) else builder.PrependUOffsetTRelative)(child)
        return builder.EndVector()
    builder.StartObject(len(value))
    for slot, (item, child) in enumerate(zip(value, children, strict=True)):
        if isinstance(item, bool | Byte):
            builder.PrependUint8Slot(slot, item, None)
        elif isinstance(item, int):
            builder.PrependInt32Slot(slot, item, None)
        elif item is not None:
            builder.PrependUOffsetTRelativeSlot(slot, child, 0)
    return builder.EndObject()


class Block:
    def __init__(self, name="main"):
        self.name = name
        self.operators, self.tensors, self.inputs, self.outputs = [], [], [], []

    def tensor(self, dtype, shape, data=None, variable=None):
        name = f"{self.name}_{len(self.tensors)}"
        is_variable = variable is not None
        self.tensors.append((name, list(shape), TYPES[dtype], data, is_variable, False, variable))
        return name

    def input(self, dtype, shape):
        self.inputs.append(self.tensor(dtype, shape))
        return self.inputs[-1]

    def constant(self, values, dtype):
        values = np.asarray(values, dtype)
        return self.op("CONST", [], self.tensor(dtype, values.shape, values.tobytes()))

    def variable(self, name, values, dtype):
        values = np.asarray(values, dtype)
        return self.tensor(dtype, values.shape, values.tobytes(), name)

    def op(self, name, inputs, output, *attributes):
        """`output` is a tensor, a list of them, or a type and a shape for a new one."""
        output = self.tensor(*output) if isinstance(output, tuple) else output
        code = CODES.get(name, name)
        outputs = output if isinstance(output, list) else [output]
        self.operators.append((code, Byte(code), attributes, inputs, outputs))
        return output

    def rescale(self, x, output, multiplier, shift, zero_points, rounding=DOUBLE_ROUND):
        """Each zero point is a value and its type."""
        factors = [self.constant(multiplier, "int32"), self.constant(shift, "int8")]
        zeros = [self.constant([value], dtype) for value, dtype in zero_points]
        return self.op("RESCALE", [x, *factors, *zeros], output, True, rounding, len(shift) > 1)

    def giving(self, *outputs):
        self.outputs = list(outputs)
        return self


def file_of(*blocks, version=(1, 0), region="{}", block="{}"):
    """Each block has a region to itself. The last two arguments make the names of both."""
    tables = [(block.format(b.name), b.operators, b.tensors, b.inputs, b.outputs) for b in blocks]
    regions = [(region.format(b.name), [table]) for b, table in zip(blocks, tables, strict=True)]
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, ((*version, 0, False), regions)), b"TOSA")
    return bytes(builder.Output())
