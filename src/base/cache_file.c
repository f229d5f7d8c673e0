#include "base/cache_file.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/hash.h"

typedef struct header {
    char magic[8];
    char release[32];
    uint64_t key;
    uint64_t size;
    uint64_t checksum;
} header;

_Static_assert(sizeof(header) == FRL_CACHE_LINE, "the contents follow it, aligned");

enum {
    LEAST_SUMMED = 256,
    LANES = 8,
    BLOCK = LANES * sizeof(uint64_t)
};

/* The sum is the same however the bytes are cut into pieces. */
typedef struct summer {
    uint64_t lanes[LANES];
    uint8_t partial[BLOCK];
    size_t size;
} summer;

/* Each step is a bijection of its word and of its lane, so a change to any one word shows. */
static void add_blocks(summer *self, const uint8_t *bytes, size_t blocks)
{
    uint64_t lanes[LANES];
    memcpy(lanes, self->lanes, sizeof lanes);
    for (; blocks; blocks--) {
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES; i++, bytes += sizeof(uint64_t)) {
            uint64_t word;
            memcpy(&word, bytes, sizeof word);
            word = (lanes[i] + word) * UINT64_C(0x9e3779b97f4a7c15);
            lanes[i] = word << 29 | word >> 35;
        }
    }
    memcpy(self->lanes, lanes, sizeof lanes);
}

static void add_piece(summer *self, frl_piece piece)
{
    const uint8_t *bytes = piece.bytes;
    for (size_t done = 0, step; done < piece.size; done += step, self->size += step) {
        size_t held = self->size % BLOCK;
        size_t left = piece.size - done;
        if (bytes && !held && left >= BLOCK) {
            step = left - left % BLOCK;
            add_blocks(self, bytes + done, left / BLOCK);
            continue;
        }
        step = FRL_MIN(left, BLOCK - held);
        if (bytes)
            memcpy(self->partial + held, bytes + done, step);
        else
            memset(self->partial + held, 0, step);
        if (held + step == BLOCK)
            add_blocks(self, self->partial, 1);
    }
}

static uint64_t sum_of(const summer *self)
{
    uint64_t hash = frl_hash_bytes(self->size, self->lanes, sizeof self->lanes);
    return frl_hash_bytes(hash, self->partial, self->size % BLOCK);
}

uint64_t frl_checksum(const void *bytes, size_t size)
{
    summer sum = {0};
    add_piece(&sum, (frl_piece){bytes, size});
    return sum_of(&sum);
}

uint64_t frl_hash_list(uint64_t hash, const void *bytes, size_t size)
{
    return size < LEAST_SUMMED ? frl_hash_bytes(hash, bytes, size)
                               : frl_hash_word(hash, frl_checksum(bytes, size));
}

static header header_of(frl_cache_name name, size_t count, const frl_piece *pieces)
{
    summer sum = {0};
    for (size_t i = 0; i < count; i++)
        add_piece(&sum, pieces[i]);
    return (header){"FRLcach", FRL_VERSION, name.key, sum.size, sum_of(&sum)};
}

static bool find_path(frl_cache_name name, char path[PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s/%016" PRIx64 ".%s", name.folder, name.key, name.kind) <
           PATH_MAX;
}

bool frl_cache_open(frl_cache_name name, const frl_allocator *allocator, frl_cache_file *file)
{
    *file = (frl_cache_file){0};
    char path[PATH_MAX];
    struct stat status;
    if (!find_path(name, path) || stat(path, &status) || !S_ISREG(status.st_mode))
        return false;
    frl_error_free(frl_map_file(path, allocator, &file->whole));
    if (file->whole.size >= sizeof(header)) {
        file->bytes = file->whole.bytes + sizeof(header);
        file->size = file->whole.size - sizeof(header);
        header expected = header_of(name, 1, &(frl_piece){file->bytes, file->size});
        if (!memcmp(file->whole.bytes, &expected, sizeof expected))
            return true;
    }
    frl_cache_close(file, allocator);
    return false;
}

void frl_cache_close(frl_cache_file *file, const frl_allocator *allocator)
{
    frl_unmap_file(&file->whole, allocator);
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

frl_error *frl_cache_write(frl_cache_name name, const frl_allocator *allocator, size_t count,
                           const frl_piece *pieces)
{
    char path[PATH_MAX];
    if (!find_path(name, path))
        return frl_error_create(FRL_ERROR_IO, "the path of `cache_dir` is too long");
    frl_piece *all = frl_allocate(allocator, (count + 1) * sizeof *all);
    if (!all)
        return frl_out_of_memory();
    header first = header_of(name, count, pieces);
    all[0] = (frl_piece){&first, sizeof first};
    for (size_t i = 0; i < count; i++)
        all[i + 1] = pieces[i];
    make_folders_of(path);
    frl_error *error = frl_write_file(path, count + 1, all, false);
    frl_release(allocator, all);
    return error;
}
