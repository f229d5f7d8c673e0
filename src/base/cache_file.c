#include "base/cache_file.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/error.h"

typedef struct header {
    char magic[8];
    char release[32];
    uint64_t key;
    uint64_t size;
    uint64_t checksum;
} header;

_Static_assert(sizeof(header) == FRL_CACHE_LINE, "the contents follow it, aligned");

static header header_of(frl_cache_name name, size_t count, const frl_piece *pieces)
{
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].size;
    return (header){"FRLcach", FRL_VERSION, name.key, size, frl_checksum_pieces(count, pieces)};
}

static bool find_path(frl_cache_name name, char path[PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s/%016" PRIx64 ".%s", name.folder, name.key, name.kind) <
           PATH_MAX;
}

static bool load(const frl_cache_file *file, size_t offset, size_t bytes)
{
    frl_error *error = frl_file_load_unchecked(&file->whole, offset, bytes);
    frl_error_free(error);
    return !error;
}

static bool read_contents(frl_cache_name name, frl_cache_file *file)
{
    const frl_file *whole = &file->whole;
    header found;
    if (whole->size < sizeof found || !load(file, 0, sizeof found))
        return false;
    memcpy(&found, whole->bytes, sizeof found);
    if (found.size > whole->size - sizeof found || !load(file, sizeof found, (size_t)found.size))
        return false;
    file->bytes = whole->bytes + sizeof found;
    file->size = (size_t)found.size;
    file->appendix_size = whole->size - sizeof found - file->size;
    header expected = header_of(name, 1, &(frl_piece){file->bytes, file->size});
    if (name.outlives_release)
        memcpy(expected.release, found.release, sizeof found.release);
    return !memcmp(&found, &expected, sizeof expected);
}

bool frl_cache_open_indexed(frl_cache_name name, bool maps, const frl_allocator *allocator,
                            frl_cache_file *file)
{
    *file = (frl_cache_file){0};
    char path[PATH_MAX];
    struct stat status;
    if (!find_path(name, path) || stat(path, &status) || !S_ISREG(status.st_mode))
        return false;
    frl_error_free(frl_file_open(path, maps, allocator, &file->whole));
    if (read_contents(name, file))
        return true;
    frl_cache_close(file, allocator);
    return false;
}

bool frl_cache_open(frl_cache_name name, const frl_allocator *allocator, frl_cache_file *file)
{
    if (frl_cache_open_indexed(name, false, allocator, file) && !file->appendix_size)
        return true;
    frl_cache_close(file, allocator);
    return false;
}

bool frl_cache_load(const frl_cache_file *file, size_t offset, size_t bytes, uint64_t checksum)
{
    return load(file, sizeof(header) + offset, bytes) &&
           frl_checksum(file->bytes + offset, bytes) == checksum;
}

void frl_cache_close(frl_cache_file *file, const frl_allocator *allocator)
{
    frl_file_close(&file->whole, allocator);
    *file = (frl_cache_file){0};
}

/* A folder that cannot be made shows when the file is written. */
static void make_folders_of(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
}

static frl_error *write_pieces(frl_cache_name name, const frl_allocator *allocator, size_t count,
                               const frl_piece *pieces, size_t checked_count)
{
    char path[PATH_MAX];
    if (!find_path(name, path))
        return frl_error_create(FRL_ERROR_IO, "the path of `cache_dir` is too long");
    frl_piece *all = frl_allocate(allocator, (count + 1) * sizeof *all);
    if (!all)
        return frl_out_of_memory();
    header first = header_of(name, checked_count, pieces);
    all[0] = (frl_piece){&first, sizeof first};
    for (size_t i = 0; i < count; i++)
        all[i + 1] = pieces[i];
    make_folders_of(path);
    frl_error *error = frl_write_file(path, count + 1, all, false);
    frl_release(allocator, all);
    return error;
}

frl_error *frl_cache_write(frl_cache_name name, const frl_allocator *allocator, size_t count,
                           const frl_piece *pieces)
{
    return write_pieces(name, allocator, count, pieces, count);
}

frl_error *frl_cache_write_indexed(frl_cache_name name, const frl_allocator *allocator,
                                   size_t count, const frl_piece *pieces)
{
    return write_pieces(name, allocator, count, pieces, 1);
}
