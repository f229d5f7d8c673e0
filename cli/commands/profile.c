#include "commands.h"
#include "output/report.h"
#include "repeat.h"

static frl_error *report(const session *opened, frl_profile *times)
{
    const arguments *given = opened->given;
    reporter source = {.profile = times};
    TRY(report_save(source, FRL_REPORT_TRACE, given->trace));
    if (!given->json)
        session_print_backends(opened);
    return report_print(source, given);
}

static frl_error *profile(session *opened)
{
    TRY(session_start(opened));
    frl_profile *times = NULL;
    frl_error *error = take_profile(opened, &times);
    if (!error)
        error = report(opened, times);
    frl_profile_free(times);
    return error;
}

exit_status command_profile(const arguments *given)
{
    return with_model(given, profile);
}
