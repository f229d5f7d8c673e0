/* Python only acts on a signal between its own instructions, so it cannot stop a model that loops
 * for ever. For the length of such a run, SIGINT passes through here on its way to Python. */
#include "binding.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

static struct sigaction python_action;
static frl_runner *_Atomic watched;
static atomic_bool interrupted;
static atomic_int handlers_running; /* a handler can run on any thread */

static void interrupt(int number)
{
    handlers_running++;
    python_action.sa_handler(number);
    frl_runner *runner = watched;
    if (runner) {
        frl_runner_cancel(runner);
        interrupted = true;
    }
    handlers_running--;
}

static bool is_plain_handler(const struct sigaction *action)
{
    return !(action->sa_flags & SA_SIGINFO) && action->sa_handler != SIG_DFL &&
           action->sa_handler != SIG_IGN;
}

frl_error *run_interruptibly(frl_runner *runner)
{
    if (sigaction(SIGINT, NULL, &python_action) < 0 || !is_plain_handler(&python_action))
        return frl_runner_run(runner);
    struct sigaction action = python_action;
    action.sa_handler = interrupt;
    interrupted = false;
    watched = runner;
    sigaction(SIGINT, &action, NULL);
    frl_error *error = frl_runner_run(runner);
    sigaction(SIGINT, &python_action, NULL);
    watched = NULL;
    while (handlers_running)
        sched_yield();

    /* A cancellation that came too late for this run must not end the next. */
    if (interrupted && frl_error_code(error) != FRL_ERROR_CANCELLED)
        frl_error_free(frl_runner_run(runner));
    return error;
}
