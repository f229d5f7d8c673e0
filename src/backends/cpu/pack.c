/* Lays out weights as the panels that kernels.h describes. */
#include "weights.h"

enum {
    /* Lines that are filled together, so that they stay in the cache from column to column. */
    LINES_AT_ONCE = 32,
    MOST_WIDTH = FRL_CPU_MOST_PANEL_VECTORS * FRL_CPU_MOST_LANES,
};

static size_t words_in_segment(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix)
{
    const size_t depth = matrix->element == FRL_CPU_F32 ? 1 : kernels->dot_depth;
    return frl_divide_up(matrix->segment_length, depth);
}

static size_t header_lines(const frl_cpu_matrix *matrix)
{
    return matrix->element == FRL_CPU_F32 ? FRL_CPU_PANEL_FLOAT_HEADER
                                          : FRL_CPU_PANEL_INTEGER_HEADER;
}

size_t frl_cpu_panel_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                           size_t columns)
{
    const size_t lines = matrix->segments * words_in_segment(kernels, matrix);
    return (header_lines(matrix) * 4 + lines * (matrix->is_halved ? 2 : 4)) *
           frl_round_up(columns, kernels->lanes);
}

static void pack_floats(const frl_cpu_matrix *matrix, frl_cpu_span span, size_t width, float *lines)
{
    const float *from = (const float *)matrix->data + span.first * matrix->column_step;
    const size_t depth = matrix->segments * matrix->segment_length;
    const size_t column_step = matrix->column_step;
    const size_t depth_step = matrix->depth_step;
    if (column_step == 1) {
        for (size_t k = 0; k < depth; k++)
            memcpy(lines + k * width, from + k * depth_step, span.count * sizeof(float));
        return;
    }
    for (size_t first = 0; first < depth; first += LINES_AT_ONCE) {
        const size_t end = FRL_MIN(first + LINES_AT_ONCE, depth);
        for (size_t column = 0; column < span.count; column++)
            for (size_t k = first; k < end; k++)
                lines[k * width + column] = from[column * column_step + k * depth_step];
    }
}

static void pack_halves(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                        frl_cpu_span span, size_t width, uint16_t *lines)
{
    const size_t depth = matrix->segments * matrix->segment_length;
    float floats[LINES_AT_ONCE * MOST_WIDTH] = {0};
    frl_cpu_matrix part = *matrix;
    part.segments = 1;
    for (size_t first = 0; first < depth; first += LINES_AT_ONCE) {
        part.data = (const float *)matrix->data + first * matrix->depth_step;
        part.segment_length = FRL_MIN(depth - first, LINES_AT_ONCE);
        pack_floats(&part, span, width, floats);
        kernels->stage_f16(&(frl_cpu_rows){1, part.segment_length * width * sizeof(float), floats,
                                           .y = lines + first * width});
    }
}

/* Some weights of one column. `flip` makes them unsigned, and `zero` is their zero point then. */
typedef struct weight_run {
    const uint8_t *from;
    size_t step, count;
    uint8_t flip;
    int32_t zero;
} weight_run;

/* These two return the sum of the unsigned weights. */
static uint32_t pack_quads(weight_run run, uint32_t *word, size_t width)
{
    uint32_t sum = 0;
    size_t k = 0;
    for (; run.step == 1 && k + 4 <= run.count; k += 4, word += width) {
        uint32_t quad = 0;
        memcpy(&quad, run.from + k, sizeof quad);
        quad ^= run.flip * 0x01010101U;
        *word = quad ^ 0x80808080U;
        const uint32_t pairs = (quad & 0x00ff00ffU) + (quad >> 8 & 0x00ff00ffU);
        sum += (pairs & 0xffff) + (pairs >> 16);
    }
    for (; k < run.count; k += 4, word += width) {
        *word = 0;
        for (size_t i = 0; i < 4 && k + i < run.count; i++) {
            const uint32_t weight = run.from[(k + i) * run.step] ^ run.flip;
            *word |= (weight ^ 0x80) << 8 * i;
            sum += weight;
        }
    }
    return sum;
}

/* The second of a pair goes `apart` after the first. */
static uint32_t pack_pairs(weight_run run, char *first, size_t apart, size_t line_bytes)
{
    uint32_t sum = 0;
    for (size_t k = 0; k < run.count; k += 2, first += line_bytes) {
        const bool is_whole = k + 1 < run.count;
        const int32_t even = run.from[k * run.step] ^ run.flip;
        const int32_t odd = is_whole ? run.from[(k + 1) * run.step] ^ run.flip : 0;
        const int16_t pair[] = {(int16_t)(even - run.zero),
                                (int16_t)(is_whole ? odd - run.zero : 0)};
        memcpy(first, &pair[0], sizeof pair[0]);
        memcpy(first + apart, &pair[1], sizeof pair[1]);
        sum += (uint32_t)(even + odd);
    }
    return sum;
}

static uint32_t pack_run(const frl_cpu_kernels *kernels, weight_run run, uint32_t *line,
                         size_t column, size_t width)
{
    if (kernels->dot_depth == 4)
        return pack_quads(run, line + column, width);
    const bool is_planar = kernels->dot_order == FRL_CPU_IN_PLANES;
    const size_t lane = is_planar ? column % kernels->lanes : 0;
    const size_t apart = (is_planar ? kernels->lanes : 1) * sizeof(int16_t);
    return pack_pairs(run, (char *)(line + column) - lane * sizeof(int16_t), apart,
                      width * sizeof *line);
}

static void pair_lines(uint32_t *lines, size_t count, size_t width)
{
    for (; count >= 2; count -= 2, lines += 2 * width) {
        uint32_t both[2 * MOST_WIDTH];
        for (size_t column = 0; column < width; column++) {
            both[2 * column] = lines[column];
            both[2 * column + 1] = lines[width + column];
        }
        memcpy(lines, both, 2 * width * sizeof *lines);
    }
}

/* Kernels multiply inputs with their zero point left in, so the bias takes that share out. All of
 * this may wrap, as the kernels' sums do on their way to a result that fits. */
static void pack_integers(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                          const frl_cpu_columns *columns, frl_cpu_span span, uint32_t *panel)
{
    const size_t width = frl_round_up(span.count, kernels->lanes);
    const size_t depth = kernels->dot_depth;
    const uint8_t flip = matrix->element == FRL_CPU_I8 ? 128 : 0;
    const uint8_t *data = (const uint8_t *)matrix->data + span.first * matrix->column_step;
    const uint32_t input_zero = (uint32_t)matrix->input_zero - kernels->dot_flip;
    uint32_t *bias = panel + FRL_CPU_PANEL_BIAS * width;
    uint32_t *lines = panel + FRL_CPU_PANEL_INTEGER_HEADER * width;
    memcpy(panel + FRL_CPU_PANEL_SCALE * width, columns->scales + span.first,
           span.count * sizeof(float));
    for (size_t c = 0; c < span.count; c++)
        panel[FRL_CPU_PANEL_CORRECTION * width + c] =
            (uint32_t)(128 - flip - columns->zeros[span.first + c]);
    for (size_t segment = 0; segment < matrix->segments; segment++) {
        for (size_t k = 0; k < matrix->segment_length; k += LINES_AT_ONCE * depth) {
            const size_t count = FRL_MIN(LINES_AT_ONCE * depth, matrix->segment_length - k);
            const uint8_t *from =
                data + (segment * matrix->segment_length + k) * matrix->depth_step;
            for (size_t c = 0; c < span.count; c++) {
                const weight_run run = {from + c * matrix->column_step, matrix->depth_step, count,
                                        flip, columns->zeros[span.first + c] + flip};
                const uint32_t sum = pack_run(kernels, run, lines, c, width);
                bias[c] -= input_zero * (sum - (uint32_t)count * (uint32_t)run.zero);
            }
            if (kernels->dot_order == FRL_CPU_IN_PAIRS)
                pair_lines(lines, frl_divide_up(count, depth), width);
            lines += frl_divide_up(count, depth) * width;
        }
    }
}

void frl_cpu_pack_panel(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                        const frl_cpu_columns *columns, frl_cpu_span span, void *panel)
{
    const size_t width = frl_round_up(span.count, kernels->lanes);
    if (span.count < width)
        memset(panel, 0, frl_cpu_panel_bytes(kernels, matrix, span.count));
    memcpy(panel, columns->bias + span.first, span.count * sizeof(int32_t));
    float *lines = (float *)panel + FRL_CPU_PANEL_FLOAT_HEADER * width;
    if (matrix->is_halved)
        pack_halves(kernels, matrix, span, width, (uint16_t *)lines);
    else if (matrix->element == FRL_CPU_F32)
        pack_floats(matrix, span, width, lines);
    else
        pack_integers(kernels, matrix, columns, span, panel);
}
