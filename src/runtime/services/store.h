/* What a network's plans share: packed weights, compiled kernels, uploaded constants. An entry
 * lives while a workload holds it, and a new plan is built before an old one goes, so none is made
 * twice. */
#ifndef FRL_RUNTIME_SERVICES_STORE_H
#define FRL_RUNTIME_SERVICES_STORE_H

#include <stdatomic.h>

#include "base/lock.h"
#include "base/memory.h"
#include "ferrule/backend.h"
#include "runtime/services/weight_cache.h"

typedef struct frl_store_entry frl_store_entry;
typedef struct frl_slab frl_slab;

typedef struct frl_store {
    const frl_allocator *allocator;
    frl_lock table_lock; /* for the table and its entries' holders */
    frl_store_entry **buckets;
    size_t bucket_count;
    size_t count;
    size_t generation;
    frl_store_entry *kept;
    atomic_size_t bytes;
    atomic_size_t fills;

    /* For the rest. It is taken first, and held while an entry is filled: a second thread wants to
     * wait, not to pack the same. An entry joins the table only once it is whole. */
    frl_lock fill_lock;
    const frl_model *model;
    size_t recently_filled; /* bytes, since the model's pages were last given back */
    bool has_settled;       /* before that, reading the model may have left pages too */
    frl_weight_cache cache;
    /* Whose cache is still to be opened. That reads the whole model, so it waits to be needed. */
    const frl_network *uncached;
    bool has_unsaved;
    frl_slab *slab;    /* the latest */
    size_t slab_bytes; /* of them all */
} frl_store;

void frl_store_init(frl_store *store, const frl_allocator *allocator, const frl_model *model);
/* Every entry must have been let go. */
void frl_store_free(frl_store *store);

/* Keys of different owners never match. An entry that persists needs its backend. */
frl_error *frl_store_hold(frl_store *store, const void *owner, const frl_context *backend,
                          const frl_shared *shared, frl_cancellation *cancellation,
                          frl_store_entry **entry);
/* After a plan is built: gives back the pages that packing read, and brings the cache up to date.
 * An error is the cache's, and harms nothing else. */
frl_error *frl_store_settle(frl_store *store, frl_cancellation *cancellation);
void *frl_store_memory(const frl_store_entry *entry);
size_t frl_store_bytes(const frl_store_entry *entry);
/* Makes an entry that is held last as long as the store. */
void frl_store_keep(frl_store *store, frl_store_entry *entry);
void frl_store_let_go(frl_store *store, frl_store_entry *entry);

#endif
