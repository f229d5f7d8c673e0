"""`ferrule.onnxruntime`, put through the same calls as ONNX Runtime's own session."""

import pickle
import queue

import numpy as np
import onnx
import onnxruntime as theirs
import pytest

import decoders
import ferrule
from corpus import ONNX_MODELS, inputs, model_path, relative_error
from ferrule import onnxruntime as ours
from generation import Passed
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


def test_memory_is_bound_by_its_address():
    def application(ort):
        session, x, y = ort.InferenceSession(annotated()), A.copy(), np.zeros_like(A)
        binding = ort.IOBinding(session)
        binding.bind_input("left", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_input("right", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, y.ctypes.data)
        total = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, np.float32)
        binding.bind_output("sum", "cpu", 0, np.float32, x.shape, total.data_ptr())
        seen = []
        for _ in range(2):
            y += B
            binding.synchronize_inputs()
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            seen += [total.numpy().copy(), binding.get_outputs()[0].data_ptr() - total.data_ptr()]
        binding.clear_binding_outputs()
        return seen, len(binding.get_outputs())

    assert_alike(application)


@pytest.mark.parametrize("dtype", "?bBhHiIlLefd")
def test_a_value_describes_and_updates_itself(dtype):
    questions = """shape data_type element_type tensor_size_in_bytes has_value is_tensor
        is_sparse_tensor is_tensor_sequence numpy"""

    def application(ort):
        mine = np.zeros((2, 3), dtype)
        value = ort.OrtValue.ortvalue_from_numpy(mine)
        value.update_inplace(np.arange(6).reshape(3, 2).T.astype(dtype))
        made = ort.OrtValue.ortvalue_from_shape_and_type([4, 0], value.element_type())
        answers = [getattr(value, name)() for name in questions.split()]
        return answers, mine, value.data_ptr() == mine.ctypes.data, made.shape(), made.data_type()

    assert_alike(application)


def test_values_share_bits_and_memory():
    def application(ort):
        mine = A.copy()
        bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(mine, onnx.TensorProto.INT32)
        shared = ort.OrtValue.from_dlpack(mine)
        mine += 1
        return bits.numpy().copy(), shared.numpy().copy(), shared.__dlpack_device__()

    assert_alike(application)
    assert np.shares_memory(np.from_dlpack(ours.OrtValue.ortvalue_from_numpy(A)), A)


def test_a_free_dimension_is_overridden():
    def application(ort):
        settings = ort.SessionOptions()
        settings.add_free_dimension_override_by_name("batch", 2)
        settings.add_free_dimension_override_by_name("absent", 7)
        session = ort.InferenceSession(annotated(), settings)
        with pytest.raises(Exception, match="left") as caught:
            session.run(None, {"left": A[:1], "right": B})
        shapes = [port.shape for port in session.get_inputs() + session.get_outputs()]
        return shapes, session.run(None, FEEDS), caught.typename

    assert_alike(application)


def parsed(graph, ir_version=8):
    header = f'<ir_version: {ir_version}, opset_import: ["": 17]>'
    return onnx.parser.parse_model(header + graph).SerializeToString()


@pytest.mark.parametrize("scale", [np.float32([3]), np.float32([[3]]), [3.0]])
def test_a_scalar_takes_one_value_of_any_rank(scale):
    model = parsed("g(float[2, 3] x, float s) => (float[2, 3] y) { y = Mul(x, s) }")
    assert_alike(lambda ort: ort.InferenceSession(model).run(None, {"x": A, "s": scale}))


WITH_DEFAULTS = """g(float[2] w, float[n] x, float b) => (float[n] y)
    <float[2] w = {1, 2}, float b = {3}, float c = {4}>
    { p = Mul(x, w) q = Mul(b, c) y = Add(p, q) }"""


@pytest.mark.parametrize("ir_version", [3, 8])
def test_overridable_initialisers_are_listed(ir_version):
    def application(ort):
        model = parsed(WITH_DEFAULTS.replace("float b)", "float b, float c)"), ir_version)
        listed = ort.InferenceSession(model).get_overridable_initializers()
        return [(each.name, each.type, each.shape) for each in listed]

    assert_alike(application)


def test_an_initialiser_holds_its_default_unless_it_is_fed():
    x, w, b = np.float32([5, 7]), np.float32([-1, 9]), np.array(10, np.float32)

    def application(ort):
        session = ort.InferenceSession(parsed(WITH_DEFAULTS))
        with pytest.raises(Exception, match="c"):
            session.run(None, {"x": x, "c": b})
        runs = [{}, {"w": w}, {"b": b}, {"b": b, "w": w}, {"w": -w}, {}]
        return [session.run(None, {"x": x} | fed) for fed in runs]

    assert_alike(application)


def test_an_initialiser_is_not_fed_to_a_file_that_has_changed(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(parsed(WITH_DEFAULTS))
    session, x = ours.InferenceSession(path), np.float32([5, 7])
    np.testing.assert_equal(session.run(None, {"x": x, "w": x}), [x * x + 12])
    path.write_bytes(annotated())
    with pytest.raises(ferrule.Error, match="has changed"):
        session.run(None, {"x": x, "b": 1.0})


def test_an_option_makes_initialisers_inputs():
    network = ferrule.load(parsed(WITH_DEFAULTS), options={"feed": "b,w"})
    assert [port.name for port in network.inputs] == ["w", "x", "b"]
    for name in ("c", "absent"):
        with pytest.raises(ferrule.Error, match=f"'{name}' is no initialiser that is listed"):
            ferrule.load(parsed(WITH_DEFAULTS), options={"feed": name})


def test_a_feed_of_none_is_left_out():
    assert_alike(lambda ort: ort.InferenceSession(annotated()).run(None, FEEDS | {"mask": None}))


def test_one_value_is_a_states_input_and_output():
    model = parsed("g(float[2, 2] x) => (float[2, 2] y) { a = Neg(x) y = MatMul(a, a) }")

    def application(ort):
        session = ort.InferenceSession(model)
        state = ort.OrtValue.ortvalue_from_numpy(np.float32([[1, 2], [3, 4]]))
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", state)
        with pytest.raises(Exception, match="output"):
            session.run_with_iobinding(binding)
        binding.bind_ortvalue_output("y", state)
        before = binding.get_outputs()[0].numpy().copy()
        for _ in range(2):
            session.run_with_iobinding(binding)
        return before, state.numpy().copy(), session.end_profiling()

    assert_alike(application)


def test_a_run_in_the_background():
    def application(ort):
        settings, ended = ort.SessionOptions(), queue.Queue()
        settings.intra_op_num_threads = 2
        session = ort.InferenceSession(annotated(), settings)
        seen = []
        for feeds in (FEEDS, {"left": A, "right": B.astype(float)}):
            session.run_async(["sum"], feeds, lambda *given: ended.put(given), "mine")
            results, user_data, message = ended.get(timeout=60)
            seen.append((results, user_data, bool(message)))
        return seen

    assert_alike(application)


def test_failures_have_the_same_classes(tmp_path):
    def application(ort):
        names = []
        for source in (tmp_path / "absent.onnx", b"\xff" * 64):
            with pytest.raises(Exception, match=r"\w") as caught:
                ort.InferenceSession(source)
            names.append(caught.typename)
        return names

    assert_alike(application)


def test_every_setting_of_the_peer_is_an_attribute_and_no_other_is():
    for name in ("SessionOptions", "RunOptions"):
        peer, mine = getattr(theirs, name)(), getattr(ours, name)()
        for attribute in dir(peer):
            if attribute[0] != "_" and not callable(value := getattr(peer, attribute)):
                setattr(mine, attribute, value)
        with pytest.raises(AttributeError):
            mine.intra_op_threads = 1


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("add_session_config_entry", ["session.set_denormal_as_zero", "1"]),
        ("add_session_config_entry", ["session.load_model_format", "ORT"]),
        ("add_session_config_entry", ["session.of_a_later_release", "1"]),
        ("add_free_dimension_override_by_denotation", ["DATA_BATCH", 1]),
        ("add_initializer", ["weights", ours.OrtValue.ortvalue_from_numpy(A)]),
        ("add_external_initializers", [["weights"], [ours.OrtValue.ortvalue_from_numpy(A)]]),
        ("register_custom_ops_library", ["libmine.so"]),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(method, arguments):
    with pytest.raises(ferrule.Error) as caught:
        getattr(ours.SessionOptions(), method)(*arguments)
    assert caught.value.code == "unsupported"


def test_an_entry_keeps_the_inputs_of_products_in_float():
    def logits(ort, accuracy_level, entry):
        settings = ort.SessionOptions()
        settings.add_session_config_entry("mlas.qnbit.force_fp32", entry)
        model = decoders.make(decoders.Config(accuracy_level=accuracy_level)).SerializeToString()
        return Passed(ort.InferenceSession(model, settings), depth=32).step([5, 9, 200])

    exact = logits(theirs, 0, "0")
    assert relative_error(logits(ours, 4, "1"), exact) < 1e-4
    assert relative_error(logits(ours, 4, "0"), exact) > 1e-3


def test_a_seed_repeats_the_noise(monkeypatch):
    monkeypatch.setattr(ours, "_seeding", {})
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        noise(float[2, 3] x) => (float[2, 3] y) { y = RandomNormalLike(x) }""")

    def noise(seed):
        ours.set_seed(seed)
        return ours.InferenceSession(model.SerializeToString()).run(None, {"x": A})[0].tolist()

    assert noise(1) == noise(1) != noise(2)


def test_wrong_values_and_bindings():
    binding, value = ours.IOBinding(), ours.OrtValue.ortvalue_from_numpy(A.copy())
    for call, pattern in [
        (lambda: binding.bind_input("left", "cpu", 0, np.float32, [2], 0), "null"),
        (lambda: binding.bind_input("left", "cuda", 0, np.float32, [2], 64), "not 'cuda'"),
        (lambda: binding.bind_input("left", "cpu", 0, np.float32, [-1], 64), "no array"),
        (lambda: binding.bind_input("left", "cpu", 0, 8, [2], 64), "no tensors of the type 8"),
        (lambda: binding.bind_output("sum", buffer_ptr=64), "needs an element_type"),
        (lambda: value.update_inplace(A[:1]), "holds 6 float32, not 3 float32"),
        (lambda: value.ortvalue_from_numpy_with_onnx_type(A, 10), "cannot hold"),
    ]:
        with pytest.raises(ferrule.Error, match=pattern):
            call()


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
