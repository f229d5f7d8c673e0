"""The cases of bench/transformers.py that generate text.

ONNX Runtime is passed its cache. Ferrule carries its own or, through `ferrule.onnxruntime`, is
passed it by the same code. Every side is fed the same tokens.
"""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnxruntime

import decoders
import exports
import ferrule
import ferrule.onnxruntime
from bench import allocations, ceiling
from bench.command import report_of
from bench.timing import settle
from corpus import Array, relative_error
from generation import Carried, Decoder, Feeds, Passed, logits_over, sample

_MIB = 1 << 20
_PROMPT = 128
_STEPS = 24  # in a turn: more lengths than a network keeps plans for
_ROUNDS = 5
_CHECKED_STEPS = 16
_STEADY_STEPS = 1000
# Two roundings of the same arithmetic differ by about this much in their distance from floats.
_LEEWAY = 1.05


@dataclass(frozen=True)
class Setting:
    threads: int
    options: dict[str, str]
    clock: Callable[[], float]


def peer_session(path: Path, threads: int) -> Any:
    """At its defaults but for exact int8."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    settings.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])


def show(label: str, ours: float, theirs: float, aim: float | None, note: str = "") -> None:
    figures = f"{ours * 1e3:>11.2f}{theirs * 1e3:>10.2f}{theirs / ours:>7.2f}x"
    figures += f"{aim:>6.2f}x" if aim else " " * 7
    print(f"{label:<48}{figures}  {note}".rstrip(), flush=True)


def _sides(
    path: Path, setting: Setting, others: Feeds | None = None, depth: int = 64
) -> tuple[Carried, Passed]:
    """Ferrule with its cache carried, and the peer."""
    net = ferrule.load(path, None, setting.threads, {"carry": "auto", **setting.options})
    return Carried(net, others), Passed(peer_session(path, setting.threads), others, depth)


def _stand_in(path: Path, setting: Setting) -> Decoder:
    settings = ferrule.onnxruntime.SessionOptions()
    settings.intra_op_num_threads = setting.threads
    return Passed(ferrule.onnxruntime.InferenceSession(path, settings))


def _in_rounds(calls: Sequence[Callable[[], object]], setting: Setting) -> list[float]:
    """Each call's median seconds, after a round that warms up."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + _ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            settle()
            start = setting.clock()
            call()
            taken.append(setting.clock() - start)
    return [median(taken[1:]) for taken in times]


def _feed(decoder: Decoder, steps: Sequence[Sequence[int]]) -> None:
    for tokens in steps:
        decoder.step(tokens)
    decoder.back()


def _decoding(
    sides: Sequence[Decoder],
    text: list[int],
    context: int,
    setting: Setting,
    *others: Callable[[], object],
) -> list[float]:
    """The seconds for a token after so many, and for a call of each of the others."""
    tokens = np.resize(text, context + _STEPS).tolist()
    for side in sides:
        for first in range(side.length, context, _PROMPT):
            side.step(tokens[first : min(first + _PROMPT, context)])
        side.mark()
    calls = [partial(_feed, side, [[token] for token in tokens[context:]]) for side in sides]
    repeated = [partial(_repeat, other) for other in others]
    return [seconds / _STEPS for seconds in _in_rounds([*calls, *repeated], setting)]


def _repeat(call: Callable[[], object]) -> None:
    for _ in range(_STEPS):
        call()


def _bytes_read(path: Path, carried: Carried, context: int, depth: int) -> int:
    """By one step: the weights of the products, and the cache. Packing may narrow the scales."""
    graph = onnx.load(path, load_external_data=False).graph
    used = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input}
    sizes = {
        tensor.name: np.prod(tensor.dims)
        * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in graph.initializer
    }
    weights = sum(size for name, size in sizes.items() if name in used)
    held = carried.runner.counters()["weight_bytes"] - (sum(sizes.values()) - weights)
    pasts = [port.type.tensor_type.shape for port in graph.input if "past" in port.name]
    heads = sum(shape.dim[1].dim_value for shape in pasts)
    return int(min(weights, held)) + heads * (context + _STEPS // 2) * depth * 4


def _decode_by_bandwidth(
    sides: Sequence[Decoder], text: list[int], context: int, size: int, setting: Setting
) -> tuple[list[float], str]:
    with ceiling.reader(size, setting.threads) as read:
        *times, reading = _decoding(sides, text, context, setting, read)
    return times, f"{reading / times[0]:.0%} of {size / reading / 1e9:.1f} GB/s"


def _logits(decoder: Decoder, text: list[int]) -> Array:
    return logits_over(decoder, text[:-_CHECKED_STEPS], text[-_CHECKED_STEPS:])


def _is_near(sides: Sequence[Decoder], text: list[int], truth: Array) -> tuple[bool, str]:
    """The last side is the peer."""
    *ours, theirs = (relative_error(_logits(side, text), truth) for side in sides)
    note = f"logits {max(ours):.3g} from float32's; the peer's {theirs:.3g}"
    return max(ours) <= max(_LEEWAY * theirs, 1e-4), note


# ---- Published models ----


@cache
def _heard() -> Feeds:
    encoder = peer_session(exports.path("whisper").with_name("encoder_model.onnx"), 1)
    return {"encoder_hidden_states": encoder.run(None, exports.spectrograms(1))[0]}


def _published(name: str) -> tuple[Path, Feeds]:
    if name.startswith("whisper"):
        return exports.path(name).with_name("decoder_model_merged.onnx"), _heard()
    return exports.path(name), {}


@cache
def _truth(name: str) -> tuple[list[int], Array]:
    """Text that a float model wrote, and its logits for that."""
    path, others = _published(name)
    decoder = Passed(peer_session(path, 1), others)
    starts = {
        "smollm2": [6403, 1980, 253, 655],  # "Once upon a time"
        "distilgpt2": exports.PROMPT,
        "whisper": [50258, 50259, 50359, 50363],  # to transcribe English, without times
    }
    text = sample(decoder, starts[name], (16 if name == "whisper" else _PROMPT) + _CHECKED_STEPS)
    return text, _logits(decoder, text)


def published(label: str, name: str, setting: Setting) -> bool:
    """One of Optimum's exports, in float32 or in dynamic int8."""
    text, truth = _truth(name.removesuffix("_int8"))
    path, others = _published(name)
    sides = _sides(path, setting, others)
    is_near, note = _is_near(sides, text, truth)
    context = len(text) - _CHECKED_STEPS
    ours, theirs = _decoding(sides, text, context, setting)
    show(
        f"{label}: a token after {context}",
        ours,
        theirs,
        1.5 if name.endswith("_int8") else 1.15,
        note,
    )
    return is_near


def four_bits(setting: Setting) -> bool:
    text, truth = _truth("smollm2")
    path, right = exports.path("smollm2_int4"), True
    carried, peer = _sides(path, setting)
    sides = [carried, _stand_in(path, setting), peer]
    for context in (_PROMPT, 1024):
        if context == _PROMPT:
            right, note = _is_near(sides, text, truth)
            prompts = [partial(_feed, side, [text[:_PROMPT]]) for side in (carried, peer)]
            ours, theirs = _in_rounds(prompts, setting)
            show(f"SmolLM2, int4: a prompt of {_PROMPT}", ours, theirs, 2, note)
        size = _bytes_read(path, carried, context, 64)
        times, share = _decode_by_bandwidth(sides, text, context, size, setting)
        show(f"SmolLM2, int4: a token after {context}", times[0], times[2], 2, share)
        show(f"SmolLM2, int4: after {context}, with the cache passed", times[1], times[2], 1.5)
    return right


def start_up(setting: Setting) -> bool:
    """In a new process, and then over many steps."""
    path = exports.path("smollm2_int4")
    flags = [f"-O{key}={value}" for key, value in setting.options.items()]
    flags += f"-t {setting.threads} --prompt 16 --decode {_PROMPT} --runs 1".split()
    report = min((report_of("bench", path, *flags) for _ in range(3)), key=_first_token_ms)
    stored = sum(file.stat().st_size for file in path.parent.glob("model.onnx*"))
    counters = report["counters"]
    cached = counters["cache_bytes"] * counters["cache_length"] / counters["cache_capacity"]
    print(
        f"SmolLM2, int4: the first token after a prompt of 16 comes {_first_token_ms(report):.0f} "
        f"ms from opening the file\n    the peak is {report['peak_resident_bytes'] / _MIB:.0f} "
        f"MiB, for a file of {stored / _MIB:.0f} and a cache of {cached / _MIB:.0f}; "
        f"the aim is {(1.15 * stored + cached) / _MIB + 30:.0f}"
    )
    options = {"carry": "auto", "threads": setting.threads, "cache_capacity": 1024}
    with allocations.Decoder(path, options | setting.options) as decoder:
        decoder.step([1] * 16)
        decoder.step([2])
        before = decoder.counts()
        for token in range(_STEADY_STEPS):
            decoder.step([token])
        plans, packs, blocks = np.subtract(decoder.counts(), before)
    print(f"    {_STEADY_STEPS} more steps: {plans} plans, {packs} packings, {blocks} allocations")
    return not (plans or packs or blocks)


def _first_token_ms(report: Any) -> float:
    return report["first_token_ms"]


# ---- Seeded weights ----


def seeded(name: str, setting: Setting) -> bool:
    config = decoders.CONFIGS[name]
    text = np.random.default_rng(0).integers(0, config.vocabulary, 2 * _CHECKED_STEPS).tolist()
    with tempfile.TemporaryDirectory() as folder:
        path = decoders.save(replace(config, accuracy_level=0), Path(folder, "floats.onnx"))
        truth = Passed(peer_session(path, 1), depth=config.depth).step(text)
        path = decoders.save(config, Path(folder, "model.onnx"))
        sides = _sides(path, setting, depth=config.depth)
        is_near, note = _is_near(sides, text, truth)
        size = _bytes_read(path, sides[0], _PROMPT, config.depth)
        (ours, theirs), share = _decode_by_bandwidth(sides, text, _PROMPT, size, setting)
    label = f"seeded {name}, {config.bits} bits by {config.block}: a token after {_PROMPT}"
    show(label, ours, theirs, 1.5, f"{share}; {note}")
    return is_near
