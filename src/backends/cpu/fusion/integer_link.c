/* A link of a chain that takes or gives quantised integers: arithmetic, conversions and tables. */
#include <math.h>

#include "chain.h"
#include "numerics/elements.h"

enum {
    BYTE_VALUES = 256,
    /* Beyond this a shifted byte, or the sum of two, would not fit in 32 bits. */
    MOST_LEFT_SHIFT = 22,
};

static frl_function function_of(const frl_layer *layer)
{
    return (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
}

static bool is_fixed_point(const frl_layer *layer)
{
    return frl_layer_int(layer, FRL_ATTR_ROUNDING) != FRL_ROUNDING_FLOAT;
}

const frl_tensor *frl_cpu_tensor_with_scales(const frl_layer *layer)
{
    const frl_op op = frl_layer_op(layer);
    const frl_tensor *integers = op == FRL_OP_QUANTISE     ? frl_layer_output(layer, 0)
                                 : op == FRL_OP_DEQUANTISE ? frl_layer_input(layer, 0)
                                                           : NULL;
    return integers && frl_tensor_scale_count(integers) > 1 ? integers : NULL;
}

/* ---- What the kernels take ------------------------------------------------------------------- */

static bool check_integers(const frl_tensor *tensor, size_t most_bytes, bool is_per_axis,
                           frl_reason *reason)
{
    const frl_type type = frl_tensor_type(tensor);
    if ((!frl_cpu_is_q8(tensor) && type != FRL_INT16 && type != FRL_INT32) ||
        frl_type_size(type) > most_bytes)
        return frl_refuse(reason, "it has no kernel for %s in this layer", frl_type_name(type));
    if (frl_tensor_scale_count(tensor) > 1 && !is_per_axis)
        return frl_refuse(reason, "only weights and conversions may have more than one scale");
    for (size_t i = 0; i < frl_tensor_scale_count(tensor); i++) {
        const int32_t zero = frl_tensor_zero_point(tensor, i);
        if (type == FRL_INT32 ? zero : zero < frl_type_min(type) || zero > frl_type_max(type))
            return frl_refuse(reason, "it does not take the zero point %d in %s", (int)zero,
                              frl_type_name(type));
    }
    return true;
}

/* The furthest that a value may be from its zero point. */
static double reach_of(const frl_tensor *tensor)
{
    const frl_type type = frl_tensor_type(tensor);
    const int64_t zero = frl_tensor_zero_point(tensor, 0);
    return (double)FRL_MAX(frl_type_max(type) - zero, zero - frl_type_min(type));
}

/* A kernel saturates a value before it scales it up, which must not show in the result. */
static bool check_scaling_up(const frl_layer *layer, size_t entry, double reach, frl_reason *reason)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_cpu_scale by = frl_cpu_scale_of(layer, entry);
    if (!is_fixed_point(layer))
        return frl_cpu_element_bytes(y) < 4 || frl_refuse(reason, "it rounds floats to 16 bits");
    return by.shift >= 31 || !by.multiplier || ldexp(reach, 31 - by.shift) < INT32_MAX ||
           by.multiplier > 2 * reach_of(y) ||
           frl_refuse(reason, "the scaled values may not fit in 32 bits");
}

bool frl_cpu_check_rescale_of(const frl_layer *layer, double reach, frl_reason *reason)
{
    return check_integers(frl_layer_output(layer, 0), 4, false, reason) &&
           frl_cpu_check_rescale(layer, reason) && check_scaling_up(layer, 0, reach, reason);
}

static bool supports_binary(const frl_layer *layer, frl_reason *reason)
{
    const frl_function function = function_of(layer);
    const frl_tensor *operands[] = {frl_layer_input(layer, 0), frl_layer_input(layer, 1)};
    if (function != FRL_FN_ADD && function != FRL_FN_SUB && function != FRL_FN_MUL)
        return frl_cpu_refuse_function(layer, reason);
    if (!check_integers(operands[0], 2, false, reason) ||
        !check_integers(operands[1], 2, false, reason) ||
        !check_integers(frl_layer_output(layer, 0), 2, false, reason) ||
        !frl_cpu_check_rescale(layer, reason))
        return false;
    double reach = reach_of(operands[0]) * reach_of(operands[1]);
    if (function != FRL_FN_MUL) {
        if (!is_fixed_point(layer))
            return true;
        reach = 0;
        for (size_t i = 0; i < 2; i++) {
            const frl_cpu_scale by = frl_cpu_scale_of(layer, i);
            const double shifted =
                ldexp(reach_of(operands[i]), (int)frl_layer_int(layer, FRL_ATTR_LEFT_SHIFT));
            const bool fits = by.shift >= 31 && shifted < INT32_MAX;
            reach += fits ? ldexp(shifted * by.multiplier, -by.shift) + 1 : INFINITY;
        }
    }
    if (reach >= INT32_MAX)
        return frl_refuse(reason, "the scaled operands may not fit in 32 bits");
    return check_scaling_up(layer, function == FRL_FN_MUL ? 0 : 2, reach, reason);
}

static bool supports_table(const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (!frl_tensor_is_constant(frl_layer_input(layer, 1)))
        return frl_refuse(reason, "the table is not a constant");
    return frl_cpu_scalar_table(frl_cpu_element_bytes(x), frl_cpu_element_bytes(y)) ||
           frl_refuse(reason, "it has no table of %s", frl_type_name(frl_tensor_type(y)));
}

static bool is_byte_to_byte(const frl_layer *layer)
{
    return frl_cpu_is_q8(frl_layer_input(layer, 0)) && frl_cpu_is_q8(frl_layer_output(layer, 0));
}

bool frl_cpu_supports_integer_link(const frl_layer *layer, frl_reason *reason)
{
    const frl_op op = frl_layer_op(layer);
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (op == FRL_OP_TABLE)
        return supports_table(layer, reason);
    if (op == FRL_OP_BINARY)
        return supports_binary(layer, reason);
    if (op == FRL_OP_UNARY)
        return frl_cpu_refuse_function(layer, reason);
    if (frl_cpu_is_f32(x))
        return check_integers(y, 2, op == FRL_OP_QUANTISE, reason);
    if (frl_cpu_is_f32(y))
        return check_integers(x, 4, op == FRL_OP_DEQUANTISE, reason);
    const size_t most_bytes = op == FRL_OP_RESCALE ? 4 : 1;
    if (!check_integers(x, most_bytes, false, reason) ||
        !check_integers(y, most_bytes, false, reason))
        return false;
    if (frl_cpu_scales_of(layer).fixed_count > 1)
        return frl_refuse(reason, "it rescales only by one factor for the whole tensor");
    return is_byte_to_byte(layer) || frl_cpu_check_rescale_of(layer, reach_of(x), reason);
}

/* ---- Tables ---------------------------------------------------------------------------------- */

/* Its first entry is for the least value, and a kernel's for the bits of zero. */
static frl_error *copy_table(frl_cpu_build *build, const frl_layer *layer, frl_cpu_link *link)
{
    const frl_tensor *entries = frl_layer_input(layer, 1);
    const size_t bytes = frl_tensor_bytes(entries);
    const size_t negative =
        frl_type_is_signed(frl_tensor_type(frl_layer_input(layer, 0))) ? bytes / 2 : 0;
    char *table = frl_cpu_allocate(build, bytes, 1);
    const void *given = NULL;
    if (!table)
        return frl_out_of_memory();
    FRL_TRY(frl_workload_constant(build->workload, entries, &given));
    memcpy(table, (const char *)given + negative, bytes - negative);
    memcpy(table + bytes - negative, given, negative);
    link->math.table = table;
    if (link->math.a_bytes == 1 && link->math.y_bytes == 1)
        return frl_cpu_choose_byte_table(build, link);
    link->kernel = frl_cpu_scalar_table(link->math.a_bytes, link->math.y_bytes);
    link->cycles = 1.5 * (double)build->cpu->kernels.lanes;
    return NULL;
}

/* What a RESCALE, CLAMP or CAST makes of one stored value. */
static int64_t convert(frl_op op, const frl_cpu_math *math, int64_t value)
{
    const frl_cpu_scale by = {math->scales[0], math->multipliers[0], math->shifts[0]};
    if (op == FRL_OP_RESCALE)
        return frl_cpu_rescale_one(value + math->a.flip - math->a.zero, by, math->rounding,
                                   math->range);
    return op == FRL_OP_CAST ? value : FRL_MIN(FRL_MAX(value, math->range.least), math->range.most);
}

static frl_error *make_table(frl_cpu_build *build, const frl_layer *layer, frl_cpu_link *link)
{
    const int32_t flip = link->math.a.flip;
    uint8_t *table = frl_cpu_allocate(build, BYTE_VALUES, 1);
    if (!table)
        return frl_out_of_memory();
    for (int32_t i = 0; i < BYTE_VALUES; i++)
        table[i ^ flip] = (uint8_t)convert(frl_layer_op(layer), &link->math, i - flip);
    link->math.table = table;
    return frl_cpu_choose_byte_table(build, link);
}

/* ---- Arithmetic ------------------------------------------------------------------------------ */

/* Whether the operands' multipliers have 15 bits, and the last is a plain shift. */
static bool is_short_sum(const frl_cpu_math *math)
{
    return math->rounding == FRL_ROUNDING_SINGLE && math->left_shift == 15 &&
           math->shifts[0] == 31 && math->shifts[1] == 31 &&
           !((math->multipliers[0] | math->multipliers[1]) & UINT16_MAX) &&
           math->multipliers[2] == 1 << 30 && math->shifts[2] > 30 && math->shifts[2] <= 60;
}

/* NULL if only the general kernel suits. */
static frl_cpu_map_fn *byte_kernel(const frl_cpu_kernels *kernels, const frl_cpu_math *math,
                                   bool multiplies)
{
    if (math->a_bytes > 1 || math->b_bytes > 1 || math->y_bytes > 1)
        return NULL;
    if (math->rounding == FRL_ROUNDING_FLOAT) {
        if (fmaxf(math->scales[0], math->scales[1]) >= FRL_CPU_MOST_BYTE_SCALE)
            return NULL;
        return multiplies ? kernels->mul_q8_float : kernels->add_q8_float;
    }
    if (multiplies || math->left_shift > MOST_LEFT_SHIFT)
        return NULL;
    return is_short_sum(math) ? kernels->add_q8_short : kernels->add_q8_fixed;
}

static void choose_binary(const frl_cpu_kernels *kernels, const frl_layer *layer,
                          frl_cpu_link *link)
{
    const bool multiplies = function_of(layer) == FRL_FN_MUL;
    link->math.b = frl_cpu_source_of(frl_layer_input(layer, 1));
    link->math.b_bytes = frl_cpu_element_bytes(frl_layer_input(layer, 1));
    link->math.subtract = function_of(layer) == FRL_FN_SUB;
    link->math.left_shift = (int32_t)frl_layer_int(layer, FRL_ATTR_LEFT_SHIFT);
    link->kernel = byte_kernel(kernels, &link->math, multiplies);
    link->cycles = link->kernel ? 4 : 8;
    if (!link->kernel)
        link->kernel = multiplies ? kernels->mul_integers : kernels->add_integers;
}

/* ---- To and from floats ---------------------------------------------------------------------- */

typedef struct axis_kernels {
    frl_cpu_map_fn *by_row, *by_column;
} axis_kernels;

/* The scales are the second operand, and the zero points the third. */
static void run_by_axis(const frl_cpu_rows *rows, const frl_cpu_math *given)
{
    const axis_kernels *kernels = given->table;
    frl_cpu_math math = *given;
    math.by_column = !rows->b_repeats;
    if (math.by_column) {
        kernels->by_column(rows, &math);
        return;
    }
    for (size_t row = 0; row < rows->rows; row++) {
        const char *x = (const char *)rows->a + row * rows->a_stride;
        math.scales[0] = *(const float *)((const char *)rows->b + row * rows->b_stride);
        math.a.zero = *(const int32_t *)((const char *)rows->c + row * rows->c_stride);
        math.range.zero = math.a.zero;
        kernels->by_row(
            &(frl_cpu_rows){1, rows->columns, x, x, (char *)rows->y + row * rows->y_stride}, &math);
    }
}

static frl_error *list_scales(frl_cpu_build *build, const frl_tensor *integers,
                              axis_kernels kernels, frl_cpu_link *link)
{
    const size_t count = frl_tensor_scale_count(integers);
    float *scales = frl_cpu_allocate(build, count, sizeof *scales);
    int32_t *zero_points = frl_cpu_allocate(build, count, sizeof *zero_points);
    axis_kernels *kept = frl_cpu_allocate(build, 1, sizeof *kept);
    if (!scales || !zero_points || !kept)
        return frl_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        scales[i] = frl_tensor_scale(integers, i);
        zero_points[i] = frl_tensor_zero_point(integers, i) + link->math.a.flip;
    }
    *kept = kernels;
    link->math.table = kept;
    link->kernel = run_by_axis;
    link->along_axis[0] = scales;
    link->along_axis[1] = zero_points;
    return NULL;
}

static frl_error *choose_conversion(frl_cpu_build *build, const frl_layer *layer,
                                    frl_cpu_link *link)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const bool quantises = frl_cpu_is_f32(frl_layer_input(layer, 0));
    const frl_tensor *integers = quantises ? frl_layer_output(layer, 0) : frl_layer_input(layer, 0);
    frl_cpu_math *math = &link->math;
    frl_cpu_map_fn *general = quantises ? kernels->quantise_integers : kernels->dequantise_integers;
    frl_cpu_map_fn *of_bytes = quantises ? kernels->quantise_q8 : kernels->dequantise_q8;
    link->kernel = frl_cpu_is_q8(integers) ? of_bytes : general;
    link->cycles = quantises ? 4 : 2.5;
    math->scales[0] = frl_tensor_scale_count(integers) ? frl_tensor_scale(integers, 0) : 1;
    math->ties = frl_layer_int(layer, FRL_ATTR_TIES_AWAY) ? FRL_CPU_TIES_AWAY : FRL_CPU_TIES_EVEN;
    if (frl_layer_op(layer) == FRL_OP_CAST) {
        math->scales[0] = 1;
        math->ties = FRL_CPU_TRUNCATE;
        math->range.zero = 0;
        math->a.zero = math->a.flip;
    }
    if (frl_layer_op(layer) == FRL_OP_QUANTISE && math->y_bytes == 2 && !math->range.zero &&
        math->range.least == INT16_MIN && math->range.most == INT16_MAX &&
        !frl_cpu_tensor_with_scales(layer))
        link->kernel = kernels->quantise_i16;
    if (!frl_cpu_tensor_with_scales(layer))
        return NULL;
    return list_scales(build, integers, (axis_kernels){link->kernel, general}, link);
}

frl_error *frl_cpu_integer_link_create(frl_cpu_build *build, const frl_layer *layer,
                                       frl_cpu_link *link)
{
    const frl_op op = frl_layer_op(layer);
    if (op == FRL_OP_TABLE)
        return copy_table(build, layer, link);
    if (frl_cpu_is_f32(frl_layer_input(layer, 0)) || frl_cpu_is_f32(frl_layer_output(layer, 0)))
        return choose_conversion(build, layer, link);
    if (op == FRL_OP_BINARY) {
        choose_binary(&build->cpu->kernels, layer, link);
        return NULL;
    }
    if (is_byte_to_byte(layer))
        return make_table(build, layer, link);
    link->kernel = build->cpu->kernels.rescale_integers;
    link->cycles = 6;
    return NULL;
}
