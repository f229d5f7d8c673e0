#include "decoding.h"

#include <stdlib.h>
#include <string.h>

#include "numerics/elements.h"

enum {
    /* Tokens are numbered from 1 up to this, which any vocabulary has. */
    TOKEN_KINDS = 64
};

typedef enum role {
    OTHER,
    TOKENS,
    POSITIONS,
    MASK,
    HAS_PAST,
} role;

/* By the names that exporters give them. */
static role role_of(const frl_tensor *port)
{
    static const struct {
        const char *name;
        role role;
    } roles[] = {
        {"input_ids", TOKENS},
        {"decoder_input_ids", TOKENS},
        {"tokens", TOKENS},
        {"position_ids", POSITIONS},
        {"cache_position", POSITIONS},
        {"input_pos", POSITIONS},
        {"attention_mask", MASK},
        {"decoder_attention_mask", MASK},
        {"use_cache_branch", HAS_PAST},
    };
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (strcmp(frl_tensor_name(port), roles[i].name) == 0)
            return roles[i].role;
    return OTHER;
}

static int64_t value_at(role of, size_t first, size_t index)
{
    if (of == TOKENS)
        return (int64_t)(1 + (first + index) % TOKEN_KINDS);
    if (of == POSITIONS)
        return (int64_t)(first + index);
    return of == MASK || first > 0;
}

bool make_first_step(const frl_tensor *port, array *values)
{
    const role of = role_of(port);
    if (of != MASK && of != HAS_PAST)
        return false;
    for (size_t i = 0; i < values->count; i++)
        store_rounded(values->data, values->type, i, (double)value_at(of, 0, i));
    return true;
}

bool is_past_length(const frl_tensor *port, int axis)
{
    return !strncmp(frl_tensor_name(port), "past_key_values", strlen("past_key_values")) &&
           axis == frl_tensor_rank(port) - 2;
}

static frl_error *feed_input(session *opened, size_t index, size_t first, size_t count)
{
    const frl_tensor *port = frl_network_input(opened->network, index);
    const role of = role_of(port);
    const frl_type type = frl_tensor_type(port);
    const int rank = frl_tensor_rank(port);
    if ((type != FRL_INT64 && type != FRL_INT32 && type != FRL_BOOL) || rank < 1 || rank > 2)
        return bad_input("%s: to decode, input '%s' must be a list of integers, or a batch of them",
                         opened->given->model, frl_tensor_name(port));
    const size_t length = of == HAS_PAST ? 1 : count + (of == MASK ? first : 0);
    void *values = allocate(length, frl_type_size(type));
    for (size_t i = 0; i < length; i++)
        frl_store_int(values, type, i, value_at(of, first, i));
    const int64_t dims[] = {1, (int64_t)length};
    frl_error *error =
        frl_runner_set_input(opened->runner, index, type, rank, dims + 2 - rank, values);
    free(values);
    return error;
}

frl_error *feed_tokens(session *opened, size_t first, size_t count)
{
    bool has_tokens = false;
    for (size_t i = 0; i < frl_network_input_count(opened->network); i++) {
        const role of = role_of(frl_network_input(opened->network, i));
        has_tokens |= of == TOKENS;
        if (of != OTHER)
            TRY(feed_input(opened, i, first, count));
    }
    if (has_tokens)
        return NULL;
    return bad_input("%s: --prompt and --decode need an input named input_ids or tokens",
                     opened->given->model);
}

frl_error *feed_prompt(session *opened)
{
    frl_runner_reset(opened->runner);
    return feed_tokens(opened, 0, prompt_length(opened->given));
}
