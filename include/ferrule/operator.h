/* Run an operator that Ferrule does not know. examples/custom_operator.c is a whole program. */
#ifndef FERRULE_OPERATOR_H
#define FERRULE_OPERATOR_H

#include "backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Both functions may be called from several threads at once. */
typedef struct frl_operator {
    size_t size; /* sizeof(frl_operator) */
    /* A TFLite operator's custom code, or an ONNX node's "Operator" or "domain:Operator". */
    const char *name;
    /* Called once for each set of input shapes. It checks the inputs and the options, and calls
     * frl_tensor_set_shape on each frl_layer_result. If it is NULL, the model must give the shapes.
     */
    frl_error *(*shape)(void *user, frl_layer *layer);
    /* Reads `call->inputs` and writes `call->outputs`, which are packed in row-major order and do
     * not overlap. `call->layer` has their types and shapes, and the options. */
    frl_error *(*run)(void *user, const frl_call *call);
    void *user;
} frl_operator;

/* Copies the struct and its name; `user` must outlive the networks. It takes the place of an
 * earlier operator of that name, but not of one that Ferrule or a listed backend can run. */
FRL_FALLIBLE frl_error *frl_options_add_operator(frl_options *options, const frl_operator *custom);

/* ---- A custom layer's options ---------------------------------------------------------------- */

/* These read a TFLite operator's FlexBuffer or an ONNX node's attributes, and allocate nothing. A
 * key that is missing leaves the results as they were, so set the defaults first. A value of
 * another kind is an error. A number may be an integer, a float or a bool. */
FRL_FALLIBLE frl_error *frl_layer_option_number(const frl_layer *layer, const char *key,
                                                double *value);
/* A list of at most `capacity` numbers. */
FRL_FALLIBLE frl_error *frl_layer_option_numbers(const frl_layer *layer, const char *key,
                                                 size_t capacity, double *values, size_t *count);
/* The text lives as long as the layer, and need not end in a NUL. */
FRL_FALLIBLE frl_error *frl_layer_option_text(const frl_layer *layer, const char *key,
                                              const char **text, size_t *length);

#ifdef __cplusplus
}
#endif

#endif
