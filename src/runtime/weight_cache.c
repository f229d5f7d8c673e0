#include "runtime/weight_cache.h"

#include <limits.h>
#include <stdlib.h>

#include "base/build_id.h"
#include "base/hash.h"
#include "runtime/network.h"

enum {
    /* A model is read in steps, so that little of it is in memory at once. */
    READING_STEP = 1 << 20
};

typedef struct record {
    uint64_t id, offset, bytes;
} record;

/* The entries' bytes follow, each aligned to a cache line. */
typedef struct contents {
    uint64_t stamp, count;
    record records[];
} contents;

static uint64_t hash_text(uint64_t hash, const char *text)
{
    return frl_hash_bytes(hash, text, strlen(text));
}

static uint64_t hash_settings(const frl_network *network)
{
    const frl_options *options = network->options;
    uint64_t hash = 0; /* a sum, as their order does not matter */
    for (size_t i = 0; i < options->setting_count; i++) {
        const frl_setting *setting = &options->settings[i];
        if (setting->value && strcmp(setting->key, "cache_dir") != 0)
            hash += hash_text(hash_text(0, setting->key), setting->value);
    }
    for (size_t i = 0; i < network->backend_count; i++) {
        const frl_context *context = network->backends[i];
        hash = hash_text(hash_text(hash, context->backend.name), context->device);
    }
    const frl_pool *pool = frl_context_pool(network->backends[0]);
    return frl_hash_word(hash, pool ? frl_pool_threads(pool) : 1);
}

static uint64_t hash_layers(uint64_t hash, const frl_graph *graph)
{
    if (!graph)
        return hash;
    FRL_EACH_LAYER (layer, graph) {
        hash = frl_hash_word(hash, frl_layer_key(layer));
        hash = hash_layers(hash, frl_layer_graph(layer, FRL_ATTR_BODY));
        hash = hash_layers(hash, frl_layer_graph(layer, FRL_ATTR_ELSE));
    }
    return hash;
}

/* A model that is in no file has constants that are known by their values. */
static uint64_t name_of(const frl_network *network)
{
    char resolved[PATH_MAX];
    const char *path = network->model->path;
    if (!path)
        return hash_layers(hash_settings(network), network->graph);
    return hash_text(hash_settings(network), realpath(path, resolved) ? resolved : path);
}

/* By its contents: after a system update, a retrained model may have the old one's size, inode and
 * times. */
static uint64_t hash_file(uint64_t hash, const frl_mapped_file *file)
{
    for (size_t at = 0; at < file->size; at += READING_STEP) {
        size_t step = FRL_MIN(file->size - at, (size_t)READING_STEP);
        frl_fetch_pages(file, at, step);
        hash = frl_hash_word(hash, frl_checksum(file->bytes + at, step));
        frl_release_pages(file);
    }
    return hash;
}

/* 0 if some code's build cannot be told. */
static uint64_t stamp_of(const frl_network *network)
{
    uint64_t stamp = frl_build_id((uintptr_t)stamp_of);
    for (size_t i = 0; i < network->backend_count && stamp; i++) {
        uint64_t build = frl_build_id((uintptr_t)network->backends[i]->backend.create);
        stamp = build ? frl_hash_word(stamp, build) : 0;
    }
    for (size_t i = 0; i < network->model->file_count && stamp; i++)
        stamp = hash_file(stamp, &network->model->files[i]);
    return stamp;
}

static const contents *contents_of(const frl_weight_cache *cache)
{
    return (const contents *)cache->file.bytes;
}

static bool is_usable(const frl_weight_cache *cache)
{
    const contents *found = contents_of(cache);
    size_t size = cache->file.size;
    if (size < sizeof *found || found->stamp != cache->stamp ||
        found->count > (size - sizeof *found) / sizeof(record))
        return false;
    for (const record *entry = found->records; entry < found->records + found->count; entry++) {
        if (entry->offset % FRL_CACHE_LINE || entry->offset > size ||
            entry->bytes > size - entry->offset)
            return false;
    }
    return true;
}

void frl_weight_cache_open(frl_weight_cache *cache, const frl_network *network)
{
    const char *folder = frl_option(network->options, "cache_dir");
    *cache = (frl_weight_cache){.stamp = folder && *folder ? stamp_of(network) : 0};
    if (!cache->stamp)
        return;
    cache->name = (frl_cache_name){folder, "weights", name_of(network)};
    if (frl_cache_open(cache->name, network->allocator, &cache->file) && is_usable(cache))
        cache->count = (size_t)contents_of(cache)->count;
    else
        frl_cache_close(&cache->file, network->allocator);
}

void frl_weight_cache_close(frl_weight_cache *cache, const frl_allocator *allocator)
{
    frl_cache_close(&cache->file, allocator);
    *cache = (frl_weight_cache){0};
}

static frl_packed entry_at(const frl_weight_cache *cache, size_t index)
{
    const record *entry = &contents_of(cache)->records[index];
    return (frl_packed){entry->id, {cache->file.bytes + entry->offset, (size_t)entry->bytes}};
}

const void *frl_weight_cache_find(const frl_weight_cache *cache, uint64_t id, size_t bytes)
{
    for (size_t i = 0; i < cache->count; i++) {
        frl_packed entry = entry_at(cache, i);
        if (entry.id == id && entry.piece.size == bytes)
            return entry.piece.bytes;
    }
    return NULL;
}

/* `pieces` gets the table, and then the padding and the bytes of each entry. */
static void lay_out(const frl_weight_cache *cache, const frl_packed *added, contents *table,
                    frl_piece *pieces)
{
    size_t end = sizeof *table + (size_t)table->count * sizeof(record);
    *pieces++ = (frl_piece){table, end};
    for (size_t i = 0; i < table->count; i++) {
        frl_packed entry = i < cache->count ? entry_at(cache, i) : added[i - cache->count];
        size_t offset = frl_round_up(end, FRL_CACHE_LINE);
        table->records[i] = (record){entry.id, offset, entry.piece.size};
        *pieces++ = (frl_piece){NULL, offset - end};
        *pieces++ = entry.piece;
        end = offset + entry.piece.size;
    }
}

frl_error *frl_weight_cache_write(const frl_weight_cache *cache, const frl_allocator *allocator,
                                  size_t count, const frl_packed *added)
{
    size_t total = cache->count + count;
    contents *table = frl_allocate(allocator, sizeof *table + total * sizeof(record));
    frl_piece *pieces = frl_allocate(allocator, (1 + 2 * total) * sizeof *pieces);
    frl_error *error = NULL;
    if (table && pieces) {
        table->stamp = cache->stamp;
        table->count = total;
        lay_out(cache, added, table, pieces);
        error = frl_cache_write(cache->name, allocator, 1 + 2 * total, pieces);
    } else {
        error = frl_out_of_memory();
    }
    frl_release(allocator, table);
    frl_release(allocator, pieces);
    return error;
}
