"""Ranking classes, and label files as people save them."""

import numpy as np
import pytest

NAMES = ["tench", "café au lait", "3 wheeler", "🦜, macaw"]
PLAIN = "\n".join(NAMES) + "\n"
RANKED = [NAMES[index] for index in (1, 3, 0, 2)]


def numbered(form, first=0):
    return "".join(form.format(index, name) for index, name in enumerate(NAMES, first)).encode()


def arguments(cli, labels):
    (cli.folder / "labels.txt").write_bytes(labels)
    scores = cli.save("x.npy", np.float32([[0.2, 0.4, 0.1, 0.3]]))
    return "run", cli.echo("float32", [1, 4]), "-i", scores, "--labels", "labels.txt"


def ranked(cli, labels):
    return [entry["label"] for entry in cli.json(*arguments(cli, labels))["outputs"][0]["top"]]


FORMS = {
    "plain": PLAIN.encode(),
    "no last newline": PLAIN.strip().encode(),
    "blank last lines": (PLAIN + "\n \n\n").encode(),
    "mark and crlf": PLAIN.replace("\n", " \r\n").encode("utf-8-sig"),
    "cr": PLAIN.replace("\n", "\r").encode(),
    "utf-16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "utf-16 unmarked": PLAIN.encode("utf-16-le"),
    "indices": numbered("{}  {}\n"),
    "colons": numbered("{}: {}\r\n"),
    "commas": numbered("{},{}\n"),
    "a header": b"Birds and fish\nindex,name\n" + numbered("{},{}\n"),
    "quoted names": numbered('{};"{}"\r\n'),
    "all quoted": b'"index","name"\n' + numbered('"{}","{}"\n'),
    "shuffled": b"".join(reversed(numbered("{}\t{}\n").splitlines(keepends=True))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_names(cli, form):
    assert ranked(cli, FORMS[form]) == RANKED
    assert cli(*arguments(cli, FORMS[form])).stderr == ""


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("a\ncafé\nc\n€\u2018Ÿ".encode("cp1252"), ["café", "€\u2018Ÿ", "a", "c"]),
        (b'"\n"a ""b"""\n""\n7" disc\n', ['a "b"', '7" disc', '"', '""']),
        (b"none\n1 euro\n2 euro\n5 euro\n", ["1 euro", "5 euro", "none", "2 euro"]),
        (b"0 a\n1 b\n3 d\n", ["b", "d", "a", None]),
        (b"a\n\nc\nd\n", [None, "d", "a", "c"]),
        (b"0\n1\n2\n3\n", ["1", "3", "0", "2"]),
        (b"5 euro\n10 euro\n20 euro\n50 euro\n", ["10 euro", "50 euro", "5 euro", "20 euro"]),
    ],
)
def test_gaps_and_numbers_that_are_names(cli, labels, expected):
    assert ranked(cli, labels) == expected


def test_half_of_a_surrogate_pair_is_replaced(cli):
    labels = "a\ud83e\nb\udd9c\n\ud83ec\nd".encode("utf-16", "surrogatepass")
    expected = labels.decode("utf-16", "replace").split()
    assert ranked(cli, labels) == [expected[index] for index in (1, 3, 0, 2)]


def test_numbering_from_one_is_said(cli):
    labels = numbered("{}. {}\n", first=1)
    assert ranked(cli, labels) == RANKED
    assert "numbered from 1" in cli(*arguments(cli, labels)).stderr


def test_a_wrong_count_is_said(cli):
    result = cli(*arguments(cli, b"a\nb\n"), "--top", 2)
    assert "labels.txt: there are 2 labels but the model has 4 classes" in result.stderr
    assert "b (class 1)" in result.stdout
    assert "class 3" in result.stdout
    assert "class 0" not in result.stdout


@pytest.mark.parametrize("labels", [b"", b"\n\n", b"a\0\nb\nc\nd\n", PLAIN.encode("utf-32")])
def test_a_file_without_labels_is_refused(cli, labels):
    assert cli.error(*arguments(cli, labels)).startswith("ferrule: labels.txt: ")
