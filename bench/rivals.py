"""OpenVINO, ncnn and MNN, which are timed beside the peer where they can run a model."""

import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import ferrule
from bench import BUILD, ROOT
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


def _python(code: str, *arguments: object) -> bool:
    command = [sys.executable, "-c", f"import sys, bench; {code}", *map(str, arguments)]
    return not subprocess.run(command, cwd=ROOT, capture_output=True, check=False).returncode


def _converted(name: str, subject: Subject, threads: int) -> Runtime:
    """Converts once. Some converted models crash their runtime, so another process tries first."""
    convert, load = _CONVERTERS[name]
    folder = BUILD / "bench" / f"{subject.name}.{name}"
    verdict = folder / "verdict"
    if not verdict.exists() or verdict.stat().st_mtime < subject.path.stat().st_mtime:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        convert(subject, folder)
        (folder / "subject").write_bytes(pickle.dumps(subject))
        runs = _python("import bench.rivals; bench.rivals.try_once(*sys.argv[1:])", name, folder)
        verdict.write_text("" if runs else "it does not convert to a model that runs")
    if problem := verdict.read_text():
        raise CannotRunError(problem)
    return load(subject, folder, threads)


def try_once(name: str, folder: str) -> None:
    subject = pickle.loads(Path(folder, "subject").read_bytes())
    _CONVERTERS[name][1](subject, Path(folder), 1).run()


def _convert_for_ncnn(subject: Subject, folder: Path) -> None:
    """By pnnx, its makers' converter. The package needs PyTorch, but the program in it does not."""
    spec = find_spec("pnnx")
    assert spec and spec.origin
    (folder / "model.onnx").symlink_to(subject.path.resolve())
    shapes = ",".join(str(list(x.shape)).replace(" ", "") for x in subject.inputs)
    command = [str(Path(spec.origin).with_name("pnnx")), "model.onnx", f"inputshape={shapes}"]
    subprocess.run([*command, "fp16=0"], cwd=folder, capture_output=True, check=False)


def _load_ncnn(subject: Subject, folder: Path, threads: int) -> Runtime:
    """Set for float32. Its tensors have no batch axis."""
    import ncnn

    layers, weights = folder / "model.ncnn.param", folder / "model.ncnn.bin"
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


def _with_ncnn(subject: Subject, threads: int) -> Runtime:
    if not subject.name.endswith("_f32.onnx"):
        raise CannotRunError("its converter takes only float32 ONNX")
    if any(x.dtype != np.float32 for x in subject.inputs):
        raise CannotRunError("an input is not float32")
    return _converted("ncnn", subject, threads)


def _convert_for_mnn(subject: Subject, folder: Path) -> None:
    """MNN.tools installs packages and reports to its makers, so this calls the module behind it."""
    flags = ["-f", subject.path.suffix[1:].upper(), "--keepInputFormat=1"]
    files = ["--modelFile", subject.path, "--MNNModel", folder / "model.mnn"]
    _python("import _tools; _tools.mnnconvert(sys.argv)", *flags, *files)


def _load_mnn(subject: Subject, folder: Path, threads: int) -> Runtime:
    """Set for fixed shapes."""
    from MNN import expr, nn

    ports = ferrule.load(subject.path)
    module = nn.load_module_from_file(
        str(folder / "model.mnn"),
        [tensor.name for tensor in ports.inputs],
        [tensor.name for tensor in ports.outputs],
        runtime_manager=nn.create_runtime_manager(({"numThread": threads},)),
        shape_mutable=False,
    )
    order = expr.NHWC if subject.path.suffix == ".tflite" else expr.NCHW
    types = [getattr(expr, x.dtype.name.removesuffix("32")) for x in subject.inputs]

    def run() -> list[Array]:
        inputs = [
            expr.const(x, x.shape, order, t) for x, t in zip(subject.inputs, types, strict=True)
        ]
        outputs = [expr.convert(y, order) for y in module.forward(inputs)]
        return [y.read().astype(like.dtype) for y, like in zip(outputs, ports.outputs, strict=True)]

    return Runtime("MNN", run)


_CONVERTERS = {"ncnn": (_convert_for_ncnn, _load_ncnn), "MNN": (_convert_for_mnn, _load_mnn)}

# By the name of each one's package, in lower case.
RIVALS: dict[str, Callable[[Subject, int], Runtime]] = {
    "OpenVINO": _with_openvino,
    "ncnn": _with_ncnn,
    "MNN": partial(_converted, "MNN"),
}


def installed() -> list[str]:
    packages = {package.name.lower() for package in distributions()}
    return [name for name in RIVALS if name.lower() in packages]
