#include "output/outputs.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "npy.h"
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

static frl_error *write_draft(const session *opened, size_t index, frl_draft *file)
{
    char *path = result_path(opened, index);
    frl_error *error = npy_write(file, path, frl_runner_output(opened->runner, index));
    free(path);
    return error;
}

/* Processes take turns, where the file system has locks, so that the files are all of one run. */
static frl_error *publish(const session *opened, frl_draft *files, size_t count)
{
    int lock = open(folder_of(opened->given), O_RDONLY | O_DIRECTORY);
    if (lock >= 0)
        flock(lock, LOCK_EX);
    frl_error *error = NULL;
    for (size_t i = 0; !error && i < count; i++)
        error = frl_draft_commit(&files[i]);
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
    size_t count = frl_network_output_count(opened->network);
    frl_draft *files = allocate(count, sizeof *files);
    frl_error *error = NULL;
    for (size_t i = 0; !error && i < count; i++)
        error = write_draft(opened, i, &files[i]);
    if (!error)
        error = publish(opened, files, count);
    for (size_t i = 0; i < count; i++)
        frl_draft_discard(&files[i]);
    free(files);
    return error;
}
