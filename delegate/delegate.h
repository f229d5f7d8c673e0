/* The delegate: its settings, and how it takes nodes from the host. */
#ifndef FRL_DELEGATE_DELEGATE_H
#define FRL_DELEGATE_DELEGATE_H

#include "partition.h"

typedef struct frl_host_settings {
    frl_options *options;
    bool has_threads; /* or else the host's number holds */
    bool must_claim_all;
} frl_host_settings;

/* Takes Ferrule's keys and Arm NN's. Free the options also after an error. */
frl_error *frl_host_read_settings(size_t count, const char *const *keys, const char *const *values,
                                  frl_host_settings *settings);

/* A partition that the host has yet to ask for. */
typedef struct frl_host_offer {
    int first_node;
    frl_host_partition *partition; /* NULL if its nodes only make constants */
} frl_host_offer;

typedef struct frl_host_claim {
    frl_arena arena;
    host_ints *nodes;
    size_t offer_count;
    frl_host_offer *offers;
} frl_host_claim;

/* Chooses the nodes that the backends can run, and makes their partitions. Start `claim` with its
 * arena's allocator, and free it also after an error. */
frl_error *frl_host_choose_nodes(host_context *context, const frl_host_settings *settings,
                                 frl_host_claim *claim);
void frl_host_claim_free(frl_host_claim *claim);

#endif
