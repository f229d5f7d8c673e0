/* Chains of layers on [1, height, width, channels], which invite fusion, views and work in
 * place, and now and then keep a tensor that those must not lose. */
#include <string.h>

#include "cases.h"

typedef struct chain {
    operand now;
    operand earlier; /* a tensor from further back, for residuals */
} chain;

typedef void link_fn(maker *m, chain *links);

static void advance(chain *links, frl_layer *layer, const operand *y)
{
    links->now.scale = y->scale;
    links->now.zero_point = y->zero_point;
    links->now.tensor = frl_layer_end(layer);
}

static frl_layer *begin_link(maker *m, frl_op op, chain *links)
{
    return frl_layer_begin(m->graph, op, 1, &links->now.tensor);
}

static bool can_rejoin(const chain *links, size_t axes)
{
    return memcmp(links->now.dims, links->earlier.dims, axes * sizeof(int64_t)) == 0;
}

static void link_conv(maker *m, chain *links)
{
    int64_t form = pick(m, 0, 3);
    int64_t size = form < 2 ? 1 : 3;
    int64_t inputs = links->now.dims[3];
    int64_t outputs = form == 0 ? links->earlier.dims[3] : inputs;
    outputs = form == 1 ? pick_size(m, 33) : outputs;
    operand filter = {.rank = 4, .dims = {outputs, size, size, form == 2 ? 1 : inputs}};
    operand y;
    frl_layer *layer = begin_product(m, FRL_OP_CONV, &links->now, &filter, &y);
    frl_layer_set_int(layer, FRL_ATTR_PADDING, FRL_PADDING_SAME);
    links->now.dims[3] = outputs;
    advance(links, layer, &y);
}

static void link_arithmetic(maker *m, chain *links)
{
    static const frl_function functions[] = {FRL_FN_ADD, FRL_FN_ADD, FRL_FN_MUL, FRL_FN_SUB};
    frl_function function = PICK_FROM(m, functions);
    operand other = links->earlier;
    if (!can_rejoin(links, 4) || one_in(m, 3)) {
        other = links->now;
        if (one_in(m, 2)) {
            other.rank = 1;
            other.dims[0] = links->now.dims[3];
        }
        add_input_or_constant(m, &other);
    }
    bool swapped = one_in(m, 3);
    operand y;
    advance(links,
            begin_arithmetic(m, function, swapped ? &other : &links->now,
                             swapped ? &links->now : &other, &y),
            &y);
}

static void link_clamp(maker *m, chain *links)
{
    frl_layer *layer = begin_link(m, FRL_OP_CLAMP, links);
    frl_layer_set_float(layer, FRL_ATTR_MIN, links->now.zero_point);
    pick_clamp(m, layer, &links->now);
    advance(links, layer, &links->now);
}

static void link_activation(maker *m, chain *links)
{
    static const frl_function functions[] = {FRL_FN_ABS,  FRL_FN_HARD_SWISH, FRL_FN_SIGMOID,
                                             FRL_FN_TANH, FRL_FN_SILU,       FRL_FN_LEAKY_RELU};
    /* Its table would take longer to make than all the rest. */
    if (m->type == FRL_INT16) {
        link_clamp(m, links);
        return;
    }
    frl_function function = PICK_FROM(m, functions);
    frl_layer *layer = begin_link(m, FRL_OP_UNARY, links);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    if (function == FRL_FN_LEAKY_RELU)
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, 0.1);
    operand y = {m->type};
    if (links->now.scale != 0)
        quantise(m, &y, function == FRL_FN_SIGMOID || function == FRL_FN_TANH ? 1.0 / 128 : 0);
    set_result(layer, &y);
    advance(links, layer, &y);
}

static void link_pool(maker *m, chain *links)
{
    frl_layer *layer = begin_link(m, FRL_OP_POOL, links);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, one_in(m, 2) ? FRL_FN_MEAN : FRL_FN_MAX);
    frl_layer_set_ints(layer, FRL_ATTR_WINDOW, 2, (int64_t[]){3, 3});
    frl_layer_set_int(layer, FRL_ATTR_PADDING, FRL_PADDING_SAME);
    advance(links, layer, &links->now);
}

static void link_pad(maker *m, chain *links)
{
    frl_layer *layer = begin_link(m, FRL_OP_PAD, links);
    int64_t pads[8] = {0, 1, 1, 0, 0, 1, 0, 0};
    if (one_in(m, 3))
        memcpy(pads, (int64_t[8]){[7] = 3}, sizeof pads);
    frl_layer_set_ints(layer, FRL_ATTR_PADS, COUNT_OF(pads), pads);
    for (int axis = 0; axis < 4; axis++)
        links->now.dims[axis] += pads[axis] + pads[4 + axis];
    advance(links, layer, &links->now);
}

static void link_concat(maker *m, chain *links)
{
    int axis = 3 - (one_in(m, 3) ? (int)pick(m, 1, 2) : 0);
    chain branch = *links;
    if (axis == 3 && can_rejoin(links, 3) && one_in(m, 2))
        branch.now = links->earlier;
    else if (one_in(m, 3))
        add_input(m, &branch.now);
    else if (!one_in(m, 5))
        link_clamp(m, &branch);
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_CONCAT, 2,
                                       (frl_tensor *[]){links->now.tensor, branch.now.tensor});
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    set_result(layer, &links->now);
    links->now.dims[axis] += branch.now.dims[axis];
    advance(links, layer, &links->now);
}

static void link_slice(maker *m, chain *links)
{
    int axis = 3 - (one_in(m, 3) ? (int)pick(m, 1, 2) : 0);
    int64_t *size = &links->now.dims[axis];
    int64_t start = pick(m, 0, *size / 2);
    int64_t end = *size - pick(m, 0, (*size - 1 - start) / 2);
    int64_t step = 1 + one_in(m, 4);
    frl_layer *layer = begin_link(m, FRL_OP_SLICE, links);
    frl_layer_set_int(layer, FRL_ATTR_AXES, axis);
    frl_layer_set_int(layer, FRL_ATTR_STARTS, start);
    frl_layer_set_int(layer, FRL_ATTR_ENDS, end);
    frl_layer_set_int(layer, FRL_ATTR_STEPS, step);
    *size = (end - start + step - 1) / step;
    advance(links, layer, &links->now);
}

/* Swaps the width with the height or the channels, by moving the values or by leaving them. */
static void link_rearrange(maker *m, chain *links)
{
    int64_t *dims = links->now.dims;
    int64_t order[4] = {0, 1, 2, 3};
    int other = one_in(m, 2) ? 3 : 1;
    int64_t width = dims[2];
    dims[2] = dims[other];
    dims[other] = width;
    order[2] = other;
    order[other] = 2;
    bool moves = one_in(m, 3);
    frl_layer *layer = begin_link(m, moves ? FRL_OP_TRANSPOSE : FRL_OP_RESHAPE, links);
    frl_layer_set_ints(layer, moves ? FRL_ATTR_PERMUTATION : FRL_ATTR_SHAPE, 4,
                       moves ? order : dims);
    advance(links, layer, &links->now);
}

static void link_residual(maker *m, chain *links)
{
    const operand *other = can_rejoin(links, 4) ? &links->earlier : &links->now;
    operand y;
    advance(links, begin_arithmetic(m, FRL_FN_ADD, &links->now, other, &y), &y);
}

static chain begin_chain(maker *m)
{
    /* After a layer or two, extremes would leave nothing but saturated values. */
    m->mood = m->mood == MOOD_EXTREMES ? MOOD_SPREAD : m->mood;
    chain links = {plain_operand(m)};
    links.now.rank = 4;
    links.now.dims[0] = 1;
    links.now.dims[1] = pick(m, 1, 6);
    links.now.dims[2] = pick(m, 1, 9);
    links.now.dims[3] = pick_size(m, 33);
    if (frl_type_is_float(m->type))
        set_range(&links.now, -2, 2);
    add_input(m, &links.now);
    links.earlier = links.now;
    return links;
}

static void make_chain(maker *m, link_fn *first, link_fn *const *others, size_t count)
{
    chain links = begin_chain(m);
    (first ? first : others[pick_turn(m, count)])(m, &links);
    for (int length = 1; length < 5 && (length < 2 || !one_in(m, 3)); length++) {
        if (one_in(m, 6))
            add_output(m, links.now.tensor);
        if (one_in(m, 3))
            links.earlier = links.now;
        others[pick(m, 0, (int64_t)count - 1)](m, &links);
    }
    add_output(m, links.now.tensor);
}

void make_fusion_chain(maker *m)
{
    static link_fn *const links[] = {link_clamp, link_arithmetic, link_arithmetic, link_activation,
                                     link_conv,  link_conv,       link_pool,       link_pad};
    make_chain(m, link_conv, links, COUNT_OF(links));
}

void make_view_chain(maker *m)
{
    static link_fn *const links[] = {link_clamp, link_concat,    link_slice,      link_concat,
                                     link_slice, link_rearrange, link_arithmetic, link_conv,
                                     link_pool,  link_activation};
    make_chain(m, NULL, links, COUNT_OF(links));
}

void make_in_place_chain(maker *m)
{
    static link_fn *const links[] = {link_clamp, link_arithmetic, link_arithmetic, link_activation};
    make_chain(m, NULL, links, COUNT_OF(links));
}

/* One block, repeated with the same choices: a backend that takes the block gets a long part. */
void make_long_chain(maker *m)
{
    static link_fn *const blocks[][2] = {
        {link_conv, link_residual}, {link_conv}, {link_residual}, {link_conv, link_pool}};
    link_fn *const *block = TURN_FROM(m, blocks);
    const int64_t repeats = pick(m, 1, 12);
    chain links = begin_chain(m);
    const size_t start = m->next_choice;
    size_t end = start;
    for (int64_t i = 0; i < repeats; i++) {
        m->next_choice = start;
        links.earlier = links.now;
        for (size_t j = 0; j < 2 && block[j]; j++)
            block[j](m, &links);
        end = m->next_choice > end ? m->next_choice : end;
        if (i == repeats / 2)
            add_output(m, links.now.tensor);
    }
    m->next_choice = end;
    add_output(m, links.now.tensor);
}
