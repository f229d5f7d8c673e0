/* From a program to a file's bytes. */
#include <stdio.h>
#include <string.h>

#include "base/name_map.h"
#include "formats/flat_writer.h"
#include "formats/tosa/operators.h"
#include "formats/tosa/schema.h"

/* What a block declares. A value's note says that it is on these lists. */
typedef struct contents {
    tosa_values tensors;
    tosa_values shapes;
    tosa_values constants;
} contents;

/* ---- Naming ---- */

static const char *unique_name(tosa_program *program, frl_name_map *taken, const char *wish,
                               const char *fallback)
{
    const char *name = wish;
    size_t size = strlen(wish) + strlen(fallback) + sizeof "_18446744073709551615";
    for (size_t number = taken->count; !name[0] || frl_name_map_get(taken, name, strlen(name));) {
        char *numbered = frl_tosa_allocate(program, size, 1);
        if (!numbered)
            return wish;
        snprintf(numbered, size, "%s_%zu", wish[0] ? wish : fallback, number++);
        name = numbered;
    }
    if (!frl_name_map_put(taken, name, strlen(name), program))
        frl_tosa_fail(program, frl_out_of_memory());
    return name;
}

static void declare(contents *declared, frl_name_map *taken, tosa_values values)
{
    for (size_t i = 0; i < values.count; i++) {
        tosa_value *value = values.items[i];
        if (value->note == declared)
            continue;
        value->note = declared;
        value->name = unique_name(value->program, taken, value->name,
                                  value->is_constant ? "constant" : "value");
        frl_tosa_append(value->type == TOSA_SHAPE ? &declared->shapes : &declared->tensors, value);
        if (value->is_constant)
            frl_tosa_append(&declared->constants, value);
    }
}

/* The ports come first, so that they keep their names. */
static void gather_contents(const tosa_block *block, frl_name_map *taken, contents *declared)
{
    declare(declared, taken, block->inputs);
    declare(declared, taken, block->outputs);
    for (size_t i = 0; i < block->op_count; i++) {
        declare(declared, taken, block->ops[i]->inputs);
        declare(declared, taken, block->ops[i]->outputs);
    }
}

/* ---- Writing ---- */

static void write_text(frl_flat_draft table, size_t field, const char *text)
{
    frl_flat_write_string(table.writer, frl_flat_slot(table, field), text);
}

/* Returns the slot of the first item. */
static size_t write_list(frl_flat_draft table, size_t field, size_t count)
{
    return frl_flat_write_list(table.writer, frl_flat_slot(table, field), count, 4);
}

static void write_ints(frl_flat_draft table, size_t field, tosa_list list)
{
    size_t first = write_list(table, field, list.count);
    for (size_t i = 0; i < list.count; i++)
        frl_flat_put(table.writer, first + 4 * i, list.values[i], 4);
}

static void write_names(frl_flat_draft table, size_t field, tosa_values values)
{
    size_t first = write_list(table, field, values.count);
    for (size_t i = 0; i < values.count; i++)
        frl_flat_write_string(table.writer, first + 4 * i, values.items[i]->name);
}

static void write_data(frl_flat_draft table, size_t field, const tosa_value *value)
{
    size_t slot = frl_flat_slot(table, field);
    size_t count = frl_tosa_count(value);
    if (value->type != TOSA_INT48) {
        frl_flat_write_bytes(table.writer, slot, value->data, frl_tosa_bytes(value));
        return;
    }
    size_t first = frl_flat_write_list(table.writer, slot, count * TOSA_INT48_BYTES, 1);
    for (size_t i = 0; i < count; i++)
        frl_flat_put(table.writer, first + i * TOSA_INT48_BYTES, frl_tosa_int(value, i),
                     TOSA_INT48_BYTES);
}

static void write_tensor(frl_flat_writer *writer, size_t slot, const tosa_value *value)
{
    frl_flat_draft table = frl_flat_write_table(writer, slot, TENSOR_VARIABLE_NAME + 1);
    write_text(table, TENSOR_NAME, value->name);
    write_ints(table, TENSOR_SHAPE, (tosa_list){(size_t)value->shape.rank, value->shape.dims});
    frl_flat_write_int(table, TENSOR_TYPE, value->type);
    if (value->is_constant || value->variable)
        write_data(table, TENSOR_DATA, value);
    if (value->variable) {
        frl_flat_write_int(table, TENSOR_IS_VARIABLE, true);
        write_text(table, TENSOR_VARIABLE_NAME, value->name);
    }
}

static void write_shape(frl_flat_writer *writer, size_t slot, const tosa_value *value)
{
    frl_flat_draft table = frl_flat_write_table(writer, slot, SHAPE_FIELDS);
    write_text(table, SHAPE_NAME, value->name);
    frl_flat_write_int(table, SHAPE_RANK, value->shape.dims[0]);
    write_data(table, SHAPE_DATA, value);
}

static void write_field(frl_flat_draft table, size_t index, const tosa_op *op)
{
    tosa_field field = frl_tosa_row(op->code)->fields[index];
    const void *member = (const char *)&op->attributes + field.offset;
    uint64_t element = 0;
    switch (field.kind) {
    case TOSA_FIELD_NUMBER:
        frl_flat_write_int(table, index, *(const int64_t *)member);
        break;
    case TOSA_FIELD_FLAG:
        frl_flat_write_int(table, index, *(const bool *)member);
        break;
    case TOSA_FIELD_NAN_MODE:
        frl_flat_write_int(table, index,
                           *(const bool *)member ? TOSA_IGNORE_NAN : TOSA_PROPAGATE_NAN);
        break;
    case TOSA_FIELD_LIST:
        write_ints(table, index, *(const tosa_list *)member);
        break;
    case TOSA_FIELD_BOUND: /* padded to 8 bytes, as Arm's tools write it */
        frl_store_float(&element, frl_tosa_host_type(frl_tosa_input(op, 0)->type), 0,
                        *(const double *)member);
        frl_flat_write_bytes(table.writer, frl_flat_slot(table, index), &element, sizeof element);
        break;
    case TOSA_FIELD_GRAPH:
        write_text(table, index, (*(tosa_block *const *)member)->name);
        break;
    default: /* only CUSTOM has the others, and nothing is lowered to it */
        break;
    }
}

static void write_op(frl_flat_writer *writer, size_t slot, const tosa_op *op)
{
    frl_flat_draft table = frl_flat_write_table(writer, slot, OPERATOR_FIELDS);
    frl_flat_write_int(table, OPERATOR_CODE, op->code);
    frl_flat_write_int(table, OPERATOR_ATTRIBUTE_TYPE, op->code);
    size_t count = 0;
    while (count < TOSA_MOST_FIELDS && frl_tosa_row(op->code)->fields[count].kind)
        count++;
    frl_flat_draft attributes =
        frl_flat_write_table(writer, frl_flat_slot(table, OPERATOR_ATTRIBUTE), count);
    for (size_t i = 0; i < count; i++)
        write_field(attributes, i, op);
    write_names(table, OPERATOR_INPUTS, op->inputs);
    write_names(table, OPERATOR_OUTPUTS, op->outputs);
    if (op->location && op->location[0])
        write_text(
            frl_flat_write_table(writer, frl_flat_slot(table, OPERATOR_LOCATION), LOCATION_FIELDS),
            LOCATION_TEXT, op->location);
}

static void write_block(frl_flat_writer *writer, size_t slot, const tosa_block *block,
                        const contents *declared)
{
    frl_flat_draft table = frl_flat_write_table(writer, slot, BLOCK_FIELDS);
    write_text(table, BLOCK_NAME, block->name);
    write_names(table, BLOCK_INPUTS, block->inputs);
    write_names(table, BLOCK_OUTPUTS, block->outputs);

    slot = write_list(table, BLOCK_OPERATORS, declared->constants.count + block->op_count);
    for (size_t i = 0; i < declared->constants.count; i++, slot += 4) {
        tosa_value **constant = &declared->constants.items[i];
        tosa_opcode code = (*constant)->type == TOSA_SHAPE ? TOSA_CONST_SHAPE : TOSA_CONST;
        write_op(writer, slot, &(tosa_op){code, .outputs = {1, constant}});
    }
    for (size_t i = 0; i < block->op_count; i++, slot += 4)
        write_op(writer, slot, block->ops[i]);

    slot = write_list(table, BLOCK_SHAPES, declared->shapes.count);
    for (size_t i = 0; i < declared->shapes.count; i++, slot += 4)
        write_shape(writer, slot, declared->shapes.items[i]);
    slot = write_list(table, BLOCK_TENSORS, declared->tensors.count);
    for (size_t i = 0; i < declared->tensors.count; i++, slot += 4)
        write_tensor(writer, slot, declared->tensors.items[i]);
}

/* Each block has a region of its own name. */
static void write_graph(frl_flat_writer *writer, const tosa_program *program,
                        const contents *declared)
{
    frl_flat_draft root =
        frl_flat_write_table(writer, frl_flat_begin(writer, TOSA_IDENTIFIER), GRAPH_FIELDS);
    frl_flat_draft version =
        frl_flat_write_table(writer, frl_flat_slot(root, GRAPH_VERSION), VERSION_FIELDS);
    frl_flat_write_int(version, VERSION_MAJOR, 1);
    frl_flat_write_int(version, VERSION_MINOR, 0);
    frl_flat_write_int(version, VERSION_PATCH, 0);
    frl_flat_write_int(version, VERSION_DRAFT, false);
    size_t slot = write_list(root, GRAPH_REGIONS, program->block_count);
    for (size_t i = 0; i < program->block_count; i++, slot += 4) {
        frl_flat_draft region = frl_flat_write_table(writer, slot, REGION_FIELDS);
        write_text(region, REGION_NAME, program->blocks[i]->name);
        write_block(writer, write_list(region, REGION_BLOCKS, 1), program->blocks[i], &declared[i]);
    }
}

const uint8_t *frl_tosa_encode(tosa_program *program, size_t *size)
{
    frl_name_map values = {.arena = &program->arena};
    frl_name_map blocks = values;
    contents *declared = frl_tosa_allocate(program, program->block_count, sizeof *declared);
    for (size_t i = 0; i < program->block_count && !program->error; i++) {
        tosa_block *block = program->blocks[i];
        block->name = unique_name(program, &blocks, i ? block->name : TOSA_MAIN, "graph");
        gather_contents(block, &values, &declared[i]);
    }
    if (program->error)
        return NULL;

    frl_flat_writer writer = {0};
    write_graph(&writer, program, declared);
    *size = writer.size;
    if (*size > INT32_MAX)
        frl_tosa_fail(program, frl_error_create(
                                   FRL_ERROR_LIMIT,
                                   "the file would have %zu bytes, and the limit is 2 GiB", *size));
    writer.bytes = frl_tosa_allocate(program, 1, *size);
    if (writer.bytes)
        write_graph(&writer, program, declared);
    return writer.bytes;
}
