/* StableHLO's gather and scatter. Each moves a window of the operand for every row of its indices.
 *
 * The operand is seen as rows, which are the last axes that every window covers whole. A window is
 * then a list of rows, in the operand's own order, so the operand is never transposed. */
#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

enum {
    WINDOW_AXES, /* of the gathered values or the updates. The others run along the indices. */
    COLLAPSED_AXES,
    INDEXED_AXES,
    SLICE_SIZES,
};

typedef struct windows {
    frl_tensor *x;
    frl_tensor *starts;      /* [windows, indexed axes] */
    frl_tensor *batch_shape; /* whose size is the number of windows */
    int rank, leading;       /* the axes after the leading ones make a row */
    /* For each axis of the operand, its column of `starts` and its axis of the values, or -1. */
    int64_t column[FRL_MAX_RANK], value_axis[FRL_MAX_RANK];
    frl_tensor *sizes[FRL_MAX_RANK];
    /* The values' axes: those along the indices, and then the window's. */
    size_t value_rank;
    int64_t order[FRL_MAX_RANK];
} windows;

/* Gives each of `rank` axes its place in the list, or -1. */
static bool find_places(frl_lite_call *call, frl_lite_ints list, int rank, int64_t *places)
{
    for (int axis = 0; axis < rank; axis++)
        places[axis] = -1;
    for (size_t i = 0; i < list.count; i++) {
        int64_t axis = list.values[i];
        if (axis < 0 || axis >= rank || places[axis] >= 0)
            return frl_lite_fail(call, "its axis %" PRId64 " is repeated, or is not one of %d",
                                 axis, rank);
        places[axis] = (int64_t)i;
    }
    return true;
}

static void read_starts(frl_lite_call *call, windows *all)
{
    int64_t axis = call->options->axis;
    int rank = frl_lite_input(call, 1)->declared.rank;
    if (axis < 0 || axis > rank) {
        frl_lite_fail(call, "its index_vector_dim is %" PRId64 ", in a rank of %d", axis, rank);
        return;
    }
    frl_tensor *indices = as_index(call->in[1]);
    if (axis == rank)
        indices = unsqueeze(indices, axis);
    all->batch_shape =
        JOIN(dimensions(indices, 0, axis), dimensions(indices, axis + 1, TO_THE_END));
    frl_tensor *before = size_of(dimensions(indices, 0, axis));
    frl_tensor *after = size_of(dimensions(indices, axis + 1, TO_THE_END));
    frl_tensor *width = LIST(call->graph, (int64_t)call->options->lists[INDEXED_AXES].count);
    indices =
        frl_make_transpose(reshape_to(indices, JOIN(before, width, after)), FRL_INTS(0, 2, 1));
    all->starts = reshape_to(indices, JOIN(product(before, after), width));
}

static bool read_windows(frl_lite_call *call, windows *all)
{
    const frl_lite_ints *lists = call->options->lists;
    const frl_lite_tensor *indices = frl_lite_input(call, 1);
    *all =
        (windows){frl_make_unscaled(call->in[0]), .rank = frl_lite_input(call, 0)->declared.rank};
    all->value_rank = lists[WINDOW_AXES].count + (size_t)indices->declared.rank -
                      (call->options->axis < indices->declared.rank && indices->declared.rank);
    if (all->value_rank > FRL_MAX_RANK)
        return frl_lite_refuse(call, "it has more than %d axes", FRL_MAX_RANK);
    if (lists[WINDOW_AXES].count + lists[COLLAPSED_AXES].count != (size_t)all->rank)
        return frl_lite_fail(call, "its windows have %zu axes and drop %zu, but its operand has %d",
                             lists[WINDOW_AXES].count, lists[COLLAPSED_AXES].count, all->rank);
    int64_t collapsed[FRL_MAX_RANK];
    int64_t in_window[FRL_MAX_RANK];
    if (!find_places(call, lists[INDEXED_AXES], all->rank, all->column) ||
        !find_places(call, lists[COLLAPSED_AXES], all->rank, collapsed) ||
        !find_places(call, lists[WINDOW_AXES], (int)all->value_rank, in_window))
        return false;

    size_t next = 0;
    for (size_t axis = 0; axis < all->value_rank; axis++)
        if (in_window[axis] < 0)
            all->order[next++] = (int64_t)axis;
    for (int axis = 0, kept = 0; axis < all->rank; axis++) {
        all->value_axis[axis] = collapsed[axis] < 0 ? lists[WINDOW_AXES].values[kept++] : -1;
        if (collapsed[axis] < 0)
            all->order[next++] = all->value_axis[axis];
    }
    read_starts(call, all);
    return !frl_graph_failed(call->graph);
}

/* `size` is a window's along that axis, as the file declares it. */
static void note_size(const frl_lite_call *call, windows *all, int axis, int64_t size)
{
    const frl_lite_tensor *operand = frl_lite_input(call, 0);
    if (all->column[axis] >= 0 || all->value_axis[axis] < 0 || operand->open_axes >> axis & 1 ||
        size != operand->declared.dims[axis])
        all->leading = axis + 1;
}

static frl_tensor *as_rows(const windows *all)
{
    frl_tensor *count = size_of(dimensions(all->x, 0, all->leading));
    return reshape_to(all->x, JOIN(count, size_of(dimensions(all->x, all->leading, TO_THE_END))));
}

/* The rows of every window, as one list. With `clamps`, a window is moved until it fits. Otherwise
 * a row that lies outside is -1. */
static frl_tensor *list_rows(const windows *all, bool clamps)
{
    frl_tensor *count = dimension(all->starts, 0);
    frl_tensor *each = LIST(graph_of(count), 1);
    frl_tensor *rows = filled(FRL_INT64, 0, JOIN(count, each));
    for (int axis = 0; axis < all->leading; axis++) {
        frl_tensor *length = dimension(all->x, axis);
        frl_tensor *places = iota(all->sizes[axis]);
        int64_t column = all->column[axis];
        if (column >= 0) {
            frl_tensor *start = frl_make_slice(all->starts, 1, column, column + 1);
            if (clamps)
                start = frl_make_binary(FRL_FN_MIN, frl_make_binary_by(FRL_FN_MAX, start, 0),
                                        minus(length, all->sizes[axis]));
            places = plus(unsqueeze(start, 2), places);
        }
        frl_tensor *outer = unsqueeze(rows, 2);
        rows = plus(product(outer, length), places);
        if (!clamps) {
            frl_tensor *least = frl_make_binary(FRL_FN_MIN, outer, places);
            rows = masked(rows, frl_make_binary_by(FRL_FN_LESS, least, 0), -1);
            rows = masked(rows, frl_make_binary(FRL_FN_GREATER_EQUAL, places, length), -1);
        }
        each = product(each, all->sizes[axis]);
        rows = reshape_to(rows, JOIN(count, each));
    }
    return reshape_to(rows, product(count, each));
}

frl_tensor *frl_lite_stablehlo_gather(frl_lite_call *call)
{
    windows all;
    if (!read_windows(call, &all))
        return NULL;
    frl_lite_ints sizes = call->options->lists[SLICE_SIZES];
    if (sizes.count != (size_t)all.rank)
        return frl_lite_fail(call, "it has %zu slice sizes for %d axes", sizes.count, all.rank);
    frl_tensor *shape = all.batch_shape;
    for (int axis = 0; axis < all.rank; axis++) {
        frl_tensor *size = LIST(call->graph, sizes.values[axis]);
        all.sizes[axis] =
            frl_make_checked("a slice size", size, LIST(call->graph, 0), dimension(all.x, axis));
        note_size(call, &all, axis, sizes.values[axis]);
        if (all.value_axis[axis] >= 0)
            shape = JOIN(shape, size);
    }
    frl_tensor *values =
        reshape_to(frl_make_gather(as_rows(&all), list_rows(&all, true), 0), shape);
    int64_t back[FRL_MAX_RANK];
    for (size_t i = 0; i < all.value_rank; i++)
        back[all.order[i]] = (int64_t)i;
    return frl_make_transpose(values, all.value_rank, back);
}

/* Updates that fall outside go to a spare last row, which is then cut off. */
frl_tensor *frl_lite_stablehlo_scatter(frl_lite_call *call)
{
    windows all;
    frl_function function = frl_lite_body_function(call, true);
    if (frl_graph_failed(call->graph) || !read_windows(call, &all))
        return NULL;
    const frl_lite_tensor *declared = frl_lite_input(call, 2);
    if ((size_t)declared->declared.rank != all.value_rank)
        return frl_lite_fail(call, "its updates have %d axes, and need %zu",
                             declared->declared.rank, all.value_rank);
    frl_tensor *updates = frl_make_unscaled(call->in[2]);
    for (int axis = 0; axis < all.rank; axis++) {
        int64_t along = all.value_axis[axis];
        all.sizes[axis] = along < 0 ? LIST(call->graph, 1) : dimension(updates, along);
        bool is_known = along >= 0 && !(declared->open_axes >> along & 1);
        note_size(call, &all, axis, is_known ? declared->declared.dims[along] : FRL_OPEN);
    }
    frl_tensor *rows = list_rows(&all, false);
    frl_tensor *table = frl_lite_pad_axes(as_rows(&all), FRL_INTS(0), LIST(call->graph, 0, 1));
    updates = reshape_to(frl_make_transpose(updates, all.value_rank, all.order),
                         JOIN(dimension(rows, 0), dimension(table, 1)));

    bool counts = function && type_of(table) == FRL_BOOL;
    if (counts) {
        function = function == FRL_FN_AND ? FRL_FN_MIN : FRL_FN_MAX;
        table = frl_make_cast(table, FRL_UINT8);
    }
    table = frl_make_scatter(function, table, unsqueeze(rows, 1),
                             counts ? cast_like(updates, table) : updates);
    return reshape_to(cast_like(frl_make_slice(table, 0, 0, -1), all.x), frl_make_shape(all.x));
}
