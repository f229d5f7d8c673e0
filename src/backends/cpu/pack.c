/* Lays out weights as the panels that kernels.h describes. */
#include "weights.h"

enum {
    /* Lines that are filled together, so that they stay in the cache from column to column. */
    LINES_AT_ONCE = 32,
    MOST_WIDTH = FRL_CPU_MOST_PANEL_VECTORS * FRL_CPU_MOST_LANES,
};

typedef uint32_t four_words __attribute__((vector_size(16)));
typedef uint16_t eight_halves __attribute__((vector_size(16)));

/* Sixteen bytes of each of four columns, as four lines. */
static inline void load_square(const void *from, size_t stride, four_words *lines)
{
    four_words in[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        memcpy(&in[i], (const char *)from + i * stride, sizeof in[i]);
    const four_words a = {in[0][0], in[1][0], in[0][1], in[1][1]};
    const four_words b = {in[2][0], in[3][0], in[2][1], in[3][1]};
    const four_words c = {in[0][2], in[1][2], in[0][3], in[1][3]};
    const four_words d = {in[2][2], in[3][2], in[2][3], in[3][3]};
    lines[0] = (four_words){a[0], a[1], b[0], b[1]};
    lines[1] = (four_words){a[2], a[3], b[2], b[3]};
    lines[2] = (four_words){c[0], c[1], d[0], d[1]};
    lines[3] = (four_words){c[2], c[3], d[2], d[3]};
}

static size_t words_in_segment(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix)
{
    const size_t depth = matrix->element == FRL_CPU_F32 ? 1 : kernels->dot_depth;
    return frl_divide_up(matrix->segment_length, matrix->is_hybrid ? 4 : depth);
}

static size_t header_lines(const frl_cpu_matrix *matrix)
{
    if (matrix->is_hybrid)
        return FRL_CPU_PANEL_HYBRID_HEADER;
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

static inline void store_pairs(bool is_planar, eight_halves pairs, uint32_t *line)
{
    if (is_planar)
        pairs = (eight_halves){pairs[0], pairs[2], pairs[4], pairs[6],
                               pairs[1], pairs[3], pairs[5], pairs[7]};
    memcpy(line, &pairs, sizeof pairs);
}

/* What pack_run does, for four columns `stride` apart and a multiple of sixteen weights that are
 * neighbours. Planes are four lanes wide. */
static four_words pack_squares(const frl_cpu_kernels *kernels, weight_run run, size_t stride,
                               four_words zeros, uint32_t *line, size_t width)
{
    const bool keeps_bytes = kernels->dot_depth == 4;
    const bool is_planar = kernels->dot_order == FRL_CPU_IN_PLANES;
    const eight_halves both_zeros = (eight_halves)(zeros | zeros << 16);
    four_words sums = {0};
    for (size_t k = 0; k < run.count; k += 16) {
        four_words square[4];
        load_square(run.from + k, stride, square);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++, line += width) {
            const four_words quads = square[i] ^ run.flip * 0x01010101U;
            const four_words even = quads & 0x00ff00ffU;
            const four_words odd = quads >> 8 & 0x00ff00ffU;
            sums += even + odd;
            if (keeps_bytes) {
                const four_words centred = quads ^ 0x80808080U;
                memcpy(line, &centred, sizeof centred);
                continue;
            }
            store_pairs(is_planar, (eight_halves)((even & 0xffff) | odd << 16) - both_zeros, line);
            line += width;
            store_pairs(is_planar, (eight_halves)(even >> 16 | (odd & 0xffff0000U)) - both_zeros,
                        line);
        }
    }
    return (sums & 0xffff) + (sums >> 16);
}

/* Packs the same run of each column, and adds its unsigned weights to the column's sum. */
static void pack_runs(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix, weight_run run,
                      const int32_t *zeros, size_t count, uint32_t *lines, uint32_t *sums)
{
    const size_t width = frl_round_up(count, kernels->lanes);
    const size_t fours = run.step == 1 ? count - count % 4 : 0;
    weight_run squared = run;
    squared.count -= run.count % 16;
    for (size_t c = 0; c < fours; c += 4, squared.from += 4 * matrix->column_step) {
        four_words four;
        memcpy(&four, zeros + c, sizeof four);
        four =
            pack_squares(kernels, squared, matrix->column_step, four + run.flip, lines + c, width);
        for (size_t i = 0; i < 4; i++)
            sums[c + i] += four[i];
    }
    for (size_t c = squared.count == run.count ? fours : 0; c < count; c++) {
        const size_t done = c < fours ? squared.count : 0;
        const weight_run rest = {run.from + c * matrix->column_step + done, run.step,
                                 run.count - done, run.flip, zeros[c] + run.flip};
        sums[c] += pack_run(kernels, rest, lines + done / kernels->dot_depth * width, c, width);
    }
}

static void pack_hybrid(size_t lanes, const frl_cpu_matrix *matrix, const frl_cpu_columns *columns,
                        frl_cpu_span span, uint32_t *panel)
{
    static const int32_t zeros[MOST_WIDTH] = {0};
    const size_t width = frl_round_up(span.count, lanes);
    const weight_run run = {(const uint8_t *)matrix->data + span.first * matrix->column_step,
                            matrix->depth_step, matrix->segment_length, 128};
    uint32_t unused_sums[MOST_WIDTH] = {0};
    memcpy(panel + FRL_CPU_PANEL_SCALE * width, columns->scales + span.first,
           span.count * sizeof(float));
    pack_runs(&(frl_cpu_kernels){.lanes = lanes, .dot_depth = 4}, matrix, run, zeros, span.count,
              panel + FRL_CPU_PANEL_HYBRID_HEADER * width, unused_sums);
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
    const int32_t *zeros = columns->zeros + span.first;
    uint32_t sums[MOST_WIDTH] = {0};
    uint32_t *lines = panel + FRL_CPU_PANEL_INTEGER_HEADER * width;
    memcpy(panel + FRL_CPU_PANEL_SCALE * width, columns->scales + span.first,
           span.count * sizeof(float));
    for (size_t segment = 0; segment < matrix->segments; segment++) {
        for (size_t k = 0; k < matrix->segment_length; k += LINES_AT_ONCE * depth) {
            const size_t count = FRL_MIN(LINES_AT_ONCE * depth, matrix->segment_length - k);
            const uint8_t *from =
                data + (segment * matrix->segment_length + k) * matrix->depth_step;
            pack_runs(kernels, matrix, (weight_run){from, matrix->depth_step, count, flip}, zeros,
                      span.count, lines, sums);
            if (kernels->dot_order == FRL_CPU_IN_PAIRS)
                pair_lines(lines, frl_divide_up(count, depth), width);
            lines += frl_divide_up(count, depth) * width;
        }
    }
    const uint32_t total = (uint32_t)(matrix->segments * matrix->segment_length);
    for (size_t c = 0; c < span.count; c++) {
        const uint32_t zero = (uint32_t)zeros[c] + flip;
        panel[FRL_CPU_PANEL_BIAS * width + c] -= input_zero * (sums[c] - total * zero);
        panel[FRL_CPU_PANEL_CORRECTION * width + c] = 128 - zero;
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
    if (matrix->is_hybrid)
        pack_hybrid(kernels->lanes, matrix, columns, span, panel);
    else if (matrix->is_halved)
        pack_halves(kernels, matrix, span, width, (uint16_t *)lines);
    else if (matrix->element == FRL_CPU_F32)
        pack_floats(matrix, span, width, lines);
    else
        pack_integers(kernels, matrix, columns, span, panel);
}
