/* Lays out a depthwise filter as kernels.h describes. */
#include <math.h>
#include <stdlib.h>

#include "depthwise.h"

/* Where one channel's words go: `lanes` apart, from `words` on. */
typedef struct filter_lane {
    float *words;
    size_t lanes, channel;
} filter_lane;

size_t frl_cpu_filter_bytes(const frl_cpu_kernels *kernels, size_t taps, size_t channels)
{
    return (FRL_CPU_FILTER_TAPS + taps) * frl_round_up(channels, kernels->lanes) * sizeof(float);
}

static int32_t weight_at(const frl_cpu_matrix *matrix, const frl_cpu_columns *columns,
                         size_t channel, size_t tap)
{
    const int32_t flip = matrix->element == FRL_CPU_I8 ? 128 : 0;
    const uint8_t *weights = (const uint8_t *)matrix->data + channel * matrix->column_step;
    return (weights[tap] ^ flip) - flip - columns->zeros[channel];
}

static bool fits_in_bytes(const frl_cpu_matrix *matrix, const frl_cpu_columns *columns,
                          size_t channels)
{
    for (size_t channel = 0; channel < channels; channel++) {
        for (size_t tap = 0; tap < matrix->column_step; tap++) {
            const int32_t weight = weight_at(matrix, columns, channel, tap);
            if (weight < INT8_MIN || weight > INT8_MAX)
                return false;
        }
    }
    return true;
}

static void pack_floats(const frl_cpu_matrix *matrix, const frl_cpu_columns *columns,
                        filter_lane lane, frl_cpu_filter_form *form)
{
    const float *weights = (const float *)matrix->data + lane.channel * matrix->column_step;
    memcpy(&lane.words[FRL_CPU_FILTER_START * lane.lanes], &columns->bias[lane.channel], 4);
    for (size_t tap = 0; tap < matrix->column_step; tap++) {
        lane.words[(FRL_CPU_FILTER_TAPS + tap) * lane.lanes] = weights[tap];
        form->has_infinity |= !isfinite(weights[tap]);
    }
}

/* Kernels multiply inputs with their zero point left in, so the bias takes that share out. */
static void pack_integers(const frl_cpu_matrix *matrix, const frl_cpu_columns *columns,
                          int32_t input_zero, filter_lane lane, frl_cpu_filter_form *form)
{
    float *taps = lane.words + FRL_CPU_FILTER_TAPS * lane.lanes;
    int64_t bias = columns->bias[lane.channel];
    int64_t largest = 0;
    for (size_t y = 0, tap = 0; y < matrix->segments; y++) {
        for (size_t x = 0; x < matrix->segment_length; x++, tap++) {
            const int64_t weight = weight_at(matrix, columns, lane.channel, tap);
            const size_t word = y / FRL_CPU_FILTER_DEPTH * matrix->segment_length + x;
            if (form->in_bytes)
                ((int8_t *)&taps[word * lane.lanes])[y % FRL_CPU_FILTER_DEPTH] = (int8_t)weight;
            else
                taps[tap * lane.lanes] = (float)weight;
            bias -= weight * input_zero;
            largest += llabs(weight) * UINT8_MAX;
        }
    }
    const uint32_t wrapped = (uint32_t)bias;
    lane.words[FRL_CPU_FILTER_START * lane.lanes] = (float)bias;
    lane.words[FRL_CPU_FILTER_SCALE * lane.lanes] = columns->scales[lane.channel];
    memcpy(&lane.words[FRL_CPU_FILTER_BIAS * lane.lanes], &wrapped, sizeof wrapped);
    form->must_keep_sums |= !form->in_bytes && largest + llabs(bias) > FRL_CPU_EXACT_IN_FLOAT;
}

frl_cpu_filter_form frl_cpu_pack_filter(const frl_cpu_kernels *kernels,
                                        const frl_cpu_matrix *matrix, frl_cpu_source source,
                                        const frl_cpu_columns *columns, size_t channels,
                                        float *filter)
{
    const bool is_float = matrix->element == FRL_CPU_F32;
    const size_t lanes = kernels->lanes;
    const size_t count = FRL_MIN(channels, lanes);
    frl_cpu_filter_form form = {
        .in_bytes =
            !is_float && kernels->dot_depth == 4 && fits_in_bytes(matrix, columns, channels),
    };
    const size_t lines = frl_divide_up(matrix->segments, form.in_bytes ? FRL_CPU_FILTER_DEPTH : 1);
    const int32_t input_zero = source.zero - (form.in_bytes ? kernels->dot_flip : source.flip);
    for (size_t first = 0; first < channels; first += lanes) {
        for (size_t i = 0; i < count; i++) {
            const filter_lane lane = {filter + i, lanes, FRL_MIN(first, channels - count) + i};
            if (is_float)
                pack_floats(matrix, columns, lane, &form);
            else
                pack_integers(matrix, columns, input_zero, lane, &form);
        }
        filter += (FRL_CPU_FILTER_TAPS + lines * matrix->segment_length) * lanes;
    }
    return form;
}
