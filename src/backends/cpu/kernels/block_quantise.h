/* Rounding a product's inputs to int8, for block_q8.h. */
#ifndef FRL_CPU_KERNELS_BLOCK_QUANTISE_H
#define FRL_CPU_KERNELS_BLOCK_QUANTISE_H

#include "backends/cpu/jobs/blocks.h"
#include "backends/cpu/vector/byte_dot.h"

/* Neither a scale nor its reciprocal may leave the normal floats. */
#define LEAST_REACH 0x1p-118F

#define LONGEST_RUN ((size_t)4 * BYTE_DOT_RUN)

typedef struct input_row {
    const float *x;
    size_t count;
    char *groups;
    size_t group_count;
    int32_t centre;
    bool is_wide; /* the weights have eight bits */
} input_row;

/* What the fields that byte_dot is given exceed the weights by, but for stored zero points. */
INLINE int32_t centre_of(const frl_cpu_block_layout *layout)
{
    return (layout->zeros ? 0 : 1 << (layout->bits - 1)) -
           (layout->bits == 8 && !BYTE_DOT_UNSIGNED ? 128 : 0);
}

/* The inputs that go into one integer sum: a group, or half of one. */
INLINE size_t run_of(size_t group)
{
    return FRL_MIN(group, LONGEST_RUN);
}

INLINE frl_cpu_input_group *group_at(char *groups, size_t length, size_t index)
{
    return (frl_cpu_input_group *)(groups + index * (sizeof(frl_cpu_input_group) + length));
}

/* A last group that is short is copied to `spare`. */
INLINE const float *inputs_of(const input_row *row, size_t length, size_t index, float *spare)
{
    const size_t first = index * length;
    if (first + length <= row->count)
        return row->x + first;
    memset(spare, 0, length * sizeof *spare);
    return memcpy(spare, row->x + first, (row->count - first) * sizeof *spare);
}

/* Each value is `x * reciprocal` rounded, less `shift` if the row `is_shifted`. */
INLINE void round_group(const input_row *row, const float *x, size_t length, float reciprocal,
                        bool is_shifted, int32_t shift, frl_cpu_input_group *y)
{
    const size_t run = run_of(length);
    int32_t total = 0;
    UNROLL
    for (size_t first = 0; first < length; first += run) {
        vi32 sum = splat_i32(0);
        UNROLL
        for (size_t at = first; at < first + run; at += LANES) {
            vi32 values = round_to_i32(load_f32(x + at, LANES) * reciprocal);
            if (is_shifted)
                values =
                    max_i32(min_i32(values - shift, splat_i32(INT8_MAX)), splat_i32(-INT8_MAX));
            store_u8(y->values + at, values, LANES);
            sum = wrapping_add(sum, values);
        }
        ACROSS_LANES(sum, wrapping_add);
        y->corrections[first / run] =
            byte_dot_start((int32_t)((uint32_t)sum[0] * (uint32_t)-row->centre), row->is_wide);
        total = (int32_t)((uint32_t)total + (uint32_t)sum[0]);
    }
    /* Each run of the group takes its share of this. */
    y->sum = (float)total * (run < length ? 0.5F : 1);
}

/* One scale for a row from `least` to `most`, with a zero point. */
static void quantise_shifted(const input_row *row, size_t length, float least, float scale)
{
    const int32_t shift = round_to_i32(splat_f32(least / scale))[0] + INT8_MAX;
    for (size_t g = 0; g < row->group_count; g++) {
        float spare[FRL_CPU_LONGEST_GROUP];
        frl_cpu_input_group *y = group_at(row->groups, length, g);
        round_group(row, inputs_of(row, length, g, spare), length, 1 / scale, true, shift, y);
        y->scale = scale;
    }
    group_at(row->groups, length, row->group_count)->scale = scale * (float)shift;
}

/* Each group has its own symmetric scale, unless that is coarser than one scale and zero point for
 * the whole row, as it may be after a ReLU. */
INLINE void quantise_row(const input_row *row, size_t length)
{
    vf32 least = splat_f32(0);
    vf32 most = splat_f32(0);
    double squares = 0;
    for (size_t g = 0; g < row->group_count; g++) {
        float spare[FRL_CPU_LONGEST_GROUP];
        const float *x = inputs_of(row, length, g, spare);
        /* As integers, magnitudes keep their order, and NaNs come last. */
        vi32 largest = splat_i32(0);
        vf32 low = splat_f32(0);
        vf32 high = splat_f32(0);
        UNROLL
        for (size_t at = 0; at < length; at += LANES) {
            const vf32 values = load_f32(x + at, LANES);
            largest = at ? max_i32(largest, (vi32)absolute(values)) : (vi32)absolute(values);
            low = at ? at_most(low, values) : values;
            high = at ? at_least(high, values) : values;
        }
        least = at_most(least, low);
        most = at_least(most, high);
        ACROSS_LANES(largest, max_i32);
        const float reach = ((vf32)max_i32(largest, (vi32)splat_f32(LEAST_REACH)))[0];
        frl_cpu_input_group *y = group_at(row->groups, length, g);
        y->scale = largest[0] >= 0x7f800000 ? NAN : largest[0] ? reach / INT8_MAX : 0;
        squares += (double)y->scale * y->scale;
    }
    ACROSS_LANES(least, at_most);
    ACROSS_LANES(most, at_least);
    const float scale = most[0] / (2 * INT8_MAX) - least[0] / (2 * INT8_MAX);
    if (scale > LEAST_REACH && (double)scale * scale * (double)row->group_count < squares) {
        quantise_shifted(row, length, least[0], scale);
        return;
    }
    for (size_t g = 0; g < row->group_count; g++) {
        float spare[FRL_CPU_LONGEST_GROUP];
        frl_cpu_input_group *y = group_at(row->groups, length, g);
        round_group(row, inputs_of(row, length, g, spare), length, y->scale ? 1 / y->scale : 0,
                    false, 0, y);
    }
    group_at(row->groups, length, row->group_count)->scale = 0;
}

/* Masking a word gives every second field of four bits, or every fourth of two. */
INLINE void order_as_fields(const input_row *row, size_t length, size_t bits)
{
    const sixteen_bytes order =
        bits == 4 ? (sixteen_bytes){0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15}
                  : (sixteen_bytes){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    for (size_t g = 0; g < row->group_count; g++) {
        int8_t *values = group_at(row->groups, length, g)->values;
        for (int8_t *chunk = values; chunk < values + length; chunk += FRL_CPU_CHUNK)
            store_sixteen(chunk, pick_bytes(load_sixteen(chunk, 16), order), 16);
    }
}

#if BYTE_DOT_PAIRS
/* The first row takes the even words of both rows' chunks, and the second the odd ones. */
INLINE void pair_rows(char *first, char *second, size_t length, size_t group_count)
{
    for (size_t g = 0; g < group_count; g++) {
        for (size_t at = 0; at < length; at += FRL_CPU_CHUNK) {
            int8_t *upper = group_at(first, length, g)->values + at;
            int8_t *lower = group_at(second, length, g)->values + at;
            const int32x4x2_t words =
                vuzpq_s32((int32x4_t)load_i32(upper, LANES), (int32x4_t)load_i32(lower, LANES));
            store_i32(upper, (vi32)words.val[0], LANES);
            store_i32(lower, (vi32)words.val[1], LANES);
        }
    }
}
#endif

static void block_quantise(const frl_cpu_rows *rows, const frl_cpu_block_layout *layout)
{
    const size_t length = layout->group;
    input_row row = {
        NULL, rows->columns, NULL, layout->depth / length, centre_of(layout), layout->bits == 8};
    for (size_t i = 0; i < rows->rows; i++) {
        row.x = (const float *)((const char *)rows->a + i * rows->a_stride);
        row.groups = (char *)rows->y + i * rows->y_stride;
        if (length == FRL_CPU_CHUNK)
            quantise_row(&row, FRL_CPU_CHUNK);
        else if (length == FRL_CPU_LONGEST_GROUP)
            quantise_row(&row, FRL_CPU_LONGEST_GROUP);
        else
            quantise_row(&row, FRL_CPU_LONGEST_GROUP / 2);
        if (layout->bits < 8)
            order_as_fields(&row, length, layout->bits);
#if BYTE_DOT_PAIRS
        if (i % 2)
            pair_rows(row.groups - rows->y_stride, row.groups, length, row.group_count);
#endif
    }
}

#endif
