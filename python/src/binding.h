/* The extension module ferrule._core. It holds what has to be fast or needs C; the rest of the
 * package is Python. The GIL is released around every call that may take one of the library's
 * locks, because a thread that holds such a lock may be waiting for the GIL in order to log. */
#ifndef FERRULE_PYTHON_BINDING_H
#define FERRULE_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <ferrule/inspect.h>

/* From Python 3.12 on, the headers define these for immortal objects and take no reference,
 * whatever Py_LIMITED_API says. Python 3.11 would then free None. Return Py_NewRef(...). */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#undef Py_RETURN_RICHCOMPARE
#pragma GCC poison Py_RETURN_NONE Py_RETURN_TRUE Py_RETURN_FALSE
#pragma GCC poison Py_RETURN_NOTIMPLEMENTED Py_RETURN_RICHCOMPARE

/* What the extension borrows from NumPy and from the package, once, when it is imported. */
typedef struct imports {
    PyObject *ndarray;
    PyObject *empty;
    PyObject *error;
    PyObject *dtype_named;
    PyObject *pack_input;
    PyObject *order_inputs;
    PyObject *log;
    PyObject *ctrl_c_raises;
} imports;

extern imports imported;
/* Never 0, and another number in a forked child. */
extern unsigned process_generation;

typedef struct model_object {
    PyObject base;
    frl_model *model;
    PyObject *source; /* the path, or the bytes that the model borrows */
} model_object;

typedef struct network_object {
    PyObject base;
    model_object *model;
    frl_network *network;
    PyObject *inputs;  /* a tuple of descriptions, as describe_tensor gives them */
    PyObject *outputs; /* the same */
    bool remembers;
    bool state_may_reshape; /* the outputs, from one run to the next */
    bool has_seeded_noise;
    bool has_control_flow;
} network_object;

extern PyType_Spec model_spec;
extern PyType_Spec network_spec;
extern PyType_Spec runner_spec;
extern PyType_Spec probe_spec;
extern PyObject *model_type;
extern PyObject *network_type;

/* Raises ferrule.Error, or KeyboardInterrupt if Ctrl-C was the cause. Frees `error` and returns
 * NULL. */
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
/* Reads the arguments of set_crop(index, five numbers or None). None gives a crop of `size` 0. */
bool parse_crop(PyObject *arguments, size_t *index, frl_crop *crop);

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
    size_t bytes;
    bool drifts;         /* it is large, and its size has changed a little, as a cache's does */
    PyObject *spares[2]; /* arrays of bytes, of which such outputs are views; the older first */
} output_recipe;

/* Makes the recipe fit `tensor`, whose shape is closed. */
bool adapt_recipe(output_recipe *recipe, const frl_tensor *tensor);
/* A fresh array, which alone keeps `*data` alive. */
PyObject *make_output(output_recipe *recipe, void **data, size_t *bytes);
void clear_recipe(output_recipe *recipe);

/* Whether the memory of the two has a byte in common. A view that is not held has none. */
bool views_overlap(const Py_buffer *a, const Py_buffer *b);
/* Raises an error unless the caller's array has the shape and the size of the output. */
bool check_target(const Py_buffer *target, const frl_tensor *tensor);

/* What may stop one call into the library. */
typedef struct stop_reasons {
    bool heeds_ctrl_c;
    const volatile char *flag; /* or NULL; any thread may set it */
} stop_reasons;

/* Its argument is a stop_reasons. */
frl_cancel_fn has_reason_to_stop;
/* Adds Ctrl-C, if that would raise KeyboardInterrupt in this thread, until forget_reasons. It takes
 * microseconds. False if an exception was raised. */
bool heed_ctrl_c(stop_reasons *reasons);
void forget_reasons(stop_reasons *reasons);
/* As make_options. Ctrl-C stops whatever is loaded with them, until forget_reasons. */
frl_options *make_loading_options(PyObject *settings, stop_reasons *reasons);
/* For a forked child, which may lack the thread that heeded it. */
void restore_ctrl_c(void);

#endif
