/* LSH_PROJECTION. Each bit is the sign of a sum of FarmHash's 64-bit fingerprints, each of a seed's
 * four bytes and then one row of the input. */
#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

enum {
    SPARSE = 1,
    DENSE = 2,
    MOST_KEY_WORDS = 8, /* of 32 bits; longer keys take other forms of the hash */
};

static const uint64_t k1 = 0xb492b66fbe98f273;
static const uint64_t k2 = 0x9ae16a3b2f90404f;

static frl_tensor *turned_right(frl_tensor *x, int bits)
{
    return frl_make_binary(FRL_FN_OR, frl_make_binary_by(FRL_FN_SHIFT_RIGHT, x, bits),
                           frl_make_binary_by(FRL_FN_SHIFT_LEFT, x, 64 - bits));
}

static frl_tensor *eight_bytes(frl_tensor *const *words)
{
    return plus(words[0], scaled(words[1], 0x1p32));
}

static frl_tensor *fingerprint(frl_graph *graph, size_t count, frl_tensor *const *key)
{
    frl_tensor *factor = word(graph, k2 + 8 * count);
    frl_tensor *first = eight_bytes(key);
    frl_tensor *last = eight_bytes(key + count - 2);
    frl_tensor *u = NULL;
    frl_tensor *v = NULL;
    if (count <= 4) {
        first = plus(first, word(graph, k2));
        u = plus(product(turned_right(last, 37), factor), first);
        v = product(plus(turned_right(first, 25), last), factor);
    } else {
        frl_tensor *second = eight_bytes(key + 2);
        first = product(first, word(graph, k1));
        last = product(last, factor);
        u = plus(plus(turned_right(plus(first, second), 43), turned_right(last, 30)),
                 product(eight_bytes(key + count - 4), word(graph, k2)));
        v = plus(plus(first, turned_right(plus(second, word(graph, k2)), 18)), last);
    }
    frl_tensor *mixed = stirred(product(exclusive_or(u, v), factor), 47);
    return product(stirred(product(exclusive_or(v, mixed), factor), 47), factor);
}

static frl_tensor *bits_of(frl_tensor *x)
{
    return frl_make_cast(frl_make_bitcast(x, &(frl_tensor){.type = FRL_UINT32}), FRL_UINT64);
}

/* (seeds [functions, bits], input [rows, ...], the rows' weights?) */
frl_tensor *frl_lite_lsh_projection(frl_lite_call *call)
{
    const frl_lite_tensor *input = frl_lite_input(call, 1);
    int64_t mode = call->options->mode;
    if (mode != SPARSE && mode != DENSE)
        return frl_lite_refuse(call, "the projection %" PRId64 " is not implemented", mode);
    int64_t width = 1;
    for (int axis = 1; axis < input->declared.rank; axis++)
        width = FRL_MIN(width * input->declared.dims[axis], MOST_KEY_WORDS);
    if (frl_type_size(call->in[1]->type) != sizeof(uint32_t) || width < 1 ||
        width == MOST_KEY_WORDS)
        return frl_lite_refuse(call, "it takes only rows of 1 to %d numbers of 32 bits",
                               MOST_KEY_WORDS - 1);

    frl_tensor *seeds = call->in[0];
    frl_tensor *rows =
        reshape_to(bits_of(call->in[1]), JOIN(dimension(call->in[1], 0), LIST(call->graph, width)));
    frl_tensor *key[MOST_KEY_WORDS] = {unsqueeze(bits_of(seeds), 2)};
    for (int i = 0; i < width; i++)
        key[i + 1] = frl_lite_part(rows, i);
    frl_tensor *hashes = fingerprint(call->graph, (size_t)width + 1, key);
    frl_tensor *terms = frl_make_cast(frl_make_cast(hashes, FRL_INT64), FRL_FLOAT64);
    if (call->in[2])
        terms = product(terms, cast_like(call->in[2], terms));
    frl_tensor *sums = frl_make_reduce(FRL_FN_ADD, terms, FRL_INTS(2), false);
    frl_tensor *bits = as_index(frl_make_binary_by(FRL_FN_GREATER, sums, 0));
    if (mode == DENSE)
        return frl_make_cast(flat(bits), FRL_INT32);

    frl_tensor *length = dimension(seeds, 1);
    frl_tensor *places = frl_make_reversed(iota(length), 0);
    bits = frl_make_reduce(FRL_FN_ADD, frl_make_binary(FRL_FN_SHIFT_LEFT, bits, places),
                           FRL_INTS(1), false);
    frl_tensor *offsets = frl_make_binary(FRL_FN_SHIFT_LEFT, iota(dimension(seeds, 0)), length);
    return frl_make_cast(plus(bits, offsets), FRL_INT32);
}
