#include "quantise/ranges.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* That leaves a float's sign, its exponent and five bits, so a bin is at most 3% wide. */
    DROPPED_BITS = 18,
    BINS = 1 << (32 - DROPPED_BITS),
    SHRINKINGS = 48,
};

#define SHRINKING 0.95
/* Clipping errors all have one sign, and new inputs go further than those that were seen. */
#define CLIPPING_WEIGHT 3
#define INT16_HEADROOM 2
#define LEAST_SCALE 0x1p-40

static void add_channels(statistics *seen, const float *values, size_t count)
{
    const int axis = seen->channels_first ? 1 : seen->rank - 1;
    const size_t channels = axis >= 0 && axis < seen->rank ? (size_t)seen->dims[axis] : 0;
    if (!seen->sums) {
        seen->channels = channels;
        seen->sums = allocate(channels + 1, sizeof *seen->sums);
        seen->peaks = allocate(channels + 1, sizeof *seen->peaks);
    }
    if (channels != seen->channels || !channels) {
        seen->channels = 0;
        return;
    }
    size_t run = 1;
    for (int inner = axis + 1; inner < seen->rank; inner++)
        run *= (size_t)seen->dims[inner];
    seen->rows += (double)count / (double)channels;
    for (const float *end = values + count; values < end;) {
        for (size_t c = 0; c < channels; c++, values += run) {
            double sum = 0;
            float peak = seen->peaks[c];
            for (size_t i = 0; i < run; i++) {
                sum += values[i];
                peak = fabsf(values[i]) > peak ? fabsf(values[i]) : peak;
            }
            seen->sums[c] += sum;
            seen->peaks[c] = peak;
        }
    }
}

void statistics_add(statistics *seen, const frl_tensor *floats)
{
    const float *values = frl_tensor_data(floats);
    const size_t count = frl_tensor_count(floats);
    seen->rank = frl_tensor_rank(floats);
    memcpy(seen->dims, frl_tensor_dims(floats), (size_t)seen->rank * sizeof(int64_t));
    if (!seen->counts)
        seen->counts = allocate(BINS, sizeof *seen->counts);
    uint32_t largest[2] = {0};
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        seen->counts[bits >> DROPPED_BITS]++;
        if (__builtin_expect(bits > largest[bits >> 31], 0))
            largest[bits >> 31] = bits;
    }
    float extremes[2];
    memcpy(extremes, largest, sizeof extremes);
    seen->has_nonfinite |= !isfinite(extremes[0]) || !isfinite(extremes[1]);
    seen->most = fmaxf(seen->most, extremes[0]);
    seen->least = fminf(seen->least, extremes[1]);
    if (seen->by_channel && count)
        add_channels(seen, values, count);
}

void statistics_merge(statistics *into, const statistics *other)
{
    if (!into->counts)
        into->counts = allocate(BINS, sizeof *into->counts);
    for (size_t bin = 0; other->counts && bin < BINS; bin++)
        into->counts[bin] += other->counts[bin];
    into->least = fminf(into->least, other->least);
    into->most = fmaxf(into->most, other->most);
}

void statistics_clear(statistics *seen)
{
    free(seen->counts);
    free(seen->sums);
    free(seen->peaks);
    *seen = (statistics){.by_channel = seen->by_channel, .channels_first = seen->channels_first};
}

typedef struct bin {
    double value, count;
} bin;

/* Those that are not empty. */
static size_t list_bins(const statistics *seen, bin **bins)
{
    size_t count = 0;
    *bins = allocate(BINS, sizeof **bins);
    for (uint32_t i = 0; seen->counts && i < BINS; i++) {
        const uint32_t bits = i << DROPPED_BITS | 1U << (DROPPED_BITS - 1);
        float middle;
        memcpy(&middle, &bits, sizeof middle);
        if (seen->counts[i])
            (*bins)[count++] =
                (bin){fminf(fmaxf(middle, seen->least), seen->most), (double)seen->counts[i]};
    }
    return count;
}

double crest_factor(const statistics *seen)
{
    bin *bins = NULL;
    double squares = 0;
    double all = 0;
    for (size_t i = list_bins(seen, &bins); i-- > 0;) {
        squares += bins[i].count * bins[i].value * bins[i].value;
        all += bins[i].count;
    }
    free(bins);
    return squares > 0 ? fmaxf(seen->most, -seen->least) / sqrt(squares / all) : 1;
}

static double loss_of(const bin *bins, size_t count, const double *ends)
{
    const double step = (ends[1] - ends[0]) / UINT8_MAX;
    const double rounding = step * step / 12;
    double loss = 0;
    for (size_t i = 0; i < count; i++) {
        const double x = bins[i].value;
        const double excess = x > ends[1] ? x - ends[1] : x < ends[0] ? x - ends[0] : 0;
        loss += bins[i].count *
                (CLIPPING_WEIGHT * excess * excess + (x * x < rounding ? x * x : rounding));
    }
    return loss;
}

/* Moves each end inward in turn, to where the loss is least. */
static void narrow(const statistics *seen, double *ends)
{
    bin *bins = NULL;
    const size_t count = list_bins(seen, &bins);
    const double extremes[] = {ends[0], ends[1]};
    double best = loss_of(bins, count, ends);
    for (size_t turn = 0; turn < 4; turn++) {
        const size_t side = (turn + 1) % 2;
        double tried[] = {ends[0], ends[1]};
        tried[side] = extremes[side];
        for (size_t i = 0; i < SHRINKINGS && extremes[side] != 0; i++) {
            const double loss = loss_of(bins, count, tried);
            if (loss < best) {
                best = loss;
                ends[side] = tried[side];
            }
            tried[side] *= SHRINKING;
        }
    }
    free(bins);
}

encoding choose_encoding(const statistics *seen, frl_type type)
{
    double ends[] = {seen->least, seen->most};
    if (ends[0] == ends[1])
        ends[1] = 1;
    if (type == FRL_INT16) {
        const double scale = INT16_HEADROOM * fmax(ends[1], -ends[0]) / INT16_MAX;
        return (encoding){type, (float)fmax(scale, LEAST_SCALE), 0};
    }
    narrow(seen, ends);
    const double scale = fmax((ends[1] - ends[0]) / UINT8_MAX, LEAST_SCALE);
    return (encoding){type, (float)scale, (int32_t)lrint(-ends[0] / scale) + INT8_MIN};
}
