#include <inttypes.h>

#include "formats/onnx/node.h"
#include "graph/compose.h"
#include "numerics/half.h"

/* What a node within a function means by the attribute `name` of that function. */
static frl_proto dereference(const onnx_scope *scope, frl_proto name)
{
    for (size_t i = 0; scope->call && i < scope->call->attribute_count; i++) {
        if (frl_proto_equal(scope->call->attributes[i].name, name))
            return scope->call->attributes[i].message;
    }
    frl_proto rest = scope->function;
    for (frl_proto fallback; frl_proto_next(&rest, ONNX_FUNCTION_DEFAULT, &fallback);) {
        if (frl_proto_equal(frl_proto_get(fallback, ONNX_ATTRIBUTE_NAME), name))
            return fallback;
    }
    return (frl_proto){0};
}

bool frl_onnx_read_attributes(onnx_node *node)
{
    frl_proto rest = node->message;
    size_t count = frl_proto_count(rest, ONNX_NODE_ATTRIBUTE);
    node->attributes = frl_onnx_allocate(node->scope, count, sizeof *node->attributes);
    if (!node->attributes)
        return false;
    for (frl_proto message; frl_proto_next(&rest, ONNX_NODE_ATTRIBUTE, &message);) {
        frl_proto name = frl_proto_get(message, ONNX_ATTRIBUTE_NAME);
        frl_proto reference = frl_proto_get(message, ONNX_ATTRIBUTE_REFERENCE);
        if (reference.size)
            message = dereference(node->scope, reference);
        /* The format keeps names that start with two underscores for tools' own notes. */
        bool is_note = name.size >= 2 && !memcmp(name.bytes, "__", 2);
        if (message.bytes)
            node->attributes[node->attribute_count++] = (onnx_attribute){name, message, is_note};
    }
    return true;
}

static frl_proto consume(onnx_node *node, const char *name)
{
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (frl_proto_is(node->attributes[i].name, name)) {
            node->attributes[i].consumed = true;
            return node->attributes[i].message;
        }
    }
    return (frl_proto){0};
}

frl_proto frl_onnx_attribute(onnx_node *node, const char *name, onnx_kind kind)
{
    static const char *const kinds[] = {
        [ONNX_KIND_FLOAT] = "a float",           [ONNX_KIND_INT] = "an integer",
        [ONNX_KIND_STRING] = "a string",         [ONNX_KIND_TENSOR] = "a tensor",
        [ONNX_KIND_GRAPH] = "a graph",           [ONNX_KIND_FLOATS] = "a list of floats",
        [ONNX_KIND_INTS] = "a list of integers", [ONNX_KIND_STRINGS] = "a list of strings",
        [ONNX_KIND_SPARSE] = "a sparse tensor",  [ONNX_KIND_TYPE] = "a type",
    };
    frl_proto message = consume(node, name);
    if (frl_proto_int(message, ONNX_ATTRIBUTE_KIND, kind) == kind)
        return message;
    frl_onnx_reject(node, "the attribute '%s' must be %s", name, kinds[kind]);
    return (frl_proto){0};
}

bool frl_onnx_has(onnx_node *node, const char *name)
{
    return consume(node, name).bytes != NULL;
}

bool frl_onnx_require(onnx_node *node, const char *name)
{
    bool present = frl_onnx_has(node, name);
    if (!present)
        frl_onnx_reject(node, "the attribute '%s' is missing", name);
    return present;
}

int64_t frl_onnx_int(onnx_node *node, const char *name, int64_t fallback)
{
    frl_proto message = frl_onnx_attribute(node, name, ONNX_KIND_INT);
    return message.bytes ? frl_proto_int(message, ONNX_ATTRIBUTE_INT, 0) : fallback;
}

static int64_t int_within(onnx_node *node, const char *name, int64_t fallback, int64_t least,
                          int64_t most)
{
    int64_t value = frl_onnx_int(node, name, fallback);
    if (value >= least && value <= most)
        return value;
    if (frl_onnx_require(node, name))
        frl_onnx_reject(node, "the attribute '%s' is %" PRId64 ", not from %" PRId64 " to %" PRId64,
                        name, value, least, most);
    return least;
}

int64_t frl_onnx_axis(onnx_node *node, const char *name, int64_t fallback)
{
    return int_within(node, name, fallback, -FRL_MAX_RANK, FRL_MAX_RANK);
}

int64_t frl_onnx_size(onnx_node *node, const char *name, int64_t fallback, int64_t least)
{
    return int_within(node, name, fallback, least, INT32_MAX);
}

float frl_onnx_float(onnx_node *node, const char *name, float fallback)
{
    frl_proto message = frl_onnx_attribute(node, name, ONNX_KIND_FLOAT);
    return message.bytes ? frl_proto_float(message, ONNX_ATTRIBUTE_FLOAT) : fallback;
}

int64_t *frl_onnx_ints(onnx_node *node, const char *name, size_t *count)
{
    frl_proto message = frl_onnx_attribute(node, name, ONNX_KIND_INTS);
    frl_proto_numbers numbers = frl_proto_numbers_of(message, ONNX_ATTRIBUTE_INTS, FRL_WIRE_VARINT);
    *count = 0;
    if (!message.bytes)
        return NULL;
    int64_t *ints = frl_onnx_allocate(node->scope, frl_proto_count_numbers(numbers), sizeof *ints);
    for (uint64_t value; ints && frl_proto_next_number(&numbers, &value);)
        ints[(*count)++] = (int64_t)value;
    return ints;
}

frl_tensor *frl_onnx_list(onnx_node *node, const char *name)
{
    size_t count;
    const int64_t *ints = frl_onnx_ints(node, name, &count);
    return ints ? frl_make_ints(node->graph, count, ints) : NULL;
}

frl_tensor *frl_onnx_list_or(onnx_node *node, const char *name, int64_t fallback)
{
    size_t count;
    const int64_t *ints = frl_onnx_ints(node, name, &count);
    return frl_make_ints(node->graph, FRL_MAX(count, 1), count ? ints : &fallback);
}

frl_tensor *frl_onnx_float_list(onnx_node *node, const char *name)
{
    frl_proto message = frl_onnx_attribute(node, name, ONNX_KIND_FLOATS);
    frl_proto_numbers numbers = frl_proto_numbers_of(message, ONNX_ATTRIBUTE_FLOATS, FRL_WIRE_32);
    if (!message.bytes)
        return NULL;
    float *floats =
        frl_onnx_allocate(node->scope, frl_proto_count_numbers(numbers), sizeof *floats);
    int64_t count = 0;
    for (uint64_t bits; floats && frl_proto_next_number(&numbers, &bits);)
        floats[count++] = frl_float_from_bits((uint32_t)bits);
    return frl_graph_add_constant(node->graph, FRL_FLOAT32, 1, &count, floats);
}

frl_tensor *frl_onnx_input_or_list(onnx_node *node, size_t input, const char *name)
{
    return node->inputs[input] ? node->inputs[input] : frl_onnx_list(node, name);
}

frl_type frl_onnx_type(onnx_node *node, const char *name, frl_type fallback)
{
    int64_t element = frl_onnx_int(node, name, 0);
    return element || !fallback ? frl_onnx_element_type(node->graph, element) : fallback;
}

int frl_onnx_choose(onnx_node *node, const char *name, const onnx_choice *choices)
{
    frl_proto message = frl_onnx_attribute(node, name, ONNX_KIND_STRING);
    frl_proto text = frl_proto_get(message, ONNX_ATTRIBUTE_STRING);
    for (const onnx_choice *choice = choices; choice->text; choice++) {
        if (!text.size || frl_proto_is(text, choice->text))
            return choice->value;
    }
    frl_onnx_refuse(node, "the %s '%s' is not implemented", name,
                    frl_onnx_string(node->scope, text));
    return choices->value;
}

void frl_onnx_pass_int(onnx_node *node, const char *name, int64_t fallback, frl_layer *layer,
                       frl_attr attr)
{
    frl_layer_set_int(layer, attr, frl_onnx_int(node, name, fallback));
}

void frl_onnx_pass_flag(onnx_node *node, const char *name, bool fallback, frl_layer *layer,
                        frl_attr attr)
{
    if (frl_onnx_int(node, name, fallback))
        frl_layer_set_int(layer, attr, 1);
}

void frl_onnx_pass_ints(onnx_node *node, const char *name, frl_layer *layer, frl_attr attr)
{
    size_t count;
    const int64_t *ints = frl_onnx_ints(node, name, &count);
    if (count)
        frl_layer_set_ints(layer, attr, count, ints);
}
