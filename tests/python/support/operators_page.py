"""Writes docs/operators.md from the readers' tables and from what each backend takes."""

import contextlib
import re
from collections import defaultdict

import numpy as np
import onnx
from onnx import helper

import ferrule
import onnx_suite
from checkout import BUILD, ROOT
from tflite_builder import Spec, single
from tflite_cases import Draw
from tflite_checks import as_pairs
from tflite_operators import GENERATORS

PREFACE = """\
# Operators

Each operator's row has the types of its main input, and the backends that run it when listed alone.
A star means that the backend takes only some of its test models, and leaves the rest to the next.
"By layer" means that a backend takes those of the layers within the operator that it has.
Other attributes and types may fare otherwise: the [last table](#layers) has the types of each
[layer](layers.md), and `ferrule explain MODEL -b LIST` the exact answer for a given model.

[models.md](models.md) says what else each reader supports. This page is
generated, by `FERRULE_UPDATE_PINS=1 make test ARGS="-k operators_page"`.

| mark | types |
|---|---|
| f16, bf16, f32, f64; float | floats; all those that the format has |
| i8 to i64, u8 to u64; int | integers without a scale; all eight |
| q8, q16 | int8 or uint8, and int16, with a scale |
| per-axis | with a scale for each index along an axis |
"""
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


def run(model, inputs, backend="ref"):
    """OpenCL's driver is one that compiles and computes nothing, as only refusals matter here."""
    options = {"optimise": 0, "opencl.library": BUILD / "tests/plugins/fake/opencl.so"}
    network = ferrule.load(model, [backend], threads=1, options=options)
    network.run(inputs)
    return network


def takes(backend, model, inputs):
    try:
        run(model, inputs, backend)
    except ferrule.Error as error:
        if error.code == "unsupported":
            return False
        # That driver's zeros have stopped a later stage, so its layers are judged by their kinds.
        needed = {layer["op"] for layer in run(model, inputs).explain()["layers"]}
        return all(CLAIMS[backend].get(op) for op in needed)
    return True


def backends_for(models):
    sound, found = [], []
    for model in models:
        with contextlib.suppress(ferrule.Error):  # a mode that the reader refuses
            run(*model)
            sound.append(model)
    for name in CLAIMS:
        taken = [takes(name, *model) for model in sound]
        found += [name + ("" if all(taken) else "*")] if any(taken) else []
    return ", ".join(found) if sound else "by layer"


def tflite_models(name):
    """None for control flow, variables, StableHLO and MediaPipe's landmarks."""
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
            if word != "FILE_ONLY":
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
                run(*retyped(case, schema, name))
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
            rows.append([name, since, "any", "by layer"])
        elif name in cases:
            models = [(case.model.SerializeToString(), case.inputs()) for case in cases[name]]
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
