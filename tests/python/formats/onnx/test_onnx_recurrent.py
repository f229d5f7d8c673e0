"""RNN, GRU and LSTM against ONNX Runtime, over seeded shapes and attributes."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import ferrule
import onnx_oracle
from onnx_builder import Builder

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Each with the alpha and beta that it takes.
ACTIVATIONS = {
    "Sigmoid": (),
    "Tanh": (),
    "Relu": (),
    "Affine": (0.6, 0.1),
    "HardSigmoid": (0.3, 0.4),
    "ScaledTanh": (1.2, 0.7),
    "LeakyRelu": (0.2,),
    "ThresholdedRelu": (0.3,),
    "Elu": (0.8,),
    "Softsign": (),
    "Softplus": (),
}


def uniform(rng, *shape, reach=1.0):
    return rng.uniform(-reach, reach, shape).astype(np.float32)


def draw_activations(rng, operator, directions):
    names = []
    for _ in range(directions):
        names += [] if operator == "RNN" else [rng.choice(["Sigmoid", "HardSigmoid"])]
        names += list(rng.choice(list(ACTIVATIONS), 2 if operator == "LSTM" else 1))
    if operator == "RNN":  # for this one, ONNX Runtime wants both factors of every activation
        factors = [(*ACTIVATIONS[name], 0.0, 0.0)[:2] for name in names]
    else:
        factors = [ACTIVATIONS[name] for name in names]
    return {
        "activations": [str(name) for name in names],
        "activation_alpha": [each[0] for each in factors if each] or None,
        "activation_beta": [each[1] for each in factors if len(each) > 1] or None,
    }


def draw(operator, seed):
    """The node's operands, with the steps first, and its attributes."""
    rng = np.random.default_rng([GATES[operator], seed])
    steps, batch, depth, units = (int(rng.integers(1, most)) for most in (7, 9, 12, 40))
    direction = ["forward", "reverse", "bidirectional"][seed % 3]
    count, rows = 1 + (direction == "bidirectional"), GATES[operator] * units
    optional = [
        uniform(rng, count, 2 * rows),
        rng.integers(1, steps + 1, batch).astype(np.int32),
        uniform(rng, count, batch, units),
    ]
    attributes = {"hidden_size": units, "direction": direction}
    if operator == "LSTM":
        optional += [uniform(rng, count, batch, units), uniform(rng, count, 3 * units)]
        attributes["input_forget"] = int(rng.random() < 0.3)
    if operator == "GRU":
        attributes["linear_before_reset"] = seed % 2
    if rng.random() < 0.3:
        attributes["clip"] = 0.8
    if rng.random() < 0.4:
        attributes |= draw_activations(rng, operator, count)
    operands = [
        uniform(rng, steps, batch, depth),
        uniform(rng, count, rows, depth, reach=0.5),
        uniform(rng, count, rows, units, reach=units**-0.5),
        *(operand if rng.random() < 0.6 else None for operand in optional),
    ]
    return operands, attributes


def build(operator, operands, attributes, fed=(0, 4, 5, 6), open_shapes=False):
    b = Builder(open_shapes=open_shapes)
    names = [b.input(x) if i in fed and x is not None else x for i, x in enumerate(operands)]
    outputs = b.node(operator, *names, outputs=3 if operator == "LSTM" else 2, **attributes)
    return b.bytes(outputs), b.feeds


def check(operator, backends, seeds):
    for seed in seeds:
        fed = range(8) if seed % 5 == 4 else (0, 4, 5, 6)
        model, feeds = build(operator, *draw(operator, seed), fed, open_shapes=seed % 4 == 1)
        actual = ferrule.load(model, backends=backends).run(feeds)
        try:
            onnx_oracle.assert_close(actual, onnx_oracle.run(model, feeds))
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {draw(operator, seed)[1]}") from error


@pytest.mark.parametrize("operator", GATES)
def test_matches_onnx_runtime(operator, backends):
    check(operator, backends, range(20))


@pytest.mark.full
@pytest.mark.parametrize("operator", GATES)
def test_matches_onnx_runtime_at_length(operator, backends):
    check(operator, backends, range(20, 300))


@pytest.mark.parametrize("operator", GATES)
def test_the_batch_may_come_first(operator, backends):
    """ONNX Runtime refuses `layout`, so it is given the same values with the steps first."""
    for seed in range(3):
        operands, attributes = draw(operator, seed)
        expected = onnx_oracle.run(*build(operator, operands, attributes))
        y, *states = expected.values()
        moved = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
        operands = [
            x.swapaxes(0, 1) if i in (0, 5, 6) and x is not None else x
            for i, x in enumerate(operands)
        ]
        model, feeds = build(operator, operands, {**attributes, "layout": 1})
        actual = ferrule.load(model, backends=backends).run(feeds)
        onnx_oracle.assert_close(actual, dict(zip(expected, moved, strict=True)))


def wide_operands(operator, steps, batch, units):
    rng = np.random.default_rng(units)
    rows = GATES[operator] * units
    weights = [uniform(rng, 2, rows, 24, reach=0.2), uniform(rng, 2, rows, units, reach=0.08)]
    return [uniform(rng, steps, batch, 24), *weights, uniform(rng, 2, 2 * rows)]


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize(("batch", "units"), [(1, 300), (13, 150), (40, 20)])
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})],
)
def test_threads_share_the_steps(operator, attributes, batch, units, threads):
    operands = wide_operands(operator, 9, batch, units)
    operands.append(np.arange(batch, dtype=np.int32) % 4 + 6)
    model, feeds = build(
        operator, operands, {"hidden_size": units, "direction": "bidirectional", **attributes}
    )
    actual = ferrule.load(model, backends=["cpu"], threads=threads).run(feeds)
    onnx_oracle.assert_close(actual, onnx_oracle.run(model, feeds))


def test_one_network_takes_sequences_of_any_length(backends):
    operands = [*wide_operands("LSTM", 1, 2, 5), None, np.ones((2, 2, 5), np.float32)]
    attributes = {"hidden_size": 5, "direction": "bidirectional"}
    model, _ = build("LSTM", operands, attributes, fed=[0], open_shapes=True)
    network = ferrule.load(model, backends=backends)
    for steps in (7, 1, 30):
        x = uniform(np.random.default_rng(steps), steps, 2, 24)
        onnx_oracle.assert_close(network.run([x]), onnx_oracle.run(model, [x]))
    y, hidden, _ = network.run([x[:0]]).values()
    assert y.shape == (0, 2, 2, 5)
    np.testing.assert_array_equal(hidden, operands[-1])


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_lstm_is_within_two_per_cent(backends, per_channel, tmp_path):
    attributes = {"hidden_size": 16, "direction": "bidirectional"}
    model, feeds = build("LSTM", wide_operands("LSTM", 5, 3, 16), attributes)
    path = tmp_path / "quantised.onnx"
    typed = onnx.shape_inference.infer_shapes(onnx.load_from_string(model))
    quantize_dynamic(typed, path, per_channel=per_channel, reduce_range=True)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["DynamicQuantizeLSTM"]
    onnx_oracle.assert_agrees(path, feeds, backends, tolerance=0.02)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"activations": ["Sigmoid", "Swish", "Tanh"] * 2}, "the activation 'Swish' is not impl"),
        ({"activations": ["Sigmoid", "Tanh", "Tanh"]}, "'activations' is too short"),
        ({"direction": "sideways"}, "'sideways' is not implemented"),
        ({"direction": "forward"}, "R is 2x20x5, but there are 1 directions"),
        ({"hidden_size": 6}, "R is 2x20x5, .* 'hidden_size' is 6"),
        ({"clip": -1.0}, "limits may not hold -1"),
    ],
)
def test_bad_attributes_are_named(attributes, message):
    attributes = {"hidden_size": 5, "direction": "bidirectional", **attributes}
    model, _ = build("LSTM", wide_operands("LSTM", 2, 1, 5), attributes)
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(model)
