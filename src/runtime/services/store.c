#include "runtime/services/store.h"

#include "base/error.h"
#include "graph/model.h"
#include "numerics/checked.h"
#include "support/hash.h"

enum {
    /* Of packed weights, after which a mapped model's copy of them is given back. */
    RELEASE_BYTES = 128 * 1024,
    /* Of the model's bytes that no slab has yet been made for. */
    LEAST_LEFT_FOR_SLAB = 2560 * 1024,
    LARGEST_SLAB = 64 << 20,
    LARGEST_SLAB_ENTRY = 8 << 20,
    /* A slab has room for this many of the entry that starts it, so that little is left over. */
    LEAST_SLAB_OPENER = 256, /* a smaller entry may only describe one that needs no slab */
    ENTRIES_PER_SLAB = 32,
};

/* Huge pages that entries share. This takes the first cache line. */
struct frl_slab {
    frl_slab *earlier;
    size_t bytes;
    size_t used;
};

struct frl_store_entry {
    frl_store_entry *next;
    uint64_t hash;
    const void *owner;
    atomic_size_t holders;
    frl_store_entry *next_kept;
    atomic_bool is_kept;
    bool is_in_slab;
    size_t generation; /* of the table that it is in */
    void *memory;
    size_t bytes;
    size_t counted_bytes;
    uint64_t cache_id; /* 0 unless it persists */
    bool is_cached;    /* its memory is the cache's */
    size_t order;      /* in which it was filled */
    void (*destroy)(void *memory);
    size_t key_bytes;
    char key[];
};

void frl_store_init(frl_store *store, const frl_allocator *allocator, const frl_model *model)
{
    *store = (frl_store){.allocator = allocator, .model = model};
}

/* A forked child cannot trust a table that a thread of its parent was changing, and starts another.
 * The entries of the old one serve those who hold them. */
static void lock_table(frl_store *store)
{
    if (frl_lock_take(&store->table_lock, NULL) == FRL_LOCK_TAKEN)
        return;
    store->buckets = NULL;
    store->bucket_count = store->count = 0;
    store->generation++;
}

/* Returns false, without the lock, if it was cancelled while it waited. */
static bool lock_filling(frl_store *store, frl_cancellation *cancellation)
{
    const frl_lock_outcome outcome = frl_lock_take(&store->fill_lock, cancellation);
    if (outcome == FRL_LOCK_TAKEN_OVER && store->uncached)
        store->cache = (frl_weight_cache){0}; /* it may be half open */
    return outcome != FRL_LOCK_CANCELLED;
}

void frl_store_free(frl_store *store)
{
    if (!store->allocator)
        return;
    for (frl_store_entry *entry = store->kept, *next; entry; entry = next) {
        next = entry->next_kept;
        frl_store_let_go(store, entry);
    }
    lock_filling(store, NULL);
    lock_table(store);
    frl_release(store->allocator, (void *)store->buckets);
    for (frl_slab *slab = store->slab, *earlier; slab; slab = earlier) {
        earlier = slab->earlier;
        frl_release(store->allocator, slab);
    }
    frl_weight_cache_close(&store->cache, store->allocator);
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
    if (entry->destroy)
        entry->destroy(entry->memory);
    if (!entry->is_cached && !entry->is_in_slab)
        frl_release(store->allocator, entry->memory);
    frl_release(store->allocator, entry);
}

static void release_model_pages(frl_store *store)
{
    for (size_t i = 0; i < store->model->file_count; i++)
        frl_file_release_mapping(store->model->files[i]);
    store->recently_filled = 0;
}

/* Slabs double in size, up to what is left of the model. */
static frl_slab *add_slab(frl_store *store, size_t entry_bytes)
{
    const uint64_t left = store->model->stored_bytes - store->slab_bytes;
    const size_t wanted = FRL_MAX(store->slab_bytes, ENTRIES_PER_SLAB * entry_bytes);
    const size_t bytes = (size_t)FRL_MIN(frl_round_up(FRL_MIN(wanted, LARGEST_SLAB), FRL_HUGE_PAGE),
                                         left - left % FRL_HUGE_PAGE);
    frl_slab *slab = left >= LEAST_LEFT_FOR_SLAB && entry_bytes <= bytes / 2
                         ? frl_allocate_raw(store->allocator, bytes, FRL_HUGE_PAGE)
                         : NULL;
    if (!slab)
        return NULL;
    *slab = (frl_slab){store->slab, bytes, FRL_CACHE_LINE};
    store->slab_bytes += bytes;
    return store->slab = slab;
}

/* Taking small pages is a fifth of a cold start, and streaming weights from them misses the TLB. So
 * entries that last share huge pages, unless they fill several by themselves. */
static void *take_from_slab(frl_store *store, size_t bytes)
{
#ifdef FRL_SEPARATE_ALLOCATIONS
    return NULL;
#endif
    if (bytes > LARGEST_SLAB_ENTRY)
        return NULL;
    bytes = frl_round_up(FRL_MAX(bytes, 1), FRL_CACHE_LINE);
    frl_slab *slab = store->slab;
    if (!slab || bytes > slab->bytes - slab->used)
        slab = bytes < LEAST_SLAB_OPENER ? NULL : add_slab(store, bytes);
    if (!slab)
        return NULL;
    char *memory = (char *)slab + slab->used;
    slab->used += bytes;
    frl_populate(memory, bytes);
    return memory;
}

struct frl_blob {
    const frl_allocator *allocator;
    frl_store_entry *entry;
};

void *frl_blob_allocate(frl_blob *blob, size_t bytes)
{
    frl_release(blob->allocator, blob->entry->memory);
    blob->entry->bytes = bytes;
    return blob->entry->memory = frl_allocate(blob->allocator, FRL_MAX(bytes, 1));
}

static frl_error *compile(const frl_store *store, const frl_shared *shared, frl_store_entry *entry)
{
    FRL_TRY(shared->compile(shared->argument, &(frl_blob){store->allocator, entry}));
    return entry->memory ? NULL
                         : frl_error_create(FRL_ERROR_BACKEND, "`compile` allocated no blob");
}

static frl_error *fill(frl_store *store, const frl_shared *shared, frl_cancellation *cancellation,
                       frl_store_entry *entry)
{
    entry->memory = shared->serves_every_shape ? take_from_slab(store, entry->bytes) : NULL;
    entry->is_in_slab = entry->memory != NULL;
    if (!entry->is_in_slab)
        entry->memory = frl_allocate_raw(store->allocator, entry->bytes, 1);
    if (!entry->memory)
        return frl_out_of_memory();
    FRL_TRY(frl_copy_cancellably(entry->memory, NULL, entry->bytes, cancellation));
    return shared->fill(shared->argument, entry->memory);
}

static frl_error *load_or_fill(frl_store *store, const frl_shared *shared,
                               frl_cancellation *cancellation, frl_store_entry *entry)
{
    if (entry->cache_id)
        entry->memory =
            (void *)frl_weight_cache_find(&store->cache, entry->cache_id, &entry->bytes);
    entry->is_cached = entry->memory != NULL;
    if (entry->is_cached)
        return NULL;
    FRL_TRY(shared->compile ? compile(store, shared, entry)
                            : fill(store, shared, cancellation, entry));
    entry->destroy = shared->destroy;
    FRL_TRY(frl_check_cancelled(cancellation)); /* since `fill` may have stopped early */
    entry->order = store->fills++;
    store->has_unsaved |= entry->cache_id != 0;
    store->recently_filled += entry->bytes;
    if (store->recently_filled >= RELEASE_BYTES)
        release_model_pages(store);
    return NULL;
}

/* Holds the entry, if there is one. */
static frl_store_entry *find(frl_store *store, const void *owner, const frl_shared *shared,
                             uint64_t hash)
{
    lock_table(store);
    frl_store_entry *entry = store->count ? *bucket_of(store, hash) : NULL;
    while (entry &&
           (entry->hash != hash || entry->owner != owner || entry->key_bytes != shared->key_bytes ||
            memcmp(entry->key, shared->key, shared->key_bytes) != 0))
        entry = entry->next;
    if (entry)
        entry->holders++;
    frl_lock_release(&store->table_lock);
    return entry;
}

static frl_error *publish(frl_store *store, frl_store_entry *entry)
{
    lock_table(store);
    frl_error *error = make_room(store);
    if (!error) {
        entry->generation = store->generation;
        link_entry(store, entry);
        store->count++;
        store->bytes += entry->counted_bytes;
    }
    frl_lock_release(&store->table_lock);
    return error;
}

static frl_error *find_or_fill(frl_store *store, const void *owner, const frl_context *backend,
                               const frl_shared *shared, uint64_t hash,
                               frl_cancellation *cancellation, frl_store_entry **found)
{
    *found = find(store, owner, shared, hash);
    if (*found)
        return NULL;

    frl_store_entry *entry = frl_allocate(store->allocator, sizeof *entry + shared->key_bytes);
    if (!entry)
        return frl_out_of_memory();
    *entry = (frl_store_entry){.hash = hash,
                               .owner = owner,
                               .holders = 1,
                               .bytes = shared->bytes,
                               .key_bytes = shared->key_bytes};
    memcpy(entry->key, shared->key, shared->key_bytes);
    if (shared->persists && store->uncached) {
        frl_weight_cache_open(&store->cache, store->uncached);
        store->uncached = NULL;
    }
    if (shared->persists && backend && !shared->destroy && store->cache.name.folder)
        entry->cache_id =
            frl_hash_word(frl_hash_word(hash, shared->bytes), frl_weight_cache_owner(backend));
    frl_error *error = load_or_fill(store, shared, cancellation, entry);
    entry->counted_bytes = shared->device_bytes ? shared->device_bytes : entry->bytes;
    if (!error)
        error = publish(store, entry);
    if (error) {
        free_entry(store, entry);
        return error;
    }
    *found = entry;
    return NULL;
}

frl_error *frl_store_hold(frl_store *store, const void *owner, const frl_context *backend,
                          const frl_shared *shared, frl_cancellation *cancellation,
                          frl_store_entry **entry)
{
    const uint64_t hash = frl_hash_bytes(0, shared->key, shared->key_bytes);
    *entry = find(store, owner, shared, hash);
    if (*entry)
        return NULL;
    if (!lock_filling(store, cancellation))
        return frl_check_cancelled(cancellation);
    frl_error *error = find_or_fill(store, owner, backend, shared, hash, cancellation, entry);
    frl_lock_release(&store->fill_lock);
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
            if (entry->cache_id && !entry->is_cached)
                added[count++] =
                    (frl_packed){entry->cache_id, {entry->memory, entry->bytes}, entry->order};
        }
    }
    frl_error *error = frl_weight_cache_write(&store->cache, store->allocator, count, added);
    frl_release(store->allocator, added);
    return error;
}

frl_error *frl_store_settle(frl_store *store, frl_cancellation *cancellation)
{
    if (!lock_filling(store, cancellation))
        return NULL;
    if (store->recently_filled || !store->has_settled)
        release_model_pages(store);
    store->has_settled = true;
    frl_error *error = NULL;
    if (store->has_unsaved) {
        lock_table(store);
        error = save(store);
        frl_lock_release(&store->table_lock);
    }
    store->has_unsaved = false;
    frl_lock_release(&store->fill_lock);
    return error;
}

void *frl_store_memory(const frl_store_entry *entry)
{
    return entry->memory;
}

size_t frl_store_bytes(const frl_store_entry *entry)
{
    return entry->bytes;
}

void frl_store_keep(frl_store *store, frl_store_entry *entry)
{
    if (entry->is_kept)
        return;
    lock_table(store);
    if (!entry->is_kept) {
        entry->is_kept = true;
        entry->holders++;
        entry->next_kept = store->kept;
        store->kept = entry;
    }
    frl_lock_release(&store->table_lock);
}

void frl_store_let_go(frl_store *store, frl_store_entry *entry)
{
    /* Only the last holder needs the lock, which takes a system call. */
    for (size_t holders = entry->holders; holders > 1;) {
        if (atomic_compare_exchange_weak(&entry->holders, &holders, holders - 1))
            return;
    }
    lock_table(store);
    bool last = --entry->holders == 0;
    if (last && entry->generation == store->generation) {
        frl_store_entry **link = bucket_of(store, entry->hash);
        while (*link != entry)
            link = &(*link)->next;
        *link = entry->next;
        store->count--;
    }
    frl_lock_release(&store->table_lock);
    if (!last)
        return;
    store->bytes -= entry->counted_bytes;
    free_entry(store, entry);
}
