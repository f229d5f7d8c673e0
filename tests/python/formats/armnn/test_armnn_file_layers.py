"""Each layer of Arm NN's schema, read from a file."""

import numpy as np
import pytest

import ferrule
from armnn_builder import KINDS, Network, Spec, const_tensor
from armnn_cases import CASES
from armnn_lstms import BATCH, CLIPS, OPTIONS, UNITS, Lstm, assert_near, bytes_of, stored
from graphs import Quantised
from layer_oracles import assert_close

LSTMS = {"Lstm", "UnidirectionalSequenceLstm", "QLstm", "QuantizedLstm"}
# test_armnn_files.py has these.
OTHERS = {"Input", "Output", "Constant", "StandIn", "Merge", "Switch"}

FIRST = "Wf Wc Wo Rf Rc Ro bf bc bo Wi Ri"
NORMS = "Ni Nf Nc No"
PARAMETERS = {
    False: f"{FIRST} Pi bi projection projection_bias Pf Po {NORMS}",
    True: f"{FIRST} bi projection projection_bias Pi Pf Po {NORMS}",
}


def run(data, feeds, backends):
    return list(ferrule.load(data, backends=backends).run(feeds).values())


def test_every_layer_of_the_schema_has_a_case():
    assert {case.kind for case in CASES} | LSTMS | OTHERS == set(KINDS)


@pytest.mark.parametrize("kind", sorted({case.kind for case in CASES}))
def test_a_layer(kind, backends):
    for case in (case for case in CASES if case.kind == kind):
        for actual, wanted in zip(run(*case.build(), backends), case.results, strict=True):
            values = wanted.values if isinstance(wanted, Quantised) else wanted
            assert (actual.dtype, actual.shape) == (values.dtype, values.shape)
            if isinstance(wanted, Quantised) and kind.startswith("Depthwise"):
                assert np.abs(np.int32(actual) - values).max() <= 1
            else:
                assert_close(np.float64(actual), np.float64(values), 2e-5)


def flags(options):
    names = {
        "cifg": "cifg",
        "peephole": "peephole",
        "projection": "projection",
        "norm": "layerNorm",
    }
    return {f"{field}Enabled": option in options for option, field in names.items()}


def parameters(lstm, order, encode):
    """W and R are a gate's matrices, b its bias, P its peepholes and N its norm's scales."""
    stacked = {"W": lstm.weights, "R": lstm.recurrent, "b": lstm.bias}
    stacked |= {"P": lstm.peepholes, "N": lstm.norm}

    def operand(name):
        if len(name) > 2:
            return getattr(lstm, name)
        if name[1] not in lstm.gates or stacked[name[0]] is None:
            return None
        return stacked[name[0]][lstm.gates.index(name[1]) * UNITS :][:UNITS]

    values = {name: operand(name) for name in order.split()}
    return [None if x is None else const_tensor(encode(name, x)) for name, x in values.items()]


def float_lstm(kind, lstm, options, x, outputs, encode=lambda _, x: x, **fields):
    network = Network()
    results = network.add(
        kind,
        [network.input(value) for value in (x, lstm.hidden, lstm.cell)],
        [Spec(np.float32, y.shape) for y in outputs],
        [parameters(lstm, PARAMETERS[False], encode)],
        activationFunc=4,
        clippingThresCell=CLIPS[1],
        clippingThresProj=CLIPS[2],
        **flags(options),
        **fields,
    )
    return network.build(results), network.feeds


def test_lstm(backends):
    for options in OPTIONS:
        lstm = Lstm(options, 1)
        _, hidden, cell = lstm.expected(CLIPS)
        wanted = [np.zeros((BATCH, len(lstm.weights))), hidden, cell, hidden]
        actual = run(*float_lstm("Lstm", lstm, options, lstm.x[0], wanted), backends)
        for pair in zip(actual, wanted, strict=True):
            assert_close(*pair, 1e-4)


@pytest.mark.parametrize("form", ["time major", "batch major", "one output", "int8 weights"])
def test_sequence_lstm(form, backends):
    def encode(name, x):
        is_narrow = form == "int8 weights" and (name[0] in "WRP" or name == "projection")
        return Quantised(bytes_of(x, 1 / 128), 1 / 128) if is_narrow else x

    for options in OPTIONS:
        lstm, axis = Lstm(options, 4), int(form != "time major")
        steps, hidden, cell = lstm.expected(CLIPS)
        wanted = [hidden, cell, steps.swapaxes(0, axis)][2 * (form == "one output") :]
        x, kind = lstm.x.swapaxes(0, axis), "UnidirectionalSequenceLstm"
        built = float_lstm(kind, lstm, options, x, wanted, encode, timeMajor=not axis)
        for pair in zip(run(*built, backends), wanted, strict=True):
            assert_close(*pair, 1e-4)


def fixed(values, dtype, bits):
    return Quantised(stored(values, dtype, bits), 2.0**-bits)


def test_q_lstm(backends):
    for options in OPTIONS:
        lstm, network = Lstm(options, 1), Network()

        def encode(name, x, normalises="norm" in options):
            if name[0] == "b" or name == "projection_bias":
                return stored(x, np.int32, 24 if normalises and name[0] == "b" else 14)
            return fixed(x, np.int16, 14) if name[0] in "PN" else fixed(x, np.int8, 7)

        x = [fixed(lstm.x[0], np.int8, 7), fixed(lstm.hidden, np.int8, 7)]
        x.append(fixed(lstm.cell, np.int16, 11))
        gates = {"input": 12, "forget": 11, "cell": 10, "output": 12}
        results = network.add(
            "QLstm",
            [network.input(value) for value in x],
            [Spec.like(x[i]) for i in (1, 2, 1)],
            [parameters(lstm, PARAMETERS[True], encode)],
            hiddenStateScale=2.0**-7,
            **{f"{gate}IntermediateScale": 2.0**-bits for gate, bits in gates.items()},
            **flags(options),
        )
        hidden, cell, output = run(network.build(results), network.feeds, backends)
        _, real_hidden, real_cell = lstm.expected([np.inf] * 3)
        assert_near(hidden, real_hidden, 7)
        assert_near(cell, real_cell, 11)
        assert np.array_equal(output, hidden)


def test_quantized_lstm(backends):
    def unsigned(values):
        return Quantised(stored(values + 1, np.uint8, 7), 2.0**-7, 128)

    def encode(name, x):
        return stored(x, np.int32, 14) if name[0] == "b" else unsigned(x)

    lstm, network = Lstm(set(), 1), Network()
    x = [unsigned(lstm.x[0]), fixed(lstm.cell, np.int16, 11), unsigned(lstm.hidden)]
    order = " ".join(operand + gate for operand in "WRb" for gate in "ifco")
    inputs, outputs = [network.input(value) for value in x], [Spec.like(y) for y in x[1:]]
    results = network.add("QuantizedLstm", inputs, outputs, [parameters(lstm, order, encode)])
    cell, hidden = run(network.build(results), network.feeds, backends)
    _, real_hidden, real_cell = lstm.expected([np.inf] * 3)
    assert_near(hidden, real_hidden, 7, 128)
    assert_near(cell, real_cell, 11)
