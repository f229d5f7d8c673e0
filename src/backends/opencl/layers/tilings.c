/* Ranks the tilings of a product by a rough model of a GPU, in cycles. A unit runs warps of 32
 * work-items, and is held up by the instructions that it issues, the cache lines that it reads, or
 * the wait for each round of loads. The factors are fitted to the tuner's times on an H100. */
#include <math.h>

#include "product.h"

/* The quotient of whole numbers, rounded up. */
static double up(double value, double divisor)
{
    return (double)(int64_t)((value + divisor - 1) / divisor);
}

static double fourth(double value)
{
    return value * value * value * value;
}

/* What one warp does, from its first load to its last store. */
typedef struct effort {
    double issue; /* cycles of the unit's four schedulers */
    double cache; /* cycles of its first-level cache */
    double waits;
    double registers;
} effort;

static effort effort_of(const frl_cl_product_shape *shape, frl_cl_tiling tiling)
{
    const bool by_matrices = shape->method == FRL_CL_BY_MATRICES;
    const bool is_sliced = tiling.slices > 1;
    const double taps = (double)shape->taps;
    const double quads = tiling.tile_rows * tiling.tile_columns;
    const double turns = up((double)shape->depth, (by_matrices ? 16 : shape->step) * tiling.slices);
    const double w_loads = tiling.tile_columns * (by_matrices ? 2 : shape->step);
    const double loads = tiling.tile_rows + w_loads;
    const double across = 32.0 / tiling.group_columns;
    const double x_lines = by_matrices ? 8 : FRL_MIN(tiling.group_rows, across);

    const double turn_issue = quads * (by_matrices ? 17 : 4 * shape->step) + 8.4 * loads;
    const double other_issue = (taps > 1 ? 4 * taps * tiling.tile_rows : 0) +
                               quads * (29.0 / tiling.slices + 4.4 * is_sliced) + 31;
    const double turn_cache = tiling.tile_rows * (4.3 + 0.43 * x_lines) +
                              w_loads * (by_matrices ? 0.7 : 0.2 + 1.53 * FRL_MAX(across, 4) / 8);
    return (effort){
        .issue = (taps * turns * turn_issue + other_issue) / 4,
        .cache = taps * turns * turn_cache + 1.7 * quads * (across / tiling.slices + 4 * is_sliced),
        .waits = taps * up(turns, tiling.unroll) * (by_matrices ? 130 : 480) + 1280,
        .registers = 4 * quads + 2 * loads * sqrt(FRL_MIN(tiling.unroll, turns)) + 24,
    };
}

/* What bounds a unit that is kept busy, for all its work-groups. */
typedef struct load {
    effort warp;
    double warps;  /* of a work-group */
    double queued; /* work-groups */
    double issue, near, far;
} load;

static load load_of(const frl_cl_device *device, const frl_cl_product_shape *shape,
                    frl_cl_tiling tiling)
{
    const effort warp = effort_of(shape, tiling);
    const double warps = tiling.group_rows * tiling.group_columns * tiling.slices / 32.0;
    const double block_rows = tiling.tile_rows * tiling.group_rows;
    const double block_columns = 4.0 * tiling.tile_columns * tiling.group_columns;
    const double groups = (double)shape->batches * up((double)shape->rows, block_rows) *
                          up((double)shape->columns, block_columns);
    const double far = (double)(shape->taps * shape->depth) * (block_rows + block_columns) / 18.7;
    return (load){warp, warps, up(groups, device->units), warps * warp.issue, warps * warp.cache,
                  far};
}

static double cost_alone(load unit)
{
    const double resident = FRL_MAX((int)(FRL_MIN(2048 / unit.warp.registers, 48) / unit.warps), 1);
    const double busy =
        unit.queued * sqrt(sqrt(fourth(unit.issue) + fourth(unit.near) + fourth(unit.far)));
    const double alone = up(unit.queued, resident) * (unit.warp.waits + 7.9 * unit.warp.issue);
    return sqrt(busy * busy + alone * alone);
}

/* A megakernel has 16 warps on a unit. Fitted on an H200, with the barrier before the step. */
static double cost_as_step(load unit)
{
    const double busy =
        unit.queued *
        sqrt(sqrt(fourth(0.59 * unit.issue) + fourth(1.76 * unit.near) + fourth(1.67 * unit.far)));
    const double alone =
        up(unit.queued, 16 / unit.warps) * (0.96 * unit.warp.waits + 11.7 * unit.warp.issue + 260);
    return sqrt(busy * busy + alone * alone) + 3150;
}

static bool fits(const frl_cl_device *device, const frl_cl_product_shape *shape,
                 frl_cl_tiling tiling)
{
    const size_t quads = (size_t)tiling.tile_rows * tiling.tile_columns;
    const size_t plane = (size_t)tiling.group_rows * tiling.group_columns;
    const size_t items = plane * tiling.slices;
    const int64_t chunk = shape->method == FRL_CL_BY_MATRICES ? 4 * shape->step : shape->step;
    if (shape->method == FRL_CL_BY_MATRICES
            ? tiling.tile_rows % 2 || tiling.group_rows % 8 || tiling.group_columns % 4
            : quads > (device->has_ptx ? 16 : 4))
        return false;
    /* Only NVIDIA's compiler is known to fit its registers to the size that a kernel requires. */
    const size_t most_items = !device->has_ptx ? FRL_CL_GROUP : quads > 4 ? 256 : 512;
    if (items < FRL_CL_GROUP || items > most_items)
        return false;
    if (tiling.slices > 1 && items * quads * 4 * shape->sum_bytes > device->local_bytes)
        return false;
    return (tiling.slices * tiling.unroll - 1) * chunk < 2 * shape->depth &&
           (tiling.slices - 1) * chunk < shape->depth && tiling.unroll * quads <= 32 &&
           tiling.tile_rows * tiling.group_rows / 2 < FRL_MAX(shape->rows, 16) &&
           2 * tiling.tile_columns * tiling.group_columns < FRL_MAX(shape->columns, 16);
}

void frl_cl_shortlist_products(const frl_cl_device *device, const frl_cl_product_shape *shape,
                               bool as_steps, frl_cl_shortlist *list)
{
    static const uint16_t tiles[][2] = {{1, 1}, {2, 1}, {4, 1}, {8, 1}, {2, 2},
                                        {4, 2}, {8, 2}, {2, 4}, {4, 4}, {8, 4}};
    for (size_t i = 0; i < FRL_COUNT_OF(tiles); i++) {
        frl_cl_tiling tiling = {tiles[i][0], tiles[i][1]};
        for (tiling.group_rows = 1; tiling.group_rows <= 64; tiling.group_rows *= 2) {
            for (tiling.group_columns = 2; tiling.group_columns <= 32; tiling.group_columns *= 2) {
                for (tiling.slices = 1; tiling.slices <= 64; tiling.slices *= 2) {
                    for (tiling.unroll = 1; tiling.unroll <= 4 && fits(device, shape, tiling);
                         tiling.unroll *= 2) {
                        const load unit = load_of(device, shape, tiling);
                        frl_cl_consider(list, tiling,
                                        as_steps ? cost_as_step(unit) : cost_alone(unit));
                    }
                }
            }
        }
    }
}
