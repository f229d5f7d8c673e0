#include "output/protect.h"

#include <ferrule/inspect.h>
#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>

typedef struct identity {
    dev_t device;
    ino_t inode;
} identity;

static void *protected_files; /* a search tree of identities */
static const frl_model *protected_model;

static int by_identity(const void *left, const void *right)
{
    const identity *a = left;
    const identity *b = right;
    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

static bool identify(const char *path, identity *file)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    *file = (identity){status.st_dev, status.st_ino};
    return true;
}

void protect_file(const char *path)
{
    identity file;
    if (!identify(path, &file) || tfind(&file, &protected_files, by_identity))
        return;
    identity *kept = allocate(1, sizeof *kept);
    *kept = file;
    or_exit(tsearch(kept, &protected_files, by_identity));
}

void protect_model(const frl_model *model)
{
    protected_model = model;
}

bool is_protected(const char *path)
{
    identity file;
    return frl_model_uses_file(protected_model, path) ||
           (identify(path, &file) && tfind(&file, &protected_files, by_identity));
}

frl_error *check_target(const char *path)
{
    if (!path || !is_protected(path))
        return NULL;
    return bad_input("%s: this command reads that file, so it will not write over it", path);
}
