#include "session.h"

#include <stdlib.h>
#include <string.h>

#include "decoding.h"
#include "ferrule/inspect.h"
#include "input/batch.h"
#include "output/protect.h"
#include "tensors.h"

static void show_message(void *user, frl_severity severity, const char *message)
{
    if (severity >= FRL_LOG_INFO)
        note("%s%s", severity >= FRL_LOG_WARNING ? "warning: " : "", message);
}

frl_error *option_from_pair(frl_options *options, const char *pair)
{
    const char *equals = strchr(pair, '=');
    if (!equals)
        return bad_usage("an option is KEY=VALUE, not '%s'", pair);
    char *key = format_text("%.*s", (int)(equals - pair), pair);
    frl_error *error = frl_options_set(options, key, equals + 1);
    free(key);
    return error;
}

static frl_error *set_pair(frl_options *options, const char *pair, char **plugins)
{
    if (strncmp(pair, "plugins=", strlen("plugins=")) != 0)
        return option_from_pair(options, pair);
    append_text(plugins, ":%s", pair + strlen("plugins="));
    return NULL;
}

static frl_error *ask_for_tensors(const arguments *given, frl_options *options)
{
    for (size_t i = 0; i < given->tensors.count; i++) {
        char *key = format_text("output.%s", given->tensors.items[i]);
        frl_error *error = frl_options_set(options, key, "1");
        free(key);
        TRY(error);
    }
    return given->dump ? frl_options_set(options, "all_outputs", "1") : NULL;
}

static bool pairs_ports(const arguments *given)
{
    for (size_t i = 0; i < given->options.count; i++) {
        if (strncmp(given->options.items[i], "carry.", strlen("carry.")) == 0)
            return true;
    }
    return false;
}

frl_error *options_from_flags(const arguments *given, frl_options **options)
{
    TRY(frl_options_create(options));
    frl_options_set_logger(*options, show_message, NULL);
    frl_error *error = frl_options_set(*options, "keep_model", "0");
    if (!error)
        error = ask_for_tensors(given, *options);
    if (!error && wants_decoding(given) && !pairs_ports(given))
        error = frl_options_set(*options, "carry", "auto");
    char *plugins = NULL;
    for (size_t i = 0; !error && i < given->options.count; i++)
        error = set_pair(*options, given->options.items[i], &plugins);
    for (size_t i = 0; i < given->plugins.count; i++) {
        append_text(&plugins, ":%s", given->plugins.items[i]);
        protect_file(given->plugins.items[i]);
    }
    if (!error && plugins)
        error = frl_options_set(*options, "plugins", plugins + 1);
    free(plugins);
    if (!error && given->backends)
        error = frl_options_set(*options, "backends", given->backends);
    if (!error && given->threads)
        error = frl_options_set(*options, "threads", given->threads);
    return error;
}

size_t session_signature(const session *opened)
{
    const char *name = option_given(opened->given, "signature");
    for (size_t i = 0; name && i < frl_model_signature_count(opened->model); i++) {
        if (strcmp(frl_model_signature_name(opened->model, i), name) == 0)
            return i;
    }
    return 0;
}

const frl_graph *session_graph(const session *opened)
{
    return opened->network ? frl_network_graph(opened->network)
                           : frl_model_graph(opened->model, session_signature(opened));
}

bool session_carries(const session *opened)
{
    for (size_t i = 0; i < opened->given->options.count; i++) {
        const char *pair = opened->given->options.items[i];
        if (!strcmp(pair, "carry=auto") || !strncmp(pair, "carry.", strlen("carry.")))
            return true;
    }
    return false;
}

/* The name may be left out if the model has one input. */
static frl_error *set_shape(session *opened, const char *word)
{
    const frl_graph *graph = session_graph(opened);
    const char *equals = strrchr(word, '=');
    if (!equals && frl_graph_input_count(graph) != 1)
        return bad_usage("%s: the model has %zu inputs, so --shape takes NAME=%s",
                         opened->given->model, frl_graph_input_count(graph), word);
    char *key = equals ? format_text("shape.%.*s", (int)(equals - word), word)
                       : format_text("shape.%s", frl_tensor_name(frl_graph_input(graph, 0)));
    frl_error *error = frl_options_set(opened->options, key, equals ? equals + 1 : word);
    free(key);
    return error;
}

frl_error *session_open(session *opened)
{
    TRY(options_from_flags(opened->given, &opened->options));
    double start = now_ms();
    TRY(frl_model_open(opened->given->model, opened->options, &opened->model));
    opened->load_ms = now_ms() - start;
    protect_model(opened->model);
    for (size_t i = 0; i < opened->given->shapes.count; i++)
        TRY(set_shape(opened, opened->given->shapes.items[i]));
    return NULL;
}

static void free_inputs(session *opened)
{
    for (size_t i = 0; i < opened->input_count; i++) {
        free(opened->inputs[i].values.data);
        free(opened->inputs[i].image.samples);
        free(opened->inputs[i].description);
    }
    free(opened->inputs);
}

void session_close(session *opened)
{
    fallbacks_tell(&opened->on_ref);
    frl_runner_free(opened->runner);
    free_inputs(opened);
    frl_network_free(opened->network);
    protect_model(NULL);
    frl_model_free(opened->model);
    frl_options_free(opened->options);
}

exit_status with_model(const arguments *given, frl_error *(*work)(session *opened))
{
    session opened = {.given = given};
    frl_error *error = session_open(&opened);
    if (!error)
        error = work(&opened);
    session_close(&opened);
    return !error && opened.found_difference ? STATUS_DIFFERENT : conclude(error);
}

frl_error *session_create(session *opened)
{
    double start = now_ms();
    TRY(frl_network_create(opened->model, opened->options, &opened->network));
    TRY(frl_runner_create(opened->network, &opened->runner));
    opened->prepare_ms = now_ms() - start;
    return NULL;
}

frl_error *session_bind(session *opened)
{
    if (!opened->runner)
        TRY(session_create(opened));
    if (!session_carries(opened))
        frl_runner_reset(opened->runner);
    return session_load_inputs(opened);
}

frl_error *session_bind_run(session *opened, const batch *files, size_t run)
{
    const arguments *given = opened->given;
    batch_item each = batch_item_of(given, files, run);
    opened->given = &each.flags;
    frl_error *error = session_bind(opened);
    opened->given = given;
    batch_item_free(&each);
    return error;
}

frl_error *session_load_inputs(session *opened)
{
    free_inputs(opened);
    opened->input_count = frl_network_input_count(opened->network);
    opened->inputs = allocate(opened->input_count, sizeof *opened->inputs);
    TRY(inputs_load(opened->given, opened->model, session_graph(opened), opened->network,
                    opened->inputs));
    for (size_t i = 0; i < opened->input_count; i++) {
        const input *source = &opened->inputs[i];
        const array *values = &source->values;
        frl_error *error = frl_runner_bind_input(opened->runner, i, values->type, values->rank,
                                                 values->dims, values->data);
        TRY(source->path ? frl_error_wrap(error, "%s", source->path) : error);
    }
    return NULL;
}

bool session_chose_sizes(const session *opened)
{
    for (size_t i = 0; i < opened->input_count; i++) {
        if (!opened->inputs[i].is_array && frl_tensor_count(opened->inputs[i].tensor) == 0)
            return true;
    }
    return false;
}

frl_error *session_plan(session *opened, frl_error *(*plan)(frl_runner *runner))
{
    double start = now_ms();
    frl_error *error = plan(opened->runner);
    opened->prepare_ms += now_ms() - start;
    if (frl_error_code(error) != FRL_ERROR_INPUT || !session_chose_sizes(opened))
        return error;
    return with_advice(error, "choose other sizes with --shape");
}

frl_error *session_start(session *opened)
{
    TRY(session_bind(opened));
    session_tell_inputs(opened, opened->given->json);
    return session_plan(opened, frl_runner_acquire);
}

frl_error *session_run(session *opened, double *milliseconds)
{
    double start = now_ms();
    frl_error *error = frl_runner_run(opened->runner);
    *milliseconds = now_ms() - start;
    return error;
}

void session_start_over(const session *opened)
{
    if (frl_runner_cache_length(opened->runner))
        frl_runner_reset(opened->runner);
}

frl_error *session_run_again(session *opened, double *milliseconds)
{
    session_start_over(opened);
    return session_run(opened, milliseconds);
}

void session_tell_inputs(const session *opened, bool as_notes)
{
    for (size_t i = 0; i < opened->input_count; i++) {
        const input *source = &opened->inputs[i];
        const char *name = frl_tensor_name(source->tensor);
        phrase shape = shape_phrase(source->values.type, source->values.rank, source->values.dims);
        if (as_notes) {
            note("input '%s' %s: %s", name, shape.text, source->description);
        } else {
            print_line("input      '%s' %s%s", name, shape.text, scale_phrase(source->tensor).text);
            print_line("           %s", source->description);
        }
    }
}

void session_print_backends(const session *opened)
{
    char *text = format_text("backends  ");
    for (size_t i = 0; i < frl_network_backend_count(opened->network); i++) {
        const char *device = frl_network_backend_device(opened->network, i);
        append_text(&text, "%s %s", i ? ", then" : "",
                    frl_network_backend_name(opened->network, i));
        if (*device)
            append_text(&text, " (%s)", device);
    }
    print_line("%s", text);
    free(text);
}

void session_begin_json(const session *opened, frl_json *out)
{
    frl_json_object(out, NULL);
    frl_json_string(out, "model", opened->given->model);
    frl_json_array(out, "backends");
    for (size_t i = 0; i < frl_network_backend_count(opened->network); i++) {
        frl_json_object(out, NULL);
        frl_json_string(out, "name", frl_network_backend_name(opened->network, i));
        frl_json_string(out, "device", frl_network_backend_device(opened->network, i));
        frl_json_end(out);
    }
    frl_json_end(out);
    frl_json_array(out, "inputs");
    for (size_t i = 0; i < opened->input_count; i++) {
        const input *source = &opened->inputs[i];
        tensor_begin_json(out, source->tensor, source->values.rank, source->values.dims);
        frl_json_string(out, "file", source->path);
        frl_json_flag(out, "random", !source->path && !source->is_array);
        frl_json_string(out, "description", source->description);
        frl_json_end(out);
    }
    frl_json_end(out);
}

void session_tell_written(const session *opened, const char *verb)
{
    const arguments *given = opened->given;
    if (!given->json) {
        print_line("%-10s %s", verb, given->output);
        return;
    }
    frl_json out = json_on_stdout();
    frl_json_object(&out, NULL);
    frl_json_string(&out, "model", given->model);
    frl_json_string(&out, "file", given->output);
    frl_json_end(&out);
}

/* getrusage would count the memory of the process that this one replaced. */
uint64_t peak_resident_bytes(void)
{
    static const char field[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "r");
    uint64_t kibibytes = 0;
    char line[256];
    while (status && fgets(line, sizeof line, status)) {
        if (strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtoull(line + strlen(field), NULL, 10);
    }
    if (status)
        fclose(status);
    return kibibytes * 1024;
}

void session_print_memory(const session *opened, uint64_t peak_bytes)
{
    print_line("memory     %s of arena, %s of prepared weights, %s resident at the peak",
               size_phrase(frl_runner_counter(opened->runner, "arena_bytes")).text,
               size_phrase(frl_runner_counter(opened->runner, "weight_bytes")).text,
               size_phrase(peak_bytes).text);
}

void session_write_memory(const session *opened, uint64_t peak_bytes, frl_json *out)
{
    frl_json_integer(out, "peak_resident_bytes", (int64_t)peak_bytes);
    frl_json_object(out, "counters");
    for (size_t i = 0; i < frl_runner_counter_count(opened->runner); i++) {
        const char *name = frl_runner_counter_name(opened->runner, i);
        frl_json_integer(out, name, (int64_t)frl_runner_counter(opened->runner, name));
    }
    frl_json_end(out);
}
