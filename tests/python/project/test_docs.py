"""The manual names only pages, headings, files and targets that exist."""

import re

import pytest

from checkout import ROOT
from operators_page import write_page
from pins import assert_pinned

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("[de]*/README.md")])
FOLDERS = "bench|cli|cmake|conformance|delegate|demo|docs|dropin|examples|include|python|scripts"
FOLDERS += "|src|tests"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([\w./-]*)(?:#([\w-]+))?\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), path


@each_page
def test_files_and_targets_exist(page):
    text = page.read_text()
    for path in re.findall(rf"`((?:{FOLDERS})/[a-z0-9_./-]*)`", text):
        assert (ROOT / path).exists()
    phony = re.search(r"^\.PHONY:((?:.*\\\n)*.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    targets = {*phony[1].split(), *(f"bench-{path.stem}" for path in ROOT.glob("bench/*.py"))}
    assert set(re.findall(r"`make ([a-z0-9-]+)[` ]", text)) <= targets


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\((docs/[\w/-]+\.md)", prose_of(ROOT / "README.md")))
    assert {ROOT / path for path in linked} == set(ROOT.glob("docs/**/*.md"))


def test_the_code_names_only_pages_that_exist():
    sources = [ROOT / "Makefile", ROOT / "pyproject.toml", ROOT / "cli/ferrule.1"]
    for folder in FOLDERS.split("|"):
        sources += (x for x in (ROOT / folder).rglob("*") if x.suffix in (".c", ".h", ".cl", ".py"))
    for source in sources:
        if not source.is_relative_to(ROOT / "tests/abi"):  # released headers never change
            for path in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text()):
                assert (ROOT / path).exists(), source


def test_the_operators_page_is_up_to_date():
    assert_pinned(ROOT / "docs/operators.md", write_page())
