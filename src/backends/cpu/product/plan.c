/* Packs a product's weights, and cuts it into tasks. */
#include <math.h>

#include "backends/cpu/product/format.h"
#include "backends/cpu/product/winograd.h"

enum {
    /* With few weights, a block that passes through scratch fits in the first cache beside them.
     * Any other is larger, so that each panel serves many rows once it has been fetched. */
    FEW_WEIGHT_BYTES = 20 * 1024,
    SMALL_BLOCK_BYTES = 20 * 1024,
    LARGE_BLOCK_BYTES = 128 * 1024,
    LEAST_BLOCK_TILES = 4,
    /* Each block widens narrow panels anew, and packs those that are not constants. */
    LEAST_WIDENING_ROWS = 256,
    LEAST_PAIRED_ROWS = 8,
    /* Fewer rows do not repay fetching weights into the first cache, nor fewer inputs a search. */
    LEAST_SPARSE_ROWS = 12,
    LEAST_SPARSE_SEGMENT = 32,
    /* One tile uses each weight once, so no cache bounds what it takes in one call. */
    STREAMED_WEIGHT_BYTES = 256 * 1024,
    MOST_STREAMED_COLUMNS = 1024,
    /* Fewer weights are in the cache. Streams start slowly, so each is as long as a call may be. */
    LEAST_GEMV_BYTES = 64 * 1024,
    GEMV_CALL_BYTES = 4 << 20,
    LEAST_GEMV_TASK_BYTES = 1 << 20,
    /* Every thread finds the limits of a smaller input more quickly than they could all meet. */
    LEAST_SHARED_SEARCH = 16 * 1024,
    MOST_PACKED_BYTES = 1 << 28,
};

void frl_cpu_product_take_images(const frl_cpu_build *build, frl_cpu_product *product)
{
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    product->images = frl_cpu_dim(x, 0);
    product->pixel_stride = frl_cpu_row_stride(x);
    product->line_stride = product->across.input * product->pixel_stride;
    product->image_stride = product->down.input * product->line_stride;
    if (build->is_pipelined || product->spreads || !frl_cpu_is_pointwise(product->down) ||
        !frl_cpu_is_pointwise(product->across))
        return;
    product->across.input = product->across.output *= product->images * product->down.input;
    product->images = product->down.input = product->down.output = 1;
}

/* ---- Weights --------------------------------------------------------------------------------- */

static void choose_panels_at_once(const frl_cpu_kernels *kernels, frl_cpu_product *product)
{
    const size_t rows = product->down.output * product->across.output;
    const size_t width = product->panel_columns.size;
    const bool is_narrow = kernels->gemms[product->matrix.format].widen_panel;
    size_t panels = FEW_WEIGHT_BYTES / product->panel_bytes;
    const frl_cpu_gemms *gemms = &kernels->gemms[product->matrix.format];
    product->is_gemv = rows == 1 && gemms->gemv && width == gemms->panel_vectors * kernels->lanes &&
                       product->group_bytes >= LEAST_GEMV_BYTES && !product->channel_stride &&
                       product->down.kernel * product->across.kernel == 1;
    if (product->is_gemv) {
        panels =
            FRL_MIN(GEMV_CALL_BYTES / product->panel_bytes + 1, 2 * MOST_STREAMED_COLUMNS / width);
        panels = frl_round_up(panels, FRL_CPU_GEMV_STREAMS);
    } else if (rows <= (is_narrow ? FRL_CPU_MOST_SKINNY_ROWS : 1)) {
        panels =
            FRL_MIN(STREAMED_WEIGHT_BYTES / product->panel_bytes, MOST_STREAMED_COLUMNS / width);
    } else if (is_narrow) {
        frl_cpu_matrix wide = product->matrix;
        wide.format = product->wide_format = frl_cpu_format_of(&product->matrix)->wide;
        product->wide_panel_bytes = frl_cpu_panel_bytes(kernels, &wide, width);
        panels = FEW_WEIGHT_BYTES / product->wide_panel_bytes;
        product->is_paired = gemms->gemm_paired && rows >= LEAST_PAIRED_ROWS &&
                             product->channels % FRL_CPU_PAIRED_STEP == 0;
    }
    product->panels_at_once = product->batches ? 1 : FRL_MAX(panels, 1);
}

/* Panels are as even as can be, so that five vectors make three and two. */
static void choose_panels(const frl_cpu_kernels *kernels, frl_cpu_product *product)
{
    const size_t vectors = frl_divide_up(product->columns, kernels->lanes);
    const size_t widest = kernels->gemms[product->matrix.format].panel_vectors;
    const size_t width = frl_divide_up(vectors, frl_divide_up(vectors, widest)) * kernels->lanes;
    const size_t last = product->columns % width;
    product->panel_columns = (frl_cpu_split){product->columns, width};
    product->panel_bytes = frl_cpu_panel_bytes(kernels, &product->matrix, width);
    product->group_bytes = product->columns / width * product->panel_bytes +
                           frl_cpu_panel_bytes(kernels, &product->matrix, last);
    choose_panels_at_once(kernels, product);
}

static size_t columns_at_once(const frl_cpu_product *product)
{
    return FRL_MIN(product->panels_at_once * product->panel_columns.size, product->columns);
}

/* Zero times an infinity is a NaN, so no zero can be skipped beside such a weight. */
static void choose_sparse_panels(const frl_cpu_kernels *kernels, frl_cpu_product *product)
{
    const size_t width = kernels->gemms[FRL_CPU_FLOAT32].panel_vectors * kernels->lanes;
    const size_t panels = FRL_MIN(product->columns / width, product->task_panels.size);
    if (!kernels->sparse.gemm || product->matrix.format != FRL_CPU_FLOAT32 || product->batches ||
        product->panel_columns.size != width || panels < kernels->sparse.least_panels ||
        product->patches.segment_bytes < LEAST_SPARSE_SEGMENT * sizeof(float) ||
        product->block_lines.size * product->block_pixels.size < LEAST_SPARSE_ROWS)
        return;
    for (size_t i = 0; i < product->groups * product->columns; i++)
        if (product->finish.columns.zeros[i])
            return;
    product->sparse_panels =
        frl_divide_up(panels, frl_divide_up(panels, kernels->sparse.most_panels));
}

static void pack_panels(const frl_cpu_build *build, const frl_cpu_matrix *matrix,
                        const frl_cpu_columns *columns, char *panels)
{
    const frl_cpu_product *product = (const frl_cpu_product *)build->step;
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    for (size_t group = 0; group < product->groups; group++) {
        for (size_t panel = 0; panel < frl_cpu_span_count(product->panel_columns); panel++) {
            if (frl_workload_is_cancelled(build->workload))
                return;
            frl_cpu_span span = frl_cpu_span_of(product->panel_columns, panel);
            span.first += group * product->columns;
            char *packed = panels + group * product->group_bytes + panel * product->panel_bytes;
            frl_cpu_pack_panel(kernels, matrix, columns, span, packed);
            if (matrix->format != FRL_CPU_FLOAT32)
                continue;
            const size_t floats = frl_cpu_panel_bytes(kernels, matrix, span.count) / sizeof(float);
            columns->zeros[span.first] =
                !isfinite(kernels->largest_magnitude(&(frl_cpu_rows){1, floats, packed}));
        }
    }
}

static frl_error *fill_weights(void *argument, void *memory)
{
    const frl_cpu_build *build = argument;
    const frl_cpu_product *product = (const frl_cpu_product *)build->step;
    const frl_tensor *weights = frl_layer_input(build->layer, 1);
    const size_t count = product->groups * product->columns;
    frl_cpu_columns columns = frl_cpu_columns_at(memory, count);
    frl_cpu_matrix matrix = product->matrix;
    FRL_TRY(frl_cpu_columns_fill(build, columns, count,
                                 product->spreads ? frl_cpu_dim(weights, 0) : count));
    if (product->batches)
        return frl_cpu_fit_sums(build->layer, &matrix, &columns, count);

    if (product->scope) {
        weights = frl_tensor_quantised_source(weights);
        frl_cpu_columns_take_encoding(columns, weights, count);
        columns = frl_cpu_columns_for_sums(columns);
    } else if (frl_cpu_format_of(&matrix)->stored_weights) {
        weights = frl_cpu_format_of(&matrix)->stored_weights(weights, &columns, count);
    }
    FRL_TRY(frl_workload_constant(build->workload, weights, &matrix.data));
    void *rearranged = NULL;
    if (product->rearrange) {
        rearranged = frl_context_allocate(build->cpu->context, count * matrix.column_step *
                                                                   frl_cpu_element_bytes(weights));
        if (!rearranged)
            return frl_out_of_memory();
        product->rearrange(build, &columns, matrix.data, rearranged);
        matrix.data = rearranged;
    }
    frl_error *error = frl_cpu_fit_sums(build->layer, &matrix, &columns, count);
    if (!error)
        pack_panels(build, &matrix, &columns, (char *)memory + frl_cpu_columns_bytes(count));
    frl_context_release(build->cpu->context, rearranged);
    return error;
}

/* In other shapes, a transposed input may leave the weights unpacked, and a convolution may leave
 * its pipeline for Winograd's method. */
static bool serves_every_shape(const frl_cpu_build *build, const frl_cpu_product *product)
{
    const frl_layer *layer = build->layer;
    if (product->batches)
        return false;
    if (frl_layer_op(layer) == FRL_OP_CONV)
        return !frl_cpu_method_varies(build->cpu, layer);
    return frl_layer_op(layer) != FRL_OP_MATMUL || !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A);
}

/* The size of the input decides nothing here, except the format if shapes are fixed. */
static frl_error *share_weights(frl_cpu_build *build, frl_cpu_product *product)
{
    const frl_cpu_matrix *matrix = &product->matrix;
    const size_t count = product->groups * product->columns;
    const uint64_t key[] = {
        frl_layer_key(build->layer),
        frl_layer_op(build->layer),
        product->groups,
        product->columns,
        matrix->segments,
        matrix->segment_length,
        matrix->column_step,
        matrix->format,
        product->batches != NULL,
        product->spread_down.places,
        product->spread_across.places,
    };
    const size_t panel_bytes = product->batches ? 0 : product->groups * product->group_bytes;
    const frl_shared shared = {
        .size = sizeof shared,
        .key = key,
        .key_bytes = sizeof key,
        .bytes = frl_cpu_columns_bytes(count) + panel_bytes,
        .fill = fill_weights,
        .persists = true,
        .serves_every_shape = serves_every_shape(build, product),
        .argument = build,
    };
    const void *memory = NULL;
    FRL_TRY(frl_workload_share(build->workload, &shared, &memory));
    product->finish.columns = frl_cpu_columns_at(memory, count);
    product->panels = (const char *)memory + frl_cpu_columns_bytes(count);
    return NULL;
}

/* ---- Tasks ----------------------------------------------------------------------------------- */

static double estimate_cycles(const frl_cpu_kernels *kernels, const frl_cpu_product *product)
{
    const double rows = (double)product->images * (double)product->down.output *
                        (double)product->across.output * (double)product->groups;
    const double vectors = (double)product->group_bytes / (double)(kernels->lanes * 4);
    /* Each weight is fetched once even for one row. */
    return (rows * frl_cpu_format_of(&product->matrix)->cycles + 2) * vectors +
           rows * (double)product->columns * product->chain.cycles;
}

/* Threads divide the panels if that has each of them read less than dividing the rows would. */
static size_t choose_splits(const frl_cpu_build *build, const frl_cpu_product *product,
                            size_t tasks)
{
    const size_t panels = frl_cpu_span_count(product->panel_columns);
    const size_t threads = build->cpu->threads;
    const size_t rows = product->down.output * product->across.output;
    if (product->spreads || product->images * product->groups >= tasks)
        return 1;
    if (product->is_gemv)
        tasks =
            FRL_MIN(tasks, frl_round_up(product->group_bytes / LEAST_GEMV_TASK_BYTES + 1, threads));
    const double input_bytes = (double)rows * (double)product->input.pixel_bytes;
    if ((double)product->group_bytes < 4 * input_bytes &&
        rows >= (product->wide_panel_bytes ? LEAST_WIDENING_ROWS : 48) * threads)
        return 1;
    for (size_t splits = FRL_MIN(tasks, panels); splits > 1; splits--) {
        const size_t each = frl_divide_up(panels, splits);
        const size_t busiest = frl_divide_up(frl_divide_up(panels, each), threads) * each;
        if (busiest * threads * 7 <= panels * 8 || rows < 16)
            return splits;
    }
    return 1;
}

static void choose_blocks(frl_cpu_build *build, frl_cpu_product *product)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const size_t tasks = frl_cpu_plan_long_tasks(build, estimate_cycles(kernels, product));
    const size_t panels = frl_cpu_span_count(product->panel_columns);
    product->task_panels =
        (frl_cpu_split){panels, frl_divide_up(panels, choose_splits(build, product, tasks))};
    const size_t splits = frl_cpu_span_count(product->task_panels);
    const size_t others = splits * product->images * product->groups;
    const size_t blocks = splits >= build->cpu->threads ? 1 : frl_divide_up(tasks, others);

    const size_t tile = kernels->gemms[product->matrix.format]
                            .tile_rows[product->panel_columns.size / kernels->lanes - 1];
    const bool uses_scratch = product->input.is_packed || product->spreads ||
                              product->finish.rescales || product->chain.link_count;
    const bool is_small =
        uses_scratch && product->group_bytes <= FEW_WEIGHT_BYTES && !product->batches;
    const size_t row_bytes =
        product->input.pixel_bytes * product->across.stride * product->down.stride +
        columns_at_once(product) * product->chain.widest;
    const size_t most =
        FRL_MAX((is_small ? SMALL_BLOCK_BYTES : LARGE_BLOCK_BYTES) / row_bytes,
                product->wide_panel_bytes || product->batches ? LEAST_WIDENING_ROWS
                                                              : LEAST_BLOCK_TILES * tile);
    const size_t width = product->across.output;
    const size_t height = product->down.output;
    /* A block's pixels must be consecutive rows of the output: whole lines, or part of one. */
    const bool whole_lines = (height >= blocks && height > 1 && width <= 4 * most) ||
                             build->is_pipelined || product->spread_down.places > 1;
    const size_t line_blocks = frl_divide_up(blocks, height);
    product->block_lines = (frl_cpu_split){
        height, whole_lines ? frl_cpu_block_size(build, height, blocks, most / width, 1) : 1};
    product->block_pixels = (frl_cpu_split){
        width, whole_lines ? width : frl_cpu_block_size(build, width, line_blocks, most, tile)};
    build->step->most_lines = product->block_lines.size;
    build->step->tasks = others * frl_cpu_span_count(product->block_lines) *
                         frl_cpu_span_count(product->block_pixels);
}

static frl_error *make_patches(frl_cpu_build *build, frl_cpu_product *product)
{
    const size_t pixel =
        product->input.is_packed ? product->input.pixel_bytes : product->pixel_stride;
    const size_t line = product->input.is_packed ? product->packed_line : product->line_stride;
    const frl_cpu_axis down = product->down;
    const frl_cpu_axis across = product->across;
    /* A line of the window is one segment if its pixels are neighbours. */
    const bool joined = across.dilation == 1 && pixel == product->input.pixel_bytes;
    const size_t per_line = product->channel_stride ? product->channels
                            : joined                ? 1
                                                    : across.kernel;
    const size_t step = product->channel_stride ? product->channel_stride : across.dilation * pixel;
    const size_t width = product->block_pixels.size;
    const size_t row_count = product->block_lines.size * width;
    size_t *rows = frl_cpu_allocate(build, row_count + down.kernel * per_line, sizeof *rows);
    if (!rows)
        return frl_out_of_memory();
    size_t *segments = rows + row_count;
    for (size_t y = 0; y < product->block_lines.size; y++)
        for (size_t x = 0; x < width; x++)
            rows[y * width + x] = y * down.stride * line + x * across.stride * pixel;
    for (size_t y = 0; y < down.kernel; y++)
        for (size_t x = 0; x < per_line; x++)
            segments[y * per_line + x] = y * down.dilation * line + x * step;
    product->patches = (frl_cpu_patches){
        .rows = rows,
        .segments = segments,
        .segment_count = down.kernel * per_line,
        .segment_bytes = across.kernel * product->input.pixel_bytes / per_line,
    };
    return NULL;
}

static frl_error *reserve_packed_input(frl_cpu_build *build, frl_cpu_product *product)
{
    const size_t lines = frl_cpu_reach(product->down, product->block_lines.size);
    const size_t pixels = frl_cpu_reach(product->across, product->block_pixels.size);
    if ((double)lines * (double)pixels * (double)product->input.pixel_bytes > MOST_PACKED_BYTES)
        return frl_error_create(FRL_ERROR_UNSUPPORTED, "the window spans too much memory");
    product->packed_line = pixels * product->input.pixel_bytes;
    product->packed_input =
        frl_cpu_reserve(build, lines * product->packed_line + FRL_CPU_PACKING_SLACK);
    return NULL;
}

/* A few rows may spill every word, since they would not repay widening the weights. */
static void reserve_spills(frl_cpu_build *build, frl_cpu_product *product, size_t rows)
{
    const size_t words = product->channels / 4;
    product->most_spills = FRL_MAX(rows * product->channels / FRL_CPU_BYTES_PER_SPILL,
                                   FRL_MIN(rows, FRL_CPU_MOST_SKINNY_ROWS) * words);
    product->spills =
        frl_cpu_reserve(build, (product->most_spills + words) * sizeof(frl_cpu_spill));
    product->spill_starts = frl_cpu_reserve(build, (rows + 1) * sizeof(uint32_t));
    if (rows <= FRL_CPU_MOST_SKINNY_ROWS)
        return;
    frl_cpu_matrix wide = product->matrix;
    wide.format = product->wide_format = frl_cpu_format_of(&product->matrix)->wide;
    product->wide_panel_bytes =
        frl_cpu_panel_bytes(&build->cpu->kernels, &wide, product->panel_columns.size);
}

static void reserve_scratch(frl_cpu_build *build, frl_cpu_product *product)
{
    const size_t rows = product->block_lines.size * product->block_pixels.size;
    const size_t sparse_width = product->sparse_panels * product->panel_columns.size;
    const size_t width = FRL_MAX(columns_at_once(product), sparse_width);
    if (product->input.needs_row_sums)
        product->row_sums = frl_cpu_reserve(build, rows * sizeof(int32_t));
    if (product->scope) {
        const bool shares_search =
            product->scope == FRL_CPU_WHOLE_TENSOR && build->step->is_shared &&
            frl_tensor_count(frl_layer_input(build->layer, 0)) >= LEAST_SHARED_SEARCH;
        build->step->rounds = shares_search ? 2 : 1;
        product->limits = frl_cpu_reserve(build, build->step->tasks * sizeof(frl_cpu_limits));
        product->encodings = frl_cpu_reserve(build, rows * sizeof(frl_cpu_encoding));
        product->last_place = frl_cpu_reserve(build, sizeof(frl_cpu_place));
    }
    if (product->finish.rescales || product->scope)
        product->finish.sums = frl_cpu_reserve(build, rows * width * sizeof(int32_t));
    if (product->batches)
        product->late_panel = frl_cpu_reserve(build, product->panel_bytes);
    if (product->matrix.format == FRL_CPU_INT8_QUADS)
        reserve_spills(build, product, rows);
    if (product->wide_panel_bytes)
        product->wide_panels = frl_cpu_reserve(
            build, (product->panels_at_once + product->is_paired) * product->wide_panel_bytes);
    if (product->is_paired)
        product->paired_input = frl_cpu_reserve(build, rows * product->channels);
    if (sparse_width)
        product->sparse_sums = frl_cpu_reserve(build, FRL_MIN(rows, FRL_CPU_MOST_SPARSE_ROWS) *
                                                          sparse_width * sizeof(float));
    if (product->spreads)
        product->unspread =
            frl_cpu_reserve(build, rows * product->columns * product->chain.value_bytes);
    frl_cpu_chain_reserve(build, &product->chain,
                          rows * (product->spreads ? product->columns : width));
}

frl_error *frl_cpu_product_plan(frl_cpu_build *build, frl_cpu_product *product)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *weights = frl_layer_input(build->layer, 1);
    product->step.run = frl_cpu_product_run;
    product->x_slot = frl_cpu_slot(build, x);
    product->weights_slot = frl_cpu_slot(build, weights);
    product->scope = frl_cpu_scope_of(build->cpu, build->layer);
    product->element = product->scope ? FRL_CPU_U8 : frl_cpu_element_of(x);
    product->value_bytes = frl_cpu_element_bytes(x);
    product->source = product->scope ? (frl_cpu_source){0} : frl_cpu_source_of(x);
    product->finish = frl_cpu_finish_of(build->layer);
    product->prefetches_input =
        !product->batches && !product->channel_stride && frl_cpu_is_distant(build->cpu, x);

    frl_cpu_matrix *matrix = &product->matrix;
    const size_t joined = product->across.dilation == 1 ? product->across.kernel : 1;
    matrix->element = frl_cpu_element_of(frl_cpu_multiplied_weights(build, product));
    matrix->input_zero = product->source.zero;
    matrix->segment_length = joined * product->channels;
    matrix->segments = product->down.kernel * product->across.kernel / joined;
    matrix->format = frl_cpu_choose_format(build, product);
    if (frl_cpu_format_of(matrix)->plan)
        return frl_cpu_format_of(matrix)->plan(build, product);
    product->input = frl_cpu_format_of(matrix)->input_form(build, product);
    product->input.is_packed |=
        product->scope || frl_cpu_is_padded(product->down) || frl_cpu_is_padded(product->across);
    choose_panels(kernels, product);
    FRL_TRY(share_weights(build, product));
    FRL_TRY(frl_cpu_chain_create(build, &product->chain));
    if (!product->spreads) {
        frl_cpu_absorb_addend(build, &product->chain, &product->finish.result);
        FRL_TRY(frl_cpu_absorb_activation(build, &product->chain, &product->finish.result));
    }
    choose_blocks(build, product);
    if (product->input.is_packed)
        FRL_TRY(reserve_packed_input(build, product));
    FRL_TRY(make_patches(build, product));
    choose_sparse_panels(kernels, product);
    reserve_scratch(build, product);
    return NULL;
}
