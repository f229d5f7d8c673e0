/* Layers that only move values, each as a few strided copies. */
#include "backends/cpu/space.h"
#include "numerics/elements.h"

enum {
    FROM,
    TO,
    /* Elements that a transposing copy takes along each of its two axes before moving on. */
    TRANSPOSE_TILE = 32,
    TRANSPOSED_BYTES = 16, /* of each row that a kernel takes at once */
};

#define PAD_VALUE SIZE_MAX

/* The innermost axis is contiguous bytes on both sides. */
typedef struct transfer {
    size_t slot; /* or PAD_VALUE */
    ptrdiff_t offsets[2];
    size_t rank;
    size_t dims[FRL_CPU_SPACE_RANK];
    ptrdiff_t strides[2][FRL_CPU_SPACE_RANK];
    size_t split_axis; /* along which tasks divide it */
} transfer;

typedef struct move_step {
    frl_cpu_step step;
    transfer *transfers;
    size_t count;
    uint64_t pad_value;
} move_step;

/* ---- Running --------------------------------------------------------------------------------- */

static bool is_scalar(size_t bytes)
{
    return bytes <= sizeof(uint64_t) && frl_is_power_of_two(bytes);
}

/* Axes 1 and 2, in tiles, with the longer side of each innermost. */
static inline __attribute__((always_inline)) void
copy_scalars_of(const transfer *part, size_t bytes, const char *from, char *to)
{
    const size_t inner = part->dims[1] >= FRL_MIN(part->dims[2], TRANSPOSE_TILE / 2) ? 1 : 2;
    const size_t outer = 3 - inner;
    const ptrdiff_t from_step = part->strides[FROM][inner];
    const ptrdiff_t to_step = part->strides[TO][inner];
    const size_t tile = part->dims[outer] < 8 ? 8 * TRANSPOSE_TILE : TRANSPOSE_TILE;
    for (size_t first = 0; first < part->dims[inner]; first += tile) {
        const size_t count = FRL_MIN(part->dims[inner] - first, tile);
        for (size_t i = 0; i < part->dims[outer]; i++) {
            const char *x =
                from + (ptrdiff_t)first * from_step + (ptrdiff_t)i * part->strides[FROM][outer];
            char *y = to + (ptrdiff_t)first * to_step + (ptrdiff_t)i * part->strides[TO][outer];
#pragma GCC unroll 4
            for (size_t k = 0; k < count; k++)
                memcpy(y + (ptrdiff_t)k * to_step, x + (ptrdiff_t)k * from_step, bytes);
        }
    }
}

/* If the output runs along axis 1 and the input along axis 2, transposes as much as a kernel can,
 * and leaves the rest in `part`. A kernel takes a row that is shorter than a block as a whole one,
 * which is harmless only if more rows follow it with no gap. */
static void transpose(const frl_cpu_kernels *kernels, transfer *part, const char **from, char **to)
{
    const size_t bytes = part->dims[0];
    const size_t block = TRANSPOSED_BYTES / bytes;
    frl_cpu_rows job = {part->dims[1],
                        part->dims[2],
                        *from,
                        .y = *to,
                        .a_stride = (size_t)part->strides[FROM][1],
                        .y_stride = (size_t)part->strides[TO][2]};
    if (bytes > 4 || part->strides[TO][1] != (ptrdiff_t)bytes ||
        part->strides[FROM][2] != (ptrdiff_t)bytes)
        return;
    const size_t long_axis = job.rows < block ? 2 : 1;
    const size_t short_side = part->dims[3 - long_axis];
    size_t *length = long_axis == 1 ? &job.rows : &job.columns;
    if (short_side < block) {
        const size_t stride = long_axis == 1 ? job.a_stride : job.y_stride;
        if (stride != short_side * bytes || *length < 2 * block)
            return;
        *length -= frl_divide_up(block, short_side);
    }
    const bool is_small = job.rows * bytes < kernels->lanes * sizeof(float);
    (is_small ? kernels->transpose_small : kernels->transpose)[bytes / 2](&job);
    part->dims[long_axis] -= *length;
    *from += (ptrdiff_t)*length * part->strides[FROM][long_axis];
    *to += (ptrdiff_t)*length * part->strides[TO][long_axis];
}

static void copy_scalars(const frl_cpu_kernels *kernels, const transfer *whole, const char *from,
                         char *to)
{
    transfer rest = *whole;
    const transfer *part = &rest;
    transpose(kernels, &rest, &from, &to);
    if (!part->dims[1] || !part->dims[2])
        return;
    if (part->dims[0] == 1)
        copy_scalars_of(part, 1, from, to);
    else if (part->dims[0] == 2)
        copy_scalars_of(part, 2, from, to);
    else if (part->dims[0] == 4)
        copy_scalars_of(part, 4, from, to);
    else
        copy_scalars_of(part, 8, from, to);
}

static uint64_t pattern_of(const char *element, size_t bytes)
{
    uint64_t pattern = 0;
    for (size_t at = 0; at < sizeof pattern; at++)
        ((char *)&pattern)[at] = element[at & (bytes - 1)];
    return pattern;
}

/* The inner three axes. */
static void copy_block(const frl_cpu_kernels *kernels, const transfer *part, const char *from,
                       char *to)
{
    const size_t bytes = part->dims[0];
    const ptrdiff_t *from_strides = part->strides[FROM];
    const ptrdiff_t *to_strides = part->strides[TO];
    if (is_scalar(bytes) && !from_strides[1] && to_strides[1] == (ptrdiff_t)bytes &&
        (!from_strides[2] || part->dims[1] >= TRANSPOSE_TILE / 2)) {
        const size_t together = from_strides[2] ? 1 : part->dims[2];
        for (ptrdiff_t i = 0; i < (ptrdiff_t)part->dims[2]; i += (ptrdiff_t)together)
            kernels->fill_rows(&(frl_cpu_rows){together, bytes * part->dims[1],
                                               .y = to + i * to_strides[2],
                                               .y_stride = (size_t)to_strides[2]},
                               pattern_of(from + i * from_strides[2], bytes));
    } else if (is_scalar(bytes)) {
        copy_scalars(kernels, part, from, to);
    } else {
        for (ptrdiff_t i = 0; i < (ptrdiff_t)part->dims[2]; i++)
            kernels->copy_rows(&(frl_cpu_rows){
                part->dims[1], bytes, .a = from + i * from_strides[2], .y = to + i * to_strides[2],
                .a_stride = (size_t)from_strides[1], .y_stride = (size_t)to_strides[1]});
    }
}

static void copy_axes(const frl_cpu_kernels *kernels, const transfer *part, size_t rank,
                      const char *from, char *to)
{
    if (rank <= 3) {
        copy_block(kernels, part, from, to);
        return;
    }
    const size_t axis = rank - 1;
    for (ptrdiff_t i = 0; i < (ptrdiff_t)part->dims[axis]; i++)
        copy_axes(kernels, part, axis, from + i * part->strides[FROM][axis],
                  to + i * part->strides[TO][axis]);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const move_step *self = step;
    for (size_t i = 0; i < self->count; i++) {
        const transfer *whole = &self->transfers[i];
        if (whole->rank == 1 && whole->slot != PAD_VALUE && self->step.tasks == 1) {
            memmove((char *)task->call->outputs[0] + whole->offsets[TO],
                    (const char *)task->call->inputs[whole->slot] + whole->offsets[FROM],
                    whole->dims[0]);
            continue;
        }
        transfer part = *whole;
        const size_t axis = part.split_axis;
        const size_t first = (size_t)((uint64_t)part.dims[axis] * task->index / self->step.tasks);
        part.dims[axis] =
            (size_t)((uint64_t)part.dims[axis] * (task->index + 1) / self->step.tasks) - first;
        if (!part.dims[axis])
            continue;
        const char *from =
            part.slot == PAD_VALUE ? (const void *)&self->pad_value : task->call->inputs[part.slot];
        char *to = task->call->outputs[0];
        copy_axes(task->kernels, &part, part.rank,
                  from + part.offsets[FROM] + (ptrdiff_t)first * part.strides[FROM][axis],
                  to + part.offsets[TO] + (ptrdiff_t)first * part.strides[TO][axis]);
    }
}

/* ---- Planning -------------------------------------------------------------------------------- */

static void swap_axes(transfer *part, size_t a, size_t b)
{
    const transfer before = *part;
    part->dims[a] = before.dims[b];
    part->dims[b] = before.dims[a];
    for (size_t side = FROM; side <= TO; side++) {
        part->strides[side][a] = before.strides[side][b];
        part->strides[side][b] = before.strides[side][a];
    }
}

/* Adds the transfer of a space's elements, which `part` has the ends of. */
static void add_transfer(frl_cpu_build *build, transfer part, frl_cpu_space space)
{
    move_step *self = (move_step *)build->step;
    frl_cpu_space_push(&space);
    space.dims[0] = frl_cpu_element_bytes(frl_layer_output(build->layer, 0));
    space.strides[FROM][0] = space.strides[TO][0] = 1;
    frl_cpu_space_simplify(&space, 0);
    if (space.strides[FROM][0] != 1 || space.strides[TO][0] != 1)
        frl_cpu_space_push(&space);
    part.rank = space.rank;
    memcpy(part.dims, space.dims, sizeof part.dims);
    memcpy(part.strides, space.strides, sizeof part.strides);
    double rows = 1;
    for (size_t axis = 1; axis < part.rank; axis++) {
        /* A transpose should have the axis along which its input runs close in. */
        if (axis > 2 && part.strides[FROM][axis] == (ptrdiff_t)part.dims[0])
            swap_axes(&part, 2, axis);
        rows *= (double)space.dims[axis];
    }
    for (size_t axis = 1; axis < part.rank; axis++)
        if (axis == 1 || part.dims[axis] >= FRL_MIN(part.dims[part.split_axis], 16))
            part.split_axis = axis;
    if (rows == 0 || !part.dims[0])
        return;
    self->step.cycles += rows * (1 + (double)part.dims[0] / 24);
    self->transfers[self->count++] = part;
}

/* The shape of `shape`, walking `from` and the output. */
static frl_cpu_space space_between(const frl_cpu_build *build, const frl_tensor *shape,
                                   const frl_tensor *from)
{
    frl_cpu_space space = frl_cpu_space_of(shape);
    frl_cpu_space_add(&space, from);
    frl_cpu_space_add(&space, frl_layer_output(build->layer, 0));
    return space;
}

static void plan_reshape(frl_cpu_build *build, const frl_tensor *y)
{
    frl_cpu_space space = {.rank = 1, .operands = 2, .dims = {frl_tensor_count(y)}};
    space.strides[FROM][0] = space.strides[TO][0] = (ptrdiff_t)frl_cpu_element_bytes(y);
    add_transfer(build, (transfer){0}, space);
}

static void plan_transpose(frl_cpu_build *build, const frl_tensor *x, const frl_tensor *y)
{
    const int64_t last = frl_tensor_rank(y) - 1;
    const int64_t *permutation = frl_layer_ints(build->layer, FRL_ATTR_PERMUTATION, NULL);
    const frl_cpu_space before = space_between(build, y, x);
    frl_cpu_space space = before;
    for (int64_t axis = 0; axis <= last; axis++)
        space.strides[FROM][last - axis] = before.strides[FROM][last - permutation[axis]];
    add_transfer(build, (transfer){0}, space);
}

static void plan_slice(frl_cpu_build *build, const frl_tensor *x, const frl_tensor *y)
{
    const int last = frl_tensor_rank(y) - 1;
    const int64_t *starts = frl_layer_ints(build->layer, FRL_ATTR_STARTS, NULL);
    const int64_t *steps = frl_layer_ints(build->layer, FRL_ATTR_STEPS, NULL);
    frl_cpu_space space = space_between(build, y, x);
    transfer part = {0};
    for (int axis = 0; axis <= last; axis++) {
        ptrdiff_t *stride = &space.strides[FROM][last - axis];
        part.offsets[FROM] += (ptrdiff_t)starts[axis] * *stride;
        *stride *= frl_cpu_dim(y, axis) > 1 ? (ptrdiff_t)steps[axis] : 0;
    }
    add_transfer(build, part, space);
}

static void plan_concat(frl_cpu_build *build, const frl_tensor *y)
{
    const int64_t axis = frl_tensor_rank(y) - 1 - frl_layer_int(build->layer, FRL_ATTR_AXIS);
    transfer part = {0};
    for (; part.slot < frl_layer_input_count(build->layer); part.slot++) {
        const frl_tensor *x = frl_layer_input(build->layer, part.slot);
        if (!frl_tensor_count(x))
            continue;
        const frl_cpu_space space = space_between(build, x, x);
        add_transfer(build, part, space);
        part.offsets[TO] += (ptrdiff_t)space.dims[axis] * space.strides[TO][axis];
    }
}

/* Each axis in turn has its two borders filled, and is then narrowed to the input's part of it. */
static void plan_pad(frl_cpu_build *build, const frl_tensor *x, const frl_tensor *y)
{
    move_step *self = (move_step *)build->step;
    const int rank = frl_tensor_rank(y);
    const int64_t *pads = frl_layer_ints(build->layer, FRL_ATTR_PADS, NULL);
    frl_store_int(&self->pad_value, frl_tensor_type(y), 0, frl_tensor_zero_point(y, 0));
    frl_cpu_space space = space_between(build, y, y);
    memset(space.strides[FROM], 0, sizeof space.strides[FROM]);
    transfer part = {frl_layer_input(build->layer, 1) ? 1 : PAD_VALUE};
    for (int axis = 0; axis < rank; axis++) {
        size_t *dim = &space.dims[rank - 1 - axis];
        const ptrdiff_t stride = space.strides[TO][rank - 1 - axis];
        *dim = (size_t)pads[axis];
        add_transfer(build, part, space);
        part.offsets[TO] += (ptrdiff_t)pads[axis] * stride;
        transfer trailing = part;
        trailing.offsets[TO] += (ptrdiff_t)frl_cpu_dim(x, axis) * stride;
        *dim = (size_t)pads[rank + axis];
        add_transfer(build, trailing, space);
        *dim = frl_cpu_dim(x, axis);
    }
    part.slot = 0;
    if (frl_tensor_count(x))
        add_transfer(build, part, space_between(build, x, x));
}

/* The leading border of an axis, the input, or the trailing border, as a run of the input. */
typedef struct input_run {
    int64_t first, step, count;
} input_run;

static input_run run_of(const frl_layer *pad, int axis, int third)
{
    const frl_tensor *x = frl_layer_input(pad, 0);
    const int64_t size = frl_tensor_dims(x)[axis];
    if (third == 1)
        return (input_run){0, 1, size};
    const int64_t *pads = frl_layer_ints(pad, FRL_ATTR_PADS, NULL);
    const int64_t count = pads[third ? frl_tensor_rank(x) + axis : axis];
    switch (frl_layer_int(pad, FRL_ATTR_BORDER)) {
    case FRL_BORDER_REFLECT:
        return (input_run){third ? size - 2 : count, -1, count};
    case FRL_BORDER_SYMMETRIC:
        return (input_run){third ? size - 1 : count - 1, -1, count};
    case FRL_BORDER_WRAP:
        return (input_run){third ? 0 : size - count, 1, count};
    default:
        return (input_run){third ? size - 1 : 0, 0, count};
    }
}

/* One transfer for each choice of a run along every axis from this one on. */
static void plan_borders(frl_cpu_build *build, int axis, transfer part, const frl_cpu_space *space)
{
    const int inward = frl_tensor_rank(frl_layer_input(build->layer, 0)) - 1 - axis;
    if (inward < 0) {
        add_transfer(build, part, *space);
        return;
    }
    for (int third = 0; third < 3; third++) {
        const input_run taken = run_of(build->layer, axis, third);
        frl_cpu_space narrowed = *space;
        transfer moved = part;
        narrowed.dims[inward] = (size_t)taken.count;
        narrowed.strides[FROM][inward] *= (ptrdiff_t)taken.step;
        moved.offsets[FROM] += (ptrdiff_t)taken.first * space->strides[FROM][inward];
        if (taken.count)
            plan_borders(build, axis + 1, moved, &narrowed);
        part.offsets[TO] += (ptrdiff_t)taken.count * space->strides[TO][inward];
    }
}

static bool pads_with_input(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_PAD &&
           frl_layer_int(layer, FRL_ATTR_BORDER) != FRL_BORDER_CONSTANT;
}

/* 0 if a border is so wide that it repeats. */
static size_t count_runs(const frl_layer *pad)
{
    const frl_tensor *x = frl_layer_input(pad, 0);
    size_t all = 1;
    for (int axis = 0; axis < frl_tensor_rank(x); axis++) {
        size_t runs = 0;
        for (int third = 0; third < 3; third++) {
            const input_run taken = run_of(pad, axis, third);
            const int64_t last = taken.first + (taken.count - 1) * taken.step;
            if (taken.count && (FRL_MIN(taken.first, last) < 0 ||
                                FRL_MAX(taken.first, last) >= frl_tensor_dims(x)[axis]))
                return 0;
            runs += taken.count > 0;
        }
        all *= runs;
    }
    return all;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    move_step *self = (move_step *)build->step;
    const frl_op op = frl_layer_op(build->layer);
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *y = frl_layer_output(build->layer, 0);
    const size_t most = pads_with_input(build->layer) ? count_runs(build->layer)
                        : op == FRL_OP_PAD            ? 2 * (size_t)frl_tensor_rank(y) + 1
                                                      : frl_layer_input_count(build->layer);
    const frl_cpu_space whole = space_between(build, y, x);
    self->transfers = frl_cpu_allocate(build, most, sizeof(transfer));
    if (!self->transfers)
        return frl_out_of_memory();
    if (op == FRL_OP_RESHAPE)
        plan_reshape(build, y);
    else if (op == FRL_OP_TRANSPOSE)
        plan_transpose(build, x, y);
    else if (op == FRL_OP_SLICE)
        plan_slice(build, x, y);
    else if (op == FRL_OP_CONCAT)
        plan_concat(build, y);
    else if (pads_with_input(build->layer))
        plan_borders(build, 0, (transfer){0}, &whole);
    else if (op == FRL_OP_PAD)
        plan_pad(build, x, y);
    else
        add_transfer(build, (transfer){0}, whole);
    self->step.run = run;
    self->step.tasks = frl_cpu_plan_tasks(build, self->step.cycles);
    return NULL;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    if (frl_layer_op(layer) != FRL_OP_PAD)
        return true;
    if (pads_with_input(layer) && !count_runs(layer))
        return frl_refuse(reason, "a border is wider than the input");
    return frl_tensor_scale_count(frl_layer_output(layer, 0)) <= 1 ||
           frl_refuse(reason, "it does not pad a tensor with more than one scale");
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    if (frl_layer_op(layer) == FRL_OP_RESHAPE)
        return;
    for (size_t i = 0; i < frl_layer_input_count(layer); i++)
        if (frl_layer_input(layer, i))
            frl_needs_layout(needs, frl_layer_input(layer, i), FRL_LAYOUT_STRIDED);
    frl_needs_layout(needs, frl_layer_output(layer, 0), FRL_LAYOUT_STRIDED);
}

const frl_cpu_op frl_cpu_move_op = {supports, needs, create, sizeof(move_step), false, true};
