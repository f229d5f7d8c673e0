"""Stops a run from another thread."""

import threading

import pytest

import ferrule


def cancelled_soon(runner, inputs):
    timer = threading.Timer(0.02, runner.cancel)
    timer.start()
    with pytest.raises(ferrule.Error) as stop:
        runner.run(inputs)
    timer.join()
    return stop.value.code == "cancelled"
