/* The services that a backend has from `open` to `close`. */
#include <stdarg.h>
#include <stdio.h>

#include "runtime/registry.h"

const char *frl_context_option(const frl_context *context, const char *key)
{
    if (!frl_list_has(context->backend.option_keys, key))
        return frl_option(context->registry->options, key);
    char own_key[256];
    snprintf(own_key, sizeof own_key, "%s.%s", context->backend.name, key);
    return frl_option(context->registry->options, own_key);
}

void *frl_context_allocate(frl_context *context, size_t bytes)
{
    return frl_allocate(&context->registry->options->allocator, bytes);
}

void frl_context_release(frl_context *context, void *memory)
{
    frl_release(&context->registry->options->allocator, memory);
}

void frl_context_log(frl_context *context, frl_severity severity, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    frl_log(context->registry->options, severity, "%s: %s", context->backend.name, message);
}

void frl_context_set_device(frl_context *context, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context->device, sizeof context->device, format, arguments);
    va_end(arguments);
}

frl_pool *frl_context_pool(const frl_context *context)
{
    return context->registry->options->pool;
}
