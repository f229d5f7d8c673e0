"""The caller's own memory for outputs, DLPack, planning ahead, and pickles."""

import mmap
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ferrule
from onnx_builder import Builder
from onnx_samples import TYPES, A, B, two_by_two


class Foreign:
    """Another library's tensor, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class OnAnotherDevice:
    def __dlpack__(self, **arguments):
        raise BufferError("it lies on a GPU")


@pytest.fixture
def net():
    return ferrule.load(two_by_two((None, 3)))


def one_node(operator, x):
    builder = Builder(open_shapes=True)
    return ferrule.load(builder.bytes(builder.node(operator, builder.input(x))))


def read_only(array):
    array.flags.writeable = False
    return array


def test_outputs_go_straight_into_the_callers_arrays(net):
    frames = np.zeros((2, 2, 2, 3), np.float32)
    for turn in range(4):
        total, difference = frames[turn % 2]
        outputs = net.run([A + turn, B], out=[total, difference])
        assert outputs["sum"] is total
        assert_array_equal(frames[turn % 2], [A + turn + B, A + turn - B])
        assert net.counters()["io_copied_bytes"] == 0
    before = frames.copy()
    net.run([B, B])
    assert_array_equal(frames, before)


def test_outputs_that_are_left_out_are_fresh(net):
    mine = np.empty_like(A)
    assert_array_equal(net.run([A, B], out={"difference": mine})["sum"], A + B)
    assert_array_equal(mine, A - B)
    assert_array_equal(net.run([A, B], out=[mine, None])["difference"], A - B)
    assert_array_equal(mine, A + B)


@pytest.mark.parametrize("dtype", TYPES)
def test_an_output_of_every_type_at_an_odd_address(dtype):
    x = A.astype(dtype)
    memory = np.full(x.nbytes + 2, 0xEE, np.uint8)
    one_node("Transpose", x).run(x, out=memory[1:-1].view(dtype).reshape(3, 2))
    assert memory.tobytes() == b"\xee" + x.T.tobytes() + b"\xee"


def test_an_output_in_shared_memory(net):
    with mmap.mmap(-1, A.nbytes) as shared, memoryview(shared).cast("f", A.shape) as view:
        net.run([A, B], out={"sum": view})
        assert shared[:] == (A + B).tobytes()


@pytest.mark.parametrize(
    ("out", "pattern"),
    [
        ({"sum": np.zeros((3, 2), np.float32)}, r"'sum' must have the shape \(2, 3\)"),
        ({"sum": np.zeros(5, np.float32)}, r"must have the shape \(2, 3\)"),
        ({"sum": np.zeros((2, 3))}, "must be float32 but is float64"),
        ({"sum": np.zeros((2, 3), ">f4")}, "must be float32 but is >f4"),
        ({"sum": np.zeros((2, 3), object)}, "must be float32 but is object"),
        ({"sum": np.zeros((2, 6), np.float32)[:, ::2]}, "packed in C order"),
        ({"sum": np.zeros((2, 3), np.float32, "F")}, "packed in C order"),
        ({"sum": read_only(np.zeros((2, 3), np.float32))}, "must be writable"),
        ({"sum": A.tolist()}, "does not share its memory"),
        ({"sum": OnAnotherDevice()}, "it lies on a GPU"),
        ({"sun": np.zeros((2, 3), np.float32)}, "did you mean 'sum'"),
        ([None], "has 2 outputs, but `out` has 1"),
        ([A, None], "overlaps"),
        ([np.zeros((2, 3), np.float32)] * 2, "overlaps"),
    ],
)
def test_a_wrong_array_for_an_output_is_refused_and_does_no_harm(net, out, pattern):
    with pytest.raises(ferrule.Error, match=pattern):
        net.run([A, B], out=out)
    assert_array_equal(net.run([A, B])["sum"], [[9, 8, 7], [6, 5, 13]])


def test_an_output_whose_shape_depends_on_values_must_turn_out_to_fit():
    x, out = np.float32([0, 3, 0, 4]), np.zeros((1, 2), np.int64)
    net = one_node("NonZero", x)
    assert list(net.prepare([x.shape]).values()) == [None]
    net.run(x, out=out)
    with pytest.raises(ferrule.Error, match=r"must have the shape \(1, 4\)"):
        net.run(x + 1, out=out)
    assert_array_equal(out, [[1, 3]])


def test_dlpack_goes_in_and_out(net):
    total = np.empty_like(A)
    outputs = net.run([Foreign(A), Foreign(B[::-1])], out=[Foreign(total), None])
    assert_array_equal(total, A + B[::-1])
    assert np.shares_memory(np.from_dlpack(outputs["difference"]), outputs["difference"])
    with pytest.raises(ferrule.Error, match=r"input 'left' .* it lies on a GPU"):
        net.run([OnAnotherDevice(), B])


def test_prepare_gives_the_outputs_shapes_and_saves_the_run_its_plan(net):
    assert net.prepare({"left": (2, 3), "right": [2, 3]}) == {"sum": (2, 3), "difference": (2, 3)}
    assert net.counters()["plans_built"] == 1
    assert_array_equal(net.run([A, B])["sum"], A + B)
    assert net.counters()["plans_built"] == 1
    assert net.prepare([(7, 3), (1, 3)])["sum"] == (7, 3)
    assert_array_equal(net.run([A, B])["sum"], A + B)


@pytest.mark.parametrize("shape", [(2, 4), (-1, 3), (2**70, 3), (2**60, 3), (1,) * 9, (2.0, 3), 6])
def test_prepare_refuses_a_wrong_shape(net, shape):
    with pytest.raises(ferrule.Error) as raised:
        net.prepare([shape, (2, 3)])
    assert raised.value.code in ("input", "limit")
    assert_array_equal(net.run([A, B])["sum"], A + B)


def test_a_pickle_runs_in_another_process_without_the_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(two_by_two())
    net = ferrule.load(path, ["ref"])
    net.run([A, B])
    path.unlink()
    parcel = pickle.dumps((net, [A, B]))
    script = "import pickle, sys; net, x = pickle.load(sys.stdin.buffer)\n"
    script += "print(*net.backends, net.run(x)['sum'].sum())"
    assert subprocess.check_output([sys.executable, "-c", script], input=parcel) == b"ref 48.0\n"
    assert pickle.loads(parcel)[0].format == "onnx"


def test_a_pickle_holds_weights_from_beside_the_model(tmp_path, monkeypatch):
    builder = Builder()
    model = builder.model(builder.node("Add", builder.input(A), B))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    net = ferrule.load("m.onnx")
    for file in tmp_path.iterdir():
        file.unlink()
    again = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(net))))
    assert_array_equal(*again.run(A).values(), A + B)
