/* Floats, by weights that the model stores as float16 or bfloat16. The lines after the header keep
 * them so, and the arithmetic is float32. */
#include "backends/cpu/product/format.h"

static bool is_stored_as(const frl_cpu_build *build, const frl_cpu_product *product, frl_type type)
{
    const frl_tensor *halves = frl_tensor_narrow_source(frl_layer_input(build->layer, 1));
    return halves && frl_tensor_type(halves) == type &&
           frl_cpu_gains_by_narrow_weights(build, product);
}

static bool suits_float16(const frl_cpu_build *build, const frl_cpu_product *product)
{
    return is_stored_as(build, product, FRL_FLOAT16);
}

static bool suits_bfloat16(const frl_cpu_build *build, const frl_cpu_product *product)
{
    return is_stored_as(build, product, FRL_BFLOAT16);
}

static size_t column_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix)
{
    return (FRL_CPU_PANEL_FLOAT_HEADER + frl_divide_up(matrix->segment_length, 2)) * sizeof(float);
}

static void pack(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                 const frl_cpu_columns *columns, frl_cpu_span span, void *panel)
{
    const size_t width = frl_round_up(span.count, kernels->lanes);
    const size_t depth = matrix->segment_length;
    const size_t column_step = matrix->column_step;
    const size_t depth_step = matrix->depth_step;
    const uint16_t *from = (const uint16_t *)matrix->data + span.first * column_step;
    uint16_t *lines = (uint16_t *)((float *)panel + FRL_CPU_PANEL_FLOAT_HEADER * width);
    if (column_step == 1) {
        for (size_t k = 0; k < depth; k++)
            memcpy(lines + k * width, from + k * depth_step, span.count * sizeof *from);
        return;
    }
    for (size_t first = 0; first < depth; first += FRL_CPU_PACKED_LINES) {
        const size_t end = FRL_MIN(first + FRL_CPU_PACKED_LINES, depth);
        for (size_t column = 0; column < span.count; column++)
            for (size_t k = first; k < end; k++)
                lines[k * width + column] = from[column * column_step + k * depth_step];
    }
}

static const frl_tensor *stored_weights(const frl_tensor *weights, const frl_cpu_columns *columns,
                                        size_t count)
{
    return frl_tensor_narrow_source(weights);
}

const frl_cpu_format frl_cpu_format_float16_weights = {
    suits_float16, column_bytes,   pack,           frl_cpu_floats_in_place,
    1.2,           stored_weights, FRL_CPU_FLOAT32};
const frl_cpu_format frl_cpu_format_bfloat16_weights = {
    suits_bfloat16, column_bytes,   pack, frl_cpu_floats_in_place, 1.2,
    stored_weights, FRL_CPU_FLOAT32};
