"""Seeded samples of Arm's generator of TOSA 1.0 cases, judged by Arm's verifier."""

from collections import Counter

import numpy as np
import pytest

import ferrule
import tosa_oracle

# A seed, and how many legal and illegal cases of each operator.
SAMPLES = [(0, 2, 1), *(pytest.param(seed, 9, 3, marks=pytest.mark.full) for seed in (1, 2, 3))]


@pytest.mark.arm_tools
@pytest.mark.parametrize(("seed", "legal", "illegal"), SAMPLES)
def test_legal_cases_pass_and_illegal_ones_are_refused(tmp_path, seed, legal, illegal):
    folder = tmp_path / "cases"
    verdicts = tosa_oracle.generate(folder, seed, legal, illegal)
    print(f"\nseed {seed}: {dict(Counter(verdicts.values()))}")
    names = [name for name, verdict in verdicts.items() if verdict == "legal"]
    assert len(names) >= 55 * legal
    for backends in (["ref"], ["cpu", "ref"], ["tosa", "ref"]):
        assert tosa_oracle.judge(folder, names, backends) == ({}, []), backends

    for name in (name for name, verdict in verdicts.items() if verdict == "illegal"):
        try:
            network = ferrule.load(folder / name / "test.tosa")
        except ferrule.Error as error:
            assert error.code in ("model", "unsupported", "limit"), name
        else:  # only TOSA's level 8K forbids these, and Ferrule has no levels
            assert "WrongRank" in name and len(network.inputs[0].shape) > 6, name


@pytest.mark.arm_tools
def test_files_from_arms_converter_give_the_results_of_tflite(backends):
    folders = [path.parent for path in tosa_oracle.examples().glob("*/tflite_result.npy")]
    assert any("lstm_stateful" in folder.name for folder in folders)
    for folder in folders:
        [path] = folder.glob("flatbuffer-tflite/*.tosa")
        given = [np.load(file) for file in sorted(folder.glob("placeholder_?.npy"))]
        results = tosa_oracle.results_of(path, given, backends)
        tosa_oracle.assert_same(results, [np.load(folder / "tflite_result.npy")])
