#include "base/write_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/error.h"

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

static int write_and_close(int fd, size_t count, const frl_piece *pieces, bool durable)
{
    if (fd < 0)
        return errno;
    int failure = 0;
    for (size_t i = 0; i < count && !failure; i++)
        failure = write_piece(fd, pieces[i]);
    if (!failure && durable && fsync(fd))
        failure = errno;
    return close(fd) && !failure ? errno : failure;
}

static int replace(const char *path, size_t count, const frl_piece *pieces, bool durable)
{
    const char *slash = strrchr(path, '/');
    char draft[PATH_MAX];
    int fd = -1;
    do {
        int length =
            snprintf(draft, sizeof draft, "%.*s.ferrule-%ld-%" PRIx64,
                     slash ? (int)(slash + 1 - path) : 0, path, (long)getpid(), frl_now_ns());
        if (length >= (int)sizeof draft)
            return ENAMETOOLONG;
        fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (fd < 0 && errno == EEXIST);

    int failure = write_and_close(fd, count, pieces, durable);
    if (!failure && rename(draft, path))
        failure = errno;
    if (failure && fd >= 0)
        unlink(draft);
    return failure;
}

frl_error *frl_write_file(const char *path, size_t count, const frl_piece *pieces, bool durable)
{
    struct stat status;
    char target[PATH_MAX];
    int failure = !stat(path, &status) && !S_ISREG(status.st_mode)
                      ? write_and_close(open(path, O_WRONLY | O_CLOEXEC), count, pieces, false)
                      : replace(realpath(path, target) ? target : path, count, pieces, durable);
    if (failure)
        return frl_error_create(FRL_ERROR_IO, "%s: cannot write: %s", path, strerror(failure));
    return NULL;
}
