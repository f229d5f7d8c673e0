/* Depthwise convolution with one output for each channel, by itself or in front of a product. */
#ifndef FRL_CPU_DEPTHWISE_H
#define FRL_CPU_DEPTHWISE_H

#include "weights.h"

typedef struct frl_cpu_filtering {
    frl_cpu_depthwise_fn *kernel;
    const char *kernel_name;
    frl_cpu_depthwise job;
    frl_cpu_finish finish;
    size_t x_slot;
    /* For one line of output. */
    double line_cycles;
    size_t line_bytes;
} frl_cpu_filtering;

/* Whether the convolution is one that the depthwise kernels take. */
bool frl_cpu_is_depthwise(const frl_layer *layer);
frl_error *frl_cpu_filtering_create(const frl_cpu_build *build, frl_cpu_filtering *filtering);
/* Takes scratch for runs of up to this many lines. */
void frl_cpu_filtering_reserve(frl_cpu_build *build, frl_cpu_filtering *filtering, size_t lines);
void frl_cpu_filter_lines(const frl_cpu_filtering *filtering, const frl_cpu_task *task,
                          size_t image, frl_cpu_span lines, frl_cpu_target target);

#endif
