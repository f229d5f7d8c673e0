"""Times the opencl backend beside PyTorch with cuDNN, replayed as a CUDA graph.

Run `python -m bench.gpu` after `make`, with a Python that has PyTorch for CUDA, torchvision, onnx
and ml_dtypes. The models have seeded weights, so nothing is downloaded.
"""

import argparse
import copy
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import torchvision

import opencl_caller
from bench.timing import time_in_turns
from corpus import relative_error

MODELS = ["mobilenet_v2", "resnet50"]
SETTINGS = [(1, "fp32"), (32, "fp32"), (32, "fp16")]
BOUNDS = {"fp32": 1e-4, "fp16": 2e-2}


def make_model(name: str) -> Any:
    """Its batch norms take their statistics from noise, so that no layer's values die away."""
    torch.manual_seed(0)
    model = getattr(torchvision.models, name)().cuda()
    for key, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            # As in a trained network, a block adds little to its input and cuts off little.
            torch.nn.init.constant_(module.weight, 0.2 if key.endswith("bn3") else 1)
            torch.nn.init.uniform_(module.bias, 0.5, 1.5)
    with torch.no_grad():
        model(torch.randn(8, 3, 224, 224, device="cuda"))
    return model.eval()


def export(model: Any, path: Path) -> None:
    example = (torch.zeros(1, 3, 224, 224, device="cuda"),)
    axes = {"x": {0: "batch"}}
    torch.onnx.export(model, example, path, input_names=["x"], dynamic_axes=axes, dynamo=False)


def capture(model: Any, x: Any, precision: str, layout: Any) -> tuple[Callable[[], None], Any]:
    dtype = torch.float16 if precision == "fp16" else torch.float32
    model = copy.deepcopy(model).to(dtype, memory_format=layout)
    x = x.to(dtype, memory_format=layout)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            model(x)
        with torch.cuda.graph(graph):
            y = model(x)

    def replay(keep: object = (model, x)) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay, y


def compare(model: Any, path: Path, batch: int, precision: str, options: dict[str, str]) -> bool:
    """PyTorch's time is the better of its two layouts."""
    x = torch.randn(batch, 3, 224, 224, device="cuda")
    with torch.no_grad():
        exact = copy.deepcopy(model).double()(x.double()).cpu().numpy()
    layouts = torch.contiguous_format, torch.channels_last
    peers = [capture(model, x, precision, layout) for layout in layouts]

    device = opencl_caller.Device()
    options = {**options, "precision": precision, "shape.x": f"{batch}x3x224x224"}
    network = opencl_caller.Network(path, {"queue": device.queue}, options)
    given, poison = x.cpu().numpy(), np.full(exact.shape, np.nan, np.float32)
    output = device.upload(poison)
    network.bind_input(device.upload(given), given)
    network.bind_output(output, poison)

    turns = time_in_turns([network.run, *(replay for replay, _ in peers)], 1)
    ours, *theirs = (1000 * median(times) for times in turns)
    error = relative_error(device.download(output, poison), exact)
    their_error = max(relative_error(y.float().cpu().numpy(), exact) for _, y in peers)
    print(
        f"{path.stem:13} {batch:5} {precision:>9} {ours:8.3f} {min(theirs):8.3f} "
        f"{min(theirs) / ours:6.2f} {error:8.1e} {their_error:8.1e}  {network.device}",
        flush=True,
    )
    network.close()
    return max(error, their_error) < BOUNDS[precision]


def time_to_be_ready(path: Path, options: dict[str, str]) -> None:
    settings = [f"{key}={value}" for key, value in {**options, "shape.x": "1x3x224x224"}.items()]
    command = [sys.executable, "-m", "bench.ready", str(path), *settings]
    # An OpenCL loader may cut up the process's own list of drivers; os.environ still has it whole.
    lines = [subprocess.check_output(command, env=os.environ, text=True) for _ in range(5)]
    lines.sort(key=lambda line: float(line.split()[0]))
    print(f"{path.stem} is ready in {lines[2]}", end="")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="of torchvision")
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
        print("model         batch precision  Ferrule  PyTorch  speed    error   theirs  (ms)")
        for name in arguments.models:
            model, path = make_model(name), folder / f"{name}.onnx"
            if not path.exists():
                export(model, path)
            for batch, precision in SETTINGS:
                is_right &= compare(model, path, batch, precision, options)
            time_to_be_ready(path, options)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
