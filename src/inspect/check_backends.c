#include "base/options.h"
#include "ferrule/inspect.h"
#include "runtime/running/runner.h"

frl_error *frl_runner_check_backends(const frl_runner *runner)
{
    const frl_network *network = runner->network;
    if (network->missing_backend)
        return frl_error_create(FRL_ERROR_BACKEND,
                                "backend '%s' is unusable here, so the result would say nothing "
                                "about it",
                                network->missing_backend);
    /* The default list asks for the usual way of running, and not for one backend. */
    const frl_options defaults = {0};
    if (frl_option_is(network->options, "backends", frl_option(&defaults, "backends")) ||
        frl_runner_backend_steps(runner, 0) > 0)
        return NULL;
    for (size_t i = 1; i < network->backend_count; i++) {
        if (frl_runner_backend_steps(runner, i) > 0)
            return frl_error_create(FRL_ERROR_BACKEND,
                                    "backend '%s' ran no layer, so the result would say nothing "
                                    "about it; explain gives its reasons",
                                    frl_network_backend_name(network, 0));
    }
    return NULL;
}

const char *frl_layer_refusal(const frl_layer *layer, size_t index, const char **backend)
{
    size_t count = 0;
    for (const frl_refusal *each = frl_task_of(layer)->refusals; each; each = each->earlier)
        count++;
    if (index >= count)
        return NULL;
    const frl_refusal *refusal = frl_task_of(layer)->refusals;
    while (--count > index)
        refusal = refusal->earlier;
    *backend = refusal->backend->backend.name;
    return refusal->reason;
}
