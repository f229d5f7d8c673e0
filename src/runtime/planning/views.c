/* A reshape, a slice, a concatenation or a transpose of whole rows costs nothing if its tensors can
 * lie in one another.
 *
 * Going backwards, inputs are placed within outputs: the pieces of a concatenation, what is
 * reshaped into such a piece or into an output, and what can be computed already transposed. Going
 * forwards, the remaining reshapes, slices and transposes place their outputs within their inputs.
 */
#include "graph/edit.h"
#include "runtime/planning/plan.h"

/* Where a tensor would lie. */
typedef struct frl_view {
    frl_tensor *within;
    size_t offset; /* in bytes */
    int64_t strides[FRL_MAX_RANK];
} frl_view;

static bool same_strides(const frl_tensor *tensor, const int64_t *a, const int64_t *b)
{
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->dims[axis] > 1 && a[axis] != b[axis])
            return false;
    }
    return true;
}

static void row_strides(const frl_tensor *tensor, int64_t pitch, int64_t *strides)
{
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        bool last = axis == tensor->rank - 1;
        strides[axis] = last ? 1 : pitch;
        pitch *= last ? 1 : tensor->dims[axis];
    }
}

/* Also gives axes of size 1 the strides that the layout implies, which backends may rely on. */
static frl_layout classify(const frl_tensor *tensor, int64_t *strides)
{
    int64_t regular[FRL_MAX_RANK];
    frl_layout layout = FRL_LAYOUT_DENSE;
    frl_dense_strides(tensor, frl_placement_of(tensor)->kind->is.row_alignment, regular);
    if (!same_strides(tensor, strides, regular)) {
        int axis = tensor->rank - 2;
        while (axis > 0 && tensor->dims[axis] == 1)
            axis--;
        layout = FRL_LAYOUT_ROWS;
        row_strides(tensor, axis >= 0 ? strides[axis] : 0, regular);
    }
    if (!same_strides(tensor, strides, regular))
        return FRL_LAYOUT_STRIDED;
    memcpy(strides, regular, (size_t)tensor->rank * sizeof *strides);
    return layout;
}

static bool accepts(const frl_layer *layer, size_t operand, frl_layout layout)
{
    const frl_task *task = frl_task_of(layer);
    return task->role == FRL_ROLE_EMPTY || task->needs[operand].layout >= layout;
}

/* Whether all that touch the tensor, but for the layer that is to become a view, take the layout.
 */
static bool all_accept(const frl_tensor *tensor, frl_layout layout, const frl_layer *except)
{
    const frl_layer *producer = tensor->producer;
    for (size_t i = 0; producer != except && i < producer->output_count; i++) {
        if (producer->outputs[i] == tensor && !accepts(producer, producer->input_count + i, layout))
            return false;
    }
    FRL_EACH_USE (use, tensor) {
        if (use->layer != except &&
            !accepts(use->layer, (size_t)(use - use->layer->inputs), layout))
            return false;
    }
    return true;
}

static bool is_free(const frl_tensor *tensor)
{
    const frl_placement *placement = frl_placement_of(tensor);
    return tensor->producer && frl_tensor_count(tensor) && !placement->is_port &&
           !placement->is_shared && !placement->owner;
}

/* Whether the memory allows the view. A tensor that needs padding may only be its owner's equal. */
static bool has_room(const frl_tensor *tensor, const frl_view *view, frl_layout layout)
{
    const frl_placement *placement = frl_placement_of(tensor);
    size_t offset = 0;
    const frl_tensor *owner = frl_owner_of(view->within, &offset);
    const frl_placement *memory = frl_placement_of(owner);
    offset += view->offset;
    if (placement->kind != memory->kind || owner->is_constant)
        return false;
    bool whole = !offset && layout == FRL_LAYOUT_DENSE &&
                 frl_tensor_count(tensor) == frl_tensor_count(owner);
    if (!whole && !(memory->kind->is.flags & FRL_BUFFER_VIEWS))
        return false;
    if (placement->alignment &&
        (offset % placement->alignment || placement->alignment > memory->kind->is.alignment))
        return false;
    return !placement->padding || (whole && !memory->is_port && !memory->is_shared);
}

static bool fits(const frl_tensor *tensor, frl_view *view, const frl_layer *except)
{
    if (!is_free(tensor))
        return false;
    frl_layout layout = classify(tensor, view->strides);
    return has_room(tensor, view, layout) && all_accept(tensor, layout, except);
}

static bool try_view(frl_tensor *tensor, frl_view *view, const frl_layer *except)
{
    if (!fits(tensor, view, except))
        return false;
    frl_placement *placement = frl_placement_of(tensor);
    placement->owner = frl_owner_of(view->within, &placement->offset);
    placement->offset += view->offset;
    memcpy(tensor->strides, view->strides, sizeof tensor->strides);
    frl_placement *memory = frl_placement_of(placement->owner);
    memory->alignment = FRL_MAX(memory->alignment, placement->alignment);
    memory->padding = FRL_MAX(memory->padding, placement->padding);
    return true;
}

/* Lays `tensor` over `within`, which has the same elements in another shape. */
static bool try_reshaped(frl_tensor *tensor, frl_tensor *within, const frl_layer *layer)
{
    frl_view view = {within};
    int64_t strides[FRL_MAX_RANK];
    frl_dense_strides(within, 1, strides);
    if (frl_same_shape(tensor, within)) {
        memcpy(view.strides, within->strides, sizeof view.strides);
    } else if (same_strides(within, within->strides, strides)) {
        frl_dense_strides(tensor, 1, view.strides);
    } else {
        memcpy(strides, within->strides, sizeof strides);
        if (within->rank < 2 || tensor->rank < 1 ||
            classify(within, strides) == FRL_LAYOUT_STRIDED ||
            tensor->dims[tensor->rank - 1] != within->dims[within->rank - 1])
            return false;
        row_strides(tensor, strides[within->rank - 2], view.strides);
    }
    return try_view(tensor, &view, layer);
}

static bool try_sliced(const frl_layer *slice)
{
    frl_tensor *output = slice->outputs[0];
    frl_view view = {frl_input(slice, 0)};
    const int64_t *starts = frl_layer_ints(slice, FRL_ATTR_STARTS, NULL);
    const int64_t *steps = frl_layer_ints(slice, FRL_ATTR_STEPS, NULL);
    for (int axis = 0; axis < output->rank; axis++) {
        int64_t step = output->dims[axis] > 1 ? steps[axis] : 1;
        if (step < 0)
            return false;
        view.strides[axis] = view.within->strides[axis] * step;
        view.offset +=
            (size_t)(starts[axis] * view.within->strides[axis]) * frl_type_size(output->type);
    }
    return try_view(output, &view, slice);
}

/* One that moves the last axis is left to its own kernel, which is made for that. */
static bool try_transposed(const frl_layer *transpose, bool backwards)
{
    frl_tensor *input = frl_input(transpose, 0);
    frl_tensor *output = transpose->outputs[0];
    const int64_t *permutation = frl_layer_ints(transpose, FRL_ATTR_PERMUTATION, NULL);
    if (!output->rank || permutation[output->rank - 1] != output->rank - 1)
        return false;
    frl_view view = {backwards ? output : input};
    for (int axis = 0; axis < output->rank; axis++) {
        if (backwards)
            view.strides[permutation[axis]] = output->strides[axis];
        else
            view.strides[axis] = input->strides[permutation[axis]];
    }
    return try_view(backwards ? input : output, &view, transpose);
}

/* Where the piece of a concatenation lies that starts at `start` along its axis. */
static frl_view piece_of(const frl_layer *concat, int64_t start)
{
    frl_tensor *output = concat->outputs[0];
    int64_t stride = output->strides[frl_layer_int(concat, FRL_ATTR_AXIS)];
    frl_view view = {output, (size_t)(start * stride) * frl_type_size(output->type)};
    memcpy(view.strides, output->strides, sizeof view.strides);
    return view;
}

/* Has the piece copied to its place: by the backend if it can do that, or else by the runtime. */
static void copy_piece(frl_layer *concat, frl_use *use, frl_view *view)
{
    frl_context *backend = frl_task_of(concat)->backend;
    const frl_kind *kind = frl_placement_of(view->within)->kind;
    frl_layer *copy = frl_insert_copy(use->tensor, kind, FRL_ROLE_TRANSFER, concat);
    if (!copy)
        return;
    frl_tensor *piece = copy->outputs[0];
    copy->origins = concat->origins;
    piece->buffer_kind = kind->is.name;
    frl_use_set(use, piece);
    try_view(piece, view, concat);

    frl_task *task = frl_task_of(copy);
    frl_task by_runtime = *task;
    frl_reason ignored;
    if (!frl_offer(backend, copy, &ignored))
        return;
    task->backend = backend;
    frl_gather_needs(copy);
    /* The input may yet become a view of any layout, unless the backend has its own copy of it. */
    for (size_t i = 0; task->needs && i < 2; i++) {
        const frl_operand_needs *needs = &task->needs[i];
        if (needs->packed)
            continue;
        if (needs->layout != FRL_LAYOUT_STRIDED || needs->alignment || needs->padding) {
            *task = by_runtime;
            return;
        }
    }
}

static bool try_concatenated(frl_layer *concat)
{
    int64_t axis = frl_layer_int(concat, FRL_ATTR_AXIS);
    bool worthwhile = false;
    int64_t start = 0;
    FRL_EACH_OPERAND (use, concat) {
        frl_view view = piece_of(concat, start);
        worthwhile |= fits(use->tensor, &view, concat);
        start += use->tensor->dims[axis];
    }
    if (!worthwhile || !(frl_placement_of(concat->outputs[0])->kind->is.flags & FRL_BUFFER_VIEWS))
        return false;

    start = 0;
    FRL_EACH_OPERAND (use, concat) {
        frl_view view = piece_of(concat, start);
        start += use->tensor->dims[axis];
        if (frl_tensor_count(use->tensor) && !try_view(use->tensor, &view, concat))
            copy_piece(concat, use, &view);
    }
    return true;
}

static bool relabels(const frl_layer *layer)
{
    return layer->op == FRL_OP_RESHAPE || layer->op == FRL_OP_BITCAST;
}

/* Whether the tensor's producer could not itself be a view. */
static bool is_computed(const frl_tensor *tensor)
{
    const frl_layer *layer = tensor->producer;
    return layer && !relabels(layer) && layer->op != FRL_OP_SLICE && layer->op != FRL_OP_CONCAT;
}

static bool place_backwards(frl_layer *layer)
{
    if (layer->op == FRL_OP_TRANSPOSE)
        return is_computed(frl_input(layer, 0)) && try_transposed(layer, true);
    if (layer->op == FRL_OP_CONCAT)
        return try_concatenated(layer);
    return relabels(layer) && !is_free(layer->outputs[0]) &&
           try_reshaped(frl_input(layer, 0), layer->outputs[0], layer);
}

static bool place_forwards(frl_layer *layer)
{
    if (layer->op == FRL_OP_TRANSPOSE)
        return try_transposed(layer, false);
    if (layer->op == FRL_OP_SLICE)
        return try_sliced(layer);
    return relabels(layer) && try_reshaped(layer->outputs[0], frl_input(layer, 0), layer);
}

void frl_choose_views(frl_plan *plan)
{
    if (!frl_option_number(plan->network->options, "views"))
        return;
    for (frl_layer *layer = plan->graph->last; layer; layer = layer->previous) {
        if (frl_task_of(layer)->role == FRL_ROLE_WORKLOAD && place_backwards(layer))
            frl_task_of(layer)->role = FRL_ROLE_VIEW;
        if (frl_graph_failed(plan->graph))
            return;
    }
    FRL_EACH_LAYER (layer, plan->graph) {
        if (frl_task_of(layer)->role == FRL_ROLE_WORKLOAD && place_forwards(layer))
            frl_task_of(layer)->role = FRL_ROLE_VIEW;
    }
}
