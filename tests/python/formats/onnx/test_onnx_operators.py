"""Seeded comparisons with ONNX Runtime where the node suite is thin: older opsets, operands that
are constants or inputs, open shapes, and combinations of attributes."""

import numpy as np
import pytest
from scipy import stats

import ferrule
import onnx_oracle
from onnx_builder import Builder, element_type, floats, int64s

SEEDS = 12


class Dice(Builder):
    """A builder that makes its choices at random."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        super().__init__(open_shapes=seed % 2 == 1)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def ints(self, count, least, most):
        return self.random.integers(least, most + 1, count).tolist()

    def shape(self, least_rank=1, most_rank=4):
        return self.ints(self.pick(*range(least_rank, most_rank + 1)), 1, 5)

    def axis(self, rank):
        return self.pick(*range(-rank if self.opset >= 11 else 0, rank))

    def values(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def data(self, *shape):
        return self.input(self.values(*shape))

    def either(self, value):
        """As a constant or as an input."""
        return self.pick(self.constant, self.input)(value)

    def listed(self, name, values, since):
        """The inputs and attributes for a list that became an input in that opset."""
        if self.opset >= since:
            return [self.either(int64s(*values))], {}
        return [], {name: values}

    def window(self, rank):
        kernel = self.ints(rank, 1, 3)
        attributes = {"kernel_shape": kernel, "strides": self.ints(rank, 1, 2)}
        return {**attributes, "pads": [self.pick(*range(size)) for size in 2 * kernel]}


def conv(d):
    d.opset = d.pick(7, 11, 22)
    rank, groups = d.pick(1, 2, 2, 3), d.pick(1, 1, 2, 3)
    window = d.window(rank)
    if d.pick(False, False, True):
        del window["pads"]
        window["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    else:
        window["dilations"] = d.ints(rank, 1, 2)
    inputs, outputs = d.ints(2, 1, 3)
    x = d.data(d.pick(1, 2), inputs * groups, *d.ints(rank, 5, 8))
    weights = d.either(d.values(outputs * groups, inputs, *window["kernel_shape"]))
    bias = [d.either(d.values(outputs * groups))][: d.pick(0, 1)]
    return d.node("Conv", x, weights, *bias, group=groups, **window)


def conv_transpose(d):
    d.opset = d.pick(7, 11)
    rank, groups = d.pick(1, 2, 2), d.pick(1, 2)
    window, sizes = d.window(rank), d.ints(rank, 4, 6)
    form = d.pick("pads", "auto_pad", "output_shape")
    if form == "pads":
        window["dilations"] = d.ints(rank, 1, 2)
        window["output_padding"] = [d.pick(*range(stride)) for stride in window["strides"]]
    else:
        window = {"kernel_shape": d.ints(rank, 3, 4), "strides": window["strides"]}
        doubled = np.multiply(sizes, window["strides"]).tolist()
        window[form] = d.pick("SAME_UPPER", "SAME_LOWER") if form == "auto_pad" else doubled
    inputs, outputs = d.ints(2, 1, 3)
    weights = d.either(d.values(inputs * groups, outputs, *window["kernel_shape"]))
    x, bias = d.data(2, inputs * groups, *sizes), d.either(d.values(outputs * groups))
    return d.node("ConvTranspose", x, weights, bias, group=groups, **window)


def pool(d):
    d.opset = d.pick(8, 10, 19)
    rank = d.pick(1, 2, 3)
    x, window = d.data(2, 3, *d.ints(rank, 4, 7)), d.window(rank)
    rounding = {"ceil_mode": d.pick(0, 1)} if d.opset >= 19 else {}
    return [
        *d.node("MaxPool", x, outputs=2, storage_order=d.pick(0, 1), **window, **rounding),
        d.node("AveragePool", x, count_include_pad=d.pick(0, 1), **window, **rounding),
        d.node("LpPool", x, p=d.pick(1, 2, 3), **window),
        *(d.node(f"Global{kind}Pool", x) for kind in ("Max", "Average", "Lp")),
    ]


def gemm(d):
    d.opset = d.pick(7, 11, 13)
    m, k, n = d.ints(3, 1, 5)
    flip_a, flip_b = d.ints(2, 0, 1)
    a = d.data(*((k, m) if flip_a else (m, k)))
    b = d.either(d.values(*((n, k) if flip_b else (k, n))))
    c = d.either(d.values(*d.pick((n,), (n,), (1,), (), (m, 1), (1, n), (m, n))))
    factors = {"alpha": d.pick(1.0, 1.0, -0.5), "beta": d.pick(1.0, 0.0, 2.0)}
    return d.node("Gemm", a, b, c, transA=flip_a, transB=flip_b, **factors)


def softmax(d):
    d.opset = d.pick(7, 11, 13)
    shape = d.shape(2)
    x, axis = d.data(*shape), d.pick({}, {"axis": d.axis(len(shape))})
    return [d.node(name, x, **axis) for name in ("Softmax", "LogSoftmax", "Hardmax")]


def reduce(d):
    d.opset = d.pick(7, 11, 13, 18)
    shape = d.shape()
    x = d.input(np.abs(d.values(*shape)) + 0.1)
    axes = list({axis % len(shape): axis for axis in [d.axis(len(shape)) for _ in "ab"]}.values())
    results = []
    for kind in [
        "Sum",
        "Mean",
        "Max",
        "Min",
        "Prod",
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "SumSquare",
    ]:
        inputs, attributes = d.listed("axes", axes, 13 if kind == "Sum" else 18)
        results.append(d.node(f"Reduce{kind}", x, *inputs, keepdims=d.pick(0, 1), **attributes))
    return results


def cut_and_join(d):
    d.opset = d.pick(7, 10, 11, 13)
    shape = d.ints(3, 3, 6)
    x, axis = d.data(*shape), d.axis(3)
    bounds = {"starts": d.ints(2, -3, 1), "ends": [d.pick(-1, 2**63 - 1), 9], "axes": [2, 0]}
    if d.opset < 10:
        sliced = d.node("Slice", x, **bounds)
    else:
        sliced = d.node("Slice", x, *(d.either(int64s(*item)) for item in bounds.values()))
    inputs, attributes = d.listed("split", [1, shape[axis] - 1], 13)
    first, second = d.node("Split", x, *inputs, outputs=2, axis=axis, **attributes)
    inputs, attributes = d.listed("axes", [0, 3], 13)
    wide = d.node("Unsqueeze", x, *inputs, **attributes)
    return [
        sliced,
        d.node("Concat", second, first, x, axis=axis),
        d.node("Squeeze", wide, *inputs, **attributes),
        d.node("Flatten", wide, axis=d.axis(5)),
        d.node("Reshape", x, d.either(int64s(0, -1))),
    ]


def pad(d):
    d.opset = d.pick(7, 11, 19)
    x, mode = d.data(3, 4, 5), d.pick("constant", "reflect", "edge")
    pads = d.ints(6, -1 if mode == "constant" else 0, 2)
    if d.opset < 11:
        return d.node("Pad", x, pads=pads, mode=mode, value=1.5)
    return d.node("Pad", x, d.either(int64s(*pads)), d.either(np.float32(1.5)), mode=mode)


def clip(d):
    d.opset = d.pick(7, 11, 13)
    x, (low, high) = d.data(4, 5), d.values(2)
    if d.opset < 11:
        return d.node("Clip", x, min=-abs(float(low)), max=abs(float(high)))
    return d.node("Clip", x, d.pick(None, d.either(low)), d.either(high))


def upsample(d):
    d.opset = d.pick(7, 9, 10, 10)
    x, mode = d.data(1, 2, 5, 6), d.pick("nearest", "linear")
    if d.opset == 10:
        return d.node("Resize", x, d.either(floats(1, 1, 0.75, d.pick(0.4, 2))), mode=mode)
    scales = [1.0, 1.0, d.pick(1.5, 2.0), d.pick(1.0, 3.0)]
    if d.opset == 7:
        return d.node("Upsample", x, scales=scales, mode=mode)
    return d.node("Upsample", x, d.either(floats(*scales)), mode=mode)


def resize(d):
    d.opset = d.pick(11, 13, 19)
    mappings = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {
        "mode": d.pick("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": d.pick(*mappings),
        "nearest_mode": d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    sizes = int64s(1, 2, d.pick(2, 8, 16), d.pick(1, 4, 16))
    # The oracle takes a list of open length for an empty one.
    by_size = [floats(), sizes if d.open_shapes else d.either(sizes)]
    by_scale = [d.either(floats(1, 1, d.pick(0.5, 2, 4), d.pick(0.25, 2)))]
    return d.node("Resize", d.data(1, 2, 4, 8), floats(), *d.pick(by_size, by_scale), **attributes)


def normalise(d):
    d.opset = d.pick(9, 15, 21)
    shape = [2, 6, *d.ints(d.pick(1, 2, 3), 2, 4)]
    x, axis = d.data(*shape), d.axis(len(shape))
    scale, bias, mean, variance = (d.either(np.abs(d.values(6)) + 0.1) for _ in range(4))
    results = [
        d.node("BatchNormalization", x, scale, bias, mean, variance, epsilon=0.01),
        d.node("InstanceNormalization", x, scale, bias),
        d.node("LpNormalization", x, axis=axis, p=d.pick(1, 2)),
        d.node("LRN", d.data(1, 7, 2, 3), size=d.pick(3, 5), alpha=0.5, bias=2.0),
    ]
    if d.opset == 21:
        results.append(d.node("GroupNormalization", x, scale, bias, num_groups=d.pick(1, 2, 3)))
        gains = d.either(d.values(*shape[axis:]))
        results += d.node("LayerNormalization", x, gains, axis=axis, outputs=3)
    return results


def select(d):
    d.opset = d.pick(11, 17)
    shape = d.shape()
    axis = d.axis(len(shape))
    x = d.input(d.random.integers(-1, 2, shape).astype(np.float32))
    count = d.either(int64s(d.pick(1, shape[axis])))
    keep = d.either(d.random.random(shape[axis]) < 0.7)
    return [
        d.node("Neg", d.node("NonZero", x)),
        d.node("Compress", x, keep, axis=axis),
        *d.node("TopK", x, count, axis=axis, largest=d.pick(0, 1), outputs=2),
        *d.node("Unique", x, sorted=d.pick(0, 1), outputs=4, **d.pick({}, {"axis": axis})),
    ]


def suppress(d):
    d.opset = 11
    corners = d.random.random((2, 30, 2))
    boxes = np.concatenate([corners, corners + 0.4], axis=2).astype(np.float32)
    limits = [int64s(d.pick(3, 2**31)), floats(0.3), floats(d.pick(0.0, 1.0))]
    inputs = [d.input(boxes), d.data(2, 3, 30), *map(d.either, limits[: d.pick(2, 3)])]
    return d.node("NonMaxSuppression", *inputs, center_point_box=d.pick(0, 1))


def regions(d):
    d.opset = d.pick(10, 16)
    corners = d.random.uniform(-4, 16, (5, 2))
    boxes = np.hstack([corners, corners + d.random.uniform(0.5, 12, (5, 2))]).astype(np.float32)
    inputs = d.data(2, 3, 8, 9), d.input(boxes), d.either(int64s(*d.ints(5, 0, 1)))
    bins = {"output_height": d.pick(1, 3), "output_width": 2, "sampling_ratio": d.pick(0, 2)}
    return d.node("RoiAlign", *inputs, spatial_scale=0.5, **bins)


def integers(d):
    d.opset = 18
    dtype = d.pick(np.int32, np.int64)
    a = d.input(d.random.integers(-50, 50, (3, 1, 4)).astype(dtype))
    b = d.either(d.random.choice([-7, -2, 3, 5], (2, 4)).astype(dtype))
    start, limit, step = (d.either(dtype(x)) for x in (*d.ints(2, -9, 9), d.pick(-2, 1, 3)))
    return [
        *(d.node(name, a, b) for name in ("Div", "Mod", "Max", "Less", "BitwiseXor")),
        d.node("Mod", a, b, fmod=1),
        d.node("Range", start, limit, step),
        d.node("Range", d.either(dtype(-2e9)), dtype(2e9), dtype(1e9), __note="of some tool"),
        d.node("Cast", a, to=element_type(d.pick(np.int8, np.uint16, np.bool_, np.float16))),
    ]


def attention(d):
    d.opset = 23
    shared, group, length = d.ints(3, 1, 3)
    heads = {"q_num_heads": shared * group, "kv_num_heads": shared}
    x = [d.data(2, length, count * 4) for count in (shared * group, shared, shared)]
    past = [d.data(2, shared, 3, 4) for _ in "kv"]
    mask = d.pick(None, d.data(2, 1, length, length + 3))
    return d.node("Attention", *x, mask, *past, is_causal=d.pick(0, 1), outputs=3, **heads)


def hidden_attention(d):
    """The first query of the first sequence sees no key."""
    d.opset = 24
    x = [d.data(2, 2, length, 4) for length in (3, 5, 5)]
    seen = d.random.random((2, 1, 3, 5)) < 0.7
    seen[0, 0, 0] = False
    mask = d.pick(seen, np.where(seen, 3 * d.values(2, 1, 3, 5), -np.inf).astype(np.float32))
    lengths = d.pick([], [None, None, d.input(int64s(*d.ints(2, 3, 5)))])
    attributes = {"is_causal": d.pick(0, 1), "softcap": d.pick(0.0, 1.5)}
    return d.node("Attention", *x, d.either(mask), *lengths, **attributes)


def unpool(d):
    x, window = d.data(2, 2, *d.ints(2, 3, 7)), {"kernel_shape": [2, 2], "strides": [2, 2]}
    padding = d.pick({}, {"auto_pad": "VALID", "pads": [1] * 4})
    y, indices = d.node("MaxPool", x, outputs=2, **window, **padding)
    return d.node("MaxUnpool", y, indices, d.node("Shape", x), **window)


FAMILIES = [
    conv, conv_transpose, pool, gemm, softmax, reduce, cut_and_join, pad, clip, upsample, resize,
    normalise, select, suppress, regions, integers, attention, hidden_attention, unpool,
]  # fmt: skip


def check(family, seeds, backends):
    for seed in seeds:
        print("seed", seed)
        d = Dice(seed)
        onnx_oracle.assert_agrees(d.model(family(d)), d.feeds, backends)


@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches(family, backends):
    check(family, range(SEEDS), backends)


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_at_length(family, backends):
    check(family, range(SEEDS, 20 * SEEDS), backends)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("threads", [1, 2])
def test_cpu_picks_elements_from_rows(dtype, threads):
    random = np.random.default_rng(0)
    x = random.standard_normal((3, 70, 19), np.float32)
    indices = random.integers(-19, 19, (3, 70, 41), dtype)
    b = Builder()
    net = ferrule.load(
        b.bytes(b.node("GatherElements", b.input(x), b.input(indices), axis=-1)), threads=threads
    )
    np.testing.assert_array_equal(*net.run(b.feeds).values(), np.take_along_axis(x, indices, -1))
    assert {layer["backend"] for layer in net.explain()["layers"]} == {"cpu"}
    for index in 19, -20, np.iinfo(dtype).min:
        indices[2, 69, 40] = index
        with pytest.raises(ferrule.Error, match=f"index {index} is out of range"):
            net.run([x, indices])


def test_a_random_operator_that_is_refused_leaves_a_sound_model(cli):
    b = Builder()
    (cli.folder / "model").write_bytes(b.bytes(b.node("RandomNormal", shape=[2], unheard=1)))
    cli("save", "model", "-o", "saved")
    assert "the attribute 'unheard' is not implemented" in cli.error("run", "saved")


def test_random_numbers_have_their_distributions_and_go_on_until_a_reset(backends):
    b = Builder(open_shapes=True)
    x = b.input(np.zeros((50, 100), np.float32))
    results = {
        b.node("RandomNormalLike", x): stats.norm(),
        b.node("RandomNormal", shape=[50, 100], mean=3.0, scale=0.5, seed=7.0): stats.norm(3, 0.5),
        b.node("RandomUniformLike", x, low=-1.0, high=4.0): stats.uniform(-1, 5),
        b.node("RandomUniform", shape=[50, 100], dtype=element_type("d")): stats.uniform(),
    }
    net = ferrule.load(b.bytes(*results), backends, options={"seed": 0})
    first, second = net.run(b.feeds), net.run(b.feeds)
    assert [(y.shape, y.dtype.char) for y in first.values()] == [((50, 100), c) for c in "fffd"]
    for name, distribution in results.items():
        assert stats.kstest(np.ravel([first[name], second[name]]), distribution.cdf).pvalue > 1e-3
    series = [y.ravel() for y in (*first.values(), *second.values())]
    assert np.abs(np.corrcoef(series) - np.eye(8)).max() < 0.06
    net.reset()
    np.testing.assert_equal(net.run(b.feeds), first)


def test_only_noise_with_a_seed_repeats(backends):
    b = Builder()
    x = b.input(np.zeros(64, np.float32))
    model = b.bytes(b.node("RandomNormalLike", x), b.node("RandomUniformLike", x, seed=3.0))

    def draws(**options):
        net = ferrule.load(model, backends, options=options)
        runners = [net.runner(), net.runner()]
        runs = [runner.run(b.feeds) for runner in runners]
        runners[0].reset()
        runs.append(runners[0].run(b.feeds))
        assert not net.compare(b.feeds, ["ref"], {"optimise": 0}).differs
        return [{y.tobytes() for y in ys} for ys in zip(*map(dict.values, runs), strict=True)]

    unseeded, first, second = draws(), draws(seed=1), draws(seed=2)
    assert [len(each) for each in (*unseeded, *first)] == [3, 1, 1, 1]
    assert first == draws(seed=1)
    assert first[0] != second[0]
    assert unseeded[1] == first[1] == second[1]
