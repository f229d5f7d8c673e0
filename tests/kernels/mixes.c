/* Kernels that make each output from a list of inputs. */
#include "harness.h"

enum {
    PLACES = FRL_CPU_MIXES
};

typedef struct mixture {
    double value;
    int32_t place;
    bool has_terms;
} mixture;

static void add_term(mixture *mixed, int mix, float value, frl_cpu_term term)
{
    if (mix == FRL_CPU_MIX_SUM) {
        mixed->value += (double)value * term.weight;
    } else if (!mixed->has_terms || (!isnan(mixed->value) && !(value <= mixed->value))) {
        mixed->value = value;
        mixed->place = term.place;
    }
    mixed->has_terms = true;
}

/* Sums take ordinary values and NaNs, so that they do not overflow or cancel. */
static float *draw_inputs(trial *t, size_t count)
{
    float *x = without_flushed(new_floats(t, count, t->variant != FRL_CPU_MIX_SUM), count);
    if (!t->is_timed)
        x[draw_size(t, 0, count - 1, 0)] = NAN;
    return x;
}

static void check_row_mixing(trial *t)
{
    frl_cpu_row_mixing job = {.rows = draw_size(t, 1, 5, 32), .columns = draw_size(t, 1, 130, 96)};
    const size_t shift = draw_size(t, 0, 2, 0);
    const size_t inputs = job.columns + job.rows * shift + 20;
    const size_t bytes = t->variant == PLACES ? sizeof(int64_t) : sizeof(float);
    const size_t pitch = job.columns + draw_size(t, 0, 2, 0);
    const size_t outputs = span_of(job.rows, job.columns, pitch);
    const float *x = draw_inputs(t, inputs);
    uint32_t *starts = new_output(t, (job.rows + 1) * sizeof *starts);
    starts[0] = 0;
    for (size_t row = 0; row < job.rows; row++)
        starts[row + 1] = starts[row] + (uint32_t)draw_size(t, t->variant || !row, 6, 4);
    frl_cpu_term *terms = new_output(t, starts[job.rows] * sizeof *terms);
    for (size_t i = 0; i < starts[job.rows]; i++)
        terms[i] = (frl_cpu_term){draw_size(t, 0, 20 + shift, 0) * sizeof(float),
                                  draw_float(t, -1, 1), (int32_t)draw(t, 0, INT32_MAX)};
    job = (frl_cpu_row_mixing){(const char *)x, new_output(t, outputs * bytes), job.rows,
                               job.columns,     shift * sizeof(float),          pitch * bytes,
                               terms,           draw_bool(t) ? starts : NULL,   starts[1]};
    void *expected = new_output(t, outputs * bytes);
    for (size_t i = 0; i < job.rows * job.columns; i++) {
        const size_t row = i / job.columns;
        const uint32_t *own = starts + (job.starts ? row : 0);
        mixture mixed = {0};
        for (const frl_cpu_term *term = terms + own[0]; term < terms + own[1]; term++)
            add_term(&mixed, t->variant,
                     x[row * shift + term->offset / sizeof(float) + i % job.columns], *term);
        if (t->variant == PLACES)
            ((int64_t *)expected)[row * pitch + i % job.columns] = mixed.place;
        else
            ((float *)expected)[row * pitch + i % job.columns] = (float)mixed.value;
    }
    if (t->variant == PLACES) {
        RUN(t, outputs, t->kernels->mix.place_largest(&job));
        expect_bytes(t, expected, job.y, outputs * bytes);
    } else {
        RUN(t, outputs, t->kernels->mix.rows[t->variant](&job));
        expect_floats(t, expected, (float *)job.y, outputs, t->variant ? 0 : 1e-5, 1);
    }
}

static void draw_lanes(trial *t, frl_cpu_lane_mixing *job, size_t width)
{
    const size_t lanes = t->kernels->lanes;
    const size_t span = job->window ? job->window * lanes : width;
    const size_t entries = frl_divide_up(job->columns, lanes) * job->taps;
    int32_t *bases = new_output(t, entries * sizeof *bases);
    int32_t *indices = new_output(t, entries * lanes * sizeof *indices);
    float *weights = new_output(t, entries * lanes * sizeof *weights);
    bool *in_order = new_output(t, entries * sizeof *in_order);
    for (size_t i = 0; i < entries; i++)
        in_order[i] = draw_bool(t);
    for (size_t i = 0; i < entries * lanes; i++) {
        bases[i / lanes] = (int32_t)draw(t, 0, (int64_t)(width - span));
        indices[i] =
            in_order[i / lanes] ? (int32_t)(i % lanes) : (int32_t)draw(t, 0, (int64_t)span - 1);
        weights[i] = draw(t, 0, 3) ? draw_float(t, -1, 1) : 0;
    }
    job->bases = bases;
    job->indices = indices;
    job->weights = weights;
    job->in_order = in_order;
}

static void check_lane_mixing(trial *t)
{
    const size_t lanes = t->kernels->lanes;
    frl_cpu_lane_mixing job = {
        .rows = draw_size(t, 1, 9, 16),
        .columns = draw_size(t, 1, 50, 128),
        .taps = t->variant == FRL_CPU_MIX_COPY ? 1 : draw_size(t, 1, 5, 2),
        .window = draw_size(t, 0, 2, 1),
    };
    const size_t width = 2 * lanes + draw_size(t, 0, 20, 32);
    const size_t pitch = job.columns + draw_size(t, 0, 2, 0);
    const size_t outputs = span_of(job.rows, job.columns, pitch);
    const float *x = draw_inputs(t, job.rows * width);
    float *expected = new_output(t, outputs * sizeof(float));
    job.x = (const char *)x;
    job.y = new_output(t, outputs * sizeof(float));
    job.x_stride = width * sizeof(float);
    job.y_stride = pitch * sizeof(float);
    draw_lanes(t, &job, width);
    for (size_t i = 0; i < job.rows * job.columns; i++) {
        const size_t column = i % job.columns;
        mixture mixed = {0};
        for (size_t tap = 0; tap < job.taps; tap++) {
            const size_t entry = column / lanes * job.taps + tap;
            const size_t lane = entry * lanes + column % lanes;
            const float *row = x + i / job.columns * width;
            if (t->variant != FRL_CPU_MIX_SUM || job.weights[lane] != 0)
                add_term(&mixed, t->variant, row[job.bases[entry] + job.indices[lane]],
                         (frl_cpu_term){.weight = job.weights[lane]});
        }
        expected[i / job.columns * pitch + column] = (float)mixed.value;
    }
    RUN(t, outputs, t->kernels->mix.lanes[t->variant](&job));
    expect_floats(t, expected, (float *)job.y, outputs, t->variant ? 0 : 1e-5, 1);
}

const kernel_case mix_cases[] = {
    {"mix_rows_sum", check_row_mixing, FRL_CPU_MIX_SUM},
    {"mix_rows_max", check_row_mixing, FRL_CPU_MIX_MAX},
    {"place_largest", check_row_mixing, PLACES},
    {"mix_lanes_sum", check_lane_mixing, FRL_CPU_MIX_SUM},
    {"mix_lanes_max", check_lane_mixing, FRL_CPU_MIX_MAX},
    {"mix_lanes_copy", check_lane_mixing, FRL_CPU_MIX_COPY},
    {NULL},
};
