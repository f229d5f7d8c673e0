"""Runs every row of docs/armnn-layers.md on each backend alone, and checks that the row says what
was built."""

import pytest

from armnn_rows import LAID_OUT, LAID_OUT_ROWS, OTHER_ROWS, OTHERS, Recorder, names_in
from graphs import Error
from layer_oracles import assert_close

TOLERANCES = {"ref": 1e-5, "cpu": 1e-4, "opencl": 1e-4}
REFUSED_BY_OPENCL = "DetectionPostProcess"
each_backend = pytest.mark.parametrize(
    "backend", ["ref", "cpu", pytest.param("opencl", marks=pytest.mark.full)]
)


def assert_gives(name, graph, built, expected):
    if graph.backend == "opencl" and name.startswith(REFUSED_BY_OPENCL):
        with pytest.raises(Error, match="no kernel for detect"):
            graph.run(*built)
        return
    for actual, wanted in zip(built and graph.run(*built), expected, strict=True):
        assert_close(actual, wanted, TOLERANCES[graph.backend])


def test_the_page_and_the_tests_list_the_same_rows():
    assert sorted(LAID_OUT_ROWS) == sorted(LAID_OUT)
    assert sorted(OTHER_ROWS) == sorted(OTHERS)


@each_backend
@pytest.mark.parametrize("first", [False, True], ids=["channels last", "channels first"])
@pytest.mark.parametrize("name", LAID_OUT)
def test_a_layer_with_a_layout(name, first, backend):
    graph = Recorder(backend, first)
    built, expected = LAID_OUT[name](graph)
    assert graph.used == names_in(LAID_OUT_ROWS[name])
    assert_gives(name, graph, [built], [graph.laid_out(expected)])


@each_backend
@pytest.mark.parametrize("name", OTHERS)
def test_another_layer(name, backend):
    graph = Recorder(backend)
    built, expected = OTHERS[name](graph)
    assert graph.used == names_in(OTHER_ROWS[name])
    if not isinstance(built, list):
        built, expected = [built], [expected]
    assert_gives(name, graph, built, expected)
