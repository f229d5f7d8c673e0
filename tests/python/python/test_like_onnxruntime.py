"""`ferrule.onnxruntime`, put through the same calls as ONNX Runtime's own session."""

import pickle

import numpy as np
import onnx
import onnxruntime as theirs
import pytest

import ferrule
from corpus import ONNX_MODELS, inputs, model_path, relative_error
from ferrule import onnxruntime as ours
from onnx_samples import A, B, two_by_two
from tflite_samples import doubling

FEEDS = {"left": A, "right": B}
METADATA = """producer_name graph_name domain description graph_description version
    custom_metadata_map"""


def assert_alike(application):
    np.testing.assert_equal(application(ours), application(theirs))


def annotated():
    model = onnx.load_from_string(two_by_two(("batch", None)))
    model.ir_version, model.model_version, model.doc_string = 10, -7, "Adds and subtracts"
    model.producer_name, model.domain, model.graph.doc_string = "tests", "org.example", "Both"
    onnx.helper.set_model_props(model, {"characters": "a\nß\n字", "empty": ""})
    return model.SerializeToString()


def describe(session):
    ports = [(port.name, port.type, port.shape) for port in session.get_inputs()]
    ports += [(port.name, port.type, len(port.shape)) for port in session.get_outputs()]
    metadata = [getattr(session.get_modelmeta(), name) for name in METADATA.split()]
    return ports, metadata, session.get_providers()


@pytest.mark.parametrize("model", ONNX_MODELS)
def test_a_published_model_is_described_alike(corpus, model):
    path = model_path(corpus, model)
    assert_alike(lambda ort: describe(ort.InferenceSession(path, None, ["CPUExecutionProvider"])))


def test_a_published_model_runs_alike(corpus):
    def application(ort):
        settings = ort.SessionOptions()
        settings.inter_op_num_threads = settings.intra_op_num_threads = 1
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = ort.InferenceSession(str(model_path(corpus, "silero_vad_f32.onnx")), settings)
        names = [port.name for port in session.get_inputs()]
        feeds = dict(zip(names, inputs(corpus, "silero_vad_f32.onnx"), strict=True))
        return session.run(None, feeds)

    for actual, expected in zip(application(ours), application(theirs), strict=True):
        assert relative_error(actual, expected) < 1e-4


def test_names_metadata_and_chosen_outputs():
    def application(ort):
        session = ort.InferenceSession(annotated(), providers=[("CPUExecutionProvider", {})])
        seen = [describe(session), [port.shape for port in session.get_outputs()]]
        seen += [session.run(names, FEEDS) for names in (None, [], ["difference", "sum"], ["sum"])]
        return seen, session.run(None, {"left": [[1, 2]], "right": A[:1, ::2]}, ort.RunOptions())

    assert_alike(application)


def test_values_and_bindings():
    def application(ort):
        session, mine = ort.InferenceSession(annotated()), np.zeros_like(A)
        values = {name: ort.OrtValue.ortvalue_from_numpy(x) for name, x in FEEDS.items()}
        (y,) = session.run_with_ort_values(["sum"], values)
        binding = session.io_binding()
        binding.bind_cpu_input("left", A)
        binding.bind_ortvalue_input("right", values["right"])
        binding.bind_ortvalue_output("difference", ort.OrtValue.ortvalue_from_numpy(mine))
        binding.bind_output("sum")
        session.run_with_iobinding(binding)
        seen = [y.numpy(), y.shape(), y.data_type(), y.device_name()]
        return seen, mine, binding.copy_outputs_to_cpu(), binding.get_outputs()[1].numpy()

    assert_alike(application)


def test_mistakes():
    session = ours.InferenceSession(annotated())
    for names, feeds, pattern in [
        (None, {"left": A}, "no value was given for input 'right'"),
        (None, {"left": A, "right": B.astype(float)}, "must be float32 but is float64"),
        (["total"], FEEDS, "no output 'total'"),
    ]:
        with pytest.raises(ValueError, match=pattern):
            session.run(names, feeds)
    with pytest.raises(ferrule.Error, match="cancelled"):
        session.run(None, FEEDS, ours.RunOptions(terminate=True))
    with pytest.raises(ferrule.Error, match="not an ONNX model"):
        ours.InferenceSession(doubling())
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        ours.InferenceSession(annotated(), providers=["CUDAExecutionProvider"])


def test_a_session_pickles():
    session = pickle.loads(pickle.dumps(ours.InferenceSession(annotated(), backends=["ref"])))
    np.testing.assert_equal(session.run(["sum"], FEEDS), [A + B])
