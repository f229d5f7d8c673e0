/* A camera's frame to a model's input, a row at a time: locate each pixel's taps, sample the
 * planes, and convert. Unless the crop is rotated, all rows have the same taps. The float steps are
 * those of the layer's definition, so none is fused. */
#ifndef FRL_CPU_KERNELS_FRAME_H
#define FRL_CPU_KERNELS_FRAME_H

#include "backends/cpu/jobs/frame.h"
#include "backends/cpu/vector/pairs.h"
#include "backends/cpu/vector/permute.h"

enum {
    ROTATED_LEAD_ROWS = 8 /* how far ahead a rotated crop is prefetched */
};

/* For one vector of output pixels in one plane. */
typedef struct plane_taps {
    int32_t starts[LANES]; /* where to load */
    vi32 picks;            /* the left and the right sample, among what was loaded */
    vi32 weights;          /* of those two */
    vf32 down;             /* the weight of the lower row */
} plane_taps;

typedef struct frame_samples {
    vf32 components[3];
    vi32 is_outside;
} frame_samples;

_Static_assert(3 * sizeof(plane_taps) + sizeof(frame_samples) == FRL_CPU_FRAME_WORDS * VECTOR_BYTES,
               "the scratch must fit");

typedef enum tap_loads {
    BY_GROUP,  /* upright, and sixteen bytes hold the taps of four pixels */
    BY_COLUMN, /* upright, with eight bytes loaded for each pixel */
    BY_COLUMN_AND_ROW
} tap_loads;

/* The scratch. Each array has an entry for each vector of the output's columns. */
typedef struct frame_tables {
    size_t columns, vectors;
    frame_samples *samples;
    plane_taps *taps[3];
    tap_loads loads[3];
} frame_tables;

typedef struct axis_taps {
    vi32 index, weight;
} axis_taps;

INLINE vf32 frame_positions(const float *transform, vf32 columns, size_t row)
{
    return columns * transform[0] + (((float)(int32_t)row + 0.5F) * transform[1] + transform[2]);
}

INLINE vi32 lies_outside(vf32 at, int32_t size)
{
    return (at < 0) | (at >= (float)size);
}

INLINE axis_taps taps_along(vf32 at, int32_t shift, int32_t samples)
{
    const vf32 scaled = at * (float)(FRL_FRAME_ONE >> shift) - 0.5F * FRL_FRAME_ONE;
    const vi32 fixed = truncate_to_i32(clamp_f32(scaled, 0, (float)(samples - 1) * FRL_FRAME_ONE));
    const vi32 index = min_i32(fixed >> FRL_FRAME_WEIGHT_BITS, splat_i32(samples - 2));
    return (axis_taps){index, fixed - (index << FRL_FRAME_WEIGHT_BITS)};
}

/* Returns whether every pixel's taps lie within what it loads. No load passes the frame's end. */
INLINE bool locate_taps(const frl_cpu_framing *job, frame_tables tables, size_t index, size_t row,
                        tap_loads loads)
{
    const frl_frame_plane plane = job->layout.planes[index];
    const int32_t last_row = loads == BY_COLUMN_AND_ROW ? 1 : plane.height - 1;
    const vi32 last_start = splat_i32(job->layout.bytes - plane.start - last_row * plane.stride -
                                      (loads == BY_GROUP ? 16 : 8));
    const int32_t reach = plane.step + FRL_MAX(plane.places[0], plane.places[plane.count - 1]);
    float transform[2][3];
    memcpy(transform, job->transform, sizeof transform);
    vi32 overreaches = {0};
    vf32 columns = to_f32(lane_numbers()) + 0.5F;
    plane_taps *taps = tables.taps[index];
    for (size_t i = 0; i < tables.vectors; i++, taps++, columns += LANES) {
        const vf32 x = frame_positions(transform[0], columns, row);
        const axis_taps across = taps_along(x, plane.shift_x, plane.width);
        vi32 offsets = across.index * plane.step;
        if (!index)
            tables.samples[i].is_outside = lies_outside(x, plane.width);
        if (loads == BY_COLUMN_AND_ROW) {
            const vf32 y = frame_positions(transform[1], columns, row);
            const axis_taps down = taps_along(y, plane.shift_y, plane.height);
            offsets += down.index * plane.stride;
            taps->down = to_f32(down.weight) * (1.0F / FRL_FRAME_ONE);
            if (!index)
                tables.samples[i].is_outside |= lies_outside(y, plane.height);
        }
        vi32 starts = min_i32(offsets, last_start);
        for (int distance = 1; loads == BY_GROUP && distance <= 2; distance++)
            starts = min_i32(starts, exchange(starts, distance));
        const vi32 left =
            offsets - starts + (loads == BY_GROUP ? (vi32){0} : (lane_numbers() & 1) * 8);
        overreaches |= left + reach > 15;
        store_i32(taps->starts, starts, LANES);
        /* Bytes 1 and 3 pick zeros, which widens the samples. */
        taps->picks = (left | (left + plane.step) << 16) | (int32_t)0x80008000;
        taps->weights = (FRL_FRAME_ONE - across.weight) | across.weight << 16;
    }
    return loads != BY_GROUP || !any_lane(overreaches);
}

/* One component of a row, from the loads of the first two lanes of each group and of the last. */
INLINE vi32 blend_across(const vi32 *loaded, vi32 picks, vi32 weights, bool by_group)
{
    const vi32 first = pick_in_groups(loaded[0], picks);
    if (by_group)
        return weigh_pairs(first, weights);
    const vi32 lanes = lane_numbers();
    const vf32 last = (vf32)pick_in_groups(loaded[1], picks);
    return weigh_pairs((vi32)permute_two((vf32)first, last, lanes + (((lanes & 2) != 0) & LANES)),
                       weights);
}

typedef struct plane_row {
    const frl_frame_plane *plane;
    const plane_taps *taps;
    size_t first_component;
    const uint8_t *upper;
    ptrdiff_t ahead; /* to what a later row will load */
    float down;
    tap_loads loads;
} plane_row;

INLINE void sample_vectors(const frame_tables *tables, plane_row row, bool by_group, size_t count)
{
    const uint8_t *rows[] = {row.upper, row.upper + row.plane->stride};
    vi32 places[3];
    UNROLL
    for (size_t i = 0; i < count; i++)
        places[i] = splat_i32(row.plane->places[i] * 0x10001);
    frame_samples *vector = tables->samples;
    const plane_taps *taps = row.taps;
    for (size_t left = tables->vectors; left; left--, vector++, taps++) {
        const vf32 down =
            !by_group && row.loads == BY_COLUMN_AND_ROW ? taps->down : splat_f32(row.down);
        const vi32 picks = taps->picks;
        const vi32 weights = taps->weights;
        vi32 loaded[2][2];
        UNROLL
        for (size_t i = 0; i < 2; i++) {
            const ptrdiff_t later = row.ahead + taps->starts[i * LANES / 2];
            // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the frame
            __builtin_prefetch((const void *)((uintptr_t)rows[i] + (uintptr_t)later));
            loaded[i][0] = by_group ? load_groups(rows[i], taps->starts)
                                    : load_half_groups(rows[i], taps->starts);
            loaded[i][1] = by_group ? loaded[i][0] : load_half_groups(rows[i], taps->starts + 2);
        }
        UNROLL
        for (size_t i = 0; i < count; i++) {
            const vi32 upper = blend_across(loaded[0], picks + places[i], weights, by_group);
            const vi32 lower = blend_across(loaded[1], picks + places[i], weights, by_group);
            vector->components[row.first_component + i] =
                to_f32(upper) + to_f32(lower - upper) * down;
        }
    }
}

INLINE void sample_components(const frame_tables *tables, plane_row row, bool by_group)
{
    if (row.plane->count == 1)
        sample_vectors(tables, row, by_group, 1);
    else if (row.plane->count == 2)
        sample_vectors(tables, row, by_group, 2);
    else
        sample_vectors(tables, row, by_group, 3);
}

INLINE axis_taps row_taps(const frl_cpu_framing *job, const frl_frame_plane *plane, size_t row)
{
    return taps_along(frame_positions(job->transform[1], (vf32){0}, row), plane->shift_y,
                      plane->height);
}

/* The bytes to where the same column will be some rows later. */
INLINE ptrdiff_t rotated_lead(const frl_cpu_framing *job, const frl_frame_plane *plane)
{
    const vf32 moves = {job->transform[0][1], job->transform[1][1]};
    const vi32 pixels = truncate_to_i32(clamp_f32(moves * ROTATED_LEAD_ROWS, -256, 256));
    return (ptrdiff_t)(pixels[0] >> plane->shift_x) * plane->step +
           (ptrdiff_t)(pixels[1] >> plane->shift_y) * plane->stride;
}

static void sample_planes(const frl_cpu_framing *job, const frame_tables *tables, size_t row)
{
    size_t component = 0;
    for (size_t i = 0; i < (size_t)job->layout.plane_count; i++) {
        const frl_frame_plane *plane = &job->layout.planes[i];
        plane_row line = {plane, tables->taps[i], component, job->pixels + plane->start,
                          .loads = tables->loads[i]};
        if (line.loads == BY_COLUMN_AND_ROW) {
            locate_taps(job, *tables, i, row, BY_COLUMN_AND_ROW);
            line.ahead = rotated_lead(job, plane);
        } else {
            const axis_taps down = row_taps(job, plane, row);
            line.upper += (ptrdiff_t)down.index[0] * plane->stride;
            line.ahead =
                (ptrdiff_t)(row_taps(job, plane, row + 1).index[0] - down.index[0]) * plane->stride;
            line.down = (float)down.weight[0] * (1.0F / FRL_FRAME_ONE);
        }
        if (line.loads == BY_GROUP)
            sample_components(tables, line, true);
        else
            sample_components(tables, line, false);
        component += (size_t)plane->count;
    }
}

/* Lane i of channel c belongs at 3 * i + c, which is in another lane for each i. So one permutation
 * of each channel serves all three vectors. */
INLINE void store_interleaved_f32(char *to, const vf32 *channels)
{
    const int32_t third = LANES == 4 ? 3 : 11; /* the inverse of 3, modulo LANES */
    const vi32 lanes = lane_numbers();
    vf32 placed[3];
    UNROLL
    for (int32_t i = 0; i < 3; i++)
        placed[i] = permute_lanes(channels[i], (lanes - i) * third & (LANES - 1));
    UNROLL
    for (int32_t i = 0; i < 3; i++) {
        const vi32 channel = (lanes + i * LANES) % 3;
        const vf32 two = permute_two(placed[0], placed[1], lanes + ((channel == 1) & LANES));
        store_f32(to + (size_t)i * VECTOR_BYTES,
                  permute_two(two, placed[2], lanes + ((channel == 2) & LANES)), LANES);
    }
}

/* It writes four bytes more. */
INLINE void store_interleaved_bytes(char *to, const vf32 *channels)
{
    static const int32_t packing[] = {0x04020100, 0x09080605, 0x0e0d0c0a, 0};
    vi32 picks;
    UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        picks[lane] = packing[lane % 4];
    const vu32 words = ((vu32)round_to_i32(channels[0]) & 255) |
                       ((vu32)round_to_i32(channels[1]) & 255) << 8 |
                       (vu32)round_to_i32(channels[2]) << 16;
    const vi32 packed = pick_in_groups((vi32)words, picks);
    UNROLL
    for (size_t group = 0; group < LANES / 4; group++)
        memcpy(to + 12 * group, (const char *)&packed + 16 * group, 16);
}

/* GCC makes a memcpy of so few bytes a string instruction, which is slow to start. */
INLINE void copy_few(char *to, const char *from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += 16)
        store_sixteen(to + at, load_sixteen(from + at, 16), bytes - at);
}

typedef struct channel_vectors {
    vf32 weights[3], offset, least, most, fill;
} channel_vectors;

static channel_vectors splat_channel(const frl_frame_channel *channel)
{
    const float *weights = channel->weights;
    return (channel_vectors){{splat_f32(weights[0]), splat_f32(weights[1]), splat_f32(weights[2])},
                             splat_f32(channel->offset),
                             splat_f32(channel->least),
                             splat_f32(channel->most),
                             splat_f32(channel->fill)};
}

INLINE void convert_vectors(const channel_vectors *by, const frame_tables *tables, char *y,
                            size_t count, bool gives_bytes)
{
    const size_t pixel_bytes = count * (gives_bytes ? 1 : sizeof(float));
    const size_t width = tables->columns;
    const frame_samples *vector = tables->samples;
    char spare[3 * VECTOR_BYTES];
    for (size_t at = 0; at < width; at += LANES, vector++) {
        vf32 results[3];
        UNROLL
        for (size_t i = 0; i < count; i++) {
            vf32 sum = by[i].offset;
            UNROLL
            for (size_t j = 0; j < 3; j++)
                sum += vector->components[j] * by[i].weights[j];
            results[i] = at_most(at_least(sum, by[i].least), by[i].most);
        }
        if (any_lane(vector->is_outside)) {
            UNROLL
            for (size_t i = 0; i < count; i++)
                results[i] = where_negative((vf32)vector->is_outside, by[i].fill, results[i]);
        }
        const bool is_at_end = at + LANES + (gives_bytes ? 2 : 0) > width;
        char *to = is_at_end ? spare : y + at * pixel_bytes;
        if (count == 3 && gives_bytes)
            store_interleaved_bytes(to, results);
        else if (count == 3)
            store_interleaved_f32(to, results);
        else if (gives_bytes)
            store_u8(to, round_to_i32(results[0]), LANES);
        else
            store_f32(to, results[0], LANES);
        if (__builtin_expect(is_at_end, 0))
            copy_few(y + at * pixel_bytes, spare, FRL_MIN(width - at, LANES) * pixel_bytes);
    }
}

static void convert_row(const frl_cpu_framing *job, const channel_vectors *by,
                        const frame_tables *tables, char *y)
{
    if (job->channel_count == 1)
        convert_vectors(by, tables, y, 1, job->gives_bytes);
    else if (job->gives_bytes)
        convert_vectors(by, tables, y, 3, true);
    else
        convert_vectors(by, tables, y, 3, false);
}

/* Writes the first pixel, and doubles it. */
static void fill_row(const frl_cpu_framing *job, char *y, size_t pixel_bytes, size_t bytes)
{
    for (size_t i = 0; i < job->channel_count; i++) {
        if (job->gives_bytes)
            y[i] = (char)round_to_i32(splat_f32(job->channels[i].fill))[0];
        else
            memcpy(y + i * sizeof(float), &job->channels[i].fill, sizeof(float));
    }
    for (size_t done = pixel_bytes; done < bytes; done *= 2)
        memcpy(y + done, y, FRL_MIN(done, bytes - done));
}

static frame_tables prepare_tables(const frl_cpu_framing *job, bool is_upright)
{
    frame_tables tables = {job->width, frl_divide_up(job->width, LANES), job->scratch};
    /* Components that the frame lacks have no weight, but must not be NaN. */
    for (size_t i = 0; i < tables.vectors; i++)
        tables.samples[i].components[1] = tables.samples[i].components[2] = (vf32){0};
    for (size_t i = 0; i < (size_t)job->layout.plane_count; i++) {
        tables.taps[i] = (plane_taps *)(tables.samples + tables.vectors) + i * tables.vectors;
        tables.loads[i] = is_upright ? BY_GROUP : BY_COLUMN_AND_ROW;
        while (is_upright && !locate_taps(job, tables, i, 0, tables.loads[i]))
            tables.loads[i] = BY_COLUMN;
    }
    return tables;
}

static void sample_frame(const frl_cpu_framing *job)
{
    /* A load near the end of a row may move back, and must then stay within that row. */
    const bool is_upright =
        job->transform[0][1] == 0 && job->transform[1][0] == 0 && job->layout.width >= 32;
    const frame_tables tables = prepare_tables(job, is_upright);
    channel_vectors by[3] = {0};
    for (size_t i = 0; i < job->channel_count; i++)
        by[i] = splat_channel(&job->channels[i]);

    const size_t pixel_bytes = job->channel_count * (job->gives_bytes ? 1 : sizeof(float));
    for (size_t row = job->first_row; row < job->first_row + job->rows; row++) {
        char *y = job->y + row * job->width * pixel_bytes;
        const vf32 height = frame_positions(job->transform[1], (vf32){0}, row);
        if (is_upright && lies_outside(height, job->layout.height)[0]) {
            fill_row(job, y, pixel_bytes, job->width * pixel_bytes);
        } else {
            sample_planes(job, &tables, row);
            convert_row(job, by, &tables, y);
        }
    }
}

static void fill_frame(frl_cpu_kernels *kernels)
{
    kernels->sample_frame = sample_frame;
}

#endif
