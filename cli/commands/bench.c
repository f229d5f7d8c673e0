#include <stdlib.h>

#include "commands.h"
#include "decoding.h"
#include "repeat.h"

typedef struct timings {
    session *opened;
    double first_ms;
    double *runs_ms; /* sorted, once they are all in */
    size_t count;
    size_t capacity;
    double total_ms;
    uint64_t peak_bytes;
} timings;

static const struct {
    const char *name;
    double fraction;
} percentiles[] = {{"min", 0}, {"median", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1}};

static frl_error *time_run(void *user)
{
    timings *times = user;
    if (times->count == times->capacity) {
        times->capacity = 2 * times->capacity + 1024;
        times->runs_ms = reallocate(times->runs_ms, times->capacity, sizeof *times->runs_ms);
    }
    TRY(session_run(times->opened, &times->runs_ms[times->count]));
    times->total_ms += times->runs_ms[times->count++];
    return NULL;
}

static frl_error *measure(session *opened, timings *times)
{
    TRY(warm_up(opened, &times->first_ms));
    times->peak_bytes = peak_resident_bytes();
    TRY(repeat(opened->given, time_run, times));
    sort_times(times->runs_ms, times->count);
    double unused = 0;
    return has_fallbacks(opened) ? fallbacks_run(opened, &unused) : NULL;
}

static void print_timings(const session *opened, const timings *times)
{
    session_print_backends(opened);
    print_line("load       %s", time_phrase(opened->load_ms).text);
    print_line("prepare    %s", time_phrase(opened->prepare_ms).text);
    print_line("first run  %s", time_phrase(times->first_ms).text);
    print_line("warm runs  %zu, mean %s, %.1f a second", times->count,
               time_phrase(times->total_ms / (double)times->count).text,
               1000 * (double)times->count / times->total_ms);
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        print_line(
            "  %-8s %s", percentiles[i].name,
            time_phrase(percentile(times->runs_ms, times->count, percentiles[i].fraction)).text);
    session_print_memory(opened, times->peak_bytes);
}

static void write_timings(const session *opened, const timings *times)
{
    frl_json out = json_on_stdout();
    session_begin_json(opened, &out);
    frl_json_real(&out, "load_ms", opened->load_ms);
    frl_json_real(&out, "prepare_ms", opened->prepare_ms);
    frl_json_real(&out, "first_run_ms", times->first_ms);
    frl_json_integer(&out, "runs", (int64_t)times->count);
    frl_json_object(&out, "run_ms");
    frl_json_real(&out, "mean", times->total_ms / (double)times->count);
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        frl_json_real(&out, percentiles[i].name,
                      percentile(times->runs_ms, times->count, percentiles[i].fraction));
    frl_json_end(&out);
    session_write_memory(opened, times->peak_bytes, &out);
    frl_json_end(&out);
}

static frl_error *bench(session *opened)
{
    TRY(session_start(opened));
    timings times = {opened};
    frl_error *error = measure(opened, &times);
    if (!error && opened->given->json)
        write_timings(opened, &times);
    else if (!error)
        print_timings(opened, &times);
    free(times.runs_ms);
    return error;
}

exit_status command_bench(const arguments *given)
{
    return with_model(given, wants_decoding(given) ? bench_decoding : bench);
}
