/* What _core.Runner does ahead of its runs: binding arrays for good, and planning. */
#include "runner.h"

/* ---- Running on the same arrays again and again ---------------------------------------------- */

/* A copy would not follow the caller's changes, and a bool must be checked on every run. */
static bool can_hold(const runner_object *self, PyObject *inputs)
{
    for (size_t i = 0; i < self->input_count; i++)
        if (self->inputs[i].view.obj != PyList_GetItem(inputs, (Py_ssize_t)i) ||
            self->inputs[i].type == FRL_BOOL)
            return false;
    for (size_t i = 0; i < self->output_count; i++)
        if (!self->outputs[i].foreseen)
            return false;
    return self->prepared;
}

/* hold(inputs, targets) binds the arrays, if it can, until any call but `invoke`. */
PyObject *runner_hold(PyObject *object, PyObject *arguments)
{
    runner_object *self = (runner_object *)object;
    PyObject *inputs;
    PyObject *targets;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &inputs, &PyTuple_Type, &targets) ||
        !claim(self))
        return NULL;
    bool bound = bind_inputs(self, inputs) && foresee_outputs(self);
    if (bound && can_hold(self, inputs))
        self->is_held = bound = bind_outputs(self, targets);
    if (!self->is_held) {
        let_arrays_go(self);
        self->prepared = false;
    }
    self->user = 0;
    return bound ? Py_NewRef(Py_None) : NULL;
}

/* Runs on the arrays that are held. False if there are none. */
PyObject *runner_invoke(PyObject *object, PyObject *unused)
{
    runner_object *self = (runner_object *)object;
    if (!claim_as_held(self))
        return NULL;
    const bool is_held = self->is_held;
    const bool has_ended = !is_held || (begin_stoppable(self, Py_None) && execute(self));
    end_stoppable(self);
    self->user = 0;
    return has_ended ? PyBool_FromLong(is_held) : NULL;
}

/* ---- Planning ahead -------------------------------------------------------------------------- */

static bool set_shape(runner_object *self, size_t index, PyObject *shape)
{
    int64_t dims[FRL_MAX_RANK];
    Py_ssize_t rank = shape ? PyTuple_Size(shape) : -1;
    if (rank > FRL_MAX_RANK)
        raise_message(FRL_ERROR_INPUT, "a shape has too many dimensions");
    for (Py_ssize_t axis = 0; axis < rank && !PyErr_Occurred(); axis++)
        dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    return !PyErr_Occurred() &&
           succeeded(frl_runner_set_shape(self->runner, index, (int)rank, dims));
}

/* Takes a tuple of the inputs' shapes, and gives one of the outputs'. */
PyObject *runner_prepare(PyObject *object, PyObject *shapes)
{
    runner_object *self = (runner_object *)object;
    if (!claim(self))
        return NULL;
    bool planned = true;
    for (size_t i = 0; planned && i < self->input_count; i++)
        planned = set_shape(self, i, PyTuple_GetItem(shapes, (Py_ssize_t)i));
    self->is_brief = false;
    planned = planned && begin_stoppable(self, Py_None) && foresee_outputs(self);
    end_stoppable(self);
    PyObject *results = planned ? PyTuple_New((Py_ssize_t)self->output_count) : NULL;
    for (size_t i = 0; results && i < self->output_count; i++) {
        PyObject *shape = shape_of(frl_runner_output(self->runner, i));
        if (!shape || PyTuple_SetItem(results, (Py_ssize_t)i, shape) < 0)
            Py_CLEAR(results);
    }
    self->prepared = false;
    self->user = 0;
    return results;
}
