/* The three forms of a sequence, as layers. Sizes and positions fold away where a plan knows them.
 */
#include "formats/algebra.h"
#include "formats/onnx/containers/containers.h"

/* 0, and then the running sums. */
static frl_tensor *offsets_of(frl_tensor *sizes)
{
    frl_layer *layer = frl_begin_on(FRL_OP_CUMULATE, JOIN(LIST(graph_of(sizes), 0), sizes));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_ADD);
    return frl_layer_end(layer);
}

static frl_tensor *shape_row(frl_tensor *shape)
{
    frl_tensor *row = JOIN(frl_make_shape(shape), shape);
    return unsqueeze(frl_make_fit(row, 0, LIST(graph_of(shape), ONNX_SHAPE_ROW), 1), 0);
}

static frl_tensor *shape_at(frl_tensor *shapes, frl_tensor *position)
{
    frl_tensor *row = flat(frl_make_gather(shapes, position, 0));
    return frl_make_cut(frl_make_slice(row, 0, 1, TO_THE_END), 0, NULL,
                        frl_make_slice(row, 0, 0, 1));
}

/* Where each item's values start, and where the last one's end. */
static frl_tensor *starts_of(frl_tensor *shapes)
{
    frl_tensor *dims = frl_make_slice(shapes, 1, 1, TO_THE_END);
    return offsets_of(frl_make_reduce(FRL_FN_MUL, dims, FRL_INTS(1), false));
}

/* ---- Between a whole tensor and its pieces end to end ---- */

/* The dimensions before and after one axis. */
typedef struct around {
    frl_tensor *before, *after;
} around;

static around around_axis(frl_tensor *shape, int64_t axis)
{
    return (around){frl_make_slice(shape, 0, 0, axis),
                    frl_make_slice(shape, 0, axis == -1 ? TO_THE_END : axis + 1, TO_THE_END)};
}

/* Takes the whole as rows [outer, along the axis], and gives each row's place among the pieces'. */
static frl_tensor *row_places(frl_tensor *outer, frl_tensor *sizes)
{
    frl_tensor *offsets = offsets_of(sizes);
    frl_tensor *along = iota(frl_make_slice(offsets, 0, -1, TO_THE_END));
    frl_tensor *ends = frl_make_slice(offsets, 0, 1, TO_THE_END);
    frl_tensor *is_past = frl_make_binary(FRL_FN_GREATER_EQUAL, unsqueeze(along, 1), ends);
    frl_tensor *piece = frl_make_reduce(FRL_FN_ADD, as_index(is_past), FRL_INTS(1), false);
    frl_tensor *start = frl_make_gather(offsets, piece, 0);
    frl_tensor *within = product(unsqueeze(iota(outer), 1), frl_make_gather(sizes, piece, 0));
    return flat(plus(within, plus(product(start, outer), minus(along, start))));
}

static onnx_container ragged_pieces(const onnx_container *pieces)
{
    frl_tensor *whole = pieces->whole;
    const around sides = around_axis(frl_make_shape(whole), pieces->axis);
    frl_tensor *places = row_places(size_of(sides.before), pieces->sizes);
    frl_tensor *rows = reshape_to(whole, JOIN(frl_make_shape(places), size_of(sides.after)));
    frl_tensor *values = flat(frl_make_scatter(0, rows, unsqueeze(places, 1), rows));

    frl_tensor *sizes = unsqueeze(pieces->sizes, 1);
    frl_tensor *one = LIST(graph_of(whole), 1);
    frl_tensor *row = shape_row(pieces->squeezes ? JOIN(sides.before, sides.after)
                                                 : JOIN(sides.before, one, sides.after));
    frl_tensor *column = shifted(frl_make_shape(sides.before), 1);
    frl_tensor *is_cut =
        frl_make_binary(FRL_FN_EQUAL, iota(LIST(graph_of(whole), ONNX_SHAPE_ROW)), column);
    frl_tensor *shapes = pieces->squeezes ? broadcast_to(row, frl_make_shape(sizes))
                                          : frl_make_select(is_cut, sizes, row);
    return (onnx_container){ONNX_RAGGED, .values = values, .shapes = shapes};
}

static frl_tensor *join_ragged(onnx_container ragged, int64_t axis, bool is_new_axis)
{
    frl_graph *graph = graph_of(ragged.values);
    frl_tensor *shape = shape_at(ragged.shapes, LIST(graph, 0));
    frl_tensor *count = dimension(ragged.shapes, 0);
    if (is_new_axis)
        return frl_make_moved_axis(reshape_to(ragged.values, JOIN(count, shape)), axis);

    const around sides = around_axis(shape, axis);
    frl_tensor *column = shifted(frl_make_shape(sides.before), 1);
    frl_tensor *sizes = flat(frl_make_gather(ragged.shapes, column, 1));
    frl_tensor *total = frl_make_reduce(FRL_FN_ADD, sizes, 0, NULL, true);
    frl_tensor *y = ragged.values;
    if (axis) {
        frl_tensor *places = row_places(size_of(sides.before), sizes);
        y = frl_make_gather(reshape_to(y, JOIN(frl_make_shape(places), size_of(sides.after))),
                            places, 0);
    }
    return reshape_to(y, JOIN(sides.before, total, sides.after));
}

/* ---- Any form ---- */

static frl_tensor *concat_each(const onnx_container *list, frl_graph *graph, int64_t axis,
                               frl_tensor *(*part_of)(frl_tensor *item, int64_t axis))
{
    frl_tensor **parts = (frl_tensor **)frl_graph_allocate(graph, list->count, sizeof(void *));
    for (size_t i = 0; parts && i < list->count; i++)
        parts[i] = part_of(list->items[i], axis);
    return parts ? frl_make_concat(axis, list->count, parts) : NULL;
}

static frl_tensor *values_of(frl_tensor *item, int64_t axis)
{
    return flat(item);
}

static frl_tensor *row_of(frl_tensor *item, int64_t axis)
{
    return shape_row(frl_make_shape(item));
}

onnx_container frl_onnx_ragged(const onnx_container *sequence, frl_tensor *handle)
{
    frl_graph *graph = graph_of(handle);
    if (sequence->form != ONNX_LIST)
        return sequence->form == ONNX_PIECES ? ragged_pieces(sequence) : *sequence;
    onnx_container ragged = {ONNX_RAGGED};
    ragged.values = sequence->count ? concat_each(sequence, graph, 0, values_of)
                                    : filled(type_of(handle), 0, LIST(graph, 0));
    ragged.shapes = sequence->count ? concat_each(sequence, graph, 0, row_of)
                                    : filled(FRL_INT64, 0, LIST(graph, 0, ONNX_SHAPE_ROW));
    return ragged;
}

frl_tensor *frl_onnx_length(const onnx_container *sequence, frl_graph *graph)
{
    if (sequence->form == ONNX_LIST)
        return LIST(graph, (int64_t)sequence->count);
    return dimension(sequence->form == ONNX_PIECES ? sequence->sizes : sequence->shapes, 0);
}

static frl_tensor *cut_between(frl_tensor *x, int64_t axis, frl_tensor *offsets,
                               frl_tensor *position)
{
    frl_tensor *start = frl_make_gather(offsets, position, 0);
    return frl_make_cut(x, axis, start, frl_make_gather(offsets, shifted(position, 1), 0));
}

frl_tensor *frl_onnx_item(const onnx_container *sequence, frl_tensor *handle, frl_tensor *position)
{
    if (sequence->form == ONNX_PIECES) {
        frl_tensor *piece =
            cut_between(sequence->whole, sequence->axis, offsets_of(sequence->sizes), position);
        return sequence->squeezes ? squeeze(piece, sequence->axis) : piece;
    }
    const onnx_container ragged = frl_onnx_ragged(sequence, handle);
    frl_tensor *values = cut_between(ragged.values, 0, starts_of(ragged.shapes), position);
    return reshape_to(values, shape_at(ragged.shapes, position));
}

static frl_tensor *spliced(frl_tensor *x, frl_tensor *start, frl_tensor *end, frl_tensor *middle)
{
    if (!start)
        return JOIN(x, middle);
    frl_tensor *head = frl_make_cut(x, 0, NULL, start);
    frl_tensor *tail = frl_make_cut(x, 0, end, NULL);
    return middle ? JOIN(head, middle, tail) : JOIN(head, tail);
}

onnx_container frl_onnx_splice(onnx_container ragged, frl_tensor *start, frl_tensor *end,
                               frl_tensor *item)
{
    frl_tensor *starts = start ? starts_of(ragged.shapes) : NULL;
    frl_tensor *first = start ? frl_make_gather(starts, start, 0) : NULL;
    frl_tensor *last = start ? frl_make_gather(starts, end, 0) : NULL;
    ragged.values = spliced(ragged.values, first, last, item ? flat(item) : NULL);
    ragged.shapes = spliced(ragged.shapes, start, end, item ? row_of(item, 0) : NULL);
    return ragged;
}

frl_tensor *frl_onnx_join_items(const onnx_container *sequence, frl_tensor *handle, int64_t axis,
                                bool is_new_axis)
{
    if (sequence->form == ONNX_LIST && sequence->count)
        return is_new_axis ? concat_each(sequence, graph_of(handle), axis, unsqueeze)
                           : frl_make_concat(axis, sequence->count, sequence->items);
    if (sequence->form == ONNX_PIECES && sequence->axis == axis &&
        sequence->squeezes == is_new_axis)
        return sequence->whole;
    return join_ragged(frl_onnx_ragged(sequence, handle), axis, is_new_axis);
}
