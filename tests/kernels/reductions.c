/* Pooling, softmax, ranking and bilinear blends. */
#include "harness.h"
#include "numerics/fixed_softmax.h"

/* Bits of a variant. */
enum {
    ACROSS = 1,
    BYTES = 2,
    FIXED = 4,
    EXACT = 8
};

static double fold_window(const frl_cpu_pooling *job, frl_cpu_fold fold, const uint8_t *x)
{
    const bool is_max = fold == FRL_CPU_MAX_F32 || fold == FRL_CPU_MAX_Q8;
    double result = is_max ? -INFINITY : 0;
    for (size_t tap = 0; tap < job->height * job->width; tap++) {
        const uint8_t *from =
            x + tap / job->width * job->line_stride + tap % job->width * job->tap_stride;
        const double value =
            fold < FRL_CPU_MAX_Q8 ? *(const float *)from : (float)(*from ^ job->flip);
        if (isnan(value))
            return NAN;
        result = is_max ? fmax(result, value) : result + value;
    }
    return result;
}

static void put_fold(const frl_cpu_pooling *job, frl_cpu_fold fold, double value, void *to)
{
    if (fold == FRL_CPU_MAX_Q8)
        *(uint8_t *)to = (uint8_t)(saturated(value, job->range) ^ job->flip);
    else if (fold == FRL_CPU_MEAN_Q8)
        *(uint8_t *)to = saturated(round((value + job->offset) / job->divisor), job->range);
    else
        *(float *)to = clamped(fold == FRL_CPU_SUM_F32 ? value / (double)job->divisor : value,
                               job->least, job->most);
}

static void check_pool(trial *t)
{
    const frl_cpu_fold fold = (frl_cpu_fold)t->variant;
    const size_t x_size = fold < FRL_CPU_MAX_Q8 ? 4 : 1;
    const size_t y_size = fold == FRL_CPU_MAX_Q8 || fold == FRL_CPU_MEAN_Q8 ? 1 : 4;
    const bool is_long = !draw_size(t, 0, 3, 1);
    frl_cpu_pooling job = {
        .pixels = draw_size(t, 1, 9, 32),
        .channels = draw_size(t, 1, is_long ? 2 : 270, 64),
        .height = draw_size(t, 1, is_long ? 1 : 3, 3),
        .width = draw_size(t, 1, is_long ? 1200 : 6, 3),
        .flip = draw_source(t).flip,
    };
    draw_bounds(t, &job.least, &job.most);
    job.divisor = job.height * job.width;
    job.offset = -(int32_t)job.divisor * job.flip;
    const int32_t least = fold == FRL_CPU_MAX_Q8 ? 0 : -job.flip;
    job.range =
        (frl_cpu_range){0, least + (int32_t)draw(t, 0, 9), least + (int32_t)draw(t, 246, 255)};
    job.tap_stride = (job.channels + draw_size(t, 0, !is_long, 0)) * x_size;
    job.pixel_step = draw_size(t, 1, 3, 2) * job.tap_stride;
    job.line_stride = (job.pixels - 1) * job.pixel_step + job.width * job.tap_stride;
    const size_t inputs = (job.height * job.line_stride - job.tap_stride) / x_size + job.channels;
    job.x =
        x_size == 4 ? (void *)new_floats(t, inputs, fold != FRL_CPU_SUM_F32) : new_bytes(t, inputs);
    job.y_stride = (job.channels + draw_size(t, 0, 2, 0)) * y_size;
    const size_t bytes = span_of(job.pixels, job.channels * y_size, job.y_stride);
    job.y = new_output(t, bytes);
    uint8_t *expected = new_output(t, bytes);
    for (size_t pixel = 0; pixel < job.pixels; pixel++)
        for (size_t c = 0; c < job.channels; c++)
            put_fold(&job, fold,
                     fold_window(&job, fold,
                                 (const uint8_t *)job.x + pixel * job.pixel_step + c * x_size),
                     expected + pixel * job.y_stride + c * y_size);
    RUN(t, job.pixels * job.channels * job.height * job.width, t->kernels->pool[fold](&job));
    if (x_size == 4)
        expect_floats(t, (float *)expected, job.y, bytes / 4, 1e-6, 1);
    else
        expect_bytes(t, expected, job.y, bytes);
}

/* `count` series of `length`, with the steps between series and within one, in elements. */
typedef struct series_shape {
    size_t count, length, apart, step, elements, pitch;
} series_shape;

static series_shape draw_series(trial *t)
{
    const bool across = t->variant & ACROSS;
    const size_t rows = draw_size(t, 1, 9, 64);
    const size_t columns = draw_size(t, 1, 70, 64);
    const size_t pitch = columns + draw_size(t, 0, 2, 0);
    const size_t elements = span_of(rows, columns, pitch);
    return across ? (series_shape){columns, rows, 1, pitch, elements, pitch}
                  : (series_shape){rows, columns, pitch, 1, elements, pitch};
}

static void check_softmax(trial *t)
{
    const series_shape shape = draw_series(t);
    float *x = new_floats(t, shape.elements, false);
    x[draw(t, 0, (int64_t)shape.elements - 1)] = draw_bool(t) ? NAN : draw_bool(t) ? -INFINITY : 3;
    const frl_cpu_softmax job = {x,
                                 new_output(t, shape.elements * 4),
                                 shape.count,
                                 shape.length,
                                 shape.pitch * 4,
                                 shape.pitch * 4,
                                 draw_float(t, 0.5F, 9),
                                 draw_bool(t)};
    float *expected = new_output(t, shape.elements * 4);
    for (size_t s = 0; s < shape.count; s++) {
        const size_t end = s * shape.apart + shape.length * shape.step;
        double sum = 0;
        for (size_t i = s * shape.apart; i < end; i += shape.step)
            sum += exp((double)x[i] * job.beta);
        for (size_t i = s * shape.apart; i < end; i += shape.step) {
            const double share = exp((double)x[i] * job.beta) / sum;
            expected[i] = (float)(job.logarithmic ? log(share) : share);
        }
    }
    RUN(t, shape.count * shape.length,
        (t->variant & ACROSS ? t->kernels->softmax_across : t->kernels->softmax_along)(&job));
    expect_floats(t, expected, job.y, shape.elements, 1e-5, job.logarithmic ? 1 : 1e-30);
}

static void check_shares(trial *t)
{
    const size_t length = draw_size(t, 1, FRL_CPU_LONGEST_SHARED, 4);
    const size_t count = draw_size(t, 1, 3, 4) * t->kernels->lanes;
    int32_t *values = new_output(t, length * count * sizeof *values);
    int32_t *expected = new_output(t, length * count * sizeof *expected);
    for (size_t series = 0; series < count; series++) {
        int64_t sum = 0;
        for (size_t i = series; i < length * count; i += count) {
            const int64_t any = draw(t, 1 << 30, INT32_MAX) >> (i < count ? 0 : draw(t, 0, 31));
            values[i] = draw_bool(t) ? INT32_MAX : (int32_t)any;
            sum += frl_softmax8_term(values[i]);
        }
        for (size_t i = series; i < length * count; i += count)
            expected[i] = (int32_t)frl_softmax8_share(values[i], frl_softmax8_divisor(sum, 8));
    }
    t->kernels->share_q8(values, length, count);
    expect_bytes(t, expected, values, length * count * sizeof *values);
}

static double rank_of(const frl_cpu_ranking *job, bool bytes, size_t index)
{
    if (bytes)
        return ((const uint8_t *)job->x)[index] ^ job->flip;
    const float value = ((const float *)job->x)[index];
    return isnan(value) ? 1e300 : fmin(fmax(job->flip ? -value : value, -1e200), 1e200);
}

static void check_rank(trial *t)
{
    frl_cpu_rank_fn *const kernels[] = {t->kernels->rank_along_f32, t->kernels->rank_across_f32,
                                        t->kernels->rank_along_q8, t->kernels->rank_across_q8};
    const series_shape shape = draw_series(t);
    const bool bytes = t->variant & BYTES;
    frl_cpu_ranking job = {
        .x = bytes ? (void *)new_bytes(t, shape.elements) : new_floats(t, shape.elements, true),
        .count = shape.count,
        .length = shape.length,
        .stride = shape.pitch * (bytes ? 1 : 4),
        .flip = bytes ? draw_source(t).flip : 0,
        .last_wins = draw_bool(t),
        .is_wide = draw_bool(t),
    };
    job.flip ^= draw_bool(t) ? (bytes ? UINT8_MAX : INT32_MIN) : 0;
    const size_t size = job.is_wide ? 8 : 4;
    job.y = new_output(t, shape.count * size);
    char *expected = new_output(t, shape.count * size);
    for (size_t s = 0; s < shape.count; s++) {
        uint64_t best = 0;
        for (size_t i = 1; i < shape.length; i++) {
            const double lead = rank_of(&job, bytes, s * shape.apart + i * shape.step) -
                                rank_of(&job, bytes, s * shape.apart + (size_t)best * shape.step);
            best = lead > 0 || (lead == 0 && job.last_wins) ? i : best;
        }
        memcpy(expected + s * size, &best, size);
    }
    RUN(t, shape.count * shape.length, kernels[t->variant](&job));
    expect_bytes(t, expected, job.y, shape.count * size);
}

static float draw_share(trial *t)
{
    if (t->variant & EXACT)
        return (float)draw(t, 0, FRL_CPU_EXACT_SHARES) / FRL_CPU_EXACT_SHARES;
    const float share = draw_bool(t) ? (float)draw(t, 0, 3) / 4 : draw_float(t, 0, 1);
    return t->variant & FIXED ? floorf(share * 1024) : share;
}

static double blended(const frl_cpu_blend *job, int variant, frl_cpu_tap across, size_t offset)
{
    const float whole = variant & FIXED ? 1024 : 1;
    float sum = 0;
    double exact = 0;
    for (int corner = 0; corner < 4; corner++) {
        const uint8_t *from = (const uint8_t *)job->x + offset +
                              (corner % 2 ? job->down.second : job->down.first) +
                              (corner / 2 ? across.second : across.first);
        const float value =
            variant & BYTES ? (float)((*from ^ job->flip) - job->flip) : *(const float *)from;
        const float down = corner % 2 ? job->down.share : whole - job->down.share;
        const float along = corner / 2 ? across.share : whole - across.share;
        sum += value * down * along;
        exact += (double)value * down * along;
    }
    return variant & FIXED ? round(exact / 0x1p20) : variant & BYTES ? floorf(sum + 0.5F) : exact;
}

static void check_blend(trial *t)
{
    const size_t size = t->variant & BYTES ? 1 : 4;
    const size_t width = draw_size(t, 1, 4, 16);
    const size_t run = draw_size(t, 1, 3, 2);
    frl_cpu_blend job = {
        .pixels = width * run, .channels = draw_size(t, 1, 80, 32), .flip = draw_source(t).flip};
    const size_t pixel = job.channels * size;
    job.x = size == 4 ? (void *)new_floats(t, 2 * width * job.channels, false)
                      : new_bytes(t, 2 * width * pixel);
    job.down = (frl_cpu_tap){0, width * pixel, draw_share(t)};
    frl_cpu_tap *taps = new_output(t, job.pixels * sizeof *taps);
    job.across = taps;
    job.y_stride = pixel + draw_size(t, 0, 2, 0) * size;
    const size_t bytes = span_of(job.pixels, pixel, job.y_stride);
    job.y = new_output(t, bytes);
    uint8_t *expected = new_output(t, bytes);
    for (size_t i = 0; i < job.pixels; i++) {
        taps[i] = (frl_cpu_tap){i / run * pixel, FRL_MIN(i / run + 1, width - 1) * pixel,
                                draw_share(t), (uint32_t)(run - i % run)};
        for (size_t at = 0; at < pixel; at += size) {
            const double value = blended(&job, t->variant, taps[i], at);
            if (size == 4)
                *(float *)(expected + i * job.y_stride + at) = (float)value;
            else
                expected[i * job.y_stride + at] = (uint8_t)(int)value;
        }
    }
    frl_cpu_blend_fn *kernel = t->variant & FIXED   ? t->kernels->blend_q8_fixed
                               : t->variant & EXACT ? t->kernels->blend_q8_exact
                                                    : t->kernels->blend_q8_float;
    RUN(t, job.pixels * job.channels, (size == 4 ? t->kernels->blend_f32 : kernel)(&job));
    if (size == 4)
        expect_floats(t, (float *)expected, job.y, bytes / 4, 1e-6, 1);
    else
        expect_bytes(t, expected, job.y, bytes);
}

const kernel_case reduction_cases[] = {
    {"pool_max_f32", check_pool, FRL_CPU_MAX_F32},
    {"pool_sum_f32", check_pool, FRL_CPU_SUM_F32},
    {"pool_max_q8", check_pool, FRL_CPU_MAX_Q8},
    {"pool_mean_q8", check_pool, FRL_CPU_MEAN_Q8},
    {"softmax_along", check_softmax, 0},
    {"softmax_across", check_softmax, ACROSS},
    {"share_q8", check_shares},
    {"rank_along_f32", check_rank, 0},
    {"rank_across_f32", check_rank, ACROSS},
    {"rank_along_q8", check_rank, BYTES},
    {"rank_across_q8", check_rank, BYTES | ACROSS},
    {"blend_f32", check_blend, 0},
    {"blend_q8_float", check_blend, BYTES},
    {"blend_q8_exact", check_blend, BYTES | EXACT},
    {"blend_q8_fixed", check_blend, BYTES | FIXED},
    {NULL},
};
