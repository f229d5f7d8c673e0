"""Reads what bench/transformers.py prints, so that the headline can count it."""

import re

from bench.measure import Result

_HEADING = re.compile(r"threads: (\d+) ")
_TIMES = re.compile(r"(.+?) +(\d+\.\d+) +(\d+\.\d+) +(\d+\.\d+)x(?: |$)")


def results_in(text: str) -> list[Result]:
    """An indented row is a variant of the one above it."""
    if failure := re.search("^FAILED.*", text, re.MULTILINE):
        raise SystemExit(f"bench.transformers says {failure[0]}")
    results = []
    threads, case = 0, ""
    for line in text.splitlines():
        if heading := _HEADING.match(line):
            threads = int(heading[1])
        elif row := _TIMES.match(line):
            label = row[1].strip()
            name, case = (f"{case}, {label}", case) if line[0] == " " else (label, label)
            ours, theirs, speed = map(float, row.groups()[1:])
            result = Result(name, "transformers", threads, peer="ONNX Runtime", speed=speed)
            result.ferrule_ms, result.peer_ms = ours, theirs
            results.append(result)
    return results
