/* The pages of a paged file that hold one large constant. They stay in memory while anyone holds
 * them, and go back to the system when nobody does. To hold them after that reads them from the
 * file again and checks them, so a holder sees the original bytes or gets an error.
 *
 * All of this may be called from any thread, except to begin and merge. Holding, letting go and
 * keeping do nothing to NULL. */
#ifndef FRL_BASE_EXTENT_H
#define FRL_BASE_EXTENT_H

#include "base/lock.h"
#include "base/read_file.h"

typedef struct frl_extent {
    const frl_file *file;
    size_t file_index; /* in its model */
    size_t offset;
    size_t bytes;
    struct frl_extent *owner; /* itself, or the one that it has been merged into */

    frl_lock lock;
    size_t holders;
    bool is_kept;
    bool is_absent;
    bool has_checksum;
    uint64_t checksum;

    atomic_int shortness; /* what graph/exactness.c found of the values, for when they are absent */
} frl_extent;

/* Sorts the extents, and merges those that overlap, as those of tied weights do. Returns how many
 * owners are left at the front. Each has one holder. */
size_t frl_extents_merge(frl_extent **extents, size_t count);

/* It is not held if this fails. */
frl_error *frl_extent_hold(frl_extent *extent);
void frl_extent_let_go(frl_extent *extent);
/* Holds it for good, however often this is called. */
frl_error *frl_extent_keep(frl_extent *extent);
/* Of its bytes, whether or not they are in memory. */
uint64_t frl_extent_checksum(frl_extent *extent);

#endif
