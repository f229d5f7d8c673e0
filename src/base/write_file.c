#include "base/write_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/error.h"

typedef struct contents {
    size_t count;
    const frl_piece *pieces;
    bool durable;
    const struct stat *earlier; /* of the file that this one replaces, or NULL */
} contents;

/* These return 0, or the value of errno. */

static int write_piece(int fd, frl_piece piece)
{
    static const char zeros[256];
    for (size_t done = 0; done < piece.size;) {
        size_t left = piece.size - done;
        ssize_t wrote = piece.bytes ? write(fd, (const char *)piece.bytes + done, left)
                                    : write(fd, zeros, FRL_MIN(left, sizeof zeros));
        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static int write_pieces(int fd, const contents *file)
{
    int failure = fd < 0 ? errno : 0;
    for (size_t i = 0; i < file->count && !failure; i++)
        failure = write_piece(fd, file->pieces[i]);
    if (!failure && file->earlier)
        fchmod(fd, file->earlier->st_mode & 0777); /* some file systems have no modes */
    return !failure && file->durable && fsync(fd) ? errno : failure;
}

static int close_after(int fd, int failure)
{
    return fd >= 0 && close(fd) && !failure ? errno : failure;
}

/* The file has no name until it is whole, so a kill leaves nothing. EOPNOTSUPP if the system cannot
 * do that. */
static int write_unnamed(const char *folder, const char *draft, const contents *file)
{
    int fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, file->earlier ? 0600 : 0666);
    char handle[32];
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", fd);
    int failure = fd < 0 ? EOPNOTSUPP : write_pieces(fd, file);
    if (!failure && linkat(AT_FDCWD, handle, AT_FDCWD, draft, AT_SYMLINK_FOLLOW))
        failure = EOPNOTSUPP;
    return close_after(fd, failure);
}

static int write_named(const char *draft, const contents *file)
{
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file->earlier ? 0600 : 0666);
    return close_after(fd, write_pieces(fd, file));
}

static int replace(const char *path, const contents *file)
{
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    char draft[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    if (snprintf(draft, sizeof draft, "%sferrule-%ld-%" PRIx64, folder, syscall(SYS_gettid),
                 frl_now_ns()) >= (int)sizeof draft)
        return ENAMETOOLONG;
    int failure = write_unnamed(folder, draft, file);
    if (failure == EOPNOTSUPP)
        failure = write_named(draft, file);
    if (!failure && rename(draft, path))
        failure = errno;
    if (failure && failure != EEXIST)
        unlink(draft);
    return failure;
}

frl_error *frl_write_file(const char *path, size_t count, const frl_piece *pieces, bool durable)
{
    struct stat status;
    const bool exists = !stat(path, &status);
    int failure = 0;
    if (exists && !S_ISREG(status.st_mode)) {
        int fd = open(path, O_WRONLY | O_CLOEXEC);
        failure = close_after(fd, write_pieces(fd, &(contents){count, pieces}));
    } else {
        char target[PATH_MAX];
        const contents file = {count, pieces, durable, exists ? &status : NULL};
        if (exists && !realpath(path, target))
            failure = errno;
        else
            failure = replace(exists ? target : path, &file);
    }
    if (failure)
        return frl_error_create(FRL_ERROR_IO, "%s: cannot write: %s", path, strerror(failure));
    return NULL;
}
