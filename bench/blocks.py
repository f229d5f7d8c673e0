"""Times products with block-quantised weights beside ONNX Runtime's and LiteRT's.

    make bench-blocks ARGS="--threads 2 --isa avx2 smollm"

Each case is a chain of different matrices. For a few rows they are together larger than the caches,
and their rate is also given as a share of the fastest plain read of as much memory.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

import ferrule
import tflite_builder
from bench.ceiling import reader
from block_matrices import draw_matrix, model_of

STREAMED_BYTES, REUSED_BYTES = 96 << 20, 4 << 20
FEW_ROWS = 8


class Case(NamedTuple):
    """Products go from the first width to the second, and back."""

    widths: tuple[int, int]
    bits: int = 4
    block: int = 32
    zeros: str = ""
    accuracy_level: int = 4
    is_tflite: bool = False  # where a block of 0 is a whole channel


CASES = {
    "smollm/square": Case((576, 576)),
    "smollm/wide": Case((576, 1536)),
    "smollm/logits": Case((576, 49152)),
    "exact/smollm": Case((576, 1536), accuracy_level=0),
    "exact/zeros": Case((1024, 3072), 4, 128, "whole", 0),
    "exact/eight": Case((640, 2048), 8, 64, "", 0),
    "other/zeros": Case((1024, 3072), 4, 128, "whole"),
    "other/short": Case((896, 4864), 4, 16),
    "other/odd": Case((1001, 2731), 4, 64, "whole"),
    "other/eight": Case((640, 2048), 8, 64),
    "other/two": Case((2048, 5632), 2, 256),
    "litert/channels": Case((1024, 3072), block=0, is_tflite=True),
    "litert/blocks": Case((576, 1536), is_tflite=True),
}


def build_onnx(case: Case, rows: int) -> tuple[bytes, int, int]:
    """The model, the bytes of its weights, and the number of its products."""
    random = np.random.default_rng(0)
    shapes = [case.widths, case.widths[::-1]]
    pair = [draw_matrix(random, *shape, case.bits, case.block, case.zeros) for shape in shapes]
    for matrix in pair:  # so that the chain neither grows nor fades
        matrix.scales /= np.linalg.norm(matrix.floats()) / len(matrix.fields) ** 0.5
    nodes: list[Any] = []
    constants, size = [], 0
    while size < (STREAMED_BYTES if rows <= FEW_ROWS else REUSED_BYTES):
        i, matrix = len(nodes), pair[len(nodes) % 2]
        # No runtime may find that two matrices are the same.
        matrix.fields[i % len(matrix.fields)] ^= 1
        matrix.scales = matrix.scales * random.choice(np.array([-1, 1], "f"), matrix.scales.shape)
        parts = matrix.constants(f"w{i}")
        nodes.append(matrix.node(f"y{i - 1}" if i else "x", f"w{i}", f"y{i}", case.accuracy_level))
        constants += parts
        size += sum(len(part.raw_data) for part in parts)
    return model_of(nodes, constants, rows, case.widths[0]), size, len(nodes)


def build_tflite(case: Case, rows: int) -> tuple[bytes, int, int]:
    random, model = np.random.default_rng(0), tflite_builder.Model()
    graph, size, products = model.main, 0, 0
    x = graph.input(np.float32, [rows, case.widths[0]], name="x")
    while size < (STREAMED_BYTES if rows <= FEW_ROWS else REUSED_BYTES):
        depth, columns = case.widths[:: -1 if products % 2 else 1]
        scales = np.full((columns, depth // (case.block or depth)), (18.7 * depth) ** -0.5, "e")
        values = random.integers(-7, 8, (columns, depth), np.int8)
        by_channel = None if case.block else tflite_builder.Scale(scales[:, 0].astype("f"), 0, 0)
        weights = graph.constant(values, by_channel, "INT4")
        if case.block:
            graph.table.tensors[weights].quantization = schema.QuantizationParametersT(
                detailsType=schema.QuantizationDetails.BlockwiseQuantization,
                details=schema.BlockwiseQuantizationT(graph.constant(scales), -1, case.block),
            )
        result = tflite_builder.Spec(np.float32, None, [rows, columns])
        table = tflite_builder.options("FullyConnected", asymmetricQuantizeInputs=True)
        x = graph.op("FULLY_CONNECTED", [x, weights, -1], result, table)
        size, products = size + values.size // 2 + scales.nbytes, products + 1
    graph.output(x)
    return model.build(), size, products


def open_peer(case: Case, model: bytes, x: NDArray[Any], threads: int) -> Callable[[], Any]:
    if not case.is_tflite:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # in the other's turn
        return functools.partial(ort.InferenceSession(model, options).run, None, {"x": x})
    interpreter = Interpreter(model_content=model, num_threads=threads)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def invoke() -> list[NDArray[Any]]:
        interpreter.set_tensor(source["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(result["index"])]

    return invoke


def least_seconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    def seconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    turns = [[min(seconds(call) for _ in range(3)) for call in calls] for _ in range(rounds)]
    return list(np.min(turns, 0))


def measure(case: Case, rows: int, args: argparse.Namespace) -> tuple[bool, str]:
    """Whether the results agree, and the figures."""
    model, size, products = (build_tflite if case.is_tflite else build_onnx)(case, rows)
    feed = {"x": np.random.default_rng(1).standard_normal((rows, case.widths[0]), np.float32)}
    theirs = open_peer(case, model, feed["x"], args.threads)
    start = time.perf_counter()
    net = ferrule.load(model, threads=args.threads, options={"cpu.isa": args.isa})
    (got,) = net.run(feed).values()
    loading = time.perf_counter() - start
    (wanted,) = theirs()
    # The two round the inputs differently, and each product in the chain adds to the distance.
    limit = (0.02 if case.accuracy_level == 4 else 2e-6) * products**0.5
    agrees = bool(np.linalg.norm(got - wanted) < limit * np.linalg.norm(wanted))
    with reader(size, args.threads) as read:
        peer, own, plain = least_seconds([theirs, lambda: net.run(feed), read], args.rounds)
    figures = f"{peer / own:6.2f}x {peer * 1e3:8.2f} {own * 1e3:8.2f} {size / loading / 1e9:9.2f}"
    if rows <= FEW_ROWS:
        figures += f" {size / own / 1e9:6.1f} {plain / own:6.0%}"
    return agrees, figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("filters", nargs="*", help="only cases whose names hold one of these")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 4, 128])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--isa", default="auto", help="Ferrule's level; the peer keeps its best")
    args = parser.parse_args()
    print("case            rows   ratio  peer ms   own ms load GB/s   GB/s  share")
    all_agree = True
    for name, case in CASES.items():
        for rows in args.rows if any(part in name for part in args.filters or [""]) else []:
            agrees, figures = measure(case, rows, args)
            all_agree &= agrees
            print(f"{name:15}{rows:5} {figures}{'' if agrees else '  WRONG'}", flush=True)
    return int(not all_agree)


if __name__ == "__main__":
    sys.exit(main())
