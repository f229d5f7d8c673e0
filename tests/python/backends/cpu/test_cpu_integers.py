"""Quantised integers of every size, reductions and transposes on cpu: ref's bits, no fallback."""

import itertools

import numpy as np
import pytest

from cpu_levels import levels
from graphs import Graph, Quantised

NARROW = (np.int8, np.uint8, np.int16)
ROUNDINGS = (None, "float", "single", "double")
PAIRS = [[(3, 333), (3, 333)], [(70, 1), (70, 131)], [(2, 67, 24), (24,)], [(5000,), ()]]


def encoding(rng, dtype, reach=4.0):
    limits = np.iinfo(dtype)
    middle = (limits.min + limits.max + 1) // 2
    zero_point = 0 if limits.bits == 32 else middle + int(rng.integers(-40, 41))
    scale = reach * rng.uniform(0.5, 2) / min(limits.max - middle, 1 << 20)
    return {"dtype": dtype, "scale": float(np.float32(scale)), "zero_point": zero_point}


def stored(rng, dtype, shape):
    if np.dtype(dtype).kind in "fb":
        return np.asarray(rng.standard_normal(shape) > (dtype is np.bool_) * 2.0, dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def quantised(rng, dtype, shape):
    how = encoding(rng, dtype)
    return Quantised(np.asarray(stored(rng, dtype, shape)), how["scale"], how["zero_point"])


def assert_like_ref(graph, outputs, tolerance=0.0):
    model = graph.finish(*outputs)
    expected = model.runner("ref", optimise=0).run()
    for level, threads in zip(levels(), itertools.cycle([3, 1])):
        runner = model.runner("cpu,ref", threads=threads, **{"cpu.isa": level})
        for actual, wanted in zip(runner.run(), expected, strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, strict=True)
        assert {layer["backend"] for layer in runner.explain()["layers"]} == {"cpu"}


@pytest.mark.parametrize("function", ["add", "sub", "mul"])
@pytest.mark.parametrize("types", [*([t] * 3 for t in NARROW), [np.int16, np.int8, np.int16]])
def test_arithmetic(function, types):
    rng, graph, outputs = np.random.default_rng(0), Graph(), []
    for shapes, rounding in itertools.product(PAIRS, ROUNDINGS):
        a, b = (graph.input(quantised(rng, *each)) for each in zip(types, shapes, strict=False))
        how = encoding(rng, types[2], rng.choice([0.1, 4, 16, 1e4]))
        outputs.append(graph.layer("binary", a, b, function=function, rounding=rounding, **how))
    assert_like_ref(graph, outputs)


@pytest.mark.parametrize("function", ["add", "sub", "mul"])
@pytest.mark.parametrize("dtype", NARROW)
def test_the_default_arithmetic_is_within_a_step_of_exact(function, dtype):
    rng, limits = np.random.default_rng(1), np.iinfo(dtype)
    for reach in 4.0 ** np.arange(-6, 7):
        a, b = (quantised(rng, dtype, (4000,)) for _ in range(2))
        graph, how = Graph(), encoding(rng, dtype, reach)
        y = graph.layer("binary", graph.input(a), graph.input(b), function=function, **how)
        real = {"add": np.add, "sub": np.subtract, "mul": np.multiply}[function](a.real(), b.real())
        exact = np.clip(real / how["scale"] + how["zero_point"], limits.min, limits.max)
        # Only the fixed-point form is taken for so fine a scale, and it rounds each operand.
        most = 1 if reach < 1 and dtype is np.int16 else 0.6
        assert np.abs(graph.run(y, backends="cpu")[0] - exact).max() <= most


@pytest.mark.parametrize(("source", "target"), itertools.product([*NARROW, np.int32], NARROW))
def test_rescale(source, target):
    rng, graph = np.random.default_rng(2), Graph()
    x = graph.input(quantised(rng, source, (7, 301)))
    hows = [(r, encoding(rng, target, reach)) for r in ROUNDINGS for reach in (0.01, 4, 1000)]
    assert_like_ref(graph, [graph.layer("rescale", x, rounding=r, **how) for r, how in hows])


@pytest.mark.parametrize("target", [np.int16, np.int32])
@pytest.mark.parametrize("rounding", ["single", "double"])
def test_rescale_at_the_ends_of_int32(target, rounding):
    graph = Graph()
    ends = np.int32([-(2**31), 1 - 2**31, -(2**30) - 1, 2**30, 2**31 - 2, 2**31 - 1])
    x = graph.input(ends, 1.0, 0)
    scales = 1.0000001, 1.01, 1.9, 2, 2.5, 70001
    outputs = [graph.layer("rescale", x, rounding=rounding, dtype=target, scale=s) for s in scales]
    assert_like_ref(graph, outputs)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_conversions_with_a_chain(dtype, axis):
    rng, graph, shape = np.random.default_rng(3), Graph(), (3, 37, 150)
    count = 1 if axis is None else shape[axis]
    scale, zero_point = rng.choice([0.25, 0.013, 0.0002], count), rng.integers(0, 99, count)
    how = {"dtype": dtype, "scale": scale, "zero_point": zero_point, "scale_axis": axis or 0}
    real = np.float32(np.where(rng.random(shape) < 0.01, 0.125, rng.standard_normal(shape)))
    real.flat[::997] = np.resize([np.nan, np.inf, -np.inf, 3e9, -3e9], real.flat[::997].size)
    x = graph.input(real)
    integers = graph.input(Quantised(stored(rng, dtype, shape), scale, zero_point, axis or 0))
    outputs = [
        graph.layer("quantise", x, **how),
        graph.layer("quantise", graph.layer("unary", x, function="neg"), ties_away=1, **how),
        graph.layer("unary", graph.layer("dequantise", integers), function="abs"),
    ]
    assert_like_ref(graph, outputs)


@pytest.mark.parametrize("source", [np.int8, np.int16, np.uint16])
@pytest.mark.parametrize("target", [np.uint8, np.int16, np.int32])
def test_table(source, target):
    rng, graph = np.random.default_rng(4), Graph()
    table = stored(rng, target, 1 << np.iinfo(source).bits)
    assert_like_ref(graph, [graph.layer("table", graph.input(stored(rng, source, 999)), table)])


def all_axes(rank):
    return [axes for n in range(rank) for axes in itertools.combinations(range(rank), n + 1)]


@pytest.mark.parametrize(
    ("dtype", "functions"),
    [
        *((t, "add mean max min") for t in (*NARROW, np.float32)),
        *((t, "add mean mul max min") for t in (np.int32, np.int64)),
        (np.bool_, "and or"),
    ],
)
def test_reductions_over_any_axes(dtype, functions):
    rng, graph, outputs = np.random.default_rng(5), Graph(), []
    for shape in [(3, 2, 5, 2, 19), (37, 1, 150), (2, 7000)]:
        values = quantised(rng, dtype, shape) if dtype in NARROW else stored(rng, dtype, shape)
        x = graph.input(np.float32(rng.random(shape) - 0.4) if dtype is np.float32 else values)
        for axes, function in itertools.product(all_axes(len(shape)), functions.split()):
            sums = dtype in NARROW and function in ("add", "mean")
            how = encoding(rng, dtype, 99 if function == "add" else 2) if sums else {}
            outputs.append(graph.layer("reduce", x, axes=axes, function=function, **how))
    assert_like_ref(graph, outputs, 2e-6)


def test_a_product_of_floats_does_not_overflow_on_the_way():
    graph = Graph()
    x = graph.input(np.float32([[1e30, 1e30, 1e-30], [1e30, 2, 3], [1e-30, 5, 7]]))
    assert_like_ref(graph, [graph.layer("reduce", x, axes=[a], function="mul") for a in (0, 1)])


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.int32, np.int64])
def test_arg_reductions(dtype):
    rng, graph = np.random.default_rng(6), Graph()
    x = graph.input(rng.choice(stored(rng, dtype, 400)[:40], (3, 70, 21)))
    every = itertools.product(range(3), ["arg_max", "arg_min"], [0, 1])
    outputs = [graph.layer("arg_reduce", x, axis=a, function=f, reverse=r) for a, f, r in every]
    assert_like_ref(graph, outputs)


@pytest.mark.parametrize(
    ("source", "target", "steps", "zero_point"),
    [
        (np.int8, np.int8, 256, -128),
        (np.uint8, np.uint8, 256, 0),
        (np.int8, np.int16, 65536, -32768),
        (np.int16, np.int16, 32768, 0),
    ],
)
def test_softmax(source, target, steps, zero_point):
    rng, graph, outputs = np.random.default_rng(7), Graph(), []
    how = {"dtype": target, "scale": 1 / steps, "zero_point": zero_point}
    for shape in [(1, 999, 2), (21, 5, 33), (1, 2, 70000), (1, 1, 1)]:
        x = graph.input(quantised(rng, source, shape))
        outputs += [graph.layer("softmax", x, axis=a, beta=3.0**a, **how) for a in range(3)]
    assert_like_ref(graph, outputs)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
def test_transposes(dtype):
    rng, graph, outputs = np.random.default_rng(8), Graph(), []
    for shape in [(3, 70, 131), (2, 16, 64), (300, 3, 5), (17, 257, 2), (4, 40, 15)]:
        x = graph.input(stored(rng, dtype, shape))
        part = graph.layer("slice", x, axes=[-1], starts=[1], ends=[999])
        for source, order in itertools.product([x, part], itertools.permutations(range(3))):
            outputs.append(graph.layer("transpose", source, permutation=order))
    assert_like_ref(graph, outputs)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_tables_that_are_ramps_or_nearly(dtype):
    """A ramp has a kernel of its own, which must not take a table with one entry out of line."""
    rng, graph, outputs = np.random.default_rng(9), Graph(), []
    limits = np.iinfo(dtype)
    values = np.arange(limits.min, limits.max + 1).astype(dtype)
    for _ in range(60):
        corner, start = rng.choice(values, 2).tolist()
        distance = values.astype(int) - corner
        slopes = np.where(distance < 0, rng.choice([0, 0.1, 1]), 1) * 2 ** rng.uniform(-3, 3)
        table = np.floor(start + distance * slopes + rng.choice([0.5, 0.75]))
        table[rng.integers(256)] += rng.choice([0, 0, 1, -1])
        x = graph.input(Quantised(values, 0.1, corner))
        outputs.append(graph.layer("table", x, table.clip(limits.min, limits.max).astype(dtype)))
    assert_like_ref(graph, outputs)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("reach", [-65, -64, 64, 65])
def test_weights_at_the_bounds_of_7_bits(dtype, reach):
    """Beyond them, a pair of products with the largest input overflows 16 bits."""
    rng, graph, outputs = np.random.default_rng(10), Graph(), []
    middle = np.iinfo(dtype).min + 128
    for rows, depth, place in [(1, 64, 0), (9, 131, -3), (40, 256, 100)]:
        weights = rng.integers(-64, 65, (37, depth))
        weights[-1, place : place + 2] = reach
        x = stored(rng, dtype, (rows, depth))
        x[0] = np.iinfo(dtype).max
        operands = (
            graph.input(Quantised(x, 1, 3)),
            Quantised(dtype(weights + middle), 1, middle - rows % 2),
        )
        outputs.append(graph.layer("matmul", *operands, transpose_b=1, dtype=np.int32))
    assert_like_ref(graph, outputs)


@pytest.mark.parametrize("dtype", NARROW)
def test_products_of_two_variables(dtype):
    rng, graph, outputs = np.random.default_rng(11), Graph(), []
    for flip_a, flip_b, rounding in itertools.product([0, 1], [0, 1], ROUNDINGS):
        rows, depth, columns = rng.integers(1, 90, 3).tolist()
        a = graph.input(quantised(rng, dtype, (2, 1, *[rows, depth][:: 1 - 2 * flip_a])))
        b = graph.input(quantised(rng, dtype, (3, *[depth, columns][:: 1 - 2 * flip_b])))
        how = {"transpose_a": flip_a, "transpose_b": flip_b, **encoding(rng, dtype, 60)}
        outputs.append(graph.layer("matmul", a, b, rounding=rounding, **how))
    assert_like_ref(graph, outputs)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_depthwise_convolution_of_one_column(dtype):
    rng, graph, outputs = np.random.default_rng(12), Graph(), []
    for _ in range(30):
        taps, stride, gap, before, after = rng.integers([1, 1, 1, 0, 0], [16, 4, 3, 9, 9]).tolist()
        channels = int(rng.choice([3, 6, 24, 67]))
        shapes = (2, taps * gap + int(rng.choice([0, 5, 400])), 1, channels), (channels, taps, 1, 1)
        x, weights = (
            quantised(rng, dtype, shape) if dtype is np.int8 else dtype(rng.random(shape))
            for shape in shapes
        )
        how = {"strides": [stride, 1], "dilations": [gap, 1], "pads": [before, 0, after, 0]}
        how |= encoding(rng, dtype, 40) if dtype is np.int8 else {}
        outputs.append(graph.layer("conv", graph.input(x), weights, **how))
    assert_like_ref(graph, outputs, 1e-5)
