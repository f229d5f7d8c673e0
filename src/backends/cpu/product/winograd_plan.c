/* Chooses a kind of Winograd's convolution, and cuts it into tasks. */
#include "winograd.h"

#include "dynamic.h"

enum {
    TAPS = FRL_CPU_WINOGRAD_TAPS,
    /* So that four times any sum fits in 32 bits. */
    MOST_INTEGER_CHANNELS = INT32_MAX / (4 * TAPS * UINT8_MAX * UINT8_MAX),
    USUAL_SIDE = 28,
    /* With more, how full the tiles are depends too much on a size that is not known. */
    MOST_OPEN_DILATION = 4,
    MOST_DILATION = 32,
    /* A block's inputs and sums should stay in the second cache, but each weight that is fetched
     * must also serve enough tiles. */
    BLOCK_BYTES = 192 * 1024,
    LEAST_BLOCK_TILES = 24,
    MOST_BLOCK_TILES = 96,
};

static size_t side_of(frl_cpu_winograd kind)
{
    return kind == FRL_CPU_WINOGRAD_4_F32 ? 4 : 2;
}

static size_t input_bytes(frl_cpu_winograd kind)
{
    return kind == FRL_CPU_WINOGRAD_2_Q8 ? 2 : 4;
}

/* Whole sets of interleaved tiles, of which some may have no outputs. */
static size_t tiles_across(size_t width, size_t side, size_t dilation)
{
    return frl_divide_up(width, side * dilation) * dilation;
}

static size_t tiles_down(size_t height, size_t side, size_t dilation)
{
    return height / (side * dilation) * dilation + FRL_MIN(height % (side * dilation), dilation);
}

/* ---- Choosing -------------------------------------------------------------------------------- */

typedef struct conv_size {
    size_t images, height, width, dilation;
    double channels, column_vectors, lanes;
    bool is_integer;
} conv_size;

static conv_size size_of(const frl_cpu *cpu, const frl_layer *layer)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    return (conv_size){
        .images = frl_cpu_dim(y, 0),
        .height = frl_cpu_dim(y, 1),
        .width = frl_cpu_dim(y, 2),
        .dilation = frl_cpu_axis_of(layer, 0, 3).dilation,
        .channels = (double)frl_cpu_dim(frl_layer_input(layer, 0), 3),
        .column_vectors = (double)frl_divide_up(frl_cpu_dim(y, 3), cpu->kernels.lanes),
        .lanes = (double)cpu->kernels.lanes,
        .is_integer = !frl_cpu_is_f32(y),
    };
}

/* The price of a byte of weights is for fetching it, and also for the memory and start-up that it
 * costs. */
static double product_cycles(const conv_size *size, double rows, double depth)
{
    const double vectors = depth * size->column_vectors;
    const double bytes = vectors * size->lanes * (size->is_integer ? 2 : 4);
    return FRL_MAX(rows, 4) * vectors * (size->is_integer ? 0.38 : 0.55) + 0.2 * bytes;
}

static double winograd_cycles(const conv_size *size, frl_cpu_winograd kind)
{
    const size_t side = side_of(kind);
    const double positions = (double)((side + 2) * (side + 2));
    const double tiles = (double)size->images *
                         (double)tiles_down(size->height, side, size->dilation) *
                         (double)tiles_across(size->width, side, size->dilation);
    const double each = 6 + 3 * (size->channels / size->lanes + size->column_vectors);
    return positions * (product_cycles(size, tiles, size->channels + 2) + tiles * each);
}

bool frl_cpu_has_winograd_window(const frl_layer *layer)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    for (size_t i = 0; i < 2; i++) {
        const frl_cpu_axis axis = frl_cpu_axis_of(layer, i, frl_cpu_dim(filter, (int)i + 1));
        if (axis.kernel != 3 || axis.stride != 1 || axis.dilation > MOST_DILATION ||
            axis.dilation != frl_cpu_axis_of(layer, 0, 3).dilation)
            return false;
    }
    return true;
}

static bool has_winograd_form(const frl_cpu *cpu, const frl_layer *layer, frl_cpu_winograd kind)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const size_t channels = frl_cpu_dim(frl_layer_input(layer, 0), 3);
    if (!frl_cpu_has_winograd_window(layer) || frl_cpu_scope_of(cpu, layer) ||
        frl_cpu_has_few_columns(cpu, layer))
        return false;
    const bool has_type = kind == FRL_CPU_WINOGRAD_2_Q8
                              ? frl_cpu_is_q8(filter) && channels <= MOST_INTEGER_CHANNELS
                              : frl_cpu_is_f32(y) && !frl_tensor_needs_exact(y);
    return has_type && cpu->kernels.winograd[kind].input && frl_cpu_dim(filter, 3) == channels &&
           channels * input_bytes(kind) >= cpu->kernels.lanes * 4 && frl_tensor_is_constant(filter);
}

frl_cpu_winograd frl_cpu_choose_winograd(const frl_cpu *cpu, const frl_layer *layer,
                                         bool shapes_vary)
{
    conv_size size = size_of(cpu, layer);
    if (shapes_vary && size.dilation > MOST_OPEN_DILATION)
        return FRL_CPU_WINOGRADS;
    if (shapes_vary) {
        size.images = 1;
        size.height = size.width = USUAL_SIDE;
    }
    const double pixels = (double)size.images * (double)size.height * (double)size.width;
    double least = product_cycles(&size, pixels, TAPS * size.channels);
    frl_cpu_winograd best = FRL_CPU_WINOGRADS;
    for (frl_cpu_winograd kind = 0; kind < FRL_CPU_WINOGRADS && cpu->fuses; kind++) {
        if (has_winograd_form(cpu, layer, kind) && winograd_cycles(&size, kind) < least) {
            least = winograd_cycles(&size, kind);
            best = kind;
        }
    }
    return best;
}

/* ---- Tasks ----------------------------------------------------------------------------------- */

/* Threads that divide the slabs each transform the same input, but read only their own weights. */
static void choose_blocks(frl_cpu_build *build, frl_cpu_tiling *tiling)
{
    const conv_size size = size_of(build->cpu, build->layer);
    const size_t tiles = size.images * tiling->tiles_down * tiling->tiles_across;
    const size_t slabs = frl_cpu_span_count(tiling->slab_columns);
    const size_t tasks = frl_cpu_plan_long_tasks(build, winograd_cycles(&size, tiling->kind));
    const size_t threads = FRL_MIN(tasks, build->cpu->threads);
    const size_t tile_bytes = tiling->positions * (tiling->channels * input_bytes(tiling->kind) +
                                                   tiling->slab_columns.size * 4);
    const size_t most =
        (size_t)frl_clamp((int64_t)(BLOCK_BYTES / tile_bytes), LEAST_BLOCK_TILES, MOST_BLOCK_TILES);
    const size_t splits = FRL_MIN(slabs, frl_divide_up(threads * LEAST_BLOCK_TILES, tiles));
    tiling->task_slabs = (frl_cpu_split){slabs, frl_divide_up(slabs, FRL_MIN(splits, threads))};
    const size_t parts = frl_cpu_span_count(tiling->task_slabs);
    const size_t blocks =
        frl_round_up(FRL_MAX((tiles + most / 2) / most, 1), frl_divide_up(threads, parts));
    const size_t each = frl_round_up(frl_divide_up(tiles, blocks), blocks > 4 ? 6 : 2);
    tiling->block_tiles = (frl_cpu_split){tiles, frl_round_up(each, size.dilation)};
    build->step->tasks = parts * frl_cpu_span_count(tiling->block_tiles);
}

/* An odd number of cache lines, so that the positions do not all compete for the same sets. */
static size_t odd_lines(size_t bytes)
{
    return (frl_divide_up(bytes, FRL_CACHE_LINE) | 1) * FRL_CACHE_LINE;
}

static frl_error *reserve_scratch(frl_cpu_build *build, frl_cpu_tiling *tiling)
{
    static const size_t first_segment = 0;
    const size_t tiles = tiling->block_tiles.size;
    const size_t row_bytes = frl_round_up(tiling->channels * input_bytes(tiling->kind), 4);
    const size_t columns = frl_round_up(tiling->slab_columns.size, FRL_CPU_MOST_LANES);
    const size_t line_elements = FRL_MIN(tiles, tiling->tiles_across) * tiling->side * columns;
    size_t *rows = frl_cpu_allocate(build, tiles, sizeof *rows);
    char *padding = frl_cpu_allocate(build, tiling->channels, sizeof(float));
    if (!rows || !padding)
        return frl_out_of_memory();
    for (size_t i = 0; i < tiles; i++)
        rows[i] = i * row_bytes;
    tiling->patches = (frl_cpu_patches){NULL, rows, &first_segment, 1, row_bytes};
    if (tiling->kind == FRL_CPU_WINOGRAD_2_Q8)
        memset(padding, tiling->source.zero ^ tiling->source.flip, tiling->channels);
    tiling->padding = padding;
    tiling->input_stride = odd_lines(tiles * row_bytes);
    tiling->sums_stride = odd_lines(tiles * columns * 4);
    for (size_t y = 0, side = tiling->side; y < side; y++)
        for (size_t x = 0; x < side; x++)
            tiling->windows[y * side + x] = (y * (side + 2) + x) * tiling->input_stride;
    tiling->direct_tiles = frl_cpu_reserve(build, tiles * sizeof(bool));
    tiling->inputs = frl_cpu_reserve(build, tiling->positions * tiling->input_stride);
    tiling->sums = frl_cpu_reserve(build, tiling->positions * tiling->sums_stride);
    if (tiling->chain.link_count || tiling->finish.rescales)
        tiling->lines = frl_cpu_reserve(build, tiling->side * line_elements * 4);
    frl_cpu_chain_reserve(build, &tiling->chain, line_elements);
    return NULL;
}

/* An addend's lines lie as the output's do, so the kernel takes one only if it writes there. */
static frl_error *create_chain(frl_cpu_build *build, frl_cpu_tiling *tiling)
{
    FRL_TRY(frl_cpu_chain_create(build, &tiling->chain));
    const frl_cpu_chain chain = tiling->chain;
    const frl_cpu_result result = tiling->finish.result;
    frl_cpu_absorb_addend(build, &tiling->chain, &tiling->finish.result);
    FRL_TRY(frl_cpu_absorb_activation(build, &tiling->chain, &tiling->finish.result));
    if (tiling->chain.addend && tiling->chain.link_count) {
        tiling->chain = chain;
        tiling->finish.result = result;
    }
    return NULL;
}

frl_error *frl_cpu_tiling_plan(frl_cpu_build *build, frl_cpu_winograd kind, const char **kernel)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    frl_cpu_tiling *tiling = (frl_cpu_tiling *)build->step;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *filter = frl_layer_input(build->layer, 1);
    const size_t columns = frl_cpu_dim(filter, 0);
    *kernel = side_of(kind) == 4 ? "winograd 4x4" : "winograd 2x2";
    tiling->kind = kind;
    tiling->is_guarded = kind != FRL_CPU_WINOGRAD_2_Q8 && !build->cpu->fast_math;
    tiling->side = side_of(kind);
    tiling->positions = (tiling->side + 2) * (tiling->side + 2);
    tiling->x_slot = frl_cpu_slot(build, x);
    tiling->pixel_stride = frl_cpu_row_stride(x);
    tiling->channels = frl_cpu_dim(x, 3);
    tiling->source = frl_cpu_source_of(x);
    tiling->down = frl_cpu_axis_of(build->layer, 0, 3);
    tiling->across = frl_cpu_axis_of(build->layer, 1, 3);
    tiling->tiles_down = tiles_down(tiling->down.output, tiling->side, tiling->down.dilation);
    tiling->tiles_across =
        tiles_across(tiling->across.output, tiling->side, tiling->across.dilation);
    tiling->finish = frl_cpu_finish_of(build->layer);
    tiling->finish.rescales = frl_cpu_is_q8(frl_layer_output(build->layer, 0));
    tiling->matrix = (frl_cpu_matrix){
        .format = tiling->kind == FRL_CPU_WINOGRAD_2_Q8 ? FRL_CPU_INT8 : FRL_CPU_FLOAT32,
        .element = frl_cpu_element_of(filter),
        .column_step = TAPS * tiling->channels,
        .depth_step = 1,
        .segments = 1,
        .segment_length = tiling->channels,
        .input_zero = tiling->source.zero,
    };
    tiling->panel_columns = kernels->gemms[tiling->matrix.format].panel_vectors * kernels->lanes;
    tiling->slab_columns = (frl_cpu_split){columns, FRL_MIN(columns, FRL_CPU_SLAB_COLUMNS)};
    FRL_TRY(frl_cpu_tiling_share_weights(build, tiling));
    if (!tiling->weights) {
        memset(&tiling->step + 1, 0, sizeof *tiling - sizeof tiling->step);
        return NULL;
    }
    tiling->step.run = frl_cpu_tiling_run;
    FRL_TRY(create_chain(build, tiling));
    choose_blocks(build, tiling);
    return reserve_scratch(build, tiling);
}
