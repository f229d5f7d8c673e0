"""One model at one thread count: checks Ferrule's outputs against the peer's, and times both."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles

import numpy as np

import corpus
import ferrule
import tflite_oracle
from bench.ceiling import products_per_second
from bench.rivals import RIVALS, CannotRunError
from bench.runtimes import Runtime, peers, with_ferrule, with_onnxruntime
from bench.suite import SET_OF, Subject, count_products, float32_twin, subject_of
from bench.timing import Pace, time_in_turns
from corpus import Array

# Runtimes round quantised layers differently, and the steps add up through a model.
_FLOAT_TOLERANCE = 1e-4
_HYBRID_TOLERANCE = 0.02
_QUANTISED_TOLERANCE = 0.05
# Two roundings of the same arithmetic differ by about this much in their distance from float32.
_LEEWAY = 1.25
_PROFILED_RUNS = 21
_RUNS_FOR_REF = 3


@dataclass
class Step:
    backend: str
    op: str
    kernel: str
    layer: str
    ms: float


@dataclass
class Rival:
    """With a `problem`, it does not count."""

    ms: float = 0
    error: float = 0
    problem: str | None = None


@dataclass
class Result:
    """Speeds are the peer's time over Ferrule's. With a `problem`, the result does not count."""

    model: str
    set: str
    threads: int
    problem: str | None = None
    devices: dict[str, str] = field(default_factory=dict)
    peer: str = ""
    ferrule_ms: float = 0
    peer_ms: float = 0
    speed: float = 0
    speed_quartiles: tuple[float, float] = (0, 0)
    inexact_peer_ms: float | None = None
    error: float = 0
    rivals: dict[str, Rival] = field(default_factory=dict)
    ceiling_share: float | None = None
    ref_share: float | None = None
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True)
class Settings:
    corpus: Path
    options: dict[str, str]
    seconds: float
    pace: Pace
    profile: bool
    rivals: list[str]


def _tolerance(subject: Subject) -> float:
    if subject.is_quantised:
        return _QUANTISED_TOLERANCE
    return _HYBRID_TOLERANCE if "hybrid" in subject.name else _FLOAT_TOLERANCE


def _difference(ours: Array, theirs: Array, tensor: ferrule.TensorInfo) -> float:
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return np.inf
    if ours.dtype.kind != "f" and not tensor.scale:
        return float(np.mean(ours != theirs))  # classes, between which there is no distance
    zero_point = np.asarray(tensor.zero_point, np.float64)
    return corpus.relative_error(ours - zero_point, theirs - zero_point)


def _distance(net: ferrule.Network, ours: Iterable[Array], theirs: Iterable[Array]) -> float:
    ours = list(ours)
    if len(ours) != len(net.outputs):
        return np.inf
    return max(_difference(*row) for row in zip(ours, theirs, net.outputs, strict=True))


def _error(net: ferrule.Network, runtime: Runtime, expected: list[Array]) -> float:
    runtime.reset()
    return _distance(net, runtime.run(), expected)


def _is_as_near_to_float32(net: ferrule.Network, subject: Subject, peer: Runtime) -> bool:
    """Seeded weights magnify each rounding, so both sides are held to the model that has none."""
    twin = float32_twin(subject)
    if not twin:
        return False
    truth = list(with_onnxruntime(twin, subject.inputs, 1, exact=True).run())
    ours, theirs = (
        _distance(net, y, truth) for y in (net.run(subject.inputs).values(), peer.run())
    )
    return ours <= _LEEWAY * theirs


def _rounding_explains(
    error: float, net: ferrule.Network, subject: Subject, settings: Settings
) -> bool:
    """Where one step of rounding tips an arg max, LiteRT's own kernels differ by a third.

    Ferrule must then be about as near as they are, and give what `ref` gives, which the tests hold
    to LiteRT layer by layer.
    """
    _, path, inputs = subject
    if path.suffix != ".tflite" or not subject.is_quantised:
        return False
    kernels = (tflite_oracle.REFERENCE, tflite_oracle.XNNPACK)
    spread = _distance(net, *(tflite_oracle.run(path.read_bytes(), inputs, k) for k in kernels))
    rounding = {key: value for key, value in settings.options.items() if key == "rounding"}
    by_ref = ferrule.load(path, ["ref"], options=rounding).run(inputs).values()
    return error <= 2 * spread and _distance(net, net.run(inputs).values(), by_ref) <= 1e-6


def _profile(net: ferrule.Network, inputs: list[Array], runs: int) -> list[Step]:
    times: dict[tuple[int, str, str, str, str], list[float]] = defaultdict(list)
    for _ in range(runs):
        for index, event in enumerate(net.time_steps(inputs)):
            if not event.nested:
                layer = event.origins[0] if event.origins else ""
                times[index, event.backend, event.op, event.name, layer].append(event.duration_ns)
    return [Step(*key[1:], median(durations) / 1e6) for key, durations in times.items()]


def _load_rivals(
    result: Result, subject: Subject, net: ferrule.Network, expected: list[Array], names: list[str]
) -> list[Runtime]:
    runtimes = []
    for name in names:
        rival = result.rivals[name] = Rival()
        try:
            runtimes.append(RIVALS[name](subject, result.threads))
        except CannotRunError as error:
            rival.problem = str(error)
            continue
        rival.error = _error(net, runtimes[-1], expected)
        if rival.error > max(_tolerance(subject), 2 * result.error):
            rival.problem = f"its outputs differ by {rival.error:.2g}"
    return runtimes


def _time(result: Result, runtimes: list[Runtime], settings: Settings) -> None:
    """Ferrule comes first, and then the peer."""
    turns = time_in_turns([runtime.run for runtime in runtimes], settings.seconds, settings.pace)
    result.ferrule_ms, result.peer_ms, *others = (1e3 * median(times) for times in turns)
    for runtime, ms in zip(runtimes[2:], others, strict=True):
        if runtime.name in result.rivals:
            result.rivals[runtime.name].ms = ms
        else:
            result.inexact_peer_ms = ms
    result.speed = result.peer_ms / result.ferrule_ms
    low, _, high = quantiles(theirs / mine for mine, theirs in zip(*turns[:2], strict=True))
    result.speed_quartiles = (low, high)


def _fill(result: Result, settings: Settings) -> None:
    subject = subject_of(result.model, settings.corpus)
    _, path, inputs = subject
    net = ferrule.load(path, threads=result.threads, options=settings.options)
    ours = with_ferrule(net, inputs)
    peer, *beside = peers(path, inputs, result.threads, subject.is_quantised)
    result.devices, result.peer = net.backends, peer.name

    expected = list(peer.run())  # first, since LiteRT cannot reset resource variables
    result.error = _error(net, ours, expected)
    beside += _load_rivals(result, subject, net, expected, settings.rivals)
    _time(result, [ours, peer, *beside], settings)
    result.error = max(result.error, _error(net, ours, expected))
    tolerance = _tolerance(subject)
    if result.error > tolerance and not (
        _is_as_near_to_float32(net, subject, peer)
        or _rounding_explains(result.error, net, subject, settings)
    ):
        result.problem = f"the outputs differ by {result.error:.2g}, which is over {tolerance:g}"

    ceiling = products_per_second(subject.is_quantised, result.threads)
    result.ceiling_share = count_products(subject) / ceiling / (result.ferrule_ms / 1e3)
    steps = _profile(net, inputs, _PROFILED_RUNS if settings.profile else _RUNS_FOR_REF)
    result.ref_share = sum(x.ms for x in steps if x.backend == "ref") / sum(x.ms for x in steps)
    result.steps = steps if settings.profile else []


def measure(model: str, threads: int, settings: Settings) -> Result:
    result = Result(model, SET_OF[model], threads)
    try:
        _fill(result, settings)
    except ferrule.Error as error:
        result.problem = f"{error.code}: {error}"
    return result
