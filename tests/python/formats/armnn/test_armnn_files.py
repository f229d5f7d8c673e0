"""Whole .armnn files: their ports and connections, bad ones, and those that Arm NN wrote."""

import subprocess

import numpy as np
import pytest

import corpus as corpus_files
import ferrule
from armnn_builder import Network, Slot, Spec, const_tensor, lists
from armnn_cases import CASES, case
from checkout import ROOT

X = np.float32([[1, -2, 3], [4, 5, -6]])
LIKE = Spec.like(X)


def test_ports_have_their_names_and_go_by_binding_id():
    network = Network()
    b, a = network.input(X, "b", binding=700), network.input(X, "a", binding=3)
    network.output(*network.add("Subtraction", [a, b], [LIKE]), "difference", 9)
    network.output(b, "same", -1)
    net = ferrule.load(network.build())
    assert [port.name for port in [*net.inputs, *net.outputs]] == ["a", "b", "same", "difference"]
    assert np.array_equal(net.run({"a": 3 * X, "b": X})["difference"], 2 * X)


def test_layers_may_come_before_their_sources():
    network = Network()
    y = [network.input(X)]
    for _ in range(5001):
        y = network.add("ElementwiseUnary", y, [LIKE], operation=4)
    network.output(*y)
    network.layers.reverse()
    assert np.array_equal(ferrule.load(network.build()).run([X])["output"], -X)


def test_a_slot_may_view_its_source_in_another_shape():
    network = Network()
    column = network.constant(np.float32([10, 20]))._replace(override=Spec(np.float32, (2, 1)))
    data = network.build(network.add("Addition", [network.input(X), column], [LIKE]))
    assert np.array_equal(ferrule.load(data).run([X])["output"], X + np.float32([[10], [20]]))


def test_sizes_may_be_unspecified():
    network = Network()
    x = network.input(X, spec=Spec(np.float32, (None, 3)))
    net = ferrule.load(network.build(network.add("Mean", [x], [Spec(np.float32, None)], axis=[1])))
    for rows in (X, X[:1]):
        assert np.allclose(net.run([rows])["output"], rows.mean(1))


def test_it_saves_and_opens_again(cli):
    data, (x,) = next(each for each in CASES if each.is_old).build()
    (cli.folder / "model.armnn").write_bytes(data)
    cli("save", "model.armnn", "-o", "model.frl")
    before, after = (ferrule.load(cli.folder / f"model.{end}").run([x]) for end in ("armnn", "frl"))
    assert np.array_equal(before["output"], after["output"])


def one_layer(kind, inputs=1, name="odd", **descriptor):
    network = Network()
    x = network.input(X)
    return network.build(network.add(kind, [x] * inputs, [LIKE], name=name, **descriptor))


def connected_to(source):
    network = Network()
    network.input(X)
    return network.build(network.add("Abs", [source], [LIKE], name="odd"))


def with_short_constant():
    network, table = Network(), const_tensor(X)
    table[2][0] = table[2][0][:5]
    return network.build(network.add("Constant", [], [LIKE], [table]))


def without_outputs():
    network = Network()
    network.input(X)
    return network.build()


def with_one_index_twice():
    network = Network()
    x = network.input(X)
    network.layers *= 2
    return network.build([x])


SWAPPED = lists([[2, 0], [0, 0]])
BAD = {
    r"'odd' \(StandIn\)": lambda: one_layer("StandIn"),
    r"'odd' \(Merge\)": lambda: one_layer("Merge", 2),
    r"'odd' \(Switch\)": lambda: one_layer("Switch", 2),
    r"'odd' \(an unknown layer\)": lambda: one_layer(200),
    "the activation 99 is not implemented": lambda: one_layer("Activation", activationFunction=99),
    "adjugate": lambda: one_layer("BatchMatMul", 2, adjointX=1),
    "local contrast": lambda: one_layer("Normalization", normMethodType=1),
    "do not follow one another": lambda: one_layer("Concat", 2, viewOrigins=SWAPPED),
    r"'odd' \(Addition\): it cannot have 3 inputs": lambda: one_layer("Addition", 3),
    "it lacks its weights": lambda: one_layer("FullyConnected"),
    "it lacks its bias": lambda: case("FullyConnected", X, X, X, biasEnabled=1).build()[0],
    "it maps axis 1 to 2": lambda: one_layer("Permute", dimMappings=[0, 2]),
    "its input 0 is connected to no output": lambda: connected_to(Slot(7)),
    r"\(Abs\): its input 0 is connected to no": lambda: connected_to(Slot(0, 1)),
    "it depends on its own output": lambda: connected_to(Slot(1)),
    "has the shape 2x3, but holds 20 bytes": with_short_constant,
    "two layers have the index 0": with_one_index_twice,
    "no Output layer": without_outputs,
    "truncated": lambda: one_layer("Abs")[:-40],
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_says_what_is_wrong(message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(BAD[message]())


def test_a_damaged_file_runs_or_is_an_error():
    random, outcomes = np.random.default_rng(0), set()
    for data, feeds in (each.build() for each in CASES[::3]):
        for _ in range(8):
            damaged = bytearray(data)
            damaged[random.integers(8, min(len(data), 700))] ^= 1 << random.integers(8)
            try:
                ferrule.load(bytes(damaged), options={"memory_limit": 1 << 24}).run(feeds)
                outcomes.add("ran")
            except ferrule.Error:
                outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def test_the_corpus_file_gives_arm_nns_class(corpus, backends):
    stem = corpus / "armnn/mobilenet_v1_025_224_u8"
    x, expected = (np.fromfile(f"{stem}.{port}_0.raw", np.uint8) for port in ("input", "output"))
    net = ferrule.load(f"{stem}.armnn", backends=backends)
    (actual,) = net.run([x.reshape(1, 224, 224, 3)]).values()
    assert actual.argmax() == expected.argmax()
    assert np.abs(np.int32(actual) - expected).max() <= 8


@pytest.fixture(scope="module")
def serialise(tmp_path_factory):
    """Has Arm NN convert a .tflite file. Returns the new file, and Arm NN's outputs by name."""
    folder = tmp_path_factory.mktemp("armnn")
    subprocess.run([ROOT / "scripts/install-packages", "armnn"], check=True)
    libraries = ["-larmnn", "-larmnnTfLiteParser", "-larmnnSerializer"]
    source = ROOT / "tests/oracles/armnn_serialise.cpp"
    subprocess.run(["c++", source, "-o", folder / "serialise", *libraries], check=True)

    def run(model, x):
        x.tofile(folder / "input")
        done = subprocess.run([folder / "serialise", model], cwd=folder, capture_output=True)
        assert done.returncode == 0, done.stderr
        names = (folder / "names").read_text().splitlines()
        outputs = [np.fromfile(folder / f"output{i}", np.float32) for i in range(len(names))]
        return folder / "model.armnn", dict(zip(names, outputs, strict=True))

    return run


@pytest.mark.full
def test_a_float_classifier_that_arm_nn_writes(corpus, serialise, backends):
    model = "mobilenet_v1_025_224_f32.tflite"
    (x,) = corpus_files.inputs(corpus, model)
    path, expected = serialise(corpus_files.model_path(corpus, model), x)
    ((name, actual),) = ferrule.load(path, backends=backends).run([x]).items()
    assert corpus_files.relative_error(actual.ravel(), expected[name]) < 1e-5


@pytest.mark.full
def test_a_detector_that_arm_nn_writes(corpus, serialise, backends):
    """Arm NN rounds in its own way, which can favour a neighbouring anchor or a doubtful object."""
    model = "ssd_mobilenet_v1_u8.tflite"
    (x,) = corpus_files.inputs(corpus, model)
    path, expected = serialise(corpus_files.model_path(corpus, model), x)
    actual = ferrule.load(path, backends=backends).run([x])
    assert list(actual) == list(expected)
    boxes, classes, scores, count = (y.ravel() for y in actual.values())
    their_boxes, their_classes, their_scores, their_count = expected.values()
    sure = np.count_nonzero(their_scores > 0.55)
    assert sure
    assert count == their_count
    assert np.array_equal(classes[:sure], their_classes[:sure])
    assert np.abs(scores - their_scores)[:sure].max() <= 8 / 256
    pairs = np.stack([boxes, their_boxes]).reshape(2, -1, 2, 2)[:, :sure]
    shared = (pairs[:, :, 1].min(0) - pairs[:, :, 0].max(0)).prod(1)
    assert np.all(shared >= 0.9 * (pairs[:, :, 1] - pairs[:, :, 0]).prod(2).max(0))

    original = ferrule.load(corpus_files.model_path(corpus, model)).run([x])
    assert all(map(np.array_equal, actual.values(), original.values()))
