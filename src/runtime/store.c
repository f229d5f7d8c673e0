#include "runtime/store.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/hash.h"
#include "graph/model.h"

enum {
    /* Of packed weights, after which the model's own copy of them is given back. */
    RELEASE_BYTES = 128 * 1024
};

struct frl_store_entry {
    frl_store_entry *next;
    uint64_t hash;
    const void *owner;
    size_t holders;
    void *memory;
    size_t bytes;
    size_t counted_bytes;
    uint64_t cache_id; /* 0 unless it persists */
    bool is_mapped;    /* from the cache */
    void (*destroy)(void *memory);
    size_t key_bytes;
    char key[];
};

void frl_store_init(frl_store *store, const frl_allocator *allocator, const frl_model *model)
{
    *store = (frl_store){.allocator = allocator, .model = model};
    pthread_mutex_init(&store->lock, NULL);
}

void frl_store_free(frl_store *store)
{
    if (!store->allocator)
        return;
    frl_release(store->allocator, (void *)store->buckets);
    frl_weight_cache_close(&store->cache, store->allocator);
    pthread_mutex_destroy(&store->lock);
}

static frl_store_entry **bucket_of(const frl_store *store, uint64_t hash)
{
    return &store->buckets[hash & (store->bucket_count - 1)];
}

static void link_entry(frl_store *store, frl_store_entry *entry)
{
    frl_store_entry **bucket = bucket_of(store, entry->hash);
    entry->next = *bucket;
    *bucket = entry;
}

static frl_error *make_room(frl_store *store)
{
    if (store->count < store->bucket_count)
        return NULL;
    frl_store_entry **old = store->buckets;
    size_t old_count = store->bucket_count;
    size_t count = old_count ? 4 * old_count : 64;
    frl_store_entry **buckets = frl_allocate(store->allocator, count * sizeof(void *));
    if (!buckets)
        return frl_out_of_memory();
    store->buckets = buckets;
    store->bucket_count = count;
    for (size_t i = 0; i < old_count; i++) {
        for (frl_store_entry *entry = old[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(store, entry);
        }
    }
    frl_release(store->allocator, (void *)old);
    return NULL;
}

static void free_entry(frl_store *store, frl_store_entry *entry)
{
    if (!entry->is_mapped)
        frl_release(store->allocator, entry->memory);
    frl_release(store->allocator, entry);
}

static void release_model_pages(frl_store *store)
{
    for (size_t i = 0; i < store->model->file_count; i++)
        frl_release_pages(&store->model->files[i]);
    store->recently_filled = 0;
}

static frl_error *map_or_fill(frl_store *store, const frl_shared *shared, frl_store_entry *entry)
{
    if (entry->cache_id)
        entry->memory = (void *)frl_weight_cache_find(&store->cache, entry->cache_id, entry->bytes);
    entry->is_mapped = entry->memory != NULL;
    if (entry->is_mapped)
        return NULL;
    entry->memory = frl_allocate(store->allocator, entry->bytes);
    if (!entry->memory)
        return frl_out_of_memory();
    FRL_TRY(shared->fill(shared->argument, entry->memory));
    store->fills++;
    store->has_unsaved |= entry->cache_id != 0;
    store->recently_filled += entry->bytes;
    if (store->recently_filled >= RELEASE_BYTES)
        release_model_pages(store);
    return NULL;
}

static frl_error *find_or_fill(frl_store *store, const void *owner, const char *name,
                               const frl_shared *shared, frl_store_entry **found)
{
    FRL_TRY(make_room(store));
    uint64_t hash = frl_hash_bytes(0, shared->key, shared->key_bytes);
    for (frl_store_entry *entry = *bucket_of(store, hash); entry; entry = entry->next) {
        if (entry->hash == hash && entry->owner == owner && entry->key_bytes == shared->key_bytes &&
            !memcmp(entry->key, shared->key, shared->key_bytes)) {
            entry->holders++;
            *found = entry;
            return NULL;
        }
    }

    frl_store_entry *entry = frl_allocate(store->allocator, sizeof *entry + shared->key_bytes);
    if (!entry)
        return frl_out_of_memory();
    *entry = (frl_store_entry){.hash = hash,
                               .owner = owner,
                               .holders = 1,
                               .bytes = shared->bytes,
                               .counted_bytes =
                                   shared->device_bytes ? shared->device_bytes : shared->bytes,
                               .destroy = shared->destroy,
                               .key_bytes = shared->key_bytes};
    memcpy(entry->key, shared->key, shared->key_bytes);
    if (shared->persists && store->uncached) {
        frl_weight_cache_open(&store->cache, store->uncached);
        store->uncached = NULL;
    }
    if (shared->persists && !shared->destroy && store->cache.name.folder)
        entry->cache_id = frl_hash_bytes(hash, name, strlen(name));
    frl_error *error = map_or_fill(store, shared, entry);
    if (error) {
        free_entry(store, entry);
        return error;
    }
    link_entry(store, entry);
    store->count++;
    store->bytes += entry->counted_bytes;
    *found = entry;
    return NULL;
}

/* The lock is held while an entry is filled: a second thread wants to wait, not to pack it too. */
frl_error *frl_store_hold(frl_store *store, const void *owner, const char *name,
                          const frl_shared *shared, frl_store_entry **entry)
{
    pthread_mutex_lock(&store->lock);
    frl_error *error = find_or_fill(store, owner, name, shared, entry);
    pthread_mutex_unlock(&store->lock);
    return error;
}

static frl_error *save(const frl_store *store)
{
    frl_packed *added = frl_allocate(store->allocator, store->count * sizeof *added);
    if (!added)
        return frl_out_of_memory();
    size_t count = 0;
    for (size_t i = 0; i < store->bucket_count; i++) {
        for (const frl_store_entry *entry = store->buckets[i]; entry; entry = entry->next) {
            if (entry->cache_id && !entry->is_mapped)
                added[count++] = (frl_packed){entry->cache_id, {entry->memory, entry->bytes}};
        }
    }
    frl_error *error = frl_weight_cache_write(&store->cache, store->allocator, count, added);
    frl_release(store->allocator, added);
    return error;
}

frl_error *frl_store_settle(frl_store *store)
{
    pthread_mutex_lock(&store->lock);
    if (store->recently_filled || !store->has_settled)
        release_model_pages(store);
    store->has_settled = true;
    frl_error *error = store->has_unsaved ? save(store) : NULL;
    store->has_unsaved = false;
    pthread_mutex_unlock(&store->lock);
    return error;
}

void *frl_store_memory(const frl_store_entry *entry)
{
    return entry->memory;
}

void frl_store_let_go(frl_store *store, frl_store_entry *entry)
{
    pthread_mutex_lock(&store->lock);
    bool last = --entry->holders == 0;
    if (last) {
        frl_store_entry **link = bucket_of(store, entry->hash);
        while (*link != entry)
            link = &(*link)->next;
        *link = entry->next;
        store->count--;
        store->bytes -= entry->counted_bytes;
    }
    pthread_mutex_unlock(&store->lock);
    if (!last)
        return;
    if (entry->destroy)
        entry->destroy(entry->memory);
    free_entry(store, entry);
}
