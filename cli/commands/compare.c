#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "npy.h"
#include "output/outputs.h"
#include "output/protect.h"
#include "output/report.h"

static frl_error *expect_file(frl_comparison *comparison, const char *name, const char *path)
{
    contents file;
    array values = {0};
    frl_error *error = file_read(path, &file);
    if (!error)
        error = starts_with(&file, NPY_MAGIC) ? npy_read(&file, &values)
                                              : bad_input("this is not a .npy file");
    if (!error)
        error = frl_comparison_expect(comparison, name, values.type, values.rank, values.dims,
                                      values.data);
    free(values.data);
    free(file.bytes);
    return frl_error_wrap(error, "%s", path);
}

/* Takes the path, and counts the file if it is there. */
static frl_error *expect_if_present(frl_comparison *comparison, const char *name, char *path,
                                    size_t *found)
{
    bool present = *name && access(path, F_OK) == 0;
    frl_error *error = present ? expect_file(comparison, name, path) : NULL;
    *found += present;
    free(path);
    return error;
}

static frl_error *expect_folder(const session *opened, frl_comparison *comparison,
                                const char *folder)
{
    const frl_graph *graph = session_graph(opened);
    size_t found = 0;
    for (const frl_layer *layer = frl_graph_first_layer(graph); layer;
         layer = frl_layer_next(layer)) {
        for (size_t i = 0; i < frl_layer_output_count(layer); i++) {
            const char *name = frl_tensor_name(frl_layer_output(layer, i));
            TRY(expect_if_present(comparison, name, tensor_path(folder, name), &found));
        }
    }
    for (size_t i = 0; i < frl_graph_output_count(graph); i++)
        TRY(expect_if_present(comparison, frl_tensor_name(frl_graph_output(graph, i)),
                              output_path(folder, i), &found));
    return found ? NULL
                 : bad_input("%s: the folder has no output_0.npy, nor a file for any inner tensor",
                             folder);
}

/* Files without a name go to the outputs in order. */
static frl_error *expect(const session *opened, frl_comparison *comparison, const char *word,
                         size_t *unnamed)
{
    if (is_folder(word))
        return expect_folder(opened, comparison, word);
    const char *equals = access(word, F_OK) != 0 ? strchr(word, '=') : NULL;
    const frl_tensor *output = equals ? NULL : frl_network_output(opened->network, (*unnamed)++);
    if (!equals && !output)
        return bad_usage("%s: the model has no output left for it", word);
    if (output)
        return expect_file(comparison, frl_tensor_name(output), word);
    char *name = format_text("%.*s", (int)(equals - word), word);
    frl_error *error = expect_file(comparison, name, equals + 1);
    free(name);
    return error;
}

/* The other side has all that the flags give the first, and then its own. */
static frl_error *other_options(const arguments *given, frl_options **options)
{
    TRY(options_from_flags(given, options));
    if (given->against)
        TRY(frl_options_set(*options, "backends", given->against));
    if (given->unoptimised)
        TRY(frl_options_set(*options, "optimise", "0"));
    for (size_t i = 0; i < given->against_options.count; i++)
        TRY(option_from_pair(*options, given->against_options.items[i]));
    return NULL;
}

static frl_error *run_and_report(session *opened, frl_comparison *comparison,
                                 const frl_options *against)
{
    const arguments *given = opened->given;
    size_t unnamed = 0;
    if (given->tolerance.is_given)
        frl_comparison_set_tolerance(comparison, given->tolerance.value);
    for (size_t i = 0; i < given->expected.count; i++)
        TRY(expect(opened, comparison, given->expected.items[i], &unnamed));
    TRY(check_target(given->case_file));
    TRY(frl_comparison_run(comparison, against));

    bool saves = given->case_file && frl_comparison_first(comparison);
    if (saves)
        TRY(frl_comparison_save_case(comparison, given->case_file));
    if (!given->json)
        session_print_backends(opened);
    TRY(report_print((reporter){.comparison = comparison}, given));
    if (saves && !given->json)
        print_line("case       saved with its inputs as %s", given->case_file);
    if (given->case_file && !saves)
        note("no layer differs, so %s is not written", given->case_file);
    opened->found_difference = frl_comparison_differs(comparison);
    return NULL;
}

static frl_error *compare(session *opened)
{
    frl_options *against = NULL;
    frl_comparison *comparison = NULL;
    frl_error *error =
        opened->given->expected.count ? NULL : other_options(opened->given, &against);
    if (!error)
        error = session_start(opened);
    if (!error)
        error = frl_comparison_create(opened->runner, &comparison);
    if (!error)
        error = run_and_report(opened, comparison, against);
    frl_comparison_free(comparison);
    frl_options_free(against);
    return error;
}

exit_status command_compare(const arguments *given)
{
    bool has_other_side = given->against || given->unoptimised || given->against_options.count;
    if (has_other_side == (given->expected.count > 0))
        return conclude(bad_usage("compare needs either --against BACKENDS or --expected FILE"));
    if (given->against && strpbrk(given->against, "/."))
        return conclude(bad_usage("--against takes backends; for files, use --expected"));
    return with_model(given, compare);
}
