/* Floats multiplied in float16, under `precision=fp16`. The lines after the header have one float16
 * for each column. Only short runs of products are summed in float16; their total is float32. */
#include "backends/cpu/product/format.h"

enum {
    /* With less of either, converting costs what float16 arithmetic saves. */
    LEAST_DEPTH = 24,
    LEAST_COLUMNS = 16,
};

static bool suits(const frl_cpu_build *build, const frl_cpu_product *product)
{
    return build->cpu->allows_fp16 && product->element == FRL_CPU_F32 && !product->batches &&
           !product->channel_stride && product->matrix.segment_length >= LEAST_DEPTH &&
           product->columns >= LEAST_COLUMNS;
}

static size_t column_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix)
{
    return FRL_CPU_PANEL_FLOAT_HEADER * sizeof(float) +
           matrix->segments * matrix->segment_length * sizeof(uint16_t);
}

static void pack(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                 const frl_cpu_columns *columns, frl_cpu_span span, void *panel)
{
    const size_t width = frl_round_up(span.count, kernels->lanes);
    const size_t depth = matrix->segments * matrix->segment_length;
    uint16_t *lines = (uint16_t *)((float *)panel + FRL_CPU_PANEL_FLOAT_HEADER * width);
    float floats[FRL_CPU_PACKED_LINES * FRL_CPU_WIDEST_PANEL] = {0};
    frl_cpu_matrix part = *matrix;
    part.segments = 1;
    for (size_t first = 0; first < depth; first += FRL_CPU_PACKED_LINES) {
        part.data = (const float *)matrix->data + first * matrix->depth_step;
        part.segment_length = FRL_MIN(depth - first, FRL_CPU_PACKED_LINES);
        frl_cpu_pack_floats(&part, span, width, floats);
        const frl_cpu_rows row = {1, part.segment_length * width * sizeof(float), floats,
                                  .y = lines + first * width};
        kernels->gemms[FRL_CPU_FLOAT16].pack_input(&row, 0);
    }
}

static frl_cpu_input_form input_form(const frl_cpu_build *build, const frl_cpu_product *product)
{
    return (frl_cpu_input_form){product->channels * sizeof(uint16_t), .is_packed = true};
}

const frl_cpu_format frl_cpu_format_float16 = {suits, column_bytes, pack, input_form, 0.6};
