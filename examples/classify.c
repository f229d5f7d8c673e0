/* Classifies one picture with a model that takes bytes, such as a quantised MobileNet. The picture
 * comes on standard input as raw RGB of the model's size:
 *
 *     cc classify.c -o classify $(pkg-config --cflags --libs ferrule)
 *     convert bird.jpg -resize '224x224!' rgb:- | ./classify mobilenet_v2_224_u8.tflite
 */
#include <ferrule/ferrule.h>
#include <stdio.h>
#include <stdlib.h>

static void check(frl_error *error)
{
    if (!error)
        return;
    fprintf(stderr, "%s\n", frl_error_message(error));
    frl_error_free(error);
    exit(1);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL < PIXELS\n", argv[0]);
        return 2;
    }
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    check(frl_model_open(argv[1], NULL, &model));
    check(frl_network_create(model, NULL, &network));
    check(frl_runner_create(network, &runner));

    const frl_tensor *input = frl_network_input(network, 0);
    size_t bytes = input ? frl_tensor_count(input) : 0;
    uint8_t *pixels = malloc(bytes + 1);
    if (!bytes || !pixels || fread(pixels, 1, bytes + 1, stdin) != bytes) {
        fprintf(stderr, "the model takes a picture of exactly %zu bytes\n", bytes);
        exit(1);
    }
    check(frl_runner_bind_input(runner, 0, FRL_UINT8, frl_tensor_rank(input),
                                frl_tensor_dims(input), pixels));
    check(frl_runner_run(runner));

    const frl_tensor *output = frl_runner_output(runner, 0);
    if (!output || frl_tensor_type(output) != FRL_UINT8 || !frl_tensor_count(output)) {
        fprintf(stderr, "the model does not give its scores as bytes\n");
        exit(1);
    }
    const uint8_t *scores = frl_tensor_data(output);
    size_t best = 0;
    for (size_t i = 1; i < frl_tensor_count(output); i++)
        best = scores[i] > scores[best] ? i : best;
    printf("class %zu, score %.3f\n", best,
           frl_tensor_scale(output, 0) * (float)(scores[best] - frl_tensor_zero_point(output, 0)));

    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
    free(pixels);
    return 0;
}
