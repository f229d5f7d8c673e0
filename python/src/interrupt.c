/* Python only acts on a signal between its own instructions, so it cannot stop a run or a load. For
 * the length of one, SIGINT passes through here on its way to Python. */
#include "binding.h"

#include <signal.h>
#include <stdatomic.h>

static struct sigaction python_action;
static bool is_diverted; /* guarded by the GIL */
static atomic_bool interrupted;

static void interrupt(int number)
{
    python_action.sa_handler(number);
    interrupted = true;
}

static void interrupt_with_details(int number, siginfo_t *details, void *context)
{
    python_action.sa_sigaction(number, details, context);
    interrupted = true;
}

/* Another extension may have put a handler of either form in front of Python's. */
static bool divert(void)
{
    if (sigaction(SIGINT, NULL, &python_action) < 0 || python_action.sa_handler == SIG_DFL ||
        python_action.sa_handler == SIG_IGN)
        return false;
    struct sigaction action = python_action;
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction = interrupt_with_details;
    else
        action.sa_handler = interrupt;
    interrupted = false;
    return sigaction(SIGINT, &action, NULL) == 0;
}

bool heed_ctrl_c(stop_reasons *reasons)
{
    PyObject *answer = PyObject_CallNoArgs(imported.ctrl_c_raises);
    if (!answer)
        return false;
    if (answer == Py_True && !is_diverted)
        reasons->heeds_ctrl_c = is_diverted = divert();
    Py_DECREF(answer);
    return true;
}

void restore_ctrl_c(void)
{
    if (is_diverted)
        sigaction(SIGINT, &python_action, NULL);
    is_diverted = false;
}

void forget_reasons(stop_reasons *reasons)
{
    if (reasons->heeds_ctrl_c)
        restore_ctrl_c();
    *reasons = (stop_reasons){0};
}

bool has_reason_to_stop(void *user)
{
    const stop_reasons *reasons = user;
    return (reasons->heeds_ctrl_c && interrupted) || (reasons->flag && *reasons->flag);
}
