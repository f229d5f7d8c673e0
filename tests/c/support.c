#include "support.h"

#include <stdio.h>
#include <string.h>

void check_ok(frl_error *error, const char *file, int line)
{
    if (!error)
        return;
    print_error("unexpected error: %s\n", frl_error_message(error));
    frl_error_free(error);
    _fail(file, line);
}

void check_error(frl_error *error, frl_code code, const char *words, const char *file, int line)
{
    bool expected = frl_error_code(error) == code && strstr(frl_error_message(error), words);
    if (!expected)
        print_error("expected code %d with \"%s\", but got code %d: %s\n", code, words,
                    frl_error_code(error), frl_error_message(error));
    frl_error_free(error);
    if (!expected)
        _fail(file, line);
}

frl_options *options_from(const char *settings)
{
    frl_options *options = NULL;
    assert_ok(frl_options_create(&options));
    char copy[1024];
    char *rest = NULL;
    snprintf(copy, sizeof copy, "%s", settings);
    for (char *key = strtok_r(copy, " ", &rest); key; key = strtok_r(NULL, " ", &rest)) {
        char *equals = key + strcspn(key, "=");
        assert_int_equal(*equals, '=');
        *equals = '\0';
        assert_ok(frl_options_set(options, key, equals + 1));
    }
    return options;
}

frl_error *try_runner(frl_graph *graph, const frl_options *options, frl_runner **runner)
{
    frl_model *model = NULL;
    frl_network *network = NULL;
    *runner = NULL;
    frl_error *error = frl_graph_finish(graph, &model);
    error = error ? error : frl_network_create(model, options, &network);
    error = error ? error : frl_runner_create(network, runner);
    frl_model_free(model);
    frl_network_free(network);
    return error;
}

frl_runner *runner_for(frl_graph *graph, const char *settings)
{
    frl_options *options = options_from(settings);
    frl_runner *runner = NULL;
    assert_ok(try_runner(graph, options, &runner));
    frl_options_free(options);
    return runner;
}

static char report[1 << 16];

static void keep_report(void *user, const char *text, size_t length)
{
    assert_true(length < sizeof report);
    snprintf(report, sizeof report, "%.*s", (int)length, text);
}

const char *explanation(frl_runner *runner, frl_report_format format)
{
    assert_ok(frl_runner_explain(runner, format, keep_report, NULL));
    return report;
}

size_t occurrences(const char *text, const char *words)
{
    size_t count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}
