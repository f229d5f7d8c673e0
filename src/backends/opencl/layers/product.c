/* Convolutions, transposed ones and matrix products, which all can run as kernels/product.cl. */
#include "product.h"

#include <math.h>

enum {
    LONGEST_STEP = 27000, /* cycles */
    USUAL_ROWS = 512,     /* for which a kernel is tiled if its rows may vary */
};

/* The same product for both kernels: in its tensors' own elements, and in those of a method. */
typedef struct forms {
    frl_cl_product plain, by_method;
} forms;

static bool is_packed(const frl_cl_builder *builder)
{
    return frl_tensor_is_constant(frl_layer_input(builder->layer, 1));
}

/* The bytes of X that can be loaded at once, along the depth. */
static size_t load_bytes(const frl_cl_builder *builder, const frl_cl_product *problem)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    if (frl_layer_int(builder->layer, FRL_ATTR_TRANSPOSE_A) ||
        !(builder->specialises || is_packed(builder)))
        return 0;
    const size_t bytes = (size_t)problem->shape.depth * frl_cl_element_size(x);
    return FRL_MIN(frl_cl_row_alignment(builder->cl, x), bytes & -bytes);
}

static void choose_method(const frl_cl_builder *builder, frl_cl_product *problem)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_tensor *w = frl_layer_input(builder->layer, 1);
    frl_cl_product_shape *shape = &problem->shape;
    const char *sum = frl_cl_sum_type(builder->layer, shape->taps * shape->depth);
    const size_t loaded = problem->load_bytes;
    shape->sum_bytes = frl_cl_is_float(x) || !strcmp(sum, "int") ? 4 : 8;

    int64_t joined = 1;
    problem->w.together = 1;
    problem->w.padded_columns = frl_round_up(problem->w.columns, 4);
    if (is_packed(builder) && builder->cl->device.has_matrices && loaded == 16 &&
        frl_tensor_type(x) == FRL_FLOAT16 && frl_tensor_type(w) == FRL_FLOAT16) {
        shape->method = FRL_CL_BY_MATRICES;
        joined = 2;
        problem->w.together = 32;
        problem->w.padded_columns = frl_round_up(problem->w.columns, 16);
    } else if (is_packed(builder) && loaded >= 4 && !strcmp(sum, "int")) {
        shape->method = FRL_CL_BY_WORDS;
        joined = 4;
        problem->w.together = 4;
    }
    shape->step = loaded >= 4 * (size_t)joined * frl_cl_element_size(x) ? 4 : 1;
    shape->depth /= joined;
    problem->x_row /= joined;
    for (int axis = 0; axis < problem->x_batches.rank; axis++)
        problem->x_batches.strides[axis] /= joined;
}

static void describe_weights(frl_cl_builder *builder, const frl_cl_product *problem, frl_type type)
{
    const frl_tensor *w = frl_layer_input(builder->layer, 1);
    frl_cl_packing layout = problem->w;
    frl_cl_pattern batches = problem->w_batches;
    bool has_quads = true;
    if (is_packed(builder)) {
        frl_cl_memory(builder, "W", frl_cl_upload(builder, w, &layout), type);
        layout.depth_stride = layout.padded_columns;
        layout.tap_stride = frl_round_up(layout.depth, layout.together) * layout.padded_columns *
                            frl_cl_element_size(w) / frl_type_size(type);
        for (int axis = 0; axis < batches.rank; axis++)
            batches.strides[axis] = batches.strides[axis] /
                                    (int64_t)FRL_MAX(layout.batch_stride, 1) *
                                    (int64_t)(layout.taps * layout.tap_stride);
    } else {
        frl_cl_operand(builder, "W", w);
        has_quads = builder->specialises && problem->taps == NULL &&
                    !frl_layer_int(builder->layer, FRL_ATTR_TRANSPOSE_B) &&
                    frl_cl_row_alignment(builder->cl, w);
        frl_cl_size(builder, "W_COLUMN", (int64_t)layout.column_stride);
    }
    frl_cl_define(builder, "W_HAS_QUADS %d", has_quads);
    frl_cl_set_pattern(builder, "W", batches);
    frl_cl_size(builder, "W_TAP", (int64_t)layout.tap_stride);
    frl_cl_size(builder, "W_DEPTH", (int64_t)layout.depth_stride);
    frl_cl_size(builder, "W_BATCH", problem->w_batch);
}

static void describe_operands(frl_cl_builder *builder, const frl_cl_product *problem)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_tensor *w = frl_layer_input(builder->layer, 1);
    const frl_cl_method method = problem->shape.method;
    const bool by_values = method == FRL_CL_BY_VALUES;
    frl_cl_value_type(builder, x, problem->shape.sum_bytes == 4 ? "int" : "long");
    frl_cl_define(builder, "METHOD %d", method);
    frl_cl_define(builder, "ELEMENT %s", by_values ? "VALUE" : "int");
    frl_cl_define(builder, "X_PADDING %s",
                  method == FRL_CL_BY_WORDS ? "((int)((X_ZERO & 255) * 0x01010101u))" : "X_ZERO");
    if (method == FRL_CL_BY_WORDS) {
        frl_cl_define(builder, "X_SIGNED %d", frl_type_is_signed(frl_tensor_type(x)));
        frl_cl_define(builder, "W_SIGNED %d", frl_type_is_signed(frl_tensor_type(w)));
    }
    frl_cl_zero_points(builder);
    frl_cl_operand_as(builder, "X", x, by_values ? frl_tensor_type(x) : FRL_INT32);
    frl_cl_set_pattern(builder, "X", problem->x_batches);
    frl_cl_size(builder, "X_ROW", problem->x_row);
    frl_cl_size(builder, "X_DEPTH", problem->x_depth);
    describe_weights(builder, problem, by_values ? frl_tensor_type(w) : FRL_INT32);
}

static bool sums_in_halves(const frl_cl_builder *builder, const frl_cl_product *problem)
{
    const frl_layer *layer = builder->layer;
    return builder->cl->device.has_halves && !builder->gives_key && is_packed(builder) &&
           problem->shape.step == 4 && problem->form != FRL_CL_TRANSPOSED &&
           frl_tensor_type(frl_layer_input(layer, 0)) == FRL_FLOAT16 &&
           frl_tensor_type(frl_layer_input(layer, 1)) == FRL_FLOAT16 &&
           !frl_tensor_needs_exact(frl_layer_output(layer, 0));
}

static void describe_tiled(frl_cl_builder *builder, const void *argument, frl_cl_tiling tiling)
{
    static const char *const names[] = {"product", "product_dot", "product_mma"};
    if (tiling.group_columns == FRL_CL_WARPGROUP) {
        frl_cl_describe_staged(builder, &((const forms *)argument)->plain, tiling);
        return;
    }
    const frl_cl_product *problem = &((const forms *)argument)->by_method;
    const frl_cl_product_shape *shape = &problem->shape;
    describe_operands(builder, problem);
    if (problem->form == FRL_CL_PLAIN)
        frl_cl_define(builder, "FORM PLAIN");
    else
        frl_cl_size(builder, "FORM", problem->form);
    frl_cl_window(builder, problem->form == FRL_CL_PLAIN ? NULL : problem->taps);
    frl_cl_size(builder, "BATCHES", shape->batches);
    frl_cl_size(builder, "ROWS", shape->rows);
    frl_cl_size(builder, "COLUMNS", shape->columns);
    frl_cl_size(builder, "DEPTH", shape->depth);
    frl_cl_size(builder, "Y_BATCH", problem->y_batch);
    frl_cl_size(builder, "Y_ROW", problem->y_row);
    frl_cl_define(builder, "STEP %d", shape->step);
    frl_cl_define(builder, "TILE_ROWS %d", tiling.tile_rows);
    frl_cl_define(builder, "TILE_COLUMNS %d", tiling.tile_columns);
    frl_cl_define(builder, "GROUP_ROWS %d", tiling.group_rows);
    frl_cl_define(builder, "GROUP_COLUMNS %d", tiling.group_columns);
    frl_cl_define(builder, "SLICES %d", tiling.slices);
    frl_cl_define(builder, "UNROLL %d", tiling.unroll);
    if (sums_in_halves(builder, problem))
        frl_cl_define(builder, "IN_HALVES 1");
    frl_cl_finish(builder, shape->columns % 4 ? 1 : frl_cl_lanes(builder));

    const size_t group_size = (size_t)tiling.group_rows * tiling.group_columns * tiling.slices;
    const size_t groups =
        (size_t)shape->batches *
        frl_divide_up((size_t)shape->rows, (size_t)tiling.tile_rows * tiling.group_rows) *
        frl_divide_up((size_t)shape->columns,
                      4 * (size_t)tiling.tile_columns * tiling.group_columns);
    frl_cl_add_launch(builder, names[shape->method], frl_cl_product_source, groups * group_size,
                      group_size);
}

/* For a product that is short on the tensor cores. Others do as well in their usual tilings. */
static void shortlist_steps(const frl_cl_builder *builder, const forms *both,
                            frl_cl_shortlist *list)
{
    frl_cl_shortlist_staged_steps(builder, &both->plain, list);
    if (list->count)
        frl_cl_shortlist_products(&builder->cl->device, &both->by_method.shape, true, list);
    if (list->count && list->costs[0] > LONGEST_STEP)
        list->count = 0;
}

static void launch(frl_cl_builder *builder, frl_cl_product *problem)
{
    problem->w.taps = (size_t)problem->shape.taps;
    problem->w.depth = (size_t)problem->shape.depth;
    problem->w.columns = (size_t)problem->shape.columns;
    problem->load_bytes = load_bytes(builder, problem);
    forms both = {*problem, *problem};
    choose_method(builder, &both.by_method);
    forms expected = both;
    if (!builder->specialises) {
        expected.plain.shape.rows = expected.by_method.shape.rows = USUAL_ROWS;
        expected.plain.shape.batches = expected.by_method.shape.batches =
            (int64_t)problem->w.batches;
    }
    frl_cl_tunable kernel = {UINT64_C(0x543e8c39ecca70a7), describe_tiled, &both};
    const uint16_t group = (uint16_t)frl_cl_group_size(builder, 1);
    if (group == FRL_CL_GROUP &&
        (builder->specialises || (builder->cl->specialises && is_packed(builder)))) {
        frl_cl_shortlist_products(&builder->cl->device, &expected.by_method.shape, false,
                                  &kernel.tilings);
        frl_cl_shortlist_staged(builder, &expected.plain, &kernel.additions);
    }
    if (kernel.tilings.count && builder->specialises && builder->cl->has_megakernels)
        shortlist_steps(builder, &both, &kernel.steps);
    if (!kernel.tilings.count)
        frl_cl_consider(&kernel.tilings, (frl_cl_tiling){4, 1, group / 8, 8, 1, 1}, INFINITY);
    frl_cl_launch_best(builder, &kernel);
}

/* Each output pixel takes just the input pixel of its own place. */
static bool is_pointwise(const frl_layer *layer, const int64_t *taps)
{
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    const int64_t *strides = frl_layer_ints(layer, FRL_ATTR_STRIDES, NULL);
    return taps[0] * taps[1] == 1 && strides[0] * strides[1] == 1 &&
           !(pads[0] | pads[1] | pads[2] | pads[3]);
}

static void describe_conv(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *w = frl_layer_input(layer, 1);
    const int64_t *dims = frl_tensor_dims(w);
    const int64_t *strides = frl_tensor_strides(w);
    const int64_t groups = frl_layer_int(layer, FRL_ATTR_GROUPS);
    const int64_t filters = dims[0] / groups;
    frl_cl_product problem = {
        .shape = {.batches = groups,
                  .rows = frl_cl_span(frl_layer_output(layer, 0), 0, 3),
                  .columns = filters,
                  .taps = dims[1] * dims[2],
                  .depth = dims[3]},
        .form = frl_layer_op(layer) == FRL_OP_CONV ? FRL_CL_WINDOWED : FRL_CL_TRANSPOSED,
        .taps = dims + 1,
        .x_row = frl_tensor_strides(x)[2],
        .x_depth = 1,
        .w = {.batches = (size_t)groups,
              .batch_stride = (size_t)(filters * strides[0]),
              .tap_stride = (size_t)strides[2],
              .depth_stride = 1,
              .column_stride = (size_t)strides[0]},
        .w_batch = filters,
        .y_batch = filters,
        .y_row = dims[0],
    };
    if (is_pointwise(layer, problem.taps))
        problem.form = FRL_CL_PLAIN;
    frl_cl_add_axis(&problem.x_batches, groups, dims[3]);
    frl_cl_add_axis(&problem.w_batches, groups, filters * strides[0]);
    launch(builder, &problem);
}

/* Batches that share their weights are more rows, if those are evenly spaced. */
static void join_batches(frl_cl_product *problem)
{
    frl_cl_pattern rows = problem->x_batches;
    frl_cl_add_axis(&rows, problem->shape.rows, problem->x_row);
    if (problem->w.batches > 1 || rows.rank != 1)
        return;
    problem->shape.rows *= problem->shape.batches;
    problem->shape.batches = 1;
    problem->x_row = rows.strides[0];
    problem->x_batches = problem->w_batches = (frl_cl_pattern){0};
}

static void describe_matmul(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *w = frl_layer_input(layer, 1);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const int x_plane = frl_tensor_rank(x) - 2;
    const int w_plane = frl_tensor_rank(w) - 2;
    const int y_plane = frl_tensor_rank(y) - 2;
    const int x_flip = frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A) != 0;
    const int w_flip = frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) != 0;
    frl_cl_product problem = {
        .shape = {.batches = frl_cl_span(y, 0, y_plane),
                  .rows = frl_tensor_dims(y)[y_plane],
                  .columns = frl_cl_last_dim(y),
                  .taps = 1,
                  .depth = frl_tensor_dims(w)[w_plane + w_flip]},
        .x_batches = frl_cl_broadcast(x, y, 2),
        .w_batches = frl_cl_broadcast(w, y, 2),
        .x_row = frl_tensor_strides(x)[x_plane + x_flip],
        .x_depth = frl_tensor_strides(x)[x_plane + !x_flip],
        .w = {.batches = (size_t)frl_cl_span(w, 0, w_plane),
              .batch_stride = (size_t)frl_cl_span(w, w_plane, w_plane + 2),
              .depth_stride = (size_t)frl_tensor_strides(w)[w_plane + w_flip],
              .column_stride = (size_t)frl_tensor_strides(w)[w_plane + !w_flip]},
        .y_batch = frl_cl_span(y, y_plane, y_plane + 2),
        .y_row = frl_cl_last_dim(y),
    };
    join_batches(&problem);
    launch(builder, &problem);
}

const frl_cl_op frl_cl_conv_op = {describe_conv, frl_cl_supports_window, .finishes = true,
                                  .input_layout = FRL_LAYOUT_ROWS};
const frl_cl_op frl_cl_matmul_op = {describe_matmul, .finishes = true,
                                    .input_layout = FRL_LAYOUT_STRIDED};
