/* The calls on an interpreter, which concern its main subgraph. */
#include <stdlib.h>

#include "lite.h"

static TfLiteStatus conclude(const TfLiteInterpreter *interpreter, frl_error *error)
{
    return lite_conclude(&interpreter->options.reporter, error);
}

TfLiteInterpreter *TfLiteInterpreterCreate(const TfLiteModel *model,
                                           const TfLiteInterpreterOptions *options)
{
    if (!LITE_HAS(model))
        return NULL;
    TfLiteInterpreterOptions chosen = options ? *options : (TfLiteInterpreterOptions){0};
    if (!chosen.reporter.report)
        chosen.reporter = model->reporter;
    const size_t subgraph_count = frl_model_declared_graph_count(model->model);
    TfLiteInterpreter *interpreter =
        calloc(1, sizeof *interpreter + subgraph_count * sizeof *interpreter->subgraphs);
    frl_error *error = interpreter ? lite_check_options(&chosen) : frl_out_of_memory();
    if (interpreter) {
        interpreter->options = chosen;
        interpreter->model = (TfLiteModel *)model;
        interpreter->model->holders++;
        error = error ? error : lite_subgraph_open(interpreter, NULL, &interpreter->main);
    }
    if (lite_conclude(&chosen.reporter, error) == kTfLiteOk)
        return interpreter;
    TfLiteInterpreterDelete(interpreter);
    return NULL;
}

void TfLiteInterpreterDelete(TfLiteInterpreter *interpreter)
{
    if (!interpreter)
        return;
    for (size_t i = 0; i < frl_model_declared_graph_count(interpreter->model->model); i++)
        lite_subgraph_free(interpreter->subgraphs[i]);
    TfLiteModelDelete(interpreter->model);
    free(interpreter);
}

TfLiteStatus TfLiteInterpreterModifyGraphWithDelegate(const TfLiteInterpreter *interpreter,
                                                      TfLiteDelegate *delegate)
{
    if (!LITE_HAS(interpreter))
        return kTfLiteError;
    TfLiteInterpreterOptions changed = interpreter->options;
    lite_add_delegate(&changed, delegate);
    if (conclude(interpreter, lite_check_options(&changed)) != kTfLiteOk)
        return kTfLiteDelegateError;
    interpreter->main->interpreter->options = changed;
    return conclude(interpreter, lite_subgraph_follow_options(interpreter->main));
}

/* ---- Tensors ---- */

int32_t TfLiteInterpreterGetInputTensorCount(const TfLiteInterpreter *interpreter)
{
    return LITE_HAS(interpreter) ? (int32_t)interpreter->main->declared->input_count : 0;
}

int32_t TfLiteInterpreterGetOutputTensorCount(const TfLiteInterpreter *interpreter)
{
    return LITE_HAS(interpreter) ? (int32_t)interpreter->main->declared->output_count : 0;
}

const int *TfLiteInterpreterInputTensorIndices(const TfLiteInterpreter *interpreter)
{
    return LITE_HAS(interpreter) ? interpreter->main->ports : NULL;
}

const int *TfLiteInterpreterOutputTensorIndices(const TfLiteInterpreter *interpreter)
{
    if (!LITE_HAS(interpreter))
        return NULL;
    return interpreter->main->ports + interpreter->main->declared->input_count;
}

int32_t TfLiteInterpreterGetInputTensorIndex(const TfLiteInterpreter *interpreter, int32_t input)
{
    if (!LITE_HAS(interpreter))
        return -1;
    const frl_declared_graph *graph = interpreter->main->declared;
    frl_error *error = lite_check_index("input", input, graph->input_count);
    return conclude(interpreter, error) ? -1 : (int32_t)graph->inputs[input];
}

int32_t TfLiteInterpreterGetOutputTensorIndex(const TfLiteInterpreter *interpreter, int32_t output)
{
    if (!LITE_HAS(interpreter))
        return -1;
    const frl_declared_graph *graph = interpreter->main->declared;
    frl_error *error = lite_check_index("output", output, graph->output_count);
    return conclude(interpreter, error) ? -1 : (int32_t)graph->outputs[output];
}

TfLiteTensor *TfLiteInterpreterGetTensor(const TfLiteInterpreter *interpreter, int index)
{
    lite_tensor *tensor = NULL;
    if (LITE_HAS(interpreter))
        conclude(interpreter, lite_subgraph_tensor(interpreter->main, index, &tensor));
    return tensor ? &tensor->seen : NULL;
}

TfLiteTensor *TfLiteInterpreterGetInputTensor(const TfLiteInterpreter *interpreter, int32_t input)
{
    const int32_t index = TfLiteInterpreterGetInputTensorIndex(interpreter, input);
    return index < 0 ? NULL : TfLiteInterpreterGetTensor(interpreter, index);
}

const TfLiteTensor *TfLiteInterpreterGetOutputTensor(const TfLiteInterpreter *interpreter,
                                                     int32_t output)
{
    const int32_t index = TfLiteInterpreterGetOutputTensorIndex(interpreter, output);
    return index < 0 ? NULL : TfLiteInterpreterGetTensor(interpreter, index);
}

/* Counts the variable tensors, and finds the index of the one that is `wanted`. */
static size_t find_variable(const TfLiteInterpreter *interpreter, int64_t wanted, int *index)
{
    const lite_subgraph *graph = interpreter->main;
    int64_t count = 0;
    for (size_t i = 0; i < graph->declared->tensor_count; i++) {
        if (frl_model_declared_tensor(interpreter->model->model, graph->index, i)->is_variable &&
            count++ == wanted)
            *index = (int)i;
    }
    return (size_t)count;
}

int32_t TfLiteInterpreterGetVariableTensorCount(const TfLiteInterpreter *interpreter)
{
    int index = 0;
    return LITE_HAS(interpreter) ? (int32_t)find_variable(interpreter, 0, &index) : 0;
}

TfLiteTensor *TfLiteInterpreterGetVariableTensor(const TfLiteInterpreter *interpreter,
                                                 int32_t variable)
{
    if (!LITE_HAS(interpreter))
        return NULL;
    int index = 0;
    const size_t count = find_variable(interpreter, variable, &index);
    frl_error *error = lite_check_index("variable tensor", variable, count);
    return conclude(interpreter, error) ? NULL : TfLiteInterpreterGetTensor(interpreter, index);
}

TfLiteStatus TfLiteInterpreterResizeInputTensor(TfLiteInterpreter *interpreter, int32_t input,
                                                const int *dims, int32_t rank)
{
    const int32_t index = TfLiteInterpreterGetInputTensorIndex(interpreter, input);
    if (index < 0)
        return kTfLiteError;
    return conclude(interpreter,
                    lite_subgraph_resize(interpreter->main, (size_t)index, rank, dims));
}

/* The only flag excuses memory that is not aligned, which Ferrule takes in any case. */
TfLiteStatus TfLiteInterpreterSetCustomAllocationForTensor(TfLiteInterpreter *interpreter,
                                                           int index,
                                                           const TfLiteCustomAllocation *memory,
                                                           int64_t flags)
{
    if (!LITE_HAS(interpreter) || !LITE_HAS(memory))
        return kTfLiteError;
    return conclude(interpreter, lite_subgraph_lend(interpreter->main, index, *memory));
}

/* ---- Running ---- */

TfLiteStatus TfLiteInterpreterAllocateTensors(TfLiteInterpreter *interpreter)
{
    return LITE_HAS(interpreter) ? conclude(interpreter, lite_subgraph_allocate(interpreter->main))
                                 : kTfLiteError;
}

TfLiteStatus TfLiteInterpreterInvoke(TfLiteInterpreter *interpreter)
{
    return LITE_HAS(interpreter) ? conclude(interpreter, lite_subgraph_invoke(interpreter->main))
                                 : kTfLiteError;
}

TfLiteStatus TfLiteInterpreterResetVariableTensors(TfLiteInterpreter *interpreter)
{
    return LITE_HAS(interpreter) ? conclude(interpreter, lite_subgraph_reset(interpreter->main))
                                 : kTfLiteError;
}

/* It ends only a run that is in progress. */
TfLiteStatus TfLiteInterpreterCancel(const TfLiteInterpreter *interpreter)
{
    if (!LITE_HAS(interpreter))
        return kTfLiteError;
    if (!interpreter->options.can_cancel)
        return conclude(interpreter, frl_error_create(FRL_ERROR_ARGUMENT,
                                                      "the options did not enable cancellation"));
    atomic_store(&((TfLiteInterpreter *)interpreter)->is_cancelled, true);
    return kTfLiteOk;
}
