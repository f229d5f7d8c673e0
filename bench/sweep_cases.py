"""The sweep's ONNX cases, in sizes that a seed varies."""

import inspect
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float16, float32, float64, int32, uint8
from onnx import TensorProto

from bench.sweep_graphs import (
    END,
    TORCH_NEAREST,
    Feed,
    Graph,
    amid,
    attend,
    conv,
    convs,
    decode,
    deconv,
    distinct,
    dynamic,
    encoder,
    group_norm,
    grouped_query,
    l2_norm,
    layer_norm,
    loop,
    nbits,
    pool,
    qdq,
    qkv,
    qw,
    recurrent,
    resize,
    rms_norm,
    roi_align,
    rotary,
    scan,
    suppress,
    varying,
    varying_convs,
)

# A case gets each size that it names as a parameter.
SIZES = {
    "b": range(4, 17),  # a batch
    "c": range(48, 129, 16),  # channels
    "s": range(40, 65),  # the side of a feature map
    "p": range(192, 321, 16),  # the side of a picture
    "v": range(16, 25, 2),  # the side of a volume
    "t": range(128, 321),  # tokens or frames
    "d": range(384, 1025, 128),  # a transformer's width
    "h": range(6, 13, 2),  # heads
    "a": range(2000, 6001),  # samples or anchors
    "n": range(30000, 60001),  # a vocabulary
}


# fmt: off
CASES: dict[str, Callable[..., Any]] = {
    "conv/3x3": lambda g, c, s: convs(g, c, [s // 2, s], [3, 3]),
    "conv/3x3_dilated": lambda g, c, s: convs(g, c, [s // 2, s], [3, 3], dilation=4),
    "conv/grouped_4": lambda g, c, s: convs(g, c, [s, s], [3, 3], 4),
    "conv/grouped_4_wide": lambda g, c, s: convs(g, c, [s, s], [3, 3], c // 4),
    "conv/depthwise_5x5": lambda g, c, s: convs(g, c, [s, s], [5, 5], c),
    "conv/depthwise_7x7": lambda g, c, s: convs(g, c, [s, s], [7, 7], c),
    "conv/depthwise_9x9": lambda g, c, s: convs(g, c, [s, s], [9, 9], c),
    "conv/depth_multiplier": lambda g, c, s:
        amid(g, c, [s, s], lambda x: conv(g, x, 2 * c, 1, 3, 3, group=c), 2 * c),
    "conv/blur": lambda g, p: convs(g, 3, [p, p], [7, 7], 3),
    "conv/stem": lambda g, p:
        conv(g, conv(g, g.x(1, 3, p, p), 64, 3, 7, 7, strides=[2, 2]), 16, 64, 1, 1),
    "conv/one_channel": lambda g, p: convs(g, 1, [p, p], [5, 5]),
    "conv/to_rgb": lambda g, p: conv(g, conv(g, g.x(1, 3, p, p), 32, 3, 1, 1), 3, 32, 3, 3),
    "conv/patches": lambda g, p: g.Conv(g.x(1, 3, p, p), g.w(384, 3, 16, 16), strides=[16, 16]),
    "conv/variable_weights": lambda g, c, v: g.Conv(g.x(1, c, v, v), g.x(c, c, 3, 3)),
    "conv/correlation": lambda g, c: g.Conv(g.x(1, c, 31, 31), g.x(c, 1, 7, 7), group=c),
    "conv/fp16": lambda g, c, v: g.Conv(g.x(1, c, v, v, of=float16), g.w(c, c, 3, 3, of=float16)),
    "conv/1d": lambda g, c, a: convs(g, c, [a // 2], [3]),
    "conv/1d_dilated": lambda g, a: convs(g, 32, [2 * a], [7], dilation=5),
    "conv/1d_depthwise_31": lambda g, d, t: convs(g, d, [t], [31], d),
    "conv/1d_waveform": lambda g, a:
        conv(g, conv(g, g.x(1, 1, 4 * a), 512, 1, 10, strides=[5]), 16, 512, 1),
    "conv/1d_to_waveform": lambda g, a: conv(g, conv(g, g.x(1, 1, 8 * a), 32, 1, 1), 1, 32, 7),
    "conv/3d": lambda g, v: convs(g, 16, [v, v, v], [3, 3, 3]),
    "conv/3d_depthwise": lambda g, v: convs(g, 48, [8, v, v], [3, 3, 3], 48),
    "conv/transposed_4x4": lambda g, c, s:
        amid(g, c, [s, s], lambda x: deconv(g, x, c, 32, 4, 4, stride=2), 32),
    "conv/transposed_depthwise": lambda g, c, s:
        amid(g, c, [s, s], lambda x: deconv(g, x, c, 1, 4, 4, stride=2, group=c)),
    "conv/transposed_1d": lambda g, c, t: deconv(g, g.x(1, 2 * c, t), 2 * c, c, 16, stride=8),
    "conv/transposed_1d_depthwise": lambda g, c, a:
        amid(g, c, [a], lambda x: deconv(g, x, c, 1, 12, stride=2, group=c)),
    "conv/transposed_3d": lambda g, v: deconv(g, g.x(1, 32, v, v, v), 32, 16, 2, 2, 2, stride=2),

    "product/one_row": lambda g, d: g.MatMul(g.x(1, d), g.w(d, 4 * d)),
    "product/few_rows": lambda g, b, d: g.MatMul(g.x(b, d), g.w(d, 4 * d)),
    "product/many_rows": lambda g, t, d: g.Gemm(g.x(t, d), g.w(d, d), g.w(d), transB=1),
    "product/tall": lambda g, n: g.MatMul(g.x(n, 32), g.w(32, 16)),
    "product/one_column": lambda g, a, d: g.MatMul(g.x(a, d), g.x(d, 1)),
    "product/variable": lambda g, t, d: g.MatMul(g.x(t, d), g.x(d, t)),
    "product/variable_one_row": lambda g, a, d: g.MatMul(g.x(1, d), g.x(d, a)),
    "product/variable_one_row_nt": lambda g, a, d: g.Gemm(g.x(1, d), g.x(a, d), transB=1),
    "product/gram": lambda g, c, a: g.Gemm(x := g.x(a, c), x, transA=1),
    "product/batched": lambda g, h, t: g.MatMul(g.x(h, t, 64), g.x(h, 64, t)),
    "product/batched_4x4": lambda g, a: g.MatMul(g.x(a, 4, 4), g.x(a, 4, 4)),
    "product/einsum_scores": lambda g, h, t:
        g.Einsum(g.x(1, t, h, 64), g.x(1, t, h, 64), equation="bqhd,bkhd->bhqk"),
    "product/einsum_masks": lambda g, c, s:
        g.Einsum(g.x(1, 100, c), g.x(1, c, s, s), equation="bqc,bchw->bqhw"),
    "product/fp16": lambda g, t, d: g.MatMul(g.x(t, d, of=float16), g.w(d, d, of=float16)),
    "product/float64": lambda g, t: g.MatMul(g.x(t, 256, of=float64), g.w(256, 256, of=float64)),

    "quant/matmul_integer": lambda g, t, d:
        g.MatMulInteger(g.i(256, t, d, of=uint8), g.q(d, d), uint8(128)),
    "quant/dynamic": lambda g, t, d: dynamic(g, "MatMulInteger", g.x(1, t, d), g.q(d, d)),
    "quant/dynamic_one_row": lambda g, d: dynamic(g, "MatMulInteger", g.x(1, 1, d), g.q(d, 4 * d)),
    "quant/conv_integer": lambda g, c, s:
        dynamic(g, "ConvInteger", g.x(1, c, s, s), g.q(c, c, 3, 3).view(uint8), pads=[1] * 4),
    "quant/nbits4_one_row": lambda g, d: nbits(g, 1, 2 * d, 4 * d),
    "quant/nbits4_one_row_int8": lambda g, d: nbits(g, 1, 2 * d, 4 * d, level=4),
    "quant/nbits4_many_rows_int8": lambda g, t, d: nbits(g, t, d, d, level=4),
    "quant/nbits8_one_row_int8": lambda g, d: nbits(g, 1, 2 * d, 4 * d, bits=8, level=4),
    "quant/qdq_conv": lambda g, c, s: qdq(g, [1, c, s, s], lambda x: g.Conv(x, qw(g, c, c, 3, 3))),
    "quant/qdq_matmul": lambda g, t, d: qdq(g, [t, d], lambda x: g.MatMul(x, qw(g, d, d))),
    "quant/qdq_softmax": lambda g, h, t: qdq(g, [h, t, t], g.Softmax, 1 / 256),
    "quant/quantise": lambda g, t, d: g.QuantizeLinear(g.x(4, t, d), 0.02, uint8(128)),
    "quant/dequantise": lambda g, t, d:
        g.DequantizeLinear(g.i(256, 4, t, d, of=uint8), 0.02, uint8(128)),
    "quant/quantise_by_axis": lambda g, c, s:
        g.QuantizeLinear(g.x(3, c, s, s), abs(g.w(c)) + 0.01, g.q(c)),
    "quant/dynamic_quantise": lambda g, t, d: g.DynamicQuantizeLinear(g.x(2, t, d), outputs=3),

    "attention/plain": lambda g, h, t: attend(g, *qkv(g, 1, h, t, 64)),
    "attention/long": lambda g, t: attend(g, *qkv(g, 1, 1, 5 * t, 64)),
    "attention/windows": lambda g, s:
        attend(g, *qkv(g, s, 3, 49, 32), lambda x: g.Add(x, g.w(3, 49, 49))),
    "attention/causal_where": lambda g, h, t:
        attend(g, *qkv(g, 1, h, t, 64), lambda x: g.Where(np.tri(t, dtype=bool), x, -1e9)),
    "attention/nan_guard": lambda g, h, t: attend(g, *qkv(g, 1, h, t, 64), guard=True),
    "attention/make_mask": lambda g, t:
        g.Where(g.And(g.LessOrEqual(g.i(t, t), g.i(t, t, 1)), g.mask(4, 1, 1, t)), 0.0, -1e9),
    "attention/soft_cap": lambda g, h, t:
        attend(g, *qkv(g, 1, h, t, 64), lambda x: g.Mul(g.Tanh(g.Div(x, 50.0)), 50.0)),
    "attention/decode": lambda g, h, t: decode(g, h, 3 * t, 1),
    "attention/decode_repeated_heads": lambda g, t: decode(g, 4, 3 * t, 4),
    "attention/operator_causal": lambda g, h, t: g.Attention(*qkv(g, 1, h, t, 64), is_causal=1),
    "attention/multi_head": lambda g, h, t:
        g.MultiHeadAttention(*qkv(g, 1, t, 64 * h), num_heads=h),
    "attention/grouped_query_decode": lambda g, t: grouped_query(g, 1, 3 * t),
    "attention/rotary": lambda g, h, t: rotary(g, g.x(1, h, t, 64), t),
    "attention/encoder": lambda g, t: encoder(g, g.x(1, t, 256), 256, 1),

    "norm/layer": lambda g, t, d: g.LayerNormalization(g.x(2, t, d), g.w(d), g.w(d)),
    "norm/layer_channels_2d": lambda g, c, s:
        amid(g, c, [s, s], lambda x: layer_norm(g, x, 1, g.w(c, 1, 1))),
    "norm/layer_channels_1d": lambda g, c, a: layer_norm(g, g.x(1, c, a), 1, g.w(c, 1)),
    "norm/layer_fp16": lambda g, t, d:
        g.LayerNormalization(g.x(t, d, of=float16), g.w(d, of=float16)),
    "norm/rms": lambda g, t, d: rms_norm(g, g.x(2, t, d), -1, g.w(d)),
    "norm/instance": lambda g, c, s:
        amid(g, c, [s, s], lambda x: g.InstanceNormalization(x, g.w(c), g.w(c))),
    "norm/group": lambda g, c, s: amid(g, c, [s, s], lambda x: group_norm(g, x, c)),
    "norm/batch_1d": lambda g, c, a:
        g.BatchNormalization(g.x(3, c, a), g.w(c), g.w(c), g.w(c), g.w(c) + 1),
    "norm/l2": lambda g, t, d: l2_norm(g, g.x(t, d), -1),
    "norm/l2_channels": lambda g, c, s: amid(g, c, [s, s], lambda x: l2_norm(g, x, 1)),
    "norm/lrn": lambda g, c, s: amid(g, c, [s, s], lambda x: g.LRN(x, size=5)),

    "softmax/last": lambda g, h, t: g.Softmax(g.x(h, t, t)),
    "softmax/pairs": lambda g, a: g.Softmax(g.x(4 * a, 2)),
    "softmax/first": lambda g, t, d: g.Softmax(g.x(t, d), axis=0),
    "softmax/channels": lambda g, p: g.Softmax(g.x(1, 21, p // 2, p), axis=1),
    "softmax/log_last": lambda g, b, n: g.LogSoftmax(g.x(b, n)),
    "softmax/log_first": lambda g, t, d: g.LogSoftmax(g.x(t, d), axis=0),
    "softmax/log_channels": lambda g, p: g.LogSoftmax(g.x(1, 21, p // 2, p), axis=1),

    "reduce/sum_last": lambda g, t, d: g.ReduceSum(g.x(8, t, d), [2]),
    "reduce/sum_first": lambda g, t, d: g.ReduceSum(g.x(8, t, d), [0]),
    "reduce/sum_all": lambda g, t, d: g.ReduceSum(g.x(8, t, d)),
    "reduce/sum_int64": lambda g, t, d: g.ReduceSum(g.i(2, 2, t, d), [2]),
    "reduce/mean_middle": lambda g, t, d: g.ReduceMean(g.x(8, t, d), [1]),
    "reduce/mean_outer": lambda g, c, s: g.ReduceMean(g.x(4, c, s, s), [0, 2, 3]),
    "reduce/max_last": lambda g, a: g.ReduceMax(g.x(2 * a, 80), [1]),
    "reduce/max_middle": lambda g, a: g.ReduceMax(g.x(1, 80, 2 * a), [1]),
    "reduce/product": lambda g, n: g.ReduceProd(g.u(n, 4), [1]),
    "reduce/argmax_vocabulary": lambda g, b, n: g.ArgMax(g.x(b, n), axis=1),
    "reduce/argmax_channels": lambda g, p: g.ArgMax(g.x(1, 21, p, p), axis=1),
    "reduce/argmin_first": lambda g, t, d: g.ArgMin(g.x(t, d), axis=0),
    "reduce/cumsum_last": lambda g, t, d: g.CumSum(g.x(t, d), 1),
    "reduce/cumsum_middle": lambda g, n: g.CumSum(g.x(1, n, 9), 1),
    "reduce/cumsum_int64": lambda g, t, d: g.CumSum(g.i(2, t, d), 1),

    "select/top_50_vocabulary": lambda g, n: g.TopK(g.x(1, 3 * n), [50], outputs=2),
    "select/top_300_anchors": lambda g, a: g.TopK(g.x(1, 5 * a), [300], outputs=2),
    "select/top_2_experts": lambda g, a: g.TopK(g.x(a, 16), [2], outputs=2),
    "select/top_20_neighbours": lambda g, d: g.TopK(g.x(d, d), [20], largest=0, outputs=2),
    "select/sort": lambda g, n: g.TopK(g.x(1, n), [n], outputs=2),
    "select/nms_one_class": lambda g, a: suppress(g, a, 1, 0.2),
    "select/nms_80_classes": lambda g, a: suppress(g, a, 80, 0.995),
    "select/nonzero": lambda g, p: g.NonZero(g.Greater(g.x(2, p, p), 1.5)),
    "select/unique": lambda g, a: g.Unique(g.i(1000, 4 * a), outputs=4),

    **{f"unary/{op.lower()}": lambda g, t, d, op=op: getattr(g, op)(g.x(4, t, d))
       for op in ("Exp", "Erf", "Gelu", "Tanh", "Sigmoid", "Softplus", "Mish", "Sin", "Atan")},
    **{f"unary/{op.lower()}": lambda g, t, d, op=op: getattr(g, op)(g.u(4, t, d))
       for op in ("Log", "Sqrt")},
    "unary/pow": lambda g, t, d: g.Pow(g.u(t, d), 0.3),
    "unary/mish_written_out": lambda g, t, d: g.Mul(x := g.x(t, d), g.Tanh(g.Softplus(x))),
    "unary/sigmoid_fp16": lambda g, t, d: g.Sigmoid(g.x(t, d, of=float16)),
    "unary/isnan": lambda g, t, d: g.IsNaN(g.x(8, t, d)),

    "binary/same": lambda g, t, d: g.Add(g.x(3, t, d), g.x(3, t, d)),
    "binary/row": lambda g, t, d: g.Mul(g.x(3, t, d), g.x(d)),
    "binary/column": lambda g, t, d: g.Div(g.x(3, t, d), g.u(3, t, 1)),
    "binary/outer": lambda g, t, d: g.Sub(g.x(3, t, 1), g.x(3, 1, d)),
    "binary/middle": lambda g, h, t: g.Add(g.x(2, h, t, t), g.x(2, 1, t, t)),
    "binary/short_row": lambda g, p: g.Sub(g.x(p, p, 3), g.w(3)),
    "binary/prelu": lambda g, c, a: g.PRelu(g.x(1, c, a), g.w(c, 1)),
    "binary/add_int32": lambda g, t, d: g.Add(g.i(99, 3, t, d, of=int32), g.i(99, d, of=int32)),
    "binary/sub_int64": lambda g, d: g.Sub(g.i(999, d, 1), g.i(999, 1, d)),
    "binary/div_int64": lambda g, t, d: g.Div(g.i(9999, t, d), 80),
    "binary/and_bool": lambda g, d: g.And(g.mask(4, d, d), g.Not(g.mask(d, d))),
    "binary/add_fp16": lambda g, t, d: g.Add(g.x(t, d, of=float16), g.x(t, d, of=float16)),
    "binary/greater": lambda g, t, d: g.Greater(g.x(6, t, d), 0.5),
    "binary/less_int64": lambda g, d: g.LessOrEqual(g.i(999, d, 1), g.i(999, 1, d)),
    "binary/where": lambda g, t, d: g.Where(g.mask(t, d), g.x(t, d), g.x(t, d)),
    "binary/where_fill": lambda g, h, t:
        g.Where(g.given(np.tri(t, dtype=bool)), g.x(h, t, t), -1e9),

    "cast/uint8_to_float": lambda g, p: g.Cast(g.i(256, 12, p, p, of=uint8), to=TensorProto.FLOAT),
    "cast/float_to_uint8": lambda g, p: g.Cast(g.u(12, p, p, high=255), to=TensorProto.UINT8),
    "cast/float_to_fp16": lambda g, t, d: g.Cast(g.x(6, t, d), to=TensorProto.FLOAT16),
    "cast/fp16_to_float": lambda g, t, d: g.Cast(g.x(6, t, d, of=float16), to=TensorProto.FLOAT),
    "cast/float_to_int64": lambda g, t, d: g.Cast(g.u(2, t, d, high=999), to=TensorProto.INT64),
    "cast/int64_to_float": lambda g, t, d: g.Cast(g.i(999, 2, t, d), to=TensorProto.FLOAT),
    "cast/bool_to_float": lambda g, t, d: g.Cast(g.mask(6, t, d), to=TensorProto.FLOAT),

    "move/transpose_2": lambda g, t, d: g.Transpose(g.x(3 * t, d)),
    "move/transpose_power_of_two": lambda g, c: g.Transpose(g.x(4096, 2 * c)),
    "move/transpose_3": lambda g, a: g.Transpose(g.x(1, 84, 2 * a), perm=[0, 2, 1]),
    "move/transpose_heads": lambda g, h, t: g.Transpose(g.x(4, t, h, 64), perm=[0, 2, 1, 3]),
    "move/transpose_to_planes": lambda g, p: g.Transpose(g.x(1, 2 * p, p, 3), perm=[0, 3, 1, 2]),
    "move/transpose_5": lambda g, s: g.Transpose(g.x(1, 3, 85, s, s), perm=[0, 1, 3, 4, 2]),
    "move/transpose_6_windows": lambda g, c:
        g.Transpose(g.x(2, 8, 7, 8, 7, c), perm=[0, 1, 3, 2, 4, 5]),
    "move/depth_to_space": lambda g, p:
        g.DepthToSpace(conv(g, g.x(1, 16, p // 2, p // 2), 48, 16, 1, 1), blocksize=4, mode="CRD"),
    "move/space_to_depth": lambda g, p: g.SpaceToDepth(g.x(1, 3, 2 * p, 2 * p), blocksize=2),
    "move/slice_strided": lambda g, p:
        g.Slice(g.x(1, 3, 2 * p, 2 * p), [1, 1], [END, END], [2, 3], [2, 2]),
    "move/slice_reversed": lambda g, t, d: g.Slice(g.x(t, d), [-1], [-END], [1], [-1]),
    "move/interleave": lambda g, t, d: g.Concat(g.x(t, d, 1), g.x(t, d, 1), axis=2),
    "move/tile": lambda g, t, c: g.Tile(g.x(1, t, c), [4, 2, 4]),
    "move/expand_rows": lambda g, t, d: g.Expand(g.x(1, t, d), [8, t, d]),
    **{f"move/pad_{m}": lambda g, c, s, m=m: g.Pad(g.x(2, c, s, s), [0, 0, 3, 3] * 2, mode=m)
       for m in ("constant", "reflect", "edge", "wrap")},
    "move/pad_reflect_conv": lambda g, c, s:
        amid(g, c, [s, s], lambda x: g.Pad(x, [0, 0, 1, 1] * 2, mode="reflect")),
    "move/trilu": lambda g, d: g.Trilu(g.x(d, d), 1),

    "index/gather_rows": lambda g, t, d: g.Gather(g.w(4000, d), g.i(4000, 4, t)),
    "index/gather_columns": lambda g, t, d: g.Gather(g.x(t, d), g.i(d, d // 2), axis=1),
    "index/gather_nd_rows": lambda g, c, s, a: g.GatherND(g.x(s, s, c), g.i(s, a, 2)),
    "index/gather_nd_points": lambda g, p, n: g.GatherND(g.x(p, p), g.i(p, n, 2)),
    "index/gather_elements_last": lambda g, h, t:
        g.GatherElements(g.x(h, t, 512), g.i(512, h, t, t), axis=2),
    "index/gather_elements_middle": lambda g, a, d:
        g.GatherElements(g.x(1, a, 256), g.i(a, 1, d, 256), axis=1),
    "index/scatter_nd_points": lambda g, n:
        g.ScatterND(g.x(n), g.Unsqueeze(distinct(g, n, n // 2), [1]), g.x(n // 2)),
    "index/scatter_elements": lambda g, t, d:
        g.ScatterElements(g.x(t, d), distinct(g, d, t, 64), g.x(t, 64), axis=1),
    "index/scatter_add": lambda g, a:
        g.ScatterElements(g.x(a, 32), g.i(a, 2 * a, 32), g.x(2 * a, 32), reduction="add"),
    "index/one_hot": lambda g, t, d: g.OneHot(g.i(d, 2, t), d, [0.0, 1.0]),

    "resize/nearest": lambda g, c, s:
        amid(g, c, [s, s], lambda x: resize(g, x, 2, 2, **TORCH_NEAREST)),
    "resize/nearest_planes": lambda g, p: resize(g, g.x(1, 3, p, p), 1.5, 1.5),
    "resize/linear": lambda g, c, s:
        amid(g, c, [s, s], lambda x: resize(g, x, 2, 2, mode="linear")),
    "resize/linear_logits": lambda g, s:
        resize(g, conv(g, g.x(1, 16, s, s), 21, 16, 1, 1), 4, 4, mode="linear"),
    "resize/linear_planes": lambda g, p:
        resize(g, g.x(1, 3, 2 * p, 2 * p), 0.6, 0.6, mode="linear"),
    "resize/cubic": lambda g, p: resize(g, g.x(1, 3, p // 3, p // 3), 2, 2, mode="cubic"),
    "resize/antialias": lambda g, p:
        resize(g, g.x(1, 3, 2 * p, 2 * p), 0.375, 0.375, mode="linear", antialias=1),
    "resize/nearest_1d": lambda g, c, a: resize(g, g.x(1, c, a // 4), 4, **TORCH_NEAREST),
    "resize/linear_1d": lambda g, c, a: resize(g, g.x(1, c, a // 4), 4, mode="linear"),
    "resize/linear_3d": lambda g, v: resize(g, g.x(1, 8, v, v, v), 2, 2, 2, mode="linear"),

    "resize/argmax": lambda g, s:
        g.ArgMax(resize(g, g.x(1, 21, s, s), 4, 4, mode="linear"), axis=1),

    "sample/grid": lambda g, c, s: g.GridSample(g.x(1, c, s, s), g.u(1, s, s, 2, low=-1)),
    "sample/grid_picture": lambda g, p:
        g.GridSample(g.x(1, 3, p, p), g.u(1, p, p, 2, low=-1), padding_mode="border"),
    "sample/grid_deformable": lambda g, s:
        g.GridSample(g.x(8, 32, s, s), g.u(8, 300, 4, 2, low=-1)),
    "sample/grid_3d": lambda g, v: g.GridSample(g.x(1, 8, v, v, v), g.u(1, v, v, v, 3, low=-1)),
    "sample/roi_align": lambda g, c, s: roi_align(g, g.x(1, c, s, s), 50),
    "sample/deform_conv": lambda g, s:
        g.DeformConv(g.x(1, 32, s, s), g.w(32, 32, 3, 3), g.x(1, 18, s, s), pads=[1] * 4),
    "sample/col2im": lambda g, s: g.Col2Im(g.x(1, 32 * 9, s * s), [s, s], [3, 3], pads=[1] * 4),

    "pool/max_3x3": lambda g, c, s:
        amid(g, c, [2 * s, 2 * s], lambda x: pool(g, "MaxPool", x, [3, 3], 2)),
    "pool/max_13x13": lambda g, c, v:
        amid(g, 2 * c, [v, v], lambda x: pool(g, "MaxPool", x, [13, 13], 1)),
    "pool/max_heatmap": lambda g, p: pool(g, "MaxPool", g.x(1, 1, 2 * p, 2 * p), [9, 9], 1),
    "pool/max_indices": lambda g, c, s: pool(g, "MaxPool", g.x(1, c, s, s), [2, 2], 2, outputs=2),
    "pool/lp": lambda g, c, s: amid(g, c, [s, s], lambda x: pool(g, "LpPool", x, [2, 2], 2)),
    "pool/max_1d": lambda g, c, a: pool(g, "MaxPool", g.x(1, c, a), [3], 3),
    "pool/max_3d": lambda g, v: amid(g, 32, [v] * 3, lambda x: pool(g, "MaxPool", x, [2] * 3, 2)),
    "pool/average_3x3": lambda g, c, s:
        amid(g, c, [s, s], lambda x: pool(g, "AveragePool", x, [3, 3], 1)),
    "pool/average_large": lambda g, c, s:
        amid(g, c, [s, s], lambda x: pool(g, "AveragePool", x, [16, 16], 16)),
    "pool/average_1d": lambda g, c, a: pool(g, "AveragePool", g.x(1, c, a // 4), [25], 1),
    "pool/global_max": lambda g, c, s: amid(g, c, [s, s], g.GlobalMaxPool),

    "recurrent/lstm": lambda g, t, c: recurrent(g, "LSTM", t, 1, 2 * c),
    "recurrent/lstm_batch_16": lambda g, s, c: recurrent(g, "LSTM", s, 16, c),
    "recurrent/lstm_both_ways": lambda g, t, c: recurrent(g, "LSTM", t, 1, c, 2),
    "recurrent/lstm_one_step": lambda g, d: recurrent(g, "LSTM", 1, 1, d),
    "recurrent/gru": lambda g, t, c: recurrent(g, "GRU", t, 1, 2 * c, linear_before_reset=1),
    "recurrent/gru_batch_16_both_ways": lambda g, s, c: recurrent(g, "GRU", s, 16, c, 2),
    "signal/stft_512": lambda g, a: g.STFT(g.x(1, 8 * a, 1), 160, np.hanning(512).astype(float32)),
    "signal/stft_400": lambda g, a: g.STFT(g.x(1, 2 * a, 1), 160, np.hanning(400).astype(float32)),
    "signal/dft": lambda g, t: g.DFT(g.x(t, 1024, 1), onesided=1),

    "control/loop": lambda g, t: loop(g, t, 16, "y = Tanh(x)"),
    "control/scan": lambda g, t, d: scan(g, t, d),
    "new_shape/encoder": lambda g: encoder(g, varying(g, 1, 128), 128, 4),
    "new_shape/convs": lambda g, c: varying_convs(g, c, 12),
    **{f"call/{door}": lambda g: g.Relu(g.x(1, 8)) for door in ("load", "onnxruntime")},
}
# fmt: on


def build(name: str, seed: int) -> tuple[bytes, list[Feed]]:
    """A case's sizes depend on its name and the seed, and not on which others run."""
    g = Graph(np.random.default_rng([seed, zlib.crc32(name.encode())]))
    wanted = inspect.signature(CASES[name]).parameters
    sizes = {key: int(g.rng.choice(SIZES[key])) for key in wanted if key in SIZES}
    return g.model(CASES[name](g, **sizes)), g.feeds()
