"""Each TFLite operator against LiteRT, over seeded shapes, attributes and types."""

import numpy as np
import pytest

import ferrule
import tflite_oracle as oracle
from cpu_levels import levels
from tflite_builder import OPERATOR_NAMES, TANH, Model, Scale, Spec, constant, options, single
from tflite_cases import Draw, dequantised
from tflite_checks import as_pairs, assert_like_litert, assert_matches
from tflite_operators import GENERATORS, prepared
from tflite_recurrent_cases import Lstm, lstm_fields, matrix, state, vector

# Tested in test_tflite_control.py and test_tflite_weights.py, as they need more than one operator.
TESTED_IN_MODELS = "IF WHILE CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE DENSIFY"
REFUSED = "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE SKIP_GRAM"  # all take strings
# Codes of the schema that LiteRT has no kernel for.
NOT_OPERATORS = "CONCAT_EMBEDDINGS CALL CUSTOM DELEGATE PLACEHOLDER_FOR_GREATER_OP_CODES"
# What Arm NN's parser or delegate reads, by their manuals.
READ_BY_ARM_NN = """
    ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO CAST CEIL
    CONCATENATION CONV_2D CONV_3D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV ELU EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FULLY_CONNECTED GATHER GATHER_ND GELU GREATER GREATER_EQUAL
    HARD_SWISH L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOCAL_RESPONSE_NORMALIZATION
    LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX LSTM MAXIMUM MAX_POOL_2D MEAN
    MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 POW PRELU QUANTIZE RANK REDUCE_MAX
    REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
    REVERSE_V2 RSQRT SCATTER_ND SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT
    SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE
    TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK
    TFLite_Detection_PostProcess AveragePool3D MaxPool3D
"""


def check(name, backends, seeds):
    for index, (kind, _) in enumerate(GENERATORS[name]):
        for seed in seeds:
            case, model, runs, expected = prepared(name, index, seed)
            network = ferrule.load(
                model, backends=backends, threads=1, options={"rounding": "fixed"}
            )
            for inputs, wanted in zip(runs, expected, strict=True):
                outputs = network.run([as_pairs(x) for x in inputs]).values()
                for actual, array in zip(outputs, wanted, strict=True):
                    assert_matches(actual, array, case.steps, place=f"{kind}, seed {seed}")


@pytest.mark.parametrize("name", sorted(GENERATORS))
def test_operator_matches_litert(name, backends):
    check(name, backends, range(3))


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(GENERATORS))
def test_operator_matches_litert_at_length(name, backends):
    check(name, backends, range(3, 40))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if "LSTM" in name else pytest.mark.full)
        for name in sorted(GENERATORS)
    ],
)
def test_operator_matches_litert_on_cpu_alone(name):
    check(name, ["cpu"], range(6))


@pytest.mark.parametrize("kind", ["f32", "q8"])
@pytest.mark.parametrize(("batch", "units"), [(1, 270), (29, 70)])
def test_threads_share_an_lstm_at_every_level(kind, batch, units):
    for seed in range(4):
        d = Draw(kind, seed)
        cell = Lstm(d, d.value([batch, 3, 9]), units)
        operands = [cell.x, *cell.weights(), *cell.states(batch)]
        operands += cell.gates(lambda d=d: vector(d, units, np.int16)) if seed % 2 else []
        table = options("UnidirectionalSequenceLSTM", **lstm_fields(d))
        output, name = Spec(d.dtype, cell.hidden), "UNIDIRECTIONAL_SEQUENCE_LSTM"
        model, inputs = single(name, operands, output, table, cell.intermediates())
        expected = oracle.run_many(model, [inputs] * 2)
        for level in levels():
            network = ferrule.load(model, ["cpu"], 2 + seed // 2, {"cpu.isa": level})
            for (wanted,) in expected:
                assert_matches(*network.run(inputs).values(), wanted, place=f"{level}, {seed}")


@pytest.mark.parametrize("seed", range(3))
def test_an_lstm_with_twelve_intermediates_follows_the_real_values(backends, seed):
    """LiteRT's kernel, which rounds each product to 8 bits, is only for this form of cell."""
    d, unit, norm = Draw("q8", seed), Scale(1 / 128), 2.0**-15

    def gates(make, *arguments):
        return [None, *(make(d, *arguments) for _ in range(3))]

    projection = matrix(d, 6, 16)
    operands = [
        d.value([2, 8], unit),
        *(*gates(matrix, 16, 8), *gates(matrix, 16, 6), None, None, None),
        *gates(vector, 16, np.int32, norm / 1024),
        projection,
        constant(d.ints(-(2**20), 2**20, 6), Scale(projection.scale.scale * 2.0**-15)),
        *(state([2, 6], np.int8, unit), state([2, 16], np.int16, Scale(2.0**-15))),
        *gates(vector, 16, np.int16, norm),
    ]
    table, inner = options("LSTM", fusedActivationFunction=TANH), Spec(np.int8, Scale(1 / 64))
    model, inputs = single("LSTM", operands, Spec(np.int8, unit), table, [inner] * 12)
    real_model, reals = single("LSTM", list(map(dequantised, operands)), Spec(np.float32), table)
    network = ferrule.load(model, backends)
    expected = oracle.run_many(model, [inputs] * 3), oracle.run_many(real_model, [reals] * 3)
    for (rounded,), (real,) in zip(*expected, strict=True):
        (y,) = network.run(inputs).values()
        assert_matches(y, np.int8(np.rint(real / unit.scale)), steps=1)
        assert_matches(y, rounded, steps=3)


def test_a_reduction_over_axes_that_turn_out_to_be_none(backends):
    model = Model()
    main, integers = model.main, Spec(np.int32)
    x, one = main.input(np.float32, [3]), main.constant(np.int32(1))
    axes = main.op("RANGE", [one, main.op("RANK", [x], integers), one], integers)
    for listed in axes, main.constant(np.int32([])):
        main.output(main.op("SUM", [x, listed], Spec(np.float32), options("Reducer")))
    assert_like_litert(model.build(), [np.float32([1, 2, 4])], backends)


def test_a_reshape_whose_second_operand_nothing_writes(backends):
    model = Model()
    main = model.main
    operands = [main.input(np.float32, [2, 3]), main.tensor(np.int32, [])]
    main.output(main.op("RESHAPE", operands, Spec(np.float32), options("Reshape", newShape=[3, 2])))
    assert_like_litert(model.build(), [np.arange(6, dtype=np.float32).reshape(2, 3)], backends)


def test_every_operator_of_arm_nn_is_tested():
    assert set(READ_BY_ARM_NN.split()) <= set(GENERATORS)


def test_all_but_the_refused_operators_are_tested():
    classic = {name for name in OPERATOR_NAMES.values() if not name.startswith("STABLEHLO")}
    classic -= set(NOT_OPERATORS.split())
    tested = classic & {*GENERATORS, *TESTED_IN_MODELS.split()}
    assert classic - tested == set(REFUSED.split())
    assert (len(tested), len(classic)) == (154, 159)
