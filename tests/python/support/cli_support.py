"""Runs the command line, and writes the small models that its tests give it."""

import json
import subprocess

import numpy as np
import onnx
from onnx import helper


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Command:
    def __init__(self, build_dir, folder):
        self.program = build_dir / "ferrule"
        self.build_dir = build_dir
        self.folder = folder

    def __call__(self, *words, status=0, timeout=600, **settings):
        result = subprocess.run(
            [self.program, *map(str, words)],
            cwd=self.folder,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            check=False,
            **settings,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, *words, status=0):
        return json.loads(
            self(*words, "--json", status=status).stdout, parse_constant=_refuse_constant
        )

    def error(self, *words, status=1):
        message = self(*words, status=status).stderr
        assert message.startswith("ferrule: ")
        return message

    def output(self, *words):
        """The first output of a run, and what the command printed."""
        printed = self("run", *words, "-o", "out").stdout
        return np.load(self.folder / "out/output_0.npy"), printed

    def plugin(self, name):
        found = sorted(self.build_dir.glob(f"tests/*/*{name}.so"))
        assert found, f"{name} is not built; configure with -DFERRULE_TESTS=ON"
        return found[0]

    def save(self, name, values):
        np.save(self.folder / name, values)
        return name

    def model(self, nodes, inputs, outputs, constants=()):
        """Inputs and outputs are (name, dtype, shape)."""

        def declare(tensors):
            return [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
                )
                for name, dtype, shape in tensors
            ]

        graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("acme", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), self.folder / "model.onnx")
        return "model.onnx"

    def echo(self, dtype, shape, names=("x",)):
        """A model whose outputs are its inputs."""
        return self.model(
            [helper.make_node("Identity", [name], [f"{name}_out"]) for name in names],
            [(name, dtype, shape) for name in names],
            [(f"{name}_out", dtype, shape) for name in names],
        )
