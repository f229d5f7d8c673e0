#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

/* As through /dev/stdout, where the shell has opened a file that is not ours to replace. */
static bool is_standard_output(const struct stat *file)
{
    struct stat output;
    return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file->st_dev &&
           output.st_ino == file->st_ino;
}

static frl_error *open_stream(draft *file, int descriptor)
{
    file->stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    frl_error *error = file->stream ? NULL : cannot("create the file");
    if (error && descriptor >= 0)
        close(descriptor);
    return error;
}

static mode_t usual_mode(void)
{
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

frl_error *draft_open(draft *file, const char *path)
{
    *file = (draft){0};
    struct stat status;
    bool exists = stat(path, &status) == 0;
    fflush(stdout);
    if (exists && is_standard_output(&status))
        return open_stream(file, dup(STDOUT_FILENO));
    if (exists && !S_ISREG(status.st_mode))
        return open_stream(file, open(path, O_WRONLY));

    file->target = exists ? realpath(path, NULL) : format_text("%s", path);
    if (!file->target)
        return cannot("find the file");
    const char *slash = strrchr(file->target, '/');
    char *temporary = format_text("%.*s.ferrule-XXXXXX",
                                  slash ? (int)(slash + 1 - file->target) : 0, file->target);
    int descriptor = mkstemp(temporary);
    frl_error *error = open_stream(file, descriptor);
    if (descriptor < 0)
        free(temporary);
    else
        file->temporary = temporary;
    if (!error)
        fchmod(descriptor, exists ? status.st_mode & 0777 : usual_mode());
    return error;
}

frl_error *draft_close(draft *file)
{
    if (ferror(file->stream) || fflush(file->stream) != 0 ||
        (file->temporary && fsync(fileno(file->stream)) != 0))
        return cannot("write the file");
    int result = fclose(file->stream);
    file->stream = NULL;
    return result != 0 ? cannot("write the file") : NULL;
}

frl_error *draft_publish(draft *file)
{
    if (file->temporary && rename(file->temporary, file->target) != 0)
        return cannot("replace the file");
    free(file->temporary);
    file->temporary = NULL;
    return NULL;
}

void draft_free(draft *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    free(file->temporary);
    free(file->target);
}

frl_error *file_write(const char *path, const contents *file)
{
    draft written;
    frl_error *error = draft_open(&written, path);
    if (!error) {
        fwrite(file->bytes, 1, file->size, written.stream);
        error = draft_close(&written);
    }
    if (!error)
        error = draft_publish(&written);
    draft_free(&written);
    return error;
}
