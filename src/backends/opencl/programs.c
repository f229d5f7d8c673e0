/* Compiles the kernels of a plan as one program, and its steps as megakernels, and keeps their
 * binaries in `cache_dir`. */
#include <stdio.h>

#include "kernel.h"
#include "megakernel.h"
#include "support/clock.h"
#include "support/hash.h"

enum {
    MOST_MEMBERS = 48 /* of a megakernel: the time to compile one grows with their square */
};

typedef struct frl_cl_compiled {
    struct frl_cl_compiled *next;
    cl_program program;
    bool is_megakernel;
    size_t count;
    uint64_t hashes[]; /* of its kernels, or of its members */
} compiled;

/* Its count, if it does not have that kernel. */
static size_t place_in(const compiled *unit, uint64_t hash)
{
    size_t place = 0;
    while (place < unit->count && unit->hashes[place] != hash)
        place++;
    return place;
}

static bool holds(const compiled *unit, uint64_t hash)
{
    return place_in(unit, hash) < unit->count;
}

static cl_program find_program(const frl_cl *cl, uint64_t hash)
{
    const compiled *unit = cl->compiled;
    while (unit && (unit->is_megakernel || !holds(unit, hash)))
        unit = unit->next;
    return unit ? unit->program : NULL;
}

static void append_preamble(const frl_cl *cl, frl_text *source)
{
    const frl_cl_device *device = &cl->device;
    frl_text_print(source,
                   "#pragma OPENCL FP_CONTRACT OFF\n"
                   "#define UNROLLS %d\n#define BYTE_DOT %d\n#define HALVES %d\n"
                   "#define IS_GPU %d\n%s%s%s%s",
                   cl->specialises, device->dot, device->has_halves, device->is_gpu,
                   device->has_ptx ? frl_cl_ptx_source : frl_cl_portable_source,
                   frl_cl_common_source, frl_cl_functions_source, frl_cl_scores_source);
}

void frl_cl_undefine_macros(frl_text *source, size_t start)
{
    const size_t end = source->length;
    for (size_t at = start; !source->failed && at < end;) {
        const char *found =
            memmem(source->characters + at, end - at, "#define ", strlen("#define "));
        if (!found)
            return;
        char name[64];
        found += strlen("#define ");
        snprintf(name, sizeof name, "%.*s", (int)strcspn(found, " (\n"), found);
        at = (size_t)(found - source->characters);
        frl_text_print(source, "#undef %s\n", name);
    }
}

static void append_kernel(frl_text *source, const frl_cl_launch *launch)
{
    const size_t start = source->length;
    frl_text_print(source, "#define KERNEL_NAME %s\n%s%s", launch->name, launch->definitions,
                   launch->body);
    frl_cl_undefine_macros(source, start);
}

static frl_text source_of(frl_cl *cl, const frl_cl_launch *const *launches, size_t count,
                          bool is_megakernel)
{
    frl_text source = {&cl->allocator};
    append_preamble(cl, &source);
    if (is_megakernel)
        frl_cl_write_megakernel(cl, launches, count, &source);
    for (size_t i = 0; i < count && !is_megakernel; i++)
        append_kernel(&source, launches[i]);
    return source;
}

/* Adds the start of the compiler's log to the error. */
static frl_error *with_log(const frl_cl *cl, cl_program program, frl_error *error)
{
    size_t bytes = 0;
    cl_int status =
        cl->api.GetProgramBuildInfo(program, cl->device.id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = status == CL_SUCCESS ? frl_context_allocate(cl->services, bytes + 1) : NULL;
    if (log)
        status = cl->api.GetProgramBuildInfo(program, cl->device.id, CL_PROGRAM_BUILD_LOG, bytes,
                                             log, NULL);
    if (log && status == CL_SUCCESS && *log)
        error = frl_error_append(error, ": %.600s", log);
    frl_context_release(cl->services, log);
    return error;
}

/* After an error `*program` is NULL. */
static frl_error *build(const frl_cl *cl, cl_program *program)
{
    /* -w, as drivers print their warnings. Khronos's dot products are features of OpenCL C 3.0. */
    const char *build_options =
        cl->device.dot == FRL_CL_DOT_KHR ? "-cl-std=CL3.0 -w" : "-cl-std=CL1.2 -w";
    frl_error *error =
        FRL_CL_CALL(cl, BuildProgram, *program, 1, &cl->device.id, build_options, NULL, NULL);
    if (!error)
        return NULL;
    error = with_log(cl, *program, error);
    FRL_CL_RELEASE(cl, Program, *program);
    *program = NULL;
    return error;
}

static frl_error *build_source(const frl_cl *cl, const frl_text *source, cl_program *program)
{
    if (source->failed)
        return frl_out_of_memory();
    const char *text = source->characters;
    cl_int status = CL_SUCCESS;
    *program = cl->api.CreateProgramWithSource(cl->context, 1, &text, NULL, &status);
    FRL_TRY(frl_cl_check(status, "clCreateProgramWithSource"));
    return build(cl, program);
}

static cl_program load_binary(const frl_cl *cl, uint64_t key)
{
    size_t bytes = 0;
    const unsigned char *binary = frl_context_cache_read(cl->services, "program", key, &bytes);
    if (!binary)
        return NULL;
    cl_int status = CL_SUCCESS;
    cl_program program = cl->api.CreateProgramWithBinary(cl->context, 1, &cl->device.id, &bytes,
                                                         &binary, NULL, &status);
    frl_error *error =
        program ? build(cl, &program) : frl_cl_check(status, "clCreateProgramWithBinary");
    frl_cl_warn(cl, frl_error_wrap(error, "a cached program is compiled again"));
    frl_context_release(cl->services, (void *)binary);
    return program;
}

/* The caller's context may have other devices, for which nothing was built. */
static frl_error *save_binary(const frl_cl *cl, uint64_t key, cl_program program)
{
    size_t sizes[64] = {0};
    unsigned char *binaries[FRL_COUNT_OF(sizes)] = {0};
    size_t listed = 0;
    FRL_TRY(FRL_CL_CALL(cl, GetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes,
                        &listed));
    size_t own = 0;
    while (own + 1 < FRL_COUNT_OF(sizes) && !sizes[own])
        own++;
    if (!sizes[own])
        return NULL;
    binaries[own] = frl_context_allocate(cl->services, sizes[own]);
    if (!binaries[own])
        return frl_out_of_memory();
    frl_error *error = FRL_CL_CALL(cl, GetProgramInfo, program, CL_PROGRAM_BINARIES, listed,
                                   (void *)binaries, NULL);
    if (!error)
        error = frl_context_cache_write(cl->services, "program", key, binaries[own], sizes[own]);
    frl_context_release(cl->services, binaries[own]);
    return error;
}

static frl_error *load_or_build(const frl_cl *cl, const frl_text *source, compiled *unit)
{
    const uint64_t start = frl_now_ns();
    const uint64_t key = frl_hash_bytes(cl->device.identity, source->characters, source->length);
    unit->program = source->failed ? NULL : load_binary(cl, key);
    const bool is_cached = unit->program;
    if (!is_cached)
        FRL_TRY(build_source(cl, source, &unit->program));
    if (!is_cached && cl->cache_dir)
        frl_cl_warn(cl, frl_error_wrap(save_binary(cl, key, unit->program),
                                       "the compiled kernels are not kept"));
    frl_context_log(cl->services, FRL_LOG_DEBUG, "%s %zu kernels in %.1f ms",
                    is_cached ? "loaded" : "compiled", unit->count,
                    (double)(frl_now_ns() - start) * 1e-6);
    return NULL;
}

/* ---- A plan's launches ---- */

/* All of them, in order; and those that are picked for one program, each kernel once. */
typedef struct selection {
    bool shapes_vary;
    size_t count, picked_count;
    frl_cl_launch **launches;
    const frl_cl_launch **picked;
} selection;

static bool is_picked(const selection *from, const frl_cl_launch *launch)
{
    for (size_t i = 0; i < from->picked_count; i++) {
        if (from->picked[i]->hash == launch->hash)
            return true;
    }
    return false;
}

static frl_error *compile_picked(frl_cl *cl, const selection *from, bool is_megakernel)
{
    const size_t count = from->picked_count;
    compiled *unit = frl_context_allocate(cl->services, sizeof *unit + count * sizeof(uint64_t));
    if (!unit)
        return frl_out_of_memory();
    *unit = (compiled){cl->compiled, NULL, is_megakernel, count};
    for (size_t i = 0; i < count; i++)
        unit->hashes[i] = from->picked[i]->hash;
    frl_text source = source_of(cl, from->picked, count, is_megakernel);
    frl_error *error = load_or_build(cl, &source, unit);
    frl_text_free(&source);
    if (error)
        frl_context_release(cl->services, unit);
    else
        cl->compiled = unit;
    return error;
}

static const compiled *find_megakernel(const frl_cl *cl, const selection *from)
{
    for (const compiled *unit = cl->compiled; unit; unit = unit->next) {
        size_t held = 0;
        while (held < from->picked_count && holds(unit, from->picked[held]->hash))
            held++;
        if (unit->is_megakernel && held == from->picked_count)
            return unit;
    }
    return NULL;
}

/* Picks the members for the launches from `first` on, and returns where it had to stop. Where
 * shapes vary, size decides whether a launch is a step. It is then compiled both ways, so that a
 * new size compiles nothing. */
static size_t pick_members(const frl_cl *cl, selection *from, size_t first)
{
    from->picked_count = 0;
    for (size_t i = first; i < from->count; i++) {
        const frl_cl_launch *launch = from->launches[i];
        const bool is_wanted = from->shapes_vary ? frl_cl_can_be_step(cl, launch) : launch->is_step;
        if (!is_wanted || is_picked(from, launch))
            continue;
        if (from->picked_count == MOST_MEMBERS)
            return i;
        from->picked[from->picked_count++] = launch;
    }
    return from->count;
}

static void compile_steps(frl_cl *cl, selection *from)
{
    for (size_t at = 0; at < from->count;) {
        const size_t end = pick_members(cl, from, at);
        if (from->picked_count && !find_megakernel(cl, from))
            frl_cl_warn(cl, frl_error_wrap(compile_picked(cl, from, true),
                                           "each kernel is launched alone"));
        const compiled *unit = find_megakernel(cl, from);
        for (; at < end; at++) {
            frl_cl_launch *launch = from->launches[at];
            launch->is_step = launch->is_step && unit;
            launch->megakernel = launch->is_step ? unit->program : NULL;
            launch->kind = launch->is_step ? place_in(unit, launch->hash) : 0;
        }
    }
}

static frl_error *compile_others(frl_cl *cl, selection *from)
{
    from->picked_count = 0;
    for (size_t i = 0; i < from->count; i++) {
        const frl_cl_launch *launch = from->launches[i];
        if ((from->shapes_vary || !launch->is_step) && !is_picked(from, launch) &&
            !find_program(cl, launch->hash))
            from->picked[from->picked_count++] = launch;
    }
    if (from->picked_count)
        FRL_TRY(compile_picked(cl, from, false));
    for (size_t i = 0; i < from->count; i++)
        from->launches[i]->program = find_program(cl, from->launches[i]->hash);
    return NULL;
}

frl_error *frl_cl_compile(frl_cl *cl, const frl_cl_job *const *jobs, size_t count)
{
    size_t most = 1;
    for (size_t i = 0; i < count; i++)
        most += jobs[i]->launch_count;
    frl_cl_launch **room = frl_context_allocate(cl->services, 2 * most * sizeof(void *));
    if (!room)
        return frl_out_of_memory();
    selection from = {.launches = room, .picked = (const frl_cl_launch **)room + most};
    for (size_t i = 0; i < count; i++) {
        from.shapes_vary |= jobs[i]->shapes_vary;
        for (frl_cl_launch *launch = jobs[i]->launches; launch; launch = launch->next)
            from.launches[from.count++] = launch;
    }
    pthread_mutex_lock(&cl->compile_lock);
    if (cl->has_megakernels) {
        frl_cl_choose_steps(jobs, count);
        compile_steps(cl, &from);
    }
    frl_error *error = compile_others(cl, &from);
    pthread_mutex_unlock(&cl->compile_lock);
    frl_context_release(cl->services, (void *)room);
    return error;
}

/* ---- Programs that no cache keeps ---- */

frl_error *frl_cl_compile_trials(frl_cl *cl, const frl_cl_job *job, bool as_steps,
                                 cl_program *program)
{
    const frl_cl_launch *launches[2 * FRL_CL_MOST_TILINGS];
    size_t count = 0;
    for (frl_cl_launch *launch = job->launches; launch; launch = launch->next) {
        launch->is_step = as_steps;
        launch->kind = 0;
        while (launch->kind < count && launches[launch->kind]->hash != launch->hash)
            launch->kind++;
        if (launch->kind == count)
            launches[count++] = launch;
    }
    frl_text source = source_of(cl, launches, count, as_steps);
    frl_error *error = build_source(cl, &source, program);
    frl_text_free(&source);
    for (frl_cl_launch *launch = job->launches; launch; launch = launch->next)
        launch->program = launch->megakernel = *program;
    return error;
}

frl_error *frl_cl_compile_alone(frl_cl *cl, const char *body, cl_program *program)
{
    frl_text source = {&cl->allocator};
    append_preamble(cl, &source);
    frl_text_print(&source, "%s", body);
    frl_error *error = build_source(cl, &source, program);
    frl_text_free(&source);
    return error;
}

frl_error *frl_cl_most_items(const frl_cl *cl, const frl_cl_launch *launch, size_t *most)
{
    cl_int status = CL_SUCCESS;
    cl_kernel kernel = cl->api.CreateKernel(launch->program, launch->name, &status);
    FRL_TRY(frl_cl_check(status, "clCreateKernel"));
    frl_error *error = FRL_CL_CALL(cl, GetKernelWorkGroupInfo, kernel, cl->device.id,
                                   CL_KERNEL_WORK_GROUP_SIZE, sizeof *most, most, NULL);
    FRL_CL_RELEASE(cl, Kernel, kernel);
    return error;
}

void frl_cl_release_programs(frl_cl *cl)
{
    while (cl->compiled) {
        compiled *unit = cl->compiled;
        cl->compiled = unit->next;
        FRL_CL_RELEASE(cl, Program, unit->program);
        frl_context_release(cl->services, unit);
    }
}
