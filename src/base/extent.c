#include "base/extent.h"

#include <stdlib.h>

#include "base/checksum.h"
#include "base/error.h"
#include "numerics/checked.h"

static int compare_places(const void *left, const void *right)
{
    const frl_extent *a = *(frl_extent *const *)left;
    const frl_extent *b = *(frl_extent *const *)right;
    if (a->file_index != b->file_index)
        return a->file_index < b->file_index ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

size_t frl_extents_merge(frl_extent **extents, size_t count)
{
    if (count)
        qsort((void *)extents, count, sizeof(void *), compare_places);
    size_t owners = 0;
    for (size_t i = 0; i < count; i++) {
        frl_extent *next = extents[i];
        frl_extent *last = owners ? extents[owners - 1] : NULL;
        if (last && last->file == next->file && next->offset < last->offset + last->bytes) {
            last->bytes = FRL_MAX(last->bytes, next->offset + next->bytes - last->offset);
            last->is_kept |= next->is_kept;
            next->owner = last;
        } else {
            extents[owners++] = next;
        }
    }
    return owners;
}

/* The fields change in an order that is right at every step, so a forked child can carry on. */
static frl_extent *lock_owner(frl_extent *extent)
{
    frl_lock_take(&extent->owner->lock, NULL);
    return extent->owner;
}

static uint64_t checksum_now(const frl_extent *extent)
{
    return frl_checksum(extent->file->bytes + extent->offset, extent->bytes);
}

static uint64_t first_checksum(frl_extent *extent)
{
    if (!extent->has_checksum) {
        extent->checksum = checksum_now(extent);
        atomic_signal_fence(memory_order_seq_cst);
        extent->has_checksum = true;
    }
    return extent->checksum;
}

static frl_error *restore(frl_extent *extent)
{
    if (!extent->is_absent)
        return NULL;
    frl_error *error = frl_file_load_unchecked(extent->file, extent->offset, extent->bytes);
    extent->is_absent = error || checksum_now(extent) != extent->checksum;
    if (!extent->is_absent)
        return NULL;
    frl_error_free(error);
    frl_file_discard(extent->file, extent->offset, extent->bytes);
    return frl_file_changed("after its weights were packed, and this needs them as they were "
                            "stored; to keep them, hold the model and set keep_model=1");
}

frl_error *frl_extent_hold(frl_extent *extent)
{
    if (!extent)
        return NULL;
    extent = lock_owner(extent);
    frl_error *error = restore(extent);
    extent->holders += !error;
    frl_lock_release(&extent->lock);
    return error;
}

frl_error *frl_extent_keep(frl_extent *extent)
{
    if (!extent)
        return NULL;
    extent = lock_owner(extent);
    frl_error *error = restore(extent);
    extent->is_kept |= !error;
    frl_lock_release(&extent->lock);
    return error;
}

void frl_extent_let_go(frl_extent *extent)
{
    if (!extent)
        return;
    extent = lock_owner(extent);
    if (--extent->holders == 0 && !extent->is_kept) {
        first_checksum(extent);
        extent->is_absent = true;
        frl_file_discard(extent->file, extent->offset, extent->bytes);
    }
    frl_lock_release(&extent->lock);
}

uint64_t frl_extent_checksum(frl_extent *extent)
{
    extent = lock_owner(extent);
    uint64_t checksum = first_checksum(extent);
    frl_lock_release(&extent->lock);
    return checksum;
}
