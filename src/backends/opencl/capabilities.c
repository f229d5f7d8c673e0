/* Asks the device what it can do. */
#include <stdio.h>

#include "opencl.h"
#include "support/hash.h"

enum {
    NVIDIA = 0x10de, /* its PCI vendor */
    ARM = 0x13b5,
    NVIDIA_MAJOR_VERSION = 0x4000, /* CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV */
    LEAST_VERSION_WITH_DP4A = 7,   /* 6.1 has it, but 6.0 does not */
    LEAST_VERSION_WITH_MATRICES = 8,
    VERSION_WITH_WARPGROUPS = 9,
    HALF_FP_CONFIG = 0x1033, /* CL_DEVICE_HALF_FP_CONFIG */
};

#define ASK(cl, what, answer) FRL_CL_ASK(cl, (cl)->device.id, what, answer)

static frl_error *identify(frl_cl *cl)
{
    static const cl_device_info facts[] = {CL_DRIVER_VERSION, CL_DEVICE_VERSION, CL_DEVICE_NAME};
    frl_cl_device *device = &cl->device;
    char text[1024];
    for (size_t i = 0; i < FRL_COUNT_OF(facts); i++) {
        FRL_TRY(ASK(cl, facts[i], text));
        device->identity = frl_hash_bytes(device->identity, text, strlen(text));
        if (facts[i] == CL_DEVICE_VERSION && strncmp(text, "OpenCL 1.2", strlen("OpenCL 1.2")) < 0)
            return frl_error_create(FRL_ERROR_BACKEND, "it needs OpenCL 1.2, but the device has %s",
                                    text);
    }
    snprintf(device->name, sizeof device->name, "%.127s", text);
    return NULL;
}

static frl_error *learn_limits(frl_cl *cl)
{
    frl_cl_device *device = &cl->device;
    cl_device_type type = 0;
    cl_bool unified = CL_FALSE;
    cl_command_queue_properties queues = 0;
    FRL_TRY(ASK(cl, CL_DEVICE_TYPE, type));
    FRL_TRY(ASK(cl, CL_DEVICE_HOST_UNIFIED_MEMORY, unified));
    FRL_TRY(ASK(cl, CL_DEVICE_QUEUE_PROPERTIES, queues));
    FRL_TRY(ASK(cl, CL_DEVICE_MAX_WORK_GROUP_SIZE, device->most_items));
    FRL_TRY(ASK(cl, CL_DEVICE_LOCAL_MEM_SIZE, device->local_bytes));
    FRL_TRY(ASK(cl, CL_DEVICE_MAX_MEM_ALLOC_SIZE, device->most_bytes));
    FRL_TRY(ASK(cl, CL_DEVICE_MAX_PARAMETER_SIZE, device->argument_bytes));
    FRL_TRY(ASK(cl, CL_DEVICE_MAX_COMPUTE_UNITS, device->units));
    device->is_gpu = type & CL_DEVICE_TYPE_GPU;
    device->shares_memory = unified;
    device->can_profile = queues & CL_QUEUE_PROFILING_ENABLE;
    if (device->most_items < FRL_CL_LEAST_GROUP)
        return frl_error_create(FRL_ERROR_BACKEND, "it needs work-groups of %d, but %s has %zu",
                                FRL_CL_LEAST_GROUP, device->name, device->most_items);
    while (device->most_items & (device->most_items - 1))
        device->most_items &= device->most_items - 1;
    return NULL;
}

static bool lists(const char *extensions, const char *name)
{
    const size_t length = strlen(name);
    for (const char *at = extensions; (at = strstr(at, name)); at += length) {
        if (at[length] == ' ' || !at[length])
            return true;
    }
    return false;
}

/* The embedded profile makes all of this optional. */
static frl_error *check_arithmetic(const frl_cl *cl, const char *extensions)
{
    char profile[64];
    cl_device_fp_config floats = 0;
    FRL_TRY(ASK(cl, CL_DEVICE_PROFILE, profile));
    FRL_TRY(ASK(cl, CL_DEVICE_SINGLE_FP_CONFIG, floats));
    const char *fault = NULL;
    if (!(floats & CL_FP_ROUND_TO_NEAREST))
        fault = "rounds floats toward zero, so quantised layers would not give the same bits";
    else if (!(floats & CL_FP_INF_NAN))
        fault = "has no infinities or NaNs, which masks and pools need";
    else if (!strcmp(profile, "EMBEDDED_PROFILE") && !lists(extensions, "cles_khr_int64"))
        fault = "has no 64-bit integers (cles_khr_int64), which exact rescaling needs";
    return fault ? frl_error_create(FRL_ERROR_BACKEND, "%s %s", cl->device.name, fault) : NULL;
}

static frl_error *learn_instructions(frl_cl *cl, cl_uint vendor, const char *extensions)
{
    frl_cl_device *device = &cl->device;
    /* Another driver for NVIDIA's cards does not know this question, nor inline PTX. */
    cl_uint version = 0;
    if (vendor == NVIDIA)
        frl_error_free(ASK(cl, NVIDIA_MAJOR_VERSION, version));
    device->has_ptx = version >= LEAST_VERSION_WITH_DP4A;
    device->has_matrices = version >= LEAST_VERSION_WITH_MATRICES;
    device->has_warpgroups = version == VERSION_WITH_WARPGROUPS;
    if (device->has_ptx)
        return NULL;
    if (lists(extensions, "cl_khr_integer_dot_product"))
        device->dot = FRL_CL_DOT_KHR;
    else if (lists(extensions, "cl_arm_integer_dot_product_int8"))
        device->dot = FRL_CL_DOT_ARM;
    /* A processor's halves are no faster than its floats. */
    if (!device->is_gpu || !lists(extensions, "cl_khr_fp16"))
        return NULL;
    const cl_device_fp_config wanted = CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN | CL_FP_DENORM;
    cl_device_fp_config halves = 0;
    FRL_TRY(ASK(cl, HALF_FP_CONFIG, halves));
    device->has_halves = (halves & wanted) == wanted;
    return NULL;
}

static frl_error *learn_imports(frl_cl *cl, const char *extensions)
{
    const bool takes_host = lists(extensions, "cl_arm_import_memory_host");
    const bool takes_dma_buf = lists(extensions, "cl_arm_import_memory_dma_buf");
    if (!takes_host && !takes_dma_buf)
        return NULL;
    cl_platform_id platform = NULL;
    FRL_TRY(FRL_CL_CALL(cl, GetDeviceInfo, cl->device.id, CL_DEVICE_PLATFORM, sizeof platform,
                        (void *)&platform, NULL));
    void *address = cl->api.GetExtensionFunctionAddressForPlatform(platform, "clImportMemoryARM");
    frl_cl_import_fn *import = NULL;
    memcpy((void *)&import, (const void *)&address, sizeof import);
    cl->device.import_host = takes_host ? import : NULL;
    cl->device.import_dma_buf = takes_dma_buf ? import : NULL;
    return NULL;
}

static frl_error *learn_extensions(frl_cl *cl, char *extensions, size_t bytes)
{
    cl_uint vendor = 0;
    FRL_TRY(ASK(cl, CL_DEVICE_VENDOR_ID, vendor));
    FRL_TRY(FRL_CL_CALL(cl, GetDeviceInfo, cl->device.id, CL_DEVICE_EXTENSIONS, bytes, extensions,
                        NULL));
    /* Arm's own driver gives the GPU's number in place of a vendor's. */
    cl->device.copies_wrapped_memory = vendor == ARM || strstr(cl->device.name, "Mali");
    FRL_TRY(check_arithmetic(cl, extensions));
    FRL_TRY(learn_instructions(cl, vendor, extensions));
    return learn_imports(cl, extensions);
}

frl_error *frl_cl_learn_device(frl_cl *cl)
{
    size_t bytes = 0;
    FRL_TRY(identify(cl));
    FRL_TRY(learn_limits(cl));
    FRL_TRY(FRL_CL_CALL(cl, GetDeviceInfo, cl->device.id, CL_DEVICE_EXTENSIONS, 0, NULL, &bytes));
    char *extensions = frl_context_allocate(cl->services, bytes + 1);
    frl_error *error = extensions ? learn_extensions(cl, extensions, bytes) : frl_out_of_memory();
    frl_context_release(cl->services, extensions);
    return error;
}
