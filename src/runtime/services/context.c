/* The services that a backend has from `open` to `close`. */
#include <stdarg.h>
#include <stdio.h>

#include "base/cache_file.h"
#include "numerics/checked.h"
#include "runtime/services/registry.h"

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

static bool is_named(const char *name, const char *text, size_t length)
{
    return name && strlen(name) == length && !strncmp(name, text, length);
}

bool frl_context_is_last(const frl_context *context)
{
    const char *list = frl_option(context->registry->options, "backends");
    size_t end = strlen(list);
    while (end && strchr(", ", list[end - 1]))
        end--;
    size_t start = end;
    while (start && !strchr(", ", list[start - 1]))
        start--;
    return is_named(context->backend.name, list + start, end - start) ||
           is_named(context->backend.alias, list + start, end - start);
}

static frl_cache_name cache_name(const frl_context *context, const char *kind, uint64_t key)
{
    frl_cache_name name = frl_cache_name_in(context->registry->options, kind, key);
    name.outlives_release = true;
    return name;
}

void *frl_context_cache_read(frl_context *context, const char *kind, uint64_t key, size_t *bytes)
{
    const frl_allocator *allocator = &context->registry->options->allocator;
    const frl_cache_name name = cache_name(context, kind, key);
    frl_cache_file file;
    if (!name.folder || !frl_cache_open(name, allocator, &file))
        return NULL;
    void *contents = frl_allocate_raw(allocator, FRL_MAX(file.size, 1), 1);
    if (contents)
        memcpy(contents, file.bytes, file.size);
    *bytes = file.size;
    frl_cache_close(&file, allocator);
    return contents;
}

frl_error *frl_context_cache_write(frl_context *context, const char *kind, uint64_t key,
                                   const void *contents, size_t bytes)
{
    const frl_cache_name name = cache_name(context, kind, key);
    if (!name.folder)
        return NULL;
    return frl_cache_write(name, &context->registry->options->allocator, 1,
                           &(frl_piece){contents, bytes});
}
