"""Folding at load is bounded in total, and what it leaves to the run comes out right."""

import json
import resource

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto

import ferrule
from onnx_builder import Builder, floats, int64s

MIB = 1 << 20


def filled(b, value, *shape):
    return b.node("Expand", floats(value), int64s(*shape))


def ramp(b, count):
    return b.node("Range", np.float32(0), np.float32(count), np.float32(1))


def a_product(b, side=4096):
    return b.node("MatMul", filled(b, 2, side, side), filled(b, 0.5, side, side))


def a_convolution(b):
    return b.node("Conv", filled(b, 1, 1, 1, 1024, 1024), filled(b, 1, 1, 1, 512, 512))


def a_pool(b):
    return b.node("MaxPool", filled(b, 1, 1, 1, 1024, 1024), kernel_shape=[512, 512])


def a_long_chain(b, start=None):
    y = start or ramp(b, 1 << 20)
    for _ in range(2000):
        y = b.node("Sin", y)
    return y


def a_long_chain_on_weights(b):
    return a_long_chain(b, b.constant(np.ones(1 << 17, np.float32)))


def many_sums(b):
    large = b.node("Sin", ramp(b, 1 << 21))
    return b.node(
        "Sum", *(b.node("ReduceSum", b.node("Add", large, floats(i))) for i in range(300))
    )


def many_constants(b, count=60):
    y = b.input(floats(0))
    for i in range(count):
        y = b.node("ReduceMax", b.node("Add", y, b.node("Add", ramp(b, 4 << 20), floats(i))))
    return y


def many_sorts(b):
    tops = [b.node("TopK", ramp(b, (1 << 20) + i), int64s(1 << 20), outputs=2) for i in range(99)]
    return b.node("Sum", *(values for values, _ in tops))


def a_shape(b):
    return b.node("ConstantOfShape", b.node("Cast", total(b, a_product(b)), to=TensorProto.INT64))


def total(b, y):
    return b.node("Reshape", b.node("ReduceMax", y), int64s(1))


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (400 * MIB, 400 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (3, 3))


@pytest.mark.as_shipped
@pytest.mark.parametrize(
    "costly",
    [
        *(a_product, a_convolution, a_pool, a_long_chain, a_long_chain_on_weights),
        *(many_sums, many_constants, many_sorts, a_shape),
    ],
)
def test_loading_takes_little_whatever_the_constants_would(cli, costly):
    """The kernel ends a process that folds them."""
    b = Builder()
    y = b.node("Add", b.input(floats(1)), costly(b))
    (cli.folder / "model").write_bytes(b.bytes(y))
    report = cli("info", "model", "-t", 1, "--json", preexec_fn=cap).stdout
    assert json.loads(report)["problem"] is None


@pytest.mark.as_shipped
def test_many_constants_stay_within_the_memory_limit(cli):
    b = Builder()
    (cli.folder / "model").write_bytes(b.bytes(many_constants(b, 12)))
    report = cli.json("bench", "model", "-t", 1, "--runs", 1, "-O", "memory_limit=64M")
    assert report["peak_resident_bytes"] < (64 + 16 + 8) * MIB


def operators_of(net):
    return [layer["op"] for layer in net.explain()["layers"] if layer["step"] is not None]


@pytest.mark.parametrize("open_shapes", [False, True])
def test_a_costly_product_is_computed_by_the_run(backends, open_shapes):
    b = Builder(open_shapes=open_shapes)
    product = a_product(b, 520)
    y = b.node("Add", b.input(floats(3)), product)
    net = ferrule.load(b.bytes(y, b.node("Flatten", product, axis=0), total(b, product)), backends)
    y, flat, most = net.run(b.feeds).values()
    assert_array_equal(y, np.full((520, 520), 523, np.float32), strict=True)
    assert_array_equal(flat, np.full((1, 520 * 520), 520, np.float32), strict=True)
    assert_array_equal(most, [520])
    assert net.counters()["weight_bytes"] < 4 * MIB


def test_a_shape_and_a_branch_wait_for_a_costly_value(backends):
    b = Builder()
    x = b.input(floats(3))
    most = total(b, a_product(b, 520))
    y = b.node("Expand", x, b.node("Cast", most, to=TensorProto.INT64))
    then, otherwise = b.body(), b.body()
    chosen = b.node(
        "If",
        b.node("Greater", most, floats(519)),
        then_branch=then.graph(then.node("Neg", y)),
        else_branch=otherwise.graph(otherwise.node("Abs", y)),
    )
    assert_array_equal(*ferrule.load(b.bytes(chosen), backends).run(b.feeds).values(), [-3] * 520)


def distances(b, x):
    """A square of |i - j|, through more layers than one recipe may have."""
    length = b.node("Cast", b.node("Squeeze", b.node("Shape", x)), to=TensorProto.FLOAT)
    places = b.node("Range", np.float32(0), length, np.float32(1))
    square = b.node("Sub", b.node("Unsqueeze", places, int64s(1)), places)
    for _ in range(13):
        square = b.node("Neg", b.node("Abs", square))
    return b.node("Neg", square)


def test_a_square_of_the_length_is_not_kept_for_each_plan():
    b = Builder()
    x = b.parameter(np.float32, [None])
    net = ferrule.load(b.bytes(b.node("ReduceMax", b.node("Mul", distances(b, x), x), int64s(1))))
    for length in 20, 2100, 2101, 2102:
        (y,) = net.run([np.ones(length, np.float32)]).values()
        places = np.arange(length)
        assert_array_equal(y[:, 0], np.maximum(places, length - 1 - places))
        assert net.counters()["weight_bytes"] < MIB
        assert (len(operators_of(net)) > 2) == (length > 20)


def test_a_shape_that_follows_from_a_large_square_is_still_planned():
    b = Builder()
    x = b.parameter(np.float32, [None])
    column = b.node("Unsqueeze", b.node("ConstantOfShape", b.node("Shape", x)), int64s(1))
    ones = b.node("Add", b.node("Add", column, b.node("Transpose", column)), floats(1))
    count = b.node("Cast", total(b, b.node("ReduceSum", ones, int64s(1))), to=TensorProto.INT64)
    net = ferrule.load(b.bytes(b.node("Reshape", x, count)))
    assert_array_equal(*net.run([np.ones(2100, np.float32)]).values(), np.ones(2100))


def test_weights_are_folded_however_small_the_memory_limit():
    stored = np.random.default_rng(0).integers(-99, 99, (512, 512), np.int8)
    b = Builder()
    x = np.ones((1, 512), np.float32)
    weights = b.node("Transpose", b.node("Mul", b.node("Cast", stored, to=1), floats(0.5)))
    y = b.node("MatMul", b.input(x), weights)
    net = ferrule.load(b.bytes(y), options={"memory_limit": "256K"})
    assert_allclose(*net.run(b.feeds).values(), x @ stored.T * 0.5)
    assert len(operators_of(net)) == 1


@pytest.mark.as_shipped
def test_four_bit_weights_are_still_expanded_only_once():
    b = Builder()
    random, x = np.random.default_rng(0), np.ones((1, 2048), np.float32)
    codes, scales = random.integers(0, 256, (4096, 64, 16), np.uint8), np.ones(4096 * 64, "f")
    sizes = {"K": 2048, "N": 4096, "block_size": 32}
    y = b.node("com.microsoft:MatMulNBits", b.input(x), codes, scales, **sizes)
    net = ferrule.load(b.bytes(y))
    sums = (codes % 16 + codes // 16 - 16.0).sum((1, 2))
    assert_array_equal(*net.run(b.feeds).values(), [sums])
    assert len(operators_of(net)) == 1
