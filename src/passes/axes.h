/* Layers that work in any order of axes, and how to say the same in another order. */
#ifndef FRL_PASSES_AXES_H
#define FRL_PASSES_AXES_H

#include "passes/rewrite.h"

/* How many of the first inputs are permuted with the layer; 0 if it cannot be permuted. */
size_t frl_permuted_inputs(const frl_layer *layer);
/* The rank of the layer's permutations. Inputs that broadcast may have fewer axes, and so may the
 * output. */
int frl_working_rank(const frl_layer *layer);
/* Whether the permutation takes the layer away from the order in which it runs fastest. */
bool frl_slows(const frl_layer *layer, const frl_permutation *permutation);
/* What happens to the output, which may lack some axes, when the layer is permuted. */
frl_permutation frl_output_permutation(const frl_layer *layer, const frl_permutation *permutation);
/* Builds the permuted layer, with transposes on its inputs, and gives its output. */
frl_tensor *frl_permute_layer(const frl_layer *layer, const frl_permutation *permutation);

#endif
