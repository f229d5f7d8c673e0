/* Attention and normalisation. */
#include <float.h>

#include "harness.h"

enum {
    ALONG,
    ACROSS,
    PACKED = ALONG,
    IN_PLACE,
    MOST_KEYS = 160,
};

/* ---- Normalisation ---- */

static frl_cpu_weighting draw_weighting(trial *t, size_t rows, size_t columns)
{
    const bool repeats = draw_size(t, 0, 1, 0);
    const size_t width = repeats ? 1 : columns;
    const size_t stride = draw_size(t, 0, 1, 0) * width;
    return (frl_cpu_weighting){(char *)new_floats(t, span_of(rows, width, stride), false),
                               stride * sizeof(float), repeats};
}

static double weighting_at(frl_cpu_weighting weights, size_t row, size_t column)
{
    return ((const float *)(weights.values + row * weights.stride))[weights.repeats ? 0 : column];
}

static void normalise_series(const frl_cpu_normalising *job, bool across, size_t series, float *y)
{
    const size_t pitch = job->x_stride / sizeof(float);
    const float *x = (const float *)job->x + series * (across ? 1 : pitch);
    const size_t step = across ? pitch : 1;
    double mean = 0;
    double squares = 0;
    for (size_t i = 0; i < job->length && job->function == FRL_FN_STANDARDISE; i++)
        mean += x[i * step] / (double)job->length;
    for (size_t i = 0; i < job->length; i++)
        squares += (x[i * step] - mean) * (x[i * step] - mean);
    const double spread = job->function == FRL_FN_L2 ? fmax(squares, job->epsilon)
                                                     : squares / (double)job->length + job->epsilon;
    for (size_t i = 0; i < job->length; i++) {
        const size_t row = across ? i : series;
        const size_t column = across ? series : i;
        y[row * job->y_stride / sizeof *y + column] =
            (float)((x[i * step] - mean) / sqrt(spread) * weighting_at(job->scale, row, column) +
                    weighting_at(job->bias, row, column));
    }
}

static void check_normalise(trial *t)
{
    static const frl_function functions[] = {FRL_FN_STANDARDISE, FRL_FN_RMS, FRL_FN_L2};
    const bool across = t->variant == ACROSS;
    const size_t rows = draw_size(t, 1, across ? 70 : 4, 32);
    const size_t columns = draw_size(t, 1, FRL_CPU_NORMALISED_COLUMNS, 256);
    const size_t x_pitch = columns + draw_size(t, 0, 3, 0);
    const size_t y_pitch = columns + draw_size(t, 0, 3, 0);
    const size_t floats = span_of(rows, columns, y_pitch);
    frl_cpu_normalising job = {.count = across ? columns : rows,
                               .length = across ? rows : columns,
                               .x_stride = x_pitch * sizeof(float),
                               .y_stride = y_pitch * sizeof(float),
                               .y = new_output(t, floats * sizeof(float))};
    job.x = (char *)new_floats(t, span_of(rows, columns, x_pitch), false);
    job.scale = draw_weighting(t, rows, columns);
    job.bias = draw_weighting(t, rows, columns);
    job.function = functions[draw_size(t, 0, 2, 0)];
    job.epsilon = draw_float(t, 0.01F, 2);
    float *expected = new_output(t, floats * sizeof(float));
    for (size_t series = 0; series < job.count; series++)
        normalise_series(&job, across, series, expected);
    RUN(t, rows * columns,
        (across ? t->kernels->normalise_across : t->kernels->normalise_along)(&job));
    expect_floats(t, expected, (float *)job.y, floats, 1e-5, 1);
}

/* ---- Attention ---- */

typedef struct head {
    size_t length;
    const float *keys, *values;
    frl_cpu_query *queries; /* as they start */
    float *packed_keys, *packed_values;
    size_t split; /* the keys from this one on go to `others` and `other_sums`, and are merged */
    frl_cpu_query *others;
    float *other_sums;
} head;

static double masked(const frl_cpu_query *query, size_t key, double score)
{
    const frl_cpu_mask *mask = key < query->first_later ? &query->mask : &query->later_mask;
    if (mask->replaces && mask->replaces[mask->replaces_repeat ? 0 : key])
        score = 0;
    return score + (mask->values ? mask->values[mask->values_repeat ? 0 : key] : 0);
}

static void attend_plainly(const frl_cpu_attending *job, const head *h, const frl_cpu_query *query,
                           float *y)
{
    double weights[MOST_KEYS];
    double total = 0;
    for (size_t key = 0; key < query->reach; key++) {
        double score = 0;
        for (size_t i = 0; i < job->depth; i++)
            score += (double)*(const float *)(query->query + i * job->query_step) *
                     h->keys[key * job->depth + i];
        score *= job->scale;
        score = job->soft_cap > 0 ? job->soft_cap * tanh(score / job->soft_cap) : score;
        score = fmax(masked(query, key, score), job->least_score);
        total += weights[key] = key < query->first_seen ? 0 : exp(score);
    }
    for (size_t i = 0; i < job->width; i++) {
        double sum = 0;
        for (size_t key = 0; key < query->reach; key++)
            sum += weights[key] * h->values[key * job->width + i];
        y[i * job->y_step / sizeof *y] = total > 0                        ? (float)(sum / total)
                                         : job->drops_nan || job->is_safe ? 0
                                                                          : NAN;
    }
}

/* For all the rows. It is timed as a mask that is only added. */
static frl_cpu_mask draw_masks(trial *t, size_t count)
{
    float *values = new_floats(t, count, false);
    uint8_t *replaces = new_output(t, count);
    for (size_t i = 0; i < count; i++) {
        values[i] = draw(t, 0, 3) ? values[i] : -INFINITY;
        replaces[i] = draw_bool(t);
    }
    frl_cpu_mask mask = {draw_bool(t) ? values : NULL};
    mask.replaces = draw_size(t, 0, 2, 0) == 2 ? replaces : NULL;
    mask.values_repeat = draw_size(t, 0, 3, 0) == 3;
    mask.replaces_repeat = draw_bool(t);
    return mask;
}

static frl_cpu_mask row_of(frl_cpu_mask masks, size_t first)
{
    masks.values = masks.values ? masks.values + first : NULL;
    masks.replaces = masks.replaces ? masks.replaces + first : NULL;
    return masks;
}

static void draw_queries(trial *t, const frl_cpu_attending *job, head *h, char *y)
{
    const size_t bytes = job->depth * job->query_step;
    const char *queries = (char *)new_floats(t, job->rows * bytes / sizeof(float), false);
    const frl_cpu_mask masks = draw_masks(t, job->rows * h->length);
    const frl_cpu_mask later_masks = draw_masks(t, job->rows * h->length);
    h->queries = new_output(t, job->rows * sizeof *h->queries);
    for (size_t row = 0; row < job->rows; row++) {
        h->queries[row] = (frl_cpu_query){.query = queries + row * bytes,
                                          .mask = row_of(masks, row * h->length),
                                          .later_mask = row_of(later_masks, row * h->length),
                                          .y = y + row * job->width * job->y_step,
                                          .reach = draw_size(t, 0, h->length, h->length),
                                          .largest = -FLT_MAX};
        h->queries[row].first_later = draw_size(t, 0, 2 * h->length, h->length);
        h->queries[row].first_seen = draw_size(t, 0, 2, 0) == 2 ? draw_size(t, 0, h->length, 0) : 0;
    }
}

static void pack_block(const trial *t, frl_cpu_attending *job, const head *h)
{
    const size_t panel = t->kernels->head_panel;
    t->kernels->pack_keys(&(frl_cpu_rows){job->count, job->depth, .a = job->keys,
                                          .y = h->packed_keys, .a_stride = job->key_stride});
    for (size_t column = 0; column < job->width; column += panel)
        t->kernels->copy_rows(&(frl_cpu_rows){
            job->count, FRL_MIN(job->width - column, panel) * sizeof(float),
            .a = job->values + column * sizeof(float), .y = h->packed_values + column * job->count,
            .a_stride = job->value_stride, .y_stride = panel * sizeof(float)});
    job->keys = (const char *)h->packed_keys;
    job->values = (const char *)h->packed_values;
}

static void attend_in_blocks(const trial *t, frl_cpu_attending job, const head *h, size_t end)
{
    const size_t block = job.count;
    memcpy(job.queries, h->queries, job.rows * sizeof *job.queries);
    for (; job.first < end; job.first += block, job.resumes = true) {
        job.count = FRL_MIN(block, end - job.first);
        job.next_keys = job.next_values = (frl_cpu_prefetch){NULL, end - job.first - job.count};
        job.keys = (const char *)(h->keys + job.first * job.depth);
        job.values = (const char *)(h->values + job.first * job.width);
        if (t->variant == PACKED)
            pack_block(t, &job, h);
        (t->variant == PACKED ? t->kernels->attend : t->kernels->attend_in_place)(&job);
    }
}

static void attend_in_parts(const trial *t, const frl_cpu_attending *job, const head *h)
{
    attend_in_blocks(t, *job, h, h->split);
    if (h->split < h->length) {
        frl_cpu_attending other = *job;
        other.first = h->split;
        other.queries = h->others;
        other.sums = h->other_sums;
        attend_in_blocks(t, other, h, h->length);
        t->kernels->merge_attention(job, other.queries, other.sums);
    }
    t->kernels->store_attention(job);
}

static frl_cpu_attending draw_attending(trial *t)
{
    const bool in_place = t->variant == IN_PLACE;
    frl_cpu_attending job = {0};
    job.rows = in_place ? draw_size(t, 1, FRL_CPU_FEW_QUERIES, 3)
                        : draw_size(t, 1, 2 * t->kernels->query_tile + 3, 128);
    job.count = draw_size(t, 1, 70, 128);
    job.depth = draw_size(t, 1, 40, 64);
    job.width = draw_size(t, 1, in_place ? 140 : 40, 64);
    job.query_step = (in_place ? 1 : draw_size(t, 1, 2, 1)) * sizeof(float);
    job.y_step = draw_size(t, 1, 2, 1) * sizeof(float);
    job.key_stride = job.depth * sizeof(float);
    job.value_stride = job.width * sizeof(float);
    job.scale = draw_float(t, 0.01F, 0.2F);
    job.soft_cap = draw_size(t, 0, 3, 0) == 3 ? 1.5F : 0;
    job.drops_nan = draw_bool(t);
    job.is_safe = draw_bool(t);
    job.least_score = draw_size(t, 0, 3, 0) == 3 ? -1 : -INFINITY;
    return job;
}

static void check_attend(trial *t)
{
    frl_cpu_attending job = draw_attending(t);
    const size_t tile = t->kernels->query_tile;
    const size_t key_bytes = frl_round_up(job.count, t->kernels->head_panel) * sizeof(float);
    const size_t value_bytes = frl_round_up(job.width, t->kernels->head_panel) * sizeof(float);
    const size_t sum_rows = t->variant == IN_PLACE ? job.rows : frl_round_up(job.rows, tile);
    head h = {draw_size(t, 1, MOST_KEYS, 128)};
    h.split = draw_size(t, 1, 2 * h.length, h.length);
    h.split = FRL_MIN(h.split, h.length);
    h.keys = new_floats(t, h.length * job.depth, false);
    h.values = new_floats(t, h.length * job.width, false);
    h.packed_keys = new_output(t, job.depth * key_bytes);
    h.packed_values = new_output(t, job.count * value_bytes);
    h.others = new_output(t, job.rows * sizeof *h.others);
    h.other_sums = new_output(t, sum_rows * value_bytes);
    job.queries = new_output(t, job.rows * sizeof *job.queries);
    job.scores = new_output(t, tile * key_bytes);
    job.sums = new_output(t, sum_rows * value_bytes);

    const size_t row_floats = job.width * job.y_step / sizeof(float);
    float *y = new_output(t, job.rows * row_floats * sizeof *y);
    float *expected = new_output(t, job.rows * row_floats * sizeof *y);
    draw_queries(t, &job, &h, (char *)y);
    for (size_t row = 0; row < job.rows; row++)
        attend_plainly(&job, &h, &h.queries[row], expected + row * row_floats);
    RUN(t, job.rows * h.length * (job.depth + job.width), attend_in_parts(t, &job, &h));
    expect_floats(t, expected, y, job.rows * row_floats, 2e-5, 1);
}

static void check_largest_magnitude(trial *t)
{
    const size_t rows = draw_size(t, 1, 5, 128);
    const size_t columns = draw_size(t, 1, 70, 64);
    const size_t pitch = columns + draw_size(t, 0, 3, 0);
    const float *x = new_floats(t, span_of(rows, columns, pitch), draw_bool(t));
    float expected = 0;
    for (size_t i = 0; i < rows * columns; i++) {
        const float magnitude = fabsf(x[i / columns * pitch + i % columns]);
        expected = magnitude > expected || isnan(magnitude) ? magnitude : expected;
    }
    const frl_cpu_rows job = {rows, columns, .a = x, .a_stride = pitch * sizeof *x};
    float actual = 0;
    RUN(t, rows * columns, actual = t->kernels->largest_magnitude(&job));
    expect_floats(t, &expected, &actual, 1, 0, 0);
}

static void check_rotate(trial *t)
{
    frl_cpu_rotating job = {.pairs = draw_size(t, 1, 40, 32), .is_interleaved = draw_bool(t)};
    const size_t width = 2 * job.pairs;
    job.x = new_floats(t, width, false);
    job.cosines = new_floats(t, width, false);
    job.sines = new_floats(t, width, false);
    job.y = new_output(t, width * sizeof(float));
    float *expected = new_output(t, width * sizeof(float));
    for (size_t pair = 0; pair < job.pairs; pair++) {
        const size_t a = job.is_interleaved ? 2 * pair : pair;
        const size_t b = job.is_interleaved ? a + 1 : a + job.pairs;
        expected[a] = job.x[a] * job.cosines[a] - job.x[b] * job.sines[a];
        expected[b] = job.x[b] * job.cosines[b] + job.x[a] * job.sines[b];
    }
    RUN(t, width, t->kernels->rotate(&job));
    expect_floats(t, expected, job.y, width, 1e-5, 1);
}

const kernel_case attention_cases[] = {
    {"normalise_along", check_normalise, ALONG},
    {"normalise_across", check_normalise, ACROSS},
    {"attend", check_attend, PACKED},
    {"attend_in_place", check_attend, IN_PLACE},
    {"rotate", check_rotate},
    {"largest_magnitude", check_largest_magnitude},
    {NULL},
};
