/* check_kernels [--bench] [--seed N] [--trials N] [part of a kernel's name] */
#include "harness.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "numerics/fixed_point.h"
#include "support/clock.h"
#include "support/hash.h"

enum {
    TIMED_BATCHES = 200,
    CALLS_IN_BATCH = 8,
    UNWRITTEN = 0x5a,
};

int64_t draw(trial *t, int64_t least, int64_t most)
{
    t->random = frl_hash_word(t->random, 1);
    return least + (int64_t)(t->random % (uint64_t)(most - least + 1));
}

size_t draw_size(trial *t, size_t least, size_t most, size_t typical)
{
    return t->is_timed ? typical : (size_t)draw(t, (int64_t)least, (int64_t)most);
}

bool draw_bool(trial *t)
{
    return draw_size(t, 0, 1, 0);
}

float draw_float(trial *t, float least, float most)
{
    return least + (most - least) * (float)draw(t, 0, 1 << 24) * 0x1p-24F;
}

frl_cpu_source draw_source(trial *t)
{
    const int32_t flip = draw_bool(t) ? 128 : 0;
    return (frl_cpu_source){flip, (int32_t)frl_clamp(draw(t, -50, 305), 0, UINT8_MAX)};
}

frl_cpu_range draw_range(trial *t)
{
    const frl_cpu_source stored = draw_source(t);
    frl_cpu_range range = {stored.zero - stored.flip, -stored.flip, UINT8_MAX - stored.flip,
                           stored.flip};
    if (draw_bool(t)) {
        range.least += (int32_t)draw(t, 0, 100);
        range.most -= (int32_t)draw(t, 0, 100);
    }
    return range;
}

void draw_bounds(trial *t, float *least, float *most)
{
    *least = draw_bool(t) ? draw_float(t, -2, 0) : -INFINITY;
    *most = draw_bool(t) ? draw_float(t, 0, 2) : INFINITY;
}

/* Half are powers of two, which make ties. */
frl_cpu_scale draw_scale(trial *t, int least_shift, int most_shift)
{
    const float fraction = draw_bool(t) ? 0.5F : draw_float(t, 0.5F, 0.999F);
    const float scale = ldexpf(fraction, -(int)draw(t, least_shift, most_shift - 1));
    const frl_multiplier by = frl_multiplier_of(scale);
    return (frl_cpu_scale){scale, by.multiplier, by.shift};
}

void *new_output(trial *t, size_t bytes)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t usable = frl_round_up(bytes, page);
    char *start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (t->buffer_count == MOST_BUFFERS || start == MAP_FAILED ||
        mprotect(start + page, usable, PROT_READ | PROT_WRITE)) {
        perror("check_kernels: no memory");
        exit(EXIT_FAILURE);
    }
    t->buffers[t->buffer_count++] = (mapping){start, usable + 2 * page};
    return memset(start + page + (t->guards_start ? 0 : usable - bytes), UNWRITTEN, bytes);
}

/* Some lists hold only the ends of both types' ranges. */
uint8_t *new_bytes(trial *t, size_t count)
{
    static const uint8_t ends[] = {0, 127, 128, 255};
    uint8_t *bytes = new_output(t, count);
    const size_t kind = draw_size(t, 0, 7, 7);
    const uint8_t one = ends[draw(t, 0, 3)];
    for (size_t i = 0; i < count; i++)
        bytes[i] = kind == 0 ? one : kind == 1 ? ends[draw(t, 0, 3)] : (uint8_t)draw(t, 0, 255);
    return bytes;
}

float *new_floats(trial *t, size_t count, bool wild)
{
    static const float odd[] = {0,     INFINITY, NAN,  FLT_MAX,       FLT_MIN, 1e-40F,
                                1e-6F, 0.5F,     1.5F, 2.5F,          1,       20,
                                88,    100,      1e9F, 0x1p23F - 0.5F};
    float *floats = new_output(t, count * sizeof *floats);
    const bool has_odd = wild && draw_bool(t);
    for (size_t i = 0; i < count; i++) {
        floats[i] = draw_float(t, -1, 1) * (wild ? 6.F : 1.F);
        if (has_odd && !draw(t, 0, 7))
            floats[i] = copysignf(odd[draw(t, 0, FRL_COUNT_OF(odd) - 1)], floats[i]);
    }
    return floats;
}

float *without_flushed(float *floats, size_t count)
{
#ifdef __arm__
    for (size_t i = 0; i < count; i++)
        floats[i] = fpclassify(floats[i]) == FP_SUBNORMAL ? copysignf(0, floats[i]) : floats[i];
#endif
    return floats;
}

uint8_t saturated(double whole, frl_cpu_range range)
{
    return (uint8_t)(int)fmin(fmax(whole + range.zero, range.least), range.most);
}

/* Double rounding is written as its two steps: ties upward, and then ties away from zero. */
int64_t scaled_by_integers(int64_t value, frl_cpu_scale by, frl_rounding rounding)
{
    const int64_t product = value * by.multiplier;
    if (rounding == FRL_ROUNDING_SINGLE || by.shift <= 31)
        return (product + (INT64_C(1) << (by.shift - 1))) >> by.shift;
    const int64_t high = (product + (1 << 30)) >> 31;
    const int64_t size = (llabs(high) + (INT64_C(1) << (by.shift - 32))) >> (by.shift - 31);
    return high < 0 ? -size : size;
}

uint8_t rescaled(int64_t value, frl_cpu_scale by, frl_rounding rounding, frl_cpu_range range)
{
    if (rounding == FRL_ROUNDING_FLOAT)
        return saturated(nearbyintf((float)value * by.scale), range);
    return saturated((double)scaled_by_integers(value, by, rounding), range);
}

float clamped(double value, float least, float most)
{
    return value < least ? least : value > most ? most : (float)value;
}

void expect_bytes(trial *t, const void *expected, const void *actual, size_t bytes)
{
    const uint8_t *want = expected;
    const uint8_t *got = actual;
    for (size_t i = 0; i < bytes && !t->failure[0]; i++)
        if (want[i] != got[i])
            (void)snprintf(t->failure, sizeof t->failure, "byte %zu of %zu is %d, not %d", i, bytes,
                           got[i], want[i]);
}

void expect_floats(trial *t, const float *expected, const float *actual, size_t count,
                   double tolerance, double floor)
{
    for (size_t i = 0; i < count && !t->failure[0]; i++) {
        const double want = expected[i];
        const double got = actual[i];
        const bool is_near =
            isfinite(want) && fabs(got - want) <= tolerance * fmax(fabs(want), floor);
        if (got != want && !is_near && !(isnan(want) && isnan(got)))
            (void)snprintf(t->failure, sizeof t->failure, "value %zu of %zu is %.9g, not %.9g", i,
                           count, got, want);
    }
}

bool keep_running(trial *t)
{
    if (t->is_timed && t->calls % CALLS_IN_BATCH == 0) {
        const uint64_t now = frl_now_ns();
        if (t->calls)
            t->best_ns = fmin(t->best_ns, (double)(now - t->started) / CALLS_IN_BATCH);
        t->started = now;
    }
    return t->calls++ < (t->is_timed ? TIMED_BATCHES * CALLS_IN_BATCH : 1);
}

typedef struct settings {
    bool is_timed;
    uint64_t seed, trials;
    const char *filter;
} settings;

static bool run_case(const settings *given, const frl_cpu_kernels *kernels, const char *level,
                     const kernel_case *chosen)
{
    for (uint64_t number = 0; number < (given->is_timed ? 1 : given->trials); number++) {
        trial t = {
            .kernels = kernels,
            .variant = chosen->variant,
            .random = frl_hash_bytes(given->seed + number, chosen->name, strlen(chosen->name)),
            .is_timed = given->is_timed,
            .guards_start = given->is_timed || (given->seed + number) % 4 == 0,
            .best_ns = INFINITY,
        };
        chosen->run(&t);
        for (size_t i = 0; i < t.buffer_count; i++)
            munmap(t.buffers[i].start, t.buffers[i].bytes);
        if (t.failure[0]) {
            printf("FAILED %s %s with --seed %llu: %s\n", level, chosen->name,
                   (unsigned long long)given->seed + number, t.failure);
            return false;
        }
        if (given->is_timed && t.calls)
            printf("%-9s %-28s %10.0f ns %9.2f G/s\n", level, chosen->name, t.best_ns,
                   t.work / t.best_ns);
    }
    return true;
}

static size_t run_level(const settings *given, size_t level)
{
    const kernel_case *const lists[] = {
        product_cases, depthwise_cases, attention_cases, map_cases,     reduction_cases,
        move_cases,    int16_cases,     block_cases,     dynamic_cases, unpacked_cases,
        mix_cases,     selection_cases, frame_cases,     sparse_cases};
    const char *name = frl_cpu_level_at(level)->name;
    frl_cpu_kernels kernels;
    frl_cpu_fill_kernels(&kernels, level);
    size_t failures = 0;
    size_t count = 0;
    for (size_t i = 0; i < FRL_COUNT_OF(lists); i++) {
        for (const kernel_case *next = lists[i]; next->name; next++) {
            if (!strstr(next->name, given->filter))
                continue;
            failures += !run_case(given, &kernels, name, next);
            count++;
        }
    }
    printf("%s: %zu of %zu cases passed\n", name, count - failures, count);
    return count ? failures : 1;
}

int main(int argc, char **argv)
{
    settings given = {.trials = 100, .filter = ""};
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--bench"))
            given.is_timed = true;
        else if (!strcmp(argv[i], "--seed") && i + 1 < argc)
            given.seed = strtoull(argv[++i], NULL, 10);
        else if (!strcmp(argv[i], "--trials") && i + 1 < argc)
            given.trials = strtoull(argv[++i], NULL, 10);
        else
            given.filter = argv[i];
    }
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    size_t failures = 0;
    for (size_t level = 0; frl_cpu_level_at(level); level++) {
        if (frl_cpu_level_at(level)->is_present())
            failures += run_level(&given, level);
        else
            printf("%s: skipped, as this processor lacks it\n", frl_cpu_level_at(level)->name);
    }
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
