/* Which inputs the outputs of a windowed layer read, along one axis. */
#ifndef FRL_CPU_AXIS_H
#define FRL_CPU_AXIS_H

#include "cpu.h"

/* Padding, then input from `first` on, then padding. */
typedef struct frl_cpu_coverage {
    size_t before, inside, after, first;
} frl_cpu_coverage;

/* The input that `outputs` neighbours cover. */
static inline size_t frl_cpu_reach(frl_cpu_axis axis, size_t outputs)
{
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
}

static inline bool frl_cpu_is_pointwise(frl_cpu_axis axis)
{
    return axis.kernel == 1 && axis.stride == 1 && !axis.pad && axis.input == axis.output;
}

static inline bool frl_cpu_is_padded(frl_cpu_axis axis)
{
    return axis.pad || frl_cpu_reach(axis, axis.output) > axis.input;
}

static inline frl_cpu_coverage frl_cpu_cover(frl_cpu_axis axis, frl_cpu_span outputs)
{
    const int64_t reach = (int64_t)frl_cpu_reach(axis, outputs.count);
    const int64_t start = (ptrdiff_t)(outputs.first * axis.stride - axis.pad);
    const int64_t before = frl_clamp(-start, 0, reach);
    const int64_t end = frl_clamp((int64_t)axis.input - start, before, reach);
    return (frl_cpu_coverage){(size_t)before, (size_t)(end - before), (size_t)(reach - end),
                              (size_t)(start + before)};
}

/* Where the input lies that as many outputs again will add, if `unit_bytes` lie between inputs. */
static inline frl_cpu_prefetch frl_cpu_input_after(frl_cpu_axis axis, frl_cpu_span outputs,
                                                   const char *x, size_t unit_bytes)
{
    const frl_cpu_coverage read = frl_cpu_cover(axis, outputs);
    return (frl_cpu_prefetch){x + (read.first + read.inside) * unit_bytes,
                              outputs.count * axis.stride * unit_bytes};
}

#endif
