"""The binding itself: arrays, errors, threads and lifetimes, on models too small to get wrong."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
from corpus import model_path
from onnx_samples import TYPES, A, B, model, tensor, two_by_two
from tflite_samples import add_to, handle, model_with_variable


def identity(shape, dtype=np.float32):
    node = helper.make_node("Identity", ["x"], ["y"])
    return ferrule.load(model([node], [tensor("x", shape, dtype)], [tensor("y", shape, dtype)]))


def counting():
    """Counts up to its input, one step of a loop at a time."""
    body = helper.make_graph(
        [
            helper.make_node("Identity", ["going"], ["still_going"]),
            helper.make_node("Add", ["count", "one"], ["next"]),
        ],
        "body",
        [tensor("step", [], np.int64), tensor("going", [], bool), tensor("count", [], np.int64)],
        [tensor("still_going", [], bool), tensor("next", [], np.int64)],
    )
    loop = helper.make_node("Loop", ["limit", "", "zero"], ["total"], body=body)
    ports = [tensor("limit", [], np.int64)], [tensor("total", [], np.int64)]
    return model([loop], *ports, zero=np.int64(0), one=np.int64(1))


def fails(code, pattern):
    return pytest.raises(ferrule.Error, match=pattern, check=lambda error: error.code == code)


def assert_right(outputs, left=A, right=B):
    assert list(outputs) == ["sum", "difference"]
    assert_array_equal(outputs["sum"], left + right, strict=True)
    assert_array_equal(outputs["difference"], left - right, strict=True)


@pytest.fixture
def net():
    return ferrule.load(two_by_two())


# ---- Loading


def test_a_model_comes_from_a_path_or_from_any_kind_of_bytes(tmp_path):
    data = two_by_two()
    path = tmp_path / "mödel"
    path.write_bytes(data)
    for source in (path, str(path), data, bytearray(data), memoryview(data)):
        assert_right(ferrule.load(source).run([A, B]))


def test_a_runner_outlives_its_network_and_the_callers_bytes():
    node = helper.make_node("Add", ["x", "weights"], ["y"])
    data = bytearray(model([node], [tensor("x", [2, 3])], [tensor("y", [2, 3])], weights=B))
    runner = ferrule.load(data, backends=["ref"]).runner()
    data[:] = bytes(len(data))
    gc.collect()
    assert_array_equal(runner.run([A])["y"], A + B)


def test_a_network_is_freed_without_the_cycle_collector():
    net = ferrule.load(two_by_two())
    net.run([A, B])
    reference = weakref.ref(net)
    del net
    assert reference() is None


def test_ports_are_named_tuples_with_none_for_open_dimensions():
    net = ferrule.load(two_by_two(["rows", 3]))
    assert net.inputs == [(name, np.float32, (None, 3), 0, 0) for name in ("left", "right")]
    assert [port.name for port in net.outputs] == ["sum", "difference"]


def test_quantised_ports_have_their_scale(corpus):
    net = ferrule.load(model_path(corpus, "kws_dscnn_i8.tflite"))
    assert net.inputs[0][1:] == (np.int8, (None, 49, 10, 1), pytest.approx(0.584703), 83)
    assert net.outputs[0][3:] == (1 / 256, -128)


def test_options_take_pythons_values(tmp_path):
    options = {"optimise": False, "plan_cache": np.int8(2), "plugins": [tmp_path]}
    options["shape.left"] = (5, 3)
    net = ferrule.load(two_by_two(["rows", 3]), ("ref",), 1, options)
    assert net.inputs[0].shape == (5, 3)
    assert list(net.backends) == ["ref"]


@pytest.mark.parametrize("shape", [(None, 3), (), np.array([4, 3])], ids=str)
def test_a_shape_is_given_as_it_is_told(shape):
    options = {"shape.x": shape, "optimise": np.True_}
    relu = model([helper.make_node("Relu", ["x"], ["y"])], [tensor("x", None)], [tensor("y", None)])
    assert ferrule.load(relu, options=options).inputs[0].shape == tuple(shape)


def test_a_path_to_write_with_a_nul_is_refused(net):
    for call in net.save, lambda path: ferrule.export_tosa(two_by_two(), path):
        with fails("io", "NUL"):
            call("a\0b")


def test_a_network_is_only_made_by_load():
    with pytest.raises(TypeError, match=r"ferrule\.load"):
        ferrule.Network("model.onnx")


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"options": {"roundng": "fixed"}}, "rounding"),
        ({"options": {"rounding": None}}, "rounding.*None"),
        ({"options": {"rounding": "fixed\0x"}}, "NUL"),
        ({"backends": ["reff"]}, "mean .ref"),
        ({"backends": []}, "backend"),
        ({"threads": -1}, "threads"),
    ],
)
def test_a_wrong_option_is_refused(arguments, pattern):
    with fails("option", pattern):
        ferrule.load(two_by_two(), **arguments)


def test_each_failure_to_load_has_its_code(tmp_path):
    with fails("io", "absent.onnx"):
        ferrule.load(tmp_path / "absent.onnx")
    with fails("io", "NUL"):
        ferrule.load("a\0b")
    for damaged in (b"", two_by_two()[:-20]):
        with fails("model", "."):
            ferrule.load(damaged)
    node = helper.make_node("Unheard", ["x"], ["y"])
    with fails("unsupported", "Unheard"):
        ferrule.load(model([node], [tensor("x", [1])], [tensor("y", [1])]))


def test_what_the_library_works_around_is_logged(build_dir, caplog):
    options = {"plugins": build_dir / "tests" / "plugins" / "npu.so", "npu.fail": "open"}
    assert_right(ferrule.load(two_by_two(), ["npu", "ref"], options=options).run([A, B]))
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("ferrule", "WARNING")
    assert "planted fault" in record.getMessage()


def test_an_error_survives_pickling():
    error = pickle.loads(pickle.dumps(ferrule.Error("no", "input")))
    assert (type(error), str(error), error.code) == (ferrule.Error, "no", "input")


# ---- Arrays


def test_inputs_come_in_order_or_by_name(net):
    by_name = {"right": B, "left": A}
    for values in ([A, B], (A, B), by_name, types.MappingProxyType(by_name)):
        assert_right(net.run(values))


def test_a_bare_array_is_one_input_and_not_a_list_of_rows():
    assert_array_equal(identity([2, 3]).run(A)["y"], A)
    with fails("input", "2 inputs.*given 1"):
        ferrule.load(two_by_two([3])).run(A)


@pytest.mark.parametrize(
    ("values", "pattern"),
    [
        ([A], "2 inputs.*given 1"),
        ([A, B, A], "2 inputs.*given 3"),
        ({"left": A}, "'right'"),
        ({"left": A, "rigt": B}, "did you mean 'right'"),
        ({"left": A, "right": B, 3: A}, "no input 3"),
        ([A, B.astype(np.float64)], "right.*float64"),
        ([A, B.astype(np.complex64)], "right.*complex64"),
        ([A, B.astype(object)], "right.*object"),
        ([A, np.zeros((2, 3), "M8[s]")], "right.*datetime"),
        ([A, "text"], "right"),
        ([A, None], "right"),
        ([A, [[1, 2, 3], [4]]], "right"),
        ([A.T, B], "left"),
        ([A.ravel(), B], "left"),
        ([A, np.zeros((1,) * 9, np.float32)], "right.*9 dimensions"),
    ],
)
def test_wrong_inputs_are_named_and_do_no_harm(net, values, pattern):
    assert_right(net.run([B, A]), B, A)
    with fails("input", pattern):
        net.run(values)
    assert_right(net.run([A, B]))


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


LAYOUTS = {
    "packed": lambda x: x,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "swapped": lambda x: x.byteswap().view(x.dtype.newbyteorder()),
    "swapped twice": lambda x: x.view(x.dtype.newbyteorder().newbyteorder()),
    "subclass": lambda x: x.view(np.recarray),
}


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_in_every_layout(dtype):
    net = identity([2, 3], dtype)
    expected = A.astype(dtype)
    assert net.inputs[0].dtype == net.outputs[0].dtype == expected.dtype
    for name, arrange in LAYOUTS.items():
        assert_array_equal(net.run([arrange(expected)])["y"], expected, name, strict=True)
    scalar = expected[1, 2]
    assert_array_equal(identity([], dtype).run([scalar])["y"], scalar, strict=True)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(arrays.array_shapes(min_dims=3, max_dims=3, min_side=0), min_size=1), st.data())
def test_changing_shapes_and_slices_on_one_runner(shapes, data):
    net = ferrule.load(two_by_two(["a", "b", "c"]), threads=1, options={"plan_cache": 2})
    for shape in shapes:
        whole = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        part = whole[tuple(data.draw(st.slices(size)) for size in shape)]
        ones = np.broadcast_to(np.float32(1), part.shape)
        assert_right(net.run([part, ones]), part, ones)


def test_any_nonzero_byte_is_true():
    node = helper.make_node("Not", ["x"], ["y"])
    net = ferrule.load(model([node], [tensor("x", [3], bool)], [tensor("y", [3], bool)]))
    assert net.run([np.uint8([0, 2, 255]).view(bool)])["y"].tobytes() == b"\1\0\0"


def test_pythons_numbers_take_the_inputs_type_if_they_fit():
    assert identity([]).run([0.5])["y"] == 0.5
    net = identity(["n"], np.int8)
    assert_array_equal(net.run([[1, -128]])["y"], np.int8([1, -128]), strict=True)
    assert net.run([[]])["y"].shape == (0,)
    for misfit in ([128], [1.5], [2**70]):
        with fails("input", "'x'"):
            net.run([misfit])
    with fails("input", "'x'.*overflow"):
        identity([]).run([1e40])


def test_outputs_are_fresh_and_inputs_are_neither_changed_nor_kept(net):
    left = A.copy()
    references = sys.getrefcount(left)
    first = net.run([left, B])
    with fails("input", "right"):
        net.run([left, B.T])
    net.run([B, B])
    assert_right(first)
    assert_array_equal(left, A)
    assert sys.getrefcount(left) == references
    assert all(array.flags.writeable and array.flags.owndata for array in first.values())
    output = weakref.ref(first["sum"])
    del first
    assert output() is None


def test_packed_arrays_are_not_copied(net):
    net.run([A, B])
    assert net.counters()["copied_bytes"] == 0


def test_outputs_whose_shapes_depend_on_values():
    nodes = [helper.make_node("NonZero", ["x"], ["places"]), helper.make_node("Neg", ["x"], ["y"])]
    ports = [tensor("places", [1, "n"], np.int64), tensor("y", [3])]
    net = ferrule.load(model(nodes, [tensor("x", [3])], ports))
    rows = np.float32([[0, 5, 0], [1, 2, 3], [0, 0, 0], [4, 0, 6]])
    for row, outputs in zip(rows, [net.run([row]) for row in rows], strict=True):
        assert_array_equal(outputs["places"], np.int64(np.nonzero(row)), strict=True)
        assert_array_equal(outputs["y"], -row)


# ---- Looking inside


def test_explain_and_counters_work_before_and_after_a_run(net):
    before = net.explain()
    assert net.counters()["stages"] == 1
    net.run([A, B])
    assert len(net.explain()["layers"]) == len(before["layers"]) == 2
    assert net.explain()["memory"]["arena_bytes"] == net.counters()["arena_bytes"]


def test_each_step_is_timed_under_the_models_names():
    net = ferrule.load(two_by_two(), backends=["ref"])
    first, second = net.time_steps([A, B])
    assert sorted(first.origins + second.origins) == ["adding", "subtracting"]
    assert first.backend == second.backend == "ref"
    assert 0 < first.start_ns + first.duration_ns <= second.start_ns
    assert_right(net.run([A, B]))


# ---- Threads, state and stopping


def test_many_threads_share_one_network():
    net = ferrule.load(two_by_two(["rows", 3]), threads=2, options={"plan_cache": 2})

    def work(seed):
        for step in range(50):
            left = np.full((1 + (seed + step) % 5, 3), seed, np.float32)
            assert_right(net.run([left, left + step]), left, left + step)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_state_belongs_to_the_runner_and_survives_release():
    running_total = model_with_variable()
    graph = running_total.main
    graph.output(add_to(graph, handle(graph), graph.input(np.float32, [3])))
    net = ferrule.load(running_total.build())

    def total(runner, step):
        return next(iter(runner.run([np.full(3, step, np.float32)]).values()))

    start = total(net, 0)
    assert_array_equal(total(net, 1), start + 1)
    runner = net.runner()
    assert_array_equal(total(runner, 2), start + 2)
    runner.release()
    assert_array_equal(total(runner, 0), start + 2)
    net.reset()
    assert_array_equal(total(net, 0), start)


def test_cancel_ends_the_next_run_only(net):
    runner = net.runner()
    runner.cancel()
    with fails("cancelled", "cancel"):
        runner.run([A, B])
    assert_right(runner.run([A, B]))


def test_other_threads_go_on_during_a_run_and_can_cancel_it_but_not_join_it():
    runner = ferrule.load(counting()).runner()
    codes = []

    def run_for_ever():
        while codes[-1:] != ["cancelled"]:
            try:
                runner.run([2**62])
            except ferrule.Error as error:
                codes.append(error.code)

    thread = threading.Thread(target=run_for_ever, daemon=True)
    thread.start()
    with fails("argument", "in use"):
        while thread.is_alive():
            thread.join(0.01)
            runner.counters()
    runner.cancel()
    thread.join()
    assert runner.run([3])["total"] == 3


def test_ctrl_c_stops_an_endless_loop(tmp_path):
    path = tmp_path / "counting.onnx"
    path.write_bytes(counting())
    script = """if True:
        import os, signal, sys, threading, ferrule
        signal.signal(signal.SIGINT, signal.default_int_handler)
        net = ferrule.load(sys.argv[1], ["ref"])
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            net.run([2**62])
        except KeyboardInterrupt:
            print(net.run([4])["total"])
    """
    assert subprocess.check_output([sys.executable, "-c", script, path], timeout=60) == b"4\n"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs():
    net = ferrule.load(two_by_two(["rows", 3]), threads=2)
    ones = np.ones((100_000, 3), np.float32)
    net.run([ones, ones])
    child = os.fork()
    if not child:
        status = 1
        try:
            signal.alarm(60)
            status = int((net.run([ones, ones])["sum"] != 2).any())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_calls_that_give_none_take_a_reference_to_it(net):
    """From Python 3.12 on, None is immortal and its count stands still."""
    runner = net.runner()
    for call in runner.cancel, runner.release, runner.reset:
        before = sys.getrefcount(None)
        for _ in range(1000):
            call()
        assert abs(sys.getrefcount(None) - before) < 100
    assert_right(runner.run([A, B]))
