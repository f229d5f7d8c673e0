/* The transforms of Winograd's convolution with a 3x3 filter. Each is one transform of a line of
 * vectors, down every column and then along every row.
 *
 * Tiles of 2 interpolate at 0, 1, -1 and infinity, with an integer filter doubled to stay whole.
 * Tiles of 4 do so at 0, at plus and minus the roots of 1/2 and of 2, and at infinity, which lose a
 * few times less to rounding than whole numbers would. */
#ifndef FRL_CPU_KERNELS_WINOGRAD_H
#define FRL_CPU_KERNELS_WINOGRAD_H

#include "finish.h"

enum {
    FILTER_SIDE = 3,
    MOST_SIDE = 6,
    /* An output's rounding error goes by its whole tile's size. It may be the root of this times
     * what its own window would give. Even values give 2. */
    MOST_ENERGY_RATIO = 1024,
    /* A tile may have this many times the energy of its typical lane of channels. */
    MOST_LANE_RATIO = 1 << 16,
};

/* Sums of squares start here, so that they are never subnormal. */
#define LEAST_ENERGY 0x1p-120F
/* Above what any number of zero channels add up to. */
#define SILENT_ENERGY 0x1p-100F
#define NEAR_ROOT 0.707106781F
#define FAR_ROOT 1.41421356F

/* What the lanes of a vector hold. All of them pass as floats. */
typedef enum number_kind {
    FLOATS,
    INT16S,
    INT32S
} number_kind;

INLINE size_t output_side(frl_cpu_winograd kind)
{
    return kind == FRL_CPU_WINOGRAD_4_F32 ? 4 : 2;
}

INLINE vf32 plus(number_kind kind, vf32 a, vf32 b)
{
    if (kind == FLOATS)
        return a + b;
    return kind == INT16S ? (vf32)((vu16)a + (vu16)b) : (vf32)((vu32)a + (vu32)b);
}

INLINE vf32 minus(number_kind kind, vf32 a, vf32 b)
{
    if (kind == FLOATS)
        return a - b;
    return kind == INT16S ? (vf32)((vu16)a - (vu16)b) : (vf32)((vu32)a - (vu32)b);
}

INLINE vf32 plus_times(vf32 sum, float factor, vf32 value)
{
    return multiply_add(value, splat_f32(factor), sum);
}

INLINE void transform_taps(frl_cpu_winograd kind, const vf32 *g, vf32 *u)
{
    if (kind == FRL_CPU_WINOGRAD_4_F32) {
        const vf32 near = plus_times(g[0], 0.5F, g[2]);
        const vf32 far = plus_times(g[0], 2, g[2]);
        u[0] = g[0];
        u[1] = plus_times(near, NEAR_ROOT, g[1]) * (-2 / 3.F);
        u[2] = plus_times(near, -NEAR_ROOT, g[1]) * (-2 / 3.F);
        u[3] = plus_times(far, FAR_ROOT, g[1]) * (1 / 6.F);
        u[4] = plus_times(far, -FAR_ROOT, g[1]) * (1 / 6.F);
        u[5] = g[2];
        return;
    }
    if (kind == FRL_CPU_WINOGRAD_2_F32) {
        u[0] = g[0];
        u[1] = (g[0] + g[2] + g[1]) * 0.5F;
        u[2] = (g[0] + g[2] - g[1]) * 0.5F;
        u[3] = g[2];
        return;
    }
    u[0] = plus(INT16S, g[0], g[0]);
    u[1] = plus(INT16S, plus(INT16S, g[0], g[2]), g[1]);
    u[2] = minus(INT16S, plus(INT16S, g[0], g[2]), g[1]);
    u[3] = plus(INT16S, g[2], g[2]);
}

INLINE void transform_pixels(frl_cpu_winograd kind, const vf32 *d, vf32 *v)
{
    if (kind == FRL_CPU_WINOGRAD_4_F32) {
        const vf32 near_even = d[4] - d[2] - d[2];
        const vf32 near_odd = d[3] - d[1] - d[1];
        const vf32 far_even = plus_times(d[4], -0.5F, d[2]);
        const vf32 far_odd = plus_times(d[3], -0.5F, d[1]);
        v[0] = plus_times(d[0] + d[4], -2.5F, d[2]);
        v[1] = plus_times(near_even, NEAR_ROOT, near_odd);
        v[2] = plus_times(near_even, -NEAR_ROOT, near_odd);
        v[3] = plus_times(far_even, FAR_ROOT, far_odd);
        v[4] = plus_times(far_even, -FAR_ROOT, far_odd);
        v[5] = plus_times(d[1] + d[5], -2.5F, d[3]);
        return;
    }
    const number_kind numbers = kind == FRL_CPU_WINOGRAD_2_Q8 ? INT16S : FLOATS;
    v[0] = minus(numbers, d[0], d[2]);
    v[1] = plus(numbers, d[1], d[2]);
    v[2] = minus(numbers, d[2], d[1]);
    v[3] = minus(numbers, d[1], d[3]);
}

INLINE void transform_sums(frl_cpu_winograd kind, const vf32 *m, vf32 *y)
{
    if (kind == FRL_CPU_WINOGRAD_4_F32) {
        const vf32 near_even = m[1] + m[2];
        const vf32 near_odd = (m[1] - m[2]) * NEAR_ROOT;
        const vf32 far_even = m[3] + m[4];
        const vf32 far_odd = m[3] - m[4];
        y[0] = m[0] + near_even + far_even;
        y[1] = plus_times(near_odd, FAR_ROOT, far_odd);
        y[2] = plus_times(far_even + far_even, 0.5F, near_even);
        y[3] = plus_times(plus_times(m[5], 0.5F, near_odd), 2 * FAR_ROOT, far_odd);
        return;
    }
    const number_kind numbers = kind == FRL_CPU_WINOGRAD_2_Q8 ? INT32S : FLOATS;
    y[0] = plus(numbers, plus(numbers, m[0], m[1]), m[2]);
    y[1] = minus(numbers, minus(numbers, m[1], m[2]), m[3]);
}

INLINE void store_positions(char *y, size_t stride, const vf32 *values, size_t count)
{
    UNROLL
    for (size_t i = 0; i < count; i++, y += stride)
        store_f32(y, values[i], LANES);
}

INLINE void transform_filter(const frl_cpu_rows *rows, frl_cpu_winograd kind)
{
    const frl_cpu_rows job = *rows;
    const size_t side = output_side(kind) + 2;
    for (size_t at = 0; at < job.columns; at += VECTOR_BYTES) {
        vf32 columns[FILTER_SIDE][MOST_SIDE];
        UNROLL
        for (size_t x = 0; x < FILTER_SIDE; x++) {
            vf32 taps[FILTER_SIDE];
            UNROLL
            for (size_t y = 0; y < FILTER_SIDE; y++)
                taps[y] = load_f32((const char *)job.a + (y * FILTER_SIDE + x) * job.a_stride + at,
                                   LANES);
            transform_taps(kind, taps, columns[x]);
        }
        for (size_t y = 0; y < side; y++) {
            vf32 line[MOST_SIDE];
            transform_taps(kind, (vf32[]){columns[0][y], columns[1][y], columns[2][y]}, line);
            store_positions((char *)job.y + y * side * job.y_stride + at, job.y_stride, line, side);
        }
    }
}

INLINE vf32 load_pixel(const frl_cpu_input_tile *tile, frl_cpu_winograd kind, size_t index,
                       size_t at)
{
#if DOT_DEPTH == 2
    if (kind == FRL_CPU_WINOGRAD_2_Q8) {
        const vu16 bytes = load_u8_as_u16(tile->pixels[index] + at, 2 * (size_t)LANES);
        return (vf32)((bytes ^ (uint16_t)tile->source.flip) - (uint16_t)tile->source.zero);
    }
#endif
    return load_f32(tile->pixels[index] + at * 4, LANES);
}

INLINE float sum_of_lanes(vf32 value)
{
    ACROSS_LANES(value, add_f32);
    return value[0];
}

/* The squares of its channels times their gains, summed. The last vector counts some again. */
INLINE float pixel_energy(const frl_cpu_input_tile *tile, size_t index)
{
    vf32 sum = splat_f32(LEAST_ENERGY);
    for (size_t first = 0; first < tile->channels; first += LANES) {
        const size_t at = FRL_MIN(first, tile->channels - LANES);
        const vf32 x = load_f32(tile->pixels[index] + at * 4, LANES);
        sum = multiply_add(x * load_f32(tile->gains + at, LANES), x, sum);
    }
    return sum_of_lanes(sum);
}

/* Without its largest pixel, whose weights may be zero. */
INLINE float window_energy(const float *energies, size_t side)
{
    float largest = 0;
    float rest = 0;
    for (size_t y = 0; y < FILTER_SIDE; y++, energies += side) {
        for (size_t x = 0; x < FILTER_SIDE; x++) {
            rest += FRL_MIN(largest, energies[x]);
            largest = FRL_MAX(largest, energies[x]);
        }
    }
    return rest;
}

static bool every_window_reaches(const frl_cpu_input_tile *tile, size_t side, float least)
{
    float energies[MOST_SIDE * MOST_SIDE] = {0};
    for (size_t y = 0; y < tile->output_lines + 2; y++)
        for (size_t x = 0; x < tile->output_pixels + 2; x++)
            energies[y * side + x] = pixel_energy(tile, y * side + x);
    for (size_t y = 0; y < tile->output_lines; y++)
        for (size_t x = 0; x < tile->output_pixels; x++)
            if (window_energy(energies + y * side + x, side) < least)
                return false;
    return true;
}

/* Whether a few channels drown the rest, and so hide them from an output that reads only those. */
INLINE bool has_loud_channels(vf32 energies, float energy)
{
    const vi32 is_drowned = (energies > SILENT_ENERGY) & (energies * MOST_LANE_RATIO < energy);
    return sum_of_lanes(to_f32(-is_drowned)) * 2 >= LANES - 2;
}

/* Whether no window is negligible beside the whole tile. Each holds one of the four central pixels,
 * which mostly settle that. */
INLINE bool is_balanced(const frl_cpu_input_tile *tile, size_t side, vf32 energies)
{
    const float energy = sum_of_lanes(energies);
    if (!(energy < INFINITY) || has_loud_channels(energies, energy))
        return false;
    const float least = energy * (1.F / MOST_ENERGY_RATIO);
    for (size_t y = side / 2 - 1; y <= side / 2; y++)
        for (size_t x = side / 2 - 1; x <= side / 2; x++)
            if (pixel_energy(tile, y * side + x) < least)
                return every_window_reaches(tile, side, least);
    return true;
}

/* The last vector of channels overlaps the one before it. */
INLINE bool transform_input(const frl_cpu_input_tile *given, frl_cpu_winograd kind)
{
    const frl_cpu_input_tile tile = *given;
    const size_t side = output_side(kind) + 2;
    const size_t bytes = kind == FRL_CPU_WINOGRAD_2_Q8 ? 2 : 4;
    const size_t width = VECTOR_BYTES / bytes;
    const bool is_guarded = kind != FRL_CPU_WINOGRAD_2_Q8 && tile.gains;
    vf32 energies = splat_f32(LEAST_ENERGY);
    for (size_t first = 0; first < tile.channels; first += width) {
        const size_t at = FRL_MIN(first, tile.channels - width);
        vf32 columns[MOST_SIDE][MOST_SIDE];
        vf32 line[MOST_SIDE];
        const vf32 least = splat_f32(LEAST_ENERGY);
        vf32 squares[MOST_SIDE / 2] = {least, least, least};
        for (size_t x = 0; x < side; x++) {
            UNROLL
            for (size_t y = 0; y < side; y++) {
                line[y] = load_pixel(&tile, kind, y * side + x, at);
                squares[y / 2] = multiply_add(line[y], line[y], squares[y / 2]);
            }
            transform_pixels(kind, line, columns[x]);
        }
        if (is_guarded)
            energies = multiply_add(squares[0] + squares[1] + squares[2],
                                    load_f32(tile.gains + at, LANES), energies);
        for (size_t y = 0; y < side; y++) {
            vf32 positions[MOST_SIDE];
            UNROLL
            for (size_t x = 0; x < side; x++)
                line[x] = columns[x][y];
            transform_pixels(kind, line, positions);
            store_positions((char *)tile.y + y * side * tile.position_stride + at * bytes,
                            tile.position_stride, positions, side);
        }
    }
    return !is_guarded || is_balanced(given, side, energies);
}

INLINE void finish_line(const frl_cpu_output_tile *tile, frl_cpu_winograd kind, result_tile place,
                        vf32 *sums)
{
    const vi32 bias = load_i32(tile->bias + place.column, LANES);
    if (kind == FRL_CPU_WINOGRAD_2_Q8) {
        const vi32 words[] = {wrapping_add((vi32)sums[0] >> 2, bias),
                              wrapping_add((vi32)sums[1] >> 2, bias)};
        store_words(&tile->result, place, words);
        return;
    }
    UNROLL
    for (size_t x = 0; x < place.rows; x++)
        sums[x] += (vf32)bias;
    add_addend(&tile->result, place, sums);
    store_activated(&tile->result, place, sums);
}

INLINE result_tile place_of_line(const frl_cpu_output_tile *tile, frl_cpu_winograd kind, size_t y,
                                 size_t at, size_t count)
{
    return (result_tile){output_side(kind), 1, y * tile->line_rows, 1, at, tile->pixels, count};
}

INLINE void finish_direct_tile(const frl_cpu_output_tile *tile, frl_cpu_winograd kind)
{
    const size_t side = output_side(kind);
    for (size_t y = 0; y < tile->lines; y++) {
        const char *sums = (const char *)tile->sums + y * side * tile->position_stride;
        for (size_t at = 0; at < tile->columns; at += LANES) {
            const size_t count = FRL_MIN(tile->columns - at, (size_t)LANES);
            vf32 outputs[MOST_SIDE];
            UNROLL
            for (size_t x = 0; x < side; x++)
                outputs[x] = load_f32(sums + x * tile->position_stride + at * 4, LANES);
            finish_line(tile, kind, place_of_line(tile, kind, y, at, count), outputs);
        }
    }
}

INLINE void transform_vector(const frl_cpu_output_tile *tile, frl_cpu_winograd kind, size_t at,
                             size_t count)
{
    const size_t side = output_side(kind) + 2;
    const char *sums = (const char *)tile->sums + at * 4;
    vf32 lines[MOST_SIDE][MOST_SIDE];
    vf32 line[MOST_SIDE];
    for (size_t x = 0; x < side; x++, sums += tile->position_stride) {
        UNROLL
        for (size_t y = 0; y < side; y++)
            line[y] = load_f32(sums + y * side * tile->position_stride, LANES);
        transform_sums(kind, line, lines[x]);
    }
    for (size_t y = 0; y < tile->lines; y++) {
        vf32 outputs[MOST_SIDE];
        UNROLL
        for (size_t x = 0; x < side; x++)
            line[x] = lines[x][y];
        transform_sums(kind, line, outputs);
        finish_line(tile, kind, place_of_line(tile, kind, y, at, count), outputs);
    }
}

#define DEFINE_WINOGRAD(name, kind)                                                         \
    static void winograd_filter_##name(const frl_cpu_rows *rows)                            \
    {                                                                                       \
        transform_filter(rows, kind);                                                       \
    }                                                                                       \
    static bool winograd_input_##name(const frl_cpu_input_tile *tile)                       \
    {                                                                                       \
        return transform_input(tile, kind);                                                 \
    }                                                                                       \
    static void winograd_output_##name(const frl_cpu_output_tile *restrict tile)            \
    {                                                                                       \
        if ((kind) != FRL_CPU_WINOGRAD_2_Q8 && tile->is_direct)                             \
            finish_direct_tile(tile, kind);                                                 \
        else                                                                                \
            EACH_VECTOR(tile->columns, at, count, transform_vector(tile, kind, at, count)); \
    }                                                                                       \
    static const frl_cpu_transforms winograd_##name = {                                     \
        winograd_filter_##name, winograd_input_##name, winograd_output_##name};

DEFINE_WINOGRAD(2_f32, FRL_CPU_WINOGRAD_2_F32)
DEFINE_WINOGRAD(4_f32, FRL_CPU_WINOGRAD_4_F32)
#if DOT_DEPTH == 2
DEFINE_WINOGRAD(2_q8, FRL_CPU_WINOGRAD_2_Q8)
#endif

static void fill_winograd(frl_cpu_kernels *kernels)
{
    kernels->winograd[FRL_CPU_WINOGRAD_2_F32] = winograd_2_f32;
    kernels->winograd[FRL_CPU_WINOGRAD_4_F32] = winograd_4_f32;
#if DOT_DEPTH == 2
    kernels->winograd[FRL_CPU_WINOGRAD_2_Q8] = winograd_2_q8;
#else
    kernels->winograd[FRL_CPU_WINOGRAD_2_Q8] = (frl_cpu_transforms){0};
#endif
}

#endif
