/* Finds the queries, keys and values of an attention where they were computed, whatever reshapes,
 * transposes, slices, repeats and scales a model has put in between. */
#ifndef FRL_PASSES_HEADS_H
#define FRL_PASSES_HEADS_H

#include "passes/rewrite.h"
#include "passes/walk.h"

#define FRL_MOST_HEAD_MOVES 12

typedef struct frl_head_operand {
    const frl_layer *product;
    frl_tensor *tensor;
    bool is_transposed; /* positions run along its last axis */
    bool takes_scale;   /* scalar factors on the way to it can be left out */
} frl_head_operand;

/* How the matrices of the products are counted. */
typedef struct frl_batching {
    int64_t batches;
    int64_t heads;
} frl_batching;

typedef struct frl_head_source {
    frl_tensor *tensor;
    frl_cutout cutout; /* [batches, heads, positions, depth] */
    double scale;
    size_t move_count;
    const frl_layer *moves[FRL_MOST_HEAD_MOVES]; /* backwards */
} frl_head_source;

typedef struct frl_heads {
    frl_batching batching;
    double scale; /* of queries and keys together */
    frl_head_source sources[3];
} frl_heads;

/* Both take the three in the order of ATTENTION's inputs. The first changes nothing. */
bool frl_find_heads(const frl_head_operand *operands, frl_heads *heads);
/* Layers made after it also come from the scales that were left out. */
void frl_make_heads(const frl_heads *heads, frl_tensor **inputs);

#endif
