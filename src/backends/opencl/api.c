#include "api.h"

#include <dlfcn.h>
#include <string.h>

#include "numerics/checked.h"

static const char *const function_names[] = {
#define NAME_OF(name) "cl" #name,
    FRL_CL_FUNCTIONS(NAME_OF)
#undef NAME_OF
};

frl_error *frl_cl_load(const char *library, frl_cl_api *api)
{
    const int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
    void *loader = dlopen(library ? library : "libOpenCL.so.1", flags);
    if (!loader && !library)
        loader = dlopen("libOpenCL.so", flags);
    if (!loader)
        return frl_error_create(FRL_ERROR_BACKEND, "no OpenCL loader can be opened: %s", dlerror());

    void *functions[FRL_COUNT_OF(function_names)];
    const char *missing = NULL;
    for (size_t i = 0; i < FRL_COUNT_OF(functions) && !missing; i++) {
        functions[i] = dlsym(loader, function_names[i]);
        missing = functions[i] ? NULL : function_names[i];
    }
    dlclose(loader);
    if (missing)
        return frl_error_create(FRL_ERROR_BACKEND, "the loader lacks %s, which OpenCL 1.2 has",
                                missing);
    memcpy(api, (const void *)functions, sizeof *api);
    return NULL;
}

static const char *meaning_of(cl_int status)
{
    switch (status) {
    case CL_DEVICE_NOT_AVAILABLE:
        return "the device is not available";
    case CL_COMPILER_NOT_AVAILABLE:
        return "the driver has no compiler";
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
        return "the device is out of memory";
    case CL_OUT_OF_RESOURCES:
        return "the device is out of resources";
    case CL_OUT_OF_HOST_MEMORY:
        return "the driver is out of memory";
    case CL_BUILD_PROGRAM_FAILURE:
        return "the kernels do not compile";
    case CL_INVALID_BUFFER_SIZE:
        return "the device has no buffers that large";
    case CL_INVALID_WORK_GROUP_SIZE:
        return "the work-group is too large for the kernel";
    default:
        return "the driver refuses";
    }
}

frl_error *frl_cl_check(cl_int status, const char *function)
{
    if (status == CL_SUCCESS)
        return NULL;
    return frl_error_create(FRL_ERROR_BACKEND, "%s (%s gave %d)", meaning_of(status), function,
                            status);
}
