/* One word says which job is current, whether it may still be joined, and how many workers are in
 * it. The caller closes the job when its own share ends, so it never waits for a worker to wake. */
#include "base/pool.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/error.h"
#include "base/futex.h"
#include "base/limits.h"
#include "base/memory.h"
#include "support/clock.h"

enum {
    JOINED = FRL_MAX_THREADS - 1,
    OPEN = FRL_MAX_THREADS,
    NEXT_JOB = 2 * FRL_MAX_THREADS,
    /* Long enough to bridge the gap between runs in a tight loop, and short against a frame. */
    SPIN_NS = 300 * 1000,
    PAUSES_PER_LOOK = 32,
};

typedef struct worker {
    frl_pool *pool;
    size_t index;
    frl_thread thread;
} worker;

struct frl_pool {
    atomic_uint job;
    void (*work)(void *argument, size_t thread);
    void *argument;
    atomic_int callers_core;
    atomic_uint sleepers;
    atomic_bool stopping;

    _Alignas(FRL_CACHE_LINE) atomic_bool busy;
    atomic_int process; /* in which the workers live; negated while they are being started */
    atomic_size_t references;
    frl_allocator allocator;
    size_t threads;
    frl_priority priority;
    size_t started;
    worker workers[];
};

static void announce(frl_pool *pool, unsigned flags)
{
    atomic_fetch_add(&pool->job, NEXT_JOB + flags);
    if (atomic_load(&pool->sleepers))
        frl_futex_wake_all(&pool->job);
}

/* Returns the word once it names a job other than `seen`. */
static unsigned await_job(frl_pool *pool, unsigned seen)
{
    uint64_t deadline = seen ? frl_now_ns() + SPIN_NS : 0;
    for (unsigned looks = 1;; looks++) {
        unsigned job = atomic_load(&pool->job);
        if (job / NEXT_JOB != seen)
            return job;
        frl_spin_pause();
        if (looks % PAUSES_PER_LOOK || frl_now_ns() < deadline)
            continue;
        atomic_fetch_add(&pool->sleepers, 1);
        frl_futex_wait(&pool->job, job, 0);
        atomic_fetch_sub(&pool->sleepers, 1);
    }
}

/* Unless another core is quite idle, Linux wakes a worker where it last ran or beside the caller,
 * and may leave it there for seconds. Barring that core for a moment moves it for good. */
static void leave_callers_core(const frl_pool *pool)
{
    const int core = sched_getcpu();
    cpu_set_t allowed;
    if (core < 0 || core != atomic_load(&pool->callers_core) ||
        sched_getaffinity(0, sizeof allowed, &allowed) ||
        (size_t)CPU_COUNT(&allowed) < pool->threads)
        return;
    cpu_set_t others = allowed;
    CPU_CLR((size_t)core, &others);
    if (!sched_setaffinity(0, sizeof others, &others))
        (void)sched_setaffinity(0, sizeof allowed, &allowed);
}

static void serve(void *argument)
{
    const worker *self = argument;
    frl_pool *pool = self->pool;
    unsigned seen = 0;
    while (!atomic_load(&pool->stopping)) {
        unsigned job = await_job(pool, seen);
        leave_callers_core(pool);
        while (job & OPEN && !atomic_compare_exchange_weak(&pool->job, &job, job + 1))
            frl_spin_pause();
        seen = job / NEXT_JOB;
        if (job & OPEN) {
            pool->work(pool->argument, self->index);
            atomic_fetch_sub(&pool->job, 1);
        }
    }
}

static frl_error *start_workers(frl_pool *pool)
{
    frl_error *error = NULL;
    for (pool->started = 0; !error && pool->started + 1 < pool->threads; pool->started += !error) {
        worker *next = &pool->workers[pool->started];
        *next = (worker){pool, pool->started + 1, {serve, next, pool->priority}};
        error = frl_thread_start(&next->thread, "worker", next->index);
    }
    atomic_store(&pool->process, getpid());
    return error;
}

/* A forked child has no workers until its first caller starts some. */
static bool has_workers(frl_pool *pool)
{
    const int own = getpid();
    int process = atomic_load(&pool->process);
    if (process == own)
        return true;
    if (process == -own || !atomic_compare_exchange_strong(&pool->process, &process, -own))
        return false;
    atomic_store(&pool->job, 0);
    atomic_store(&pool->sleepers, 0);
    atomic_store(&pool->busy, false);
    frl_error_free(start_workers(pool)); /* with fewer, or none, the work still gets done */
    return true;
}

void frl_pool_run(frl_pool *pool, void (*work)(void *argument, size_t thread), void *argument)
{
    if (pool->threads == 1 || !has_workers(pool) || atomic_exchange(&pool->busy, true)) {
        work(argument, 0);
        return;
    }
    pool->work = work;
    pool->argument = argument;
    atomic_store(&pool->callers_core, sched_getcpu());
    announce(pool, OPEN);
    work(argument, 0);

    atomic_fetch_sub(&pool->job, OPEN);
    for (unsigned looks = 1; atomic_load(&pool->job) & JOINED; looks++) {
        if (looks % (PAUSES_PER_LOOK * PAUSES_PER_LOOK))
            frl_spin_pause();
        else
            sched_yield();
    }
    atomic_store(&pool->busy, false);
}

frl_error *frl_pool_new(const frl_allocator *allocator, size_t threads, frl_priority priority,
                        frl_pool **pool)
{
    *pool = NULL;
    if (threads > FRL_MAX_THREADS)
        return frl_error_create(FRL_ERROR_LIMIT, "a pool has at most %d threads, not %zu",
                                FRL_MAX_THREADS, threads);
    threads = threads ? threads : frl_usable_cores();
    frl_pool *created = frl_allocate(allocator, sizeof *created + threads * sizeof(worker));
    if (!created)
        return frl_out_of_memory();
    created->allocator = *allocator;
    created->threads = threads;
    created->priority = priority;
    atomic_init(&created->references, 1);

    frl_error *error = start_workers(created);
    if (error) {
        frl_pool_free(created);
        return frl_error_wrap(error, "cannot start %zu threads", threads);
    }
    *pool = created;
    return NULL;
}

frl_error *frl_pool_create(size_t threads, frl_pool **pool)
{
    frl_allocator allocator = frl_system_allocator();
    return frl_pool_new(&allocator, threads, (frl_priority){0}, pool);
}

frl_pool *frl_pool_retain(frl_pool *pool)
{
    if (pool)
        atomic_fetch_add(&pool->references, 1);
    return pool;
}

void frl_pool_free(frl_pool *pool)
{
    if (!pool || atomic_fetch_sub(&pool->references, 1) > 1)
        return;
    if (atomic_load(&pool->process) == getpid()) {
        atomic_store(&pool->stopping, true);
        announce(pool, 0);
        for (size_t i = 0; i < pool->started; i++)
            frl_thread_join(&pool->workers[i].thread);
    }
    frl_allocator allocator = pool->allocator;
    frl_release(&allocator, pool);
}

size_t frl_pool_threads(const frl_pool *pool)
{
    return pool->threads;
}
