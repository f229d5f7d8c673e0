/* Feeding a language model a prompt and then one token at a time, for --prompt and --decode. */
#ifndef CLI_DECODING_H
#define CLI_DECODING_H

#include "session.h"

static inline bool wants_decoding(const arguments *given)
{
    return given->prompt || given->decode;
}

static inline size_t prompt_length(const arguments *given)
{
    return given->prompt ? (size_t)given->prompt : 1;
}

/* Sets the inputs that hold tokens, their positions and their mask, for `count` tokens after the
 * `first` that the cache holds. Other inputs keep what the flags gave them. */
frl_error *feed_tokens(session *opened, size_t first, size_t count);
/* Empties the cache, and feeds the prompt. */
frl_error *feed_prompt(session *opened);

/* For inputs that are not given, which must agree with each other as a decoder's first step does.
 * The first fills a mask or a flag, and says whether the port is one. A past starts empty. */
bool make_first_step(const frl_tensor *port, array *values);
bool is_past_length(const frl_tensor *port, int axis);

/* The `bench` command, under those flags. */
frl_error *bench_decoding(session *opened);

#endif
