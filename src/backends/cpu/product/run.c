/* One task of a product. */
#include "product.h"

typedef struct product_block {
    size_t image, group;
    frl_cpu_span lines, pixels, panels;
} product_block;

static size_t take_digit(size_t *number, size_t base)
{
    if (base == 1)
        return 0;
    const size_t digit = *number % base;
    *number /= base;
    return digit;
}

static frl_cpu_span take_span(size_t *number, frl_cpu_split split)
{
    return frl_cpu_span_of(split, take_digit(number, frl_cpu_span_count(split)));
}

/* Panels vary slowest, so that a thread's share of the tasks is a share of the weights. */
static product_block block_of(const frl_cpu_product *product, const frl_cpu_task *task)
{
    if (task->lines.count)
        return (product_block){task->image,
                               0,
                               task->lines,
                               {0, product->across.output},
                               {0, product->task_panels.units}};
    size_t index = task->index;
    product_block block;
    block.group = take_digit(&index, product->groups);
    block.pixels = take_span(&index, product->block_pixels);
    block.lines = take_span(&index, product->block_lines);
    block.image = take_digit(&index, product->images);
    block.panels = frl_cpu_span_of(product->task_panels, index);
    return block;
}

static const void *find_panel(const frl_cpu_product *product, const frl_cpu_task *task,
                              const product_block *block, size_t panel)
{
    if (!product->batches)
        return product->panels + block->group * product->group_bytes + panel * product->panel_bytes;
    frl_cpu_matrix matrix = product->matrix;
    matrix.data = (const char *)task->call->inputs[product->weights_slot] +
                  frl_cpu_batch_offset(product, 1, block->image);
    void *packed = task->scratch + product->late_panel;
    frl_cpu_span span = frl_cpu_span_of(product->panel_columns, panel);
    span.first += block->group * product->columns;
    frl_cpu_pack_panel(task->kernels, &matrix, &product->finish.columns, span, packed);
    return packed;
}

/* Multiplies by the job's panels, which it first widens if they are narrow and rows are many.
 * `pairs` stays true for as long as the task's panels gain by pairing. */
static void multiply(const frl_cpu_product *product, const frl_cpu_task *task, frl_cpu_gemm *job,
                     bool *pairs)
{
    const frl_cpu_gemms *gemms = &task->kernels->gemms[product->matrix.format];
    const size_t width = product->panel_columns.size;
    const size_t vectors = frl_divide_up(FRL_MIN(job->columns, width), task->kernels->lanes);
    if (product->is_gemv && job->columns > 2 * width) {
        gemms->gemv(job);
        return;
    }
    if (*pairs && vectors == gemms->panel_vectors) {
        *pairs = gemms->gemm_paired(job, task->scratch + product->paired_input,
                                    task->scratch + product->wide_panels);
        return;
    }
    const bool widens_quads = product->matrix.format == FRL_CPU_INT8_QUADS && !job->spills.list;
    if (widens_quads || (gemms->widen_panel && job->rows > FRL_CPU_MOST_SKINNY_ROWS)) {
        char *wide = task->scratch + product->wide_panels;
        for (size_t i = 0; i < frl_divide_up(job->columns, width); i++)
            (widens_quads ? task->kernels->widen_quads : gemms->widen_panel)(
                (const char *)job->panel + i * product->panel_bytes, vectors,
                frl_divide_up(job->x.segment_bytes, 4), wide + i * product->wide_panel_bytes);
        job->panel = wide;
        gemms = &task->kernels->gemms[product->wide_format];
    }
    gemms->microkernels[vectors - 1](job);
}

static void multiply_dynamic(const frl_cpu_product *product, const frl_cpu_task *task,
                             frl_cpu_gemm *job, frl_cpu_span columns, bool *pairs)
{
    int32_t *sums = (int32_t *)(task->scratch + product->finish.sums);
    frl_cpu_real_sums reals = frl_cpu_real_sums_of(product->finish.columns, columns, sums);
    reals.rows = job->rows;
    reals.encodings = (const frl_cpu_encoding *)(task->scratch + product->encodings);
    reals.encoding_step = product->scope == FRL_CPU_EACH_ROW;
    reals.result = job->result;
    job->result = (frl_cpu_result){sums, reals.x_stride, .keep_sums = true};
    multiply(product, task, job, pairs);
    task->kernels->dequantise_sums(&reals);
}

/* The output pixels that a span of the product's becomes. */
static frl_cpu_span spread_span(frl_cpu_spread spread, frl_cpu_span span)
{
    const size_t first = FRL_MAX(span.first * spread.places, spread.crop) - spread.crop;
    const size_t end = (span.first + span.count) * spread.places - spread.crop;
    return (frl_cpu_span){first, FRL_MIN(end, spread.output) - first};
}

static void spread_block(const frl_cpu_product *product, const frl_cpu_task *task,
                         const product_block *block)
{
    const frl_cpu_spread down = product->spread_down;
    const frl_cpu_spread across = product->spread_across;
    const frl_cpu_span lines = spread_span(down, block->lines);
    const frl_cpu_span pixels = spread_span(across, block->pixels);
    const size_t channels = product->columns / (down.places * across.places);
    const size_t pixel_bytes = channels * product->chain.value_bytes;
    const size_t row_bytes = product->columns * product->chain.value_bytes;
    const frl_cpu_block output = {
        {(block->image * down.output + lines.first) * across.output + pixels.first,
         lines.count * pixels.count},
        {0, channels}};
    const frl_cpu_target target = frl_cpu_chain_target(&product->chain, task, output);
    frl_cpu_mend_unspread(product, task, block->image, block->lines, block->pixels);
    for (size_t line = 0; line < lines.count; line++) {
        const size_t y = lines.first + line + down.crop - block->lines.first * down.places;
        for (size_t pixel = 0, run = 1; pixel < FRL_MIN(across.places, pixels.count);
             pixel += run) {
            const size_t x =
                pixels.first + pixel + across.crop - block->pixels.first * across.places;
            const size_t row = y / down.places * block->pixels.count + x / across.places;
            const size_t place = y % down.places * across.places + x % across.places;
            /* Neighbours go together if they are so on both sides, and in every row. */
            if (target.stride == pixel_bytes)
                run = FRL_MIN(across.places - FRL_MAX(x % across.places, pixel),
                              (pixels.count - pixel - 1) % across.places + 1);
            task->kernels->copy_rows(&(frl_cpu_rows){
                .rows = frl_divide_up(pixels.count - pixel, across.places),
                .columns = run * pixel_bytes,
                .a = task->scratch + product->unspread + row * row_bytes + place * pixel_bytes,
                .y = target.y + (line * pixels.count + pixel) * target.stride,
                .a_stride = row_bytes,
                .y_stride = across.places * target.stride,
            });
        }
    }
    frl_cpu_chain_finish(&product->chain, task, output);
}

static frl_cpu_target target_of(const frl_cpu_product *product, const frl_cpu_task *task,
                                frl_cpu_block output)
{
    if (!product->spreads)
        return frl_cpu_chain_target(&product->chain, task, output);
    const size_t bytes = product->chain.value_bytes;
    return (frl_cpu_target){task->scratch + product->unspread + output.columns.first * bytes,
                            product->columns * bytes};
}

/* The columns of some panels from `first` on, all of which one kernel can take. */
static frl_cpu_span next_columns(const frl_cpu_product *product, size_t lanes, size_t first,
                                 size_t end)
{
    const size_t width = product->panel_columns.size;
    const size_t start = first * width;
    const size_t whole = FRL_MIN(end - first, product->panels_at_once) * width;
    const size_t count = FRL_MIN(whole, product->columns - start);
    const bool ends_narrow = count > width && whole - count >= lanes;
    return (frl_cpu_span){start, ends_narrow ? whole - width : count};
}

/* How many panels from `first` on go through the sparse kernel together, in even groups; or 0. */
static size_t next_sparse_panels(const frl_cpu_product *product, const frl_cpu_kernels *kernels,
                                 size_t first, size_t end)
{
    const size_t whole = FRL_MIN(end, product->columns / product->panel_columns.size);
    if (first + kernels->sparse.least_panels > whole)
        return 0;
    const size_t groups = frl_divide_up(whole - first, product->sparse_panels);
    return FRL_MAX(frl_divide_up(whole - first, groups), kernels->sparse.least_panels);
}

/* What to fetch once there are no more panels to. */
static frl_cpu_prefetch needed_next(const frl_cpu_product *product, const frl_cpu_task *task,
                                    const product_block *block)
{
    if (task->hints) {
        frl_cpu_prefetch *first =
            task->hints->input.bytes ? &task->hints->input : &task->hints->output;
        const frl_cpu_prefetch taken = *first;
        first->bytes = 0;
        return taken;
    }
    if (!product->prefetches_input)
        return (frl_cpu_prefetch){0};
    const char *x =
        (const char *)task->call->inputs[product->x_slot] + block->image * product->image_stride;
    if (product->down.output == 1)
        return frl_cpu_input_after(product->across, block->pixels, x, product->pixel_stride);
    return frl_cpu_input_after(product->down, block->lines, x, product->line_stride);
}

void frl_cpu_product_run(const void *step, const frl_cpu_task *task)
{
    const frl_cpu_product *product = step;
    const frl_cpu_kernels *kernels = task->kernels;
    if (task->round + 1 < product->step.rounds) {
        frl_cpu_product_find_limits(product, task);
        return;
    }
    const product_block block = block_of(product, task);
    frl_cpu_gemm job = {.rows = block.lines.count * block.pixels.count};
    frl_cpu_product_input(
        product, task, &(frl_cpu_place){block.image, block.group, block.lines, block.pixels}, &job);
    bool pairs = product->is_paired;
    if (pairs)
        kernels->gemms[product->matrix.format].pair_inputs(&job.x, job.rows,
                                                           task->scratch + product->paired_input);
    const size_t line = block.image * product->down.output + block.lines.first;
    frl_cpu_block output = {{line * product->across.output + block.pixels.first, job.rows}};
    const size_t width = product->panel_columns.size;
    const size_t end = block.panels.first + block.panels.count;
    const bool is_sparse =
        product->sparse_panels && kernels->sparse.pays(&job.x, job.rows, product->sparse_panels);
    for (size_t panel = block.panels.first; panel < end;) {
        if (panel != block.panels.first && frl_call_is_cancelled(task->call))
            return;
        const size_t sparse = is_sparse ? next_sparse_panels(product, kernels, panel, end) : 0;
        output.columns = sparse ? (frl_cpu_span){panel * width, sparse * width}
                                : next_columns(product, kernels->lanes, panel, end);
        output.columns.first += block.group * product->columns;
        const frl_cpu_target target = target_of(product, task, output);
        const size_t panels = frl_divide_up(output.columns.count, width);
        job.columns = output.columns.count;
        job.panel = find_panel(product, task, &block, panel);
        panel += panels;
        const size_t bytes = panels * product->panel_bytes;
        job.prefetch = panel < end && !product->batches
                           ? (frl_cpu_prefetch){(const char *)job.panel + bytes, bytes}
                           : needed_next(product, task, &block);
        job.result = frl_cpu_begin_block(&product->finish, task, target, job.columns);
        frl_cpu_aim_absorbed(&product->chain, task, output, &job.result);
        if (sparse)
            kernels->sparse.gemm(&job, task->scratch + product->sparse_sums);
        else if (product->scope)
            multiply_dynamic(product, task, &job, output.columns, &pairs);
        else
            multiply(product, task, &job, &pairs);
        frl_cpu_finish_block(&product->finish, task, target, job.rows, output.columns);
        if (!product->spreads)
            frl_cpu_chain_finish(&product->chain, task, output);
    }
    if (product->spreads)
        spread_block(product, task, &block);
}
