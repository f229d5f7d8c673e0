/* Runs a segment with one call on the pool.
 *
 * The segment's tasks are numbered in one sequence, and a step may start once as many are done as
 * come before it. Each thread has a share of every step's tasks, in the same place each time, so
 * that it mostly reads what it wrote itself; when that is gone it takes from the others. Nothing
 * waits for a particular worker, so one that wakes late, or never, only makes the run slower.
 *
 * A shared step's check runs on thread 0 beside the tasks, and counts as one more task after them,
 * so that no later step reuses the memory that it reads. So does the explanation of a failure.
 *
 * Every thread asks before each task whether the run is cancelled. A task that stops early has
 * heard so, and then so does whoever would read what it left half done. */
#include <sched.h>
#include <stdatomic.h>

#include "backends/cpu/cpu.h"
#include "support/clock.h"

enum {
    /* Of the shared steps together: less does not pay for waking anyone. */
    LEAST_POOL_CYCLES = 60000,
    /* Between runs that follow so closely the workers stay awake, and then less will do. */
    BUSY_NS = 100 * 1000,
    LEAST_BUSY_CYCLES = 16000,
    PAUSES_BEFORE_YIELD = 2000,
};

#define ABANDONED (SIZE_MAX / 2)

typedef struct counter {
    _Alignas(FRL_CACHE_LINE) atomic_size_t value;
} counter;

typedef struct runner_state {
    uint64_t last_small_ns; /* when a segment between the two bounds last began */
    counter done;
    counter claimed[]; /* for each thread's share: tasks below this number are taken */
} runner_state;

typedef struct segment {
    const frl_cpu *cpu;
    const frl_call *const *calls;
    size_t count;
    size_t shared_end; /* no step from here on is shared */
    runner_state *state;
    frl_error *error;
    atomic_bool has_failed;
} segment;

frl_error *frl_cpu_open_runner(void *state, void **runner)
{
    const frl_cpu *cpu = state;
    *runner =
        frl_context_allocate(cpu->context, sizeof(runner_state) + cpu->threads * sizeof(counter));
    if (!*runner)
        return frl_out_of_memory();
    ((runner_state *)*runner)->last_small_ns = 0;
    return NULL;
}

void frl_cpu_close_runner(void *state, void *runner)
{
    const frl_cpu *cpu = state;
    frl_context_release(cpu->context, runner);
}

static frl_cpu_task task_of(const frl_call *call, size_t thread)
{
    const frl_cpu_step *step = call->data;
    char *scratch =
        step->scratch_bytes ? (char *)call->scratch + thread * step->scratch_bytes : NULL;
    return (frl_cpu_task){call, &step->cpu->kernels, 0, scratch};
}

static size_t rounds_of(const frl_cpu_step *step)
{
    return FRL_MAX(step->rounds, 1);
}

static bool may_fail(const frl_cpu_step *step)
{
    return step->check || step->explain;
}

static frl_error *check(const frl_call *call)
{
    const frl_cpu_step *step = call->data;
    frl_error *error = step->check ? step->check(step, call) : NULL;
    return error ? frl_call_error(call, error) : NULL;
}

static frl_error *explain(const frl_call *call)
{
    const frl_cpu_step *step = call->data;
    return frl_call_error(call, step->explain(step, call));
}

static frl_error *run_alone(const frl_call *call)
{
    const frl_cpu_step *step = call->data;
    if (frl_call_is_cancelled(call))
        return NULL;
    FRL_TRY(check(call));
    frl_cpu_task task = task_of(call, 0);
    atomic_bool has_failed = false;
    task.is_alone = true;
    task.has_failed = &has_failed;
    for (bool asks = step->check; task.round < rounds_of(step); task.round++) {
        for (task.index = 0; task.index < step->tasks; task.index++, asks = true) {
            if (asks && frl_call_is_cancelled(call))
                return NULL;
            step->run(step, &task);
            task.keeps_scratch = true;
        }
    }
    if (atomic_load_explicit(&has_failed, memory_order_relaxed))
        return explain(call);
    frl_call_finished(call);
    return NULL;
}

static bool claim(counter *claimed, size_t first, size_t end, size_t *number)
{
    size_t seen = atomic_load_explicit(&claimed->value, memory_order_relaxed);
    do {
        *number = FRL_MAX(seen, first);
        if (*number >= end)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&claimed->value, &seen, *number + 1,
                                                    memory_order_relaxed, memory_order_relaxed));
    return true;
}

/* Returns how many tasks were done when the wait ended. */
static size_t await(runner_state *state, size_t target)
{
    for (unsigned pauses = 0;; pauses++) {
        const size_t done = atomic_load_explicit(&state->done.value, memory_order_acquire);
        if (done >= target)
            return done;
        if (pauses < PAUSES_BEFORE_YIELD)
            frl_spin_pause();
        else
            sched_yield();
    }
}

static size_t report(runner_state *state, size_t tasks)
{
    return atomic_fetch_add_explicit(&state->done.value, tasks, memory_order_release) + tasks;
}

static void run_shared(segment *run, frl_cpu_task task, size_t start, size_t thread)
{
    const frl_cpu_step *step = task.call->data;
    const size_t threads = run->cpu->threads;
    task.has_failed = &run->has_failed;
    for (size_t turn = 0; turn < threads; turn++) {
        const size_t owner = (thread + turn) % threads;
        const size_t first = start + (size_t)((uint64_t)step->tasks * owner / threads);
        const size_t end = start + (size_t)((uint64_t)step->tasks * (owner + 1) / threads);
        size_t finished = 0;
        for (size_t number = 0; claim(&run->state->claimed[owner], first, end, &number);
             finished++) {
            task.index = number - start;
            if (!frl_call_is_cancelled(task.call))
                step->run(step, &task);
            task.keeps_scratch = true;
        }
        if (finished && report(run->state, finished) >= start + step->tasks)
            return;
    }
}

static void help(segment *run, size_t thread)
{
    size_t start = 0;
    for (size_t i = 0; i < run->shared_end; i++) {
        const frl_cpu_step *step = run->calls[i]->data;
        if (!step->is_shared) {
            start++;
            continue;
        }
        frl_cpu_task task = task_of(run->calls[i], thread);
        for (; task.round < rounds_of(step); task.round++, start += step->tasks) {
            const size_t done = await(run->state, start);
            if (done >= ABANDONED)
                return;
            if (done < start + step->tasks)
                run_shared(run, task, start, thread);
        }
        start += may_fail(step);
    }
}

/* Returns false if the run ends here. `start` moves on past the step's tasks. */
static bool lead_shared(segment *run, const frl_call *call, size_t *start)
{
    const frl_cpu_step *step = call->data;
    for (frl_cpu_task task = task_of(call, 0); task.round < rounds_of(step); task.round++) {
        if (frl_call_is_cancelled(call))
            return false;
        if (!task.round && (run->error = check(call)))
            return false;
        run_shared(run, task, *start, 0);
        *start += step->tasks;
        await(run->state, *start);
    }
    /* Unless this step can fail, the others may be in a later one already, and have set the flag.
     */
    if (step->explain && atomic_load_explicit(&run->has_failed, memory_order_relaxed)) {
        run->error = explain(call);
        return false;
    }
    frl_call_finished(call);
    return true;
}

/* Thread 0 also runs the steps that are not shared, each of which counts as one task. */
static void lead(segment *run)
{
    size_t start = 0;
    size_t unreported = 0;
    bool goes_on = true;
    for (size_t i = 0; i < run->count && goes_on; i++) {
        const frl_cpu_step *step = run->calls[i]->data;
        if (!step->is_shared) {
            run->error = run_alone(run->calls[i]);
            goes_on = !run->error;
            unreported++;
            continue;
        }
        if (unreported)
            report(run->state, unreported);
        start += unreported;
        goes_on = lead_shared(run, run->calls[i], &start);
        unreported = may_fail(step);
    }
    if (!goes_on)
        report(run->state, ABANDONED);
}

static void take_part(void *argument, size_t thread)
{
    segment *run = argument;
    if (!thread) {
        lead(run);
    } else if (thread < run->cpu->threads) {
        frl_cpu_affinity before;
        frl_cpu_move_thread(&run->cpu->affinity, &before);
        help(run, thread);
        frl_cpu_move_thread(&before, NULL);
    }
}

static bool is_worth_sharing(runner_state *state, double cycles)
{
    if (cycles < LEAST_BUSY_CYCLES || cycles >= LEAST_POOL_CYCLES)
        return cycles >= LEAST_POOL_CYCLES;
    const uint64_t before = state->last_small_ns;
    state->last_small_ns = frl_now_ns();
    return state->last_small_ns - before < BUSY_NS;
}

static frl_error *run_segment(const frl_cpu *cpu, const frl_call *const *calls, size_t count)
{
    segment run = {.cpu = cpu, .calls = calls, .count = count};
    double shared_cycles = 0;
    for (size_t i = 0; i < count && run.cpu->threads > 1; i++) {
        const frl_cpu_step *step = calls[i]->data;
        if (step->is_shared) {
            shared_cycles += step->cycles;
            run.shared_end = i + 1;
        }
    }
    if (!count || !is_worth_sharing(calls[0]->runner_state, shared_cycles)) {
        for (size_t i = 0; i < count; i++)
            FRL_TRY(run_alone(calls[i]));
        return NULL;
    }
    run.state = calls[0]->runner_state;
    atomic_store_explicit(&run.state->done.value, 0, memory_order_relaxed);
    for (size_t thread = 0; thread < run.cpu->threads; thread++)
        atomic_store_explicit(&run.state->claimed[thread].value, 0, memory_order_relaxed);
    frl_pool_run(run.cpu->pool, take_part, &run);
    return run.error;
}

frl_error *frl_cpu_run_segment(void *state, const frl_call *const *calls, size_t count)
{
    const frl_cpu *cpu = state;
    frl_cpu_affinity before;
    frl_cpu_move_thread(&cpu->affinity, &before);
    frl_error *error = run_segment(cpu, calls, count);
    frl_cpu_move_thread(&before, NULL);
    return error;
}
