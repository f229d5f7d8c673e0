/* Feeds a long segment to the device a few milliseconds at a time.
 *
 * OpenCL cannot take a command back, so a cancelled run lasts as long as what is already queued. At
 * most two batches are: the host waits for one while the next keeps the device busy. A launch that
 * is too long for a batch is cut by work-groups. The size of a batch follows the speed at which the
 * device finishes them, so a short segment is one batch, and is never waited for here. */
#include "base/clock.h"
#include "opencl.h"

enum {
    BATCH_NS = 3 * 1000 * 1000,
    LEAST_BATCH_WORK = 8 * 1000 * 1000,
    ELEMENT_WORK = 16, /* of reading or writing a value, against one multiply-add */
    /* For each compute unit, so that part of a launch still fills the device. */
    LEAST_GPU_GROUPS = 32,
    LEAST_CPU_GROUPS = 4,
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

static double batch_work(const frl_cl *cl)
{
    const double learned = atomic_load_explicit(&cl->batch_work, memory_order_relaxed);
    return FRL_MAX(learned, LEAST_BATCH_WORK);
}

/* It grows only twofold, since a host that was kept waiting finds the device's work done at once.
 */
static void learn_speed(frl_cl *cl, double work, uint64_t elapsed_ns)
{
    const double fitting = work * BATCH_NS / (double)FRL_MAX(elapsed_ns, 1);
    atomic_store_explicit(&cl->batch_work, (float)FRL_MIN(fitting, 2 * batch_work(cl)),
                          memory_order_relaxed);
}

static frl_error *await_earlier(frl_cl_batches *batches)
{
    frl_cl *cl = batches->cl;
    pthread_mutex_unlock(&cl->queue_lock);
    frl_error *error = FRL_CL_CALL(cl, WaitForEvents, 1, &batches->earlier);
    const uint64_t now_ns = frl_now_ns();
    FRL_CL_RELEASE(cl, Event, batches->earlier);
    learn_speed(cl, batches->earlier_work, now_ns - batches->start_ns);
    batches->start_ns = now_ns;
    pthread_mutex_lock(&cl->queue_lock);
    return error;
}

static frl_error *close_batch(frl_cl_batches *batches, cl_event end)
{
    frl_error *error = batches->earlier ? await_earlier(batches) : NULL;
    batches->earlier = end;
    batches->earlier_work = batches->work;
    batches->work = 0;
    return error;
}

frl_error *frl_cl_batches_add(frl_cl_batches *batches, const frl_call *call,
                              const frl_cl_launch *launch, cl_kernel kernel)
{
    const frl_cl *cl = batches->cl;
    const frl_cl_job *job = call->data;
    const double group_work = job->work / (double)job->launch_count / (double)launch->groups;
    const double least_groups = (double)FRL_MAX(cl->device.units, 1) *
                                (cl->device.is_gpu ? LEAST_GPU_GROUPS : LEAST_CPU_GROUPS);
    for (size_t done = 0; done < launch->groups && !frl_call_is_cancelled(call);) {
        const double fitting = FRL_MAX(batch_work(cl) / group_work, least_groups);
        const size_t groups = (size_t)FRL_MIN(fitting, (double)(launch->groups - done));
        const size_t first_item = done * launch->group_size;
        const size_t items = groups * launch->group_size;
        done += groups;
        batches->work += (double)groups * group_work;
        const bool closes = done < launch->groups || batches->work >= batch_work(cl);
        cl_event end = NULL;
        FRL_TRY(FRL_CL_CALL(cl, EnqueueNDRangeKernel, cl->queue, kernel, 1,
                            first_item ? &first_item : NULL, &items, &launch->group_size, 0, NULL,
                            closes ? &end : NULL));
        if (closes)
            FRL_TRY(close_batch(batches, end));
    }
    return NULL;
}

void frl_cl_batches_end(frl_cl_batches *batches)
{
    const double work = batches->earlier_work + batches->work;
    const uint64_t elapsed_ns = frl_now_ns() - batches->start_ns;
    FRL_CL_RELEASE(batches->cl, Event, batches->earlier);
    if (elapsed_ns > 2 * (uint64_t)BATCH_NS && work > LEAST_BATCH_WORK)
        learn_speed(batches->cl, work, elapsed_ns);
}
