/* Attention of some queries to one block of keys. A tile of queries is scored, weighed and summed
 * while its scores are in the first cache, and the softmax runs on from block to block. */
#ifndef FRL_CPU_KERNELS_ATTENTION_H
#define FRL_CPU_KERNELS_ATTENTION_H

#include "backends/cpu/vector/functions.h"
#if MULTIPLIES_BY_LANE
#include "tile_by_lane.h"
#endif

/* Heads are often only 32 wide, so a panel is no wider. */
#if LANES == 4
#define HEAD_VECTORS TILE_VECTORS
#else
#define HEAD_VECTORS 2
#endif

enum {
    HEAD_PANEL = HEAD_VECTORS * LANES,
    QUERY_TILE = TILE_ROWS(HEAD_VECTORS),
    MOST_SINGLE_QUERIES = 2, /* that are quicker one by one than in a tile */
};

/* Rows of `depth` floats that are `step` bytes apart, and a panel with as many lines. */
typedef struct head_product {
    const char *rows[QUERY_TILE];
    size_t step, depth;
    const char *panel;
    size_t line_bytes;
} head_product;

#if MULTIPLIES_BY_LANE
/* Floats that are not neighbours are each a run of their own. */
INLINE void multiply_panel_by_lane(const head_product *product, vf32 sums[][HEAD_VECTORS])
{
    const lane_tile tile = {false,
                            QUERY_TILE,
                            HEAD_VECTORS,
                            sizeof(float),
                            HEAD_VECTORS * VECTOR_BYTES,
                            product->line_bytes};
    const size_t run = product->step == sizeof(float) ? product->depth : 1;
    const char *line = product->panel;
    vi32 bits[QUERY_TILE * HEAD_VECTORS];
    UNROLL
    for (size_t i = 0; i < FRL_COUNT_OF(bits); i++)
        bits[i] = (vi32)sums[i / HEAD_VECTORS][i % HEAD_VECTORS];
    for (size_t k = 0; k < product->depth; k += run) {
        const size_t at = k * product->step;
        line = multiply_run(tile, product->rows, at, at + run * sizeof(float), line, bits);
    }
    UNROLL
    for (size_t i = 0; i < FRL_COUNT_OF(bits); i++)
        sums[i / HEAD_VECTORS][i % HEAD_VECTORS] = (vf32)bits[i];
}
#endif

INLINE void multiply_panel(const head_product *product, size_t rows, vf32 sums[][HEAD_VECTORS])
{
#if MULTIPLIES_BY_LANE
    if (rows == QUERY_TILE) {
        multiply_panel_by_lane(product, sums);
        return;
    }
#endif
    const char *line = product->panel;
    const size_t end = product->depth * product->step;
#pragma GCC unroll 2
    for (size_t at = 0; at != end; at += product->step, line += product->line_bytes) {
        vf32 right[HEAD_VECTORS];
        UNROLL
        for (size_t v = 0; v < HEAD_VECTORS; v++)
            right[v] = load_f32(line + v * VECTOR_BYTES, LANES);
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            const vf32 left = splat_f32(*(const float *)(product->rows[r] + at));
            UNROLL
            for (size_t v = 0; v < HEAD_VECTORS; v++)
                sums[r][v] = add_product(sums[r][v], left, right[v]);
        }
    }
}

/* Multiplies into `rows` rows at `y`. If they are to be `kept`, the product is added to them. */
INLINE void run_panel(const head_product *product, size_t rows, float *y, size_t pitch, bool kept)
{
    vf32 sums[QUERY_TILE][HEAD_VECTORS];
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < HEAD_VECTORS; v++)
            sums[r][v] = kept ? load_f32(y + r * pitch + v * LANES, LANES) : splat_f32(0);
    }
    multiply_panel(product, rows, sums);
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        UNROLL
        for (size_t v = 0; v < HEAD_VECTORS; v++)
            store_f32(y + r * pitch + v * LANES, sums[r][v], LANES);
    }
}

INLINE void transpose_square(vi32 *square)
{
    UNROLL
    for (int halvings = 1; LANES >> halvings; halvings++) {
        const int distance = LANES >> halvings;
        const vi32 is_low = (lane_numbers() & distance) == 0;
        UNROLL
        for (int i = 0; i < LANES; i++) {
            if (i & distance)
                continue;
            const vi32 swapped = (exchange(square[i], distance) ^ square[i + distance]) & is_low;
            square[i + distance] ^= swapped;
            square[i] ^= exchange(swapped, distance);
        }
    }
}

/* A vector's worth of keys from `first` on. Those past the end repeat the last. */
INLINE void find_keys(const char *keys, size_t stride, size_t first, size_t end, const char **rows)
{
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        rows[i] = keys + FRL_MIN(first + i, end - 1) * stride;
}

INLINE void pack_square(const char *const *keys, size_t at, size_t count, float *lines)
{
    vi32 square[LANES];
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        square[i] = load_i32(keys[i] + at * 4, count);
    transpose_square(square);
    UNROLL
    for (size_t i = 0; i < LANES; i++)
        if (i < count)
            store_i32(lines + (at + i) * HEAD_PANEL, square[i], LANES);
}

static void pack_keys(const frl_cpu_rows *rows)
{
    const frl_cpu_rows job = *rows;
    for (size_t first = 0; first < frl_round_up(job.rows, HEAD_PANEL); first += LANES) {
        const size_t column = first % HEAD_PANEL;
        float *lines = (float *)job.y + (first - column) * job.columns + column;
        const char *keys[LANES];
        find_keys(job.a, job.a_stride, first, job.rows, keys);
        EACH_VECTOR(job.columns, at, count, pack_square(keys, at, count, lines));
    }
}

/* e^x for x <= 0, as 2^n * 2^r. Where that would be subnormal, the power of two is 0. */
INLINE vf32 weight_of(vf32 x)
{
    static const float fit[] = {1.32647140e-3F, 9.67151438e-3F, 5.55073379e-2F,
                                2.40222421e-1F, 6.93146978e-1F, 1};
    const float shifter = 0x1.8p23F + 127;
    const vf32 power = at_least(x * 1.44269504F, splat_f32(-127));
    const vf32 biased = power + shifter;
    return polynomial(power - (biased - shifter), FRL_COUNT_OF(fit), fit) *
           (vf32)((vu32)biased << 23);
}

INLINE void mask_vector(const frl_cpu_attending *job, const frl_cpu_mask *mask, float *scores,
                        size_t key, size_t count)
{
    const float scale = job->soft_cap > 0 ? job->soft_cap : job->scale;
    vf32 values = splat_f32(0);
    if (mask->values)
        values =
            mask->values_repeat ? splat_f32(*mask->values) : load_f32(mask->values + key, count);
    vf32 logits = multiply_add(load_f32(scores, count), splat_f32(scale), values);
    if (mask->replaces) {
        const vi32 flags = mask->replaces_repeat ? splat_i32(*mask->replaces)
                                                 : load_u8(mask->replaces + key, count);
        logits = select_f32(flags == 0, logits, values);
    }
    store_f32(scores, at_least(logits, splat_f32(job->least_score)), count);
}

/* Scales and masks the scores from `first` up to `end` in place, for any form of mask. */
static void mask_scores(const frl_cpu_attending *attending, frl_cpu_mask mask, float *scores,
                        size_t first, size_t end)
{
    const frl_cpu_attending job = *attending;
    EACH_VECTOR(end - first, at, count,
                mask_vector(&job, &mask, scores + first + at, job.first + first + at, count));
}

/* Leaves them to be scaled by the cap. */
static void cap_scores(const frl_cpu_attending *job, float *scores, size_t seen)
{
    const float scale = job->scale / job->soft_cap;
    for (size_t at = 0; at < seen; at += LANES)
        store_f32(scores + at, hyperbolic_tangent(load_f32(scores + at, LANES) * scale), LANES);
}

/* `mask` and `replaces` may be NULL. */
INLINE vf32 finish_scores(float *scores, const float *mask, const uint8_t *replaces, size_t at,
                          size_t count, float scale)
{
    const vf32 values = mask ? load_f32(mask + at, count) : splat_f32(0);
    vf32 logits = multiply_add(load_f32(scores + at, LANES), splat_f32(scale), values);
    if (replaces)
        logits = select_f32(load_u8(replaces + at, count) == 0, logits, values);
    if (!__builtin_constant_p(count) || count != LANES)
        logits = select_f32(lane_numbers() < (int32_t)count, logits, splat_f32(-INFINITY));
    store_f32(scores + at, logits, LANES);
    return logits;
}

/* How many of the block's first `end` keys come before `key`. */
INLINE size_t keys_before(const frl_cpu_attending *job, size_t key, size_t end)
{
    return FRL_MIN(FRL_MAX(key, job->first) - job->first, end);
}

/* Scales and masks `seen` scores, and gives the query's largest so far. That need not be a NaN
 * among them, which gets into the total. The usual masks take no pass of their own. */
INLINE vf32 make_logits(const frl_cpu_attending *job, const frl_cpu_query *query, float *scores,
                        size_t seen)
{
    const size_t earlier = keys_before(job, query->first_later, seen);
    const frl_cpu_mask *own = &query->mask;
    const float *mask = own->values ? own->values + job->first : NULL;
    const uint8_t *replaces = own->replaces ? own->replaces + job->first : NULL;
    const size_t unseen = keys_before(job, query->first_seen, seen);
    float scale = job->scale;
    if (job->soft_cap > 0) {
        cap_scores(job, scores, seen);
        scale = job->soft_cap;
    }
    if (unseen || earlier < seen || own->values_repeat || (replaces && own->replaces_repeat) ||
        job->least_score > -INFINITY) {
        mask_scores(job, *own, scores, 0, earlier);
        mask_scores(job, query->later_mask, scores, earlier, seen);
        for (size_t i = 0; i < unseen; i++)
            scores[i] = -INFINITY;
        mask = NULL;
        replaces = NULL;
        scale = 1;
    }
    vf32 most = splat_f32(query->largest);
    if (replaces)
        EACH_VECTOR(seen, at, count,
                    most = at_least(finish_scores(scores, mask, replaces, at, count, scale), most));
    else
        EACH_VECTOR(seen, at, count,
                    most = at_least(finish_scores(scores, mask, NULL, at, count, scale), most));
    ACROSS_LANES(most, at_least);
    return most;
}

/* Turns a query's scores into weights, of which there are `end` in its tile, and scales its sums
 * to the largest score so far. */
static void weigh_scores(const frl_cpu_attending *job, frl_cpu_query *query, float *scores,
                         float *sums, size_t end)
{
    const size_t seen = keys_before(job, query->reach, end);
    const vf32 most = make_logits(job, query, scores, seen);
    vf32 total = splat_f32(0);
    size_t at = 0;
    for (; at < seen; at += LANES) {
        const vf32 weights = weight_of(load_f32(scores + at, LANES) - most);
        store_f32(scores + at, weights, LANES);
        total += weights;
    }
    ACROSS_LANES(total, add_f32);
    vf32 fade = splat_f32(0);
    if (job->resumes) {
        fade = weight_of(query->largest - most);
        total += query->total * fade;
    }
    /* One NaN makes all of a query's weights NaN, those of earlier blocks too. */
    if (job->drops_nan && isnan(total[0])) {
        fade = splat_f32(0);
        at = 0;
    }
    for (; at < end; at += LANES)
        store_f32(scores + at, splat_f32(0), LANES);
    for (size_t i = 0; job->resumes && i < job->width; i += LANES)
        store_f32(sums + i, load_f32(sums + i, LANES) * fade, LANES);
    query->largest = most[0];
    query->total = total[0];
}

static void store_result(const frl_cpu_attending *job, const frl_cpu_query *query,
                         const float *sums)
{
    const bool has_no_weights =
        job->drops_nan ? !(query->total > 0) : job->is_safe && query->total == 0;
    const float share = has_no_weights ? 0 : 1 / query->total;
    if (job->y_step == sizeof(float)) {
        EACH_VECTOR(job->width, at, count,
                    store_f32(query->y + at * 4, load_f32(sums + at, LANES) * share, count));
        return;
    }
    for (size_t i = 0; i < job->width; i++)
        *(float *)(query->y + i * job->y_step) = sums[i] * share;
}

static void store_attention(const frl_cpu_attending *attending)
{
    const frl_cpu_attending job = *attending;
    for (size_t r = 0; r < job.rows; r++)
        store_result(&job, &job.queries[r], job.sums + r * frl_round_up(job.width, HEAD_PANEL));
}

static void merge_attention(const frl_cpu_attending *job, const frl_cpu_query *queries,
                            const float *sums)
{
    const size_t pitch = frl_round_up(job->width, HEAD_PANEL);
    for (size_t r = 0; r < job->rows; r++) {
        frl_cpu_query *query = &job->queries[r];
        const vf32 most = at_least(splat_f32(query->largest), splat_f32(queries[r].largest));
        vf32 own = weight_of(query->largest - most);
        vf32 other = weight_of(queries[r].largest - most);
        query->largest = most[0];
        query->total = query->total * own[0] + queries[r].total * other[0];
        if (job->drops_nan && isnan(query->total))
            own = other = splat_f32(0);
        for (size_t i = r * pitch; i < r * pitch + job->width; i += LANES) {
            const vf32 added = load_f32(sums + i, LANES) * other;
            store_f32(job->sums + i, multiply_add(load_f32(job->sums + i, LANES), own, added),
                      LANES);
        }
    }
}

/* How many of the block's keys any of these queries needs. */
INLINE size_t keys_reached(const frl_cpu_attending *job, const frl_cpu_query *queries, size_t count)
{
    size_t reach = 0;
    for (size_t r = 0; r < count; r++)
        reach = FRL_MAX(reach, queries[r].reach);
    return keys_before(job, reach, job->count);
}

/* A tile of `rows`, of which `count` are there. The others repeat the last, and are not stored. */
INLINE void attend_tile(const frl_cpu_attending *job, size_t first, size_t count, size_t rows)
{
    frl_cpu_query *queries = job->queries + first;
    const size_t pitch = frl_round_up(job->count, HEAD_PANEL);
    const size_t sums_pitch = frl_round_up(job->width, HEAD_PANEL);
    float *sums = job->sums + first * sums_pitch;
    const size_t end = keys_reached(job, queries, count);
    if (job->resumes && !end)
        return;

    head_product product = {.step = job->query_step, .depth = job->depth};
    product.line_bytes = HEAD_PANEL * sizeof(float);
    UNROLL
    for (size_t r = 0; r < rows; r++)
        product.rows[r] = queries[FRL_MIN(r, count - 1)].query;
    for (size_t key = 0; key < end; key += HEAD_PANEL) {
        product.panel = job->keys + key * job->depth * sizeof(float);
        run_panel(&product, rows, job->scores + key, pitch, false);
    }
    for (size_t r = 0; r < count; r++)
        weigh_scores(job, &queries[r], job->scores + r * pitch, sums + r * sums_pitch, end);

    product.step = sizeof(float);
    product.depth = end;
    UNROLL
    for (size_t r = 0; r < rows; r++)
        product.rows[r] = (const char *)(job->scores + FRL_MIN(r, count - 1) * pitch);
    for (size_t column = 0; column < job->width; column += HEAD_PANEL) {
        product.panel = job->values + column * job->count * sizeof(float);
        run_panel(&product, rows, sums + column, sums_pitch, job->resumes);
    }
}

static void attend(const frl_cpu_attending *attending)
{
    const frl_cpu_attending job = *attending;
    size_t first = 0;
    for (; first + MOST_SINGLE_QUERIES < job.rows; first += QUERY_TILE)
        attend_tile(&job, first, FRL_MIN(job.rows - first, (size_t)QUERY_TILE), QUERY_TILE);
    for (; first < job.rows; first++)
        attend_tile(&job, first, 1, 1);
}

/* As integers, magnitudes keep their order, and a NaN is above infinity. */
static float largest_magnitude(const frl_cpu_rows *rows)
{
    const frl_cpu_rows job = *rows;
    vi32 most = splat_i32(0);
    for (size_t row = 0; row < job.rows; row++) {
        const char *x = (const char *)job.a + row * job.a_stride;
        EACH_VECTOR(job.columns, at, count,
                    most = max_i32(most, load_i32(x + at * 4, count) & INT32_MAX));
    }
    vf32 largest = (vf32)most;
    ACROSS_LANES(largest, max_f32);
    return largest[0];
}

static void fill_attention(frl_cpu_kernels *kernels)
{
    kernels->head_panel = HEAD_PANEL;
    kernels->query_tile = QUERY_TILE;
    kernels->pack_keys = pack_keys;
    kernels->attend = attend;
    kernels->merge_attention = merge_attention;
    kernels->store_attention = store_attention;
    kernels->largest_magnitude = largest_magnitude;
}

#endif
