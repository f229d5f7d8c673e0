"""Every operator's generators, and the cases that they draw with LiteRT's answers."""

import functools
import zlib

import numpy as np

import tflite_compute_cases  # noqa: F401 (it registers its generators)
import tflite_layout_cases  # noqa: F401 (likewise)
import tflite_oracle as oracle
import tflite_random_cases  # noqa: F401 (likewise)
import tflite_recurrent_cases  # noqa: F401 (likewise)
from tflite_builder import pack, single, unpack
from tflite_cases import GENERATORS, Draw, dequantised


def with_open_input(model):
    table = unpack(model)
    graph = table.subgraphs[0]
    if graph.operators[0].inputs[0] in graph.inputs:
        graph.tensors[0].shapeSignature = [-1] * len(graph.tensors[0].shape)
    return pack(table)


@functools.lru_cache(maxsize=4096)
def prepared(name, index, seed):
    """A case, its model, the inputs of each of its runs, and LiteRT's outputs."""
    kind, generator = GENERATORS[name][index]
    case = generator(name, Draw(kind, [zlib.crc32(name.encode()), index, seed]))
    model, inputs = single(name, case.operands, case.outputs, case.table, case.intermediates)
    runs = [[np.roll(x, run) if run else x for x in inputs] for run in range(case.runs)]
    judged = model
    if seed % 2:
        model = with_open_input(model)
    if case.expected is not None:
        return case, model, runs, [[case.expected]]
    if kind == "hybrid":  # LiteRT would round the inputs to 8 bits as well
        judged, _ = single(name, list(map(dequantised, case.operands)), case.outputs, case.table)
    return case, model, runs, oracle.run_many(judged, runs, case.kernels)
