#include <stdlib.h>

#include "commands.h"
#include "decoding.h"
#include "repeat.h"
#include "streams.h"

typedef struct timings {
    double first_ms;
    stream_times warm;
} timings;

static const struct {
    const char *name;
    double fraction;
} percentiles[] = {{"min", 0}, {"median", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1}};

static double mean_ms(const stream_times *times)
{
    double total_ms = 0;
    for (size_t i = 0; i < times->count; i++)
        total_ms += times->runs_ms[i];
    return total_ms / (double)times->count;
}

static double runs_a_second(const stream_times *times)
{
    return 1000 * (double)times->count / times->wall_ms;
}

static void print_timings(const session *opened, const timings *times)
{
    const arguments *given = opened->given;
    const stream_times *warm = &times->warm;
    session_print_backends(opened);
    print_line("load       %s", time_phrase(opened->load_ms).text);
    print_line("prepare    %s", time_phrase(opened->prepare_ms).text);
    print_line("first run  %s", time_phrase(times->first_ms).text);
    if (given->streams > 1)
        print_line("streams    %zu", (size_t)given->streams);
    print_line("warm runs  %zu, mean %s, %.1f a second", warm->count,
               time_phrase(mean_ms(warm)).text, runs_a_second(warm));
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        print_line(
            "  %-8s %s", percentiles[i].name,
            time_phrase(percentile(warm->runs_ms, warm->count, percentiles[i].fraction)).text);
    if (given->fps > 0)
        print_line("frames     %zu at %g a second: %zu late, %zu dropped",
                   warm->count + warm->dropped, given->fps, warm->late, warm->dropped);
    print_line("processor  %s a run, %.0f%% of one core",
               time_phrase(warm->processor_ms / (double)warm->count).text,
               100 * warm->processor_ms / warm->wall_ms);
    session_print_memory(opened, warm->peak_bytes);
}

static void write_timings(const session *opened, const timings *times)
{
    const arguments *given = opened->given;
    const stream_times *warm = &times->warm;
    frl_json out = json_on_stdout();
    session_begin_json(opened, &out);
    frl_json_real(&out, "load_ms", opened->load_ms);
    frl_json_real(&out, "prepare_ms", opened->prepare_ms);
    frl_json_real(&out, "first_run_ms", times->first_ms);
    frl_json_integer(&out, "runs", (int64_t)warm->count);
    frl_json_object(&out, "run_ms");
    frl_json_real(&out, "mean", mean_ms(warm));
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        frl_json_real(&out, percentiles[i].name,
                      percentile(warm->runs_ms, warm->count, percentiles[i].fraction));
    frl_json_end(&out);
    frl_json_integer(&out, "streams", given->streams ? (int64_t)given->streams : 1);
    frl_json_real(&out, "runs_per_second", runs_a_second(warm));
    frl_json_real(&out, "processor_ms_per_run", warm->processor_ms / (double)warm->count);
    if (given->fps > 0) {
        frl_json_real(&out, "fps", given->fps);
        frl_json_integer(&out, "late_frames", (int64_t)warm->late);
        frl_json_integer(&out, "dropped_frames", (int64_t)warm->dropped);
    }
    session_write_memory(opened, warm->peak_bytes, &out);
    frl_json_end(&out);
}

static frl_error *bench(session *opened)
{
    timings times = {0};
    TRY(session_start(opened));
    TRY(warm_up(opened, &times.first_ms));
    frl_error *error = time_streams(opened, &times.warm);
    double unused = 0;
    if (!error && has_fallbacks(opened))
        error = fallbacks_run(opened, &unused);
    if (!error && opened->given->json)
        write_timings(opened, &times);
    else if (!error)
        print_timings(opened, &times);
    free(times.warm.runs_ms);
    return error;
}

static frl_error *bench_tokens(session *opened)
{
    if (opened->given->fps > 0 || opened->given->streams)
        return bad_usage("--fps and --streams do not go with --prompt or --decode");
    return bench_decoding(opened);
}

exit_status command_bench(const arguments *given)
{
    return with_model(given, wants_decoding(given) ? bench_tokens : bench);
}
