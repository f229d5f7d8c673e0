#include "commands.h"
#include "decoding.h"
#include "output/report.h"
#include "repeat.h"

static frl_error *report(const session *opened, frl_profile *times)
{
    const arguments *given = opened->given;
    reporter source = {.profile = times};
    TRY(report_save(source, FRL_REPORT_TRACE, given->trace));
    if (given->sort || given->top)
        frl_profile_show_slowest(times, given->top ? (size_t)given->top : SIZE_MAX);
    if (!given->json)
        session_print_backends(opened);
    return report_print(source, given);
}

typedef struct decoding_profile {
    session *opened;
    frl_profile *times;
} decoding_profile;

/* The decoding steps are profiled, or if there are none, the prompt. */
static frl_error *profile_pass(void *user)
{
    const decoding_profile *self = user;
    const arguments *given = self->opened->given;
    TRY(feed_prompt(self->opened));
    TRY(given->decode ? frl_runner_run(self->opened->runner) : frl_profile_run(self->times));
    for (size_t step = 0; step < given->decode; step++) {
        TRY(feed_tokens(self->opened, prompt_length(given) + step, 1));
        TRY(frl_profile_run(self->times));
    }
    return NULL;
}

static frl_error *profile_decoding(session *opened, frl_profile **times)
{
    TRY(frl_profile_create(opened->runner, times));
    TRY(repeat(opened->given, profile_pass, &(decoding_profile){opened, *times}));
    return frl_profile_measure_ceilings(*times);
}

static frl_error *profile(session *opened)
{
    const bool decodes = wants_decoding(opened->given);
    TRY(decodes ? session_bind(opened) : session_start(opened));
    frl_profile *times = NULL;
    frl_error *error = (decodes ? profile_decoding : take_profile)(opened, &times);
    if (!error)
        error = report(opened, times);
    frl_profile_free(times);
    return error;
}

exit_status command_profile(const arguments *given)
{
    return with_model(given, profile);
}
