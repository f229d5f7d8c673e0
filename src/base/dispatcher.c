#include "base/dispatcher.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/pool.h"
#include "numerics/checked.h"

enum {
    /* So that on a small machine too, one long job does not hold up the rest. */
    LEAST_THREAD_LIMIT = 4,
    NS_PER_SECOND = 1000 * 1000 * 1000,
};

struct frl_dispatcher {
    frl_allocator allocator;
    pid_t process;
    int events; /* an epoll set of `stop` and the parked jobs */
    int stop;
    atomic_size_t job_count;
    size_t thread_limit;
    size_t thread_count;
    frl_thread threads[];
};

static frl_error *no_descriptor(void)
{
    return frl_error_create(FRL_ERROR_IO, "cannot make a descriptor: %s", strerror(errno));
}

static void close_open(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
}

static bool watch(int set, int descriptor, uint32_t flags, frl_job *job)
{
    struct epoll_event event = {EPOLLIN | flags, {.ptr = job}};
    return !epoll_ctl(set, EPOLL_CTL_ADD, descriptor, &event);
}

static void forget_awaited(frl_job *job)
{
    if (job->awaited >= 0)
        epoll_ctl(job->events, EPOLL_CTL_DEL, job->awaited, NULL);
    job->awaited = -1;
}

static void serve(void *argument)
{
    const frl_dispatcher *dispatcher = argument;
    for (;;) {
        struct epoll_event event;
        if (epoll_wait(dispatcher->events, &event, 1, -1) != 1) {
            if (errno == EINTR)
                continue;
            return;
        }
        frl_job *job = event.data.ptr;
        if (!job)
            return;
        epoll_ctl(dispatcher->events, EPOLL_CTL_DEL, job->events, NULL);
        forget_awaited(job);
        job->resume(job);
    }
}

static frl_error *create(const frl_allocator *allocator, frl_dispatcher **dispatcher)
{
    const size_t cores = frl_usable_cores();
    const size_t limit = FRL_MAX(cores, (size_t)LEAST_THREAD_LIMIT);
    frl_dispatcher *self = frl_allocate(allocator, sizeof *self + limit * sizeof(frl_thread));
    if (!self)
        return frl_out_of_memory();
    self->allocator = *allocator;
    self->process = getpid();
    self->thread_limit = limit;
    self->events = epoll_create1(EPOLL_CLOEXEC);
    self->stop = eventfd(0, EFD_CLOEXEC);
    if (self->events < 0 || self->stop < 0 || !watch(self->events, self->stop, 0, NULL)) {
        frl_error *error = no_descriptor();
        frl_dispatcher_free(self);
        return error;
    }
    *dispatcher = self;
    return NULL;
}

/* A forked child shares the descriptors with its parent, and so leaves them alone. */
void frl_dispatcher_free(frl_dispatcher *dispatcher)
{
    if (!dispatcher)
        return;
    if (dispatcher->process == getpid()) {
        if (dispatcher->thread_count)
            eventfd_write(dispatcher->stop, 1);
        for (size_t i = 0; i < dispatcher->thread_count; i++)
            frl_thread_join(&dispatcher->threads[i]);
        close_open(dispatcher->events);
        close_open(dispatcher->stop);
    }
    const frl_allocator allocator = dispatcher->allocator;
    frl_release(&allocator, dispatcher);
}

static frl_error *add_thread(frl_dispatcher *dispatcher, frl_priority priority)
{
    const size_t count = dispatcher->thread_count;
    if (count >= dispatcher->job_count || count == dispatcher->thread_limit)
        return NULL;
    dispatcher->threads[count] = (frl_thread){serve, dispatcher, priority};
    FRL_TRY(frl_error_wrap(frl_thread_start(&dispatcher->threads[count], "run", count + 1),
                           "cannot start a thread"));
    dispatcher->thread_count++;
    return NULL;
}

frl_error *frl_job_open(frl_job *job, frl_dispatcher **shared, const frl_allocator *allocator,
                        frl_priority priority)
{
    frl_dispatcher *inherited = *shared;
    if (!inherited || inherited->process != getpid()) {
        FRL_TRY(create(allocator, shared));
        frl_dispatcher_free(inherited);
    }
    job->dispatcher = *shared;
    job->dispatcher->job_count++;
    job->awaited = -1;
    job->events = epoll_create1(EPOLL_CLOEXEC);
    job->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    const bool is_made =
        job->events >= 0 && job->timer >= 0 && watch(job->events, job->timer, 0, NULL);
    frl_error *error = is_made ? add_thread(job->dispatcher, priority) : no_descriptor();
    if (error)
        frl_job_close(job);
    return error;
}

void frl_job_close(frl_job *job)
{
    close_open(job->events);
    close_open(job->timer);
    job->dispatcher->job_count--;
}

void frl_job_set_alarm(frl_job *job, uint64_t time_ns)
{
    const struct itimerspec alarm = {
        .it_value = {(time_t)(time_ns / NS_PER_SECOND), (long)(time_ns % NS_PER_SECOND)}};
    timerfd_settime(job->timer, TFD_TIMER_ABSTIME, &alarm, NULL);
}

void frl_job_wake(frl_job *job)
{
    const int saved = errno;
    frl_job_set_alarm(job, 1);
    errno = saved;
}

bool frl_job_park(frl_job *job, int descriptor)
{
    if (descriptor >= 0 && !watch(job->events, descriptor, 0, NULL))
        return false;
    job->awaited = descriptor;
    if (watch(job->dispatcher->events, job->events, EPOLLONESHOT, job))
        return true;
    forget_awaited(job);
    return false;
}
