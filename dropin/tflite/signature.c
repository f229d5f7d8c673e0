/* Signature runners: names for the ports of a subgraph, which belongs to the interpreter. */
#include <stdlib.h>
#include <string.h>

#include "lite.h"

typedef struct port_list {
    const char *what;
    size_t count;
    const char *const *names;
    const size_t *tensors;
} port_list;

struct TfLiteSignatureRunner {
    lite_subgraph *subgraph;
    port_list inputs;
    port_list outputs;
};

static TfLiteStatus conclude(const TfLiteSignatureRunner *runner, frl_error *error)
{
    return lite_conclude(&runner->subgraph->interpreter->options.reporter, error);
}

int32_t TfLiteInterpreterGetSignatureCount(const TfLiteInterpreter *interpreter)
{
    if (!LITE_HAS(interpreter))
        return 0;
    return (int32_t)frl_model_declared_signature_count(interpreter->model->model);
}

const char *TfLiteInterpreterGetSignatureKey(const TfLiteInterpreter *interpreter, int32_t index)
{
    if (!LITE_HAS(interpreter))
        return NULL;
    const frl_model *model = interpreter->model->model;
    const size_t count = frl_model_declared_signature_count(model);
    if (lite_conclude(&interpreter->options.reporter, lite_check_index("signature", index, count)))
        return NULL;
    return frl_model_declared_signature(model, (size_t)index)->name;
}

/* No key means the first. */
static frl_error *create_runner(TfLiteInterpreter *interpreter, const char *key,
                                TfLiteSignatureRunner **runner)
{
    const frl_declared_signature *found = NULL;
    size_t index = 0;
    do
        found = frl_model_declared_signature(interpreter->model->model, index++);
    while (found && key && strcmp(found->name, key) != 0);
    if (!found)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the model has no signature '%s'",
                                key ? key : "");
    lite_subgraph *subgraph = NULL;
    FRL_TRY(lite_subgraph_open(interpreter, found, &subgraph));
    *runner = malloc(sizeof **runner);
    if (!*runner)
        return frl_out_of_memory();
    **runner = (TfLiteSignatureRunner){
        subgraph,
        {"input", found->input_count, found->input_names, found->inputs},
        {"output", found->output_count, found->output_names, found->outputs},
    };
    return NULL;
}

TfLiteSignatureRunner *TfLiteInterpreterGetSignatureRunner(const TfLiteInterpreter *interpreter,
                                                           const char *key)
{
    TfLiteSignatureRunner *runner = NULL;
    if (LITE_HAS(interpreter))
        lite_conclude(&interpreter->options.reporter,
                      create_runner((TfLiteInterpreter *)interpreter, key, &runner));
    return runner;
}

void TfLiteSignatureRunnerDelete(TfLiteSignatureRunner *runner)
{
    free(runner);
}

size_t TfLiteSignatureRunnerGetInputCount(const TfLiteSignatureRunner *runner)
{
    return LITE_HAS(runner) ? runner->inputs.count : 0;
}

size_t TfLiteSignatureRunnerGetOutputCount(const TfLiteSignatureRunner *runner)
{
    return LITE_HAS(runner) ? runner->outputs.count : 0;
}

/* TFLite lists the names in alphabetical order, whatever the file's is. */
static const char *name_at(const TfLiteSignatureRunner *runner, const port_list *ports,
                           int32_t place)
{
    conclude(runner, lite_check_index(ports->what, place, ports->count));
    for (size_t i = 0; i < ports->count; i++) {
        int32_t earlier = 0;
        for (size_t j = 0; j < ports->count; j++) {
            const int order = strcmp(ports->names[j], ports->names[i]);
            earlier += order < 0 || (order == 0 && j < i);
        }
        if (earlier == place)
            return ports->names[i];
    }
    return NULL;
}

const char *TfLiteSignatureRunnerGetInputName(const TfLiteSignatureRunner *runner, int32_t input)
{
    return LITE_HAS(runner) ? name_at(runner, &runner->inputs, input) : NULL;
}

const char *TfLiteSignatureRunnerGetOutputName(const TfLiteSignatureRunner *runner, int32_t output)
{
    return LITE_HAS(runner) ? name_at(runner, &runner->outputs, output) : NULL;
}

static frl_error *find_port(const port_list *ports, const char *name, size_t *index)
{
    for (size_t i = 0; name && i < ports->count; i++) {
        *index = ports->tensors[i];
        if (strcmp(ports->names[i], name) == 0)
            return NULL;
    }
    return frl_error_create(FRL_ERROR_ARGUMENT, "the signature has no %s '%s'", ports->what,
                            name ? name : "");
}

static TfLiteTensor *tensor_named(const TfLiteSignatureRunner *runner, const port_list *ports,
                                  const char *name)
{
    size_t index = 0;
    lite_tensor *tensor = NULL;
    frl_error *error = find_port(ports, name, &index);
    error = error ? error : lite_subgraph_tensor(runner->subgraph, (int64_t)index, &tensor);
    return conclude(runner, error) ? NULL : &tensor->seen;
}

TfLiteTensor *TfLiteSignatureRunnerGetInputTensor(TfLiteSignatureRunner *runner, const char *name)
{
    return LITE_HAS(runner) ? tensor_named(runner, &runner->inputs, name) : NULL;
}

const TfLiteTensor *TfLiteSignatureRunnerGetOutputTensor(const TfLiteSignatureRunner *runner,
                                                         const char *name)
{
    return LITE_HAS(runner) ? tensor_named(runner, &runner->outputs, name) : NULL;
}

/* Unlike the interpreter, a signature takes only the shapes that the file allows. */
static frl_error *resize(TfLiteSignatureRunner *runner, const char *name, const int *dims, int rank)
{
    size_t index = 0;
    lite_tensor *tensor = NULL;
    FRL_TRY(find_port(&runner->inputs, name, &index));
    FRL_TRY(lite_subgraph_tensor(runner->subgraph, (int64_t)index, &tensor));
    const frl_declared_tensor *declared = tensor->declared;
    if (rank != declared->rank)
        return frl_error_create(FRL_ERROR_INPUT, "input '%s' has %d axes, not %d", name,
                                declared->rank, rank);
    for (int axis = 0; dims && axis < rank; axis++) {
        if (declared->dims[axis] != FRL_OPEN && declared->dims[axis] != dims[axis])
            return frl_error_create(FRL_ERROR_INPUT, "axis %d of input '%s' is fixed at %d, not %d",
                                    axis, name, (int)declared->dims[axis], dims[axis]);
    }
    return lite_subgraph_resize(runner->subgraph, index, rank, dims);
}

TfLiteStatus TfLiteSignatureRunnerResizeInputTensor(TfLiteSignatureRunner *runner, const char *name,
                                                    const int *dims, int32_t rank)
{
    return LITE_HAS(runner) ? conclude(runner, resize(runner, name, dims, rank)) : kTfLiteError;
}

TfLiteStatus TfLiteSignatureRunnerAllocateTensors(TfLiteSignatureRunner *runner)
{
    return LITE_HAS(runner) ? conclude(runner, lite_subgraph_allocate(runner->subgraph))
                            : kTfLiteError;
}

TfLiteStatus TfLiteSignatureRunnerInvoke(TfLiteSignatureRunner *runner)
{
    return LITE_HAS(runner) ? conclude(runner, lite_subgraph_invoke(runner->subgraph))
                            : kTfLiteError;
}

TfLiteStatus TfLiteSignatureRunnerCancel(TfLiteSignatureRunner *runner)
{
    return LITE_HAS(runner) ? TfLiteInterpreterCancel(runner->subgraph->interpreter) : kTfLiteError;
}
