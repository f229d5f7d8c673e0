/* The tensors that stand for a program's values. */
#include "formats/tosa/raise/raise.h"

frl_tensor *frl_tosa_constant(frl_graph *graph, const tosa_value *value)
{
    frl_type type = frl_tosa_host_type(value->type);
    const tosa_shape *shape = &value->shape;
    frl_tensor *constant = (value->data_lasts ? frl_graph_borrow_constant : frl_graph_add_constant)(
        graph, type, shape->rank, shape->dims, value->data);
    frl_tensor_set_name(constant, value->name);
    return constant;
}

frl_tensor *frl_tosa_add_input(frl_graph *graph, const tosa_value *value, frl_type type)
{
    return frl_graph_add_input(graph, value->name, type, value->shape.rank, value->shape.dims);
}

frl_tensor *frl_tosa_tensor(const tosa_raiser *self, tosa_value *value)
{
    if (frl_graph_failed(self->graph))
        return NULL;
    if (value->is_captured && !value->raised)
        frl_graph_fail(self->graph, FRL_ERROR_MODEL, "'%s' is read before it is given",
                       value->name);
    if (value->is_constant && !value->raised)
        value->raised = frl_tosa_constant(self->graph, value);
    return frl_graph_adopt(self->graph,
                           value->variable ? self->variables[value->variable - 1] : value->raised);
}

static frl_tensor *without_label(frl_tensor *tensor, const tosa_value *value)
{
    return frl_make_bitcast(tensor, &(frl_tensor){.type = frl_tosa_host_type(value->type)});
}

void frl_tosa_assign(const tosa_raiser *self, tosa_value *value, frl_tensor *tensor)
{
    if (tensor && !tensor->name[0])
        frl_tensor_set_name(tensor, value->name);
    if (value->variable)
        self->variables[value->variable - 1] = without_label(tensor, value);
    value->raised = tensor;
}

frl_tensor *frl_tosa_signless(const tosa_raiser *self, tosa_value *value)
{
    return without_label(frl_tosa_tensor(self, value), value);
}

frl_tensor *frl_tosa_plain(const tosa_raiser *self, const tosa_op *op, size_t input)
{
    return frl_tosa_signless(self, frl_tosa_input(op, input));
}

frl_tensor *frl_tosa_stored(const tosa_raiser *self, const tosa_op *op, size_t input)
{
    tosa_value *value = frl_tosa_input(op, input);
    frl_tensor *tensor = frl_tosa_tensor(self, value);
    return tensor && tensor->type == frl_tosa_host_type(value->type) ? tensor
                                                                     : without_label(tensor, value);
}

const frl_tensor *frl_tosa_encoding(frl_graph *graph, frl_type type, int64_t zero_point)
{
    frl_tensor *like = frl_tensor_new(graph, type);
    if (frl_type_is_integer(type) && frl_type_size(type) <= 2)
        frl_tensor_set_scale(like, 1, (int32_t)zero_point);
    return like;
}

frl_tensor *frl_tosa_encoded(const tosa_raiser *self, tosa_value *value, frl_type type,
                             int64_t zero_point)
{
    return frl_make_bitcast(frl_tosa_tensor(self, value),
                            frl_tosa_encoding(self->graph, type, zero_point));
}

frl_type frl_tosa_unsigned_type(tosa_type type)
{
    if (type == TOSA_INT32)
        return FRL_UINT32;
    return type == TOSA_INT16 ? FRL_UINT16 : FRL_UINT8;
}

frl_type frl_tosa_result_type(const tosa_op *op)
{
    return frl_tosa_host_type(frl_tosa_output(op)->type);
}

void frl_tosa_set_pads(frl_layer *layer, size_t axes, const int64_t *pairs)
{
    int64_t pads[2 * FRL_MAX_RANK] = {0};
    for (size_t i = 0; i < 2 * axes; i++)
        pads[i % 2 * axes + i / 2] = pairs[i];
    frl_layer_set_ints(layer, FRL_ATTR_PADS, 2 * axes, pads);
}
