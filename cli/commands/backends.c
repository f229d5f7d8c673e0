#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "conformance/check.h"
#include "session.h"

typedef struct listing {
    const frl_backend *backend;
    const char *device;
    const char *problem; /* why it cannot be used here, or NULL */
} listing;

static void print_list(const char *heading, const char *prefix, const char *const *names)
{
    char *text = NULL;
    for (; names && *names; names++)
        append_text(&text, "%s%s%s%s", text ? ", " : "", prefix, *prefix ? "." : "", *names);
    if (text)
        print_line("  %-12s %s", heading, text);
    free(text);
}

static void print_kind(const frl_buffer_kind *kind)
{
    print_line("  buffer kind  %s: %s, aligned to %zu, rows to %zu%s%s", kind->name,
               kind->flags & FRL_BUFFER_ADDRESSABLE ? "addressable" : "mapped", kind->alignment,
               kind->row_alignment, kind->flags & FRL_BUFFER_OFFSETS ? ", offsets" : "",
               kind->flags & FRL_BUFFER_VIEWS ? ", views" : "");
    print_list("  imports", "", kind->imports);
    print_list("  exports", "", kind->exports);
}

static void print_backend(const listing *entry)
{
    const frl_backend *backend = entry->backend;
    bool described = backend->description && *backend->description;
    print_line("%s%s%s", backend->name, described ? ": " : "",
               described ? backend->description : "");
    if (backend->alias && *backend->alias)
        print_line("  also called  %s", backend->alias);
    if (entry->problem)
        print_line("  unusable     %s", entry->problem);
    else if (entry->device && *entry->device)
        print_line("  device       %s", entry->device);
    print_list("options", backend->name, backend->option_keys);
    print_list("counters", "", backend->counter_names);
    print_list("buffers", "", backend->buffer_preferences);
    for (const frl_buffer_kind *const *kind = backend->buffer_kinds; kind && *kind; kind++)
        print_kind(*kind);
}

static void write_kind(frl_json *out, const frl_buffer_kind *kind)
{
    frl_json_object(out, NULL);
    frl_json_string(out, "name", kind->name);
    frl_json_flag(out, "addressable", kind->flags & FRL_BUFFER_ADDRESSABLE);
    frl_json_flag(out, "offsets", kind->flags & FRL_BUFFER_OFFSETS);
    frl_json_flag(out, "views", kind->flags & FRL_BUFFER_VIEWS);
    frl_json_integer(out, "alignment", (int64_t)kind->alignment);
    frl_json_integer(out, "row_alignment", (int64_t)kind->row_alignment);
    frl_json_strings(out, "imports", kind->imports);
    frl_json_strings(out, "exports", kind->exports);
    frl_json_end(out);
}

static void write_backend(frl_json *out, const listing *entry)
{
    const frl_backend *backend = entry->backend;
    frl_json_object(out, NULL);
    frl_json_string(out, "name", backend->name);
    frl_json_string(out, "alias", backend->alias);
    frl_json_string(out, "description", backend->description);
    frl_json_flag(out, "usable", !entry->problem);
    frl_json_string(out, "device", entry->problem ? NULL : entry->device);
    frl_json_string(out, "problem", entry->problem);
    frl_json_strings(out, "options", backend->option_keys);
    frl_json_strings(out, "counters", backend->counter_names);
    frl_json_strings(out, "buffer_preferences", backend->buffer_preferences);
    frl_json_array(out, "buffer_kinds");
    for (const frl_buffer_kind *const *kind = backend->buffer_kinds; kind && *kind; kind++)
        write_kind(out, *kind);
    frl_json_end(out);
    frl_json_end(out);
}

/* Marks the backends that -b names. */
static frl_error *choose(const frl_registry *registry, const char *list, bool *chosen)
{
    while (*list) {
        char *name = format_text("%.*s", (int)strcspn(list, ", "), list);
        size_t index = 0;
        frl_error *error = frl_registry_find(registry, name, &index);
        list += strlen(name);
        list += strspn(list, ", ");
        free(name);
        TRY(error);
        chosen[index] = true;
    }
    return NULL;
}

static void list_backends(const arguments *given, frl_registry *registry, const bool *chosen)
{
    frl_json out = json_on_stdout();
    if (given->json) {
        frl_json_object(&out, NULL);
        frl_json_array(&out, "backends");
    }
    for (size_t i = 0; i < frl_registry_count(registry); i++) {
        if (given->backends && !chosen[i])
            continue;
        listing entry = {frl_registry_backend(registry, i)};
        frl_error *error = frl_registry_open(registry, i, NULL, &entry.device);
        entry.problem = error ? frl_error_message(error) : NULL;
        if (given->json)
            write_backend(&out, &entry);
        else
            print_backend(&entry);
        frl_error_free(error);
    }
    while (out.depth > 0)
        frl_json_end(&out);
}

static frl_error *list_or_check(const arguments *given, frl_registry *registry, exit_status *status)
{
    if (given->check) {
        size_t index = 0;
        TRY(frl_registry_find(registry, given->check, &index));
        *status = check_backend(given, frl_registry_backend(registry, index));
        return NULL;
    }
    if (given->cases || given->only_layer || given->only_case || given->timeout > 0 ||
        given->serial)
        return bad_usage("--cases, --layer, --case, --serial and --timeout go with --check NAME");
    bool *chosen = allocate(frl_registry_count(registry), sizeof *chosen);
    frl_error *error = given->backends ? choose(registry, given->backends, chosen) : NULL;
    if (!error)
        list_backends(given, registry, chosen);
    free(chosen);
    return error;
}

exit_status command_backends(const arguments *given)
{
    frl_options *options = NULL;
    frl_registry *registry = NULL;
    exit_status status = STATUS_DONE;
    frl_error *error = options_from_flags(given, &options);
    /* The check forks, and a child could inherit a lock that a worker held. Each child reads the
     * flags again, and so has the threads that were asked for. */
    if (!error && given->check)
        error = frl_options_set(options, "threads", "1");
    if (!error)
        error = frl_registry_create(options, &registry);
    if (!error)
        error = list_or_check(given, registry, &status);
    frl_registry_free(registry);
    frl_options_free(options);
    return error ? conclude(error) : status;
}
