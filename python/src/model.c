/* _core.Model: opens a model, saves it, and tells what its file declares. */
#include "binding.h"

#include <ferrule/metadata.h>
#include <stdlib.h>

static PyObject *model_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *source, *settings;
    int is_path;
    if (!PyArg_ParseTuple(arguments, "SpO!", &source, &is_path, &PyDict_Type, &settings))
        return NULL;
    stop_reasons reasons = {0};
    frl_options *options = make_loading_options(settings, &reasons);
    model_object *self = options ? (model_object *)PyType_GenericAlloc(type, 0) : NULL;
    frl_error *error = NULL;
    if (self) {
        self->source = Py_NewRef(source);
        const char *bytes = PyBytes_AsString(source);
        size_t size = (size_t)PyBytes_Size(source);
        PyThreadState *thread = PyEval_SaveThread();
        error = is_path ? frl_model_open(bytes, options, &self->model)
                        : frl_model_open_memory(bytes, size, options, &self->model);
        PyEval_RestoreThread(thread);
    }
    forget_reasons(&reasons);
    frl_options_free(options);
    if (!succeeded(error))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void model_free(PyObject *object)
{
    model_object *self = (model_object *)object;
    PyThreadState *thread = PyEval_SaveThread();
    frl_model_free(self->model);
    PyEval_RestoreThread(thread);
    Py_XDECREF(self->source);
    free_object(object);
}

static frl_model *model_of(PyObject *object)
{
    return ((model_object *)object)->model;
}

/* ---- Writing ---- */

static PyObject *model_save(PyObject *object, PyObject *name)
{
    const char *path;
    if (!PyArg_Parse(name, "y", &path))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = frl_model_save(model_of(object), path);
    PyEval_RestoreThread(thread);
    return succeeded(error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *model_saved_bytes(PyObject *object, PyObject *unused)
{
    report_text saved = {0};
    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = frl_model_write(model_of(object), gather_report, &saved);
    PyEval_RestoreThread(thread);
    PyObject *bytes = NULL;
    if (succeeded(error))
        bytes = saved.failed ? PyErr_NoMemory()
                             : PyBytes_FromStringAndSize(saved.text, (Py_ssize_t)saved.length);
    free(saved.text);
    return bytes;
}

/* export_tosa(options, path) */
static PyObject *model_export_tosa(PyObject *object, PyObject *arguments)
{
    const char *path;
    PyObject *settings;
    if (!PyArg_ParseTuple(arguments, "O!y", &PyDict_Type, &settings, &path))
        return NULL;
    stop_reasons reasons = {0};
    frl_options *options = make_loading_options(settings, &reasons);
    if (!options)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    frl_error *error = frl_model_export_tosa(model_of(object), options, path);
    frl_options_free(options);
    PyEval_RestoreThread(thread);
    forget_reasons(&reasons);
    return error ? raise_error(error) : Py_NewRef(Py_None);
}

/* ---- What the file declares, as tuples in the order of _origin.py's classes ---- */

typedef PyObject *item_fn(const void *items, size_t index);

static PyObject *list_of(size_t count, const void *items, item_fn *item)
{
    PyObject *list = PyList_New(items ? (Py_ssize_t)count : 0);
    for (size_t i = 0; list && items && i < count; i++) {
        PyObject *value = item(items, i);
        if (!value || PyList_SetItem(list, (Py_ssize_t)i, value) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *text_at(const void *items, size_t index)
{
    return decode_text(((const char *const *)items)[index]);
}

static PyObject *index_at(const void *items, size_t index)
{
    return PyLong_FromSize_t(((const size_t *)items)[index]);
}

static PyObject *dim_at(const void *items, size_t index)
{
    return PyLong_FromLongLong(((const int64_t *)items)[index]);
}

static PyObject *scale_at(const void *items, size_t index)
{
    return PyFloat_FromDouble(((const float *)items)[index]);
}

static PyObject *zero_point_at(const void *items, size_t index)
{
    return PyLong_FromLong(((const int32_t *)items)[index]);
}

static PyObject *graph_at(const void *model, size_t index)
{
    const frl_declared_graph *graph = frl_model_declared_graph(model, index);
    return Py_BuildValue("NNnNNN", decode_text(graph->name), decode_text(graph->description),
                         (Py_ssize_t)graph->tensor_count,
                         list_of(graph->input_count, graph->inputs, index_at),
                         list_of(graph->output_count, graph->outputs, index_at),
                         list_of(graph->default_count, graph->defaults, index_at));
}

static PyObject *signature_at(const void *model, size_t index)
{
    const frl_declared_signature *entry = frl_model_declared_signature(model, index);
    return Py_BuildValue("NnNNNN", decode_text(entry->name), (Py_ssize_t)entry->graph,
                         list_of(entry->input_count, (const void *)entry->input_names, text_at),
                         list_of(entry->input_count, entry->inputs, index_at),
                         list_of(entry->output_count, (const void *)entry->output_names, text_at),
                         list_of(entry->output_count, entry->outputs, index_at));
}

static PyObject *model_format(PyObject *object, PyObject *unused)
{
    return decode_text(frl_model_format(model_of(object)));
}

static PyObject *model_metadata(PyObject *object, PyObject *unused)
{
    const frl_metadata *about = frl_model_metadata(model_of(object));
    return Py_BuildValue("NNNNNN", decode_text(about->producer), decode_text(about->domain),
                         decode_text(about->description),
                         about->has_version ? PyLong_FromLongLong(about->version)
                                            : Py_NewRef(Py_None),
                         list_of(about->entry_count, (const void *)about->keys, text_at),
                         list_of(about->entry_count, (const void *)about->values, text_at));
}

static PyObject *model_graphs(PyObject *object, PyObject *unused)
{
    const frl_model *model = model_of(object);
    return list_of(frl_model_declared_graph_count(model), model, graph_at);
}

static PyObject *model_signatures(PyObject *object, PyObject *unused)
{
    const frl_model *model = model_of(object);
    return list_of(frl_model_declared_signature_count(model), model, signature_at);
}

/* tensor(graph, index) */
static PyObject *model_tensor(PyObject *object, PyObject *arguments)
{
    Py_ssize_t graph, index;
    if (!PyArg_ParseTuple(arguments, "nn", &graph, &index))
        return NULL;
    const frl_declared_tensor *tensor =
        frl_model_declared_tensor(model_of(object), (size_t)graph, (size_t)index);
    if (!tensor)
        return raise_message(FRL_ERROR_ARGUMENT, "the model declares no such tensor");
    size_t rank = tensor->rank < 0 ? 0 : (size_t)tensor->rank;
    return Py_BuildValue("NiNNNiNN", decode_text(tensor->name), tensor->type_code,
                         list_of(rank, tensor->dims, dim_at),
                         list_of(rank, tensor->example_dims, dim_at),
                         list_of(rank, (const void *)tensor->dim_names, text_at),
                         tensor->scale_axis, list_of(tensor->scale_count, tensor->scales, scale_at),
                         list_of(tensor->scale_count, tensor->zero_points, zero_point_at));
}

static PyMethodDef methods[] = {
    {"save", model_save, METH_O},
    {"saved_bytes", model_saved_bytes, METH_NOARGS},
    {"export_tosa", model_export_tosa, METH_VARARGS},
    {"format", model_format, METH_NOARGS},
    {"metadata", model_metadata, METH_NOARGS},
    {"graphs", model_graphs, METH_NOARGS},
    {"signatures", model_signatures, METH_NOARGS},
    {"tensor", model_tensor, METH_VARARGS},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, model_new},
    {Py_tp_dealloc, model_free},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec model_spec = {
    .name = "ferrule._core.Model",
    .basicsize = sizeof(model_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
