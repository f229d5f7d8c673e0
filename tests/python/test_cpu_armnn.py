"""Every row of docs/armnn-layers.md runs on the cpu backend alone."""

import pytest

from layer_oracles import assert_close
from test_armnn_layers import LAID_OUT, OTHERS, Recorder


class OnCpu(Recorder):
    def run(self, *outputs):
        return super().run(*outputs, backends="cpu")


@pytest.mark.parametrize("first", [False, True], ids=["channels last", "channels first"])
@pytest.mark.parametrize("name", LAID_OUT)
def test_a_layer_with_a_layout(name, first):
    graph = OnCpu(first)
    built, expected = LAID_OUT[name](graph)
    assert_close(graph.run(built)[0], graph.laid_out(expected), 1e-4)


@pytest.mark.parametrize("name", OTHERS)
def test_another_layer(name):
    graph = OnCpu()
    built, expected = OTHERS[name](graph)
    if not isinstance(built, list):
        built, expected = [built], [expected]
    for actual, wanted in zip(built and graph.run(*built), expected, strict=True):
        assert_close(actual, wanted, 1e-4)
