"""How nearly the steps of `ferrule profile` add up to the median of `ferrule bench`."""

import argparse
import json
import os
import statistics
import subprocess
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("FERRULE_BUILD") or Path(__file__).resolve().parents[1] / "build")
MODELS = [
    "mobilenet_v2_224_i8.tflite",
    "ssd_mobilenet_v1_u8.tflite",
    "deeplabv3_dm05_u8.tflite",
    "movenet_lightning_i8.tflite",
    "fastestdet_f32.onnx",
    "ultraface_rfb_f32.onnx",
]


def report(command: str, model: Path, threads: int) -> Any:
    words = [str(model), "-t", str(threads), "--seconds", "0.2", "--json"]
    done = subprocess.run([BUILD / "ferrule", command, *words], capture_output=True, check=True)
    return json.loads(done.stdout)


def ratio(model: Path, threads: int) -> float:
    total: float = report("profile", model, threads)["total_ms"]
    median: float = report("bench", model, threads)["run_ms"]["median"]
    return total / median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="files in FERRULE_CORPUS/models")
    parser.add_argument("-t", "--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if "FERRULE_CORPUS" not in os.environ:
        parser.error("FERRULE_CORPUS must name the model corpus")
    print("| model |", " | ".join(f"`-t {threads}`" for threads in arguments.threads), "|")
    print("|---" * (1 + len(arguments.threads)) + "|")
    for name in arguments.models:
        model = Path(os.environ["FERRULE_CORPUS"], "models", name)
        medians = [
            statistics.median(ratio(model, threads) for _ in range(arguments.rounds))
            for threads in arguments.threads
        ]
        print(f"| {name} |", " | ".join(f"{each:.3f}" for each in medians), "|", flush=True)


if __name__ == "__main__":
    main()
