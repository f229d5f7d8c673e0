"""The Arm builds, run under qemu, against the native one. `make test-aarch64` and `make test-armhf`
build them, and each chooses its tests by name."""

import json
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

import ferrule
from corpus import MODELS, QUANTISED_MODELS, inputs, model_path, relative_error

pytestmark = pytest.mark.full


class Processor(NamedTuple):
    build: str
    name: str
    levels: list[str]


A53 = Processor("aarch64", "cortex-a53", ["portable", "neon"])
A76 = Processor("aarch64", "cortex-a76", [*A53.levels, "fp16", "dotprod"])
MAX = Processor("aarch64", "max", [*A76.levels, "i8mm"])
A15 = Processor("armhf", "cortex-a15", ["portable", "neon"])
WITHOUT_NEON = Processor("armhf", "cortex-a9,neon=off", ["portable"])
EMULATORS = {
    "aarch64": ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
    "armhf": ["qemu-arm", "-L", "/usr/arm-linux-gnueabihf"],
}
FLOAT_MODELS = [name for name in MODELS if name not in QUANTISED_MODELS]


def on(*processors):
    names = [f"{each.build}-{each.name}" for each in processors]
    return pytest.mark.parametrize("processor", processors, ids=names)


@pytest.fixture
def emulate(build_dir, processor):
    folder = build_dir / processor.build
    if not (folder / "ferrule").exists():
        pytest.skip(f"there is no such build; `make test-{processor.build}` makes it")

    def run(*arguments, program="ferrule", status=0):
        command = [*EMULATORS[processor.build], "-cpu", processor.name, folder / program]
        result = subprocess.run([*command, *arguments], capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stderr if status else result.stdout

    return run


@pytest.fixture
def run_on_both(emulate, corpus, tmp_path):
    def run(model, *flags, rounding="float"):
        path, values = model_path(corpus, model), inputs(corpus, model)
        arguments = ["run", path, "-t", "2", "-O", f"rounding={rounding}", "-o", tmp_path]
        for index, value in enumerate(values):
            np.save(tmp_path / f"input_{index}.npy", value)
            arguments += ["-i", tmp_path / f"input_{index}.npy"]
        emulate(*arguments, *flags)
        native = ferrule.load(path, threads=1, options={"rounding": rounding}).run(values).values()
        return [(np.load(tmp_path / f"output_{i}.npy"), x) for i, x in enumerate(native)]

    return run


@on(A53, A76, MAX, A15, WITHOUT_NEON)
def test_the_highest_level_is_chosen(emulate, processor):
    (cpu,) = json.loads(emulate("backends", "-b", "cpu", "--json"))["backends"]
    assert cpu["device"] == processor.levels[-1]


@on(A53, A76)
def test_a_level_that_the_processor_lacks_is_refused(emulate, build_dir):
    model = build_dir.parent / "demo" / "digits.onnx"
    message = emulate("run", model, "-O", "cpu.isa=i8mm", status=2)
    assert "which this processor does not have" in message


@on(A53, A76, WITHOUT_NEON)
def test_no_level_uses_what_the_processor_lacks(emulate, processor):
    """ctest runs many more trials, on a processor that has everything."""
    report = emulate("--trials", "3", program="tests/kernels/check_kernels")
    passed = [line.partition(":")[0] for line in report.splitlines() if line.endswith("passed")]
    assert passed == processor.levels


# qemu 7 cannot start a thread after a fork.
CHECK = ["backends", "--check", "cpu", "-t", "1", "--cases", "4", "--timeout", "200"]
PRODUCTS = ["conv", "transpose_conv", "matmul", "fusion_chain"]


@on(A53, A76, MAX, A15)
@pytest.mark.parametrize("layer", [*PRODUCTS, "recurrent"])
def test_products_and_their_fusions_agree_with_ref(emulate, layer):
    emulate(*CHECK, "--layer", layer)


@on(A76)
@pytest.mark.parametrize("layer", PRODUCTS)
def test_float16_products_agree_with_ref(emulate, layer):
    emulate(*CHECK, "--layer", layer, "-O", "precision=fp16")


@on(A53, A76, MAX, A15)
@pytest.mark.parametrize("rounding", ["float", "fixed"])
@pytest.mark.parametrize("model", QUANTISED_MODELS)
def test_quantised_models_give_the_native_bits(run_on_both, model, rounding):
    for emulated, native in run_on_both(model, rounding=rounding):
        if native.dtype.kind == "f":  # decoded from the integers by float layers
            assert relative_error(emulated, native) < 1e-6
        else:
            np.testing.assert_array_equal(emulated, native, strict=True)


@on(A53, A15)
@pytest.mark.parametrize("model", FLOAT_MODELS)
def test_float_models_agree(run_on_both, model):
    for emulated, native in run_on_both(model):
        assert relative_error(emulated, native) < 1e-4


@on(A76)
@pytest.mark.parametrize("model", FLOAT_MODELS)
def test_float16_arithmetic_stays_near(run_on_both, model):
    for emulated, native in run_on_both(model, "-b", "cpu", "-O", "precision=fp16"):
        assert relative_error(emulated, native) < 2e-2


@on(A53, A76)
def test_weights_are_halved_only_on_request_and_where_there_is_arithmetic(
    emulate, processor, corpus
):
    path = model_path(corpus, "mobilenet_v1_025_224_f32.tflite")
    single, half = (
        json.loads(emulate("explain", path, "--json", "-O", f"precision={precision}"))["memory"]
        for precision in ("fp32", "fp16")
    )
    share = half["weight_bytes"] / single["weight_bytes"]
    assert share < 0.6 if "fp16" in processor.levels else share == 1
