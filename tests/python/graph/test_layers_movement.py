"""Layers that move, pick or place values, on `ref`."""

import numpy as np
import pytest

from graphs import Error, Graph, Quantised, run_layer
from layer_oracles import assert_same, integers


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


@pytest.mark.parametrize(
    ("op", "settings", "shape"),
    [
        ("reshape", {"shape": [-1, 2]}, (6, 2)),
        ("reshape", {"shape": [0, -1], "copy_zeros": 1}, (3, 4)),
        ("reshape", {"shape": [3, 1, 4]}, (3, 1, 4)),
        ("squeeze", {}, (3, 4)),
        ("squeeze", {"axes": -2}, (3, 4)),
        ("unsqueeze", {"axes": [-1, 0]}, (1, 3, 1, 4, 1)),
        ("flatten", {"axis": 0}, (1, 12)),
        ("flatten", {"axis": 3}, (12, 1)),
        ("copy", {}, (3, 1, 4)),
    ],
)
def test_reshapes(op, settings, shape):
    assert_same(run_layer(op, counting(3, 1, 4), **settings), counting(*shape))


@pytest.mark.parametrize("seed", range(40))
def test_transposes_slices_and_tiles(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 5))
    x = counting(
        *rng.integers(seed % 8 > 0, 6, rank),
        dtype=[np.int8, np.float16, np.float32, np.int64][seed % 4],
    )
    order = rng.permutation(rank)
    assert_same(run_layer("transpose", x, permutation=order), x.transpose(order))
    assert_same(run_layer("transpose", x), x.T)
    repeats = rng.integers(1, 3, rank)
    assert_same(run_layer("tile", x, repeats=repeats), np.tile(x, repeats))

    far = [-(2**63), 2**63 - 1]
    for axis in order:
        for _ in range(3):
            start, end = rng.choice([*range(-7, 7), *far * 4], 2)
            step = rng.choice([-3, -2, -1, -1, 1, 1, 2, *far])
            cut = (slice(None),) * axis + (slice(start, end, step),)
            y = run_layer(
                "slice",
                x,
                starts=start,
                ends=end,
                steps=step,
                axes=axis - rank,
                options={"views": seed % 2},
            )
            assert_same(y, x[cut])
    assert_same(run_layer("slice", x, steps=[-1] * rank), np.flip(x))


def test_split_and_concat():
    x = counting(2, 7)
    for settings, cuts in ({}, [3, 6]), ({"sizes": [0, -1, 2]}, [0, 5]):
        parts = run_layer("split", x, outputs=3, **settings)
        for part, expected in zip(parts, np.split(x, cuts, 1), strict=True):
            assert_same(part, expected)
        for views in 0, 1:
            assert_same(run_layer("concat", *parts, options={"views": views}), x)
    assert_same(run_layer("concat", x, x[:1], axis=0), np.concatenate([x, x[:1]]))
    assert_same(run_layer("concat", x[:0], x[:0], axis=0), x[:0])


def test_concat_rescales():
    four = np.int8([4])
    assert run_layer(
        "concat", Quantised(four, 0.5), Quantised(four, 0.25), scale=0.25
    ).tolist() == [8, 4]


@pytest.mark.parametrize("border", ["constant", "reflect", "symmetric", "edge", "wrap"])
def test_padding(border):
    x = counting(3, 1, 4, 2)
    y = run_layer("pad", x, pads=[7, 2, 0, 1, 0, 9], axes=[0, 1, 2], border=border)
    assert_same(y, np.pad(x, [(7, 1), (2, 0), (0, 9), (0, 0)], border))
    y = run_layer("pad", x, pads=[-1, 2], axes=[-2], border=border)
    assert_same(y, np.pad(x[:, :, 1:], [(0, 0), (0, 0), (0, 2), (0, 0)], border))


def test_padding_values():
    assert run_layer("pad", Quantised(np.int8([1]), 1, -5), pads=[1, 1]).tolist() == [-5, 1, -5]
    assert run_layer("pad", np.float16([]), np.float16(7), pads=[1, 1]).tolist() == [7, 7]


def test_broadcast():
    x = counting(3, 1)
    assert_same(run_layer("broadcast", x, shape=[2, 1, 4]), np.broadcast_to(x, (2, 3, 4)))
    assert_same(run_layer("broadcast", x, shape=[1, 1, 1]), x[None])


def test_a_pixel_shuffle():
    x = counting(2, 12, 2, 3)
    y = run_layer("depth_to_space", x, window=[2, 3], channels_first=1, reverse=1)
    assert_same(y, x.reshape(2, 2, 2, 3, 2, 3).transpose(0, 1, 4, 2, 5, 3).reshape(2, 2, 4, 9))
    assert_same(run_layer("space_to_depth", y, window=[2, 3], channels_first=1, reverse=1), x)


@pytest.mark.parametrize(
    ("op", "settings", "oracle"),
    [
        ("transpose", {"permutation": [2, 0, 1]}, lambda x: x.transpose(2, 0, 1)),
        ("reshape", {"shape": [1, 2, 4, 3, 1]}, lambda x: x.reshape(1, 2, 4, 3, 1)),
        ("slice", {"axes": 1, "steps": -2}, lambda x: x[:, ::-2]),
        ("slice", {"axes": 1, "starts": 3}, lambda x: x[:, 3:]),
        ("broadcast", {"shape": [2, 1, 1, 1]}, lambda x: np.stack([x, x])),
    ],
)
def test_per_axis_scales_follow_their_values(op, settings, oracle):
    x = Quantised(
        integers(np.random.default_rng(0), np.int8, 2, 4, 3), [1, 2, 4, 8], [0, 1, 2, 3], 1
    )
    for source in Graph.input, Graph.constant:
        graph = Graph()
        moved = graph.layer("transpose", graph.layer(op, source(graph, x), **settings))
        assert_same(graph.run(graph.layer("dequantise", moved))[0], np.float32(oracle(x.real())).T)


def test_gathers():
    x, indices = counting(2, 3, 4), np.int32([[2, -3], [0, -1]])
    assert_same(run_layer("gather", x, indices, axis=1), x[:, indices])
    assert_same(run_layer("gather", x, np.int64(1), axis=0), x[1])
    assert_same(
        run_layer("gather", x, indices, axis=2, batch_dims=1),
        np.stack([x[0][:, [2, -3]], x[1][:, [0, -1]]]),
    )
    assert_same(run_layer("gather_nd", x, np.int64([[1, -1], [0, 0]])), x[[1, 0], [2, 0]])
    assert_same(run_layer("gather_nd", x, indices, batch_dims=1), x[[0, 1], [2, 0], [1, 3]])
    y = run_layer("gather_elements", x, indices[None], axis=1)
    assert_same(y, np.take_along_axis(x[:1, :, :2], indices[None], 1))


@pytest.mark.parametrize(
    ("function", "oracle"),
    [
        ("add", np.add),
        ("sub", np.subtract),
        ("mul", np.multiply),
        ("min", np.minimum),
        ("max", np.maximum),
        (None, None),
    ],
)
def test_scatters_go_in_order(function, oracle):
    x, rows, updates = counting(4, 2), np.int64([1, -1, 1]), counting(3, 2) - 2
    expected = x.copy()
    for row, update in zip(rows, updates, strict=True):
        expected[row] = oracle(expected[row], update) if oracle else update
    assert_same(run_layer("scatter_nd", x, rows[:, None], updates, function=function), expected)
    places = np.stack([rows, rows], 1)
    assert_same(
        run_layer("scatter_elements", x, places, updates, function=function, axis=0), expected
    )


@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63), 2**64 - 1])
@pytest.mark.parametrize(
    "op", ["gather", "gather_nd", "gather_elements", "scatter_nd", "scatter_elements"]
)
def test_an_index_out_of_range_fails_the_run(op, index):
    indices = np.array([[index]] if op.endswith("nd") else [index])
    updates = [counting(1)] if op.startswith("scatter") else []
    with pytest.raises(Error, match=f"an index is {index} but axis 0 has size 3") as raised:
        run_layer(op, counting(3), indices, *updates)
    assert raised.value.code == "input"


def test_positions():
    x = np.float32([[0, 2, -0.0], [np.nan, 0, 1]])
    assert_same(run_layer("shape", x), np.int64([2, 3]))
    graph = Graph()
    coordinates, count = graph.layer("non_zero", graph.input(x))
    found, numbers = graph.run(
        graph.layer("slice", coordinates, ends=count), graph.layer("iota", count=count)
    )
    assert_same(found, np.argwhere(x))
    assert_same(numbers, np.arange(3))
