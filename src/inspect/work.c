/* Counting a layer's multiply-accumulates and bytes. */
#include "inspect/profile.h"

static uint64_t count_of(const frl_layer *layer, size_t input)
{
    return frl_input(layer, input) ? frl_tensor_count(frl_input(layer, input)) : 0;
}

/* The elements for each index along an axis, which counts from the end if it is negative. */
static uint64_t across(const frl_tensor *tensor, int axis)
{
    int64_t size = tensor->dims[axis < 0 ? tensor->rank + axis : axis];
    return size ? frl_tensor_count(tensor) / (uint64_t)size : 0;
}

uint64_t frl_layer_macs(const frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    uint64_t results = frl_tensor_count(layer->outputs[0]);
    uint64_t sum = 0;
    switch (layer->op) {
    case FRL_OP_CONV:
        return results * across(frl_input(layer, 1), 0);
    case FRL_OP_TRANSPOSE_CONV:
        return across(x, -1) * count_of(layer, 1);
    case FRL_OP_MATMUL:
        return results *
               (uint64_t)x->dims[x->rank - 1 - !!frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A)];
    case FRL_OP_ATTENTION:
        return (count_of(layer, 0) + results) * (uint64_t)frl_input(layer, 1)->dims[2];
    case FRL_OP_RECURRENT:
        return across(x, -1) *
               (count_of(layer, FRL_RECURRENT_WEIGHTS) + count_of(layer, FRL_RECURRENT_PROJECTION));
    default:
        for (size_t i = 0; i < layer->member_count; i++)
            sum += frl_layer_macs(layer->members[i]);
        return sum;
    }
}

uint64_t frl_layer_bytes_moved(const frl_layer *layer)
{
    const frl_layer *head = layer->member_count ? layer->members[0] : layer;
    bool picks = head->op == FRL_OP_SLICE || head->op == FRL_OP_GATHER ||
                 head->op == FRL_OP_GATHER_ND || head->op == FRL_OP_GATHER_ELEMENTS;
    uint64_t bytes = 0;
    FRL_EACH_OPERAND (use, layer) {
        bool is_picked_from = picks && use->tensor == frl_input(head, 0);
        bytes += frl_tensor_bytes(is_picked_from ? head->outputs[0] : use->tensor);
    }
    for (size_t i = 0; i < layer->output_count; i++)
        bytes += frl_tensor_bytes(layer->outputs[i]);
    return bytes;
}

frl_type frl_layer_product_type(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->member_count; i++) {
        if (frl_layer_macs(layer->members[i]))
            return frl_layer_product_type(layer->members[i]);
    }
    if (!frl_layer_macs(layer))
        return FRL_TYPE_UNKNOWN;
    frl_type type = frl_input(layer, 0)->type;
    return type == FRL_UINT8 ? FRL_INT8 : type;
}
