/* The input of one block of a product: found in place, or packed and perhaps quantised. */
#include "product.h"

typedef struct packer {
    const frl_cpu_product *product;
    const frl_cpu_task *task;
    frl_cpu_encoding encoding; /* if the input is quantised, and not by row */
} packer;

/* ---- The encoding of a dynamic product ------------------------------------------------------- */

static frl_cpu_encoding *encodings_of(const frl_cpu_product *product, const frl_cpu_task *task)
{
    return (frl_cpu_encoding *)(task->scratch + product->encodings);
}

static frl_cpu_limits limits_of(const frl_cpu_product *product, const frl_cpu_task *task,
                                frl_cpu_span pixels)
{
    const size_t channels = product->groups * product->channels;
    const bool is_dense = product->pixel_stride == channels * sizeof(float);
    const char *x = task->call->inputs[product->x_slot];
    frl_cpu_limits limits = {0};
    if (pixels.count)
        task->kernels->widen_limits(&(frl_cpu_rows){is_dense ? 1 : pixels.count,
                                                    (is_dense ? pixels.count : 1) * channels,
                                                    x + pixels.first * product->pixel_stride,
                                                    .a_stride = product->pixel_stride},
                                    &limits);
    return limits;
}

static size_t image_pixels(const frl_cpu_product *product)
{
    return product->down.input * product->across.input;
}

/* They lie in the first thread's scratch, where every thread finds them. */
static frl_cpu_limits *shared_limits(const frl_cpu_product *product, const frl_cpu_task *task)
{
    return (frl_cpu_limits *)((char *)task->call->scratch + product->limits);
}

void frl_cpu_product_find_limits(const frl_cpu_product *product, const frl_cpu_task *task)
{
    const uint64_t pixels = product->images * image_pixels(product);
    const size_t first = (size_t)(pixels * task->index / product->step.tasks);
    const size_t end = (size_t)(pixels * (task->index + 1) / product->step.tasks);
    shared_limits(product, task)[task->index] =
        limits_of(product, task, (frl_cpu_span){first, end - first});
    ((frl_cpu_place *)(task->scratch + product->last_place))->image = SIZE_MAX;
}

static frl_cpu_limits find_limits(const frl_cpu_product *product, const frl_cpu_task *task,
                                  size_t image)
{
    const size_t pixels = image_pixels(product);
    if (product->scope == FRL_CPU_EACH_IMAGE)
        return limits_of(product, task, (frl_cpu_span){image * pixels, pixels});
    if (!task->round)
        return limits_of(product, task, (frl_cpu_span){0, product->images * pixels});
    const frl_cpu_limits *parts = shared_limits(product, task);
    frl_cpu_limits all = {0};
    for (size_t i = 0; i < product->step.tasks; i++)
        all = (frl_cpu_limits){FRL_MAX(all.below, parts[i].below),
                               FRL_MAX(all.above, parts[i].above)};
    return all;
}

/* `last` is where this thread's last task was, if that has left its encoding in scratch. */
static frl_cpu_encoding shared_encoding(const frl_cpu_product *product, const frl_cpu_task *task,
                                        size_t image, const frl_cpu_place *last)
{
    frl_cpu_encoding *encoding = encodings_of(product, task);
    if (!last || (product->scope == FRL_CPU_EACH_IMAGE && last->image != image))
        *encoding = frl_cpu_encoding_for(find_limits(product, task, image));
    return *encoding;
}

/* ---- Packing --------------------------------------------------------------------------------- */

static void pack_rows(const packer *self, const frl_cpu_rows *rows)
{
    const frl_cpu_product *product = self->product;
    const frl_cpu_kernels *kernels = self->task->kernels;
    const frl_cpu_gemms *gemms = &kernels->gemms[product->matrix.format];
    if (product->scope) {
        frl_cpu_rows floats = *rows;
        floats.columns /= sizeof(float);
        kernels->quantise_input(&floats, self->encoding);
    } else if (gemms->pack_input) {
        gemms->pack_input(rows, (uint8_t)product->source.flip);
    } else {
        kernels->copy_rows(rows);
    }
}

static void pack_inside(const packer *self, const char *x, frl_cpu_coverage down,
                        frl_cpu_coverage across)
{
    const frl_cpu_product *product = self->product;
    const size_t pixel_bytes = product->channels * product->value_bytes;
    frl_cpu_rows rows = {
        .rows = down.inside,
        .columns = across.inside * pixel_bytes,
        .a = x + down.first * product->line_stride + across.first * product->pixel_stride,
        .y = self->task->scratch + product->packed_input + down.before * product->packed_line +
             across.before * product->input.pixel_bytes,
        .a_stride = product->line_stride,
        .y_stride = product->packed_line,
    };
    if (product->pixel_stride == pixel_bytes && product->scope != FRL_CPU_EACH_ROW) {
        pack_rows(self, &rows);
        return;
    }
    for (size_t line = 0; line < down.inside; line++) {
        frl_cpu_rows pixels = {.rows = across.inside,
                               .columns = pixel_bytes,
                               .a = (const char *)rows.a + line * rows.a_stride,
                               .y = (char *)rows.y + line * rows.y_stride,
                               .a_stride = product->pixel_stride,
                               .y_stride = product->input.pixel_bytes};
        if (product->scope != FRL_CPU_EACH_ROW) {
            pack_rows(self, &pixels);
            continue;
        }
        pixels.columns = product->channels;
        frl_cpu_quantise_each_row(self->task->kernels, &pixels,
                                  encodings_of(product, self->task) + line * across.inside);
    }
}

static void pack_padding(const packer *self, frl_cpu_span lines, frl_cpu_span pixels)
{
    const frl_cpu_product *product = self->product;
    if (!lines.count || !pixels.count)
        return;
    const frl_cpu_rows rows = {
        .rows = lines.count,
        .columns = pixels.count * product->input.pixel_bytes,
        .y = self->task->scratch + product->packed_input + lines.first * product->packed_line +
             pixels.first * product->input.pixel_bytes,
        .y_stride = product->packed_line,
    };
    self->task->kernels->fill_rows(&rows, product->input.padding ^
                                              product->input.ones * (uint64_t)self->encoding.zero);
}

static void pack_block(const packer *self, const char *x, const frl_cpu_place *place)
{
    const frl_cpu_coverage down = frl_cpu_cover(self->product->down, place->lines);
    const frl_cpu_coverage across = frl_cpu_cover(self->product->across, place->pixels);
    const frl_cpu_span all = {0, across.before + across.inside + across.after};
    const frl_cpu_span inside = {down.before, down.inside};
    /* The padding comes last, since packing may write past the end of a row. */
    if (down.inside && across.inside)
        pack_inside(self, x, down, across);
    pack_padding(self, (frl_cpu_span){0, down.before}, all);
    pack_padding(self, inside, (frl_cpu_span){0, across.before});
    pack_padding(self, inside, (frl_cpu_span){all.count - across.after, across.after});
    pack_padding(self, (frl_cpu_span){down.before + down.inside, down.after}, all);
}

/* Tasks that differ only in their panels share one quantisation, if one thread takes them. */
static void quantise_block(const frl_cpu_product *product, const frl_cpu_task *task, const char *x,
                           const frl_cpu_place *place)
{
    frl_cpu_place *last = (frl_cpu_place *)(task->scratch + product->last_place);
    const bool has_last = task->keeps_scratch && last->image != SIZE_MAX;
    if (has_last && !memcmp(last, place, sizeof *place))
        return;
    packer self = {product, task};
    if (product->scope != FRL_CPU_EACH_ROW)
        self.encoding = shared_encoding(product, task, place->image, has_last ? last : NULL);
    pack_block(&self, x, place);
    *last = *place;
}

/* False if the block has too many spills. */
static bool split_block(const frl_cpu_product *product, const frl_cpu_task *task, const char *first,
                        const frl_cpu_place *place, frl_cpu_gemm *job)
{
    frl_cpu_spills spills = {(frl_cpu_spill *)(task->scratch + product->spills),
                             (uint32_t *)(task->scratch + product->spill_starts),
                             product->most_spills};
    int32_t *sums =
        product->input.needs_row_sums ? (int32_t *)(task->scratch + product->row_sums) : NULL;
    spills.starts[0] = 0;
    if (job->rows > FRL_CPU_MOST_SKINNY_ROWS)
        spills.most = FRL_MIN(spills.most, job->rows * product->channels / FRL_CPU_BYTES_PER_SPILL);
    for (size_t line = 0; line < place->lines.count; line++) {
        const frl_cpu_rows rows = {
            .rows = place->pixels.count,
            .columns = product->channels,
            .a = first + line * product->down.stride * product->line_stride,
            .y = task->scratch + product->packed_input + job->x.rows[line * place->pixels.count],
            .a_stride = product->across.stride * product->pixel_stride,
            .y_stride = product->across.stride * product->input.pixel_bytes,
        };
        if (!task->kernels->split_quads(&rows, (uint8_t)product->source.flip, line * rows.rows,
                                        &spills, sums))
            return false;
    }
    job->x.segment_bytes = product->channels;
    job->row_sums = sums;
    job->spills = spills;
    return true;
}

void frl_cpu_product_input(const frl_cpu_product *product, const frl_cpu_task *task,
                           const frl_cpu_place *place, frl_cpu_gemm *job)
{
    const char *x = task->call->inputs[product->x_slot];
    x += product->batches ? frl_cpu_batch_offset(product, 0, place->image)
                          : (ptrdiff_t)(place->image * product->image_stride);
    x += place->group * product->channels * product->value_bytes;
    const bool in_quads = product->matrix.format == FRL_CPU_INT8_QUADS;
    const size_t first = place->lines.first * product->down.stride * product->line_stride +
                         place->pixels.first * product->across.stride * product->pixel_stride;
    job->x = product->patches;
    job->x.base = product->input.is_packed ? task->scratch + product->packed_input : x + first;
    if (in_quads && split_block(product, task, x + first, place, job))
        return;
    if (product->scope)
        quantise_block(product, task, x, place);
    else if (product->input.is_packed)
        pack_block(&(packer){product, task}, x, place);
    if (product->input.needs_row_sums && !in_quads) {
        int32_t *sums = (int32_t *)(task->scratch + product->row_sums);
        task->kernels->sum_rows_q8(&job->x, job->rows, sums);
        job->row_sums = sums;
    }
}
