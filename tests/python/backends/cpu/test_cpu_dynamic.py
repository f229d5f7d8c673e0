"""Products that quantise their input at run time: ONNX's dynamic int8, and TFLite's hybrid form."""

import numpy as np
import onnxruntime as ort
import pytest

import ferrule
import tflite_oracle as oracle
from corpus import relative_error
from cpu_levels import levels
from onnx_builder import Builder, int64s
from tflite_builder import SAME, TANH, Scale, Spec, Value, constant, options, single
from tflite_cases import dequantised


def dynamic(b, operator, encoded, weights, scale, zero, **attributes):
    """As `quantize_dynamic` writes it."""
    values, x_scale, x_zero = encoded
    sums = b.node(operator, values, weights, x_zero, zero, **attributes)
    return b.node("Mul", b.node("Cast", sums, to=1), b.node("Mul", x_scale, scale))


def quantiser(b, x):
    return b.node("DynamicQuantizeLinear", x, outputs=3)


def draw_weights(random, shape, channels=()):
    dtype = random.choice([np.int8, np.uint8])
    weights = random.integers(0, 256, shape, np.uint8).view(dtype)
    middle, spread = 128 * (dtype is np.uint8), random.choice([1, 30])
    zero = np.asarray(middle + random.integers(1 - spread, spread, channels), dtype)
    return weights, np.asarray(random.uniform(1e-3, 2e-3, channels), np.float32), zero


def unfused(model, feeds):
    """ONNX Runtime's answer, from kernels that do not saturate."""
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.x64quantprecision", "1")
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return ort.InferenceSession(model, settings).run(None, feeds)


def check_everywhere(b, outputs, products):
    model = b.bytes(outputs)
    wanted = unfused(model, b.feeds)
    settings = [(["cpu"], level, threads) for level in levels() for threads in (1, 3)]
    for backends, level, threads in [(["ref"], "auto", 1), *settings]:
        net = ferrule.load(
            model, backends, threads, {"cpu.isa": level} if "cpu" in backends else {}
        )
        for got, want in zip(net.run(b.feeds).values(), wanted, strict=True):
            assert relative_error(got, want) < 2e-6, (backends, level, threads)
    steps = ferrule.load(model).profile(list(b.feeds.values()), 1, ceilings=False).layers
    assert sum("dynamic int8" in step["kernel"] for step in steps) == products
    return steps


@pytest.mark.parametrize("seed", range(12))
def test_dynamic_matmul_is_one_step_with_onnx_results(seed):
    random, b = np.random.default_rng(seed), Builder(17, open_shapes=seed % 2)
    rows, (depth, columns) = [1, 3, 17, 150][seed % 4], random.integers(1, 300, 2)
    x = random.standard_normal((1, rows, depth), np.float32) + random.choice([-4, 0, 4]).item()
    weights = draw_weights(random, (depth, columns), [(), columns][seed // 6])
    y = dynamic(b, "MatMulInteger", quantiser(b, b.input(x)), *weights)
    y = b.node("Relu", b.node("Add", y, random.standard_normal(columns, np.float32)))
    assert len(check_everywhere(b, y, 1)) == 1


@pytest.mark.parametrize("seed", range(10))
def test_dynamic_convolution(seed):
    random, b = np.random.default_rng(seed), Builder(17)
    axes, groups, taps = 1 + seed % 2, int(random.choice([1, 1, 2])), [1, 3, 2][seed % 3]
    channels, outputs = random.integers(2, 40, 2)
    shape = [random.integers(1, 3), groups * channels, *random.integers(5, 40, axes)]
    x = b.input(random.standard_normal(shape, np.float32))
    weights = draw_weights(random, [groups * outputs, channels] + [taps] * axes)
    window = {"pads": random.integers(0, taps, 2 * axes), "strides": random.integers(1, 3, axes)}
    y = dynamic(b, "ConvInteger", quantiser(b, x), *weights, group=groups, **window)
    check_everywhere(b, y, 1)


def test_a_depthwise_convolution_runs_as_its_parts():
    random, b = np.random.default_rng(0), Builder(17)
    x = b.input(random.standard_normal((1, 8, 9, 9), np.float32))
    weights = draw_weights(random, [8, 1, 3, 3])
    check_everywhere(b, dynamic(b, "ConvInteger", quantiser(b, x), *weights, group=8), 0)


def test_products_for_heads_share_one_quantisation():
    random, b = np.random.default_rng(1), Builder(17)
    encoded = quantiser(b, b.input(random.standard_normal((1, 9, 64), np.float32)))
    heads = []
    for columns in (64, 32, 32):
        weights = random.integers(-127, 128, (64, columns), np.int8)
        y = dynamic(b, "MatMulInteger", encoded, weights, np.float32(columns / 999), np.int8(0))
        heads.append(b.node("Relu", b.node("Reshape", y, int64s(1, 9, -1, 16))))
    check_everywhere(b, heads, 1)


def test_the_pieces_stay_for_whatever_else_reads_them():
    random, b = np.random.default_rng(2), Builder(17)
    encoded = quantiser(b, b.input(random.standard_normal((5, 40), np.float32)))
    y = dynamic(b, "MatMulInteger", encoded, *draw_weights(random, (40, 30)))
    check_everywhere(b, [y, b.node("Cast", encoded[0], to=1), encoded[1]], 1)


@pytest.mark.parametrize("condition", [False, True])
def test_branches_quantise_what_the_graph_around_them_did(condition):
    random, b = np.random.default_rng(7), Builder(17)
    encoded = quantiser(b, b.input(random.standard_normal((5, 40), np.float32)))
    branches = {}
    for name in ("then_branch", "else_branch"):
        body = b.body()
        y = dynamic(body, "MatMulInteger", encoded, *draw_weights(random, (40, 30)))
        branches[name] = body.graph(y)
    steps = check_everywhere(b, b.node("If", b.input(np.array(condition)), **branches), 1)
    assert not any("reduce" in step["kernel"] for step in steps)


def test_the_contributed_operators():
    random, b = np.random.default_rng(3), Builder(17)
    x, bias = b.input(random.standard_normal((7, 90), np.float32)), np.ones(50, np.float32)
    weights, scale, zero = draw_weights(random, (90, 50), 50)
    values, x_scale, x_zero = quantiser(b, b.node("Relu", x))
    operands = [values, weights, x_scale, scale, x_zero, zero, bias]
    first = b.node("com.microsoft:DynamicQuantizeMatMul", x, weights, scale, zero, bias)
    check_everywhere(b, [first, b.node("com.microsoft:MatMulIntegerToFloat", *operands)], 2)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_range_that_is_empty_or_not_finite_is_as_on_ref(value):
    b, x = Builder(17), np.zeros((3, 40), np.float32)
    x[1, 7] = value
    weights = draw_weights(np.random.default_rng(4), (40, 30))
    model = b.bytes(dynamic(b, "MatMulInteger", quantiser(b, b.input(x)), *weights))
    for backend in ("cpu", "ref"):
        (y,) = ferrule.load(model, [backend]).run(b.feeds).values()
        np.testing.assert_array_equal(y, np.full((3, 30), np.nan if value else 0))


def test_never_leaves_the_input_unrounded():
    random, b = np.random.default_rng(5), Builder(17)
    x = random.standard_normal((3, 200), np.float32)
    weights, scale, zero = draw_weights(random, (200, 100))
    model = b.bytes(dynamic(b, "MatMulInteger", quantiser(b, b.input(x)), weights, scale, zero))
    (y,) = ferrule.load(model, options={"quantise_inputs": "never"}).run(b.feeds).values()
    assert relative_error(y, x @ (weights - np.float64(zero)) * scale) < 1e-6


def test_weights_are_packed_once_whatever_plans_come_and_go():
    random, b = np.random.default_rng(6), Builder(17, open_shapes=True)
    x = b.input(np.ones((1, 512), np.float32))
    y = dynamic(b, "MatMulInteger", quantiser(b, x), *draw_weights(random, (512, 2048)))
    net = ferrule.load(b.bytes(y), options={"plan_cache": 1})
    for rows in (1, 70, 2, 1, 300):
        net.run([np.ones((rows, 512), np.float32)])
        assert 2**20 < net.counters()["weight_bytes"] < 1.1 * 2**20


@pytest.mark.parametrize("directions", [1, 2])
def test_a_dynamic_lstm_loses_no_more_than_in_onnx_runtime(directions):
    random, b, units = np.random.default_rng(directions), Builder(17), 100
    x = b.input(random.standard_normal((8, 5, units), np.float32))
    weights, *encoding = draw_weights(random, (directions, units, 4 * units), directions)
    operands = [x, weights, weights[:, ::-1], *[None] * 5, *encoding, *encoding]
    how = {"hidden_size": units, "direction": ["forward", "bidirectional"][directions - 1]}
    model = b.bytes(b.node("com.microsoft:DynamicQuantizeLSTM", *operands, **how))
    (wanted,), (got,) = (ferrule.load(model, [on]).run(b.feeds).values() for on in ("ref", "cpu"))
    assert 1e-4 < relative_error(got, wanted) < relative_error(unfused(model, b.feeds)[0], wanted)


# ---- TFLite ----


def bytes_for(random, *shape, per_channel=False):
    scales = random.uniform(1, 2, shape[0] if per_channel else 1) / 127 / np.prod(shape[1:]) ** 0.5
    return constant(random.integers(-127, 128, shape, np.int8), Scale(scales))


def floats(random, *shape):
    return random.standard_normal(shape, np.float32)


def fully_connected(random, rows, asymmetric):
    x = floats(random, rows, 203) * np.float32(10 ** random.uniform(-2, 2, (rows, 1)))
    operands = [Value(x), bytes_for(random, 99, 203), constant(floats(random, 99))]
    table = options("FullyConnected", asymmetricQuantizeInputs=asymmetric)
    return "FULLY_CONNECTED", operands, table


def batch_matmul(random, rows, asymmetric):
    operands = [Value(floats(random, 2, rows, 130)), bytes_for(random, 130, 77)]
    return "BATCH_MATMUL", operands, options("BatchMatMul", asymmetricQuantizeInputs=asymmetric)


def convolution(random, rows, is_wide):
    x = floats(random, 2, rows, 9, 90) * np.float32([1, 100]).reshape(2, 1, 1, 1)
    weights = bytes_for(random, 100, 1, 3 if is_wide else 1, 90, per_channel=True)
    table = options("Conv2D", padding=SAME, strideH=1, strideW=1)
    return "CONV_2D", [Value(x), weights, constant(floats(random, 100))], table


def lstm(random, rows, asymmetric):
    units, width = 110, 90
    matrices = [bytes_for(random, units, depth) for depth in [70] * 4 + [width] * 4]
    biases = [constant(floats(random, units)) for _ in range(4)]
    states = [Value(np.zeros((rows, n), np.float32), role="variable") for n in (width, units)]
    operands = [Value(floats(random, rows, 6, 70)), *matrices, None, None, None, *biases]
    how = {"fusedActivationFunction": TANH, "asymmetricQuantizeInputs": asymmetric}
    operands += [bytes_for(random, width, units), None, *states]
    return "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, options("UnidirectionalSequenceLSTM", **how)


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("rows", [1, 3, 50])
@pytest.mark.parametrize("make", [fully_connected, batch_matmul, convolution, lstm])
def test_hybrid_operators_lose_no_more_than_in_litert(make, rows, flag):
    name, operands, table = make(np.random.default_rng(rows), rows, flag)
    model, inputs = single(name, operands, Spec(np.float32), table)
    real, _ = single(name, list(map(dequantised, operands)), Spec(np.float32), table)
    (wanted,), (theirs,) = (oracle.run(m, inputs, oracle.OPTIMISED) for m in (real, model))

    def error(threads=1, **settings):
        (y,) = ferrule.load(model, ["cpu"], threads, settings).run(inputs).values()
        return relative_error(y, wanted)

    assert error(quantise_inputs="never") < 1e-5
    for level in levels():
        for threads in (1, 3):
            # Two roundings with the same step differ a little by chance.
            limit = relative_error(theirs, wanted) * 1.15
            assert 1e-4 < error(threads, **{"cpu.isa": level}) < limit, (level, threads)


def test_a_hybrid_row_that_is_not_finite_spoils_no_other():
    name, operands, table = fully_connected(np.random.default_rng(0), 5, True)
    model, (x,) = single(name, operands, Spec(np.float32), table)
    net = ferrule.load(model)
    wanted = next(iter(net.run([x]).values())).copy()
    x[1, 3], x[3, 200], wanted[[1, 3]] = np.inf, np.nan, np.nan
    np.testing.assert_array_equal(*net.run([x]).values(), wanted)
