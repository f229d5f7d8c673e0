/* The files that a model was read from, which nothing made from that model may replace. */
#include <sys/stat.h>

#include "ferrule/inspect.h"
#include "graph/model.h"

/* The size and time count too, since a new file may be given the inode of a deleted one. */
static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

bool frl_model_uses_file(const frl_model *model, const char *path)
{
    struct stat file;
    if (!model || !path || stat(path, &file) || !S_ISREG(file.st_mode))
        return false;
    for (size_t i = 0; i < model->file_count; i++) {
        if (is_same_file(&model->files[i]->opened, &file))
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
