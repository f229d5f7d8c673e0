/* The metadata is a FlatBuffer within one of the model's buffers. The files that it names lie in a
 * zip archive that is appended to the model. */
#include "formats/tflite/metadata.h"

#include "formats/tflite/decode.h"

/* The schemas' field numbers and values. */
enum {
    MODEL_BUFFERS = 4,
    MODEL_METADATA = 6,
    ENTRY_NAME = 0,
    ENTRY_BUFFER = 1,
    BUFFER_DATA = 0,
    BUFFER_OFFSET = 1,

    METADATA_SUBGRAPHS = 3,
    SUBGRAPH_INPUTS = 2,
    SUBGRAPH_OUTPUTS = 3,
    TENSOR_CONTENT = 3,
    TENSOR_UNITS = 4,
    TENSOR_FILES = 6,
    UNION_KIND = 0,
    UNION_VALUE = 1,
    CONTENT_IS_AUDIO = 4,
    AUDIO_RATE = 0,
    UNIT_IS_NORMALISATION = 1,
    NORMALISATION_MEAN = 0,
    NORMALISATION_DEVIATION = 1,
    FILE_NAME = 0,
    FILE_KIND = 2,
    FILE_IS_AXIS_LABELS = 2,
    FILE_IS_VALUE_LABELS = 3,
};

/* Sizes of a zip archive's records, and offsets within them. */
enum {
    ZIP_END_BYTES = 22,
    ZIP_END_DIRECTORY_BYTES = 12,
    ZIP_END_DIRECTORY = 16,
    ZIP_ENTRY_BYTES = 46,
    ZIP_ENTRY_METHOD = 10,
    ZIP_ENTRY_SIZE = 20,
    ZIP_ENTRY_LENGTHS = 28, /* of the name, the extra field and the comment */
    ZIP_ENTRY_HEADER = 42,
    ZIP_HEADER_BYTES = 30,
    ZIP_HEADER_LENGTHS = 26,
};

/* Bounds the work that a damaged file can cause. Real ones have a handful of each. */
enum {
    MOST_ITEMS = 64
};

typedef struct span {
    const uint8_t *bytes;
    size_t size;
} span;

/* 0 if it lies outside. */
static uint64_t number_at(span file, uint64_t offset, size_t width)
{
    bool inside = offset <= file.size && width <= file.size - offset;
    return inside ? frl_little_unsigned(file.bytes + offset, width) : 0;
}

static bool has_at(span file, uint64_t offset, const char *text, size_t length)
{
    return offset <= file.size && length <= file.size - offset &&
           !memcmp(file.bytes + offset, text, length);
}

static uint64_t sum_of_lengths(span file, uint64_t offset, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += number_at(file, offset + 2 * i, 2);
    return sum;
}

/* Finds a member that is not compressed. Offsets count from the file's start or the archive's. */
static span find_member(span file, const char *name)
{
    uint64_t end = file.size - ZIP_END_BYTES;
    if (!has_at(file, end, "PK\5\6", 4))
        return (span){0};
    uint64_t entry = end - number_at(file, end + ZIP_END_DIRECTORY_BYTES, 4);
    uint64_t base = entry - number_at(file, end + ZIP_END_DIRECTORY, 4);
    for (size_t i = 0; i < MOST_ITEMS && has_at(file, entry, "PK\1\2", 4); i++) {
        size_t length = (size_t)number_at(file, entry + ZIP_ENTRY_LENGTHS, 2);
        uint64_t header = base + number_at(file, entry + ZIP_ENTRY_HEADER, 4);
        uint64_t size = number_at(file, entry + ZIP_ENTRY_SIZE, 4);
        uint64_t start =
            header + ZIP_HEADER_BYTES + sum_of_lengths(file, header + ZIP_HEADER_LENGTHS, 2);
        if (strnlen(name, length + 1) == length &&
            has_at(file, entry + ZIP_ENTRY_BYTES, name, length) &&
            !number_at(file, entry + ZIP_ENTRY_METHOD, 2) && has_at(file, header, "PK\3\4", 4) &&
            start + size <= file.size)
            return (span){file.bytes + start, (size_t)size};
        entry += ZIP_ENTRY_BYTES + sum_of_lengths(file, entry + ZIP_ENTRY_LENGTHS, 3);
    }
    return (span){0};
}

static void add(frl_graph *graph, frl_port *port, const char *key, frl_type type, size_t count,
                const void *values)
{
    if (!count)
        return;
    frl_tensor *constant =
        frl_graph_borrow_constant(graph, type, 1, &(int64_t){(int64_t)count}, values);
    frl_tensor_set_name(constant, key);
    frl_port_add_metadata(port, constant);
}

static frl_flat_vector list_of_tables(frl_flat_table table, size_t field)
{
    frl_flat_vector tables = frl_flat_list(table, field, 4);
    tables.count = FRL_MIN(tables.count, MOST_ITEMS);
    return tables;
}

static frl_flat_table member_if(frl_flat_table table, uint64_t kind)
{
    bool matches = frl_flat_unsigned(table, UNION_KIND, 1) == kind;
    return matches ? frl_flat_child(table, UNION_VALUE) : (frl_flat_table){0};
}

static void describe_input(frl_graph *graph, frl_port *port, frl_flat_table tensor)
{
    frl_flat_vector units = list_of_tables(tensor, TENSOR_UNITS);
    for (size_t i = 0; i < units.count && !port->metadata_count; i++) {
        frl_flat_table unit = member_if(frl_flat_table_at(units, i), UNIT_IS_NORMALISATION);
        frl_flat_vector mean = frl_flat_list(unit, NORMALISATION_MEAN, sizeof(float));
        frl_flat_vector deviation = frl_flat_list(unit, NORMALISATION_DEVIATION, sizeof(float));
        if (FRL_MAX(mean.count, deviation.count) > MOST_ITEMS)
            continue;
        add(graph, port, FRL_METADATA_MEAN, FRL_FLOAT32, mean.count, mean.bytes);
        add(graph, port, FRL_METADATA_DEVIATION, FRL_FLOAT32, deviation.count, deviation.bytes);
    }
    frl_flat_table audio = member_if(frl_flat_child(tensor, TENSOR_CONTENT), CONTENT_IS_AUDIO);
    uint32_t rate = (uint32_t)frl_flat_unsigned(audio, AUDIO_RATE, sizeof rate);
    add(graph, port, FRL_METADATA_SAMPLE_RATE, FRL_UINT32, rate != 0, &rate); /* small: copied */
}

/* Of several files of labels, the later ones are translations. */
static void describe_output(frl_graph *graph, frl_port *port, frl_flat_table tensor, span file)
{
    frl_flat_vector files = list_of_tables(tensor, TENSOR_FILES);
    for (size_t i = 0; i < files.count; i++) {
        frl_flat_table entry = frl_flat_table_at(files, i);
        uint64_t kind = frl_flat_unsigned(entry, FILE_KIND, 1);
        if (kind != FILE_IS_AXIS_LABELS && kind != FILE_IS_VALUE_LABELS)
            continue;
        span labels = find_member(file, frl_flat_string(entry, FILE_NAME));
        add(graph, port, FRL_METADATA_LABELS, FRL_UINT8, labels.size, labels.bytes);
        return;
    }
}

static frl_flatbuffer find_metadata(span file)
{
    frl_flatbuffer outer = {.bytes = file.bytes, .size = file.size};
    frl_flat_table root = frl_flat_root(&outer);
    frl_flat_vector entries = list_of_tables(root, MODEL_METADATA);
    for (size_t i = 0; i < entries.count; i++) {
        frl_flat_table entry = frl_flat_table_at(entries, i);
        if (strcmp(frl_flat_string(entry, ENTRY_NAME), "TFLITE_METADATA") != 0)
            continue;
        frl_flat_table buffer = frl_flat_table_at(frl_flat_list(root, MODEL_BUFFERS, 4),
                                                  frl_flat_unsigned(entry, ENTRY_BUFFER, 4));
        frl_flatbuffer inner = {0};
        inner.bytes = frl_lite_decode_bytes(buffer, BUFFER_DATA, BUFFER_OFFSET, &inner.size);
        if (frl_flat_is(inner.bytes, inner.size, "M001"))
            return inner;
    }
    return (frl_flatbuffer){0};
}

void frl_lite_read_metadata(const frl_lite_model *records, const uint8_t *bytes, size_t size,
                            frl_model *model)
{
    span file = {bytes, size};
    frl_flatbuffer metadata = find_metadata(file);
    if (!metadata.size)
        return;
    frl_flat_vector subgraphs = list_of_tables(frl_flat_root(&metadata), METADATA_SUBGRAPHS);
    for (size_t i = 0; i < FRL_MIN(model->signature_count, MOST_ITEMS); i++) {
        frl_graph *graph = model->signatures[i].graph;
        frl_flat_table subgraph = frl_flat_table_at(subgraphs, records->signatures[i].subgraph);
        frl_flat_vector inputs = list_of_tables(subgraph, SUBGRAPH_INPUTS);
        frl_flat_vector outputs = list_of_tables(subgraph, SUBGRAPH_OUTPUTS);
        for (size_t j = 0; j < FRL_MIN(inputs.count, graph->input_count); j++)
            describe_input(graph, graph->inputs[j], frl_flat_table_at(inputs, j));
        for (size_t j = 0; j < FRL_MIN(outputs.count, graph->output_count); j++)
            describe_output(graph, graph->outputs[j], frl_flat_table_at(outputs, j), file);
    }
}
