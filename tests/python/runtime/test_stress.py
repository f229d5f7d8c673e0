"""Whatever the library asks of the system may fail, and nothing that it holds may grow.

The programs are in tests/stress.
"""

import subprocess

import numpy as np
import pytest

from checkout import DIGITS
from onnx_builder import Builder, floats
from random_graphs import random_graph
from tflite_samples import small_network
from tosa_builder import file_of
from tosa_samples import counting_loop

full = pytest.mark.full


def staged():
    """Open shapes, a loop, and a shape that depends on values."""
    b = Builder(open_shapes=True)
    x = b.input(floats(1, 2))
    body = b.body()
    body.parameter(np.int64, ())
    going, carried = body.parameter(np.bool_, ()), body.parameter(np.float32)
    longer = body.node("Concat", carried, x, axis=0)
    graph = body.graph(body.node("Identity", going), longer)
    return b.bytes(b.node("NonZero", b.node("Loop", np.int64(2), np.True_, x, body=graph)))


MODELS = {
    "digits": DIGITS.read_bytes,
    "quantised": lambda: small_network()[0].build(),
    "staged": staged,
    "tosa": lambda: file_of(*counting_loop()),
}


@pytest.fixture
def stress(build_dir, tmp_path):
    def run(program, model, *counts, **options):
        path = tmp_path / "model"
        path.write_bytes(model)
        words = [*map(str, counts), path, *(f"{key}={value}" for key, value in options.items())]
        done = subprocess.run(
            [build_dir / "tests/stress" / program, *words], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("name", MODELS)
def test_each_request_may_fail(stress, name):
    assert int(stress("faults", MODELS[name](), threads=2)) > 100


@pytest.mark.parametrize(
    "options",
    [
        {"backends": "npu,cpu,ref"},
        pytest.param({"backends": "tosa,ref"}, marks=full),
        {"backends": "ref", "precision": "fp16", "memory_strategy": "buffers"},
    ],
    ids=lambda options: options["backends"],
)
@pytest.mark.parametrize("name", ["quantised", pytest.param("digits", marks=full)])
def test_each_request_may_fail_on_other_backends(stress, build_dir, name, options):
    plugin = build_dir / "tests/plugins/npu.so"
    assert int(stress("faults", MODELS[name](), threads=1, plugins=plugin, **options)) > 100


def test_each_request_may_fail_with_a_cache(stress, tmp_path):
    assert int(stress("faults", MODELS["quantised"](), threads=1, cache_dir=tmp_path)) > 100


@full
@pytest.mark.parametrize("seed", range(30))
def test_each_request_may_fail_in_any_pass(stress, seed):
    assert int(stress("faults", random_graph(seed)[0], threads=1)) > 50


# ASan has a heap of its own, which malloc does not count and which maps regions as it pleases.
@pytest.mark.as_shipped
@pytest.mark.parametrize(
    ("name", "runs", "loads"),
    [
        ("quantised", 1_000_000, 1000),
        ("staged", 100_000, 1000),
        pytest.param("digits", 1_000_000, 1000, marks=full),
    ],
)
def test_nothing_grows(stress, name, runs, loads):
    """With fewer plans kept than there are shapes, so plans come and go: one each 100 runs."""
    lines = stress("endurance", MODELS[name](), runs, loads, threads=2, plan_cache=2).splitlines()
    held = np.array([line.split() for line in lines], int).reshape(2, 2, -1)
    for (heap, *others), turns in zip(held[:, 1] - held[:, 0], (runs // 100, loads), strict=True):
        assert others == [0, 0, 0]
        # The heap's count wanders with fragmentation, but a leak costs 32 bytes or more a turn.
        assert heap < 16 * turns
