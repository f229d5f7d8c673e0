#include "output/outputs.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "npy.h"
#include "output/protect.h"
#include "output/stale.h"
#include "random.h"

enum {
    LONGEST_STEM = 200
};

char *output_path(const char *folder, size_t index)
{
    return format_text("%s/output_%zu.npy", folder, index);
}

char *tensor_path(const char *folder, const char *name)
{
    char stem[LONGEST_STEM + sizeof "%00"] = "";
    size_t length = 0;
    uint64_t hash = 0;
    bool is_reserved = strchr(".-", *name) || strncmp(name, "output_", strlen("output_")) == 0;
    for (const unsigned char *next = (const unsigned char *)name; *next; next++) {
        bool plain = (isalnum(*next) || strchr("._-", *next)) && !(is_reserved && length == 0);
        if (length < LONGEST_STEM)
            length += (size_t)sprintf(stem + length, plain ? "%c" : "%%%02X", *next);
        hash ^= *next;
        hash = random_bits(&hash);
    }
    return length < LONGEST_STEM ? format_text("%s/%s.npy", folder, stem)
                                 : format_text("%s/%s~%016" PRIx64 ".npy", folder, stem, hash);
}

static const char *folder_of(const arguments *given)
{
    return given->dump ? given->dump : given->output;
}

char *result_path(const session *opened, size_t index)
{
    const char *folder = folder_of(opened->given);
    if (!folder)
        return NULL;
    if (index < frl_graph_output_count(session_graph(opened)))
        return output_path(folder, index);
    return tensor_path(folder, frl_tensor_name(frl_network_output(opened->network, index)));
}

static void free_paths(text_list paths)
{
    for (size_t i = 0; i < paths.count; i++)
        free((void *)paths.items[i]);
    free((void *)paths.items);
}

static frl_error *write_drafts(const session *opened, text_list paths, frl_draft *files)
{
    for (size_t i = 0; i < paths.count; i++)
        TRY(check_target(paths.items[i]));
    for (size_t i = 0; i < paths.count; i++) {
        TRY(npy_write(&files[i], paths.items[i], frl_runner_output(opened->runner, i)));
        if (*files[i].temporary)
            mark_result(files[i].temporary, paths.items[i]);
    }
    return NULL;
}

static frl_error *remove_result(const char *path)
{
    if (unlink(path) == 0 || errno == ENOENT)
        return NULL;
    return frl_error_create(FRL_ERROR_IO, "%s: cannot remove this earlier result: %s", path,
                            strerror(errno));
}

static frl_error *replace_results(const char *folder, text_list paths, frl_draft *files)
{
    text_list stale = {0};
    frl_error *error = find_stale_results(folder, paths, &stale);
    for (size_t i = 0; !error && i < paths.count; i++)
        error = frl_draft_commit(&files[i]);
    for (size_t i = 0; !error && i < stale.count; i++)
        error = remove_result(stale.items[i]);
    free_paths(stale);
    return error;
}

/* Processes take turns, where the file system has locks, so that the files are all of one run. */
static frl_error *publish(const char *folder, text_list paths, frl_draft *files)
{
    int lock = open(folder, O_RDONLY | O_DIRECTORY);
    if (lock >= 0)
        flock(lock, LOCK_EX);
    frl_error *error = replace_results(folder, paths, files);
    if (lock >= 0)
        close(lock);
    return error;
}

frl_error *write_results(const session *opened)
{
    const char *folder = folder_of(opened->given);
    if (!folder)
        return NULL;
    TRY(frl_error_wrap(make_folder(folder), "%s", folder));
    text_list paths = {0};
    for (size_t i = 0; i < frl_network_output_count(opened->network); i++)
        text_list_add(&paths, result_path(opened, i));
    frl_draft *files = allocate(paths.count, sizeof *files);
    frl_error *error = write_drafts(opened, paths, files);
    if (!error)
        error = publish(folder, paths, files);
    for (size_t i = 0; i < paths.count; i++)
        frl_draft_discard(&files[i]);
    free(files);
    free_paths(paths);
    return error;
}

frl_error *withdraw_results(const arguments *given)
{
    const char *folder = folder_of(given);
    if (given->draw && is_our_result(given->draw))
        TRY(remove_result(given->draw));
    if (!folder)
        return NULL;
    TRY(publish(folder, (text_list){0}, NULL));
    rmdir(folder); /* unless files of the user's are in it */
    return NULL;
}
