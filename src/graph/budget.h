/* What folding may cost. A few bytes of a file can describe hours of arithmetic on constants, so
 * each builder that folds has a budget for all of it, and leaves the rest to the run. */
#ifndef FRL_GRAPH_BUDGET_H
#define FRL_GRAPH_BUDGET_H

#include "base/name_map.h"

/* Work is counted in elements, each about as slow as one addition on `ref`. */
typedef struct frl_fold_cost {
    double work;
    double bytes;
} frl_fold_cost;

typedef enum frl_fold_mode {
    FRL_FOLD_ALL,
    FRL_FOLD_AFFORDABLE,
    /* Also whatever is in proportion to its inputs, as when a pass transposes or scales weights. */
    FRL_FOLD_REWRITES,
    FRL_FOLD_NOTHING,
} frl_fold_mode;

/* All zeros folds everything. */
typedef struct frl_budget {
    frl_fold_mode mode;
    /* A layer that is too costly still becomes a recipe, for passes to read but not to compute.
     * frl_unfold_costly then turns those that are left back into layers. */
    bool postpones;
    frl_fold_cost for_weights; /* for what is in proportion to a stored constant */
    frl_fold_cost for_anything;
    frl_name_map paid; /* the keys of recipes */
} frl_budget;

/* `most_bytes` is for constants that do not come from the model's weights. */
frl_budget frl_budget_of(const frl_model *model, uint64_t most_bytes, uint64_t memory_limit,
                         frl_arena *arena);
/* Pays for folding a resolved layer, if its builder can. `key` is NULL if the layer is computed at
 * once, and otherwise the recipe's, which lasts. */
bool frl_budget_pay(frl_layer *layer, const uint64_t *key);

/* The multiplications of a resolved layer, or of a fused one's members. */
uint64_t frl_layer_macs(const frl_layer *layer);

#endif
