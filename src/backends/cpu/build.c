/* What every operator needs to make a workload: slots, scratch, and a share of the threads. */
#include "cpu.h"

enum {
    /* Below this, handing work and its data to another core costs more than it saves. */
    LEAST_SHARED_CYCLES = 8000,
    LEAST_TASK_CYCLES = 4000,
    /* The estimate takes the data to be in the cache, and from memory it is several times this. */
    MOST_TASK_CYCLES = 1000 * 1000,
    /* Enough that a slow thread's work can be taken from it. */
    TASKS_PER_THREAD = 4,
};

size_t frl_cpu_member_count(const frl_layer *whole)
{
    return frl_layer_op(whole) == FRL_OP_FUSED ? frl_layer_member_count(whole) : 1;
}

const frl_layer *frl_cpu_member(const frl_layer *whole, size_t index)
{
    return frl_layer_op(whole) == FRL_OP_FUSED ? frl_layer_member(whole, index) : whole;
}

frl_error *frl_cpu_create_step(frl_cpu_build *build, const frl_cpu_op *op, const char **kernel)
{
    frl_cpu_step *step = build->step = frl_workload_allocate(build->workload, op->step_bytes);
    if (!step)
        return frl_out_of_memory();
    step->cpu = build->cpu;
    step->tasks = 1;
    *kernel = frl_op_name(frl_layer_op(build->layer));
    FRL_TRY(op->create(build, kernel));
    step->is_shared &= step->tasks > 1;
    return NULL;
}

size_t frl_cpu_slot(const frl_cpu_build *build, const frl_tensor *tensor)
{
    if (build->is_pipelined && tensor == frl_layer_input(build->layer, 0))
        return 0;
    size_t slot = 0;
    while (slot + 1 < frl_layer_input_count(build->whole) &&
           frl_layer_input(build->whole, slot) != tensor)
        slot++;
    return slot + build->is_pipelined;
}

size_t frl_cpu_reserve(frl_cpu_build *build, size_t bytes)
{
    const size_t offset = build->step->scratch_bytes;
    size_t end = 0;
    if (!frl_checked_add(offset, bytes, &end) || !frl_checked_add(end, FRL_CACHE_LINE - 1, &end))
        end = SIZE_MAX;
    build->step->scratch_bytes = end - end % FRL_CACHE_LINE;
    return offset;
}

void *frl_cpu_allocate(frl_cpu_build *build, size_t count, size_t size)
{
    size_t bytes = 0;
    if (!frl_checked_mul(FRL_MAX(count, 1), size, &bytes))
        return NULL;
    return frl_workload_allocate(build->workload, bytes);
}

size_t frl_cpu_plan_long_tasks(frl_cpu_build *build, double cycles)
{
    const size_t threads = build->cpu->threads;
    build->step->cycles = cycles;
    build->step->is_shared = threads > 1 && !build->is_pipelined && cycles >= LEAST_SHARED_CYCLES;
    if (!build->step->is_shared)
        return 1;
    const size_t tasks =
        (size_t)FRL_MIN(cycles / LEAST_TASK_CYCLES, (double)(threads * TASKS_PER_THREAD));
    return tasks < threads ? tasks : tasks - tasks % threads;
}

size_t frl_cpu_plan_tasks(frl_cpu_build *build, double cycles)
{
    const size_t tasks = frl_cpu_plan_long_tasks(build, cycles);
    const size_t short_tasks = (size_t)FRL_MIN(cycles / MOST_TASK_CYCLES, (double)INT32_MAX);
    if (build->is_pipelined || short_tasks <= tasks)
        return tasks;
    return frl_round_up(short_tasks, build->cpu->threads);
}

size_t frl_cpu_block_size(const frl_cpu_build *build, size_t units, size_t blocks, size_t most,
                          size_t multiple)
{
    const size_t needed = frl_divide_up(units, FRL_MAX(most, multiple));
    if (needed > blocks)
        blocks = frl_round_up(needed, build->step->is_shared ? build->cpu->threads : 1);
    const size_t size = frl_round_up(frl_divide_up(units, blocks), multiple);
    return FRL_MIN(size, units);
}

frl_cpu_split frl_cpu_split_evenly(frl_cpu_build *build, size_t units, double unit_cycles,
                                   size_t unit_bytes)
{
    const size_t tasks = frl_cpu_plan_tasks(build, (double)units * unit_cycles);
    const size_t most = unit_bytes ? FRL_CPU_BLOCK_BYTES / unit_bytes : units;
    const frl_cpu_split split = {units, frl_cpu_block_size(build, units, tasks, most, 1)};
    build->step->tasks = frl_cpu_span_count(split);
    return split;
}
