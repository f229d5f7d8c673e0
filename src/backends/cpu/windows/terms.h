/* Along one axis of a RESIZE or a POOL, the inputs of each output and their weights. */
#ifndef FRL_CPU_WINDOWS_TERMS_H
#define FRL_CPU_WINDOWS_TERMS_H

#include "backends/cpu/cpu.h"

/* Output i has the terms from starts[i] up to starts[i + 1]: at least one. A
 * term's place is its input's index. */
typedef struct frl_cpu_axis_terms {
    size_t output, stride;
    size_t most; /* terms of any one output */
    frl_cpu_term *terms;
    uint32_t *starts;
    float *divisors; /* of a mean: this axis's factor of each output's */
} frl_cpu_axis_terms;

/* Whether the layer does more than copy along that axis of its input. */
bool frl_cpu_works_along(const frl_layer *layer, int axis);
/* A bound on the terms of one output. */
double frl_cpu_most_terms(const frl_layer *layer, int axis);
/* Whether every output has a term, and the lists are of a sensible size. */
bool frl_cpu_check_terms(const frl_layer *layer, frl_reason *reason);
/* For inputs that are `stride` bytes apart. */
frl_error *frl_cpu_list_terms(frl_cpu_build *build, const frl_layer *layer, int axis, size_t stride,
                              frl_cpu_axis_terms *list);

/* From constant indices [terms, outputs] into `inputs` floats and one zero after them. */
frl_error *frl_cpu_list_gathered_terms(frl_cpu_build *build, const frl_tensor *indices,
                                       size_t inputs, frl_cpu_axis_terms *list);

/* Replaces the `count` terms by their products with those of one output along a further axis, whose
 * places count in steps of `pitch`. Returns how many there now are. */
static inline size_t frl_cpu_cross_terms(frl_cpu_term *terms, size_t count,
                                         const frl_cpu_term *others, size_t other_count,
                                         size_t pitch)
{
    for (size_t i = count; i--;) {
        const frl_cpu_term own = terms[i];
        for (size_t j = 0; j < other_count; j++)
            terms[i * other_count + j] =
                (frl_cpu_term){own.offset + others[j].offset, own.weight * others[j].weight,
                               own.place + others[j].place * (int32_t)pitch};
    }
    return count * other_count;
}

/* The weight of a sample at some distance, for cubic interpolation. */
static inline double frl_cpu_cubic_weight(double distance, double alpha)
{
    if (distance <= 1)
        return ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1;
    return distance < 2 ? alpha * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

#endif
