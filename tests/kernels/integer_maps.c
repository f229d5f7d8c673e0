/* Elementwise kernels that take or give quantised integers. */
#include "harness.h"

typedef enum map_kind {
    ADD_INTEGERS,
    ADD_SHORT,
    ADD_FLOAT,
    ADD_FIXED,
    MUL_INTEGERS,
    MUL_FLOAT,
    RESCALE,
    TABLE,
    RAMP,
    LINE,
    QUANTISE_INTEGERS,
    QUANTISE_BYTES,
    QUANTISE_INT16,
    DEQUANTISE_INTEGERS,
    DEQUANTISE_BYTES,
} map_kind;

static bool quantises(map_kind kind)
{
    return kind >= QUANTISE_INTEGERS && kind <= QUANTISE_INT16;
}

static frl_cpu_scale scale_at(const frl_cpu_math *math, size_t index)
{
    return (frl_cpu_scale){math->scales[index], math->multipliers[index], math->shifts[index]};
}

static int64_t unsigned_or_signed(const char *from, size_t bytes, frl_cpu_source source)
{
    if (bytes == 1)
        return *(const uint8_t *)from ^ source.flip;
    return bytes == 2 ? *(const int16_t *)from : *(const int32_t *)from;
}

static double scaled(int64_t value, const frl_cpu_math *math, size_t index)
{
    if (math->rounding == FRL_ROUNDING_FLOAT)
        return nearbyintf((float)value * math->scales[index]);
    return (double)scaled_by_integers(value, scale_at(math, index), math->rounding);
}

/* The result less its zero point, before it saturates. */
static double steps_of(map_kind kind, const frl_cpu_math *math, const char *a, const char *b)
{
    if (kind == LINE) {
        const frl_cpu_line *line = math->table;
        const int32_t rise = (*(const uint8_t *)a ^ math->a.flip) * line->slope / 256;
        return floor(ldexp(rise + line->raised - line->lowered, -line->shift)) - math->range.flip -
               math->range.zero;
    }
    if (kind == RAMP) {
        const frl_cpu_ramp *ramp = math->table;
        const int32_t distance = (*(const uint8_t *)a ^ math->a.flip) - ramp->corner;
        const int64_t change =
            distance > 0 ? distance * ramp->slope_above / 256
                         : (distance * INT64_C(256) - ramp->lead) * ramp->slope_below / 65536;
        return floor(ldexp((double)(ramp->start + change), -ramp->shift)) - math->range.flip -
               math->range.zero;
    }
    if (quantises(kind)) {
        const float steps = *(const float *)a / math->scales[0];
        const float wholes[] = {nearbyintf(steps), roundf(steps), truncf(steps)};
        return isnan(steps) ? 0 : wholes[math->ties];
    }
    const int64_t x = unsigned_or_signed(a, math->a_bytes, math->a) - math->a.zero;
    if (kind == RESCALE)
        return scaled(x, math, 0);
    const int64_t y = unsigned_or_signed(b, math->b_bytes, math->b) - math->b.zero;
    const int sign = math->subtract ? -1 : 1;
    if (kind >= MUL_INTEGERS)
        return scaled(x * y, math, 0);
    if (math->rounding == FRL_ROUNDING_FLOAT)
        return nearbyintf((float)x * math->scales[0] + (float)(sign * y) * math->scales[1]);
    const int64_t headroom = INT64_C(1) << math->left_shift;
    return scaled((int64_t)(scaled(x * headroom, math, 0) + sign * scaled(y * headroom, math, 1)),
                  math, 2);
}

static void put_result(map_kind kind, const frl_cpu_math *math, const char *a, const char *b,
                       char *y)
{
    if (kind == TABLE) {
        *y = ((const char *)math->table)[*(const uint8_t *)a];
    } else if (kind >= DEQUANTISE_INTEGERS) {
        const int64_t x = unsigned_or_signed(a, math->a_bytes, math->a) - math->a.zero;
        *(float *)y = (float)x * math->scales[0];
    } else {
        const frl_cpu_range range = math->range;
        const int32_t stored =
            (int32_t)fmin(fmax(steps_of(kind, math, a, b) + range.zero, range.least), range.most);
        memcpy(y, &stored, math->y_bytes);
    }
}

static void draw_types(trial *t, frl_cpu_math *math)
{
    const map_kind kind = (map_kind)t->variant;
    const bool is_general = kind == ADD_INTEGERS || kind == MUL_INTEGERS || kind == RESCALE ||
                            kind == QUANTISE_INTEGERS || kind == DEQUANTISE_INTEGERS;
    const bool takes_words = kind == RESCALE || kind == DEQUANTISE_INTEGERS;
    math->a_bytes = is_general ? (size_t)1 << draw_size(t, 0, 1 + takes_words, 1) : 1;
    math->b_bytes = is_general ? draw_size(t, 1, 2, 2) : 1;
    math->y_bytes = is_general ? draw_size(t, 1, 2, 2) : 1 + (kind == QUANTISE_INT16);
    math->a = math->a_bytes == 1 ? draw_source(t) : (frl_cpu_source){0};
    math->b = math->b_bytes == 1 ? draw_source(t) : (frl_cpu_source){0, (int32_t)draw(t, -99, 99)};
    math->range = math->y_bytes == 1
                      ? draw_range(t)
                      : (frl_cpu_range){(int32_t)draw(t, -9, 9), INT16_MIN, INT16_MAX};
    math->a_bytes = quantises(kind) ? 4 : math->a_bytes;
    math->y_bytes = kind >= DEQUANTISE_INTEGERS ? 4 : math->y_bytes;
}

static frl_cpu_math draw_math(trial *t)
{
    const map_kind kind = (map_kind)t->variant;
    const bool rounds_floats = kind == ADD_FLOAT || kind == MUL_FLOAT;
    frl_cpu_math math = {
        .rounding = rounds_floats ? FRL_ROUNDING_FLOAT
                                  : (frl_rounding)draw_size(t, 1 + (kind == ADD_FIXED), 3, 3),
        .subtract = draw_bool(t),
        .ties = (frl_cpu_ties)draw_size(t, 0, kind == QUANTISE_INT16 ? 1 : 2, 0),
        .table = new_bytes(t, 256),
    };
    draw_types(t, &math);
    math.left_shift = (int32_t)draw_size(t, 0, kind == ADD_FIXED ? 22 : 14, 14);
    for (size_t i = 0; i < 3; i++) {
        const int around = i == 2 ? math.left_shift - 3 : kind == RESCALE ? -3 : 0;
        const frl_cpu_scale by = draw_scale(t, around, around + (kind < MUL_INTEGERS ? 4 : 18));
        math.scales[i] = by.scale;
        math.multipliers[i] = by.multiplier;
        math.shifts[i] = by.shift;
    }
    if (kind == ADD_SHORT) {
        math.rounding = FRL_ROUNDING_SINGLE;
        math.left_shift = 15;
        for (size_t i = 0; i < 3; i++) {
            math.multipliers[i] = i < 2 ? (int32_t)draw(t, 0, INT16_MAX) << 16 : 1 << 30;
            math.shifts[i] = i < 2 ? 31 : (int32_t)draw(t, 31, draw_bool(t) ? 60 : 47);
        }
    }
    if (kind == QUANTISE_INT16)
        math.range.zero = 0;
    if (kind == RAMP)
        ((frl_cpu_ramp *)math.table)->shift = (uint8_t)draw(t, 4, 8);
    if (kind == LINE) {
        frl_cpu_line *line = (frl_cpu_line *)math.table;
        line->shift = (uint16_t)draw(t, 4, 8);
        *(draw_bool(t) ? &line->raised : &line->lowered) = 0;
    }
    if (kind == QUANTISE_BYTES || kind == RAMP || kind == LINE) {
        math.range.least = -math.range.flip;
        math.range.most = UINT8_MAX - math.range.flip;
    }
    if (quantises(kind) && math.ties == FRL_CPU_TRUNCATE) {
        math.scales[0] = 1;
        math.range.zero = 0;
    }
    return math;
}

/* Some are ties, or the floats next to them. */
static float *new_reals(trial *t, size_t count, float scale)
{
    float *reals = new_floats(t, count, true);
    const int64_t rarity = draw_bool(t) ? 2 : 100;
    for (size_t i = 0; i < count; i++) {
        const float tie = ((float)draw(t, -260, 260) + 0.5F) * scale;
        const float beside = nextafterf(tie, tie * (float)draw(t, 0, 2));
        reals[i] = t->is_timed || draw(t, 0, rarity) ? reals[i] * 40 * scale : beside;
    }
    return reals;
}

static const char *draw_operand(trial *t, const frl_cpu_rows *rows, const frl_cpu_math *math,
                                bool is_first, size_t *stride)
{
    const size_t size = is_first ? math->a_bytes : math->b_bytes;
    const size_t columns = (is_first ? rows->a_repeats : rows->b_repeats) ? 1 : rows->columns;
    const size_t pitch = draw_size(t, 0, 3, 1) ? columns + draw_size(t, 0, 2, 0) : 0;
    const size_t count = span_of(rows->rows, columns, pitch);
    *stride = pitch * size;
    if (is_first && quantises((map_kind)t->variant))
        return (const char *)new_reals(t, count, math->scales[0]);
    return (const char *)new_bytes(t, count * size);
}

/* Each column's scale and zero point take the place of the second operand. */
static void draw_columns(trial *t, frl_cpu_rows *rows)
{
    float *scales = new_output(t, rows->columns * sizeof *scales);
    int32_t *zero_points = new_output(t, rows->columns * sizeof *zero_points);
    for (size_t i = 0; i < rows->columns; i++) {
        scales[i] = draw_scale(t, 0, 9).scale;
        zero_points[i] = (int32_t)draw(t, 0, 127);
    }
    rows->b = scales;
    rows->c = zero_points;
    rows->b_stride = 0;
}

static void check_integer_map(trial *t)
{
    const frl_cpu_kernels *k = t->kernels;
    frl_cpu_map_fn *const kernels[] = {
        k->add_integers, k->add_q8_short,        k->add_q8_float,      k->add_q8_fixed,
        k->mul_integers, k->mul_q8_float,        k->rescale_integers,  k->table_bytes,
        k->ramp_bytes,   k->line_bytes,          k->quantise_integers, k->quantise_q8,
        k->quantise_i16, k->dequantise_integers, k->dequantise_q8,
    };
    const map_kind kind = (map_kind)t->variant;
    if (!kernels[kind] && (kind == RAMP || kind == LINE))
        return;
    frl_cpu_math math = draw_math(t);
    frl_cpu_rows rows = {draw_size(t, 1, 3, 8), draw_size(t, 1, 150, 256)};
    rows.a_repeats = kind < RESCALE && !draw_size(t, 0, 3, 1);
    rows.b_repeats = kind < RESCALE && !draw_size(t, 0, 3, 1);
    const char *a = rows.a = draw_operand(t, &rows, &math, true, &rows.a_stride);
    const char *b = rows.b = draw_operand(t, &rows, &math, false, &rows.b_stride);
    math.by_column = (kind == QUANTISE_INTEGERS || kind == DEQUANTISE_INTEGERS) &&
                     math.a_bytes + math.y_bytes < 8 && draw_bool(t);
    if (math.by_column)
        draw_columns(t, &rows);
    rows.y_stride = (rows.columns + draw_size(t, 0, 2, 0)) * math.y_bytes;
    const size_t bytes = span_of(rows.rows, rows.columns * math.y_bytes, rows.y_stride);
    rows.y = new_output(t, bytes);
    char *expected = new_output(t, bytes);
    for (size_t column = 0; column < rows.columns; column++) {
        frl_cpu_math own = math;
        if (math.by_column) {
            own.scales[0] = ((const float *)rows.b)[column];
            own.a.zero = own.range.zero = ((const int32_t *)rows.c)[column];
        }
        for (size_t row = 0; row < rows.rows; row++)
            put_result(kind, &own,
                       a + row * rows.a_stride + (rows.a_repeats ? 0 : column * math.a_bytes),
                       b + row * rows.b_stride + (rows.b_repeats ? 0 : column * math.b_bytes),
                       expected + row * rows.y_stride + column * math.y_bytes);
    }
    RUN(t, rows.rows * rows.columns, kernels[kind](&rows, &math));
    expect_bytes(t, expected, rows.y, bytes);
}

static void check_quantise_by_operands(trial *t)
{
    const frl_cpu_math math = {.range.flip = draw_source(t).flip};
    const float *scales = new_floats(t, 3, true);
    const float *zeros = new_floats(t, 3, true);
    frl_cpu_rows rows = {draw_size(t, 1, 3, 3), draw_size(t, 1, 150, 512),
                         .b = scales,           .c = zeros,
                         .b_stride = 4,         .c_stride = 4};
    const size_t count = rows.rows * rows.columns;
    const float *x = rows.a = new_reals(t, count, scales[0]);
    rows.a_stride = rows.columns * 4;
    rows.y = new_output(t, count);
    rows.y_stride = rows.columns;
    uint8_t *expected = new_output(t, count);
    for (size_t i = 0; i < count; i++) {
        const float sum = nearbyintf(x[i] / scales[i / rows.columns]) + zeros[i / rows.columns];
        const int32_t flip = math.range.flip;
        expected[i] =
            saturated(isnan(sum) ? 0 : truncf(sum), (frl_cpu_range){0, -flip, 255 - flip});
    }
    RUN(t, count, t->kernels->quantise_by_operands(&rows, &math));
    expect_bytes(t, expected, rows.y, count);
}

const kernel_case integer_map_cases[] = {
    {"add_integers", check_integer_map, ADD_INTEGERS},
    {"add_q8_short", check_integer_map, ADD_SHORT},
    {"add_q8_float", check_integer_map, ADD_FLOAT},
    {"add_q8_fixed", check_integer_map, ADD_FIXED},
    {"mul_integers", check_integer_map, MUL_INTEGERS},
    {"mul_q8_float", check_integer_map, MUL_FLOAT},
    {"rescale_integers", check_integer_map, RESCALE},
    {"table_bytes", check_integer_map, TABLE},
    {"ramp_bytes", check_integer_map, RAMP},
    {"line_bytes", check_integer_map, LINE},
    {"quantise_by_operands", check_quantise_by_operands},
    {"quantise_i16", check_integer_map, QUANTISE_INT16},
    {"quantise_integers", check_integer_map, QUANTISE_INTEGERS},
    {"quantise_q8", check_integer_map, QUANTISE_BYTES},
    {"dequantise_integers", check_integer_map, DEQUANTISE_INTEGERS},
    {"dequantise_q8", check_integer_map, DEQUANTISE_BYTES},
    {NULL},
};
