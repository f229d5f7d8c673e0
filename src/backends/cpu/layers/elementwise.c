/* Elementwise layers: each as a link, and a workload that is a chain of them and nothing else. */
#include "backends/cpu/fusion/chain.h"

enum {
    /* Of a row that is worth starting with a few elements by themselves. */
    LONG_ROW_BYTES = 4096,
    MOST_SHARING_ROWS = 16,
    CACHE_BYTES_A_CYCLE = 32,
};

static frl_function function_of(const frl_layer *layer)
{
    return (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
}

static frl_cpu_map_fn *float_kernel(const frl_cpu_kernels *kernels, const frl_layer *layer)
{
    if (frl_layer_op(layer) == FRL_OP_CLAMP)
        return kernels->clamp_f32;
    const size_t function = function_of(layer);
    return function < FRL_COUNT_OF(kernels->function_f32) ? kernels->function_f32[function] : NULL;
}

static bool is_all_float(const frl_layer *layer)
{
    return frl_cpu_is_f32(frl_layer_input(layer, 0)) && frl_cpu_is_f32(frl_layer_output(layer, 0));
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    if (frl_cpu_ufunc_for(&cpu->kernels, layer))
        return true;
    if (!is_all_float(layer))
        return frl_cpu_supports_integer_link(layer, reason);
    return float_kernel(&cpu->kernels, layer) || frl_cpu_refuse_function(layer, reason);
}

frl_cpu_math frl_cpu_math_of(const frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_cpu_scales scales = frl_cpu_scales_of(layer);
    frl_cpu_math math = {
        .alpha = (float)frl_layer_float(layer, FRL_ATTR_ALPHA),
        .beta = (float)frl_layer_float(layer, FRL_ATTR_BETA),
        .least = frl_cpu_least(layer),
        .most = frl_cpu_most(layer),
        .a = frl_cpu_source_of(x),
        .range = frl_cpu_range_of(layer),
        .rounding = (frl_rounding)frl_layer_int(layer, FRL_ATTR_ROUNDING),
        .a_bytes = frl_cpu_element_bytes(x),
        .y_bytes = frl_cpu_element_bytes(frl_layer_output(layer, 0)),
    };
    for (size_t i = 0; i < FRL_COUNT_OF(math.scales); i++) {
        const frl_cpu_scale by = frl_cpu_scale_at(&scales, i);
        math.scales[i] = by.scale;
        math.multipliers[i] = by.multiplier;
        math.shifts[i] = by.shift;
    }
    return math;
}

frl_error *frl_cpu_link_create(frl_cpu_build *build, const frl_layer *layer, frl_cpu_link *link)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_function function = function_of(layer);
    link->math = frl_cpu_math_of(layer);
    link->cycles = 2.5;
    if (frl_cpu_ufunc_for(kernels, layer))
        return frl_cpu_ufunc_link_create(build, layer, link);
    if (!is_all_float(layer))
        return frl_cpu_integer_link_create(build, layer, link);
    link->kernel = float_kernel(kernels, layer);
    if (function >= FRL_FN_SQRT && function <= FRL_FN_GELU_TANH)
        link->cycles = 10;
    return NULL;
}

typedef struct elementwise_step {
    frl_cpu_step step;
    frl_cpu_chain chain;
    /* Of the rows of all planes together, and of one row. */
    frl_cpu_split rows, columns;
} elementwise_step;

/* A caller's arrays seldom start on a cache line, and a vector that straddles two costs double. */
static void run_block(const frl_cpu_chain *chain, const frl_cpu_task *task, frl_cpu_block block)
{
    const size_t bytes = chain->output.element_bytes;
    const bool rows_align = chain->rank <= 2 && chain->output.strides[1] % FRL_CACHE_LINE == 0;
    if ((chain->rank == 1 || rows_align) && chain->link_count == 1 &&
        block.columns.count * bytes >= LONG_ROW_BYTES) {
        const uintptr_t start = (uintptr_t)task->call->outputs[0] + block.columns.first * bytes;
        frl_cpu_block lead = block;
        lead.columns.count = -start % FRL_CACHE_LINE / bytes;
        if (lead.columns.count)
            frl_cpu_chain_finish(chain, task, lead);
        block.columns.first += lead.columns.count;
        block.columns.count -= lead.columns.count;
    }
    frl_cpu_chain_finish(chain, task, block);
}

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
        run_block(&self->chain, task, block);
    }
}

/* Whether every row reads one row of an operand, which is too long to stay in the cache. */
static bool shares_long_row(const frl_cpu_chain *chain)
{
    if (chain->dims[1] < 2 || chain->dims[0] * chain->widest <= FRL_CPU_DISTANT_BYTES / 4)
        return false;
    for (size_t i = 0; i < chain->links->arity; i++) {
        const frl_cpu_operand *operand = chain->links->operands[i];
        if (operand->strides[0] && !operand->strides[1])
            return true;
    }
    return false;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    elementwise_step *self = (elementwise_step *)build->step;
    frl_cpu_chain *chain = &self->chain;
    FRL_TRY(frl_cpu_chain_create(build, chain));
    const size_t lanes = build->cpu->kernels.lanes;
    const size_t columns = chain->dims[0];
    const size_t rows = frl_tensor_count(frl_layer_output(build->whole, 0)) / columns;
    const double moving = 2.0 * (double)chain->widest / CACHE_BYTES_A_CYCLE;
    const double cycles =
        (double)rows * (double)frl_round_up(columns, lanes) * FRL_MAX(chain->cycles, moving);
    const size_t tasks = frl_cpu_plan_tasks(build, cycles);
    const size_t most = chain->link_count > 1 ? FRL_CPU_BLOCK_BYTES / 3 / chain->widest : SIZE_MAX;
    self->columns = (frl_cpu_split){
        columns, frl_cpu_block_size(build, columns, frl_divide_up(tasks, rows), most, 4 * lanes)};
    self->rows = (frl_cpu_split){rows, frl_cpu_block_size(build, rows, tasks, most / columns, 1)};
    if (chain->link_count == 1 && shares_long_row(chain)) {
        self->columns.size = frl_cpu_block_size(build, columns, tasks,
                                                FRL_CPU_BLOCK_BYTES / chain->widest, 4 * lanes);
        self->rows.size = FRL_MIN(chain->dims[1], MOST_SHARING_ROWS);
    }
    self->step.tasks = frl_cpu_span_count(self->rows) * frl_cpu_span_count(self->columns);
    self->step.run = run;
    frl_cpu_chain_reserve(build, chain, self->rows.size * self->columns.size);
    if (frl_layer_has(build->layer, FRL_ATTR_FUNCTION))
        *kernel = frl_function_name(function_of(build->layer));
    return NULL;
}

const frl_cpu_op frl_cpu_elementwise_op = {supports, NULL, create, sizeof(elementwise_step), true};
