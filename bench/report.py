"""The results as a table, and their summary."""

import os
import platform
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import ferrule
from bench.measure import Result, Step

# One model that a peer runs very badly must not carry a mean.
MOST_COUNTED_SPEED = 3

HEADER = (
    f"{'model':<34}{'Ferrule ms':>11}{'peer ms':>10}{'speed':>8}  "
    f"{'quartiles':<11}{'error':>8}{'of peak':>9}{'on ref':>8}  peer"
)


def describe_machine(rivals: list[str]) -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    details = ", ".join(f"{key} {facts[key]}" for key in keys if key in facts)
    return {
        "processor": f"{facts.get('model name', platform.machine())} ({details})",
        "cores": len(os.sched_getaffinity(0)),
        "load": round(os.getloadavg()[0], 2),
        "ferrule": ferrule.__version__,
        "ai-edge-litert": version("ai-edge-litert"),
        "onnxruntime": version("onnxruntime"),
        **{name.lower(): version(name.lower()) for name in rivals},
        "python": platform.python_version(),
    }


def _mean(speeds: list[float]) -> float | None:
    return geometric_mean(min(speed, MOST_COUNTED_SPEED) for speed in speeds) if speeds else None


def _summarise_rival(name: str, results: list[Result]) -> dict[str, Any]:
    speeds = [
        result.rivals[name].ms / result.ferrule_ms
        for result in results
        if not result.problem and name in result.rivals and not result.rivals[name].problem
    ]
    return {"models": len(speeds), "geometric_mean": _mean(speeds)}


def by_set(results: list[Result]) -> dict[str, list[Result]]:
    sets: dict[str, list[Result]] = {}
    for result in results:
        sets.setdefault(result.set, []).append(result)
    return sets


def summarise(results: list[Result]) -> dict[str, Any]:
    """Against a rival, the mean is of the models that it runs."""
    counted = [result for result in results if not result.problem]
    worst = min(counted, key=lambda result: result.speed, default=None)
    rivals = dict.fromkeys(name for result in results for name in result.rivals)
    return {
        "threads": results[0].threads,
        "models": len(counted),
        "failed": [result.model for result in results if result.problem],
        "geometric_mean": _mean([result.speed for result in counted]),
        "worst": worst and worst.speed,
        "worst_model": worst and worst.model,
        "most_on_ref": max((result.ref_share or 0 for result in counted), default=0),
        "rivals": {name: _summarise_rival(name, results) for name in rivals},
    }


def format_result(result: Result) -> str:
    line = f"{result.model:<34}"
    if result.speed:
        quartiles = "{:.2f}-{:.2f}".format(*result.speed_quartiles)
        line += f"{result.ferrule_ms:>11.4f}{result.peer_ms:>10.4f}{result.speed:>7.2f}x  "
        line += f"{quartiles:<11}{result.error:>8.1e}{result.ceiling_share or 0:>9.0%}"
        line += f"{result.ref_share or 0:>8.1%}  {result.peer}"
    if inexact := result.inexact_peer_ms:
        line += f" (its inexact default: {inexact:.4f} ms, {inexact / result.ferrule_ms:.2f}x)"
    for name, rival in result.rivals.items():
        if rival.ms:
            line += f"; {name} {rival.ms / result.ferrule_ms:.2f}x"
            line += f" ({rival.problem})" if rival.problem else ""
    if result.problem:
        line += f"  FAILED: {result.problem}"
    return "\n".join([line, *_format_steps(result.steps)])


def _format_steps(steps: list[Step]) -> list[str]:
    """Every step in order, then each kernel's total."""
    total = sum(step.ms for step in steps) or 1

    def row(ms: float, text: str) -> str:
        return f"    {ms:>9.4f} ms{ms / total:>7.1%}  {text}"

    kernels: Counter[str] = Counter()
    rows = []
    for step in steps:
        kernel = f"{step.backend or 'runtime':<8}{step.op:<18}{step.kernel:<32}"
        kernels[kernel] += round(step.ms * 1e6)
        rows.append(row(step.ms, f"{kernel} {step.layer[-48:]}"))
    return rows + [row(ns / 1e6, f"{kernel} in all") for kernel, ns in kernels.most_common()]


def format_summaries(results: list[Result]) -> str:
    sets = by_set(results)
    groups = sets | {"all": results} if len(sets) > 1 else sets
    return "\n".join(f"{name}: {_format_summary(group)}" for name, group in groups.items())


def _format_summary(results: list[Result]) -> str:
    summary = summarise(results)
    parts = []
    if summary["models"]:
        devices = next(result.devices for result in results if result.devices)
        parts += [
            "geometric mean of {models}: {geometric_mean:.2f}x the peer's speed".format(**summary),
            "worst: {worst:.2f}x, {worst_model}".format(**summary),
            "most on ref: {most_on_ref:.1%}".format(**summary),
            *(f"{backend}: {device}" for backend, device in devices.items() if device),
        ]
    for name, rival in summary["rivals"].items():
        if rival["models"]:
            parts.append("{geometric_mean:.2f}x {name}'s over {models}".format(name=name, **rival))
    if summary["failed"]:
        parts.append(f"{len(summary['failed'])} FAILED and left out")
    return "; ".join(parts)
