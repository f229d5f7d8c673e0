#include "output/report.h"

#include <stdlib.h>
#include <string.h>

#include "file.h"

static void collect(void *user, const char *text, size_t length)
{
    contents *report = user;
    report->bytes = reallocate(report->bytes, report->size + length + 1, 1);
    memcpy(report->bytes + report->size, text, length);
    report->size += length;
    report->bytes[report->size] = 0;
}

/* A report is gathered first, so that an error leaves no half of one. */
static frl_error *gather(reporter source, frl_report_format format, contents *report)
{
    *report = (contents){0};
    if (source.profile)
        return frl_profile_report(source.profile, format, collect, report);
    if (source.comparison)
        return frl_comparison_report(source.comparison, format, collect, report);
    return frl_runner_explain(source.runner, format, collect, report);
}

frl_error *report_print(reporter source, const arguments *given)
{
    contents report;
    frl_error *error = gather(source, given->json ? FRL_REPORT_JSON : FRL_REPORT_TEXT, &report);
    if (!error && given->json)
        fputs((const char *)report.bytes, stdout);
    else if (!error)
        print_lines(stdout, (const char *)report.bytes);
    free(report.bytes);
    return error;
}

frl_error *report_save(reporter source, frl_report_format format, const char *path)
{
    if (!path)
        return NULL;
    contents report;
    frl_error *error = gather(source, format, &report);
    if (!error)
        error = file_write(path, &report);
    free(report.bytes);
    return error;
}
