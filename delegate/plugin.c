/* What LiteRT calls: the two functions of an external delegate, and the kernel of a partition. */
#include <stdlib.h>

#include "base/limits.h"
#include "base/lock.h"
#include "base/options.h"
#include "delegate.h"

typedef struct delegate {
    host_delegate base;
    frl_host_settings settings;
    size_t pool_threads;   /* what the options' pool was asked for */
    frl_lock lock;         /* interpreters on several threads may share a delegate */
    frl_host_claim *claim; /* while the host replaces its nodes */
} delegate;

static host_status conclude(host_context *context, frl_error *error)
{
    if (!error)
        return HOST_OK;
    context->report(context, "ferrule: %s\n", frl_error_message(error));
    frl_error_free(error);
    return HOST_ERROR;
}

static void *create_kernel(host_context *context, const char *parameters, size_t size)
{
    const host_subset *subset = (const void *)parameters;
    const frl_host_claim *claim = ((const delegate *)subset->delegate->state)->claim;
    frl_host_offer *offer = claim->offers;
    while (offer + 1 < claim->offers + claim->offer_count &&
           offer->first_node != subset->nodes->values[0])
        offer++;
    frl_host_partition *partition = offer->partition;
    offer->partition = NULL;
    return partition;
}

static void destroy_kernel(host_context *context, void *partition)
{
    frl_host_partition_free(partition);
}

static host_status prepare_kernel(host_context *context, host_node *node)
{
    return conclude(context, node->state ? frl_host_partition_prepare(node->state, context) : NULL);
}

static host_status invoke_kernel(host_context *context, host_node *node)
{
    return conclude(context, node->state ? frl_host_partition_run(node->state, context) : NULL);
}

/* All the partitions of an interpreter share one pool. */
static frl_error *choose_pool(delegate *self, const host_context *context)
{
    const frl_host_settings *settings = &self->settings;
    frl_options *options = settings->options;
    size_t threads = settings->has_threads
                         ? (size_t)frl_option_number(options, "threads")
                         : (size_t)frl_clamp(context->threads, 0, FRL_MAX_THREADS);
    if (options->pool && threads == self->pool_threads)
        return NULL;
    frl_pool *pool = NULL;
    FRL_TRY(frl_pool_create(threads, &pool));
    frl_options_set_pool(options, pool);
    frl_pool_free(pool);
    self->pool_threads = threads;
    return NULL;
}

static host_status claim_nodes(host_context *context, host_delegate *base)
{
    static const host_kernel kernel = {
        .create = create_kernel,
        .destroy = destroy_kernel,
        .prepare = prepare_kernel,
        .invoke = invoke_kernel,
        .custom_name = "Ferrule",
        .version = 1,
    };
    delegate *self = base->state;
    frl_lock_take(&self->lock, NULL);
    frl_host_claim claim = {.arena.allocator = &self->settings.options->allocator};
    self->claim = &claim;
    frl_error *error = choose_pool(self, context);
    host_status status =
        conclude(context, error ? error : frl_host_choose_nodes(context, &self->settings, &claim));
    if (status == HOST_OK)
        status = context->replace_nodes(context, kernel, claim.nodes, base);
    self->claim = NULL;
    frl_host_claim_free(&claim);
    frl_lock_release(&self->lock);
    return status;
}

FRL_API host_delegate *tflite_plugin_create_delegate(const char *const *keys,
                                                     const char *const *values, size_t count,
                                                     void (*report)(const char *message));
FRL_API void tflite_plugin_destroy_delegate(host_delegate *base);

host_delegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values,
                                             size_t count, void (*report)(const char *message))
{
    delegate *self = malloc(sizeof *self);
    frl_host_settings settings = {0};
    /* LiteRT's Python binding passes an int, whose upper half need not be clear. */
    frl_error *error = self ? frl_host_read_settings((unsigned)count, keys, values, &settings)
                            : frl_out_of_memory();
    if (error) {
        if (report)
            report(frl_error_message(error));
        frl_error_free(error);
        frl_options_free(settings.options);
        free(self);
        return NULL;
    }
    *self = (delegate){{self, claim_nodes, .flags = HOST_FOLLOWS_RESIZES}, settings};
    return &self->base;
}

void tflite_plugin_destroy_delegate(host_delegate *base)
{
    if (!base)
        return;
    delegate *self = base->state;
    frl_options_free(self->settings.options);
    free(self);
}
