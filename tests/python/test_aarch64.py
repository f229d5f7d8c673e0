"""The AArch64 build, run under qemu, against the native one. `make test-aarch64` builds both."""

import json
import subprocess

import numpy as np
import pytest

import ferrule
from corpus import MODELS, QUANTISED_MODELS, inputs, model_path, relative_error

pytestmark = pytest.mark.full

# The first has NEON alone; the second, every extension that qemu knows.
PROCESSORS = ["cortex-a53", "max"]


@pytest.fixture(scope="module")
def emulate(build_dir):
    program = build_dir / "aarch64" / "ferrule"
    if not program.exists():
        pytest.skip("there is no AArch64 build; `make test-aarch64` makes it")

    def run(processor, *arguments):
        qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", processor]
        result = subprocess.run([*qemu, program, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def run_on_both(emulate, corpus, tmp_path):
    def run(model, processor, rounding):
        path, values = model_path(corpus, model), inputs(corpus, model)
        arguments = ["run", path, "-t", "2", "-O", f"rounding={rounding}", "-o", tmp_path]
        for index, value in enumerate(values):
            np.save(tmp_path / f"input_{index}.npy", value)
            arguments += ["-i", tmp_path / f"input_{index}.npy"]
        emulate(processor, *arguments)
        native = ferrule.load(path, threads=1, options={"rounding": rounding}).run(values).values()
        return [(np.load(tmp_path / f"output_{i}.npy"), x) for i, x in enumerate(native)]

    return run


@pytest.mark.parametrize("processor", PROCESSORS)
def test_neon_is_chosen(emulate, processor):
    assert "neon" in json.dumps(json.loads(emulate(processor, "backends", "--json")))


@pytest.mark.parametrize("rounding", ["float", "fixed"])
@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("model", QUANTISED_MODELS)
def test_quantised_models_give_the_native_bits(run_on_both, model, processor, rounding):
    for emulated, native in run_on_both(model, processor, rounding):
        if native.dtype.kind == "f":  # decoded from the integers by float layers
            assert relative_error(emulated, native) < 1e-6
        else:
            np.testing.assert_array_equal(emulated, native, strict=True)


@pytest.mark.parametrize("model", [name for name in MODELS if name not in QUANTISED_MODELS])
def test_float_models_agree(run_on_both, model):
    for emulated, native in run_on_both(model, PROCESSORS[0], "float"):
        assert relative_error(emulated, native) < 1e-4
