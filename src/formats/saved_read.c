/* Reading a saved model. It goes through the builder, which checks each layer as it does any other
 * reader's. The first fault fails the builder, after which all that is read is 0. */
#include <inttypes.h>

#include "base/checksum.h"
#include "base/limits.h"
#include "formats/saved.h"
#include "graph/ops.h"

typedef struct list {
    size_t count;
    void **items;
} list;

typedef struct reader {
    const uint8_t *start;
    const uint8_t *next;
    const uint8_t *end;
    const uint8_t *values;
    size_t value_bytes;
    uint64_t version;
    frl_arena scratch;
    frl_graph *graph;
    list origins;
    list bodies;
} reader;

static bool is_sound(const reader *in)
{
    return !frl_graph_failed(in->graph);
}

static void damaged(reader *in, const char *what)
{
    frl_graph_fail(in->graph, FRL_ERROR_MODEL, "the file is damaged near byte %zu: %s",
                   (size_t)(in->next - in->start), what);
}

static void *scratch(reader *in, size_t count, size_t size)
{
    void *memory = frl_arena_allocate(&in->scratch, count, size);
    if (!memory)
        frl_graph_fail_with(in->graph, frl_out_of_memory());
    return memory;
}

static void append(reader *in, list *things, void *thing)
{
    void **items = frl_arena_grow(&in->scratch, things->items, things->count, sizeof *items);
    if (!items) {
        frl_graph_fail_with(in->graph, frl_out_of_memory());
        return;
    }
    items[things->count++] = thing;
    things->items = items;
}

static uint64_t get_number(reader *in, uint64_t most)
{
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && in->next < in->end && is_sound(in); shift += 7) {
        uint8_t byte = *in->next++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80 && number <= most)
            return number;
        if (byte < 0x80)
            break;
    }
    damaged(in, "a number is out of range");
    return 0;
}

static int64_t get_signed(reader *in, uint64_t most)
{
    uint64_t number = get_number(in, 2 * most + 1);
    return (int64_t)(number >> 1 ^ -(number & 1));
}

/* Of items that take at least `size` bytes each, and so is bounded by the file. */
static size_t get_count(reader *in, size_t size)
{
    uint64_t count = get_number(in, UINT64_MAX);
    if (count <= (size_t)(in->end - in->next) / size)
        return (size_t)count;
    damaged(in, "a list is longer than the file");
    return 0;
}

/* An aligned copy, or NULL. */
static void *get_list(reader *in, size_t size, size_t *count)
{
    *count = get_count(in, size);
    void *items = scratch(in, *count, size);
    if (items)
        memcpy(items, in->next, *count * size);
    in->next += *count * size;
    return items;
}

static const char *get_text(reader *in)
{
    size_t size = get_count(in, 1);
    const char *text = (const char *)in->next;
    in->next += size;
    if (size && !text[size - 1])
        return text;
    damaged(in, "a name has no end");
    return "";
}

/* Gives a thing that has been read before. Otherwise NULL, with `is_new` if one follows. */
static void *get_reference(reader *in, const list *things, bool *is_new)
{
    size_t number = (size_t)get_number(in, FRL_SAVED_FIRST + things->count - 1);
    *is_new = number == FRL_SAVED_NEW;
    return number >= FRL_SAVED_FIRST ? things->items[number - FRL_SAVED_FIRST] : NULL;
}

static void get_shape(reader *in, frl_tensor *like)
{
    like->rank = (int)get_signed(in, FRL_MAX_RANK);
    for (int axis = 0; axis < like->rank; axis++)
        like->dims[axis] = get_signed(in, INT64_MAX);
}

/* Nothing in it is checked until the builder is given it. */
static frl_tensor get_description(reader *in)
{
    frl_tensor like = {.name = get_text(in)};
    like.type = (frl_type)get_number(in, UINT8_MAX);
    get_shape(in, &like);
    frl_quantisation *scales = &like.quantisation;
    scales->scales = get_list(in, sizeof(float), &scales->count);
    int32_t *zero_points = scratch(in, scales->count, sizeof *zero_points);
    for (size_t i = 0; zero_points && i < scales->count; i++)
        zero_points[i] = (int32_t)get_signed(in, INT32_MAX);
    scales->zero_points = zero_points;
    scales->axis = scales->count > 1 ? (int)get_number(in, FRL_MAX_RANK - 1) : 0;
    return like;
}

static frl_tensor *name_and_scale(frl_tensor *tensor, const frl_tensor *like)
{
    const frl_quantisation *scales = &like->quantisation;
    frl_tensor_set_name(tensor, like->name);
    if (scales->count)
        frl_tensor_set_scales(tensor, scales->axis, scales->count, scales->scales,
                              scales->zero_points);
    return tensor;
}

static frl_tensor *get_constant(reader *in)
{
    frl_tensor like = get_description(in);
    size_t offset = (size_t)get_number(in, in->value_bytes);
    size_t bytes = 0;
    frl_error *error = frl_shape_bytes(like.type, like.rank, like.dims, &bytes);
    if (error)
        frl_graph_fail_with(in->graph, error);
    if (bytes > in->value_bytes - offset)
        damaged(in, "a constant lies outside the file");
    for (size_t i = 0; like.type == FRL_BOOL && i < bytes && is_sound(in); i++) {
        if (in->values[offset + i] > 1)
            damaged(in, "a bool is neither 0 nor 1");
    }
    return name_and_scale(
        frl_graph_borrow_constant(in->graph, like.type, like.rank, like.dims, in->values + offset),
        &like);
}

static frl_tensor *get_operand(reader *in, list *tensors)
{
    bool is_new = false;
    frl_tensor *tensor = get_reference(in, tensors, &is_new);
    if (is_new)
        append(in, tensors, tensor = get_constant(in));
    return tensor;
}

static void get_metadata(reader *in, frl_port *const *ports, size_t count)
{
    for (size_t left = get_count(in, 1); left && is_sound(in); left--)
        frl_port_add_metadata(ports[count - 1], get_constant(in));
}

static void get_graph(reader *in, frl_graph *graph);

static const frl_graph *get_body(reader *in)
{
    bool is_new = false;
    frl_graph *body = get_reference(in, &in->bodies, &is_new);
    if (!is_new)
        return body;
    int nesting = (int)get_number(in, FRL_MAX_NESTING);
    if (nesting <= in->graph->nesting)
        damaged(in, "a body lies no deeper than its layer");
    body = frl_graph_add_body(in->graph);
    if (!body)
        return NULL;
    body->nesting = nesting;
    append(in, &in->bodies, body);
    get_graph(in, body);
    return body;
}

static void get_values(reader *in, frl_layer *layer, frl_attr key, frl_attr_kind kind)
{
    size_t count = 0;
    if (kind == FRL_KIND_GRAPH) {
        frl_layer_set_graph(layer, key, get_body(in));
    } else if (kind == FRL_KIND_BYTES) {
        const void *bytes = get_list(in, 1, &count);
        frl_layer_set_bytes(layer, key, count, bytes);
    } else if (kind == FRL_KIND_FLOATS) {
        const double *floats = get_list(in, sizeof *floats, &count);
        frl_layer_set_floats(layer, key, count, floats);
    } else {
        count = get_count(in, 1);
        int64_t *ints = scratch(in, count, sizeof *ints);
        for (size_t i = 0; ints && i < count; i++)
            ints[i] = get_signed(in, INT64_MAX);
        frl_layer_set_ints(layer, key, count, ints);
    }
}

static void refuse_unknown(reader *in, const char *what, int number)
{
    frl_graph_fail(in->graph, FRL_ERROR_UNSUPPORTED,
                   "Ferrule " FRL_VERSION " has no %s %d; a later one may have saved the file",
                   what, number);
}

static void get_attributes(reader *in, list *tensors, frl_layer *layer)
{
    for (frl_attr key; (key = (frl_attr)get_number(in, INT16_MAX));) {
        const frl_attr_row *row = frl_attr_row_of(key);
        if (!row) {
            refuse_unknown(in, "attribute", (int)key);
            return;
        }
        frl_tensor *bound = get_operand(in, tensors);
        if (bound)
            frl_layer_bind(layer, key, bound);
        else
            get_values(in, layer, key, row->kind);
    }
}

static const frl_origin *get_origin(reader *in)
{
    bool is_new = false;
    frl_origin *origin = get_reference(in, &in->origins, &is_new);
    if (!origin && !is_new)
        damaged(in, "an origin is missing");
    if (!is_new || !(origin = frl_graph_allocate(in->graph, 1, sizeof *origin)))
        return origin;
    origin->index = (size_t)get_number(in, SIZE_MAX);
    origin->name = frl_graph_string(in->graph, get_text(in));
    origin->operator_name = frl_graph_string(in->graph, get_text(in));
    append(in, &in->origins, origin);
    return origin;
}

static frl_layer *begin_layer(reader *in, list *tensors)
{
    size_t origin_count = get_count(in, 1);
    const frl_origin **origins = frl_graph_allocate(in->graph, origin_count, sizeof(void *));
    for (size_t i = 0; origins && i < origin_count; i++)
        origins[i] = get_origin(in);
    if (!is_sound(in))
        return NULL;
    in->graph->origins = (frl_origins){origin_count, origins};

    frl_op op = (frl_op)get_number(in, INT16_MAX);
    if (!frl_op_row_of(op))
        refuse_unknown(in, "operator", (int)op);
    size_t input_count = get_count(in, 1);
    frl_tensor **inputs = scratch(in, input_count, sizeof(void *));
    for (size_t i = 0; inputs && i < input_count; i++)
        inputs[i] = get_operand(in, tensors);
    return frl_layer_begin(in->graph, op, input_count, inputs);
}

static void get_layer(reader *in, list *tensors)
{
    frl_layer *layer = begin_layer(in, tensors);
    get_attributes(in, tensors, layer);
    size_t output_count = get_count(in, 1);
    if (!output_count)
        damaged(in, "a layer has no outputs");
    frl_layer_set_output_count(layer, output_count);
    for (size_t i = 0; i < output_count && is_sound(in); i++) {
        frl_tensor like = get_description(in);
        frl_tensor *output = frl_layer_result(layer, i);
        frl_tensor_set_type(output, like.type);
        if (layer->op == FRL_OP_CUSTOM)
            frl_tensor_set_shape(output, like.rank, like.dims);
        append(in, tensors, name_and_scale(output, &like));
    }
    frl_layer_end(layer);
    in->graph->origins = (frl_origins){0};
}

static void get_state(reader *in, list *tensors)
{
    const char *name = get_text(in);
    frl_tensor *initial = get_constant(in);
    const uint64_t kind = in->version > 1 ? get_number(in, FRL_STATE_UNSEEDED_NOISE) : 0;
    const frl_state *state = frl_state_new(in->graph, (frl_state_kind)kind, name, initial);
    if (state && frl_state_is_noise(state) && (initial->type != FRL_UINT64 || initial->rank))
        damaged(in, "the state of a random operator is not one uint64");
    append(in, tensors, state ? state->tensor : NULL);
}

static void get_graph(reader *in, frl_graph *graph)
{
    frl_graph *outer = in->graph;
    list tensors = {0};
    in->graph = graph;
    graph->names_layers = true;
    for (size_t left = get_count(in, 1); left && is_sound(in); left--) {
        frl_tensor like = get_description(in);
        frl_tensor *input = frl_graph_add_input(graph, like.name, like.type, like.rank, like.dims);
        append(in, &tensors, name_and_scale(input, &like));
        get_metadata(in, graph->inputs, graph->input_count);
    }
    for (size_t left = get_count(in, 1); left && is_sound(in); left--)
        get_state(in, &tensors);
    for (size_t left = get_count(in, 1); left && is_sound(in); left--)
        get_layer(in, &tensors);
    for (size_t left = get_count(in, 1); left && is_sound(in); left--) {
        frl_tensor declared = {.name = get_text(in)};
        frl_graph_add_output(graph, declared.name, get_operand(in, &tensors));
        get_shape(in, &declared);
        frl_graph_declare_output(graph, declared.rank, declared.dims);
        get_metadata(in, graph->outputs, graph->output_count);
    }
    for (size_t i = 0; i < graph->state_count; i++)
        frl_graph_update_state(graph, graph->states[i]->tensor, get_operand(in, &tensors));
    in->graph = outer;
}

static frl_error *check_header(const frl_saved_header *header, size_t size)
{
    if (size < sizeof *header)
        return frl_error_create(FRL_ERROR_MODEL, "the file is truncated within its header");
    if (memcmp(header->magic, FRL_SAVED_MAGIC, sizeof header->magic) != 0)
        return frl_error_create(FRL_ERROR_MODEL, "the file is damaged, as by a transfer as text");
    if (header->version < 1 || header->version > FRL_SAVED_VERSION)
        return frl_error_create(FRL_ERROR_UNSUPPORTED,
                                "it is saved in version %" PRIu64
                                " of the format, but Ferrule " FRL_VERSION " reads 1 to %d",
                                header->version, FRL_SAVED_VERSION);
    if (header->description_bytes > size || header->value_bytes > size ||
        frl_saved_values_start((size_t)header->description_bytes) + header->value_bytes > size)
        return frl_error_create(FRL_ERROR_MODEL,
                                "the file is truncated: it has %zu bytes, but its graphs take "
                                "%" PRIu64 " and their constants %" PRIu64,
                                size, header->description_bytes, header->value_bytes);
    return NULL;
}

static frl_error *check_contents(const frl_saved_header *header, const uint8_t *bytes, size_t size)
{
    const size_t end =
        frl_saved_values_start((size_t)header->description_bytes) + (size_t)header->value_bytes;
    uint64_t checksum = 0;
    if (header->version == 1)
        return NULL;
    if (size - end < sizeof checksum)
        return frl_error_create(FRL_ERROR_MODEL, "the file is truncated: its checksum is missing");
    memcpy(&checksum, bytes + end, sizeof checksum);
    if (checksum == frl_checksum(bytes, end))
        return NULL;
    return frl_error_create(FRL_ERROR_MODEL,
                            "the file is damaged: its contents do not match its checksum");
}

bool frl_is_saved(const uint8_t *bytes, size_t size)
{
    return size >= 4 && !memcmp(bytes, FRL_SAVED_MAGIC, 4);
}

frl_error *frl_read_saved(frl_model *model, const uint8_t *bytes, size_t size,
                          const frl_options *options)
{
    frl_saved_header header = {0};
    memcpy(&header, bytes, FRL_MIN(size, sizeof header));
    FRL_TRY(check_header(&header, size));
    FRL_TRY(check_contents(&header, bytes, size));
    reader in = {
        .start = bytes,
        .next = bytes + sizeof header,
        .end = bytes + sizeof header + header.description_bytes,
        .values = bytes + frl_saved_values_start((size_t)header.description_bytes),
        .value_bytes = (size_t)header.value_bytes,
        .version = header.version,
        .scratch.allocator = &model->allocator,
        .graph = frl_graph_new(&model->builder), /* takes the faults that lie in no graph */
    };
    for (size_t left = get_count(&in, 1); left && is_sound(&in); left--) {
        frl_graph *graph = frl_model_add_graph(model, get_text(&in));
        if (graph)
            get_graph(&in, graph);
    }
    if (in.next != in.end)
        damaged(&in, "there is more after the last graph");
    if (header.version == 1 && is_sound(&in))
        frl_saved_infer_state_kinds(model, &in.scratch);
    frl_arena_free(&in.scratch);
    return frl_builder_take_error(&model->builder);
}
