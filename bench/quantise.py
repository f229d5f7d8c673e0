"""`ferrule quantise` beside ONNX Runtime's quantisers: the error, and the speed that it buys."""

import argparse
import contextlib
import logging
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import calibration
import exports
import ferrule
from bench.arguments import add_corpus, add_options, choose
from bench.timing import time_in_turns
from corpus import Array

_CROPS = 60
_TOKENS = 512
_THE = 504  # SmolLM2's token for "The"


def _pictures(name: str, scratch: Path, arguments: argparse.Namespace) -> tuple[float, bool]:
    """The gain in speed, and whether the error is below the peer's."""
    source, result = calibration.path_of(arguments.corpus, name), scratch / "ours.frl"
    given, held_back = (
        calibration.crops(arguments.corpus, calibration.MODELS[name], _CROPS, seed)
        for seed in (0, 1)
    )
    ferrule.quantise(source, result, given)
    how = {"threads": arguments.threads, "options": dict(arguments.options)}
    nets = [ferrule.load(path, **how) for path in (result, source)]
    error = calibration.worst_error(
        *([[*net.run([x]).values()] for x in held_back] for net in nets)
    )
    after, before = map(median, time_in_turns([partial(net.run, given[:1]) for net in nets], 2))
    theirs: dict[str, float] = {}
    if source.suffix == ".onnx":
        with contextlib.redirect_stdout(sys.stderr):
            theirs = dict(calibration.peer_errors(source, given, held_back, scratch))
    best = min(theirs, key=theirs.__getitem__, default="")
    peer = f"{theirs[best]:.2%} ({best})" if best else ""
    print(f"| {name} | {error:.2%} | {peer} | {before / after:.2f}x |", flush=True)
    return before / after, not best or error < theirs[best]


def _feeds(tokens: Array, before: int = 0) -> exports.Feeds:
    return {
        "input_ids": tokens,
        "attention_mask": np.ones((1, before + tokens.size), np.int64),
        "position_ids": before + np.arange(tokens.size)[None],
    }


def _sampled_text(path: Path) -> Array:
    """Adding Gumbel noise to the logits makes their largest a draw from their softmax."""
    runner, random = (
        ferrule.load(path, options={"carry": "auto"}).runner(),
        np.random.default_rng(0),
    )
    tokens = [_THE]
    while len(tokens) < _TOKENS:
        logits = runner.run(_feeds(np.array([tokens[-1:]]), len(tokens) - 1))["logits"].ravel()
        tokens.append(int(np.argmax(logits + random.gumbel(size=logits.size))))
    return np.array([tokens])


def _next_token_logs(path: Path, tokens: Array) -> Array:
    net = ferrule.load(path, options={"carry": "auto"})
    logits = net.run(_feeds(tokens))["logits"][0].astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def _language(scratch: Path) -> bool:
    """The mean Kullback-Leibler divergence from the float model, over text that it wrote."""
    source = exports.path("smollm2")
    tokens = _sampled_text(source)
    exact, divergences = _next_token_logs(source, tokens), []
    for block in (32, 128):
        ours, theirs = scratch / "ours.frl", scratch / "theirs.onnx"
        ferrule.quantise(source, ours, weights="int4", block=block)
        peer = MatMulNBitsQuantizer(onnx.load(source), block_size=block)
        logging.disable(logging.INFO)
        peer.process()
        onnx.save(peer.model.model, theirs)
        cells = []
        for path in (ours, theirs):
            divergences.append(
                (np.exp(exact) * (exact - _next_token_logs(path, tokens))).sum(-1).mean()
            )
            cells.append(f"{divergences[-1]:.3f} in {path.stat().st_size / 2**20:.0f} MiB")
        print(f"| SmolLM2, blocks of {block} | {' | '.join(cells)} |", flush=True)
    return bool(divergences[0] < divergences[1] and divergences[2] < divergences[3])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.quantise", description=__doc__)
    parser.add_argument("models", nargs="*", help="parts of names (default: all)")
    parser.add_argument("-t", "--threads", type=int, default=1)
    add_corpus(parser)
    add_options(parser)
    arguments = parser.parse_args()
    names = choose(parser, [*calibration.MODELS, "smollm2"], arguments.models)
    with tempfile.TemporaryDirectory() as folder:
        rows = [_pictures(name, Path(folder), arguments) for name in names if name != "smollm2"]
        if rows:
            print(f"| mean | | | {geometric_mean(speed for speed, _ in rows):.2f}x |")
        is_nearer = "smollm2" not in names or _language(Path(folder))
    return 0 if is_nearer and all(is_better for _, is_better in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
