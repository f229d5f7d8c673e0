#include <math.h>
#include <stdlib.h>

#include "commands.h"
#include "distance.h"
#include "input/truth.h"
#include "output/classes.h"
#include "progress.h"
#include "tensors.h"

enum {
    TOP = 5
};

/* How many runs have the right class first, and among the first five. */
typedef struct score {
    size_t first, near;
} score;

/* The second of each pair is the model of --against. */
typedef struct evaluation {
    session *sides[2];
    label_list labels;
    batch files;
    truth known;
    size_t output, classes; /* of the scores; no classes if there are none */
    size_t *right;
    score scores[2];
    size_t agreements;
    distance *errors;
} evaluation;

static size_t side_count(const evaluation *self)
{
    return self->sides[1] ? 2 : 1;
}

static size_t output_count(const session *opened)
{
    return frl_network_output_count(opened->network);
}

/* It needs the first run's outputs. */
static frl_error *find_classes(evaluation *self)
{
    const session *opened = self->sides[0];
    const arguments *given = opened->given;
    self->classes = find_scores(opened, self->labels.names.count, &self->output);
    if (self->classes &&
        self->classes < frl_tensor_count(frl_runner_output(opened->runner, self->output)))
        self->classes = 0;
    if (!self->classes && self->sides[1] && !given->truth)
        truth_free(&self->known);
    if (!self->known.count)
        return NULL;
    if (!self->classes)
        return bad_input("%s: no output is one score for each class%s", given->model,
                         output_count(opened) > 1 ? "; --labels tells which is meant" : "");
    const char **names =
        self->labels.names.count
            ? labels_for_classes(&self->labels, given->labels ? given->labels : given->model,
                                 self->classes)
            : NULL;
    self->right = allocate(self->known.count, sizeof *self->right);
    frl_error *error = truth_classes(&self->known, names, self->classes, self->right);
    free((void *)names);
    if (!error || !self->sides[1] || given->truth)
        return error;
    note("the folders are not taken as classes: %s", frl_error_message(error));
    frl_error_free(error);
    free(self->right);
    self->right = NULL;
    return NULL;
}

static void tell_of_made_up(const session *opened)
{
    for (const input *each = opened->inputs; each < opened->inputs + opened->input_count; each++) {
        if (!each->path)
            note("input '%s': %s", frl_tensor_name(each->tensor), each->description);
    }
}

/* Of equal scores the first wins, and a NaN comes last. */
static bool beats(const frl_tensor *scores, size_t one, size_t other)
{
    const double a = tensor_value(scores, one);
    const double b = tensor_value(scores, other);
    return a > b || (a == b && one < other) || (isnan(b) && one != other);
}

static frl_error *tally(evaluation *self, size_t run)
{
    size_t best[2] = {0};
    for (size_t side = 0; side < side_count(self) && self->classes; side++) {
        const frl_tensor *scores = frl_runner_output(self->sides[side]->runner, self->output);
        if (frl_tensor_count(scores) != self->classes)
            return bad_input("%s: output '%s' has %zu scores, not %zu",
                             self->sides[side]->given->model, frl_tensor_name(scores),
                             frl_tensor_count(scores), self->classes);
        size_t better = 0;
        for (size_t i = 0; i < self->classes; i++) {
            best[side] = beats(scores, i, best[side]) ? i : best[side];
            better += self->right && beats(scores, i, self->right[run]);
        }
        self->scores[side].first += better == 0;
        self->scores[side].near += better < TOP;
    }
    self->agreements += best[0] == best[1];
    for (size_t i = 0; self->sides[1] && i < output_count(self->sides[0]); i++)
        distance_add(&self->errors[i], frl_runner_output(self->sides[0]->runner, i),
                     frl_runner_output(self->sides[1]->runner, i));
    return NULL;
}

static void print_share(const char *heading, size_t count, size_t runs, const char *of)
{
    print_line("%-10s %.2f%% (%zu of %zu)%s%s", heading, 100.0 * (double)count / (double)runs,
               count, runs, of ? " for " : "", of ? of : "");
}

static void print_results(const evaluation *self)
{
    const size_t runs = self->files.runs;
    for (size_t side = 0; self->right && side < side_count(self); side++) {
        const char *of = self->sides[1] ? self->sides[side]->given->model : NULL;
        print_share("top-1", self->scores[side].first, runs, of);
        print_share("top-5", self->scores[side].near, runs, of);
    }
    if (self->sides[1] && self->classes)
        print_share("agreement", self->agreements, runs, "the best class");
    if (self->sides[1])
        distances_print(self->errors, output_count(self->sides[0]), self->sides[0]->runner);
}

static void write_side(frl_json *out, const evaluation *self, size_t side)
{
    frl_json_string(out, "model", self->sides[side]->given->model);
    if (!self->right)
        return;
    frl_json_real(out, "top1", (double)self->scores[side].first / (double)self->files.runs);
    frl_json_real(out, "top5", (double)self->scores[side].near / (double)self->files.runs);
}

static void write_results(const evaluation *self)
{
    frl_json out = json_on_stdout();
    frl_json_object(&out, NULL);
    frl_json_unsigned(&out, "inputs", self->files.runs);
    write_side(&out, self, 0);
    if (self->sides[1]) {
        frl_json_object(&out, "against");
        write_side(&out, self, 1);
        frl_json_end(&out);
        if (self->classes)
            frl_json_real(&out, "agreement", (double)self->agreements / (double)self->files.runs);
        distances_write(&out, self->errors, output_count(self->sides[0]), self->sides[0]->runner);
    }
    frl_json_end(&out);
}

static frl_error *prepare(evaluation *self)
{
    session *opened = self->sides[0];
    const arguments *given = opened->given;
    for (size_t side = 0; side < side_count(self); side++)
        TRY(session_create(self->sides[side]));
    if (self->sides[1] && output_count(opened) != output_count(self->sides[1]))
        return bad_input("%s has %zu outputs, but %s has %zu", given->model, output_count(opened),
                         given->against, output_count(self->sides[1]));
    self->errors = allocate(output_count(opened) + 1, sizeof *self->errors);
    TRY(labels_load(opened, &self->labels));
    TRY(batch_list_deeply(given, session_graph(opened), &self->files));
    if (!self->files.has_folder && (given->truth || !self->sides[1]))
        return bad_usage("evaluate needs a folder of inputs: -i FOLDER");
    TRY(self->files.has_folder ? truth_load(given, &self->files, &self->known) : NULL);
    if (!self->known.count && !self->sides[1])
        return bad_usage("the right classes are not known: put the files in a folder for each "
                         "class, list them with --truth FILE, or compare --against MODEL");
    return NULL;
}

static frl_error *evaluate(evaluation *self)
{
    TRY(prepare(self));
    for (size_t run = 0; run < self->files.runs; run++) {
        show_progress("evaluating", run, self->files.runs);
        for (size_t side = 0; side < side_count(self); side++) {
            TRY(session_bind_run(self->sides[side], &self->files, run));
            TRY(frl_runner_run(self->sides[side]->runner));
        }
        if (!run)
            tell_of_made_up(self->sides[0]);
        TRY(run ? NULL : find_classes(self));
        TRY(tally(self, run));
    }
    show_progress("evaluating", self->files.runs, self->files.runs);
    (self->sides[0]->given->json ? write_results : print_results)(self);
    return NULL;
}

static frl_error *with_other(session *opened)
{
    arguments flags = *opened->given;
    flags.model = flags.against;
    session other = {&flags};
    evaluation self = {{opened, flags.model ? &other : NULL}};
    frl_error *error = flags.model ? session_open(&other) : NULL;
    error = error ? error : evaluate(&self);
    free(self.errors);
    free(self.right);
    truth_free(&self.known);
    batch_free(&self.files);
    labels_free(&self.labels);
    session_close(&other);
    return error;
}

exit_status command_evaluate(const arguments *given)
{
    if (!given->inputs.count)
        return conclude(bad_usage("evaluate needs a folder of inputs: -i FOLDER"));
    return with_model(given, with_other);
}
