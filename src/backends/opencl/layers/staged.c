/* Products on Hopper's tensor cores: which can run as kernels/staged.cl, and in what tiling. */
#include <math.h>

#include "backends/opencl/megakernel.h"
#include "product.h"

enum {
    PIECE_BYTES = 16,
    CHUNK_BYTES = 64,
    STEP_BYTES = 128,
    UNIT_LOCAL_BYTES = 228 * 1024,
    GROUP_OVERHEAD_BYTES = 2 * 1024 + 64, /* of local memory: the driver's, and for alignment */
    UNIT_REGISTERS = 65536,
    WITHOUT_LOADERS = 1, /* as a tiling's `tile_rows` */
    WITH_LOADERS = 2,
    OTHER_REGISTERS = 56, /* of a work-item, beside its sums */
};

static size_t element_size(const frl_cl_builder *builder)
{
    return frl_cl_element_size(frl_layer_input(builder->layer, 0));
}

static bool has_pieces(const frl_cl_product *problem)
{
    return problem->load_bytes == PIECE_BYTES;
}

static frl_cl_packing packing_of(const frl_cl_builder *builder, const frl_cl_product *problem)
{
    frl_cl_packing packing = problem->w;
    packing.together = CHUNK_BYTES / element_size(builder);
    packing.padded_columns = frl_round_up(packing.columns, 16);
    if (!has_pieces(problem)) {
        packing.depth *= packing.taps;
        packing.taps = 1;
    }
    return packing;
}

static size_t chunk_count(const frl_cl_packing *packing)
{
    return packing->taps * frl_divide_up(packing->depth, packing->together);
}

/* ---- Tilings: `group_rows` warpgroups, `tile_columns` columns and `unroll` stages ---- */

static bool can_stage(const frl_cl_builder *builder, const frl_cl_product *problem)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_tensor *w = frl_layer_input(builder->layer, 1);
    const int64_t terms = problem->shape.taps * problem->shape.depth;
    if (!builder->cl->device.has_warpgroups || !builder->cl->specialises || !terms ||
        !frl_tensor_is_constant(w) || problem->form == FRL_CL_TRANSPOSED)
        return false;
    if (frl_cl_is_float(x))
        return frl_tensor_type(x) == FRL_FLOAT16 && frl_tensor_type(w) == FRL_FLOAT16;
    for (size_t i = 0; i < frl_tensor_scale_count(w); i++) {
        if (frl_tensor_zero_point(w, i))
            return false;
    }
    return frl_tensor_type(w) == FRL_INT8 && !strcmp(frl_cl_sum_type(builder->layer, terms), "int");
}

static bool has_loaders(frl_cl_tiling tiling)
{
    return tiling.tile_rows == WITH_LOADERS;
}

static size_t group_size(frl_cl_tiling tiling)
{
    return FRL_CL_WARPGROUP * (has_loaders(tiling) ? 4 : (size_t)tiling.group_rows);
}

static size_t group_count(const frl_cl_product_shape *shape, frl_cl_tiling tiling)
{
    return (size_t)shape->batches * tiling.slices *
           frl_divide_up((size_t)shape->rows, 64 * (size_t)tiling.group_rows) *
           frl_divide_up((size_t)shape->columns, tiling.tile_columns);
}

static size_t local_bytes(frl_cl_tiling tiling)
{
    const size_t rows = 64 * (size_t)tiling.group_rows;
    const size_t stages = tiling.unroll * (rows + tiling.tile_columns) * STEP_BYTES;
    const size_t results =
        (has_loaders(tiling) ? rows : rows / 2) * (tiling.tile_columns + 8) * sizeof(float);
    return FRL_MAX(stages, results) + GROUP_OVERHEAD_BYTES;
}

static size_t item_registers(frl_cl_tiling tiling)
{
    return tiling.tile_columns / 2U + OTHER_REGISTERS;
}

/* How many work-groups a compute unit holds at once, or 0 if not even one fits. */
static size_t resident_groups(frl_cl_tiling tiling)
{
    const size_t registers = group_size(tiling) * item_registers(tiling);
    return FRL_MIN(UNIT_LOCAL_BYTES / local_bytes(tiling), UNIT_REGISTERS / registers);
}

/* In the cycles of tilings.c. A unit is held up by its tensor cores or its loads, or else each of
 * its work-groups by the waits within it. The factors are fitted to the tuner's times on an H100.
 */
static double cost_of(const frl_cl_builder *builder, const frl_cl_product *problem, size_t steps,
                      frl_cl_tiling tiling)
{
    const double rows = 64.0 * tiling.group_rows;
    const double columns = tiling.tile_columns;
    const size_t queued =
        frl_divide_up(group_count(&problem->shape, tiling), FRL_MAX(builder->cl->device.units, 1));
    const double rounds = (double)frl_divide_up(queued, resident_groups(tiling));
    const double ahead =
        tiling.unroll >= steps ? (double)steps : tiling.unroll - 1 - (tiling.unroll >= 4);
    const double gathering = has_pieces(problem) ? 0 : 10 * rows;
    const double step = fmax(rows * columns / 32, 2.5 * (rows + columns)) + gathering;
    const double results = rows * columns / 8;
    const double busy = (double)queued * ((double)steps * step + results);
    const double alone = rounds * ((double)steps * fmax(step, 900 / ahead) + results +
                                   (tiling.unroll < steps ? 2500 : 2300));
    return sqrt(busy * busy + alone * alone) * 0.58;
}

void frl_cl_shortlist_staged(const frl_cl_builder *builder, const frl_cl_product *problem,
                             frl_cl_shortlist *list)
{
    static const uint16_t widths[] = {16, 32, 48, 64, 96, 128, 192, 256};
    static const uint16_t depths[] = {3, 4, 5, 8, 12};
    if (!can_stage(builder, problem))
        return;
    const frl_cl_packing packing = packing_of(builder, problem);
    const size_t steps = frl_divide_up(chunk_count(&packing), 2);
    for (uint16_t rows = 1; rows <= 4 && 64 * (rows - 1) < problem->shape.rows; rows++) {
        for (size_t i = 0; i < FRL_COUNT_OF(widths) && (!i || widths[i - 1] < packing.columns);
             i++) {
            for (size_t j = 0; j < FRL_COUNT_OF(depths) && (!j || depths[j - 1] < steps); j++) {
                const uint16_t stages = (uint16_t)FRL_MIN(depths[j], steps);
                const frl_cl_tiling tiling = {WITHOUT_LOADERS,  widths[i], rows,
                                              FRL_CL_WARPGROUP, 1,         stages};
                if (resident_groups(tiling))
                    frl_cl_consider(list, tiling, cost_of(builder, problem, steps, tiling));
            }
        }
    }
}

/* ---- The same for a step of a megakernel, which may have loaders and `slices` ---- */

static bool can_be_step(frl_cl_tiling tiling)
{
    return local_bytes(tiling) <= FRL_CL_MEMBERS_LOCAL_BYTES &&
           item_registers(tiling) <= FRL_CL_MEGAKERNEL_REGISTERS;
}

/* Cycles from one barrier to the next, fitted to the times of steps on an H100. */
static const struct {
    double fixed, group, step, step_row, step_column, result, slicing;
} with_loaders = {3700, 290, 220, 0.86, 2.8, 0.41, 1600};

static const struct {
    double fixed, round_step, round_column, step_line, result;
} without_loaders = {3200, 400, 79, 0.81, 0.25};

static double cost_as_step(const frl_cl_builder *builder, const frl_cl_product *problem,
                           size_t step_count, frl_cl_tiling tiling)
{
    const frl_cl_product_shape *shape = &problem->shape;
    const size_t units = FRL_MAX(builder->cl->device.units, 1);
    const size_t queued = frl_divide_up(group_count(shape, tiling), units);
    const double steps = (double)step_count;
    const double rows = fmin(64.0 * tiling.group_rows, (double)shape->rows);
    const double columns = tiling.tile_columns;
    const double gathering = has_pieces(problem) ? 0 : 20 * rows;
    if (!has_loaders(tiling)) {
        const size_t seats =
            FRL_MIN(4U / tiling.group_rows, FRL_CL_MEMBERS_LOCAL_BYTES / local_bytes(tiling));
        const double round = steps * (without_loaders.round_step + gathering) +
                             without_loaders.round_column * columns;
        const double group = without_loaders.step_line * steps * (rows + columns) +
                             without_loaders.result * rows * columns;
        return without_loaders.fixed + (double)frl_divide_up(queued, seats) * round +
               (double)queued * group;
    }
    const double step = with_loaders.step + with_loaders.step_row * rows +
                        with_loaders.step_column * columns + gathering / 2;
    const double group = with_loaders.group + steps * step + with_loaders.result * rows * columns;
    return with_loaders.fixed + (double)queued * group +
           (tiling.slices > 1 ? with_loaders.slicing : 0);
}

/* The tiling gives up the stages that it has no use or no room for. */
static void consider_step(const frl_cl_builder *builder, const frl_cl_product *problem,
                          size_t all_steps, frl_cl_tiling tiling, frl_cl_shortlist *list)
{
    const size_t steps = frl_divide_up(all_steps, tiling.slices);
    tiling.unroll = (uint16_t)FRL_MIN(tiling.unroll, steps);
    while (tiling.unroll > 3 && !can_be_step(tiling))
        tiling.unroll--;
    if (can_be_step(tiling) && (tiling.slices - 1U) * steps < all_steps)
        frl_cl_consider(list, tiling, cost_as_step(builder, problem, steps, tiling));
}

void frl_cl_shortlist_staged_steps(const frl_cl_builder *builder, const frl_cl_product *problem,
                                   frl_cl_shortlist *list)
{
    static const uint16_t widths[] = {16, 24, 32, 48, 64, 80, 96, 128};
    static const uint16_t slices[] = {1, 2, 3, 4, 6, 8};
    if (!can_stage(builder, problem))
        return;
    const frl_cl_packing packing = packing_of(builder, problem);
    const size_t steps = frl_divide_up(chunk_count(&packing), 2);
    for (uint16_t rows = 1; rows <= 2 && 64 * (rows - 1) < problem->shape.rows; rows++) {
        for (size_t i = 0; i < FRL_COUNT_OF(widths) && (!i || widths[i - 1] < packing.columns);
             i++) {
            frl_cl_tiling tiling = {WITHOUT_LOADERS, widths[i], rows, FRL_CL_WARPGROUP, 1, 4};
            if (widths[i] % 16 == 0)
                consider_step(builder, problem, steps, tiling, list);
            for (size_t j = 0; j < FRL_COUNT_OF(slices); j++) {
                tiling =
                    (frl_cl_tiling){WITH_LOADERS, widths[i], rows, FRL_CL_WARPGROUP, slices[j], 12};
                consider_step(builder, problem, steps, tiling, list);
            }
        }
    }
}

/* ---- Describing ---- */

static void describe_rows(frl_cl_builder *builder, const frl_cl_product *problem)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const int64_t joined = has_pieces(problem) ? (int64_t)(PIECE_BYTES / element_size(builder)) : 1;
    frl_cl_pattern batches = problem->x_batches;
    for (int axis = 0; axis < batches.rank; axis++)
        batches.strides[axis] /= joined;
    frl_cl_operand_as(builder, "X", x, frl_cl_bits_of(x));
    frl_cl_set_pattern(builder, "X", batches);
    frl_cl_define(builder, "X_HAS_PIECES %d", has_pieces(problem));
    frl_cl_define(builder, "X_ZERO (%d)", frl_cl_is_float(x) ? 0 : frl_tensor_zero_point(x, 0));
    frl_cl_size(builder, "X_ROW", problem->x_row / joined);
    frl_cl_size(builder, "X_DEPTH", problem->x_depth);
    frl_cl_steady_size(builder, "DEPTH", problem->shape.depth / joined);
    frl_cl_define(builder, "WINDOWED %d", problem->form == FRL_CL_WINDOWED);
    frl_cl_window(builder, problem->form == FRL_CL_PLAIN ? NULL : problem->taps);
}

static void describe_weights(frl_cl_builder *builder, const frl_cl_product *problem)
{
    const frl_tensor *w = frl_layer_input(builder->layer, 1);
    const frl_cl_packing packing = packing_of(builder, problem);
    const size_t batch_pieces = chunk_count(&packing) * packing.padded_columns * 4;
    frl_cl_pattern batches = problem->w_batches;
    for (int axis = 0; axis < batches.rank; axis++)
        batches.strides[axis] =
            batches.strides[axis] / (int64_t)packing.batch_stride * (int64_t)batch_pieces;
    frl_cl_memory(builder, "W", frl_cl_upload(builder, w, &packing), FRL_INT32);
    frl_cl_set_pattern(builder, "W", batches);
    frl_cl_steady_size(builder, "W_COLUMNS", (int64_t)packing.padded_columns);
    frl_cl_steady_size(builder, "CHUNKS", (int64_t)chunk_count(&packing));
    if (frl_cl_is_float(w))
        return;
    for (int axis = 0; axis < batches.rank; axis++)
        batches.strides[axis] =
            batches.strides[axis] / (int64_t)batch_pieces * problem->shape.columns;
    frl_cl_memory(builder, "W_SUMS", frl_cl_column_sums(builder, w, &packing), FRL_INT32);
    frl_cl_set_pattern(builder, "W_SUMS", batches);
}

static size_t describe_slices(frl_cl_builder *builder, frl_cl_tiling tiling)
{
    const size_t count = frl_tensor_count(frl_layer_output(builder->layer, 0));
    const bool is_float = frl_cl_is_float(frl_layer_input(builder->layer, 0));
    frl_cl_define(builder, "SLICES %d", tiling.slices);
    if (tiling.slices > 1)
        frl_cl_scratch(builder, "PARTS", is_float ? FRL_FLOAT32 : FRL_INT32, tiling.slices * count);
    return count;
}

void frl_cl_describe_staged(frl_cl_builder *builder, const frl_cl_product *problem,
                            frl_cl_tiling tiling)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_cl_product_shape *shape = &problem->shape;
    const char *types = frl_tensor_type(x) == FRL_INT8 ? "S8" : "U8";
    /* It begins while the step before is still writing its inputs. */
    builder->aliases = has_loaders(tiling);
    describe_rows(builder, problem);
    describe_weights(builder, problem);
    frl_cl_define(builder, "IS_FLOAT %d", frl_cl_is_float(x));
    frl_cl_define(builder, "WGMMA WGMMA_%s", frl_cl_is_float(x) ? "F16" : types);
    frl_cl_size(builder, "BATCHES", shape->batches);
    frl_cl_size(builder, "ROWS", shape->rows);
    frl_cl_steady_size(builder, "COLUMNS", shape->columns);
    frl_cl_size(builder, "Y_BATCH", problem->y_batch);
    frl_cl_size(builder, "Y_ROW", problem->y_row);
    frl_cl_define(builder, "COPIED_AT_ONCE %d", has_pieces(problem) ? 2 * tiling.unroll : 1);
    frl_cl_define(builder, "HAS_LOADERS %d", has_loaders(tiling));
    frl_cl_define(builder, "WARPGROUPS %d", tiling.group_rows);
    frl_cl_define(builder, "BLOCK_COLUMNS %d", tiling.tile_columns);
    frl_cl_define(builder, "STAGES %d", tiling.unroll);
    frl_cl_define(builder, "FINISHED_AT_ONCE %d",
                  tiling.tile_columns % 96 ? FRL_MIN(tiling.tile_columns / 16, 8) : 6);
    const int lanes = shape->columns % 4 ? 1 : frl_cl_lanes(builder);
    const size_t count = describe_slices(builder, tiling);
    if (tiling.slices > 1) {
        frl_cl_define(builder, "LANES %d", lanes);
        frl_cl_size(builder, "COUNT", (int64_t)count);
    } else {
        frl_cl_finish_in_two(builder, lanes);
    }
    builder->runs_alone = !can_be_step(tiling);
    frl_cl_add_launch(builder, "product_staged", frl_cl_staged_source,
                      group_count(shape, tiling) * group_size(tiling), group_size(tiling));
    builder->aliases = false;
    if (tiling.slices == 1)
        return;
    describe_slices(builder, tiling);
    frl_cl_finish(builder, lanes);
    frl_cl_launch_over(builder, "slices", frl_cl_slices_source, count, (size_t)lanes);
}
