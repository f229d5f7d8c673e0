/* Feeds a long segment to the device a few milliseconds at a time.
 *
 * OpenCL cannot take a command back, so a cancelled run lasts as long as what is already queued. At
 * most two batches are: the host waits for one while the next keeps the device busy. A launch that
 * is too long for a batch is cut by work-groups. Kernels differ a hundredfold in speed, so each job
 * is taken to be slow until its batches show otherwise. Once they have, a short segment is one
 * batch, and is never waited for here. */
#include <math.h>

#include "megakernel.h"
#include "support/clock.h"

enum {
    BATCH_NS = 3 * 1000 * 1000,
    FIRST_BATCH_WORK = 8 * 1000 * 1000,
    LEAST_BATCH_WORK = 2 * 1000 * 1000,
    /* From one batch, since a host that was kept waiting finds the device's work done at once. */
    MOST_SPEED_UP = 4,
    ELEMENT_WORK = 16, /* of reading or writing a value, against one multiply-add */
    /* The work-groups that fill one compute unit of a GPU. A processor's core takes one. */
    GPU_GROUPS_PER_UNIT = 32,
};

static double count_of(const frl_tensor *tensor)
{
    return (double)frl_tensor_count(tensor);
}

static double dim_of(const frl_tensor *tensor, int axis)
{
    return (double)FRL_MAX(frl_tensor_dims(tensor)[axis], 1);
}

static double terms_per_output(const frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_op op = frl_layer_op(layer);
    if (op == FRL_OP_CONV || op == FRL_OP_TRANSPOSE_CONV)
        return count_of(frl_layer_input(layer, 1)) / dim_of(frl_layer_input(layer, 1), 0);
    if (op == FRL_OP_MATMUL)
        return dim_of(x, frl_tensor_rank(x) - (frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A) ? 2 : 1));
    if (op == FRL_OP_ATTENTION || op == FRL_OP_CACHED_ATTENTION) {
        const frl_tensor *past = frl_layer_input(layer, FRL_ATTENTION_PAST_KEYS);
        return 2 * (dim_of(frl_layer_input(layer, 1), 2) + (past ? dim_of(past, 2) : 0));
    }
    if (op == FRL_OP_RECURRENT)
        return dim_of(frl_layer_input(layer, FRL_RECURRENT_WEIGHTS), 0);
    if (op == FRL_OP_TOP_K)
        return ELEMENT_WORK * dim_of(x, (int)frl_layer_int(layer, FRL_ATTR_AXIS));
    size_t axes = 0;
    const int64_t *window =
        op == FRL_OP_POOL ? frl_layer_ints(layer, FRL_ATTR_WINDOW, &axes) : NULL;
    double terms = 1;
    for (size_t i = 0; i < axes; i++)
        terms *= (double)window[i];
    return terms;
}

double frl_cl_work_of(const frl_layer *layer, const frl_tensor *output)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const double read = x && !frl_tensor_is_constant(x) ? count_of(x) : 0;
    return count_of(output) * (terms_per_output(layer) + ELEMENT_WORK) + read * ELEMENT_WORK;
}

static double batch_work(const frl_cl_job *job)
{
    const double learned = atomic_load_explicit(&job->batch_work, memory_order_relaxed);
    return learned > 0 ? learned : FIRST_BATCH_WORK;
}

static void learn_speed(const frl_cl_batches *batches, frl_cl_batch batch, uint64_t elapsed_ns)
{
    const double fitting = batch.work * BATCH_NS / (double)FRL_MAX(elapsed_ns, 1);
    for (size_t i = batch.first_call; i < batch.end_call; i++) {
        frl_cl_job *job = (frl_cl_job *)batches->calls[i]->data;
        const double work =
            FRL_MIN(FRL_MAX(fitting, LEAST_BATCH_WORK), MOST_SPEED_UP * batch_work(job));
        atomic_store_explicit(&job->batch_work, (float)work, memory_order_relaxed);
    }
}

void frl_cl_batches_retire(frl_cl_batches *batches, uint64_t end_ns)
{
    FRL_CL_RELEASE(batches->cl, Event, batches->earlier.end);
    if (batches->earlier.end) {
        learn_speed(batches, batches->earlier, end_ns - batches->start_ns);
        batches->start_ns = frl_now_ns();
    }
    batches->earlier = batches->open;
    batches->open = (frl_cl_batch){0};
}

/* A step waits for others to share its launch, unless the batch's `end` is wanted. */
static frl_error *queue(frl_cl_batches *batches, frl_cl_range range, cl_event *end)
{
    if (batches->launch->is_step) {
        FRL_TRY(frl_cl_add_step(batches));
        return end ? frl_cl_queue_steps(batches, end) : NULL;
    }
    FRL_TRY(frl_cl_queue_steps(batches, NULL));
    frl_call_count(batches->calls[batches->call], FRL_CL_LAUNCHES, !range.first_group);
    return frl_cl_enqueue(batches->cl, batches->runner->queue, range, end);
}

frl_error *frl_cl_batches_add(frl_cl_batches *batches)
{
    const frl_cl *cl = batches->cl;
    const frl_cl_launch *launch = batches->launch;
    const frl_cl_job *job = batches->calls[batches->call]->data;
    frl_cl_batch *open = &batches->open;
    const double group_work = job->work / (double)job->launch_count / (double)launch->groups;
    const double groups_at_once =
        (double)FRL_MAX(cl->device.units, 1) * (cl->device.is_gpu ? GPU_GROUPS_PER_UNIT : 1);
    const double fitting = ceil(batch_work(job) / group_work / groups_at_once) * groups_at_once;
    const size_t left = launch->groups - batches->group;
    const size_t groups = launch->is_step ? left : (size_t)FRL_MIN(fitting, (double)left);
    const frl_cl_range range = {*batches->kernel, groups, launch->group_size, batches->group};
    batches->group += groups;
    open->first_call = open->end_call ? open->first_call : batches->call;
    open->end_call = batches->call + 1;
    open->work += (double)groups * group_work;
    open->fullness += (double)groups * group_work / batch_work(job);
    const bool closes = batches->group < launch->groups || open->fullness >= 1;
    FRL_TRY(queue(batches, range, closes ? &open->end : NULL));
    if (closes && !batches->earlier.end)
        frl_cl_batches_retire(batches, 0);
    return NULL;
}

void frl_cl_batches_end(frl_cl_batches *batches, uint64_t end_ns)
{
    const uint64_t elapsed_ns = end_ns - batches->start_ns;
    frl_cl_batch rest = batches->earlier.end ? batches->earlier : batches->open;
    rest.work = batches->earlier.work + batches->open.work;
    rest.end_call = FRL_MAX(rest.end_call, batches->open.end_call);
    FRL_CL_RELEASE(batches->cl, Event, batches->earlier.end);
    FRL_CL_RELEASE(batches->cl, Event, batches->open.end);
    if (rest.end || elapsed_ns > 2 * (uint64_t)BATCH_NS)
        learn_speed(batches, rest, elapsed_ns);
}
