/* Elementwise layers: each as a link, and a workload that is a chain of them and nothing else. */
#include <math.h>

#include "backends/cpu/fusion/chain.h"
#include "numerics/elements.h"

enum {
    TABLE_ENTRIES = 256,
    /* Beyond this a shifted byte, or the sum of two, would not fit in 32 bits. */
    MOST_LEFT_SHIFT = 22,
};

static frl_function function_of(const frl_layer *layer)
{
    return (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
}

static frl_rounding rounding_of(const frl_layer *layer)
{
    return (frl_rounding)frl_layer_int(layer, FRL_ATTR_ROUNDING);
}

static frl_cpu_map_fn *float_kernel(const frl_cpu_kernels *kernels, const frl_layer *layer)
{
    if (frl_layer_op(layer) == FRL_OP_CLAMP)
        return kernels->clamp_f32;
    const size_t function = function_of(layer);
    return function < FRL_COUNT_OF(kernels->function_f32) ? kernels->function_f32[function] : NULL;
}

static bool supports_quantised_binary(const frl_layer *layer, frl_reason *reason)
{
    const frl_function function = function_of(layer);
    if (function != FRL_FN_ADD && function != FRL_FN_SUB && function != FRL_FN_MUL)
        return frl_cpu_refuse_function(layer, reason);
    if (!frl_cpu_check_type(frl_layer_input(layer, 1), reason) ||
        !frl_cpu_check_rescale(layer, reason))
        return false;
    if (function == FRL_FN_MUL || rounding_of(layer) == FRL_ROUNDING_FLOAT)
        return true;
    if (frl_layer_int(layer, FRL_ATTR_LEFT_SHIFT) > MOST_LEFT_SHIFT ||
        frl_cpu_scale_of(layer, 0).shift < 31 || frl_cpu_scale_of(layer, 1).shift < 31)
        return frl_refuse(reason, "the scaled operands may not fit in 32 bits");
    return true;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_op op = frl_layer_op(layer);
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (frl_cpu_ufunc_for(&cpu->kernels, layer))
        return true;
    if (!frl_cpu_check_type(x, reason))
        return false;
    if (op == FRL_OP_TABLE) {
        if (!frl_tensor_is_constant(frl_layer_input(layer, 1)))
            return frl_refuse(reason, "the table is not a constant");
        return frl_cpu_element_bytes(y) == 1 || frl_cpu_element_bytes(y) == 4 ||
               frl_refuse(reason, "it has no table of %s", frl_type_name(frl_tensor_type(y)));
    }
    if ((op == FRL_OP_UNARY || op == FRL_OP_BINARY) &&
        (frl_cpu_is_f32(x) ? !float_kernel(&cpu->kernels, layer) : op == FRL_OP_UNARY))
        return frl_cpu_refuse_function(layer, reason);
    if (!frl_cpu_check_type(y, reason))
        return false;
    if (op == FRL_OP_BINARY && !frl_cpu_is_f32(x))
        return supports_quantised_binary(layer, reason);
    size_t factors = 0;
    frl_layer_ints(layer, FRL_ATTR_MULTIPLIERS, &factors);
    return factors <= 1 ||
           frl_refuse(reason, "it rescales only by one factor for the whole tensor");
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

/* Any function of one byte is a table. */
static frl_error *make_table(frl_cpu_build *build, const frl_layer *layer, frl_cpu_link *link)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    const size_t bytes = frl_cpu_element_bytes(y);
    const size_t flip = (size_t)link->math.a.flip;
    char *table = frl_cpu_allocate(build, TABLE_ENTRIES, bytes);
    if (!table)
        return frl_out_of_memory();
    const void *given = NULL;
    if (frl_layer_op(layer) == FRL_OP_TABLE)
        FRL_TRY(frl_workload_constant(build->workload, frl_layer_input(layer, 1), &given));
    for (size_t i = 0; i < TABLE_ENTRIES; i++) {
        if (given)
            memcpy(table + (i ^ flip) * bytes, (const char *)given + i * bytes, bytes);
        else
            frl_store_int(table, frl_tensor_type(y), i ^ flip,
                          convert(frl_layer_op(layer), &link->math, (int64_t)i - (int64_t)flip));
    }
    link->math.table = table;
    link->kernel = bytes == 1 ? build->cpu->kernels.table_bytes : build->cpu->kernels.table_words;
    return NULL;
}

static void choose_quantised_binary(const frl_cpu_kernels *kernels, const frl_layer *layer,
                                    frl_cpu_link *link)
{
    const bool is_float = link->math.rounding == FRL_ROUNDING_FLOAT;
    link->math.b = frl_cpu_source_of(frl_layer_input(layer, 1));
    link->math.subtract = function_of(layer) == FRL_FN_SUB;
    link->math.left_shift = (int32_t)frl_layer_int(layer, FRL_ATTR_LEFT_SHIFT);
    link->cycles = is_float ? 5 : 8;
    if (function_of(layer) == FRL_FN_MUL)
        link->kernel = is_float ? kernels->mul_q8_float : kernels->mul_q8_fixed;
    else
        link->kernel = is_float ? kernels->add_q8_float : kernels->add_q8_fixed;
}

static void choose_from_float(const frl_cpu_kernels *kernels, const frl_layer *layer,
                              frl_cpu_link *link)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_function function = function_of(layer);
    if (frl_cpu_is_f32(y)) {
        link->kernel = float_kernel(kernels, layer);
        if (function >= FRL_FN_SQRT && function <= FRL_FN_GELU_TANH)
            link->cycles = 10;
        return;
    }
    const bool is_cast = frl_layer_op(layer) == FRL_OP_CAST;
    const bool is_even = !is_cast && !frl_layer_int(layer, FRL_ATTR_TIES_AWAY);
    link->kernel = is_even ? kernels->quantise_even : kernels->quantise_truncating;
    link->math.alpha = is_cast ? 0 : nextafterf(0.5F, 0);
    link->math.scales[0] = is_cast || !frl_tensor_scale_count(y) ? 1 : frl_tensor_scale(y, 0);
    link->math.range.zero = is_cast ? 0 : link->math.range.zero;
    link->cycles = 6;
}

static void choose_to_float(const frl_cpu_kernels *kernels, const frl_layer *layer,
                            frl_cpu_link *link)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const bool is_cast = frl_layer_op(layer) == FRL_OP_CAST;
    link->kernel = kernels->dequantise;
    link->math.scales[0] = is_cast || !frl_tensor_scale_count(x) ? 1 : frl_tensor_scale(x, 0);
    link->math.a.zero = is_cast ? link->math.a.flip : link->math.a.zero;
}

frl_error *frl_cpu_link_create(frl_cpu_build *build, const frl_layer *layer, frl_cpu_link *link)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_op op = frl_layer_op(layer);
    const frl_tensor *x = frl_layer_input(layer, 0);
    frl_cpu_math *math = &link->math;
    *math = (frl_cpu_math){
        .alpha = (float)frl_layer_float(layer, FRL_ATTR_ALPHA),
        .beta = (float)frl_layer_float(layer, FRL_ATTR_BETA),
        .least = frl_cpu_least(layer),
        .most = frl_cpu_most(layer),
        .a = frl_cpu_source_of(x),
        .range = frl_cpu_range_of(layer),
        .rounding = rounding_of(layer),
    };
    for (size_t i = 0; i < FRL_COUNT_OF(math->scales); i++) {
        const frl_cpu_scale by = frl_cpu_scale_of(layer, i);
        math->scales[i] = by.scale;
        math->multipliers[i] = by.multiplier;
        math->shifts[i] = by.shift;
    }
    link->cycles = 2.5;
    if (frl_cpu_ufunc_for(kernels, layer))
        return frl_cpu_ufunc_link_create(build, layer, link);
    if (frl_cpu_is_f32(x))
        choose_from_float(kernels, layer, link);
    else if (op == FRL_OP_BINARY)
        choose_quantised_binary(kernels, layer, link);
    else if (op != FRL_OP_TABLE && frl_cpu_is_f32(frl_layer_output(layer, 0)))
        choose_to_float(kernels, layer, link);
    else
        return make_table(build, layer, link);
    return NULL;
}

typedef struct elementwise_step {
    frl_cpu_step step;
    frl_cpu_chain chain;
    /* Of the rows of all planes together, and of one row. */
    frl_cpu_split rows, columns;
} elementwise_step;

static void run(const void *step, const frl_cpu_task *task)
{
    const elementwise_step *self = step;
    const size_t pieces = frl_cpu_span_count(self->columns);
    const size_t plane_rows = self->chain.dims[1];
    frl_cpu_span rows = frl_cpu_span_of(self->rows, task->index / pieces);
    frl_cpu_block block = {.columns = frl_cpu_span_of(self->columns, task->index % pieces)};
    for (; rows.count; rows.first += block.rows.count, rows.count -= block.rows.count) {
        block.plane = rows.first / plane_rows;
        block.rows.first = rows.first % plane_rows;
        block.rows.count = FRL_MIN(rows.count, plane_rows - block.rows.first);
        frl_cpu_chain_finish(&self->chain, task, block);
    }
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    elementwise_step *self = (elementwise_step *)build->step;
    frl_cpu_chain *chain = &self->chain;
    FRL_TRY(frl_cpu_chain_create(build, chain));
    const size_t lanes = build->cpu->kernels.lanes;
    const size_t columns = chain->dims[0];
    const size_t rows = frl_tensor_count(frl_layer_output(build->whole, 0)) / columns;
    const double cycles = (double)rows * (double)frl_round_up(columns, lanes) * chain->cycles;
    const size_t tasks = frl_cpu_plan_tasks(build, cycles);
    const size_t most = chain->link_count > 1 ? FRL_CPU_BLOCK_BYTES / 3 / chain->widest : SIZE_MAX;
    self->columns = (frl_cpu_split){
        columns, frl_cpu_block_size(build, columns, frl_divide_up(tasks, rows), most, 4 * lanes)};
    self->rows = (frl_cpu_split){rows, frl_cpu_block_size(build, rows, tasks, most / columns, 1)};
    self->step.tasks = frl_cpu_span_count(self->rows) * frl_cpu_span_count(self->columns);
    self->step.run = run;
    frl_cpu_chain_reserve(build, chain, self->rows.size * self->columns.size);
    if (frl_layer_has(build->layer, FRL_ATTR_FUNCTION))
        *kernel = frl_function_name(function_of(build->layer));
    return NULL;
}

const frl_cpu_op frl_cpu_elementwise_op = {supports, NULL, create, sizeof(elementwise_step), true};
