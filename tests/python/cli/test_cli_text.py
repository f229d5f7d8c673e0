"""Tensors as text and as raw bytes."""

import io

import numpy as np
import pytest

import tflite_builder as tflite

TABLE = np.array([[1.5, -2.25, 3], [0.5, 1000, -0.125]], np.float32)


def _savetxt(**settings):
    stream = io.BytesIO()
    np.savetxt(stream, TABLE, **settings)
    return stream.getvalue()


FORMS = {
    "spaces": b"1.5 -2.25 3 0.5 1000 -0.125",
    "one to a line": b"1.5\n-2.25\n3\n.5\n1e3\n-0.125\n\n\n",
    "savetxt": _savetxt(header="made by a script, 2 rows"),
    "commas and CRLF": b"1.5, -2.25, +3,\r\n0.5,1000,-0.125,\r\n,,,\r\n",
    "title and header": b"Batch 7\n\na,b,c\n1.5,-2.25,3\n0.5,1000,-0.125\n",
    "three decimals": _savetxt(fmt="%.3f", delimiter=";"),
    "an empty first column": b";1.5;-2.25;3\n;0.5;1000;-0.125",
    "tabs": b"1.5\t-2.25\t3\n0.5\t1000\t-0.125",
    "a spreadsheet's hint": b"sep=;\nx;y;z\n1.5;-2.25;3\n0.5;1000;-0.125\n",
    "quoted": b'"1.5","-2.25","3"\n"0.5","1000","-0.125"\n',
    "a Python list": str(TABLE.tolist()).encode(),
    "a printed array": str(TABLE).encode(),
    "a BOM": "1.5;-2.25;3\n0.5;1000;-0.125".encode("utf-8-sig"),
    "raw": TABLE.tobytes(),
}


def _run(cli, dtype, shape, content, name="données 1.txt"):
    (cli.folder / name).write_bytes(content)
    return cli.output(cli.echo(dtype, shape), "-i", name)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_table(cli, form):
    values, _ = _run(cli, np.float32, [1, 2, 3], FORMS[form])
    np.testing.assert_array_equal(values, TABLE[None], strict=True)


@pytest.mark.parametrize("shape", [[2], ["n"]], ids=str)
@pytest.mark.parametrize(
    ("text", "encoding"),
    [("1 2\n", "utf-16le"), ("1 2", "utf-16"), ("1\r\n2", "utf-16be"), ("°C\n1 2\n\n", "cp1252")],
)
def test_another_encoding_needs_its_flag(cli, text, encoding, shape):
    """Each file is as large as the raw values would be."""
    (cli.folder / "x").write_bytes(text.encode(encoding))
    words = cli.echo(np.float32, shape), "-i", "x"
    assert "--encoding" in cli.error("run", *words)
    assert cli.output(*words, "--encoding", encoding)[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("declared", "form", "shape"),
    [
        (["n", "m"], "tabs", (2, 3)),
        (["n", "m"], "spaces", (1, 6)),
        (["n", 3], "one to a line", (2, 3)),
    ],
)
def test_open_axes_follow_from_the_file(cli, declared, form, shape):
    values, _ = _run(cli, np.float32, declared, FORMS[form])
    np.testing.assert_array_equal(values, TABLE.reshape(shape), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("name", ["x", "x.bin", "x.aac"])
def test_only_the_name_makes_unknown_bytes_fill_an_open_size(cli, dtype, name):
    (cli.folder / name).write_bytes(TABLE.tobytes())
    assert "end its name in .raw" in cli.error("run", cli.echo(dtype, ["n"]), "-i", name)
    values, _ = _run(cli, dtype, ["n"], TABLE.tobytes(), "x.raw")
    assert values.tobytes() == TABLE.tobytes()


def test_a_file_named_as_another_format_is_not_raw(cli):
    (cli.folder / "x.mp3").write_bytes(TABLE.tobytes())
    assert "end its name in .raw" in cli.error("run", cli.echo(np.float32, [6]), "-i", "x.mp3")


def test_integers_are_exact(cli):
    values, _ = _run(cli, np.int64, [4], b"9007199254740993 -9223372036854775808 1.0e2 True")
    assert values.tolist() == [2**53 + 1, -(2**63), 100, 1]


def test_the_name_says_when_raw_bytes_look_like_text(cli):
    values, _ = _run(cli, np.uint8, [3], b"1 2", "x.raw")
    assert values.tolist() == list(b"1 2")


@pytest.mark.parametrize(
    ("dtype", "shape", "content", "message"),
    [
        (np.float32, [4], b"1 2\n3 four", "line 2: 'four' is not a number"),
        (np.float32, ["n"], b"1x 2\n3 4", "line 1: '1x' is not a number"),
        (np.float32, [3], b"1,,2,3", "an empty cell before '2'"),
        (np.float32, [4], b"1,2\n3,", "line 2 has 1, but the first row has 2"),
        (np.float32, ["n"], b"1;(2.5);3", "'(2.5)' is not a number: it has round brackets"),
        (np.float32, ["n"], b"#DIV/0!;2\n3;4", "'#DIV/0!' is not a number"),
        (np.float32, ["n"], "\u22121\n2\n3".encode(), "a Unicode minus sign"),
        (np.float32, ["n"], b"5%\n2", "it is a percentage"),
        (np.float32, ["n"], b"$5\n2", "'$5' is not a number"),
        (np.float32, ["n"], b"[1 2 ... 8 9]", "values were left out"),
        (np.float32, ["n"], b'"1","","3"', "an empty cell"),
        (np.float32, [2], b"1.234,5;2", "could be decimal commas"),
        (np.float32, [4], b"1,5;2,5", "could be decimal commas"),
        (np.float32, ["n"], b"1,5 2,5", "could be decimal commas"),
        (np.float32, [2], b"1,5\n2,5", "could be decimal commas"),
        (np.float32, [2], b'"1,500","7"', "a decimal comma or a thousands separator"),
        (np.float32, ["n"], b"1,000,000", "',000' could follow a decimal comma or a thousands"),
        (np.float32, [2], b"1.500;7", "its points could be thousands separators"),
        (np.float32, ["n", 2], b"1 500;2\n3 500;4", "spaces within its cells"),
        (np.float32, ["n", 2], b"1 500;2 500\n3;4", "rows differ in length: line 2 has 2"),
        (np.float32, ["n"], b"1,2,3\n,5,6", "line 2: there is an empty cell before '5'"),
        (np.float32, ["n", 2], b",0,1\n0,7,8\n1,9,6", "if these number the rows and columns"),
        (np.float32, ["n", 2], b"0 7 8\n1 9 6\n2 5 4\n3 1 1", "the table has 3 columns"),
        (np.float32, ["n"], b"1,5\n2,5", "could be decimal commas"),
        (np.float32, [4], b"1 2 3", "there are 3 values, but input 'x' is float32 [4]"),
        (np.float32, [3, 2], FORMS["tabs"], "transpose it"),
        (np.float32, [1], b"1e39", "'1e39' is too large for float32"),
        (np.uint8, [2], b"1 256", "'256' is outside the range of uint8"),
        (np.uint64, [1], b"-1", "'-1' is outside the range of uint64"),
        (np.int32, [2], b"1 2.5", "'2.5' is not a whole number"),
        (np.float32, [2], b"only words\n", "no line of numbers"),
        (np.float32, [5], TABLE.tobytes(), "its 24 bytes are not the raw values of input 'x'"),
        (np.uint8, ["n"], b"P6\n1 1\n255\n\1\2\3", "a PPM picture"),
        (np.uint8, ["n"], b"GIF89a\1\0\1\0", "a GIF picture; save it as JPEG or PNG"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(cli, dtype, shape, content, message):
    (cli.folder / "x").write_bytes(content)
    assert message in cli.error("run", cli.echo(dtype, shape), "-i", "x")


def test_real_values_for_a_quantised_input_lead_to_the_flag(cli):
    model = tflite.Model()
    model.main.output(model.main.input(np.int8, [2], tflite.Scale(0.25, 3)))
    (cli.folder / "model").write_bytes(model.build())
    (cli.folder / "x").write_text("0.5 -1")
    assert "--quantise" in cli.error("run", "model", "-i", "x")
    assert cli.output("model", "-i", "x", "--quantise")[0].tolist() == [5, -1]
