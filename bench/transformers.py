"""Published transformers beside ONNX Runtime: inference, planning, decoding and memory.

Run `make bench-transformers`. The first run fetches and exports the models.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import numpy as np

import exports
import ferrule
from bench import decoding, report
from bench.arguments import add_options
from bench.decoding import Setting, peer_session, show
from bench.timing import USUAL, time_in_turns
from corpus import Array, relative_error
from exports import Feeds

Run = Callable[[Feeds], Sequence[Array]]

_TOKENS = 128
_SENTENCE = exports.sentences([_TOKENS])


class Pair:
    """One model in both runtimes, each at its defaults but for exact int8."""

    def __init__(self, name: str, setting: Setting) -> None:
        path = exports.path(name)
        session = peer_session(path, setting.threads)
        self.setting = setting
        self.net = ferrule.load(path, threads=setting.threads, options=setting.options)
        self.runs: list[Run] = [lambda x: [*self.net.run(x).values()], partial(session.run, None)]


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _time(label: str, feeds: Feeds, pair: Pair, aim: float | None, check: str) -> None:
    calls = [partial(run, feeds) for run in pair.runs]
    ours, theirs = map(median, time_in_turns(calls, 2, USUAL._replace(clock=pair.setting.clock)))
    show(label, ours, theirs, aim, check)


def infer(label: str, feeds: Feeds, pair: Pair) -> bool:
    error = relative_error(*(run(feeds)[0] for run in pair.runs))
    _time(label, feeds, pair, None, f"error {error:.1e}")
    return error <= 1e-4


def infer_quantised(pair: Pair) -> bool:
    """A last digit can change every later layer's steps, so both are held to the float model."""
    truth = peer_session(exports.path("minilm"), 1).run(None, _SENTENCE)[0]
    ours, theirs = (relative_error(run(_SENTENCE)[0], truth) for run in pair.runs)
    _time(
        "MiniLM, dynamic int8", _SENTENCE, pair, 1.3, f"{ours:.2f} from fp32; the peer {theirs:.2f}"
    )
    return ours <= 1.1 * theirs


def plan(pair: Pair) -> bool:
    """What the first run at a length takes beyond the second."""
    usual = partial(pair.net.run, exports.sentences([_TOKENS]))
    inference = median(time_in_turns([usual], 0)[0])
    packed = pair.net.counters()["weights_packed"]
    calls = (partial(pair.net.run, exports.sentences([length])) for length in range(96, _TOKENS))
    extra = median(_seconds(call) - _seconds(call) for call in calls)
    repacked = pair.net.counters()["weights_packed"] - packed
    print(
        f"{'MiniLM, planning a new length':<48}{extra * 1e3:>11.2f}  {extra / inference:.1%} of an "
        f"inference at {_TOKENS} tokens; {repacked} weights packed again"
    )
    return not repacked


def remember(pair: Pair) -> bool:
    sizes = []
    for shapes in np.array_split(exports.many_shapes(), 4):
        for batch, length in shapes:
            pair.net.run(exports.sentences([length] * batch))
        sizes.append(f"{exports.resident_bytes() / 2**20:.1f}")
    print(f"MiniLM, 1000 shapes: the process has {', '.join(sizes)} MiB after each quarter")
    return True


def _on(name: str, measure: Callable[[Pair], bool], setting: Setting) -> bool:
    return measure(Pair(name, setting))


def one_row(setting: Setting) -> bool:
    """Beside LiteRT, in a process of its own."""
    flags = [f"-O{key}={value}" for key, value in setting.options.items()]
    sys.stdout.flush()
    command = [sys.executable, "-m", "bench.gemv", f"-t{setting.threads}", "-s0.5", *flags]
    return subprocess.run(command).returncode == 0


_CASES: dict[str, Callable[[Setting], bool]] = {
    "int4": decoding.four_bits,
    "start": decoding.start_up,
    "qwen": partial(decoding.seeded, "qwen"),
    "gemma": partial(decoding.seeded, "gemma"),
    "smollm2_int8": partial(decoding.published, "SmolLM2, dynamic int8", "smollm2_int8"),
    "whisper_int8": partial(decoding.published, "Whisper tiny, dynamic int8", "whisper_int8"),
    "smollm2": partial(decoding.published, "SmolLM2, float32", "smollm2"),
    "whisper": partial(decoding.published, "Whisper tiny, float32", "whisper"),
    "distilgpt2": partial(decoding.published, "distilgpt2, float32", "distilgpt2"),
    "minilm": partial(_on, "minilm", partial(infer, f"MiniLM, {_TOKENS} tokens", _SENTENCE)),
    "minilm_int8": partial(_on, "minilm_quantised", infer_quantised),
    "vit": partial(_on, "vit", partial(infer, "ViT-B/16", exports.pictures(1))),
    "encoder": partial(
        _on, "whisper_encoder", partial(infer, "Whisper tiny's encoder", exports.spectrograms(1))
    ),
    "planning": partial(_on, "minilm", plan),
    "memory": partial(_on, "minilm", remember),
    "gemv": one_row,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.transformers", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(_CASES)} (default: all)")
    parser.add_argument("-t", "--threads", type=int, action="append", help="default: 1 and 2")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    add_options(parser)
    arguments = parser.parse_args()
    for case in set(arguments.cases) - set(_CASES):
        parser.error(f"there is no case '{case}'")
    options = dict(arguments.options)
    print("; ".join(f"{key}: {value}" for key, value in report.describe_machine([]).items()))
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    failed = []
    for threads in arguments.threads or [1, 2]:
        print(
            f"\n{f'threads: {threads}':<48}{'Ferrule ms':>11}{'peer ms':>10}{'speed':>8}{'aim':>7}"
        )
        for case in arguments.cases or _CASES:
            if not _CASES[case](Setting(threads, options, clock)):
                failed.append(case)
    if failed:
        print(f"FAILED: {', '.join(failed)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
