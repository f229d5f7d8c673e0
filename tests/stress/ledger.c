#include "ledger.h"

#include <stdlib.h>
#include <string.h>

static void *allocate(void *user, size_t bytes, size_t alignment)
{
    ledger *self = user;
    void *memory = NULL;
    if (++self->allocations == self->failing || (self->refuses && self->refuses(self, bytes)) ||
        posix_memalign(&memory, alignment, bytes))
        return NULL;
    self->taken_bytes += bytes;
    self->live++;
    return memset(memory, 0xcd, bytes);
}

static void release(void *user, void *memory)
{
    ((ledger *)user)->live--;
    free(memory);
}

void count_allocations(frl_options *options, ledger *counts)
{
    frl_options_set_allocator(options,
                              &(frl_allocator){sizeof(frl_allocator), counts, allocate, release});
}
