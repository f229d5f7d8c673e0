/* A tensor has one scale, so a channel of small values has few steps. Where only layers that
 * commute with a positive factor lie between some products, that factor can move from the weights
 * that read a channel to those that make it. */
#include <math.h>
#include <stdlib.h>

#include "quantise/flow.h"

#define MOST_FACTOR 16

/* For each channel of a group of values. */
typedef struct balance {
    bool is_barred;
    size_t channels;
    bool channels_first;
    int rank;
    float *peaks;   /* the largest share of any member's range that it uses */
    float *weights; /* likewise of any reader's row */
} balance;

/* An upper bound stays as it is. It then only cuts off what lies outside the calibrated range. */
static bool has_scalable_bounds(const node *at)
{
    return (at->least == 0 || at->least == -INFINITY) && at->most > 0;
}

static bool pads_channels(const frl_layer *pad, const statistics *seen)
{
    size_t count = 0;
    size_t axis_count = 0;
    const int64_t *pads = frl_layer_ints(pad, FRL_ATTR_PADS, &count);
    const int64_t *axes = frl_layer_ints(pad, FRL_ATTR_AXES, &axis_count);
    const int64_t channels = seen->channels_first ? 1 : seen->rank - 1;
    bool touches = frl_layer_bound(pad, FRL_ATTR_PADS) || frl_layer_bound(pad, FRL_ATTR_AXES);
    for (size_t i = 0; count >= 2 && i < count; i++) {
        const size_t place = i % (count / 2);
        const int64_t axis = place < axis_count ? axes[place] : (int64_t)place;
        touches |= pads[i] && (axis == channels || axis + seen->rank == channels);
    }
    return touches;
}

static bool commutes(const flow *self, const node *at)
{
    const frl_op op = frl_layer_op(at->layer);
    const int64_t function = frl_layer_int(at->layer, FRL_ATTR_FUNCTION);
    if (at->role == ROLE_FLOAT || !has_scalable_bounds(at) || !input_of(self, at, 0))
        return false;
    if (op == FRL_OP_BINARY)
        return input_of(self, at, 1) ? function == FRL_FN_ADD || function == FRL_FN_SUB
                                     : function == FRL_FN_PRELU;
    const statistics *seen = &input_of(self, at, 0)->seen;
    if (op == FRL_OP_POOL)
        return is_channels_first(at) == seen->channels_first;
    if (op == FRL_OP_PAD)
        return !pads_channels(at->layer, seen);
    /* A resize that keeps the number of channels may still blend them, within a region. */
    if (op == FRL_OP_RESIZE)
        return frl_layer_int(at->layer, FRL_ATTR_COORDINATES) != FRL_COORDINATES_REGION &&
               !frl_layer_has(at->layer, FRL_ATTR_BETA);
    return op == FRL_OP_CLAMP || (op == FRL_OP_UNARY && function == FRL_FN_LEAKY_RELU);
}

static balance *balance_of(const flow *self, balance *all, value *member)
{
    return &all[group_of(member) - self->values];
}

static void bar(const flow *self, balance *all, value *member)
{
    if (member)
        balance_of(self, all, member)->is_barred = true;
}

static void add_member(balance *group, const value *member)
{
    const statistics *seen = &member->seen;
    if (!group->peaks)
        *group = (balance){group->is_barred,
                           seen->channels,
                           seen->channels_first,
                           seen->rank,
                           allocate(seen->channels + 1, sizeof(float)),
                           allocate(seen->channels + 1, sizeof(float))};
    group->is_barred |= !member->maker || !member->follows_integers || !seen->channels ||
                        seen->channels != group->channels || seen->rank != group->rank ||
                        seen->channels_first != group->channels_first;
    const float range = fmaxf(seen->most, -seen->least);
    for (size_t c = 0; !group->is_barred && c < group->channels; c++)
        group->peaks[c] = fmaxf(group->peaks[c], seen->peaks[c] / range);
    for (size_t i = 0; i < frl_tensor_use_count(member->tensor); i++)
        group->is_barred |= !frl_tensor_user(member->tensor, i);
}

static void add_reader(balance *group, const node *product)
{
    const size_t rows = (size_t)product->weights.dims[0];
    const size_t depth = product->weights.count / rows;
    const float *weights = product->weights.data;
    group->is_barred |= group->channels_first != is_channels_first(product);
    for (size_t row = 0; !group->is_barred && row < rows; row++, weights += depth) {
        float largest = 0;
        for (size_t k = 0; k < depth; k++)
            largest = fmaxf(largest, fabsf(weights[k]));
        for (size_t k = 0; k < depth && largest > 0; k++) {
            float *share = &group->weights[channel_of(product, group->channels, row, k)];
            *share = fmaxf(*share, fabsf(weights[k]) / largest);
        }
    }
}

/* It leaves the channel with equal shares of its tensor's range and of its readers' rows. */
static float factor_of(const balance *group, size_t channel)
{
    if (group->is_barred || !(group->peaks[channel] > 0))
        return 1;
    return fminf(fmaxf(sqrtf(group->weights[channel] / group->peaks[channel]), 1), MOST_FACTOR);
}

static bool apply(node *product, const balance *read, const balance *made)
{
    const size_t rows = (size_t)product->weights.dims[0];
    const size_t depth = product->weights.count / rows;
    float *weights = product->weights.data;
    float *divisors = allocate(read->channels + 1, sizeof *divisors);
    for (size_t c = 0; c < read->channels; c++)
        divisors[c] = factor_of(read, c);
    for (size_t row = 0; row < rows; row++, weights += depth) {
        const float factor = factor_of(made, row);
        product->bias[row] *= factor;
        for (size_t k = 0; k < depth; k++)
            weights[k] *= read->is_barred
                              ? factor
                              : factor / divisors[channel_of(product, read->channels, row, k)];
    }
    free(divisors);
    return !made->is_barred;
}

static void find_groups(flow *self, balance *all)
{
    groups_reset(self);
    for (const node *at = self->nodes; at < self->nodes + self->node_count; at++) {
        for (size_t i = 0; i < 2 && at->role != ROLE_ABSORBED && commutes(self, at); i++) {
            if (input_of(self, at, i))
                groups_join(at->result, input_of(self, at, i));
        }
    }
    for (size_t i = 0; i < self->value_count; i++)
        add_member(balance_of(self, all, &self->values[i]), &self->values[i]);
    for (const node *at = self->nodes; at < self->nodes + self->node_count; at++) {
        if (at->role == ROLE_ABSORBED || commutes(self, at))
            continue;
        const bool is_weighted = at->role == ROLE_PRODUCT;
        for (size_t i = is_weighted; i < frl_layer_input_count(at->layer); i++)
            bar(self, all, input_of(self, at, i));
        for (frl_attr attr = 1; frl_attr_name(attr); attr++)
            bar(self, all, map_get(&self->value_of, frl_layer_bound(at->layer, attr)));
        for (size_t i = 0; i < frl_layer_output_count(at->layer); i++) {
            if (!is_weighted || !has_scalable_bounds(at) ||
                balance_of(self, all, at->result)->channels_first != is_channels_first(at))
                bar(self, all, output_of(self, at, i));
        }
    }
}

bool equalise(flow *self)
{
    balance *all = allocate(self->value_count + 1, sizeof *all);
    bool has_changed = false;
    find_groups(self, all);
    for (size_t pass = 0; pass < 2; pass++) {
        for (node *at = self->nodes; at < self->nodes + self->node_count; at++) {
            if (at->role != ROLE_PRODUCT)
                continue;
            balance *read = balance_of(self, all, input_of(self, at, 0));
            if (pass)
                has_changed |= apply(at, read, balance_of(self, all, at->result));
            else
                add_reader(read, at);
        }
    }
    for (size_t i = 0; i < self->value_count; i++) {
        free(all[i].peaks);
        free(all[i].weights);
    }
    free(all);
    return has_changed;
}
