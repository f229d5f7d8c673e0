/* The commonest elementwise functions of quantised bytes, a whole vector of bytes at a time. */
#ifndef FRL_CPU_KERNELS_MAP_BYTES_H
#define FRL_CPU_KERNELS_MAP_BYTES_H

#include "backends/cpu/vector/blocks.h"
#include "backends/cpu/vector/functions.h"
#include "map_integer.h"

INLINE vu8 unsigned_bytes(const char *row, bool repeats, frl_cpu_source source, map_place place)
{
    const vu8 bytes =
        repeats ? splat_bytes(*(const uint8_t *)row) : load_bytes(row + place.at, place.count);
    return bytes ^ (uint8_t)source.flip;
}

/* Of unsigned results, which it clamps. */
INLINE void put_bytes(map_place place, frl_cpu_range range, vu8 bytes)
{
    bytes = max_bytes(bytes, splat_bytes((uint8_t)(range.least + range.flip)));
    bytes = min_bytes(bytes, splat_bytes((uint8_t)(range.most + range.flip)));
    store_bytes(place.y + place.at, bytes ^ (uint8_t)range.flip, place.count);
}

/* Half of each block of two operands, as unsigned bytes in 16 bits. */
typedef struct wide_operands {
    vu16 a, b;
} wide_operands;

/* Multipliers of 15 bits make the sum exact in 32, so it is rounded only once. */
INLINE vi32 short_sum(wide_operands x, const frl_cpu_math *math, bool upper)
{
    const int32_t a_factor = math->multipliers[0] >> 16;
    const int32_t b_factor = (math->multipliers[1] >> 16) * (math->subtract ? -1 : 1);
    const int32_t shift = math->shifts[2] - 30;
    const int32_t start = (1 << (shift - 1)) - math->a.zero * a_factor - math->b.zero * b_factor;
    const vi32 sum = multiply_pairs(x.a, splat_u16(a_factor), x.b, splat_u16(b_factor), upper);
    return (sum + start) >> splat_i32(shift);
}

/* With these upper bits, an unsigned integer is the float that is 2^23 more. */
INLINE vf32 centred_floats(vu16 values, int32_t zero, bool upper)
{
    return (vf32)interleave((vu8)values, (vu8)splat_u16(0x4b00), 2, upper) -
           (0x1p23F + (float)zero);
}

INLINE vi32 rounded_sum(wide_operands x, const frl_cpu_math *math, bool upper)
{
    const float b_scale = math->subtract ? -math->scales[1] : math->scales[1];
    return round_to_i32(centred_floats(x.a, math->a.zero, upper) * math->scales[0] +
                        centred_floats(x.b, math->b.zero, upper) * b_scale);
}

INLINE vi32 rounded_product(wide_operands x, const frl_cpu_math *math, bool upper)
{
    const vi32 exact = multiply_pairs(x.a - splat_u16(math->a.zero), x.b - splat_u16(math->b.zero),
                                      splat_u16(0), splat_u16(0), upper);
    return round_to_i32(to_f32(exact) * math->scales[0]);
}

#define DEFINE_BYTE_MAP(name, combine)                                                             \
    INLINE void name##_vector(map_place place, const frl_cpu_math *math)                           \
    {                                                                                              \
        const vu8 a = unsigned_bytes(place.a, place.a_repeats, math->a, place);                    \
        const vu8 b = unsigned_bytes(place.b, place.b_repeats, math->b, place);                    \
        vi32 four[4];                                                                              \
        UNROLL                                                                                     \
        for (size_t i = 0; i < 4; i++)                                                             \
            four[i] =                                                                              \
                combine((wide_operands){widen_half(a, i / 2), widen_half(b, i / 2)}, math, i % 2); \
        put_bytes(place, math->range, pack_blocks(four, math->range.zero + math->range.flip));     \
    }                                                                                              \
    DEFINE_MAP_OF(VECTOR_BYTES, name, name##_vector(place, &math))

DEFINE_BYTE_MAP(add_q8_short, short_sum)
DEFINE_BYTE_MAP(add_q8_float, rounded_sum)
DEFINE_BYTE_MAP(mul_q8_float, rounded_product)

/* ---- A fixed-point sum, by way of an estimate in floats -------------------------------------- */

INLINE double real_scale(const frl_cpu_math *math, size_t index)
{
    return math->multipliers[index] / (double)(INT64_C(1) << math->shifts[index]);
}

enum {
    FRACTION_BITS = 16,
    WHOLE_STEP = 1 << FRACTION_BITS
};

/* A fixed-point sum as a * scales[0] + b * scales[1] + offset, of unsigned bytes and in units of
 * 1 / WHOLE_STEP. Its whole part is the unsigned result, unless its fraction is below `doubt`. */
typedef struct sum_estimate {
    float scales[2], offset, least, most;
    int32_t doubt;
} sum_estimate;

/* Each operand's rescale is out by at most 1, the last by 2^(30 - shift) if it rounds twice, and
 * each step in floats by 2^-24 of its size. */
static sum_estimate estimate_of(const frl_cpu_math *math)
{
    const frl_cpu_range range = math->range;
    const double last = real_scale(math, 2);
    const double a = real_scale(math, 0) * (1 << math->left_shift) * last;
    const double b =
        real_scale(math, 1) * (1 << math->left_shift) * (math->subtract ? -last : last);
    const double offset = range.zero + range.flip + 0.5 - a * math->a.zero - b * math->b.zero;
    const double sizes = UINT8_MAX * (3 * fabs(a) + 2 * fabs(b)) + fabs(offset) + 2 * 257;
    const double error = 2 * last + 0x1p30 / (double)(INT64_C(1) << FRL_MAX(math->shifts[2], 32)) +
                         sizes * 0x1p-24 + 1.0 / WHOLE_STEP;
    return (sum_estimate){
        .scales = {(float)(a * WHOLE_STEP), (float)(b * WHOLE_STEP)},
        .offset = (float)((offset + error) * WHOLE_STEP),
        .least = ((float)(range.least + range.flip) + 0.5F) * WHOLE_STEP,
        .most = ((float)(range.most + range.flip) + 0.5F) * WHOLE_STEP,
        .doubt = (int32_t)FRL_MIN(2 * error * WHOLE_STEP + 1, WHOLE_STEP),
    };
}

INLINE vf32 add_scaled_byte(vf32 sum, vu32 words, int byte, float scale)
{
    if (byte == 3)
        return multiply_add(to_f32((vi32)(words >> 24)), splat_f32(scale), sum);
    return multiply_add(to_f32((vi32)(words & 255U << 8 * byte)),
                        splat_f32(scale / (float)(1 << 8 * byte)), sum);
}

/* Bytes stay in their words, and each of the four places has a turn. */
INLINE void add_bytes(map_place place, const frl_cpu_math *math, const sum_estimate *estimate)
{
    const vu32 a = (vu32)unsigned_bytes(place.a, place.a_repeats, math->a, place);
    const vu32 b = (vu32)unsigned_bytes(place.b, place.b_repeats, math->b, place);
    vi32 fraction = splat_i32(WHOLE_STEP - 1);
    vu32 results = {0};
    UNROLL
    for (int byte = 0; byte < 4; byte++) {
        vf32 sum = add_scaled_byte(splat_f32(estimate->offset), b, byte, estimate->scales[1]);
        sum = add_scaled_byte(sum, a, byte, estimate->scales[0]);
        const vi32 fixed = truncate_to_i32(clamp_f32(sum, estimate->least, estimate->most));
        fraction = min_i32(fraction, fixed & (WHOLE_STEP - 1));
        results |= (byte < 3 ? (vu32)fixed >> (FRACTION_BITS - 8 * byte)
                             : (vu32)fixed << (24 - FRACTION_BITS)) &
                   255U << 8 * byte;
    }
    if (__builtin_expect(any_lane(fraction < estimate->doubt), 0))
        add_integers(&(frl_cpu_rows){1, place.count, place.a + (place.a_repeats ? 0 : place.at),
                                     place.b + (place.b_repeats ? 0 : place.at), place.y + place.at,
                                     .a_repeats = place.a_repeats, .b_repeats = place.b_repeats},
                     math);
    else
        store_bytes(place.y + place.at, (vu8)results ^ (uint8_t)math->range.flip, place.count);
}

static void add_q8_fixed(const frl_cpu_rows *rows, const frl_cpu_math *restrict math)
{
    const frl_cpu_rows job = *rows;
    const sum_estimate estimate = estimate_of(math);
    for (size_t row = 0; row < job.rows; row++)
        EACH_VECTOR_OF(VECTOR_BYTES, job.columns, at, count,
                       add_bytes(map_place_of(&job, row, at, count), math, &estimate));
}

/* ---- To and from floats ---------------------------------------------------------------------- */

enum {
    /* In 1 / WHOLE_STEP: how far a product with the reciprocal may be from the rounded quotient. */
    QUOTIENT_ERROR = 6
};

/* The unsigned result in fixed point is x * factor + offset. It returns false if any is in doubt,
 * which is so for ties, NaNs and what does not fit. */
INLINE bool quantise_by_product(const char *x, vu8 *bytes, float factor, float offset)
{
    vi32 four[4];
    vu16 fraction = splat_u16(UINT16_MAX);
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        const vi32 fixed = truncate_any(multiply_add(load_f32(x + i * VECTOR_BYTES, LANES),
                                                     splat_f32(factor), splat_f32(offset)));
        fraction = i ? min_u16(fraction, (vu16)fixed) : (vu16)fixed;
        four[i] = fixed >> FRACTION_BITS;
    }
    *bytes = pack_bytes(four, 0);
    return !any_negative((vf32)(((vi32)fraction & UINT16_MAX) - 2 * QUOTIENT_ERROR));
}

/* What `pack_bytes` then makes a cast of. */
INLINE vi32 truncate_for_bytes(vf32 x)
{
    return truncate_any(at_most(zero_for_nan(x), splat_f32(1024)));
}

INLINE vu8 truncate_floats(const char *x, int32_t flip)
{
    vi32 four[4];
    UNROLL
    for (size_t i = 0; i < 4; i++)
        four[i] = truncate_for_bytes(load_f32(x + i * VECTOR_BYTES, LANES));
    return pack_bytes(four, flip);
}

/* Does whole vectors from `at` on, and says where it stopped. It calls nothing, so that its
 * constants stay in registers. */
__attribute__((noinline)) static size_t quantise_while_sure(const char *x, char *y, size_t at,
                                                            size_t end, float factor,
                                                            const frl_cpu_math *math)
{
    const int32_t flip = math->range.flip;
    const float offset = ((float)(math->range.zero + flip) + 0.5F) * WHOLE_STEP + QUOTIENT_ERROR;
    if (math->ties == FRL_CPU_TRUNCATE)
        for (; at + VECTOR_BYTES <= end; at += VECTOR_BYTES)
            store_bytes(y + at, truncate_floats(x + at * 4, flip) ^ (uint8_t)flip, VECTOR_BYTES);
    vu8 bytes;
    for (; at + VECTOR_BYTES <= end && quantise_by_product(x + at * 4, &bytes, factor, offset);
         at += VECTOR_BYTES)
        store_bytes(y + at, bytes ^ (uint8_t)flip, VECTOR_BYTES);
    return at;
}

/* `general` takes what is in doubt, and each row's end. Where doubt follows doubt, as when most
 * values are ties, it takes more and more. */
__attribute__((noinline)) static void quantise_or(frl_cpu_map_fn *general, const frl_cpu_rows *rows,
                                                  const frl_cpu_math *math)
{
    const float factor = WHOLE_STEP / math->scales[0];
    if (rows->columns < VECTOR_BYTES || !isnormal(factor)) {
        general(rows, math);
        return;
    }
    frl_cpu_rows part = *rows;
    part.rows = 1;
    for (size_t row = 0; row < rows->rows; row++) {
        const char *x = (const char *)rows->a + row * rows->a_stride;
        char *y = (char *)rows->y + row * rows->y_stride;
        for (size_t at = 0, count = 0; at < rows->columns; at += count) {
            const size_t from = at;
            at = quantise_while_sure(x, y, at, rows->columns, factor, math);
            count = FRL_MIN(rows->columns - at, (at == from ? count : 0) + VECTOR_BYTES);
            part.columns = count;
            part.a = x + at * 4;
            part.y = y + at;
            if (count)
                general(&part, math);
        }
    }
}

static void quantise_q8(const frl_cpu_rows *rows, const frl_cpu_math *math)
{
    quantise_or(quantise_integers, rows, math);
}

INLINE void quantise_vector_by_operands(map_place place, int32_t flip)
{
    const float *x = (const float *)place.a + place.at;
    const float scale = *(const float *)place.b;
    const float zero = *(const float *)place.c;
    vi32 four[4] = {{0}};
    UNROLL
    for (size_t v = 0; v < 4; v++) {
        if (v * LANES >= place.count)
            break;
        const vf32 values = load_f32(x + v * LANES, FRL_MIN(place.count - v * LANES, LANES));
        four[v] = truncate_for_bytes(round_to_even(values / scale) + zero);
    }
    store_bytes(place.y + place.at, pack_bytes(four, flip) ^ (uint8_t)flip, place.count);
}

DEFINE_MAP_OF(VECTOR_BYTES, divide_by_operands, quantise_vector_by_operands(place, math.range.flip))

/* An ordinary scale and zero point, the same for every row, make it a plain quantisation. */
static void quantise_by_operands(const frl_cpu_rows *rows, const frl_cpu_math *given)
{
    frl_cpu_math math = *given;
    const float zero = *(const float *)rows->c;
    math.scales[0] = *(const float *)rows->b;
    if (rows->b_stride || rows->c_stride || !isnormal(math.scales[0]) || math.scales[0] < 0 ||
        zero != floorf(zero) || zero < (float)math.range.least || zero > (float)math.range.most) {
        divide_by_operands(rows, given);
        return;
    }
    math.range.zero = (int32_t)zero;
    math.ties = FRL_CPU_TIES_EVEN;
    quantise_or(divide_by_operands, rows, &math);
}

DEFINE_MAP(dequantise_q8, const vi32 bytes = load_u8(place.a + place.at, place.count) ^ math.a.flip;
           store_f32(place.y + place.at * 4, to_f32(bytes - math.a.zero) * math.scales[0],
                     place.count))

static void fill_map_bytes(frl_cpu_kernels *kernels)
{
    kernels->add_q8_short = add_q8_short;
    kernels->add_q8_float = add_q8_float;
    kernels->add_q8_fixed = add_q8_fixed;
    kernels->mul_q8_float = mul_q8_float;
    kernels->quantise_q8 = quantise_q8;
    kernels->quantise_by_operands = quantise_by_operands;
    kernels->dequantise_q8 = dequantise_q8;
}

#endif
