/* Floats by floats. */
#include "backends/cpu/product/format.h"

static bool suits(const frl_cpu_build *build, const frl_cpu_product *product)
{
    return product->element == FRL_CPU_F32;
}

static size_t column_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix)
{
    return (FRL_CPU_PANEL_FLOAT_HEADER + matrix->segments * matrix->segment_length) * sizeof(float);
}

void frl_cpu_pack_floats(const frl_cpu_matrix *matrix, frl_cpu_span span, size_t width,
                         float *lines)
{
    const float *from = (const float *)matrix->data + span.first * matrix->column_step;
    const size_t depth = matrix->segments * matrix->segment_length;
    const size_t column_step = matrix->column_step;
    const size_t depth_step = matrix->depth_step;
    if (column_step == 1) {
        const size_t fours = span.count - span.count % 4;
        for (size_t k = 0; k < depth; k++, lines += width, from += depth_step) {
            for (size_t column = 0; column < fours; column += 4)
                memcpy(lines + column, from + column, sizeof(four_words));
            if (fours < span.count)
                memcpy(lines + fours, from + fours, (span.count - fours) * sizeof(float));
        }
        return;
    }
    for (size_t first = 0; first < depth; first += FRL_CPU_PACKED_LINES) {
        const size_t end = FRL_MIN(first + FRL_CPU_PACKED_LINES, depth);
        const size_t squared = depth_step == 1 ? end - end % 4 : first;
        const size_t fours = span.count - span.count % 4;
        for (size_t column = 0; column < fours; column += 4) {
            for (size_t k = first; k < squared; k += 4) {
                four_words square[4];
                load_square(from + column * column_step + k, column_step * sizeof(float), square);
#pragma GCC unroll 4
                for (size_t i = 0; i < 4; i++)
                    memcpy(lines + (k + i) * width + column, &square[i], sizeof square[i]);
            }
        }
        for (size_t column = 0; column < span.count; column++)
            for (size_t k = column < fours ? squared : first; k < end; k++)
                lines[k * width + column] = from[column * column_step + k * depth_step];
    }
}

static void pack(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                 const frl_cpu_columns *columns, frl_cpu_span span, void *panel)
{
    const size_t width = frl_round_up(span.count, kernels->lanes);
    frl_cpu_pack_floats(matrix, span, width, (float *)panel + FRL_CPU_PANEL_FLOAT_HEADER * width);
}

frl_cpu_input_form frl_cpu_floats_in_place(const frl_cpu_build *build,
                                           const frl_cpu_product *product)
{
    return (frl_cpu_input_form){.pixel_bytes = product->channels * sizeof(float)};
}

const frl_cpu_format frl_cpu_format_float32 = {suits, column_bytes, pack, frl_cpu_floats_in_place,
                                               0.6};
