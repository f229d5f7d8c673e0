/* Makes the machine's real OpenCL driver behave as a board's, so that results can be checked.
 *
 * It depends on the loader, whose functions stand for all that are not here. BOARD_OPENCL lists the
 * traits that it takes on. It enforces each limit that it reports, and emulates the instructions
 * that it offers. */
#define CL_TARGET_OPENCL_VERSION 120
#pragma GCC visibility push(default)
#include <CL/cl.h>
extern size_t board_imports; /* by Arm's extension */
#pragma GCC visibility pop

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define REAL(name) (__extension__(__typeof__(name) *) dlsym(RTLD_NEXT, #name))
#define ANSWER(type, value) answer(&(type){value}, sizeof(type), to, size)

enum {
    SMALL_GROUP = 16,
    SMALL_BUFFER = 16384,
    FEW_ARGUMENT_BYTES = 256,
    HALF_FP_CONFIG = 0x1033,
    IMPORT_DMA_BUF = 0x40B4,
};

size_t board_imports;

/* Each trait's extensions, and the source that is put before every program. */
static const struct {
    const char *name, *extensions, *source;
} traits[] = {
    {"khr_dot", "cl_khr_integer_dot_product",
     "#define dot_4x8packed_ss_int(a, b) SUM(as_char4(a), as_char4(b))\n"
     "#define dot_4x8packed_su_int(a, b) SUM(as_char4(a), as_uchar4(b))\n"
     "#define dot_4x8packed_us_int(a, b) SUM(as_uchar4(a), as_char4(b))\n"
     "#define dot_4x8packed_uu_uint(a, b) SUM(as_uchar4(a), as_uchar4(b))\n"},
    {"arm_dot", "cl_arm_integer_dot_product_int8",
     "__attribute__((overloadable)) int arm_dot(char4 a, char4 b) { return SUM(a, b); }\n"
     "__attribute__((overloadable)) uint arm_dot(uchar4 a, uchar4 b) { return SUM(a, b); }\n"},
    {"wrong_dot", "cl_arm_integer_dot_product_int8",
     "#define arm_dot(a, b) SUM(as_char4(a), as_char4(b))\n"},
    {"wrong_rounding", "", "#undef vstore_half_rte\n#define vstore_half_rte vstore_half_rtz\n"},
    {"halves", "cl_khr_fp16",
     "typedef _Float16 halves __attribute__((ext_vector_type(4)));\n#define half4 halves\n"
     "#define WIDE(x) __builtin_convertvector(x, float4)\n"
     "__attribute__((overloadable)) float4 convert_float4(halves x) { return WIDE(x); }\n"
     "__attribute__((overloadable)) halves mad(halves a, halves b, halves c)\n"
     "{ return __builtin_convertvector(fma(WIDE(a), WIDE(b), WIDE(c)), halves); }\n"},
    {"imports", "cl_arm_import_memory_host cl_arm_import_memory_dma_buf", ""},
};

static const char *board(void)
{
    const char *words = getenv("BOARD_OPENCL");
    return words ? words : "";
}

static bool has(const char *trait)
{
    return strstr(board(), trait);
}

static cl_int answer(const void *value, size_t bytes, void *to, size_t *size)
{
    if (to)
        memcpy(to, value, bytes);
    if (size)
        *size = bytes;
    return CL_SUCCESS;
}

static cl_int answer_text(const char *first, const char *second, void *to, size_t *size)
{
    char text[256];
    return answer(text, (size_t)snprintf(text, sizeof text, "%s%s", first, second) + 1, to, size);
}

static const char *extensions(void)
{
    for (size_t i = 0; i < sizeof traits / sizeof *traits; i++) {
        if (has(traits[i].name))
            return traits[i].extensions;
    }
    return "";
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t room, void *to,
                       size_t *size)
{
    if (what == CL_DEVICE_NAME)
        return answer_text("Board ", board(), to, size);
    if (what == CL_DEVICE_EXTENSIONS)
        return answer_text(extensions(), "", to, size);
    if (what == CL_DEVICE_VENDOR_ID)
        return ANSWER(cl_uint, has("mali") ? 0x13b5 : 1);
    if (what == CL_DEVICE_TYPE && !has("own_type"))
        return ANSWER(cl_ulong, CL_DEVICE_TYPE_GPU);
    if (what == HALF_FP_CONFIG)
        return ANSWER(cl_ulong, CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN | CL_FP_DENORM);
    if (what == CL_DEVICE_HOST_UNIFIED_MEMORY && has("own_memory"))
        return ANSWER(cl_uint, 0);
    if (what == CL_DEVICE_PROFILE && has("no_long"))
        return answer_text("EMBEDDED_PROFILE", "", to, size);
    if (what == CL_DEVICE_SINGLE_FP_CONFIG && has("toward_zero"))
        return ANSWER(cl_ulong, CL_FP_ROUND_TO_ZERO | CL_FP_INF_NAN);
    if (what == CL_DEVICE_MAX_MEM_ALLOC_SIZE && has("small_buffers"))
        return ANSWER(cl_ulong, SMALL_BUFFER);
    if (what == CL_DEVICE_MAX_PARAMETER_SIZE && has("few_arguments"))
        return ANSWER(size_t, FEW_ARGUMENT_BYTES);
    return REAL(clGetDeviceInfo)(device, what, room, to, size);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties properties, cl_int *status)
{
    *status = CL_INVALID_QUEUE_PROPERTIES;
    if (properties & CL_QUEUE_PROFILING_ENABLE && has("no_profiling"))
        return NULL;
    return REAL(clCreateCommandQueue)(context, device, properties, status);
}

/* Mali would copy what it is asked to wrap, so that is made an error. */
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t bytes, void *host,
                      cl_int *status)
{
    *status = CL_INVALID_VALUE;
    if ((bytes > SMALL_BUFFER && has("small_buffers")) ||
        (flags & CL_MEM_USE_HOST_PTR && has("mali")))
        return NULL;
    return REAL(clCreateBuffer)(context, flags, bytes, host, status);
}

/* Any descriptor passes for a dma-buf, and stays mapped. */
static cl_mem import(cl_context context, cl_mem_flags flags, const intptr_t *properties,
                     void *memory, size_t bytes, cl_int *status)
{
    if (properties[1] == IMPORT_DMA_BUF)
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, *(int *)memory, 0);
    board_imports++;
    return REAL(clCreateBuffer)(context, flags | CL_MEM_USE_HOST_PTR, bytes, memory, status);
}

void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name)
{
    return strcmp(name, "clImportMemoryARM") ? NULL : __extension__(void *) import;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts,
                                     const size_t *lengths, cl_int *status)
{
    const char *parts[] = {"int sum_of(int4 x) { return x.x + x.y + x.z + x.w; }\n"
                           "#define SUM(a, b) sum_of(convert_int4(a) * convert_int4(b))\n",
                           "", texts[0]};
    for (size_t i = 0; i < sizeof traits / sizeof *traits; i++)
        parts[1] = has(traits[i].name) ? traits[i].source : parts[1];
    return REAL(clCreateProgramWithSource)(context, 3, parts, NULL, status);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info what, size_t room, void *to, size_t *size)
{
    if (what == CL_KERNEL_WORK_GROUP_SIZE && has("small_groups"))
        return ANSWER(size_t, SMALL_GROUP);
    return REAL(clGetKernelWorkGroupInfo)(kernel, device, what, room, to, size);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t bytes, const void *value)
{
    static _Thread_local size_t total;
    static _Thread_local cl_uint last;
    total = (index > last ? (total + bytes - 1) / bytes * bytes : 0) + bytes;
    last = index;
    if (total > FEW_ARGUMENT_BYTES && has("few_arguments"))
        return CL_INVALID_ARG_SIZE;
    return REAL(clSetKernelArg)(kernel, index, bytes, value);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t *offsets, const size_t *items, const size_t *group,
                              cl_uint count, const cl_event *earlier, cl_event *event)
{
    if (*group > SMALL_GROUP && has("small_groups"))
        return CL_INVALID_WORK_GROUP_SIZE;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offsets, items, group, count, earlier,
                                        event);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
