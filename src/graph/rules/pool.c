#include "graph/rules/quantised.h"
#include "graph/rules/window.h"

bool frl_pool_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (!frl_check_function(
            layer, FRL_FUNCTIONS(FRL_FN_MAX, FRL_FN_MEAN, FRL_FN_ADD, FRL_FN_L2, FRL_FN_ARG_MAX)) ||
        !frl_check_domain(layer, x, "the input", FRL_ON_NUMBERS) || !frl_check_window(layer) ||
        !frl_check_clamp(layer))
        return false;
    return frl_function_of(layer) == FRL_FN_ARG_MAX ? frl_give_type(layer, 0, FRL_INT64)
                                                    : frl_give_type_of(layer, x);
}

static bool works_on_stored_values(const frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    frl_function function = frl_function_of(layer);
    return function == FRL_FN_ARG_MAX ? !frl_is_per_axis(x)
                                      : frl_same_encoding(x, layer->outputs[0]) &&
                                            (function == FRL_FN_MAX || function == FRL_FN_MEAN);
}

bool frl_pool_expand(frl_layer *layer, frl_tensor **results)
{
    if (frl_any_quantised(layer) && !works_on_stored_values(layer))
        return frl_through_float(layer, results);
    return frl_window_expand(layer, results);
}

bool frl_pool_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    int spatial = x->rank - 2;
    int64_t window[FRL_MOST_SPATIAL];
    if (!frl_read_list(layer, FRL_ATTR_WINDOW, spatial, 0, window))
        return false;
    for (int i = 0; i < spatial; i++)
        window[i] = window[i] ? window[i] : x->dims[i + 1];
    frl_layer_set_ints(layer, FRL_ATTR_WINDOW, (size_t)spatial, window);
    if (frl_function_of(layer) != FRL_FN_MEAN && frl_function_of(layer) != FRL_FN_L2)
        frl_layer_unset(layer, FRL_ATTR_COUNT_PADDING);
    return frl_window_resolve(layer, window, x->dims[x->rank - 1]);
}
