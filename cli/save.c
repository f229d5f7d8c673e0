#include "commands.h"
#include "session.h"

static frl_error *save(session *opened)
{
    const arguments *given = opened->given;
    TRY(frl_model_save(opened->model, given->output));
    if (!given->json) {
        print_line("saved      %s", given->output);
        return NULL;
    }
    json out = {0};
    json_object(&out, NULL);
    json_text(&out, "model", given->model);
    json_text(&out, "file", given->output);
    json_end(&out);
    return NULL;
}

exit_status command_save(const arguments *given)
{
    if (!given->output)
        return conclude(bad_usage("save needs a file to write: -o FILE.frl"));
    return with_model(given, save);
}
