/* Attention, with or without a cache, and the layers that prepare its operands. */
#include <math.h>
#include <stdio.h>

#include "backends/opencl/kernel.h"
#include "numerics/cached_keys.h"

enum {
    MOST_DEPTH = 1024,
    MOST_MMA_DEPTH = 128,
    SLICE_KEYS = 32,
    QUERY_BYTES = 8192, /* of local memory */
    MOST_TILE = 8,
    KEY_TEAM = 8, /* work-items whose quads fill a cache line */
};

static const frl_tensor *input(const frl_cl_builder *builder, size_t index)
{
    return frl_layer_input(builder->layer, index);
}

static void named_size(frl_cl_builder *builder, const char *operand, const char *suffix,
                       int64_t value)
{
    char name[40];
    snprintf(name, sizeof name, "%s_%s", operand, suffix);
    frl_cl_size(builder, name, value);
}

/* The operand, its pattern over the rows of `shape`, and the STRIDE along a row. */
static void describe_rows(frl_cl_builder *builder, const char *name, const frl_tensor *tensor,
                          const frl_tensor *shape, int skipped)
{
    frl_cl_operand(builder, name, tensor);
    frl_cl_set_pattern(builder, name, frl_cl_broadcast(tensor, shape, skipped));
    named_size(builder, name, "STRIDE", frl_tensor_strides(tensor)[frl_tensor_rank(tensor) - 1]);
}

/* All that TURNED needs. */
static void describe_turning(frl_cl_builder *builder, const char *name, const frl_layer *rotary)
{
    static const char *const suffixes[] = {"", "_COSINES", "_SINES"};
    const int64_t width = frl_cl_last_dim(frl_layer_input(rotary, 1));
    char full_name[24];
    for (size_t i = 0; i < FRL_COUNT_OF(suffixes); i++) {
        snprintf(full_name, sizeof full_name, "%s%s", name, suffixes[i]);
        describe_rows(builder, full_name, frl_layer_input(rotary, i), frl_layer_input(rotary, 0),
                      1);
    }
    snprintf(full_name, sizeof full_name, "%s_WIDTH", name);
    frl_cl_steady_size(builder, full_name, width);
    snprintf(full_name, sizeof full_name, "%s_DISTANCE", name);
    frl_cl_steady_size(builder, full_name,
                       frl_layer_int(rotary, FRL_ATTR_INTERLEAVED) ? 1 : FRL_MAX(width / 2, 1));
}

/* ---- Attention ---- */

bool frl_cl_appends(const frl_layer *attention)
{
    const frl_tensor *sizes = frl_layer_input(attention, FRL_ATTENTION_SIZES);
    return sizes && frl_tensor_count(sizes) == 3;
}

/* An operand of a layer that appends is read by NAME_AT(row, column), and may be turned first. */
static void describe_new_rows(frl_cl_builder *builder, const char *name, const frl_tensor *tensor)
{
    const frl_layer *rotary = frl_cl_member_giving(builder->whole, tensor);
    if (rotary && frl_layer_op(rotary) == FRL_OP_RESHAPE)
        rotary = frl_cl_member_giving(builder->whole, frl_layer_input(rotary, 0));
    if (rotary)
        describe_turning(builder, name, rotary);
    else
        describe_rows(builder, name, tensor, tensor, 1);
    frl_cl_define(builder, "%s_AT(row, column) %s(%s, row, column)", name,
                  rotary ? "TURNED" : "ALONG", name);
}

static bool supports_attention(const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *values = frl_layer_input(layer, FRL_ATTENTION_VALUES);
    const int64_t depth = frl_cl_last_dim(frl_layer_input(layer, FRL_ATTENTION_QUERIES));
    /* Under precision=fp16, the layer is then offered again in float32. */
    for (size_t i = FRL_ATTENTION_MASK;
         frl_layer_input(layer, FRL_ATTENTION_SIZES) && i <= FRL_ATTENTION_PAST_VALUES; i++) {
        const frl_tensor *x = frl_layer_input(layer, i);
        if (x && frl_tensor_producer(x) && frl_cl_last_dim(x) != 1)
            return frl_refuse(reason, "it takes a cache and its masks only as they are given");
    }
    if (!depth || !frl_tensor_count(values))
        return frl_refuse(reason, "it has no keys");
    return FRL_MAX(depth, frl_cl_last_dim(values)) <= MOST_DEPTH ||
           frl_refuse(reason, "its heads are over %d deep", MOST_DEPTH);
}

static void declare_attention_needs(const frl_layer *layer, frl_needs *needs)
{
    const bool is_sized = frl_layer_input(layer, FRL_ATTENTION_SIZES);
    for (size_t i = is_sized ? FRL_ATTENTION_MASK : FRL_ATTENTION_PAST_KEYS;
         i < frl_layer_input_count(layer); i++) {
        if (frl_layer_input(layer, i))
            frl_needs_layout(needs, frl_layer_input(layer, i), FRL_LAYOUT_DENSE);
    }
}

static void describe_mask(frl_cl_builder *builder, const char *name, size_t index,
                          const char *otherwise)
{
    const frl_tensor *mask = input(builder, index);
    if (!mask) {
        frl_cl_define(builder, "%s(row, key) %s", name, otherwise);
        return;
    }
    const int64_t width = frl_cl_last_dim(mask);
    const bool is_resized = input(builder, FRL_ATTENTION_SIZES) && width != 1;
    frl_cl_pattern rows = frl_cl_broadcast(mask, input(builder, FRL_ATTENTION_QUERIES), 1);
    for (int axis = 0; is_resized && axis < rows.rank; axis++)
        rows.strides[axis] /= width;
    char operand[32];
    snprintf(operand, sizeof operand, "%s_VALUES", name);
    frl_cl_operand(builder, operand, mask);
    frl_cl_set_pattern(builder, operand, rows);
    frl_cl_define(builder, "%s_PITCH %s", operand, is_resized ? "mask_width" : "1");
    named_size(builder, operand, "KEY",
               width == 1 ? 0 : frl_tensor_strides(mask)[frl_tensor_rank(mask) - 1]);
    frl_cl_define(builder, "%s(row, key) MASK_AT(%s, row, key)", name, operand);
}

/* An argument, unless it has the value that lets the compiler drop its step. */
static void describe_real(frl_cl_builder *builder, const char *name, frl_attr attribute,
                          double idle, const char *idle_text)
{
    const double value = frl_layer_float(builder->layer, attribute);
    if (value == idle)
        frl_cl_define(builder, "%s %s", name, idle_text);
    else
        frl_cl_float(builder, name, value);
}

static void describe_scores(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    describe_mask(builder, "MASK", FRL_ATTENTION_MASK, "-0.0f");
    describe_mask(builder, "REPLACES", FRL_ATTENTION_REPLACES, "0");
    describe_mask(builder, "LATER_MASK", FRL_ATTENTION_LATER_MASK, "-INFINITY");
    describe_mask(builder, "LATER_REPLACES", FRL_ATTENTION_LATER_REPLACES, "0");
    frl_cl_float(builder, "ALPHA", frl_layer_float(layer, FRL_ATTR_ALPHA));
    describe_real(builder, "SOFT_CAP", FRL_ATTR_SOFT_CAP, 0, "0");
    describe_real(builder, "LEAST_SCORE", FRL_ATTR_LEAST_SCORE, -INFINITY, "-INFINITY");
    frl_cl_steady_size(builder, "CAUSAL", frl_layer_int(layer, FRL_ATTR_CAUSAL) != 0);
    frl_cl_steady_size(builder, "DROP_NAN", frl_layer_int(layer, FRL_ATTR_DROP_NAN) != 0);
    frl_cl_steady_size(builder, "SAFE_SOFTMAX", frl_layer_int(layer, FRL_ATTR_SAFE_SOFTMAX) != 0);
    frl_cl_size(builder, "DIAGONAL",
                frl_clamp(frl_layer_int(layer, FRL_ATTR_DIAGONAL), -(1 << 29), 1 << 29));
}

static void describe_cache(frl_cl_builder *builder)
{
    const frl_tensor *past = input(builder, FRL_ATTENTION_PAST_KEYS);
    const int64_t mask_width = frl_planned_mask_width(builder->layer);
    frl_cl_define(builder, "CACHED %d", past != NULL);
    if (!past)
        return;
    frl_cl_operand(builder, "PAST_K", past);
    frl_cl_operand(builder, "PAST_V", input(builder, FRL_ATTENTION_PAST_VALUES));
    frl_cl_operand(builder, "PLACES", input(builder, FRL_ATTENTION_PLACES));
    frl_cl_define(builder, "PAST_WRITE %s", frl_cl_type_of(frl_tensor_type(past))->write);
    frl_cl_define(builder, "PAST_K_STRIDE 1");
    frl_cl_define(builder, "PAST_V_STRIDE 1");
    frl_cl_size(builder, "HEADS", frl_tensor_dims(input(builder, FRL_ATTENTION_KEYS))[1]);
    frl_cl_steady_size(builder, "KEY_WINDOW", frl_layer_int(builder->layer, FRL_ATTR_WINDOW));
    if (!input(builder, FRL_ATTENTION_SIZES)) {
        frl_cl_size(builder, "PITCH", frl_tensor_dims(past)[2]);
        frl_cl_size(builder, "MASK_WIDTH", mask_width);
        return;
    }
    frl_cl_operand(builder, "SIZES", input(builder, FRL_ATTENTION_SIZES));
    frl_cl_define(builder, "PITCH SIZES_DATA[0]");
    frl_cl_define(builder, "MASK_WIDTH %s", mask_width ? "SIZES_DATA[1]" : "0");
}

/* In bytes, of every row of the queries, keys and values; 0 if that is under a quad. */
static size_t least_alignment(const frl_cl_builder *builder)
{
    size_t least = FRL_CL_ALIGNMENT;
    if (frl_cl_appends(builder->layer))
        return FRL_MIN(frl_cl_wanted_alignment(builder->cl, input(builder, FRL_ATTENTION_KEYS)),
                       frl_cl_wanted_alignment(builder->cl, input(builder, FRL_ATTENTION_VALUES)));
    for (size_t i = FRL_ATTENTION_QUERIES; i <= FRL_ATTENTION_VALUES; i++)
        least = FRL_MIN(least, frl_cl_row_alignment(builder->cl, input(builder, i)));
    return least;
}

static bool suits_tensor_cores(const frl_cl_builder *builder, int64_t depth)
{
    for (size_t i = FRL_ATTENTION_QUERIES; i <= FRL_ATTENTION_VALUES; i++) {
        if (frl_tensor_type(input(builder, i)) != FRL_FLOAT16)
            return false;
    }
    return builder->cl->device.has_matrices && !input(builder, FRL_ATTENTION_PAST_KEYS) &&
           least_alignment(builder) == FRL_CL_ALIGNMENT && depth <= MOST_MMA_DEPTH;
}

/* The tile that pads the keys least, counting each round as some more of them. */
static size_t key_tile(const frl_cl_builder *builder, size_t keys, int64_t depth)
{
    size_t best = depth > 80 ? 32 : 64;
    for (size_t tile = best - 16; builder->specialises && tile; tile -= 16) {
        if (frl_divide_up(keys, tile) * (tile + 8) < frl_divide_up(keys, best) * (best + 8))
            best = tile;
    }
    return best;
}

/* How many warps share the keys of 16 queries. Several do where a unit would otherwise have only a
 * few warps, which would wait on every instruction. */
static size_t key_slices(const frl_cl_builder *builder, size_t unit_warps, size_t keys,
                         int64_t depth)
{
    if (!builder->specialises || !builder->cl->device.has_warpgroups || unit_warps > 4)
        return 1;
    const size_t most = FRL_MIN(16 / unit_warps, depth > 64 ? 4 : 8);
    const size_t tiles = frl_divide_up(keys, SLICE_KEYS);
    return frl_divide_up(tiles, frl_divide_up(tiles, most));
}

static void launch_on_tensor_cores(frl_cl_builder *builder, size_t heads, size_t rows,
                                   int64_t depth)
{
    const size_t keys = (size_t)frl_tensor_dims(input(builder, FRL_ATTENTION_KEYS))[2];
    const size_t head_warps = frl_divide_up(rows, 16);
    const size_t unit_warps =
        frl_divide_up(heads * head_warps, FRL_MAX(builder->cl->device.units, 1));
    const size_t slices = key_slices(builder, unit_warps, keys, depth);
    const size_t row_warps =
        builder->specialises ? FRL_MIN(head_warps, slices > 1 ? unit_warps : 4) : 4;
    const size_t group = 32 * row_warps * slices;
    frl_cl_define(builder, "KEY_TILE %zu",
                  slices > 1 ? SLICE_KEYS : key_tile(builder, keys, depth));
    frl_cl_define(builder, "KEY_SLICES %zu", slices);
    frl_cl_define(builder, "GROUP %zu", group);
    frl_cl_finish(builder, frl_cl_lanes(builder));
    frl_cl_add_launch(builder, "attention_mma", frl_cl_attention_mma_source,
                      heads * frl_divide_up(head_warps, row_warps) * group, group);
}

static void launch_portably(frl_cl_builder *builder, size_t heads, size_t rows)
{
    const frl_tensor *queries = input(builder, FRL_ATTENTION_QUERIES);
    const size_t depth = (size_t)frl_cl_last_dim(queries);
    const size_t value_depth = (size_t)frl_cl_last_dim(input(builder, FRL_ATTENTION_VALUES));
    const bool is_one_token = frl_tensor_dims(queries)[2] == 1;
    const size_t group = frl_cl_group_size(builder, is_one_token ? 8 : 2);
    const size_t room = frl_round_up(depth, 64);
    size_t tile = is_one_token ? 1 : MOST_TILE;
    while (tile * room * sizeof(float) > QUERY_BYTES)
        tile /= 2;
    size_t value_quads = builder->cl->specialises ? 1 : FRL_MIN(16, group);
    while (4 * value_quads < value_depth && value_quads < group)
        value_quads *= 2;
    frl_cl_define(builder, "GROUP %zu", group);
    frl_cl_define(builder, "TILE %zu", tile);
    frl_cl_define(builder, "MOST_DEPTH_QUADS %zu", room / 4);
    frl_cl_define(builder, "VALUE_QUADS %zu", value_quads);
    const bool shares_keys = is_one_token && builder->cl->device.has_ptx &&
                             builder->cl->specialises && depth % (4 * KEY_TEAM) == 0;
    frl_cl_define(builder, "KEY_TEAM %d", shares_keys ? KEY_TEAM : 1);
    frl_cl_define(builder, "QUADS_AT_ONCE %d", is_one_token ? 16 : 4);
    frl_cl_define(builder, "STEP %d", least_alignment(builder) ? 4 : 1);
    frl_cl_finish(builder, 1);
    const size_t parts = frl_divide_up(value_depth, 4 * value_quads);
    frl_cl_add_launch(builder, "attention", frl_cl_attention_source,
                      heads * frl_divide_up(rows, tile) * parts * group, group);
}

static void describe_attention(frl_cl_builder *builder)
{
    const frl_tensor *queries = input(builder, FRL_ATTENTION_QUERIES);
    const frl_tensor *keys = input(builder, FRL_ATTENTION_KEYS);
    const frl_tensor *values = input(builder, FRL_ATTENTION_VALUES);
    const int64_t heads = frl_cl_span(keys, 0, 2);
    const int64_t rows = frl_cl_span(queries, 0, 3) / heads;
    builder->aliases = frl_cl_appends(builder->layer);
    frl_cl_define(builder, "APPENDS %d", builder->aliases);
    if (builder->aliases) {
        describe_new_rows(builder, "Q", queries);
        describe_new_rows(builder, "K", keys);
        describe_new_rows(builder, "V", values);
    } else {
        describe_rows(builder, "Q", queries, queries, 1);
        describe_rows(builder, "K", keys, keys, 2);
        describe_rows(builder, "V", values, values, 2);
        frl_cl_size(builder, "K_ROW", frl_tensor_strides(keys)[2]);
        frl_cl_size(builder, "V_ROW", frl_tensor_strides(values)[2]);
    }
    frl_cl_size(builder, "ROWS", rows);
    frl_cl_size(builder, "POSITIONS", frl_tensor_dims(queries)[2]);
    frl_cl_size(builder, "KEYS", frl_tensor_dims(keys)[2]);
    frl_cl_steady_size(builder, "DEPTH", frl_cl_last_dim(keys));
    frl_cl_steady_size(builder, "VALUE_DEPTH", frl_cl_last_dim(values));
    describe_scores(builder);
    describe_cache(builder);
    const int64_t depth = FRL_MAX(frl_cl_last_dim(keys), frl_cl_last_dim(values));
    if (suits_tensor_cores(builder, depth))
        launch_on_tensor_cores(builder, (size_t)heads, (size_t)rows, depth);
    else
        launch_portably(builder, (size_t)heads, (size_t)rows);
}

const frl_cl_op frl_cl_attention_op = {describe_attention, supports_attention, .finishes = true,
                                       .input_layout = FRL_LAYOUT_STRIDED,
                                       .declare_needs = declare_attention_needs};

/* ---- Rotary embedding, and appending to a cache ---- */

static void describe_rotary(frl_cl_builder *builder)
{
    const frl_tensor *x = input(builder, 0);
    describe_turning(builder, "X", builder->layer);
    frl_cl_steady_size(builder, "DEPTH", frl_cl_last_dim(x));
    frl_cl_finish(builder, 1);
    frl_cl_launch_over(builder, "rotary", frl_cl_rotary_source, frl_tensor_count(x), 1);
}

const frl_cl_op frl_cl_rotary_op = {describe_rotary, .finishes = true,
                                    .input_layout = FRL_LAYOUT_STRIDED};

static void describe_append(frl_cl_builder *builder)
{
    const frl_tensor *y = frl_layer_output(builder->layer, 0);
    frl_cl_operand_as(builder, "PAST", input(builder, 0), frl_cl_bits_of(y));
    frl_cl_operand_as(builder, "X", input(builder, 1), frl_cl_bits_of(y));
    frl_cl_operand(builder, "STARTS", input(builder, 2));
    frl_cl_operand_as(builder, "Y", y, frl_cl_bits_of(y));
    frl_cl_size(builder, "PITCH", frl_tensor_dims(input(builder, 0))[2]);
    frl_cl_size(builder, "ADDED", frl_tensor_dims(input(builder, 1))[2]);
    frl_cl_size(builder, "HEADS", frl_tensor_dims(y)[1]);
    frl_cl_size(builder, "LENGTH", frl_tensor_dims(y)[2]);
    frl_cl_steady_size(builder, "DEPTH", frl_cl_last_dim(y));
    frl_cl_launch_over(builder, "append", frl_cl_append_source, frl_tensor_count(y), 1);
}

const frl_cl_op frl_cl_append_op = {describe_append, .only_moves = true};
