#include "backends/cpu/product/format.h"

enum {
    /* Fewer weights are in the cache already, and would be widened for too little work. */
    LEAST_NARROW_WEIGHTS = 16 * 1024,
};

#define ROW(NAME, name) &frl_cpu_format_##name,
static const frl_cpu_format *const formats[] = {FRL_CPU_EACH_FORMAT(ROW)};

const frl_cpu_format *frl_cpu_format_of(const frl_cpu_matrix *matrix)
{
    return formats[matrix->format];
}

frl_cpu_format_id frl_cpu_choose_format(const frl_cpu_build *build, const frl_cpu_product *product)
{
    size_t id = FRL_CPU_FORMATS - 1;
    while (id &&
           !(build->cpu->kernels.gemms[id].panel_vectors && formats[id]->suits(build, product)))
        id--;
    return (frl_cpu_format_id)id;
}

/* With open shapes, the count of rows must decide nothing, so that one packing serves them all. */
bool frl_cpu_gains_by_narrow_weights(const frl_cpu_build *build, const frl_cpu_product *product)
{
    if (product->batches || product->rearrange || product->channel_stride ||
        product->down.kernel * product->across.kernel > 1)
        return false;
    if (!frl_workload_shapes_vary(build->workload) &&
        product->down.output * product->across.output <= FRL_CPU_MOST_SKINNY_ROWS)
        return product->element == FRL_CPU_F32 ||
               product->channels * product->columns >= LEAST_NARROW_WEIGHTS;
    const bool prefers_fp16 = product->element == FRL_CPU_F32 && build->cpu->allows_fp16 &&
                              build->cpu->kernels.gemms[FRL_CPU_FLOAT16].panel_vectors;
    return frl_layer_op(build->layer) != FRL_OP_CONV && !prefers_fp16 &&
           product->channels * product->columns >= LEAST_NARROW_WEIGHTS;
}

size_t frl_cpu_panel_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                           size_t columns)
{
    return frl_cpu_format_of(matrix)->column_bytes(kernels, matrix) *
           frl_round_up(columns, kernels->lanes);
}

void frl_cpu_pack_panel(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                        const frl_cpu_columns *columns, frl_cpu_span span, void *panel)
{
    if (span.count % kernels->lanes)
        memset(panel, 0, frl_cpu_panel_bytes(kernels, matrix, span.count));
    memcpy(panel, columns->bias + span.first, span.count * sizeof(int32_t));
    frl_cpu_format_of(matrix)->pack(kernels, matrix, columns, span, panel);
}
