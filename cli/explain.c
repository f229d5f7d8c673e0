#include <stdlib.h>

#include "commands.h"
#include "session.h"

static void collect(void *stream, const char *text, size_t length)
{
    fwrite(text, 1, length, stream);
}

/* The report is gathered first, so that an error leaves no half of one on stdout. */
static frl_error *print_report(const session *opened)
{
    char *report = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&report, &length);
    frl_report_format format = opened->given->json ? FRL_REPORT_JSON : FRL_REPORT_TEXT;
    frl_error *error = stream ? frl_runner_explain(opened->runner, format, collect, stream) : NULL;
    if ((!stream || fclose(stream) != 0) && !error)
        error = frl_error_create(FRL_ERROR_MEMORY, "there is no memory for the report");
    if (!error && format == FRL_REPORT_JSON)
        fputs(report, stdout);
    else if (!error)
        print_lines(stdout, report);
    free(report);
    return error;
}

/* A later stage is planned only once the values that it depends on are known. */
static bool waits_for_values(const session *opened)
{
    for (size_t i = 0; i < frl_network_output_count(opened->network); i++) {
        if (frl_tensor_rank(frl_runner_output(opened->runner, i)) == FRL_OPEN)
            return true;
    }
    return frl_runner_counter(opened->runner, "stages") > 1;
}

static frl_error *explain(session *opened)
{
    TRY(session_bind(opened));
    bool inputs_matter = session_chose_sizes(opened) || opened->given->inputs.count > 0;
    if (inputs_matter)
        session_tell_inputs(opened, true);
    TRY(session_plan(opened, frl_runner_prepare));
    if (waits_for_values(opened)) {
        if (!inputs_matter)
            session_tell_inputs(opened, true);
        TRY(frl_runner_run(opened->runner));
    }
    return print_report(opened);
}

exit_status command_explain(const arguments *given)
{
    return with_model(given, explain);
}
