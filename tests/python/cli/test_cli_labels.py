"""Ranking classes, and label files as people save them."""

import json

import numpy as np
import pytest

NAMES = ["tench", "café au lait", "3 wheeler", "🦜, macaw"]
PLAIN = "\n".join(NAMES) + "\n"
BY_INDEX = dict(enumerate(NAMES))
RANKED = [NAMES[index] for index in (1, 3, 0, 2)]


def numbered(form, first=0):
    return "".join(form.format(index, name) for index, name in enumerate(NAMES, first)).encode()


def arguments(cli, labels):
    (cli.folder / "labels.txt").write_bytes(labels)
    scores = cli.save("x.npy", np.float32([[0.2, 0.4, 0.1, 0.3]]))
    return "run", cli.echo("float32", [1, 4]), "-i", scores, "--labels", "labels.txt"


def ranked(cli, labels, *flags):
    return [
        entry["label"] for entry in cli.json(*arguments(cli, labels), *flags)["outputs"][0]["top"]
    ]


FORMS = {
    "plain": PLAIN.encode(),
    "no last newline": PLAIN.strip().encode(),
    "blank last lines": (PLAIN + "\n \n\n").encode(),
    "mark and crlf": PLAIN.replace("\n", " \r\n").encode("utf-8-sig"),
    "cr": PLAIN.replace("\n", "\r").encode(),
    "indices": numbered("{}  {}\n"),
    "colons": numbered("{}: {}\r\n"),
    "commas": numbered("{},{}\n"),
    "a header": b"Birds and fish\nindex,name\n" + numbered("{},{}\n"),
    "empty cells": numbered('{},"{}",\r\n,,\r\n'),
    "indices as floats": numbered("{}.0,{}\n"),
    "quoted names": numbered('{};"{}"\r\n'),
    "all quoted": b'"index","name"\n' + numbered('"{}","{}"\n'),
    "shuffled": b"".join(reversed(numbered("{}\t{}\n").splitlines(keepends=True))),
    "name, then index": b"name,index\r\n" + numbered('"{1}",{0}\r\n'),
    "name, then index, with no header": numbered('"{1}",{0}\n'),
    "unknown headings": b"Tier;Nr\n" + numbered("{1};{0}\n"),
    "sorted by name": b"Class Name\tID\n"
    + b"".join(sorted(numbered("{1}\t{0}\n").splitlines(True))),
    "a further column": b"index,name,notes\n" + numbered('{},"{}",seen\n'),
    "a sparse further column": b"id\tname\tnotes\n" + numbered("{}\t{}\t\n")[:-1] + b"rare\n",
    "YAMNet's": b"index,mid,display_name\n" + numbered('{0},/m/0{0}x,"{1}"\n'),
    "numbers headed label": b"label,species\n" + numbered('{},"{}"\n'),
    "a column of counts": numbered('{},"{}",120\n'),
    "pandas' row numbers": b",name,index\n" + numbered('1{0},"{1}",{0}\n'),
    "a title and empty rows": b"Animals,,\nname,index,\n" + numbered('"{1}",{0},\n,,\n'),
    "no numbers": b"wnid;label\n" + numbered("n0{};{}\n"),
    "one column": b"Label\n" + PLAIN.encode(),
    "a spare background": b"background\n" + PLAIN.encode(),
    "a JSON list": json.dumps(NAMES).encode(),
    "JSON from Windows": json.dumps(NAMES, ensure_ascii=False, indent=1)
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
    "a JSON map": json.dumps(dict(reversed(BY_INDEX.items())), indent=2).encode(),
    "a reversed map": json.dumps(
        {name: i for i, name in BY_INDEX.items()}, sort_keys=True
    ).encode(),
    "ImageNet's": json.dumps({i: [f"n0144076{i}", name] for i, name in BY_INDEX.items()}).encode(),
    "Hugging Face's": json.dumps(
        {
            "text": {"id2label": {0: "inner"}},
            "eps": 1e-5,
            "note": '{"',
            "id2label": BY_INDEX,
            "z": None,
        }
    ).encode(),
    "a Python dict": repr(BY_INDEX).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_names(cli, form):
    assert ranked(cli, FORMS[form]) == RANKED
    assert cli(*arguments(cli, FORMS[form])).stderr == ""


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (b'"\n"a ""b"""\n""\n7" disc\n', ['a "b"', '7" disc', '"', '""']),
        (b"none\n1 euro\n2 euro\n5 euro\n", ["1 euro", "5 euro", "none", "2 euro"]),
        (b"a\n,\n;\nd,", [",", "d,", "a", ";"]),
        (b"[PAD]\n[UNK]\n{x}\nd", ["[UNK]", "d", "[PAD]", "{x}"]),
        (b'["1 a", "2 b", "3 c", "4 \\"d\\""]', ["2 b", '4 "d"', "1 a", "3 c"]),
        (b'{"3": "d", "0": "a"}', [None, "d", "a", None]),
        (b'{"1": "a", "2": "b", "3": "c", "4": "d"}', ["b", "d", "a", "c"]),
        (b"0 a\n1 b\n3 d\n", ["b", "d", "a", None]),
        (b"a\n\nc\nd\n", [None, "d", "a", "c"]),
        (b"a, A\nb, B\nc, C\nd, D\n", ["b, B", "d, D", "a, A", "c, C"]),
        (b"label\nb\nc\nd\n", ["b", "d", "label", "c"]),
        (b"name,id,notes\n7,0,x\n8,1,y\n9,3,z\n", ["8", "9", "7", None]),
        (b"0\n1\n2\n3\n", ["1", "3", "0", "2"]),
        (b"5 euro\n10 euro\n20 euro\n50 euro\n", ["10 euro", "50 euro", "5 euro", "20 euro"]),
    ],
)
def test_gaps_and_numbers_that_are_names(cli, labels, expected):
    assert ranked(cli, labels) == expected


@pytest.mark.parametrize(
    ("encoding", "name", "cause"),
    [
        ("cp1252", "café €", "line 2 is not valid UTF-8"),
        ("cp1251", "кошка", "line 2 is not valid UTF-8"),
        ("shift_jis", "猫", "line 2 is not valid UTF-8"),
        ("utf-16", "🦜", "the byte-order mark of UTF-16"),
        ("utf-16le", "cat", "it has zero bytes"),
    ],
)
def test_another_encoding_needs_its_flag(cli, encoding, name, cause):
    labels = f"a\r\n{name}\r\nc\r\nd".encode(encoding)
    message = cli.error(*arguments(cli, labels))
    assert cause in message
    assert "--encoding" in message
    assert ranked(cli, labels, "--encoding", encoding) == [name, "d", "a", "c"]


def test_an_unknown_encoding_is_wrong_usage(cli):
    assert "not 'runes'" in cli.error(*arguments(cli, b"a"), "--encoding", "runes", status=2)


@pytest.mark.parametrize(
    "labels",
    [
        b"[]",
        b'["a", "b"',
        b'["a"]\n["b"]',
        b'[{"id": 0, "name": "a"}]',
        b'{"labels": ["a", "b"]}',
        b'{"0": ["a", "b"]}',
        b'{"0": "a", "0": "b"}',
        b'{"hidden_size": 768, "layers": 12}',
        b'{"model_type": "vit"}',
        b'["\\ud83e"]',
    ],
)
def test_other_json_is_refused(cli, labels):
    assert "JSON" in cli.error(*arguments(cli, labels))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (b"0,a,w\n1,b,x\n2,c,y\n3,d,z\n", "several columns of text"),
        (b"a,b,c,d\n", "several columns of text"),
        (b"name,count\na,50\nb,7\nc,9\nd,31\n", "has the class numbers"),
        (b"name,index\na,0\nb, B,1\nc,2\nd,3\n", "line 3 has more cells than the header"),
        (b"name,index\na,0\nb,\nc,2\nd,3\n", "'index' lacks a class number"),
        (b"name,index\na,0\nb,1\nc,1\nd,3\n", "class 1 twice"),
        (b"name,index\n", "no labels"),
    ],
)
def test_an_unclear_table_is_refused(cli, labels, cause):
    assert cause in cli.error(*arguments(cli, labels))


def test_a_file_named_as_json_is_not_read_as_lines(cli):
    (cli.folder / "x.json").write_text('// classes\n["a",\n"b",\n"c", "d"]')
    assert "named as JSON" in cli.error(*arguments(cli, b"")[:-1], "x.json")


def test_numbering_from_one_is_said(cli):
    labels = numbered("{}. {}\n", first=1)
    assert ranked(cli, labels) == RANKED
    assert "numbered from 1" in cli(*arguments(cli, labels)).stderr


def test_imagenet_labels_without_the_background_keep_their_places(cli, corpus):
    words = "run", corpus / "models/mobilenet_v2_224_i8.tflite", "-i", corpus / "inputs/macaw.jpg"
    result = cli(*words, "--labels", corpus / "labels/imagenet_1000.txt")
    assert "macaw (class 89)" in result.stdout
    assert "class 0 is taken as the background" in result.stderr


def test_a_wrong_count_is_said(cli):
    result = cli(*arguments(cli, b"a\nb\n"), "--top", 2)
    assert "labels.txt: there are 2 labels but the model has 4 classes" in result.stderr
    assert "b (class 1)" in result.stdout
    assert "class 3" in result.stdout
    assert "class 0" not in result.stdout


@pytest.mark.parametrize("labels", [b"", b"\n\n", b"a\0\nb\nc\nd\n", PLAIN.encode("utf-32")])
def test_a_file_without_labels_is_refused(cli, labels):
    assert cli.error(*arguments(cli, labels)).startswith("ferrule: labels.txt: ")
