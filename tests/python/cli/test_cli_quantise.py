"""`ferrule quantise`, from the command line and from Python."""

import resource

import numpy as np
import pytest
from sklearn.datasets import load_digits

import calibration
import ferrule
import tosa_oracle
from checkout import ROOT
from corpus import model_path, relative_error
from onnx_builder import Builder, int64s
from tflite_builder import Model, Spec, options
from tflite_samples import add_to, handle

DIGITS = ROOT / "demo/digits.onnx"
SHAPE = (1, 8, 12, 12)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def pictures(count, shape=SHAPE, first=100):
    return [normal(first + i, *shape) for i in range(count)]


def conv(b, x, outputs=8, inputs=8, side=3, gains=1, **how):
    weights = normal(len(b.nodes), outputs, inputs, side, side) / (inputs * side**2) ** 0.5
    weights = np.float32(weights * np.reshape(gains, (-1, 1, 1, 1)))
    bias = np.float32(normal(7, outputs) * gains / 4)
    return b.node("Conv", x, weights, bias, pads=[side // 2] * 4, **how)


def relu_conv(b, x, **how):
    return b.node("Relu", conv(b, x, **how))


def batch_norm(b, x):
    return b.node("BatchNormalization", x, *normal(1, 3, 8), normal(2, 8) ** 2 + 0.5)


def residual(b, x):
    y = relu_conv(b, x)
    return conv(b, b.node("Relu", b.node("Add", batch_norm(b, conv(b, y)), y)))


def excited(b, x):
    y = conv(b, x)
    y = b.node("Mul", y, b.node("Sigmoid", y))
    gate = b.node("HardSigmoid", conv(b, b.node("GlobalAveragePool", y), side=1))
    return conv(b, b.node("Mul", y, gate))


def shuffled(b, x):
    left, right = b.node("Split", relu_conv(b, x), axis=1, num_outputs=2, outputs=2)
    y = b.node("Concat", left, relu_conv(b, right, outputs=4, inputs=4, gains=2), axis=1)
    y = b.node("Transpose", b.node("Reshape", y, int64s(0, 2, 4, 12, 12)), perm=[0, 2, 1, 3, 4])
    return conv(b, b.node("Reshape", y, int64s(0, 8, 12, 12)), inputs=4, group=2)


def upsampled(b, x):
    y = b.node("Pad", relu_conv(b, x), int64s(0, 0, 1, 1, 0, 0, 1, 1), np.float32(0))
    y = b.node("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])
    y = b.node("Resize", y, None, np.float32([1, 1, 2, 2]), mode="linear")
    y = b.node("PRelu", conv(b, y), normal(3, 8, 1, 1) / 4)
    return b.node("ConvTranspose", y, normal(4, 8, 5, 2, 2), strides=[2, 2])


def dense(b, x):
    y = b.node("Add", b.node("MatMul", x, normal(1, 12, 40) / 3), normal(2, 40))
    y = b.node("Mul", b.node("Gelu", y), normal(3, 40))
    y = b.node("LayerNormalization", b.node("MatMul", y, normal(4, 40, 12)), normal(5, 12))
    return b.node("Gemm", b.node("Flatten", y), normal(6, 10, 8 * 144), normal(7, 10), transB=1)


def masked(b, x):
    mask = np.where(np.tri(12), 0, -np.inf).astype(np.float32)
    scores = b.node("Add", b.node("MatMul", relu_conv(b, x), normal(1, 12, 12) / 4), mask)
    return conv(b, b.node("Softmax", scores))


def across_channels(b, x):
    """Neither a pool nor a pad of the channels commutes with a factor for each."""
    y = b.node(
        "Pad", relu_conv(b, x, gains=np.float32([1, 0.2] * 4)), int64s(0, 1, 0, 0, 0, -1, 0, 0)
    )
    y = b.node("Relu", b.node("MatMul", conv(b, y), normal(1, 12, 12) * np.float32([1, 0.2] * 6)))
    y = b.node("MaxPool", y, kernel_shape=[1, 3], pads=[0, 1, 0, 1])
    return b.node("MatMul", y, normal(2, 12, 12))


def log_of_masked(b, x):
    scores = b.node("Add", conv(b, x), np.float32(np.tri(12) - 1) * 1e9)
    return b.node("Log", b.node("Softmax", conv(b, b.node("Softmax", scores), gains=30), axis=1))


def two_outputs(b, x):
    y = relu_conv(b, x)
    return [y, conv(b, b.node("Clip", conv(b, y), np.float32(-0.5), np.float32(1)))]


NETWORKS = [
    residual,
    excited,
    shuffled,
    upsampled,
    dense,
    masked,
    across_channels,
    log_of_masked,
    two_outputs,
]


def written(folder, network, open_shapes=False):
    b = Builder(open_shapes=open_shapes)
    (folder / "float.onnx").write_bytes(b.bytes(network(b, b.input(normal(0, *SHAPE), "x"))))
    return folder / "float.onnx"


def results(path, runs, backends=None):
    net = ferrule.load(path, backends)
    given, made = net.inputs[0], []
    for x in runs:
        if given.scale:
            limits = np.iinfo(given.dtype)
            x = np.clip(np.rint(x / given.scale) + given.zero_point, limits.min, limits.max)
        outputs = zip(net.outputs, net.run([x.astype(given.dtype)]).values(), strict=True)
        made.append(
            [(np.float32(y) - p.zero_point) * p.scale if p.scale else y for p, y in outputs]
        )
    return made


def error_between(path, original, runs):
    return calibration.worst_error(results(path, runs), results(original, runs))


def kept(report):
    return {layer["name"]: layer["dtype"] for layer in report["layers"] if layer["kept_because"]}


@pytest.mark.parametrize("ports", [None, "int8", "uint8"])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_network_becomes_int8_and_stays_near(network, ports, tmp_path):
    source, result = written(tmp_path, network, open_shapes=not ports), tmp_path / "q.frl"
    runs = pictures(20)
    report = ferrule.quantise(source, result, runs, ports=ports)
    assert (report["calibrated"], report["held_back"]) == (16, 4)
    assert report["error"] == pytest.approx(error_between(result, source, runs[4::5]), rel=0.02)
    assert error_between(result, source, pictures(4, first=0)) < 0.05
    assert report["bytes_after"] == result.stat().st_size < report["bytes_before"]
    net = ferrule.load(result, ["ref"])
    assert {np.dtype(port.dtype).name for port in [*net.inputs, *net.outputs]} == {
        ports or "float32"
    }
    net.run([np.zeros(SHAPE, net.inputs[0].dtype)])
    plan = net.explain()
    types = {tensor["id"]: tensor["dtype"] for tensor in plan["tensors"]}
    products = [x for x in plan["layers"] if x["op"] in ("conv", "transpose_conv", "matmul")]
    assert {types[layer["inputs"][0]] for layer in products} == {"int8"}


@pytest.mark.parametrize("network", [residual, shuffled, two_outputs])
def test_every_backend_gives_the_same_bits(network, tmp_path):
    ferrule.quantise(written(tmp_path, network), tmp_path / "q.frl", pictures(5))
    expected = results(tmp_path / "q.frl", pictures(2), ["ref"])
    for backend in ("cpu", "opencl"):
        np.testing.assert_array_equal(results(tmp_path / "q.frl", pictures(2), [backend]), expected)


@pytest.mark.parametrize(
    "network", [residual, excited, shuffled, upsampled, dense, across_channels]
)
def test_folding_and_equalising_change_nothing_by_themselves(network, tmp_path):
    """The last layer's share of the output is tiny, so it alone can stay in int8."""

    def with_tail(b, x):
        faint = b.node("Mul", b.node("ReduceMean", conv(b, x), keepdims=0), np.float32(1e-6))
        return b.node("Add", network(b, x), faint)

    source = written(tmp_path, with_tail)
    report = ferrule.quantise(source, tmp_path / "q.frl", pictures(5), budget=1e-5)
    assert len(kept(report)) == len(report["layers"]) - 1
    assert error_between(tmp_path / "q.frl", source, pictures(2, first=0)) < 1e-5


def test_channels_of_unlike_sizes_are_equalised(tmp_path):
    def unequal(b, x):
        gains = np.float32([1, 1 / 200] * 4)
        y = relu_conv(b, x, gains=gains)
        return conv(b, conv(b, y, inputs=1, group=8, gains=1 / gains), side=1)

    # With one scale for them all, half the channels would have about one step.
    assert (
        ferrule.quantise(written(tmp_path, unequal), tmp_path / "q.frl", pictures(10))["error"]
        < 0.1
    )


def outlying(b, x):
    """One channel that the third layer reads is a thousand times the rest, and it hardly counts."""
    gains = np.float32([1000, *[1] * 7])
    y = b.node("Gelu", conv(b, relu_conv(b, x), gains=gains))
    weights = normal(9, 8, 8, 1, 1) / gains.reshape(1, 8, 1, 1)
    return conv(b, relu_conv(b, b.node("Relu", b.node("Conv", y, weights, name="planted"))))


def test_a_budget_keeps_just_the_outlying_layer_wide(cli):
    source = written(cli.folder, outlying)
    calibration.save_all(cli.folder / "inputs", pictures(10))
    words = ["quantise", source, "-i", "inputs", "-o", "q.frl"]
    assert cli.json(*words)["error"] > 0.3
    report = cli.json(*words, "--budget", "5%")
    assert kept(report) == {"planted": "float32"}
    assert report["error"] <= 0.05
    assert error_between(cli.folder / "q.frl", source, pictures(3, first=0)) < 0.05
    assert (
        "kept       layer 4 'planted' (Conv) in float32: its " in cli(*words, "--budget=.05").stdout
    )


def test_with_integer_ports_a_budget_takes_int16(tmp_path):
    def rare(b, x):
        """A wide channel comes and goes, which no factor on the weights can make up for."""
        y = conv(b, x, gains=np.float32([60, *[1] * 7]))
        halves = b.node("Split", y, int64s(1, 7), axis=1, outputs=2)
        return conv(b, relu_conv(b, b.node("Concat", *halves[1:] * 2, axis=1), inputs=14))

    source = written(tmp_path, rare)
    report = ferrule.quantise(source, tmp_path / "q.frl", pictures(10), budget=0.04, ports="int8")
    assert list(kept(report).values()) == ["int16"]
    assert error_between(tmp_path / "q.frl", source, pictures(3, first=0)) < 0.05


def test_the_digit_classifier_loses_under_half_a_point(tmp_path):
    data = load_digits()
    digits = np.float32(data.images / 16)[:, None, None]
    ferrule.quantise(DIGITS, tmp_path / "q.frl", digits[:100])
    report = ferrule.evaluate(
        tmp_path / "q.frl", digits[-300:], truth=data.target[-300:], against=DIGITS
    )
    assert report["against"]["top1"] > 0.9
    assert report["top1"] > report["against"]["top1"] - 0.005


def test_state_is_kept(tmp_path):
    model = Model()
    main = model.main
    operands = [main.input(np.float32, [1, 64]), main.constant(normal(1, 64, 64)), -1]
    y = main.op("FULLY_CONNECTED", operands, Spec(np.float32), options("FullyConnected"))
    setup = model.subgraph()
    setup.op("ASSIGN_VARIABLE", [handle(setup), setup.constant(np.ones((1, 64), np.float32))], [])
    main.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=setup.index))
    main.output(add_to(main, handle(main), y))
    (source := tmp_path / "float.tflite").write_bytes(model.build())
    runs = pictures(10, (1, 64))
    for how in ({"inputs": runs}, {"weights": "int8"}):
        ferrule.quantise(source, tmp_path / "q.frl", **how)
        assert error_between(tmp_path / "q.frl", source, runs) < 0.02


def tied_decoder(folder):
    b, table = Builder(open_shapes=True), normal(1, 300, 200)
    x = b.node("Gather", table, b.input(int64s(3, 1, 299), "x"))
    branch = b.body()
    inner = branch.graph(branch.node("MatMul", x, normal(2, 200, 200) / 14))
    flag = b.node("Greater", b.node("ReduceMax", x, keepdims=0), np.float32(0))
    y = b.node("Add", x, b.node("If", flag, then_branch=inner, else_branch=inner))
    (folder / "float.onnx").write_bytes(b.bytes(b.node("MatMul", y, table.T.copy())))
    return folder / "float.onnx"


@pytest.mark.parametrize(
    ("weights", "block", "bits", "tolerance"),
    [
        ("int4", None, 4.625, 0.07),
        ("int4", 64, 4.32, 0.08),
        ("int8", 16, 9, 0.015),
        ("float16", None, 16, 5e-4),
    ],
)
def test_weights_alone_need_no_inputs(weights, block, bits, tolerance, tmp_path):
    source, result = tied_decoder(tmp_path), tmp_path / "q.frl"
    report = ferrule.quantise(source, result, weights=weights, block=block)
    table_type = "int8" if weights == "int4" else weights
    assert [layer["dtype"] for layer in report["layers"]] == [table_type, weights]
    width = -(-200 // block) * block if block else 224 if weights == "int4" else 200
    assert result.stat().st_size < width * (200 * bits + 300 * max(bits, 8.5)) / 8 + 2000
    assert error_between(result, source, [int64s(5, 0, 7, 8, 200, 9)]) < tolerance


def test_filters_are_narrowed_by_channel(tmp_path):
    source = written(tmp_path, lambda b, x: conv(b, x, 32, gains=np.geomspace(1, 1e-4, 32)))
    report = ferrule.quantise(source, tmp_path / "q.frl", pictures(1), weights="int4")
    ((actual,),), ((expected,),) = (results(x, pictures(1)) for x in (tmp_path / "q.frl", source))
    assert max(relative_error(1e4 * actual[0, c], 1e4 * expected[0, c]) for c in range(32)) < 0.01
    assert report["error"] == pytest.approx(relative_error(actual, expected), rel=1e-3)


@pytest.mark.parametrize(
    ("runs", "how", "message"),
    [
        (pictures(3), {}, "3 inputs are too few"),
        (pictures(1) * 6, {}, r"constant \(all are the same\)"),
        ([np.full(SHAPE, i, np.float32) for i in range(6)], {}, "each holds one value"),
        ([np.full(SHAPE, np.nan, np.float32), *pictures(5)], {}, "run 0: it holds a NaN"),
        ([*pictures(4), np.full(SHAPE, np.nan, np.float32)], {}, "run 4: it holds a NaN"),
        ([{"y": x} for x in pictures(5)], {}, "there is no input 'y'"),
        ({"x": np.stack(pictures(5))}, {}, "names folders"),
        (pictures(6), {"budget": 1e-6}, "a budget of 0.0001% cannot be met"),
        (pictures(6), {"budget": 2}, "takes a share"),
        (pictures(6), {"ports": "int4"}, "takes int8 or uint8"),
        (None, {}, "needs inputs to calibrate on"),
        (None, {"weights": "int4", "block": 24}, "a multiple of 16"),
        (None, {"weights": "int4"}, "nothing to quantise"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(runs, how, message, tmp_path):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.quantise(written(tmp_path, residual), tmp_path / "q.frl", runs, **how)
    assert not (tmp_path / "q.frl").exists()


def test_every_input_must_be_given(tmp_path):
    source = written(
        tmp_path, lambda b, x: conv(b, b.node("Add", x, b.input(normal(1, *SHAPE), "y")))
    )
    with pytest.raises(ferrule.Error, match="input 'y' is not given"):
        ferrule.quantise(source, tmp_path / "q.frl", [{"x": x} for x in pictures(5)])
    runs = [{"x": x, "y": 9 * x} for x in pictures(5)]
    assert ferrule.quantise(source, tmp_path / "q.frl", runs)["error"] < 0.05


def test_neither_the_original_nor_an_input_is_written_over(cli):
    cli("save", written(cli.folder, residual), "-o", "float.frl")
    calibration.save_all(cli.folder / "inputs", pictures(5))
    for target in ("float.frl", "inputs/3.npy"):
        before = (cli.folder / target).read_bytes()
        assert target in cli.error("quantise", "float.frl", "-i", "inputs", "-o", target)
        assert (cli.folder / target).read_bytes() == before
    cli("quantise", "float.frl", "-i", "inputs", "-o", "q.frl")
    assert "already quantised" in cli.error("quantise", "q.frl", "--weights=int8", "-o", "r.frl")


@pytest.mark.as_shipped
def test_ten_times_the_inputs_take_no_more_memory(cli):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (48 << 20, 48 << 20))

    source = written(cli.folder, residual, open_shapes=True)
    for count in (12, 120):  # of half a mebibyte each
        calibration.save_all(cli.folder / str(count), pictures(count, (1, 8, 128, 128)))
        cli("quantise", source, "-i", count, "-o", "q.frl", "-t1", preexec_fn=limit)


@pytest.mark.arm_tools
@pytest.mark.parametrize("name", ["digits", "mobilenet_v1_025_224_f32.tflite"])
def test_a_classifier_goes_wholly_onto_an_npu(name, corpus, tmp_path):
    source, runs = DIGITS, np.float32(load_digits().images[:20, None, None] / 16)
    if name in calibration.MODELS:
        source, runs = (
            model_path(corpus, name),
            calibration.crops(corpus, calibration.MODELS[name], 6, 0),
        )
    ferrule.quantise(source, tmp_path / "q.frl", runs, ports="int8")
    ferrule.export_tosa(tmp_path / "q.frl", tmp_path / "model.tosa")
    given = [np.int8(runs[0] * 127)]
    theirs = tosa_oracle.reference_results(tmp_path, {"model": given})["model"]
    tosa_oracle.assert_same(tosa_oracle.results_of(tmp_path / "q.frl", given, ["cpu"]), theirs)
    assert "CPU operators = 0" in tosa_oracle.vela_report(tmp_path / "model.tosa", "ethos-u55-128")


@pytest.mark.full
@pytest.mark.parametrize("name", ["fastestdet_f32.onnx", "ultraface_rfb_f32.onnx"])
def test_the_error_is_below_that_of_onnx_runtime_s_quantiser(name, corpus, tmp_path):
    source, runs = (
        model_path(corpus, name),
        calibration.crops(corpus, calibration.MODELS[name], 24, 0),
    )
    ferrule.quantise(source, tmp_path / "q.frl", runs[:12])
    theirs = dict(calibration.peer_errors(source, runs[:12], runs[12:], tmp_path))
    assert error_between(tmp_path / "q.frl", source, runs[12:]) < min(theirs.values())
