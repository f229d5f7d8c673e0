"""Each runtime behind one call that sets the inputs, runs, and fetches every output."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import ferrule
from corpus import Array
from tflite_oracle import with_builtins


@dataclass(frozen=True)
class Runtime:
    name: str
    run: Callable[[], Iterable[Array]]
    reset: Callable[[], None] = lambda: None


def with_ferrule(net: ferrule.Network, inputs: Sequence[Array]) -> Runtime:
    return Runtime("Ferrule", lambda: net.run(inputs).values(), net.reset)


def with_litert(path: Path, inputs: Sequence[Array], threads: int) -> Runtime:
    """At its defaults, which hand every operator that they can to XNNPACK."""
    interpreter = Interpreter(model_content=with_builtins(path.read_bytes()), num_threads=threads)
    interpreter.allocate_tensors()
    input_indices = [tensor["index"] for tensor in interpreter.get_input_details()]
    output_indices = [tensor["index"] for tensor in interpreter.get_output_details()]
    feeds = list(zip(input_indices, inputs, strict=True))

    def run() -> list[Array]:
        for index, value in feeds:
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in output_indices]

    return Runtime("LiteRT", run, interpreter.reset_all_variables)


def with_onnxruntime(path: Path, inputs: Sequence[Array], threads: int, exact: bool) -> Runtime:
    """Unless it is told to be exact, its int8 kernels saturate on x86 processors without VNNI."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feeds = {tensor.name: value for tensor, value in zip(session.get_inputs(), inputs, strict=True)}
    names = [tensor.name for tensor in session.get_outputs()]
    return Runtime("ONNX Runtime" if exact else "inexact", lambda: session.run(names, feeds))


def peers(
    path: Path, inputs: Sequence[Array], threads: int, is_quantised: bool = False
) -> list[Runtime]:
    """The peer that counts, then any that is shown beside it."""
    if path.suffix == ".tflite":
        return [with_litert(path, inputs, threads)]
    settings = [True, False] if is_quantised else [True]
    return [with_onnxruntime(path, inputs, threads, exact) for exact in settings]
