#include "bands.h"

frl_error *frl_cpu_bands_create(frl_cpu_build *build, frl_cpu_bands *bands, double line_cycles,
                                size_t line_bytes)
{
    const frl_tensor *y = frl_layer_output(build->layer, 0);
    const size_t images = frl_cpu_extent(y, 0, frl_tensor_rank(y) - 3);
    const size_t height = frl_cpu_dim(y, -3);
    bands->width = frl_cpu_dim(y, -2);
    bands->channels = frl_cpu_dim(y, -1);
    FRL_TRY(frl_cpu_chain_create(build, &bands->chain));
    const size_t line_elements = bands->width * bands->channels;
    line_cycles += (double)line_elements * bands->chain.cycles;
    const size_t tasks = frl_cpu_plan_tasks(build, (double)(images * height) * line_cycles);
    /* Two lines share most of their input, however long they are. */
    const size_t most = FRL_MAX(FRL_CPU_BLOCK_BYTES / line_bytes, 2);
    const size_t lines = frl_cpu_block_size(build, height, frl_divide_up(tasks, images), most, 1);
    bands->lines = (frl_cpu_split){height, lines};
    build->step->most_lines = lines;
    build->step->tasks = images * frl_cpu_span_count(bands->lines);
    frl_cpu_chain_reserve(build, &bands->chain, lines * line_elements);
    return NULL;
}

frl_cpu_band frl_cpu_band_of(const frl_cpu_bands *bands, const frl_cpu_task *task)
{
    frl_cpu_band band = {task->image, task->lines};
    if (!task->lines.count) {
        const size_t per_image = frl_cpu_span_count(bands->lines);
        band.image = task->index / per_image;
        band.lines = frl_cpu_span_of(bands->lines, task->index % per_image);
    }
    const size_t line = band.image * bands->lines.units + band.lines.first;
    band.block = (frl_cpu_block){{line * bands->width, band.lines.count * bands->width},
                                 {0, bands->channels}};
    band.target = frl_cpu_chain_target(&bands->chain, task, band.block);
    return band;
}
