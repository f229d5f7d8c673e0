/* _core.Network: prepares a model and describes its ports. */
#include "binding.h"

#include <structmember.h>

static void forward_log(void *user, frl_severity severity, const char *message)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *result = PyObject_CallFunction(imported.log, "iy", (int)severity, message);
    if (!result)
        PyErr_WriteUnraisable(imported.log);
    Py_XDECREF(result);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(gil);
}

frl_options *make_options(PyObject *settings)
{
    frl_options *options = NULL;
    frl_error *error = frl_options_create(&options);
    PyObject *key, *value;
    for (Py_ssize_t position = 0; !error && PyDict_Next(settings, &position, &key, &value);) {
        const char *key_text = PyBytes_AsString(key);
        const char *value_text = key_text ? PyBytes_AsString(value) : NULL;
        if (!value_text) {
            frl_options_free(options);
            return NULL;
        }
        error = frl_options_set(options, key_text, value_text);
    }
    if (error) {
        frl_options_free(options);
        raise_error(error);
        return NULL;
    }
    frl_options_set_logger(options, forward_log, NULL);
    return options;
}

static bool has_control_flow(const frl_graph *graph)
{
    for (const frl_layer *layer = frl_graph_first_layer(graph); layer;
         layer = frl_layer_next(layer)) {
        if (frl_layer_op(layer) == FRL_OP_LOOP || frl_layer_op(layer) == FRL_OP_IF)
            return true;
    }
    return false;
}

frl_options *make_loading_options(PyObject *settings, stop_reasons *reasons)
{
    frl_options *options = make_options(settings);
    if (!options || !heed_ctrl_c(reasons)) {
        frl_options_free(options);
        return NULL;
    }
    frl_options_set_cancel_callback(options, has_reason_to_stop, reasons);
    return options;
}

static bool has_open_outputs(const frl_network *network)
{
    bool is_open = false;
    for (size_t i = 0; i < frl_network_output_count(network); i++) {
        const frl_tensor *output = frl_network_output(network, i);
        is_open |= frl_tensor_rank(output) == FRL_OPEN;
        for (int axis = 0; axis < frl_tensor_rank(output); axis++)
            is_open |= frl_tensor_dims(output)[axis] < 0;
    }
    return is_open;
}

static bool open_network(network_object *self, const frl_options *options)
{
    frl_model *model = self->model->model;
    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = frl_network_create(model, options, &self->network);
    for (size_t i = 0; !error && i < frl_model_signature_count(model); i++)
        self->has_control_flow |= has_control_flow(frl_model_graph(model, i));
    self->remembers = !error && frl_network_remembers(self->network);
    self->state_may_reshape = self->remembers && has_open_outputs(self->network);
    self->has_seeded_noise = !error && frl_network_has_seeded_noise(self->network);
    PyEval_RestoreThread(thread);

    if (error)
        raise_error(error);
    return !error;
}

/* (name, type name, shape, [(scale, zero point), ...]) */
static PyObject *describe_tensor(const frl_tensor *tensor)
{
    Py_ssize_t count = (Py_ssize_t)frl_tensor_scale_count(tensor);
    PyObject *scales = PyList_New(count);
    for (Py_ssize_t i = 0; scales && i < count; i++) {
        PyObject *pair = Py_BuildValue("di", (double)frl_tensor_scale(tensor, (size_t)i),
                                       (int)frl_tensor_zero_point(tensor, (size_t)i));
        if (!pair || PyList_SetItem(scales, i, pair) < 0)
            Py_CLEAR(scales);
    }
    if (!scales)
        return NULL;
    frl_type type = frl_tensor_type(tensor);
    return Py_BuildValue("NzNN", decode_text(frl_tensor_name(tensor)),
                         type == FRL_TYPE_UNKNOWN ? NULL : frl_type_name(type), shape_of(tensor),
                         scales);
}

static PyObject *describe_ports(const frl_network *network, size_t count,
                                const frl_tensor *(*port)(const frl_network *, size_t))
{
    PyObject *ports = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; ports && i < count; i++) {
        PyObject *description = describe_tensor(port(network, i));
        if (!description || PyTuple_SetItem(ports, (Py_ssize_t)i, description) < 0)
            Py_CLEAR(ports);
    }
    return ports;
}

static bool describe_network(network_object *self)
{
    const frl_network *network = self->network;
    self->inputs = describe_ports(network, frl_network_input_count(network), frl_network_input);
    if (!self->inputs)
        return false;
    self->outputs = describe_ports(network, frl_network_output_count(network), frl_network_output);
    return self->outputs != NULL;
}

static PyObject *network_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *model, *settings;
    if (!PyArg_ParseTuple(arguments, "O!O!", model_type, &model, &PyDict_Type, &settings))
        return NULL;
    stop_reasons reasons = {0};
    frl_options *options = make_loading_options(settings, &reasons);
    network_object *self = options ? (network_object *)PyType_GenericAlloc(type, 0) : NULL;
    if (self) {
        self->model = (model_object *)Py_NewRef(model);
        if (!open_network(self, options) || !describe_network(self))
            Py_CLEAR(self);
    }
    forget_reasons(&reasons);
    frl_options_free(options);
    return (PyObject *)self;
}

static void network_free(PyObject *object)
{
    network_object *self = (network_object *)object;
    PyThreadState *thread = PyEval_SaveThread();
    frl_network_free(self->network);
    PyEval_RestoreThread(thread);
    Py_XDECREF((PyObject *)self->model);
    Py_XDECREF(self->inputs);
    Py_XDECREF(self->outputs);
    free_object(object);
}

static PyObject *network_backends(PyObject *object, PyObject *unused)
{
    const frl_network *network = ((network_object *)object)->network;
    PyObject *backends = PyDict_New();
    for (size_t i = 0; backends && i < frl_network_backend_count(network); i++) {
        PyObject *device = decode_text(frl_network_backend_device(network, i));
        if (!device ||
            PyDict_SetItemString(backends, frl_network_backend_name(network, i), device) < 0)
            Py_CLEAR(backends);
        Py_XDECREF(device);
    }
    return backends;
}

static PyMemberDef members[] = {
    {"inputs", T_OBJECT_EX, offsetof(network_object, inputs), READONLY},
    {"outputs", T_OBJECT_EX, offsetof(network_object, outputs), READONLY},
    {"has_seeded_noise", T_BOOL, offsetof(network_object, has_seeded_noise), READONLY},
    {"remembers", T_BOOL, offsetof(network_object, remembers), READONLY},
    {NULL},
};

static PyMethodDef methods[] = {
    {"backends", network_backends, METH_NOARGS},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, network_new},
    {Py_tp_dealloc, network_free},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec network_spec = {
    .name = "ferrule._core.Network",
    .basicsize = sizeof(network_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
