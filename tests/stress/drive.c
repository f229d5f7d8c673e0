#include "drive.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "numerics/checked.h"
#include "support/hash.h"

void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "it does not hold that %s\n", what);
    abort();
}

bool succeeds(frl_error *error)
{
    require(!error || frl_error_message(error)[0], "an error has a message");
    frl_error_free(error);
    return !error;
}

void require_success(frl_error *error)
{
    if (error)
        fprintf(stderr, "%s\n", frl_error_message(error));
    require(!error, "the call succeeds");
}

uint64_t draw(uint64_t *seed, uint64_t limit)
{
    *seed = frl_hash_word(*seed, 1);
    return *seed % limit;
}

frl_options *options_from_words(int count, char **words)
{
    frl_options *options = NULL;
    require_success(frl_options_create(&options));
    for (int i = 0; i < count; i++) {
        char key[64];
        int length = (int)strcspn(words[i], "=");
        require(words[i][length], "an option has a value");
        snprintf(key, sizeof key, "%.*s", length, words[i]);
        require_success(frl_options_set(options, key, words[i] + length + 1));
    }
    return options;
}

static void fill(uint8_t *values, size_t bytes, frl_type type, bool wild, uint64_t *seed)
{
    size_t size = frl_type_size(type);
    for (size_t i = 0; i < bytes; i += size) {
        if (wild && type != FRL_BOOL) {
            memcpy(values + i, &(uint64_t){draw(seed, UINT64_MAX)}, size);
        } else if (type == FRL_FLOAT32) {
            memcpy(values + i, &(float){(float)draw(seed, 3)}, size);
        } else {
            memset(values + i, 0, size);
            values[i] = (uint8_t)draw(seed, type == FRL_BOOL ? 2 : 3);
        }
    }
}

frl_error *give_inputs(const frl_network *network, frl_runner *runner, int64_t open, bool wild,
                       uint64_t seed)
{
    static uint8_t values[1 << 18];
    for (size_t index = 0; index < frl_network_input_count(network); index++) {
        const frl_tensor *input = frl_network_input(network, index);
        frl_type type = frl_tensor_type(input);
        bool any_rank = frl_tensor_rank(input) == FRL_OPEN;
        int rank = any_rank ? (int)draw(&seed, 5) : frl_tensor_rank(input);
        int64_t dims[FRL_MAX_RANK];
        size_t bytes = frl_type_size(type);
        for (int axis = 0; axis < rank; axis++) {
            int64_t size = any_rank ? FRL_OPEN : frl_tensor_dims(input)[axis];
            dims[axis] = size == FRL_OPEN ? open : size;
            if (!frl_checked_mul(bytes, dims[axis], &bytes) || bytes > sizeof values)
                return frl_error_create(FRL_ERROR_LIMIT, "input %zu is too large to drive", index);
        }
        fill(values, bytes, type, wild, &seed);
        FRL_TRY(frl_runner_set_input(runner, index, type, rank, dims, values));
    }
    return NULL;
}

uint64_t hash_outputs(const frl_network *network, const frl_runner *runner)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < frl_network_output_count(network); i++) {
        const frl_tensor *output = frl_runner_output(runner, i);
        int rank = frl_tensor_rank(output);
        require(rank >= 0, "an output has a shape");
        hash = frl_hash_bytes(hash, frl_tensor_dims(output), (size_t)rank * sizeof(int64_t));
        hash = frl_hash_bytes(hash, frl_tensor_data(output), frl_tensor_bytes(output));
    }
    return hash;
}

static void ignore_text(void *user, const char *text, size_t length)
{
    require(!memchr(text, 0, length), "a report has no NUL in it");
}

frl_error *explain_to_nobody(frl_runner *runner, frl_report_format format)
{
    return frl_runner_explain(runner, format, ignore_text, NULL);
}
