#include "support/write_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "ferrule/backend.h"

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
                                    : write(fd, zeros, left < sizeof zeros ? left : sizeof zeros);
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

static int write_beside(frl_draft *draft, const contents *file)
{
    const char *slash = strrchr(draft->target, '/');
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - draft->target) : 0,
             draft->target);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int length = snprintf(draft->temporary, PATH_MAX, "%sferrule-%ld-%lx-%lx", folder,
                          syscall(SYS_gettid), (long)now.tv_sec, (long)now.tv_nsec);
    int failure = length < PATH_MAX ? write_unnamed(folder, draft->temporary, file) : ENAMETOOLONG;
    if (failure == EOPNOTSUPP)
        failure = write_named(draft->temporary, file);
    if (failure == EEXIST || failure == ENAMETOOLONG)
        draft->temporary[0] = '\0'; /* no such file is ours to remove */
    return failure;
}

/* As through /dev/stdout, where the shell has opened a file that is not ours to replace. */
static bool is_standard_output(const struct stat *file)
{
    struct stat output;
    return !fstat(STDOUT_FILENO, &output) && output.st_dev == file->st_dev &&
           output.st_ino == file->st_ino;
}

static int write_draft(frl_draft *draft, const char *path, contents file)
{
    struct stat status;
    if (stat(path, &status)) {
        bool fits = snprintf(draft->target, PATH_MAX, "%s", path) < PATH_MAX;
        return fits ? write_beside(draft, &file) : ENAMETOOLONG;
    }
    if (is_standard_output(&status))
        return write_pieces(STDOUT_FILENO, &(contents){file.count, file.pieces});
    if (!S_ISREG(status.st_mode)) {
        int fd = open(path, O_WRONLY | O_CLOEXEC);
        return close_after(fd, write_pieces(fd, &(contents){file.count, file.pieces}));
    }
    file.earlier = &status;
    return realpath(path, draft->target) ? write_beside(draft, &file) : errno;
}

static frl_error *error_of(const char *path, int failure)
{
    if (!failure)
        return NULL;
    return frl_error_create(FRL_ERROR_IO, "%s: cannot write: %s", path, strerror(failure));
}

frl_error *frl_draft_write(frl_draft *draft, const char *path, size_t count,
                           const frl_piece *pieces, bool durable)
{
    draft->temporary[0] = '\0';
    return error_of(path, write_draft(draft, path, (contents){count, pieces, durable}));
}

frl_error *frl_draft_commit(frl_draft *draft)
{
    if (draft->temporary[0] && rename(draft->temporary, draft->target))
        return error_of(draft->target, errno);
    draft->temporary[0] = '\0';
    return NULL;
}

void frl_draft_discard(frl_draft *draft)
{
    if (draft->temporary[0])
        unlink(draft->temporary);
    draft->temporary[0] = '\0';
}

frl_error *frl_write_file(const char *path, size_t count, const frl_piece *pieces, bool durable)
{
    frl_draft draft;
    frl_error *error = frl_draft_write(&draft, path, count, pieces, durable);
    if (!error)
        error = frl_draft_commit(&draft);
    frl_draft_discard(&draft);
    return error;
}
