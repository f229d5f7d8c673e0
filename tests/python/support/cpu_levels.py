"""The instruction sets that the cpu backend can be made to use here."""

import functools

import numpy as np

from graphs import Error, Graph


@functools.cache
def levels():
    """Those that this build and this processor both have."""
    graph = Graph()
    model = graph.finish(graph.layer("clamp", graph.input(np.ones(1, np.float32)), min=0))
    found = []
    for level in ("portable", "avx2", "avxvnni", "avx512", "neon", "fp16", "dotprod", "i8mm"):
        try:
            model.runner("cpu", **{"cpu.isa": level})
            found.append(level)
        except Error as error:
            if level == "portable" or "cpu.isa" not in str(error):
                raise
    return found
