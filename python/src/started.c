/* _core.Runner's start, fileno and wait. */
#include "runner.h"

#include <errno.h>
#include <poll.h>

/* Planning would hold up the caller, so it is left to the run, whose outputs are then copied. */
static bool leave_outputs_open(runner_object *self)
{
    for (size_t i = 0; i < self->output_count; i++)
        self->outputs[i].foreseen = false;
    return unbind_outputs(self);
}

static bool start(runner_object *self)
{
    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = frl_runner_start(self->runner);
    PyEval_RestoreThread(thread);
    return succeeded(error);
}

static void end_run(runner_object *self, bool has_succeeded)
{
    let_arrays_go(self);
    self->prepared &= has_succeeded;
    self->user = 0;
}

/* start(inputs, targets) */
PyObject *runner_start(PyObject *object, PyObject *arguments)
{
    runner_object *self = (runner_object *)object;
    PyObject *inputs;
    PyObject *targets;
    if (!PyArg_ParseTuple(arguments, "OO", &inputs, &targets) || !claim(self))
        return NULL;
    self->is_started = bind_inputs(self, inputs) && (self->prepared || leave_outputs_open(self)) &&
                       bind_outputs(self, targets) && start(self);
    if (!self->is_started)
        end_run(self, false);
    return self->is_started ? Py_NewRef(Py_None) : NULL;
}

PyObject *runner_fileno(PyObject *object, PyObject *unused)
{
    runner_object *self = (runner_object *)object;
    const bool is_started = self->is_started && self->user == process_generation;
    int descriptor = -1;
    if (!is_started && !claim(self))
        return NULL;
    frl_error *error = frl_runner_descriptor(self->runner, &descriptor);
    if (!is_started)
        self->user = 0;
    return succeeded(error) ? PyLong_FromLong(descriptor) : NULL;
}

/* False if a signal's handler raised first, as Ctrl-C's does. */
static bool await_end(runner_object *self)
{
    struct pollfd end = {-1, POLLIN};
    if (!succeeded(frl_runner_descriptor(self->runner, &end.fd)))
        return false;
    for (;;) {
        PyThreadState *thread = PyEval_SaveThread();
        const bool is_interrupted = poll(&end, 1, -1) < 0 && errno == EINTR;
        PyEval_RestoreThread(thread);
        if (!is_interrupted)
            return true;
        if (PyErr_CheckSignals() < 0)
            return false;
    }
}

PyObject *runner_wait(PyObject *object, PyObject *unused)
{
    runner_object *self = (runner_object *)object;
    if (!self->is_started || self->user != process_generation)
        return raise_message(FRL_ERROR_ARGUMENT, "no run has been started");
    self->is_started = false;
    const bool has_ended = await_end(self);
    if (!has_ended)
        frl_runner_cancel(self->runner);
    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = frl_runner_wait(self->runner);
    PyEval_RestoreThread(thread);
    self->has_run = true;
    if (!has_ended)
        frl_error_free(error);
    PyObject *results = has_ended && succeeded(error) ? collect_outputs(self) : NULL;
    /* The plans are there now, so that the next run can write straight into its arrays. */
    if (results && !self->prepared && !self->network->state_may_reshape && !foresee_outputs(self))
        Py_CLEAR(results);
    end_run(self, results != NULL);
    return results;
}
