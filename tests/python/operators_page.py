"""Writes docs/operators.md from the readers' tables and the backends' pinned claims."""

import contextlib
import re
from collections import defaultdict

import numpy as np
import onnx
from onnx import helper

import ferrule
import onnx_suite
from checkout import ROOT
from tflite_builder import Spec, single
from tflite_cases import Draw
from tflite_checks import as_pairs
from tflite_operators import GENERATORS

PREFACE = """\
# Operators

Each operator's row has the types of its main input, and the backends that run it when listed alone.
A star means that the backend takes only some of its test models, and leaves the rest to the next.
That is worked out from the [layers](layers.md) that those models need, and the
[last table](#layers). `ferrule explain MODEL -b LIST` has the exact answer for a given model.

[tflite.md](tflite.md) and [onnx.md](onnx.md) have the rest of what each reader takes. This page is
generated, by `FERRULE_UPDATE_PINS=1 make test ARGS="-k operators_page"`.

| mark | types |
|---|---|
| f16, bf16, f32, f64; float | floats; all those that the format has |
| i8 to i64, u8 to u64; int | integers without a scale; all eight |
| q8, q16 | int8 or uint8, and int16, with a scale |
| per-axis | with a scale for each index along an axis |
"""
FREE = {"copy", "reshape", "bitcast"}
# The shapes of each one's inputs, and its number of outputs.
MEDIAPIPE = {
    "Convolution2DTransposeBias": ([[1, 4, 4, 3], [3, 2, 2, 3], [3]], 1),
    "MaxPoolingWithArgmax2D": ([[1, 4, 4, 3]], 2),
    "MaxUnpooling2D": ([[1, 4, 4, 3]] * 2, 1),
}
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
ONNX_FLOATS = {"float16": "f16", "bfloat16": "bf16", "float": "f32", "double": "f64"}
TFLITE_TYPES = {
    "FLOATS": "float",
    "QUANTISED_8": "q8",
    "QUANTISED_16": "q16",
    "PER_AXIS": "per-axis",
    "INTEGERS": "int",
    "BOOL": "bool",
    "COMPLEX": "complex",
    "PARTWISE": "complex",
    "RESOURCE": "resource",
}


def table(*rows):
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) + "\n"


def short(name):
    return ONNX_FLOATS.get(name) or re.sub("float|uint|int", lambda word: word[0][0], name)


def claims():
    """For each backend and layer, the types that the conformance kit finds it to take."""
    found = defaultdict(dict)
    for path in sorted((ROOT / "tests/check_counts").glob("*.txt")):
        (_, *types), *rows = map(str.split, path.read_text().splitlines())
        for layer, *counts in rows:
            found[path.stem][layer] = [
                short(name) + ("" if count.endswith("/0") else "*")
                for name, count in zip(types, counts, strict=True)
                if count[0] not in ".0"
            ]
    return found


CLAIMS = claims()


def layers_of(model, inputs):
    """Each layer's operator, with the types of its first two inputs and its output."""
    network = ferrule.load(model, ["ref"], threads=1, options={"optimise": 0})
    network.run(inputs)
    plan = network.explain()
    types = {tensor["id"]: short(tensor["dtype"]) for tensor in plan["tensors"]}
    return [
        (layer["op"], set(map(types.get, [*layer["inputs"][:2], layer["outputs"][0]])))
        for layer in plan["layers"]
        if layer["op"] not in FREE
    ]


def backends_for(models):
    def takes(claimed, op, types):
        """Of the types that the kit tries, it takes all, if not in every case."""
        tried = types & set(CLAIMS["ref"][op])
        return claimed.get(op) and tried <= {name.rstrip("*") for name in claimed[op]}

    plans, found = [], []
    for model in models:
        with contextlib.suppress(ferrule.Error):  # a mode that the reader refuses
            plans.append(layers_of(*model))
    for name, claimed in CLAIMS.items():
        taken = [all(takes(claimed, *layer) for layer in plan) for plan in plans]
        found += [name + ("" if all(taken) else "*")] if any(taken) else []
    return ", ".join(found) if plans else "any"


def tflite_models(name):
    """None for control flow and variables, which the runtime has itself."""
    if name in MEDIAPIPE:
        shapes, outputs = MEDIAPIPE[name]
        operands = [np.zeros(shape, np.float32) for shape in shapes]
        options = np.int32([2, 2, 2, 2, 2, 0]).tobytes()
        yield single(name, operands, [Spec(np.float32)] * outputs, options)
    for kind, generator in GENERATORS.get(name, []):
        case = generator(name, Draw(kind, 0))
        model, inputs = single(name, case.operands, case.outputs, case.table, case.intermediates)
        yield model, [as_pairs(x) for x in inputs]


def tflite_section():
    source = (ROOT / "src/formats/tflite/operators.c").read_text()
    sets = dict(re.findall(r"^    (\w+) = ([A-Z_\d |]+),$", source, re.MULTILINE))

    def members(expression):
        for word in expression.replace("FRL_LITE_", "").split(" | "):
            yield from [word] if word in TFLITE_TYPES else members(sets[word])

    rows = []
    for name, expression in sorted(re.findall(r'\{"(\w+)",\s+frl_\w+,\s+([^,]+),', source)):
        types = {TFLITE_TYPES[word] for word in members(expression)}
        listed = [mark for mark in dict.fromkeys(TFLITE_TYPES.values()) if mark in types]
        rows.append([name, ", ".join(listed), backends_for(tflite_models(name))])
    refused = sorted(re.findall(r'\{"(?!STABLEHLO)(\w+)"\}', source))
    return (
        table(["operator", "types", "backends"], *rows)
        + f"\nRefused by name: {', '.join(refused)}, and the other STABLEHLO operators.\n"
    )


def retyped(case, schema, name):
    """The case with another type for its main input, and for those that must match it."""
    model, inputs = onnx.ModelProto(), case.inputs()
    model.CopyFrom(case.model)
    code = getattr(onnx.TensorProto, name.upper())
    for index, port in enumerate(model.graph.input):
        place = min(list(model.graph.node[0].input).index(port.name), len(schema.inputs) - 1)
        if schema.inputs[place].type_str == main_type(schema):
            port.type.tensor_type.elem_type = code
            inputs[index] = inputs[index].astype(helper.tensor_dtype_to_np_dtype(code))
    for port in model.graph.output:
        port.ClearField("type")
    return model.SerializeToString(), inputs


def main_type(schema):
    names = [port.type_str for port in schema.inputs]
    return "T" if "T" in names else names[0]


def onnx_types(case):
    """Those that the definition allows, and in which the case then runs."""
    schema = onnx.defs.get_schema(case.model.graph.node[0].op_type)
    allowed = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
    running = []
    for name in [*ONNX_FLOATS, *INTEGERS, "bool"] if schema.inputs else []:
        if f"tensor({name})" in allowed.get(main_type(schema), [main_type(schema)]):
            with contextlib.suppress(ferrule.Error), np.errstate(invalid="ignore"):
                layers_of(*retyped(case, schema, name))
                running.append(short(name))
    text = ", ".join(running).replace(", ".join(ONNX_FLOATS.values()), "float")
    return text.replace(", ".join(map(short, INTEGERS)), "int")


def onnx_section():
    cases = defaultdict(list)
    for case in onnx_suite.cases("node"):
        if len(case.model.graph.node) == 1 and "expanded" not in case.name:
            cases[case.model.graph.node[0].op_type].append(case)
    source = (ROOT / "src/formats/onnx/operators.c").read_text()
    rows, others = [], []
    for name, since in re.findall(r'\{"([\w.:]+)", (\d+),', source):
        if name in ("If", "Loop", "Scan"):
            rows.append([name, since, "any", "any"])
        elif name in cases:
            models = [(case.model.SerializeToString(), case.inputs()) for case in cases[name][:4]]
            rows.append([name, since, onnx_types(cases[name][0]), backends_for(models)])
        else:
            others.append(name)
    return (
        table(["operator", "from opset", "types", "backends"], *rows)
        + f"\nAlso read, with no case in ONNX's own suite: {', '.join(others)}.\n"
    )


def layer_section():
    layers = sorted(name for name in CLAIMS["ref"] if not name.endswith("_chain"))
    rows = [[name, *(", ".join(each.get(name, [])) for each in CLAIMS.values())] for name in layers]
    return (
        "The types in which each backend, listed alone, claims the cases of `ferrule backends "
        "--check`. A star means only\nsome of them. Here i8, u8 and i16 may have scales.\n\n"
        + table(["layer", *CLAIMS], *rows)
    )


def write_page():
    sections = {"TFLite": tflite_section(), "ONNX": onnx_section(), "Layers": layer_section()}
    return PREFACE + "".join(f"\n## {title}\n\n{text}" for title, text in sections.items())
