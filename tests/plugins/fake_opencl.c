/* Its functions are exported under the names that a loader has. */
#pragma GCC visibility push(default)
#include "fake_opencl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern fake_driver fake_opencl;
fake_driver fake_opencl = {.memory_left = SIZE_MAX, .largest_buffer = 128 << 20};
#pragma GCC visibility pop

typedef struct object {
    size_t references;
    void *context;
    size_t bytes;
    bool is_resident;
    cl_uint arguments; /* of a kernel, that have been set */
} object;

static char devices[2]; /* each is its own platform too */
static const char binary[] = "a program";

enum {
    NVIDIA_MAJOR_VERSION = 0x4000
};

static size_t largest_group(void)
{
    return fake_opencl.nvidia_version ? 1024 : 64;
}

static cl_int enter(fake_function function)
{
    fake_opencl.calls[function]++;
    if (++fake_opencl.call_count != fake_opencl.failing_call)
        return CL_SUCCESS;
    fake_opencl.failed = function;
    return CL_OUT_OF_RESOURCES;
}

static void *create(fake_function function, void *context, size_t bytes, cl_int *status)
{
    *status = enter(function);
    object *made = *status ? NULL : malloc(sizeof *made);
    if (made)
        *made = (object){1, context, bytes};
    fake_opencl.live_objects += made != NULL;
    return made;
}

static cl_int retain(fake_function function, void *handle)
{
    cl_int status = enter(function);
    ((object *)handle)->references += !status;
    return status;
}

/* Even a release that fails lets go, as nothing more could be done about it. */
static cl_int release(fake_function function, void *handle)
{
    if (!--((object *)handle)->references) {
        fake_opencl.live_objects--;
        free(handle);
    }
    return enter(function);
}

static cl_int answer(fake_function function, const void *value, size_t bytes, void *to,
                     size_t *size)
{
    cl_int status = enter(function);
    if (!status && to)
        memcpy(to, value, bytes);
    if (!status && size)
        *size = bytes;
    return status;
}

#define ANSWER(function, type, value) \
    answer(FAKE_##function, &(type){value}, sizeof(type), to, size)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cl_int clGetPlatformIDs(cl_uint most, cl_platform_id *platforms, cl_uint *count)
{
    platforms[0] = (void *)&devices[0];
    platforms[1] = (void *)&devices[1];
    *count = fake_opencl.has_no_platforms ? 0 : 2;
    return enter(FAKE_GetPlatformIDs);
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint most,
                      cl_device_id *found, cl_uint *count)
{
    *found = (void *)platform;
    *count = 1;
    return enter(FAKE_GetDeviceIDs);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t room, void *to,
                       size_t *size)
{
    const bool is_gpu = (void *)device == &devices[1];
    const char *text = is_gpu ? "Fake GPU" : "Fake CPU";
    const bool is_nvidia = fake_opencl.nvidia_version;
    switch (what) {
    case NVIDIA_MAJOR_VERSION:
        return ANSWER(GetDeviceInfo, cl_uint, fake_opencl.nvidia_version);
    case CL_DEVICE_TYPE:
        return ANSWER(GetDeviceInfo, cl_ulong, is_gpu ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_CPU);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
        return ANSWER(GetDeviceInfo, size_t, largest_group());
    case CL_DEVICE_LOCAL_MEM_SIZE:
        return ANSWER(GetDeviceInfo, cl_ulong, is_nvidia ? 49152 : 16384);
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE:
        return ANSWER(GetDeviceInfo, cl_ulong, fake_opencl.largest_buffer);
    case CL_DEVICE_MAX_COMPUTE_UNITS:
        return ANSWER(GetDeviceInfo, cl_uint, is_nvidia ? 132 : 1);
    case CL_DEVICE_VENDOR_ID:
        return ANSWER(GetDeviceInfo, cl_uint, is_nvidia ? 0x10de : 1);
    case CL_DEVICE_HOST_UNIFIED_MEMORY:
        return ANSWER(GetDeviceInfo, cl_uint, fake_opencl.shares_memory);
    case CL_DEVICE_QUEUE_PROPERTIES:
        return ANSWER(GetDeviceInfo, cl_ulong, CL_QUEUE_PROFILING_ENABLE);
    case CL_DEVICE_SINGLE_FP_CONFIG:
        return ANSWER(GetDeviceInfo, cl_ulong, CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN);
    case CL_DEVICE_MAX_PARAMETER_SIZE:
        return ANSWER(GetDeviceInfo, size_t, 1024);
    default:
        text = what == CL_DEVICE_NAME ? text : "OpenCL 1.2";
        return answer(FAKE_GetDeviceInfo, text, strlen(text) + 1, to, size);
    }
}

void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name)
{
    return NULL;
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count,
                           const cl_device_id *list,
                           void (*notify)(const char *, const void *, size_t, void *), void *user,
                           cl_int *status)
{
    return create(FAKE_CreateContext, NULL, 0, status);
}

cl_int clGetContextInfo(cl_context context, cl_context_info what, size_t room, void *to,
                        size_t *size)
{
    return ANSWER(GetContextInfo, void *, &devices[1]);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties properties, cl_int *status)
{
    return create(FAKE_CreateCommandQueue, context, properties, status);
}

cl_int clGetCommandQueueInfo(cl_command_queue queue, cl_command_queue_info what, size_t room,
                             void *to, size_t *size)
{
    const object *own = (const void *)queue;
    if (what == CL_QUEUE_PROPERTIES)
        return ANSWER(GetCommandQueueInfo, cl_ulong, own->bytes);
    return ANSWER(GetCommandQueueInfo, void *,
                  what == CL_QUEUE_DEVICE ? &devices[1] : own->context);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t bytes, void *host,
                      cl_int *status)
{
    if (flags & CL_MEM_USE_HOST_PTR) {
        volatile char *first = host;
        *first = *first;
        fake_opencl.wrapped_buffers++;
    }
    return create(FAKE_CreateBuffer, context, bytes, status);
}

cl_int clGetMemObjectInfo(cl_mem memory, cl_mem_info what, size_t room, void *to, size_t *size)
{
    const object *own = (const void *)memory;
    return what == CL_MEM_SIZE ? ANSWER(GetMemObjectInfo, size_t, own->bytes)
                               : ANSWER(GetMemObjectInfo, void *, own->context);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts,
                                     const size_t *lengths, cl_int *status)
{
    const char *path = getenv("FAKE_OPENCL_SOURCES");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (file) {
        fputs(texts[0], file);
        fclose(file);
    }
    return create(FAKE_CreateProgramWithSource, context, 0, status);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id *list,
                                     const size_t *lengths, const unsigned char **binaries,
                                     cl_int *statuses, cl_int *status)
{
    return create(FAKE_CreateProgramWithBinary, context, 0, status);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *list,
                      const char *options, void (*notify)(cl_program, void *), void *user)
{
    cl_int status = enter(FAKE_BuildProgram);
    return fake_opencl.refuses_to_build ? CL_BUILD_PROGRAM_FAILURE : status;
}

cl_int clGetProgramInfo(cl_program program, cl_program_info what, size_t room, void *to,
                        size_t *size)
{
    if (what == CL_PROGRAM_BINARY_SIZES)
        return ANSWER(GetProgramInfo, size_t, sizeof binary);
    return answer(FAKE_GetProgramInfo, binary, sizeof binary, *(void **)to, NULL);
}

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_program_build_info what,
                             size_t room, void *to, size_t *size)
{
    static const char log[] = "line 7 is amiss";
    return answer(FAKE_GetProgramBuildInfo, log, sizeof log, to, size);
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *status)
{
    return create(FAKE_CreateKernel, NULL, 0, status);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info what, size_t room, void *to, size_t *size)
{
    return ANSWER(GetKernelWorkGroupInfo, size_t, largest_group());
}

/* Keeps the size of the arguments, of which OpenCL promises room for only so much. */
cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t bytes, const void *value)
{
    object *own = (void *)kernel;
    if (index == own->arguments) {
        own->bytes = (own->bytes + bytes - 1) / bytes * bytes + bytes;
        own->arguments++;
    }
    return own->bytes > 1024 ? CL_INVALID_ARG_SIZE : enter(FAKE_SetKernelArg);
}

static cl_int touch(fake_function function, cl_mem memory, size_t offset, size_t bytes)
{
    object *own = (void *)memory;
    cl_int status = enter(function);
    if (offset + bytes > own->bytes)
        return CL_INVALID_VALUE;
    if (!own->is_resident && own->bytes > fake_opencl.memory_left)
        return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    fake_opencl.memory_left -= own->is_resident ? 0 : own->bytes;
    own->is_resident = true;
    return status;
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset,
                           size_t bytes, void *to, cl_uint count, const cl_event *earlier,
                           cl_event *event)
{
    memset(to, 0, bytes);
    return touch(FAKE_EnqueueReadBuffer, memory, offset, bytes);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset,
                            size_t bytes, const void *from, cl_uint count, const cl_event *earlier,
                            cl_event *event)
{
    return touch(FAKE_EnqueueWriteBuffer, memory, offset, bytes);
}

void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocks, cl_map_flags flags,
                         size_t offset, size_t bytes, cl_uint count, const cl_event *earlier,
                         cl_event *event, cl_int *status)
{
    *status = touch(FAKE_EnqueueMapBuffer, memory, offset, bytes);
    return *status ? NULL : calloc(bytes, 1);
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem memory, void *address, cl_uint count,
                               const cl_event *earlier, cl_event *event)
{
    free(address);
    return enter(FAKE_EnqueueUnmapMemObject);
}

cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem memory, const void *pattern,
                           size_t pattern_bytes, size_t offset, size_t bytes, cl_uint count,
                           const cl_event *earlier, cl_event *event)
{
    return touch(FAKE_EnqueueFillBuffer, memory, offset, bytes);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t *offsets, const size_t *items, const size_t *group,
                              cl_uint count, const cl_event *earlier, cl_event *event)
{
    if (*group > largest_group() || *items % *group)
        return CL_INVALID_WORK_GROUP_SIZE;
    if (!event)
        return enter(FAKE_EnqueueNDRangeKernel);
    cl_int status = CL_SUCCESS;
    *event = create(FAKE_EnqueueNDRangeKernel, NULL, 0, &status);
    return status;
}

/* Each kernel is faster than the last, so a tuner prefers the last that it tries. */
cl_int clGetEventProfilingInfo(cl_event event, cl_profiling_info what, size_t room, void *to,
                               size_t *size)
{
    const cl_ulong end = 1000000 - fake_opencl.calls[FAKE_CreateKernel];
    return ANSWER(GetEventProfilingInfo, cl_ulong, what == CL_PROFILING_COMMAND_END ? end : 0);
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events)
{
    return enter(FAKE_WaitForEvents);
}

cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint count, const cl_event *earlier,
                                   cl_event *event)
{
    cl_int status = CL_SUCCESS;
    *event = create(FAKE_EnqueueMarkerWithWaitList, NULL, 0, &status);
    return status;
}

cl_int clSetEventCallback(cl_event event, cl_int type, void (*notify)(cl_event, cl_int, void *),
                          void *user)
{
    const cl_int status = enter(FAKE_SetEventCallback);
    if (!status)
        notify(event, CL_COMPLETE, user);
    return status;
}

cl_int clFlush(cl_command_queue queue)
{
    return enter(FAKE_Flush);
}

cl_int clFinish(cl_command_queue queue)
{
    return enter(FAKE_Finish);
}

#define COUNTED(verb, Verb, Kind, type)         \
    cl_int cl##Verb##Kind(type handle)          \
    {                                           \
        return verb(FAKE_##Verb##Kind, handle); \
    }

COUNTED(retain, Retain, Context, cl_context)
COUNTED(retain, Retain, CommandQueue, cl_command_queue)
COUNTED(retain, Retain, MemObject, cl_mem)
COUNTED(release, Release, Context, cl_context)
COUNTED(release, Release, CommandQueue, cl_command_queue)
COUNTED(release, Release, MemObject, cl_mem)
COUNTED(release, Release, Program, cl_program)
COUNTED(release, Release, Kernel, cl_kernel)
COUNTED(release, Release, Event, cl_event)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
