#include "base/cache_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/options.h"
#include "numerics/checked.h"

#define MAGIC "FRLcach"

enum {
    KEY_DIGITS = 16,
    DEFAULT_SHARE_OF_DISK = 10,
};

typedef struct header {
    char magic[8];
    char release[32];
    uint64_t key;
    uint64_t size;
    uint64_t checksum;
} header;

_Static_assert(sizeof(header) == FRL_CACHE_LINE, "the contents follow it, aligned");

frl_cache_name frl_cache_name_in(const frl_options *options, const char *kind, uint64_t key)
{
    const char *folder = frl_option(options, "cache_dir");
    if (!folder || !*folder)
        return (frl_cache_name){0};
    return (frl_cache_name){folder, kind, key,
                            .folder_limit = frl_option_number(options, "cache_dir_limit")};
}

static header header_of(frl_cache_name name, size_t count, const frl_piece *pieces)
{
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].size;
    return (header){MAGIC, FRL_VERSION, name.key, size, frl_checksum_pieces(count, pieces)};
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
    /* Few file systems record every access by themselves. */
    utimensat(AT_FDCWD, path, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}},
              0);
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

typedef struct kept_file {
    const char *name;
    uint64_t bytes;
    uint64_t used_ns;
} kept_file;

static uint64_t nanoseconds_of(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

/* False for all but cache files, since the folder may hold the user's own too. It looks at the name
 * alone, for reading the file would count as a use. */
static bool describe(int folder, const char *name, kept_file *file)
{
    struct stat status;
    if (strspn(name, "0123456789abcdef") != KEY_DIGITS || name[KEY_DIGITS] != '.' ||
        fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) || !S_ISREG(status.st_mode))
        return false;
    *file = (kept_file){name, (uint64_t)status.st_size,
                        FRL_MAX(nanoseconds_of(status.st_atim), nanoseconds_of(status.st_mtim))};
    return true;
}

static void remove_if_ours(int folder, const char *name)
{
    char magic[sizeof MAGIC] = {0};
    const int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return;
    if (read(fd, magic, sizeof magic) == sizeof magic && !memcmp(magic, MAGIC, sizeof magic))
        unlinkat(folder, name, 0);
    close(fd);
}

static int compare_latest_first(const void *left, const void *right)
{
    const kept_file *a = left;
    const kept_file *b = right;
    return (a->used_ns < b->used_ns) - (a->used_ns > b->used_ns);
}

/* Leaves at most `room` bytes of cache files, apart from the one that is about to be replaced. */
static frl_error *trim(DIR *folder, const char *replaced, uint64_t room, frl_arena *arena)
{
    kept_file *files = NULL;
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        kept_file file;
        if (!strcmp(entry->d_name, replaced) || !describe(dirfd(folder), entry->d_name, &file))
            continue;
        file.name = frl_arena_string(arena, file.name);
        files = frl_arena_grow(arena, files, count, sizeof *files);
        if (!files || !file.name)
            return frl_out_of_memory();
        files[count++] = file;
    }
    if (count)
        qsort(files, count, sizeof *files, compare_latest_first);
    for (size_t i = 0; i < count; i++) {
        if (files[i].bytes <= room)
            room -= files[i].bytes;
        else
            remove_if_ours(dirfd(folder), files[i].name);
    }
    return NULL;
}

/* Without a limit of the user's own, any one file is kept, however large. */
static frl_error *make_room(frl_cache_name name, const char *path, uint64_t bytes,
                            const frl_allocator *allocator)
{
    uint64_t limit = name.folder_limit;
    struct statvfs disk;
    if (limit && bytes > limit)
        return frl_error_create(FRL_ERROR_LIMIT,
                                "the file takes %" PRIu64 " bytes, but cache_dir_limit is %" PRIu64,
                                bytes, limit);
    if (!limit && !statvfs(name.folder, &disk))
        limit = (uint64_t)disk.f_blocks * disk.f_frsize / DEFAULT_SHARE_OF_DISK;
    DIR *folder = limit ? opendir(name.folder) : NULL;
    if (!folder)
        return NULL;
    frl_arena arena = {.allocator = allocator};
    frl_error *error = trim(folder, strrchr(path, '/') + 1, limit - FRL_MIN(limit, bytes), &arena);
    frl_arena_free(&arena);
    closedir(folder);
    return error;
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
    uint64_t bytes = sizeof first;
    for (size_t i = 0; i < count; i++) {
        all[i + 1] = pieces[i];
        bytes += pieces[i].size;
    }
    make_folders_of(path);
    frl_error *error = make_room(name, path, bytes, allocator);
    error = error ? error : frl_write_file(path, count + 1, all, false);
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
