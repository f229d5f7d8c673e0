/* Runs that are started and later waited for. Each is a job of its network's dispatcher, which goes
 * on with it until it ends or suspends for a device. */
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/dispatcher.h"
#include "runtime/running/runner.h"

struct frl_started {
    frl_job job;
    frl_runner *runner;
    pid_t process;          /* to which the job and the descriptor belong */
    int descriptor;         /* an eventfd, set at the end of a run */
    frl_lock running;       /* held from the start of a run to its end */
    atomic_bool is_pending; /* from the start of a run until it is waited for */
    frl_error *result;
};

/* A run that a parent process started is not there to wait for. */
bool frl_started_is_pending(const frl_runner *runner)
{
    const frl_started *started = runner->started;
    return started && started->is_pending && started->process == getpid();
}

void frl_started_join(frl_runner *runner)
{
    if (!frl_started_is_pending(runner))
        return;
    frl_lock_take(&runner->started->running, NULL);
    frl_lock_release(&runner->started->running);
}

void frl_started_wake(frl_runner *runner)
{
    if (frl_started_is_pending(runner))
        frl_job_wake(&runner->started->job);
}

/* Has the job woken when the run is next due to look at its cancellation. frl_runner_cancel sets
 * its flag and then the alarm, so a caller who reads the flag after this misses neither. */
static void set_alarm(frl_started *started)
{
    const frl_cancellation *cancellation = &started->runner->cancellation;
    uint64_t alarm_ns = cancellation->deadline_ns;
    if (cancellation->callback) {
        const uint64_t next_poll_ns = frl_now_ns() + FRL_DEVICE_POLL_MS * UINT64_C(1000000);
        alarm_ns = alarm_ns ? FRL_MIN(alarm_ns, next_poll_ns) : next_poll_ns;
    }
    frl_job_set_alarm(&started->job, alarm_ns);
}

/* A run that is cancelled or out of time goes on without a turn, since it only has to end. */
static bool park_for_turn(frl_started *started)
{
    set_alarm(started);
    return !frl_job_take_turn(&started->job) && !frl_is_cancelled(&started->runner->cancellation) &&
           frl_job_park(&started->job, -1);
}

static bool park_for_device(frl_started *started)
{
    const frl_runner *runner = started->runner;
    set_alarm(started);
    return !atomic_load(&runner->cancellation.is_requested) &&
           frl_job_park(&started->job, runner->suspension.descriptor);
}

static void resume(frl_job *job)
{
    frl_started *started = (frl_started *)job;
    frl_runner *runner = started->runner;
    frl_error *error = NULL;
    do {
        if (park_for_turn(started))
            return;
        error = frl_run_advance(runner);
        frl_job_end_turn(job);
        if (frl_is_suspended(runner) && park_for_device(started))
            return;
        if (frl_is_suspended(runner))
            frl_await_device(runner, runner->suspension.descriptor, true);
    } while (frl_is_suspended(runner));
    started->result = error;
    eventfd_write(started->descriptor, 1);
    frl_lock_release(&started->running);
}

static frl_error *open_job(frl_network *network, frl_job *job)
{
    if (frl_lock_take(&network->dispatcher_lock, NULL) == FRL_LOCK_TAKEN_OVER)
        network->dispatcher = NULL;
    frl_error *error = frl_job_open(job, &network->dispatcher, network->allocator,
                                    frl_options_priority(network->options));
    frl_lock_release(&network->dispatcher_lock);
    return error;
}

/* A forked child shares the descriptors that it inherits with its parent, and leaves them alone. */
static frl_error *set_up(frl_runner *runner)
{
    frl_started *inherited = runner->started;
    if (inherited && inherited->process == getpid())
        return NULL;
    const frl_allocator *allocator = runner->network->allocator;
    frl_started *started = frl_allocate(allocator, sizeof *started);
    if (!started)
        return frl_out_of_memory();
    *started = (frl_started){{resume}, runner, getpid(), eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    frl_error *error =
        started->descriptor < 0
            ? frl_error_create(FRL_ERROR_IO, "cannot make a descriptor: %s", strerror(errno))
            : open_job(runner->network, &started->job);
    if (error && started->descriptor >= 0)
        close(started->descriptor);
    if (!error)
        runner->started = started;
    frl_release(allocator, error ? started : inherited);
    return error;
}

frl_error *frl_runner_descriptor(frl_runner *runner, int *descriptor)
{
    *descriptor = -1;
    FRL_TRY(set_up(runner));
    *descriptor = runner->started->descriptor;
    return NULL;
}

frl_error *frl_runner_start(frl_runner *runner)
{
    FRL_TRY(set_up(runner));
    FRL_TRY(frl_run_begin(runner));
    frl_started *started = runner->started;
    frl_lock_take(&started->running, NULL);
    started->is_pending = true;
    frl_job_wake(&started->job);
    if (!frl_job_park(&started->job, -1))
        resume(&started->job);
    return NULL;
}

frl_error *frl_runner_wait(frl_runner *runner)
{
    frl_started *started = runner->started;
    if (!started || !started->is_pending)
        return frl_error_create(FRL_ERROR_ARGUMENT, "no run has been started");
    const bool is_own = frl_started_is_pending(runner);
    frl_runner_recover(runner);
    started->is_pending = false;
    atomic_store(&runner->cancellation.is_requested, false);
    if (!is_own)
        return frl_error_create(FRL_ERROR_CANCELLED,
                                "the run was started before a fork, and belongs to the parent");
    eventfd_read(started->descriptor, &(eventfd_t){0});
    return started->result;
}

void frl_started_free(frl_runner *runner)
{
    frl_started *started = runner->started;
    if (frl_started_is_pending(runner)) {
        frl_runner_cancel(runner);
        frl_error_free(frl_runner_wait(runner));
    }
    if (started && started->process == getpid()) {
        frl_job_close(&started->job);
        close(started->descriptor);
    }
    runner->started = NULL;
    frl_release(runner->network->allocator, started);
}
