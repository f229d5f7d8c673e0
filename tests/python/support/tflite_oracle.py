"""LiteRT as an oracle. It runs in a child process, because some of its kernels abort."""

import atexit
import copy
import os
import pickle
import struct
import subprocess
import sys

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflite_builder import name_of, operator_code, options, pack, unpack

REFERENCE = "BUILTIN_REF"
OPTIMISED = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
XNNPACK = "AUTO"


class OracleError(Exception):
    """LiteRT refused the model, or crashed on it."""


def read(interpreter, index):
    try:
        return interpreter.get_tensor(index)
    except ValueError:  # it will not hand over an empty tensor
        (port,) = (port for port in interpreter.get_tensor_details() if port["index"] == index)
        return np.empty(0, port["dtype"]).reshape(port["shape"])


def _interpret(model, runs, kernels, every_tensor):
    from ai_edge_litert import interpreter as litert  # only the child needs it

    interpreter = litert.Interpreter(
        model_content=model,
        num_threads=1,
        experimental_op_resolver_type=getattr(litert.OpResolverType, kernels),
        experimental_preserve_all_tensors=every_tensor,
    )
    inputs = interpreter.get_input_details()
    for port, array in zip(inputs, runs[0], strict=True):
        if tuple(port["shape"]) != array.shape:
            interpreter.resize_tensor_input(port["index"], array.shape)
    interpreter.allocate_tensors()
    wanted = [port["index"] for port in interpreter.get_output_details()]
    if every_tensor:
        operators = unpack(model).subgraphs[0].operators
        wanted = [port["index"] for port in inputs]
        wanted += [int(index) for operator in operators for index in operator.outputs]
    results = []
    for arrays in runs:
        for port, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        results.append([(index, read(interpreter, index)) for index in wanted])
    return results


def _serve():
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            reply = _interpret(*request)
        except (ValueError, RuntimeError) as error:
            reply = str(error)
        pickle.dump(reply, replies)
        replies.flush()


class _Child:
    process = None

    def ask(self, *request):
        if self.process is None:
            self.process = subprocess.Popen(
                [sys.executable, __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            reply = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            reply = f"LiteRT ended with status {self.stop()}"
        if isinstance(reply, str):
            raise OracleError(reply)
        return reply

    def stop(self):
        process, self.process = self.process, None
        if process is None:
            return None
        process.communicate()
        return process.returncode


_child = _Child()
atexit.register(_child.stop)


def run_many(model, runs, kernels=REFERENCE):
    """The outputs of each of several runs of one interpreter, which keeps its state."""
    results = _child.ask(model, [[np.asarray(x) for x in run] for run in runs], kernels, False)
    return [[array for _, array in outputs] for outputs in results]


def run(model, inputs, kernels=REFERENCE):
    return run_many(model, [inputs], kernels)[0]


def every_tensor(model, inputs, kernels=REFERENCE):
    """The model's inputs and every operator's outputs, by their tensors' indices."""
    return dict(_child.ask(model, [inputs], kernels, True)[0])


def with_builtins(model):
    """Rewrites MediaPipe's Convolution2DTransposeBias, which LiteRT's own kernels lack."""
    if b"Convolution2DTransposeBias" not in model:
        return model
    table = unpack(model)
    graph = table.subgraphs[0]
    custom = [op for op in graph.operators if name_of(table, op) == "Convolution2DTransposeBias"]
    for operator in custom:
        padding, width, height = struct.unpack_from("<3i", bytes(operator.customOptions))
        shape = np.asarray(graph.tensors[operator.outputs[0]].shape, np.int32)
        table.buffers.append(schema.BufferT(data=shape.view(np.uint8)))
        place = {"name": f"shape_{len(graph.tensors)}", "buffer": len(table.buffers) - 1}
        graph.tensors.append(schema.TensorT(shape=[4], type=schema.TensorType.INT32, **place))
        x, weights, bias = operator.inputs
        operator.inputs = [len(graph.tensors) - 1, weights, x, bias]
        operator.customOptions = None
        operator.builtinOptionsType = schema.BuiltinOptions.TransposeConvOptions
        operator.builtinOptions = options(
            "TransposeConv", padding=padding - 1, strideW=width, strideH=height
        )
        table.operatorCodes[operator.opcodeIndex] = operator_code("TRANSPOSE_CONV")
    return pack(table)


def cut_out(table, operator, values):
    """One operator of an unpacked model as a model, with its inputs from among `values`."""
    graph = table.subgraphs[0]
    used = list(dict.fromkeys(int(i) for i in [*operator.inputs, *operator.outputs] if i >= 0))
    tensors = [copy.copy(graph.tensors[index]) for index in used]
    buffers = [schema.BufferT()]
    for tensor in tensors:
        buffers.append(table.buffers[tensor.buffer])
        tensor.buffer = len(buffers) - 1
    fed = [index for index in used if index in values and index in operator.inputs]
    for index in fed:
        tensors[used.index(index)].shape = list(values[index].shape)
    piece = copy.copy(operator)
    piece.inputs = [used.index(index) if index >= 0 else -1 for index in operator.inputs]
    piece.outputs = [used.index(index) for index in operator.outputs]
    subgraph = schema.SubGraphT(tensors, [used.index(i) for i in fed], piece.outputs, [piece])
    model = schema.ModelT(3, table.operatorCodes, [subgraph], buffers=buffers)
    return pack(model), [values[index] for index in fed]


if __name__ == "__main__":
    _serve()
