/* Checks the cpu backend's kernels against plain C, or times them.
 *
 * A case draws sizes and values, works out what it expects, calls its kernel through RUN and
 * compares. When timing, sizes are typical ones, and values are tame. */
#ifndef FRL_TESTS_KERNELS_HARNESS_H
#define FRL_TESTS_KERNELS_HARNESS_H

#include <math.h>

#include "backends/cpu/product/weights.h"

enum {
    MOST_BUFFERS = 24
};

typedef struct mapping {
    void *start;
    size_t bytes;
} mapping;

typedef struct trial {
    const frl_cpu_kernels *kernels;
    int variant;
    uint64_t random;
    bool is_timed;
    bool guards_start; /* or else the end */
    char failure[200];
    mapping buffers[MOST_BUFFERS];
    size_t buffer_count;
    uint64_t started, calls;
    double best_ns, work;
} trial;

typedef struct kernel_case {
    const char *name;
    void (*run)(trial *t);
    int variant;
} kernel_case;

/* Each list ends in a case without a name. */
extern const kernel_case integer_map_cases[], reducer_cases[], frame_cases[];
extern const kernel_case product_cases[], depthwise_cases[], attention_cases[], map_cases[],
    reduction_cases[], move_cases[], int16_cases[], block_cases[], dynamic_cases[],
    unpacked_cases[], mix_cases[], selection_cases[], sparse_cases[];

/* From `least` to `most`, inclusive. */
int64_t draw(trial *t, int64_t least, int64_t most);
size_t draw_size(trial *t, size_t least, size_t most, size_t typical);
bool draw_bool(trial *t);
float draw_float(trial *t, float least, float most);
frl_cpu_source draw_source(trial *t);
frl_cpu_range draw_range(trial *t);
/* Sets bounds that are infinite as often as not. */
void draw_bounds(trial *t, float *least, float *most);
/* From 2^-`most_shift` up to 2^-`least_shift`. */
frl_cpu_scale draw_scale(trial *t, int least_shift, int most_shift);

/* Memory that touches an inaccessible page, and lasts to the end of the trial. Outputs all start
 * alike, so that comparing two also shows a write between the rows. */
void *new_output(trial *t, size_t bytes);
uint8_t *new_bytes(trial *t, size_t count);
/* `wild` ones include infinities, NaNs, zeros and very large and small values. */
float *new_floats(trial *t, size_t count, bool wild);
/* 32-bit NEON takes subnormal floats for zeros, so there this makes them so. */
float *without_flushed(float *floats, size_t count);

/* The bytes or elements that rows span, with nothing after the last. */
static inline size_t span_of(size_t rows, size_t columns, size_t stride)
{
    return (rows - 1) * stride + columns;
}

int64_t scaled_by_integers(int64_t value, frl_cpu_scale by, frl_rounding rounding);
/* The stored value for an exact integer, by the formula of frl_rounding. */
uint8_t rescaled(int64_t value, frl_cpu_scale by, frl_rounding rounding, frl_cpu_range range);
uint8_t saturated(double whole, frl_cpu_range range);
float clamped(double value, float least, float most);

void expect_bytes(trial *t, const void *expected, const void *actual, size_t bytes);
/* Within `tolerance` of the expected value's size, or of `floor` if that is more. */
void expect_floats(trial *t, const float *expected, const float *actual, size_t count,
                   double tolerance, double floor);

bool keep_running(trial *t);

/* `amount` is what the time is divided by: multiply-adds, or else elements. */
#define RUN(t, amount, call)                             \
    for ((t)->work = (double)(amount); keep_running(t);) \
    call

#endif
