"""Arm's TOSA tools, which live in the environment that FERRULE_TOSA_VENV names."""

import json
import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ferrule
from corpus import relative_error

DRIVER = Path(__file__).with_name("tosa_driver.py")


def _run(*command):
    venv = os.environ.get("FERRULE_TOSA_VENV")
    if not venv:
        pytest.skip("`make test-tosa` installs Arm's TOSA tools, and runs the tests that need them")
    environment = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "PYTHONPATH")}
    words = [Path(venv, "bin", command[0]), *map(str, command[1:])]
    done = subprocess.run(words, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def reference_results(folder, inputs):
    """The reference model's outputs, at level 8K, for each NAME.tosa that `inputs` names.

    They are None for a graph that it calls illegal, or unpredictable with those inputs.
    """
    for name, given in inputs.items():
        np.savez(folder / f"{name}.in.npz", *given)
    _run("python", DRIVER, "run", folder)
    paths = {name: folder / f"{name}.out.npz" for name in inputs}
    return {n: list(np.load(p).values()) if p.exists() else None for n, p in paths.items()}


def assert_same(actual, expected, steps=0):
    """TOSA's integers have no sign, and its indices are int32."""
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind == "f":
            assert relative_error(ours, theirs) < (1e-4 if theirs.itemsize > 2 else 4e-3)
        else:
            stored = ours.view(theirs.dtype) if theirs.dtype.kind == "u" else ours
            assert stored.shape == theirs.shape
            assert np.abs(stored.astype(np.int64) - theirs).max() <= steps


def results_of(model, given, backends):
    network = ferrule.load(model, backends=backends, threads=1, options={"rounding": "fixed"})
    return list(network.run(given).values())


def examples():
    """The folder of files that Arm's own converter has made."""
    where = _run("python", "-c", "import tosa_tools; print(*tosa_tools.__path__)").strip()
    return Path(where, "assets/reference_model/examples")


def vela_report(path, accelerator):
    return _run("vela", path, "--accelerator-config", accelerator, "--output-dir", path.parent)


def generate(folder, seed, legal, illegal):
    """Maps each case's folder, within that one, to "legal", "illegal" or "undefined"."""
    _run("python", DRIVER, "generate", folder, seed, legal, illegal)
    return json.loads((folder / "index.json").read_text())


def run_case(case, backends):
    """Ferrule's outputs, in the order of the case's description."""
    description = json.loads((case / "desc.json").read_text())
    network = ferrule.load(case / description["tosa_file"], backends=backends, threads=1)
    files = dict(zip(description["ifm_name"], description["ifm_file"], strict=True))
    given = [np.load(case / files[port.name]).view(port.dtype) for port in network.inputs]
    outputs = network.run(given)
    return [outputs[name] for name in description["ofm_name"]]


def judge(folder, names, backends):
    """The cases that Ferrule refuses, with its reasons, and those that Arm's verifier faults."""
    results = folder.with_name(f"{folder.name}_{'_'.join(backends)}")
    results.mkdir(exist_ok=True)
    refused = {}
    for name in names:
        try:
            outputs = run_case(folder / name, backends)
        except ferrule.Error as error:
            refused[name] = str(error)
            continue
        (results / name).mkdir(parents=True, exist_ok=True)
        for number, values in enumerate(outputs):
            is_bfloat = values.dtype == ml_dtypes.bfloat16
            np.save(results / name / f"{number}.npy", values.view("V2") if is_bfloat else values)
    _run("python", DRIVER, "verify", folder, results)
    return refused, json.loads((results / "wrong.json").read_text())
