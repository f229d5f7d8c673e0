/* Saving a model. */
#include "base/checksum.h"
#include "base/name_map.h"
#include "base/text.h"
#include "formats/saved.h"
#include "graph/constant.h"
#include "graph/ops.h"
#include "support/write_file.h"

/* Numbers things by their address and size. */
typedef struct numbering {
    frl_name_map known;
    size_t count;
} numbering;

typedef struct writer {
    frl_arena arena;
    frl_text description;
    bool failed;
    numbering origins;
    numbering bodies;
    numbering offsets; /* of constants' values, which several tensors may share */
    size_t piece_count;
    frl_piece *pieces;
    size_t extent_count;
    frl_extent **extents; /* that the pieces lie in */
    size_t held_count;    /* of those */
    frl_saved_header header;
    uint64_t checksum;
} writer;

/* The pieces of the file that come before the values. */
enum {
    HEADER,
    DESCRIPTION,
    GAP,
    FIRST_VALUES
};

typedef struct entry {
    uintptr_t key[2];
    size_t number;
} entry;

static const entry *look_up(const numbering *things, const void *address, size_t size)
{
    const uintptr_t key[2] = {(uintptr_t)address, size};
    return frl_name_map_get(&things->known, (const char *)key, sizeof key);
}

static void enter(writer *out, numbering *things, const void *address, size_t size)
{
    entry *added = frl_arena_allocate(&out->arena, 1, sizeof *added);
    things->known.arena = &out->arena;
    if (added)
        *added = (entry){{(uintptr_t)address, size}, things->count};
    out->failed |= !added || !frl_name_map_put(&things->known, (const char *)added->key,
                                               sizeof added->key, added);
    things->count += size;
}

static void add_piece(writer *out, const void *bytes, size_t size)
{
    frl_piece *pieces = frl_arena_grow(&out->arena, out->pieces, out->piece_count, sizeof *pieces);
    out->failed |= !pieces;
    if (!pieces)
        return;
    pieces[out->piece_count++] = (frl_piece){bytes, size};
    out->pieces = pieces;
}

static void put_number(writer *out, uint64_t number)
{
    do {
        uint8_t byte = (number & 0x7f) | (number > 0x7f ? 0x80 : 0);
        frl_text_append(&out->description, &byte, 1);
        number >>= 7;
    } while (number);
}

static void put_signed(writer *out, int64_t number)
{
    put_number(out, (uint64_t)number << 1 ^ (number < 0 ? UINT64_MAX : 0));
}

static void put_list(writer *out, size_t count, size_t size, const void *items)
{
    put_number(out, count);
    frl_text_append(&out->description, items, count * size);
}

static void put_text(writer *out, const char *text)
{
    put_list(out, strlen(text) + 1, 1, text);
}

/* Returns whether the thing is new, and must now be written in full. */
static bool put_reference(writer *out, numbering *things, const void *thing)
{
    const entry *known = look_up(things, thing, 1);
    put_number(out, known ? FRL_SAVED_FIRST + known->number : FRL_SAVED_NEW);
    if (!known)
        enter(out, things, thing, 1);
    return !known;
}

static void put_shape(writer *out, const frl_tensor *tensor)
{
    put_signed(out, tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++)
        put_signed(out, tensor->dims[axis]);
}

static void put_tensor(writer *out, const frl_tensor *tensor, bool with_shape)
{
    const frl_quantisation *scales = &tensor->quantisation;
    put_text(out, tensor->name);
    put_number(out, tensor->type);
    put_shape(out, with_shape ? tensor : &(frl_tensor){.rank = FRL_OPEN});
    put_list(out, scales->count, sizeof(float), scales->scales);
    for (size_t i = 0; i < scales->count; i++)
        put_signed(out, scales->zero_points[i]);
    if (scales->count > 1)
        put_number(out, (uint64_t)scales->axis);
}

static void note_extent(writer *out, frl_extent *extent)
{
    if (!extent)
        return;
    frl_extent **extents =
        frl_arena_grow(&out->arena, (void *)out->extents, out->extent_count, sizeof(void *));
    out->failed |= !extents;
    if (extents) {
        extents[out->extent_count++] = extent;
        out->extents = extents;
    }
}

static void put_constant(writer *out, const frl_tensor *constant)
{
    const void *values = frl_constant_address(constant);
    size_t bytes = frl_tensor_bytes(constant);
    const entry *known = look_up(&out->offsets, values, bytes);
    if (!known) {
        size_t gap = bytes < FRL_SAVED_ALIGNMENT ? 0 : -out->offsets.count % FRL_SAVED_ALIGNMENT;
        add_piece(out, NULL, gap);
        add_piece(out, values, bytes);
        note_extent(out, frl_constant_extent(constant));
        out->offsets.count += gap;
    }
    put_tensor(out, constant, true);
    put_number(out, known ? known->number : out->offsets.count);
    if (!known)
        enter(out, &out->offsets, values, bytes);
}

static void put_operand(writer *out, numbering *tensors, const frl_tensor *tensor)
{
    if (!tensor)
        put_number(out, FRL_SAVED_NONE);
    else if (put_reference(out, tensors, tensor) && !out->failed)
        put_constant(out, tensor);
}

static void put_metadata(writer *out, const frl_port *port)
{
    put_number(out, port->metadata_count);
    for (size_t i = 0; i < port->metadata_count; i++)
        put_constant(out, port->metadata[i]);
}

static void put_graph(writer *out, const frl_graph *graph);

static void put_attribute(writer *out, numbering *tensors, const frl_attribute *attribute)
{
    frl_attr_kind kind = frl_attr_row_of(attribute->key)->kind;
    put_number(out, attribute->key);
    put_operand(out, tensors, attribute->bound.tensor);
    if (attribute->bound.tensor)
        return;
    if (kind == FRL_KIND_INTS) {
        put_number(out, attribute->count);
        for (size_t i = 0; i < attribute->count; i++)
            put_signed(out, ((const int64_t *)attribute->values)[i]);
    } else if (kind != FRL_KIND_GRAPH) {
        put_list(out, attribute->count, kind == FRL_KIND_FLOATS ? sizeof(double) : 1,
                 attribute->values);
    } else if (put_reference(out, &out->bodies, attribute->values)) {
        const frl_graph *body = attribute->values;
        put_number(out, (uint64_t)body->nesting);
        put_graph(out, body);
    }
}

static void put_layer(writer *out, numbering *tensors, const frl_layer *layer)
{
    put_number(out, layer->origins.count);
    for (size_t i = 0; i < layer->origins.count; i++) {
        const frl_origin *origin = layer->origins.items[i];
        if (!put_reference(out, &out->origins, origin))
            continue;
        put_number(out, origin->index);
        put_text(out, origin->name);
        put_text(out, origin->operator_name);
    }
    put_number(out, layer->op);
    put_number(out, layer->input_count);
    for (size_t i = 0; i < layer->input_count; i++)
        put_operand(out, tensors, frl_input(layer, i));
    for (const frl_attribute *at = layer->attributes; at; at = at->next)
        put_attribute(out, tensors, at);
    put_number(out, 0);
    put_number(out, layer->output_count);
    for (size_t i = 0; i < layer->output_count; i++) {
        put_tensor(out, layer->outputs[i], layer->op == FRL_OP_CUSTOM);
        enter(out, tensors, layer->outputs[i], 1);
    }
}

static void put_graph(writer *out, const frl_graph *graph)
{
    numbering tensors = {0};
    put_number(out, graph->input_count);
    for (size_t i = 0; i < graph->input_count; i++) {
        put_tensor(out, graph->inputs[i]->tensor, true);
        enter(out, &tensors, graph->inputs[i]->tensor, 1);
        put_metadata(out, graph->inputs[i]);
    }
    put_number(out, graph->state_count);
    for (size_t i = 0; i < graph->state_count; i++) {
        put_text(out, graph->states[i]->tensor->name);
        put_constant(out, graph->states[i]->initial);
        put_number(out, graph->states[i]->kind);
        enter(out, &tensors, graph->states[i]->tensor, 1);
    }

    size_t layer_count = 0;
    FRL_EACH_LAYER (layer, graph)
        layer_count++;
    put_number(out, layer_count);
    FRL_EACH_LAYER (layer, graph)
        put_layer(out, &tensors, layer);

    put_number(out, graph->output_count);
    for (size_t i = 0; i < graph->output_count; i++) {
        const frl_port *port = graph->outputs[i];
        put_text(out, port->declared.name);
        put_operand(out, &tensors, port->use.tensor);
        put_shape(out, &port->declared);
        put_metadata(out, port);
    }
    for (size_t i = 0; i < graph->state_count; i++)
        put_operand(out, &tensors, graph->states[i]->next.tensor);
}

static frl_error *gather_pieces(writer *out, const frl_model *model)
{
    for (size_t i = 0; i < FIRST_VALUES; i++)
        add_piece(out, NULL, 0);
    put_number(out, model->signature_count);
    for (size_t i = 0; i < model->signature_count; i++) {
        put_text(out, model->signatures[i].name);
        put_graph(out, model->signatures[i].graph);
    }
    add_piece(out, &out->checksum, sizeof out->checksum);
    if (out->failed || out->description.failed)
        return frl_out_of_memory();

    size_t length = out->description.length;
    frl_saved_header *header = &out->header;
    *header = (frl_saved_header){{0}, FRL_SAVED_VERSION, length, out->offsets.count};
    memcpy(header->magic, FRL_SAVED_MAGIC, sizeof header->magic);
    out->pieces[HEADER] = (frl_piece){header, sizeof *header};
    out->pieces[DESCRIPTION] = (frl_piece){out->description.characters, length};
    out->pieces[GAP].size = frl_saved_values_start(length) - sizeof *header - length;
    for (; out->held_count < out->extent_count; out->held_count++)
        FRL_TRY(frl_model_wrap_error(model, frl_extent_hold(out->extents[out->held_count])));
    out->checksum = frl_checksum_pieces(out->piece_count - 1, out->pieces);
    return NULL;
}

static frl_error *finish(writer *out, frl_error *error)
{
    for (size_t i = 0; i < out->held_count; i++)
        frl_extent_let_go(out->extents[i]);
    frl_text_free(&out->description);
    frl_arena_free(&out->arena);
    return error;
}

frl_error *frl_model_save(const frl_model *model, const char *path)
{
    if (!model || !path)
        return frl_error_create(FRL_ERROR_ARGUMENT, "saving needs a model and a path");
    /* A saved model loses nothing by replacing itself. */
    if (strcmp(model->format, "ferrule") != 0)
        FRL_TRY(frl_model_check_target(model, path));
    writer out = {.arena.allocator = &model->allocator, .description.allocator = &model->allocator};
    frl_error *error = gather_pieces(&out, model);
    return finish(&out, error ? error : frl_write_file(path, out.piece_count, out.pieces, true));
}

frl_error *frl_model_write(const frl_model *model, frl_write_fn *write, void *user)
{
    static const char zeros[FRL_SAVED_ALIGNMENT];
    if (!model || !write)
        return frl_error_create(FRL_ERROR_ARGUMENT, "writing needs a model and a function");
    writer out = {.arena.allocator = &model->allocator, .description.allocator = &model->allocator};
    frl_error *error = gather_pieces(&out, model);
    for (size_t i = 0; i < out.piece_count && !error; i++) {
        if (out.pieces[i].size)
            write(user, out.pieces[i].bytes ? out.pieces[i].bytes : zeros, out.pieces[i].size);
    }
    return finish(&out, error);
}
