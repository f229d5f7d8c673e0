"""ONNX's own backend suite, through the adapter."""

from collections import Counter
from fnmatch import fnmatch

import numpy as np
import pytest
from onnx import helper

import ferrule
import onnx_oracle
import onnx_suite
from ferrule import onnx_backend
from onnx_builder import Builder, floats

# The names of the cases that are refused, as patterns, and how many they match.
REFUSED = {
    "node": {
        "ai_onnx_ml_*": 4,
        "image_decoder_*": 9,
        "tfidfvectorizer_*": 7,
    },
    "simple": {},
    "pytorch-converted": {},
    "pytorch-operator": {},
    "later": {
        "dequantizepacked_*": 5,
    },
}
SUITES = [pytest.param(name, marks=[pytest.mark.full] * (name == "later")) for name in REFUSED]


def _saturated_product(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    real = (a - a_zero.astype(float)) * a_scale @ ((b - b_zero.astype(float)) * b_scale)
    return np.clip(np.rint(real / scale) + zero, -128, 127).astype(np.int8)


def _exact_inverse(x, axis=1):
    y = np.fft.ifft(x.astype(float) @ [1, 1j], axis=int(axis))
    return np.stack([y.real, y.imag], -1).astype(np.float32)


# The suite's own answers to these are wrong, so they are checked by arithmetic and are not counted
# as passes. Its products wrap where the specification saturates, and its transforms hold rounding
# noise of twice the tolerance where the answer is 0.
CORRECTED = {
    "qlinearmatmul_2D_int8_float16": _saturated_product,
    "qlinearmatmul_2D_int8_float32": _saturated_product,
    "qlinearmatmul_3D_int8_float16": _saturated_product,
    "qlinearmatmul_3D_int8_float32": _saturated_product,
    "dft_inverse": _exact_inverse,
    "dft_inverse_opset19": _exact_inverse,
}


def passing(suite):
    cases = [case for case in onnx_suite.cases(suite) if case.name not in CORRECTED]
    return len(cases) - sum(REFUSED[suite].values())


@pytest.mark.parametrize("suite", SUITES)
def test_each_case_passes_or_is_refused(suite, backends):
    refused, wrong = Counter(), []
    for case in onnx_suite.cases(suite):
        inputs = case.inputs()
        expected = [CORRECTED[case.name](*inputs)] if case.name in CORRECTED else case.outputs()
        try:
            outputs = onnx_backend.run_model(case.model, inputs, backends=backends, threads=1)
            onnx_suite.check(outputs, expected)
        except (ferrule.Error, AssertionError) as error:
            patterns = [pattern for pattern in REFUSED[suite] if fnmatch(case.name, pattern)]
            if patterns and getattr(error, "code", None) == "unsupported":
                refused.update(patterns)
            else:
                wrong.append(f"{case.name}: {error}")
    assert not wrong, "\n".join(wrong)
    assert refused == REFUSED[suite]


def test_nearly_all_node_cases_pass():
    assert len(onnx_suite.cases("node")) == 1438
    assert passing("node") >= 0.98 * 1438


def test_the_corrected_cases_need_it():
    for case in onnx_suite.cases("node"):
        if case.name in CORRECTED:
            with pytest.raises(AssertionError):
                onnx_suite.check([CORRECTED[case.name](*case.inputs())], case.outputs())


def _passes_in_onnx_runtime(case):
    try:
        onnx_suite.check(onnx_oracle.run(case.model, case.inputs()).values(), case.outputs())
    except Exception:
        return False
    return True


@pytest.mark.full
@pytest.mark.parametrize("suite", SUITES)
def test_count_beside_onnx_runtime(suite):
    """Prints the figures of docs/models.md."""
    cases = onnx_suite.cases(suite)
    ours, theirs = passing(suite), sum(map(_passes_in_onnx_runtime, cases))
    print(f"{suite}: of {len(cases)} cases, Ferrule passes {ours} and ONNX Runtime {theirs}")
    assert ours >= theirs


def test_one_node_runs_and_outputs_have_names():
    node = helper.make_node("Sub", ["a", "b"], ["difference"])
    outputs = onnx_backend.run_node(node, [floats(5, 7), floats(1, 2)])
    np.testing.assert_array_equal(outputs["difference"], [4, 5])
    assert outputs[0] is outputs["difference"]


def test_compatibility_follows_the_operators_and_the_device():
    for operator, compatible in [("Relu", True), ("example:Unheard", False)]:
        b = Builder()
        model = b.model(b.node(operator, b.input(floats(1))))
        assert onnx_backend.is_compatible(model) == compatible
        assert not onnx_backend.is_compatible(model, "CUDA")
    with pytest.raises(ferrule.Error, match="CUDA"):
        onnx_backend.prepare(model, "CUDA")
