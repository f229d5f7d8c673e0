/* Dynamic quantisation. Files spell it as DynamicQuantizeLinear, an integer product, a cast and a
 * product of scales. Each is lowered as it stands, but leaves a note of what its result is, so that
 * the last can be one float product with DYNAMIC_INPUT. What nothing else reads then goes. */
#include "formats/algebra.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/quantised/encoding.h"
#include "graph/edit.h"

typedef struct dynamic_note {
    /* One of the three tensors that `x` becomes, or the sums of a product with them. */
    const frl_tensor *subject;
    frl_tensor *x;
    frl_dynamic_bytes bytes;
    onnx_operand weights; /* for sums */
    onnx_node product;
    bool is_conv;
    frl_dynamic_bytes in_body; /* the same again, in the last body that asked */
} dynamic_note;

static void leave_note(onnx_scope *scope, dynamic_note note)
{
    dynamic_note *kept = note.subject ? frl_onnx_allocate(scope, 1, sizeof *kept) : NULL;
    if (!kept)
        return;
    *kept = note;
    if (!frl_name_map_put(&scope->reader->dynamic_notes, (const char *)&kept->subject,
                          sizeof(void *), kept))
        frl_graph_fail_with(scope->graph, frl_out_of_memory());
}

static dynamic_note *note_on(const onnx_scope *scope, const frl_tensor *subject)
{
    return frl_name_map_get(&scope->reader->dynamic_notes, (const char *)&subject, sizeof(void *));
}

static frl_dynamic_bytes quantise(onnx_scope *scope, frl_tensor *x)
{
    const frl_dynamic_bytes bytes = frl_make_dynamic_bytes(x);
    const frl_tensor *parts[] = {bytes.values, bytes.scale, bytes.zero};
    for (size_t i = 0; i < FRL_COUNT_OF(parts) && type_of(x) == FRL_FLOAT32; i++)
        leave_note(scope, (dynamic_note){parts[i], x, bytes});
    return bytes;
}

frl_tensor *frl_onnx_dynamic_quantise(onnx_node *node)
{
    const frl_dynamic_bytes bytes = quantise(node->scope, node->inputs[0]);
    node->outputs[1] = bytes.scale;
    node->outputs[2] = bytes.zero;
    return bytes.values;
}

frl_tensor *frl_onnx_quantise_in_body(onnx_scope *body, const frl_tensor *outer)
{
    const dynamic_note *part = note_on(body, outer);
    dynamic_note *note = part && !part->weights.values ? note_on(body, part->bytes.values) : NULL;
    if (!note)
        return NULL;
    if (graph_of(note->in_body.values) != body->graph)
        note->in_body = quantise(body, frl_onnx_capture(body, note->x));
    if (outer == note->bytes.values)
        return note->in_body.values;
    return outer == note->bytes.scale ? note->in_body.scale : note->in_body.zero;
}

frl_tensor *frl_onnx_note_sums(onnx_node *node, frl_tensor *sums, onnx_operand x,
                               onnx_operand weights, bool is_conv)
{
    const dynamic_note *input = note_on(node->scope, x.values);
    if (input && input->bytes.values == x.values && input->bytes.zero == x.zero &&
        is_constant(weights.values) && frl_type_size(weights.values->type) == 1 &&
        (is_conv || weights.values->rank == 2))
        leave_note(node->scope,
                   (dynamic_note){sums, input->x, input->bytes, weights, *node, is_conv});
    return sums;
}

/* One value, or a list of them if `channels` is above 0. */
static bool fits(const frl_tensor *values, int64_t channels)
{
    return is_constant(values) && values->rank <= 1 &&
           (frl_tensor_count(values) == 1 || (int64_t)frl_tensor_count(values) == channels);
}

frl_tensor *frl_onnx_dynamic_product(onnx_node *node, const frl_tensor *sums,
                                     const frl_tensor *x_scale, frl_tensor *weights_scale)
{
    const dynamic_note *note = note_on(node->scope, sums);
    if (!note || !note->weights.values || note->bytes.scale != x_scale)
        return NULL;
    frl_tensor *stored = note->weights.values;
    frl_tensor *zero = is_absent(note->weights.zero) ? NULL : note->weights.zero;
    const int axis = note->is_conv ? 0 : 1;
    const int64_t channels = stored->rank > axis ? stored->dims[axis] : 0;
    /* A list of scales runs along the result's last axis, which is not a convolution's channels. */
    if (!fits(weights_scale, note->is_conv ? 1 : channels) || weights_scale->type != FRL_FLOAT32 ||
        (zero && !fits(zero, channels)))
        return NULL;
    const frl_tensor *label =
        frl_onnx_label(node, (onnx_encoding){stored->type, weights_scale, zero, axis});
    if (!label)
        return NULL;

    const frl_origins own = node->graph->origins;
    node->graph->origins = sums->producer->origins;
    frl_edit_include_origins(node->graph, own);
    frl_tensor *weights = frl_make_dequantise(frl_make_bitcast(stored, label));
    onnx_node product = note->product;
    product.scope = node->scope;
    frl_layer *layer =
        note->is_conv ? frl_onnx_begin_conv(&product, note->x, weights, NULL, false)
                      : frl_layer_begin(node->graph, FRL_OP_MATMUL, FRL_TENSORS(note->x, weights));
    frl_layer_set_int(layer, FRL_ATTR_DYNAMIC_INPUT, 1);
    frl_tensor *y = frl_layer_end(layer);
    node->graph->origins = own;
    return y;
}

static const frl_layer *maker_of(const frl_tensor *tensor, frl_op op)
{
    const frl_layer *layer = tensor && !tensor->is_constant ? tensor->producer : NULL;
    return layer && layer->op == op && tensor->type == FRL_FLOAT32 ? layer : NULL;
}

frl_tensor *frl_onnx_mul(onnx_node *node)
{
    for (size_t side = 0; side < 2 && node->opset >= 7; side++) {
        const frl_layer *cast = maker_of(node->inputs[side], FRL_OP_CAST);
        const frl_layer *scales = maker_of(node->inputs[!side], FRL_OP_BINARY);
        if (!cast || !scales || frl_layer_int(scales, FRL_ATTR_FUNCTION) != FRL_FN_MUL)
            continue;
        const size_t constant = is_constant(frl_input(scales, 1));
        frl_tensor *y = frl_onnx_dynamic_product(
            node, frl_input(cast, 0), frl_input(scales, !constant), frl_input(scales, constant));
        if (y)
            return y;
    }
    return frl_onnx_binary(node);
}
