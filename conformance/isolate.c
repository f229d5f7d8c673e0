#include "isolate.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

bool is_failure(verdict result)
{
    return result >= VERDICT_WRONG;
}

outcome outcome_of(frl_error *error, verdict result)
{
    outcome made = {error ? result : VERDICT_PASSED};
    if (error)
        snprintf(made.message, sizeof made.message, "%s", frl_error_message(error));
    frl_error_free(error);
    return made;
}

/* An outcome is smaller than PIPE_BUF, so it arrives whole or not at all. */
_Noreturn static void serve(job_fn *job, const void *argument, size_t count, int pipe_end)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    dup2(STDERR_FILENO, STDOUT_FILENO);
    for (size_t i = 0; i < count; i++) {
        outcome result = job(argument, i);
        fflush(stdout);
        if (write(pipe_end, &result, sizeof result) != sizeof result || is_failure(result.verdict))
            break;
    }
    _exit(0);
}

static outcome await(int pipe_end, double seconds)
{
    struct pollfd watched = {pipe_end, POLLIN};
    int ready = 0;
    do
        ready = poll(&watched, 1, (int)ceil(fmin(seconds, 1e6) * 1000));
    while (ready < 0 && errno == EINTR);
    if (ready == 0)
        return outcome_of(bad_input("it did not finish within %g seconds", seconds), VERDICT_HUNG);
    outcome result;
    if (read(pipe_end, &result, sizeof result) != sizeof result)
        return (outcome){VERDICT_CRASHED};
    return result;
}

static outcome explain_death(int status)
{
    return outcome_of(WIFSIGNALED(status)
                          ? bad_input("it crashed: %s", strsignal(WTERMSIG(status)))
                          : bad_input("it ended the process, with status %d", WEXITSTATUS(status)),
                      VERDICT_CRASHED);
}

static outcome cannot_start(void)
{
    return outcome_of(bad_input("no process can be started: %s", strerror(errno)),
                      VERDICT_UNCHECKED);
}

outcome isolate(job_fn *job, const void *argument, size_t count, double seconds, size_t *counts)
{
    int ends[2];
    if (pipe(ends) != 0)
        return cannot_start();
    fflush(NULL);
    pid_t child = fork();
    if (child == 0)
        serve(job, argument, count, ends[1]);
    outcome result = child < 0 ? cannot_start() : (outcome){VERDICT_PASSED};
    close(ends[1]);
    for (size_t i = 0; i < count && !is_failure(result.verdict); i++) {
        result = await(ends[0], seconds);
        if (counts)
            counts[result.verdict]++;
    }
    close(ends[0]);
    int status = 0;
    if (child > 0 && result.verdict == VERDICT_HUNG)
        kill(child, SIGKILL);
    if (child > 0)
        waitpid(child, &status, 0);
    return result.verdict == VERDICT_CRASHED ? explain_death(status) : result;
}
