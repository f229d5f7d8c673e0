"""How loading grows with the graph: `python -m bench.loading`.

Prints the time and the peak memory of opening and planning graphs of 10,000 and 100,000 layers.
"""

import tempfile

from bench.command import report_of
from long_graphs import FAMILIES


def measure(model: bytes) -> tuple[float, float]:
    """Seconds and megabytes, the least of three processes."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(model)
        file.flush()
        runs = [report_of("bench", file.name, "-t", 1, "--runs", 1) for _ in range(3)]
    seconds = min(run["load_ms"] + run["prepare_ms"] for run in runs) / 1e3
    return seconds, min(run["peak_resident_bytes"] for run in runs) / 1e6


def main() -> None:
    for family in FAMILIES:
        (time, memory), (more_time, more_memory) = (measure(family(n)) for n in (10_000, 100_000))
        print(
            f"{family.__name__:14}{time:6.3f} s to {more_time:5.2f} s, {more_time / time:4.1f}x"
            f"{memory:7.0f} MB to {more_memory:3.0f} MB, {more_memory / memory:4.1f}x"
        )


if __name__ == "__main__":
    main()
