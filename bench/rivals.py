"""OpenVINO and ncnn, which are timed beside the peer where they can run a model."""

import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bench import BUILD
from bench.runtimes import Runtime
from bench.suite import Subject
from corpus import Array
from tflite_oracle import with_builtins


class CannotRunError(Exception):
    pass


def _with_openvino(subject: Subject, threads: int) -> Runtime:
    """Set for latency and float32, and told the inputs' shapes."""
    # Its converter is not needed, and reports to its makers as soon as it is imported.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    path = subject.path
    if path.suffix == ".tflite":
        path = BUILD / "bench" / "openvino.tflite"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(with_builtins(subject.path.read_bytes()))
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    core = openvino.Core()
    try:
        model = core.read_model(path)
        if model.is_dynamic():
            model.reshape({index: list(x.shape) for index, x in enumerate(subject.inputs)})
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        request.infer(subject.inputs)
    except RuntimeError as error:
        raise CannotRunError("it does not load") from error
    inputs = [tensor.data for tensor in request.input_tensors]

    def run() -> list[Array]:
        for place, value in zip(inputs, subject.inputs, strict=True):
            place[...] = value
        return list(request.infer().values())

    return Runtime("OpenVINO", run, request.reset_state)


def _convert_for_ncnn(subject: Subject) -> tuple[Path, Path]:
    """By pnnx, its makers' converter. The package needs PyTorch, but the program in it does not."""
    spec = find_spec("pnnx")
    assert spec and spec.origin
    folder = BUILD / "bench" / f"{subject.name}.ncnn"
    link = folder / "model.onnx"
    files = folder / "model.ncnn.param", folder / "model.ncnn.bin"
    if not link.exists() or link.lstat().st_mtime < subject.path.stat().st_mtime:
        folder.mkdir(parents=True, exist_ok=True)
        for stale in (link, *files):
            stale.unlink(missing_ok=True)
        link.symlink_to(subject.path.resolve())
        shapes = ",".join(str(list(x.shape)).replace(" ", "") for x in subject.inputs)
        command = [str(Path(spec.origin).with_name("pnnx")), link.name, f"inputshape={shapes}"]
        subprocess.run([*command, "fp16=0"], cwd=folder, capture_output=True, check=False)
    if not all(file.exists() for file in files):
        raise CannotRunError("it does not convert")
    return files


def _with_ncnn(subject: Subject, threads: int) -> Runtime:
    """Set for float32. Its tensors have no batch axis."""
    if subject.path.suffix != ".onnx" or subject.is_quantised:
        raise CannotRunError("its converter takes only float ONNX")
    if any(x.dtype != np.float32 for x in subject.inputs):
        raise CannotRunError("an input is not float32")
    import ncnn

    layers, weights = _convert_for_ncnn(subject)
    net = ncnn.Net()
    net.opt.num_threads = threads
    for setting in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{setting}", False)
    if net.load_param(str(layers)) or net.load_model(str(weights)):
        raise CannotRunError("it does not load")
    names = [f"out{index}" for index in range(len(net.output_names()))]

    def run() -> list[Array]:
        with net.create_extractor() as extractor:
            for index, x in enumerate(subject.inputs):
                extractor.input(f"in{index}", ncnn.Mat(x[0]).clone())
            return [np.array(extractor.extract(name)[1])[None] for name in names]

    return Runtime("ncnn", run)


# By the name of each one's package, in lower case.
RIVALS: dict[str, Callable[[Subject, int], Runtime]] = {
    "OpenVINO": _with_openvino,
    "ncnn": _with_ncnn,
}
