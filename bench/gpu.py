"""Times the opencl backend beside PyTorch with cuDNN, replayed as a CUDA graph.

Run `python -m bench.gpu` after `make`, with a Python that has PyTorch for CUDA, torchvision,
transformers, onnx, onnxruntime and ml_dtypes.
"""

import argparse
import copy
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

import ferrule
import opencl_caller
from bench import gpu_models
from bench.timing import time_in_turns
from corpus import relative_error

MODELS = [
    "mobilenet_v2",
    "efficientnet_b0",
    "resnet50",
    "convnext_tiny",
    "swin_t",
    "bert",
    "vit_b_16",
]
SETTINGS = [(1, "fp32"), (1, "fp16"), (32, "fp16")]
MORE_SETTINGS = {"mobilenet_v2": [(32, "fp32")], "resnet50": [(32, "fp32"), (32, "int8")]}
# The int8 model is compared with the float one, so its error is that of quantising.
BOUNDS = {"fp32": 1e-4, "fp16": 2e-2, "int8": 1e-1}
RUNNERS = 4


@dataclass
class Row:
    name: str
    batch: int
    precision: str

    def path(self, folder: Path) -> Path:
        return folder / f"{self.name}{'_int8' * (self.precision == 'int8')}.onnx"

    def open(self, folder: Path, device: Any, options: dict[str, str]) -> Any:
        options = {**options, "precision": "fp16" if self.precision == "fp16" else "fp32"}
        for index, x in enumerate(gpu_models.example(self.name, self.batch)):
            options[f"shape.x{index}"] = "x".join(map(str, x.shape))
        return opencl_caller.Network(self.path(folder), {"context": device.context}, options)


def rows_of(name: str) -> list[Row]:
    return [Row(name, *setting) for setting in SETTINGS + MORE_SETTINGS.get(name, [])]


def prepare(name: str, folder: Path, options: dict[str, str]) -> None:
    """Leaves the model's files and its compiled programs in the folder."""
    torch.set_num_threads(2)
    if not (path := folder / f"{name}.onnx").exists():
        model = gpu_models.make(name)
        torch.save(model, path.with_suffix(".pt"))
        gpu_models.export(name, model, path)
    device = opencl_caller.Device()

    def compile_for(row: Row) -> None:
        if not row.path(folder).exists():
            gpu_models.quantise(name, path, row.path(folder))
        row.open(folder, device, {**options, "opencl.tuning": "none"}).close()

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_for, rows_of(name)))


def capture(
    model: Any, inputs: list[Any], dtype: Any, layout: Any
) -> tuple[Callable[[], None], Any]:
    model = copy.deepcopy(model).to(dtype, memory_format=layout)
    inputs = [x.to(dtype, memory_format=layout) if x.ndim == 4 else x for x in inputs]
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            model(*inputs)
        with torch.cuda.graph(graph):
            y = model(*inputs)

    def replay(keep: object = (model, inputs)) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay, y


def compare(row: Row, model: Any, device: Any, network: Any) -> bool:
    """PyTorch's time is the better of its two layouts. Beside int8 it runs in float16."""
    given = gpu_models.example(row.name, row.batch)
    inputs = [x.cuda() for x in given]
    with torch.no_grad():
        precise = [x.double() if x.is_floating_point() else x for x in inputs]
        exact = copy.deepcopy(model).double()(*precise).cpu().numpy()
    dtype = torch.float32 if row.precision == "fp32" else torch.float16
    layouts = torch.contiguous_format, torch.channels_last
    peers = [capture(model, inputs, dtype, layout) for layout in layouts]

    poison = np.full(exact.shape, np.nan, np.float32)
    output = device.upload(poison)
    for index, x in enumerate(given):
        network.bind_input(device.upload(x.numpy()), x.numpy(), index=index)
    network.bind_output(output, poison)

    turns = time_in_turns([network.run, *(replay for replay, _ in peers)], 0.3)
    ours, *theirs = (1000 * median(times) for times in turns)
    error = relative_error(device.download(output, poison), exact)
    their_error = max(relative_error(y.float().cpu().numpy(), exact) for _, y in peers)
    print(
        f"{row.name:15} {row.batch:5} {row.precision:>9} {ours:8.3f} {min(theirs):8.3f} "
        f"{min(theirs) / ours:6.2f} {error:8.1e} {their_error:8.1e}  {network.device}",
        flush=True,
    )
    network.close()
    return max(error, their_error) < BOUNDS[row.precision]


def time_to_be_ready(path: Path, options: dict[str, str]) -> None:
    settings = [f"{key}={value}" for key, value in {**options, "shape.x0": "1x3x224x224"}.items()]
    command = [sys.executable, "-m", "bench.ready", str(path), *settings]
    # An OpenCL loader may cut up the process's own list of drivers; os.environ still has it whole.
    lines = [subprocess.check_output(command, env=os.environ, text=True) for _ in range(3)]
    lines.sort(key=lambda line: float(line.split()[0]))
    print(f"{path.stem} is ready in {lines[1]}", end="")


def time_runners(path: Path, options: dict[str, str]) -> bool:
    """Each runner has a thread, takes its input from the host and gives its output there."""
    net = ferrule.load(path, ["opencl"], options={**options, "shape.x0": "1x3x224x224"})
    frames = [gpu_models.example(path.stem, 1)[0].numpy() for _ in range(RUNNERS)]
    expected = [net.run([frame])[net.outputs[0].name] for frame in frames]

    def runs_in_a_second(index: int) -> int:
        runner, count = net.runner(), 0
        runner.run([frames[index]])
        end = time.perf_counter() + 1
        while time.perf_counter() < end:
            (y,) = runner.run([frames[index]]).values()
            count += 1
        return count if np.array_equal(y, expected[index]) else 0

    with ThreadPoolExecutor(RUNNERS) as pool:
        one, many = (list(pool.map(runs_in_a_second, range(count))) for count in (1, RUNNERS))
    print(f"{path.stem}: {sum(one)} runs a second with one runner, {sum(many)} with {RUNNERS}")
    return all(one + many)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="bert, or of torchvision")
    parser.add_argument("--tuning", choices=["none", "quick", "full"], default="none")
    parser.add_argument("--folder", type=Path, help="keeps the models, programs and tuning")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False

    is_right = True
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        options = {"cache_dir": str(folder), "opencl.tuning": arguments.tuning}
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            for job in [pool.submit(prepare, name, folder, options) for name in arguments.models]:
                job.result()
        device = opencl_caller.Device()
        print("model           batch precision  Ferrule  PyTorch  speed    error   theirs  (ms)")
        for name in arguments.models:
            model = torch.load(folder / f"{name}.pt", weights_only=False).cuda()
            for row in rows_of(name):
                is_right &= compare(row, model, device, row.open(folder, device, options))
        if MODELS[0] in arguments.models:
            time_to_be_ready(folder / f"{MODELS[0]}.onnx", options)
            is_right &= time_runners(folder / f"{MODELS[0]}.onnx", options)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
