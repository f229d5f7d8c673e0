"""How soon long work stops. Time here is the processor's, so a busy machine changes nothing."""

import contextlib
import os
import signal
import threading
import time

import numpy as np
import pytest

import ferrule
import ferrule.onnxruntime as ort
from corpus import relative_error
from onnx_builder import Builder, int64s
from tflite_samples import add_to, handle, model_with_variable

LIMIT = 0.020  # seconds, for each thread that works
RANDOM = np.random.default_rng(0)


def values(*shape, dtype=np.float32):
    return np.resize(RANDOM.uniform(-1, 1, 1009).astype(dtype), shape)


@contextlib.contextmanager
def stopped(stop, after, moments):
    """Another thread calls `stop` after so much work, and adds the time to `moments`."""
    start, ended = time.process_time(), threading.Event()

    def watch():
        while time.process_time() < start + after:
            if ended.wait(0.001):
                return
        moments.append(time.process_time())
        stop()

    thread = threading.Thread(target=watch)
    try:
        thread.start()
        yield
    finally:
        ended.set()
        thread.join()


def delay(work, stop, after, raises):
    moments = []
    with pytest.raises(raises) as caught, stopped(stop, after, moments):
        while True:
            work()
    assert raises is KeyboardInterrupt or caught.value.code == "cancelled"
    return time.process_time() - moments[0]


def assert_stops_soon(work, stop, threads=1, raises=ferrule.Error):
    """Twice, at different depths. A driver's compiler or a collection may spoil an attempt."""
    for after in 0.01, 0.04:
        delays = []
        while len(delays) < 6 and min(delays, default=np.inf) > LIMIT * threads:
            delays.append(delay(work, stop, after, raises))
        assert min(delays) <= LIMIT * threads, delays


def product(b):
    return b.node("MatMul", b.input(values(2048, 2048)), b.input(values(2048, 2048)))


def products(b):
    x, weights = b.input(values(2048, 1024)), b.constant(values(1024, 1024) / 32)
    for _ in range(40):
        x = b.node("Relu", b.node("MatMul", x, weights))
    return x


def integer_product(b):
    a, c = (b.input(np.ones((2048, 4096), np.int8)) for _ in range(2))
    return b.node("MatMulInteger", a, b.node("Transpose", c))


def convolution(b):
    return b.node("Conv", b.input(values(1, 1024, 40, 40)), values(1024, 1024, 3, 3))


def wide_convolution(b):
    return b.node("Conv", b.input(values(1, 256, 128, 128)), values(256, 256, 5, 5))


def separable(b):
    x = b.input(values(1, 32, 512, 512))
    x = b.node("Relu", b.node("Conv", x, values(512, 32, 1, 1)))
    x = b.node("Relu", b.node("Conv", x, values(512, 1, 7, 7), group=512))
    return b.node("Conv", x, values(32, 512, 1, 1))


def attention(b):
    return b.node("Attention", *(b.input(values(1, 1, 8192, 64)) for _ in range(3)))


def recurrence(b):
    weights = values(1, 2048, 8), values(1, 2048, 512) / 16
    return b.node("LSTM", b.input(values(4000, 1, 8)), *weights, hidden_size=512)


def pooling(b):
    return b.node("MaxPool", b.input(values(1, 16, 512, 512)), kernel_shape=[31, 31])


def doubles(b):
    return b.node("Softmax", b.node("Sin", b.input(values(2048, 4096, dtype=np.float64))))


def ranking(b):
    return b.node("TopK", b.input(values(2048, 2048)), int64s(512), outputs=2)


def one_long_ranking(b):
    return b.node("TopK", b.input(values(1 << 22)), int64s(1 << 21), outputs=2)


def one_long_sum(b):
    return b.node("CumSum", b.input(values(1 << 24)), np.int64(0))


def long_filter(b):
    return b.node("Conv", b.input(values(1, 16, 1 << 17)), values(16, 1, 4097), group=16)


def long_transform(b):
    return b.node("DFT", b.input(values(1, 2_000_003, 2)))


def cubic_resize(b):
    x = b.input(values(1, 3, 1024, 1024))
    return b.node("Resize", x, None, np.float32([1, 1, 2, 2]), mode="cubic")


LAYERS = [
    *(product, products, integer_product, convolution, wide_convolution, separable, attention),
    *(recurrence, pooling, doubles, ranking, one_long_ranking, one_long_sum, cubic_resize),
]


def cases():
    for layer in LAYERS:
        yield from ((layer, "cpu", 1), (layer, "cpu", 4), (layer, "ref", 1))
    yield long_filter, "cpu", 1
    yield pytest.param(long_transform, "cpu", 1, marks=pytest.mark.full)
    yield product, "tosa,ref", 1
    yield integer_product, "tosa,ref", 1
    yield product, "opencl", 1
    for layer in products, convolution:
        yield pytest.param(layer, "opencl", 1, marks=pytest.mark.full)


@pytest.mark.parametrize(("layer", "names", "threads"), list(cases()))
def test_a_long_layer_stops_soon(layer, names, threads):
    b = Builder(opset=23)
    runner = ferrule.load(b.bytes(layer(b)), names.split(","), threads).runner()
    working = os.cpu_count() if names == "opencl" else threads
    assert_stops_soon(lambda: runner.run(b.feeds), runner.cancel, working)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_run_in_many_parts_is_right_also_after_a_cancelled_one(backend):
    b, x, weights = Builder(), values(1024, 512), values(512, 768) / 8
    y = b.node("Softmax", b.node("MatMul", b.input(x), weights))
    runner = ferrule.load(b.bytes(y), [backend]).runner()
    delay(lambda: runner.run([x]), runner.cancel, 0.005, ferrule.Error)
    powers = np.exp(x.astype(np.float64) @ weights)
    assert relative_error(runner.run([x])[y], powers / powers.sum(-1, keepdims=True)) < 1e-5


def heavy_weights(open_shapes):
    b = Builder(open_shapes=open_shapes)
    x, weights = b.input(values(1, 2048)), b.constant(values(2048, 2048))
    for i in range(12):
        x = b.node("MatMul", x, b.node("Mul", weights, np.float32(i + 2)))
    return b.bytes(x)


def test_planning_and_packing_stop_soon():
    runner = ferrule.load(heavy_weights(open_shapes=True), ["cpu"], 1).runner()
    assert_stops_soon(lambda: runner.prepare([(1, 2048)]), runner.cancel)


def test_a_cancelled_run_leaves_the_state(backends):
    running_total = model_with_variable()
    graph = running_total.main
    graph.output(add_to(graph, handle(graph), graph.input(np.float32, [3])))
    runner = ferrule.load(running_total.build(), backends).runner()
    totals = []

    def add_one():
        totals.extend(runner.run([np.ones(3, np.float32)]).values())

    for _ in range(20):
        delay(add_one, runner.cancel, 0.001, ferrule.Error)
    np.testing.assert_allclose(np.diff(totals, axis=0), 1, atol=0.1)


@pytest.fixture
def ctrl_c():
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def test_ctrl_c_stops_a_long_run_after_brief_ones(ctrl_c):
    b = Builder(open_shapes=True)
    net = ferrule.load(b.bytes(product(b)), threads=1)
    small = [np.ones((2, 2), np.float32)] * 2
    for work in net.run, net.profile, lambda feeds: net.compare(feeds, ["ref"]):
        for _ in range(3):
            np.testing.assert_array_equal(*net.run(small).values(), 2)
        assert_stops_soon(lambda work=work: work(b.feeds), ctrl_c, raises=KeyboardInterrupt)


def test_ctrl_c_stops_loading(ctrl_c):
    model = heavy_weights(open_shapes=False)
    assert_stops_soon(lambda: ferrule.load(model, threads=1), ctrl_c, raises=KeyboardInterrupt)


def test_a_programs_own_handler_lets_the_run_finish(ctrl_c):
    b, heard = Builder(), []
    net = ferrule.load(b.bytes(product(b)), threads=1)
    signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    with stopped(ctrl_c, 0.005, []):
        while not heard:
            net.run(b.feeds)
    assert heard == [True]


def test_terminate_stops_a_sessions_run_until_it_is_cleared():
    b, options = Builder(open_shapes=True), ort.RunOptions()
    session = ort.InferenceSession(b.bytes(product(b)), options={"threads": 1})
    small = dict.fromkeys(b.feeds, np.ones((2, 2), np.float32))

    def run():
        try:
            session.run(None, b.feeds, options)
        except ferrule.Error:
            with pytest.raises(ferrule.Error, match="cancelled"):
                session.run(None, small, options)
            options.terminate = False
            raise

    assert_stops_soon(run, lambda: setattr(options, "terminate", True))
    np.testing.assert_array_equal(session.run(None, small, options)[0], 2)
