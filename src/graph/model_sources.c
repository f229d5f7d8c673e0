/* The files that a model was read from, which nothing made from that model may replace. */
#include <sys/stat.h>

#include "base/hash.h"
#include "ferrule/inspect.h"
#include "graph/model.h"

/* The size and time count too, since a new file may be given the inode of a deleted one. */
static bool identify(const char *path, uint64_t *identity)
{
    struct stat file;
    if (stat(path, &file) || !S_ISREG(file.st_mode))
        return false;
    const uint64_t facts[] = {file.st_dev, file.st_ino, (uint64_t)file.st_size,
                              (uint64_t)file.st_mtim.tv_sec, (uint64_t)file.st_mtim.tv_nsec};
    *identity = frl_hash_bytes(0, facts, sizeof facts);
    return true;
}

frl_error *frl_model_add_source(frl_model *model, const char *path)
{
    uint64_t *sources =
        frl_arena_grow(&model->builder.arena, model->sources, model->source_count, sizeof *sources);
    if (!sources)
        return frl_out_of_memory();
    model->sources = sources;
    model->source_count += identify(path, &sources[model->source_count]);
    return NULL;
}

bool frl_model_uses_file(const frl_model *model, const char *path)
{
    uint64_t identity = 0;
    if (!model || !path || !identify(path, &identity))
        return false;
    for (size_t i = 0; i < model->source_count; i++) {
        if (model->sources[i] == identity)
            return true;
    }
    return false;
}

frl_error *frl_model_check_target(const frl_model *model, const char *path)
{
    if (!frl_model_uses_file(model, path))
        return NULL;
    return frl_error_create(FRL_ERROR_ARGUMENT,
                            "%s: the model was read from this file; write to another", path);
}
