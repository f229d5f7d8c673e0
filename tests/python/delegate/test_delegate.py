"""The external delegate, under LiteRT's own interpreter."""

import gc
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from flatbuffers import flexbuffers

import ferrule
import tflite_oracle as oracle
from corpus import TFLITE_MODELS, inputs, model_path
from tflite_builder import VALID, Model, Scale, Spec, options
from tflite_checks import as_pairs, assert_matches
from tflite_operators import GENERATORS, prepared
from tflite_samples import INDEX_LISTS, mostly_zeros, product_model, sparse_constant

FLOATS = Spec(np.float32)
STRICT = {"disable-tflite-runtime-fallback": "true"}
random = np.random.default_rng(0)


def delegated(model, settings=None, **arguments):
    delegate = litert.load_delegate(ferrule.delegate_path(), settings)
    return litert.Interpreter(model_content=model, experimental_delegates=[delegate], **arguments)


def invoke(interpreter, arrays):
    ports = interpreter.get_input_details()
    for port, array in zip(ports, arrays, strict=True):
        interpreter.resize_tensor_input(port["index"], array.shape)
    interpreter.allocate_tensors()
    for port, array in zip(ports, arrays, strict=True):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return [oracle.read(interpreter, port["index"]) for port in interpreter.get_output_details()]


def assert_like_litert(interpreter, model, arrays):
    expected = oracle.run(model, arrays, oracle.OPTIMISED)
    for actual, array in zip(invoke(interpreter, arrays), expected, strict=True):
        assert_matches(actual, array)


def partitions(interpreter):
    """Before tensors are allocated, which is when LiteRT's own delegate takes what is left."""
    return [node for node in interpreter._get_ops_details() if node["op_name"] == "DELEGATE"]


def floats(*shape):
    return random.normal(size=shape).astype(np.float32)


def convolution(graph, x, channels=3, half=False):
    weights = floats(4, 3, 3, channels)
    weights = graph.constant(weights.astype(np.float16) if half else weights)
    if half:
        weights = graph.op("DEQUANTIZE", [weights], Spec(np.float32, shape=[4, 3, 3, channels]))
    table = options("Conv2D", padding=VALID, strideW=1, strideH=1)
    return graph.op("CONV_2D", [x, weights, graph.constant(floats(4))], FLOATS, table)


@pytest.mark.parametrize("model", TFLITE_MODELS)
def test_a_published_model_is_one_partition_with_ferrules_own_results(corpus, model):
    path, arrays = model_path(corpus, model), inputs(corpus, model)
    interpreter = delegated(path.read_bytes(), STRICT)
    assert len(partitions(interpreter)) == 1
    expected = ferrule.load(path, threads=1).run(arrays).values()
    assert [y.tobytes() for y in invoke(interpreter, arrays)] == [y.tobytes() for y in expected]


# Their generators' state, or their hashes, stay with LiteRT.
LEFT_TO_LITERT = {"LSH_PROJECTION", "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}


def check_operator(name, seeds):
    for index, (kind, _) in enumerate(GENERATORS[name]):
        for seed in seeds:
            case, model, runs, expected = prepared(name, index, seed)
            is_taken = name not in LEFT_TO_LITERT
            interpreter = delegated(model, {"rounding": "fixed", **(STRICT if is_taken else {})})
            assert is_taken or not partitions(interpreter)
            for arrays, wanted in zip(runs, expected, strict=True):
                for actual, array in zip(invoke(interpreter, arrays), wanted, strict=True):
                    place = f"{kind}, seed {seed}"
                    assert_matches(as_pairs(actual), array, case.steps, place=place)


@pytest.mark.parametrize("name", sorted(GENERATORS))
def test_operator_matches_litert(name):
    check_operator(name, range(2))


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(GENERATORS))
def test_operator_matches_litert_at_length(name):
    check_operator(name, range(2, 20))


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2)], ids=str)
def test_sparse_float16_weights(block):
    dense = mostly_zeros((8, 64), np.float16)

    def weights(graph):
        sparse = sparse_constant(graph, dense, block, INDEX_LISTS[1])
        return graph.op("DEQUANTIZE", [graph.op("DENSIFY", [sparse], Spec(np.float16))], FLOATS)

    model, x = product_model(weights)
    assert_matches(invoke(delegated(model.build(), STRICT), [x])[0], x @ dense.T)


@pytest.mark.parametrize("packed", ["INT2", "INT4", "UINT4"])
def test_weights_narrower_than_a_byte(packed):
    stored = random.integers(0, 2, (8, 64)) * (9 if packed == "UINT4" else -2)

    def weights(graph):
        return graph.op("DEQUANTIZE", [graph.constant(stored, Scale(0.5), packed)], FLOATS)

    model, x = product_model(weights)
    assert_matches(invoke(delegated(model.build(), STRICT), [x])[0], x @ np.float32(stored.T / 2))


def with_an_operator_that_ferrule_lacks():
    model = Model()
    graph = model.main
    y = convolution(graph, graph.input(np.float32, [1, 8, 8, 3]), half=True)
    y = graph.op("STABLEHLO_MAXIMUM", [y, y], Spec(np.float32, shape=[1, 6, 6, 4]))
    graph.output(convolution(graph, y, channels=4, half=True))
    return model.build()


def test_litert_runs_what_ferrule_lacks(capfd):
    model = with_an_operator_that_ferrule_lacks()
    interpreter = delegated(model, {"logging-severity": "info"})
    assert len(partitions(interpreter)) == 2
    assert capfd.readouterr().err.splitlines() == [
        "ferrule: left to LiteRT: layer 2 (STABLEHLO_MAXIMUM): Ferrule reads it only from a file",
        "ferrule: took 4 of 5 operators, in 2 partitions",
    ]
    for size in (8, 11, 8):
        assert_like_litert(interpreter, model, [floats(1, size, 9, 3)])


def dense_of_version(version, spec=None):
    """Two-bit weights with a scale for each row, as a quantisation spec needs."""
    model = Model()
    graph = model.main
    stored = np.random.default_rng(1).integers(-2, 2, (8, 64))
    weights = graph.constant(stored, Scale([0.1] * 8, [0] * 8, 0), "INT2")
    table = options("FullyConnected")
    if spec:
        table.quantSpec = np.frombuffer(flexbuffers.Dumps(spec), np.uint8)
    x = graph.input(np.float32, [1, 64])
    graph.output(graph.op("FULLY_CONNECTED", [x, weights, -1], FLOATS, table))
    model.table.operatorCodes[0].version = version
    return model.build()


SPEC = {"spec": "cint2_fp32_int4_e8m0_drq", "act_dilation": 0.0}


@pytest.mark.parametrize(("version", "spec"), [(15, None), (15, SPEC), (14, SPEC), (1, SPEC)])
def test_what_is_newer_than_the_delegate_is_left_to_litert(capfd, version, spec):
    model, x = dense_of_version(version, spec), floats(1, 64)
    interpreter = delegated(model, {"logging-severity": "info"})
    assert not partitions(interpreter)
    assert "newer than this delegate" in capfd.readouterr().err
    expected = invoke(litert.Interpreter(model_content=model), [x])
    np.testing.assert_array_equal(invoke(interpreter, [x]), expected)


def test_the_newest_known_version_is_taken():
    assert len(partitions(delegated(dense_of_version(14), STRICT))) == 1


def test_falling_back_can_be_forbidden():
    with pytest.raises(RuntimeError, match=r"layer 2 \(STABLEHLO_MAXIMUM\) is unsupported"):
        delegated(with_an_operator_that_ferrule_lacks(), STRICT)


def test_litert_runs_what_a_listed_plugin_lacks(corpus, build_dir, capfd):
    name = "mobilenet_v1_025_224_u8.tflite"
    model, arrays = model_path(corpus, name).read_bytes(), inputs(corpus, name)
    settings = {"backends": "npu", "rounding": "fixed", "logging-severity": "info"}
    settings["dynamic-backends-path"] = build_dir / "tests/plugins/npu.so"
    reference = litert.OpResolverType.BUILTIN_REF
    interpreter = delegated(model, settings, experimental_op_resolver_type=reference)
    assert partitions(interpreter)
    assert "(SOFTMAX): npu: " in capfd.readouterr().err
    np.testing.assert_array_equal(invoke(interpreter, arrays), oracle.run(model, arrays))


def test_weights_that_both_sides_unpack_reach_both():
    model = Model()
    graph = model.main
    x = graph.input(np.float32, [2, 3])
    row = Spec(np.float32, shape=[2, 3])
    both, result = (
        graph.op("DEQUANTIZE", [graph.constant(floats(2, 3).astype(np.float16))], row)
        for _ in range(2)
    )
    y = graph.op("STABLEHLO_MAXIMUM", [graph.op("ADD", [x, both], row), both], row)
    graph.output(graph.op("MUL", [y, result], row), result)
    assert_like_litert(delegated(model.build()), model.build(), [floats(2, 3)])


@pytest.mark.parametrize("stored", [[1, 8, 8, 3], [-1, -1, -1, 3], [1, 1, 1, 3]])
def test_it_follows_resizes_whatever_the_file_says(stored):
    model = Model()
    model.main.output(convolution(model.main, model.main.input(np.float32, stored)))
    interpreter = delegated(model.build(), STRICT)
    for shape in [(1, 8, 8, 3), (2, 5, 12, 3), (1, 8, 8, 3)]:
        assert_like_litert(interpreter, model.build(), [floats(*shape)])
    with pytest.raises(RuntimeError, match=r"ferrule: layer 0 .*CONV_2D.* channels"):
        invoke(interpreter, [floats(1, 8, 8, 5)])
    assert_like_litert(interpreter, model.build(), [floats(1, 4, 4, 3)])


def test_it_follows_a_change_of_rank():
    model = Model()
    model.main.output(model.main.op("TANH", [model.main.input(np.float32, [4])], FLOATS))
    interpreter = delegated(model.build(), STRICT)
    for shape in [(4,), (2, 3, 4), (), (0, 2)]:
        x = floats(*shape)
        assert_matches(invoke(interpreter, [x])[0], np.tanh(x))
    with pytest.raises(RuntimeError, match="too many axes"):
        invoke(interpreter, [floats(*[1] * 9)])


def test_a_shape_that_depends_on_values_reaches_litert():
    model = Model()
    graph = model.main
    places = graph.op("WHERE", [graph.input(np.bool_, [6])], Spec(np.int64))
    y = graph.op("CAST", [places], FLOATS)
    graph.output(graph.op("NEG", [graph.op("STABLEHLO_MAXIMUM", [y, y], FLOATS)], FLOATS))
    interpreter = delegated(model.build())
    for count in (2, 6, 1):
        (y,) = invoke(interpreter, [np.arange(6) < count])
        assert_matches(y, -np.arange(count, dtype=np.float32)[:, None])


def test_the_bodies_of_a_loop_are_delegated(capfd):
    model = Model()
    main, condition, body = model.main, model.subgraph(), model.subgraph()
    (i, x), (j, _), (k, y) = (
        (graph.input(np.int32, []), graph.input(np.float32, [-1]))
        for graph in (main, condition, body)
    )
    condition.output(condition.op("LESS", [j, condition.constant(np.int32(3))], Spec(np.bool_)))
    body.output(body.op("ADD", [k, body.constant(np.int32(1))], Spec(np.int32)))
    body.output(body.op("CONCATENATION", [y, y], FLOATS, options("Concatenation", axis=0)))
    table = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    main.output(*main.op("WHILE", [i, x], [Spec(np.int32), FLOATS], table))
    interpreter = delegated(model.build(), {"logging-severity": "info"})
    assert "took 2 of 2 operators" in capfd.readouterr().err
    for start in (0, 2, 5):
        x = floats(2)
        _, y = invoke(interpreter, [np.array(start, np.int32), x])
        assert_matches(y, np.tile(x, 2 ** max(3 - start, 0)))


def test_litert_can_reset_the_state(corpus):
    name = "lstm_mnist_f32.tflite"
    model, arrays = model_path(corpus, name).read_bytes(), inputs(corpus, name)
    (first,), (second,) = oracle.run_many(model, [arrays, arrays])
    assert not np.array_equal(first, second)
    interpreter = delegated(model, STRICT)
    for _ in range(2):
        assert_matches(invoke(interpreter, arrays)[0], first)
        assert_matches(invoke(interpreter, arrays)[0], second)
        interpreter.reset_all_variables()


def test_interpreters_on_several_threads_share_a_delegate():
    model, x = with_an_operator_that_ferrule_lacks(), floats(1, 8, 8, 3)
    shared = [litert.load_delegate(ferrule.delegate_path())]

    def work(threads):
        arguments = {"experimental_delegates": shared, "num_threads": threads}
        return invoke(litert.Interpreter(model_content=model, **arguments), [x])[0]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [1, 2, 2, 3] * 2))
    for y in results:
        assert_matches(y, oracle.run(model, [x], oracle.OPTIMISED)[0])


def test_arm_nns_keys_are_translated_or_said_to_mean_nothing(corpus, tmp_path, capfd):
    name = "kws_dscnn_i8.tflite"
    path, arrays = model_path(corpus, name), inputs(corpus, name)
    settings = {"backends": "CpuAcc,CpuRef", "number-of-threads": 2, "enable-fast-math": False}
    settings |= {"reduce-fp32-to-fp16": "false", "cached-network-filepath": tmp_path / "net"}
    (y,) = invoke(delegated(path.read_bytes(), settings | {"gpu-mlgo-tuning-file": "x"}), arrays)
    np.testing.assert_array_equal([y], list(ferrule.load(path).run(arrays).values()))
    assert list((tmp_path / "net.ferrule").iterdir())
    assert "option 'gpu-mlgo-tuning-file' has no meaning here" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("number-of-thread", 2, "did you mean 'number-of-threads'"),
        ("roundng", "fixed", "did you mean 'rounding'"),
        ("number-of-threads", "many", "takes a number"),
        ("enable-fast-math", "perhaps", "takes true or false, not 'perhaps'"),
        ("gpu-tuning-level", 4, "takes 0 to 3"),
        ("logging-severity", "loud", "takes trace, debug"),
        ("shape.x", "1x2", "has no meaning here"),
        ("backends", "CpuAc", "did you mean 'CpuAcc'"),
        ("cpu.isx", "portable", "did you mean 'cpu.isa'"),
        ("dynamic-backends-path", "missing.so", "missing.so: No such file"),
    ],
)
def test_a_wrong_option_is_an_error(key, value, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        delegated(with_an_operator_that_ferrule_lacks(), {key: value})
    gc.collect()  # LiteRT then destroys the delegate that it never got


def test_it_exports_only_its_entry_points():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", ferrule.delegate_path()])
    names = {line.split()[-1] for line in listing.decode().splitlines()}
    assert names == {"tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate"}
