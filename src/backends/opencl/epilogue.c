/* Writes FINISH: the source that takes a kernel's results through their bias, rescale and clamp,
 * then through each fused elementwise layer, and stores them. Every step keeps its own rounding. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "kernel.h"
#include "numerics/half.h"

/* One lane's value in the source, or a name. */
typedef struct term {
    char text[24];
} term;

typedef struct chain {
    frl_cl_builder *builder;
    frl_text source;
    bool loads_ahead; /* the operands from here on, into `held`, by `loads` */
    frl_text held, loads;
    int names;
    bool is_narrow;                   /* every integer on the way fits an int */
    const frl_layer *layer;           /* that is being written */
    const frl_tensor *y;              /* its output */
    const frl_tensor *carried;        /* the last layer's output, or NULL */
    term value;                       /* of `carried` */
    term values[FRL_CL_MOST_MEMBERS]; /* of the members' outputs, so far */
    int results;                      /* that have been taken from the kernel */
} chain;

typedef int32_t entry_fn(const void *owner, size_t channel);

bool frl_cl_is_elementwise(const frl_layer *layer)
{
    return frl_layer_op(layer) >= FRL_OP_UNARY && frl_layer_op(layer) <= FRL_OP_TABLE;
}

int frl_cl_lanes(const frl_cl_builder *builder)
{
    return builder->specialises && frl_cl_last_dim(frl_layer_output(builder->layer, 0)) % 4 == 0
               ? 4
               : 1;
}

/* ---- Terms ---- */

static term new_name(chain *steps)
{
    term name;
    snprintf(name.text, sizeof name.text, "T%d", steps->names++);
    return name;
}

static term lane_of(term name)
{
    term lane;
    snprintf(lane.text, sizeof lane.text, "%.8s[lane]", name.text);
    return lane;
}

static const char *value_type(const chain *steps, bool is_float)
{
    return is_float ? "float" : steps->is_narrow ? "int" : "long";
}

static term declare(chain *steps, bool is_float)
{
    const term name = new_name(steps);
    frl_text_print(&steps->source, "%s %s[LANES]; ", value_type(steps, is_float), name.text);
    return name;
}

static FRL_PRINTF(3, 4) term compute(chain *steps, bool is_float, const char *format, ...)
{
    char expression[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(expression, sizeof expression, format, arguments);
    va_end(arguments);
    const term result = lane_of(declare(steps, is_float));
    frl_text_print(&steps->source, "EACH (lane, LANES) %s = %s; ", result.text, expression);
    return result;
}

static term argument(chain *steps, const char *type, const void *value, size_t bytes)
{
    const term name = new_name(steps);
    frl_cl_value(steps->builder, name.text, type, value, bytes);
    return name;
}

static term real_argument(chain *steps, double value)
{
    return argument(steps, "float", &(float){(float)value}, sizeof(float));
}

static term whole_argument(chain *steps, int64_t value)
{
    return argument(steps, "long", &value, sizeof value);
}

static term size_of(chain *steps, int64_t value)
{
    const term name = new_name(steps);
    frl_cl_size(steps->builder, name.text, value);
    return name;
}

/* `verb` is GET or PUT. */
static void transfer(chain *steps, frl_text *source, const char *verb, const char *operand,
                     frl_cl_pattern pattern, bool is_aligned, term values)
{
    const bool adjoins = pattern.rank && pattern.strides[pattern.rank - 1] == 1;
    frl_cl_set_pattern(steps->builder, operand, pattern);
    frl_text_print(source, "{ const int spot = PLACE(%s, element); ", operand);
    if (steps->builder->specialises && adjoins && is_aligned)
        frl_text_print(source, "%s_SOME(%s, spot, LANES, %s); } ", verb, operand, values.text);
    else
        frl_text_print(source, "%s_APART(%s, spot, %s); } ", verb, operand, values.text);
}

static term load(chain *steps, term operand, bool is_float, frl_cl_pattern pattern, bool is_aligned)
{
    if (!steps->loads_ahead) {
        const term values = declare(steps, is_float);
        transfer(steps, &steps->source, "GET", operand.text, pattern, is_aligned, values);
        return lane_of(values);
    }
    const term name = new_name(steps);
    term values;
    snprintf(values.text, sizeof values.text, "%.8s[slot]", name.text);
    frl_text_print(&steps->held, "%s %s[slots][LANES]; ", value_type(steps, is_float), name.text);
    transfer(steps, &steps->loads, "GET", operand.text, pattern, is_aligned, values);
    return compute(steps, is_float, "%s[lane]", values.text);
}

/* An input of the layer, broadcast to its output. */
static term input(chain *steps, size_t index)
{
    const frl_tensor *tensor = frl_layer_input(steps->layer, index);
    if (tensor == steps->carried)
        return steps->value;
    for (size_t i = 0; i < frl_layer_member_count(steps->builder->whole); i++) {
        if (frl_layer_output(frl_layer_member(steps->builder->whole, i), 0) == tensor)
            return steps->values[i];
    }
    const term operand = new_name(steps);
    frl_cl_operand(steps->builder, operand.text, tensor);
    return load(steps, operand, frl_cl_is_float(tensor), frl_cl_broadcast(tensor, steps->y, 0),
                frl_cl_row_alignment(steps->builder->cl, tensor));
}

/* An int32 that has `count` values, along `axis` of the output. */
static term by_channel(chain *steps, entry_fn *entry, const void *owner, size_t count, int axis)
{
    if (count <= 1)
        return argument(steps, "int", &(int32_t){entry(owner, 0)}, sizeof(int32_t));
    int32_t *table = frl_cl_new_table(steps->builder, count * sizeof *table);
    for (size_t i = 0; table && i < count; i++)
        table[i] = entry(owner, i);
    const term operand = new_name(steps);
    frl_cl_table(steps->builder, operand.text, FRL_INT32, table, count * sizeof *table);
    frl_cl_pattern pattern = {0};
    for (int i = 0; i < frl_tensor_rank(steps->y); i++)
        frl_cl_add_axis(&pattern, frl_tensor_dims(steps->y)[i], i == axis);
    return load(steps, operand, false, pattern, true);
}

/* ---- Quantisation ---- */

static int32_t zero_point_entry(const void *tensor, size_t channel)
{
    return frl_tensor_zero_point(tensor, channel);
}

static int32_t scale_entry(const void *tensor, size_t channel)
{
    const float scale = frl_tensor_scale_count(tensor) ? frl_tensor_scale(tensor, channel) : 1;
    return (int32_t)frl_float_bits(scale);
}

static int32_t factor_entry(const void *layer, size_t channel)
{
    if (frl_layer_int(layer, FRL_ATTR_ROUNDING) != FRL_ROUNDING_FLOAT)
        return (int32_t)frl_layer_ints(layer, FRL_ATTR_MULTIPLIERS, NULL)[channel];
    size_t count = 0;
    const double *scales = frl_layer_floats(layer, FRL_ATTR_SCALES, &count);
    return channel < count ? (int32_t)frl_float_bits((float)scales[channel]) : 0;
}

static int32_t shift_entry(const void *layer, size_t channel)
{
    size_t count = 0;
    const int64_t *shifts = frl_layer_ints(layer, FRL_ATTR_SHIFTS, &count);
    return channel < count ? (int32_t)shifts[channel] : 1;
}

static term of_scales(chain *steps, entry_fn *entry, const frl_tensor *tensor)
{
    size_t count = frl_tensor_scale_count(tensor);
    return by_channel(steps, entry, tensor, count, frl_tensor_scale_axis(tensor));
}

static term centred_input(chain *steps, size_t index)
{
    const frl_tensor *x = frl_layer_input(steps->layer, index);
    const term value = input(steps, index);
    return compute(steps, frl_cl_is_float(x), "%s - %s", value.text,
                   of_scales(steps, zero_point_entry, x).text);
}

static term rescaled(chain *steps, term value)
{
    const int64_t rounding = frl_layer_int(steps->layer, FRL_ATTR_ROUNDING);
    const int last = frl_tensor_rank(steps->y) - 1;
    size_t count = 0;
    frl_layer_floats(steps->layer, FRL_ATTR_SCALES, &count);
    const bool needs_shifts = rounding != FRL_ROUNDING_FLOAT || !steps->builder->specialises;
    if (steps->is_narrow)
        return compute(steps, false, "narrow_rescale(%s, %s)", value.text,
                       by_channel(steps, factor_entry, steps->layer, count, last).text);
    const term method = size_of(steps, rounding);
    const term factor = by_channel(steps, factor_entry, steps->layer, count, last);
    const term shift = by_channel(steps, shift_entry, steps->layer, needs_shifts ? count : 1, last);
    return compute(steps, false, "rescale(%s, %s, %s, %s)", value.text, method.text, factor.text,
                   shift.text);
}

static term held_within(chain *steps, term value, int64_t least, int64_t most)
{
    const term low = whole_argument(steps, least);
    const term high = whole_argument(steps, most);
    return compute(steps, false, "whole_clamp(%s, %s, %s)", value.text, low.text, high.text);
}

/* As the output would hold it. */
static term stored(chain *steps, term value)
{
    const frl_cl_type *type = frl_cl_type_of(frl_tensor_type(steps->y));
    return compute(steps, frl_cl_is_float(steps->y), "%s(%s(%s))", type->read, type->write,
                   value.text);
}

static int64_t saturated(frl_type type, double bound)
{
    if (bound <= (double)frl_type_min(type))
        return frl_type_min(type);
    return bound >= (double)frl_type_max(type) ? frl_type_max(type) : (int64_t)bound;
}

static term saturated_and_clamped(chain *steps, term value)
{
    const frl_type type = frl_tensor_type(steps->y);
    return held_within(steps, value,
                       saturated(type, ceil(frl_layer_float(steps->layer, FRL_ATTR_MIN))),
                       saturated(type, floor(frl_layer_float(steps->layer, FRL_ATTR_MAX))));
}

/* Adds the output's zero point to a value in its scale. */
static term encoded(chain *steps, term value)
{
    const term zero_point = of_scales(steps, zero_point_entry, steps->y);
    if (steps->is_narrow) {
        const frl_type type = frl_tensor_type(steps->y);
        const int64_t least = saturated(type, ceil(frl_layer_float(steps->layer, FRL_ATTR_MIN)));
        const int64_t most = saturated(type, floor(frl_layer_float(steps->layer, FRL_ATTR_MAX)));
        const term low = argument(steps, "int", &(int32_t){(int32_t)least}, sizeof(int32_t));
        const term high = argument(steps, "int", &(int32_t){(int32_t)most}, sizeof(int32_t));
        return compute(steps, false, "narrow_encode(%s, %s, %s, %s)", value.text, zero_point.text,
                       low.text, high.text);
    }
    return saturated_and_clamped(steps,
                                 compute(steps, false, "%s + %s", value.text, zero_point.text));
}

static term clamped(chain *steps, term value)
{
    const double least = frl_layer_float(steps->layer, FRL_ATTR_MIN);
    const double most = frl_layer_float(steps->layer, FRL_ATTR_MAX);
    if (least == -INFINITY && most == INFINITY && steps->builder->specialises)
        return value;
    if (!frl_cl_is_float(steps->y))
        return saturated_and_clamped(steps, stored(steps, value));
    const term low = real_argument(steps, least);
    const term high = real_argument(steps, most);
    return compute(steps, true, "real_clamp(%s, %s, %s)", value.text, low.text, high.text);
}

/* ---- Layers ---- */

static const char *family_of(const frl_layer *layer)
{
    return frl_cl_is_float(frl_layer_input(layer, 0)) ? "real" : "whole";
}

static bool has_half_form(const chain *steps, frl_function function)
{
    return frl_tensor_type(steps->y) == FRL_FLOAT16 && !steps->builder->gives_key &&
           (function == FRL_FN_SIGMOID || function == FRL_FN_SILU || function == FRL_FN_GELU ||
            function == FRL_FN_GELU_TANH);
}

static term unary(chain *steps)
{
    const frl_function function = (frl_function)frl_layer_int(steps->layer, FRL_ATTR_FUNCTION);
    const char *name = frl_function_name(function);
    const term x = input(steps, 0);
    if (function == FRL_FN_NOT && frl_tensor_type(steps->y) == FRL_BOOL)
        return compute(steps, false, "!%s", x.text);
    if (has_half_form(steps, function))
        return compute(steps, true, "half_%s(%s)", name, x.text);
    if (function < FRL_FN_HARD_SIGMOID)
        return compute(steps, frl_cl_is_float(steps->y), "%s_%s(%s)", family_of(steps->layer), name,
                       x.text);
    const term alpha = real_argument(steps, frl_layer_float(steps->layer, FRL_ATTR_ALPHA));
    const term beta = real_argument(steps, frl_layer_float(steps->layer, FRL_ATTR_BETA));
    return compute(steps, true, "real_%s(%s, %s, %s)", name, x.text, alpha.text, beta.text);
}

static term quantised_binary(chain *steps, frl_function function)
{
    const frl_layer *layer = steps->layer;
    const term a = centred_input(steps, 0);
    const term b = centred_input(steps, 1);
    if (function == FRL_FN_MUL)
        return rescaled(steps, compute(steps, false, "whole_mul(%s, %s)", a.text, b.text));
    int32_t by[8] = {[6] = (int32_t)frl_layer_int(layer, FRL_ATTR_LEFT_SHIFT),
                     [7] = (int32_t)frl_layer_int(layer, FRL_ATTR_ROUNDING)};
    for (size_t i = 0; i < 3; i++) {
        by[i] = factor_entry(layer, i);
        by[3 + i] = shift_entry(layer, i);
    }
    const term sign = size_of(steps, function == FRL_FN_SUB ? -1 : 1);
    return compute(steps, false, "%srescale_sum(%s, %s, %s, %s)", steps->is_narrow ? "narrow_" : "",
                   a.text, b.text, sign.text, argument(steps, "int8", by, sizeof by).text);
}

static term binary(chain *steps)
{
    const frl_function function = (frl_function)frl_layer_int(steps->layer, FRL_ATTR_FUNCTION);
    if (frl_layer_int(steps->layer, FRL_ATTR_ROUNDING))
        return encoded(steps, quantised_binary(steps, function));
    const term a = input(steps, 0);
    const term b = input(steps, 1);
    return clamped(steps,
                   compute(steps, frl_cl_is_float(steps->y), "%s_%s(%s, %s)",
                           family_of(steps->layer), frl_function_name(function), a.text, b.text));
}

static term selection(chain *steps)
{
    const term condition = input(steps, 0);
    const term a = input(steps, 1);
    const term b = input(steps, 2);
    return compute(steps, frl_cl_is_float(steps->y), "%s ? %s : %s", condition.text, a.text,
                   b.text);
}

static term cast(chain *steps)
{
    const frl_type type = frl_tensor_type(steps->y);
    const term x = input(steps, 0);
    if (!frl_cl_is_float(frl_layer_input(steps->layer, 0)) || !frl_type_is_integer(type))
        return x;
    return saturated_and_clamped(steps, compute(steps, false, "to_whole(%s)", x.text));
}

static term quantised(chain *steps)
{
    const term x = input(steps, 0);
    const term scale = of_scales(steps, scale_entry, steps->y);
    const term ties_away = size_of(steps, frl_layer_int(steps->layer, FRL_ATTR_TIES_AWAY));
    return encoded(steps, compute(steps, false, "quantise(%s, as_float((int)%s), %s)", x.text,
                                  scale.text, ties_away.text));
}

static term dequantised(chain *steps)
{
    const term x = centred_input(steps, 0);
    return compute(steps, true, "real_mul((float)%s, as_float((int)%s))", x.text,
                   of_scales(steps, scale_entry, frl_layer_input(steps->layer, 0)).text);
}

static term looked_up(chain *steps)
{
    const term x = input(steps, 0);
    const term table = new_name(steps);
    frl_cl_operand(steps->builder, table.text, frl_layer_input(steps->layer, 1));
    return compute(steps, frl_cl_is_float(steps->y), "GET(%s, %s - %" PRId64 ")", table.text,
                   x.text, frl_type_min(frl_tensor_type(frl_layer_input(steps->layer, 0))));
}

/* With the layer's optional input, if it has that. */
static term combined(chain *steps, term value, const char *function, size_t index)
{
    if (!frl_layer_input(steps->layer, index))
        return value;
    const bool is_float = frl_cl_is_float(steps->y);
    return compute(steps, is_float, "%s_%s(%s, %s)", is_float ? "real" : "whole", function,
                   value.text, input(steps, index).text);
}

static term kernel_result(chain *steps)
{
    const frl_op op = frl_layer_op(steps->layer);
    const bool is_product = op == FRL_OP_CONV || op == FRL_OP_TRANSPOSE_CONV || op == FRL_OP_MATMUL;
    term value = compute(steps, frl_cl_is_float(steps->y), "(results)[%slane]",
                         steps->results++ ? "LANES + " : "");
    if (op == FRL_OP_NORMALISE)
        return combined(steps, combined(steps, value, "mul", 1), "add", 2);
    if (is_product)
        value = combined(steps, value, "add", 2);
    if ((is_product || op == FRL_OP_REDUCE) && frl_layer_int(steps->layer, FRL_ATTR_ROUNDING))
        return encoded(steps, rescaled(steps, value));
    return is_product || op == FRL_OP_POOL ? clamped(steps, value) : value;
}

static term result_of(chain *steps)
{
    switch (frl_layer_op(steps->layer)) {
    case FRL_OP_UNARY:
        return unary(steps);
    case FRL_OP_BINARY:
        return binary(steps);
    case FRL_OP_CLAMP:
        return clamped(steps, input(steps, 0));
    case FRL_OP_SELECT:
        return selection(steps);
    case FRL_OP_CAST:
        return cast(steps);
    case FRL_OP_QUANTISE:
        return quantised(steps);
    case FRL_OP_DEQUANTISE:
        return dequantised(steps);
    case FRL_OP_RESCALE:
        return encoded(steps, rescaled(steps, centred_input(steps, 0)));
    case FRL_OP_TABLE:
        return looked_up(steps);
    default:
        return kernel_result(steps);
    }
}

/* ---- Chains ---- */

/* A sum that frl_cl_sum_type keeps in an int is below 2^30, which leaves as much for the bias. */
static bool has_narrow_sums(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *bias = frl_layer_input(layer, 2);
    const int64_t terms = (int64_t)frl_tensor_count(frl_layer_input(layer, 1)) /
                          FRL_MAX(frl_cl_last_dim(frl_layer_output(layer, 0)), 1);
    if (strcmp(frl_cl_sum_type(layer, terms), "int") != 0 ||
        (bias && (!frl_tensor_is_constant(bias) || frl_tensor_type(bias) != FRL_INT32)))
        return false;
    const char *values = NULL;
    if (bias)
        frl_cl_fail(builder,
                    frl_workload_constant(builder->workload, bias, (const void **)&values));
    for (size_t i = 0; values && i < frl_tensor_count(bias); i++) {
        int32_t value = 0;
        memcpy(&value, values + i * sizeof value, sizeof value);
        if (value < -(1 << 30) || value > 1 << 30)
            return false;
    }
    return true;
}

/* Whether every layer goes from bytes to bytes under FRL_ROUNDING_FLOAT. Arithmetic in 64 bits
 * would then cost a GPU more than the products do. */
static bool is_narrow(frl_cl_builder *builder)
{
    for (size_t i = 0; i < frl_cl_member_count(builder->whole); i++) {
        const frl_layer *layer = frl_cl_member(builder->whole, i);
        const frl_op op = frl_layer_op(layer);
        if (frl_cl_relocates(layer))
            continue;
        if (op == FRL_OP_TABLE ? !i : frl_layer_int(layer, FRL_ATTR_ROUNDING) != FRL_ROUNDING_FLOAT)
            return false;
        const frl_tensor *second = frl_layer_input(layer, op == FRL_OP_BINARY);
        if (frl_cl_element_size(frl_layer_input(layer, 0)) > 1 || frl_cl_element_size(second) > 1 ||
            frl_cl_element_size(frl_layer_output(layer, 0)) > 1)
            return false;
        if (!frl_cl_is_elementwise(layer) &&
            !((op == FRL_OP_CONV || op == FRL_OP_MATMUL) && has_narrow_sums(builder)))
            return false;
    }
    return true;
}

/* From here on, `element` counts in the tensor to which the rows of the last result have gone. */
static void relocate(chain *steps)
{
    const int64_t width = frl_cl_last_dim(steps->carried);
    if (frl_layer_op(steps->layer) == FRL_OP_RESHAPE &&
        frl_layer_input(steps->layer, 0) == steps->carried) {
        steps->carried = steps->y;
        return;
    }
    const size_t bytes = frl_tensor_count(steps->y) / (size_t)width * sizeof(int32_t);
    int32_t *destinations = frl_cl_new_table(steps->builder, bytes);
    if (destinations)
        frl_cl_list_destinations(steps->builder->whole, steps->carried, steps->y, destinations);
    steps->loads_ahead = false;
    const term table = new_name(steps);
    const term row = size_of(steps, width);
    frl_cl_table(steps->builder, table.text, FRL_INT32, destinations, bytes);
    frl_text_print(&steps->source, "element = %s_DATA[(uint)element / %s] + (uint)element %% %s; ",
                   table.text, row.text, row.text);
    steps->carried = steps->y;
}

static const char *text_of(const frl_text *text)
{
    return text->length ? text->characters : "";
}

/* `qualifier` is that of `element`. */
static void define_finish(const chain *steps, bool loads_ahead, const char *qualifier)
{
    frl_text *definitions = &steps->builder->definitions;
    if (!loads_ahead) {
        frl_text_print(definitions,
                       "#define FINISH(index, results) do { %sint element = index; %s} while (0)\n",
                       qualifier, steps->source.characters);
        return;
    }
    frl_text_print(
        definitions,
        "#define DECLARE_OPERANDS(slots) %s\n"
        "#define LOAD_OPERANDS(slot, index) do { const int element = index; %s} while (0)\n"
        "#define FINISH_LOADED(slot, index, results) "
        "do { %sint element = index; %s} while (0)\n",
        text_of(&steps->held), text_of(&steps->loads), qualifier, steps->source.characters);
}

static void finish(frl_cl_builder *builder, int lanes, bool loads_ahead)
{
    const frl_text empty = {&builder->cl->allocator};
    chain steps = {builder, empty, loads_ahead, empty, empty};
    steps.is_narrow = builder->specialises && !builder->gives_key && is_narrow(builder);
    const size_t members = frl_cl_member_count(builder->whole);
    const char *qualifier = "const ";
    size_t first = 0;
    while (frl_cl_member(builder->whole, first) != builder->layer)
        first++;
    for (size_t i = first; i < members; i++) {
        steps.layer = frl_cl_member(builder->whole, i);
        steps.y = frl_layer_output(steps.layer, 0);
        if (frl_cl_relocates(steps.layer)) {
            if (i + 1 == members || !frl_cl_relocates(frl_cl_member(builder->whole, i + 1)))
                relocate(&steps);
            qualifier = "";
            continue;
        }
        steps.value = result_of(&steps);
        if (i + 1 < members)
            steps.value = steps.values[i] = stored(&steps, steps.value);
        steps.carried = steps.y;
    }
    const frl_tensor *y = frl_layer_output(builder->whole, 0);
    term values = steps.value;
    *strchr(values.text, '[') = '\0';
    frl_cl_operand(builder, "Y", y);
    transfer(&steps, &steps.source, "PUT", "Y", frl_cl_broadcast(y, y, 0),
             frl_cl_row_alignment(builder->cl, y), values);

    frl_cl_define(builder, "LANES %d", lanes);
    if (steps.source.failed || steps.held.failed || steps.loads.failed)
        frl_cl_fail(builder, frl_out_of_memory());
    else
        define_finish(&steps, loads_ahead, qualifier);
    frl_text_free(&steps.source);
    frl_text_free(&steps.held);
    frl_text_free(&steps.loads);
}

void frl_cl_finish(frl_cl_builder *builder, int lanes)
{
    finish(builder, lanes, false);
}

void frl_cl_finish_in_two(frl_cl_builder *builder, int lanes)
{
    finish(builder, lanes, true);
}

static void describe_map(frl_cl_builder *builder)
{
    const int lanes = frl_cl_lanes(builder);
    builder->aliases = true;
    frl_cl_finish(builder, lanes);
    frl_cl_launch_over(builder, "map", frl_cl_map_source,
                       frl_tensor_count(frl_layer_output(builder->layer, 0)), (size_t)lanes);
}

const frl_cl_op frl_cl_map_op = {describe_map, .finishes = true,
                                 .input_layout = FRL_LAYOUT_STRIDED};
