/* A chain is the elementwise layers at the end of a workload. Each block of the result goes through
 * all of them while it is in the cache, and only the last writes to the output. */
#ifndef FRL_CPU_FUSION_CHAIN_H
#define FRL_CPU_FUSION_CHAIN_H

#include "backends/cpu/space.h"

enum {
    /* Each may have an operand, and the first two; the output is one more. A SELECT counts twice,
     * as does a conversion with scales along an axis. */
    FRL_CPU_MOST_LINKS = FRL_CPU_SPACE_OPERANDS - 2
};

typedef struct frl_cpu_operand {
    size_t slot;
    size_t element_bytes;
    ptrdiff_t strides[FRL_CPU_SPACE_RANK];
    /* For a constant that is one short row: `copies` of it, end to end, so that as many rows of the
     * other operands can pass as one. */
    const void *repeated;
    size_t copies;
    const void *own; /* the values, if they are the link's and not in a slot */
} frl_cpu_operand;

typedef struct frl_cpu_link {
    const frl_layer *layer;
    frl_cpu_map_fn *kernel;
    frl_cpu_math math;
    double cycles; /* for a vector */
    size_t arity, result_bytes;
    /* NULL stands for the value that comes down the chain. */
    const frl_cpu_operand *operands[FRL_CPU_UFUNC_OPERANDS];
    /* The scales and zero points of frl_cpu_tensor_with_scales, which become two more operands. */
    const void *along_axis[2];
} frl_cpu_link;

typedef struct frl_cpu_chain {
    size_t rank;
    size_t dims[FRL_CPU_SPACE_RANK];
    frl_cpu_operand output;
    frl_cpu_link *links;
    size_t link_count;
    size_t value_bytes; /* of an element as it enters */
    size_t widest;      /* of any element on the way */
    double cycles;      /* for an element */
    size_t buffers[2];
    const frl_cpu_operand *addend; /* of a link that the head has absorbed */
} frl_cpu_chain;

/* A rectangle of the output. Only a workload that is all chain has more than one plane. */
typedef struct frl_cpu_block {
    frl_cpu_span rows, columns;
    size_t plane;
} frl_cpu_block;

typedef struct frl_cpu_target {
    char *y;
    size_t stride;
} frl_cpu_target;

bool frl_cpu_is_elementwise(const frl_layer *layer);
/* Whether `next` can follow in a chain whose value is now `value`. After a head, its other operand
 * must be one that the head's rows and columns can walk. */
bool frl_cpu_chain_can_take(const frl_layer *next, const frl_tensor *value, bool has_head);
void frl_cpu_chain_needs(const frl_layer *whole, frl_needs *needs);

/* Makes the chain of the members after `build->layer`, whose columns are then the output's last
 * axis; or of all the members, if that layer is elementwise itself. */
frl_error *frl_cpu_chain_create(frl_cpu_build *build, frl_cpu_chain *chain);
/* Takes scratch for blocks of up to this many elements. */
void frl_cpu_chain_reserve(frl_cpu_build *build, frl_cpu_chain *chain, size_t elements);

/* Where a head is to put a block before it calls frl_cpu_chain_finish. */
frl_cpu_target frl_cpu_chain_target(const frl_cpu_chain *chain, const frl_cpu_task *task,
                                    frl_cpu_block block);
void frl_cpu_chain_finish(const frl_cpu_chain *chain, const frl_cpu_task *task,
                          frl_cpu_block block);

/* The same, for a block that the head has put at `from`. */
void frl_cpu_chain_finish_from(const frl_cpu_chain *chain, const frl_cpu_task *task,
                               frl_cpu_block block, frl_cpu_target from);

/* Makes one link of neighbours that a kernel takes together. */
void frl_cpu_join_links(const frl_cpu_kernels *kernels, frl_cpu_chain *chain);

/* Each moves the chain's first link into the head's result, if a kernel can do it there. */
void frl_cpu_absorb_addend(const frl_cpu_build *build, frl_cpu_chain *chain,
                           frl_cpu_result *result);
frl_error *frl_cpu_absorb_activation(frl_cpu_build *build, frl_cpu_chain *chain,
                                     frl_cpu_result *result);
/* Points what was absorbed at one block's part of it. */
void frl_cpu_aim_absorbed(const frl_cpu_chain *chain, const frl_cpu_task *task, frl_cpu_block block,
                          frl_cpu_result *result);

/* Chooses the kernel and constants for one elementwise layer. */
frl_error *frl_cpu_link_create(frl_cpu_build *build, const frl_layer *layer, frl_cpu_link *link);
/* The ufunc that computes the layer, or NULL; and the rest of its link, if there is one. */
const frl_cpu_ufunc *frl_cpu_ufunc_for(const frl_cpu_kernels *kernels, const frl_layer *layer);
frl_error *frl_cpu_ufunc_link_create(frl_cpu_build *build, const frl_layer *layer,
                                     frl_cpu_link *link);
/* The same for a layer that has integers on either side. */
bool frl_cpu_supports_integer_link(const frl_layer *layer, frl_reason *reason);
frl_error *frl_cpu_integer_link_create(frl_cpu_build *build, const frl_layer *layer,
                                       frl_cpu_link *link);
/* The kernel for the table in `link->math`, of bytes to bytes. */
frl_error *frl_cpu_choose_byte_table(frl_cpu_build *build, frl_cpu_link *link);
/* The integers of a QUANTISE or DEQUANTISE, if they have scales along an axis; or NULL. */
const frl_tensor *frl_cpu_tensor_with_scales(const frl_layer *layer);

/* What any layer says of its first input, its result and its constants. */
frl_cpu_math frl_cpu_math_of(const frl_layer *layer);
/* Whether rescale_integers can make the layer's result from values of up to this size. */
bool frl_cpu_check_rescale_of(const frl_layer *layer, double reach, frl_reason *reason);

#endif
