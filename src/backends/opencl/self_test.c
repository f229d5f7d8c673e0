/* Checks a driver's arithmetic before any layer relies on it. Optional instructions that fail are
 * done without, and a device that still fails is refused. The process remembers its last pass,
 * and `cache_dir` remembers all. */
#include "kernel.h"
#include "support/hash.h"

/* By their bits in kernels/self_test.cl. */
static const char *const subjects[] = {
    "the rounding of floats", "division and roots",  "conversions to and from fp16",
    "integer rescaling",      "infinities and NaNs", "barriers",
    "integer dot products",   "fp16 arithmetic",     "the tensor cores",
};

static _Atomic uint64_t last_passed;

static frl_error *launch(const frl_cl *cl, cl_kernel kernel, cl_mem memory, size_t group,
                         int32_t *faults)
{
    FRL_TRY(FRL_CL_CALL(cl, SetKernelArg, kernel, 0, sizeof memory, (const void *)&memory));
    FRL_TRY(FRL_CL_CALL(cl, EnqueueNDRangeKernel, cl->queue, kernel, 1, NULL, &group, &group, 0,
                        NULL, NULL));
    return FRL_CL_CALL(cl, EnqueueReadBuffer, cl->queue, memory, CL_TRUE, 0, sizeof *faults, faults,
                       0, NULL, NULL);
}

static frl_error *run(frl_cl *cl, const char *source, size_t group)
{
    cl_program program = NULL;
    cl_mem memory = NULL;
    cl_int status = CL_SUCCESS;
    int32_t faults = INT32_MAX;
    FRL_TRY(frl_cl_compile_alone(cl, source, &program));
    cl_kernel kernel = cl->api.CreateKernel(program, "self_test", &status);
    frl_error *error = frl_cl_check(status, "clCreateKernel");
    if (!error)
        error = frl_cl_create_memory(cl, CL_MEM_COPY_HOST_PTR, sizeof faults, &faults, &memory);
    if (!error)
        error = launch(cl, kernel, memory, group, &faults);
    FRL_CL_RELEASE(cl, MemObject, memory);
    FRL_CL_RELEASE(cl, Kernel, kernel);
    FRL_CL_RELEASE(cl, Program, program);
    if (error || !faults)
        return error;
    const size_t first = (size_t)__builtin_ctz((uint32_t)faults);
    return frl_error_create(FRL_ERROR_BACKEND, "its driver gets %s wrong",
                            faults >> FRL_COUNT_OF(subjects) ? "everything" : subjects[first]);
}

static frl_error *test(frl_cl *cl)
{
    const frl_cl_device *device = &cl->device;
    const size_t group = device->has_ptx ? 2 * FRL_CL_GROUP : FRL_CL_LEAST_GROUP;
    frl_text source = {&cl->allocator};
    frl_text_print(&source, "#define SELF_TEST_GROUP %zu\n#define WARPGROUPS %d\n%s", group,
                   device->has_warpgroups, frl_cl_self_test_source);
    if (source.failed) {
        frl_text_free(&source);
        return frl_out_of_memory();
    }
    const uint64_t choices = (uint64_t)device->dot << 2 | device->has_halves << 1 | device->has_ptx;
    const uint64_t key =
        frl_hash_bytes(frl_hash_word(device->identity, choices), source.characters, source.length);
    size_t bytes = 0;
    void *pass = frl_context_cache_read(cl->services, "tested", key, &bytes);
    frl_error *error = pass || last_passed == key ? NULL : run(cl, source.characters, group);
    if (!error)
        last_passed = key;
    if (!pass && !error && cl->cache_dir)
        frl_cl_warn(cl, frl_error_wrap(frl_context_cache_write(cl->services, "tested", key, "", 1),
                                       "the self-test's result is not kept"));
    frl_context_release(cl->services, pass);
    frl_text_free(&source);
    return frl_error_wrap(error, "%s fails its self-test", device->name);
}

/* Returns the name of what it took away, or NULL if the device has nothing optional left. */
static const char *do_without_something(frl_cl_device *device)
{
    if (device->has_warpgroups) {
        device->has_warpgroups = false;
        return "wgmma";
    }
    if (device->has_ptx) {
        device->has_ptx = device->has_matrices = false;
        return "inline PTX";
    }
    if (device->dot) {
        device->dot = FRL_CL_DOT_NONE;
        return "integer dot products";
    }
    if (device->has_halves) {
        device->has_halves = false;
        return "fp16 arithmetic";
    }
    return NULL;
}

frl_error *frl_cl_test_device(frl_cl *cl)
{
    for (;;) {
        frl_error *error = test(cl);
        const bool blames_device = error && frl_error_code(error) == FRL_ERROR_BACKEND;
        const char *dropped = blames_device ? do_without_something(&cl->device) : NULL;
        if (!dropped)
            return error;
        frl_cl_warn(cl, frl_error_wrap(error, "it tries again without %s", dropped));
    }
}
