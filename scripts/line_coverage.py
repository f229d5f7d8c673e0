"""Prints how many lines of src/ have run in a build with gcov's counters, and fails if too few.

A line that several objects hold, as a kernel's is held at each level, counts once.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LEAST_SHARE = 0.9

# For each line that has code, whether it ran.
Lines = dict[int, bool]


def read_counts(build: Path) -> dict[Path, Lines]:
    """An object that never ran has notes but no counts, and gcov gives its lines as 0."""
    notes = sorted(build.rglob("*.gcno"))
    command = ["gcov", "--json-format", "--stdout", *map(str, notes)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    files: dict[Path, Lines] = defaultdict(dict)
    for report in map(json.loads, output.splitlines()):
        for source in report["files"]:
            path = Path(report["current_working_directory"], source["file"]).resolve()
            if not path.is_relative_to(ROOT / "src"):
                continue
            lines = files[path.relative_to(ROOT)]
            for line in source["lines"]:
                number = line["line_number"]
                lines[number] = lines.get(number, False) or line["count"] > 0
    return dict(sorted(files.items()))


def folder_of(path: Path) -> str:
    """Each backend and format stands alone, with the folders in it."""
    return "/".join(path.parent.parts[: 3 if path.parts[1] in ("backends", "formats") else 2])


def missed_ranges(lines: Lines) -> str:
    runs = (list(run) for ran, run in groupby(sorted(lines), lines.get) if not ran)
    return " ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)


def print_row(name: str, ran: list[bool]) -> float:
    share = sum(ran) / len(ran)
    print(f"{name:24}{sum(ran):>7,} of {len(ran):>6,}{share:>8.1%}")
    return share


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    build = parser.parse_args().build
    files = read_counts(build) if any(build.rglob("*.gcda")) else {}
    if not files:
        parser.error(f"nothing that has counters has run in {build}")

    folders: dict[str, list[bool]] = defaultdict(list)
    for path, lines in files.items():
        folders[folder_of(path)] += lines.values()
    for name, ran in sorted(folders.items()):
        print_row(name, ran)
    share = print_row("src", [line for ran in folders.values() for line in ran])

    missed = {path: missed_ranges(lines) for path, lines in files.items()}
    listing = build / "missed.txt"
    listing.write_text("".join(f"{path}: {text}\n" for path, text in missed.items() if text))
    print(f"{listing} lists the lines that did not run.")
    if share < LEAST_SHARE:
        print(f"That is less than {LEAST_SHARE:.0%}.", file=sys.stderr)
    return share < LEAST_SHARE


if __name__ == "__main__":
    sys.exit(main())
