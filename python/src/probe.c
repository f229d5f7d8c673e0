/* _core.Probe: a runner of its own, with a copy of some inputs, to compare, profile or watch. The
 * package gives each to one thread at a time. */
#include "binding.h"

#include <string.h>

typedef struct probe_object {
    PyObject base;
    network_object *network;
    frl_runner *runner;
    frl_comparison *comparison;
    frl_profile *profile;
    stop_reasons reasons;
} probe_object;

static PyObject *conclude(PyThreadState *thread, frl_error *error)
{
    PyEval_RestoreThread(thread);
    return error ? raise_error(error) : Py_NewRef(Py_None);
}

/* Releases the GIL for work that Ctrl-C may stop, until `end_stoppable`. NULL after an exception.
 */
static PyThreadState *begin_stoppable(probe_object *self)
{
    frl_runner_set_cancel_callback(self->runner, has_reason_to_stop, &self->reasons);
    return heed_ctrl_c(&self->reasons) ? PyEval_SaveThread() : NULL;
}

static PyObject *end_stoppable(probe_object *self, PyThreadState *thread, frl_error *error)
{
    PyObject *result = conclude(thread, error);
    forget_reasons(&self->reasons);
    return result;
}

static bool set_inputs(probe_object *self, PyObject *values)
{
    for (size_t i = 0; i < frl_network_input_count(self->network->network); i++) {
        input_array input = {0};
        PyObject *value = PyTuple_GetItem(values, (Py_ssize_t)i);
        bool set =
            value &&
            hold_input(value, PyTuple_GetItem(self->network->inputs, (Py_ssize_t)i), &input) &&
            succeeded(frl_runner_set_input(self->runner, i, input.type, input.rank, input.dims,
                                           input.view.buf));
        PyBuffer_Release(&input.view);
        if (!set)
            return false;
    }
    return true;
}

static PyObject *probe_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *network, *values;
    if (!PyArg_ParseTuple(arguments, "O!O!", network_type, &network, &PyTuple_Type, &values))
        return NULL;
    probe_object *self = (probe_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->network = (network_object *)Py_NewRef(network);
    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = frl_runner_create(self->network->network, &self->runner);
    PyEval_RestoreThread(thread);
    if (!succeeded(error) || !set_inputs(self, values) ||
        !succeeded(frl_comparison_create(self->runner, &self->comparison)) ||
        !succeeded(frl_profile_create(self->runner, &self->profile)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void probe_free(PyObject *object)
{
    probe_object *self = (probe_object *)object;
    PyThreadState *thread = PyEval_SaveThread();
    frl_profile_free(self->profile);
    frl_comparison_free(self->comparison);
    frl_runner_free(self->runner);
    PyEval_RestoreThread(thread);
    Py_DECREF(self->network);
    free_object(object);
}

static PyObject *probe_set_crop(PyObject *object, PyObject *arguments)
{
    frl_runner *runner = ((probe_object *)object)->runner;
    size_t index;
    frl_crop crop;
    const bool is_set = parse_crop(arguments, &index, &crop) &&
                        succeeded(frl_runner_set_crop(runner, index, crop.size ? &crop : NULL));
    return is_set ? Py_NewRef(Py_None) : NULL;
}

/* expect(name, description, array) */
static PyObject *probe_expect(PyObject *object, PyObject *arguments)
{
    const char *name;
    PyObject *description, *value;
    input_array array = {0};
    bool taken =
        PyArg_ParseTuple(arguments, "yOO", &name, &description, &value) &&
        hold_input(value, description, &array) &&
        succeeded(frl_comparison_expect(((probe_object *)object)->comparison, name, array.type,
                                        array.rank, array.dims, array.view.buf));
    PyBuffer_Release(&array.view);
    return taken ? Py_NewRef(Py_None) : NULL;
}

/* compare(options or None, tolerance) */
static PyObject *probe_compare(PyObject *object, PyObject *arguments)
{
    probe_object *self = (probe_object *)object;
    PyObject *settings;
    double tolerance;
    if (!PyArg_ParseTuple(arguments, "Od", &settings, &tolerance))
        return NULL;
    frl_options *against = settings == Py_None ? NULL : make_options(settings);
    if (PyErr_Occurred())
        return NULL;
    frl_comparison_set_tolerance(self->comparison, tolerance);
    PyThreadState *thread = begin_stoppable(self);
    frl_error *error = thread ? frl_comparison_run(self->comparison, against) : NULL;
    frl_options_free(against);
    return thread ? end_stoppable(self, thread, error) : NULL;
}

static PyObject *probe_save_case(PyObject *object, PyObject *name)
{
    const char *path;
    if (!PyArg_Parse(name, "y", &path))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    return conclude(thread, frl_comparison_save_case(((probe_object *)object)->comparison, path));
}

static PyObject *probe_time_run(PyObject *object, PyObject *unused)
{
    probe_object *self = (probe_object *)object;
    /* The same inputs fit only a cache's first length. */
    if (frl_runner_cache_length(self->runner))
        frl_runner_reset(self->runner);
    PyThreadState *thread = begin_stoppable(self);
    return thread ? end_stoppable(self, thread, frl_profile_run(self->profile)) : NULL;
}

static PyObject *probe_measure_ceilings(PyObject *object, PyObject *unused)
{
    PyThreadState *thread = PyEval_SaveThread();
    return conclude(thread, frl_profile_measure_ceilings(((probe_object *)object)->profile));
}

/* report(of the comparison rather than the profile, format) */
static PyObject *probe_report(PyObject *object, PyObject *arguments)
{
    probe_object *self = (probe_object *)object;
    int compares, format;
    if (!PyArg_ParseTuple(arguments, "pi", &compares, &format))
        return NULL;
    report_text report = {0};
    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = compares
                           ? frl_comparison_report(self->comparison, format, gather_report, &report)
                           : frl_profile_report(self->profile, format, gather_report, &report);
    PyEval_RestoreThread(thread);
    return finish_report(&report, error);
}

typedef struct watcher {
    frl_runner *runner;
    PyObject *callback;
    bool failed; /* an exception is waiting */
} watcher;

static void watch(void *user, const frl_layer *layer, const frl_tensor *tensor)
{
    watcher *self = user;
    if (self->failed)
        return;
    PyGILState_STATE gil = PyGILState_Ensure();
    output_recipe recipe = {0};
    void *data = NULL;
    size_t bytes = 0;
    PyObject *array = adapt_recipe(&recipe, tensor) ? make_output(&recipe, &data, &bytes) : NULL;
    if (bytes)
        memcpy(data, frl_tensor_data(tensor), bytes);
    PyObject *result =
        array ? PyObject_CallFunction(self->callback, "NNN", decode_text(frl_tensor_name(tensor)),
                                      array, origins_of(layer))
              : NULL;
    self->failed = !result;
    if (self->failed)
        frl_runner_cancel(self->runner);
    Py_XDECREF(result);
    Py_XDECREF(recipe.arguments);
    PyGILState_Release(gil);
}

static PyObject *probe_watch(PyObject *object, PyObject *callback)
{
    probe_object *self = (probe_object *)object;
    watcher state = {self->runner, callback};
    PyThreadState *thread = begin_stoppable(self);
    if (!thread)
        return NULL;
    frl_runner_watch(state.runner, watch, &state);
    frl_error *error = frl_runner_run(state.runner);
    frl_runner_watch(state.runner, NULL, NULL);
    if (!state.failed)
        return end_stoppable(self, thread, error);
    PyEval_RestoreThread(thread);
    forget_reasons(&self->reasons);
    frl_error_free(error);
    return NULL;
}

static PyMethodDef methods[] = {
    {"set_crop", probe_set_crop, METH_VARARGS},
    {"expect", probe_expect, METH_VARARGS},
    {"compare", probe_compare, METH_VARARGS},
    {"save_case", probe_save_case, METH_O},
    {"time_run", probe_time_run, METH_NOARGS},
    {"measure_ceilings", probe_measure_ceilings, METH_NOARGS},
    {"report", probe_report, METH_VARARGS},
    {"watch", probe_watch, METH_O},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, probe_new},
    {Py_tp_dealloc, probe_free},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec probe_spec = {
    .name = "ferrule._core.Probe",
    .basicsize = sizeof(probe_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
