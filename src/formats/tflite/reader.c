/* Decodes a .tflite file's subgraphs, operators and signatures, and has them lowered. */
#include <inttypes.h>

#include "base/limits.h"
#include "formats/formats.h"
#include "formats/tflite/decode.h"
#include "formats/tflite/metadata.h"
#include "formats/tflite/schema.h"

enum {
    SCHEMA_VERSION = 3,
    RECORD_BYTES_PER_FILE_BYTE = 128
};

bool frl_is_tflite(const uint8_t *bytes, size_t size)
{
    return frl_flat_is(bytes, size, "TFL3");
}

void *frl_lite_allocate(frl_lite_decoder *decoder, frl_arena *arena, size_t count, size_t size)
{
    if (decoder->error)
        return NULL;
    if (!frl_checked_sub(decoder->budget, (uint64_t)count * size, &decoder->budget)) {
        decoder->error = frl_error_create(
            FRL_ERROR_MODEL, "the file is damaged: it describes more than its size can hold");
        return NULL;
    }
    void *memory = frl_arena_allocate(arena, count, size);
    if (!memory)
        decoder->error = frl_out_of_memory();
    return memory;
}

frl_lite_ints frl_lite_decode_ints(frl_lite_decoder *decoder, frl_flat_vector list)
{
    int64_t *values =
        list.bytes ? frl_lite_allocate(decoder, &decoder->scratch, list.count, sizeof *values)
                   : NULL;
    if (!values)
        return (frl_lite_ints){0};
    /* The schema's narrower lists are unsigned. */
    for (size_t i = 0; i < list.count; i++)
        values[i] = list.width < 4
                        ? (int64_t)frl_little_unsigned(list.bytes + i * list.width, list.width)
                        : frl_flat_int_at(list, i);
    return (frl_lite_ints){list.count, values};
}

const uint8_t *frl_lite_decode_bytes(frl_flat_table table, size_t field, size_t outside,
                                     size_t *size)
{
    uint64_t offset = frl_flat_unsigned(table, outside, 8);
    if (offset <= 1) {
        frl_flat_vector inside = frl_flat_list(table, field, 1);
        *size = inside.count;
        return inside.bytes;
    }
    uint64_t length = frl_flat_unsigned(table, outside + 1, 8);
    const uint8_t *bytes = frl_flat_range(table.buffer, offset, length);
    *size = bytes ? (size_t)length : 0;
    return bytes;
}

/* `least` is -1 where an operand may be omitted. */
static frl_error *decode_operands(frl_lite_decoder *decoder, frl_flat_vector list, int64_t least,
                                  const frl_lite_subgraph *subgraph, frl_lite_ints *operands)
{
    if (list.count > FRL_MAX_OPERANDS)
        return frl_error_create(FRL_ERROR_LIMIT, "it has %zu operands, and the limit is %d",
                                list.count, FRL_MAX_OPERANDS);
    *operands = frl_lite_decode_ints(decoder, list);
    for (size_t i = 0; i < operands->count; i++) {
        int64_t index = operands->values[i];
        if (index < least || index >= (int64_t)subgraph->tensor_count)
            return frl_error_create(FRL_ERROR_MODEL,
                                    "it names tensor %" PRId64 ", but there are only %zu", index,
                                    subgraph->tensor_count);
    }
    return NULL;
}

static frl_error *decode_operator(frl_lite_decoder *decoder, frl_flat_table table,
                                  const frl_lite_subgraph *subgraph, frl_lite_operator *record)
{
    size_t index = (size_t)frl_flat_unsigned(table, OPERATOR_CODE, 4);
    if (index >= decoder->codes.count)
        return frl_error_create(FRL_ERROR_MODEL,
                                "it names operator code %zu, but there are only %zu", index,
                                decoder->codes.count);
    frl_flat_table code = frl_flat_table_at(decoder->codes, index);
    int64_t narrow = frl_flat_int(code, CODE_NARROW, 1, 0);
    int64_t wide = frl_flat_int(code, CODE_WIDE, 4, 0);
    record->code = FRL_MAX(narrow, wide);
    record->custom_name = frl_flat_string(code, CODE_CUSTOM_NAME);
    record->version = frl_flat_int(code, CODE_VERSION, 4, 1);
    record->custom_data = frl_lite_decode_bytes(table, OPERATOR_CUSTOM_OPTIONS,
                                                OPERATOR_LARGE_OPTIONS, &record->custom_size);
    frl_lite_decode_options(decoder, table, record);
    FRL_TRY(decode_operands(decoder, frl_flat_list(table, OPERATOR_INPUTS, 4), -1, subgraph,
                            &record->inputs));
    FRL_TRY(decode_operands(decoder, frl_flat_list(table, OPERATOR_OUTPUTS, 4), 0, subgraph,
                            &record->outputs));
    return decode_operands(decoder, frl_flat_list(table, OPERATOR_INTERMEDIATES, 4), 0, subgraph,
                           &record->intermediates);
}

static frl_error *decode_subgraph(frl_lite_decoder *decoder, frl_flat_table table,
                                  frl_lite_subgraph *subgraph)
{
    FRL_TRY(frl_lite_decode_tensors(decoder, frl_flat_list(table, SUBGRAPH_TENSORS, 4), subgraph));
    FRL_TRY(decode_operands(decoder, frl_flat_list(table, SUBGRAPH_INPUTS, 4), 0, subgraph,
                            &subgraph->inputs));
    FRL_TRY(decode_operands(decoder, frl_flat_list(table, SUBGRAPH_OUTPUTS, 4), 0, subgraph,
                            &subgraph->outputs));

    frl_flat_vector tables = frl_flat_list(table, SUBGRAPH_OPERATORS, 4);
    frl_lite_operator *records =
        frl_lite_allocate(decoder, &decoder->scratch, tables.count, sizeof *records);
    for (size_t i = 0; records && i < tables.count; i++) {
        frl_error *error =
            decode_operator(decoder, frl_flat_table_at(tables, i), subgraph, &records[i]);
        if (error)
            return frl_error_wrap(error, "layer %zu", i);
    }
    subgraph->operators = records;
    subgraph->operator_count = records ? tables.count : 0;
    return NULL;
}

/* Puts a signature's names in the order of the subgraph's own inputs or outputs. */
static const char **decode_port_names(frl_lite_decoder *decoder, frl_flat_vector ports,
                                      frl_lite_ints tensors)
{
    const char **names =
        frl_lite_allocate(decoder, &decoder->scratch, tensors.count, sizeof *names);
    for (size_t i = 0; names && i < FRL_MIN(ports.count, tensors.count); i++) {
        frl_flat_table port = frl_flat_table_at(ports, i);
        int64_t tensor = frl_flat_int(port, PORT_TENSOR, 4, 0);
        size_t place = 0;
        while (place < tensors.count && (tensors.values[place] != tensor || names[place]))
            place++;
        if (place < tensors.count)
            names[place] = frl_flat_string(port, PORT_NAME);
    }
    return names;
}

/* A file without signatures has one: its first subgraph. */
static frl_error *decode_signatures(frl_lite_decoder *decoder, frl_flat_vector tables,
                                    frl_lite_model *records)
{
    size_t count = FRL_MAX(tables.count, 1);
    frl_lite_signature *signatures =
        frl_lite_allocate(decoder, &decoder->scratch, count, sizeof *signatures);
    for (size_t i = 0; signatures && i < count; i++) {
        frl_flat_table table = tables.count ? frl_flat_table_at(tables, i) : (frl_flat_table){0};
        size_t index = (size_t)frl_flat_unsigned(table, SIGNATURE_SUBGRAPH, 4);
        if (index >= records->subgraph_count)
            return frl_error_create(FRL_ERROR_MODEL,
                                    "signature %zu runs subgraph %zu, but there are only %zu", i,
                                    index, records->subgraph_count);
        const frl_lite_subgraph *subgraph = &records->subgraphs[index];
        frl_flat_vector inputs = frl_flat_list(table, SIGNATURE_INPUTS, 4);
        frl_flat_vector outputs = frl_flat_list(table, SIGNATURE_OUTPUTS, 4);
        signatures[i].name = tables.count ? frl_flat_string(table, SIGNATURE_KEY) : "main";
        signatures[i].subgraph = index;
        signatures[i].input_names = decode_port_names(decoder, inputs, subgraph->inputs);
        signatures[i].output_names = decode_port_names(decoder, outputs, subgraph->outputs);
    }
    records->signatures = signatures;
    records->signature_count = count;
    return NULL;
}

static frl_error *decode_model(frl_lite_decoder *decoder, frl_lite_model *records)
{
    frl_flat_table root = frl_flat_root(&decoder->file);
    uint64_t version = frl_flat_unsigned(root, MODEL_VERSION, 4);
    if (version != SCHEMA_VERSION)
        return frl_error_create(FRL_ERROR_MODEL, "its schema's version is %" PRIu64 ", not %d",
                                version, SCHEMA_VERSION);
    decoder->codes = frl_flat_list(root, MODEL_CODES, 4);
    decoder->buffers = frl_flat_list(root, MODEL_BUFFERS, 4);

    frl_flat_vector tables = frl_flat_list(root, MODEL_SUBGRAPHS, 4);
    frl_lite_subgraph *subgraphs =
        frl_lite_allocate(decoder, &decoder->scratch, tables.count, sizeof *subgraphs);
    for (size_t i = 0; subgraphs && i < tables.count; i++) {
        frl_error *error = decode_subgraph(decoder, frl_flat_table_at(tables, i), &subgraphs[i]);
        if (error)
            return tables.count > 1 ? frl_error_wrap(error, "subgraph %zu", i) : error;
    }
    records->subgraphs = subgraphs;
    records->subgraph_count = subgraphs ? tables.count : 0;
    return decode_signatures(decoder, frl_flat_list(root, MODEL_SIGNATURES, 4), records);
}

/* Keeps the first error that there is, and frees the other. */
static frl_error *first_of(frl_error *cause, frl_error *effect)
{
    if (!cause)
        return effect;
    frl_error_free(effect);
    return cause;
}

frl_error *frl_read_tflite(frl_model *model, const uint8_t *bytes, size_t size,
                           const frl_options *options)
{
    frl_lite_decoder decoder = {
        .file = {.bytes = bytes, .size = size},
        .scratch = {.allocator = &model->allocator},
        .lasting = &model->builder.arena,
        .budget = (uint64_t)size * RECORD_BYTES_PER_FILE_BYTE,
    };
    frl_lite_model records = {.fill_limit =
                                  FRL_MAX_FILLED_BYTES + (uint64_t)size * FRL_MAX_FOLDED_GROWTH};
    frl_error *error = decode_model(&decoder, &records);
    error = first_of(frl_flat_check(&decoder.file), first_of(decoder.error, error));
    if (!error)
        error = frl_lite_keep_declarations(&decoder, &records, model);
    if (!error)
        error = frl_lite_lower(&records, model);
    if (!error)
        frl_lite_read_metadata(&records, bytes, size, model);
    frl_arena_free(&decoder.scratch);
    return error;
}
