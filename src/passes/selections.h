/* Layers that pick some indices along one axis, and leave the other axes alone. */
#ifndef FRL_PASSES_SELECTIONS_H
#define FRL_PASSES_SELECTIONS_H

#include "passes/rewrite.h"

/* Longer axes are not worth a list of indices. */
#define FRL_MOST_CHANNELS 8192

typedef struct frl_selection {
    int axis;
    size_t count;
    int64_t whole;          /* the axis's size in the input */
    const int64_t *indices; /* of a GATHER; or else: */
    int64_t start;
    int64_t step;
} frl_selection;

/* True of a SLICE along one axis, and of a GATHER by a list of valid constant indices. */
bool frl_selection_of(const frl_layer *layer, frl_selection *selection);

static inline int64_t frl_selected(const frl_selection *selection, size_t place)
{
    if (!selection->indices)
        return selection->start + (int64_t)place * selection->step;
    int64_t index = selection->indices[place];
    return index < 0 ? index + selection->whole : index;
}

/* Whether this is a CONV, if not NULL, whose weights can be reordered (output_order.c). */
bool frl_has_constant_weights(const frl_layer *layer);
/* Output channel i becomes what channel order[i] was. */
void frl_reorder_outputs(frl_layer *conv, const int64_t *order);

#endif
