/* Which input pixels lie under each output pixel's window. */
#ifndef FRL_BACKENDS_REF_WINDOW_H
#define FRL_BACKENDS_REF_WINDOW_H

#include "backends/ref/values.h"

typedef struct frl_ref_window_axis {
    int64_t input;
    int64_t output;
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t leading;
    int64_t trailing;
} frl_ref_window_axis;

/* A layer with two spatial axes has a first one of size 1 here. */
typedef struct frl_ref_window {
    frl_ref_window_axis axes[3];
    bool transposed;
    int64_t pixels; /* of the output, over the whole batch */
} frl_ref_window;

/* `tap` counts through the kernel, and `source` through the input's pixels, batch included. */
typedef void frl_tap_fn(void *context, uint64_t tap, int64_t source);

frl_ref_window frl_ref_window_of(const frl_layer *layer, const int64_t *kernel);
/* Visits, in row-major order, the taps that do not fall on padding. */
void frl_visit_taps(const frl_ref_window *window, int64_t pixel, frl_tap_fn *visit, void *context);
/* How many taps fall on the input or on its padding. */
double frl_padded_taps(const frl_ref_window *window, int64_t pixel);

#endif
