#include "base/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

static frl_error *system_error(const char *action)
{
    return frl_error_create(errno == ENOMEM ? FRL_ERROR_MEMORY : FRL_ERROR_IO,
                            "cannot %s the file: %s", action, strerror(errno));
}

static frl_error *read_stream(int fd, const frl_allocator *allocator, frl_mapped_file *file)
{
    uint8_t *bytes = NULL;
    size_t capacity = 0;
    file->copied = true;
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

static frl_error *map(int fd, const frl_allocator *allocator, frl_mapped_file *file)
{
    struct stat status;
    if (fstat(fd, &status))
        return system_error("examine");
    if (S_ISDIR(status.st_mode))
        return frl_error_create(FRL_ERROR_IO, "this is a folder, not a file");
    if (S_ISFIFO(status.st_mode))
        return read_stream(fd, allocator, file);
    if (!S_ISREG(status.st_mode))
        return frl_error_create(FRL_ERROR_IO, "this is a device or a socket, not a file");
    if ((uint64_t)status.st_size > SIZE_MAX / 2)
        return frl_error_create(FRL_ERROR_LIMIT, "the file is too large for this processor to map");
    if (status.st_size == 0)
        return NULL;

    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return errno == ENODEV ? read_stream(fd, allocator, file) : system_error("map");
    *file = (frl_mapped_file){bytes, (size_t)status.st_size, false};
    return NULL;
}

frl_error *frl_map_file(const char *path, const frl_allocator *allocator, frl_mapped_file *file)
{
    *file = (frl_mapped_file){0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return system_error("open");
    frl_error *error = map(fd, allocator, file);
    close(fd);
    if (error)
        frl_unmap_file(file, allocator);
    return error;
}

void frl_unmap_file(frl_mapped_file *file, const frl_allocator *allocator)
{
    if (file->copied)
        frl_release(allocator, (void *)file->bytes);
    else if (file->bytes)
        munmap((void *)file->bytes, file->size);
    *file = (frl_mapped_file){0};
}

void frl_release_pages(const frl_mapped_file *file)
{
    if (file->bytes && !file->copied)
        madvise((void *)file->bytes, file->size, MADV_DONTNEED);
}

void frl_fetch_pages(const frl_mapped_file *file, size_t offset, size_t bytes)
{
#ifdef MADV_POPULATE_READ
    if (file->bytes && !file->copied)
        madvise((void *)(file->bytes + offset), bytes, MADV_POPULATE_READ);
#endif
}
