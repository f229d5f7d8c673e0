/* Weights that stay in their blocks of a few bits, and products with them. */
#include <stdio.h>

#include "backends/opencl/kernel.h"

enum {
    ITEMS_TO_FILL_A_UNIT = 512,
    MOST_NORMALISED = 4096,
};

static frl_blocks blocks_of(const frl_tensor *constant)
{
    frl_blocks blocks = {sizeof blocks};
    if (!frl_tensor_is_constant(constant) || !frl_tensor_blocks(constant, &blocks))
        blocks.values = NULL;
    return blocks;
}

/* Each row must start a word, and no word may span two blocks. */
bool frl_cl_is_in_blocks(const frl_tensor *constant)
{
    const frl_blocks blocks = blocks_of(constant);
    return blocks.values && frl_cl_type_of(frl_tensor_type(constant)) &&
           frl_cl_type_of(frl_tensor_type(blocks.scales)) &&
           (!blocks.zero_points || frl_cl_type_of(frl_tensor_type(blocks.zero_points))) &&
           frl_cl_last_dim(constant) && blocks.block * blocks.bits % 32 == 0;
}

bool frl_cl_multiplies_blocks(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_MATMUL && frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) &&
           !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A) &&
           frl_cl_is_in_blocks(frl_layer_input(layer, 1));
}

static frl_type zero_point_type(frl_blocks blocks)
{
    return blocks.zero_points ? frl_tensor_type(blocks.zero_points) : FRL_BOOL;
}

bool frl_cl_are_twins(const frl_layer *product, const frl_layer *other)
{
    if (!frl_cl_multiplies_blocks(other) ||
        frl_layer_input(product, 0) != frl_layer_input(other, 0))
        return false;
    const frl_blocks a = blocks_of(frl_layer_input(product, 1));
    const frl_blocks b = blocks_of(frl_layer_input(other, 1));
    return a.bits == b.bits && a.block == b.block && zero_point_type(a) == zero_point_type(b) &&
           frl_tensor_dims(a.values)[0] == frl_tensor_dims(b.values)[0];
}

bool frl_cl_can_normalise_input(const frl_cl *cl, const frl_layer *norm)
{
    const frl_tensor *y = frl_layer_output(norm, 0);
    const frl_tensor *gains = frl_layer_input(norm, 1);
    const size_t count = frl_tensor_count(y);
    size_t axis_count = 0;
    const int64_t *axes = frl_layer_ints(norm, FRL_ATTR_AXES, &axis_count);
    return frl_layer_op(norm) == FRL_OP_NORMALISE &&
           frl_layer_int(norm, FRL_ATTR_FUNCTION) == FRL_FN_RMS && axis_count == 1 &&
           axes[0] == frl_tensor_rank(y) - 1 && count == (size_t)frl_cl_last_dim(y) &&
           count <= MOST_NORMALISED && 2 * count * sizeof(float) <= cl->device.local_bytes &&
           gains && frl_tensor_is_constant(gains) && frl_tensor_count(gains) == count &&
           !frl_layer_input(norm, 2) && !frl_tensor_needs_exact(y);
}

static void describe_parts(frl_cl_builder *builder, const char *name, frl_blocks blocks)
{
    const frl_tensor *parts[] = {blocks.values, blocks.scales, blocks.zero_points};
    static const char *const suffixes[] = {"FIELDS", "SCALES", "ZEROS"};
    for (size_t i = 0; i < FRL_COUNT_OF(parts) && parts[i]; i++) {
        char operand[16];
        snprintf(operand, sizeof operand, "%s_%s", name, suffixes[i]);
        frl_cl_operand(builder, operand, parts[i]);
    }
}

void frl_cl_describe_blocks(frl_cl_builder *builder, const frl_tensor *constant)
{
    const frl_blocks blocks = blocks_of(constant);
    builder->serves_every_shape = true;
    describe_parts(builder, "W", blocks);
    frl_cl_define(builder, "BITS %d", blocks.bits);
    frl_cl_steady_size(builder, "BLOCK", blocks.block);
    frl_cl_steady_size(builder, "BLOCKS", frl_cl_last_dim(blocks.scales));
    frl_cl_steady_size(builder, "FIELD_BYTES", frl_cl_last_dim(blocks.values));
    frl_cl_steady_size(builder, "ROW_LENGTH", frl_cl_last_dim(constant));
    frl_cl_define(builder, "ZERO_POINT(t, row, block) %s",
                  !blocks.zero_points ? "(1 << (BITS - 1))"
                  : frl_cl_is_float(blocks.zero_points)
                      ? "GET(t##_ZEROS, (row) * BLOCKS + (block))"
                      : "FIELD(t##_ZEROS, (row) * DIVIDE_UP(BLOCKS, 8 / BITS), block)");
}

/* X, or the input of the norm that gives it. */
static void describe_input(frl_cl_builder *builder)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_layer *norm = frl_cl_member_giving(builder->whole, x);
    frl_cl_define(builder, "NORMALISES %d", norm != NULL);
    if (norm) {
        const frl_cl_type *type = frl_cl_type_of(frl_tensor_type(x));
        frl_cl_define(builder, "X_ROUNDED(x) %s(%s(x))", type->read, type->write);
        frl_cl_operand(builder, "GAINS", frl_layer_input(norm, 1));
        frl_cl_float(builder, "EPSILON", frl_layer_float(norm, FRL_ATTR_EPSILON));
        x = frl_layer_input(norm, 0);
    }
    frl_cl_operand(builder, "X", x);
    frl_cl_set_pattern(builder, "X", frl_cl_broadcast(x, x, 1));
    frl_cl_steady_size(builder, "X_STRIDE", frl_tensor_strides(x)[frl_tensor_rank(x) - 1]);
    frl_cl_define(builder, "STEP %d", frl_cl_row_alignment(builder->cl, x) ? 4 : 1);
}

/* Returns how many matrices there are. */
static size_t describe_matrices(frl_cl_builder *builder)
{
    size_t count = 1;
    frl_cl_describe_blocks(builder, frl_layer_input(builder->layer, 1));
    for (size_t i = 0; i < frl_layer_member_count(builder->whole); i++) {
        const frl_layer *twin = frl_layer_member(builder->whole, i);
        if (twin != builder->layer && frl_layer_op(twin) == FRL_OP_MATMUL) {
            describe_parts(builder, "TWIN", blocks_of(frl_layer_input(twin, 1)));
            count++;
        }
    }
    frl_cl_define(builder, "MATRICES %zu", count);
    return count;
}

/* One row reads the weights at the rate of memory, so it needs enough work-items to fill the
 * device. Many rows share each weight that they expand. */
static void describe_product(frl_cl_builder *builder)
{
    const frl_cl *cl = builder->cl;
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_tensor *w = frl_layer_input(builder->layer, 1);
    const size_t rows = (size_t)frl_cl_span(x, 0, frl_tensor_rank(x) - 1);
    const size_t columns = (size_t)frl_tensor_dims(w)[0];
    const size_t words = (size_t)frl_cl_last_dim(blocks_of(w).values) / 4;
    const size_t group = frl_cl_group_size(builder, 2);
    const size_t enough = (size_t)cl->device.units * ITEMS_TO_FILL_A_UNIT;
    const size_t tile_rows = rows == 1 ? 1 : cl->device.has_ptx ? 8 : 4;
    const size_t widest = (cl->device.has_ptx ? 4 : 2) / describe_matrices(builder);
    const size_t tile_columns = rows == 1 && 4 * columns < enough ? 1 : widest;
    const size_t column_tiles = frl_divide_up(columns, tile_columns);
    size_t team = cl->device.is_gpu ? 8 : 1;
    while (cl->device.is_gpu && rows == 1 && column_tiles * team < enough && 2 * team <= words &&
           team < FRL_MIN(group, 32))
        team *= 2;
    describe_input(builder);
    frl_cl_size(builder, "ROWS", (int64_t)rows);
    frl_cl_steady_size(builder, "COLUMNS", (int64_t)columns);
    frl_cl_define(builder, "GROUP %zu", group);
    frl_cl_define(builder, "TEAM %zu", team);
    frl_cl_define(builder, "TILE_ROWS %zu", tile_rows);
    frl_cl_define(builder, "TILE_COLUMNS %zu", tile_columns);
    frl_cl_define(builder, "UNROLL %zu", rows == 1 ? 8 / tile_columns : 1);
    builder->serves_every_shape = false;
    frl_cl_finish(builder, 1);
    frl_cl_add_launch(builder, "product_blocks", frl_cl_blocks_source,
                      frl_divide_up(rows, tile_rows) * column_tiles * team, group);
}

const frl_cl_op frl_cl_blocks_op = {describe_product, .finishes = true,
                                    .input_layout = FRL_LAYOUT_STRIDED};
