/* Build a graph, or look at one. docs/layers.md gives each layer's formula.
 *
 * A layer is built in its general form: axes may be negative, padding may be SAME, and any numeric
 * attribute may come from a tensor. Once its shapes are known it is *resolved*: every attribute is
 * a plain value, axes count from 0, and lists are filled out to their full length. Backends only
 * see resolved layers, and never those marked "expands" below, which have become other layers. */
#ifndef FERRULE_GRAPH_H
#define FERRULE_GRAPH_H

#include "ferrule.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct frl_graph frl_graph;

/* Inputs are in brackets, optional ones marked "?"; attributes follow.
 *
 * "window" stands for STRIDES, DILATIONS, PADS, PADDING and CHANNELS_FIRST. Such a layer takes
 * [N, spatial..., C] with one to three spatial axes. Resolved, it is channels-last with two or
 * three, and STRIDES, DILATIONS and PADS are explicit.
 * "clamp" stands for MIN and MAX, which bound the output's stored values.
 * "rescale" stands for ROUNDING, SCALES, MULTIPLIERS and SHIFTS: see frl_rounding. */
typedef enum frl_op {
    /* (x, filter [O, kernel..., C/groups], bias [O]?) window, GROUPS, clamp, rescale. Channels
     * first, the filter is [O, C/groups, kernel...]. GROUPS defaults to what the filter implies.
     * It and MATMUL also take DYNAMIC_INPUT. */
    FRL_OP_CONV = 1,
    /* (x, filter as for CONV, bias?) window, GROUPS, OUTPUT_PADDING, SIZES, clamp, rescale. Input i
     * and tap k add to output i * stride + k * dilation - leading pad. SIZES, if set, are the
     * output's spatial sizes, from which SAME padding is then derived. */
    FRL_OP_TRANSPOSE_CONV = 2,
    /* (a, b, bias [N]?) TRANSPOSE_A, TRANSPOSE_B, clamp, rescale. As numpy.matmul; resolved, both
     * have at least two axes. This and the convolutions give their exact sum, with no rescale, if
     * the inputs are integers and the output is int32 or int64 without a scale. */
    FRL_OP_MATMUL = 3,
    /* (x) FUNCTION (MAX, MEAN, ADD, L2 for the root of the mean square, or ARG_MAX for the int64
     * row-major spatial index), WINDOW (unset: everything), window, CEIL_MODE, COUNT_PADDING, clamp
     */
    FRL_OP_POOL = 4,
    /* (x) AXES, SIZES or FACTORS, INTERPOLATION, COORDINATES, NEAREST, ALPHA (the cubic
     * coefficient), ANTIALIAS, EXCLUDE_OUTSIDE, REGION, BETA (the value outside the region),
     * ROUNDING. With both SIZES and FACTORS, the first gives the shape and the second the
     * coordinates. Resolved, AXES is gone and both cover every axis. */
    FRL_OP_RESIZE = 5,

    /* (x) FUNCTION, ALPHA, BETA. On quantised values it expands to a TABLE. */
    FRL_OP_UNARY = 6,
    /* (a, b) FUNCTION, clamp, rescale, LEFT_SHIFT. Broadcasts as NumPy does. Quantised ADD, SUB and
     * MUL are integer layers; other functions of unlike scales expand to go through float32. */
    FRL_OP_BINARY = 7,
    FRL_OP_CLAMP = 8,     /* (x) clamp */
    FRL_OP_SELECT = 9,    /* (condition, a, b), broadcast */
    FRL_OP_CAST = 10,     /* (x) converts stored values, as C does; floats saturate, NaN is 0 */
    FRL_OP_QUANTISE = 11, /* (x) TIES_AWAY. round(x / scale) + zero point, in float32, saturated */
    FRL_OP_DEQUANTISE = 12, /* (x) INT8_INPUT, if x is a constant of 8 bits */
    /* (x) rescale, clamp. R(x - zero point) + zero point, between any integer types. */
    FRL_OP_RESCALE = 13,
    /* (x, table). table[x - the type's least value], for 8- or 16-bit x and a table of any type. */
    FRL_OP_TABLE = 14,

    /* (x) FUNCTION (ADD, MUL, MIN, MAX, MEAN, AND, OR), AXES (unset: all), KEEP_DIMS, rescale,
     * DROP_NAN (the mean of no values is 0; resolved, it is gone) */
    FRL_OP_REDUCE = 15,
    /* (x) FUNCTION (ARG_MIN, ARG_MAX), AXIS, KEEP_DIMS, REVERSE (the last of equals wins). int64,
     * unless the output is made int32. */
    FRL_OP_ARG_REDUCE = 16,
    FRL_OP_CUMULATE = 17, /* (x) FUNCTION (ADD, MUL), AXIS, EXCLUSIVE, REVERSE */
    /* (x) AXIS, BETA (multiplies x), LOGARITHM, ROUNDING, TABLE */
    FRL_OP_SOFTMAX = 18,
    /* (x, scale?, bias?) FUNCTION (STANDARDISE, RMS, L2), AXES or else AXIS and all after it,
     * EPSILON. Layer, instance, RMS and L2 normalisation; scale and bias broadcast. */
    FRL_OP_NORMALISE = 19,
    FRL_OP_BATCH_NORM = 20, /* expands: (x, scale, bias, mean, variance) AXIS, EPSILON */
    /* expands: (x) AXES, WINDOW, ALPHA, BETA, EPSILON. x / (epsilon + alpha * sum of x^2)^beta. */
    FRL_OP_LOCAL_NORM = 21,
    /* (x) -> values, int64 indices. FUNCTION (MAX, MIN), AXIS, COUNT. Sorted, stably. */
    FRL_OP_TOP_K = 22,

    /* Layers that move values pass on their first input's quantisation. */
    FRL_OP_COPY = 23, /* (x). The runtime adds these where two tensors cannot share memory. */
    /* (x). The same bytes under another type of the same size, or another quantisation. */
    FRL_OP_BITCAST = 24,
    FRL_OP_RESHAPE = 25,   /* (x) SHAPE (one may be -1), COPY_ZEROS (a 0 keeps that axis's size) */
    FRL_OP_SQUEEZE = 26,   /* expands: (x) AXES (unset: all of size 1) */
    FRL_OP_UNSQUEEZE = 27, /* expands: (x) AXES, counted in the output */
    FRL_OP_FLATTEN = 28,   /* expands: (x) AXIS. To a matrix, of the axes before it by the rest. */
    FRL_OP_TRANSPOSE =
        29, /* (x) PERMUTATION (unset: reversed). Output axis i is input axis p[i]. */
    /* (x) STARTS, ENDS, STEPS, AXES, as in a Python slice. Resolved, AXES is gone and the others
     * cover every axis. */
    FRL_OP_SLICE = 30,
    /* expands: (x) -> any number. AXIS, SIZES (one may be -1; unset: equal, the last smaller) */
    FRL_OP_SPLIT = 31,
    FRL_OP_CONCAT = 32, /* (x...) AXIS. Inputs in other scales than the output's are rescaled. */
    /* (x, value?) PADS (negative ones crop), AXES, BORDER. The value defaults to a real zero.
     * Resolved, AXES is gone and PADS covers every axis, with none negative. */
    FRL_OP_PAD = 33,
    FRL_OP_BROADCAST = 34, /* (x) SHAPE. The shape that x and SHAPE broadcast to. */
    FRL_OP_TILE = 35,      /* expands: (x) REPEATS */
    /* expands: (x) WINDOW (the block), CHANNELS_FIRST, REVERSE (the channel varies slower than the
     * place in the block, as in a pixel shuffle) */
    FRL_OP_DEPTH_TO_SPACE = 36,
    FRL_OP_SPACE_TO_DEPTH = 37, /* expands: as DEPTH_TO_SPACE */
    FRL_OP_BATCH_TO_SPACE = 38, /* expands: (x) WINDOW (the block), PADS (crops), CHANNELS_FIRST */
    FRL_OP_SPACE_TO_BATCH = 39, /* expands: (x) WINDOW (the block), PADS, CHANNELS_FIRST */

    /* Negative indices count from the end. One that is out of range fails the run. */
    FRL_OP_GATHER = 40,          /* (x, indices) AXIS, BATCH_DIMS */
    FRL_OP_GATHER_ND = 41,       /* (x, indices) BATCH_DIMS */
    FRL_OP_GATHER_ELEMENTS = 42, /* (x, indices) AXIS */
    /* (x, indices, updates) FUNCTION (unset replaces; ADD, SUB, MUL, MIN, MAX), in index order */
    FRL_OP_SCATTER_ND = 43,
    FRL_OP_SCATTER_ELEMENTS = 44, /* as SCATTER_ND, with AXIS */

    FRL_OP_SHAPE = 45, /* expands: (x). The dimensions, as int64. */
    FRL_OP_IOTA = 46,  /* () COUNT. 0, 1, 2... as int64. */
    /* (x) -> int64 coordinates [elements, rank], int64 count []. Rows past the count are zero: a
     * SLICE whose ENDS is bound to the count cuts them off. */
    FRL_OP_NON_ZERO = 47,
    /* (boxes [B, N, 4] as opposite corners, scores [B, classes, N]) -> int64 (batch, class, box)
     * [most, 3], their scores [most], int64 count []. COUNT (for each class), OVERLAP, THRESHOLD,
     * BETA (the sigma of soft suppression). Rows past the count are zero. */
    FRL_OP_SUPPRESS = 48,
    /* (encodings [B, N, >=4], scores [B, N, classes (+1)], anchors [N, 4]) -> boxes, classes,
     * scores, count, all float32. An SSD's post-processing. FACTORS (y, x, height, width), CLASSES,
     * COUNT, CLASSES_PER_BOX, COUNT_PER_CLASS (set: suppress within each class), OVERLAP, THRESHOLD
     */
    FRL_OP_DETECT = 49,
    /* (x [N, spatial..., C], grid [N, spatial..., one for each spatial axis, the last axis first])
     * INTERPOLATION, BORDER (CONSTANT, EDGE, REFLECT), COORDINATES (HALF_PIXEL, ALIGN_CORNERS, and
     * since version 2 ASYMMETRIC, for a grid in pixels), CHANNELS_FIRST */
    FRL_OP_GRID_SAMPLE = 50,
    /* (x [..., 2], real and imaginary) AXIS, REVERSE (the inverse, divided by the length) */
    FRL_OP_FOURIER = 51,
    FRL_OP_EINSUM = 52, /* expands: (x...) NAME (the equation) */

    /* The runtime runs these two itself, and their bodies on the backends.
     * (condition, arguments...) BODY, ELSE. Each body maps the arguments to the layer's outputs. */
    FRL_OP_IF = 53,
    /* (condition, carried..., fixed...) -> carried..., stacked... BODY, COUNT (how many are
     * carried). While the condition holds, the body maps (carried..., fixed...) to (condition,
     * carried..., slices...). Each slice's values are stacked along a new first axis. */
    FRL_OP_LOOP = 54,
    /* (x...) -> any number. NAME, DATA (its options, as the file has them), REASON. An operator
     * that only a plug-in can run. The builder gives the outputs' types, and their shapes if it
     * can. */
    FRL_OP_CUSTOM = 55,
    /* NAME. What a backend put in place of several layers: see frl_part_substitute. */
    FRL_OP_FUSED = 56,

    /* (see frl_attention_input) -> [B, H, S, E]. ALPHA, CAUSAL, DIAGONAL, LEAST_SCORE, DROP_NAN,
     * SAFE_SOFTMAX. softmax(alpha * queries * transposed keys + mask) * values, where head h reads
     * head h / (H / G) of the keys and values. */
    FRL_OP_ATTENTION = 57,
    /* (see frl_recurrent_input) -> every step's hidden state [T, B, P], the last one [B, P], and
     * for an LSTM the last cell state [B, H]. CELL, REVERSE (from the last step to the first),
     * ACTIVATIONS, FACTORS, LIMITS, EPSILON; and for an integer LSTM, rescale and ZERO_POINT. It
     * runs one way, and a MATMUL before it takes the input's products for all the steps at once.
     * Resolved, ACTIVATIONS, FACTORS and LIMITS are set, and no operand is empty. */
    FRL_OP_RECURRENT = 58,
    /* Version 2. (x, int64) LIMITS (the least and the most), NAME (what an error calls x). Gives x,
     * or fails the run if a value is outside the limits. */
    FRL_OP_CHECK = 59,
    /* Version 2. (x [..., D], cosines [..., W], sines [..., W]) INTERLEAVED. Rotary position
     * embedding: the first W values of each row turn in pairs. The tables' rows broadcast. */
    FRL_OP_ROTARY = 60,
    /* Version 2. (past [B, G, P, D], rows [B, G, N, D], int64 starts [B]) COUNT ->
     * [B, G, COUNT, D]. Each sequence has its past up to its start, which is held within 0 and P,
     * then the rows, then zeros. If P is 0, the past's other sizes do not matter. */
    FRL_OP_APPEND = 61,
    /* Version 2. (see frl_attention_input) ATTENTION, with its attributes, over the first keys of a
     * cache followed by new ones. How many of each it takes is read at run time. With a WINDOW, a
     * query sees only so many keys up to its own place. */
    FRL_OP_CACHED_ATTENTION = 62,
    /* Version 2. (values, scales, zero points?) -> floats [N, K]. BITS, BLOCK, COUNT (K),
     * INT8_INPUT. (field - zero point) * scale, with operands as in backend.h's frl_blocks. Of
     * constants it makes a compressed matrix, which a MATMUL with TRANSPOSE_B or a GATHER along
     * axis 0 can read as it is. */
    FRL_OP_DEQUANTISE_BLOCKS = 63,
    /* Version 2. (int8 or uint8) BITS, SHAPE, TRANSPOSE_A, COUNT. The input's bytes hold a matrix
     * of SHAPE as one run of fields, which are signed if the bytes are. Without COUNT, gives each
     * field as a byte. With it, gives uint8 rows of COUNT fields, as DEQUANTISE_BLOCKS takes. */
    FRL_OP_REPACK = 64,
    /* Version 2. (uint8 pixels, int64 transform [2, 3]) -> [1, height, width, 1 or 3].
     * PIXEL_FORMAT, SIZES (the output's height and width), WINDOW (the frame's; unset: all that the
     * pixels hold), FACTORS. Samples a camera's frame bilinearly, and mixes its components. The
     * output is float32, unless it is made another float, int8 or uint8. */
    FRL_OP_FRAME = 65,
} frl_op;

/* Integers, unless a comment says otherwise. A scalar is a list of one. Unset, an attribute is
 * empty and reads as 0, or as the default that is given here. */
typedef enum frl_attr {
    FRL_ATTR_FUNCTION = 1, /* frl_function */
    FRL_ATTR_AXIS = 2,     /* -1 */
    FRL_ATTR_AXES = 3,
    FRL_ATTR_KEEP_DIMS = 4,
    FRL_ATTR_STRIDES = 5,
    FRL_ATTR_DILATIONS = 6,
    FRL_ATTR_PADS = 7,    /* all the leading ones, then all the trailing ones */
    FRL_ATTR_PADDING = 8, /* frl_padding */
    FRL_ATTR_CHANNELS_FIRST = 9,
    FRL_ATTR_GROUPS = 10,
    FRL_ATTR_OUTPUT_PADDING = 11,
    FRL_ATTR_WINDOW = 12,
    FRL_ATTR_CEIL_MODE = 13,     /* a last window may run past the trailing padding */
    FRL_ATTR_COUNT_PADDING = 14, /* a mean's divisor includes the padding */
    FRL_ATTR_TRANSPOSE_A = 15,
    FRL_ATTR_TRANSPOSE_B = 16,
    FRL_ATTR_MIN = 17,      /* float, -infinity */
    FRL_ATTR_MAX = 18,      /* float, infinity */
    FRL_ATTR_ROUNDING = 19, /* frl_rounding */
    FRL_ATTR_SCALES = 20,   /* floats */
    FRL_ATTR_MULTIPLIERS = 21,
    FRL_ATTR_SHIFTS = 22,
    FRL_ATTR_LEFT_SHIFT = 23,
    FRL_ATTR_TABLE = 24,
    FRL_ATTR_TIES_AWAY = 25, /* unset, ties go to even */
    FRL_ATTR_ALPHA = 26,     /* float, 1 */
    FRL_ATTR_BETA = 27,      /* float; 1 for SOFTMAX once resolved */
    FRL_ATTR_EPSILON = 28,   /* float */
    FRL_ATTR_LOGARITHM = 29,
    FRL_ATTR_EXCLUSIVE = 30,
    FRL_ATTR_REVERSE = 31,
    FRL_ATTR_COUNT = 32,
    FRL_ATTR_SHAPE = 33,
    FRL_ATTR_COPY_ZEROS = 34,
    FRL_ATTR_PERMUTATION = 35,
    FRL_ATTR_STARTS = 36,
    FRL_ATTR_ENDS = 37,
    FRL_ATTR_STEPS = 38,
    FRL_ATTR_SIZES = 39,
    FRL_ATTR_REPEATS = 40,
    FRL_ATTR_BORDER = 41, /* frl_border */
    FRL_ATTR_BATCH_DIMS = 42,
    FRL_ATTR_FACTORS = 43,       /* floats */
    FRL_ATTR_INTERPOLATION = 44, /* frl_interpolation */
    FRL_ATTR_COORDINATES = 45,   /* frl_coordinates */
    FRL_ATTR_NEAREST = 46,       /* frl_nearest */
    FRL_ATTR_ANTIALIAS = 47,
    FRL_ATTR_EXCLUDE_OUTSIDE = 48,
    FRL_ATTR_REGION = 49,    /* floats: all the starts, then all the ends, from 0 to 1 */
    FRL_ATTR_OVERLAP = 50,   /* float: the intersection over union above which a box is dropped */
    FRL_ATTR_THRESHOLD = 51, /* float, -infinity */
    FRL_ATTR_CLASSES = 52,
    FRL_ATTR_CLASSES_PER_BOX = 53, /* 1 */
    FRL_ATTR_COUNT_PER_CLASS = 54,
    FRL_ATTR_BODY = 55,   /* graph */
    FRL_ATTR_ELSE = 56,   /* graph */
    FRL_ATTR_NAME = 57,   /* bytes */
    FRL_ATTR_DATA = 58,   /* bytes */
    FRL_ATTR_REASON = 59, /* bytes: why the reader could not lower the operator */
    /* Of S queries and T keys, those after s + T - S + DIAGONAL are later than query s. */
    FRL_ATTR_CAUSAL = 60,
    FRL_ATTR_DROP_NAN = 61, /* weights that are NaN, as when every key is hidden, count as 0 */
    FRL_ATTR_CELL = 62,     /* frl_cell */
    /* frl_activation: of the gates (SIGMOID), the candidate (TANH) and an LSTM's cell (TANH) */
    FRL_ATTR_ACTIVATIONS = 63,
    FRL_ATTR_LIMITS = 64, /* floats, infinity: on the sizes of sums, the cell and the projection */
    FRL_ATTR_ZERO_POINT = 65,
    FRL_ATTR_DIAGONAL = 66,     /* version 2 */
    FRL_ATTR_LEAST_SCORE = 67,  /* float, -infinity; version 2 */
    FRL_ATTR_SAFE_SOFTMAX = 68, /* version 2: a query that sees no key has weights of 0 */
    FRL_ATTR_INTERLEAVED = 69,  /* version 2: pairs are neighbours, and not W / 2 apart */
    FRL_ATTR_SOFT_CAP = 70,     /* float; version 2: a score s becomes cap * tanh(s / cap) */
    FRL_ATTR_BITS = 71,         /* version 2: 2, 4 or 8 */
    FRL_ATTR_BLOCK = 72,        /* version 2: how many values share a scale */
    FRL_ATTR_INT8_INPUT = 73,   /* version 2: a product with it may quantise its other operand */
    /* Version 2: the float32 first operand is first rounded to 256 steps over its whole range, as
     * by ONNX's DynamicQuantizeLinear. */
    FRL_ATTR_DYNAMIC_INPUT = 74,
    FRL_ATTR_PIXEL_FORMAT = 75, /* version 2: frl_pixel_format */
} frl_attr;

typedef enum frl_function {
    /* Of two values. Integers wrap, and their division by zero gives 0. MIN and MAX keep a NaN. */
    FRL_FN_ADD = 1,
    FRL_FN_SUB = 2,
    FRL_FN_MUL = 3,
    FRL_FN_DIV = 4, /* integers truncate */
    FRL_FN_FLOOR_DIV = 5,
    FRL_FN_MOD = 6,       /* with the divisor's sign */
    FRL_FN_REMAINDER = 7, /* with the dividend's sign */
    FRL_FN_POW = 8,
    FRL_FN_MIN = 9,
    FRL_FN_MAX = 10,
    FRL_FN_SQUARED_DIFFERENCE = 11,
    FRL_FN_PRELU = 12,
    FRL_FN_ATAN2 = 13,
    FRL_FN_AND = 14, /* these three and NOT are logical on bool and bitwise on integers */
    FRL_FN_OR = 15,
    FRL_FN_XOR = 16,
    FRL_FN_SHIFT_LEFT = 17,
    FRL_FN_SHIFT_RIGHT = 18,
    FRL_FN_EQUAL = 19,
    FRL_FN_NOT_EQUAL = 20,
    FRL_FN_LESS = 21,
    FRL_FN_LESS_EQUAL = 22,
    FRL_FN_GREATER = 23,
    FRL_FN_GREATER_EQUAL = 24,

    /* Of one value. */
    FRL_FN_ABS = 64,
    FRL_FN_NEG = 65,
    FRL_FN_SIGN = 66,
    FRL_FN_NOT = 67,
    FRL_FN_FLOOR = 68,
    FRL_FN_CEIL = 69,
    FRL_FN_ROUND = 70, /* ties to even */
    FRL_FN_SQUARE = 71,
    FRL_FN_SQRT = 72,
    FRL_FN_RSQRT = 73,
    FRL_FN_RECIPROCAL = 74,
    FRL_FN_EXP = 75,
    FRL_FN_LOG = 76,
    FRL_FN_SIN = 77,
    FRL_FN_COS = 78,
    FRL_FN_TAN = 79,
    FRL_FN_ASIN = 80,
    FRL_FN_ACOS = 81,
    FRL_FN_ATAN = 82,
    FRL_FN_SINH = 83,
    FRL_FN_COSH = 84,
    FRL_FN_TANH = 85,
    FRL_FN_ASINH = 86,
    FRL_FN_ACOSH = 87,
    FRL_FN_ATANH = 88,
    FRL_FN_ERF = 89,
    FRL_FN_IS_NAN = 90,
    FRL_FN_SIGMOID = 91,
    FRL_FN_SOFTPLUS = 92,
    FRL_FN_SILU = 93,
    FRL_FN_GELU = 94,
    FRL_FN_GELU_TANH = 95,
    FRL_FN_HARD_SWISH = 96,
    FRL_FN_HARD_SIGMOID = 97, /* alpha * x + beta, held within 0 and 1 */
    FRL_FN_LEAKY_RELU = 98,   /* alpha * x below 0 */
    FRL_FN_ELU = 99,          /* alpha * (exp(x) - 1) below 0 */
    FRL_FN_LINEAR = 100,      /* alpha * x + beta */

    /* Of many values. */
    FRL_FN_MEAN = 192,
    FRL_FN_ARG_MIN = 193,
    FRL_FN_ARG_MAX = 194,
    FRL_FN_L2 = 195,
    FRL_FN_RMS = 196,
    FRL_FN_STANDARDISE = 197, /* less the mean, over the deviation */
} frl_function;

/* How a quantised layer takes an exact integer v to the output's scale. With R as below:
 *
 *   CONV, MATMUL   R(sum of (x - zx) * (w - zw), plus bias) + zy, with an R for each output channel
 *   MUL            R((a - za) * (b - zb)) + zy
 *   ADD, SUB       R2(R0((a - za) << LEFT_SHIFT) +- R1((b - zb) << LEFT_SHIFT)) + zy; under FLOAT,
 *                  round((float)(a - za) * scales[0] +- (float)(b - zb) * scales[1]) + zy
 *
 * then clamped, and saturated to the type. What the builder leaves unset is derived from the
 * tensors' scales. An unset ROUNDING follows the option `rounding` in convolutions, matrix
 * products, and an ADD, SUB or MUL that is given no factors. It is DOUBLE elsewhere. */
typedef enum frl_rounding {
    FRL_ROUNDING_FLOAT = 1,  /* (float)v * scale in float32, ties to even */
    FRL_ROUNDING_SINGLE = 2, /* (v * multiplier + 2^(shift - 1)) >> shift, in 64 bits */
    /* As SINGLE, but if shift > 31, 2^30 with the sign of v is added too. */
    FRL_ROUNDING_DOUBLE = 3,
    /* For building a MATMUL; backends never see it. FLOAT, or under `rounding=fixed` SINGLE with a
     * multiplier that takes ties away from zero. */
    FRL_ROUNDING_ONCE = 4,
} frl_rounding;

typedef enum frl_padding {
    FRL_PADDING_EXPLICIT = 0,
    FRL_PADDING_SAME = 1,         /* an odd one out goes at the end */
    FRL_PADDING_SAME_LEADING = 2, /* or at the start */
} frl_padding;

typedef enum frl_border {
    FRL_BORDER_CONSTANT = 0,
    FRL_BORDER_REFLECT = 1,   /* c b | a b c */
    FRL_BORDER_SYMMETRIC = 2, /* b a | a b c */
    FRL_BORDER_EDGE = 3,
    FRL_BORDER_WRAP = 4,
} frl_border;

typedef enum frl_interpolation {
    FRL_INTERPOLATION_NEAREST = 0,
    FRL_INTERPOLATION_LINEAR = 1,
    FRL_INTERPOLATION_CUBIC = 2,
} frl_interpolation;

/* Where output index i lies in the input. */
typedef enum frl_coordinates {
    FRL_COORDINATES_ASYMMETRIC = 0,         /* i / factor */
    FRL_COORDINATES_HALF_PIXEL = 1,         /* (i + 0.5) / factor - 0.5 */
    FRL_COORDINATES_ALIGN_CORNERS = 2,      /* i * (input - 1) / (output - 1) */
    FRL_COORDINATES_HALF_PIXEL_OR_0 = 3,    /* HALF_PIXEL, but 0 for an output of size 1 */
    FRL_COORDINATES_HALF_PIXEL_CENTRED = 4, /* HALF_PIXEL, centred when the size was rounded down */
    FRL_COORDINATES_PIXEL_CENTRE = 5,       /* (i + 0.5) / factor */
    FRL_COORDINATES_REGION = 6,             /* ALIGN_CORNERS within REGION */
} frl_coordinates;

typedef enum frl_nearest {
    FRL_NEAREST_FLOOR = 0,
    FRL_NEAREST_CEIL = 1,
    FRL_NEAREST_HALF_DOWN = 2,
    FRL_NEAREST_HALF_UP = 3,
} frl_nearest;

/* A frame's pixels are [rows, stride in bytes], or [rows, columns, bytes of a pixel]. The chroma of
 * NV12, NV21 and I420 takes the last third of the rows. */
typedef enum frl_pixel_format {
    FRL_PIXELS_GREY = 1,
    FRL_PIXELS_RGB = 2,
    FRL_PIXELS_BGR = 3,
    FRL_PIXELS_RGBA = 4,
    FRL_PIXELS_BGRA = 5,
    FRL_PIXELS_NV12 = 6,
    FRL_PIXELS_NV21 = 7,
    FRL_PIXELS_I420 = 8,
    FRL_PIXELS_YUYV = 9,
    FRL_PIXELS_UYVY = 10,
} frl_pixel_format;

/* Each has G gates of H units, which lie one after another in the order that is given here. */
typedef enum frl_cell {
    FRL_CELL_PLAIN = 0, /* candidate */
    /* update, reset, candidate. The reset gate multiplies the hidden state before its product. */
    FRL_CELL_GRU = 1,
    FRL_CELL_GRU_RESET_AFTER = 2, /* or it multiplies that product, and the bias */
    FRL_CELL_LSTM = 3,            /* input, output, forget, candidate */
    FRL_CELL_LSTM_NO_INPUT = 4,   /* output, forget, candidate. The input gate is 1 - forget. */
    FRL_CELL_LSTM_NO_FORGET = 5,  /* input, output, candidate. The forget gate is 1 - input. */
} frl_cell;

/* For T steps of B sequences. The hidden state's size P is H, unless there is a projection. The
 * first three are required, and so is an LSTM's cell. The last four are only for an LSTM. */
typedef enum frl_recurrent_input {
    FRL_RECURRENT_X = 0,               /* [T, B, G * H], the input times its weights */
    FRL_RECURRENT_WEIGHTS = 1,         /* [G * H, P] */
    FRL_RECURRENT_HIDDEN = 2,          /* [B, P], before the first step */
    FRL_RECURRENT_CELL = 3,            /* [B, H], likewise */
    FRL_RECURRENT_BIAS = 4,            /* [G * H] */
    FRL_RECURRENT_LENGTHS = 5,         /* int32 [B]. Later steps give 0, and leave the state. */
    FRL_RECURRENT_PEEPHOLES = 6,       /* [(G - 1) * H], for all but the candidate */
    FRL_RECURRENT_NORM = 7,            /* [G * H], the scales of layer normalisation */
    FRL_RECURRENT_PROJECTION = 8,      /* [P, H] */
    FRL_RECURRENT_PROJECTION_BIAS = 9, /* [P] */
} frl_recurrent_input;

/* The inputs of ATTENTION. The last four are optional, and broadcast to [B, H, S, T]. With any of
 * the last three, the layer is of version 2. */
typedef enum frl_attention_input {
    FRL_ATTENTION_QUERIES = 0,  /* [B, H, S, D] */
    FRL_ATTENTION_KEYS = 1,     /* [B, G, T, D] */
    FRL_ATTENTION_VALUES = 2,   /* [B, G, T, E] */
    FRL_ATTENTION_MASK = 3,     /* added to the scores; 0 */
    FRL_ATTENTION_REPLACES = 4, /* bool: where the mask takes the score's place instead; false */
    /* Under CAUSAL, these stand for those two at the later keys. This mask defaults to -infinity.
     */
    FRL_ATTENTION_LATER_MASK = 5,
    FRL_ATTENTION_LATER_REPLACES = 6,

    /* CACHED_ATTENTION also has these. Its KEYS and VALUES are the N new ones, and the last axis of
     * each mask is 1 or a common W. If P is 0, the past's other sizes do not matter. */
    FRL_ATTENTION_PAST_KEYS = 7,   /* [B, G, P, D] */
    FRL_ATTENTION_PAST_VALUES = 8, /* [B, G, P, E] */
    /* int64 [B, 3]: for each sequence, how many keys come from the past, how many there are in all,
     * and the place of the first query. <ferrule/numerics/cached_keys.h> holds them within bounds.
     */
    FRL_ATTENTION_PLACES = 9,
    /* int64 [2], which only the runtime gives: this run's P and W, in place of those in the shapes.
     * The past, and the masks whose last axis is not 1, are then dense and on the host,
     * but for a backend with FRL_CAN_HOLD_CACHES. */
    FRL_ATTENTION_SIZES = 10,
} frl_attention_input;

/* FACTORS holds an alpha and a beta for each of a recurrent layer's three. */
typedef enum frl_activation {
    FRL_ACTIVATION_SIGMOID = 1,
    FRL_ACTIVATION_TANH = 2,
    FRL_ACTIVATION_CLAMP = 3,        /* x, held within alpha and beta */
    FRL_ACTIVATION_LINEAR = 4,       /* alpha * x + beta */
    FRL_ACTIVATION_HARD_SIGMOID = 5, /* that, held within 0 and 1 */
    FRL_ACTIVATION_SCALED_TANH = 6,  /* alpha * tanh(beta * x) */
    FRL_ACTIVATION_LEAKY_RELU = 7,   /* alpha * x below 0 */
    FRL_ACTIVATION_THRESHOLD = 8,    /* x above alpha, and otherwise 0 */
    FRL_ACTIVATION_ELU = 9,          /* alpha * (exp(x) - 1) below 0 */
    FRL_ACTIVATION_SOFTSIGN = 10,    /* x / (1 + |x|) */
    FRL_ACTIVATION_SOFTPLUS = 11,
} frl_activation;

/* Lower-case names, such as "conv"; NULL for a value that this library does not have. */
FRL_API const char *frl_op_name(frl_op op);
FRL_API const char *frl_attr_name(frl_attr attr);
FRL_API const char *frl_function_name(frl_function function);

/* ---- Building --------------------------------------------------------------------------------
 *
 * A graph keeps its first error. From then on these functions do nothing and return NULL, and they
 * all take the NULLs that they return, so only frl_graph_finish needs checking. The graph owns its
 * tensors, layers and bodies, and copies the names and lists that it is given.
 *
 *     frl_layer *conv = frl_layer_begin(graph, FRL_OP_CONV, 2, (frl_tensor *[]){x, filter});
 *     frl_layer_set_int(conv, FRL_ATTR_PADDING, FRL_PADDING_SAME);
 *     frl_graph_add_output(graph, "y", frl_layer_end(conv));
 */

FRL_FALLIBLE frl_error *frl_graph_create(const frl_options *options, frl_graph **graph);
/* Turns the graph into a model, or returns its error. Either way the graph is used up. */
FRL_FALLIBLE frl_error *frl_graph_finish(frl_graph *graph, frl_model **model);
/* Abandons a graph that was not finished. */
FRL_API void frl_graph_free(frl_graph *graph);
/* A graph for the BODY or ELSE of a layer. It may use its parent's constants, and no other tensor.
 */
FRL_API frl_graph *frl_graph_add_body(frl_graph *parent);

/* The rank, or any dimension, may be FRL_OPEN. */
FRL_API frl_tensor *frl_graph_add_input(frl_graph *graph, const char *name, frl_type type, int rank,
                                        const int64_t *dims);
FRL_API void frl_graph_add_output(frl_graph *graph, const char *name, frl_tensor *tensor);
FRL_API frl_tensor *frl_graph_add_constant(frl_graph *graph, frl_type type, int rank,
                                           const int64_t *dims, const void *data);
/* The same without a copy: `data`, at any address, must outlive the model. */
FRL_API frl_tensor *frl_graph_borrow_constant(frl_graph *graph, frl_type type, int rank,
                                              const int64_t *dims, const void *data);
/* A tensor that each runner keeps from run to run, starting as the constant `initial`. */
FRL_API frl_tensor *frl_graph_add_state(frl_graph *graph, const char *name, frl_tensor *initial);
/* `next`, of the same type and shape, is what `state` holds in the following run. */
FRL_API void frl_graph_update_state(frl_graph *graph, frl_tensor *state, frl_tensor *next);

/* Errors and reports use this name for the layers that are begun from now on. */
FRL_API void frl_graph_name_layers(frl_graph *graph, const char *name);
/* An omitted optional input is NULL. */
FRL_API frl_layer *frl_layer_begin(frl_graph *graph, frl_op op, size_t input_count,
                                   frl_tensor *const *inputs);
FRL_API void frl_layer_set_int(frl_layer *layer, frl_attr attr, int64_t value);
FRL_API void frl_layer_set_ints(frl_layer *layer, frl_attr attr, size_t count,
                                const int64_t *values);
FRL_API void frl_layer_set_float(frl_layer *layer, frl_attr attr, double value);
FRL_API void frl_layer_set_floats(frl_layer *layer, frl_attr attr, size_t count,
                                  const double *values);
FRL_API void frl_layer_set_bytes(frl_layer *layer, frl_attr attr, size_t count, const void *bytes);
FRL_API void frl_layer_set_graph(frl_layer *layer, frl_attr attr, const frl_graph *body);
/* The attribute takes the tensor's values, in row-major order. If they depend on the values of the
 * graph's inputs, the layer is planned in a later stage, once they are known. */
FRL_API void frl_layer_bind(frl_layer *layer, frl_attr attr, frl_tensor *tensor);
/* For layers that have any number of outputs. */
FRL_API void frl_layer_set_output_count(frl_layer *layer, size_t count);
/* An output: before frl_layer_end, to give it a type or scale; after, to use it. */
FRL_API frl_tensor *frl_layer_result(frl_layer *layer, size_t index);
/* Checks the layer, and returns its first output. */
FRL_API frl_tensor *frl_layer_end(frl_layer *layer);

/* Set a tensor's type, shape and scales before anything uses it, and before its layer ends. Only a
 * CUSTOM layer's outputs need a shape. */
FRL_API void frl_tensor_set_name(frl_tensor *tensor, const char *name);
FRL_API void frl_tensor_set_type(frl_tensor *tensor, frl_type type);
FRL_API void frl_tensor_set_shape(frl_tensor *tensor, int rank, const int64_t *dims);
FRL_API void frl_tensor_set_scale(frl_tensor *tensor, float scale, int32_t zero_point);
/* `zero_points` may be NULL for zeros. */
FRL_API void frl_tensor_set_scales(frl_tensor *tensor, int axis, size_t count, const float *scales,
                                   const int32_t *zero_points);

/* ---- Inspecting ------------------------------------------------------------------------------ */

/* The graph of one signature, as it was read or built. */
FRL_API const frl_graph *frl_model_graph(const frl_model *model, size_t signature);

/* These describe the inputs and outputs, with the names and shapes that the model declares. */
FRL_API size_t frl_graph_input_count(const frl_graph *graph);
FRL_API size_t frl_graph_output_count(const frl_graph *graph);
FRL_API const frl_tensor *frl_graph_input(const frl_graph *graph, size_t index);
FRL_API const frl_tensor *frl_graph_output(const frl_graph *graph, size_t index);
/* The tensor that an output gives. */
FRL_API const frl_tensor *frl_graph_result(const frl_graph *graph, size_t index);
FRL_API size_t frl_graph_state_count(const frl_graph *graph);
/* What frl_graph_add_state returned and was given, and the next value, which may be NULL. */
FRL_API const frl_tensor *frl_graph_state(const frl_graph *graph, size_t index,
                                          const frl_tensor **initial, const frl_tensor **next);

/* What a file may say about an input or output. Check the type: it is the file's word. */
#define FRL_METADATA_MEAN                                                  \
    "mean" /* float32, one or one for each channel: (x - mean) / deviation \
            */
#define FRL_METADATA_DEVIATION "deviation"
#define FRL_METADATA_SAMPLE_RATE "sample_rate" /* uint32 */
#define FRL_METADATA_LABELS "labels"           /* uint8: text, with a class to a line */
#define FRL_METADATA_EXAMPLE "example"         /* values for an input, as a saved case has */

/* A constant whose values are at hand, or NULL. */
FRL_API const frl_tensor *frl_graph_input_metadata(const frl_graph *graph, size_t index,
                                                   const char *key);
FRL_API const frl_tensor *frl_graph_output_metadata(const frl_graph *graph, size_t index,
                                                    const char *key);
/* For building: says that of the input, or the output, that was added last. */
FRL_API void frl_graph_describe_input(frl_graph *graph, const char *key, frl_tensor *constant);
FRL_API void frl_graph_describe_output(frl_graph *graph, const char *key, frl_tensor *constant);

/* Layers come in an order in which they can run. */
FRL_API const frl_layer *frl_graph_first_layer(const frl_graph *graph);
FRL_API const frl_layer *frl_layer_next(const frl_layer *layer);

FRL_API frl_op frl_layer_op(const frl_layer *layer);
/* The first version of the layer set that has the operator, inputs, attributes and function. */
FRL_API uint32_t frl_layer_version(const frl_layer *layer);
FRL_API size_t frl_layer_input_count(const frl_layer *layer);
FRL_API size_t frl_layer_output_count(const frl_layer *layer);
/* NULL if omitted or out of range. */
FRL_API const frl_tensor *frl_layer_input(const frl_layer *layer, size_t index);
FRL_API const frl_tensor *frl_layer_output(const frl_layer *layer, size_t index);

FRL_API bool frl_layer_has(const frl_layer *layer, frl_attr attr);
FRL_API int64_t frl_layer_int(const frl_layer *layer, frl_attr attr);
FRL_API double frl_layer_float(const frl_layer *layer, frl_attr attr);
/* `count` may be NULL. Bytes are followed by a NUL, so text can be used as it is. */
FRL_API const int64_t *frl_layer_ints(const frl_layer *layer, frl_attr attr, size_t *count);
FRL_API const double *frl_layer_floats(const frl_layer *layer, frl_attr attr, size_t *count);
FRL_API const char *frl_layer_bytes(const frl_layer *layer, frl_attr attr, size_t *count);
FRL_API const frl_graph *frl_layer_graph(const frl_layer *layer, frl_attr attr);
/* The tensor that an unresolved attribute is waiting for, or NULL. */
FRL_API const frl_tensor *frl_layer_bound(const frl_layer *layer, frl_attr attr);

/* The model's own layers that this one came from: each one's name, operator and place in the file.
 */
FRL_API size_t frl_layer_origin_count(const frl_layer *layer);
FRL_API const char *frl_layer_origin_name(const frl_layer *layer, size_t index);
FRL_API const char *frl_layer_origin_operator(const frl_layer *layer, size_t index);
FRL_API size_t frl_layer_origin_index(const frl_layer *layer, size_t index);

FRL_API bool frl_tensor_is_constant(const frl_tensor *tensor);
/* NULL for an input, a state or a constant. */
FRL_API const frl_layer *frl_tensor_producer(const frl_tensor *tensor);
/* How many operands of layers, and outputs of the graph, this tensor is. */
FRL_API size_t frl_tensor_use_count(const frl_tensor *tensor);
/* The layer of one such use, or NULL where the use is as an output of the graph. */
FRL_API const frl_layer *frl_tensor_user(const frl_tensor *tensor, size_t index);

#ifdef __cplusplus
}
#endif

#endif
