/* What the kernel of FRAME is given. kernels.h has the rules for all kernels. */
#ifndef FRL_CPU_JOBS_FRAME_H
#define FRL_CPU_JOBS_FRAME_H

#include "numerics/frame.h"

enum {
    /* Four for each plane's taps, three for the components, and the mask. */
    FRL_CPU_FRAME_WORDS = 16,
};

struct frl_cpu_framing {
    frl_frame_layout layout; /* without the planes that no channel uses */
    frl_frame_channel channels[3];
    size_t channel_count;
    bool gives_bytes;
    size_t width;

    const uint8_t *pixels;
    float transform[2][3];
    size_t first_row, rows;
    char *y; /* the whole dense output */
    /* FRL_CPU_FRAME_WORDS words for each column, rounded up to whole vectors, and aligned. */
    void *scratch;
};

#endif
