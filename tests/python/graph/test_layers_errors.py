"""What the rules say of a layer that is wrong."""

import re

import numpy as np
import pytest

from graphs import OPS, Error, Graph, Quantised, Tensor, library, pointer_to, run_layer


def f(*shape):
    return np.zeros(shape, np.float32)


def i(*shape):
    return np.zeros(shape, np.int32)


def q(*shape, scale=0.5, axis=0):
    return Quantised(np.zeros(shape, np.int8), scale, 0, axis)


IMAGE, FILTER = f(1, 4, 4, 24), f(6, 3, 3, 24)
WRONG = [
    ("conv", [IMAGE, f(8, 1, 1, 32)], {}, "the filter has 32 input channels but the input has 24"),
    (
        "conv",
        [IMAGE, f(8, 1, 1, 8)],
        {"groups": 2},
        "2 groups of 8 input channels but the input has 24",
    ),
    ("conv", [IMAGE, f(8, 1, 1, 8)], {}, "8 output channels, which 3 groups cannot share"),
    ("conv", [IMAGE, FILTER, f(5)], {}, "the bias has 5 values but the output has 6 channels"),
    ("conv", [IMAGE, f(6, 3, 24)], {}, "the filter has rank 3 (6x3x24) but needs 4"),
    ("conv", [f(4, 24), f(6, 24)], {}, "the input has rank 2 (4x24) but needs at least 3"),
    ("conv", [IMAGE, FILTER], {"strides": 0}, "strides holds 0 but the least is 1"),
    ("conv", [IMAGE, FILTER], {"pads": [1, 1, 1]}, "pads has 3 values but needs 4"),
    ("conv", [IMAGE, FILTER], {"padding": 3}, "padding holds 3 but the most is 2"),
    ("conv", [IMAGE, FILTER], {"dilations": 2}, "the window spans 5 but spatial axis 0 has only 4"),
    ("conv", [IMAGE, FILTER], {"dilations": 2**31 - 1}, "dilations makes a size too large"),
    ("conv", [IMAGE, np.float16(FILTER)], {}, "input 0 is float32 but input 1 is float16"),
    (
        "transpose_conv",
        [IMAGE, FILTER],
        {"pads": 4},
        "the pads remove 8 but spatial axis 0 has only 6",
    ),
    ("matmul", [f(2, 3), f(4, 5)], {}, "(2x3) has depth 3 but the right (4x5) has 4"),
    ("matmul", [f(2, 1, 1), f(3, 1, 1)], {}, "2 and 3 do not broadcast"),
    (
        "matmul",
        [q(1, 1), q(1, 3)],
        {"scale": 1, "scales": [1, 2]},
        "scales has 2 values but needs 3",
    ),
    ("matmul", [q(1, 1), q(1, 3)], {"scale": 1, "multipliers": 1}, "1 multipliers but 0 shifts"),
    ("matmul", [q(1, 1), q(1, 3)], {"shifts": 63}, "shifts holds 63 but the most is 62"),
    ("pool", [IMAGE], {}, "pool needs a function"),
    ("pool", [IMAGE], {"function": "sin"}, "sin is not a function of pool"),
    ("unary", [f(1)], {"function": 999}, "there is no function 999"),
    ("unary", [i(1)], {"function": "exp"}, "the input is int32 but exp takes floats"),
    ("binary", [f(2, 3), f(2)], {"function": "add"}, "2x3 and 2 do not broadcast"),
    (
        "binary",
        [q(1), np.int8([1])],
        {"function": "add"},
        "input 0 is quantised int8 but input 1 is int8",
    ),
    (
        "binary",
        [f(1), f(1)],
        {"function": "less", "dtype": np.int32},
        "is int32 but binary gives bool",
    ),
    ("clamp", [f(1)], {"min": np.nan}, "min and max may not be NaN"),
    ("select", [i(1), f(1), f(1)], {}, "the condition is int32 but select takes bool"),
    ("cast", [f(1)], {}, "cast needs its output's type"),
    ("bitcast", [f(1)], {"dtype": np.int8}, "float32 but the output is int8, of another size"),
    (
        "quantise",
        [f(3)],
        {"dtype": np.int8, "scale": [1, 2]},
        "2 scales along axis 0 but the shape is 3",
    ),
    ("table", [q(1), f(255)], {}, "the table has 255 entries but int8 has 256 values"),
    ("reduce", [f(2, 3)], {"function": "add", "axes": 2}, "there is no axis 2 at rank 2"),
    ("arg_reduce", [f(2, 0)], {"function": "arg_max"}, "axis 1 of 2x0 has nothing to choose from"),
    ("top_k", [f(3)], {"function": "max", "count": 4}, "the count is 4 but axis 0 has only 3"),
    (
        "softmax",
        [q(3)],
        {"scale": 2**-8, "zero_point": -128, "table": [0] * 256},
        "gives exp(0) as 0",
    ),
    ("normalise", [f(2, 3), f(2)], {"function": "rms"}, "the scale is 2, which does not broadcast"),
    (
        "batch_norm",
        [f(2, 3), f(3), f(3), f(2), f(3)],
        {},
        "the mean has 2 values but the input has 3",
    ),
    (
        "reshape",
        [f(2, 3)],
        {"shape": [4, -1]},
        "the input is 2x3, with 6 values, but the shape is 4x?",
    ),
    ("reshape", [f(2, 3)], {"shape": [-1, -1]}, "leaves both axis 0 and axis 1 open"),
    ("reshape", [f(0)], {"shape": [2**32, 2**32]}, "shape makes a size too large"),
    (
        "reshape",
        [q(2)],
        {"shape": [2], "scale": 2},
        "has scale 2 and zero point 0 but the input has 0.5",
    ),
    ("squeeze", [f(2, 1)], {"axes": 0}, "axis 0 of 2x1 is squeezed but its size is not 1"),
    ("transpose", [f(2, 3)], {"permutation": [1, -1]}, "permutation names axis 1 twice"),
    ("slice", [f(2)], {"steps": 0}, "the step along axis 0 is 0"),
    ("split", [f(5)], {"sizes": [2, 2], "outputs": 2}, "the sizes add up to 4 but the axis has 5"),
    ("concat", [f(2, 3), f(3, 3)], {}, "input 0 is 2x3 but input 1 is 3x3, joined along axis 1"),
    ("pad", [f(2)], {"pads": [-2, -1]}, "the pads remove 3 but axis 0 has only 2"),
    ("pad", [f(0)], {"pads": [1, 1], "border": "edge"}, "axis 0 is empty"),
    ("tile", [f(4)], {"repeats": 2**62}, "repeats makes a size too large"),
    (
        "depth_to_space",
        [IMAGE],
        {"window": 3},
        "axis 3 of 1x4x4x24 does not divide into blocks of 3x3",
    ),
    ("gather", [f(2), f(1)], {}, "the index is float32 but gather takes plain integers"),
    ("gather_nd", [f(2), i(1, 2)], {}, "an index has 2 coordinates but there are 1 axes"),
    ("gather_elements", [f(2, 2), i(3, 2)], {}, "the indices are 3x2 but the input is only 2x2"),
    ("scatter_nd", [f(4, 2), i(3, 1), f(3)], {}, "the updates are 3 but the indices pick 3x2"),
    ("resize", [f(2)], {}, "resize needs sizes or factors"),
    ("resize", [f(2)], {"factors": np.nan}, "a factor of nan gives no size from 2"),
    ("resize", [f(0)], {"sizes": 3}, "an empty axis cannot be resized to 3"),
    ("resize", [f(2)], {"sizes": 3, "nearest": 4}, "nearest holds 4 but the most is 3"),
    ("suppress", [f(1, 3, 4), f(1, 2, 4)], {}, "the boxes are 1x3x4 but the scores are 1x2x4"),
    (
        "detect",
        [f(1, 3, 4), f(1, 3, 5), f(3, 4)],
        {"classes": 2},
        "2 classes but 5 scores to a box",
    ),
    (
        "grid_sample",
        [IMAGE, f(1, 2, 2, 3)],
        {},
        "the grid is 1x2x2x3 but the input has a batch of 1 and 2",
    ),
    ("fourier", [f(4, 2)], {"axis": 1}, "axis 1 holds the real and imaginary parts"),
    (
        "einsum",
        [f(2, 3), f(4, 2)],
        {"name": "ij,jk"},
        "axis 0 of input 1 has size 4 but its label has 3",
    ),
    ("einsum", [f(2, 3)], {"name": "ij,jk"}, "there are 1 inputs but 'ij,jk' has more terms"),
    ("einsum", [f(2, 3)], {"name": "ij->k"}, "has an output label that no input has"),
]
UNSUPPORTED = [
    (
        "reshape",
        [q(2, 3, scale=[1, 2])],
        {"shape": [6]},
        "cannot keep the scales along axis 0 of 2x3",
    ),
    ("gather", [q(2, 3, scale=[1, 2]), i(1)], {"axis": 0}, "cannot keep the scales along axis 0"),
    ("matmul", [q(1, 2), q(2, 3, scale=[1, 2])], {}, "only along the weights' output channels"),
    (
        "recurrent",
        [i(1, 1, 4), np.zeros((4, 1), np.int8), q(1, 1), Quantised(np.zeros((1, 1), np.int16), 0)],
        {"cell": "lstm"},
        "the cell state's scale is 0",
    ),
    ("unsqueeze", [f(*[1] * 8)], {"axes": 0}, "the output would have rank 9 but the most is 8"),
]
CASES = [(*case, "model") for case in WRONG] + [(*case, "unsupported") for case in UNSUPPORTED]


@pytest.mark.parametrize(
    ("op", "inputs", "settings", "words", "code"), CASES, ids=[case[0] for case in CASES]
)
def test_the_error_names_what_disagrees(op, inputs, settings, words, code):
    with pytest.raises(Error, match=re.escape(words)) as raised:
        run_layer(op, *inputs, **settings)
    assert raised.value.code == code
    assert f"({op})" in str(raised.value)


def test_a_layer_cannot_be_ended_twice():
    graph = Graph()
    inputs = pointer_to([graph.input(f(1)).handle], np.uintp)
    layer = library().frl_layer_begin(graph.handle, OPS["copy"], 1, inputs)
    assert library().frl_layer_end(layer)
    assert not library().frl_layer_end(layer)
    with pytest.raises(Error, match="a copy layer is ended twice"):
        graph.finish()


def test_an_input_needs_a_type():
    graph = Graph()
    x = Tensor(library().frl_graph_add_input(graph.handle, b"x", 0, 0, None))
    with pytest.raises(Error, match="input 'x' has no type"):
        graph.finish(x)
