/* What the replacements for the peers' libraries share. */
#ifndef FRL_DROPIN_COMMON_H
#define FRL_DROPIN_COMMON_H

#include "ferrule/backend.h"
#include "ferrule/metadata.h"

#define DROPIN_COUNT(array) (sizeof(array) / sizeof *(array))

enum {
    DROPIN_ALIGNMENT = 64 /* of tensors, as both peers promise */
};

/* Sets `threads`, and then the options in FERRULE_OPTIONS, which overrule the program. */
frl_error *dropin_create_options(int threads, frl_options **options);
/* Whether FERRULE_OPTIONS sets this key. */
bool dropin_sets(const char *key);
/* Sets the option "shape.NAME". A size may be FRL_OPEN. */
frl_error *dropin_set_shape(frl_options *options, const char *name, int rank, const int64_t *dims);
/* Options such as `carry` change a network's ports, which a peer's program cannot follow. */
frl_error *dropin_check_ports(const frl_network *network, const frl_declared_graph *graph);

/* Aligned memory for free(), also for 0 bytes; or NULL. */
void *dropin_allocate(size_t bytes);

#endif
