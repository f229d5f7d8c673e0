/* What the files of _core.Runner share. A function that gives false or NULL has raised. */
#ifndef FERRULE_PYTHON_RUNNER_H
#define FERRULE_PYTHON_RUNNER_H

#include "binding.h"

typedef struct output_port {
    PyObject *name; /* borrowed from the network */
    output_recipe recipe;
    bool foreseen;    /* its shape follows from the inputs' shapes */
    PyObject *array;  /* during a run */
    Py_buffer target; /* held during a run, if `array` is the caller's */
} output_port;

typedef struct runner_object {
    PyObject base;
    network_object *network;
    frl_runner *runner;
    size_t input_count;
    size_t output_count;
    input_array *inputs;
    output_port *outputs;
    bool prepared;   /* `outputs` answer to the shapes in `inputs` */
    bool is_held;    /* the arrays stay bound, for `invoke` */
    bool is_started; /* it stays claimed, and holds the arrays, until `wait` */
    bool has_run;
    bool is_brief; /* as a run has shown, for the shapes in `inputs` */
    unsigned user; /* the process_generation of the thread that is using it, or 0 */
    stop_reasons reasons;
} runner_object;

/* ---- runner.c ---- */

/* For this thread, until `user` is set to 0. */
bool claim(runner_object *self);
/* The same, but arrays that are held stay so. */
bool claim_as_held(runner_object *self);
/* `flag` is None, or a bytearray whose first byte says to stop. */
bool begin_stoppable(runner_object *self, PyObject *flag);
void end_stoppable(runner_object *self);
bool bind_inputs(runner_object *self, PyObject *given);
bool unbind_outputs(runner_object *self);
/* Plans, and learns the outputs' shapes. */
bool foresee_outputs(runner_object *self);
/* `targets` is None, or a tuple with an array or None for each output. */
bool bind_outputs(runner_object *self, PyObject *targets);
bool execute(runner_object *self);
PyObject *collect_outputs(runner_object *self);
void let_arrays_go(runner_object *self);

/* ---- ahead.c ---- */

PyObject *runner_hold(PyObject *object, PyObject *arguments);
PyObject *runner_invoke(PyObject *object, PyObject *unused);
PyObject *runner_prepare(PyObject *object, PyObject *shapes);

/* ---- started.c ---- */

PyObject *runner_start(PyObject *object, PyObject *arguments);
PyObject *runner_fileno(PyObject *object, PyObject *unused);
PyObject *runner_wait(PyObject *object, PyObject *unused);

#endif
