/* The extension module ferrule._core. It holds what has to be fast or needs C; the rest of the
 * package is Python. The GIL is released around every call that may take one of the library's
 * locks, because a thread that holds such a lock may be waiting for the GIL in order to log. */
#ifndef FERRULE_PYTHON_BINDING_H
#define FERRULE_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <ferrule/inspect.h>

/* What the extension borrows from NumPy and from the package, once, when it is imported. */
typedef struct imports {
    PyObject *ndarray;
    PyObject *empty;
    PyObject *error;
    PyObject *dtype_named;
    PyObject *pack_input;
    PyObject *order_inputs;
    PyObject *log;
} imports;

extern imports imported;

typedef struct network_object {
    PyObject base;
    frl_model *model;
    frl_network *network;
    PyObject *source;  /* the path, or the bytes that the model borrows */
    PyObject *inputs;  /* a tuple of descriptions, as describe_tensor gives them */
    PyObject *outputs; /* the same */
    const char *format;
    bool loops; /* a run may never end */
} network_object;

extern PyType_Spec network_spec;
extern PyType_Spec runner_spec;
extern PyType_Spec probe_spec;
extern PyObject *network_type;

/* _core.export_tosa(source, is_path, options, path) */
PyObject *export_tosa(PyObject *module, PyObject *arguments);

/* Raises ferrule.Error, frees `error` and returns NULL. */
PyObject *raise_error(frl_error *error);
PyObject *raise_message(frl_code code, const char *message);
/* Raises the error, if there is one. */
bool succeeded(frl_error *error);
/* Text from a model need not be UTF-8; different bytes give different strings. */
PyObject *decode_text(const char *text);
/* A tuple with None for each open dimension, or None if the rank is open. */
PyObject *shape_of(const frl_tensor *tensor);
/* Frees an object of one of the module's types, once its own fields are released. */
void free_object(PyObject *object);

/* A tuple of the names of the model's layers that this one, which may be NULL, came from. */
PyObject *origins_of(const frl_layer *layer);
/* From a dict of bytes. */
frl_options *make_options(PyObject *settings);

/* One of the library's reports, gathered without the GIL. */
typedef struct report_text {
    char *text;
    size_t length;
    bool failed;
} report_text;

frl_write_fn gather_report;
/* Gives it as a string, or raises `error`. Frees both. */
PyObject *finish_report(report_text *report, frl_error *error);

/* One input's array, held for the length of a run. */
typedef struct input_array {
    Py_buffer view;
    frl_type type;
    int rank;
    int64_t dims[FRL_MAX_RANK];
} input_array;

/* Reads `value` in place if it is packed, aligned and in native byte order, and otherwise a copy.
 * The caller releases `array->view`. */
bool hold_input(PyObject *value, PyObject *description, input_array *array);

/* How to make an array for one output, remembered from run to run. */
typedef struct output_recipe {
    PyObject *arguments; /* for numpy.empty, or NULL */
    frl_type type;
    int rank;
    int64_t dims[FRL_MAX_RANK];
} output_recipe;

/* Makes the recipe fit `tensor`, whose shape is closed. */
bool adapt_recipe(output_recipe *recipe, const frl_tensor *tensor);
/* A fresh array, which alone keeps `*data` alive. */
PyObject *make_output(const output_recipe *recipe, void **data, size_t *bytes);

/* Whether the memory of the two has a byte in common. A view that is not held has none. */
bool views_overlap(const Py_buffer *a, const Py_buffer *b);
/* Raises an error unless the caller's array has the shape and the size of the output. */
bool check_target(const Py_buffer *target, const frl_tensor *tensor);

/* frl_runner_run, which SIGINT cancels before going on to Python's handler. Only one thread may use
 * it. */
frl_error *run_interruptibly(frl_runner *runner);

#endif
