#include <math.h>
#include <stdlib.h>

#include "classes.h"
#include "commands.h"
#include "outputs.h"
#include "tensors.h"

enum {
    MOST_VALUES_SHOWN = 8,
};

/* Of the dequantised values that are not NaN. */
typedef struct summary {
    double least;
    double greatest;
    double mean;
    size_t nans;
} summary;

static summary summarise(const frl_tensor *tensor)
{
    summary result = {NAN, NAN};
    double total = 0;
    for (size_t i = 0; i < frl_tensor_count(tensor); i++) {
        double value = tensor_value(tensor, i);
        result.least = fmin(result.least, value);
        result.greatest = fmax(result.greatest, value);
        result.nans += isnan(value) != 0;
        total += isnan(value) ? 0 : value;
    }
    size_t numbers = frl_tensor_count(tensor) - result.nans;
    result.mean = numbers ? total / (double)numbers : NAN;
    return result;
}

static void print_values(const frl_tensor *output)
{
    size_t count = frl_tensor_count(output);
    char *text = format_text("%s", count ? "" : " no values");
    if (count <= MOST_VALUES_SHOWN) {
        for (size_t i = 0; i < count; i++)
            append_text(&text, " %.*g", is_float(frl_tensor_type(output)) ? 6 : 10,
                        tensor_value(output, i));
    } else {
        summary values = summarise(output);
        append_text(&text, " min %g, max %g, mean %g", values.least, values.greatest, values.mean);
        if (values.nans > 0)
            append_text(&text, ", %zu NaN", values.nans);
    }
    print_line("          %s", text);
    free(text);
}

static void print_results(const session *opened, const ranking *ranked, double run_ms)
{
    size_t count = frl_network_output_count(opened->network);
    size_t shown = opened->given->dump ? frl_graph_output_count(session_graph(opened)) : count;
    for (size_t i = 0; i < shown; i++) {
        tensor_print("output", frl_runner_output(opened->runner, i));
        print_values(frl_runner_output(opened->runner, i));
        char *path = result_path(opened, i);
        if (path)
            print_line("           written to %s", path);
        free(path);
        for (size_t place = 0; i == ranked->output && place < ranked->count; place++) {
            const scored_class *entry = &ranked->best[place];
            if (entry->label)
                print_line("%9zu. %-9.4g %s (class %zu)", place + 1, entry->score, entry->label,
                           entry->index);
            else
                print_line("%9zu. %-9.4g class %zu", place + 1, entry->score, entry->index);
        }
    }
    if (opened->given->dump)
        print_line("inner      %zu tensors written to %s", count - shown, opened->given->dump);
    session_print_backends(opened);
    print_line("time       %s for a first run, after %s to load and prepare",
               time_phrase(run_ms).text, time_phrase(opened->load_ms + opened->prepare_ms).text);
}

static void write_ranking(json *out, const ranking *ranked)
{
    json_array(out, "top");
    for (size_t place = 0; place < ranked->count; place++) {
        json_object(out, NULL);
        json_integer(out, "index", (int64_t)ranked->best[place].index);
        json_text(out, "label", ranked->best[place].label);
        json_number(out, "score", ranked->best[place].score);
        json_end(out);
    }
    json_end(out);
}

static void write_json(const session *opened, const ranking *ranked, double run_ms)
{
    json out = {0};
    session_begin_json(opened, &out);
    json_array(&out, "outputs");
    for (size_t i = 0; i < frl_network_output_count(opened->network); i++) {
        const frl_tensor *output = frl_runner_output(opened->runner, i);
        tensor_begin_json(&out, output, frl_tensor_rank(output), frl_tensor_dims(output));
        summary values = summarise(output);
        json_number(&out, "min", values.least);
        json_number(&out, "max", values.greatest);
        json_number(&out, "mean", values.mean);
        json_integer(&out, "nan_count", (int64_t)values.nans);
        char *path = result_path(opened, i);
        json_text(&out, "file", path);
        free(path);
        if (i == ranked->output && ranked->count > 0)
            write_ranking(&out, ranked);
        json_end(&out);
    }
    json_end(&out);
    json_number(&out, "load_ms", opened->load_ms);
    json_number(&out, "prepare_ms", opened->prepare_ms);
    json_number(&out, "first_run_ms", run_ms);
    json_end(&out);
}

static frl_error *run_and_report(session *opened, const text_lines *labels)
{
    double run_ms = 0;
    TRY(session_start(opened));
    TRY(session_run(opened, &run_ms));
    TRY(write_results(opened));
    ranking ranked = rank_classes(opened, labels);
    if (opened->given->json)
        write_json(opened, &ranked, run_ms);
    else
        print_results(opened, &ranked, run_ms);
    free(ranked.best);
    return NULL;
}

static frl_error *run(session *opened)
{
    text_lines labels;
    frl_error *error = labels_load(opened, &labels);
    if (!error)
        error = run_and_report(opened, &labels);
    text_free(&labels);
    return error;
}

exit_status command_run(const arguments *given)
{
    if (given->dump && given->output)
        return conclude(bad_usage("--dump writes the outputs too, so leave -o out"));
    return with_model(given, run);
}
