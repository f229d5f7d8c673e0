#include "commands.h"
#include "output/report.h"
#include "repeat.h"

/* A later stage is planned only once the values that it depends on are known. */
static bool waits_for_values(const session *opened)
{
    for (size_t i = 0; i < frl_network_output_count(opened->network); i++) {
        if (frl_tensor_rank(frl_runner_output(opened->runner, i)) == FRL_OPEN)
            return true;
    }
    return frl_runner_counter(opened->runner, "stages") > 1;
}

/* The plan is worth seeing even if these inputs cannot be run. */
static frl_error *save_page(session *opened)
{
    frl_profile *times = NULL;
    frl_error *untimed = take_profile(opened, &times);
    if (untimed)
        note("the page has no times: %s", frl_error_message(untimed));
    frl_error *error = report_save((reporter){opened->runner, untimed ? NULL : times},
                                   FRL_REPORT_HTML, opened->given->html);
    frl_error_free(untimed);
    frl_profile_free(times);
    return error;
}

static frl_error *report(session *opened)
{
    const arguments *given = opened->given;
    reporter plan = {opened->runner};
    TRY(report_save(plan, FRL_REPORT_DOT, given->dot));
    if (given->html)
        TRY(save_page(opened));
    return given->json || !(given->html || given->dot) ? report_print(plan, given) : NULL;
}

static frl_error *explain(session *opened)
{
    TRY(session_bind(opened));
    bool inputs_matter =
        session_chose_sizes(opened) || opened->given->inputs.count > 0 || opened->given->html;
    if (inputs_matter)
        session_tell_inputs(opened, true);
    TRY(session_plan(opened, frl_runner_prepare));
    if (waits_for_values(opened)) {
        if (!inputs_matter)
            session_tell_inputs(opened, true);
        TRY(frl_runner_run(opened->runner));
    }
    return report(opened);
}

exit_status command_explain(const arguments *given)
{
    return with_model(given, explain);
}
