#include "commands.h"
#include "output/protect.h"
#include "session.h"

static frl_error *export(session *opened)
{
    TRY(refuse_frames(opened->given));
    TRY(check_target(opened->given->output));
    TRY(frl_model_export_tosa(opened->model, opened->options, opened->given->output));
    session_tell_written(opened, "exported");
    return NULL;
}

exit_status command_export(const arguments *given)
{
    if (!given->output)
        return conclude(bad_usage("export needs a file to write: -o FILE.tosa"));
    return with_model(given, export);
}
