/* The backend that runs the operators of frl_options_add_operator. Its state is its context. */
#include "ferrule/operator.h"
#include "graph/graph.h"
#include "runtime/services/registry.h"

static const frl_operator *operator_of(const frl_context *context, const frl_layer *layer)
{
    if (layer->op != FRL_OP_CUSTOM)
        return NULL;
    return frl_options_operator(context->registry->options,
                                frl_layer_bytes(layer, FRL_ATTR_NAME, NULL));
}

static bool infer(void *context, frl_layer *layer)
{
    const frl_operator *custom = operator_of(context, layer);
    frl_error *error = custom && custom->shape ? custom->shape(custom->user, layer) : NULL;
    if (error)
        frl_graph_fail_with(layer->graph, frl_layer_wrap_error(layer, error));
    return custom != NULL;
}

static bool supports(void *context, const frl_layer *layer, frl_reason *reason)
{
    return operator_of(context, layer) ||
           frl_refuse(reason, "it runs only the operators that the program added");
}

static frl_error *run(const frl_call *call)
{
    const frl_operator *custom = call->data;
    return custom->run(custom->user, call);
}

static frl_error *create(void *context, const frl_layer *layer, frl_workload *workload)
{
    const frl_operator *custom = operator_of(context, layer);
    frl_workload_set_run(workload, custom->name, run, custom);
    return NULL;
}

const frl_backend frl_custom_backend = {
    .size = sizeof(frl_backend),
    .abi_version = FRL_BACKEND_ABI,
    .name = "custom",
    .description = "the program's own operators",
    .capabilities = FRL_CAN_RUN_CUSTOM,
    .infer = infer,
    .supports = supports,
    .create = create,
};
