"""ONNX Runtime, set up so that its answers can be trusted, and the comparison with it."""

import onnx
import onnxruntime

import ferrule
from corpus import assert_within


def _source(model):
    if isinstance(model, onnx.ModelProto):
        return model.SerializeToString()
    return model if isinstance(model, bytes) else str(model)


def session(model, quantised=False):
    """For a path, bytes or a ModelProto.

    A float model runs as written. A quantised one needs the setting that stops the int8 kernels
    from saturating, and that is applied by the graph optimiser.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if quantised:
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(_source(model), options, ["CPUExecutionProvider"])


def run(model, inputs, quantised=False):
    """The outputs by name, in the model's order, for a list or a dict of inputs."""
    oracle = session(model, quantised)
    if not isinstance(inputs, dict):
        inputs = dict(zip((item.name for item in oracle.get_inputs()), inputs, strict=True))
    names = [item.name for item in oracle.get_outputs()]
    return dict(zip(names, oracle.run(None, inputs), strict=True))


def assert_close(actual, expected, tolerance=1e-4, steps=0):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert_within(actual[name], wanted, tolerance, steps, name)


def assert_agrees(model, inputs, backends, quantised=False, **closeness):
    """Runs the model in both, and gives Ferrule's network."""
    net = ferrule.load(_source(model), backends=backends)
    assert_close(net.run(inputs), run(model, inputs, quantised), **closeness)
    return net
