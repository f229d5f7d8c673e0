#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "input/batch.h"
#include "output/classes.h"
#include "output/detections.h"
#include "output/outputs.h"
#include "tensors.h"

enum {
    MOST_VALUES_SHOWN = 8,
};

typedef struct outcome {
    double run_ms;
    ranking ranked;
    detections found; /* with --draw */
} outcome;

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
            append_text(&text, " %.*g", frl_type_is_float(frl_tensor_type(output)) ? 6 : 10,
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

static void print_results(const session *opened, const outcome *result)
{
    const ranking *ranked = &result->ranked;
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
    detections_print(&result->found);
    if (opened->given->draw)
        print_line("drawn      in %s", opened->given->draw);
}

static void print_times(const session *opened, double run_ms)
{
    session_print_backends(opened);
    print_line("time       %s for a first run, after %s to load and prepare",
               time_phrase(run_ms).text, time_phrase(opened->load_ms + opened->prepare_ms).text);
}

static void write_ranking(frl_json *out, const ranking *ranked)
{
    frl_json_array(out, "top");
    for (size_t place = 0; place < ranked->count; place++) {
        frl_json_object(out, NULL);
        frl_json_integer(out, "index", (int64_t)ranked->best[place].index);
        frl_json_string(out, "label", ranked->best[place].label);
        frl_json_real(out, "score", ranked->best[place].score);
        frl_json_end(out);
    }
    frl_json_end(out);
}

static void write_json(const session *opened, const outcome *result, frl_json *out)
{
    const ranking *ranked = &result->ranked;
    session_begin_json(opened, out);
    frl_json_array(out, "outputs");
    for (size_t i = 0; i < frl_network_output_count(opened->network); i++) {
        const frl_tensor *output = frl_runner_output(opened->runner, i);
        tensor_begin_json(out, output, frl_tensor_rank(output), frl_tensor_dims(output));
        summary values = summarise(output);
        frl_json_real(out, "min", values.least);
        frl_json_real(out, "max", values.greatest);
        frl_json_real(out, "mean", values.mean);
        frl_json_integer(out, "nan_count", (int64_t)values.nans);
        char *path = result_path(opened, i);
        frl_json_string(out, "file", path);
        free(path);
        if (i == ranked->output && ranked->count > 0)
            write_ranking(out, ranked);
        frl_json_end(out);
    }
    frl_json_end(out);
    if (opened->given->draw)
        detections_write(out, &result->found);
    frl_json_real(out, "load_ms", opened->load_ms);
    frl_json_real(out, "prepare_ms", opened->prepare_ms);
    frl_json_real(out, "first_run_ms", result->run_ms);
    frl_json_end(out);
}

/* With `out`, the results are JSON. */
static frl_error *run_and_report(session *opened, const label_list *labels, frl_json *out,
                                 double *run_ms)
{
    outcome result = {0};
    TRY(session_start(opened));
    TRY(fallbacks_run(opened, &result.run_ms));
    TRY(write_results(opened));
    *run_ms = result.run_ms;
    frl_error *error = NULL;
    if (opened->given->draw) {
        error = detections_read(opened, labels, &result.found);
        error = error ? error : detections_draw(opened, &result.found);
    } else {
        result.ranked = rank_classes(opened, labels);
    }
    if (!error && out)
        write_json(opened, &result, out);
    else if (!error)
        print_results(opened, &result);
    free(result.ranked.best);
    detections_free(&result.found);
    return error;
}

static frl_error *run_item(session *opened, const label_list *labels, const batch *files,
                           size_t run, frl_json *out)
{
    const arguments *given = opened->given;
    batch_item each = batch_item_of(given, files, run);
    double run_ms = 0;
    opened->given = &each.flags;
    frl_error *error = run_and_report(opened, labels, given->json ? out : NULL, &run_ms);
    if (!error && !given->json && !files->has_folder)
        print_times(opened, run_ms);
    if (error && given->json && files->has_folder) {
        frl_json_object(out, NULL);
        frl_json_string(out, "file", each.name);
        frl_json_string(out, "error", frl_error_message(error));
        frl_json_end(out);
    }
    /* Among the other files' new results, an old one would pass for new. */
    if (error && files->has_folder && frl_error_code(error) != FRL_ERROR_OPTION)
        conclude(withdraw_results(&each.flags));
    opened->given = given;
    batch_item_free(&each);
    return error;
}

/* A file that fails does not stop the others, unless it is the flags that are wrong. */
static frl_error *run_folder(session *opened, const label_list *labels, const batch *files)
{
    const arguments *given = opened->given;
    if (!opened->runner)
        TRY(session_create(opened));
    if (given->draw)
        TRY(frl_error_wrap(make_folder(given->draw), "%s", given->draw));
    frl_json out = json_on_stdout();
    if (given->json) {
        frl_json_object(&out, NULL);
        frl_json_array(&out, "runs");
    }
    size_t failures = 0;
    frl_error *error = NULL;
    for (size_t run = 0; run < files->runs && !error; run++) {
        error = run_item(opened, labels, files, run, &out);
        if (frl_error_code(error) != FRL_ERROR_OPTION) {
            failures += conclude(error) != STATUS_DONE;
            error = NULL;
        }
    }
    while (out.depth > 0)
        frl_json_end(&out);
    if (error || !failures)
        return error;
    return bad_input("%zu of %zu runs failed", failures, files->runs);
}

static frl_error *run(session *opened)
{
    /* Only the network knows which of the model's inputs are left. */
    if (session_carries(opened))
        TRY(session_create(opened));
    label_list labels;
    batch files = {0};
    frl_json out = json_on_stdout();
    frl_error *error = labels_load(opened, &labels);
    if (!error)
        error = batch_list(opened->given, session_graph(opened), &files);
    if (!error)
        error = files.has_folder ? run_folder(opened, &labels, &files)
                                 : run_item(opened, &labels, &files, 0, &out);
    batch_free(&files);
    labels_free(&labels);
    return error;
}

exit_status command_run(const arguments *given)
{
    if (given->dump && given->output)
        return conclude(bad_usage("--dump writes the outputs too, so leave -o out"));
    if (given->threshold.is_given && !given->draw)
        return conclude(bad_usage("--threshold goes with --draw FILE.png"));
    if (given->draw && has_extension(given->draw, " .jpg .jpeg "))
        return conclude(bad_usage("--draw writes only PNG, so not '%s'", given->draw));
    return with_model(given, run);
}
