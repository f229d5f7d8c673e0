/* Times a kernel's shortlisted tilings on the device, and keeps the winners in `cache_dir`. */
#include <stdio.h>

#include "kernel.h"
#include "megakernel.h"
#include "support/hash.h"

enum {
    FORMAT_VERSION = 1,
    TIMINGS = 6,      /* of which the least counts */
    STEP_REPEATS = 8, /* in one launch, so that its own cost hardly shows */
};

typedef struct frl_cl_tuned {
    uint64_t kernel; /* as key_of gives it */
    frl_cl_tiling best;
    uint32_t trials;
} tuned;

void frl_cl_consider(frl_cl_shortlist *list, frl_cl_tiling tiling, double cost)
{
    if (list->count == FRL_CL_MOST_TILINGS && cost >= list->costs[list->count - 1])
        return;
    list->count += list->count < FRL_CL_MOST_TILINGS;
    size_t place = list->count - 1;
    for (; place && cost < list->costs[place - 1]; place--) {
        list->costs[place] = list->costs[place - 1];
        list->tilings[place] = list->tilings[place - 1];
    }
    list->costs[place] = cost;
    list->tilings[place] = tiling;
}

/* ---- What is known ---- */

static tuned *find(const frl_cl *cl, uint64_t kernel)
{
    for (size_t i = 0; i < cl->tuned_count; i++) {
        if (cl->tuned[i].kernel == kernel)
            return &cl->tuned[i];
    }
    return NULL;
}

static frl_error *remember(frl_cl *cl, const tuned *result)
{
    tuned *known = find(cl, result->kernel);
    if (!known) {
        tuned *all = frl_arena_grow(&cl->arena, cl->tuned, cl->tuned_count, sizeof *all);
        if (!all)
            return frl_out_of_memory();
        cl->tuned = all;
        known = &all[cl->tuned_count++];
    }
    if (result->trials > known->trials)
        *known = *result;
    return NULL;
}

static uint64_t file_key(const frl_cl *cl)
{
    return frl_hash_word(cl->device.identity, FORMAT_VERSION);
}

frl_error *frl_cl_load_tunings(frl_cl *cl)
{
    size_t bytes = 0;
    tuned *results = frl_context_cache_read(cl->services, "tuning", file_key(cl), &bytes);
    frl_error *error = NULL;
    for (size_t i = 0; results && i < bytes / sizeof *results && !error; i++)
        error = remember(cl, &results[i]);
    frl_context_release(cl->services, results);
    return error;
}

/* The file is read again first, for what other processes have added. */
void frl_cl_save_tunings(frl_cl *cl)
{
    pthread_mutex_lock(&cl->compile_lock);
    if (cl->has_new_tunings && cl->cache_dir) {
        frl_error *error = frl_cl_load_tunings(cl);
        if (!error)
            error = frl_context_cache_write(cl->services, "tuning", file_key(cl), cl->tuned,
                                            cl->tuned_count * sizeof(tuned));
        frl_cl_warn(cl, frl_error_wrap(error, "the tuning is not kept"));
    }
    cl->has_new_tunings = false;
    pthread_mutex_unlock(&cl->compile_lock);
}

/* ---- Measuring ---- */

/* From its first element to its last, rounded up to whole words. */
static size_t reach_of(const frl_tensor *tensor)
{
    size_t last = 0;
    for (int axis = 0; tensor && frl_tensor_count(tensor) && axis < frl_tensor_rank(tensor); axis++)
        last += (size_t)((frl_tensor_dims(tensor)[axis] - 1) * frl_tensor_strides(tensor)[axis]);
    return frl_round_up((last + 1) * (tensor ? frl_cl_element_size(tensor) : 1), FRL_CACHE_LINE);
}

/* Tilings whose launches follow one another in the builder's job. */
typedef struct entrants {
    const frl_cl_shortlist *list;
    bool are_steps;
    size_t count;
    size_t launch_counts[FRL_CL_MOST_TILINGS];
} entrants;

static frl_error *time_alone(const frl_cl *cl, const frl_cl_launch *launch, size_t count,
                             const frl_call *call, uint64_t *time)
{
    frl_error *error = NULL;
    for (; count-- && !error; launch = launch->next) {
        frl_cl_range range = {NULL, launch->groups, launch->group_size};
        uint64_t own = 0;
        error = frl_cl_bind(cl, launch, call, &range.kernel);
        if (!error)
            error = frl_cl_time(cl, cl->queue, range, &own);
        FRL_CL_RELEASE(cl, Kernel, range.kernel);
        *time += own;
    }
    return error;
}

static frl_error *time_as_steps(frl_cl *cl, const frl_cl_launch *first, size_t count,
                                const frl_call *call, uint64_t *time)
{
    cl_kernel kernel = NULL;
    FRL_TRY(frl_cl_bind(cl, first, call, &kernel));
    frl_cl_batches batches = {cl, call->runner_state, &call, 1, .kernel = &kernel};
    frl_cl_rewind_steps(batches.runner->steps);
    frl_error *error = NULL;
    for (size_t i = 0; i < STEP_REPEATS * count && !error; i++) {
        batches.launch = i % count ? batches.launch->next : first;
        error = frl_cl_add_step(&batches);
    }
    frl_cl_range range;
    if (!error)
        error = frl_cl_bind_steps(&batches, &range);
    if (!error)
        error = frl_cl_time(cl, cl->queue, range, time);
    *time /= STEP_REPEATS;
    FRL_CL_RELEASE(cl, Kernel, kernel);
    return frl_cl_drain(cl, cl->queue, error);
}

/* A tiling that the device will not launch simply loses. */
static uint64_t time_of(frl_cl *cl, const frl_cl_launch *first, size_t count, const frl_call *call)
{
    uint64_t least = UINT64_MAX;
    frl_error *error = NULL;
    for (int i = 0; i < TIMINGS && !error; i++) {
        uint64_t time = 0;
        error = first->is_step ? time_as_steps(cl, first, count, call, &time)
                               : time_alone(cl, first, count, call, &time);
        least = error ? least : FRL_MIN(least, time);
    }
    frl_cl_warn(cl, frl_error_wrap(error, "a tiling is passed over"));
    return least;
}

static size_t fastest(const frl_cl_builder *builder, const frl_call *call, const entrants *entered)
{
    frl_cl *cl = builder->cl;
    const frl_cl_launch *launch = builder->job->launches;
    size_t best = 0;
    uint64_t times[FRL_CL_MOST_TILINGS] = {0};
    for (size_t index = 0; launch; index++) {
        if (frl_workload_is_cancelled(builder->workload))
            return best;
        const frl_cl_tiling *tiling = &entered->list->tilings[index];
        times[index] = time_of(cl, launch, entered->launch_counts[index], call);
        best = times[index] < times[best] ? index : best;
        frl_context_log(cl->services, FRL_LOG_DEBUG,
                        "tile %dx%d, group %dx%dx%d, unroll %d: %.2f us, for a cost of %.0f",
                        tiling->tile_rows, tiling->tile_columns, tiling->group_rows,
                        tiling->group_columns, tiling->slices, tiling->unroll,
                        (double)times[index] * 1e-3, entered->list->costs[index]);
        for (size_t i = 0; i < entered->launch_counts[index]; i++)
            launch = launch->next;
    }
    const frl_tensor *y = frl_layer_output(call->layer, 0);
    frl_context_log(cl->services, FRL_LOG_INFO,
                    "tuned the %s that gives %s: %.1f us, from %.1f us, among %zu tilings",
                    frl_op_name(frl_layer_op(frl_cl_main_member(call->layer))),
                    frl_shape_text_of(frl_tensor_rank(y), frl_tensor_dims(y)).text,
                    (double)times[best] * 1e-3, (double)times[0] * 1e-3, entered->count);
    return best;
}

/* The operands lie one after another in a buffer of ordinary values, then the output and scratch.
 */
static frl_error *race(const frl_cl_builder *builder, const entrants *entered, size_t *best)
{
    frl_cl *cl = builder->cl;
    const frl_layer *layer = builder->whole;
    frl_cl_buffer buffer = {0};
    void *handles[FRL_CL_MOST_ARGUMENTS];
    size_t offsets[FRL_CL_MOST_ARGUMENTS];
    const size_t inputs = frl_layer_input_count(layer);
    for (size_t i = 0; i <= inputs; i++) {
        const frl_tensor *tensor =
            i < inputs ? frl_layer_input(layer, i) : frl_layer_output(layer, 0);
        handles[i] = &buffer;
        offsets[i] = buffer.bytes;
        buffer.bytes += reach_of(tensor && !frl_tensor_is_constant(tensor) ? tensor : NULL);
    }
    frl_cl_runner runner = {cl->queue};
    const frl_call call = {.layer = layer,
                           .data = builder->job,
                           .runner_state = &runner,
                           .inputs = handles,
                           .outputs = handles + inputs,
                           .input_offsets = offsets,
                           .output_offsets = offsets + inputs,
                           .scratch = &buffer,
                           .scratch_offset = buffer.bytes};
    buffer.bytes += builder->job->scratch_bytes;
    const uint32_t ordinary = 0x3e2a3d5b; /* as a float, two fp16s or four bytes */
    FRL_TRY(frl_cl_create_memory(cl, 0, buffer.bytes, NULL, &buffer.memory));
    frl_error *error = FRL_CL_CALL(cl, EnqueueFillBuffer, cl->queue, buffer.memory, &ordinary,
                                   sizeof ordinary, 0, buffer.bytes, 0, NULL, NULL);
    cl_program program = NULL;
    if (!error)
        error = frl_cl_compile_trials(cl, builder->job, entered->are_steps, &program);
    if (!error)
        *best = fastest(builder, &call, entered);
    frl_cl_free_steps(cl, runner.steps);
    FRL_CL_RELEASE(cl, Program, program);
    FRL_CL_RELEASE(cl, MemObject, buffer.memory);
    return error;
}

/* ---- Choosing ---- */

static uint64_t key_of(frl_cl_builder *builder, const frl_cl_tunable *kernel)
{
    builder->gives_key = true;
    kernel->describe(builder, kernel->problem, kernel->tilings.tilings[0]);
    builder->gives_key = false;
    const char *text = builder->job->launches ? builder->job->launches->definitions : "";
    frl_cl_empty_job(builder->job);
    return frl_hash_bytes(kernel->family, text, strlen(text));
}

static bool lists(const frl_cl_shortlist *list, frl_cl_tiling tiling)
{
    for (size_t i = 0; i < list->count; i++) {
        if (!memcmp(&list->tilings[i], &tiling, sizeof tiling))
            return true;
    }
    return false;
}

/* `builder->job` takes the launches that race, and is left empty. */
static frl_cl_tiling tune(frl_cl_builder *builder, const frl_cl_tunable *kernel,
                          const frl_cl_shortlist *list, uint64_t key)
{
    frl_cl *cl = builder->cl;
    size_t best = 0;
    entrants entered = {list, kernel->steps.count, FRL_MIN(list->count, cl->trials)};
    for (size_t i = 0; i < entered.count; i++) {
        const size_t before = builder->job->launch_count;
        kernel->describe(builder, kernel->problem, list->tilings[i]);
        entered.launch_counts[i] = builder->job->launch_count - before;
    }
    frl_error *error = builder->error ? NULL : race(builder, &entered, &best);
    frl_cl_empty_job(builder->job);
    if (builder->error || (!error && frl_workload_is_cancelled(builder->workload)))
        return list->tilings[0]; /* the race was not run to its end */
    if (!error)
        error = remember(cl, &(tuned){key, list->tilings[best], (uint32_t)cl->trials});
    cl->has_new_tunings |= !error;
    frl_cl_warn(cl, frl_error_wrap(error, "a kernel is left untuned"));
    return list->tilings[best];
}

static frl_cl_tiling choose(frl_cl_builder *builder, const frl_cl_tunable *kernel)
{
    const frl_cl *cl = builder->cl;
    frl_cl_shortlist all = kernel->steps.count ? kernel->steps : kernel->tilings;
    for (size_t i = 0; i < kernel->additions.count && !kernel->steps.count; i++)
        frl_cl_consider(&all, kernel->additions.tilings[i], kernel->additions.costs[i]);
    if (all.count == 1 || !builder->specialises || !(cl->trials || cl->tuned_count))
        return all.tilings[0];

    /* A step's result has its own key, as a launch may not have that tiling. It can use a launch's.
     */
    const uint64_t launch_key = key_of(builder, kernel);
    const uint64_t key = launch_key + (kernel->steps.count != 0);
    const tuned *known = find(cl, key);
    known = known ? known : find(cl, launch_key);
    if (cl->trials > (known ? known->trials : 0))
        return tune(builder, kernel, &all, key);
    const bool applies =
        known && (lists(&kernel->tilings, known->best) || lists(&kernel->additions, known->best) ||
                  lists(&kernel->steps, known->best));
    return applies ? known->best : all.tilings[0];
}

void frl_cl_launch_best(frl_cl_builder *builder, const frl_cl_tunable *kernel)
{
    pthread_mutex_lock(&builder->cl->compile_lock);
    const frl_cl_tiling best = choose(builder, kernel);
    pthread_mutex_unlock(&builder->cl->compile_lock);
    kernel->describe(builder, kernel->problem, best);
}
