/* _core.Runner: one frl_runner. A run binds the caller's arrays, and fresh ones for other outputs,
 * so that nothing is copied unless an output's shape depends on values. */
#include "runner.h"

#include <string.h>
#include <time.h>

enum {
    /* Ctrl-C can wait for the end of a run that is shorter, and heeding it would slow that run. */
    BRIEF_NS = 2 * 1000 * 1000
};

static PyObject *runner_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *network;
    if (!PyArg_ParseTuple(arguments, "O!", network_type, &network))
        return NULL;
    runner_object *self = (runner_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->network = (network_object *)Py_NewRef(network);
    self->input_count = frl_network_input_count(self->network->network);
    self->output_count = frl_network_output_count(self->network->network);
    self->inputs = PyMem_Calloc(self->input_count, sizeof *self->inputs);
    self->outputs = PyMem_Calloc(self->output_count, sizeof *self->outputs);
    if (!self->inputs || !self->outputs) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    for (size_t i = 0; i < self->output_count; i++)
        self->outputs[i].name =
            PyTuple_GetItem(PyTuple_GetItem(self->network->outputs, (Py_ssize_t)i), 0);

    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = frl_runner_create(self->network->network, &self->runner);
    PyEval_RestoreThread(thread);
    if (error) {
        Py_DECREF(self);
        return raise_error(error);
    }
    return (PyObject *)self;
}

void let_arrays_go(runner_object *self)
{
    self->is_held = false;
    for (size_t i = 0; i < self->input_count; i++)
        PyBuffer_Release(&self->inputs[i].view);
    for (size_t i = 0; i < self->output_count; i++) {
        PyBuffer_Release(&self->outputs[i].target);
        Py_CLEAR(self->outputs[i].array);
    }
}

static void runner_free(PyObject *object)
{
    runner_object *self = (runner_object *)object;
    PyThreadState *thread = PyEval_SaveThread();
    frl_runner_free(self->runner);
    PyEval_RestoreThread(thread);
    if (self->is_held || self->is_started)
        let_arrays_go(self);
    for (size_t i = 0; self->outputs && i < self->output_count; i++)
        clear_recipe(&self->outputs[i].recipe);
    PyMem_Free(self->inputs);
    PyMem_Free(self->outputs);
    Py_DECREF(self->network);
    free_object(object);
}

/* In a forked child, from a thread that is not there. */
static void take_over(runner_object *self)
{
    frl_runner_release(self->runner);
    frl_runner_observe(self->runner, NULL, NULL);
    frl_runner_set_cancel_callback(self->runner, NULL, NULL);
    self->reasons = (stop_reasons){0};
    self->prepared = self->is_started = false;
    let_arrays_go(self);
}

bool claim_as_held(runner_object *self)
{
    if (self->user == process_generation) {
        raise_message(FRL_ERROR_ARGUMENT,
                      self->is_started ? "a run has been started, and must be waited for first"
                                       : "the runner is in use: give each thread its own");
        return false;
    }
    const bool was_in_use = self->user;
    self->user = process_generation;
    if (was_in_use)
        take_over(self);
    return true;
}

bool claim(runner_object *self)
{
    const bool is_claimed = claim_as_held(self);
    if (is_claimed && self->is_held)
        let_arrays_go(self);
    return is_claimed;
}

bool begin_stoppable(runner_object *self, PyObject *flag)
{
    if (flag != Py_None && !(PyByteArray_Check(flag) && PyByteArray_Size(flag))) {
        raise_message(FRL_ERROR_ARGUMENT, "a flag is a bytearray of one byte");
        return false;
    }
    if (!self->is_brief && !heed_ctrl_c(&self->reasons))
        return false;
    self->reasons.flag = flag == Py_None ? NULL : PyByteArray_AsString(flag);
    if (self->reasons.flag || self->reasons.heeds_ctrl_c)
        frl_runner_set_cancel_callback(self->runner, has_reason_to_stop, &self->reasons);
    return true;
}

void end_stoppable(runner_object *self)
{
    frl_runner_set_cancel_callback(self->runner, NULL, NULL);
    forget_reasons(&self->reasons);
}

/* ---- Running --------------------------------------------------------------------------------- */

static bool bind_input(runner_object *self, size_t index, PyObject *value)
{
    input_array *input = &self->inputs[index];
    input_array before = *input;
    bool held = hold_input(value, PyTuple_GetItem(self->network->inputs, (Py_ssize_t)index), input);
    if (input->type != before.type || input->rank != before.rank ||
        memcmp(input->dims, before.dims, sizeof before.dims) != 0)
        self->prepared = self->is_brief = false;
    return held && succeeded(frl_runner_bind_input(self->runner, index, input->type, input->rank,
                                                   input->dims, input->view.buf));
}

/* One value for each input, if that is plainly what the caller gave; else NULL, with no error. */
static PyObject *order_plainly(const runner_object *self, PyObject *given)
{
    Py_ssize_t count = (Py_ssize_t)self->input_count;
    if (PyList_CheckExact(given) && PyList_Size(given) == count)
        return PyList_AsTuple(given);
    if (!PyDict_CheckExact(given) || PyDict_Size(given) != count)
        return NULL;
    PyObject *values = PyTuple_New(count);
    for (Py_ssize_t i = 0; values && i < count; i++) {
        PyObject *name = PyTuple_GetItem(PyTuple_GetItem(self->network->inputs, i), 0);
        PyObject *value = PyDict_GetItem(given, name);
        if (!value || PyTuple_SetItem(values, i, Py_NewRef(value)) < 0)
            Py_CLEAR(values);
    }
    return values;
}

bool bind_inputs(runner_object *self, PyObject *given)
{
    PyObject *values = order_plainly(self, given);
    if (!values && !PyErr_Occurred())
        values =
            PyObject_CallFunctionObjArgs(imported.order_inputs, given, self->network->inputs, NULL);
    bool bound = values != NULL;
    for (size_t i = 0; bound && i < self->input_count; i++)
        bound = bind_input(self, i, PyTuple_GetItem(values, (Py_ssize_t)i));
    Py_XDECREF(values);
    return bound;
}

bool unbind_outputs(runner_object *self)
{
    for (size_t i = 0; i < self->output_count; i++)
        if (!succeeded(frl_runner_bind_output(self->runner, i, NULL, 0)))
            return false;
    return true;
}

bool foresee_outputs(runner_object *self)
{
    if (!unbind_outputs(self))
        return false;
    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = frl_runner_prepare(self->runner);
    PyEval_RestoreThread(thread);
    if (!succeeded(error))
        return false;
    for (size_t i = 0; i < self->output_count; i++) {
        output_port *output = &self->outputs[i];
        const frl_tensor *tensor = frl_runner_output(self->runner, i);
        output->foreseen = tensor && frl_tensor_bytes(tensor) > 0;
        if (output->foreseen && !adapt_recipe(&output->recipe, tensor))
            return false;
    }
    self->prepared = !self->network->state_may_reshape;
    return true;
}

/* A cache has at least a batch, positions and a depth. */
static bool may_be_its_past(const input_array *input, const Py_buffer *target)
{
    return input->rank >= 3 && input->view.buf == target->buf;
}

static bool hold_target(runner_object *self, size_t index, PyObject *array)
{
    output_port *output = &self->outputs[index];
    if (!array || PyObject_GetBuffer(array, &output->target, PyBUF_CONTIG) < 0)
        return false;
    output->array = Py_NewRef(array);
    bool overlaps = false;
    for (size_t i = 0; i < self->input_count; i++)
        overlaps |= views_overlap(&output->target, &self->inputs[i].view) &&
                    !may_be_its_past(&self->inputs[i], &output->target);
    for (size_t i = 0; i < index; i++)
        overlaps |= views_overlap(&output->target, &self->outputs[i].target);
    if (overlaps)
        raise_message(FRL_ERROR_ARGUMENT, "an array in `out` overlaps an input or another output");
    return !overlaps;
}

static bool bind_output(runner_object *self, size_t index)
{
    output_port *output = &self->outputs[index];
    void *data = output->target.buf;
    size_t bytes = (size_t)output->target.len;
    if (!output->array)
        output->array = make_output(&output->recipe, &data, &bytes);
    else if (!check_target(&output->target, frl_runner_output(self->runner, index)))
        return false;
    return output->array && succeeded(frl_runner_bind_output(self->runner, index, data, bytes));
}

bool bind_outputs(runner_object *self, PyObject *targets)
{
    for (size_t i = 0; i < self->output_count; i++) {
        PyObject *target = targets == Py_None ? Py_None : PyTuple_GetItem(targets, (Py_ssize_t)i);
        if ((target != Py_None && !hold_target(self, i, target)) ||
            (self->outputs[i].foreseen && !bind_output(self, i)))
            return false;
    }
    return true;
}

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* If not, there is a branch, a loop or a size that values decide, and the next run may be long. */
static bool shapes_decide_work(const runner_object *self)
{
    for (size_t i = 0; i < self->output_count; i++)
        if (!self->outputs[i].foreseen)
            return false;
    return !self->network->has_control_flow;
}

bool execute(runner_object *self)
{
    const bool is_timed = !self->is_brief && shapes_decide_work(self);
    PyThreadState *thread = PyEval_SaveThread();
    const int64_t start_ns = is_timed ? now_ns() : 0;
    frl_error *error = frl_runner_run(self->runner);
    if (is_timed && !error)
        self->is_brief = now_ns() - start_ns < BRIEF_NS;
    PyEval_RestoreThread(thread);
    self->has_run = true;
    return succeeded(error);
}

static bool copy_output(output_port *output, const frl_tensor *tensor)
{
    void *data = output->target.buf;
    size_t bytes = (size_t)output->target.len;
    if (output->array ? !check_target(&output->target, tensor)
                      : !adapt_recipe(&output->recipe, tensor))
        return false;
    if (!output->array)
        output->array = make_output(&output->recipe, &data, &bytes);
    if (output->array && bytes)
        memcpy(data, frl_tensor_data(tensor), bytes);
    return output->array != NULL;
}

PyObject *collect_outputs(runner_object *self)
{
    PyObject *results = PyDict_New();
    for (size_t i = 0; results && i < self->output_count; i++) {
        output_port *output = &self->outputs[i];
        if ((!output->foreseen && !copy_output(output, frl_runner_output(self->runner, i))) ||
            PyDict_SetItem(results, output->name, output->array) < 0)
            Py_CLEAR(results);
    }
    return results;
}

/* The library's bindings dangle afterwards; every run renews them all. */
static PyObject *run(runner_object *self, PyObject *given, PyObject *targets, PyObject *flag)
{
    PyObject *results = NULL;
    if (bind_inputs(self, given) && begin_stoppable(self, flag) &&
        (self->prepared || foresee_outputs(self)) && bind_outputs(self, targets) && execute(self))
        results = collect_outputs(self);
    end_stoppable(self);
    let_arrays_go(self);
    self->prepared &= results != NULL;
    return results;
}

static void record_event(void *events, const frl_event *event)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    const frl_layer *layer = event->layer;
    PyObject *record = Py_BuildValue(
        "sssNKKO", event->backend, event->name, layer ? frl_op_name(frl_layer_op(layer)) : "",
        origins_of(layer), (unsigned long long)event->start_ns,
        (unsigned long long)event->duration_ns, event->nested ? Py_True : Py_False);
    if (!record || PyList_Append(events, record) < 0)
        PyErr_WriteUnraisable(NULL);
    Py_XDECREF(record);
    PyGILState_Release(gil);
}

/* run(inputs, flag, events, targets), where `events` is None or a list to fill. */
static PyObject *runner_run(PyObject *object, PyObject *const *arguments, Py_ssize_t count)
{
    runner_object *self = (runner_object *)object;
    if (count != 4)
        return raise_message(FRL_ERROR_ARGUMENT, "run takes four arguments");
    if (!claim(self))
        return NULL;
    bool observed = arguments[2] != Py_None;
    if (observed)
        frl_runner_observe(self->runner, record_event, arguments[2]);
    PyObject *results = run(self, arguments[0], arguments[3], arguments[1]);
    if (observed)
        frl_runner_observe(self->runner, NULL, NULL);
    self->user = 0;
    return results;
}

/* ---- Everything else ------------------------------------------------------------------------- */

/* Claims the runner and releases the GIL, until `leave`; NULL if the runner is in use. */
static PyThreadState *enter(runner_object *self)
{
    return claim(self) ? PyEval_SaveThread() : NULL;
}

static void leave(runner_object *self, PyThreadState *thread)
{
    PyEval_RestoreThread(thread);
    self->user = 0;
}

static PyObject *apply(PyObject *object, void (*action)(frl_runner *))
{
    runner_object *self = (runner_object *)object;
    PyThreadState *thread = enter(self);
    if (!thread)
        return NULL;
    action(self->runner);
    self->prepared = false;
    leave(self, thread);
    return Py_NewRef(Py_None);
}

static PyObject *runner_reset(PyObject *object, PyObject *unused)
{
    return apply(object, frl_runner_reset);
}

static PyObject *runner_release(PyObject *object, PyObject *unused)
{
    runner_object *self = (runner_object *)object;
    PyObject *result = apply(object, frl_runner_release);
    for (size_t i = 0; result && i < self->output_count; i++)
        clear_recipe(&self->outputs[i].recipe);
    return result;
}

static PyObject *runner_rewind(PyObject *object, PyObject *argument)
{
    runner_object *self = (runner_object *)object;
    const Py_ssize_t length = PyNumber_AsSsize_t(argument, NULL);
    if (length < 0)
        return PyErr_Occurred() ? NULL
                                : raise_message(FRL_ERROR_ARGUMENT, "a length cannot be negative");
    PyThreadState *thread = enter(self);
    if (!thread)
        return NULL;
    frl_error *error = frl_runner_rewind(self->runner, (size_t)length);
    leave(self, thread);
    return succeeded(error) ? Py_NewRef(Py_None) : NULL;
}

bool parse_crop(PyObject *arguments, size_t *index, frl_crop *crop)
{
    Py_ssize_t place = 0;
    PyObject *given = NULL;
    if (!PyArg_ParseTuple(arguments, "nO", &place, &given))
        return false;
    *index = (size_t)place;
    *crop = (frl_crop){given == Py_None ? 0 : sizeof *crop};
    return !crop->size || PyArg_ParseTuple(given, "fffff", &crop->x, &crop->y, &crop->width,
                                           &crop->height, &crop->angle);
}

static PyObject *runner_set_crop(PyObject *object, PyObject *arguments)
{
    runner_object *self = (runner_object *)object;
    size_t index;
    frl_crop crop;
    if (!parse_crop(arguments, &index, &crop) || !claim(self))
        return NULL;
    frl_error *error = frl_runner_set_crop(self->runner, index, crop.size ? &crop : NULL);
    self->user = 0;
    return succeeded(error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *runner_to_frame(PyObject *object, PyObject *arguments)
{
    runner_object *self = (runner_object *)object;
    Py_ssize_t index = 0;
    frl_point point = {0};
    if (!PyArg_ParseTuple(arguments, "nff", &index, &point.x, &point.y) || !claim(self))
        return NULL;
    point = frl_runner_to_frame(self->runner, (size_t)index, point.x, point.y);
    self->user = 0;
    return Py_BuildValue("ff", point.x, point.y);
}

static PyObject *runner_cache_length(PyObject *object, PyObject *unused)
{
    runner_object *self = (runner_object *)object;
    if (!claim(self))
        return NULL;
    const size_t length = frl_runner_cache_length(self->runner);
    self->user = 0;
    return PyLong_FromSize_t(length);
}

static PyObject *runner_share_variables(PyObject *object, PyObject *argument)
{
    runner_object *self = (runner_object *)object;
    runner_object *other = (runner_object *)argument;
    if (!PyObject_TypeCheck(argument, Py_TYPE(object)))
        return PyErr_Format(PyExc_TypeError, "variables are shared with another runner");
    if (!claim(other))
        return NULL;
    PyThreadState *thread = enter(self);
    frl_error *error = thread ? frl_runner_share_variables(self->runner, other->runner) : NULL;
    if (thread)
        leave(self, thread);
    other->user = 0;
    return thread && succeeded(error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *runner_cancel(PyObject *object, PyObject *unused)
{
    frl_runner_cancel(((runner_object *)object)->runner);
    return Py_NewRef(Py_None);
}

static PyObject *runner_explain(PyObject *object, PyObject *form)
{
    runner_object *self = (runner_object *)object;
    int format = 0;
    PyThreadState *thread = PyArg_Parse(form, "i", &format) ? enter(self) : NULL;
    if (!thread)
        return NULL;
    report_text report = {0};
    frl_error *error = self->has_run ? NULL : frl_runner_prepare(self->runner);
    if (!error)
        error = frl_runner_explain(self->runner, format, gather_report, &report);
    leave(self, thread);
    return finish_report(&report, error);
}

static bool add_counter(const frl_runner *runner, size_t index, PyObject *counters)
{
    PyThreadState *thread = PyEval_SaveThread();
    const char *name = frl_runner_counter_name(runner, index);
    uint64_t count = frl_runner_counter(runner, name);
    PyEval_RestoreThread(thread);
    PyObject *value = PyLong_FromUnsignedLongLong(count);
    bool added = value && PyDict_SetItemString(counters, name, value) == 0;
    Py_XDECREF(value);
    return added;
}

static PyObject *runner_counters(PyObject *object, PyObject *unused)
{
    runner_object *self = (runner_object *)object;
    PyThreadState *thread = enter(self);
    if (!thread)
        return NULL;
    /* With open shapes there is no plan before a run, and its counters read 0. */
    frl_error *error = self->has_run ? NULL : frl_runner_prepare(self->runner);
    if (frl_error_code(error) == FRL_ERROR_CANCELLED)
        frl_runner_cancel(self->runner); /* it was meant for a run */
    frl_error_free(error);
    size_t count = frl_runner_counter_count(self->runner);
    PyEval_RestoreThread(thread);

    PyObject *counters = PyDict_New();
    for (size_t i = 0; counters && i < count; i++)
        if (!add_counter(self->runner, i, counters))
            Py_CLEAR(counters);
    self->user = 0;
    return counters;
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))runner_run, METH_FASTCALL},
    {"start", runner_start, METH_VARARGS},
    {"fileno", runner_fileno, METH_NOARGS},
    {"wait", runner_wait, METH_NOARGS},
    {"hold", runner_hold, METH_VARARGS},
    {"invoke", runner_invoke, METH_NOARGS},
    {"prepare", runner_prepare, METH_O},
    {"reset", runner_reset, METH_NOARGS},
    {"rewind", runner_rewind, METH_O},
    {"set_crop", runner_set_crop, METH_VARARGS},
    {"to_frame", runner_to_frame, METH_VARARGS},
    {"cache_length", runner_cache_length, METH_NOARGS},
    {"release", runner_release, METH_NOARGS},
    {"share_variables", runner_share_variables, METH_O},
    {"cancel", runner_cancel, METH_NOARGS},
    {"explain", runner_explain, METH_O},
    {"counters", runner_counters, METH_NOARGS},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, runner_new},
    {Py_tp_dealloc, runner_free},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec runner_spec = {
    .name = "ferrule._core.Runner",
    .basicsize = sizeof(runner_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
