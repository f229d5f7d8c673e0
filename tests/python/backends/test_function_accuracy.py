"""Each unary function's relative error over its whole range, against float64."""

import functools
import math

import numpy as np
import pytest

import ferrule
from cpu_levels import levels
from graphs import Graph
from onnx_builder import Builder

ALPHA, BETA = 0.25, 0.5
erfc = np.vectorize(math.erfc)


def logistic(x):
    return 1 / (1 + np.exp(-x))


FUNCTIONS = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "square": np.square,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": np.vectorize(math.erf),
    "sigmoid": logistic,
    "softplus": lambda x: np.logaddexp(x, 0),
    "silu": lambda x: x * logistic(x),
    "gelu": lambda x: x * erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "hard_swish": lambda x: x * np.clip((x + 3) / 6, 0, 1),
    "hard_sigmoid": lambda x: np.clip(ALPHA * x + BETA, 0, 1),
    "leaky_relu": lambda x: np.where(x < 0, ALPHA * x, x),
    "elu": lambda x: np.where(x < 0, ALPHA * np.expm1(x), x),
    "linear": lambda x: ALPHA * x + BETA,
}
EXACT = ("abs", "neg", "sign", "floor", "ceil", "round")
# A GELU's tail magnifies each rounding of its argument many times.
TOLERANCES = {"gelu": 5e-6, "gelu_tanh": 5e-6} | dict.fromkeys(EXACT, 0)


@functools.cache
def arguments():
    """Every exponent, the range where tails end, and the floats next to zeros and poles."""
    random = np.random.default_rng(0)
    bits = random.integers(0, 0x7F800000, 6000, np.int32).view(np.float32)
    marks = np.float32([*np.arange(1, 17) / 2, *np.arange(1, 5300, 7) * np.pi / 2, 88.72284, 2**23])
    near = (marks.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
    limits = np.finfo(np.float32)
    special = [0, limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan]
    spans = [random.uniform(0, end, 3000) for end in (1, 16, 120)]
    sizes = np.concatenate([bits, near.ravel(), special, *spans], dtype=np.float32)
    return np.concatenate([sizes, -sizes])


def assert_accurate(actual, function, x, tolerance, label, steps=2):
    """A result may also be a few `steps` of the subnormal floats out."""
    with np.errstate(all="ignore"):
        exact = function(np.float64(x))
        rounded = np.float32(exact)
        near = (
            np.abs(actual - exact) <= tolerance * np.abs(exact) + bool(tolerance) * steps * 2**-149
        )
    right = (actual == rounded) | (np.isnan(actual) & np.isnan(exact)) | (near & np.isfinite(exact))
    assert right.all(), f"{label} of {x[~right][:5]}: {actual[~right][:5]}, not {exact[~right][:5]}"


@pytest.fixture(params=["ref", "cpu", "opencl"])
def settings(request):
    if request.param == "cpu":
        return [{"backends": "cpu", "cpu.isa": level} for level in levels()]
    return [{"backends": request.param}]


def check_functions(names, settings, lead=lambda graph, x: x):
    x, graph = arguments(), Graph()
    given = graph.input(x.reshape(1, -1, 1, 1))
    results = [
        graph.layer("unary", lead(graph, given), function=name, alpha=ALPHA, beta=BETA)
        for name in names
    ]
    model = graph.finish(*results)
    for options in settings:
        for name, actual in zip(names, model.runner(**options).run(), strict=True):
            tolerance = TOLERANCES.get(name, 1e-6)
            assert_accurate(actual.ravel(), FUNCTIONS[name], x, tolerance, f"{options}: {name}")


def test_every_function(settings):
    check_functions(list(FUNCTIONS), settings)


@pytest.mark.parametrize("name", ["hard_swish", "leaky_relu", "silu", "gelu", "softplus"])
def test_a_function_fused_to_a_convolution(settings, name):
    one = np.ones((1, 1, 1, 1), np.float32)
    check_functions([name], settings, lambda graph, x: graph.layer("conv", x, one))


def selu(x):
    return 1.0507009873554805 * np.where(x < 0, 1.6732632423543772 * np.expm1(x), x)


def test_onnx_functions_that_are_made_of_several(settings):
    functions = {
        "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
        "Softsign": lambda x: x / (1 + np.abs(x)),
        "Selu": selu,
        "Celu": lambda x: np.where(x < 0, np.expm1(2 * x) / 2, x),
    }
    b, x = Builder(), arguments()
    given = b.input(x)
    names = [
        b.node(name, given, **({"alpha": 0.5} if name == "Celu" else {})) for name in functions
    ]
    for options in settings:
        results = ferrule.load(b.bytes(names), options=options).run(b.feeds)
        for name, (operator, function) in zip(names, functions.items(), strict=True):
            # Mish multiplies a subnormal factor by as much as 104.
            steps = 2 * 104 if operator == "Mish" else 3
            assert_accurate(results[name], function, x, 1e-6, f"{options}: {operator}", steps)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [2, 40])
def test_the_tails_of_a_softmax_and_its_logarithm(settings, axis, length):
    x = np.repeat(-np.arange(1, 110, dtype=np.float32)[:, None], length, 1)
    x[:, 0] = 0
    logarithm = x - np.log1p(np.exp(np.float64(x[:, 1:])).sum(1, keepdims=True))
    if axis == 0:
        x, logarithm = x.T.copy(), logarithm.T
    graph = Graph()
    given = graph.input(x)
    model = graph.finish(*[graph.layer("softmax", given, axis=axis, logarithm=i) for i in (0, 1)])
    for options in settings:
        plain, logarithmic = model.runner(**options).run()
        # Each term of the sum is rounded once more, and may be subnormal.
        limits = {"rtol": 1e-6 + length * 2**-24, "atol": length * 2**-149}
        np.testing.assert_allclose(plain, np.exp(logarithm), **limits)
        np.testing.assert_allclose(logarithmic, logarithm, **limits)


@pytest.mark.parametrize("count", [41, 47, 55, 61])
def test_the_mean_of_equal_integers_is_that_integer(settings, count):
    integers = np.arange(1, 100, dtype=np.float32)
    x = np.tile(integers, (1, count, 1, 1))
    graph = Graph()
    means = [
        graph.layer("reduce", graph.input(x), function="mean", axes=[1]),
        graph.layer("reduce", graph.input(x.T.copy()), function="mean", axes=[2]),
        graph.layer("pool", graph.input(x), function="mean", window=[count, 1]),
    ]
    model = graph.finish(*[graph.layer("unary", mean, function="floor") for mean in means])
    for options in settings:
        for actual in model.runner(**options).run():
            np.testing.assert_array_equal(actual.ravel(), integers)


def test_a_normalised_axis_has_length_one_where_that_decides_something(settings):
    x = np.diag(np.arange(1, 100, dtype=np.float32))
    graph = Graph()
    given = graph.input(x)
    units = [graph.layer("normalise", given, function="l2", axes=[i], epsilon=0) for i in (0, 1)]
    model = graph.finish(*[graph.layer("unary", unit, function="floor") for unit in units])
    for options in settings:
        for actual in model.runner(**options).run():
            np.testing.assert_array_equal(actual, np.eye(len(x)))


def test_the_logarithm_of_a_power_of_two_is_the_nearest_float_on_cpu():
    """Buckets of relative positions are the floors of such logarithms."""
    x, graph = np.float32(2.0 ** np.arange(-149, 128)), Graph()
    model = graph.finish(graph.layer("unary", graph.input(x), function="log"))
    for level in levels():
        (actual,) = model.runner("cpu", **{"cpu.isa": level}).run()
        np.testing.assert_array_equal(actual, np.float32(np.log(np.float64(x))))


def test_every_function_of_every_float16(settings):
    x, graph = np.arange(2**16, dtype=np.uint16).view(np.float16), Graph()
    given = graph.input(x)
    results = [graph.layer("unary", given, function=f, alpha=ALPHA, beta=BETA) for f in FUNCTIONS]
    model = graph.finish(*results)
    with np.errstate(all="ignore"):
        expected = [np.float16(function(np.float64(x))) for function in FUNCTIONS.values()]
    for options in settings:
        actuals = model.runner(**options).run()
        for name, actual, wanted in zip(FUNCTIONS, actuals, expected, strict=True):
            # One step, for a value that lies almost half way between two.
            pair = np.float64(actual), np.float64(wanted)
            np.testing.assert_allclose(*pair, 2**-10, 2**-24, err_msg=f"{options}: {name}")
