#include "binding.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

imports imported;
PyObject *model_type;
PyObject *network_type;
unsigned process_generation = 1;

PyObject *decode_text(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

PyObject *raise_message(frl_code code, const char *message)
{
    PyObject *error = PyObject_CallFunction(imported.error, "yi", message, (int)code);
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return NULL;
}

PyObject *raise_error(frl_error *error)
{
    if (frl_error_code(error) != FRL_ERROR_CANCELLED || PyErr_CheckSignals() == 0)
        raise_message(frl_error_code(error), frl_error_message(error));
    frl_error_free(error);
    return NULL;
}

bool succeeded(frl_error *error)
{
    if (error)
        raise_error(error);
    return !error;
}

PyObject *origins_of(const frl_layer *layer)
{
    Py_ssize_t count = layer ? (Py_ssize_t)frl_layer_origin_count(layer) : 0;
    PyObject *origins = PyTuple_New(count);
    for (Py_ssize_t i = 0; origins && i < count; i++) {
        PyObject *name = decode_text(frl_layer_origin_name(layer, (size_t)i));
        if (!name || PyTuple_SetItem(origins, i, name) < 0)
            Py_CLEAR(origins);
    }
    return origins;
}

void gather_report(void *user, const char *text, size_t length)
{
    report_text *report = user;
    char *longer = realloc(report->text, report->length + length + 1);
    report->failed |= !longer;
    if (!longer)
        return;
    memcpy(longer + report->length, text, length);
    report->length += length;
    longer[report->length] = '\0';
    report->text = longer;
}

PyObject *finish_report(report_text *report, frl_error *error)
{
    PyObject *text = NULL;
    if (succeeded(error))
        text = report->failed ? PyErr_NoMemory() : decode_text(report->text);
    free(report->text);
    return text;
}

PyObject *shape_of(const frl_tensor *tensor)
{
    int rank = frl_tensor_rank(tensor);
    if (rank == FRL_OPEN)
        return Py_NewRef(Py_None);
    const int64_t *dims = frl_tensor_dims(tensor);
    PyObject *shape = PyTuple_New(rank);
    for (int axis = 0; shape && axis < rank; axis++) {
        PyObject *size = dims[axis] < 0 ? Py_NewRef(Py_None) : PyLong_FromLongLong(dims[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

void free_object(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static bool import_helpers(void)
{
    const struct {
        PyObject **slot;
        const char *module;
        const char *name;
    } wanted[] = {
        {&imported.ndarray, "numpy", "ndarray"},
        {&imported.empty, "numpy", "empty"},
        {&imported.error, "ferrule._errors", "from_library"},
        {&imported.log, "ferrule._errors", "log"},
        {&imported.ctrl_c_raises, "ferrule._errors", "ctrl_c_raises"},
        {&imported.dtype_named, "ferrule._arrays", "dtype_named"},
        {&imported.pack_input, "ferrule._arrays", "pack_input"},
        {&imported.order_inputs, "ferrule._arrays", "order_inputs"},
    };
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        PyObject *module = PyImport_ImportModule(wanted[i].module);
        *wanted[i].slot = module ? PyObject_GetAttrString(module, wanted[i].name) : NULL;
        Py_XDECREF(module);
        if (!*wanted[i].slot)
            return false;
    }
    return true;
}

static void enter_child(void)
{
    process_generation++;
    restore_ctrl_c();
}

/* It tells a forked child from its parent without a system call. */
static PyObject *generation(PyObject *module, PyObject *unused)
{
    return PyLong_FromUnsignedLong(process_generation);
}

static PyMethodDef functions[] = {{"generation", generation, METH_NOARGS}, {NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "ferrule._core", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    if (pthread_atfork(NULL, NULL, enter_child))
        return PyErr_NoMemory();
    if (!import_helpers() || !(model_type = PyType_FromSpec(&model_spec)) ||
        !(network_type = PyType_FromSpec(&network_spec)))
        return NULL;
    PyObject *runner_type = PyType_FromSpec(&runner_spec);
    PyObject *probe_type = runner_type ? PyType_FromSpec(&probe_spec) : NULL;
    PyObject *module = probe_type ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddObjectRef(module, "Model", model_type) < 0 ||
                   PyModule_AddObjectRef(module, "Network", network_type) < 0 ||
                   PyModule_AddObjectRef(module, "Runner", runner_type) < 0 ||
                   PyModule_AddObjectRef(module, "Probe", probe_type) < 0 ||
                   PyModule_AddStringConstant(module, "version", frl_version()) < 0))
        Py_CLEAR(module);
    Py_XDECREF(runner_type);
    Py_XDECREF(probe_type);
    return module;
}
