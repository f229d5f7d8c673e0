/* 8-bit integers by 8-bit integers, of either signedness, with exact sums. Products of int16 use
 * these panels too, with an input's low and high bytes as two rows (layers/int16.c).
 *
 * A level that multiplies int16 has a second format, int8_bytes, of half the size. Two lines of
 * int16 are one there, as its low and high bytes, with their zero points left in. The header has
 * those in place of a correction, laid out as a line of int16 is.
 *
 * AVX2 has a third, int8_quads, whose panels are those of a level that multiplies bytes. Its input
 * has the room of int16, and is that when there are too many spills (kernels/quads.h). */
#include "backends/cpu/product/format.h"

typedef uint16_t eight_shorts __attribute__((vector_size(16)));

enum {
    LONGEST_RUN = FRL_CPU_PACKED_LINES * 4,
    /* Quads save too little with fewer inputs or outputs, and spill too often if zero is a larger
     * byte. */
    LEAST_QUAD_CHANNELS = 96,
    LEAST_QUAD_COLUMNS = 64,
    MOST_QUAD_ZERO = 32,
};

static bool suits(const frl_cpu_build *build, const frl_cpu_product *product)
{
    return product->element != FRL_CPU_F32;
}

static bool suits_bytes(const frl_cpu_build *build, const frl_cpu_product *product)
{
    return suits(build, product) && frl_cpu_gains_by_narrow_weights(build, product);
}

static bool suits_quads(const frl_cpu_build *build, const frl_cpu_product *product)
{
    return suits(build, product) && !product->scope && !product->batches && !product->spreads &&
           product->down.kernel * product->across.kernel == 1 &&
           !frl_cpu_is_padded(product->down) && !frl_cpu_is_padded(product->across) &&
           product->channels >= LEAST_QUAD_CHANNELS && product->channels % 4 == 0 &&
           product->columns >= LEAST_QUAD_COLUMNS && product->source.zero <= MOST_QUAD_ZERO;
}

static size_t column_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix)
{
    const size_t depth = matrix->format == FRL_CPU_INT8 ? kernels->dot_depth : 4;
    const size_t lines = matrix->segments * frl_divide_up(matrix->segment_length, depth);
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

/* Sixteen rows of sixteen bytes become sixteen columns. */
static void transpose_bytes(const uint8_t *from, size_t from_stride, uint8_t *to, size_t to_stride)
{
    four_words quads[4][4]; /* lane i of [j][g] has rows 4g to 4g + 3 of column 4i + j */
#pragma GCC unroll 4
    for (size_t g = 0; g < 4; g++) {
        four_words rows[4];
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            memcpy(&rows[i], from + (4 * g + i) * from_stride, sizeof rows[i]);
        const four_words even[] = {(rows[0] & 0x00ff00ffU) | (rows[1] & 0x00ff00ffU) << 8,
                                   (rows[2] & 0x00ff00ffU) | (rows[3] & 0x00ff00ffU) << 8};
        const four_words odd[] = {(rows[0] >> 8 & 0x00ff00ffU) | (rows[1] & 0xff00ff00U),
                                  (rows[2] >> 8 & 0x00ff00ffU) | (rows[3] & 0xff00ff00U)};
        quads[0][g] = (even[0] & 0xffff) | even[1] << 16;
        quads[1][g] = (odd[0] & 0xffff) | odd[1] << 16;
        quads[2][g] = even[0] >> 16 | (even[1] & 0xffff0000U);
        quads[3][g] = odd[0] >> 16 | (odd[1] & 0xffff0000U);
    }
#pragma GCC unroll 4
    for (size_t j = 0; j < 4; j++) {
        four_words columns[4];
        load_square(quads[j], sizeof(four_words), columns);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            memcpy(to + (4 * i + j) * to_stride, &columns[i], sizeof columns[i]);
    }
}

/* Packs the same run of each column, and adds its unsigned weights to the column's sum. */
static void pack_runs(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix, weight_run run,
                      const int32_t *zeros, size_t count, uint32_t *lines, uint32_t *sums)
{
    const size_t width = frl_round_up(count, kernels->lanes);
    uint8_t transposed[FRL_CPU_WIDEST_PANEL * LONGEST_RUN];
    size_t stride = matrix->column_step;
    if (stride == 1 && count % 16 == 0 && run.count % 16 == 0) {
        stride = LONGEST_RUN;
        for (size_t k = 0; k < run.count; k += 16)
            for (size_t c = 0; c < count; c += 16)
                transpose_bytes(run.from + k * run.step + c, run.step, transposed + c * stride + k,
                                stride);
        run.from = transposed;
        run.step = 1;
    }
    const size_t fours = run.step == 1 ? count - count % 4 : 0;
    weight_run squared = run;
    squared.count -= run.count % 16;
    for (size_t c = 0; c < fours; c += 4, squared.from += 4 * stride) {
        four_words four;
        memcpy(&four, zeros + c, sizeof four);
        four = pack_squares(kernels, squared, stride, four + run.flip, lines + c, width);
        for (size_t i = 0; i < 4; i++)
            sums[c + i] += four[i];
    }
    for (size_t c = squared.count == run.count ? fours : 0; c < count; c++) {
        const size_t done = c < fours ? squared.count : 0;
        const weight_run rest = {run.from + c * stride + done, run.step, run.count - done, run.flip,
                                 zeros[c] + run.flip};
        sums[c] += pack_run(kernels, rest, lines + done / kernels->dot_depth * width, c, width);
    }
}

void frl_cpu_pack_quads(size_t lanes, const frl_cpu_matrix *matrix, frl_cpu_span span,
                        uint32_t *lines)
{
    static const int32_t zeros[FRL_CPU_WIDEST_PANEL] = {0};
    const uint8_t *data = (const uint8_t *)matrix->data + span.first * matrix->column_step;
    const frl_cpu_kernels quads = {.lanes = lanes, .dot_depth = 4};
    uint32_t unused_sums[FRL_CPU_WIDEST_PANEL] = {0};
    for (size_t k = 0; k < matrix->segment_length; k += LONGEST_RUN) {
        const weight_run run = {data + k * matrix->depth_step, matrix->depth_step,
                                FRL_MIN(LONGEST_RUN, matrix->segment_length - k), 128};
        pack_runs(&quads, matrix, run, zeros, span.count,
                  lines + k / 4 * frl_round_up(span.count, lanes), unused_sums);
    }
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

/* Takes `count` lines of int16, and a line of zeros after an odd one out, to half as many. */
static void narrow_lines(const uint32_t *wide, size_t count, size_t width, const uint32_t *zeros,
                         uint32_t *lines)
{
    for (size_t line = 0; line < count; line += 2, wide += 2 * width, lines += width) {
        for (size_t at = 0; at < width; at += 4) {
            eight_shorts zero;
            eight_shorts low;
            eight_shorts high = {0};
            memcpy(&zero, zeros + at, sizeof zero);
            memcpy(&low, wide + at, sizeof low);
            if (line + 1 < count)
                memcpy(&high, wide + width + at, sizeof high);
            const eight_shorts both = (low + zero) | (high + zero) << 8;
            memcpy(lines + at, &both, sizeof both);
        }
    }
}

/* Returns the next line. */
static uint32_t *pack_lines(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                            weight_run run, const int32_t *zeros, size_t columns,
                            const uint32_t *panel, uint32_t *lines, uint32_t *sums)
{
    const size_t width = frl_round_up(columns, kernels->lanes);
    const size_t count = frl_divide_up(run.count, kernels->dot_depth);
    if (matrix->format == FRL_CPU_INT8_BYTES) {
        uint32_t wide[FRL_CPU_PACKED_LINES * FRL_CPU_WIDEST_PANEL];
        if (columns < width)
            memset(wide, 0, sizeof wide);
        pack_runs(kernels, matrix, run, zeros, columns, wide, sums);
        narrow_lines(wide, count, width, panel + FRL_CPU_PANEL_CORRECTION * width, lines);
        return lines + frl_divide_up(count, 2) * width;
    }
    pack_runs(kernels, matrix, run, zeros, columns, lines, sums);
    if (kernels->dot_order == FRL_CPU_IN_PAIRS)
        pair_lines(lines, count, width);
    return lines + count * width;
}

static void pack_zero_points(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                             const int32_t *zeros, size_t columns, uint32_t *line)
{
    for (size_t c = 0; c < columns; c++) {
        const uint8_t zero = (uint8_t)(zeros[c] + (matrix->element == FRL_CPU_I8 ? 128 : 0));
        if (matrix->format == FRL_CPU_INT8_BYTES)
            pack_run(kernels, (weight_run){&zero, 0, 2}, line, c, 0);
        else
            line[c] = 128U - zero;
    }
}

/* Kernels multiply inputs with their zero point left in, so the bias takes that share out. All of
 * this may wrap, as the kernels' sums do on their way to a result that fits. */
static void pack(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                 const frl_cpu_columns *columns, frl_cpu_span span, void *memory)
{
    uint32_t *panel = memory;
    const size_t width = frl_round_up(span.count, kernels->lanes);
    const size_t longest = FRL_CPU_PACKED_LINES * kernels->dot_depth;
    const uint8_t flip = matrix->element == FRL_CPU_I8 ? 128 : 0;
    const uint8_t *data = (const uint8_t *)matrix->data + span.first * matrix->column_step;
    const uint32_t input_zero = (uint32_t)matrix->input_zero - kernels->dot_flip;
    const int32_t *zeros = columns->zeros + span.first;
    uint32_t sums[FRL_CPU_WIDEST_PANEL] = {0};
    uint32_t *lines = panel + FRL_CPU_PANEL_INTEGER_HEADER * width;
    memcpy(panel + FRL_CPU_PANEL_SCALE * width, columns->scales + span.first,
           span.count * sizeof(float));
    pack_zero_points(kernels, matrix, zeros, span.count, panel + FRL_CPU_PANEL_CORRECTION * width);
    for (size_t segment = 0; segment < matrix->segments; segment++) {
        for (size_t k = 0; k < matrix->segment_length; k += longest) {
            const weight_run run = {
                data + (segment * matrix->segment_length + k) * matrix->depth_step,
                matrix->depth_step, FRL_MIN(longest, matrix->segment_length - k), flip};
            lines = pack_lines(kernels, matrix, run, zeros, span.count, panel, lines, sums);
        }
    }
    const uint32_t depth = (uint32_t)(matrix->segments * matrix->segment_length);
    for (size_t c = 0; c < span.count; c++) {
        const uint32_t total = sums[c] - depth * ((uint32_t)zeros[c] + flip);
        panel[FRL_CPU_PANEL_BIAS * width + c] -= input_zero * total;
        if (columns->totals)
            columns->totals[span.first + c] = (int32_t)total;
    }
}

static void pack_as_quads(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                          const frl_cpu_columns *columns, frl_cpu_span span, void *memory)
{
    pack(&(frl_cpu_kernels){.lanes = kernels->lanes, .dot_depth = 4}, matrix, columns, span,
         memory);
}

bool frl_cpu_needs_row_sums(const frl_cpu_kernels *kernels, const frl_tensor *weights)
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
        .needs_row_sums =
            frl_cpu_needs_row_sums(kernels, frl_cpu_multiplied_weights(build, product)),
        .padding = ones * ((uint64_t)product->source.zero ^ kernels->dot_flip),
        .ones = ones,
    };
}

static frl_cpu_input_form quads_input_form(const frl_cpu_build *build,
                                           const frl_cpu_product *product)
{
    frl_cpu_input_form form = input_form(build, product);
    form.needs_row_sums = frl_cpu_needs_row_sums(&(frl_cpu_kernels){.dot_depth = 4},
                                                 frl_layer_input(build->layer, 1));
    return form;
}

const frl_cpu_format frl_cpu_format_int8_quads = {
    suits_quads, column_bytes, pack_as_quads, quads_input_form, 1.2, .wide = FRL_CPU_INT8};
const frl_cpu_format frl_cpu_format_int8 = {suits, column_bytes, pack, input_form, 0.75};
const frl_cpu_format frl_cpu_format_int8_bytes = {suits_bytes, column_bytes, pack,
                                                  input_form,  1.5,          .wide = FRL_CPU_INT8};
