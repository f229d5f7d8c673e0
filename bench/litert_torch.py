"""A CNN, an encoder and a decoder as litert-torch exports them, beside LiteRT.

The first run installs litert-torch and exports the models, with seeded weights.
"""

import argparse
import sys
from functools import partial
from statistics import median

from ai_edge_litert.interpreter import Interpreter

import exports
import ferrule
from bench.arguments import choose
from bench.timing import time_in_turns
from corpus import relative_error

_MODELS = ["torch_cnn", "torch_encoder", "torch_decoder", "torch_decoder_transposed"]


def _compare(name: str, peer: Interpreter, signature: str, threads: int) -> bool:
    theirs = peer.get_signature_runner(signature)
    feeds = exports.signature_feeds(theirs.get_input_details())
    options = {"signature": signature}
    ours = ferrule.load(exports.litert_torch(name), threads=threads, options=options)
    actual = ours.run(feeds)
    error = max(relative_error(actual[port], value) for port, value in theirs(**feeds).items())
    turns = time_in_turns([partial(ours.run, feeds), partial(theirs, **feeds)], 2)
    mine, other = (1e3 * median(times) for times in turns)
    line = (
        f"{f'{name} {signature}':<36}{mine:>11.3f}{other:>10.3f}{other / mine:>7.2f}x{error:>9.1e}"
    )
    print(line if error <= 1e-4 else f"{line}  FAILED: the outputs differ", flush=True)
    return error <= 1e-4


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.litert_torch", description=__doc__)
    parser.add_argument("models", nargs="*", help="parts of names (default: all)")
    parser.add_argument("-t", "--threads", type=int, default=1)
    arguments = parser.parse_args()
    print(f"{'':<36}{'Ferrule ms':>11}{'peer ms':>10}{'speed':>8}{'error':>9}")
    right = []
    for name in choose(parser, _MODELS, arguments.models):
        peer = Interpreter(str(exports.litert_torch(name)), num_threads=arguments.threads)
        right += [_compare(name, peer, x, arguments.threads) for x in peer.get_signature_list()]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
