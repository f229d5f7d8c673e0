/* The objects behind TFLite's handles. */
#ifndef FRL_DROPIN_TFLITE_LITE_H
#define FRL_DROPIN_TFLITE_LITE_H

#include <stdatomic.h>

#include "../common.h"
#include "api.h"

enum {
    LITE_STORED_IN_ARENA = 2,
    LITE_STORED_BY_CALLER = 6,
};

/* With no function, messages go to stderr. */
typedef struct lite_reporter {
    lite_report_fn *report;
    void *user;
} lite_reporter;

struct TfLiteModel {
    atomic_size_t holders; /* the caller and each interpreter */
    frl_model *model;
    lite_reporter reporter;
};

struct TfLiteInterpreterOptions {
    int threads;
    int xnnpack_threads; /* 0 without that delegate */
    bool can_cancel;
    lite_reporter reporter;
    char refused[256]; /* the first thing asked for that Ferrule cannot do, or "" */
};

/* The caller is given `seen`, whose `file` points at the interpreter's reporter. */
typedef struct lite_tensor {
    TfLiteTensor seen;
    const frl_declared_tensor *declared;
    host_affine affine;
    size_t capacity; /* of seen.data */
    bool is_input;
} lite_tensor;

/* One of the file's subgraphs, as the interpreter or a signature runs it. */
typedef struct lite_subgraph {
    TfLiteInterpreter *interpreter;
    const frl_declared_graph *declared;
    size_t index;
    const char *signature; /* for the option; NULL for the default */
    frl_network *network;
    frl_runner *runner;
    lite_tensor **tensors; /* by the file's index; each is made when it is first needed */
    int *ports;            /* the indices of the inputs, and then of the outputs */
    bool *is_bound;        /* for each output: a run writes straight into its tensor */
    bool is_resized;       /* to a shape that the file does not allow */
    bool is_allocated;
} lite_subgraph;

struct TfLiteInterpreter {
    TfLiteModel *model;
    TfLiteInterpreterOptions options;
    atomic_bool is_cancelled;
    lite_subgraph *main;
    lite_subgraph *subgraphs[]; /* by the file's index; NULL until one is needed */
};

/* Reports the error, if there is one, and frees it. `reporter` may be NULL. */
TfLiteStatus lite_conclude(const lite_reporter *reporter, frl_error *error);
/* Whether `pointer` is there. If not, it reports that this function was given NULL. */
#define LITE_HAS(pointer) ((pointer) || lite_report_null(__func__, #pointer))
bool lite_report_null(const char *function, const char *argument);
frl_error *lite_check_index(const char *what, int64_t index, size_t count);

/* Adds a delegate's threads to the options, or notes that it is refused. */
void lite_add_delegate(TfLiteInterpreterOptions *options, const TfLiteDelegate *delegate);
frl_error *lite_check_options(const TfLiteInterpreterOptions *options);

frl_error *lite_tensor_create(const frl_declared_tensor *declared, const lite_reporter *reporter,
                              lite_tensor **tensor);
void lite_tensor_free(lite_tensor *tensor);
/* Fails unless the network's port holds the bytes that TFLite's tensor would. */
frl_error *lite_tensor_check_port(const lite_tensor *tensor, const frl_tensor *port);
/* Ferrule's shapes have one more axis, of 2, for a complex tensor. This returns the rank. */
int lite_tensor_get_shape(const lite_tensor *tensor, int64_t dims[FRL_MAX_RANK]);
frl_error *lite_tensor_take_shape(lite_tensor *tensor, const frl_tensor *like);
frl_error *lite_tensor_resize(lite_tensor *tensor, int rank, const int *dims);
/* Gives it memory for its shape. What it has stays, with its values, if that is enough. */
frl_error *lite_tensor_allocate(lite_tensor *tensor);
void lite_tensor_lend(lite_tensor *tensor, void *data, size_t bytes);

/* The interpreter's subgraph for a signature, which is opened the first time. NULL means the main
 * one. */
frl_error *lite_subgraph_open(TfLiteInterpreter *interpreter,
                              const frl_declared_signature *signature, lite_subgraph **subgraph);
void lite_subgraph_free(lite_subgraph *subgraph);
frl_error *lite_subgraph_tensor(lite_subgraph *subgraph, int64_t index, lite_tensor **tensor);
frl_error *lite_subgraph_resize(lite_subgraph *subgraph, size_t index, int rank, const int *dims);
frl_error *lite_subgraph_allocate(lite_subgraph *subgraph);
frl_error *lite_subgraph_lend(lite_subgraph *subgraph, int index, TfLiteCustomAllocation memory);
frl_error *lite_subgraph_reset(lite_subgraph *subgraph);
/* Prepares the network again, after the interpreter's threads have changed. */
frl_error *lite_subgraph_follow_options(lite_subgraph *subgraph);
frl_error *lite_subgraph_invoke(lite_subgraph *subgraph);

#endif
