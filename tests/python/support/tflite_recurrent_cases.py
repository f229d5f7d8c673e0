"""Seeded models of one operator that keeps a state."""

import numpy as np

import tflite_oracle as oracle
from tflite_builder import RELU, TANH, Scale, Spec, Value, constant, options, single
from tflite_cases import Case, cases, dequantised


def state(shape, dtype=np.float32, scale=None):
    return Value(np.zeros(shape, dtype), scale, "variable")


def matrix(d, rows, columns):
    """Small enough that a step's rounding errors die away."""
    reach = float(d.floats((), 0.7, 1.5)) / columns**0.5
    if d.kind == "f32":
        return constant(d.floats([rows, columns], -reach, reach))
    return constant(d.ints(-127, 127, [rows, columns], np.int8), Scale(np.float32([reach / 127])))


def vector(d, size, dtype=None, scale=None):
    """From -1 to 1. The type and the scale are those of an integer LSTM."""
    values = d.floats(size, -1, 1)
    if not d.quantised:
        return constant(values)
    scale = scale or float(d.floats((), 1, 2)) / np.iinfo(dtype).max
    return constant(np.rint(values / scale), Scale(scale), dtype)


def sequence_shape(d, name, time_major, batch, depth):
    if "SEQUENCE" not in name:
        return [batch, depth]
    steps = d.int(1, 6)
    return [steps, batch, depth] if time_major else [batch, steps, depth]


def second_input(d, x, depth):
    """A bidirectional operator's auxiliary input, and its depth if it is to have weights."""
    depth = d.pick(0, depth)
    if depth:
        return d.value([*x.array.shape[:2], depth]), depth
    return d.pick(None, d.value(x.array.shape)), 0


def both_outputs(d, fields):
    fields["mergeOutputs"] = d.flag()
    return [d.result()] * (1 if fields["mergeOutputs"] else 2)


@cases("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN", "f32 hybrid")
def rnn(name, d):
    batch, depth, time_major = d.int(1, 3), d.int(1, 9), d.flag()
    x = d.value(sequence_shape(d, name, time_major, batch, depth))
    sizes = [d.int(1, 20) for _ in range(2 if name.startswith("BI") else 1)]
    operands = [x]
    for units in sizes:
        operands += [matrix(d, units, depth), matrix(d, units, units), vector(d, units)]
        operands.append(state([batch, units]))
    fields = {"fusedActivationFunction": d.int(0, 4)}
    if name == "RNN":
        return Case(operands, d.result(), options("RNN", **fields), runs=3)
    fields["timeMajor"] = time_major
    if len(sizes) == 1:
        return Case(operands, d.result(), options("SequenceRNN", **fields), runs=3)
    # With the steps first, LiteRT takes the two inputs to be equally deep. With the batch first, it
    # ignores a second input that has no weights.
    other, other_depth = second_input(d, x, depth if time_major else d.int(1, 9))
    other = other if time_major or other_depth else None
    operands += [other, *(matrix(d, size, other_depth) if other_depth else None for size in sizes)]
    outputs = both_outputs(d, fields)
    return Case(operands, outputs, options("BidirectionalSequenceRNN", **fields), runs=3)


class Lstm:
    """One direction's options and operands."""

    def __init__(self, d, x, units=None):
        self.d, self.x = d, x
        self.units = units or d.pick(d.int(3, 20), 16, 32)
        self.coupled, self.peeps, self.projects = d.flag(), d.flag(), d.flag()
        # LiteRT's integer kernel takes the peepholes to be as many as the outputs.
        may_differ = self.projects and not (d.quantised and self.peeps) and not units
        self.width = d.int(1, 20) if may_differ else self.units
        self.product = Scale(float(d.floats((), 0.6, 1.2)) / 128, d.int(-9, 9))
        self.hidden = d.scale(1) if self.projects or not d.quantised else self.product

    def gates(self, make, count=4):
        return [None if self.coupled and not gate else make() for gate in range(count)]

    def weights(self):
        d, units = self.d, self.units
        return [
            *self.gates(lambda: matrix(d, units, self.x.array.shape[-1])),
            *self.gates(lambda: matrix(d, units, self.width)),
            *(self.gates(self.peephole, 3) if self.peeps else [None] * 3),
            *self.gates(lambda: vector(d, units, np.int32, 1e-4)),
            matrix(d, self.width, units) if self.projects else None,
            vector(d, self.width, np.int32, 2e-4) if self.projects and d.flag() else None,
        ]

    def peephole(self):
        if self.d.kind != "hybrid":
            return vector(self.d, self.units, np.int16)
        return constant(self.d.ints(-127, 127, self.units, np.int8), Scale(np.float32([0.005])))

    def states(self, batch):
        if not self.d.quantised:
            return [state([batch, self.width]), state([batch, self.units])]
        cell = Scale(2.0 ** -self.d.int(9, 15))
        return [
            state([batch, self.width], np.int8, self.hidden),
            state([batch, self.units], np.int16, cell),
        ]

    def intermediates(self):
        sums = [Spec(np.int16, Scale(float(self.d.floats((), 1e-4, 4e-4)))) for _ in range(4)]
        return [*sums, Spec(np.int8, self.product)] if self.d.quantised else []


def lstm_fields(d):
    """With no activation, LiteRT leaves the candidate unwritten."""
    return {
        "fusedActivationFunction": TANH if d.quantised else d.pick(TANH, d.int(1, 4)),
        "cellClip": d.pick(0, 0.7, 10),
        "projClip": d.pick(0, 0.3, 10),
    }


@cases("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", "f32 hybrid q8")
def lstm(name, d):
    batch, time_major = d.int(1, 3), d.flag()
    x = d.value(sequence_shape(d, name, time_major, batch, d.int(1, 20)))
    cell = Lstm(d, x)
    operands = [x, *cell.weights(), *cell.states(batch)]
    if d.flag():
        operands += cell.gates(lambda: vector(d, cell.units, np.int16))
    fields = lstm_fields(d)
    if name == "LSTM":
        table = options("LSTM", **fields)
    else:
        table = options("UnidirectionalSequenceLSTM", timeMajor=time_major, **fields)
    output = Spec(d.dtype, cell.hidden)
    return Case(operands, output, table, runs=4, intermediates=cell.intermediates())


@cases("UNIDIRECTIONAL_SEQUENCE_LSTM", "q16")
def int16_lstm(name, d):
    """LiteRT has no kernel for this, so it is given the real values."""
    x = d.value([2, 4, d.int(1, 20)])
    cell, hidden = Lstm(d, x), Scale(2.0**-12)
    operands = [x, *cell.weights(), state([2, cell.width], np.int16, hidden), cell.states(2)[1]]
    table = options("UnidirectionalSequenceLSTM", **lstm_fields(d))
    (real,) = oracle.run(*single(name, list(map(dequantised, operands)), Spec(np.float32), table))
    expected = np.int16(np.rint(real / hidden.scale))
    inner = cell.intermediates()
    return Case(operands, Spec(np.int16, hidden), table, 1, expected=expected, intermediates=inner)


@cases("UNIDIRECTIONAL_SEQUENCE_LSTM", "f32")
def diagonal_lstm(name, d):
    x = d.value([2, 4, 5])
    cell = Lstm(d, x, units=d.int(2, 9))
    operands = [x, *cell.weights(), *cell.states(2)]
    operands[5:9] = cell.gates(lambda: vector(d, cell.units))
    table = options("UnidirectionalSequenceLSTM", diagonalRecurrentTensors=True, **lstm_fields(d))
    return Case(operands, d.result(), table, runs=2)


@cases("BIDIRECTIONAL_SEQUENCE_LSTM", "f32 hybrid")
def bidirectional_lstm(name, d):
    fields = {**lstm_fields(d), "timeMajor": d.flag()}
    outputs = both_outputs(d, fields)
    # With the batch first and one output, LiteRT looks for a second sequence's state out of bounds.
    batch = 1 if fields["mergeOutputs"] and not fields["timeMajor"] else d.int(1, 3)
    x = d.value(sequence_shape(d, name, fields["timeMajor"], batch, d.int(1, 9)))
    cell = Lstm(d, x)
    other, depth = second_input(d, x, d.int(1, 9))
    operands = [
        x,
        *cell.weights(),
        *cell.weights(),
        *cell.states(batch),
        *cell.states(batch),
        other,
    ]
    for _ in range(2):
        operands += cell.gates(lambda: matrix(d, cell.units, depth) if depth else None)
    return Case(operands, outputs, options("BidirectionalSequenceLSTM", **fields), runs=3)


@cases("LSTM", "f32 qu8")
def basic_lstm(name, d):
    batch, depth, units = d.int(1, 3), d.int(1, 20), d.int(1, 20)
    table = options("LSTM", kernelType=1, fusedActivationFunction=TANH)
    if not d.quantised:
        operands = [d.value([batch, depth]), d.pick(d.value, state)([batch, units])]
        operands += [matrix(d, 4 * units, depth + units), vector(d, 4 * units)]
        operands.append(d.pick(d.value, state)([batch, units]))
        return Case(operands, [d.result()] * 4, table, runs=3)
    bytes_, cell = Scale(1 / 128, 128), Scale(2.0**-11)
    weights = Scale(float(d.floats((), 0.004, 0.04)), d.int(100, 150))
    operands = [
        d.value([batch, depth], bytes_),
        d.value([batch, units], bytes_),
        constant(d.ints(0, 255, [4 * units, depth + units], np.uint8), weights),
        constant(d.ints(-9999, 9999, 4 * units), Scale(weights.scale / 128)),
        Value(d.ints(-32768, 32767, [batch, units], np.int16) >> d.int(0, 4), cell),
    ]
    outputs = [Spec(np.uint8, bytes_), Spec(np.int16, cell)]
    outputs += [Spec(np.uint8, bytes_), Spec(np.int16, Scale(2.0**-12))]
    return Case(operands, outputs, table, runs=3)


@cases("SVDF", "f32 q8")
def svdf(name, d):
    batch, depth, units, rank, memory = d.int(1, 3), d.int(1, 9), *d.ints(1, 4, 3)
    filters = units * rank
    x = d.value([batch, depth])
    features, _ = d.weights(x, [filters, depth], 0, per_axis=False)
    if d.quantised:
        time = constant(d.ints(-3000, 3000, [filters, memory], np.int16), Scale(2e-4))
        bias = constant(d.ints(-99999, 99999, units), Scale(2e-7))
        history = state([batch, filters * memory], np.int16, Scale(1e-3))
    else:
        time, bias = constant(d.floats([filters, memory])), constant(d.floats(units))
        history = state([batch, filters * memory])
    activation = RELU if d.quantised else d.int(0, 4)
    table = options("SVDF", rank=int(rank), fusedActivationFunction=activation)
    operands = [x, features, time, d.pick(bias, None), history]
    return Case(operands, d.result(), table, runs=5)
