/* A runner's list of steps, which a megakernel reads from the device.
 *
 * Every run lists its steps again. The host keeps a copy of what the device has, and sends only a
 * launch's part that has changed, so a warm run sends nothing. An operand is a slot among the
 * launch's buffers and an offset, since a driver may move a buffer that no launch names. */
#include "megakernel.h"

enum {
    COUNTER_ENTRIES = 3 * FRL_CL_COUNTER_PITCH / 4,
    MOST_ENTRIES = 8 * FRL_CL_MEGAKERNEL_WORDS,
    /* The device is idle while the driver looks over the buffers of a segment's first launch. */
    FIRST_BUFFERS = 8,
    MOST_PREFETCHED = 16 << 20,
};

typedef struct entry {
    uint64_t word;
    uint32_t slot;       /* from 1, of the buffer whose address is added to it; or 0 */
    uint32_t prefetched; /* the bytes there that are worth loading ahead */
} entry;

struct frl_cl_steps {
    cl_mem memory;
    size_t sent; /* how many of the entries the device is known to have */

    /* Of the steps that wait for their launch. */
    size_t first, end; /* among the entries */
    bool has_changed;
    uint32_t count;
    cl_program program;
    cl_kernel kernel;
    size_t buffer_count;
    cl_mem buffers[FRL_CL_MEGAKERNEL_BUFFERS];

    entry entries[MOST_ENTRIES];
};

frl_error *frl_cl_create_steps(const frl_cl *cl, frl_cl_runner *runner)
{
    if (runner->steps)
        return NULL;
    frl_cl_steps *steps = frl_context_allocate(cl->services, sizeof *steps);
    if (!steps)
        return frl_out_of_memory();
    frl_error *error = frl_cl_create_memory(cl, CL_MEM_COPY_HOST_PTR, sizeof steps->entries,
                                            steps->entries, &steps->memory);
    if (error)
        frl_context_release(cl->services, steps);
    else
        runner->steps = steps;
    return error;
}

void frl_cl_free_steps(const frl_cl *cl, frl_cl_steps *steps)
{
    if (steps)
        FRL_CL_RELEASE(cl, MemObject, steps->memory);
    frl_context_release(cl->services, steps);
}

static void start_at(frl_cl_steps *steps, size_t first)
{
    if (steps->has_changed)
        steps->sent = FRL_MIN(steps->sent, steps->first);
    steps->first = steps->end = first;
    steps->has_changed = false;
    steps->count = 0;
    steps->buffer_count = 0;
}

void frl_cl_rewind_steps(frl_cl_steps *steps)
{
    if (steps)
        start_at(steps, COUNTER_ENTRIES);
}

/* ---- Listing ---- */

static void put(frl_cl_steps *steps, entry next)
{
    entry *place = &steps->entries[steps->end++];
    steps->has_changed |= steps->end > steps->sent || memcmp(place, &next, sizeof next) != 0;
    *place = next;
}

/* 0 if it is new and there is no room for it. */
static uint32_t slot_of(frl_cl_steps *steps, cl_mem memory)
{
    const bool is_first = steps->first == COUNTER_ENTRIES && steps->count;
    size_t slot = 0;
    while (slot < steps->buffer_count && steps->buffers[slot] != memory)
        slot++;
    if (slot == steps->buffer_count &&
        slot >= (is_first ? FIRST_BUFFERS : FRL_COUNT_OF(steps->buffers)))
        return 0;
    steps->buffers[slot] = memory;
    steps->buffer_count = FRL_MAX(steps->buffer_count, slot + 1);
    return (uint32_t)slot + 1;
}

static frl_cl_buffer operand_of(const frl_cl_batches *batches, const frl_cl_argument *argument)
{
    return frl_cl_operand_of(argument, batches->calls[batches->call]);
}

/* Finds slots for the launch's buffers, and says whether there is room for them and its words. */
static bool has_room(const frl_cl_batches *batches, size_t *words)
{
    frl_cl_steps *steps = batches->runner->steps;
    const frl_cl_launch *launch = batches->launch;
    bool has_slots = true;
    *words = 1;
    for (size_t i = 0; i < launch->argument_count; i++) {
        const frl_cl_argument *argument = &launch->arguments[i];
        cl_mem memory =
            argument->source == FRL_CL_VALUE ? NULL : operand_of(batches, argument).memory;
        has_slots = has_slots && (!memory || slot_of(steps, memory));
        *words += frl_cl_words_of(argument);
    }
    return has_slots && steps->end - steps->first + *words <= FRL_CL_MEGAKERNEL_WORDS &&
           (!steps->count || steps->program == launch->megakernel);
}

static void put_argument(const frl_cl_batches *batches, const frl_cl_argument *argument)
{
    frl_cl_steps *steps = batches->runner->steps;
    if (argument->source == FRL_CL_VALUE) {
        for (size_t i = 0; i < frl_cl_words_of(argument); i++) {
            entry next = {0};
            memcpy(&next.word, argument->value + 2 * i, sizeof next.word);
            put(steps, next);
        }
        return;
    }
    const frl_cl_buffer operand = operand_of(batches, argument);
    /* A table that is indexed is seldom read whole. */
    const frl_cl_job *job = batches->calls[batches->call]->data;
    const bool is_read_whole =
        argument->source == FRL_CL_CONSTANT && !job->fault_mark && operand.bytes <= MOST_PREFETCHED;
    put(steps, (entry){operand.offset, operand.memory ? slot_of(steps, operand.memory) : 0,
                       is_read_whole ? (uint32_t)operand.bytes : 0});
}

frl_error *frl_cl_add_step(frl_cl_batches *batches)
{
    frl_cl_steps *steps = batches->runner->steps;
    const frl_cl_launch *launch = batches->launch;
    size_t words = 0;
    if (!has_room(batches, &words))
        FRL_TRY(frl_cl_queue_steps(batches, NULL));
    if (!steps->count && steps->first + FRL_CL_MEGAKERNEL_WORDS > MOST_ENTRIES) {
        /* The driver may yet read the entries that were sent. */
        FRL_TRY(FRL_CL_CALL(batches->cl, Finish, batches->runner->queue));
        frl_cl_rewind_steps(steps);
    }
    put(steps, (entry){(uint64_t)launch->groups << 32 | launch->kind << 16 | words});
    for (size_t i = 0; i < launch->argument_count; i++)
        put_argument(batches, &launch->arguments[i]);
    steps->count++;
    steps->program = launch->megakernel;
    steps->kernel = *batches->kernel;
    return NULL;
}

/* ---- Launching ---- */

static frl_error *send(const frl_cl_batches *batches)
{
    frl_cl_steps *steps = batches->runner->steps;
    FRL_TRY(FRL_CL_CALL(batches->cl, EnqueueWriteBuffer, batches->runner->queue, steps->memory,
                        CL_FALSE, steps->first * sizeof(entry),
                        (steps->end - steps->first) * sizeof(entry), steps->entries + steps->first,
                        0, NULL, NULL));
    steps->sent = FRL_MAX(steps->sent, steps->end);
    steps->has_changed = false;
    return NULL;
}

frl_error *frl_cl_bind_steps(frl_cl_batches *batches, frl_cl_range *range)
{
    const frl_cl *cl = batches->cl;
    frl_cl_steps *steps = batches->runner->steps;
    *range = (frl_cl_range){0};
    if (!steps || !steps->count)
        return NULL;
    if (steps->has_changed)
        FRL_TRY(send(batches));
    const cl_uint sizes[] = {(cl_uint)steps->first, (cl_uint)(steps->end - steps->first),
                             steps->count};
    cl_uint index = 0;
    FRL_TRY(FRL_CL_CALL(cl, SetKernelArg, steps->kernel, index++, sizeof(cl_mem),
                        (const void *)&steps->memory));
    for (size_t i = 0; i < FRL_COUNT_OF(sizes); i++)
        FRL_TRY(FRL_CL_CALL(cl, SetKernelArg, steps->kernel, index++, sizeof *sizes, &sizes[i]));
    for (size_t i = 0; i < FRL_COUNT_OF(steps->buffers); i++)
        FRL_TRY(FRL_CL_CALL(cl, SetKernelArg, steps->kernel, index++, sizeof(cl_mem),
                            i < steps->buffer_count ? (const void *)&steps->buffers[i] : NULL));
    /* A work-group takes a whole unit of a GPU, so runners that are at work together share them. */
    const size_t sharers = cl->is_queue_lent ? 1 : FRL_MAX(cl->busy_runners, 1);
    *range = (frl_cl_range){steps->kernel, FRL_MAX(cl->device.units / sharers, 1),
                            frl_cl_megakernel_group(cl)};
    start_at(steps, steps->end);
    return NULL;
}

frl_error *frl_cl_queue_steps(frl_cl_batches *batches, cl_event *event)
{
    frl_cl_range range;
    FRL_TRY(frl_cl_bind_steps(batches, &range));
    if (!range.kernel)
        return NULL;
    frl_call_count(batches->calls[0], FRL_CL_LAUNCHES, 1);
    return frl_cl_enqueue(batches->cl, batches->runner->queue, range, event);
}
