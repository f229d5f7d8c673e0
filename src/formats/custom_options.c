/* A custom layer's options. Its data is an ONNX NodeProto or a FlexBuffer, and since a saved model
 * does not say which, the bytes have to tell. */
#include <string.h>

#include "ferrule/operator.h"
#include "formats/flexbuffer.h"
#include "formats/onnx/schema.h"
#include "formats/protobuf.h"
#include "numerics/half.h"

/* One key's value, in whichever form the layer has. Both are empty if it is missing. */
typedef struct option {
    const char *key;
    frl_flex_map map;
    frl_proto attribute;
    frl_proto_fault fault;
} option;

static bool is_node_of(const frl_layer *layer, frl_proto node)
{
    const char *name = frl_layer_bytes(layer, FRL_ATTR_NAME, NULL);
    const char *colon = strrchr(name, ':');
    return frl_proto_is(frl_proto_get(node, ONNX_NODE_OPERATOR), colon ? colon + 1 : name) &&
           !node.fault->at;
}

static frl_error *find(const frl_layer *layer, const char *key, option *found)
{
    *found = (option){key};
    if (frl_layer_op(layer) != FRL_OP_CUSTOM)
        return frl_error_create(FRL_ERROR_ARGUMENT, "only a custom layer has options");
    frl_proto data = {.fault = &found->fault};
    data.bytes = (const uint8_t *)frl_layer_bytes(layer, FRL_ATTR_DATA, &data.size);
    if (!data.size)
        return NULL;
    if (is_node_of(layer, data)) {
        for (frl_proto each; frl_proto_next(&data, ONNX_NODE_ATTRIBUTE, &each);) {
            if (frl_proto_is(frl_proto_get(each, ONNX_ATTRIBUTE_NAME), key))
                found->attribute = each;
        }
        if (frl_proto_get(found->attribute, ONNX_ATTRIBUTE_REFERENCE).size)
            return frl_error_create(FRL_ERROR_UNSUPPORTED,
                                    "its option '%s' refers to an attribute of a function", key);
        return NULL;
    }
    frl_flex_map map;
    found->fault = (frl_proto_fault){0};
    if (!frl_flex_open(data.bytes, data.size, &map))
        return frl_error_create(FRL_ERROR_MODEL, "its options are not a FlexBuffer map");
    if (frl_flex_has(&map, key))
        found->map = map;
    return NULL;
}

static bool is_missing(const option *self)
{
    return !self->map.bytes && !self->attribute.bytes;
}

static bool has_kind(const option *self, onnx_kind kind)
{
    return frl_proto_int(self->attribute, ONNX_ATTRIBUTE_KIND, 0) == kind;
}

static frl_error *check(const option *self, bool is_read, const char *wanted)
{
    if (is_read && !self->fault.at)
        return NULL;
    return frl_error_create(FRL_ERROR_MODEL, "its option '%s' is not %s", self->key, wanted);
}

frl_error *frl_layer_option_number(const frl_layer *layer, const char *key, double *value)
{
    option found;
    FRL_TRY(find(layer, key, &found));
    bool is_read = true;
    if (has_kind(&found, ONNX_KIND_INT))
        *value = (double)frl_proto_int(found.attribute, ONNX_ATTRIBUTE_INT, 0);
    else if (has_kind(&found, ONNX_KIND_FLOAT))
        *value = frl_proto_float(found.attribute, ONNX_ATTRIBUTE_FLOAT);
    else
        is_read = is_missing(&found) || frl_flex_number(&found.map, key, value);
    return check(&found, is_read, "a number");
}

static bool read_attribute_list(const option *self, size_t capacity, double *values, size_t *count)
{
    const bool are_floats = has_kind(self, ONNX_KIND_FLOATS);
    if (!are_floats && !has_kind(self, ONNX_KIND_INTS))
        return false;
    frl_proto_numbers numbers =
        are_floats ? frl_proto_numbers_of(self->attribute, ONNX_ATTRIBUTE_FLOATS, FRL_WIRE_32)
                   : frl_proto_numbers_of(self->attribute, ONNX_ATTRIBUTE_INTS, FRL_WIRE_VARINT);
    for (uint64_t bits = 0; frl_proto_next_number(&numbers, &bits); ++*count) {
        if (*count < capacity)
            values[*count] =
                are_floats ? frl_float_from_bits((uint32_t)bits) : (double)(int64_t)bits;
    }
    return true;
}

frl_error *frl_layer_option_numbers(const frl_layer *layer, const char *key, size_t capacity,
                                    double *values, size_t *count)
{
    option found;
    size_t length = 0;
    FRL_TRY(find(layer, key, &found));
    if (is_missing(&found))
        return NULL;
    const bool is_read = read_attribute_list(&found, capacity, values, &length) ||
                         frl_flex_list(&found.map, key, capacity, values, &length);
    FRL_TRY(check(&found, is_read, "a list of numbers"));
    if (length > capacity)
        return frl_error_create(FRL_ERROR_MODEL, "its option '%s' has %zu numbers, not at most %zu",
                                key, length, capacity);
    *count = length;
    return NULL;
}

frl_error *frl_layer_option_text(const frl_layer *layer, const char *key, const char **text,
                                 size_t *length)
{
    option found;
    FRL_TRY(find(layer, key, &found));
    if (is_missing(&found))
        return NULL;
    frl_proto string = frl_proto_get(found.attribute, ONNX_ATTRIBUTE_STRING);
    const char *start = string.bytes ? (const char *)string.bytes : "";
    if (!has_kind(&found, ONNX_KIND_STRING))
        start = frl_flex_text(&found.map, key, &string.size);
    FRL_TRY(check(&found, start != NULL, "text"));
    *text = start;
    *length = string.size;
    return NULL;
}
