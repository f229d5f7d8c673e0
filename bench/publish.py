"""Rewrites the measured parts of docs/performance.md and the README, and the chart."""

import re
import textwrap
from pathlib import Path
from typing import Any

from bench import ROOT, chart
from bench.ceiling import products_per_second
from bench.measure import Result
from bench.report import summarise
from bench.suite import LARGER_MODELS

_RUNTIMES = {
    "ferrule": "Ferrule",
    "ai-edge-litert": "LiteRT",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "ncnn": "ncnn",
}
_PUBLISHED_ELSEWHERE = {"minilm_128_f32.onnx"}  # in docs/transformers.md


def _rewrite(path: Path, part: str, text: str) -> None:
    """Replaces what lies between the comments `<!-- PART -->` and `<!-- end -->`."""
    place = re.compile(f"(<!-- {part} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = place.subn(lambda found: f"{found[1]}{text}\n{found[2]}", path.read_text())
    if count != 1:
        raise SystemExit(f"{path} has {count} places for the {part}, not one")
    path.write_text(page)


def _threads(count: int) -> str:
    return f"{count} thread{'s' if count > 1 else ''}"


def _headline(setup: dict[str, Any], tables: list[list[Result]]) -> str:
    summaries = list(map(summarise, tables))
    means = " and ".join(
        f"**{x['geometric_mean']:.2f}x** at {_threads(x['threads'])}" for x in summaries
    )
    processor, level = setup["processor"].partition(" (")[0], tables[0][0].devices["cpu"]
    return textwrap.fill(
        f"Over {summaries[0]['models']} published models, Ferrule's speed against LiteRT "
        f"(`.tflite`) and ONNX Runtime (`.onnx`) has a geometric mean of {means}, and the lowest "
        f"is {min(x['worst'] for x in summaries):.2f}x ({processor}, `{level}` kernels).",
        100,
    )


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


def _row(result: Result) -> list[str]:
    speed = f"**{result.speed:.2f}x**"
    if result.inexact_peer_ms:
        speed += f" ({result.inexact_peer_ms / result.ferrule_ms:.2f}x)"
    cells = [result.model, _ms(result.ferrule_ms), _ms(result.peer_ms), speed]
    for rival in result.rivals.values():
        speed = f"{rival.ms / result.ferrule_ms:.2f}x" if rival.ms else ""
        cells.append(f"({speed})" if speed and rival.problem else speed)
    return [*cells, f"{result.ceiling_share:.0%}"]


def _table(results: list[Result]) -> str:
    summary = summarise(results)
    rivals = summary["rivals"]
    blank = [""] * len(rivals)
    means = [f"**{x['geometric_mean']:.2f}x**" if x["models"] else "" for x in rivals.values()]
    header = ["model", "Ferrule, ms", "peer, ms", "against the peer", *rivals, "share of peak"]
    rows = [
        header,
        ["---", *["--:"] * (len(header) - 1)],
        *(_row(result) for result in results if result.model not in LARGER_MODELS),
        ["**mean of the corpus**", "", "", f"**{summary['geometric_mean']:.2f}x**", *blank, ""],
        *(_row(result) for result in results if result.model in LARGER_MODELS),
        ["**mean of all that it runs**", "", "", "", *means, ""],
    ]
    lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([f"### {_threads(summary['threads'])}", "", *lines])


def publish(setup: dict[str, Any], tables: list[list[Result]], root: Path = ROOT) -> None:
    page = root / "docs" / "performance.md"
    tables = [[x for x in table if x.model not in _PUBLISHED_ELSEWHERE] for table in tables]
    _rewrite(page, "tables", "\n\n".join([_machine(setup, tables), *map(_table, tables)]))
    _rewrite(root / "README.md", "headline", _headline(setup, tables))
    page.with_suffix(".svg").write_text(chart.draw(tables))
