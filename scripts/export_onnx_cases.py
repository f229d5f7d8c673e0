"""Writes the node cases of the installed onnx package that use opsets after OPSET.

    python scripts/export_onnx_cases.py FOLDER OPSET

Newer packages make their cases as they run. This lays them out as older ones shipped them.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases


def write(case: Any, folder: Path) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    for stem, values in zip(["input", "output"], case.data_sets[0], strict=True):
        for index, value in enumerate(values):
            if isinstance(value, np.ndarray | np.generic):
                value = onnx.numpy_helper.from_array(np.asarray(value))
            if isinstance(value, onnx.TensorProto):
                onnx.save_tensor(value, data / f"{stem}_{index}.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the node cases of later opsets.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("opset", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(dir=arguments.folder.parent) as temporary:
        work = Path(temporary, "cases")
        for case in collect_testcases():  # type: ignore[call-arg]
            if case.model and any(use.version > arguments.opset for use in case.model.opset_import):
                write(case, work / case.name)
        work.rename(arguments.folder)


if __name__ == "__main__":
    main()
