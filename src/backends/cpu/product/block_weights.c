#include "block_weights.h"

#include <math.h>

#include "backends/cpu/product/format.h"
#include "numerics/blocks.h"
#include "numerics/half.h"

enum {
    /* Shorter blocks, once filled out to a chunk, would be about as large as floats. */
    SHORTEST_BLOCK = 8,
    /* Which are still in the cache when they are summed. */
    PANELS_PACKED_AT_ONCE = 4,
};

static const size_t stored_bytes[] = {
    [FRL_CPU_AS_U8] = 1, [FRL_CPU_AS_F16] = 2, [FRL_CPU_AS_BF16] = 2, [FRL_CPU_AS_F32] = 4};

static size_t blocks_in_row(const frl_cpu_block_matrix *matrix)
{
    return frl_divide_up(matrix->depth, matrix->block);
}

/* ---- The layout ---- */

static frl_cpu_storage narrowest_storage(const frl_cpu_block_matrix *matrix)
{
    if (matrix->scale_type != FRL_FLOAT32)
        return matrix->scale_type == FRL_FLOAT16    ? FRL_CPU_AS_F16
               : matrix->scale_type == FRL_BFLOAT16 ? FRL_CPU_AS_BF16
                                                    : FRL_CPU_AS_F32;
    const float *scales = matrix->scales;
    const size_t count = matrix->rows * blocks_in_row(matrix);
    size_t i = 0;
    while (i < count && !(frl_float_bits(scales[i]) & 0xffff))
        i++;
    if (i == count)
        return FRL_CPU_AS_BF16;
    for (i = 0; i < count; i++)
        if (frl_half_to_float(frl_float_to_half(scales[i])) != scales[i])
            return FRL_CPU_AS_F32;
    return FRL_CPU_AS_F16;
}

static bool has_whole_zero_points(const frl_cpu_block_matrix *matrix)
{
    const size_t count = matrix->zero_type == FRL_UINT8 ? 0 : matrix->rows * blocks_in_row(matrix);
    for (size_t i = 0; i < count; i++) {
        const double zero = frl_load_float(matrix->zero_points, matrix->zero_type, i);
        if (!(zero >= 0 && zero <= UINT8_MAX) || zero != (uint8_t)zero)
            return false;
    }
    return true;
}

/* Longer groups are quicker. They stay shorter than blocks of 64 or more, and so lose less than one
 * scale for each block would. */
static size_t choose_group(size_t depth, size_t block, bool is_only_block)
{
    const size_t usual = FRL_CPU_LONGEST_GROUP / 2;
    if (!is_only_block && block % usual)
        return FRL_CPU_CHUNK;
    const size_t both = frl_round_up(depth, usual) | frl_round_up(block, usual);
    return block >= 4 * usual && both % FRL_CPU_LONGEST_GROUP == 0 ? FRL_CPU_LONGEST_GROUP : usual;
}

frl_cpu_block_layout frl_cpu_block_layout_of(const frl_cpu_block_matrix *matrix, size_t lanes)
{
    const size_t blocks = blocks_in_row(matrix);
    const size_t block = frl_round_up(FRL_MIN(matrix->block, matrix->depth), FRL_CPU_CHUNK);
    const size_t depth = matrix->depth + (blocks - 1) * (block - matrix->block);
    const size_t group = choose_group(depth, block, blocks == 1);
    frl_cpu_block_layout layout = {
        .bits = matrix->bits,
        .lanes = lanes,
        .group = group,
        .depth = frl_round_up(depth, group),
        .block = frl_round_up(block, group),
        .scales = narrowest_storage(matrix),
    };
    if (matrix->zero_points)
        layout.zeros = has_whole_zero_points(matrix) ? FRL_CPU_AS_U8 : FRL_CPU_AS_F32;
    layout.zeros_offset = lanes * stored_bytes[layout.scales];
    layout.lines_offset = layout.zeros_offset + lanes * stored_bytes[layout.zeros];
    layout.block_bytes = layout.lines_offset + layout.block / 8 * layout.bits * lanes;
    layout.panel_bytes = blocks * layout.lines_offset + layout.depth / 8 * layout.bits * lanes;
    return layout;
}

/* ---- Packing ---- */

static inline void store_number(char *list, frl_cpu_storage storage, size_t index, float value)
{
    if (storage == FRL_CPU_AS_BF16)
        ((uint16_t *)list)[index] = (uint16_t)(frl_float_bits(value) >> 16);
    else if (storage == FRL_CPU_AS_F16)
        ((uint16_t *)list)[index] = frl_float_to_half(value);
    else if (storage == FRL_CPU_AS_U8)
        ((uint8_t *)list)[index] = (uint8_t)value;
    else
        ((float *)list)[index] = value;
}

static float load_number(const char *list, frl_cpu_storage storage, size_t index)
{
    if (storage == FRL_CPU_AS_BF16)
        return frl_bfloat_to_float(((const uint16_t *)list)[index]);
    if (storage == FRL_CPU_AS_F16)
        return frl_half_to_float(((const uint16_t *)list)[index]);
    if (storage == FRL_CPU_AS_U8)
        return ((const uint8_t *)list)[index];
    return ((const float *)list)[index];
}

static uint32_t flip_of(const frl_cpu_block_layout *layout)
{
    return layout->bits == 8 ? 0x80808080U : 0;
}

/* Transposes `bytes` of each of `count` rows into lines of words. */
static void pack_lines(const frl_cpu_block_layout *layout, const uint8_t *from, size_t stride,
                       size_t count, size_t bytes, uint32_t *lines)
{
    const size_t lanes = layout->lanes;
    const uint32_t flip = flip_of(layout);
    const size_t squared = count % 4 ? 0 : bytes - bytes % 16;
    for (size_t at = 0; at < squared; at += 16) {
        for (size_t lane = 0; lane < count; lane += 4) {
            four_words square[4];
            load_square(from + lane * stride + at, stride, square);
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++) {
                square[i] ^= flip;
                memcpy(lines + (at / 4 + i) * lanes + lane, &square[i], sizeof square[i]);
            }
        }
    }
    for (size_t at = squared; at < bytes; at += 4) {
        for (size_t lane = 0; lane < count; lane++) {
            uint32_t word = 0;
            if (at + 4 <= bytes)
                memcpy(&word, from + lane * stride + at, 4);
            else
                memcpy(&word, from + lane * stride + at, bytes - at);
            lines[at / 4 * lanes + lane] = word ^ flip;
        }
    }
}

static void pack_header(const frl_cpu_block_layout *layout, const frl_cpu_block_matrix *matrix,
                        frl_cpu_span rows, size_t blocks, size_t block, char *header)
{
    for (size_t lane = 0; lane < rows.count; lane++) {
        const size_t index = (rows.first + lane) * blocks + block;
        store_number(header, layout->scales, lane,
                     matrix->scale_type == FRL_FLOAT32
                         ? ((const float *)matrix->scales)[index]
                         : (float)frl_load_float(matrix->scales, matrix->scale_type, index));
    }
    for (size_t lane = 0; lane < rows.count && layout->zeros; lane++)
        store_number(header + layout->zeros_offset, layout->zeros, lane,
                     frl_block_zero_point(matrix->zero_points, matrix->zero_type, (int)matrix->bits,
                                          blocks, rows.first + lane, block));
}

/* The same for `fields` that start inside a byte. */
static void pack_fields(const frl_cpu_block_layout *layout, const uint8_t *from, size_t stride,
                        size_t count, frl_cpu_span fields, uint32_t *lines)
{
    for (size_t lane = 0; lane < count; lane++) {
        for (size_t k = 0; k < fields.count; k++) {
            const int field = frl_field(from + lane * stride, fields.first + k, (int)layout->bits);
            const size_t bit = k * layout->bits;
            lines[bit / 32 * layout->lanes + lane] |= (uint32_t)field << bit % 32;
        }
    }
}

static void pack_panel(const frl_cpu_block_layout *layout, const frl_cpu_block_matrix *matrix,
                       frl_cpu_span rows, char *panel)
{
    const size_t blocks = blocks_in_row(matrix);
    const size_t stride = frl_field_bytes(blocks * matrix->block, (int)matrix->bits);
    const uint8_t *from = matrix->values + rows.first * stride;
    for (size_t block = 0; block < blocks; block++) {
        const frl_cpu_span fields =
            frl_cpu_span_of((frl_cpu_split){matrix->depth, matrix->block}, block);
        char *header = panel + block * layout->block_bytes;
        uint32_t *lines = (uint32_t *)(header + layout->lines_offset);
        pack_header(layout, matrix, rows, blocks, block, header);
        if (fields.first * matrix->bits % 8)
            pack_fields(layout, from, stride, rows.count, fields, lines);
        else
            pack_lines(layout, from + fields.first * matrix->bits / 8, stride, rows.count,
                       frl_divide_up(fields.count * matrix->bits, 8), lines);
    }
}

static size_t all_panel_bytes(const frl_cpu_block_layout *layout, size_t rows)
{
    return frl_divide_up(rows, layout->lanes) * layout->panel_bytes;
}

size_t frl_cpu_packed_block_bytes(const frl_cpu_block_layout *layout, size_t rows)
{
    return all_panel_bytes(layout, rows) + frl_round_up(rows, layout->lanes) * sizeof(float);
}

void frl_cpu_pack_blocks(const frl_cpu_kernels *kernels, const frl_cpu_block_layout *layout,
                         const frl_cpu_block_matrix *matrix, frl_cpu_span rows, char *memory)
{
    char *panels = memory + all_panel_bytes(layout, rows.first);
    float *sums = (float *)(memory + all_panel_bytes(layout, matrix->rows)) + rows.first;
    for (size_t done = 0; done < rows.count; done += layout->lanes)
        pack_panel(layout, matrix,
                   (frl_cpu_span){rows.first + done, FRL_MIN(rows.count - done, layout->lanes)},
                   panels + all_panel_bytes(layout, done));
    kernels->blocks.sum_columns(
        &(frl_cpu_block_gemm){layout, panels, .columns = rows.count,
                              .result = {.y = sums, .least = -INFINITY, .most = INFINITY}});
}

frl_cpu_block_weights frl_cpu_block_weights_at(const frl_cpu_block_layout *layout,
                                               const frl_cpu_block_matrix *matrix,
                                               const char *memory)
{
    const float *sums = (const float *)(memory + all_panel_bytes(layout, matrix->rows));
    return (frl_cpu_block_weights){*layout,       matrix->rows, matrix->depth,
                                   matrix->block, memory,       sums};
}

void frl_cpu_unpack_block_row(const frl_cpu_block_weights *weights, size_t row, float *y)
{
    const frl_cpu_block_layout layout = weights->layout;
    const size_t lane = row % layout.lanes;
    const uint32_t mask = (1U << layout.bits) - 1;
    const char *panel = weights->panels + row / layout.lanes * layout.panel_bytes;
    for (size_t k = 0, block = 0; k < weights->depth; block++) {
        const char *header = panel + block * layout.block_bytes;
        const float scale = load_number(header, layout.scales, lane);
        const float zero = layout.zeros
                               ? load_number(header + layout.zeros_offset, layout.zeros, lane)
                               : (float)(1U << (layout.bits - 1));
        const uint32_t *line = (const uint32_t *)(header + layout.lines_offset);
        const size_t end = FRL_MIN(k + weights->block, weights->depth);
        for (; k < end; line += layout.lanes) {
            const uint32_t word = line[lane] ^ flip_of(&layout);
            for (size_t shift = 0; shift < 32 && k < end; shift += layout.bits)
                y[k++] = ((float)(word >> shift & mask) - zero) * scale;
        }
    }
}

/* ---- The network's copy ---- */

bool frl_cpu_packs_blocks(const frl_tensor *constant, frl_blocks *blocks)
{
    *blocks = (frl_blocks){.size = sizeof *blocks};
    return frl_cpu_is_f32(constant) && frl_tensor_blocks(constant, blocks) &&
           (size_t)blocks->block >= FRL_MIN(frl_cpu_dim(constant, -1), SHORTEST_BLOCK);
}

typedef struct packing {
    const frl_cpu_build *build;
    frl_blocks blocks;
    frl_cpu_block_matrix matrix;
    const frl_cpu_block_layout *layout;
} packing;

static frl_error *read_scales(packing *self)
{
    frl_workload *workload = self->build->workload;
    FRL_TRY(frl_workload_constant(workload, self->blocks.scales, &self->matrix.scales));
    self->matrix.scale_type = frl_tensor_type(self->blocks.scales);
    if (!self->blocks.zero_points)
        return NULL;
    self->matrix.zero_type = frl_tensor_type(self->blocks.zero_points);
    return frl_workload_constant(workload, self->blocks.zero_points, &self->matrix.zero_points);
}

static frl_error *fill_layout(void *argument, void *memory)
{
    packing *self = argument;
    FRL_TRY(read_scales(self));
    *(frl_cpu_block_layout *)memory =
        frl_cpu_block_layout_of(&self->matrix, self->build->cpu->kernels.lanes);
    return NULL;
}

static frl_error *fill_panels(void *argument, void *memory)
{
    packing *self = argument;
    frl_workload *workload = self->build->workload;
    const void *values = NULL;
    FRL_TRY(read_scales(self));
    FRL_TRY(frl_workload_constant(workload, self->blocks.values, &values));
    self->matrix.values = values;
    const frl_cpu_split rows = {self->matrix.rows, PANELS_PACKED_AT_ONCE * self->layout->lanes};
    for (size_t i = 0; i < frl_cpu_span_count(rows) && !frl_workload_is_cancelled(workload); i++)
        frl_cpu_pack_blocks(&self->build->cpu->kernels, self->layout, &self->matrix,
                            frl_cpu_span_of(rows, i), memory);
    return NULL;
}

static frl_error *share(packing *self, size_t bytes, frl_error *(*fill)(void *, void *),
                        const void **memory)
{
    const frl_blocks *blocks = &self->blocks;
    const uint64_t key[] = {
        frl_tensor_key(blocks->values),
        frl_tensor_key(blocks->scales),
        blocks->zero_points ? frl_tensor_key(blocks->zero_points) : UINT64_MAX,
        self->matrix.bits,
        self->matrix.depth,
        self->matrix.block,
        fill == fill_panels,
    };
    const frl_shared shared = {.size = sizeof shared,
                               .key = key,
                               .key_bytes = sizeof key,
                               .bytes = bytes,
                               .fill = fill,
                               .argument = self,
                               .persists = true,
                               .serves_every_shape = true};
    return frl_workload_share(self->build->workload, &shared, memory);
}

/* The layout is an entry of its own, since later plans need it once the scales are gone. */
frl_error *frl_cpu_share_block_weights(const frl_cpu_build *build, const frl_tensor *constant,
                                       frl_cpu_block_weights *weights)
{
    packing self = {build};
    (void)frl_cpu_packs_blocks(constant, &self.blocks);
    const size_t rows = frl_cpu_dim(constant, -2);
    const size_t depth = frl_cpu_dim(constant, -1);
    self.matrix =
        (frl_cpu_block_matrix){(size_t)self.blocks.bits, rows, depth, (size_t)self.blocks.block};
    const void *memory = NULL;
    FRL_TRY(share(&self, sizeof *self.layout, fill_layout, &memory));
    self.layout = memory;
    FRL_TRY(share(&self, frl_cpu_packed_block_bytes(self.layout, rows), fill_panels, &memory));
    *weights = frl_cpu_block_weights_at(self.layout, &self.matrix, memory);
    return NULL;
}
