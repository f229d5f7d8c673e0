"""Nothing that happens to an open model's files changes a result, and weights are held once."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import ferrule
import ferrule.onnxruntime as ort
import onnx_oracle
import tflite_builder as tflite
from ferrule.litert import Interpreter
from onnx_builder import Builder, int64s

MIB = 1 << 20
# Files below 256 KiB are kept whole, and larger ones are given back in parts.
NARROW, WIDE = 32, 256


def weights(seed, width, count=3):
    random = np.random.default_rng(seed)
    return list(random.standard_normal((count, width, width), np.float32) / np.float32(width**0.5))


def rows(count, width):
    return np.random.default_rng(count).standard_normal((count, width), np.float32)


def expected(x, seed=1):
    for matrix in weights(seed, x.shape[1]):
        x = np.maximum(x.astype(np.float64) @ matrix.T, 0)
    return x


def check(net, count, width):
    x = rows(count, width)
    assert_allclose(*net.run([x]).values(), expected(x), atol=1e-4)


def as_onnx(seed, width, batch, count=3):
    b = Builder()
    y = b.parameter(np.float32, [batch, width], "x")
    for matrix in weights(seed, width, count):
        y = b.node("Relu", b.node("Gemm", y, matrix, transB=1))
    model = b.model(y)
    model.producer_name = f"seed {seed}"
    return model


def write_onnx(folder, seed, width, batch):
    onnx.save(as_onnx(seed, width, batch), folder / "model")


def write_external(folder, seed, width, batch):
    model = as_onnx(seed, width, batch)
    onnx.save(model, folder / "model", save_as_external_data=True, location="weights")


def write_saved(folder, seed, width, batch):
    ferrule.load(as_onnx(seed, width, batch).SerializeToString()).save(folder / "model")


def write_tflite(folder, seed, width, batch):
    model = tflite.Model()
    y = model.main.input(np.float32, [batch or -1, width], name=f"x{seed}")
    relu = tflite.options("FullyConnected", fusedActivationFunction=1)
    for matrix in weights(seed, width):
        operands = [y, model.main.constant(matrix), -1]
        y = model.main.op("FULLY_CONNECTED", operands, tflite.Spec(np.float32), relu)
    model.main.output(y)
    (folder / "model").write_bytes(model.build())


def overwrite(path, other):
    shutil.copyfile(other, path)


def truncate(path, other):
    os.truncate(path, 0)


def rename_over(path, other):
    os.replace(other, path)


def delete(path, other):
    path.unlink()


CHANGES = [overwrite, truncate, rename_over, delete]


class Files:
    """A model, and another of the same layout to put in its place."""

    def __init__(self, folder, write, width, batch):
        self.first, self.second = folder / "first", folder / "second"
        for seed, each in enumerate([self.first, self.second], 1):
            each.mkdir()
            write(each, seed, width, batch)
        self.path = self.first / "model"

    def suffer(self, change):
        for file in list(self.first.iterdir()):
            change(file, self.second / file.name)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("write", [write_onnx, write_external, write_saved, write_tflite])
@pytest.mark.parametrize("width", [NARROW, WIDE])
def test_a_fixed_model_keeps_its_results(tmp_path, backends, write, change, width):
    files = Files(tmp_path, write, width, 2)
    net = ferrule.load(files.path, backends)
    files.suffer(change)
    check(net, 2, width)


@pytest.mark.parametrize("write", [write_onnx, write_external, write_saved, write_tflite])
@pytest.mark.parametrize("runs_first", [False, True])
def test_shapes_are_planned_after_the_file_is_overwritten(tmp_path, backends, write, runs_first):
    files = Files(tmp_path, write, WIDE, None)
    net = ferrule.load(files.path, backends, options={"plan_cache": 1})
    if runs_first:
        check(net, 5, WIDE)
    files.suffer(overwrite)
    for count in 1, 0, 70, 0, 5:
        check(net, count, WIDE)


def sliced_by_length(b, x, table, axis):
    length = b.node("Slice", b.node("Shape", x), int64s(0), int64s(1))
    return b.node("Slice", table, int64s(0), length, int64s(axis))


def test_constants_that_depend_on_the_shape_keep_their_source(tmp_path, backends):
    """One row of positions looks like a bias, and the sliced keys are packed for each length."""
    matrix, positions, keys = weights(1, WIDE)
    b = Builder()
    x = b.parameter(np.float32, [None, WIDE])
    y = b.node("Add", b.node("MatMul", x, matrix), sliced_by_length(b, x, positions, 0))
    path = tmp_path / "model"
    path.write_bytes(b.bytes(b.node("MatMul", y, sliced_by_length(b, x, keys, 1))))
    net = ferrule.load(path, backends)
    for count in 9, 1, 200:
        x = rows(count, WIDE)
        right = (x.astype(np.float64) @ matrix + positions[:count]) @ keys[:, :count]
        assert_allclose(*net.run([x]).values(), right, atol=1e-4)
        os.truncate(path, 0)


def times_length(b, x, y):
    return b.node("Mul", y, b.node("Cast", b.node("Shape", x, end=1), to=1))


def last_row(b, x, y):
    return b.node("Slice", y, int64s(-1), int64s(1 << 30), int64s(0))


def with_later_rows(b, x, y):
    return b.node("Concat", y, b.node("Slice", x, int64s(1), int64s(1 << 30), int64s(0)), axis=0)


@pytest.mark.parametrize("between", [times_length, last_row, with_later_rows])
@pytest.mark.parametrize("counts", [(1, 5), (5, 1)])
def test_a_layer_that_one_row_makes_needless(tmp_path, between, counts):
    """Without it, the factor could be folded into the weights."""
    matrix, factors = weights(1, WIDE, 2)
    b = Builder()
    x = b.parameter(np.float32, [None, WIDE])
    model = b.bytes(b.node("Mul", between(b, x, b.node("MatMul", x, matrix)), factors[0]))
    path = tmp_path / "model"
    path.write_bytes(model)
    net = ferrule.load(path)
    os.truncate(path, 0)
    for count in counts:
        inputs = [rows(count, WIDE)]
        onnx_oracle.assert_close(net.run(inputs), onnx_oracle.run(model, inputs))


@pytest.mark.parametrize("channels", [48, 112])
def test_a_convolution_may_change_its_method_with_the_shape(tmp_path, channels):
    """Between Winograd's and a pipeline of plain products."""
    random = np.random.default_rng(0)
    b = Builder()
    y = b.parameter(np.float32, [None, channels, None, None], "x")
    for side in 3, 1, 3, 1, 3, 1, 3:
        taps = random.standard_normal((channels, channels, side, side), np.float32)
        y = b.node("Conv", y, taps / np.float32(side * channels**0.5), pads=[side // 2] * 4)
    (tmp_path / "model").write_bytes(b.bytes(y))
    net = ferrule.load(tmp_path / "model", threads=2)
    for height, width in (28, 28), (1, 1), (8, 1), (16, 2), (3, 40):
        x = random.standard_normal((1, channels, height, width), np.float32)
        (right,) = onnx_oracle.run(b.bytes(y), {"x": x}).values()
        assert_allclose(*net.run([x]).values(), right, atol=1e-3)
        os.truncate(tmp_path / "model", 0)


def test_weights_that_are_packed_and_also_read_in_place_stay(tmp_path, backends):
    table = np.concatenate(weights(1, WIDE))
    b = Builder()
    found = b.node("Gather", table, b.parameter(np.int64, [None]))
    path = tmp_path / "model"
    path.write_bytes(b.bytes(b.node("Gemm", found, table, transB=1)))
    net = ferrule.load(path, backends)
    for tokens in int64s(5, 700), int64s(300), int64s(1, 2, 400):
        assert_allclose(*net.run([tokens]).values(), table[tokens] @ table.T, atol=1e-4)
        os.truncate(path, 0)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("batch", [2, None])
def test_a_cache_changes_under_a_network(tmp_path, backends, change, batch):
    files = Files(tmp_path, write_onnx, WIDE, batch)
    for folder in files.first, files.second:
        ferrule.load(folder / "model", backends, 1, {"cache_dir": tmp_path / "cache"}).run(
            [rows(2, WIDE)]
        )
    net = ferrule.load(files.path, backends, 1, {"cache_dir": tmp_path / "cache"})
    check(net, 2, WIDE)
    assert net.counters()["weights_packed"] == 0 or "cpu" not in backends[:1]
    for file in list((tmp_path / "cache").glob("*")):
        (tmp_path / "junk").write_bytes(b"\x3f" * file.stat().st_size)
        change(file, tmp_path / "junk")
    files.suffer(change)
    check(net, batch or 9, WIDE)


def test_threads_plan_and_save_while_the_weights_go(tmp_path):
    write_onnx(tmp_path, 1, WIDE, None)
    saved = pickle.dumps(ferrule.load(tmp_path / "model"))
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            net = ferrule.load(tmp_path / "model")
            runs = [pool.submit(check, net, count, WIDE) for count in (1, 2, 3)]
            assert pickle.dumps(net) == saved
            for run in runs:
                run.result()


def uses_of_the_stored_weights(net, folder):
    def save():
        net.save(folder / "saved.frl")
        check(ferrule.load(folder / "saved.frl"), 2, WIDE)

    def compare():
        assert not net.compare([rows(2, WIDE)], ["ref"]).differs

    return save, compare, lambda: check(pickle.loads(pickle.dumps(net)), 2, WIDE)


@pytest.mark.parametrize(
    ("change", "keeps"),
    [(rename_over, False), (delete, False), (overwrite, True), (truncate, True)],
)
def test_the_stored_weights_are_still_to_be_had(tmp_path, change, keeps):
    files = Files(tmp_path, write_external, WIDE, 2)
    net = ferrule.load(files.path, options={"keep_model": True} if keeps else {})
    files.suffer(change)
    for use in uses_of_the_stored_weights(net, tmp_path):
        use()


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_stored_weights_that_are_gone_are_never_taken_from_another_file(tmp_path, change):
    files = Files(tmp_path, write_onnx, WIDE, 2)
    net = ferrule.load(files.path, ["cpu"])
    files.suffer(change)
    for use in uses_of_the_stored_weights(net, tmp_path):
        with pytest.raises(ferrule.Error, match=r"model: .*the file changed after") as caught:
            use()
        assert caught.value.code == "io"
    check(net, 2, WIDE)


@pytest.mark.parametrize("change", CHANGES)
def test_the_interpreter_never_reads_the_path_again(tmp_path, change):
    files = Files(tmp_path, write_tflite, WIDE, 2)
    interpreter = Interpreter(str(files.path))
    files.suffer(change)
    interpreter.resize_tensor_input(0, [7, WIDE])
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, rows(7, WIDE))
    interpreter.invoke()
    y = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    assert_allclose(y, expected(rows(7, WIDE)), atol=1e-4)
    assert interpreter.get_tensor_details()[0]["name"] == "x1"
    assert interpreter.num_subgraphs() == 1


@pytest.mark.parametrize("change", CHANGES)
def test_the_session_never_reads_the_path_again(tmp_path, change):
    files = Files(tmp_path, write_onnx, WIDE, "batch")
    session = ort.InferenceSession(files.path)
    files.suffer(change)
    assert session.get_modelmeta().producer_name == "seed 1"
    assert session.get_inputs()[0].shape == ["batch", WIDE]
    assert_allclose(*session.run(None, {"x": rows(3, WIDE)}), expected(rows(3, WIDE)), atol=1e-4)


@pytest.mark.parametrize("maps", [False, True])
def test_only_the_option_maps_the_file(tmp_path, maps):
    files = Files(tmp_path, write_external, WIDE, 2)
    net = ferrule.load(files.path, options={"map_files": maps})
    check(net, 2, WIDE)
    with open("/proc/self/maps") as mappings:
        assert (str(files.first / "weights") in mappings.read()) == maps


def test_more_models_are_open_than_the_process_has_descriptors(tmp_path):
    write_onnx(tmp_path, 1, WIDE, 2)
    script = """if True:
        import pickle, resource, ferrule
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        nets = [ferrule.load("model", threads=1) for _ in range(40)]
        assert pickle.dumps(nets[0]) == pickle.dumps(nets[-1])"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.as_shipped
@pytest.mark.parametrize("batch", [2, None])
def test_weights_are_not_held_twice(cli, batch):
    """The third start takes its packed weights from the cache."""

    def peak(*flags):
        report = cli.json("bench", "model", "-i", "x.npy", "-t", 1, "--runs", 1, *flags)
        return report["peak_resident_bytes"]

    np.save(cli.folder / "x.npy", rows(2, 512))
    onnx.save(as_onnx(1, 512, batch, 1), cli.folder / "model")
    idle = peak()
    onnx.save(as_onnx(1, 512, batch, 33), cli.folder / "model")
    for flags in [], ["-O", "cache_dir=cache"], ["-O", "cache_dir=cache"]:
        assert peak(*flags) - idle < 1.2 * 32 * MIB
