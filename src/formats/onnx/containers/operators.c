/* The operators on sequences and optionals. SequenceMap is a loop, and is with those. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/containers/containers.h"
#include "formats/onnx/operators.h"
#include "graph/constant.h"

enum {
    /* A longer list is not copied for each change, which would take quadratic time. */
    LONGEST_EDITED_LIST = 1024
};

/* Of the first input, which becomes its handle. NULL rejects the node. */
static const onnx_container *sequence_of(onnx_node *node)
{
    node->inputs[0] = frl_onnx_unwrap(node->scope, node->inputs[0]);
    const onnx_container *sequence = frl_onnx_container(node->scope, node->inputs[0]);
    if (!sequence)
        frl_onnx_reject(node, "its first input is not a sequence");
    return sequence;
}

static bool rest_are_tensors(onnx_node *node)
{
    for (size_t i = 1; i < node->input_count; i++) {
        if (frl_onnx_container(node->scope, node->inputs[i]))
            return frl_onnx_reject(node, "input %zu must be a tensor", i);
    }
    return true;
}

static frl_tensor *list_of(onnx_node *node, frl_type type, size_t count, frl_tensor **items)
{
    for (size_t i = 0; i < count; i++) {
        if (!items[i] || items[i]->type != type)
            return frl_onnx_reject(node, "item %zu is not a tensor of %s", i, frl_type_name(type));
    }
    return frl_onnx_handle(node->scope, type,
                           (onnx_container){ONNX_LIST, .count = count, .items = items});
}

frl_tensor *frl_onnx_sequence_construct(onnx_node *node)
{
    return list_of(node, node->inputs[0]->type, node->input_count, node->inputs);
}

frl_tensor *frl_onnx_sequence_empty(onnx_node *node)
{
    return list_of(node, frl_onnx_type(node, "dtype", FRL_FLOAT32), 0, NULL);
}

/* One size, the last piece being smaller, or a list of them. Only a plan knows which it is. */
static frl_tensor *piece_sizes(frl_tensor *split, frl_tensor *total)
{
    frl_tensor *listed = flat(as_index(split));
    frl_tensor *is_list = frl_make_clamp(rank_of(split), 0, 1);
    frl_tensor *size =
        frl_make_clamp(frl_make_fit(listed, 0, LIST(graph_of(split), 1), 1), 1, INFINITY);
    frl_tensor *count = quotient(shifted(plus(total, size), -1), size);
    frl_tensor *left = minus(total, product(iota(count), size));
    frl_tensor *even = frl_make_binary(FRL_FN_MIN, left, size);
    return JOIN(frl_make_cut(listed, 0, NULL, product(is_list, frl_make_shape(listed))),
                frl_make_cut(even, 0, product(is_list, count), NULL));
}

frl_tensor *frl_onnx_split_to_sequence(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *split = node->inputs[1];
    onnx_container pieces = {ONNX_PIECES, .whole = x, .axis = frl_onnx_axis(node, "axis", 0)};
    /* PyTorch's `unbind` counts on ONNX Runtime, where a size of 1 is as good as none. */
    double size = 0;
    if (split && split->rank == 0 && frl_constant_scalar(split, &size) && size == 1)
        split = NULL;
    pieces.squeezes = !frl_onnx_int(node, "keepdims", 1) && !split;
    frl_tensor *total = dimension(x, pieces.axis);
    pieces.sizes = split ? piece_sizes(split, total) : filled(FRL_INT64, 1, total);
    return frl_onnx_handle(node->scope, x->type, pieces);
}

frl_tensor *frl_onnx_sequence_length(onnx_node *node)
{
    const onnx_container *sequence = sequence_of(node);
    return sequence ? as_scalar(frl_onnx_length(sequence, node->graph)) : NULL;
}

frl_tensor *frl_onnx_concat_from_sequence(onnx_node *node)
{
    const onnx_container *sequence = sequence_of(node);
    frl_onnx_require(node, "axis");
    const int64_t axis = frl_onnx_axis(node, "axis", 0);
    const bool is_new_axis = frl_onnx_int(node, "new_axis", 0);
    return sequence ? frl_onnx_join_items(sequence, node->inputs[0], axis, is_new_axis) : NULL;
}

/* ---- Positions. One may be the length itself only where `spare` is 1. ---- */

/* Whether it is a place in a list that is known now. One that is out of range is not: it may lie in
 * a branch that is never taken. */
static bool is_known_place(const onnx_container *sequence, frl_tensor *position, int spare,
                           size_t *place)
{
    const double count = (double)sequence->count;
    double value = count - 1 + spare;
    if (sequence->form != ONNX_LIST || (position && !frl_constant_scalar(position, &value)))
        return false;
    value += value < 0 ? count : 0;
    if (!(value >= 0 && value < count + spare))
        return false;
    *place = (size_t)value;
    return true;
}

static frl_tensor *checked_place(const onnx_container *sequence, frl_tensor *position, int spare)
{
    frl_tensor *length = frl_onnx_length(sequence, graph_of(position));
    frl_tensor *given =
        frl_make_checked("the position in a sequence", flat(position),
                         frl_make_unary(FRL_FN_NEG, length), shifted(length, spare - 1));
    return frl_make_select(frl_make_binary_by(FRL_FN_LESS, given, 0), plus(given, length), given);
}

frl_tensor *frl_onnx_sequence_at(onnx_node *node)
{
    const onnx_container *sequence = sequence_of(node);
    size_t place = 0;
    if (!sequence || !rest_are_tensors(node))
        return NULL;
    if (is_known_place(sequence, node->inputs[1], 0, &place))
        return sequence->items[place];
    return frl_onnx_item(sequence, node->inputs[0], checked_place(sequence, node->inputs[1], 0));
}

static frl_tensor *edited_list(onnx_node *node, const onnx_container *list, size_t place,
                               frl_tensor *item)
{
    const size_t count = item ? list->count + 1 : list->count - 1;
    frl_tensor **items = (frl_tensor **)frl_onnx_allocate(node->scope, count, sizeof(void *));
    for (size_t i = 0; items && i < count; i++) {
        if (i < place)
            items[i] = list->items[i];
        else if (item)
            items[i] = i == place ? item : list->items[i - 1];
        else
            items[i] = list->items[i + 1];
    }
    return items ? list_of(node, node->inputs[0]->type, count, items) : NULL;
}

/* The variant is 1 for SequenceInsert, and 0 for SequenceErase. */
frl_tensor *frl_onnx_sequence_edit(onnx_node *node)
{
    const onnx_container *sequence = sequence_of(node);
    if (!sequence || !rest_are_tensors(node))
        return NULL;
    const int inserts = node->variant;
    frl_tensor *item = inserts ? node->inputs[1] : NULL;
    frl_tensor *position = node->inputs[1 + inserts];
    size_t place = 0;
    if (sequence->count < LONGEST_EDITED_LIST &&
        is_known_place(sequence, position, inserts, &place))
        return edited_list(node, sequence, place, item);

    if (!position && !inserts)
        position = LIST(node->graph, -1);
    frl_tensor *start = position ? checked_place(sequence, position, inserts) : NULL;
    frl_tensor *end = inserts ? start : shifted(start, 1);
    const onnx_container ragged = frl_onnx_ragged(sequence, node->inputs[0]);
    return frl_onnx_handle(node->scope, node->inputs[0]->type,
                           frl_onnx_splice(ragged, start, end, item));
}

/* ---- Optionals ---- */

static frl_tensor *stand_in(onnx_node *node, frl_proto type)
{
    frl_proto item = frl_onnx_item_type(type);
    const frl_type element =
        frl_onnx_element_type(node->graph, frl_onnx_declared(item.bytes ? item : type).element);
    return item.bytes ? list_of(node, element, 0, NULL) : filled(element, 0, LIST(node->graph, 0));
}

frl_tensor *frl_onnx_optional(onnx_node *node)
{
    frl_proto type = frl_onnx_attribute(node, "type", ONNX_KIND_TYPE);
    frl_tensor *element = frl_onnx_unwrap(node->scope, node->inputs[0]);
    frl_tensor *has_element = frl_make_scalar(node->graph, FRL_BOOL, element != NULL);
    if (!element && frl_onnx_require(node, "type"))
        element = stand_in(node, frl_proto_get(type, ONNX_ATTRIBUTE_TYPE));
    return frl_onnx_handle(node->scope, type_of(element),
                           (onnx_container){ONNX_OPTIONAL, has_element, element});
}

frl_tensor *frl_onnx_optional_has(onnx_node *node)
{
    const onnx_container *container = frl_onnx_container(node->scope, node->inputs[0]);
    if (container && container->form == ONNX_OPTIONAL)
        return container->has_element;
    return frl_make_scalar(node->graph, FRL_BOOL, node->inputs[0] != NULL);
}

frl_tensor *frl_onnx_optional_get(onnx_node *node)
{
    return frl_onnx_unwrap(node->scope, node->inputs[0]);
}
