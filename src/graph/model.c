#include "graph/model.h"

#include <stdio.h>
#include <string.h>

#include "base/name_map.h"
#include "base/options.h"
#include "graph/edit.h"

const char *frl_version(void)
{
    return FRL_VERSION;
}

frl_error *frl_model_new(const frl_options *options, const char *path, frl_model **model)
{
    frl_allocator allocator = frl_options_allocator(options);
    frl_model *created = *model = frl_allocate(&allocator, sizeof *created);
    if (!created)
        return frl_out_of_memory();
    atomic_init(&created->references, 1);
    created->allocator = allocator;
    created->builder = (frl_builder){.arena.allocator = &created->allocator, .model = created};
    created->format = "built";
    created->maps_files = options && frl_option_number(options, "map_files");
    created->path = path ? frl_arena_string(&created->builder.arena, path) : NULL;
    if (created->path || !path)
        return NULL;
    frl_model_free(created);
    *model = NULL;
    return frl_out_of_memory();
}

frl_model *frl_model_retain(frl_model *model)
{
    atomic_fetch_add(&model->references, 1);
    return model;
}

void frl_model_let_weights_go(frl_model *model)
{
    if (atomic_exchange(&model->has_let_go, true))
        return;
    for (size_t i = 0; i < model->extent_count; i++)
        frl_extent_let_go(model->extents[i]);
}

void frl_model_free(frl_model *model)
{
    if (!model)
        return;
    if (model->references > 1)
        frl_model_let_weights_go(model);
    frl_model_release(model);
}

void frl_model_release(frl_model *model)
{
    if (atomic_fetch_sub(&model->references, 1) > 1)
        return;
    frl_allocator allocator = model->allocator;
    for (size_t i = 0; i < model->file_count; i++)
        frl_file_close(model->files[i], &allocator);
    frl_builder_free(&model->builder);
    frl_release(&allocator, model);
}

frl_graph *frl_model_add_graph(frl_model *model, const char *name)
{
    frl_graph *graph = frl_graph_new(&model->builder);
    frl_signature *signatures =
        graph ? frl_graph_grow(graph, model->signatures, model->signature_count, sizeof *signatures)
              : NULL;
    if (!signatures)
        return NULL;
    signatures[model->signature_count++] = (frl_signature){frl_graph_string(graph, name), graph};
    model->signatures = signatures;
    return graph;
}

frl_error *frl_model_add_file(frl_model *model, const char *path, frl_file **file)
{
    frl_arena *arena = &model->builder.arena;
    frl_file **files =
        frl_arena_grow(arena, (void *)model->files, model->file_count, sizeof(void *));
    *file = frl_arena_allocate(arena, 1, sizeof **file);
    if (!files || !*file)
        return frl_out_of_memory();
    model->files = files;
    FRL_TRY(frl_file_open(path, model->maps_files, &model->allocator, *file));
    files[model->file_count++] = *file;
    model->stored_bytes += (*file)->size;
    return NULL;
}

bool frl_model_find_bytes(const frl_model *model, const void *data, size_t *file_index,
                          size_t *offset)
{
    for (*file_index = 0; model && *file_index < model->file_count; ++*file_index) {
        const frl_file *file = model->files[*file_index];
        *offset = (uintptr_t)data - (uintptr_t)file->bytes;
        if (*offset < file->size)
            return true;
    }
    return false;
}

frl_extent *frl_model_add_extent(frl_graph *graph, const void *data, size_t bytes)
{
    frl_model *model = graph->builder->model;
    size_t file_index = 0;
    size_t offset = 0;
    if (!frl_model_find_bytes(model, data, &file_index, &offset))
        return NULL;
    const frl_file *file = model->files[file_index];
    frl_file_whole_pages(&offset, &bytes);
    if (file->storage != FRL_FILE_PAGED || !bytes)
        return NULL;
    frl_extent *extent = frl_graph_allocate(graph, 1, sizeof *extent);
    frl_extent **extents =
        frl_graph_grow(graph, (void *)model->extents, model->extent_count, sizeof(void *));
    if (!extent || !extents)
        return NULL;
    *extent = (frl_extent){file, file_index, offset, bytes, extent, .holders = 1};
    extents[model->extent_count++] = extent;
    model->extents = extents;
    return extent;
}

/* A port without a name becomes "output_2", and a second "y" in that place "y_2". */
static const char *unique_name(frl_graph *graph, frl_name_map *taken, const char *name,
                               const char *fallback, size_t index)
{
    const char *stem = name[0] ? name : fallback;
    for (; !name[0] || frl_name_map_get(taken, name, strlen(name)); index++) {
        size_t size = strlen(stem) + sizeof "_18446744073709551615";
        char *numbered = frl_graph_allocate(graph, size, 1);
        if (!numbered)
            return stem;
        snprintf(numbered, size, "%s_%zu", stem, index);
        name = numbered;
    }
    if (!frl_name_map_put(taken, name, strlen(name), graph))
        frl_graph_fail_with(graph, frl_out_of_memory());
    return name;
}

static void seal_graph(frl_graph *graph)
{
    frl_name_map inputs = {.arena = &graph->builder->arena};
    frl_name_map outputs = inputs;
    graph->origins = (frl_origins){0};
    for (size_t i = 0; i < graph->input_count; i++) {
        frl_port *port = graph->inputs[i];
        port->tensor->name = unique_name(graph, &inputs, port->declared.name, "input", i);
        if (port->tensor->type == FRL_TYPE_UNKNOWN)
            frl_graph_fail(graph, FRL_ERROR_ARGUMENT, "input '%s' has no type", port->tensor->name);
    }
    for (size_t i = 0; i < graph->output_count; i++) {
        frl_tensor *declared = &graph->outputs[i]->declared;
        declared->name = unique_name(graph, &outputs, declared->name, "output", i);
    }
    frl_remove_dead(graph);
}

frl_error *frl_model_seal(frl_model *model)
{
    for (size_t i = 0; i < model->signature_count && !model->builder.error; i++)
        seal_graph(model->signatures[i].graph);
    FRL_TRY(frl_builder_take_error(&model->builder));
    model->extent_count = frl_extents_merge(model->extents, model->extent_count);
    return model->signature_count ? NULL : frl_error_create(FRL_ERROR_MODEL, "it holds no graph");
}

frl_error *frl_model_wrap_error(const frl_model *model, frl_error *error)
{
    return model->path ? frl_error_wrap(error, "%s", model->path) : error;
}

frl_error *frl_graph_create(const frl_options *options, frl_graph **graph)
{
    frl_model *model = NULL;
    *graph = NULL;
    FRL_TRY(frl_model_new(options, NULL, &model));
    *graph = frl_model_add_graph(model, "main");
    if (*graph)
        return NULL;
    frl_model_free(model);
    return frl_out_of_memory();
}

frl_error *frl_graph_finish(frl_graph *graph, frl_model **model)
{
    *model = NULL;
    if (!graph || graph->nesting)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the graph must come from frl_graph_create");
    frl_error *error = frl_model_seal(graph->builder->model);
    if (error)
        frl_graph_free(graph);
    else
        *model = graph->builder->model;
    return error;
}

void frl_graph_free(frl_graph *graph)
{
    if (graph && !graph->nesting)
        frl_model_free(graph->builder->model);
}

const char *frl_model_format(const frl_model *model)
{
    return model->format;
}

size_t frl_model_signature_count(const frl_model *model)
{
    return model->signature_count;
}

const char *frl_model_signature_name(const frl_model *model, size_t index)
{
    return index < model->signature_count ? model->signatures[index].name : NULL;
}

const frl_graph *frl_model_graph(const frl_model *model, size_t signature)
{
    return signature < model->signature_count ? model->signatures[signature].graph : NULL;
}
