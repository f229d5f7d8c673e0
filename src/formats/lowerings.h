/* Operators that both TFLite and ONNX have, and that take several layers. */
#ifndef FRL_FORMATS_LOWERINGS_H
#define FRL_FORMATS_LOWERINGS_H

#include "graph/graph.h"

/* Whether each index is each of `depth` classes, which run along a new axis. */
frl_tensor *frl_lower_one_hot(frl_tensor *indices, frl_tensor *depth, int64_t axis);
/* Reverses the first so many steps of each sequence. */
frl_tensor *frl_lower_reverse_sequence(frl_tensor *x, frl_tensor *lengths, int64_t step_axis,
                                       int64_t batch_axis);

/* A random operator's place in its sequence, as a uint64 state that the caller must update. Only a
 * seeded one begins at `start`. */
frl_tensor *frl_lower_noise_counter(frl_graph *graph, const char *name, bool is_seeded,
                                    uint64_t start);
/* The class that each of `fractions` [B, N], from 0 up to 1, draws by `weights` [B, classes]. */
frl_tensor *frl_lower_draws(frl_tensor *weights, frl_tensor *fractions, frl_type type);

/* For the N columns of `words`, int64 keys that are ordered as the columns are in a dictionary. It
 * sorts each row, merges neighbouring rows' ranks, and repeats until one is left. */
frl_tensor *frl_lower_dictionary_keys(frl_tensor *words);

/* The distinct values of a list. All three are int64. */
typedef struct frl_distinct {
    frl_tensor *firsts;  /* where each first appears */
    frl_tensor *counts;  /* how often it does */
    frl_tensor *inverse; /* which of them each item of the list is */
} frl_distinct;

/* In ascending order, or else in the order in which they appear. */
frl_distinct frl_lower_unique(frl_tensor *list, bool sorted);

enum {
    FRL_MOST_LOOP_VALUES = 8
};

/* A LOOP of so many steps. Its first values are carried, and the others stay the same. */
typedef struct frl_counted_loop {
    frl_graph *body;
    frl_tensor *counter; /* in the body: an int64 scalar */
    /* As the body sees them. Put each carried one's next value in its place; once the loop has
     * ended, its last value is there. */
    frl_tensor *values[FRL_MOST_LOOP_VALUES];
    frl_tensor *steps;
    size_t carried_count, argument_count;
    frl_tensor *arguments[FRL_MOST_LOOP_VALUES + 3];
} frl_counted_loop;

/* A value that is not carried may be NULL. */
frl_counted_loop frl_begin_counted(frl_tensor *steps, size_t carried_count, size_t count,
                                   frl_tensor *const *values);
/* Each of `slices`, which are the body's, becomes the stack of its values. */
void frl_end_counted(frl_counted_loop *loop, size_t count, frl_tensor **slices);

/* An error's message, less the label of that operator's layer. */
const char *frl_reason_in(const frl_error *error, const char *name);
/* Begins the layer that leaves an operator to a plug-in. `refusal` is the error that lowering it
 * gave, or NULL if the reader does not know it. */
frl_layer *frl_begin_custom(frl_graph *graph, const char *name, size_t input_count,
                            frl_tensor *const *inputs, const frl_error *refusal);

#endif
