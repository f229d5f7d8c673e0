/* The thread pool. ferrule.h and backend.h declare the rest of it. */
#ifndef FRL_BASE_POOL_H
#define FRL_BASE_POOL_H

#include "base/thread.h"

frl_error *frl_pool_new(const frl_allocator *allocator, size_t threads, frl_priority priority,
                        frl_pool **pool);
/* Takes and returns NULL too. frl_pool_free undoes it. */
frl_pool *frl_pool_retain(frl_pool *pool);

/* The cores that this process may use, by its affinity and its cgroup's quota (cores.c). */
size_t frl_usable_cores(void);
/* That quota, or SIZE_MAX, from the text of /proc/self/cgroup and the folder of the groups. */
size_t frl_cgroup_cores(const char *membership, const char *mount);

#endif
