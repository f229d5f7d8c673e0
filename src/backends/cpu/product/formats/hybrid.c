/* Floats, by weights that the model stores as symmetric int8 with at most a scale for
 * each column. They stay bytes, four to a word, in one segment. */
#include "backends/cpu/product/format.h"

static bool suits(const frl_cpu_build *build, const frl_cpu_product *product)
{
    const frl_tensor *bytes = product->element == FRL_CPU_F32
                                  ? frl_tensor_quantised_source(frl_layer_input(build->layer, 1))
                                  : NULL;
    if (!bytes || frl_tensor_type(bytes) != FRL_INT8 ||
        !frl_cpu_gains_by_narrow_weights(build, product))
        return false;
    const size_t scales = frl_tensor_scale_count(bytes);
    for (size_t i = 0; i < scales; i++)
        if (frl_tensor_zero_point(bytes, i))
            return false;
    const size_t step =
        frl_cpu_extent(bytes, frl_tensor_scale_axis(bytes) + 1, frl_tensor_rank(bytes));
    return scales == 1 ||
           (scales == product->groups * product->columns && step == product->matrix.column_step);
}

static size_t column_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix)
{
    return (FRL_CPU_PANEL_HYBRID_HEADER + frl_divide_up(matrix->segment_length, 4)) *
           sizeof(uint32_t);
}

static void pack(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                 const frl_cpu_columns *columns, frl_cpu_span span, void *panel)
{
    const size_t width = frl_round_up(span.count, kernels->lanes);
    uint32_t *words = panel;
    memcpy(words + FRL_CPU_PANEL_SCALE * width, columns->scales + span.first,
           span.count * sizeof(float));
    frl_cpu_pack_quads(kernels->lanes, matrix, span, words + FRL_CPU_PANEL_HYBRID_HEADER * width);
}

static const frl_tensor *stored_weights(const frl_tensor *weights, const frl_cpu_columns *columns,
                                        size_t count)
{
    const frl_tensor *bytes = frl_tensor_quantised_source(weights);
    for (size_t i = 0; i < count; i++)
        columns->scales[i] = frl_tensor_scale(bytes, i);
    return bytes;
}

const frl_cpu_format frl_cpu_format_hybrid = {
    suits, column_bytes, pack, frl_cpu_floats_in_place, 0.6, stored_weights, FRL_CPU_FLOAT32};
