/* The geometry that convolutions and pools share. */
#ifndef FRL_GRAPH_RULES_WINDOW_H
#define FRL_GRAPH_RULES_WINDOW_H

#include "graph/rules/operands.h"

enum {
    FRL_MOST_SPATIAL = 3
};

/* The values of the window's attributes, whatever the shapes. */
bool frl_check_window(const frl_layer *layer);
/* Expands a layer that is channels-first, or has one spatial axis, to one that is neither. */
bool frl_window_expand(frl_layer *layer, frl_tensor **results);
/* Makes STRIDES, DILATIONS and PADS explicit, and sets the output's shape. */
bool frl_window_resolve(frl_layer *layer, const int64_t *kernel, int64_t channels);

frl_tensor *frl_channels_to_last(frl_tensor *x);
frl_tensor *frl_channels_to_first(frl_tensor *x);

#endif
