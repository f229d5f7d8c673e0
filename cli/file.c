#include "file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "output/protect.h"
#include "support/write_file.h"

static frl_error *cannot(const char *verb)
{
    return frl_error_create(FRL_ERROR_IO, "cannot %s: %s", verb, strerror(errno));
}

frl_error *file_read(const char *path, contents *file)
{
    *file = (contents){0};
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return cannot("open the file");
    protect_file(path);
    size_t capacity = 0;
    do {
        capacity += capacity / 2 + 65536;
        file->bytes = reallocate(file->bytes, capacity + 1, 1);
        file->size += fread(file->bytes + file->size, 1, capacity - file->size, stream);
    } while (file->size == capacity && !feof(stream) && !ferror(stream));
    file->bytes[file->size] = 0;
    frl_error *error = ferror(stream) ? cannot("read the file") : NULL;
    fclose(stream);
    return !error && file->size == 0 ? bad_input("the file is empty") : error;
}

bool has_at(const contents *file, size_t offset, const char *magic)
{
    return file->size >= offset + strlen(magic) &&
           memcmp(file->bytes + offset, magic, strlen(magic)) == 0;
}

bool starts_with(const contents *file, const char *magic)
{
    return has_at(file, 0, magic);
}

bool has_extension(const char *path, const char *extensions)
{
    const char *dot = strrchr(path, '.');
    char *word = format_text(" %s ", dot ? dot : "?");
    bool found = strcasestr(extensions, word) != NULL;
    free(word);
    return found;
}

bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

frl_error *make_folder(const char *path)
{
    frl_error *error = NULL;
    for (size_t end = 1; !error && end <= strlen(path); end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        char *part = format_text("%.*s", (int)end, path);
        if (mkdir(part, 0777) != 0 && !is_folder(part))
            error = cannot("make the folder");
        free(part);
    }
    return error;
}

frl_error *file_write(const char *path, const contents *file)
{
    const char *slash = strrchr(path, '/');
    char *folder = format_text("%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    bool has_folder = is_folder(folder);
    free(folder);
    if (!has_folder)
        return frl_error_create(FRL_ERROR_IO, "%s: cannot create the file: there is no such folder",
                                path);
    TRY(check_target(path));
    fflush(stdout);
    return frl_write_file(path, 1, &(frl_piece){file->bytes, file->size}, true);
}
