#include <math.h>
#include <stdlib.h>

#include "maker.h"

frl_layer *begin_on(maker *m, frl_op op, operand *x)
{
    add_input(m, x);
    return frl_layer_begin(m->graph, op, 1, &x->tensor);
}

int pick_axis(maker *m, frl_layer *layer, const operand *x)
{
    int axis = x->rank - 1 - (int)pick(m, 0, x->rank - 1);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    return axis;
}

void pick_switch(maker *m, frl_layer *layer, frl_attr attr)
{
    if (one_in(m, 2))
        frl_layer_set_int(layer, attr, 1);
}

void pick_clamp(maker *m, frl_layer *layer, const operand *y)
{
    int64_t form = pick(m, 0, 3);
    double least = y->zero_point - (form == 3 ? 2 : 0);
    double most = y->zero_point + (frl_type_is_float(y->type) || m->mood == MOOD_TIES ? 6 : 77);
    if (!frl_type_is_float(y->type)) {
        least = fmax(least, type_least(y->type));
        most = fmin(most, type_greatest(y->type));
    }
    if (form >= 1)
        frl_layer_set_float(layer, FRL_ATTR_MIN, least);
    if (form >= 2)
        frl_layer_set_float(layer, FRL_ATTR_MAX, most);
}

void pick_rounding(maker *m, frl_layer *layer, const operand *y)
{
    if (y->scale != 0)
        frl_layer_set_int(layer, FRL_ATTR_ROUNDING,
                          pick(m, FRL_ROUNDING_FLOAT, FRL_ROUNDING_DOUBLE));
}

void add_output(maker *m, frl_tensor *tensor)
{
    char *name = format_text("y%zu", m->output_count++);
    frl_graph_add_output(m->graph, name, tensor);
    free(name);
}

void finish(maker *m, frl_layer *layer)
{
    if (!frl_layer_end(layer))
        return;
    for (size_t i = 0; i < frl_layer_output_count(layer); i++)
        add_output(m, frl_layer_result(layer, i));
}
