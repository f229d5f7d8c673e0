/* 8-bit integers by 8-bit integers, of either signedness, with exact sums. Products of int16 use
 * these panels too, with an input's low and high bytes as two rows (layers/int16.c). */
#include "backends/cpu/product/format.h"

typedef uint16_t eight_shorts __attribute__((vector_size(16)));

static bool suits(const frl_cpu_build *build, const frl_cpu_product *product)
{
    return product->element != FRL_CPU_F32;
}

static size_t column_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix)
{
    const size_t lines =
        matrix->segments * frl_divide_up(matrix->segment_length, kernels->dot_depth);
    return (FRL_CPU_PANEL_INTEGER_HEADER + lines) * sizeof(uint32_t);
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

static inline void store_pairs(bool is_planar, eight_shorts pairs, uint32_t *line)
{
    if (is_planar)
        pairs = (eight_shorts){pairs[0], pairs[2], pairs[4], pairs[6],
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
    const eight_shorts both_zeros = (eight_shorts)(zeros | zeros << 16);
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
            store_pairs(is_planar, (eight_shorts)((even & 0xffff) | odd << 16) - both_zeros, line);
            line += width;
            store_pairs(is_planar, (eight_shorts)(even >> 16 | (odd & 0xffff0000U)) - both_zeros,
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

void frl_cpu_pack_quads(size_t lanes, const frl_cpu_matrix *matrix, frl_cpu_span span,
                        uint32_t *lines)
{
    static const int32_t zeros[FRL_CPU_WIDEST_PANEL] = {0};
    const weight_run run = {(const uint8_t *)matrix->data + span.first * matrix->column_step,
                            matrix->depth_step, matrix->segment_length, 128};
    uint32_t unused_sums[FRL_CPU_WIDEST_PANEL] = {0};
    pack_runs(&(frl_cpu_kernels){.lanes = lanes, .dot_depth = 4}, matrix, run, zeros, span.count,
              lines, unused_sums);
}

static void pair_lines(uint32_t *lines, size_t count, size_t width)
{
    for (; count >= 2; count -= 2, lines += 2 * width) {
        uint32_t both[2 * FRL_CPU_WIDEST_PANEL];
        for (size_t column = 0; column < width; column++) {
            both[2 * column] = lines[column];
            both[2 * column + 1] = lines[width + column];
        }
        memcpy(lines, both, 2 * width * sizeof *lines);
    }
}

/* Kernels multiply inputs with their zero point left in, so the bias takes that share out. All of
 * this may wrap, as the kernels' sums do on their way to a result that fits. */
static void pack(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                 const frl_cpu_columns *columns, frl_cpu_span span, void *memory)
{
    uint32_t *panel = memory;
    const size_t width = frl_round_up(span.count, kernels->lanes);
    const size_t depth = kernels->dot_depth;
    const uint8_t flip = matrix->element == FRL_CPU_I8 ? 128 : 0;
    const uint8_t *data = (const uint8_t *)matrix->data + span.first * matrix->column_step;
    const uint32_t input_zero = (uint32_t)matrix->input_zero - kernels->dot_flip;
    const int32_t *zeros = columns->zeros + span.first;
    uint32_t sums[FRL_CPU_WIDEST_PANEL] = {0};
    uint32_t *lines = panel + FRL_CPU_PANEL_INTEGER_HEADER * width;
    memcpy(panel + FRL_CPU_PANEL_SCALE * width, columns->scales + span.first,
           span.count * sizeof(float));
    for (size_t segment = 0; segment < matrix->segments; segment++) {
        for (size_t k = 0; k < matrix->segment_length; k += FRL_CPU_PACKED_LINES * depth) {
            const size_t count = FRL_MIN(FRL_CPU_PACKED_LINES * depth, matrix->segment_length - k);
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

static bool needs_correction(const frl_cpu_kernels *kernels, const frl_tensor *weights)
{
    const int32_t middle = frl_tensor_type(weights) == FRL_UINT8 ? 128 : 0;
    const size_t count = kernels->dot_depth == 4 ? FRL_MAX(frl_tensor_scale_count(weights), 1) : 0;
    for (size_t i = 0; i < count; i++)
        if (frl_tensor_zero_point(weights, i) != middle)
            return true;
    return false;
}

static frl_cpu_input_form input_form(const frl_cpu_build *build, const frl_cpu_product *product)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const uint64_t ones = kernels->dot_depth == 4 ? 0x0101010101010101 : 0x0001000100010001;
    return (frl_cpu_input_form){
        .pixel_bytes = product->channels * 4 / kernels->dot_depth,
        .is_packed = product->source.flip != kernels->dot_flip || kernels->dot_depth != 4 ||
                     product->channels % 4 ||
                     (product->across.kernel > 1 && product->pixel_stride != product->channels),
        .needs_row_sums = needs_correction(kernels, frl_layer_input(build->layer, 1)),
        .padding = ones * ((uint64_t)product->source.zero ^ kernels->dot_flip),
    };
}

const frl_cpu_format frl_cpu_format_int8 = {suits, column_bytes, pack, input_form, 0.75};
