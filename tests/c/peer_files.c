#include "peer_files.h"

#include <string.h>

#include "formats/flat_writer.h"

/* ---- TFLite. The numbers of fields, types and operators are its schema's. ---- */

enum {
    FLOAT32 = 0,
    INT64 = 4,
    INT8 = 9,
    RESOURCE = 13,
};

enum {
    ADD,
    MUL,
    NEG,
    WHERE,
    QUANTIZE,
    VAR_HANDLE,
    READ_VARIABLE,
    ASSIGN_VARIABLE,
    OPERATOR_COUNT
};
static const int builtin_codes[] = {0, 18, 59, 109, 114, 142, 143, 144};

typedef struct ints {
    size_t count;
    int values[3];
} ints;

typedef struct tensor {
    const char *name;
    int type;
    ints shape;
} tensor;

typedef struct node {
    int code;
    ints inputs;
    ints outputs;
} node;

typedef struct subgraph {
    const char *signature;
    size_t tensor_count;
    tensor tensors[6];
    ints inputs;
    ints outputs;
    size_t node_count;
    node nodes[4];
} subgraph;

static const subgraph subgraphs[] = {
    {"pair",
     6,
     {{"a", FLOAT32, {2, {2, 3}}},
      {"b", FLOAT32, {2, {2, 3}}},
      {"product", FLOAT32, {2, {2, 3}}},
      {"stored", INT8, {2, {2, 3}}},
      {"found", INT64, {2, {1, 2}}},
      {"negated", FLOAT32, {2, {2, 3}}}},
     {2, {0, 1}},
     {3, {2, 3, 4}},
     4,
     {{NEG, {1, {0}}, {1, {5}}},
      {MUL, {2, {5, 1}}, {1, {2}}},
      {QUANTIZE, {1, {2}}, {1, {3}}},
      {WHERE, {1, {0}}, {1, {4}}}}},
    {"store",
     3,
     {{"x", FLOAT32, {1, {3}}}, {"y", FLOAT32, {1, {3}}}, {"handle", RESOURCE}},
     {1, {0}},
     {1, {1}},
     3,
     {{VAR_HANDLE, {0}, {1, {2}}}, {ASSIGN_VARIABLE, {2, {2, 0}}}, {NEG, {1, {0}}, {1, {1}}}}},
    {"load",
     4,
     {{"x", FLOAT32, {1, {3}}},
      {"y", FLOAT32, {1, {3}}},
      {"handle", RESOURCE},
      {"kept", FLOAT32, {1, {3}}}},
     {1, {0}},
     {1, {1}},
     3,
     {{VAR_HANDLE, {0}, {1, {2}}},
      {READ_VARIABLE, {1, {2}}, {1, {3}}},
      {ADD, {2, {0, 3}}, {1, {1}}}}},
};
enum {
    SUBGRAPH_COUNT = sizeof subgraphs / sizeof *subgraphs
};

static size_t write_list(frl_flat_draft table, size_t field, size_t count, size_t width)
{
    return frl_flat_write_list(table.writer, frl_flat_slot(table, field), count, width);
}

static void write_text(frl_flat_draft table, size_t field, const char *text)
{
    frl_flat_write_string(table.writer, frl_flat_slot(table, field), text);
}

static void write_ints(frl_flat_draft table, size_t field, ints list)
{
    const size_t first = write_list(table, field, list.count, 4);
    for (size_t i = 0; i < list.count; i++)
        frl_flat_put(table.writer, first + 4 * i, list.values[i], 4);
}

static void write_tensor(frl_flat_draft table, const tensor *about)
{
    write_ints(table, 0, about->shape);
    frl_flat_write_int(table, 1, about->type);
    write_text(table, 3, about->name);
    if (strcmp(about->name, "x") == 0)
        write_ints(table, 7, (ints){1, {-1}});
    if (about->type != INT8)
        return;
    const int64_t bits_of_half = 0x3F000000;
    frl_flat_draft scales = frl_flat_write_table(table.writer, frl_flat_slot(table, 4), 4);
    frl_flat_put(table.writer, write_list(scales, 2, 1, 4), bits_of_half, 4);
    frl_flat_put(table.writer, write_list(scales, 3, 1, 8), 3, 8);
}

static void write_node(frl_flat_draft table, const node *about)
{
    frl_flat_write_int(table, 0, about->code);
    write_ints(table, 1, about->inputs);
    write_ints(table, 2, about->outputs);
    if (about->code != VAR_HANDLE)
        return;
    const int var_handle_options = 111;
    frl_flat_write_int(table, 3, var_handle_options);
    frl_flat_draft options = frl_flat_write_table(table.writer, frl_flat_slot(table, 4), 2);
    write_text(options, 0, "");
    write_text(options, 1, "kept");
}

static void write_subgraph(frl_flat_draft table, const subgraph *about)
{
    const size_t tensors = write_list(table, 0, about->tensor_count, 4);
    for (size_t i = 0; i < about->tensor_count; i++)
        write_tensor(frl_flat_write_table(table.writer, tensors + 4 * i, 8), &about->tensors[i]);
    write_ints(table, 1, about->inputs);
    write_ints(table, 2, about->outputs);
    const size_t nodes = write_list(table, 3, about->node_count, 4);
    for (size_t i = 0; i < about->node_count; i++)
        write_node(frl_flat_write_table(table.writer, nodes + 4 * i, 5), &about->nodes[i]);
}

static void write_port_names(frl_flat_draft table, size_t field, const subgraph *graph, ints ports)
{
    const size_t first = write_list(table, field, ports.count, 4);
    for (size_t i = 0; i < ports.count; i++) {
        frl_flat_draft port = frl_flat_write_table(table.writer, first + 4 * i, 2);
        write_text(port, 0, graph->tensors[ports.values[i]].name);
        frl_flat_write_int(port, 1, ports.values[i]);
    }
}

void write_tflite_file(peer_file *file)
{
    memset(file, 0, sizeof *file);
    frl_flat_writer writer = {file->bytes};
    frl_flat_draft model = frl_flat_write_table(&writer, frl_flat_begin(&writer, "TFL3"), 8);
    frl_flat_write_int(model, 0, 3);
    const size_t codes = write_list(model, 1, OPERATOR_COUNT, 4);
    for (size_t i = 0; i < OPERATOR_COUNT; i++) {
        frl_flat_draft code = frl_flat_write_table(&writer, codes + 4 * i, 4);
        frl_flat_write_int(code, 0, builtin_codes[i] < 127 ? builtin_codes[i] : 127);
        frl_flat_write_int(code, 3, builtin_codes[i]);
    }
    frl_flat_write_table(&writer, write_list(model, 4, 1, 4), 0); /* the empty buffer */
    const size_t graphs = write_list(model, 2, SUBGRAPH_COUNT, 4);
    const size_t signatures = write_list(model, 7, SUBGRAPH_COUNT, 4);
    for (size_t i = 0; i < SUBGRAPH_COUNT; i++) {
        write_subgraph(frl_flat_write_table(&writer, graphs + 4 * i, 4), &subgraphs[i]);
        frl_flat_draft signature = frl_flat_write_table(&writer, signatures + 4 * i, 5);
        write_port_names(signature, 0, &subgraphs[i], subgraphs[i].inputs);
        write_port_names(signature, 1, &subgraphs[i], subgraphs[i].outputs);
        write_text(signature, 2, subgraphs[i].signature);
        frl_flat_write_int(signature, 4, (int64_t)i);
    }
    file->size = writer.size;
}

/* ---- ONNX. The numbers of fields and types are onnx.proto's. ---- */

static void put_number(peer_file *file, int field, int value)
{
    file->bytes[file->size++] = (uint8_t)(field << 3);
    file->bytes[file->size++] = (uint8_t)value;
}

/* Starts a message or a text, and leaves two bytes for its length. */
static size_t begin(peer_file *file, int field)
{
    file->bytes[file->size] = (uint8_t)(field << 3 | 2);
    return file->size += 3;
}

static void end(peer_file *file, size_t start)
{
    file->bytes[start - 2] = (uint8_t)((file->size - start) | 0x80);
    file->bytes[start - 1] = (uint8_t)((file->size - start) >> 7);
}

static void put_text(peer_file *file, int field, const char *text)
{
    const size_t start = begin(file, field);
    file->size = (size_t)((uint8_t *)stpcpy((char *)file->bytes + start, text) - file->bytes);
    end(file, start);
}

/* Each character of `dims` is a size, or the name of one. */
static void put_port(peer_file *file, int field, const char *name, int type, const char *dims)
{
    const size_t port = begin(file, field);
    put_text(file, 1, name);
    const size_t any_type = begin(file, 2);
    const size_t tensor_type = begin(file, 1);
    put_number(file, 1, type);
    const size_t shape = begin(file, 2);
    for (; *dims; dims++) {
        const size_t dim = begin(file, 1);
        if (*dims <= '9')
            put_number(file, 1, *dims - '0');
        else
            put_text(file, 2, (char[]){*dims, '\0'});
        end(file, dim);
    }
    end(file, shape);
    end(file, tensor_type);
    end(file, any_type);
    end(file, port);
}

static void put_node(peer_file *file, const char *type, const char *second, const char *output)
{
    const size_t start = begin(file, 1);
    put_text(file, 1, "x");
    if (second)
        put_text(file, 1, second);
    put_text(file, 2, output);
    put_text(file, 4, type);
    end(file, start);
}

void write_onnx_file(peer_file *file)
{
    file->size = 0;
    put_number(file, 1, 8);
    put_text(file, 2, "the tests");
    put_number(file, 5, 7);
    const size_t graph = begin(file, 7);
    put_node(file, "Mul", "scale", "y");
    put_node(file, "NonZero", NULL, "found");
    put_text(file, 2, "scaling");
    put_port(file, 11, "x", 1, "n3");
    put_port(file, 11, "scale", 1, "");
    put_port(file, 12, "y", 1, "n3");
    put_port(file, 12, "found", 7, "2m");
    end(file, graph);
    const size_t opset = begin(file, 8);
    put_number(file, 2, 17);
    end(file, opset);
    const size_t entry = begin(file, 14);
    put_text(file, 1, "colour");
    put_text(file, 2, "red");
    end(file, entry);
}
