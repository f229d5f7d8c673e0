#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "maker.h"
#include "random.h"

static bool is_quantisable(frl_type type)
{
    return type == FRL_INT8 || type == FRL_UINT8 || type == FRL_INT16;
}

void quantise(maker *m, operand *x, double scale)
{
    static const int32_t offsets[] = {0, 5, -128, -17, 127, -1};
    if (frl_type_is_float(x->type) || x->type == FRL_BOOL)
        return;
    if (scale == 0) {
        scale =
            m->mood == MOOD_TIES ? ldexp(1, (int)-pick(m, 0, 3)) : (double)pick(m, 4, 99) / 1021;
        scale /= m->mood != MOOD_TIES && frl_type_size(x->type) > 1 ? 256 : 1;
    }
    x->scale = (float)scale;
    x->zero_point = 0;
    if (frl_type_size(x->type) == 1)
        x->zero_point = PICK_FROM(m, offsets) + (x->type == FRL_UINT8 ? 128 : 0);
}

double pick_gain(maker *m, double reach)
{
    static const double gains[] = {2, 4, 4, 4, 8, 8, 1, 16, 0.5};
    return m->mood == MOOD_TIES ? PICK_FROM(m, gains) : reach * (double)pick(m, 29, 131) / 101;
}

operand plain_operand(maker *m)
{
    operand x = {m->type};
    if (is_quantisable(x.type))
        quantise(m, &x, 0);
    return x;
}

operand pick_operand(maker *m, int least_rank, int most_rank)
{
    operand x = plain_operand(m);
    x.rank = (int)pick(m, least_rank, most_rank);
    for (int axis = 0; axis < x.rank - 1; axis++)
        x.dims[axis] = pick(m, 1, x.rank > 3 ? 4 : 9);
    if (x.rank > 0)
        x.dims[x.rank - 1] = pick_size(m, x.rank > 2 ? 45 : 300);
    return x;
}

operand index_operand(maker *m, int64_t least, int64_t most)
{
    operand indices = {one_in(m, 2) ? FRL_INT64 : FRL_INT32};
    set_range(&indices, (double)least, (double)most);
    return indices;
}

void set_range(operand *x, double least, double most)
{
    x->ranged = true;
    x->least = least;
    x->most = most;
}

void narrow_for_broadcast(maker *m, operand *x)
{
    for (int axis = 0; axis < x->rank; axis++)
        x->dims[axis] = one_in(m, 2) ? x->dims[axis] : 1;
    int dropped = (int)pick(m, 0, x->rank);
    x->rank -= dropped;
    memmove(x->dims, x->dims + dropped, (size_t)x->rank * sizeof *x->dims);
}

int64_t operand_count(const operand *x)
{
    int64_t count = 1;
    for (int axis = 0; axis < x->rank; axis++)
        count *= x->dims[axis];
    return count;
}

static double draw_float(const maker *m, const operand *x, uint64_t *state)
{
    static const double specials[] = {NAN, INFINITY, -INFINITY};
    if (x->special && random_bits(state) % 8 == 0)
        return specials[random_bits(state) % COUNT_OF(specials)];
    double reach = m->mood == MOOD_EXTREMES ? 8 : 3;
    double least = x->ranged ? x->least : -reach;
    double most = x->ranged ? x->most : reach;
    double value = least + (most - least) * random_fraction(state);
    double quarters = rint(4 * value) / 4;
    bool coarse = m->mood == MOOD_TIES && most - least >= 1;
    return coarse && quarters >= least && quarters <= most ? quarters + 0.0 : value;
}

static double draw_integer(const maker *m, const operand *x, uint64_t *state)
{
    double least = fmax(type_least(x->type), -100000);
    double most = fmin(type_greatest(x->type), 100000);
    if (x->ranged) {
        least = x->least;
        most = x->most;
    } else if (m->mood == MOOD_TIES) {
        least = fmax(least, x->zero_point - 8);
        most = fmin(most, x->zero_point + 8);
    } else if (m->mood == MOOD_EXTREMES && random_bits(state) % 4 != 0) {
        return random_bits(state) % 2 ? type_greatest(x->type) : type_least(x->type);
    }
    return floor(least + (most + 1 - least) * random_fraction(state));
}

static array draw_values(maker *m, const operand *x)
{
    array values = {x->type, x->rank, .count = (size_t)operand_count(x)};
    memcpy(values.dims, x->dims, sizeof values.dims);
    values.data = allocate(values.count, frl_type_size(x->type));
    for (size_t i = 0; i < values.count; i++)
        store_rounded(values.data, x->type, i,
                      frl_type_is_float(x->type) ? draw_float(m, x, &m->values)
                                                 : draw_integer(m, x, &m->values));
    for (size_t i = 0; m->steps->half_precision && x->type == FRL_FLOAT32 && i < values.count;
         i++) {
        uint16_t half = 0;
        store_rounded(&half, FRL_FLOAT16, 0, frl_load_float(values.data, x->type, i));
        store_rounded(values.data, x->type, i, frl_load_float(&half, FRL_FLOAT16, 0));
    }
    return values;
}

static void set_scales(frl_tensor *tensor, const operand *x)
{
    static const float factors[] = {1, 0.5F, 2, 0.25F, 1.5F, 0.7F, 1};
    if (x->scale == 0)
        return;
    if (!x->per_channel) {
        frl_tensor_set_scale(tensor, x->scale, x->zero_point);
        return;
    }
    size_t count = (size_t)x->dims[x->channel_axis];
    float *scales = allocate(count, sizeof *scales);
    int32_t *zero_points = allocate(count, sizeof *zero_points);
    for (size_t i = 0; i < count; i++) {
        scales[i] = x->scale * factors[i % COUNT_OF(factors)];
        zero_points[i] = x->zero_point;
    }
    frl_tensor_set_scales(tensor, x->channel_axis, count, scales, zero_points);
    free(zero_points);
    free(scales);
}

frl_tensor *add_input(maker *m, operand *x)
{
    if (m->next_input == MOST_INPUTS)
        return add_constant(m, x);
    size_t index = m->next_input++;
    array values = draw_values(m, x);
    if (index < m->built->input_count) {
        free(values.data);
        return x->tensor = m->inputs[index];
    }
    m->built->inputs[m->built->input_count++] = values;
    char *name = format_text("x%zu", index);
    int64_t dims[FRL_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        const bool has_scales = x->per_channel && axis == x->channel_axis;
        dims[axis] = m->steps->is_open && !has_scales ? FRL_OPEN : x->dims[axis];
    }
    x->tensor = m->inputs[index] = frl_graph_add_input(m->graph, name, x->type, x->rank, dims);
    free(name);
    set_scales(x->tensor, x);
    return x->tensor;
}

frl_tensor *add_constant(maker *m, operand *x)
{
    array values = draw_values(m, x);
    x->tensor = frl_graph_add_constant(m->graph, x->type, x->rank, x->dims, values.data);
    free(values.data);
    set_scales(x->tensor, x);
    return x->tensor;
}

frl_tensor *add_input_or_constant(maker *m, operand *x)
{
    return one_in(m, 2) ? add_constant(m, x) : add_input(m, x);
}

void set_result(frl_layer *layer, const operand *y)
{
    frl_tensor_set_type(frl_layer_result(layer, 0), y->type);
    set_scales(frl_layer_result(layer, 0), y);
}
