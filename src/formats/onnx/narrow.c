#include "formats/onnx/narrow.h"

#include <math.h>

#include "formats/algebra.h"

enum {
    POWERS_OF_TWO = 24, /* float8e8m0, which has no sign, no fraction and no zero */
    FLOAT32_EXPONENT = 0x7f800000
};

static const onnx_narrow types[] = {
    {17, FRL_FLOAT32, 8, 3, 7, .has_nan = true, .most = 448},
    {18, FRL_FLOAT32, 8, 3, 8, .has_nan = true, .has_one_zero = true, .most = 240},
    {19, FRL_FLOAT32, 8, 2, 15, .has_infinity = true, .has_nan = true, .most = 57344},
    {20, FRL_FLOAT32, 8, 2, 16, .has_nan = true, .has_one_zero = true, .most = 57344},
    {21, FRL_UINT8, 4},
    {22, FRL_INT8, 4},
    {23, FRL_FLOAT32, 4, 1, 1, .most = 6},
    {POWERS_OF_TWO, FRL_FLOAT32, 8, 0, 127, .has_nan = true, .most = 0x1p127F},
    {25, FRL_UINT8, 2},
    {26, FRL_INT8, 2},
};

const onnx_narrow *frl_onnx_narrow(int64_t element)
{
    const uint64_t row = (uint64_t)element - (uint64_t)types[0].element;
    return row < FRL_COUNT_OF(types) ? &types[row] : NULL;
}

static float value_of(const onnx_narrow *type, int code)
{
    if (type->element == POWERS_OF_TWO)
        return code == UINT8_MAX ? NAN : ldexpf(1, code - type->bias);
    const int sign = 1 << (type->bits - 1);
    const int one = 1 << type->fraction_bits;
    const int exponent = code % sign / one;
    const int digits = code % one + (exponent ? one : 0);
    float size = ldexpf((float)digits, FRL_MAX(exponent, 1) - type->bias - type->fraction_bits);
    if (size > type->most)
        size = type->has_infinity && digits == one ? INFINITY : NAN;
    if (code == sign && type->has_one_zero)
        return NAN;
    return code & sign ? -size : size;
}

frl_tensor *frl_onnx_widen(const onnx_narrow *type, frl_tensor *codes)
{
    float values[UINT8_MAX + 1];
    for (int code = 0; code <= UINT8_MAX; code++)
        values[code] = value_of(type, code);
    frl_graph *graph = graph_of(codes);
    frl_tensor *table = frl_graph_add_constant(graph, FRL_FLOAT32, FRL_INTS(UINT8_MAX + 1), values);
    return frl_layer_end(frl_layer_begin(graph, FRL_OP_TABLE, FRL_TENSORS(codes, table)));
}

frl_tensor *frl_onnx_note_narrow(onnx_scope *scope, frl_tensor *x, const onnx_narrow *type)
{
    onnx_note *note = type ? frl_onnx_add_note(scope, x) : NULL;
    if (note)
        note->narrow = type;
    return x;
}

const onnx_narrow *frl_onnx_narrow_target(onnx_node *node, const char *name, const frl_tensor *like)
{
    const int64_t element = frl_onnx_int(node, name, 0);
    return element ? frl_onnx_narrow(element) : frl_onnx_note(node->scope, like).narrow;
}

/* ---- Rounding ---- */

/* The power of two at or below each magnitude. */
static frl_tensor *binade_of(frl_tensor *x)
{
    frl_tensor *bits = frl_make_bitcast(x, &(frl_tensor){.type = FRL_INT32});
    return frl_make_bitcast(frl_make_binary_by(FRL_FN_AND, bits, FLOAT32_EXPONENT), x);
}

static frl_tensor *limited(frl_tensor *y, const onnx_narrow *type, bool saturates, double least)
{
    if (saturates || !type->has_nan)
        return frl_make_clamp(y, least, type->most);
    frl_tensor *size = frl_make_unary(FRL_FN_ABS, y);
    frl_tensor *overflows = frl_make_binary_by(FRL_FN_GREATER, size, type->most);
    return frl_make_select(overflows, scaled(y, type->has_infinity ? INFINITY : NAN), y);
}

static frl_tensor *round_to_power(onnx_node *node, frl_tensor *x, const onnx_narrow *type,
                                  bool saturates)
{
    enum {
        UP,
        DOWN,
        NEAREST
    };
    static const onnx_choice modes[] = {{"up", UP}, {"down", DOWN}, {"nearest", NEAREST}, {0}};
    const int mode = frl_onnx_choose(node, "round_mode", modes);
    frl_tensor *size = frl_make_unary(FRL_FN_ABS, x);
    frl_tensor *below = frl_make_clamp(binade_of(size), 0x1p-127, INFINITY);
    frl_tensor *rises = mode == UP
                            ? frl_make_binary(FRL_FN_GREATER, size, below)
                            : frl_make_binary(FRL_FN_GREATER_EQUAL, size, scaled(below, 1.5));
    frl_tensor *y = mode == DOWN ? below : frl_make_select(rises, scaled(below, 2), below);
    y = frl_make_select(frl_make_unary(FRL_FN_IS_NAN, x), x, y);
    return limited(y, type, saturates, 0);
}

static frl_tensor *round_to_float(frl_tensor *x, const onnx_narrow *type, bool saturates)
{
    frl_tensor *binade = frl_make_clamp(binade_of(x), ldexp(1, 1 - type->bias), 0x1p64);
    frl_tensor *step = scaled(binade, ldexp(1, -type->fraction_bits));
    frl_tensor *y = product(frl_make_unary(FRL_FN_ROUND, quotient(x, step)), step);
    y = limited(y, type, saturates, -type->most);
    if (!type->has_nan)
        return masked(y, frl_make_unary(FRL_FN_IS_NAN, x), type->most);
    return type->has_one_zero ? masked(y, frl_make_binary_by(FRL_FN_EQUAL, y, 0), 0) : y;
}

static double least_of(const onnx_narrow *type)
{
    return type->holder == FRL_INT8 ? -(1 << (type->bits - 1)) : 0;
}

static frl_tensor *wrapped(frl_tensor *x, const onnx_narrow *type)
{
    frl_tensor *raised = shifted(frl_make_cast(x, FRL_INT64), -least_of(type));
    frl_tensor *low = frl_make_binary_by(FRL_FN_AND, raised, (1 << type->bits) - 1);
    return frl_make_cast(shifted(low, least_of(type)), type->holder);
}

frl_tensor *frl_onnx_cast_narrow(onnx_node *node, frl_tensor *x, const onnx_narrow *type)
{
    const bool saturates = frl_onnx_int(node, "saturate", 1);
    frl_tensor *y = NULL;
    if (type->holder != FRL_FLOAT32)
        y = wrapped(x, type);
    else if (type->element == POWERS_OF_TWO)
        y = round_to_power(node, frl_make_cast(x, FRL_FLOAT32), type, saturates);
    else
        y = round_to_float(frl_make_cast(x, FRL_FLOAT32), type, saturates);
    return frl_onnx_note_narrow(node->scope, y, type);
}

frl_tensor *frl_onnx_saturate_narrow(frl_tensor *x, const onnx_narrow *type)
{
    return frl_make_clamp(x, least_of(type), least_of(type) + (1 << type->bits) - 1);
}
