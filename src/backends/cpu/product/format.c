#include "backends/cpu/product/format.h"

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
