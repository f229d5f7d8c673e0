/* The operators that make each output from a list of inputs, with the kernels of jobs/mixing.h. */
#ifndef FRL_CPU_WINDOWS_WINDOWS_H
#define FRL_CPU_WINDOWS_WINDOWS_H

#include "backends/cpu/cpu.h"

extern const frl_cpu_op frl_cpu_separable_op, frl_cpu_grid_sample_op, frl_cpu_pool_places_op;
extern const frl_cpu_op frl_cpu_frame_op; /* which has a kernel of its own */

/* Whether a RESIZE or a POOL is better done an axis at a time than by its own operator. */
bool frl_cpu_is_separable(const frl_layer *layer);
bool frl_cpu_is_pool_of_places(const frl_layer *layer);

/* Each gives the operator that runs the layer together with the only user of its result, so that
 * this result is never stored; or NULL. */
const frl_cpu_op *frl_cpu_resize_with(const frl_layer *resize, const frl_layer *user);
const frl_cpu_op *frl_cpu_grid_sample_with(const frl_layer *sample, const frl_layer *user);
/* Joins a PAD by one zero with a fixed gather and a sum, if they follow it as in Col2Im. */
frl_error *frl_cpu_join_gathered_sum(frl_part *part, const frl_layer *pad);

#endif
