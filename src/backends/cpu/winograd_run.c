/* One task of Winograd's convolution. */
#include <math.h>

#include "winograd.h"

enum {
    MOST_POSITIONS = 36
};

/* Neighbouring tiles of one image, side by side. */
typedef struct tile_run {
    size_t image;
    frl_cpu_span lines, pixels; /* of the output */
    size_t first, count;        /* among the block's tiles */
} tile_run;

/* The longest run that starts `first` tiles into the block. */
static tile_run run_at(const frl_cpu_tiling *tiling, frl_cpu_span block, size_t first)
{
    const size_t across = (block.first + first) % tiling->tiles_across;
    const size_t row = (block.first + first) / tiling->tiles_across;
    const size_t count = FRL_MIN(block.count - first, tiling->tiles_across - across);
    const size_t line = row % tiling->tiles_down * tiling->side;
    const size_t pixel = across * tiling->side;
    return (tile_run){
        .image = row / tiling->tiles_down,
        .lines = {line, FRL_MIN(tiling->side, tiling->down.output - line)},
        .pixels = {pixel, FRL_MIN(count * tiling->side, tiling->across.output - pixel)},
        .first = first,
        .count = count,
    };
}

static void transform_inputs(const frl_cpu_tiling *tiling, const frl_cpu_task *task,
                             const tile_run *run)
{
    const size_t side = tiling->side + 2;
    const size_t line_stride = tiling->across.input * tiling->pixel_stride;
    const char *image = (const char *)task->call->inputs[tiling->x_slot] +
                        run->image * tiling->down.input * line_stride;
    const char *pixels[MOST_POSITIONS];
    frl_cpu_input_tile tile = {pixels, tiling->channels, tiling->source, NULL,
                               tiling->input_stride};
    for (size_t i = 0; i < run->count; i++) {
        const size_t left = run->pixels.first + i * tiling->side - tiling->across.pad;
        const char **next = pixels;
        for (size_t y = run->lines.first - tiling->down.pad; next < pixels + side * side; y++) {
            const size_t width = y < tiling->down.input ? tiling->across.input : 0;
            for (size_t x = left; x != left + side; x++)
                *next++ = x < width ? image + y * line_stride + x * tiling->pixel_stride
                                    : tiling->padding;
        }
        tile.y = task->scratch + tiling->inputs + tiling->patches.rows[run->first + i];
        task->kernels->winograd[tiling->kind].input(&tile);
    }
}

static size_t sums_row_bytes(const frl_cpu_task *task, frl_cpu_span columns)
{
    return frl_round_up(columns.count, task->kernels->lanes) * 4;
}

static void multiply_slab(const frl_cpu_tiling *tiling, const frl_cpu_task *task, size_t tiles,
                          frl_cpu_span columns)
{
    const size_t position_bytes = frl_cpu_position_bytes(tiling, columns.count);
    const size_t padded = sums_row_bytes(task, columns) / 4;
    const size_t whole = padded - padded % tiling->panel_columns;
    const size_t whole_bytes = frl_cpu_position_bytes(tiling, whole);
    const size_t lanes = task->kernels->lanes;
    frl_cpu_gemm_fn *const *gemms = task->kernels->gemms[tiling->matrix.format].microkernels;
    const char *panels =
        tiling->weights + tiling->positions * frl_cpu_position_bytes(tiling, columns.first);
    frl_cpu_gemm job = {
        .rows = tiles,
        .x = tiling->patches,
        .result = {.stride = padded * 4, .least = -INFINITY, .most = INFINITY, .keep_sums = true},
    };
    for (size_t position = 0; position < tiling->positions; position++, panels += position_bytes) {
        char *sums = task->scratch + tiling->sums + position * tiling->sums_stride;
        job.x.base = task->scratch + tiling->inputs + position * tiling->input_stride;
        job.ahead = (frl_cpu_stretch){panels + position_bytes, position_bytes};
        job.columns = whole;
        job.panel = panels;
        job.result.y = sums;
        if (job.columns)
            gemms[tiling->panel_columns / lanes - 1](&job);
        job.columns = padded - whole;
        job.panel = panels + whole_bytes;
        job.result.y = sums + whole * 4;
        if (job.columns)
            gemms[job.columns / lanes - 1](&job);
    }
}

static frl_cpu_block line_of(const frl_cpu_tiling *tiling, const tile_run *run, size_t line,
                             frl_cpu_span columns)
{
    const size_t above = run->image * tiling->down.output + run->lines.first + line;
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
        finish.sums = tiling->lines + line * run->pixels.count * columns.count * 4;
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
    const bool is_direct = !tiling->chain.link_count && !tiling->finish.rescales;
    const frl_cpu_block top = line_of(tiling, run, 0, columns);
    const frl_cpu_target target =
        is_direct ? frl_cpu_chain_target(&tiling->chain, task, top)
                  : (frl_cpu_target){task->scratch + tiling->lines, columns.count * 4};
    const size_t row_bytes = sums_row_bytes(task, columns);
    frl_cpu_output_tile tile = {
        .position_stride = tiling->sums_stride,
        .bias = tiling->finish.columns.bias + columns.first,
        .lines = run->lines.count,
        .columns = columns.count,
        .line_rows = is_direct ? tiling->across.output : run->pixels.count,
        .result = tiling->finish.result,
    };
    frl_cpu_aim_absorbed(&tiling->chain, task, top, &tile.result);
    const char *addend = tile.result.addend;
    tile.result.stride = target.stride;
    for (size_t i = 0; i < run->count; i++) {
        const size_t pixel = i * tiling->side;
        tile.sums = task->scratch + tiling->sums + (run->first + i) * row_bytes;
        tile.pixels = FRL_MIN(tiling->side, run->pixels.count - pixel);
        tile.result.y = target.y + pixel * target.stride;
        tile.result.addend = addend ? addend + pixel * tile.result.addend_stride : NULL;
        task->kernels->winograd[tiling->kind].output(&tile);
    }
    if (!is_direct)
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
        for (size_t first = 0; first < block.count; first += run.count) {
            run = run_at(tiling, block, first);
            transform_outputs(tiling, task, &run, columns);
        }
    }
}
