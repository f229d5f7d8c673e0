/* Continues a prompt greedily, with a language model as Optimum or onnxruntime-genai's builder
 * writes it. Tokens come and go as numbers, since tokenising is not the library's job:
 *
 *     cc generate.c -o generate $(pkg-config --cflags --libs ferrule)
 *     ./generate smollm2/model.onnx 20 6403 1980 253 655
 */
#include <ferrule/ferrule.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_TOKENS = 4096
};

static int64_t tokens[MOST_TOKENS], positions[MOST_TOKENS], mask[MOST_TOKENS];

static void check(frl_error *error)
{
    if (!error)
        return;
    fprintf(stderr, "%s\n", frl_error_message(error));
    frl_error_free(error);
    exit(1);
}

/* The runner carries the cache, so its past and present are not among the ports. */
static void bind_tokens(const frl_network *network, frl_runner *runner, size_t length)
{
    const size_t past = frl_runner_cache_length(runner);
    for (size_t i = 0; i < frl_network_input_count(network); i++) {
        const char *name = frl_tensor_name(frl_network_input(network, i));
        const bool is_mask = strcmp(name, "attention_mask") == 0;
        const int64_t *values = strcmp(name, "position_ids") == 0 ? positions : tokens;
        const int64_t dims[] = {1, (int64_t)(is_mask ? length : length - past)};
        check(frl_runner_bind_input(runner, i, FRL_INT64, 2, dims, is_mask ? mask : values + past));
    }
}

static int64_t likeliest_next(const frl_tensor *logits)
{
    if (frl_tensor_type(logits) != FRL_FLOAT32 || frl_tensor_rank(logits) != 3) {
        fprintf(stderr, "the model's first output is not its logits in float32\n");
        exit(1);
    }
    const int64_t words = frl_tensor_dims(logits)[2];
    const float *last = (const float *)frl_tensor_data(logits) + frl_tensor_count(logits) - words;
    int64_t best = 0;
    for (int64_t word = 1; word < words; word++)
        best = last[word] > last[best] ? word : best;
    return best;
}

int main(int argc, char **argv)
{
    const long count = argc > 3 ? strtol(argv[2], NULL, 10) : 0;
    if (count < 1 || count > MOST_TOKENS - argc) {
        fprintf(stderr, "usage: %s MODEL COUNT TOKEN...\n", argv[0]);
        return 2;
    }
    size_t length = 0;
    for (int i = 3; i < argc; i++) {
        char *end = NULL;
        tokens[length++] = strtol(argv[i], &end, 10);
        if (*end || end == argv[i]) {
            fprintf(stderr, "'%s' is not a token's number\n", argv[i]);
            return 2;
        }
    }
    for (int64_t i = 0; i < MOST_TOKENS; i++) {
        positions[i] = i;
        mask[i] = 1;
    }

    frl_options *options = NULL;
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    check(frl_options_create(&options));
    check(frl_options_set(options, "carry", "auto"));
    check(frl_options_set(options, "keep_model", "0"));
    check(frl_model_open(argv[1], options, &model));
    check(frl_network_create(model, options, &network));
    check(frl_runner_create(network, &runner));

    /* The first run takes the whole prompt, and each later one a token. */
    for (long step = 0; step < count; step++) {
        bind_tokens(network, runner, length);
        check(frl_runner_run(runner));
        tokens[length] = likeliest_next(frl_runner_output(runner, 0));
        printf("%lld\n", (long long)tokens[length++]);
    }

    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
    frl_options_free(options);
    return 0;
}
