/* Nodes of the host that run as one network, on the host's own tensors. */
#ifndef FRL_DELEGATE_PARTITION_H
#define FRL_DELEGATE_PARTITION_H

#include "decode.h"

/* What a partition is made of. Numbers are those of the host's nodes and tensors. */
typedef struct frl_host_part {
    size_t node_count;
    const size_t *nodes; /* in an order in which they can run */
    size_t output_count;
    const int64_t *outputs;
} frl_host_part;

typedef struct frl_host_partition frl_host_partition;

/* Only while the delegate claims nodes. It fails as creating a network does, and errors call the
 * host's node N "layer N". */
frl_error *frl_host_partition_create(host_context *context, const frl_options *options,
                                     const frl_host_part *part, frl_host_partition **partition);
void frl_host_partition_free(frl_host_partition *partition);
/* Plans for the present shapes of the host's tensors, and gives the outputs theirs. */
frl_error *frl_host_partition_prepare(frl_host_partition *partition, host_context *context);
frl_error *frl_host_partition_run(frl_host_partition *partition, host_context *context);

#endif
