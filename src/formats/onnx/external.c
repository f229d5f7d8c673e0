/* Weights in other files. A model may name only regular files in or below its own folder. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "formats/formats.h"
#include "formats/onnx/scope.h"

static frl_proto entry_of(frl_proto tensor, const char *key)
{
    for (frl_proto entry; frl_proto_next(&tensor, ONNX_TENSOR_EXTERNAL, &entry);) {
        if (frl_proto_is(frl_proto_get(entry, ONNX_ENTRY_KEY), key))
            return frl_proto_get(entry, ONNX_ENTRY_VALUE);
    }
    return (frl_proto){0};
}

/* Leaves `number` as it is if there is no such entry. */
static frl_error *read_number(frl_proto tensor, const char *key, uint64_t *number)
{
    frl_proto text = entry_of(tensor, key);
    if (text.size)
        *number = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned digit = text.bytes[i] - (unsigned)'0';
        if (digit > 9 || !frl_checked_mul(*number, 10, number) ||
            !frl_checked_add(*number, digit, number))
            return frl_error_create(FRL_ERROR_MODEL, "the %s is not a number of bytes", key);
    }
    return NULL;
}

static bool climbs(const char *location)
{
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && !strncmp(part, "..", 2))
            return true;
        part += length;
    }
    return *location == '/';
}

/* Up to and including the last slash. */
static size_t folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/* Follows every link of `name`, which is relative to the folder of `path`. Sets errno on failure.
 */
static bool resolve_beside(const char *path, const char *name, char resolved[PATH_MAX])
{
    char joined[PATH_MAX];
    int length = snprintf(joined, sizeof joined, "%.*s%s", (int)folder_length(path), path, name);
    errno = ENAMETOOLONG;
    return length >= 0 && length < PATH_MAX && realpath(joined, resolved);
}

/* A model that is itself a link, as in a download cache, has the folder of its target too. */
static bool is_confined(const char *model_path, const char *resolved)
{
    char home[PATH_MAX];
    if (realpath(model_path, home) && !strncmp(resolved, home, folder_length(home)))
        return true;
    if (!resolve_beside(model_path, ".", home))
        return false;
    size_t length = strlen(home);
    return !strncmp(resolved, home, length) && resolved[length] == '/';
}

static frl_error *open_beside(frl_model *model, const char *location, frl_file **file)
{
    if (!model->path)
        return frl_error_create(FRL_ERROR_IO, "a model that is opened from memory has no folder "
                                              "to find it in; open the model by its path");
    char resolved[PATH_MAX];
    bool inside = !climbs(location);
    if (inside && !resolve_beside(model->path, location, resolved))
        return frl_error_create(FRL_ERROR_IO, "%s",
                                errno == ENOENT ? "there is no such file beside the model"
                                                : "the path cannot be followed");
    if (!inside || !is_confined(model->path, resolved))
        return frl_error_create(FRL_ERROR_MODEL, "the path leads outside the model's folder");
    struct stat status;
    if (stat(resolved, &status) || !S_ISREG(status.st_mode))
        return frl_error_create(FRL_ERROR_IO, "it is not a regular file");
    FRL_TRY(frl_model_add_file(model, resolved, file));
    const size_t mark = strlen(FRL_LFS_MARK);
    if ((*file)->size >= mark && !memcmp((*file)->bytes, FRL_LFS_MARK, mark))
        return frl_error_create(FRL_ERROR_MODEL, "it is " FRL_LFS_POINTER);
    return NULL;
}

static frl_error *locate(onnx_scope *scope, frl_proto tensor, size_t size, const uint8_t **data)
{
    frl_proto location = entry_of(tensor, "location");
    frl_model *model = scope->reader->model;
    frl_file *file = frl_onnx_recall(&scope->reader->files, location);
    if (!file) {
        FRL_TRY(open_beside(model, frl_onnx_string(scope, location), &file));
        frl_onnx_remember(scope, &scope->reader->files, location, file);
    }

    uint64_t offset = 0;
    uint64_t length = size;
    FRL_TRY(read_number(tensor, "offset", &offset));
    FRL_TRY(read_number(tensor, "length", &length));
    if (length != size)
        return frl_error_create(FRL_ERROR_MODEL,
                                "the length is %" PRIu64 " bytes, but the type and shape need %zu",
                                length, size);
    if (offset > file->size || size > file->size - offset)
        return frl_error_create(FRL_ERROR_MODEL,
                                "the file is truncated: it has %zu bytes, but %zu are needed from "
                                "byte %" PRIu64,
                                file->size, size, offset);
    *data = size ? file->bytes + offset : tensor.bytes;
    return frl_file_load(file, (size_t)offset, size, model->builder.cancellation);
}

const uint8_t *frl_onnx_external_data(onnx_scope *scope, frl_proto tensor, size_t size)
{
    const uint8_t *data = NULL;
    frl_error *error = locate(scope, tensor, size, &data);
    if (error) {
        const char *name = frl_onnx_string(scope, frl_proto_get(tensor, ONNX_TENSOR_NAME));
        const char *location = frl_onnx_string(scope, entry_of(tensor, "location"));
        frl_graph_fail_with(scope->graph,
                            frl_error_wrap(error, "the constant '%s' in '%s'", name, location));
    }
    return data;
}
