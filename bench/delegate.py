"""Times LiteRT with Ferrule's delegate beside Ferrule alone: `python -m bench.delegate`.

Both work on tensors that are already in place: LiteRT's `invoke`, and Ferrule's `run` with `out`.
"""

import argparse
import sys
from pathlib import Path
from statistics import median

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

import corpus
import ferrule
from bench.arguments import add_corpus, choose
from bench.timing import time_in_turns


def measure(folder: Path, model: str, threads: int, seconds: float) -> bool:
    """Prints one row, and returns whether the outputs have the same bits."""
    path, inputs = corpus.model_path(folder, model), corpus.inputs(folder, model)
    net = ferrule.load(path, threads=threads)
    delegates = [load_delegate(ferrule.delegate_path())]
    host = Interpreter(str(path), experimental_delegates=delegates, num_threads=threads)
    partitions = sum(node["op_name"] == "DELEGATE" for node in host._get_ops_details())
    host.allocate_tensors()
    for port, value in zip(host.get_input_details(), inputs, strict=True):
        host.set_tensor(port["index"], value)
    host.invoke()
    outputs = net.run(inputs)
    delegated = [host.get_tensor(port["index"]) for port in host.get_output_details()]
    same = all(map(np.array_equal, delegated, outputs.values()))

    own, hosted = time_in_turns([lambda: net.run(inputs, out=outputs), host.invoke], seconds)
    ratio = median(b / a for a, b in zip(own, hosted, strict=True))
    print(
        f"{model:34} {partitions:10} {median(own) * 1e3:10.3f} {median(hosted) * 1e3:12.3f}"
        f" {ratio:6.3f}  {'same' if same else 'DIFFERENT'}",
        flush=True,
    )
    return same


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.delegate", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", help="parts of models' file names (default: every .tflite)")
    add("-t", "--threads", type=int, default=1, help="default: 1")
    add("-s", "--seconds", type=float, default=2, help="for each model (default: 2)")
    add_corpus(parser)
    given = parser.parse_args()
    models = choose(parser, corpus.TFLITE_MODELS, given.models)
    print(f"{'model':34} partitions Ferrule ms delegated ms  ratio  outputs")
    outcomes = [measure(given.corpus, model, given.threads, given.seconds) for model in models]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
