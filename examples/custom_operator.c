/* Runs a model with an operator of our own, "Repeat", which repeats each float along the last axis
 * as often as its option `times` says. The model, TFLite or ONNX, takes the numbers as [1, N]:
 *
 *     cc custom_operator.c -o custom_operator $(pkg-config --cflags --libs ferrule)
 *     ./custom_operator model.tflite 1 -2 3
 */
#include <ferrule/operator.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static frl_error *repeat_shape(void *user, frl_layer *layer)
{
    (void)user;
    const frl_tensor *x = frl_layer_input(layer, 0);
    if (!x || frl_tensor_rank(x) < 1 || frl_tensor_type(x) != FRL_FLOAT32 ||
        frl_layer_output_count(layer) != 1 ||
        frl_tensor_type(frl_layer_output(layer, 0)) != FRL_FLOAT32)
        return frl_error_create(FRL_ERROR_UNSUPPORTED, "it takes and gives one float32 array");
    double times = 2;
    FRL_TRY(frl_layer_option_number(layer, "times", &times));
    if (!(times >= 1 && times <= 1000))
        return frl_error_create(FRL_ERROR_MODEL, "`times` is %g, not from 1 to 1000", times);

    const int rank = frl_tensor_rank(x);
    int64_t dims[FRL_MAX_RANK];
    memcpy(dims, frl_tensor_dims(x), (size_t)rank * sizeof *dims);
    dims[rank - 1] *= (int64_t)times;
    frl_tensor_set_shape(frl_layer_result(layer, 0), rank, dims);
    return NULL;
}

static frl_error *repeat_run(void *user, const frl_call *call)
{
    (void)user;
    const float *x = call->inputs[0];
    float *y = call->outputs[0];
    const size_t count = frl_tensor_count(frl_layer_output(call->layer, 0));
    const size_t times = count / frl_tensor_count(frl_layer_input(call->layer, 0));
    for (size_t i = 0; i < count; i++)
        y[i] = x[i / times];
    return NULL;
}

static void check(frl_error *error)
{
    if (error) {
        fprintf(stderr, "custom_operator: %s\n", frl_error_message(error));
        exit(1);
    }
}

int main(int argc, char **argv)
{
    float numbers[64];
    const int64_t count = argc - 2;
    if (count < 1 || count > 64) {
        fprintf(stderr, "usage: %s MODEL NUMBER... (at most 64)\n", argv[0]);
        return 2;
    }
    for (int i = 0; i < count; i++)
        numbers[i] = strtof(argv[2 + i], NULL);

    frl_options *options = NULL;
    const frl_operator repeat = {
        .size = sizeof repeat, .name = "Repeat", .shape = repeat_shape, .run = repeat_run};
    check(frl_options_create(&options));
    check(frl_options_add_operator(options, &repeat));

    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    check(frl_model_open(argv[1], options, &model));
    check(frl_network_create(model, options, &network));
    check(frl_runner_create(network, &runner));
    check(frl_runner_bind_input(runner, 0, FRL_FLOAT32, 2, (int64_t[]){1, count}, numbers));
    check(frl_runner_run(runner));

    const frl_tensor *output = frl_runner_output(runner, 0);
    const bool is_float = output && frl_tensor_type(output) == FRL_FLOAT32;
    for (size_t i = 0; is_float && i < frl_tensor_count(output); i++)
        printf("%g\n", ((const float *)frl_tensor_data(output))[i]);
    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
    frl_options_free(options);
    return 0;
}
