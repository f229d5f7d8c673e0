#include "dynamic.h"

#include <math.h>

#include "winograd.h"

enum {
    /* So that any sum fits in 32 bits. */
    MOST_DEPTH = INT32_MAX / (UINT8_MAX * UINT8_MAX),
    /* With less of any, converting costs what integer arithmetic saves. */
    LEAST_WEIGHTS = 8 * 1024,
    LEAST_DEPTH = 32,
    LEAST_COLUMNS = 32,
};

const frl_tensor *frl_cpu_byte_weights(const frl_tensor *weights, int axis)
{
    const frl_tensor *bytes = frl_tensor_quantised_source(weights);
    if (!bytes || !frl_cpu_is_q8(bytes) || !frl_tensor_count(bytes) ||
        frl_tensor_count(bytes) / frl_cpu_dim(bytes, axis) > MOST_DEPTH)
        return NULL;
    return frl_tensor_scale_count(bytes) == 1 || frl_tensor_scale_axis(bytes) == axis ? bytes
                                                                                      : NULL;
}

bool frl_cpu_gains_by_int8_input(const frl_tensor *weights, int axis)
{
    if (!frl_tensor_allows_int8_input(weights) || !frl_cpu_byte_weights(weights, axis))
        return false;
    const size_t count = frl_tensor_count(weights);
    const size_t columns = frl_cpu_dim(weights, axis);
    return count >= LEAST_WEIGHTS && columns >= LEAST_COLUMNS && count / columns >= LEAST_DEPTH;
}

static frl_cpu_scope scope_of_conv(const frl_cpu *cpu, const frl_layer *layer)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    bool is_pointwise = true;
    for (size_t i = 0; i < 2; i++)
        is_pointwise &=
            frl_cpu_is_pointwise(frl_cpu_axis_of(layer, i, frl_cpu_dim(filter, (int)i + 1)));
    if (is_pointwise)
        return FRL_CPU_EACH_ROW;
    /* Winograd's method in floats beats products of int16. */
    return cpu->kernels.dot_depth == 4 || !frl_cpu_has_winograd_window(layer) ? FRL_CPU_EACH_IMAGE
                                                                              : FRL_CPU_UNQUANTISED;
}

frl_cpu_scope frl_cpu_scope_of(const frl_cpu *cpu, const frl_layer *layer)
{
    const bool is_conv = frl_layer_op(layer) == FRL_OP_CONV;
    if (!is_conv && frl_layer_op(layer) != FRL_OP_MATMUL)
        return FRL_CPU_UNQUANTISED;
    const frl_tensor *weights = frl_layer_input(layer, 1);
    const int rank = frl_tensor_rank(weights);
    const bool is_plain = is_conv ? rank == 4 && frl_cpu_dim(weights, 3) > 1
                                  : frl_cpu_extent(weights, 0, rank - 2) == 1 &&
                                        !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A);
    const int axis = is_conv ? 0 : rank - (frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) ? 2 : 1);
    if (!is_plain || !frl_cpu_is_f32(frl_layer_input(layer, 0)))
        return FRL_CPU_UNQUANTISED;
    if (frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT))
        return frl_cpu_byte_weights(weights, axis) ? FRL_CPU_WHOLE_TENSOR : FRL_CPU_UNQUANTISED;
    if (!frl_cpu_gains_by_int8_input(weights, axis))
        return FRL_CPU_UNQUANTISED;
    return is_conv ? scope_of_conv(cpu, layer) : FRL_CPU_EACH_ROW;
}

void frl_cpu_columns_take_encoding(frl_cpu_columns columns, const frl_tensor *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        columns.scales[i] = frl_tensor_scale(bytes, i);
        columns.zeros[i] = frl_tensor_zero_point(bytes, i);
    }
}

/* Nothing is rescaled to integers, which leaves two of the arrays spare and full of zeros. */
frl_cpu_columns frl_cpu_columns_for_sums(frl_cpu_columns columns)
{
    columns.bias = columns.shifts;
    columns.totals = columns.multipliers;
    return columns;
}

frl_cpu_real_sums frl_cpu_real_sums_of(frl_cpu_columns columns, frl_cpu_span span, const int32_t *x)
{
    return (frl_cpu_real_sums){
        .columns = span.count,
        .x = x,
        .x_stride = span.count * sizeof *x,
        .totals = frl_cpu_columns_for_sums(columns).totals + span.first,
        .scales = columns.scales + span.first,
        .bias = (const float *)columns.bias + span.first,
    };
}

frl_cpu_encoding frl_cpu_encoding_for(frl_cpu_limits limits)
{
    float below = 0;
    float above = 0;
    memcpy(&below, &limits.below, sizeof below);
    memcpy(&above, &limits.above, sizeof above);
    const float width = below + above;
    const float scale = isinf(width) ? below / UINT8_MAX + above / UINT8_MAX : width / UINT8_MAX;
    if (!isfinite(scale) || scale == 0)
        return (frl_cpu_encoding){scale == 0 ? 1 : NAN, 0};
    const int32_t zero = (int32_t)rintf(below / scale);
    return (frl_cpu_encoding){scale, FRL_MIN(zero, UINT8_MAX)};
}

void frl_cpu_quantise_each_row(const frl_cpu_kernels *kernels, const frl_cpu_rows *rows,
                               frl_cpu_encoding *encodings)
{
    frl_cpu_rows row = {1, rows->columns};
    /* Apart, so that one row's divisions overlap the next row's search. */
    for (size_t i = 0; i < rows->rows; i++) {
        frl_cpu_limits limits = {0};
        row.a = (const char *)rows->a + i * rows->a_stride;
        kernels->widen_limits(&row, &limits);
        encodings[i] = frl_cpu_encoding_for(limits);
    }
    for (size_t i = 0; i < rows->rows; i++) {
        row.a = (const char *)rows->a + i * rows->a_stride;
        row.y = (char *)rows->y + i * rows->y_stride;
        kernels->quantise_input(&row, encodings[i]);
    }
}
