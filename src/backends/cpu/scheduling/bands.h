/* Tasks for a layer that makes images line by line: each is a band of lines, and then its chain. */
#ifndef FRL_CPU_SCHEDULING_BANDS_H
#define FRL_CPU_SCHEDULING_BANDS_H

#include "backends/cpu/fusion/chain.h"

typedef struct frl_cpu_bands {
    frl_cpu_chain chain;
    frl_cpu_split lines; /* of one image */
    size_t width, channels;
} frl_cpu_bands;

typedef struct frl_cpu_band {
    size_t image;
    frl_cpu_span lines;
    frl_cpu_block block;
    frl_cpu_target target;
} frl_cpu_band;

/* The layer's output is [images, lines, width, channels]. The costs are the layer's own. */
frl_error *frl_cpu_bands_create(frl_cpu_build *build, frl_cpu_bands *bands, double line_cycles,
                                size_t line_bytes);
frl_cpu_band frl_cpu_band_of(const frl_cpu_bands *bands, const frl_cpu_task *task);

#endif
