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

    frl_tensor *operands[4] = {add_input(m, &queries)};
    operands[1] = add_input(m, &keys);
    operands[2] = add_input(m, &values);
    operands[3] = pick_mask(m, &queries, keys.dims[2]);
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_ATTENTION, COUNT_OF(operands), operands);
    if (!one_in(m, 4))
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, 1 / sqrt((double)keys.dims[3]));
    /* With more queries than keys, the first of them then see nothing. */
    pick_switch(m, layer, FRL_ATTR_CAUSAL);
    pick_switch(m, layer, FRL_ATTR_DROP_NAN);
    finish(m, layer);
}
