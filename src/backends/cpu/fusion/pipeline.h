/* A pipeline is windowed layers, each with its chain, that feed one another a few lines at a time.
 * What passes between them stays in the cache, and takes no room in the arena. */
#ifndef FRL_CPU_FUSION_PIPELINE_H
#define FRL_CPU_FUSION_PIPELINE_H

#include "backends/cpu/cpu.h"

enum {
    FRL_CPU_MOST_SECTIONS = 8,
    FRL_CPU_MOST_PIPED_LAYERS = 24,
};

/* Runs the fused layers that have its own address as what was compiled for them. */
extern const frl_cpu_op frl_cpu_pipeline_op;

/* Whether the layer can head a section. */
bool frl_cpu_can_pipe(const frl_cpu *cpu, const frl_layer *layer);
/* Whether two or more sections, given by their heads, are quicker as one pipeline. */
bool frl_cpu_pipeline_pays(const frl_cpu *cpu, const frl_layer *const *heads, size_t count);

#endif
