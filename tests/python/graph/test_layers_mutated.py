"""Sound layers with their shapes, types and attributes disturbed. Each is refused in words, or
gives one answer whether it is resolved once, resolved again in its resolved form, or folded."""

import numpy as np
import pytest

from graphs import FLOAT_ATTRIBUTES, OPS, TYPES, Error, Graph, Quantised

WINDOW = {
    "strides": [1, 2],
    "dilations": [1, 1],
    "pads": [1, 0, 1, 1],
    "padding": 0,
    "channels_first": 0,
}
RESCALE = {"rounding": 3, "scales": [0.5], "multipliers": [1 << 30], "shifts": [33]}
CLAMP = {"min": -9, "max": 99}
IMAGE, BLOCK = (4, 4, 2, 4), {"window": [2, 2], "channels_first": 0}
RESIZE = {
    "axes": [1, 2],
    "sizes": [3, 5],
    "factors": [0.75, 2.5],
    "region": [0, 0, 1, 1],
    "alpha": -0.5,
    "beta": 1,
}
RESIZE |= dict.fromkeys(
    ["interpolation", "coordinates", "nearest", "antialias", "exclude_outside", "rounding"], 1
)
BOXES = {"count": 2, "overlap": 0.5, "threshold": 0}
# A shape that is a list is that of indices.
SOUND = {
    "conv": ([IMAGE, (2, 2, 2, 2), (2,)], {**WINDOW, **RESCALE, **CLAMP, "groups": 2}),
    "transpose_conv": (
        [IMAGE, (2, 2, 2, 4)],
        {**WINDOW, "output_padding": [0, 1], "sizes": [5, 4]},
    ),
    "matmul": ([(2, 3, 3), (3, 3)], {**RESCALE, "transpose_a": 0, "transpose_b": 1}),
    "pool": (
        [IMAGE],
        {
            **WINDOW,
            **CLAMP,
            "function": [1, 10, 192, 194, 195],
            "window": [2, 2],
            "ceil_mode": 1,
            "count_padding": 1,
        },
    ),
    "resize": ([IMAGE], RESIZE),
    "unary": ([(2, 3)], {"function": range(64, 101), "alpha": 2, "beta": 1}),
    "binary": (
        [(2, 3), (3,)],
        {"function": [1, 2, 3] * 4 + [*range(4, 25)], **CLAMP, "rounding": 1, "left_shift": 9},
    ),
    "clamp": ([(2, 3)], CLAMP),
    "select": ([(2, 1), (2, 3), (3,)], {}),
    "cast": ([(2, 3)], {}),
    "quantise": ([(2, 3)], {"ties_away": 1}),
    "dequantise": ([(2, 3)], {}),
    "dequantise_blocks": ([(2, 4), (2, 2), (2, 2)], {"bits": 4, "block": 4, "count": 7}),
    "repack": ([(6,)], {"bits": 4, "shape": [3, 4], "transpose_a": 1, "count": 5}),
    "rescale": ([(2, 3)], {**RESCALE, **CLAMP}),
    "table": ([(2, 3), (256,)], {}),
    "reduce": (
        [IMAGE],
        {"function": [1, 3, 9, 10, 14, 15, 192], "axes": [1, -1], "keep_dims": 1, **RESCALE},
    ),
    "arg_reduce": ([IMAGE], {"function": [193, 194], "axis": 1, "keep_dims": 1, "reverse": 1}),
    "cumulate": ([IMAGE], {"function": [1, 3], "axis": 1, "exclusive": 1, "reverse": 1}),
    "softmax": ([IMAGE], {"axis": 1, "beta": 2, "logarithm": 0, **RESCALE}),
    "normalise": (
        [IMAGE, (4,), (2, 1)],
        {"function": [195, 196, 197], "axes": [1], "axis": 2, "epsilon": 1},
    ),
    "batch_norm": ([IMAGE, (4,), (4,), (4,), (4,)], {"axis": 1, "epsilon": 9}),
    "local_norm": (
        [IMAGE],
        {"axes": [1, 2], "window": [3, 2], "alpha": 1, "beta": 1, "epsilon": 1},
    ),
    "top_k": ([IMAGE], {"function": [9, 10], "axis": 1, "count": 2}),
    "copy": ([IMAGE], {}),
    "bitcast": ([IMAGE], {}),
    "reshape": ([IMAGE], {"shape": [0, -1, 2], "copy_zeros": 1}),
    "squeeze": ([(1, 2, 1)], {"axes": [0]}),
    "unsqueeze": ([IMAGE], {"axes": [0, -1]}),
    "flatten": ([IMAGE], {"axis": 2}),
    "transpose": ([IMAGE], {"permutation": [1, 3, 0, 2]}),
    "slice": ([IMAGE], {"starts": [3, 1], "ends": [-9, 3], "steps": [-2, 1], "axes": [0, 3]}),
    "split": ([IMAGE], {"axis": 1, "sizes": [1, -1]}),
    "concat": ([(2, 3), (2, 3), (2, 3)], {"axis": 0, "rounding": 1}),
    "pad": ([IMAGE, ()], {"pads": [3, -1, 1, 2], "axes": [2, 0], "border": 1}),
    "broadcast": ([(3, 1)], {"shape": [2, 1, 4]}),
    "tile": ([(3, 1)], {"repeats": [2, 3]}),
    "depth_to_space": ([IMAGE], {**BLOCK, "reverse": 1}),
    "space_to_depth": ([IMAGE], {**BLOCK, "reverse": 1}),
    "batch_to_space": ([IMAGE], {**BLOCK, "pads": [1, 0, 1, 2]}),
    "space_to_batch": ([IMAGE], {**BLOCK, "pads": [1, 0, 1, 2]}),
    "gather": ([IMAGE, [4, 2]], {"axis": 1, "batch_dims": 1}),
    "gather_nd": ([IMAGE, [4, 2]], {"batch_dims": 1}),
    "check": ([[2, 3]], {"limits": [-9, 9], "name": ["a length"]}),
    "gather_elements": ([(3, 3), [2, 4]], {"axis": 1}),
    "scatter_nd": ([(3, 3), [2, 1], (2, 3)], {"function": [0, 1, 9]}),
    "scatter_elements": ([(3, 3), [2, 3], (2, 3)], {"function": [0, 3, 10], "axis": 0}),
    "shape": ([IMAGE], {}),
    "iota": ([], {"count": 3}),
    "non_zero": ([(2, 3)], {}),
    "suppress": ([(2, 5, 4), (2, 2, 5)], {**BOXES, "beta": 0.5}),
    "detect": (
        [(2, 5, 4), (2, 5, 3), (5, 4)],
        {**BOXES, "factors": [9] * 4, "classes": 2, "classes_per_box": 2, "count_per_class": 2},
    ),
    "grid_sample": (
        [IMAGE, (4, 3, 1, 2)],
        {"interpolation": 2, "border": 1, "coordinates": 2, "channels_first": 0},
    ),
    "fourier": ([(3, 6, 2)], {"axis": 0, "reverse": 1}),
    "recurrent": (
        [(3, 2, 8), (8, 2), (2, 2), (2, 2), (8,), [2], (6,), (8,), (2, 2), (2,)],
        {"cell": 3, "reverse": 1, "limits": [9, 5, 5], "epsilon": 1},
    ),
    "attention": (
        [(2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 7), (3, 6)],
        {"alpha": 0.5, "causal": 1, "diagonal": -1, "least_score": -1, "drop_nan": 1},
    ),
    "append": ([(2, 2, 4, 3), (2, 2, 2, 3), [2]], {"count": 5}),
    "cached_attention": (
        [(2, 4, 3, 5), (2, 2, 3, 5), (2, 2, 3, 7), (3, 7), (2, 2, 4, 5), (2, 2, 4, 7), [2, 3]],
        {"alpha": 0.5, "causal": 1, "diagonal": -1, "drop_nan": 1},
    ),
    "rotary": ([(2, 3, 7), (3, 4), (2, 1, 4)], {"interleaved": 1}),
    "frame": (
        [(9, 8), [2, 3]],
        {"pixel_format": 6, "sizes": [3, 5], "window": [5, 7], "factors": [1, 2, 0, 3, 0, 99, 7]},
    ),
    "einsum": ([(2, 3, 3), (3, 2)], {"name": ["ijj,ji->j", "...j,jk", "a...,...a->..."]}),
}
WHOLE = [0, 1, 2, 3, 4, 6, -1, -2, 62, 2**31 - 1, -(2**31) + 1, 2**40, 2**63 - 1, -(2**63)]
REAL = [0, -1, 0.3, 2, 1e-30, 1e30, 1e300, np.inf, -np.inf, np.nan]
COMMON_TYPES = [np.dtype(name) for name in ["float32", "int8", "uint8", "int16"]]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def disturb(rng, items, choices):
    items, chance = list(items), rng.random()
    if chance < 0.15 or not items:
        return [*items, pick(rng, choices)]
    if chance < 0.3:
        return items[1:]
    items[rng.integers(len(items))] = pick(rng, choices)
    return items


def random_encoding(rng, dtype, shape):
    """(scale, zero point, axis), or nothing."""
    if dtype.kind not in "iu" or rng.random() < 0.3:
        return ()
    if shape and shape[-1] > 1 and rng.random() < 0.15:
        return rng.uniform(0.1, 1, shape[-1]), 1, len(shape) - 1
    return pick(rng, [0.5, 0.5, 0.5, 2**-8, 2**-15, 0, 1e-38, 1e38]), pick(rng, [0, 0, 3]), 0


def random_operand(rng, shape, dtype):
    choices = [-1, 0, 1] if isinstance(shape, list) else [-3, 0, 1, 2, 7] * 3 + REAL[5:]
    dtype = np.dtype(np.int32) if isinstance(shape, list) else dtype
    is_index, dtype = (
        isinstance(shape, list),
        pick(rng, list(TYPES)) if rng.random() < 0.1 else dtype,
    )
    shape = disturb(rng, shape, [0, 0, 1, 2, 3]) if rng.random() < 0.15 else shape
    with np.errstate(all="ignore"):
        values = np.asarray(rng.choice(choices, shape)).astype(dtype)
    encoding = () if is_index else random_encoding(rng, dtype, shape)
    return Quantised(values, *encoding) if encoding else values


def random_layer(rng, op):
    shapes, sound = SOUND[op]
    dtype = pick(rng, COMMON_TYPES if rng.random() < 0.7 else list(TYPES))
    if op == "recurrent":  # with so many operands, few trials would be sound otherwise
        shapes = shapes[: pick(rng, [4, 4, 5, 6, 8, 10])]
    if op in ("recurrent", "append", "cached_attention", "dequantise_blocks"):
        dtype = pick(rng, [dtype, *[np.dtype("float32")] * 3])
    operands = [random_operand(rng, shape, dtype) for shape in shapes]
    if op == "check" and rng.random() < 0.75:
        operands[0] = rng.integers(-9, 10, shapes[0])
    if op in ("append", "cached_attention") and rng.random() < 0.9:
        operands[-1] = rng.integers(-2, 9, shapes[-1])
    if op in ("dequantise_blocks", "repack") and rng.random() < 0.9:
        operands[0] = rng.integers(0, 256, shapes[0], np.uint8)
    if op == "frame" and rng.random() < 0.9:
        transform = rng.choice([*WHOLE, 2**32, 3 * 2**31], shapes[1])
        operands = [rng.integers(0, 256, shapes[0], np.uint8), transform]
    if op == "cached_attention":
        operands[4:4] = [None] * 3
    if op == "select":
        operands[0] = rng.random(shapes[0]) < 0.5
    settings = {"outputs": 2} if op == "split" else {}
    for name, value in sound.items():
        if name in ("function", "name"):
            settings[name] = pick(rng, value)
        elif rng.random() < 1 / (len(sound) + 1):
            settings[name] = disturb(
                rng, np.ravel(value), REAL if name in FLOAT_ATTRIBUTES else WHOLE
            )
        elif rng.random() < 0.75:
            settings[name] = value
    if op in ("cast", "quantise") or rng.random() < 0.3:
        settings["dtype"] = pick(rng, [dtype, *COMMON_TYPES])
        encoding = random_encoding(rng, settings["dtype"], ())
        settings |= dict(zip(["scale", "zero_point"], encoding, strict=False))
    return operands, settings


def open_input(graph, x):
    return graph.input(x, shape=[-1] * np.ndim(x.values if isinstance(x, Quantised) else x))


def run_with(source, op, operands, settings):
    graph = Graph()
    made = graph.layer(op, *[x if x is None else source(graph, x) for x in operands], **settings)
    return graph.run(
        *(made if isinstance(made, list) else [made]), optimise=0, memory_limit=1 << 20
    )


def test_every_layer_is_disturbed():
    assert set(OPS) - set(SOUND) == {"if", "loop", "custom", "fused"}


@pytest.mark.parametrize("trials", [25, pytest.param(300, marks=pytest.mark.full)])
@pytest.mark.parametrize("op", SOUND)
def test_a_disturbed_layer(op, trials):
    answered = 0
    for trial in range(trials):
        case = op, *random_layer(np.random.default_rng([OPS[op], trial]), op)
        try:
            once = run_with(open_input, *case)
        except Error as error:
            assert error.code in ("model", "unsupported", "input", "limit"), (trial, error)
            continue
        answered += 1
        for source in Graph.input, Graph.constant:
            again = run_with(source, *case)
            assert [(y.shape, y.tobytes()) for y in again] == [
                (y.shape, y.tobytes()) for y in once
            ], trial
    assert answered
