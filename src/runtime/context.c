/* The services that a backend has from `open` to `close`. */
#include <stdarg.h>
#include <stdio.h>

#include "runtime/registry.h"

typedef struct full_key {
    char text[256];
} full_key;

static full_key key_of(const frl_context *context, const char *const *own_keys, const char *key)
{
    full_key full;
    if (frl_list_has(own_keys, key))
        snprintf(full.text, sizeof full.text, "%s.%s", context->backend.name, key);
    else
        snprintf(full.text, sizeof full.text, "%s", key);
    return full;
}

const char *frl_context_option(const frl_context *context, const char *key)
{
    return frl_option(context->registry->options,
                      key_of(context, context->backend.option_keys, key).text);
}

void *frl_context_handle(const frl_context *context, const char *key)
{
    return frl_option_handle(context->registry->options,
                             key_of(context, context->backend.handle_keys, key).text);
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
