"""Times float16 and bfloat16 copies of float32 ONNX models beside the originals.

    make bench-twins ARGS="model.onnx --threads 1 2"

With no files it takes the sweep's cases of several layers. A figure is the copy's time over the
original's, and in brackets how far its results are from the original's, by relative L2 distance.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import ferrule
from bench import sweep_cases
from bench.sweep_graphs import Feed

KINDS = {"float16": TensorProto.FLOAT16, "bfloat16": TensorProto.BFLOAT16}
CASES = (
    "conv/3x3",
    "conv/depthwise_5x5",
    "product/many_rows",
    "attention/encoder",
    "recurrent/lstm",
)
OPEN_SIZE, ROUNDS, BURST_SECONDS = 128, 15, 0.01


def narrowed(original: bytes, kind: int) -> bytes:
    """Every float32 tensor gets the type, but for a resize's region and scales."""
    model = onnx.load_from_string(original)
    graph, dtype = model.graph, helper.tensor_dtype_to_np_dtype(kind)
    kept = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    tensors = [tensor for tensor in graph.initializer if tensor.name not in kept]
    for node in graph.node:
        for attribute in node.attribute if node.output[0] not in kept else []:
            tensors += [attribute.t] if attribute.HasField("t") else []
            if (
                node.op_type == "Cast"
                and attribute.name == "to"
                and attribute.i == TensorProto.FLOAT
            ):
                attribute.i = kind
    for tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT:
            values = np.clip(numpy_helper.to_array(tensor), -65504, 65504).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for port in [*graph.input, *graph.output]:
        if port.type.tensor_type.elem_type == TensorProto.FLOAT and port.name not in kept:
            port.type.tensor_type.elem_type = kind
    del graph.value_info[:]
    return bytes(model.SerializeToString())


def models(files: list[Path]) -> Iterator[tuple[str, bytes, Feed]]:
    for name in () if files else CASES:
        model, feeds = sweep_cases.build(name, 0)
        yield name, model, feeds[0]
    for path in files:
        model, rng, feed = onnx.load(path).SerializeToString(), np.random.default_rng(0), {}
        for port in ferrule.load(model).inputs:
            shape = [
                size or (OPEN_SIZE if axis else 1) for axis, size in enumerate(port.shape or ())
            ]
            dtype = np.dtype(port.dtype)
            feed[port.name] = (rng.random(shape) + (dtype.kind != "f")).astype(dtype)
        yield f"{path.parent.name}/{path.name}", model, feed


def compare(model: bytes, feed: Feed, threads: int, clock: Callable[[], float]) -> str:
    nets = [
        ferrule.load(each, threads=threads)
        for each in (model, *(narrowed(model, kind) for kind in KINDS.values()))
    ]
    feeds = [{port.name: feed[port.name].astype(port.dtype) for port in n.inputs} for n in nets]
    results = [
        next(iter(n.run(x).values())).astype(float) for n, x in zip(nets, feeds, strict=True)
    ]
    times: list[list[float]] = [[] for _ in nets]
    for _ in range(ROUNDS):
        for net, given, own in zip(nets, feeds, times, strict=True):
            net.run(given)
            start, runs = clock(), 0
            while clock() - start < BURST_SECONDS:
                net.run(given)
                runs += 1
            own.append((clock() - start) / runs)
    line = f"{statistics.median(times[0]) * 1e3:10.3f}"
    for own, result in zip(times[1:], results[1:], strict=True):
        ratio = statistics.median(np.divide(own, times[0]))
        distance = np.linalg.norm(result - results[0]) / np.linalg.norm(results[0])
        line += f"  {ratio:6.3f} ({distance:.0e})"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    print(f"{'':40} threads float32 ms", *(f"{kind:>15}" for kind in KINDS))
    for name, model, feed in models(args.files):
        for threads in args.threads:
            print(f"{name:40} {threads:7} {compare(model, feed, threads, clock)}", flush=True)


if __name__ == "__main__":
    main()
