"""Writes Arm NN's serialised networks for tests, in the schema of 24.05.

network = Network()
y = network.add("Softmax", [network.input(x)], [Spec.like(x)], beta=1.0)
data = network.build(y)
"""

from typing import Any, NamedTuple

import flatbuffers
import numpy as np

from graphs import Quantised

NHWC, NCHW, NDHWC, NCDHW = range(4)

KINDS = """Activation Addition BatchToSpaceNd BatchNormalization Constant Convolution2d
    DepthwiseConvolution2d FullyConnected Input Multiplication Output Permute Pooling2d Reshape
    Softmax SpaceToBatchNd Division Minimum Equal Maximum Normalization Pad Rsqrt Floor Greater
    ResizeBilinear Subtraction StridedSlice Gather Mean Merger L2Normalization Splitter
    DetectionPostProcess Lstm QuantizedLstm Quantize Dequantize Merge Switch Concat SpaceToDepth
    Prelu TransposeConvolution2d Resize Stack Abs ArgMinMax Slice DepthToSpace InstanceNormalization
    LogSoftmax Comparison StandIn ElementwiseUnary Transpose QLstm Fill Rank LogicalBinary Reduce
    Cast Shape UnidirectionalSequenceLstm ChannelShuffle Convolution3d Pooling3d GatherNd
    BatchMatMul ElementwiseBinary ReverseV2 Tile ScatterNd""".split()  # noqa: SIM905

# Each field is name:type, with a default that is not 0 after "=". The types are byte, int, float,
# list of ints, and table or tables. As Arm NN does, the writer leaves out what has its default.
PADS = "padLeft:i padRight:i padTop:i padBottom:i"
CONVOLUTION = f"{PADS} strideX:i strideY:i dilationX:i=1 dilationY:i=1 biasEnabled:b dataLayout:b=1"
POOL_END = "outputShapeRounding:b paddingMethod:b dataLayout:b"
GATE_FLAGS = "cifgEnabled:b=1 peepholeEnabled:b projectionEnabled:b layerNormEnabled:b"
LSTM = f"activationFunc:i clippingThresCell:f clippingThresProj:f {GATE_FLAGS}"
ORIGINS = "concatAxis:i numViews:i numDimensions:i viewOrigins:T"
DESCRIPTORS = {
    "Activation": "activationFunction:b a:f b:f",
    "ArgMinMax": "argMinMaxFunction:b axis:i",
    "BatchMatMul": "transposeX:b transposeY:b adjointX:b adjointY:b "
    "dataLayoutX:b=1 dataLayoutY:b=1",
    "BatchNormalization": "eps:f dataLayout:b",
    "BatchToSpaceNd": "blockShape:l crops:l dataLayout:b",
    "ChannelShuffle": "axis:i numGroups:i",
    "Comparison": "operation:b",
    "Concat": ORIGINS,
    "Convolution2d": CONVOLUTION,
    "Convolution3d": f"{PADS} padFront:i padBack:i strideX:i strideY:i strideZ:i dilationX:i=1 "
    "dilationY:i=1 dilationZ:i=1 biasEnabled:b dataLayout:b=2",
    "DepthToSpace": "blockSize:i dataLayout:b",
    "DepthwiseConvolution2d": CONVOLUTION,
    "DetectionPostProcess": "maxDetections:i maxClassesPerDetection:i detectionsPerClass:i "
    "nmsScoreThreshold:f nmsIouThreshold:f numClasses:i useRegularNms:b scaleX:f scaleY:f scaleW:f "
    "scaleH:f",
    "ElementwiseBinary": "operation:b",
    "ElementwiseUnary": "operation:b",
    "Fill": "value:f",
    "FullyConnected": "biasEnabled:b transposeWeightsMatrix:b constantWeights:b=1",
    "Gather": "axis:i",
    "InstanceNormalization": "gamma:f beta:f eps:f dataLayout:b",
    "L2Normalization": "dataLayout:b=1 eps:f=1e-12",
    "LogSoftmax": "beta:f=1 axis:i=-1",
    "LogicalBinary": "operation:b",
    "Lstm": LSTM,
    "Mean": "axis:l keepDims:b",
    "Merger": ORIGINS,
    "Normalization": "normChannelType:b normMethodType:b normSize:i alpha:f beta:f k:f "
    "dataLayout:b=1",
    "Pad": "padList:l padValue:f paddingMode:b",
    "Permute": "dimMappings:l",
    "Pooling2d": f"poolType:b {PADS} poolWidth:i poolHeight:i strideX:i strideY:i {POOL_END}",
    "Pooling3d": f"poolType:b {PADS} padFront:i padBack:i poolWidth:i poolHeight:i poolDepth:i "
    f"strideX:i strideY:i strideZ:i {POOL_END}",
    "QLstm": f"{GATE_FLAGS} cellClip:f projectionClip:f inputIntermediateScale:f "
    "forgetIntermediateScale:f cellIntermediateScale:f outputIntermediateScale:f "
    "hiddenStateZeroPoint:i hiddenStateScale:f",
    "Reduce": "keepDims:b axis:l reduceOperation:b",
    "Reshape": "targetShape:l",
    "Resize": "targetHeight:i targetWidth:i method:b dataLayout:b "
    "alignCorners:b halfPixelCenters:b",
    "ResizeBilinear": "targetWidth:i targetHeight:i dataLayout:b alignCorners:b halfPixelCenters:b",
    "ScatterNd": "function:b inputEnabled:b=1 axis:i axisEnabled:b",
    "Slice": "begin:l size:l",
    "Softmax": "beta:f axis:i=-1",
    "SpaceToBatchNd": "blockShape:l padList:l dataLayout:b",
    "SpaceToDepth": "blockSize:i dataLayout:b",
    "Splitter": "origins:t viewSizes:T",
    "Stack": "axis:i numInputs:i inputShape:l",
    "StandIn": "numInputs:i numOutputs:i",
    "StridedSlice": "begin:l end:l stride:l beginMask:i endMask:i shrinkAxisMask:i ellipsisMask:i "
    "newAxisMask:i",
    "Tile": "multiples:l",
    "Transpose": "dimMappings:l",
    "TransposeConvolution2d": f"{PADS} strideX:i strideY:i biasEnabled:b dataLayout:b=1",
    "UnidirectionalSequenceLstm": f"{LSTM} timeMajor:b",
}
TYPES = {"float16": 0, "float32": 1, "int32": 3, "bool": 4, "uint8": 6, "int16": 7, "int8": 8}
TYPES["int64"] = 10


class Spec(NamedTuple):
    """A TensorInfo. A shape of None, or a size of None, is not specified."""

    dtype: Any
    shape: Any
    scale: Any = 0.0
    zero_point: int = 0
    axis: int = 0

    @classmethod
    def like(cls, value):
        if isinstance(value, Quantised):
            return cls(value.values.dtype, value.values.shape, *value[1:])
        return cls(value.dtype, value.shape)


class Slot(NamedTuple):
    layer: int
    output: int = 0
    override: Spec | None = None


# A table is a list with an item for each field: None, a NumPy scalar, a string, an array, a Slot
# for a connection, a table, or a tuple of tables.


def described(schema, **values):
    table = []
    for field in schema.split():
        name, kind = field.split(":")
        kind, _, default = kind.partition("=")
        value = values.pop(name, None)
        if value is None or (kind in "bif" and value == float(default or 0)):
            table.append(None)
        elif kind in "bifl":
            dtype = {"b": np.int8, "f": np.float32}.get(kind, np.int32)
            table.append(np.array(value, dtype).ravel() if kind == "l" else dtype(value))
        else:
            table.append(value)
    assert not values, values
    return table


def lists(rows):
    return tuple([np.int32(row)] for row in rows)


def info(spec):
    shape, by_axis = spec.shape, np.ndim(spec.scale) > 0
    return [
        np.int32([size or 0 for size in shape or []]),
        np.int8(TYPES[np.dtype(spec.dtype).name]),
        None if by_axis else np.float32(spec.scale),
        None if by_axis else np.int32(spec.zero_point),
        np.float32(spec.scale) if by_axis else None,
        np.int32(spec.axis),
        np.int32(0 if shape is None else 1 if len(shape) else 2),
        np.uint8([size is not None for size in shape or []]),
    ]


def const_tensor(value):
    if value is None:
        return None
    array = np.ascontiguousarray(value.values if isinstance(value, Quantised) else value).ravel()
    kind = np.uint8(array.itemsize.bit_length())
    return [info(Spec.like(value)), kind, [array.view(f"i{array.itemsize}")]]


def _write(builder, table):
    def offset_of(item):
        if isinstance(item, list):
            return _write(builder, item)
        if isinstance(item, str):
            return builder.CreateString(item)
        if isinstance(item, np.ndarray):
            return builder.CreateNumpyVector(item)
        if type(item) is not tuple:
            return None
        children = [_write(builder, child) for child in item]
        builder.StartVector(4, len(children), 4)
        for child in reversed(children):
            builder.PrependUOffsetTRelative(child)
        return builder.EndVector()

    offsets = [offset_of(item) for item in table]
    builder.StartObject(len(table))
    for field, (item, offset) in reversed([*enumerate(zip(table, offsets, strict=True))]):
        if offset is not None:
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        elif isinstance(item, Slot):
            builder.PrependUint64(item.output << 32 | item.layer)
            builder.Slot(field)
        elif item is not None:
            getattr(builder, f"Prepend{item.dtype.name.title()}")(item.item())
            builder.Slot(field)
    return builder.EndObject()


class Network:
    def __init__(self, is_old=False):
        self.is_old = is_old
        self.layers = []
        self.feeds = []
        self.bindings = {"Input": [], "Output": []}

    def add(self, kind, inputs, outputs, tables=None, name="", binding=None, **descriptor):
        """`tables` follow the descriptor, if the layer has one. Returns the output slots."""
        slots = [self.constant(x) if not isinstance(x, Slot) else x for x in inputs]
        index = len(self.layers)
        connections = tuple(
            [np.int32(i), x, np.int8(x.override is not None), x.override and info(x.override)]
            for i, x in enumerate(slots)
        )
        results = tuple([np.int32(i), info(spec)] for i, spec in enumerate(outputs))
        base = [np.int32(index), name, None, connections, results]
        layer = [base]
        if kind in self.bindings:
            self.bindings[kind].append(binding)
            layer = [[base, np.int32(binding)]]
        if kind in DESCRIPTORS:
            layer.append(described(DESCRIPTORS[kind], **descriptor))
        code = KINDS.index(kind) + 1 if isinstance(kind, str) else kind
        self.layers.append([np.uint8(code), layer + list(tables or [])])
        return [Slot(index, i) for i in range(len(outputs))]

    def input(self, value, name="", spec=None, binding=None):
        binding = len(self.feeds) if binding is None else binding
        self.feeds.append(value.values if isinstance(value, Quantised) else value)
        return self.add("Input", [], [spec or Spec.like(value)], name=name, binding=binding)[0]

    def constant(self, value):
        return self.add("Constant", [], [Spec.like(value)], [const_tensor(value)])[0]

    def output(self, slot, name="", binding=0):
        self.add("Output", [slot], [], name=name, binding=binding)

    def build(self, outputs=()):
        for binding, slot in enumerate(outputs):
            self.output(slot, binding=binding)
        versions = [np.int32(1), *[None if self.is_old else np.int32(1)] * 2]
        builder = flatbuffers.Builder()
        bindings = [np.int32(self.bindings[kind]) for kind in ("Input", "Output")]
        builder.Finish(_write(builder, [tuple(self.layers), *bindings, versions]))
        return bytes(builder.Output())
