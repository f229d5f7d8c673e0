"""Drives Arm's generator of TOSA cases, its verifier and its reference model.

It runs in the environment of scripts/requirements-tosa.txt; tosa_oracle.py calls it.

    generate FOLDER SEED LEGAL ILLEGAL   up to so many cases of each operator, and FOLDER/index.json
    verify FOLDER RESULTS                RESULTS/wrong.json: each CASE whose RESULTS/CASE/N.npy fail
    run FOLDER                           each valid NAME.tosa, from NAME.in.npz to NAME.out.npz
"""

import itertools
import json
import logging
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import tosa_tools
from tosa_tools import tosa_reference_model as reference
from tosa_tools.checker.verifier import VerifierLibrary
from tosa_tools.conformance import model_files
from tosa_tools.generator import tosa_verif_build_tests as builder
from tosa_tools.generator.tosa_test_select import TosaTestSelect
from tosa_tools.schemavalidation.schemavalidation import TestDescSchemaValidator

LAST_CODE = 75  # of TOSA 1.0's operators
TYPES = [
    builder.dtype_str_type(name)
    for name in ("bool", "int4", "int8", "int16", "int32", "int48", "fp16", "bf16", "fp32")
]
EXTENSIONS = ["int16", "int4", "bf16", "fft", "doubleround", "controlflow", "variable"]
LARGER = {"conv2d": 20, "pool": 24, "matmul": 64, "fft": 100}
REFERENCE_MODEL = Path(next(iter(tosa_tools.__path__))) / "bin/tosa_reference_model"


def library(kind):
    return model_files.find_tosa_file(kind, None, False)


def make_generator(folder, seed):
    arguments = builder.parseArgs(
        [
            *("-o", str(folder), "--seed", str(seed)),
            *("--max-batch-size", "2", "--max-resize-output-dim", "40", "--fp-values-range=-2,2"),
            *("--extension", *(f"tosa-ext-{name}" for name in EXTENSIONS)),
        ]
    )
    arguments.generate_lib_path = library(model_files.TosaFileType.GENERATE_LIBRARY)
    generator = builder.TosaTestGen(arguments, builder._get_tosa_version("1.0.2"))
    generator.all_tests_mode = False
    return generator


def sample(generator, names, kind, count, choose):
    """Listing cases is the slow part, so it lists a kernel, type and rank at a time, until each of
    them has had its turn or there are enough. Few rules can be broken with scalars."""
    wanted = generator.args.profile, generator.args.extension
    # A case of float sums is only made if it has a thousand results.
    largest = next((size for word, size in LARGER.items() if word in names[0]), 9)
    generator.args.tensor_shape_range = [1, largest]
    ranks = range(0 if kind == "positive" else 1, 7)
    groups = [(name, dtype, rank) for name in names for dtype in TYPES for rank in ranks]
    lists = []
    for name, dtype, rank in choose.sample(groups, len(groups)):
        tests = generator.genOpTestList(name, [], [rank], [dtype], kind)
        tests = [test for test in tests if TosaTestSelect(test).isSupported(*wanted)]
        if tests:
            lists.append(choose.sample(tests, len(tests)))
        if len(lists) >= (count if kind == "positive" else 1):
            break
    turns = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return [test for test in turns if test][:count]


def write_expected_results(case):
    """Runs the reference model as the verifier needs. Returns whether the results are defined."""
    command = [REFERENCE_MODEL, "--tosa_level=NONE", "--precise_mode=1"]
    command += ["--test_desc", case / "desc.json"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def generate(folder, seed, legal, illegal):
    generator = make_generator(folder, seed)
    operators = {}
    for name, row in generator.TOSA_OP_LIST.items():
        operators.setdefault(int(row["op"]), []).append(name)
    choose = random.Random(int(seed))
    for code, names in operators.items():
        for kind, count in (("positive", legal), ("negative", illegal)):
            tests = sample(generator, names, kind, int(count), choose) if code <= LAST_CODE else []
            for test in tests:
                generator.serializeTest(test)

    index = {}
    for path in sorted(folder.glob("*/*/desc.json")):
        description = json.loads(path.read_text())
        verdict = "illegal"
        if not description["expected_failure"]:
            verdict = "legal" if write_expected_results(path.parent) else "undefined"
        index[str(path.parent.relative_to(folder))] = verdict
    (folder / "index.json").write_text(json.dumps(index, indent=0))


def complies(verifier, case, results):
    description = json.loads((case / "desc.json").read_text())
    outputs = zip(description["ofm_name"], description["ofm_file"], strict=True)
    for number, (name, file) in enumerate(outputs):
        bounds = case / f"bounds_{file}"
        ours, theirs = np.load(results / f"{number}.npy"), np.load(case / file)
        ours = ours.view(theirs.dtype) if ours.dtype.kind == "u" else ours
        arrays = ours, theirs, np.load(bounds) if bounds.exists() else None
        if not verifier.verify_data(name, description["meta"]["compliance"], *arrays):
            return False
    return True


def verify(folder, results):
    verifier = VerifierLibrary(library(model_files.TosaFileType.VERIFY_LIBRARY))
    names = [str(path.relative_to(results)) for path in sorted(Path(results).glob("*/*"))]
    wrong = [name for name in names if not complies(verifier, folder / name, Path(results, name))]
    Path(results, "wrong.json").write_text(json.dumps(wrong))


def run(folder):
    for path in sorted(folder.glob("*.tosa")):
        inputs = np.load(path.with_suffix(".in.npz")).values()
        signless = [x.view(f"i{x.itemsize}") if x.dtype.kind == "u" else x for x in inputs]
        print(path.name, file=sys.stderr, flush=True)
        try:
            outputs, status = reference.run(path.read_bytes(), signless, tosa_level="EIGHTK")
        except ValueError:
            continue
        if status == reference.GraphStatus.TOSA_VALID:
            np.savez(path.with_suffix(".out.npz"), *outputs)


if __name__ == "__main__":
    logging.disable(logging.ERROR)  # it tells of each illegal case that it could not make
    # Checking the generator's own JSON against its schema would take longer than all the rest.
    TestDescSchemaValidator.__init__ = lambda *_: None
    TestDescSchemaValidator.validate_config = lambda *_, **__: None
    commands = {"generate": generate, "verify": verify, "run": run}
    commands[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
