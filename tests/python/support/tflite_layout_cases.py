"""Seeded one-operator models of the operators that move values. See tflite_cases.py."""

import numpy as np

from tflite_builder import Scale, Spec, Value, constant, options
from tflite_cases import REALS, Case, cases
from tflite_oracle import OPTIMISED

NUMBERS = REALS + " i32 i64"
PLAIN = NUMBERS + " f16 bool"


@cases("RESHAPE", PLAIN + " c64")
def reshape(name, d):
    x = d.value(d.shape(0))
    shape = [int(size) for size in d.rng.permutation([*x.array.shape, 1])]
    if d.flag():
        shape[d.axis(len(shape))] = -1
    if d.flag():
        return Case([x], d.like(x), options("Reshape", newShape=shape))
    return Case([x, d.parameter(shape)], d.like(x))


@cases("SQUEEZE", PLAIN + " c64")
def squeeze(name, d):
    x = d.value([d.pick(1, 1, 3) for _ in range(d.int(1, 5))])
    ones = [axis for axis, size in enumerate(x.array.shape) if size == 1]
    axes = [axis - x.array.ndim * d.flag() for axis in ones if d.flag()]
    return Case([x], d.like(x), options("Squeeze", squeezeDims=axes))


@cases("EXPAND_DIMS", PLAIN + " c64")
def expand_dims(name, d):
    x = d.value(d.shape(0))
    return Case([x, d.parameter(d.axis(x.array.ndim + 1))], d.like(x))


@cases("TRANSPOSE", PLAIN + " c64")
def transpose(name, d):
    x = d.value(d.shape(1, 5))
    order = d.rng.permutation(x.array.ndim) - x.array.ndim * d.ints(0, 1, x.array.ndim)
    return Case([x, d.parameter(order)], d.like(x))


@cases("TILE", "f32 q8 qu8 i32 i64 bool")
def tile(name, d):
    x = d.value(d.shape())
    return Case([x, d.parameter(d.ints(1, 3, x.array.ndim), d.pick(np.int32, np.int64))], d.like(x))


@cases("BROADCAST_TO", PLAIN)
def broadcast_to(name, d):
    shape = d.shape(1, 5)
    x = d.value(d.broadcastable(shape))
    return Case([x, d.parameter(shape, d.pick(np.int32, np.int64))], d.like(x))


@cases("BROADCAST_ARGS", "i32 i64")
def broadcast_args(name, d):
    shape = d.shape(1, 5)
    shapes = [d.parameter(d.broadcastable(shape) or [1], d.dtype) for _ in range(2)]
    return Case(shapes, d.result())


@cases("CONCATENATION", PLAIN)
def concatenation(name, d):
    shape, scale = d.shape(), d.scale()
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.int(1, 4)):
        shape[axis] = d.int(1, 4)
        parts.append(d.value(shape, d.pick(scale, None) if d.kind == "qu8" else scale))
    return Case(parts, Spec(d.dtype, scale), options("Concatenation", axis=axis))


@cases("PACK", NUMBERS)
def pack(name, d):
    shape, scale = d.shape(0, 3), d.scale()
    parts = [d.value(shape, scale) for _ in range(d.int(1, 4))]
    table = options("Pack", valuesCount=len(parts), axis=d.axis(len(shape) + 1))
    return Case(parts, Spec(d.dtype, scale), table)


@cases("UNPACK", REALS + " i32 bool")
def unpack(name, d):
    x = d.value(d.shape())
    axis = d.axis(x.array.ndim)
    count = x.array.shape[axis]
    return Case([x], [d.like(x)] * count, options("Unpack", num=count, axis=axis))


@cases("SPLIT", REALS + " i32")
def split(name, d):
    shape, count = d.shape(), d.int(1, 3)
    axis = d.axis(len(shape))
    shape[axis] *= count
    x = d.value(shape)
    return Case([d.parameter(axis), x], [d.like(x)] * count, options("Split", numSplits=count))


@cases("SPLIT_V", NUMBERS)
def split_v(name, d):
    shape, sizes = d.shape(), d.shape()
    axis = d.axis(len(shape))
    shape[axis] = sum(sizes)
    if d.flag():
        sizes[d.axis(len(sizes))] = -1
    x = d.value(shape)
    operands = [x, d.parameter(sizes), d.parameter(axis)]
    return Case(operands, [d.like(x)] * len(sizes), options("SplitV", numSplits=len(sizes)))


@cases("PAD PADV2", NUMBERS + " f16")
def pad(name, d):
    x = d.value(d.shape())
    operands = [x, d.parameter(d.ints(0, 2, [x.array.ndim, 2]), d.pick(np.int32, np.int64))]
    if name == "PADV2":
        operands.append(d.either(d.value(d.pick([], [1]), x.scale)))
    return Case(operands, d.like(x))


@cases("MIRROR_PAD", NUMBERS)
def mirror_pad(name, d):
    x, mode = d.value(d.shape()), d.int(0, 1)
    pads = [d.ints(0, size - 1 + mode, 2) for size in x.array.shape]
    return Case([x, d.parameter(pads)], d.like(x), options("MirrorPad", mode=mode))


@cases("SLICE", PLAIN + " c64")
def slice_(name, d):
    x, index_type = d.value(d.shape(1, 5)), d.pick(np.int32, np.int64)
    starts = [d.int(0, size - 1) for size in x.array.shape]
    sizes = [d.pick(-1, d.int(1, n - i)) for n, i in zip(x.array.shape, starts, strict=True)]
    return Case([x, d.parameter(starts, index_type), d.parameter(sizes, index_type)], d.like(x))


def slice_bounds(d, columns):
    """All constants or all inputs, since LiteRT crashes on a mixture."""
    role = d.pick("constant", "input")
    return [Value(np.array(column, np.int32), None, role) for column in columns]


def numpy_index(bounds, masks):
    def entry(bit, begin, end, step):
        for kind, item in (("ellipsis", ...), ("newAxis", None), ("shrinkAxis", begin)):
            if masks[f"{kind}Mask"] >> bit & 1:
                return item
        open_begin, open_end = (masks[mask] >> bit & 1 for mask in ("beginMask", "endMask"))
        return slice(None if open_begin else begin, None if open_end else end, step)

    return tuple(entry(bit, *bound) for bit, bound in enumerate(bounds))


@cases("STRIDED_SLICE", PLAIN + " f32 f32 f32")
def strided_slice(name, d):
    shape = [d.int(2, 6) for _ in range(d.int(1, 4))]
    entries = [(d.pick("cut", "cut", "shrinkAxis"), size) for size in shape]
    if d.flag():
        first = d.int(0, len(shape))
        entries[first : d.int(first, len(shape))] = [("ellipsis", 1)]
    if d.flag():
        entries.insert(d.int(0, len(entries)), ("newAxis", 1))
    masks = {f"{kind}Mask": 0 for kind in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")}
    bounds = []
    for bit, (kind, size) in enumerate(entries):
        if kind == "cut":
            step = d.pick(1, 1, 2, -1, -2)
            low, high = d.pick(0, 1, -size, -9), d.pick(size, -1, 9)
            bounds.append((low, high, step) if step > 0 else (high, low, step))
            masks["beginMask"] |= d.flag() << bit
            masks["endMask"] |= d.flag() << bit
        else:
            index = d.axis(size)
            bounds.append((index, index + 1, 1))
            masks[f"{kind}Mask"] |= 1 << bit
    x = d.value(shape)
    operands = [x, *slice_bounds(d, np.transpose(bounds))]
    case = Case(operands, d.like(x), options("StridedSlice", **masks))
    # LiteRT mistakes an ellipsis that stands for no axes, or that comes with a new axis.
    if masks["ellipsisMask"] and (masks["newAxisMask"] or len(entries) > len(shape)):
        return case._replace(expected=np.asarray(x.array[numpy_index(bounds, masks)]))
    return case


@cases("STRIDED_SLICE", "f32")
def strided_slice_by_offset(name, d):
    """LiteRT would read past the end of an axis, so these stay within."""
    x = d.value([6, 7])
    bounds = [[d.pick(2, -4), d.pick(-3, -5)], [d.int(1, 4), 3], d.ints(1, 2, 2)]
    table = options("StridedSlice", offset=True, beginMask=d.int(0, 3))
    return Case([x, *slice_bounds(d, bounds)], d.like(x), table)


@cases("REVERSE_V2", PLAIN)
def reverse(name, d):
    x = d.value(d.shape())
    first = d.int(0, x.array.ndim - 1)
    axes = np.arange(first, d.int(first + 1, x.array.ndim))
    return Case([x, d.parameter(axes)], d.like(x))


@cases("REVERSE_SEQUENCE", "f32 u8 i16 i32 i64")
def reverse_sequence(name, d):
    x = d.value(d.shape(2))
    axis, batch = (int(axis) for axis in d.rng.permutation(x.array.ndim)[:2])
    lengths = d.ints(1, x.array.shape[axis], x.array.shape[batch], d.pick(np.int32, np.int64))
    return Case([x, lengths], d.like(x), options("ReverseSequence", seqDim=axis, batchDim=batch))


@cases("DEPTH_TO_SPACE SPACE_TO_DEPTH", "f32 q8 qu8 i32 i64")
def move_depth(name, d):
    side = d.int(1, 3)
    factors = [1, 1, 1, side * side] if name == "DEPTH_TO_SPACE" else [1, side, side, 1]
    x = d.value(d.ints(1, 3, 4) * factors)
    return Case([x], d.like(x), options(name.title().replace("_", ""), blockSize=side))


@cases("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", NUMBERS)
def move_batch(name, d):
    block = d.ints(1, 3, d.int(1, 2))
    sizes, pads = d.ints(3, 4, len(block)), d.ints(0, 1, [len(block), 2])
    if name == "SPACE_TO_BATCH_ND":
        x = d.value([d.int(1, 2), *(sizes * block - pads.sum(1)), d.int(1, 3)])
    else:
        x = d.value([d.int(1, 2) * block.prod(), *sizes, d.int(1, 3)])
    return Case([x, d.parameter(block), d.parameter(pads)], d.like(x))


@cases("SHAPE RANK", "f32 q8 bool c64")
def measure(name, d):
    if name == "RANK":
        return Case([d.value(d.shape(0))], Spec(np.int32))
    wide = d.flag()
    table = options("Shape", outType=4 if wide else 2)
    return Case([d.value(d.shape())], Spec(np.int64 if wide else np.int32), table)


@cases("FILL", "f32 q8 q16 i32 i64 bool")
def fill(name, d):
    value = d.either(d.value([]))
    return Case([d.parameter(d.shape(), d.pick(np.int32, np.int64)), value], d.like(value))


@cases("ZEROS_LIKE", "f32 i32 i64")
def zeros_like(name, d):
    return Case([d.value(d.shape(0))], d.result())


@cases("RANGE", "f32 i32 i64")
def range_(name, d):
    start, step = d.int(-5, 5), d.pick(1, 2, 3, -1, -3) * (0.25 if d.kind == "f32" else 1)
    limit = start + np.sign(step) * d.int(0, 12)
    return Case([d.parameter(value, d.dtype) for value in (start, limit, step)], d.result())


@cases("GATHER", PLAIN)
def gather(name, d):
    x = d.value(d.shape())
    axis = d.int(0, x.array.ndim - 1)
    batch = d.int(0, axis)
    shape = [*x.array.shape[:batch], *d.shape(0, 2)]
    indices = d.ints(0, x.array.shape[axis] - 1, shape, d.pick(np.int16, np.int32, np.int64))
    if batch < len(shape) and d.flag():
        batch -= len(shape)
    table = options("Gather", axis=axis - x.array.ndim * d.flag(), batchDims=batch)
    return Case([x, d.either(Value(indices))], d.like(x), table)


def coordinates(d, shape, leading):
    return np.stack([d.ints(0, size - 1, leading) for size in shape], -1)


@cases("GATHER_ND", PLAIN)
def gather_nd(name, d):
    x = d.value(d.shape())
    indices = coordinates(d, x.array.shape[: d.int(1, x.array.ndim)], d.shape(0, 2))
    return Case([x, d.parameter(indices, d.pick(np.int32, np.int64))], d.like(x))


@cases("EMBEDDING_LOOKUP", "f32 q8")
def embedding_lookup(name, d):
    table = d.value(d.shape(2, 3))
    ids = d.ints(0, len(table.array) - 1, d.int(1, 6))
    return Case([ids, d.either(table)], d.like(table))


@cases("EMBEDDING_LOOKUP", "f32 f32")
def embedding_lookup_dequantised(name, d):
    rows, packed = d.int(2, 6), d.pick(None, "INT4")
    stored = d.ints(-7, 7, [rows, 2 * d.int(1, 4)], np.int8)
    table = Value(stored, Scale(d.floats(d.pick(1, rows), 0.1, 1)), "constant", packed)
    return Case([d.ints(0, rows - 1, d.int(1, 6)), table], d.result())


@cases("EMBEDDING_LOOKUP_SPARSE", "f32")
def embedding_lookup_sparse(name, d):
    count, bags = d.int(1, 8), d.int(1, 4)
    table = d.floats([5, *d.shape(1, 2)])
    places = np.stack([np.sort(d.ints(0, bags - 1, count)), np.arange(count, dtype=np.int32)], 1)
    operands = [d.ints(0, 4, count), places, d.parameter([bags, count]), d.floats(count, 0.5, 2)]
    return Case(
        [*operands, table], d.result(), options("EmbeddingLookupSparse", combiner=d.int(0, 2))
    )


@cases("HASHTABLE_LOOKUP", "f32 i32")
def hashtable_lookup(name, d):
    keys = np.unique(d.ints(-5, 5, 6))
    rows = d.value([len(keys), *d.shape(0, 2)])
    return Case([d.ints(-5, 5, 9), d.parameter(keys), rows], [d.result(), Spec(np.uint8)])


@cases("WHERE", "bool f32 i32 i64")
def where(name, d):
    shape = d.shape()
    return Case([np.asarray(d.value(shape).array * d.ints(0, 1, shape), d.dtype)], Spec(np.int64))


@cases("ONE_HOT", "f32 q8 i32 i64 bool")
def one_hot(name, d):
    indices = d.ints(-1, 5, d.shape(0, 3), d.pick(np.int32, np.int64))
    operands = [indices, d.parameter(d.int(1, 5)), d.either(d.value([])), d.either(d.value([]))]
    return Case(operands, d.result(), options("OneHot", axis=d.int(-1, indices.ndim)))


@cases("UNIQUE", "f32 i8 i16 i32 i64")
def unique(name, d):
    wide = d.flag()
    outputs = [d.result(), Spec(np.int64 if wide else np.int32)]
    table = options("Unique", idxOutType=4 if wide else 2)
    return Case([d.ints(-4, 4, d.int(1, 20), d.dtype)], outputs, table)


@cases("SCATTER_ND", "f32 i8 u8 i32 i64 bool")
def scatter_nd(name, d):
    shape, leading = d.shape(), d.shape(1, 2)
    depth = d.int(1, len(shape))
    updates = d.value([*leading, *shape[depth:]])
    return Case([coordinates(d, shape[:depth], leading), updates, d.parameter(shape)], d.result())


@cases("SPARSE_TO_DENSE", "f32 i8 u8 i32 i64")
def sparse_to_dense(name, d):
    shape = d.shape()
    indices = np.unique(coordinates(d, shape, [d.int(1, 6)]), axis=0)
    values = d.value(d.pick([len(indices)], []))
    if len(shape) == 1 and d.flag():
        indices = indices[:, 0]
    operands = [indices, d.parameter(shape), values, d.either(d.value([]))]
    return Case(operands, d.result(), options("SparseToDense"))


@cases("DYNAMIC_UPDATE_SLICE", "f32 q8 i32 i64 bool")
def dynamic_update_slice(name, d):
    x = d.value(d.shape())
    update = d.value([d.int(1, size) for size in x.array.shape], x.scale)
    return Case([x, update, d.parameter(d.ints(-1, 5, x.array.ndim))], d.like(x))


@cases("DILATE", "f32 i8 i32")
def dilate(name, d):
    x = d.value(d.shape())
    return Case([x, d.parameter(d.ints(1, 3, x.array.ndim)), d.either(d.value([]))], d.like(x))


@cases("MATRIX_DIAG", "f32 i8 u8 i32 i64")
def matrix_diag(name, d):
    return Case([d.value(d.shape(1, 3))], d.result())


@cases("MATRIX_SET_DIAG", "f32 q8 u8 i32 i64")
def matrix_set_diag(name, d):
    shape = d.shape(2)
    x = d.value(shape)
    return Case([x, d.value([*shape[:-2], min(shape[-2:])], x.scale)], d.like(x))


@cases("SEGMENT_SUM", "f32 i32")
def segment_sum(name, d):
    x = d.value(d.shape())
    ids = np.cumsum([0, *d.ints(0, 1, len(x.array) - 1)])
    return Case([x, d.parameter(ids)], d.result(), kernels=OPTIMISED)


@cases("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD", "f32 i32")
@cases("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN", "f32 i32")
def unsorted_segment(name, d):
    x, count = d.value([d.int(1, 3) for _ in range(d.int(1, 3))]), d.int(1, 4)
    ids = d.ints(-1, count - 1, x.array.shape[: d.int(1, min(x.array.ndim, 2))])
    return Case(
        [x, d.parameter(ids), d.pick(d.parameter(count), constant([count], None, np.int32))],
        d.result(),
    )
