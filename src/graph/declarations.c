#include "graph/declarations.h"

#include "graph/model.h"

static const frl_declarations *declarations_of(const frl_model *model)
{
    static const frl_declarations none = {FRL_NO_METADATA};
    return model->declarations ? model->declarations : &none;
}

const frl_metadata *frl_model_metadata(const frl_model *model)
{
    return &declarations_of(model)->metadata;
}

size_t frl_model_declared_graph_count(const frl_model *model)
{
    return declarations_of(model)->graph_count;
}

size_t frl_model_declared_signature_count(const frl_model *model)
{
    return declarations_of(model)->signature_count;
}

const frl_declared_graph *frl_model_declared_graph(const frl_model *model, size_t index)
{
    const frl_declarations *all = declarations_of(model);
    return index < all->graph_count ? &all->graphs[index].graph : NULL;
}

const frl_declared_tensor *frl_model_declared_tensor(const frl_model *model, size_t graph,
                                                     size_t index)
{
    const frl_declared_graph *found = frl_model_declared_graph(model, graph);
    if (!found || index >= found->tensor_count)
        return NULL;
    return &declarations_of(model)->graphs[graph].tensors[index];
}

const frl_declared_signature *frl_model_declared_signature(const frl_model *model, size_t index)
{
    const frl_declarations *all = declarations_of(model);
    return index < all->signature_count ? &all->signatures[index] : NULL;
}
