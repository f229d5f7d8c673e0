/* One task of Winograd's convolution. */
#include <math.h>

#include "winograd.h"

enum {
    MOST_POSITIONS = 36,
    BYTES_BETWEEN_POLLS = 128 * 1024, /* of weights; asking may read the clock */
};

/* Neighbouring tiles of one image, side by side. */
typedef struct tile_run {
    size_t image;
    frl_cpu_span lines, pixels; /* of the output; the lines are a dilation apart */
    size_t first, count;        /* among the block's tiles */
} tile_run;

/* The first of the outputs of one tile along an axis of `size`, and how many it has. */
static frl_cpu_span outputs_of(const frl_cpu_tiling *tiling, size_t tile, size_t size)
{
    const size_t step = tiling->down.dilation;
    if (step == 1)
        return (frl_cpu_span){tile * tiling->side,
                              FRL_MIN(tiling->side, size - tile * tiling->side)};
    const size_t first = (tile - tile % step) * tiling->side + tile % step;
    return (frl_cpu_span){first,
                          FRL_MIN(tiling->side, frl_divide_up(FRL_MAX(size, first) - first, step))};
}

/* The longest run that starts `first` tiles into the block. */
static tile_run run_at(const frl_cpu_tiling *tiling, frl_cpu_span block, size_t first)
{
    const size_t across = (block.first + first) % tiling->tiles_across;
    const size_t row = (block.first + first) / tiling->tiles_across;
    const size_t count = FRL_MIN(block.count - first, tiling->tiles_across - across);
    const size_t pixel = across * tiling->side;
    return (tile_run){
        .image = row / tiling->tiles_down,
        .lines = outputs_of(tiling, row % tiling->tiles_down, tiling->down.output),
        .pixels = {pixel, FRL_MIN(count * tiling->side, tiling->across.output - pixel)},
        .first = first,
        .count = count,
    };
}

static bool *direct_tiles(const frl_cpu_tiling *tiling, const frl_cpu_task *task)
{
    return (bool *)(task->scratch + tiling->direct_tiles);
}

static void keep_pixels(const frl_cpu_tiling *tiling, const frl_cpu_input_tile *tile)
{
    for (size_t i = 0; i < tiling->positions; i++)
        memcpy((char *)tile->y + i * tile->position_stride, tile->pixels[i],
               tile->channels * sizeof(float));
}

static void transform_inputs(const frl_cpu_tiling *tiling, const frl_cpu_task *task,
                             const tile_run *run)
{
    const size_t side = tiling->side + 2;
    const size_t step = tiling->down.dilation;
    const size_t line_stride = tiling->across.input * tiling->pixel_stride;
    const char *image = (const char *)task->call->inputs[tiling->x_slot] +
                        run->image * tiling->down.input * line_stride;
    const char *pixels[MOST_POSITIONS];
    frl_cpu_input_tile tile = {
        .pixels = pixels,
        .channels = tiling->channels,
        .source = tiling->source,
        .position_stride = tiling->input_stride,
        .gains = tiling->gains,
        .output_lines = run->lines.count,
    };
    for (size_t i = 0; i < run->count; i++) {
        const frl_cpu_span outputs = outputs_of(tiling, i, run->pixels.count);
        const size_t left = run->pixels.first + outputs.first - tiling->across.pad;
        const char **next = pixels;
        for (size_t y = run->lines.first - tiling->down.pad; next < pixels + side * side;
             y += step) {
            const size_t width = y < tiling->down.input ? tiling->across.input : 0;
            for (size_t x = left; x != left + side * step; x += step)
                *next++ = x < width ? image + y * line_stride + x * tiling->pixel_stride
                                    : tiling->padding;
        }
        tile.y = task->scratch + tiling->inputs + tiling->patches.rows[run->first + i];
        tile.output_pixels = outputs.count;
        const bool is_direct = !task->kernels->winograd[tiling->kind].input(&tile);
        direct_tiles(tiling, task)[run->first + i] = is_direct;
        if (is_direct)
            keep_pixels(tiling, &tile);
    }
}

static size_t sums_row_bytes(const frl_cpu_task *task, frl_cpu_span columns)
{
    return frl_round_up(columns.count, task->kernels->lanes) * 4;
}

/* A slab's columns, filled out to whole vectors: whole panels, and then perhaps a narrower one. */
typedef struct slab_panels {
    size_t whole, whole_bytes, rest;
    frl_cpu_gemm_fn *whole_gemm, *rest_gemm;
} slab_panels;

static slab_panels panels_of(const frl_cpu_tiling *tiling, const frl_cpu_task *task,
                             frl_cpu_span columns)
{
    const frl_cpu_kernels *kernels = task->kernels;
    const size_t padded = sums_row_bytes(task, columns) / 4;
    const size_t rest = padded % tiling->panel_columns;
    frl_cpu_gemm_fn *const *gemms = kernels->gemms[tiling->matrix.format].microkernels;
    return (slab_panels){padded - rest, frl_cpu_position_bytes(tiling, padded - rest), rest,
                         gemms[tiling->panel_columns / kernels->lanes - 1],
                         rest ? gemms[rest / kernels->lanes - 1] : NULL};
}

static inline void multiply(const slab_panels *slab, frl_cpu_gemm *job, const char *panels,
                            char *sums, bool adds)
{
    job->columns = slab->whole;
    job->panel = panels;
    job->result.y = sums;
    job->result.addend = adds ? job->result.y : NULL;
    if (job->columns)
        slab->whole_gemm(job);
    job->columns = slab->rest;
    job->panel = panels + slab->whole_bytes;
    job->result.y = sums + slab->whole * 4;
    job->result.addend = adds ? job->result.y : NULL;
    if (slab->rest_gemm)
        slab->rest_gemm(job);
}

static frl_cpu_result plain_sums(size_t stride)
{
    return (frl_cpu_result){.stride = stride,
                            .least = -INFINITY,
                            .most = INFINITY,
                            .keep_sums = true,
                            .addend_stride = stride};
}

/* Overwrites the tile's sums with those of its outputs, tap by tap. */
static void convolve_directly(const frl_cpu_tiling *tiling, const frl_cpu_task *task, size_t tile,
                              frl_cpu_span columns)
{
    const slab_panels slab = panels_of(tiling, task, columns);
    const char *pixels = task->scratch + tiling->inputs + tiling->patches.rows[tile];
    char *sums = task->scratch + tiling->sums + tile * sums_row_bytes(task, columns);
    frl_cpu_gemm job = {
        .rows = tiling->side * tiling->side,
        .x = tiling->patches,
        .result = plain_sums(tiling->sums_stride),
    };
    job.x.rows = tiling->windows;
    for (size_t tap = 0; tap < FRL_CPU_WINOGRAD_TAPS; tap++) {
        job.x.base = pixels + (tap / 3 * (tiling->side + 2) + tap % 3) * tiling->input_stride;
        multiply(&slab, &job, frl_cpu_tap_panels(tiling, columns, tap), sums, tap > 0);
    }
}

static void multiply_slab(const frl_cpu_tiling *tiling, const frl_cpu_task *task, size_t tiles,
                          frl_cpu_span columns)
{
    const size_t position_bytes = frl_cpu_position_bytes(tiling, columns.count);
    const slab_panels slab = panels_of(tiling, task, columns);
    const char *panels =
        tiling->weights + tiling->positions * frl_cpu_position_bytes(tiling, columns.first);
    frl_cpu_gemm job = {
        .rows = tiles,
        .x = tiling->patches,
        .result = plain_sums(sums_row_bytes(task, columns)),
    };
    for (size_t position = 0; position < tiling->positions; position++, panels += position_bytes) {
        if (position_bytes >= BYTES_BETWEEN_POLLS && frl_call_is_cancelled(task->call))
            return;
        job.x.base = task->scratch + tiling->inputs + position * tiling->input_stride;
        job.prefetch = (frl_cpu_prefetch){panels + position_bytes, position_bytes};
        multiply(&slab, &job, panels, task->scratch + tiling->sums + position * tiling->sums_stride,
                 false);
    }
    for (size_t tile = 0; tile < tiles; tile++)
        if (direct_tiles(tiling, task)[tile])
            convolve_directly(tiling, task, tile, columns);
}

static frl_cpu_block line_of(const frl_cpu_tiling *tiling, const tile_run *run, size_t line,
                             frl_cpu_span columns)
{
    const size_t above =
        run->image * tiling->down.output + run->lines.first + line * tiling->down.dilation;
    return (frl_cpu_block){{above * tiling->across.output + run->pixels.first, run->pixels.count},
                           columns};
}

/* Takes the lines in scratch through the rescale and the chain. */
static void finish_lines(const frl_cpu_tiling *tiling, const frl_cpu_task *task,
                         const tile_run *run, frl_cpu_span columns)
{
    frl_cpu_finish finish = tiling->finish;
    for (size_t line = 0; line < run->lines.count; line++) {
        const frl_cpu_block block = line_of(tiling, run, line, columns);
        finish.sums = tiling->lines + line *
                                          frl_round_up(run->pixels.count, tiling->down.dilation) *
                                          columns.count * 4;
        frl_cpu_target value = {task->scratch + finish.sums, columns.count * 4};
        if (finish.rescales)
            value = frl_cpu_chain_target(&tiling->chain, task, block);
        frl_cpu_finish_block(&finish, task, value, block.rows.count, columns);
        frl_cpu_chain_finish_from(&tiling->chain, task, block, value);
    }
}

static void transform_outputs(const frl_cpu_tiling *tiling, const frl_cpu_task *task,
                              const tile_run *run, frl_cpu_span columns)
{
    const bool is_in_place = !tiling->chain.link_count && !tiling->finish.rescales;
    const frl_cpu_block top = line_of(tiling, run, 0, columns);
    const frl_cpu_target target =
        is_in_place ? frl_cpu_chain_target(&tiling->chain, task, top)
                    : (frl_cpu_target){task->scratch + tiling->lines, columns.count * 4};
    const size_t row_bytes = sums_row_bytes(task, columns);
    const size_t step = tiling->down.dilation;
    frl_cpu_output_tile tile = {
        .position_stride = tiling->sums_stride,
        .bias = tiling->finish.columns.bias + columns.first,
        .lines = run->lines.count,
        .columns = columns.count,
        .line_rows = is_in_place ? tiling->across.output : frl_divide_up(run->pixels.count, step),
        .result = tiling->finish.result,
    };
    frl_cpu_aim_absorbed(&tiling->chain, task, top, &tile.result);
    const char *addend = tile.result.addend;
    const size_t addend_stride = tile.result.addend_stride;
    tile.result.stride = step * target.stride;
    tile.result.addend_stride *= step;
    for (size_t i = 0; i < run->count; i++) {
        const frl_cpu_span outputs = outputs_of(tiling, i, run->pixels.count);
        if (!outputs.count)
            continue;
        tile.sums = task->scratch + tiling->sums + (run->first + i) * row_bytes;
        tile.pixels = outputs.count;
        tile.is_direct = direct_tiles(tiling, task)[run->first + i];
        tile.result.y = target.y + outputs.first * target.stride;
        tile.result.addend = addend ? addend + outputs.first * addend_stride : NULL;
        task->kernels->winograd[tiling->kind].output(&tile);
    }
    if (!is_in_place)
        finish_lines(tiling, task, run, columns);
}

void frl_cpu_tiling_run(const void *step, const frl_cpu_task *task)
{
    const frl_cpu_tiling *tiling = step;
    const size_t blocks = frl_cpu_span_count(tiling->block_tiles);
    const frl_cpu_span block = frl_cpu_span_of(tiling->block_tiles, task->index % blocks);
    const frl_cpu_span slabs = frl_cpu_span_of(tiling->task_slabs, task->index / blocks);
    tile_run run;
    for (size_t first = 0; first < block.count; first += run.count) {
        run = run_at(tiling, block, first);
        transform_inputs(tiling, task, &run);
    }
    for (size_t slab = slabs.first; slab < slabs.first + slabs.count; slab++) {
        const frl_cpu_span columns = frl_cpu_span_of(tiling->slab_columns, slab);
        multiply_slab(tiling, task, block.count, columns);
        if (frl_call_is_cancelled(task->call))
            return;
        for (size_t first = 0; first < block.count; first += run.count) {
            run = run_at(tiling, block, first);
            transform_outputs(tiling, task, &run, columns);
        }
    }
}
