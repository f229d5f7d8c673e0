/* A layer's attributes: setting, binding, reading and comparing them. */
#include "base/checksum.h"
#include "base/limits.h"
#include "graph/constant.h"
#include "graph/edit.h"
#include "graph/ops.h"

static const char *const kind_names[] = {"integers", "floats", "bytes", "a graph"};

static frl_attribute *find(const frl_layer *layer, frl_attr key)
{
    frl_attribute *attribute = layer->attributes;
    while (attribute && attribute->key < key)
        attribute = attribute->next;
    return attribute && attribute->key == key ? attribute : NULL;
}

/* The attribute, emptied or newly made. */
static frl_attribute *claim(frl_layer *layer, frl_attr key)
{
    frl_attribute **link = &layer->attributes;
    while (*link && (*link)->key < key)
        link = &(*link)->next;
    if (*link && (*link)->key == key) {
        frl_use_set(&(*link)->bound, NULL);
        return *link;
    }
    frl_attribute *attribute = frl_graph_allocate(layer->graph, 1, sizeof *attribute);
    if (attribute) {
        *attribute = (frl_attribute){.key = key,
                                     .kind = (uint8_t)frl_attr_row_of(key)->kind,
                                     .bound.layer = layer,
                                     .next = *link};
        *link = attribute;
    }
    return attribute;
}

static void store(frl_layer *layer, frl_attr key, size_t count, const void *values)
{
    frl_attribute *attribute = values ? claim(layer, key) : NULL;
    if (attribute) {
        attribute->count = count;
        attribute->values = values;
    }
}

static const frl_attr_row *row_for(const frl_layer *layer, frl_attr key)
{
    if (!layer || frl_graph_failed(layer->graph))
        return NULL;
    const frl_attr_row *row = frl_attr_row_of(key);
    if (!row)
        frl_layer_fail(layer, "%d is not an attribute", key);
    return row;
}

static bool takes(const frl_layer *layer, frl_attr key, frl_attr_kind kind)
{
    const frl_attr_row *row = row_for(layer, key);
    return row && (row->kind == kind || frl_layer_fail(layer, "'%s' holds %s, not %s", row->name,
                                                       kind_names[row->kind], kind_names[kind]));
}

static size_t value_bytes(const frl_attribute *attribute)
{
    if (attribute->kind == FRL_KIND_GRAPH)
        return 0;
    return attribute->count * (attribute->kind == FRL_KIND_BYTES ? 1 : sizeof(int64_t));
}

void frl_layer_set_ints(frl_layer *layer, frl_attr attr, size_t count, const int64_t *values)
{
    if (takes(layer, attr, FRL_KIND_INTS))
        store(layer, attr, count,
              frl_graph_copy_bytes(layer->graph, values, count * sizeof *values));
}

void frl_layer_set_floats(frl_layer *layer, frl_attr attr, size_t count, const double *values)
{
    if (takes(layer, attr, FRL_KIND_FLOATS))
        store(layer, attr, count,
              frl_graph_copy_bytes(layer->graph, values, count * sizeof *values));
}

void frl_layer_set_int(frl_layer *layer, frl_attr attr, int64_t value)
{
    frl_layer_set_ints(layer, attr, 1, &value);
}

void frl_layer_set_float(frl_layer *layer, frl_attr attr, double value)
{
    frl_layer_set_floats(layer, attr, 1, &value);
}

void frl_layer_set_bytes(frl_layer *layer, frl_attr attr, size_t count, const void *bytes)
{
    if (takes(layer, attr, FRL_KIND_BYTES))
        store(layer, attr, count, frl_graph_copy_bytes(layer->graph, bytes, count));
}

void frl_layer_set_graph(frl_layer *layer, frl_attr attr, const frl_graph *body)
{
    if (!takes(layer, attr, FRL_KIND_GRAPH))
        return;
    if (!body || body->builder != layer->graph->builder || body->nesting <= layer->graph->nesting) {
        frl_layer_fail(layer, "'%s' must come from frl_graph_add_body", frl_attr_name(attr));
        return;
    }
    /* Bodies that share bodies could otherwise double the work at each level. */
    layer->graph->body_layer_count += 1 + body->layer_count + body->body_layer_count;
    if (layer->graph->body_layer_count > FRL_MAX_BODY_LAYERS) {
        frl_layer_over_limit(layer, "branches and loops hold more than the limit of %d layers",
                             FRL_MAX_BODY_LAYERS);
        return;
    }
    frl_remove_dead((frl_graph *)body);
    store(layer, attr, 1, body);
}

void frl_layer_bind(frl_layer *layer, frl_attr attr, frl_tensor *tensor)
{
    const frl_attr_row *row = row_for(layer, attr);
    if (!row)
        return;
    bool numeric = row->kind == FRL_KIND_INTS || row->kind == FRL_KIND_FLOATS;
    if (!tensor || !numeric || attr == FRL_ATTR_FUNCTION) {
        frl_layer_fail(layer, "'%s' cannot be bound to %s", row->name,
                       tensor ? "a tensor" : "nothing");
        return;
    }
    frl_attribute *attribute = claim(layer, attr);
    if (!attribute)
        return;
    attribute->count = 0;
    attribute->values = NULL;
    frl_use_set(&attribute->bound, frl_graph_adopt(layer->graph, tensor));
}

static void settle(frl_layer *layer, frl_attribute *attribute)
{
    frl_tensor *tensor = attribute->bound.tensor;
    const frl_attr_row *row = frl_attr_row_of(attribute->key);
    size_t count = frl_tensor_count(tensor);
    if (count > FRL_MAX_OPERANDS) {
        frl_layer_over_limit(layer, "'%s' has %zu values, and the limit is %d", row->name, count,
                             FRL_MAX_OPERANDS);
        return;
    }
    if (tensor->is_costly) {
        frl_layer_over_limit(layer, "'%s' is too costly to compute before the run", row->name);
        return;
    }
    const void *data = frl_constant_values(tensor);
    void *values = frl_graph_allocate(layer->graph, count, sizeof(int64_t));
    if (!data || !values)
        return;
    for (size_t i = 0; i < count; i++) {
        if (row->kind == FRL_KIND_INTS)
            ((int64_t *)values)[i] = frl_load_int(data, tensor->type, i);
        else
            ((double *)values)[i] = frl_load_float(data, tensor->type, i);
    }
    store(layer, attribute->key, count, values);
}

bool frl_layer_settle_attributes(frl_layer *layer)
{
    bool settled = true;
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
        if (attribute->bound.tensor && attribute->bound.tensor->is_constant)
            settle(layer, attribute);
        settled &= !attribute->bound.tensor;
    }
    return settled;
}

bool frl_layer_check_attributes(const frl_layer *layer)
{
    const frl_op_row *op = frl_op_row_of(layer->op);
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
        const frl_attr_row *row = frl_attr_row_of(attribute->key);
        const frl_attr *allowed = op->attributes;
        while (allowed && *allowed && *allowed != attribute->key)
            allowed++;
        if (!allowed || !*allowed)
            return frl_layer_fail(layer, "%s has no attribute '%s'", op->name, row->name);
        if (row->is_scalar && attribute->values && attribute->count != 1 &&
            row->kind != FRL_KIND_BYTES)
            return frl_layer_fail(layer, "'%s' takes one value but has %zu", row->name,
                                  attribute->count);
    }
    return true;
}

void frl_layer_unset(frl_layer *layer, frl_attr attr)
{
    if (!layer)
        return;
    for (frl_attribute **link = &layer->attributes; *link; link = &(*link)->next) {
        if ((*link)->key == attr) {
            frl_use_set(&(*link)->bound, NULL);
            *link = (*link)->next;
            return;
        }
    }
}

void frl_layer_put_attribute(frl_layer *layer, const frl_attribute *attribute)
{
    if (layer)
        store(layer, attribute->key, attribute->count, attribute->values);
}

void frl_layer_copy_attributes(frl_layer *layer, const frl_layer *from)
{
    for (frl_attribute *attribute = from->attributes; attribute; attribute = attribute->next)
        frl_layer_put_attribute(layer, attribute);
}

bool frl_same_attributes(const frl_layer *a, const frl_layer *b)
{
    const frl_attribute *p = a->attributes;
    const frl_attribute *q = b->attributes;
    for (; p && q; p = p->next, q = q->next) {
        if (p->key != q->key || p->count != q->count || p->bound.tensor != q->bound.tensor)
            return false;
        if (p->values != q->values &&
            (p->kind == FRL_KIND_GRAPH || memcmp(p->values, q->values, value_bytes(p)) != 0))
            return false;
    }
    return !p && !q;
}

static uint64_t hash_attribute(uint64_t hash, const frl_attribute *attribute)
{
    if (!attribute)
        return hash;
    hash = frl_hash_word(hash, attribute->key);
    return frl_hash_list(hash, attribute->values, value_bytes(attribute));
}

uint64_t frl_hash_attributes(uint64_t hash, const frl_layer *layer)
{
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next)
        hash = hash_attribute(hash, attribute);
    return hash;
}

uint64_t frl_layer_key(const frl_layer *layer)
{
    /* What says how the constants are to be read, and does not change with the shapes. */
    static const frl_attr lasting[] = {
        FRL_ATTR_FUNCTION, FRL_ATTR_GROUPS,      FRL_ATTR_TRANSPOSE_B, FRL_ATTR_ROUNDING,
        FRL_ATTR_SCALES,   FRL_ATTR_MULTIPLIERS, FRL_ATTR_SHIFTS,      FRL_ATTR_LEFT_SHIFT,
        FRL_ATTR_TABLE,    FRL_ATTR_NAME,        FRL_ATTR_DATA,
    };
    uint64_t hash = frl_hash_word(0, layer->op);
    for (size_t i = 0; i < layer->input_count; i++) {
        const frl_tensor *input = frl_input(layer, i);
        hash = frl_hash_word(hash, input && input->is_constant ? frl_tensor_key(input) : 0);
        hash = input && !input->is_constant ? frl_hash_encoding(hash, input) : hash;
    }
    for (size_t i = 0; i < layer->output_count; i++)
        hash = frl_hash_encoding(hash, layer->outputs[i]);
    for (size_t i = 0; i < FRL_COUNT_OF(lasting); i++)
        hash = hash_attribute(hash, find(layer, lasting[i]));
    for (size_t i = 0; i < layer->member_count; i++)
        hash = frl_hash_word(hash, frl_layer_key(layer->members[i]));
    return hash;
}

static inline const void *values_of(const frl_layer *layer, frl_attr key, frl_attr_kind kind,
                                    size_t *count)
{
    const frl_attribute *attribute = find(layer, key);
    bool present = attribute && attribute->kind == kind;
    if (count)
        *count = present ? attribute->count : 0;
    return present ? attribute->values : NULL;
}

static double fallback_of(frl_attr key)
{
    const frl_attr_row *row = frl_attr_row_of(key);
    return row ? row->fallback : 0;
}

bool frl_layer_has(const frl_layer *layer, frl_attr attr)
{
    return find(layer, attr) != NULL;
}

const int64_t *frl_layer_ints(const frl_layer *layer, frl_attr attr, size_t *count)
{
    return values_of(layer, attr, FRL_KIND_INTS, count);
}

const double *frl_layer_floats(const frl_layer *layer, frl_attr attr, size_t *count)
{
    return values_of(layer, attr, FRL_KIND_FLOATS, count);
}

const char *frl_layer_bytes(const frl_layer *layer, frl_attr attr, size_t *count)
{
    const char *bytes = values_of(layer, attr, FRL_KIND_BYTES, count);
    return bytes ? bytes : "";
}

const frl_graph *frl_layer_graph(const frl_layer *layer, frl_attr attr)
{
    return values_of(layer, attr, FRL_KIND_GRAPH, NULL);
}

int64_t frl_layer_int(const frl_layer *layer, frl_attr attr)
{
    size_t count = 0;
    const int64_t *values = values_of(layer, attr, FRL_KIND_INTS, &count);
    if (count)
        return values[0];
    double fallback = fallback_of(attr);
    return fallback == 0 ? 0 : frl_load_int(&fallback, FRL_FLOAT64, 0);
}

double frl_layer_float(const frl_layer *layer, frl_attr attr)
{
    size_t count = 0;
    const double *values = values_of(layer, attr, FRL_KIND_FLOATS, &count);
    return count ? values[0] : fallback_of(attr);
}

const frl_tensor *frl_layer_bound(const frl_layer *layer, frl_attr attr)
{
    const frl_attribute *attribute = find(layer, attr);
    return attribute ? attribute->bound.tensor : NULL;
}
