#include "commands.h"
#include "output/protect.h"
#include "session.h"

static frl_error *save(session *opened)
{
    TRY(refuse_frames(opened->given));
    TRY(check_target(opened->given->output));
    TRY(frl_model_save(opened->model, opened->given->output));
    session_tell_written(opened, "saved");
    return NULL;
}

exit_status command_save(const arguments *given)
{
    if (!given->output)
        return conclude(bad_usage("save needs a file to write: -o FILE.frl"));
    if (given->shapes.count)
        return conclude(bad_usage("save keeps the model's own shapes, so it takes no --shape"));
    return with_model(given, save);
}
