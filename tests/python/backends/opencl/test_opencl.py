"""The opencl backend on the machine's default device, which `make test` makes sure is one."""

import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
import graphs
import opencl_caller
from checkout import DIGITS
from corpus import relative_error
from layer_oracles import convolve, floats
from onnx_builder import Builder, int64s

RANDOM = np.random.default_rng(0)
FILTER = floats(RANDOM, 12, 8, 3, 3)
IMAGE = floats(RANDOM, 1, 8, 6, 5)


def rectified_convolution(open_shapes=False):
    b = Builder(open_shapes=open_shapes)
    return b.bytes(b.node("Relu", b.node("Conv", b.input(IMAGE), FILTER, pads=[1] * 4)))


def expected_of(image):
    last = (0, 2, 3, 1)
    sums = convolve(image.transpose(last), FILTER.transpose(last), [1, 1], [1, 1], [1] * 4)
    return np.maximum(sums, 0).transpose(0, 3, 1, 2).astype(np.float32)


def assert_convolves(runner, image=IMAGE):
    (y,) = runner.run([image]).values()
    assert relative_error(y, expected_of(image)) < 1e-5


def load(model, **options):
    return ferrule.load(model, backends=["opencl"], options=options)


@pytest.fixture
def messages(caplog):
    """Gives what the backend has logged with some word since the last call."""
    caplog.set_level(logging.DEBUG, "ferrule")

    def take(word):
        found = [message for message in caplog.messages if word in message]
        caplog.clear()
        return found

    return take


def test_without_a_loader_the_rest_works_and_the_list_says_why(cli):
    absent = ["-O", "opencl.library=libAbsent.so"]
    assert re.search(r"opencl.*no OpenCL loader.*libAbsent", cli("backends", *absent).stdout, re.S)
    ran = cli("run", DIGITS, "-b", "opencl,cpu", *absent)
    assert "no OpenCL loader can be opened" in ran.stderr


def test_a_run_waits_once_whenever_it_needs_its_inputs_and_gives_its_outputs():
    b = Builder()
    first = b.node("Add", b.input(IMAGE), b.input(2 * IMAGE))
    second = b.node("Add", first, b.input(4 * IMAGE))
    net = load(
        b.bytes(first, second, b.node("Add", second, b.input(8 * IMAGE))),
        **{"opencl.megakernel": 0},
    )
    for y, factor in zip(net.run(b.feeds).values(), (3, 7, 15), strict=True):
        assert relative_error(y, factor * IMAGE) < 1e-6
    assert (net.counters()["opencl.launches"], net.counters()["opencl.waits"]) == (3, 1)


def test_layers_are_timed_by_the_device():
    net = load(rectified_convolution())
    assert_convolves(net)
    events = net.time_steps([IMAGE])
    timed = [event for event in events if event.nested]
    assert {event.op for event in timed} == {"transpose", "conv"}
    for inner in timed:
        end = inner.start_ns + inner.duration_ns
        assert inner.duration_ns > 0
        assert any(
            step.start_ns <= inner.start_ns and end <= step.start_ns + step.duration_ns
            for step in events
            if not step.nested
        )


def test_a_new_size_compiles_and_uploads_nothing(messages):
    net = load(rectified_convolution(open_shapes=True), **{"opencl.specialise": 1})
    assert_convolves(net)
    assert messages("compiled")
    packed = net.counters()["weights_packed"]
    for batch, height, width in (1, 9, 4), (3, 17, 33), (2, 2, 8):
        assert_convolves(net, floats(RANDOM, batch, 8, height, width))
    assert not messages("compiled")
    assert net.counters()["weights_packed"] == packed


def test_weights_on_the_device_are_counted_once_for_all_plans():
    net = load(rectified_convolution(open_shapes=True))
    for height in 6, 9:
        assert_convolves(net, floats(RANDOM, 1, 8, height, 5))
        assert net.counters()["weight_bytes"] == FILTER.nbytes


def test_an_input_in_memory_that_cannot_be_written(tmp_path):
    IMAGE.tofile(tmp_path / "image")
    image = np.memmap(tmp_path / "image", IMAGE.dtype, "r", shape=IMAGE.shape)
    assert_convolves(load(rectified_convolution()), image)


def test_threads_share_a_network():
    net = load(rectified_convolution())

    def work(seed):
        runner = net.runner()
        for image in floats(np.random.default_rng(seed), 10, *IMAGE.shape):
            assert_convolves(runner, image)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_one_thread_keeps_several_started_runs_going():
    net = load(rectified_convolution())
    runners = [net.runner() for _ in range(3)]
    for images in floats(RANDOM, 4, len(runners), *IMAGE.shape):
        for runner, image in zip(runners, images, strict=True):
            runner.start([image])
        for runner, image in zip(runners, images, strict=True):
            (y,) = runner.wait().values()
            assert relative_error(y, expected_of(image)) < 1e-5


@pytest.mark.parametrize("index", [4, -5, 1 << 32, -(1 << 62)])
def test_an_index_out_of_range_fails_that_run_alone(index):
    b = Builder()
    x, indices = b.input(FILTER[:3, :4]), b.input(int64s(0, 0))
    net = load(b.bytes(b.node("Gather", x, indices, axis=1)))
    with pytest.raises(ferrule.Error, match=f"Gather.*an index is {index} but axis 1 has size 4"):
        net.run([FILTER[:3, :4], int64s(1, index)])
    (y,) = net.run([FILTER[:3, :4], int64s(-4, 3)]).values()
    np.testing.assert_array_equal(y, FILTER[:3, [0, 3]])


@pytest.mark.parametrize("lent", ["context", "queue"])
def test_the_callers_buffers_are_used_where_they_lie(tmp_path, lent):
    (path := tmp_path / "model.onnx").write_bytes(rectified_convolution())
    device, expected = opencl_caller.Device(), expected_of(IMAGE)
    net = opencl_caller.Network(path, {lent: getattr(device, lent)}, {})
    whole = np.concatenate([np.ones(16), IMAGE.ravel(), np.ones(expected.size + 4)], dtype="f4")
    memory = device.upload(whole)
    net.bind_input(memory, IMAGE, 64)
    net.bind_output(memory, expected, 64 + IMAGE.nbytes)
    net.run()
    assert net.counter("copied_bytes") == net.counter("io_copied_bytes") == 0
    before, y, after = np.split(device.download(memory, whole), [16 + IMAGE.size, -4])
    assert relative_error(y, expected.ravel()) < 1e-5
    np.testing.assert_array_equal([*before, *after], [*whole[: before.size], 1, 1, 1, 1])

    with pytest.raises(graphs.Error, match=f"they start at 640, and the cl_mem has {whole.nbytes}"):
        net.bind_input(memory, whole, 640)
    with pytest.raises(graphs.Error, match="of another context"):
        net.bind_input(opencl_caller.Device().upload(IMAGE), IMAGE)
    net.close()


def test_a_queue_that_is_out_of_order_is_refused(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(rectified_convolution())
    with pytest.raises(graphs.Error, match="must run its commands in order"):
        opencl_caller.Network(path, {"queue": opencl_caller.Device(1).queue}, {})


def test_a_cached_program_is_loaded_and_a_damaged_one_rebuilt(tmp_path, messages):
    for verb in "compiled", "loaded", "compiled", "loaded":
        assert_convolves(load(rectified_convolution(), cache_dir=tmp_path))
        assert [message.split()[1] for message in messages("kernels in")] == [verb]
        (program,) = tmp_path.glob("*.program")
        if verb == "loaded":
            os.truncate(program, program.stat().st_size // 2)


@pytest.mark.full
def test_tuning_shows_progress_and_is_kept(tmp_path, messages):
    options = {"cache_dir": tmp_path, "opencl.tuning": "quick"}
    assert_convolves(load(rectified_convolution(), **options))
    assert len(messages("tuned the conv that gives 1x6x5x12")) == 1
    assert_convolves(load(rectified_convolution(), **options))
    assert not messages("tuned")
