/* Random numbers, by the counter-based generators of Salmon, Moraes, Dror and Shaw. With a seed,
 * they are the numbers that LiteRT gives. Words of 32 bits are held in uint64. */
#include <inttypes.h>
#include <math.h>

#include "formats/lowerings.h"
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

enum {
    THREEFRY = 2,
    PHILOX_ROUNDS = 10,
    THREEFRY_ROUNDS = 20,
};

static frl_tensor *low_half(frl_tensor *x)
{
    return frl_make_binary_by(FRL_FN_AND, x, UINT32_MAX);
}

static frl_tensor *high_half(frl_tensor *x)
{
    return frl_make_binary_by(FRL_FN_SHIFT_RIGHT, x, 32);
}

/* The words of one block after another, as a list. */
static frl_tensor *interleave(size_t count, frl_tensor *const *words, frl_tensor *counters)
{
    frl_tensor *columns[4];
    for (size_t i = 0; i < count; i++)
        columns[i] = unsqueeze(broadcast_to(words[i], frl_make_shape(counters)), 1);
    return reshape_to(frl_make_concat(1, count, columns),
                      scaled(frl_make_shape(counters), (double)count));
}

/* Philox4x32. `counters` is a list of the low 64 bits of each block's counter. */
static frl_tensor *philox(frl_tensor *key, frl_tensor *counters, frl_tensor *upper)
{
    frl_tensor *x[] = {low_half(counters), high_half(counters), low_half(upper), high_half(upper)};
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        frl_tensor *first = scaled(x[0], 0xd2511f53);
        frl_tensor *second = scaled(x[2], 0xcd9e8d57);
        frl_tensor *keys[] = {low_half(shifted(key, round * (double)0x9e3779b9)),
                              low_half(shifted(high_half(key), round * (double)0xbb67ae85))};
        x[0] = exclusive_or(exclusive_or(high_half(second), x[1]), keys[0]);
        x[1] = low_half(second);
        x[2] = exclusive_or(exclusive_or(high_half(first), x[3]), keys[1]);
        x[3] = low_half(first);
    }
    return interleave(4, x, counters);
}

/* Threefry2x32. */
static frl_tensor *threefry(frl_tensor *key, frl_tensor *counters)
{
    static const int turns[] = {13, 15, 26, 6, 17, 29, 16, 24};
    frl_tensor *keys[] = {low_half(key), high_half(key), NULL};
    keys[2] = frl_make_binary_by(FRL_FN_XOR, exclusive_or(keys[0], keys[1]), 0x1bd11bda);
    frl_tensor *x[] = {low_half(counters), high_half(counters)};
    for (int round = 0;; round++) {
        int injection = round / 4;
        if (round % 4 == 0) {
            x[0] = low_half(plus(x[0], keys[injection % 3]));
            x[1] = low_half(plus(x[1], shifted(keys[(injection + 1) % 3], injection)));
        }
        if (round == THREEFRY_ROUNDS)
            return interleave(2, x, counters);
        x[0] = low_half(plus(x[0], x[1]));
        frl_tensor *raised = frl_make_binary_by(FRL_FN_SHIFT_LEFT, x[1], turns[round % 8]);
        x[1] = exclusive_or(low_half(plus(raised, high_half(raised))), x[0]);
    }
}

static frl_tensor *blocks_for(frl_tensor *words, int in_each)
{
    return frl_make_binary_by(FRL_FN_DIV, shifted(words, in_each - 1), in_each);
}

static frl_tensor *counters_from(frl_tensor *first, frl_tensor *count)
{
    return plus(first, frl_make_cast(iota(count), FRL_UINT64));
}

/* Every second word of a list. */
static frl_tensor *of_pairs(frl_tensor *words, int64_t which)
{
    frl_tensor *pairs = frl_make_binary_by(FRL_FN_DIV, frl_make_shape(words), 2);
    return frl_lite_part(reshape_to(words, JOIN(pairs, LIST(graph_of(words), 2))), (int)which);
}

/* The state is a key, a counter, and for Philox perhaps the counter's upper half. */
frl_tensor *frl_lite_rng_bit_generator(frl_lite_call *call)
{
    const frl_tensor *like = &frl_lite_output(call, 1)->declared;
    size_t width = frl_type_size(like->type) / sizeof(uint32_t);
    if (call->options->mode < 0 || call->options->mode > THREEFRY || !width ||
        frl_type_is_float(like->type) || call->in[0]->type != FRL_UINT64)
        return frl_lite_refuse(call, "algorithm %" PRId64 " from %s to %s is not implemented",
                               call->options->mode, frl_type_name(call->in[0]->type),
                               frl_type_name(like->type));
    bool is_threefry = call->options->mode == THREEFRY;
    frl_tensor *state = call->in[0];
    frl_tensor *key = frl_make_slice(state, 0, 0, 1);
    frl_tensor *counter = frl_make_slice(state, 0, 1, 2);
    frl_tensor *shape = frl_make_ints(call->graph, (size_t)like->rank, like->dims);
    frl_tensor *count = scaled(size_of(shape), (double)width);
    frl_tensor *blocks = blocks_for(count, is_threefry ? 2 : 4);
    frl_tensor *counters = counters_from(counter, blocks);
    frl_tensor *words = is_threefry
                            ? threefry(key, counters)
                            : philox(key, counters, frl_make_slice(JOIN(state, key), 0, 2, 3));
    words = frl_make_cut(words, 0, NULL, count);
    if (width == 2)
        words = plus(of_pairs(words, 0), scaled(of_pairs(words, 1), 0x1p32));
    call->results[1] = frl_make_cast(reshape_to(words, shape), like->type);
    return JOIN(key, plus(counter, cast_like(blocks, counter)),
                frl_make_slice(state, 0, 2, TO_THE_END));
}

/* The words of so many blocks. The operator's counter is a state, which moves on by `skipped`. */
static frl_tensor *next_words(frl_lite_call *call, frl_tensor *blocks, frl_tensor *skipped)
{
    frl_graph *graph = call->graph;
    /* LiteRT keeps 32 bits of each. */
    const int64_t seeds[] = {(int32_t)call->options->seeds[0], (int32_t)call->options->seeds[1]};
    frl_tensor *counter = frl_lower_noise_counter(graph, call->like->name, seeds[0] || seeds[1], 0);
    frl_graph_update_state(graph, counter, plus(counter, cast_like(as_scalar(skipped), counter)));
    return philox(word(graph, (uint64_t)seeds[0]), counters_from(counter, blocks),
                  word(graph, (uint64_t)seeds[1]));
}

static frl_tensor *fraction(frl_tensor *words)
{
    frl_tensor *bits = frl_make_binary_by(FRL_FN_AND, words, 0x7fffff);
    return scaled(frl_make_cast(bits, FRL_FLOAT32), 0x1p-23);
}

static frl_tensor *fractions_for(frl_lite_call *call)
{
    frl_tensor *blocks = blocks_for(size_of(as_index(call->in[0])), 4);
    return fraction(next_words(call, blocks, blocks));
}

static frl_tensor *in_shape(frl_lite_call *call, frl_tensor *list)
{
    frl_tensor *shape = as_index(call->in[0]);
    return reshape_to(frl_make_cut(list, 0, NULL, size_of(shape)), shape);
}

frl_tensor *frl_lite_random_uniform(frl_lite_call *call)
{
    return in_shape(call, fractions_for(call));
}

/* By Box and Muller's transform. */
frl_tensor *frl_lite_random_normal(frl_lite_call *call)
{
    frl_tensor *drawn = fractions_for(call);
    frl_tensor *logarithm = frl_make_unary(FRL_FN_LOG, frl_make_clamp(of_pairs(drawn, 0), 1e-7, 1));
    frl_tensor *radius = frl_make_unary(FRL_FN_SQRT, scaled(logarithm, -2));
    frl_tensor *angle = scaled(of_pairs(drawn, 1), 2 * M_PI);
    frl_tensor *pairs = frl_lite_complex(product(radius, frl_make_unary(FRL_FN_SIN, angle)),
                                         product(radius, frl_make_unary(FRL_FN_COS, angle)));
    return in_shape(call, reshape_to(pairs, frl_make_shape(drawn)));
}

/* A class whose logit is not finite is never drawn. */
frl_tensor *frl_lite_multinomial(frl_lite_call *call)
{
    frl_tensor *logits = frl_make_cast(call->in[0], FRL_FLOAT64);
    frl_tensor *is_finite =
        frl_make_binary_by(FRL_FN_LESS, frl_make_unary(FRL_FN_ABS, logits), INFINITY);
    logits = frl_make_select(is_finite, logits, scalar_like(logits, -INFINITY));
    frl_tensor *most = frl_make_reduce(FRL_FN_MAX, logits, FRL_INTS(1), true);
    frl_tensor *weights = frl_make_unary(FRL_FN_EXP, minus(logits, most));

    frl_tensor *batch = dimension(logits, 0);
    frl_tensor *each = flat(as_index(call->in[1]));
    frl_tensor *count = product(batch, each);
    frl_tensor *skipped = scaled(product(batch, blocks_for(each, 4)), 2048);
    frl_tensor *words = next_words(call, blocks_for(count, 2), skipped);
    frl_tensor *high = frl_make_binary_by(FRL_FN_AND, of_pairs(words, 0), 0xfffff);
    frl_tensor *bits = plus(scaled(high, 0x1p32), of_pairs(words, 1));
    frl_tensor *drawn = scaled(cast_like(frl_make_cut(bits, 0, NULL, count), logits), 0x1p-52);
    return frl_lower_draws(weights, reshape_to(drawn, JOIN(batch, each)), call->like->type);
}
