"""Quantised models in each of the forms that ONNX Runtime's quantiser writes."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import ferrule
import onnx_oracle
from onnx_builder import Builder, floats, int64s
from plans import Plan


def small_network(path):
    """Saves a float model with most of the operators that the quantiser knows; gives its input."""
    random = np.random.default_rng(0)

    def weights(*shape):
        return random.normal(0, 0.3, shape).astype(np.float32)

    b = Builder(opset=17)
    x = b.input(weights(2, 3, 10, 10), "x")
    y = b.node("Relu", b.node("Conv", x, weights(8, 3, 3, 3), weights(8), pads=[1, 1, 1, 1]))
    z = b.node("Conv", y, weights(8, 1, 3, 3), weights(8), group=8, pads=[1, 1, 1, 1])
    y = b.node("Mul", b.node("Add", y, z), b.node("Sigmoid", z))
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = [
        b.node("MaxPool", y, **window),
        b.node("AveragePool", b.node("LeakyRelu", z), **window),
    ]
    y = b.node("GlobalAveragePool", b.node("Concat", *pooled, axis=1))
    y = b.node("Gemm", b.node("Reshape", y, int64s(2, 16)), weights(12, 16), weights(12), transB=1)
    logits = b.node("MatMul", y, weights(12, 5))
    model = b.model(logits, b.node("Softmax", logits))
    for output in model.graph.output:
        output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, [2, 5]))
    onnx.save(model, path)
    return b.feeds


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.rest = iter([feeds])

    def get_next(self):
        return next(self.rest, None)


@pytest.fixture(
    scope="module",
    params=[
        (QuantFormat.QDQ, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, True),
        (QuantFormat.QOperator, QuantType.QInt8, False),
    ],
    ids=lambda form: "-".join(map(str, form)),
)
def static_model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("static")
    feeds = small_network(folder / "float.onnx")
    form, activations, per_channel = request.param
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "quantised.onnx",
        Calibration(feeds),
        quant_format=form,
        activation_type=activations,
        per_channel=per_channel,
        reduce_range=True,  # Seven-bit weights cannot saturate the oracle's kernels.
    )
    return onnx.load(folder / "quantised.onnx"), feeds


def test_static_model_is_within_a_step(static_model, backends):
    model, feeds = static_model
    actual = ferrule.load(model.SerializeToString(), backends=backends).run(feeds)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    producers = {node.output[0]: node for node in model.graph.node}
    for name, expected in onnx_oracle.run(model, feeds).items():
        step = onnx.numpy_helper.to_array(constants[producers[name].input[1]])
        assert np.abs(actual[name] - expected).max() <= 1.01 * step, name


def test_static_model_runs_on_integers(static_model):
    model, feeds = static_model
    net = ferrule.load(model.SerializeToString(), backends=["ref"])
    net.run(feeds)
    plan = net.explain()
    types = {tensor["id"]: tensor["dtype"] for tensor in plan["tensors"]}
    products = [layer for layer in plan["layers"] if layer["op"] in ("conv", "matmul")]
    assert len(products) == 4
    assert all(types[layer["outputs"][0]] in ("int8", "uint8") for layer in products)


@pytest.mark.parametrize("weights", [QuantType.QUInt8, QuantType.QInt8], ids=str)
@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_model_matches(tmp_path, backends, weights, per_channel):
    feeds = small_network(tmp_path / "float.onnx")
    quantization.quantize_dynamic(
        tmp_path / "float.onnx",
        tmp_path / "dynamic.onnx",
        weight_type=weights,
        per_channel=per_channel,
        reduce_range=True,
    )
    onnx_oracle.assert_agrees(tmp_path / "dynamic.onnx", feeds, backends)


@pytest.mark.parametrize("per_column", [False, True])
def test_fused_dynamic_products_match(backends, per_column):
    random = np.random.default_rng(1)
    columns = (7,) if per_column else ()
    weights = random.integers(-60, 60, (9, 7), np.int8)
    scale = random.uniform(0.01, 0.1, columns).astype(np.float32)
    zero, bias = random.integers(-3, 3, columns, np.int8), random.normal(size=7).astype(np.float32)
    b = Builder(open_shapes=True)
    x = b.input(random.normal(size=(2, 3, 9)).astype(np.float32))
    a, a_scale, a_zero = b.node("DynamicQuantizeLinear", x, outputs=3)
    results = [
        b.node("com.microsoft:DynamicQuantizeMatMul", x, weights, scale, zero, bias),
        b.node(
            "com.microsoft:MatMulIntegerToFloat", a, weights, a_scale, scale, a_zero, zero, bias
        ),
    ]
    onnx_oracle.assert_agrees(b.model(results), b.feeds, backends)


def test_a_dynamic_product_leaves_only_scalars_to_ref():
    random = np.random.default_rng(5)
    b = Builder()
    x = b.input(random.normal(size=(5, 9)).astype(np.float32))
    weights = random.integers(-60, 60, (9, 7), np.int8)
    y = b.node("com.microsoft:DynamicQuantizeMatMul", x, weights, np.float32(0.1))
    plan = Plan(onnx_oracle.assert_agrees(b.model(y), b.feeds, ["cpu", "ref"]))
    left = [layer["outputs"][0] for layer in plan.layers if layer["backend"] == "ref"]
    assert all(plan.tensors[tensor]["shape"] == [] for tensor in left)


@pytest.mark.parametrize("constants", range(8))
def test_integer_products_are_exact_whichever_operands_are_constant(backends, constants):
    random = np.random.default_rng(constants)
    b = Builder()
    weights, x_zero, w_zero = (b.constant if constants >> bit & 1 else b.input for bit in range(3))
    x, w = (random.integers(0, 256, shape, np.uint8) for shape in [(2, 4, 5, 5), (6, 2, 3, 3)])
    zeros = x_zero(np.uint8(117)), w_zero(np.uint8(9))
    results = [
        b.node("ConvInteger", b.input(x), weights(w), *zeros, group=2, pads=[1, 0, 2, 1]),
        b.node("ConvInteger", b.input(x), weights(w), *zeros, group=2, auto_pad="SAME_LOWER"),
        b.node("MatMulInteger", b.input(x), weights(x[0, 0]), *zeros),
    ]
    onnx_oracle.assert_agrees(b.model(results), b.feeds, backends)


@pytest.mark.parametrize("alpha", [1.0, 0.5])
@pytest.mark.parametrize("output", [(), (np.float32(0.5), np.uint8(100))], ids=["float", "uint8"])
def test_qgemm_and_where_match(backends, alpha, output):
    random = np.random.default_rng(2)
    b = Builder()
    a = [b.input(random.integers(0, 256, (6, 4), np.uint8)), np.float32(0.05), np.uint8(120)]
    w = [random.integers(-60, 60, (3, 6), np.int8), floats(0.1, 0.05, 0.02), np.zeros(3, np.int8)]
    bias = random.integers(-500, 500, 3, np.int32)
    y = b.node("com.microsoft:QGemm", *a, *w, bias, *output, alpha=alpha, transA=1, transB=1)
    other = [random.integers(0, 256, (6, 4), np.uint8), np.float32(0.02), np.uint8(7)]
    condition = b.input(random.random((6, 4)) < 0.5)
    z = b.node("com.microsoft:QLinearWhere", condition, *a, *other, np.float32(0.04), np.uint8(90))
    onnx_oracle.assert_agrees(b.model(y, z), b.feeds, backends, steps=1)


def test_ordinary_operators_see_only_the_stored_integers(backends):
    b = Builder()
    x = b.input(floats(-1, 0, 0.5, 2))
    p = b.node("QuantizeLinear", x, np.float32(0.5), np.uint8(10))
    q = b.node("QuantizeLinear", x, np.float32(0.25), np.uint8(100))
    results = [
        b.node("Concat", p, q, axis=0),
        b.node("Add", p, q),
        b.node("Pad", p, int64s(1, 1)),
        b.node("Cast", q, to=TensorProto.FLOAT),
        b.node("DequantizeLinear", b.node("Reshape", p, int64s(2, 2)), np.float32(3), np.uint8(1)),
    ]
    onnx_oracle.assert_agrees(b.model(results), b.feeds, backends)


@pytest.mark.parametrize(("element", "least"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_four_bit_weights_in_blocks(backends, element, least):
    random = np.random.default_rng(3)

    def nibbles(*shape):
        values = random.integers(least, least + 16, shape)
        return helper.make_tensor("", element, shape, values.flatten())

    b = Builder()
    scales = random.uniform(0.1, 1, (3, 3)).astype(np.float32)
    weights = b.node(
        "DequantizeLinear", nibbles(11, 3), scales, nibbles(3, 3), axis=0, block_size=4
    )
    y = b.node("MatMul", b.input(random.normal(size=(2, 11)).astype(np.float32)), weights)
    onnx_oracle.assert_agrees(b.model(y), b.feeds, backends)


@pytest.mark.parametrize("has_zeros", [False, True])
def test_matmul_n_bits_matches(backends, has_zeros):
    random = np.random.default_rng(4)
    b = Builder()
    operands = [
        b.input(random.normal(size=(2, 40)).astype(np.float32)),
        random.integers(0, 256, (5, 3, 8), np.uint8),
        random.uniform(0.1, 1, (5, 3)).astype(np.float32),
        *[random.integers(0, 256, (5, 2), np.uint8)] * has_zeros,
    ]
    y = b.node("com.microsoft:MatMulNBits", *operands, K=40, N=5, bits=4, block_size=16)
    onnx_oracle.assert_agrees(b.model(y), b.feeds, backends)
