/* Floats by weights of 2, 4 or 8 bits with a scale for each block, which stay compressed.
 *
 * A task takes a block of rows through a range of columns. Where the model allows, the rows are
 * quantised to int8 first, once for all the tasks of a thread that use them. Otherwise a few rows
 * convert the weights in registers, and many go through panels that are widened into scratch. */
#include "backends/cpu/product/block_weights.h"
#include "backends/cpu/product/format.h"

enum {
    TILE_ROWS = 8,
    TILE_PANELS = 4,
    MOST_ROWS_UNWIDENED = 8,
    /* Every block of rows reads all the weights, and may widen them. */
    LEAST_QUANTISED_ROWS = 32,
    LEAST_WIDENING_ROWS = 128,
    ROW_BLOCK_BYTES = 256 * 1024,
    /* Of one call's results, which a chain then finds in the cache. */
    RESULT_BYTES = 16 * 1024,
    LEAST_SPLIT_CYCLES = 40 * 1000,
};

typedef enum method {
    QUANTISED,
    IN_REGISTERS,
    WIDENED
} method;

typedef struct block_product {
    frl_cpu_block_weights weights;
    const float *bias;
    method method;
    frl_cpu_split rows, columns; /* of a task */
    size_t columns_at_once;
    bool pads;                 /* rows are first copied to the layout's depth */
    const size_t *row_offsets; /* for the float32 microkernels */
    size_t first_held, padded_rows, quantised_rows, wide_panel, unpacked_panels; /* in scratch */
} block_product;

static bool suits(const frl_cpu_build *build, const frl_cpu_product *product)
{
    frl_blocks blocks;
    return frl_layer_op(build->layer) == FRL_OP_MATMUL &&
           frl_layer_int(build->layer, FRL_ATTR_TRANSPOSE_B) && product->element == FRL_CPU_F32 &&
           !product->batches && !product->channel_stride &&
           frl_cpu_packs_blocks(frl_layer_input(build->layer, 1), &blocks);
}

/* ---- Running --------------------------------------------------------------------------------- */

/* Puts each block of inputs where the layout has it, with zeros between. */
static void pad_rows(const block_product *self, const frl_cpu_task *task, frl_cpu_rows rows)
{
    const frl_cpu_block_weights *weights = &self->weights;
    const bool has_gaps = weights->block < weights->layout.block;
    const frl_cpu_split blocks = {weights->depth, has_gaps ? weights->block : weights->depth};
    const float *x = rows.a;
    float *y = memset(rows.y, 0, rows.rows * rows.y_stride);
    for (size_t i = 0; i < frl_cpu_span_count(blocks); i++) {
        const frl_cpu_span block = frl_cpu_span_of(blocks, i);
        rows.columns = block.count * sizeof(float);
        rows.a = x + block.first;
        rows.y = y + i * weights->layout.block;
        task->kernels->copy_rows(&rows);
    }
}

static void read_rows(const frl_cpu_product *product, const frl_cpu_task *task, frl_cpu_span rows,
                      frl_cpu_block_gemm *job)
{
    const block_product *self = product->own;
    size_t *first_held = (size_t *)(task->scratch + self->first_held);
    const bool are_held = task->keeps_scratch && *first_held == rows.first;
    *first_held = rows.first;
    const char *x = task->call->inputs[product->x_slot];
    frl_cpu_rows from = {rows.count, product->channels, x + rows.first * product->pixel_stride,
                         .a_stride = product->pixel_stride};
    if (self->pads) {
        from.y = task->scratch + self->padded_rows;
        from.y_stride = job->layout->depth * sizeof(float);
        if (!are_held)
            pad_rows(self, task, from);
        from = (frl_cpu_rows){rows.count, job->layout->depth, from.y, .a_stride = from.y_stride};
    }
    job->x = from.a;
    job->x_stride = from.a_stride;
    if (self->method != QUANTISED)
        return;
    job->x = from.y = task->scratch + self->quantised_rows;
    job->x_stride = from.y_stride = frl_cpu_quantised_row_bytes(job->layout);
    if (!are_held)
        task->kernels->blocks.quantise(&from, job->layout);
}

static void multiply_widened(const frl_cpu_product *product, const frl_cpu_task *task,
                             const frl_cpu_block_gemm *job)
{
    static const size_t segment = 0;
    const block_product *self = product->own;
    const frl_cpu_kernels *kernels = task->kernels;
    const size_t vectors = frl_divide_up(job->columns, kernels->lanes);
    const size_t bytes = vectors * job->layout->panel_bytes;
    const size_t depth = self->pads ? job->layout->depth : product->channels;
    float *panel = (float *)(task->scratch + self->wide_panel);
    kernels->blocks.widen(job, panel);
    kernels->gemms[FRL_CPU_BLOCKS].microkernels[vectors - 1](&(frl_cpu_gemm){
        .rows = job->rows,
        .columns = job->columns,
        .x = {job->x, self->row_offsets, &segment, 1, depth * sizeof(float)},
        .panel = panel,
        .result = job->result,
        .prefetch = {job->panels + bytes, bytes},
    });
}

/* Rows vary slowest, so that a thread's share of the tasks needs few of them quantised. */
static void run(const void *step, const frl_cpu_task *task)
{
    const frl_cpu_product *product = step;
    const block_product *self = product->own;
    const frl_cpu_block_layout *layout = &self->weights.layout;
    const size_t ranges = frl_cpu_span_count(self->columns);
    const frl_cpu_span columns = frl_cpu_span_of(self->columns, task->index % ranges);
    frl_cpu_block output = {frl_cpu_span_of(self->rows, task->index / ranges)};
    frl_cpu_block_gemm job = {layout, .rows = output.rows.count};
    job.scratch = self->unpacked_panels ? task->scratch + self->unpacked_panels : NULL;
    read_rows(product, task, output.rows, &job);
    for (size_t done = 0; done < columns.count; done += job.columns) {
        if (done && frl_call_is_cancelled(task->call))
            return;
        const size_t first = columns.first + done;
        job.columns = FRL_MIN(columns.count - done, self->columns_at_once);
        job.panels = self->weights.panels + first / layout->lanes * layout->panel_bytes;
        job.bias = self->bias ? self->bias + first : NULL;
        job.column_sums = self->weights.sums + first;
        output.columns = (frl_cpu_span){first, job.columns};
        const frl_cpu_target target = frl_cpu_chain_target(&product->chain, task, output);
        job.result = frl_cpu_begin_block(&product->finish, task, target, job.columns);
        frl_cpu_aim_absorbed(&product->chain, task, output, &job.result);
        if (self->method == QUANTISED)
            task->kernels->blocks.gemm_q8(&job);
        else if (self->method == IN_REGISTERS)
            task->kernels->blocks.gemm_f32(&job);
        else
            multiply_widened(product, task, &job);
        frl_cpu_chain_finish(&product->chain, task, output);
    }
}

/* ---- Planning -------------------------------------------------------------------------------- */

static frl_error *fill_bias(void *argument, void *memory)
{
    const frl_cpu_build *build = argument;
    const size_t count = ((const frl_cpu_product *)build->step)->columns;
    return frl_cpu_columns_fill(build, (frl_cpu_columns){memory}, count, count);
}

static frl_error *share_bias(frl_cpu_build *build, size_t columns, block_product *self)
{
    const frl_tensor *bias = frl_layer_input(build->layer, 2);
    if (!bias)
        return NULL;
    const uint64_t key[] = {frl_tensor_key(bias), columns, FRL_CPU_BLOCKS};
    const frl_shared shared = {.size = sizeof shared,
                               .key = key,
                               .key_bytes = sizeof key,
                               .bytes = frl_round_up(columns, FRL_CPU_MOST_LANES) * sizeof(float),
                               .fill = fill_bias,
                               .argument = build,
                               .persists = true,
                               .serves_every_shape = true};
    const void *memory = NULL;
    FRL_TRY(frl_workload_share(build->workload, &shared, &memory));
    self->bias = memory;
    return NULL;
}

static void choose_method(const frl_cpu_build *build, size_t rows, block_product *self)
{
    const frl_cpu_block_layout *layout = &self->weights.layout;
    frl_blocks blocks;
    (void)frl_cpu_packs_blocks(frl_layer_input(build->layer, 1), &blocks);
    const bool converts = rows <= MOST_ROWS_UNWIDENED && layout->zeros != FRL_CPU_AS_F32;
    self->method = blocks.allows_int8_input ? QUANTISED : converts ? IN_REGISTERS : WIDENED;
    const size_t depth = self->weights.depth;
    const bool has_gaps = self->weights.block < FRL_MIN(layout->block, depth);
    self->pads = has_gaps || (self->method == IN_REGISTERS && layout->depth > depth);
}

static double estimate_cycles(const frl_cpu_product *product, const block_product *self)
{
    const frl_cpu_block_layout *layout = &self->weights.layout;
    const double rows = (double)product->across.output;
    const double panels = (double)frl_divide_up(product->columns, layout->lanes);
    const double steps = (double)layout->depth * (self->method == QUANTISED ? 0.2 : 0.6);
    /* Memory gives about eight bytes in a cycle. */
    return panels * (rows * steps + (double)layout->panel_bytes / 8) +
           rows * (double)product->columns * product->chain.cycles;
}

static void choose_tasks(frl_cpu_build *build, frl_cpu_product *product, block_product *self)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const size_t rows = product->across.output;
    const size_t tasks = frl_cpu_plan_long_tasks(build, estimate_cycles(product, self));
    const bool widens = self->method == WIDENED;
    const size_t least = widens ? LEAST_WIDENING_ROWS : LEAST_QUANTISED_ROWS;
    const size_t row_bytes = self->method == QUANTISED && !self->pads
                                 ? frl_cpu_quantised_row_bytes(&self->weights.layout)
                                 : product->channels * sizeof(float);
    const size_t most = FRL_MAX(ROW_BLOCK_BYTES / row_bytes, 2 * least);
    const size_t shares = FRL_MAX(FRL_MIN(rows / least, FRL_MIN(tasks, build->cpu->threads)), 1);
    self->rows = (frl_cpu_split){rows, frl_cpu_block_size(build, rows, shares, most, TILE_ROWS)};

    const size_t row_blocks = frl_cpu_span_count(self->rows);
    const size_t tile =
        kernels->lanes * (widens ? kernels->gemms[FRL_CPU_BLOCKS].panel_vectors : TILE_PANELS);
    /* A few rows wait for memory, whose streams start slowly: their tasks are fewer and longer. */
    const size_t ranges = rows <= TILE_ROWS && tasks > build->cpu->threads &&
                                  build->step->cycles < LEAST_SPLIT_CYCLES * (double)tasks
                              ? build->cpu->threads
                              : frl_divide_up(tasks, row_blocks);
    const size_t range = frl_round_up(frl_divide_up(product->columns, ranges),
                                      rows <= TILE_ROWS ? kernels->lanes : tile);
    self->columns = (frl_cpu_split){product->columns, range};
    const size_t tiles = widens ? 1 : RESULT_BYTES / (self->rows.size * tile * sizeof(float));
    self->columns_at_once = FRL_MIN(FRL_MAX(tiles, 1) * tile, range);
    build->step->tasks = row_blocks * frl_cpu_span_count(self->columns);
}

static frl_error *reserve_scratch(frl_cpu_build *build, frl_cpu_product *product,
                                  block_product *self)
{
    frl_cpu_chain_reserve(build, &product->chain, self->rows.size * self->columns_at_once);
    const frl_cpu_block_layout *layout = &self->weights.layout;
    const size_t stride = self->pads ? layout->depth * sizeof(float) : product->pixel_stride;
    self->first_held = frl_cpu_reserve(build, sizeof(size_t));
    if (self->pads)
        self->padded_rows = frl_cpu_reserve(build, self->rows.size * stride);
    if (self->method == QUANTISED)
        self->quantised_rows =
            frl_cpu_reserve(build, self->rows.size * frl_cpu_quantised_row_bytes(layout));
    if (self->method == QUANTISED && self->rows.size > TILE_ROWS)
        self->unpacked_panels = frl_cpu_reserve(
            build, FRL_CPU_UNPACKED_PANELS * frl_cpu_unpacked_layout(*layout).panel_bytes);
    if (self->method != WIDENED)
        return NULL;
    const size_t lines = FRL_CPU_PANEL_FLOAT_HEADER + layout->depth;
    self->wide_panel = frl_cpu_reserve(build, lines * self->columns_at_once * sizeof(float));
    size_t *offsets = frl_cpu_allocate(build, self->rows.size, sizeof *offsets);
    if (!offsets)
        return frl_out_of_memory();
    for (size_t row = 0; row < self->rows.size; row++)
        offsets[row] = row * stride;
    self->row_offsets = offsets;
    return NULL;
}

static frl_error *plan(frl_cpu_build *build, frl_cpu_product *product)
{
    block_product *self = frl_cpu_allocate(build, 1, sizeof *self);
    if (!self)
        return frl_out_of_memory();
    product->own = self;
    product->step.run = run;
    FRL_TRY(frl_cpu_share_block_weights(build, frl_layer_input(build->layer, 1), &self->weights));
    FRL_TRY(share_bias(build, product->columns, self));
    FRL_TRY(frl_cpu_chain_create(build, &product->chain));
    frl_cpu_absorb_addend(build, &product->chain, &product->finish.result);
    FRL_TRY(frl_cpu_absorb_activation(build, &product->chain, &product->finish.result));
    choose_method(build, product->across.output, self);
    choose_tasks(build, product, self);
    return reserve_scratch(build, product, self);
}

const frl_cpu_format frl_cpu_format_blocks = {suits, .plan = plan};
