"""Rewrites the measured parts of docs/performance.md and the README, and the chart."""

import re
import textwrap
from pathlib import Path
from typing import Any

from bench import ROOT, chart
from bench.ceiling import products_per_second
from bench.measure import Result, Rival
from bench.report import by_set, summarise

_RUNTIMES = {
    "ferrule": "Ferrule",
    "ai-edge-litert": "LiteRT",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "ncnn": "ncnn",
    "mnn": "MNN",
}
_TITLES = {
    "corpus": "published models, tuned to",
    "wider": "more published models",
    "architectures": "current architectures",
    "classics": "ResNets and MobileNet",
    "transformers": "language, speech and other transformers",
}


def _rewrite(path: Path, part: str, text: str) -> None:
    """Replaces what lies between the comments `<!-- PART -->` and `<!-- end -->`."""
    place = re.compile(f"(<!-- {part} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = place.subn(lambda found: f"{found[1]}{text}\n{found[2]}", path.read_text())
    if count != 1:
        raise SystemExit(f"{path} has {count} places for the {part}, not one")
    path.write_text(page)


def _threads(count: int) -> str:
    return f"{count} thread{'s' if count > 1 else ''}"


def _markdown(rows: list[list[str]]) -> str:
    """The first row is the header, and every column but the first has figures."""
    rule = ["---", *["--:"] * (len(rows[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def _headline(setup: dict[str, Any], tables: list[list[Result]]) -> str:
    summaries = list(map(summarise, tables))
    means = " and ".join(
        f"**{x['geometric_mean']:.2f}x** at {_threads(x['threads'])}" for x in summaries
    )
    worst = min(summaries, key=lambda summary: summary["worst"])
    processor, level = setup["processor"].partition(" (")[0], tables[0][0].devices["cpu"]
    sentence = (
        f"Over all {summaries[0]['models']} cases that are timed, Ferrule's speed against LiteRT "
        f"(`.tflite`) and ONNX Runtime (`.onnx`) has a geometric mean of {means} ({processor}, "
        f"`{level}` kernels). The lowest is {worst['worst']:.2f}x, for {worst['worst_model']} at "
        f"{_threads(worst['threads'])}."
    )
    rows = [["set", "cases", *(_threads(x["threads"]) for x in summaries), "lowest"]]
    for name in by_set(tables[0]):
        parts = [summarise(by_set(table)[name]) for table in tables]
        speeds = [*(x["geometric_mean"] for x in parts), min(x["worst"] for x in parts)]
        rows.append([_TITLES[name], str(parts[0]["models"]), *(f"{x:.2f}x" for x in speeds)])
    return f"{textwrap.fill(sentence, 100)}\n\n{_markdown(rows)}"


def _machine(setup: dict[str, Any], tables: list[list[Result]]) -> str:
    versions = ", ".join(f"{name} {setup[key]}" for key, name in _RUNTIMES.items() if key in setup)
    ceilings = "; ".join(
        f"{products_per_second(False, threads) / 1e9:.0f} in float32 and "
        f"{products_per_second(True, threads) / 1e9:.0f} in int8 at {_threads(threads)}"
        for threads in (table[0].threads for table in tables)
    )
    return textwrap.fill(
        f"The processor is {setup['processor']} with {setup['cores']} cores, at a load of "
        f"{setup['load']}. Its peak, in billions of multiply-adds a second, is {ceilings}. "
        f"The runtimes are {versions}.",
        100,
    )


def _ms(ms: float) -> str:
    return f"{ms:.3g}" if ms < 100 else f"{ms:.0f}"


def _row(result: Result, rivals: list[str]) -> list[str]:
    speed = f"**{result.speed:.2f}x**"
    if result.inexact_peer_ms:
        speed += f" ({result.inexact_peer_ms / result.ferrule_ms:.2f}x)"
    cells = [result.model, _ms(result.ferrule_ms), _ms(result.peer_ms), speed]
    for rival in (result.rivals.get(name, Rival()) for name in rivals):
        speed = f"{rival.ms / result.ferrule_ms:.2f}x" if rival.ms else ""
        cells.append(f"({speed})" if speed and rival.problem else speed)
    shares = result.ceiling_share, result.ref_share
    return [*cells, *("" if share is None else f"{share:.0%}" for share in shares)]


def _mean_row(title: str, results: list[Result], rivals: list[str]) -> list[str]:
    summary = summarise(results)
    parts = [summary, *(summary["rivals"].get(name, {}) for name in rivals)]
    means = (f"**{x['geometric_mean']:.2f}x**" if x.get("models") else "" for x in parts)
    return [f"**mean of {title}**", "", "", *means, "", ""]


def _table(results: list[Result]) -> str:
    rivals = list(summarise(results)["rivals"])
    rows = [
        ["model", "Ferrule, ms", "peer, ms", "against the peer", *rivals, "of peak", "on `ref`"]
    ]
    for name, members in by_set(results).items():
        rows += [*(_row(x, rivals) for x in members), _mean_row(f"`{name}`", members, rivals)]
    rows.append(_mean_row("all", results, rivals))
    return f"### {_threads(results[0].threads)}\n\n{_markdown(rows)}"


def publish(setup: dict[str, Any], tables: list[list[Result]], root: Path = ROOT) -> None:
    page = root / "docs" / "performance.md"
    _rewrite(page, "tables", "\n\n".join([_machine(setup, tables), *map(_table, tables)]))
    _rewrite(root / "README.md", "headline", _headline(setup, tables))
    page.with_suffix(".svg").write_text(chart.draw(tables))
