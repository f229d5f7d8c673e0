"""Layers with a window or a grid on cpu against ref, with NaNs and infinities among the inputs.

None of them may be left to the code of ref.
"""

import numpy as np
import pytest
from test_cpu_layers import CHANNELS, FLOAT, Case

import ferrule
from cpu_levels import levels
from random_graphs import Model


class HardCase(Case):
    def __init__(self, seed):
        super().__init__(seed)
        self.is_hard = seed % 5 == 3
        self.oddities = (np.nan, np.inf)

    def floats(self):
        self.is_float, self.dtype = True, FLOAT

    def signal(self, shape, encoding=None):
        if not self.is_float or not self.is_hard:
            return self.input(shape, encoding)
        values = self.values(shape)
        # One sign of infinity, since whether two meet in a sum is a matter of its order.
        values.flat[self.between(0, values.size - 1, 3)] = self.pick(*self.oddities)
        return self.graph.input(values)

    def volume(self, spatial, channels):
        most = (0, 700, 45, 14)[spatial] if self.is_large else 8
        return [self.pick(1, 1, 2), *self.between(1, most, spatial), channels]

    def steps(self, image, kernel):
        """Settings that fit the image, which they may enlarge."""
        count = len(kernel)
        strides = self.pick([1] * count, self.between(1, 3, count))
        dilations = self.pick([1] * count, [1] * count, self.between(1, 3, count))
        for i, size in enumerate(kernel):
            image[i + 1] = max(image[i + 1], (size - 1) * dilations[i] + 1)
        pads = [self.between(0, size - 1) for size in kernel * 2]
        return {"strides": strides, "dilations": dilations, "pads": pads}


def resized(case):
    rank = case.between(1, 5)
    shape = [*case.between(1, 5, rank - 1), case.pick(*CHANNELS)]
    axes = sorted(case.random.permutation(rank)[: case.between(1, 3)].tolist())
    most = (0, 900, 60, 16)[len(axes)] if case.is_large else 20
    for axis in axes:
        shape[axis] = case.between(1, most)
    sizes = [case.pick(2 * shape[axis], case.between(1, most), case.between(1, 9)) for axis in axes]
    settings = {
        "interpolation": case.pick("nearest", "linear", "cubic") if case.is_float else "nearest",
        "coordinates": case.pick("asymmetric", "half_pixel", "align_corners", "half_pixel_or_0"),
        "nearest": case.pick("floor", "half_up", "ceil"),
    }
    if settings["interpolation"] != "nearest":
        settings |= {"antialias": case.pick(0, 1), "exclude_outside": case.pick(0, 1)}
    if settings["interpolation"] == "cubic":
        # ref weighs an edge several times, with both signs, which makes a NaN of an infinity there.
        case.oddities = (np.nan, np.nan)
    encoding = case.encoding()
    x = case.signal(shape, encoding)
    y = case.graph.layer("resize", x, axes=axes, sizes=sizes, **settings, **encoding)
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return y, encoding, shape


def resize(case):
    if case.between(0, 2):
        case.floats()
    return case.follow(*resized(case))


def resize_and_rank(case):
    """Doubling small integers is exact, so ties are the same on every backend."""
    case.floats()
    shape = case.volume(2, case.pick(*CHANNELS))
    axis = case.pick(1, 3)
    shape = shape if axis == 3 else [shape[0], shape[3], *shape[1:3]]
    axes = [1, 2] if axis == 3 else [2, 3]
    x = case.graph.input(FLOAT(case.between(-9, 9, shape)))
    sizes = [2 * shape[i] for i in axes]
    interpolation = case.pick("linear", "nearest")
    y = case.graph.layer("resize", x, axes=axes, sizes=sizes, interpolation=interpolation)
    settings = {"reverse": case.pick(0, 1), "dtype": case.pick(np.int32, np.int64)}
    function = case.pick("arg_min", "arg_max")
    return case.graph.layer("arg_reduce", y, function=function, axis=axis, **settings)


def gathered_sum(case):
    """As Col2Im is lowered."""
    case.floats()
    rows, width = case.between(1, 9), case.between(1, 3000 if case.is_large else 40)
    taps, outputs = case.between(1, 9), case.between(1, 3000 if case.is_large else 40)
    runs = (np.arange(outputs) + np.c_[case.between(0, width, taps)]) % (width + 1)
    indices = case.pick(runs, case.random.integers(-width - 1, width + 1, runs.shape))
    x = case.graph.layer("pad", case.signal([rows, width]), pads=[0, 0, 0, 1])
    y = case.graph.layer("gather", x, indices.astype(np.int64), axis=1)
    return case.graph.layer("reduce", y, function="add", axes=[1], keep_dims=case.pick(0, 1))


def grid_sample(case):
    case.floats()
    spatial = case.between(1, 3)
    image = case.volume(spatial, case.pick(*CHANNELS))
    points = [image[0], *case.volume(spatial, 1)[1:-1]]
    grid = case.random.uniform(-1, 1, [*points, spatial]) * case.pick(1, 1.3, 5)
    if case.is_hard:
        grid = np.round(grid * 4) / 4
        grid.flat[case.between(0, grid.size - 1, 3)] = [np.nan, np.inf, -1e30]
    settings = {
        "interpolation": case.pick("nearest", "linear", "linear", "cubic"),
        "coordinates": case.pick("half_pixel", "align_corners", "asymmetric"),
        "border": case.pick("constant", "edge", "reflect"),
    }
    grid = case.graph.input(grid.astype(case.pick(FLOAT, np.float64)))
    y = case.graph.layer("grid_sample", case.signal(image), grid, **settings)
    if not case.between(0, 2):
        y = case.graph.layer("reduce", y, function="add", axes=[spatial])
    return case.follow(y, {}, image[-1:])


def pool(case):
    function = case.pick("max", "max", "mean", "add", "l2", "arg_max")
    if function != "max":
        case.floats()
    spatial = case.between(1, 3)
    image, encoding = case.volume(spatial, case.pick(1, 3, *CHANNELS)), case.encoding()
    kernel = case.between(1, case.pick(3, 9 if spatial < 3 else 4), spatial)
    settings = case.steps(image, kernel) | {"function": function, "window": kernel}
    x = case.signal(image, encoding)
    if function == "arg_max":
        return case.graph.layer("pool", x, **settings)
    settings |= {"count_padding": case.pick(0, 1), "ceil_mode": case.pick(0, 1), **case.clamp()}
    return case.follow(case.graph.layer("pool", x, **settings, **encoding), encoding, image[-1:])


def weighted(case, op, image, outputs, kernel, depth, settings):
    shape = [outputs, *kernel, depth]
    is_variable = case.is_float and not case.between(0, 3)
    weights = case.input(shape) if is_variable else case.weights(shape, 0)
    x = case.signal(image)
    if is_variable and case.pick(True, False):
        return case.graph.layer(op, x, weights, case.input([outputs]), **settings, **case.clamp())
    y, encoding = case.weighted(op, x, weights, outputs, depth * np.prod(kernel), **settings)
    return case.follow(y, encoding, [outputs])


def conv(case):
    if case.pick(True, False):
        case.floats()
    groups, depth, each = case.pick(
        (case.pick(*CHANNELS), 1, 1),
        (case.between(1, 8), 1, 1),
        (case.pick(*CHANNELS[:8]), 1, case.between(2, 4)),
        (case.between(8, 13), *case.pick((2, 2), (4, 4))),
        (case.pick(1, 2), case.pick(*CHANNELS[:10]), case.between(1, 4)),
    )
    spatial = case.pick(1, 2, 2, 3)
    image = case.volume(spatial, groups * depth)
    kernel = case.pick([3] * spatial, case.between(1, (0, 33, 11, 3)[spatial], spatial))
    kernel = kernel if case.is_float else [min(size, 9) for size in kernel]
    return weighted(case, "conv", image, groups * each, kernel, depth, case.steps(image, kernel))


def dilated(case):
    """3x3 with enough channels for Winograd's method."""
    image = [case.pick(1, 2), *case.between(11, 40, 2), case.pick(32, 40, 64)]
    settings = {"dilations": [case.between(2, 5)] * 2, "pads": case.between(0, 5, 4)}
    outputs = case.pick(33, 64, 72)
    weights = case.weights([outputs, 3, 3, image[3]], 0)
    # Sums of about 1, so that a clamp does not hide the size that their rounding goes by.
    weights = weights / FLOAT(3 * image[3] ** 0.5) if case.is_float else weights
    y, encoding = case.weighted("conv", case.signal(image), weights, outputs, 400, **settings)
    pads, reach = settings["pads"], 2 * settings["dilations"][0]
    sizes = [image[i + 1] + pads[i] + pads[i + 2] - reach for i in (0, 1)]
    return case.follow(y, encoding, [image[0], *sizes, outputs])


def transpose_conv(case):
    groups, depth, each = case.pick((case.pick(*CHANNELS[:9]), 1, 1), case.between(1, 4, 3))
    spatial = case.between(1, 3)
    image, kernel = case.volume(spatial, groups * depth), case.between(1, 4, spatial)
    settings = case.steps(image, kernel)
    settings["pads"] = [case.between(-1, (size - 1) // 2) for size in kernel * 2]
    settings["output_padding"] = [case.between(0, stride - 1) for stride in settings["strides"]]
    return weighted(case, "transpose_conv", image, groups * each, kernel, depth, settings)


def assert_close(actual, wanted, where):
    assert actual.shape == wanted.shape, where
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(np.isfinite(actual), finite, where)
    size = np.abs(wanted[finite]).max(initial=1)
    np.testing.assert_allclose(actual[finite], wanted[finite], 0, 1e-4 * size, err_msg=where)


@pytest.mark.parametrize(
    "draw",
    [resize, resize_and_rank, gathered_sum, grid_sample, pool, conv, dilated, transpose_conv],
)
@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.full)], ids=["few", "many"]
)
def test_windows_agree_with_ref(draw, seeds):
    for seed in seeds[:: 3 if draw is dilated else 1]:
        case = HardCase(seed)
        model = case.graph.finish(draw(case))
        (wanted,) = model.runner("ref").run()
        for level in levels():
            threads = case.between(2, 4) if case.is_large else 1
            where = f"seed {seed} on {level} with {threads} threads"
            runner = model.runner("cpu", threads=threads, **{"cpu.isa": level})
            (actual,) = runner.run()
            assert "plain " not in str(runner.explain()["layers"]), where
            if wanted.dtype == FLOAT:
                assert_close(actual, wanted, where)
            else:
                np.testing.assert_array_equal(actual, wanted, where, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize(("channels", "window"), [(16, (7, 1)), (45, (4, 2)), (64, (23, 1))])
def test_a_depthwise_window_over_the_whole_input(channels, window, dtype):
    m = Model()
    x = m.random(2, channels, *window, dtype=dtype)
    if dtype is np.float32:
        y = m.Conv(x, m.normal(channels, 1, *window), m.normal(channels), group=channels)
    else:
        weights = m.integers((channels, 1, *window), dtype)
        y = m.QLinearConv(x, 0.1, dtype(3), weights, 0.01, dtype(2), 0.9, dtype(60), group=channels)
    expected = ferrule.load(m.bytes(y), ["ref"]).run(m.feeds)[y]
    for level in levels():
        actual = ferrule.load(m.bytes(y), ["cpu"], 1, {"cpu.isa": level}).run(m.feeds)[y]
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5)


@pytest.mark.parametrize("length", [867, 4099, 20_011])
def test_a_long_line_is_resized_in_pieces(length):
    m = Model()
    how = {"mode": "cubic", "coordinate_transformation_mode": "asymmetric"}
    y = m.Resize(m.random(1, length), None, None, np.int64([1, 2 * length]), **how)
    expected = ferrule.load(m.bytes(y), ["ref"]).run(m.feeds)[y]
    for level in levels():
        actual = ferrule.load(m.bytes(y), ["cpu"], 2, {"cpu.isa": level}).run(m.feeds)[y]
        np.testing.assert_allclose(actual, expected, 0, 1e-5)
