/* Floats by so few columns of floats that a panel's vectors would be mostly empty. After the bias,
 * the panel has each column's weights in turn. */
#include "backends/cpu/product/format.h"

bool frl_cpu_has_few_columns(const frl_cpu *cpu, const frl_layer *layer)
{
    if (frl_layer_op(layer) != FRL_OP_CONV || !frl_cpu_is_f32(frl_layer_output(layer, 0)))
        return false;
    const size_t columns =
        frl_cpu_dim(frl_layer_output(layer, 0), 3) / (size_t)frl_layer_int(layer, FRL_ATTR_GROUPS);
    return columns <= FRL_MIN(cpu->kernels.lanes / 2, FRL_CPU_MOST_FEW_COLUMNS);
}

static bool suits(const frl_cpu_build *build, const frl_cpu_product *product)
{
    const frl_cpu_matrix *matrix = &product->matrix;
    return product->element == FRL_CPU_F32 && frl_cpu_has_few_columns(build->cpu, build->layer) &&
           matrix->segment_length >= 2 * product->columns &&
           matrix->segments * matrix->segment_length >= build->cpu->kernels.lanes;
}

static size_t column_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix)
{
    const size_t weights = matrix->segments * matrix->segment_length * FRL_CPU_MOST_FEW_COLUMNS;
    return (FRL_CPU_PANEL_FLOAT_HEADER + frl_divide_up(weights, kernels->lanes)) * sizeof(float);
}

static void pack(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                 const frl_cpu_columns *columns, frl_cpu_span span, void *panel)
{
    const size_t depth = matrix->segments * matrix->segment_length;
    const float *from = (const float *)matrix->data + span.first * matrix->column_step;
    float *to = (float *)panel + FRL_CPU_PANEL_FLOAT_HEADER * kernels->lanes;
    for (size_t column = 0; column < span.count; column++)
        for (size_t k = 0; k < depth; k++)
            *to++ = from[column * matrix->column_step + k * matrix->depth_step];
}

const frl_cpu_format frl_cpu_format_few_columns = {suits, column_bytes, pack,
                                                   frl_cpu_floats_in_place, 0.7};
