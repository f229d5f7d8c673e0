/* NumPy arrays in and out, through the buffer protocol. */
#include "binding.h"

#include <string.h>

enum {
    LEAST_RECYCLED_BYTES = 32 * 1024,
    /* A recycled array has one part in so many to grow into. */
    SPARE_ROOM = 8,
};

/* By the struct module's letter and the size in bytes, since `long` has two sizes. */
static const struct {
    const char *letters;
    frl_type by_size[9];
} formats[] = {
    {"efd", {[2] = FRL_FLOAT16, [4] = FRL_FLOAT32, [8] = FRL_FLOAT64}},
    {"bhilq", {[1] = FRL_INT8, [2] = FRL_INT16, [4] = FRL_INT32, [8] = FRL_INT64}},
    {"BHILQ", {[1] = FRL_UINT8, [2] = FRL_UINT16, [4] = FRL_UINT32, [8] = FRL_UINT64}},
    {"?", {[1] = FRL_BOOL}},
};

/* NumPy puts a prefix on the letter of an unaligned or byte-swapped array, which is then unknown.
 */
static frl_type type_of_view(const Py_buffer *view)
{
    const char *format = view->format;
    if (!format || !format[0] || format[1] || view->itemsize > 8)
        return FRL_TYPE_UNKNOWN;
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (strchr(formats[i].letters, format[0]))
            return formats[i].by_size[view->itemsize];
    return FRL_TYPE_UNKNOWN;
}

/* NumPy takes any byte but 0 for true; the library wants 1. */
static bool only_zeros_and_ones(const Py_buffer *view)
{
    const unsigned char *bytes = view->buf;
    unsigned char all = 0;
    Py_ssize_t at = 0;
    /* A loop of constant length is vectorised. */
    for (; at + 4096 <= view->len; at += 4096)
        for (int i = 0; i < 1024; i++)
            all |=
                bytes[at + i] | bytes[at + i + 1024] | bytes[at + i + 2048] | bytes[at + i + 3072];
    for (; at < view->len; at++)
        all |= bytes[at];
    return all <= 1;
}

static bool hold_in_place(PyObject *value, input_array *array)
{
    Py_buffer *view = &array->view;
    if (PyObject_GetBuffer(value, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) {
        PyErr_Clear();
        return false;
    }
    array->type = type_of_view(view);
    if (array->type == FRL_TYPE_UNKNOWN || view->ndim > FRL_MAX_RANK ||
        (array->type == FRL_BOOL && !only_zeros_and_ones(view))) {
        PyBuffer_Release(view);
        return false;
    }
    array->rank = view->ndim;
    for (int axis = 0; axis < view->ndim; axis++)
        array->dims[axis] = view->shape[axis];
    return true;
}

bool hold_input(PyObject *value, PyObject *description, input_array *array)
{
    if ((PyObject *)Py_TYPE(value) == imported.ndarray && hold_in_place(value, array))
        return true;
    PyObject *result = PyObject_CallFunctionObjArgs(imported.pack_input, value, description, NULL);
    PyObject *packed;
    int is_bfloat16;
    bool held = result && PyArg_ParseTuple(result, "Op", &packed, &is_bfloat16) &&
                hold_in_place(packed, array);
    Py_XDECREF(result);
    if (held && is_bfloat16)
        array->type = FRL_BFLOAT16;
    if (!held && !PyErr_Occurred())
        raise_message(FRL_ERROR_INPUT, "an input array does not share its memory");
    return held;
}

static bool recipe_fits(const output_recipe *recipe, const frl_tensor *tensor)
{
    return recipe->arguments && recipe->type == frl_tensor_type(tensor) &&
           recipe->rank == frl_tensor_rank(tensor) &&
           (!recipe->rank ||
            !memcmp(recipe->dims, frl_tensor_dims(tensor), (size_t)recipe->rank * sizeof(int64_t)));
}

bool adapt_recipe(output_recipe *recipe, const frl_tensor *tensor)
{
    if (recipe_fits(recipe, tensor))
        return true;
    const size_t bytes = frl_tensor_bytes(tensor);
    const size_t change = bytes > recipe->bytes ? bytes - recipe->bytes : recipe->bytes - bytes;
    recipe->drifts = bytes >= LEAST_RECYCLED_BYTES && change && change <= bytes / SPARE_ROOM;
    recipe->bytes = bytes;
    Py_CLEAR(recipe->arguments);
    if (!recipe->drifts)
        clear_recipe(recipe);
    recipe->type = frl_tensor_type(tensor);
    recipe->rank = frl_tensor_rank(tensor);
    for (int axis = 0; axis < recipe->rank; axis++)
        recipe->dims[axis] = frl_tensor_dims(tensor)[axis];
    PyObject *dtype = PyObject_CallFunction(imported.dtype_named, "s", frl_type_name(recipe->type));
    recipe->arguments = dtype ? Py_BuildValue("NN", shape_of(tensor), dtype) : NULL;
    return recipe->arguments != NULL;
}

void clear_recipe(output_recipe *recipe)
{
    Py_CLEAR(recipe->arguments);
    Py_CLEAR(recipe->spares[0]);
    Py_CLEAR(recipe->spares[1]);
}

/* An output that grows never fits the block that its predecessor freed, and fresh pages cost more
 * than filling them does. So it takes a spare that no view refers to any longer, if there is one.
 */
static PyObject *view_of_spare(output_recipe *recipe)
{
    PyObject **spares = recipe->spares;
    const bool takes_newer = spares[1] && Py_REFCNT(spares[1]) == 1;
    if (!takes_newer) {
        PyObject *older = spares[0];
        spares[0] = spares[1];
        spares[1] = older;
    }
    if (!spares[1] || Py_REFCNT(spares[1]) > 1 ||
        (size_t)PyObject_Length(spares[1]) < recipe->bytes) {
        Py_CLEAR(spares[1]);
        spares[1] = PyObject_CallFunction(
            imported.empty, "ns", (Py_ssize_t)(recipe->bytes + recipe->bytes / SPARE_ROOM), "B");
    }
    return spares[1] ? PyObject_CallFunctionObjArgs(
                           imported.ndarray, PyTuple_GetItem(recipe->arguments, 0),
                           PyTuple_GetItem(recipe->arguments, 1), spares[1], NULL)
                     : NULL;
}

PyObject *make_output(output_recipe *recipe, void **data, size_t *bytes)
{
    PyObject *array = recipe->drifts ? view_of_spare(recipe)
                                     : PyObject_Call(imported.empty, recipe->arguments, NULL);
    Py_buffer view;
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) < 0) {
        Py_XDECREF(array);
        return NULL;
    }
    *data = view.buf;
    *bytes = (size_t)view.len;
    PyBuffer_Release(&view);
    return array;
}

bool views_overlap(const Py_buffer *a, const Py_buffer *b)
{
    uintptr_t a_start = (uintptr_t)a->buf;
    uintptr_t b_start = (uintptr_t)b->buf;
    return a->obj && b->obj && a->len && b->len && a_start < b_start + (uintptr_t)b->len &&
           b_start < a_start + (uintptr_t)a->len;
}

bool check_target(const Py_buffer *target, const frl_tensor *tensor)
{
    bool fits =
        target->ndim == frl_tensor_rank(tensor) && (size_t)target->len == frl_tensor_bytes(tensor);
    for (int axis = 0; fits && axis < target->ndim; axis++)
        fits = target->shape[axis] == frl_tensor_dims(tensor)[axis];
    if (fits)
        return true;
    PyObject *shape = shape_of(tensor);
    PyObject *message =
        shape ? PyUnicode_FromFormat("the array for output '%s' must have the shape %S",
                                     frl_tensor_name(tensor), shape)
              : NULL;
    const char *text = message ? PyUnicode_AsUTF8AndSize(message, NULL) : NULL;
    if (text)
        raise_message(FRL_ERROR_ARGUMENT, text);
    Py_XDECREF(message);
    Py_XDECREF(shape);
    return false;
}
