/* The one table through which every OpenCL call goes. The loader is opened at run time. */
#ifndef FRL_BACKENDS_OPENCL_API_H
#define FRL_BACKENDS_OPENCL_API_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "ferrule/backend.h"

#define FRL_CL_FUNCTIONS(F)                   \
    F(GetPlatformIDs)                         \
    F(GetDeviceIDs)                           \
    F(GetDeviceInfo)                          \
    F(GetExtensionFunctionAddressForPlatform) \
    F(CreateContext)                          \
    F(GetContextInfo)                         \
    F(RetainContext)                          \
    F(ReleaseContext)                         \
    F(CreateCommandQueue)                     \
    F(GetCommandQueueInfo)                    \
    F(RetainCommandQueue)                     \
    F(ReleaseCommandQueue)                    \
    F(CreateBuffer)                           \
    F(GetMemObjectInfo)                       \
    F(RetainMemObject)                        \
    F(ReleaseMemObject)                       \
    F(CreateProgramWithSource)                \
    F(CreateProgramWithBinary)                \
    F(BuildProgram)                           \
    F(GetProgramInfo)                         \
    F(GetProgramBuildInfo)                    \
    F(ReleaseProgram)                         \
    F(CreateKernel)                           \
    F(GetKernelWorkGroupInfo)                 \
    F(SetKernelArg)                           \
    F(ReleaseKernel)                          \
    F(EnqueueReadBuffer)                      \
    F(EnqueueWriteBuffer)                     \
    F(EnqueueMapBuffer)                       \
    F(EnqueueUnmapMemObject)                  \
    F(EnqueueFillBuffer)                      \
    F(EnqueueNDRangeKernel)                   \
    F(GetEventProfilingInfo)                  \
    F(EnqueueMarkerWithWaitList)              \
    F(SetEventCallback)                       \
    F(Flush)                                  \
    F(WaitForEvents)                          \
    F(ReleaseEvent)                           \
    F(Finish)

typedef struct frl_cl_api {
#define FRL_CL_SLOT(name) __typeof__(cl##name) *name;
    FRL_CL_FUNCTIONS(FRL_CL_SLOT)
#undef FRL_CL_SLOT
} frl_cl_api;

/* `library` may be NULL for the system's. It is never unloaded, as drivers keep threads. */
frl_error *frl_cl_load(const char *library, frl_cl_api *api);
/* NULL for CL_SUCCESS. */
frl_error *frl_cl_check(cl_int status, const char *function);

#define FRL_CL_CALL(owner, name, ...) frl_cl_check((owner)->api.name(__VA_ARGS__), "cl" #name)

#endif
