"""Tuning files of version 1 keep applying.

Commit 76a02cf wrote those in tests/released/ with `opencl.tuning=quick`, for `tunable_layers` on
the fake driver, which makes the last tiling that is tried win. Beside each are the tilings that it
then compiled. Never write them again: if this fails, a kernel's key has changed.
"""

import json
import re
import shutil

import numpy as np
import pytest

import fake_opencl
from checkout import ROOT
from graphs import Graph, Quantised

RELEASED = ROOT / "tests/released"
DEVICES = {"phone": 0, "hopper": 9}


def tunable_layers():
    """Each method and form of product, and depthwise convolution, with several epilogues."""
    graph, outputs = Graph(), []
    for dtype in np.float32, np.float16, np.int8:
        is_float = dtype is not np.int8
        encoding = {} if is_float else {"dtype": dtype, "scale": 0.5, "zero_point": 3}

        def variable(*shape, dtype=dtype, is_float=is_float):
            return graph.input(np.ones(shape, dtype), *(() if is_float else (0.25, -5)))

        def weights(*shape, dtype=dtype, is_float=is_float):
            values = np.ones(shape, dtype)
            return values if is_float else Quantised(values, np.arange(1, 1 + shape[0]) / 64)

        def add(op, *inputs, encoding=encoding, **settings):
            return graph.layer(op, *inputs, **encoding, **settings)

        x, bias = variable(2, 24, 24, 64), np.ones(64, dtype if is_float else np.int32)
        windowed = add("conv", x, weights(64, 3, 3, 64), bias, padding="same", min=0)
        plain = add("matmul", variable(256, 128), weights(192, 128), transpose_b=True)
        outputs += [
            add("binary", windowed, x, function="add"),
            add("unary", plain, function="gelu") if is_float else plain,
            add("conv", x, weights(96, 1, 1, 64)),
            add("conv", variable(1, 32, 32, 3), weights(32, 3, 3, 3), strides=[2, 2]),
            add("conv", x, weights(64, 3, 3, 1), bias, groups=64),
            add("transpose_conv", x, weights(32, 2, 2, 64), strides=[2, 2]),
            add("matmul", variable(3, 40, 64), variable(3, 64, 48)),
        ]
    return graph.finish(*outputs)


def compiled_tilings(folder, tuning, monkeypatch):
    sources = folder / "sources.cl"
    monkeypatch.setenv("FAKE_OPENCL_SOURCES", str(sources))
    options = {"opencl.library": fake_opencl.PATH, "opencl.tuning": tuning, "cache_dir": folder}
    tunable_layers().runner("opencl", **options).run()
    sizes = r"#define (?:TILE_ROWS|TILE_COLUMNS|GROUP_ROWS|GROUP_COLUMNS|SLICES|UNROLL) (\d+)"
    kernels = sources.read_text().split("#define KERNEL_NAME ")
    return sorted(
        " ".join([kernel.split()[0].rpartition("_")[0], *re.findall(sizes, kernel)])
        for kernel in kernels
        if kernel.startswith(("product", "depthwise"))
    )


@pytest.mark.parametrize("tuning", ["none", "quick"])
@pytest.mark.parametrize("device", DEVICES)
def test_every_released_entry_applies(tmp_path, monkeypatch, device, tuning):
    monkeypatch.setattr(fake_opencl.settings(), "nvidia_version", DEVICES[device])
    expected = json.loads((RELEASED / device / "tilings.json").read_text())
    assert compiled_tilings(tmp_path, "none", monkeypatch) != expected

    folder = shutil.copytree(RELEASED / device, tmp_path / "kept")
    assert compiled_tilings(folder, tuning, monkeypatch) == expected
    (kept,) = folder.glob("*.tuning")
    assert kept.read_bytes() == (RELEASED / device / kept.name).read_bytes()
