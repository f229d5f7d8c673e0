#include "inspect/trial.h"

frl_error *frl_trial_options(const frl_options *options, frl_options **copy)
{
    static const char *const dropped[] = {"signature",   "frame",     "carry",
                                          "all_outputs", "cache_dir", "memory_limit"};
    FRL_TRY(frl_options_copy(options, copy));
    frl_setting *settings = (*copy)->settings;
    size_t kept = 0;
    for (size_t i = 0; i < (*copy)->setting_count; i++) {
        bool stays = !frl_key_names_tensor(settings[i].key);
        for (size_t j = 0; j < FRL_COUNT_OF(dropped); j++)
            stays &= strcmp(settings[i].key, dropped[j]) != 0;
        if (stays)
            settings[kept++] = settings[i];
    }
    (*copy)->setting_count = kept;
    return NULL;
}

frl_error *frl_trial_runner(frl_graph *graph, const frl_options *options, frl_runner **runner)
{
    frl_model *model = NULL;
    frl_network *network = NULL;
    *runner = NULL;
    frl_error *error = frl_graph_finish(graph, &model);
    if (!error)
        error = frl_network_create(model, options, &network);
    if (!error)
        error = frl_runner_create(network, runner);
    frl_network_free(network);
    frl_model_free(model);
    return error;
}
