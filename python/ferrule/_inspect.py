"""Comparisons and profiles."""

import json
import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ferrule import _core
from ferrule._errors import Error
from ferrule._options import encode_path

TEXT, JSON, HTML, DOT, TRACE = range(5)  # as frl_report_format


class Comparison:
    """How two ways of running a model differ. `str` gives what `ferrule compare` prints.

    `report` is its JSON, of which `differs`, `first`, `outputs` and `layers` are also attributes.
    """

    def __init__(
        self,
        probe: _core.Probe,
        against: dict[bytes, bytes] | None,
        expected: Mapping[str, ArrayLike],
        tolerance: float | None,
    ) -> None:
        if tolerance is not None and not tolerance >= 0:
            raise Error(f"a tolerance is a number from 0 up, not {tolerance}", "argument")
        for name, values in expected.items():
            probe.expect(os.fsencode(name), (name, None, None, []), np.asarray(values))
        probe.compare(against, -1 if tolerance is None else tolerance)
        self._probe = probe
        self.report: dict[str, Any] = json.loads(probe.report(True, JSON))
        self.differs: bool = self.report["differs"]
        self.first: dict[str, Any] | None = self.report["first"]
        self.outputs: list[dict[str, Any]] = self.report["outputs"]
        self.layers: list[dict[str, Any]] = self.report["layers"]

    def __str__(self) -> str:
        return self._probe.report(True, TEXT)

    def save_case(self, path: str | os.PathLike[str]) -> None:
        """Saves the first layer that differs, with its inputs, as a model of its own."""
        self._probe.save_case(encode_path(path))


class Profile:
    """Where a run's time goes. `str` gives what `ferrule profile` prints.

    `report` is its JSON, of which `layers` and `total_ms` are also attributes.
    """

    def __init__(self, probe: _core.Probe, runs: int, ceilings: bool) -> None:
        if runs < 1:
            raise Error(f"a profile takes at least one run, not {runs}", "argument")
        for _ in range(runs):
            probe.time_run()
        if ceilings:
            probe.measure_ceilings()
        self._probe = probe
        self._lock = threading.Lock()
        self.report: dict[str, Any] = json.loads(self._render(JSON))
        self.layers: list[dict[str, Any]] = self.report["layers"]
        self.total_ms: float = self.report["total_ms"]

    def __str__(self) -> str:
        return self._render(TEXT)

    def trace(self) -> str:
        """The last run, as the text of a file that Perfetto opens."""
        return self._render(TRACE)

    def html(self) -> str:
        """The page of `ferrule explain --html`."""
        return self._render(HTML)

    def _render(self, form: int) -> str:
        with self._lock:
            return self._probe.report(False, form)
