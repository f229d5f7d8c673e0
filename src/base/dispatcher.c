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
    LEAST_TURNS = 4,
    NS_PER_SECOND = 1000 * 1000 * 1000,
};

struct frl_dispatcher {
    frl_allocator allocator;
    pid_t process;
    int events; /* an epoll set of `stop` and the parked jobs */
    int stop;
    atomic_size_t job_count;
    pthread_mutex_t lock; /* of the next two */
    size_t free_turns;
    frl_job *queue;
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
    const size_t limit = FRL_MAX(cores, (size_t)LEAST_TURNS) + 1;
    frl_dispatcher *self = frl_allocate(allocator, sizeof *self + limit * sizeof(frl_thread));
    if (!self)
        return frl_out_of_memory();
    self->allocator = *allocator;
    self->process = getpid();
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->free_turns = limit - 1;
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

/* What points to the job in the queue; for NULL, its end. */
static frl_job **link_to(frl_dispatcher *dispatcher, const frl_job *job)
{
    frl_job **link = &dispatcher->queue;
    while (*link != job)
        link = &(*link)->next_queued;
    return link;
}

bool frl_job_take_turn(frl_job *job)
{
    frl_dispatcher *dispatcher = job->dispatcher;
    pthread_mutex_lock(&dispatcher->lock);
    if (!job->has_turn && !job->is_queued) {
        job->has_turn = dispatcher->free_turns > 0;
        job->is_queued = !job->has_turn;
        dispatcher->free_turns -= job->has_turn;
        job->next_queued = NULL;
        if (job->is_queued)
            *link_to(dispatcher, NULL) = job;
    }
    const bool has_turn = job->has_turn;
    pthread_mutex_unlock(&dispatcher->lock);
    return has_turn;
}

static void leave_queue(frl_job *job)
{
    *link_to(job->dispatcher, job) = job->next_queued;
    job->is_queued = false;
}

void frl_job_end_turn(frl_job *job)
{
    frl_dispatcher *dispatcher = job->dispatcher;
    pthread_mutex_lock(&dispatcher->lock);
    frl_job *next = dispatcher->queue;
    if (job->is_queued) {
        leave_queue(job);
    } else if (job->has_turn && next) {
        leave_queue(next);
        next->has_turn = true;
        frl_job_wake(next);
    } else {
        dispatcher->free_turns += job->has_turn;
    }
    job->has_turn = false;
    pthread_mutex_unlock(&dispatcher->lock);
}
