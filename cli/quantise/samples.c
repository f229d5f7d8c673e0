#include "quantise/samples.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "progress.h"
#include "quantise/copy.h"
#include "quantise/emit.h"
#include "repeat.h"
#include "support/hash.h"

enum {
    LEAST_INPUTS = 4,
    ADVISED_INPUTS = 20,
    HELD_BACK_SHARE = 5,
    TIMED_TURNS = 5,
    TURN_MS = 30,
};

static frl_error *check_input(const input *given)
{
    const array *values = &given->values;
    if (!given->path && values->count)
        return bad_usage("input '%s' is not given, and made-up values would mislead: add -i "
                         "%s=FOLDER, or a file for every run",
                         frl_tensor_name(given->tensor), frl_tensor_name(given->tensor));
    for (size_t i = 0; frl_type_is_float(values->type) && i < values->count; i++) {
        if (isnan(frl_load_float(values->data, values->type, i)))
            return bad_input("%s: it holds a NaN", given->path);
    }
    return NULL;
}

static frl_error *load(const samples *self, size_t run)
{
    TRY(session_bind_run(self->opened, &self->files, run));
    for (size_t i = 0; i < self->opened->input_count; i++)
        TRY(check_input(&self->opened->inputs[i]));
    return NULL;
}

frl_error *samples_list(session *opened, bool calibrates, samples *self)
{
    *self = (samples){opened};
    TRY(batch_list_deeply(opened->given, session_graph(opened), &self->files));
    TRY(load(self, 0));
    const size_t runs = self->files.runs;
    self->held_back = calibrates ? (runs + HELD_BACK_SHARE - 1) / HELD_BACK_SHARE : runs;
    if (calibrates && runs < LEAST_INPUTS)
        return bad_input("%zu input%s too few to calibrate on: give a folder of at least %d, and "
                         "better %d or more, that are like those the model will see",
                         runs, runs == 1 ? " is" : "s are", LEAST_INPUTS, ADVISED_INPUTS);
    if (calibrates && runs < ADVISED_INPUTS)
        note("%zu inputs are few, so others may go outside the ranges that they show", runs);
    return NULL;
}

/* They are spread evenly, since the files may be in order of class. */
static size_t held_back_run(const samples *self, size_t index)
{
    return (index + 1) * self->files.runs / self->held_back - 1;
}

/* Gives the loaded inputs to a runner of `model`, quantised where its ports are. */
static frl_error *feed(const samples *self, const frl_model *model, frl_runner *runner)
{
    frl_runner_reset(runner);
    for (size_t i = 0; i < self->opened->input_count; i++) {
        const frl_tensor *port = frl_graph_input(frl_model_graph(model, 0), i);
        array values = self->opened->inputs[i].values;
        char *unused = NULL;
        values.data =
            memcpy(allocate(array_bytes(&values) + 1, 1), values.data, array_bytes(&values));
        frl_error *error =
            values.type == frl_tensor_type(port) ? NULL : array_quantise(&values, port, &unused);
        if (!error)
            error =
                frl_runner_set_input(runner, i, values.type, values.rank, values.dims, values.data);
        free(values.data);
        free(unused);
        TRY(error);
    }
    return NULL;
}

/* A built model has one signature, under a name of its own. */
static frl_error *open_runner(const samples *self, frl_model *model, frl_runner **runner)
{
    frl_options *options = self->opened->options;
    if (option_given(self->opened->given, "signature"))
        TRY(frl_options_set(options, "signature", frl_model_signature_name(model, 0)));
    return runner_for(model, options, runner);
}

/* ---- Calibrating ----------------------------------------------------------------------------- */

typedef struct variety {
    uint64_t first_hash;
    bool differs, has_texture;
} variety;

static void look_at_inputs(const session *opened, size_t done, variety *seen)
{
    uint64_t hash = 0;
    for (const input *each = opened->inputs; each < opened->inputs + opened->input_count; each++) {
        const array *values = &each->values;
        const size_t bytes = array_bytes(values);
        const size_t size = frl_type_size(values->type);
        hash = frl_hash_bytes(hash, values->data, bytes);
        seen->has_texture |=
            values->count == 1 ||
            (bytes && memcmp(values->data, (char *)values->data + size, bytes - size) != 0);
    }
    seen->first_hash = done ? seen->first_hash : hash;
    seen->differs |= hash != seen->first_hash;
}

static frl_error *observe(const samples *self, const char *phase, const frl_model *probe,
                          frl_runner *runner, flow *graph)
{
    const size_t all = self->files.runs - self->held_back;
    variety seen = {0};
    for (size_t run = 0, skipped = 0; run < self->files.runs; run++) {
        if (run == held_back_run(self, skipped)) {
            skipped++;
            continue;
        }
        show_progress(phase, run - skipped, all);
        TRY(load(self, run));
        look_at_inputs(self->opened, run - skipped, &seen);
        TRY(feed(self, probe, runner));
        TRY(frl_runner_run(runner));
        for (size_t i = 0, output = 0; i < graph->value_count; i++) {
            if (graph->values[i].is_measured)
                statistics_add(&graph->values[i].seen, frl_runner_output(runner, output++));
        }
    }
    show_progress(phase, all, all);
    if (!seen.differs || !seen.has_texture)
        return bad_input("the inputs are constant (%s), so they show no range: give some that are "
                         "like those the model will see",
                         seen.differs ? "each holds one value throughout" : "all are the same");
    return NULL;
}

frl_error *calibrate(const samples *self, const char *phase, flow *graph)
{
    frl_model *probe = NULL;
    frl_runner *runner = NULL;
    for (size_t i = 0; i < graph->value_count; i++)
        statistics_clear(&graph->values[i].seen);
    frl_error *error = emit_probe(graph, &probe);
    error = error ? error : open_runner(self, probe, &runner);
    error = error ? error : observe(self, phase, probe, runner, graph);
    frl_runner_free(runner);
    frl_model_free(probe);
    return error;
}

/* ---- Judging --------------------------------------------------------------------------------- */

static frl_error *compare(const samples *self, const frl_model *model, frl_runner *runner,
                          size_t most, distance *each)
{
    const size_t count = self->held_back < most ? self->held_back : most;
    for (size_t i = 0; i < count; i++) {
        TRY(load(self, held_back_run(self, i * self->held_back / count)));
        TRY(feed(self, model, runner));
        TRY(frl_runner_run(self->opened->runner));
        TRY(frl_runner_run(runner));
        for (size_t j = 0; j < frl_network_output_count(self->opened->network); j++)
            distance_add(&each[j], frl_runner_output(runner, j),
                         frl_runner_output(self->opened->runner, j));
    }
    return NULL;
}

frl_error *measure_error(const samples *self, frl_model *model, size_t most, distance *each,
                         double *worst)
{
    const size_t outputs = frl_network_output_count(self->opened->network);
    distance *found = allocate(outputs + 1, sizeof *found);
    frl_runner *runner = NULL;
    frl_error *error = open_runner(self, model, &runner);
    error = error ? error : compare(self, model, runner, most, found);
    *worst = 0;
    for (size_t i = 0; i < outputs; i++)
        *worst = fmax(*worst, distance_value(&found[i]));
    if (each)
        memcpy(each, found, outputs * sizeof *found);
    free(found);
    frl_runner_free(runner);
    return error;
}

static frl_error *time_turn(frl_runner *runner, double *milliseconds)
{
    TRY(frl_runner_run(runner));
    const double start = now_ms();
    double runs = 0;
    do {
        TRY(frl_runner_run(runner));
        *milliseconds = (now_ms() - start) / ++runs;
    } while (*milliseconds * runs < TURN_MS);
    return NULL;
}

frl_error *measure_times(const samples *self, frl_model *model, double *milliseconds)
{
    frl_runner *runners[] = {self->opened->runner, NULL};
    double times[2][TIMED_TURNS] = {{0}};
    frl_error *error = open_runner(self, model, &runners[1]);
    error = error ? error : load(self, held_back_run(self, 0));
    error = error ? error : feed(self, model, runners[1]);
    for (size_t turn = 0; !error && turn < (size_t)2 * TIMED_TURNS; turn++)
        error = time_turn(runners[turn % 2], &times[turn % 2][turn / 2]);
    for (size_t side = 0; side < 2; side++) {
        sort_times(times[side], TIMED_TURNS);
        milliseconds[side] = percentile(times[side], TIMED_TURNS, 0.5);
    }
    frl_runner_free(runners[1]);
    return error;
}
