#include "runtime/network.h"

#include <stdio.h>

#include "base/dispatcher.h"
#include "base/limits.h"
#include "runtime/claims.h"

static frl_error *name_counters(frl_network *network, frl_context *context)
{
    frl_arena *arena = &network->builder.arena;
    const frl_backend *backend = &context->backend;
    context->first_counter = network->counter_count;
    context->counter_count = frl_list_length(backend->counter_names);
    for (size_t i = 0; i < context->counter_count; i++) {
        size_t size = strlen(backend->name) + strlen(backend->counter_names[i]) + 2;
        char *name = frl_arena_allocate(arena, size, 1);
        const char **names = frl_arena_grow(arena, (void *)network->counter_names,
                                            network->counter_count, sizeof(void *));
        if (!name || !names)
            return frl_out_of_memory();
        snprintf(name, size, "%s.%s", backend->name, backend->counter_names[i]);
        names[network->counter_count++] = name;
        network->counter_names = names;
    }
    return NULL;
}

static frl_error *find_backends(frl_network *network, size_t *indices, size_t *count)
{
    char *list =
        frl_arena_string(&network->builder.arena, frl_option(network->options, "backends"));
    if (!list)
        return frl_out_of_memory();
    char *rest = NULL;
    for (char *name = strtok_r(list, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        size_t index = 0;
        size_t seen = 0;
        FRL_TRY(frl_registry_find(network->registry, name, &index));
        while (seen < *count && indices[seen] != index)
            seen++;
        if (seen == *count)
            indices[(*count)++] = index;
    }
    return *count ? NULL : frl_error_create(FRL_ERROR_OPTION, "the list of backends is empty");
}

static frl_error *list_backend(frl_network *network, frl_context *context)
{
    context->index = network->backend_count;
    network->backends[network->backend_count++] = context;
    return name_counters(network, context);
}

/* The caller's own operators come last, unless the list says where. */
static frl_error *list_operators(frl_network *network)
{
    size_t index = 0;
    if (!network->options->operator_count)
        return NULL;
    FRL_TRY(frl_registry_find(network->registry, frl_custom_backend.name, &index));
    if (network->registry->contexts[index]->is_open)
        return NULL;
    FRL_TRY(frl_registry_open(network->registry, index, NULL, NULL));
    return list_backend(network, network->registry->contexts[index]);
}

/* A backend whose device is missing or broken is left out, if the list has another. */
static frl_error *open_backends(frl_network *network)
{
    frl_arena *arena = &network->builder.arena;
    frl_registry *registry = network->registry;
    size_t count = 0;
    size_t *indices = frl_arena_allocate(arena, registry->count, sizeof *indices);
    network->backends = frl_arena_allocate(arena, registry->count, sizeof(void *));
    if (!indices || !network->backends)
        return frl_out_of_memory();
    FRL_TRY(find_backends(network, indices, &count));
    for (size_t i = 0; i < count; i++) {
        if (registry->contexts[indices[i]]->backend.capabilities & FRL_PREFERS_FIXED_ROUNDING)
            FRL_TRY(frl_options_set_default(registry->options, "rounding", "fixed"));
    }

    for (size_t i = 0; i < count; i++) {
        frl_error *error = frl_registry_open(registry, indices[i], NULL, NULL);
        if (error && (!frl_allows_fallback(error) || (i + 1 == count && !network->backend_count)))
            return error;
        if (error) {
            frl_log(network->options, FRL_LOG_WARNING, "%s; going on without it",
                    frl_error_message(error));
            frl_error_free(error);
            if (!network->missing_backend)
                network->missing_backend = registry->contexts[indices[i]]->backend.name;
            continue;
        }
        FRL_TRY(list_backend(network, registry->contexts[indices[i]]));
    }
    FRL_TRY(list_operators(network));
    return frl_kinds_gather(&network->kinds, arena, network->backend_count, network->backends);
}

static void infer_custom(void *user, frl_layer *layer)
{
    const frl_network *network = user;
    for (size_t i = 0; i < network->backend_count; i++) {
        const frl_context *context = network->backends[i];
        if (context->backend.infer && context->backend.infer(context->state, layer))
            return;
    }
}

static frl_error *prepare_model(frl_network *network)
{
    FRL_TRY(frl_simplify(network, true));
    FRL_TRY(frl_program_create(network));
    FRL_TRY(frl_claims_make(network));
    if (!frl_option_number(network->options, "keep_model"))
        frl_model_let_weights_go(network->model);
    network->store.uncached = network;
    FRL_TRY(frl_plan_ahead(network));
    return frl_check_cancelled(network->builder.cancellation);
}

static frl_error *prepare(frl_network *network)
{
    network->memory_limit = frl_option_number(network->options, "memory_limit");
    network->timeout_ms = frl_option_number(network->options, "timeout_ms");
    network->cache_capacity = (int64_t)frl_option_number(network->options, "cache_capacity");
    network->cache_limit = (int64_t)frl_option_number(network->options, "cache_limit");
    network->cache_size = (size_t)frl_option_number(network->options, "plan_cache");
    network->builder =
        (frl_builder){.arena.allocator = network->allocator, .resolver = &network->resolver};
    network->builder.budget = frl_budget_of(network->model, FRL_NETWORK_FOLDED_BYTES,
                                            network->memory_limit, &network->builder.arena);
    frl_store_init(&network->store, network->allocator, network->model);
    FRL_TRY(open_backends(network));
    network->resolver =
        (frl_resolver){network, frl_option_is(network->options, "rounding", "fixed"),
                       frl_evaluate_layer, infer_custom, network->memory_limit};
    network->resolver.fast_math = frl_option_number(network->options, "fast_math");
    if (frl_option_is(network->options, "quantise_inputs", "always"))
        network->resolver.quantise_inputs = FRL_QUANTISE_ALWAYS;
    if (frl_option_is(network->options, "quantise_inputs", "never"))
        network->resolver.quantise_inputs = FRL_QUANTISE_NEVER;
    network->resolver.widens_floats =
        network->backends[0]->backend.capabilities & FRL_CAN_WIDEN_FLOATS;
    return NULL;
}

frl_error *frl_network_begin(frl_model *model, const frl_options *options, frl_network **network)
{
    *network = NULL;
    if (!model)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the model is NULL");
    frl_registry *registry = NULL;
    FRL_TRY(frl_registry_create(options, &registry));
    frl_network *created = frl_allocate(&registry->options->allocator, sizeof *created);
    if (!created) {
        frl_registry_free(registry);
        return frl_out_of_memory();
    }
    atomic_init(&created->references, 1);
    created->model = frl_model_retain(model);
    created->registry = registry;
    created->options = registry->options;
    created->allocator = &registry->options->allocator;

    frl_error *error = prepare(created);
    if (error)
        frl_network_free(created);
    else
        *network = created;
    return error;
}

frl_error *frl_network_create(frl_model *model, const frl_options *options, frl_network **network)
{
    FRL_TRY(frl_network_begin(model, options, network));
    frl_cancellation cancellation = frl_options_cancellation(options);
    (*network)->builder.cancellation = (*network)->resolver.cancellation = &cancellation;
    frl_error *error = frl_cancellation_conclude(&cancellation, "loading", prepare_model(*network));
    (*network)->builder.cancellation = (*network)->resolver.cancellation = NULL;
    error = frl_model_wrap_error(model, error);
    if (error) {
        frl_network_free(*network);
        *network = NULL;
    }
    return error;
}

frl_network *frl_network_retain(frl_network *network)
{
    atomic_fetch_add(&network->references, 1);
    return network;
}

void frl_network_free(frl_network *network)
{
    if (!network || atomic_fetch_sub(&network->references, 1) > 1)
        return;
    frl_dispatcher_free(network->dispatcher);
    frl_plan_cache_clear(network);
    for (size_t i = 0; i < network->stage_count && network->model->references > 1; i++)
        frl_claims_end(network->stages[i]);
    frl_store_free(&network->store);
    frl_builder_free(&network->builder);
    frl_model_release(network->model);
    frl_registry *registry = network->registry;
    frl_release(network->allocator, network);
    frl_registry_free(registry);
}

size_t frl_network_input_count(const frl_network *network)
{
    return network->input_count;
}

size_t frl_network_output_count(const frl_network *network)
{
    return network->output_count;
}

const frl_tensor *frl_network_input(const frl_network *network, size_t index)
{
    return index < network->input_count ? frl_graph_input(network->graph, index) : NULL;
}

const frl_tensor *frl_network_output(const frl_network *network, size_t index)
{
    return index < network->output_count ? frl_graph_output(network->graph, index) : NULL;
}

static frl_error *find_port(const frl_network *network, const char *what, const char *name,
                            const frl_tensor *(*port)(const frl_network *, size_t), size_t *index)
{
    for (*index = 0; port(network, *index); ++*index) {
        if (!strcmp(port(network, *index)->name, name))
            return NULL;
    }
    frl_suggestion suggestion = {.wanted = name};
    for (size_t i = 0; port(network, i); i++)
        frl_suggestion_offer(&suggestion, port(network, i)->name);
    frl_error *error = frl_error_create(FRL_ERROR_INPUT, "there is no %s '%s'", what, name);
    return frl_model_wrap_error(network->model, frl_suggestion_append(&suggestion, error));
}

frl_error *frl_network_find_input(const frl_network *network, const char *name, size_t *index)
{
    return find_port(network, "input", name, frl_network_input, index);
}

frl_error *frl_network_find_output(const frl_network *network, const char *name, size_t *index)
{
    return find_port(network, "output", name, frl_network_output, index);
}

size_t frl_network_backend_count(const frl_network *network)
{
    return network->backend_count;
}

const char *frl_network_backend_name(const frl_network *network, size_t index)
{
    return index < network->backend_count ? network->backends[index]->backend.name : NULL;
}

const char *frl_network_backend_device(const frl_network *network, size_t index)
{
    return index < network->backend_count ? network->backends[index]->device : NULL;
}
