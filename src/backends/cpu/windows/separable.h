/* Resizing and pooling over any axes, in two passes.
 *
 * A line is the last axis if the layer works along it, and otherwise the last two: pixels of some
 * channels. The first pass mixes whole lines of the input, for all the outer axes at once. The
 * second mixes along the line: pixel by pixel if a pixel fills a vector, or else with an output in
 * each lane. */
#ifndef FRL_CPU_WINDOWS_SEPARABLE_H
#define FRL_CPU_WINDOWS_SEPARABLE_H

#include "backends/cpu/fusion/chain.h"
#include "terms.h"

typedef struct frl_cpu_separable {
    frl_cpu_step step;
    frl_cpu_chain chain;
    frl_cpu_mix mix;
    frl_cpu_axis_terms outer[FRL_MAX_RANK]; /* with no terms if the layer only copies along it */
    size_t outer_count, line_terms;
    bool stages; /* the first pass has something to do */
    frl_cpu_axis_terms across;
    size_t channels, element_bytes;
    bool is_planar; /* the line is the last axis */
    frl_cpu_split lines, pixels;
    frl_cpu_span *sources;     /* the input pixels of each span of `pixels` */
    size_t *offsets;           /* of the pixel that each output copies, if lanes do not */
    frl_cpu_lane_mixing lanes; /* if it has taps */
    frl_cpu_math clamp;
    frl_cpu_rank_fn *rank;
    frl_cpu_ranking ranking;
    size_t staged_stride;
    size_t terms, starts, line_divisors, staged, divisors, unranked; /* in scratch */
} frl_cpu_separable;

void frl_cpu_separable_run(const void *step, const frl_cpu_task *task);

#endif
