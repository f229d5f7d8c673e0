/* Sequences and optionals, which exist only while a file is read.
 *
 * Such a value passes from node to node as a *handle*: a scalar constant of its element type, with
 * a note that says what it stands for. All here take and pass on NULL. */
#ifndef FRL_FORMATS_ONNX_CONTAINERS_CONTAINERS_H
#define FRL_FORMATS_ONNX_CONTAINERS_CONTAINERS_H

#include "formats/onnx/node.h"

/* A sequence has one of three forms. Any of them can be made into the last, which is the one that
 * branches and loops pass on. */
typedef enum onnx_form {
    ONNX_OPTIONAL,
    ONNX_LIST,   /* a tensor for each item */
    ONNX_PIECES, /* a tensor, and where to cut it */
    ONNX_RAGGED, /* the items' values end to end, and a table of their shapes */
} onnx_form;

typedef struct onnx_container {
    onnx_form form;
    /* An optional. Without an element, it has a stand-in of the right kind. */
    frl_tensor *has_element, *element;
    /* A list. */
    size_t count;
    frl_tensor **items;
    /* Pieces. */
    frl_tensor *whole, *sizes;
    int64_t axis;
    bool squeezes;
    /* Ragged. A row of `shapes` is a rank, and then the dimensions, filled out with ones. */
    frl_tensor *values, *shapes;
} onnx_container;

enum {
    ONNX_SHAPE_ROW = 1 + FRL_MAX_RANK,
    ONNX_MOST_PARTS = 3
};

/* ---- handles.c ---- */

frl_tensor *frl_onnx_handle(onnx_scope *scope, frl_type type, onnx_container container);
/* NULL for an ordinary tensor. */
const onnx_container *frl_onnx_container(const onnx_scope *scope, const frl_tensor *value);
/* What an optional holds; any other value as it is. */
frl_tensor *frl_onnx_unwrap(const onnx_scope *scope, frl_tensor *value);
/* The same container within a body, with its tensors captured. */
frl_tensor *frl_onnx_capture_container(onnx_scope *body, frl_tensor *handle);

/* The tensors that carry a value into or out of a body. */
typedef struct onnx_parts {
    bool is_optional, is_sequence;
    size_t count;
    frl_tensor *tensors[ONNX_MOST_PARTS];
} onnx_parts;

/* With `like`, an optional is made or opened to match it. */
onnx_parts frl_onnx_parts(onnx_scope *scope, frl_tensor *value, const onnx_parts *like);
frl_tensor *frl_onnx_assemble(onnx_scope *scope, onnx_parts parts);

/* ---- sequences.c ---- */

/* These take a sequence of any form. `position` is an int64 list of one, and is not negative. */
onnx_container frl_onnx_ragged(const onnx_container *sequence, frl_tensor *handle);
frl_tensor *frl_onnx_length(const onnx_container *sequence, frl_graph *graph);
frl_tensor *frl_onnx_item(const onnx_container *sequence, frl_tensor *handle, frl_tensor *position);
/* Puts `item`, if there is one, in place of the items from `start` to `end`. NULL is the end. */
onnx_container frl_onnx_splice(onnx_container ragged, frl_tensor *start, frl_tensor *end,
                               frl_tensor *item);
frl_tensor *frl_onnx_join_items(const onnx_container *sequence, frl_tensor *handle, int64_t axis,
                                bool is_new_axis);

#endif
