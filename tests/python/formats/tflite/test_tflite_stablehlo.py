"""The StableHLO operators that LiteRT runs. Windows are checked against the specification's own
formulas, an element at a time, since LiteRT's kernels take only some of their forms."""

import numpy as np
import pytest

import ferrule
import tflite_oracle as oracle
from tflite_builder import Model, Spec, options, single
from tflite_cases import Draw
from tflite_checks import assert_like_litert, assert_matches, run
from tflite_samples import add_to, handle

BODIES = {"ADD": np.add, "MULTIPLY": np.multiply, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}


def body_of(model, name, dtype):
    """Without a name, it gives its second input."""
    body = model.subgraph()
    pair = [body.input(dtype, []) for _ in range(2)]
    body.output(body.op(f"STABLEHLO_{name}", pair, Spec(dtype, None, [])) if name else pair[1])
    return body.index


def finish(model, name, arrays, shape, table):
    operands = [model.main.operand(np.asarray(array)) for array in arrays]
    model.main.output(model.main.op(name, operands, Spec(arrays[0].dtype, None, shape), table))
    return model.build()


def some(d, count, chance=2):
    return [axis for axis in range(count) if d.int(1, chance) == 1]


class Windows:
    """Seeded dimension numbers of a gather or scatter, with starts that may be out of range."""

    def __init__(self, d):
        self.x = d.value(d.shape(1, 4)).array
        rank = self.x.ndim
        self.collapsed = some(d, rank)
        self.indexed = [int(axis) for axis in d.rng.permutation(some(d, rank) or [0])]
        self.sizes = [
            1 if axis in self.collapsed else d.pick(size, d.int(1, size))
            for axis, size in enumerate(self.x.shape)
        ]
        self.batch = d.shape(0, 2)
        self.starts = d.ints(-1, 5, [*self.batch, len(self.indexed)], d.pick(np.int32, np.int64))
        self.vector_axis = d.int(0, len(self.batch))
        self.indices = np.moveaxis(self.starts, -1, self.vector_axis).copy()
        if len(self.indexed) == 1 and d.flag():
            self.vector_axis, self.indices = len(self.batch), self.starts[..., 0].copy()
        self.kept = [axis for axis in range(rank) if axis not in self.collapsed]
        total = len(self.batch) + len(self.kept)
        self.window_axes = sorted(map(int, d.rng.permutation(total)[: len(self.kept)]))
        self.batch_axes = [axis for axis in range(total) if axis not in self.window_axes]
        self.shape = np.zeros(total, int)
        self.shape[self.batch_axes] = self.batch
        self.shape[self.window_axes] = [self.sizes[axis] for axis in self.kept]

    def places(self, clamp):
        """Each index of the values, with its index of the operand."""
        for index in np.ndindex(*self.shape):
            start = np.zeros(self.x.ndim, int)
            start[self.indexed] = self.starts[tuple(index[axis] for axis in self.batch_axes)]
            if clamp:
                start = np.clip(start, 0, np.subtract(self.x.shape, self.sizes))
            start[self.kept] += np.array([index[axis] for axis in self.window_axes], int)
            yield index, tuple(start)


@pytest.mark.parametrize("kind", ["f32", "i8", "bool"])
def test_gather(backends, kind):
    for seed in range(40):
        w = Windows(Draw(kind, seed))
        expected = np.zeros(w.shape, w.x.dtype)
        for index, place in w.places(clamp=True):
            expected[index] = w.x[place]
        table = options(
            "StablehloGather",
            offsetDims=w.window_axes,
            collapsedSliceDims=w.collapsed,
            startIndexMap=w.indexed,
            indexVectorDim=w.vector_axis,
            sliceSizes=w.sizes,
        )
        model = finish(Model(), "STABLEHLO_GATHER", [w.x, w.indices], w.shape, table)
        assert_matches(*run(model, [w.x, w.indices], backends), expected, place=f"seed {seed}")


@pytest.mark.parametrize("kind", ["f32", "i32", "bool"])
@pytest.mark.parametrize("name", [None, *BODIES])
def test_scatter(backends, kind, name):
    for seed in range(25):
        d = Draw(kind, seed)
        w, model = Windows(d), Model()
        updates, expected = d.value(list(w.shape)).array, w.x.copy()
        order = [*w.batch_axes, *w.window_axes]  # in which the later of two updates wins
        for index, place in sorted(w.places(False), key=lambda p: [p[0][i] for i in order]):
            if all(0 <= at < size for at, size in zip(place, w.x.shape, strict=True)):
                update = updates[index]
                expected[place] = BODIES[name](expected[place], update) if name else update
        table = options(
            "StablehloScatter",
            updateWindowDims=w.window_axes,
            insertedWindowDims=w.collapsed,
            scatterDimsToOperandDims=w.indexed,
            indexVectorDim=w.vector_axis,
            updateComputationSubgraphIndex=body_of(model, name, w.x.dtype),
        )
        arrays = [w.x, w.indices, updates]
        data = finish(model, "STABLEHLO_SCATTER", arrays, w.x.shape, table)
        assert_matches(*run(data, arrays, backends), expected, place=f"seed {seed}")


def padded(x, filling, dilations, low, high):
    spread = np.full((np.array(x.shape) - 1) * dilations + 1, filling)
    spread[tuple(slice(None, None, step) for step in dilations)] = x
    y = np.pad(spread, np.maximum(0, np.transpose([low, high])), constant_values=filling)
    ends = np.add(y.shape, np.minimum(high, 0))
    return y[tuple(map(slice, np.maximum(np.negative(low), 0), ends))]


def test_pad(backends):
    for seed in range(20):
        d = Draw("f32", seed)
        x, filling = d.floats(np.add(d.shape(), 2)), d.floats(())
        low, high, gaps = (d.ints(least, 2, x.ndim).tolist() for least in (-1, -1, 0))
        expected = padded(x, filling, np.add(gaps, 1), low, high)
        table = options(
            "StablehloPad", edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=gaps
        )
        model = finish(Model(), "STABLEHLO_PAD", [x, filling], expected.shape, table)
        assert_matches(*run(model, [x, filling], backends), expected, place=f"seed {seed}")


@pytest.mark.parametrize("name", BODIES)
def test_reduce_window(backends, name):
    for seed in range(12):
        d, model = Draw("f32", seed), Model()
        x, initial = d.floats([*d.shape(0, 2), 24], 0.5, 1.5), d.floats((), 0.8, 1.2)
        spread, low, high = (d.ints(least, 2, x.ndim) for least in (1, 0, 0))
        low[-1] = d.int(-2, 2)
        y = padded(x, initial, spread, low, high)
        strides, dilations = d.ints(1, 3, x.ndim), d.ints(1, 2, x.ndim)
        taps = [d.int(1, min((n + 1) // 2, 11)) for n in y.shape]
        reach = (np.array(taps) - 1) * dilations + 1
        views = np.lib.stride_tricks.sliding_window_view(y, reach)
        views = views[tuple(slice(None, None, step) for step in [*strides, *dilations])]
        expected = BODIES[name].reduce(views, tuple(range(x.ndim, 2 * x.ndim)), initial=initial)
        table = options(
            "StablehloReduceWindow",
            windowDimensions=taps,
            windowStrides=strides.tolist(),
            baseDilations=spread.tolist(),
            windowDilations=dilations.tolist(),
            padding=np.transpose([low, high]).ravel().tolist(),
            bodySubgraphIndex=body_of(model, name, np.float32),
        )
        data = finish(model, "STABLEHLO_REDUCE_WINDOW", [x, initial], expected.shape, table)
        assert_matches(*run(data, [x, initial], backends), expected, place=f"seed {seed}")


@pytest.mark.parametrize(
    ("name", "function", "kinds"),
    [
        *((name, function, "f32 i32 i8 bool") for name, function in BODIES.items()),
        ("AND", np.bitwise_and, "i32 bool"),
        ("OR", np.bitwise_or, "i32 bool"),
        ("SHIFT_LEFT", np.left_shift, "i8 i32"),
    ],
)
def test_arithmetic(backends, name, function, kinds):
    for kind in kinds.split():
        d = Draw(kind, 0)
        a, b = d.value([3, 7]), d.value([3, 7], positive=name == "SHIFT_LEFT")
        model, inputs = single(f"STABLEHLO_{name}", [a, b], d.like(a))
        assert_matches(*run(model, inputs, backends), function(a.array, b.array), place=kind)


@pytest.mark.parametrize("count", [1, 2, 3, 6])
def test_case_takes_its_last_branch_for_an_index_out_of_range(backends, count):
    model, row = Model(), Spec(np.float32, None, [3])
    branches = [model.subgraph() for _ in range(count)]
    for factor, branch in enumerate(branches, 1):
        operands = [branch.input(np.float32, [3]), branch.constant(np.float32(factor))]
        branch.output(branch.op("MUL", operands, row))
    table = options("StablehloCase", branchSubgraphIndices=[branch.index for branch in branches])
    operands = [model.main.input(np.int32, []), model.main.input(np.float32, [3])]
    model.main.output(model.main.op("STABLEHLO_CASE", operands, row, table))
    x = np.float32([1, 2, 3])
    for index in range(-1, count + 1):
        (y,) = run(model.build(), [np.int32(index), x], backends)
        assert_matches(y, x * (index + 1 if 0 <= index < count else count))


def test_a_case_changes_a_variable_only_in_the_branch_that_it_takes(backends):
    model, row = Model(), Spec(np.float32, None, [3])
    main, branches = model.main, [model.subgraph() for _ in range(3)]
    for factor, branch in enumerate(branches, 1):
        x = branch.input(np.float32, [3])
        add_to(
            branch, handle(branch), branch.op("MUL", [x, branch.constant(np.float32(factor))], row)
        )
        branch.output(x)
    index, x = main.input(np.int32, []), main.input(np.float32, [3])
    main.op("ASSIGN_VARIABLE", [handle(main), x], [])
    table = options("StablehloCase", branchSubgraphIndices=[branch.index for branch in branches])
    main.op("STABLEHLO_CASE", [index, x], row, table)
    main.output(main.op("READ_VARIABLE", [handle(main)], row))
    for index in range(3):
        (y,) = run(model.build(), [np.int32(index), np.float32([1, 2, 3])], backends)
        assert_matches(y, np.float32([1, 2, 3]) * (index + 2))


@pytest.mark.parametrize(("algorithm", "length"), [(0, 2), (1, 3), (2, 2)])
@pytest.mark.parametrize("dtype", [np.uint32, np.int32, np.uint64])
def test_random_bits(backends, algorithm, length, dtype):
    state = np.uint64([0xFEDCBA9876543210, 2**32 - 2, 7 << 40][:length])
    outputs = [Spec(np.uint64, None, [length]), Spec(dtype, None, [3, 5])]
    table = options("StablehloRngBitGenerator", algorithm=algorithm)
    model, inputs = single("STABLEHLO_RNG_BIT_GENERATOR", [state], outputs, table)
    assert_like_litert(model, inputs, backends, oracle.OPTIMISED)


@pytest.mark.parametrize(
    ("body", "fields", "words"),
    [
        ("SHIFT_LEFT", {}, "its body is not a single ADD"),
        ("ADD", {"insertedWindowDims": [1]}, "its axis 1 is repeated, or is not one of 1"),
        ("ADD", {"insertedWindowDims": []}, "its windows have 0 axes and drop 0"),
        ("ADD", {"indexVectorDim": 3}, "its index_vector_dim is 3"),
    ],
)
def test_a_wrong_scatter_is_explained(body, fields, words):
    model = Model()
    sound = {"insertedWindowDims": [0], "scatterDimsToOperandDims": [0], "indexVectorDim": 1}
    sound["updateComputationSubgraphIndex"] = body_of(model, body, np.int32)
    arrays = [np.int32([1, 2]), np.int32([[0]]), np.int32([3])]
    table = options("StablehloScatter", **sound | fields)
    with pytest.raises(ferrule.Error, match=words):
        ferrule.load(finish(model, "STABLEHLO_SCATTER", arrays, [2], table))
