#include <math.h>

#include "cases.h"

static frl_tensor *pick_mask(maker *m, const operand *queries, int64_t length)
{
    if (one_in(m, 3))
        return NULL;
    operand mask = *queries;
    mask.dims[3] = length;
    narrow_for_broadcast(m, &mask);
    set_range(&mask, m->mood == MOOD_EXTREMES && m->type == FRL_FLOAT32 ? -100 : -2, 2);
    return add_input_or_constant(m, &mask);
}

static frl_tensor *pick_flags(maker *m, const operand *queries, int64_t length)
{
    if (!one_in(m, 3))
        return NULL;
    operand flags = {FRL_BOOL, 4, {queries->dims[0], queries->dims[1], queries->dims[2], length}};
    narrow_for_broadcast(m, &flags);
    return add_input_or_constant(m, &flags);
}

void make_attention(maker *m)
{
    operand keys = {m->type, 4};
    keys.dims[0] = pick(m, 1, 2);
    keys.dims[1] = pick(m, 1, 2);
    keys.dims[2] = pick_size(m, 65);
    keys.dims[3] = pick_size(m, 33);
    set_range(&keys, -1, 1);
    operand queries = keys;
    queries.dims[1] *= pick(m, 1, 3);
    queries.dims[2] = pick_turn(m, 3) ? pick_size(m, 33) : 1;
    operand values = keys;
    values.dims[3] = one_in(m, 2) ? pick_size(m, 33) : keys.dims[3];

    frl_tensor *operands[FRL_ATTENTION_LATER_REPLACES + 1] = {add_input(m, &queries)};
    operands[FRL_ATTENTION_KEYS] = add_input(m, &keys);
    operands[FRL_ATTENTION_VALUES] = add_input(m, &values);
    operands[FRL_ATTENTION_MASK] = pick_mask(m, &queries, keys.dims[2]);
    /* Half of the cases are of the layer's first version. */
    const bool is_later_version = one_in(m, 2);
    const bool is_causal = one_in(m, 2);
    if (is_later_version)
        operands[FRL_ATTENTION_REPLACES] = pick_flags(m, &queries, keys.dims[2]);
    if (is_later_version && is_causal) {
        operands[FRL_ATTENTION_LATER_MASK] = pick_mask(m, &queries, keys.dims[2]);
        operands[FRL_ATTENTION_LATER_REPLACES] = pick_flags(m, &queries, keys.dims[2]);
    }
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_ATTENTION, COUNT_OF(operands), operands);
    if (!one_in(m, 4))
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, 1 / sqrt((double)keys.dims[3]));
    /* With more queries than keys, the first of them then see nothing. */
    if (is_causal)
        frl_layer_set_int(layer, FRL_ATTR_CAUSAL, true);
    if (is_later_version && is_causal)
        frl_layer_set_int(layer, FRL_ATTR_DIAGONAL, pick(m, -3, 3));
    if (is_later_version)
        pick_switch(m, layer, FRL_ATTR_SAFE_SOFTMAX);
    if (is_later_version && one_in(m, 3))
        frl_layer_set_float(layer, FRL_ATTR_LEAST_SCORE, -0.5);
    pick_switch(m, layer, FRL_ATTR_DROP_NAN);
    if (is_later_version && one_in(m, 4))
        frl_layer_set_float(layer, FRL_ATTR_SOFT_CAP, 0.5);
    finish(m, layer);
}

void make_rotary(maker *m)
{
    const int64_t pairs = pick_size(m, 33);
    operand x = {m->type, 4, {pick(m, 1, 2), pick(m, 1, 3), pick_size(m, 9), 2 * pairs}};
    set_range(&x, -2, 2);
    operand tables[] = {x, x};
    x.dims[3] += one_in(m, 3) ? pick(m, 1, 5) : 0;
    frl_tensor *operands[3] = {add_input(m, &x)};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        tables[i].rank--;
        narrow_for_broadcast(m, &tables[i]);
        tables[i].dims[tables[i].rank++] = 2 * pairs;
        operands[1 + i] = add_input_or_constant(m, &tables[i]);
    }
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_ROTARY, COUNT_OF(operands), operands);
    pick_switch(m, layer, FRL_ATTR_INTERLEAVED);
    finish(m, layer);
}

/* [B, G, P, D], and perhaps empty. */
static operand pick_past(maker *m)
{
    operand past = {m->type, 4};
    past.dims[0] = pick(m, 1, 2);
    past.dims[1] = pick(m, 1, 2);
    past.dims[2] = one_in(m, 8) ? 0 : pick_size(m, 65);
    past.dims[3] = pick_size(m, 33);
    set_range(&past, -1, 1);
    return past;
}

void make_append(maker *m)
{
    operand past = pick_past(m);
    operand rows = past;
    rows.dims[2] = pick(m, 1, 5);
    operand starts = {FRL_INT64, 1, {past.dims[0]}};
    set_range(&starts, -1, (double)past.dims[2] + 1);
    frl_tensor *operands[3] = {add_input(m, &past)};
    operands[1] = add_input(m, &rows);
    operands[2] = add_input(m, &starts);
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_APPEND, COUNT_OF(operands), operands);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, past.dims[2] + pick(m, 1, 7));
    finish(m, layer);
}

void make_cached_attention(maker *m)
{
    operand past = pick_past(m);
    operand keys = past;
    keys.dims[2] = pick_turn(m, 2) ? pick_size(m, 33) : 1;
    operand queries = keys;
    queries.dims[1] *= pick(m, 1, 3);
    const int64_t most = past.dims[2] + keys.dims[2];
    operand places = {FRL_INT64, 2, {past.dims[0], 3}};
    set_range(&places, 0, (double)most);

    frl_tensor *operands[FRL_ATTENTION_PLACES + 1] = {add_input(m, &queries)};
    operands[FRL_ATTENTION_KEYS] = add_input(m, &keys);
    operands[FRL_ATTENTION_VALUES] = add_input(m, &keys);
    operands[FRL_ATTENTION_MASK] = pick_mask(m, &queries, most);
    operands[FRL_ATTENTION_REPLACES] = pick_flags(m, &queries, most);
    const bool is_causal = one_in(m, 2);
    if (is_causal)
        operands[FRL_ATTENTION_LATER_REPLACES] = pick_flags(m, &queries, most);
    operands[FRL_ATTENTION_PAST_KEYS] = add_input(m, &past);
    operands[FRL_ATTENTION_PAST_VALUES] = add_input(m, &past);
    operands[FRL_ATTENTION_PLACES] = add_input(m, &places);
    frl_layer *layer =
        frl_layer_begin(m->graph, FRL_OP_CACHED_ATTENTION, COUNT_OF(operands), operands);
    frl_layer_set_float(layer, FRL_ATTR_ALPHA, 1 / sqrt((double)keys.dims[3]));
    if (is_causal)
        frl_layer_set_int(layer, FRL_ATTR_CAUSAL, true);
    if (one_in(m, 3))
        frl_layer_set_int(layer, FRL_ATTR_WINDOW, pick(m, 1, most));
    if (one_in(m, 4))
        frl_layer_set_float(layer, FRL_ATTR_SOFT_CAP, 0.5);
    pick_switch(m, layer, FRL_ATTR_SAFE_SOFTMAX);
    finish(m, layer);
}
