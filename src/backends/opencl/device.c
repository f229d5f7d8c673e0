/* Finds the device, and makes or adopts a context and queues. */
#include <stdlib.h>
#include <unistd.h>

#include "megakernel.h"

enum {
    MOST_PLATFORMS = 16,
    MOST_DEVICES = 64,
    NO_PLATFORMS = -1001, /* CL_PLATFORM_NOT_FOUND_KHR */
};

bool frl_cl_is_forked(const frl_cl *cl)
{
    return cl->process != getpid();
}

frl_error *frl_cl_check_process(const frl_cl *cl)
{
    if (!frl_cl_is_forked(cl))
        return NULL;
    return frl_error_create(FRL_ERROR_BACKEND, "an OpenCL network cannot be used after a fork");
}

void frl_cl_warn(const frl_cl *cl, frl_error *error)
{
    if (error)
        frl_context_log(cl->services, FRL_LOG_WARNING, "%s", frl_error_message(error));
    frl_error_free(error);
}

static frl_error *list_devices(const frl_cl *cl, cl_device_id *devices, size_t *count)
{
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    cl_int status = cl->api.GetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count);
    if (status == NO_PLATFORMS || (status == CL_SUCCESS && !platform_count))
        return frl_error_create(FRL_ERROR_BACKEND, "no OpenCL driver is installed");
    FRL_TRY(frl_cl_check(status, "clGetPlatformIDs"));
    for (size_t i = 0; i < FRL_MIN(platform_count, MOST_PLATFORMS) && *count < MOST_DEVICES; i++) {
        cl_uint found = 0;
        status = cl->api.GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL,
                                      (cl_uint)(MOST_DEVICES - *count), devices + *count, &found);
        if (status == CL_SUCCESS)
            *count = FRL_MIN(*count + found, MOST_DEVICES);
        else if (status != CL_DEVICE_NOT_FOUND) /* one broken driver must not hide the others */
            frl_cl_warn(cl, frl_cl_check(status, "clGetDeviceIDs"));
    }
    return *count ? NULL
                  : frl_error_create(FRL_ERROR_BACKEND,
                                     "no OpenCL driver finds a device (Mesa's lists only those "
                                     "that RUSTICL_ENABLE names, such as panfrost or v3d)");
}

static frl_error *matches(const frl_cl *cl, cl_device_id id, size_t index, const char *wanted,
                          bool *result)
{
    cl_device_type type = 0;
    char name[1024];
    FRL_TRY(FRL_CL_ASK(cl, id, CL_DEVICE_TYPE, type));
    FRL_TRY(FRL_CL_ASK(cl, id, CL_DEVICE_NAME, name));
    if (!strcmp(wanted, "gpu") || !strcmp(wanted, "cpu"))
        *result = type & (*wanted == 'g' ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_CPU);
    else if (strspn(wanted, "0123456789") == strlen(wanted))
        *result = strtoull(wanted, NULL, 10) == index;
    else
        *result = strcasestr(name, wanted);
    return NULL;
}

static frl_error *no_such_device(const frl_cl *cl, const char *wanted, const cl_device_id *devices,
                                 size_t count)
{
    frl_error *error =
        frl_error_create(FRL_ERROR_OPTION, "opencl.device is '%s', but the devices are", wanted);
    for (size_t i = 0; i < count; i++) {
        char name[1024] = "?";
        frl_cl_warn(cl, FRL_CL_ASK(cl, devices[i], CL_DEVICE_NAME, name));
        error = frl_error_append(error, "%s %zu (%s)", i ? "," : "", i, name);
    }
    return error;
}

static frl_error *choose_device(frl_cl *cl, const cl_device_id *devices, size_t count)
{
    const char *wanted = frl_context_option(cl->services, "device");
    const bool is_free = !wanted || !*wanted;
    for (size_t i = 0; i < count; i++) {
        bool found = false;
        FRL_TRY(matches(cl, devices[i], i, is_free ? "gpu" : wanted, &found));
        cl->device.id = devices[i];
        if (found)
            return NULL;
    }
    cl->device.id = devices[0];
    return is_free ? NULL : no_such_device(cl, wanted, devices, count);
}

static frl_error *adopt_context(frl_cl *cl, cl_context context)
{
    FRL_TRY(FRL_CL_CALL(cl, RetainContext, context));
    cl->context = context;
    return NULL;
}

static frl_error *adopt_queue(frl_cl *cl, cl_command_queue queue, cl_context given)
{
    cl_context context = NULL;
    cl_command_queue_properties properties = 0;
    FRL_TRY(FRL_CL_CALL(cl, GetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof context, &context,
                        NULL));
    FRL_TRY(FRL_CL_CALL(cl, GetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof cl->device.id,
                        &cl->device.id, NULL));
    FRL_TRY(FRL_CL_CALL(cl, GetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof properties,
                        &properties, NULL));
    if (given && given != context)
        return frl_error_create(FRL_ERROR_OPTION, "opencl.queue is not one of opencl.context");
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return frl_error_create(FRL_ERROR_OPTION, "opencl.queue must run its commands in order");
    FRL_TRY(FRL_CL_CALL(cl, RetainCommandQueue, queue));
    cl->queue = queue;
    cl->is_queue_lent = true;
    return adopt_context(cl, context);
}

static frl_error *find_device(frl_cl *cl)
{
    cl_context context = frl_context_handle(cl->services, "context");
    cl_command_queue queue = frl_context_handle(cl->services, "queue");
    if (queue)
        return adopt_queue(cl, queue, context);
    cl_device_id devices[MOST_DEVICES];
    size_t count = 0;
    if (context) {
        FRL_TRY(FRL_CL_CALL(cl, GetContextInfo, context, CL_CONTEXT_DEVICES, sizeof devices,
                            (void *)devices, &count));
        count /= sizeof *devices;
        FRL_TRY(adopt_context(cl, context));
    } else {
        FRL_TRY(list_devices(cl, devices, &count));
    }
    return choose_device(cl, devices, count);
}

static frl_error *create_queue(frl_cl *cl, cl_command_queue *queue)
{
    cl_int status = CL_SUCCESS;
    if (!*queue)
        *queue = cl->api.CreateCommandQueue(cl->context, cl->device.id, 0, &status);
    return frl_cl_check(status, "clCreateCommandQueue");
}

frl_error *frl_cl_open_device(frl_cl *cl)
{
    const char *library = frl_context_option(cl->services, "library");
    cl->process = getpid();
    FRL_TRY(frl_cl_load(library && *library ? library : NULL, &cl->api));
    FRL_TRY(find_device(cl));
    FRL_TRY(frl_cl_learn_device(cl));
    cl_int status = CL_SUCCESS;
    if (!cl->context)
        cl->context = cl->api.CreateContext(NULL, 1, &cl->device.id, NULL, NULL, &status);
    FRL_TRY(frl_cl_check(status, "clCreateContext"));
    FRL_TRY(create_queue(cl, &cl->queue));
    /* Some drivers offer profiling, and then refuse it. */
    if (cl->device.can_profile)
        cl->timed_queue = cl->api.CreateCommandQueue(cl->context, cl->device.id,
                                                     CL_QUEUE_PROFILING_ENABLE, &status);
    const bool is_refused = status == CL_INVALID_QUEUE_PROPERTIES || status == CL_INVALID_VALUE;
    return is_refused ? NULL : frl_cl_check(status, "clCreateCommandQueue");
}

frl_error *frl_cl_open_runner(void *state, void **runner_state)
{
    frl_cl *cl = state;
    FRL_TRY(frl_cl_check_process(cl));
    frl_cl_runner *runner = frl_context_allocate(cl->services, sizeof *runner);
    if (!runner)
        return frl_out_of_memory();
    runner->queue = cl->is_queue_lent ? cl->queue : NULL;
    runner->descriptor = -1;
    frl_error *error = create_queue(cl, &runner->queue);
    if (error)
        frl_context_release(cl->services, runner);
    else
        *runner_state = runner;
    return error;
}

void frl_cl_close_runner(void *state, void *runner_state)
{
    const frl_cl *cl = state;
    frl_cl_runner *runner = runner_state;
    frl_cl_free_staging(cl, runner);
    frl_cl_free_steps(cl, runner->steps);
    FRL_CL_RELEASE(cl, MemObject, runner->fault_memory);
    if (!cl->is_queue_lent)
        FRL_CL_RELEASE(cl, CommandQueue, runner->queue);
    if (runner->descriptor >= 0)
        close(runner->descriptor);
    frl_context_release(cl->services, runner);
}

void frl_cl_close_device(frl_cl *cl)
{
    FRL_CL_RELEASE(cl, CommandQueue, cl->timed_queue);
    FRL_CL_RELEASE(cl, CommandQueue, cl->queue);
    FRL_CL_RELEASE(cl, Context, cl->context);
}
