"""What the passes make of real models."""

import numpy as np
import onnx
import pytest

import ferrule
from corpus import MODELS, inputs, model_path
from onnx_oracle import assert_close
from plans import OPTIMISED, UNOPTIMISED, Plan

FEED_FORWARD = [model for model in MODELS if not model.startswith(("silero", "lstm"))]
SHUFFLENET, FASTESTDET = "shufflenet_v2_qop_u8.onnx", "fastestdet_f32.onnx"
MOVEMENT = {"reshape", "bitcast", "transpose", "slice", "concat", "copy"}


def plan_of(corpus, model, way=OPTIMISED):
    net = ferrule.load(model_path(corpus, model), **way)
    if any(None in port.shape for port in net.inputs):
        net.run(inputs(corpus, model, size=(32, 32)))
    return net, Plan(net)


@pytest.mark.parametrize("model", [model for model in FEED_FORWARD if model.endswith(".onnx")])
def test_only_inputs_and_outputs_are_transposed(corpus, model):
    _, plan = plan_of(corpus, model)
    written = {tensor for layer in plan.layers for tensor in layer["outputs"]}
    read = {tensor for layer in plan.layers for tensor in layer["inputs"]}
    transposes = [layer for layer in plan.layers if layer["op"] == "transpose"]
    inner = [t for t in transposes if t["inputs"][0] in written and t["outputs"][0] in read]
    # ShuffleNet's input is quantised first.
    assert len(inner) == (model == SHUFFLENET)
    assert len(transposes) <= 2


@pytest.mark.parametrize("model", FEED_FORWARD)
def test_every_layer_that_works_is_an_origin(corpus, model):
    def origins(plan, skipped):
        layers = [layer for layer in plan.layers if layer["op"] not in skipped]
        return {origin["index"] for layer in layers for origin in layer["origins"]}

    before, after = (plan_of(corpus, model, way)[1] for way in (UNOPTIMISED, OPTIMISED))
    # Where ShuffleNet quantises again to the same scale, nothing is left to do.
    idle = MOVEMENT | ({"dequantise"} if model == SHUFFLENET else set())
    # DeepLab resizes one tensor to its own size.
    unresized = {69} if model.startswith("deeplab") else set()
    assert origins(before, idle) - unresized <= origins(after, ())


@pytest.mark.parametrize("model", [SHUFFLENET, FASTESTDET])
def test_channel_shuffles_leave_no_gather(corpus, model):
    assert "gather" not in plan_of(corpus, model)[1].ops


def test_shufflenet_has_no_floats_between_its_convolutions(corpus):
    ops = plan_of(corpus, SHUFFLENET)[1].ops
    assert (ops[0], ops[-1]) == ("quantise", "dequantise")
    assert not {"quantise", "dequantise"} & set(ops[1:-1])


@pytest.mark.full
def test_shufflenet_keeps_the_bits_of_its_last_convolution(corpus):
    model = onnx.load(model_path(corpus, SHUFFLENET))
    last = [node for node in model.graph.node if node.op_type == "QLinearConv"][-1].output[0]
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(last))
    actual, expected = (
        ferrule.load(model.SerializeToString(), **way).run(inputs(corpus, SHUFFLENET))[last]
        for way in (OPTIMISED, UNOPTIMISED)
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.full
@pytest.mark.parametrize("model", [model for model in FEED_FORWARD if model != SHUFFLENET])
def test_results_are_unchanged(corpus, model):
    actual, expected = (
        ferrule.load(model_path(corpus, model), **way).run(inputs(corpus, model))
        for way in (OPTIMISED, UNOPTIMISED)
    )
    assert_close(actual, expected)
