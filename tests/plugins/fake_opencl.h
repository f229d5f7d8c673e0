/* An OpenCL driver whose kernels do nothing, which counts its objects and fails on request. It
 * appends the programs that it is given to the file that FAKE_OPENCL_SOURCES names. */
#ifndef FRL_TESTS_FAKE_OPENCL_H
#define FRL_TESTS_FAKE_OPENCL_H

#include "backends/opencl/api.h"

typedef enum fake_function {
#define FAKE_NAME(name) FAKE_##name,
    FRL_CL_FUNCTIONS(FAKE_NAME)
#undef FAKE_NAME
    FAKE_FUNCTION_COUNT
} fake_function;

/* Exported as `fake_opencl`. The device is a GPU with a phone's limits and memory of its own, and
 * comes second, on the second platform. */
typedef struct fake_driver {
    size_t failing_call; /* from 1 */
    size_t memory_left;  /* buffers take it when they are first written */
    size_t largest_buffer;
    bool refuses_to_build;
    bool has_no_platforms;
    bool shares_memory;     /* and then rewrites what it wraps, as Intel's driver does */
    cl_uint nvidia_version; /* poses as a large card of this compute capability */

    size_t call_count;
    size_t calls[FAKE_FUNCTION_COUNT];
    fake_function failed;
    long live_objects;
    size_t wrapped_buffers;
} fake_driver;

#endif
