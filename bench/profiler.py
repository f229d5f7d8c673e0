"""How nearly the steps of `ferrule profile` add up to the median of `ferrule bench`."""

import argparse
import statistics
from pathlib import Path

from bench.arguments import add_corpus
from bench.command import report_of
from corpus import model_path

MODELS = [
    "mobilenet_v2_224_i8.tflite",
    "ssd_mobilenet_v1_u8.tflite",
    "deeplabv3_dm05_u8.tflite",
    "movenet_lightning_i8.tflite",
    "fastestdet_f32.onnx",
    "ultraface_rfb_f32.onnx",
]


def ratio(model: Path, threads: int) -> float:
    words = model, "-t", threads, "--seconds", 0.2
    total: float = report_of("profile", *words)["total_ms"]
    median: float = report_of("bench", *words)["run_ms"]["median"]
    return total / median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="files of the corpus")
    parser.add_argument("-t", "--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    add_corpus(parser)
    arguments = parser.parse_args()
    print("| model |", " | ".join(f"`-t {threads}`" for threads in arguments.threads), "|")
    print("|---" * (1 + len(arguments.threads)) + "|")
    for name in arguments.models:
        model = model_path(arguments.corpus, name)
        medians = [
            statistics.median(ratio(model, threads) for _ in range(arguments.rounds))
            for threads in arguments.threads
        ]
        print(f"| {name} |", " | ".join(f"{each:.3f}" for each in medians), "|", flush=True)


if __name__ == "__main__":
    main()
