"""A damaged TFLite file gets an error, and an unsupported one a list of reasons."""

import contextlib

import numpy as np
import pytest

import ferrule
from tflite_builder import Model, Spec, constant, options, single
from tflite_cases import Draw, flex_options
from tflite_checks import as_pairs
from tflite_operators import GENERATORS
from tflite_samples import small_network

FLOAT = Spec(np.float32)
LIMITS = {"memory_limit": str(1 << 24)}


def runs(data, inputs, backends):
    with contextlib.suppress(ferrule.Error):
        ferrule.load(data, backends=backends, threads=1, options=LIMITS).run(inputs)
        return True
    return False


def damaged(data, rng):
    changed = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        place = rng.integers(len(data))
        changed[place] = rng.choice([0, 1, 127, 255, changed[place] ^ 1 << rng.integers(8)])
    return bytes(changed)


def test_every_truncation_says_so():
    data = small_network()[0].build()
    for size in range(8, len(data.rstrip(b"\0"))):
        with pytest.raises(ferrule.Error, match="truncated"):
            ferrule.load(data[:size])


def test_changed_bytes_give_an_error_or_a_result(backends):
    model, inputs = small_network()
    data, rng = model.build(), np.random.default_rng(1)
    outcomes = {runs(damaged(data, rng), inputs, backends) for _ in range(1500)}
    assert outcomes == {False, True}


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(GENERATORS))
def test_changed_bytes_in_any_operator_give_an_error_or_a_result(backends, name):
    rng, outcomes = np.random.default_rng(2), set()
    for seed, (kind, generator) in enumerate(GENERATORS[name]):
        case = generator(name, Draw(kind, seed))
        data, inputs = single(name, case.operands, case.outputs, case.table, case.intermediates)
        for _ in range(600 // len(GENERATORS[name])):
            outcomes.add(runs(damaged(data, rng), [as_pairs(x) for x in inputs], backends))
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        (
            "tensors 1",
            "shape",
            [3, 2, 2, 9],
            r"\(CONV_2D\).*'t1' has the shape 3x2x2x9, but its buffer",
        ),
        ("tensors 1", "shape", [4, 2, 2, 1], "tensor 1 't1': it has 3 scales along axis 0"),
        ("tensors 1", "buffer", 77, "tensor 1 't1': it names buffer 77"),
        ("tensors 0", "shape", [1, 4, 4, 3], r"layer 0 't3' \(CONV_2D\).*channels"),
        ("operators 1", "inputs", [99], "layer 1: it names tensor 99"),
        ("operators 1", "inputs", [5], r"\(LOGISTIC\): tensor 5 't5' is read, but nothing"),
        ("operators 1", "inputs", [], r"\(LOGISTIC\): it has 0 inputs, but needs 1"),
        ("operators 1", "intermediates", [-1], "layer 1: it names tensor -1"),
        ("operators 2", "opcodeIndex", 9, "layer 2: it names operator code 9"),
    ],
)
def test_a_contradiction_is_named(part, field, value, message):
    model, _ = small_network()
    kind, index = part.split()
    setattr(getattr(model.main.table, kind)[int(index)], field, value)
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(model.build())


def test_everything_unsupported_is_listed_at_once():
    model = Model()
    main, row = model.main, Spec(np.float32, None, [2, 2])
    x = main.input(np.float32, [2, 2])
    shuffled = options("FullyConnected", weightsFormat=1)
    main.output(
        main.op("FlexErfinv", [x], row, b"options"),
        main.op("SKIP_GRAM", [x], row),
        main.op("FULLY_CONNECTED", [x, x], row, shuffled),
        main.op("ADD", [x, x], row, options("Add", fusedActivationFunction=5)),
        main.op("RESHAPE", [main.input("STRING", [1])], Spec("STRING", None, [])),
        main.op("CEIL", [main.input(np.int32, [1])], Spec(np.int32, None, [1])),
        main.op("STABLEHLO_SORT", [x], row),
    )
    with pytest.raises(ferrule.Error) as refusal:
        ferrule.load(model.build())
    for words in (
        "FlexErfinv",
        "SKIP_GRAM",
        "shuffled weights are not implemented",
        "the fused activation 5",
        "is a string",
        "not implemented for int32",
        "STABLEHLO_SORT",
    ):
        assert words in str(refusal.value)


@pytest.mark.parametrize("in_branch", [False, True])
def test_an_unsupported_operator_without_outputs_is_not_dropped(in_branch):
    model = Model()
    main, row = model.main, Spec(np.float32, None, [2])
    graph = model.subgraph() if in_branch else main
    x = graph.input(np.float32, [2])
    graph.op("FlexAssert", [x], [])
    graph.output(graph.op("TANH", [x], row))
    if in_branch:
        table = options("If", thenSubgraphIndex=1, elseSubgraphIndex=1)
        main.output(main.op("IF", [main.input(bool, []), main.input(np.float32, [2])], row, table))
    with pytest.raises(ferrule.Error, match="FlexAssert"):
        ferrule.load(model.build())


def test_an_option_that_is_not_read_is_not_ignored():
    x = np.ones((2, 2), np.float32)
    table = options("FullyConnected", quantSpec=np.ones(1, np.uint8))
    model, _ = single("FULLY_CONNECTED", [x, constant(x)], Spec(np.float32, None, [2, 2]), table)
    with pytest.raises(ferrule.Error, match="options that are newer"):
        ferrule.load(model)


VOLUME = {"padding": "SAME", "data_format": "NDHWC", "ksize": [1] * 5, "strides": [1] * 5}


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("MaxPool3D", VOLUME | {"data_format": "NCDHW"}, "only the data format NDHWC"),
        ("MaxPool3D", VOLUME | {"padding": "EXPLICIT"}, "neither SAME nor VALID"),
        ("MaxPool3D", VOLUME | {"ksize": [1, 2, 2]}, "'ksize' is not a list of five sizes"),
        ("MaxPool3D", VOLUME | {"strides": [1, 1, 1, 1, 2]}, "only along depth, height and"),
        ("AudioSpectrogram", {"window_size": 8}, "'stride' is missing"),
        ("AudioSpectrogram", {"window_size": 8, "stride": 0}, "'stride' is 0"),
    ],
)
def test_a_custom_operators_bad_option_is_named(name, fields, message):
    model, _ = single(name, [np.ones([2] * 5, np.float32)], FLOAT, flex_options(**fields))
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(model)
