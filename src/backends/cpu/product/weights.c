#include "weights.h"

#include <math.h>
#include <stdlib.h>

#include "numerics/elements.h"

enum {
    COLUMN_ARRAYS = 5
};

size_t frl_cpu_columns_bytes(size_t count)
{
    return COLUMN_ARRAYS * frl_round_up(count, FRL_CPU_MOST_LANES) * sizeof(int32_t);
}

frl_cpu_columns frl_cpu_columns_at(const void *memory, size_t count)
{
    int32_t *words = (int32_t *)memory;
    const size_t each = frl_round_up(count, FRL_CPU_MOST_LANES);
    return (frl_cpu_columns){words, (float *)(words + each), words + 2 * each, words + 3 * each,
                             words + 4 * each};
}

void frl_cpu_columns_set_scale(frl_cpu_columns columns, size_t index, frl_cpu_scale by)
{
    columns.scales[index] = by.scale;
    columns.multipliers[index] = by.multiplier;
    columns.shifts[index] = by.shift;
}

frl_error *frl_cpu_columns_fill(const frl_cpu_build *build, frl_cpu_columns columns, size_t count,
                                size_t channels)
{
    const frl_tensor *weights = frl_layer_input(build->layer, 1);
    const frl_tensor *bias = frl_layer_input(build->layer, 2);
    const void *values = NULL;
    if (bias)
        FRL_TRY(frl_workload_constant(build->workload, bias, &values));
    const size_t bias_count = bias ? frl_tensor_count(bias) : 0;
    for (size_t i = 0; i < count && bias; i++)
        memcpy(&columns.bias[i], (const int32_t *)values + i % bias_count, sizeof(int32_t));
    if (frl_cpu_is_f32(weights))
        return NULL;
    const frl_cpu_scales scales = frl_cpu_scales_of(build->layer);
    for (size_t i = 0; i < count; i++) {
        frl_cpu_columns_set_scale(columns, i, frl_cpu_scale_at(&scales, i % channels));
        columns.zeros[i] = frl_tensor_zero_point(weights, i % channels);
    }
    return NULL;
}

static int64_t total_weight(const frl_cpu_matrix *matrix, int32_t zero, size_t column)
{
    int64_t total = 0;
    for (size_t k = 0; k < matrix->segments * matrix->segment_length; k++) {
        const size_t index = column * matrix->column_step + k * matrix->depth_step;
        const frl_type type = matrix->element == FRL_CPU_U8 ? FRL_UINT8 : FRL_INT8;
        total += llabs(frl_load_int(matrix->data, type, index) - zero);
    }
    return total;
}

/* Whether a column's result is the same for both sums, and so for all between them. */
static bool is_same_result(const frl_cpu_finish *finish, const frl_cpu_columns *columns,
                           size_t column, int64_t a, int64_t b)
{
    const frl_cpu_scale by = {columns->scales[column], columns->multipliers[column],
                              columns->shifts[column]};
    return !finish->result.keep_sums && llabs(a) <= UINT32_MAX && llabs(b) <= UINT32_MAX &&
           frl_cpu_rescale_one(a, by, finish->rounding, finish->result.range) ==
               frl_cpu_rescale_one(b, by, finish->rounding, finish->result.range);
}

frl_error *frl_cpu_fit_sums(const frl_layer *layer, const frl_cpu_matrix *matrix,
                            const frl_cpu_columns *columns, size_t count)
{
    const frl_cpu_finish finish = frl_cpu_finish_of(layer);
    const int64_t largest_input = FRL_MAX(matrix->input_zero, UINT8_MAX - matrix->input_zero);
    const int64_t worst = (int64_t)(matrix->segments * matrix->segment_length) * UINT8_MAX;
    for (size_t i = 0; i < count && matrix->element != FRL_CPU_F32; i++) {
        const int64_t bias = columns->bias[i];
        int64_t swing = worst * largest_input;
        if (swing + llabs(bias) > INT32_MAX && matrix->data)
            swing = total_weight(matrix, columns->zeros[i], i) * largest_input;
        if (swing + llabs(bias) <= INT32_MAX)
            continue;
        const int64_t sign = bias < 0 ? -1 : 1;
        const int64_t fitting = sign * (INT32_MAX - swing);
        if (swing > INT32_MAX ||
            !is_same_result(&finish, columns, i, fitting - sign * swing, bias + sign * swing))
            return frl_error_create(FRL_ERROR_UNSUPPORTED,
                                    "the sums of output channel %zu may not fit in 32 bits", i);
        columns->bias[i] = (int32_t)fitting;
    }
    return NULL;
}

static bool check_integer_weights(const frl_tensor *weights, int axis, frl_reason *reason)
{
    const frl_type type = frl_tensor_type(weights);
    if (frl_tensor_scale_count(weights) > 1 && frl_tensor_scale_axis(weights) != axis)
        return frl_refuse(reason, "the weights' scales run along axis %d, not the output channels",
                          frl_tensor_scale_axis(weights));
    const int64_t least = frl_type_min(type);
    for (size_t i = 0, count = frl_tensor_scale_count(weights); i < count; i++) {
        const int32_t zero = frl_tensor_zero_point(weights, i);
        if (zero < least || zero > least + UINT8_MAX)
            return frl_refuse(reason, "the zero point %d is no %s", (int)zero, frl_type_name(type));
    }
    return true;
}

static bool gives_sums(const frl_layer *layer)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    return frl_tensor_type(y) == FRL_INT32 && !frl_tensor_scale_count(y);
}

bool frl_cpu_check_weighted(const frl_layer *layer, int axis, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *weights = frl_layer_input(layer, 1);
    const frl_tensor *bias = frl_layer_input(layer, 2);
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (!frl_cpu_check_type(x, reason))
        return false;
    const bool is_float = frl_cpu_is_f32(x);
    if (is_float ? !frl_cpu_is_f32(weights) : !frl_cpu_is_q8(weights))
        return frl_refuse(reason, "it does not multiply %s by %s",
                          frl_type_name(frl_tensor_type(x)),
                          frl_type_name(frl_tensor_type(weights)));
    if (bias && !frl_tensor_is_constant(bias))
        return frl_refuse(reason, "the bias is not a constant");
    if (bias && frl_tensor_type(bias) != (is_float ? FRL_FLOAT32 : FRL_INT32))
        return frl_refuse(reason, "it does not take a bias of %s with %s",
                          frl_type_name(frl_tensor_type(bias)), frl_type_name(frl_tensor_type(x)));
    if (is_float)
        return frl_cpu_check_same_type(layer, reason);
    if (!check_integer_weights(weights, axis, reason))
        return false;
    if (gives_sums(layer))
        return (isinf(frl_cpu_least(layer)) && isinf(frl_cpu_most(layer))) ||
               frl_refuse(reason, "it does not clamp int32 sums");
    if (!frl_cpu_is_q8(y))
        return frl_refuse(reason, "it does not rescale sums to %s",
                          frl_type_name(frl_tensor_type(y)));
    return frl_cpu_check_type(y, reason) && frl_cpu_check_rescale(layer, reason);
}

/* A constant that is also an operand of the run, as in x * x, must stay at hand. */
static bool is_only_packed(const frl_layer *whole, const frl_layer *user,
                           const frl_tensor *constant)
{
    for (size_t m = 0; m < frl_cpu_member_count(whole); m++) {
        const frl_layer *member = frl_cpu_member(whole, m);
        for (size_t i = 0; i < (member == user ? 1 : frl_layer_input_count(member)); i++)
            if (frl_layer_input(member, i) == constant)
                return false;
    }
    return true;
}

void frl_cpu_weighted_needs(const frl_layer *whole, frl_needs *needs)
{
    for (size_t m = 0; m < frl_cpu_member_count(whole); m++) {
        const frl_layer *member = frl_cpu_member(whole, m);
        for (size_t i = 1; i <= 2 && !frl_cpu_is_elementwise(member); i++) {
            const frl_tensor *input = frl_layer_input(member, i);
            if (input && frl_tensor_is_constant(input) && is_only_packed(whole, member, input))
                frl_needs_packed(needs, input);
        }
    }
}

static bool has_large_scale(const frl_layer *layer)
{
    size_t count = 0;
    const double *scales = frl_layer_floats(layer, FRL_ATTR_SCALES, &count);
    for (size_t i = 0; i < count; i++)
        if (fabsf((float)scales[i]) >= 1)
            return true;
    return false;
}

frl_cpu_finish frl_cpu_finish_of(const frl_layer *layer)
{
    frl_cpu_finish finish = {
        .result = {.least = frl_cpu_least(layer), .most = frl_cpu_most(layer)}};
    if (frl_cpu_is_q8(frl_layer_output(layer, 0))) {
        finish.result.range = frl_cpu_range_of(layer);
        finish.rounding = (frl_rounding)frl_layer_int(layer, FRL_ATTR_ROUNDING);
        finish.rescales = finish.rounding != FRL_ROUNDING_FLOAT || has_large_scale(layer);
    }
    finish.result.keep_sums = gives_sums(layer);
    return finish;
}

frl_cpu_result frl_cpu_begin_block(const frl_cpu_finish *finish, const frl_cpu_task *task,
                                   frl_cpu_target target, size_t columns)
{
    frl_cpu_result result = finish->result;
    result.y = finish->rescales ? task->scratch + finish->sums : target.y;
    result.stride = finish->rescales ? columns * sizeof(int32_t) : target.stride;
    result.keep_sums |= finish->rescales;
    return result;
}

void frl_cpu_finish_block(const frl_cpu_finish *finish, const frl_cpu_task *task,
                          frl_cpu_target target, size_t rows, frl_cpu_span columns)
{
    if (!finish->rescales)
        return;
    task->kernels->rescale_sums(&(frl_cpu_sums){
        .rows = rows,
        .columns = columns.count,
        .x = (const int32_t *)(task->scratch + finish->sums),
        .y = target.y,
        .x_stride = columns.count * sizeof(int32_t),
        .y_stride = target.stride,
        .rounding = finish->rounding,
        .scales = finish->columns.scales + columns.first,
        .multipliers = finish->columns.multipliers + columns.first,
        .shifts = finish->columns.shifts + columns.first,
        .range = finish->result.range,
    });
}
