#include "guard.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "support/clock.h"

enum {
    MOST_KINDS = 4,
    PAIRING_NS = 50 * 1000 * 1000,
};

/* Lies before the leading canary of an allocation. */
typedef struct allocation {
    void *start;
    size_t bytes;
} allocation;

typedef struct guarded_buffer {
    struct guarded_buffer *next;
    const frl_buffer_kind *kind;
    void *handle;
    size_t bytes;
} guarded_buffer;

static struct {
    pthread_mutex_t lock;
    frl_error *fault;
    uint8_t poison;
    atomic_size_t live_count;
    atomic_size_t live_bytes;
    atomic_size_t accepted;
    atomic_size_t submissions;
    atomic_size_t arrivals; /* of segments, while they are paired */
    bool pairs;
    guarded_buffer *buffers;
    const frl_backend *original;
    frl_backend backend;
    frl_buffer_kind kinds[MOST_KINDS];
    const frl_buffer_kind **kind_list;
} guard = {.lock = PTHREAD_MUTEX_INITIALIZER, .poison = 0xff};

static uint8_t canary_byte(size_t index)
{
    return (uint8_t)(0xc3 + 37 * index);
}

void canary_write(uint8_t *canary, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        canary[i] = canary_byte(i);
}

size_t canary_intact(const uint8_t *canary, size_t bytes)
{
    size_t count = 0;
    while (count < bytes && canary[count] == canary_byte(count))
        count++;
    return count;
}

static void keep_first(frl_error *fault)
{
    pthread_mutex_lock(&guard.lock);
    if (guard.fault)
        frl_error_free(fault);
    else
        guard.fault = fault;
    pthread_mutex_unlock(&guard.lock);
}

static void verify_end(const uint8_t *end, size_t bytes, const char *kind)
{
    size_t intact = canary_intact(end, CANARY_BYTES);
    if (intact < CANARY_BYTES)
        keep_first(bad_input("it wrote past the end of a block of %zu bytes in '%s' memory, at "
                             "byte %zu",
                             bytes, kind, bytes + intact));
}

void guard_set_poison(uint8_t byte)
{
    guard.poison = byte;
}

static void *guarded_allocate(void *user, size_t bytes, size_t alignment)
{
    alignment = alignment < sizeof(allocation) ? sizeof(allocation) : alignment;
    size_t lead = (sizeof(allocation) + CANARY_BYTES + alignment - 1) / alignment * alignment;
    void *start = NULL;
    if (bytes > SIZE_MAX / 2 || posix_memalign(&start, alignment, lead + bytes + CANARY_BYTES) != 0)
        return NULL;
    uint8_t *memory = (uint8_t *)start + lead;
    ((allocation *)(memory - CANARY_BYTES))[-1] = (allocation){start, bytes};
    canary_write(memory - CANARY_BYTES, CANARY_BYTES);
    memset(memory, guard.poison, bytes);
    canary_write(memory + bytes, CANARY_BYTES);
    guard.live_count++;
    guard.live_bytes += bytes;
    return memory;
}

static void guarded_release(void *user, void *memory)
{
    if (!memory)
        return;
    uint8_t *lead = (uint8_t *)memory - CANARY_BYTES;
    allocation made = ((allocation *)lead)[-1];
    if (canary_intact(lead, CANARY_BYTES) < CANARY_BYTES)
        keep_first(bad_input("it wrote before the start of a block of %zu bytes in 'host' memory",
                             made.bytes));
    verify_end((uint8_t *)memory + made.bytes, made.bytes, "host");
    guard.live_count--;
    guard.live_bytes -= made.bytes;
    free(made.start);
}

void guard_allocations(frl_options *options)
{
    frl_options_set_allocator(
        options, &(frl_allocator){sizeof(frl_allocator), NULL, guarded_allocate, guarded_release});
}

static frl_error *keep_apart(void *user, const frl_memory_request *request)
{
    for (size_t i = 0; i < request->count; i++) {
        request->buffers[i] = i;
        request->offsets[i] = 0;
    }
    return NULL;
}

void guard_blocks(frl_options *options)
{
    frl_options_set_memory_strategy(options, keep_apart, NULL);
}

/* Fills a new buffer and writes its canary, or checks the canary of one that is about to go. */
static frl_error *visit(void *state, const guarded_buffer *buffer, frl_access access)
{
    const frl_buffer_kind *kind = buffer->kind;
    bool mapped = !(kind->flags & FRL_BUFFER_ADDRESSABLE);
    void *address = buffer->handle;
    if (mapped)
        TRY(kind->map(state, buffer->handle, 0, buffer->bytes + CANARY_BYTES, access, &address));
    if (access == FRL_ACCESS_WRITE) {
        memset(address, guard.poison, buffer->bytes);
        canary_write((uint8_t *)address + buffer->bytes, CANARY_BYTES);
    } else {
        verify_end((uint8_t *)address + buffer->bytes, buffer->bytes, kind->name);
    }
    return mapped && kind->unmap ? kind->unmap(state, buffer->handle, address) : NULL;
}

static frl_error *guarded_create(size_t index, void *state, size_t bytes, void **handle)
{
    const frl_buffer_kind *kind = guard.original->buffer_kinds[index];
    TRY(kind->create(state, bytes + CANARY_BYTES, handle));
    guarded_buffer *buffer = allocate(1, sizeof *buffer);
    pthread_mutex_lock(&guard.lock);
    *buffer = (guarded_buffer){guard.buffers, kind, *handle, bytes};
    guard.buffers = buffer;
    pthread_mutex_unlock(&guard.lock);
    keep_first(visit(state, buffer, FRL_ACCESS_WRITE));
    return NULL;
}

/* Imported buffers are not in the list. */
static void guarded_destroy(size_t index, void *state, void *handle)
{
    const frl_buffer_kind *kind = guard.original->buffer_kinds[index];
    pthread_mutex_lock(&guard.lock);
    guarded_buffer **link = &guard.buffers;
    while (*link && ((*link)->handle != handle || (*link)->kind != kind))
        link = &(*link)->next;
    guarded_buffer *buffer = *link;
    *link = buffer ? buffer->next : NULL;
    pthread_mutex_unlock(&guard.lock);
    if (buffer)
        keep_first(visit(state, buffer, FRL_ACCESS_READ));
    free(buffer);
    kind->destroy(state, handle);
}

#define KIND_CALLBACKS(index)                                                  \
    static frl_error *create_##index(void *state, size_t bytes, void **handle) \
    {                                                                          \
        return guarded_create(index, state, bytes, handle);                    \
    }                                                                          \
    static void destroy_##index(void *state, void *handle)                     \
    {                                                                          \
        guarded_destroy(index, state, handle);                                 \
    }

KIND_CALLBACKS(0)
KIND_CALLBACKS(1)
KIND_CALLBACKS(2)
KIND_CALLBACKS(3)

static const frl_buffer_kind callbacks[MOST_KINDS] = {
    {.create = create_0, .destroy = destroy_0},
    {.create = create_1, .destroy = destroy_1},
    {.create = create_2, .destroy = destroy_2},
    {.create = create_3, .destroy = destroy_3},
};

static const frl_buffer_kind *guard_kind(const frl_buffer_kind *kind, size_t index)
{
    bool reachable = kind->flags & FRL_BUFFER_ADDRESSABLE || kind->map;
    if (index >= MOST_KINDS || !kind->create || !kind->destroy || !reachable)
        return kind;
    const size_t size = kind->size < sizeof *kind ? kind->size : sizeof *kind;
    memcpy(memset(&guard.kinds[index], 0, sizeof *kind), kind, size);
    guard.kinds[index].create = callbacks[index].create;
    guard.kinds[index].destroy = callbacks[index].destroy;
    return &guard.kinds[index];
}

static bool counted_supports(void *state, const frl_layer *layer, frl_reason *reason)
{
    bool accepted = guard.original->supports(state, layer, reason);
    guard.accepted += accepted;
    return accepted;
}

void guard_set_pairing(bool pairs)
{
    guard.pairs = pairs;
    guard.arrivals = 0;
}

static void await_partner(void)
{
    const size_t ticket = guard.pairs ? guard.arrivals++ : 1;
    if (ticket % 2)
        return;
    const uint64_t end_ns = frl_now_ns() + PAIRING_NS;
    while (guard.arrivals == ticket + 1 && frl_now_ns() < end_ns)
        sched_yield();
}

static frl_error *paired_run_segment(void *state, const frl_call *const *calls, size_t count)
{
    await_partner();
    if (guard.original->run_segment)
        return guard.original->run_segment(state, calls, count);
    for (size_t i = 0; i < count && !frl_call_is_cancelled(calls[i]); i++)
        TRY(frl_call_error(calls[i], calls[i]->run(calls[i])));
    return NULL;
}

static frl_error *paired_submit(void *state, const frl_call *const *calls, size_t count,
                                int *descriptor)
{
    frl_error *error = guard.original->submit(state, calls, count, descriptor);
    guard.submissions++;
    await_partner();
    return error;
}

size_t guard_submissions(void)
{
    return guard.submissions;
}

const frl_backend *guard_backend(const frl_backend *backend)
{
    size_t count = 0;
    while (backend->buffer_kinds && backend->buffer_kinds[count])
        count++;
    free((void *)guard.kind_list);
    guard.kind_list = (const frl_buffer_kind **)allocate(count + 1, sizeof(void *));
    for (size_t i = 0; i < count; i++)
        guard.kind_list[i] = guard_kind(backend->buffer_kinds[i], i);
    guard.accepted = 0;
    guard.original = backend;
    guard.backend = *backend;
    guard.backend.supports = counted_supports;
    if (backend->submit)
        guard.backend.submit = paired_submit;
    else
        guard.backend.run_segment = paired_run_segment;
    guard.backend.buffer_kinds = guard.kind_list;
    return &guard.backend;
}

size_t guard_accepted(void)
{
    return guard.accepted;
}

frl_error *guard_conclude(void)
{
    frl_error *fault = guard.fault;
    guard.fault = NULL;
    size_t count = atomic_exchange(&guard.live_count, 0);
    size_t bytes = atomic_exchange(&guard.live_bytes, 0);
    if (!fault && count > 0)
        return bad_input("it leaked %zu bytes, in %zu allocations", bytes, count);
    return fault;
}
