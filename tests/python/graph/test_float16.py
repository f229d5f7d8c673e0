"""Float16 and bfloat16 models neither round nor overflow between the parts of an operator."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from onnx_builder import Builder, int64s
from plans import Plan

WAYS = ["ref", "cpu", "tosa,ref", pytest.param("opencl,ref", marks=pytest.mark.full)]
TYPES = [np.float16, ml_dtypes.bfloat16]
NEAR_TEN = 10 + np.random.default_rng(0).uniform(-1, 1, (1, 2, 768))
OUTLIER = np.where(np.arange(768) == 5, 300, NEAR_TEN - 10)


def mean(b, x):
    return b.node("ReduceMean", x, int64s(-1))


def rms_norm(b, x, number):
    squares = b.node("Pow", x, number(2))
    root = b.node("Sqrt", b.node("Add", mean(b, squares), number(2**-14)))
    return b.node("Mul", x, b.node("Reciprocal", root))


def layer_norm(b, x, number):
    x = b.node("Sub", x, mean(b, x))
    variance = mean(b, b.node("Mul", x, x))
    return b.node("Div", x, b.node("Sqrt", b.node("Add", variance, number(2**-14))))


def gemm(alpha):
    def build(b, x, number):
        rows = b.node("Reshape", x, int64s(2, 768))
        return b.node("Gemm", rows, number(np.full((768, 3), 10)), alpha=alpha)

    return build


def one(operator, *constants, **attributes):
    return lambda b, x, number: b.node(operator, x, *constants, **attributes)


def total(x):
    return x.sum(-1, keepdims=True)


def rms(x):
    return x / np.sqrt(total(x**2) / 768 + 2**-14)


def standardised(x):
    return rms(x - total(x) / 768)


def batch_norm(b, x, number):
    statistics = np.float32([[1, 1], [0, 0], [0, 0], [1e6, 1e8]])
    return b.node("BatchNormalization", x, *number(statistics[:2]), *statistics[2:])


# The input, the model, and its result in float64.
CASES = {
    "l2": (NEAR_TEN, one("LpNormalization"), lambda x: x / np.sqrt(total(x**2))),
    "l1": (NEAR_TEN * 10, one("LpNormalization", p=1), lambda x: x / total(x)),
    "lp pool": (NEAR_TEN, one("GlobalLpPool"), lambda x: np.sqrt(total(x**2))),
    "cubic pool": (NEAR_TEN, one("GlobalLpPool", p=3), lambda x: np.cbrt(total(x**3))),
    "gemm": (NEAR_TEN, gemm(1 / 768), lambda x: total(x[0]).repeat(3, 1) * 10 / 768),
    "tiny alpha": (NEAR_TEN, gemm(1e-8), lambda x: total(x[0]).repeat(3, 1) * 1e-7),
    "reduce l2": (NEAR_TEN, one("ReduceL2", int64s(-1)), lambda x: np.sqrt(total(x**2))),
    "log sum exp": (
        NEAR_TEN * 2,
        one("ReduceLogSumExp", int64s(-1)),
        lambda x: np.log(total(np.exp(x))),
    ),
    "mean variance": (OUTLIER, one("MeanVarianceNormalization", axes=[2]), standardised),
    "mean of two": (NEAR_TEN * 5000, lambda b, x, _: b.node("Mean", x, x), lambda x: x),
    "local norm": (
        OUTLIER,
        one("LRN", size=1, alpha=1e-4),
        lambda x: x / (1 + 1e-4 * x**2) ** 0.75,
    ),
    "batch norm": (NEAR_TEN, batch_norm, lambda x: x / [[1e3], [1e4]]),
    "whole norm": (
        OUTLIER,
        lambda b, x, number: b.node("LayerNormalization", x, number([1] * 768), epsilon=2**-14),
        standardised,
    ),
    "rms norm in pieces": (OUTLIER, rms_norm, rms),
    "layer norm in pieces": (OUTLIER, layer_norm, standardised),
}


@pytest.mark.parametrize("optimise", [0, 1])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_only_the_result_is_rounded(case, way, dtype, optimise):
    values, build, formula = CASES[case]
    b, values = Builder(), values.astype(dtype)
    y = build(b, b.input(values), lambda value: np.array(value, dtype))
    net = ferrule.load(b.bytes(y), way.split(","), options={"optimise": optimise})
    actual, step = net.run(b.feeds)[y], float(ml_dtypes.finfo(dtype).eps)
    assert actual.dtype == dtype
    # Where a backend keeps 16-bit floats, the model's own mean and difference are rounded too.
    is_rounded = case == "layer norm in pieces" and way not in ("ref", "cpu")
    expected = formula(values.astype(np.float64))
    np.testing.assert_allclose(np.float64(actual), expected, step, step / 8 if is_rounded else 1e-7)


@pytest.mark.parametrize("backend", ["ref", "cpu"])
@pytest.mark.parametrize("open_shapes", [False, True])
def test_conversions_are_only_at_the_ports(backend, open_shapes):
    b, rng = Builder(open_shapes=open_shapes), np.random.default_rng(0)
    x = b.input(np.float16(rng.normal(size=(4, 16))))
    for _ in range(3):
        x = b.node("MatMul", x, np.float16(rng.normal(size=(16, 16))))
        x = layer_norm(b, b.node("Relu", x), np.float16)
    net = ferrule.load(b.bytes(x), ["ref"] if backend == "ref" else ["cpu"])
    net.run(b.feeds)
    plan = Plan(net)
    assert [t["dtype"] for t in plan.tensors.values()].count("float16") == 2
    assert backend == "cpu" or plan.ops == ["cast", *["matmul", "normalise"] * 3, "cast"]


@pytest.mark.parametrize("way", WAYS)
def test_the_model_s_own_cast_rounds(way):
    b = Builder()
    x = b.node("Cast", b.input(np.float32([2049, 1e6, 1e-9])), to=TensorProto.FLOAT16)
    y = b.node("Cast", b.node("Abs", x), to=TensorProto.FLOAT)
    assert ferrule.load(b.bytes(y), way.split(",")).run(b.feeds)[y].tolist() == [2048, np.inf, 0]


def test_gelu_is_recognised_by_its_float16_constants():
    b, values = Builder(), np.float16(np.linspace(-4, 4, 99))
    x = b.input(values)
    gate = b.node("Add", b.node("Erf", b.node("Div", x, np.float16(2**0.5))), np.float16(1))
    net = ferrule.load(b.bytes(b.node("Mul", b.node("Mul", x, gate), np.float16(0.5))), ["ref"])
    expected = [v * (1 + math.erf(v / 2**0.5)) / 2 for v in values.tolist()]
    np.testing.assert_allclose(*net.run(b.feeds).values(), expected, 2**-10)
    assert Plan(net).ops == ["cast", "gelu", "cast"]


def test_weights_stay_narrow_when_they_are_transposed_joined_or_scaled():
    b, rng = Builder(), np.random.default_rng(0)
    values = np.float16(rng.normal(size=(1, 256)))
    matrices, x = np.float16(rng.normal(size=(3, 512, 256))), b.input(values)
    products = [b.node("MatMul", x, b.node("Transpose", matrix)) for matrix in matrices]
    heads = [b.node("Reshape", y, int64s(8, 64)) for y in products[:2]]
    net = ferrule.load(b.bytes(heads, b.node("Mul", products[2], np.float16(3))))
    expected = np.float64(matrices) @ values[0] * [[1], [1], [3]]
    np.testing.assert_allclose([y.ravel() for y in net.run(b.feeds).values()], expected, 1e-3, 1e-4)
    assert net.counters()["weight_bytes"] < 1.1 * matrices.nbytes


def test_a_table_of_embeddings_stays_narrow():
    b = Builder()
    rows = b.node("Gather", np.float16(np.arange(800).reshape(100, 8)), b.input(int64s(3, 99)))
    net = ferrule.load(b.bytes(b.node("Neg", rows)), ["ref"])
    assert next(iter(net.run(b.feeds).values()))[:, 0].tolist() == [-24, -792]
    assert Plan(net).outputs_of("gather")[0]["dtype"] == "float16"


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_branch_is_widened_too(backends, is_constant):
    b = Builder()
    x, branch = b.input(np.float16(NEAR_TEN)), b.body()
    graph = branch.graph(branch.node("GlobalLpPool", x))
    condition = np.array(True) if is_constant else b.input(True)
    y = b.node("If", condition, then_branch=graph, else_branch=graph)
    actual = ferrule.load(b.bytes(y), backends).run(b.feeds)[y]
    np.testing.assert_allclose(actual, np.sqrt(total(NEAR_TEN**2)), 1e-3)


def test_compare_sees_the_tensors_that_were_widened(cli):
    b = Builder()
    x = b.input(np.float16(NEAR_TEN))
    (cli.folder / "model").write_bytes(b.bytes(b.node("Sin", b.node("Sqrt", b.node("Exp", x)))))
    np.save(cli.folder / "x.npy", b.feeds[x] / 10)
    arguments = "compare", "model", "-i", "x.npy", "-b", "ref", "--against", "ref"
    assert "3 compared" in cli(*arguments).stdout
