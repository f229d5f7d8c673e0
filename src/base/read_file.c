#include "base/read_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "numerics/checked.h"

enum {
    /* A smaller file is not worth giving back in parts. */
    LEAST_PAGED = 256 * 1024,
    /* Files stay open only within this fraction of the process's descriptors. */
    DESCRIPTOR_SHARE = 4,
    READING_STEP = 8 << 20, /* between looks at the cancellation */
    COMPARED_BYTES = 16 * 1024,
};

static frl_error *system_error(const char *action)
{
    return frl_error_create(errno == ENOMEM ? FRL_ERROR_MEMORY : FRL_ERROR_IO,
                            "cannot %s the file: %s", action, strerror(errno));
}

frl_error *frl_file_changed(const char *when)
{
    return frl_error_create(FRL_ERROR_IO, "the file changed %s", when);
}

static frl_error *changed_while_read(void)
{
    return frl_file_changed("while it was being read");
}

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* One huge page is quicker to fill than half as many bytes of small ones. */
static size_t reserved_size(const frl_file *file)
{
    bool ends_in_huge_page = file->size % FRL_HUGE_PAGE > FRL_HUGE_PAGE / 2;
    return frl_round_up(file->size, ends_in_huge_page ? FRL_HUGE_PAGE : page_size());
}

/* ---- Reading ---- */

static frl_error *read_at(int fd, size_t offset, size_t bytes, uint8_t *to)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(fd, to + done, bytes - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            return changed_while_read();
        else if (errno != EINTR)
            return system_error("read");
    }
    return NULL;
}

static frl_error *compare_with_file(int fd, const frl_file *file, size_t offset, size_t bytes)
{
    uint8_t again[COMPARED_BYTES];
    for (size_t end = offset + bytes; offset < end; offset += sizeof again) {
        size_t step = FRL_MIN(end - offset, sizeof again);
        FRL_TRY(read_at(fd, offset, step, again));
        if (memcmp(again, file->bytes + offset, step) != 0)
            return changed_while_read();
    }
    return NULL;
}

/* A file's time moves in ticks, and only when a write begins. So it cannot vouch for a file that
 * was written in the last moments, which is read a second time. */
static frl_error *read_steady(int fd, const frl_file *file, size_t offset, size_t bytes)
{
    const struct stat *before = &file->opened;
    bool is_fresh = llabs((long long)time(NULL) - before->st_mtim.tv_sec) <= 1;
    FRL_TRY(read_at(fd, offset, bytes, (uint8_t *)file->bytes + offset));
    if (is_fresh)
        FRL_TRY(compare_with_file(fd, file, offset, bytes));
    struct stat after;
    if (fstat(fd, &after))
        return system_error("examine");
    bool is_same = after.st_ino == before->st_ino && after.st_size == before->st_size &&
                   after.st_mtim.tv_sec == before->st_mtim.tv_sec &&
                   after.st_mtim.tv_nsec == before->st_mtim.tv_nsec;
    return is_same ? NULL : changed_while_read();
}

static frl_error *load(const frl_file *file, size_t offset, size_t bytes, bool checks)
{
    if (file->storage != FRL_FILE_PAGED)
        return NULL;
    int fd = file->fd >= 0 ? file->fd : open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return system_error("open");
    uint8_t *to = (uint8_t *)file->bytes + offset;
    frl_populate(to, bytes);
    frl_error *error =
        checks ? read_steady(fd, file, offset, bytes) : read_at(fd, offset, bytes, to);
    if (fd != file->fd)
        close(fd);
    size_t end = frl_round_up(file->size, page_size());
    if (offset + bytes + FRL_HUGE_PAGE > reserved_size(file) && reserved_size(file) > end)
        madvise((void *)(file->bytes + end), reserved_size(file) - end, MADV_DONTNEED);
    return error;
}

frl_error *frl_file_load(frl_file *file, size_t offset, size_t bytes,
                         frl_cancellation *cancellation)
{
    if (file->is_whole)
        return NULL;
    /* Ranges may overlap. Once they add up to more than the file, all of it is read, once. */
    file->is_whole = bytes > file->size - file->loaded_bytes;
    file->loaded_bytes += bytes;
    size_t end = file->is_whole ? file->size : offset + bytes;
    for (size_t at = file->is_whole ? 0 : offset; at < end; at += READING_STEP) {
        FRL_TRY(frl_check_cancelled(cancellation));
        FRL_TRY(load(file, at, FRL_MIN(end - at, (size_t)READING_STEP), true));
    }
    return NULL;
}

frl_error *frl_file_load_unchecked(const frl_file *file, size_t offset, size_t bytes)
{
    return load(file, offset, bytes, false);
}

/* ---- Opening ---- */

static frl_error *read_stream(int fd, const frl_allocator *allocator, frl_file *file)
{
    uint8_t *bytes = NULL;
    size_t capacity = 0;
    for (;;) {
        if (file->size == capacity) {
            capacity = capacity ? 2 * capacity : 1 << 20;
            uint8_t *larger = capacity ? frl_allocate_raw(allocator, capacity, 1) : NULL;
            if (!larger)
                return frl_out_of_memory();
            if (bytes)
                memcpy(larger, bytes, file->size);
            frl_release(allocator, bytes);
            file->bytes = bytes = larger;
        }
        ssize_t got = read(fd, bytes + file->size, capacity - file->size);
        if (got == 0)
            return NULL;
        if (got > 0)
            file->size += (size_t)got;
        else if (errno != EINTR)
            return system_error("read");
    }
}

static frl_error *read_small(int fd, const frl_allocator *allocator, frl_file *file)
{
    file->bytes = frl_allocate_raw(allocator, file->size, 1);
    return file->bytes ? read_steady(fd, file, 0, file->size) : frl_out_of_memory();
}

static frl_error *map(int fd, frl_file *file)
{
    void *bytes = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return system_error("map");
    file->bytes = bytes;
    file->storage = FRL_FILE_MAPPED;
    return NULL;
}

/* Huge pages are quicker to fill, so the memory starts on one. */
static frl_error *reserve_pages(int fd, const char *path, const frl_allocator *allocator,
                                frl_file *file)
{
    size_t size = reserved_size(file);
    uint8_t *start = mmap(NULL, size + FRL_HUGE_PAGE, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return frl_out_of_memory();
    size_t lead = -(uintptr_t)start % FRL_HUGE_PAGE;
    if (lead)
        munmap(start, lead);
    munmap(start + lead + size, FRL_HUGE_PAGE - lead);
    madvise(start + lead, size, MADV_HUGEPAGE);
    file->bytes = start + lead;
    file->storage = FRL_FILE_PAGED;

    struct rlimit most;
    if (!getrlimit(RLIMIT_NOFILE, &most) && (rlim_t)fd < most.rlim_cur / DESCRIPTOR_SHARE) {
        file->fd = fd;
        return NULL;
    }
    file->path = frl_allocate_raw(allocator, PATH_MAX, 1);
    if (!file->path)
        return frl_out_of_memory();
    return realpath(path, file->path) ? NULL : system_error("find");
}

static frl_error *take(int fd, const char *path, bool maps, const frl_allocator *allocator,
                       frl_file *file)
{
    const struct stat *status = &file->opened;
    if (fstat(fd, &file->opened))
        return system_error("examine");
    if (S_ISDIR(status->st_mode))
        return frl_error_create(FRL_ERROR_IO, "this is a folder, not a file");
    if (S_ISFIFO(status->st_mode))
        return read_stream(fd, allocator, file);
    if (!S_ISREG(status->st_mode))
        return frl_error_create(FRL_ERROR_IO, "this is a device or a socket, not a file");
    if ((uint64_t)status->st_size > SIZE_MAX / 2)
        return frl_error_create(FRL_ERROR_LIMIT, "the file is too large for this processor");
    file->size = (size_t)status->st_size;
    if (maps && file->size)
        return map(fd, file);
    return file->size < LEAST_PAGED ? read_small(fd, allocator, file)
                                    : reserve_pages(fd, path, allocator, file);
}

frl_error *frl_file_open(const char *path, bool maps, const frl_allocator *allocator,
                         frl_file *file)
{
    *file = (frl_file){.fd = -1};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return system_error("open");
    frl_error *error = take(fd, path, maps, allocator, file);
    if (fd != file->fd)
        close(fd);
    if (error)
        frl_file_close(file, allocator);
    return error;
}

void frl_file_close(frl_file *file, const frl_allocator *allocator)
{
    if (file->storage == FRL_FILE_ALLOCATED)
        frl_release(allocator, (void *)file->bytes);
    else
        munmap((void *)file->bytes,
               file->storage == FRL_FILE_PAGED ? reserved_size(file) : file->size);
    if (file->storage == FRL_FILE_PAGED && file->fd >= 0)
        close(file->fd);
    frl_release(allocator, file->path);
    *file = (frl_file){0};
}

/* ---- Giving memory back ---- */

void frl_file_whole_pages(size_t *offset, size_t *bytes)
{
    size_t page = page_size();
    size_t end = (*offset + *bytes) / page * page;
    *offset = frl_round_up(*offset, page);
    *bytes = end > *offset ? end - *offset : 0;
}

void frl_file_discard(const frl_file *file, size_t offset, size_t bytes)
{
    /* Or else the kernel would fill the gaps again, to make huge pages. */
    madvise((void *)file->bytes, reserved_size(file), MADV_NOHUGEPAGE);
    madvise((void *)(file->bytes + offset), bytes, MADV_DONTNEED);
}

void frl_file_release_mapping(const frl_file *file)
{
    if (file->storage == FRL_FILE_MAPPED)
        madvise((void *)file->bytes, file->size, MADV_DONTNEED);
}
