"""`ferrule explain --html` and `--dot`. A browser and Graphviz draw them in the full tests."""

import json
import re
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import helper

NAME = '</script><img src=x onerror="alert(1)">&amp;\\"\x1b[2J\n\x9b é'
SPELT = '</script><img src=x onerror="alert(1)">&amp;\\"\\x1b[2J\\x0a\\xc2\\x9b é'


@pytest.fixture
def awkward(cli):
    nodes = [
        helper.make_node("Softmax", [f"in {NAME}"], [NAME], NAME),
        helper.make_node("Transpose", [NAME], ["y"]),
    ]
    return cli.model(nodes, [(f"in {NAME}", np.float32, [2, 3])], [("y", np.float32, None)])


class Page(HTMLParser):
    """Each element's tag, attributes and text."""

    def __init__(self, source):
        super().__init__()
        self.elements, self._open = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, "text": "", **dict(attributes)})
        if tag not in ("meta", "input", "br"):
            self._open.append(self.elements[-1])

    def handle_endtag(self, tag):
        self._open.pop()

    def handle_data(self, data):
        for element in self._open:
            element["text"] += data

    def find(self, **wanted):
        wanted = {key.rstrip("_"): value for key, value in wanted.items()}
        return [each for each in self.elements if wanted.items() <= each.items()]

    def text(self, name):
        return self.find(id=name)[0]["text"]


def test_names_stay_text(cli, awkward):
    cli("explain", awkward, "--html", "page", "--runs", 1)
    page = Page((cli.folder / "page").read_text("utf-8"))
    assert len(page.find(tag="script")) == 2
    assert not [each for each in page.elements if "src" in each or "href" in each]
    plan, profile = json.loads(page.text("data"))
    assert plan["layers"][0]["name"] == profile["layers"][0]["name"] == NAME

    for words in ["explain"], ["profile", "--runs", 1], ["compare", "--against", "ref"]:
        printed = cli(*words, awkward).stdout
        assert SPELT in printed
        assert not re.search("[\x1b\x9b]", printed + cli(*words, awkward, "--json").stdout)


@pytest.mark.full
def test_graphviz_draws_the_graph(cli, awkward):
    cli("explain", awkward, "--dot", "graph")
    drawn = subprocess.check_output(["dot", "-Tsvg", "graph"], cwd=cli.folder)
    picture = ElementTree.fromstring(drawn)
    kinds = [each.get("class") for each in picture.iter()]
    assert (kinds.count("node"), kinds.count("edge")) == (4, 3)
    assert f"{SPELT[:60]}..." in picture.itertext()


def drawn(cli, *words, search=""):
    """The page once Chromium has run its script. It can resolve no host."""
    cli("explain", *words, "--html", "page.html", "--runs", 1)
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    command += ["--enable-logging=stderr", f"--user-data-dir={cli.folder / 'browser'}"]
    address = f"{(cli.folder / 'page.html').as_uri()}#{search}"
    done = subprocess.run([*command, address], capture_output=True, encoding="utf-8", timeout=300)
    assert "CONSOLE" not in done.stderr
    return Page(done.stdout)


@pytest.mark.full
def test_a_browser_shows_names_as_text(cli, awkward):
    page = drawn(cli, awkward, search="softmax")
    assert not page.find(tag="img")
    assert NAME in page.text("details")


@pytest.mark.full
def test_a_browser_shows_fallbacks_copies_and_the_arena(cli, corpus):
    words = [corpus / "models/kws_dscnn_i8.tflite", "--plugin", cli.plugin("npu"), "-b", "npu,cpu"]
    plan = cli.json("explain", *words)
    page = drawn(cli, *words)
    assert len(page.find(tag="circle")) == len(plan["layers"]) + 1
    assert len({each["stroke"] for each in page.find(tag="circle")}) == 3
    reasons = [refusal["reason"] for layer in plan["layers"] for refusal in layer["refusals"]]
    assert reasons
    assert all(reason in page.text("fallbacks") for reason in reasons)
    assert page.text("copies").count("→") == sum(e["strategy"] != "direct" for e in plan["edges"])
    assert page.text("arena").count(", steps ") == len(plan["memory"]["blocks"])
    steps = sum(layer["step"] is not None for layer in plan["layers"])
    assert len(re.findall(r"\d [µm]s", page.text("layers"))) == steps


@pytest.mark.full
def test_a_browser_finds_one_of_a_thousand_layers(cli):
    nodes = [
        helper.make_node("Add", [f"t{i}", f"t{max(i - 5, 0)}"], [f"t{i + 1}"], f"sum {i}.")
        for i in range(1000)
    ]
    model = cli.model(nodes, [("t0", np.float32, [4])], [("t1000", np.float32, [4])])
    page = drawn(cli, model, "-b", "ref", search="sum%20765.")
    assert len(page.find(class_="row faded")) == 1000
    assert "765 sum 765. (Add)" in page.text("details")
    assert float(page.find(id="graph")[0]["width"]) <= 120
