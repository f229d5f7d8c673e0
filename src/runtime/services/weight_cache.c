#include "runtime/services/weight_cache.h"

#include <stdlib.h>

#include "base/build_id.h"
#include "runtime/network.h"
#include "support/hash.h"

enum {
    /* A mapped model is read in steps, so that little of it is in memory at once. */
    READING_STEP = 1 << 20
};

typedef struct record {
    uint64_t id, offset, bytes, checksum;
} record;

enum {
    UNREAD,
    SOUND,
    DAMAGED
};

/* The entries' bytes follow, each aligned to a cache line. */
typedef struct contents {
    uint64_t stamp, count, size;
    record records[];
} contents;

static uint64_t hash_text(uint64_t hash, const char *text)
{
    return frl_hash_bytes(hash, text, strlen(text));
}

static uint64_t hash_settings(const frl_network *network)
{
    /* Where things are, and how the work is scheduled. Plug-ins are known by their builds. */
    static const char *const neutral[] = {
        "cache_dir", "cache_dir_limit", "plugins",    "keep_model", "map_files", "plan_cache",
        "threads",   "cpu.affinity",    "timeout_ms", "priority",   "backends",  NULL};
    const frl_options *options = network->options;
    uint64_t hash = 0; /* a sum, as their order does not matter */
    for (size_t i = 0; i < options->setting_count; i++) {
        const frl_setting *setting = &options->settings[i];
        if (setting->value && !frl_list_has(neutral, setting->key))
            hash += hash_text(hash_text(0, setting->key), setting->value);
    }
    for (size_t i = 0; i < network->backend_count; i++)
        hash = hash_text(hash, network->backends[i]->backend.name);
    return hash;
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

static uint64_t hash_range(uint64_t hash, const frl_file *file, size_t at, size_t end)
{
    for (; at < end; at += READING_STEP) {
        size_t step = FRL_MIN(end - at, (size_t)READING_STEP);
        hash = frl_hash_word(hash, frl_checksum(file->bytes + at, step));
        frl_file_release_mapping(file);
    }
    return hash;
}

/* By their contents: after a system update, a retrained model may have the old one's size, inode
 * and times. */
static uint64_t hash_files(uint64_t hash, const frl_model *model)
{
    size_t next = 0;
    for (size_t i = 0; i < model->file_count; i++) {
        const frl_file *file = model->files[i];
        size_t at = 0;
        for (; next < model->extent_count && model->extents[next]->file == file; next++) {
            frl_extent *extent = model->extents[next];
            hash = hash_range(hash, file, at, extent->offset);
            hash = frl_hash_word(hash, frl_extent_checksum(extent));
            at = extent->offset + extent->bytes;
        }
        hash = hash_range(hash, file, at, file->size);
    }
    return hash;
}

/* A model that is in no file has constants that are known by their values. */
static uint64_t key_of(const frl_network *network)
{
    const uint64_t settings = hash_settings(network);
    return network->model->file_count ? hash_files(settings, network->model)
                                      : hash_layers(settings, network->graph);
}

/* 0 if some code's build cannot be told. */
static uint64_t stamp_of(const frl_network *network)
{
    uint64_t stamp = frl_build_id((uintptr_t)stamp_of);
    for (size_t i = 0; i < network->backend_count && stamp; i++) {
        uint64_t build = frl_build_id((uintptr_t)network->backends[i]->backend.create);
        stamp = build ? frl_hash_word(stamp, build) : 0;
    }
    return stamp;
}

uint64_t frl_weight_cache_owner(const frl_context *context)
{
    const uint64_t owner = hash_text(hash_text(0, context->backend.name), context->device);
    /* The first ABI let an entry depend on the number of threads without its key saying so. */
    const bool counts_threads = context->backend.abi_version == 1;
    return frl_hash_word(owner, counts_threads ? frl_pool_threads(frl_context_pool(context)) : 0);
}

static const contents *contents_of(const frl_weight_cache *cache)
{
    return (const contents *)cache->file.bytes;
}

static bool is_usable(const frl_weight_cache *cache)
{
    const contents *found = contents_of(cache);
    size_t size = cache->file.size + cache->file.appendix_size;
    if (cache->file.size < sizeof *found || found->stamp != cache->stamp || found->size != size ||
        found->count > (cache->file.size - sizeof *found) / sizeof(record))
        return false;
    for (const record *entry = found->records; entry < found->records + found->count; entry++) {
        if (entry->offset % FRL_CACHE_LINE || entry->offset < cache->file.size ||
            entry->offset > size || entry->bytes > size - entry->offset)
            return false;
    }
    return true;
}

void frl_weight_cache_open(frl_weight_cache *cache, const frl_network *network)
{
    frl_cache_name name = frl_cache_name_in(network->options, "weights", 0);
    *cache = (frl_weight_cache){.stamp = name.folder ? stamp_of(network) : 0};
    if (!cache->stamp)
        return;
    name.key = key_of(network);
    cache->name = name;
    bool maps = frl_option_number(network->options, "map_files");
    if (frl_cache_open_indexed(cache->name, maps, network->allocator, &cache->file) &&
        is_usable(cache))
        cache->states = frl_allocate(network->allocator, (size_t)contents_of(cache)->count);
    if (cache->states)
        cache->count = (size_t)contents_of(cache)->count;
    else
        frl_cache_close(&cache->file, network->allocator);
}

void frl_weight_cache_close(frl_weight_cache *cache, const frl_allocator *allocator)
{
    frl_cache_close(&cache->file, allocator);
    frl_release(allocator, cache->states);
    *cache = (frl_weight_cache){0};
}

static bool is_sound(const frl_weight_cache *cache, size_t index)
{
    const record *entry = &contents_of(cache)->records[index];
    if (cache->states[index] == UNREAD) {
        bool loaded = frl_cache_load(&cache->file, (size_t)entry->offset, (size_t)entry->bytes,
                                     entry->checksum);
        cache->states[index] = loaded ? SOUND : DAMAGED;
    }
    return cache->states[index] == SOUND;
}

const void *frl_weight_cache_find(const frl_weight_cache *cache, uint64_t id, size_t *bytes)
{
    for (size_t i = 0; i < cache->count; i++) {
        const record *entry = &contents_of(cache)->records[i];
        if (entry->id != id || (*bytes && entry->bytes != *bytes) || !is_sound(cache, i))
            continue;
        *bytes = (size_t)entry->bytes;
        return cache->file.bytes + entry->offset;
    }
    return NULL;
}

/* `pieces` has the table, and then gets the padding and the bytes of each entry. */
static void append(contents *table, frl_piece *pieces, frl_packed entry, uint64_t checksum)
{
    size_t offset = frl_round_up((size_t)table->size, FRL_CACHE_LINE);
    pieces[1 + 2 * table->count] = (frl_piece){NULL, offset - (size_t)table->size};
    pieces[2 + 2 * table->count] = entry.piece;
    table->records[table->count++] = (record){entry.id, offset, entry.piece.size, checksum};
    table->size = offset + entry.piece.size;
}

static int compare_orders(const void *left, const void *right)
{
    const frl_packed *a = left;
    const frl_packed *b = right;
    return (a->order > b->order) - (a->order < b->order);
}

frl_error *frl_weight_cache_write(const frl_weight_cache *cache, const frl_allocator *allocator,
                                  size_t count, frl_packed *added)
{
    qsort(added, count, sizeof *added, compare_orders);
    size_t most = cache->count + count;
    size_t table_bytes = sizeof(contents) + most * sizeof(record);
    contents *table = frl_allocate(allocator, table_bytes);
    frl_piece *pieces = frl_allocate(allocator, (1 + 2 * most) * sizeof *pieces);
    frl_error *error = NULL;
    if (table && pieces) {
        *table = (contents){.stamp = cache->stamp, .size = table_bytes};
        pieces[0] = (frl_piece){table, table_bytes};
        for (size_t i = 0; i < cache->count; i++) {
            const record *old = &contents_of(cache)->records[i];
            frl_piece piece = {cache->file.bytes + old->offset, (size_t)old->bytes};
            if (is_sound(cache, i))
                append(table, pieces, (frl_packed){old->id, piece}, old->checksum);
        }
        for (size_t i = 0; i < count; i++)
            append(table, pieces, added[i], frl_checksum_pieces(1, &added[i].piece));
        error =
            frl_cache_write_indexed(cache->name, allocator, 1 + 2 * (size_t)table->count, pieces);
    } else {
        error = frl_out_of_memory();
    }
    frl_release(allocator, table);
    frl_release(allocator, pieces);
    return error;
}
