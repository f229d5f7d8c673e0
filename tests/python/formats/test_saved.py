"""Models in Ferrule's own format."""

import struct

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import corpus as published
import ferrule
from graphs import ATTRIBUTES, FUNCTIONS, OPS, TYPES

FLOAT32 = TYPES[np.dtype(np.float32)]


@pytest.mark.parametrize("name", published.MODELS)
def test_a_published_model_gives_the_same_bits(cli, corpus, name):
    path = published.model_path(corpus, name)
    cli("save", path, "-o", "saved.frl")
    original, saved = (ferrule.load(each, threads=1) for each in (path, cli.folder / "saved.frl"))
    assert (saved.inputs, saved.outputs) == (original.inputs, original.outputs)
    inputs = published.inputs(corpus, name)
    for _ in range(2):  # the second run starts from the first's state
        expected, actual = original.run(inputs), saved.run(inputs)
        assert [each.tobytes() for each in actual.values()] == [
            each.tobytes() for each in expected.values()
        ]
    assert saved.explain()["layers"] == original.explain()["layers"]


def _text(text):
    return [len(text) + 1, *text.encode(), 0]


def _file(version, description, values):
    head = b"\x89FRL\r\n\x1a\n" + struct.pack("<3Q", version, len(description), len(values))
    return head + description + bytes(-len(head + description) % 64) + values


def _hash(state, data):
    for word in len(data), *np.frombuffer(data + bytes(-len(data) % 8), "<u8").tolist():
        state = ((state ^ word) * 0x9E3779B97F4A7C15 + 1) % 2**64
        state = (state ^ state >> 32) * 0xD1342543DE82EF95 % 2**64
        state ^= state >> 29
    return state


def with_checksum(content):
    """Files hold this function's results, so it is written out again here."""
    whole, lanes = len(content) // 64 * 64, np.zeros(8, "<u8")
    for words in np.frombuffer(content[:whole], "<u8").reshape(-1, 8):
        lanes = (lanes + words) * np.uint64(0x9E3779B97F4A7C15)
        lanes = lanes << 29 | lanes >> 35
    checksum = _hash(_hash(len(content), lanes.tobytes()), content[whole:])
    return content + struct.pack("<Q", checksum)


def written_from_the_manual(version=1, operator=OPS["binary"]):
    """y = x - [1, 2, 3]. Every number is below 128, and so is one byte."""
    shape, no_scales, no_metadata = [2, 6], [0], [0]
    tensor = [FLOAT32, *shape, *no_scales]
    description = bytes(
        [
            *[1, *_text("main")],
            *[1, *_text("x"), *tensor, *no_metadata],
            0,
            *[1, 1, 1, 7, *_text("less"), *_text("Sub"), operator],
            *[2, 2, 1, *_text(""), *tensor, 0],
            *[ATTRIBUTES["function"], 0, 1, 2 * FUNCTIONS["sub"], 0],
            *[1, *_text("y"), FLOAT32, 1, *no_scales],
            *[1, *_text("y"), 4, *shape, *no_metadata],
        ]
    )
    return _file(version, description, struct.pack("<3f", 1, 2, 3))


def counter_in_version_1(signatures, operator):
    """Each signature gives its uint64 state "n", and adds 5 to it."""
    scalar = [TYPES[np.dtype(np.uint64)], 0, 0]
    graph = [
        *[0, 1, *_text("n"), *_text(""), *scalar, 0],
        *[1, 1, 1, 0, *_text("n"), *_text(operator), OPS["binary"]],
        *[2, 2, 1, *_text(""), *scalar, 8],
        *[ATTRIBUTES["function"], 0, 1, 2 * FUNCTIONS["add"], 0],
        *[1, *_text("next"), scalar[0], 1, 0],
        *[1, *_text("y"), 2, 0, 0],
        4,
    ]
    description = [len(signatures), *(byte for key in signatures for byte in _text(key) + graph)]
    # The word is where the first unseeded random operator of a model starts.
    first = 0xD1342543DE82EF95 ^ 0xD1342543DE82EF95 >> 29
    return _file(1, bytes(description), struct.pack("<2Q", first, 5)), first


def test_version_1_is_as_the_manual_says():
    net = ferrule.load(written_from_the_manual())
    assert net.run([np.float32([5, 5, 5])])["y"].tolist() == [4, 3, 2]
    assert net.explain()["layers"][0]["origins"] == [
        {"index": 7, "name": "less", "operator": "Sub"}
    ]


def test_version_2_ends_in_a_checksum():
    content = written_from_the_manual(version=2)
    net = ferrule.load(with_checksum(content))
    assert net.run([np.float32([5, 5, 5])])["y"].tolist() == [4, 3, 2]
    with pytest.raises(ferrule.Error, match="truncated: its checksum is missing"):
        ferrule.load(content)


def test_signatures_of_version_1_share_the_states_that_they_both_have():
    content, first = counter_in_version_1("ab", "ADD")
    a = ferrule.load(content).runner()
    b = ferrule.load(content, options={"signature": "b"}).runner(variables_of=a)
    assert [int(runner.run([])["y"]) - first for runner in (a, b, a)] == [0, 5, 10]


def test_unseeded_noise_of_version_1_repeats_only_under_a_seed():
    content, first = counter_in_version_1("a", "RandomNormal")
    assert ferrule.load(content).run([])["y"] != first
    assert ferrule.load(content, options={"seed": 0}).run([])["y"] == first


@pytest.mark.parametrize(
    ("saved", "original"),
    [
        ("kws_dscnn_i8.v1.frl", "models/kws_dscnn_i8.tflite"),
        ("okay_nabu_stream_i8.v1.frl", "wider/models/okay_nabu_stream_i8.tflite"),
        ("ppocr_cls_f32.v1.frl", "wider/models/ppocr_cls_f32.onnx"),
    ],
)
def test_what_a_release_saved_gives_the_bits_of_its_original(corpus, saved, original):
    if not (corpus.parent / "released").is_dir():
        pytest.skip("there is no folder released/ beside the corpus")
    nets = [ferrule.load(path) for path in (corpus.parent / "released" / saved, corpus / original)]
    (port,), random = nets[0].inputs, np.random.default_rng(0)
    for _ in range(3):
        x = random.uniform(-100, 100, [size or 48 for size in port.shape]).astype(port.dtype)
        np.testing.assert_equal(*(net.run([x]) for net in nets))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (written_from_the_manual(version=3), "version 3 of the format"),
        (written_from_the_manual(operator=127), "'less' .* no operator 127; a later one"),
        (written_from_the_manual(operator=OPS["select"]), "'less' .* at least 3 inputs"),
        (written_from_the_manual().replace(b"\r\n", b"\n"), "transfer as text"),
    ],
    ids=["version", "operator", "operands", "line ends"],
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(content)


@pytest.fixture
def branching(cli):
    """Saved: where c, x doubled and reshaped to `shape`; otherwise x negated and so reshaped."""

    def branch(node, *constants):
        result = helper.make_tensor_value_info("r", TensorProto.FLOAT, None)
        return helper.make_graph([node], "branch", [], [result], constants)

    two = numpy_helper.from_array(np.float32([2] * 100), "two")
    choice = helper.make_node(
        "If",
        ["c"],
        ["chosen"],
        then_branch=branch(helper.make_node("Mul", ["x", "two"], ["r"]), two),
        else_branch=branch(helper.make_node("Neg", ["x"], ["r"])),
    )
    model = cli.model(
        [choice, helper.make_node("Reshape", ["chosen", "shape"], ["y"])],
        [("c", bool, []), ("x", np.float32, [100]), ("shape", np.int64, [2])],
        [("y", np.float32, None)],
    )
    cli("save", model, "-o", "saved.frl")
    return (cli.folder / "saved.frl").read_bytes()


def test_bodies_and_bound_attributes(branching):
    x = np.arange(100, dtype=np.float32)
    net = ferrule.load(memoryview(b"." + branching)[1:])
    for holds, expected in (True, 2 * x), (False, -x):
        (y,) = net.run([np.array(holds), x, np.int64([4, 25])]).values()
        np.testing.assert_array_equal(y, expected.reshape(4, 25), strict=True)


def test_a_flipped_bit_anywhere_is_an_error(branching):
    for bit in range(8 * len(branching)):
        damaged = bytearray(branching)
        damaged[bit // 8] ^= 1 << bit % 8
        message = "do not match its checksum" if bit >= 8 * 32 else None
        with pytest.raises(ferrule.Error, match=message):
            ferrule.load(bytes(damaged), ["ref"], 1)


def test_damage_under_a_right_checksum_gives_an_error_or_a_model(branching):
    for size in range(4, len(branching), 7):
        with pytest.raises(ferrule.Error, match="truncated"):
            ferrule.load(branching[:size])
    codes = set()
    for place in range(8, len(branching) - 400):
        for value in 0, 1, 127, 255:
            try:
                damaged = branching[:place] + bytes([value]) + branching[place + 1 : -8]
                ferrule.load(with_checksum(damaged), ["ref"], 1)
            except ferrule.Error as error:
                codes.add(error.code)
    assert {"model"} <= codes <= {"model", "unsupported", "limit"}


def test_a_failed_save_names_the_file(cli):
    model = cli.echo(np.float32, [1])
    assert "absent/x.frl: cannot write" in cli.error("save", model, "-o", "absent/x.frl")
    assert "-o FILE" in cli.error("save", model, status=2)
