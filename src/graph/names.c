#include "graph/names.h"

#include "support/suggest.h"

static bool put(frl_name_map *names, const char *name, frl_tensor *tensor)
{
    return !name[0] || frl_name_map_put(names, name, strlen(name), tensor);
}

frl_error *frl_map_names(const frl_graph *graph, frl_name_map *names)
{
    bool fits = true;
    FRL_EACH_LAYER (layer, graph)
        fits &= put(names, frl_layer_origin_name(layer, 0), layer->outputs[0]);
    FRL_EACH_LAYER (layer, graph) {
        for (size_t i = 0; i < layer->output_count; i++)
            fits &= put(names, layer->outputs[i]->name, layer->outputs[i]);
    }
    return fits ? NULL : frl_out_of_memory();
}

frl_error *frl_find_name(const frl_graph *graph, const frl_name_map *names, const char *name,
                         const frl_tensor **tensor)
{
    *tensor = frl_name_map_get(names, name, strlen(name));
    if (*tensor)
        return NULL;
    frl_suggestion suggestion = {.wanted = name};
    FRL_EACH_LAYER (layer, graph) {
        for (size_t i = 0; i < layer->output_count; i++) {
            if (layer->outputs[i]->name[0])
                frl_suggestion_offer(&suggestion, layer->outputs[i]->name);
        }
    }
    return frl_suggestion_append(
        &suggestion, frl_error_create(FRL_ERROR_OPTION, "no layer gives a tensor '%s'", name));
}
