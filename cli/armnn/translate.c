/* ferrule execute-network: turns Arm NN's flags into those of the other commands, and calls them.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "armnn/job.h"
#include "commands.h"

static const char *own(job *work, char *text)
{
    text_list_add(&work->owned, text);
    return text;
}

/* The parts of a flag's value, less the spaces around them. Free the list's items. */
static text_list split(job *work, armnn_flag flag, const char *separator)
{
    text_list parts = {0};
    char *rest = work->flags.values[flag];
    for (char *part = NULL; (part = strsep(&rest, separator));) {
        part += strspn(part, " ");
        for (char *end = part + strlen(part); end > part && end[-1] == ' ';)
            *--end = '\0';
        if (*part)
            text_list_add(&parts, part);
    }
    return parts;
}

static frl_error *translate_numbers(job *work)
{
    char *const *values = work->flags.values;
    char *end = NULL;
    const char *text = values[ARMNN_ITERATIONS];
    work->iterations = text ? strtoull(text, &end, 10) : 1;
    if (text && (!isdigit((unsigned char)*text) || *end || !work->iterations))
        return bad_usage("--iterations takes a number from 1 up, not '%s'", text);
    text = values[ARMNN_THRESHOLD];
    work->threshold_ms = text ? strtod(text, &end) : 0;
    if (text && (*end || !(work->threshold_ms >= 0)))
        return bad_usage("--threshold-time takes milliseconds, not '%s'", text);
    if (values[ARMNN_SUBGRAPH] && strcmp(values[ARMNN_SUBGRAPH], "0") != 0)
        return bad_usage("--subgraph-number has no meaning here: `ferrule run -O signature=NAME` "
                         "chooses an entry point");
    return NULL;
}

static frl_error *translate_tuning(job *work)
{
    static const char *const options[] = {"opencl.tuning=none", "opencl.tuning=quick",
                                          "opencl.tuning=full", "opencl.tuning=full"};
    const char *level = work->flags.values[ARMNN_TUNING_LEVEL];
    const char *backends = work->given.backends;
    if (level && (level[0] < '0' || level[0] > '3' || level[1]))
        return bad_usage("--tuning-level takes 0 to 3, not '%s'", level);
    if (level && backends && (strstr(backends, "GpuAcc") || strstr(backends, "opencl")))
        text_list_add(&work->given.options, options[level[0] - '0']);
    return NULL;
}

static frl_error *translate_options(job *work)
{
    char *const *values = work->flags.values;
    arguments *given = &work->given;
    given->model = values[ARMNN_MODEL];
    given->backends = values[ARMNN_COMPUTE];
    given->threads = values[ARMNN_THREADS];
    given->against = values[ARMNN_COMPARE];
    given->quantise = values[ARMNN_QUANTISE] != NULL;
    if (values[ARMNN_PLUGINS])
        text_list_add(&given->plugins, values[ARMNN_PLUGINS]);
    if (values[ARMNN_FAST_MATH])
        text_list_add(&given->options, "fast_math=1");
    if (values[ARMNN_FP16])
        text_list_add(&given->options, "precision=fp16");
    const char *cache = values[ARMNN_CACHE] ? values[ARMNN_CACHE] : values[ARMNN_TUNING_FILE];
    if (cache)
        text_list_add(&given->options, own(work, format_text("cache_dir=%s.ferrule", cache)));
    work->output_names = split(work, ARMNN_OUTPUT_NAMES, ",");
    work->output_files = split(work, ARMNN_OUTPUT_FILES, ",");
    if (!given->model)
        return bad_usage("execute-network needs a model: -m FILE");
    TRY(translate_numbers(work));
    return translate_tuning(work);
}

/* Arm NN knows a TFLite model's tensors by their own names, and Ferrule by their signature's. The
 * converter makes the tensor of input "x" "serving_default_x:0". */
static bool is_called(const frl_graph *graph, bool is_input, size_t index, const char *name)
{
    if (!is_input)
        return !strcmp(frl_tensor_name(frl_graph_result(graph, index)), name);
    char *ending = format_text("_%s:0", frl_tensor_name(frl_graph_input(graph, index)));
    bool matches =
        strlen(name) > strlen(ending) && !strcmp(name + strlen(name) - strlen(ending), ending);
    free(ending);
    return matches;
}

frl_error *find_port(const frl_graph *graph, bool is_input, const char *name, size_t *index)
{
    size_t count = is_input ? frl_graph_input_count(graph) : frl_graph_output_count(graph);
    const frl_tensor *(*port)(const frl_graph *, size_t) =
        is_input ? frl_graph_input : frl_graph_output;
    for (*index = 0; *index < count; ++*index) {
        if (!strcmp(frl_tensor_name(port(graph, *index)), name))
            return NULL;
    }
    for (*index = 0; *index < count; ++*index) {
        if (is_called(graph, is_input, *index, name))
            return NULL;
    }
    char *known = format_text("%s", count ? "" : " none");
    for (size_t i = 0; i < count; i++)
        append_text(&known, "%s '%s'", i ? "," : "", frl_tensor_name(port(graph, i)));
    frl_error *error =
        bad_usage("the model has no %s '%s'; it has%s", is_input ? "input" : "output", name, known);
    free(known);
    return error;
}

/* Pairs the parts of a flag's value with the inputs' names, in turn. */
static frl_error *name_parts(job *work, text_list names, armnn_flag flag, text_list *pairs)
{
    bool are_shapes = flag == ARMNN_INPUT_SHAPES;
    text_list parts = split(work, flag, are_shapes ? ":" : ",");
    bool fit =
        !parts.count ||
        (names.count && (are_shapes ? parts.count == names.count : !(parts.count % names.count)));
    for (size_t i = 0; fit && i < parts.count; i++)
        text_list_add(
            pairs, own(work, format_text("%s=%s", names.items[i % names.count], parts.items[i])));
    free((void *)parts.items);
    if (fit)
        return NULL;
    return bad_usage("%s lists %zu, and the model has %zu input%s", are_shapes ? "-s" : "-d",
                     parts.count, names.count, names.count == 1 ? "" : "s");
}

static frl_error *translate_inputs(session *opened)
{
    job *work = (job *)opened->given;
    const frl_graph *graph = session_graph(opened);
    text_list names = split(work, ARMNN_INPUT_NAMES, ",");
    bool are_named = names.count > 0;
    frl_error *error = NULL;
    for (size_t i = 0; !error && i < (are_named ? names.count : frl_graph_input_count(graph));
         i++) {
        size_t index = i;
        if (are_named)
            error = find_port(graph, true, names.items[i], &index);
        else
            text_list_add(&names, NULL);
        if (!error)
            names.items[i] = frl_tensor_name(frl_graph_input(graph, index));
    }
    if (!error)
        error = name_parts(work, names, ARMNN_INPUT_SHAPES, &work->given.shapes);
    if (!error)
        error = name_parts(work, names, ARMNN_INPUT_FILES, &work->feeds);
    for (size_t i = 0; !error && work->feeds.count && i < names.count; i++)
        text_list_add(&work->given.inputs, work->feeds.items[i]);
    free((void *)names.items);
    return error;
}

static exit_status draw(job *work)
{
    const char *model = work->given.model;
    const char *dot = strrchr(model, '.');
    size_t stem = dot && !strchr(dot, '/') && strcmp(dot, ".dot") != 0 ? (size_t)(dot - model)
                                                                       : strlen(model);
    arguments given = work->given;
    given.dot = own(work, format_text("%.*s.dot", (int)stem, model));
    return command_explain(&given);
}

static exit_status perform(job *work)
{
    char *const *values = work->flags.values;
    exit_status status = conclude(translate_options(work));
    if (status == STATUS_DONE)
        status = with_model(&work->given, translate_inputs);
    if (status == STATUS_DONE) {
        job run = *work;
        run.given.dump =
            values[ARMNN_PRINT_INNER] || values[ARMNN_SAVE_INNER] ? "intermediate-layers" : NULL;
        status = with_model(&run.given, run_job);
    }
    if (status == STATUS_DONE && values[ARMNN_DRAW])
        status = draw(work);
    if (status == STATUS_DONE && values[ARMNN_PROFILE])
        status = command_profile(&work->given);
    if (status == STATUS_DONE && values[ARMNN_COMPARE])
        status = command_compare(&work->given);
    return status;
}

exit_status command_execute_network(int argc, char **argv, bool *wants_help)
{
    job work = {0};
    exit_status status = conclude(armnn_flags_parse(argc, argv, &work.flags));
    *wants_help = argc == 1 || work.flags.values[ARMNN_HELP];
    if (status == STATUS_DONE && !*wants_help)
        status = perform(&work);

    for (size_t i = 0; i < work.owned.count; i++)
        free((void *)work.owned.items[i]);
    const text_list lists[] = {work.owned, work.feeds, work.output_names, work.output_files};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        free((void *)lists[i].items);
    arguments_free(&work.given);
    armnn_flags_free(&work.flags);
    return status;
}
