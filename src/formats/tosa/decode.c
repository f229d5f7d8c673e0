/* From a file's bytes to a checked program. */
#include <inttypes.h>

#include "base/name_map.h"
#include "formats/flatbuffer.h"
#include "formats/tosa/operators.h"
#include "formats/tosa/schema.h"
#include "graph/graph.h"

typedef struct decoder {
    tosa_program *program;
    frl_flatbuffer buffer;
    size_t budget; /* of list items: tables can be shared, so a small file could name very many */
    frl_name_map blocks;
    frl_name_map block_aliases;
    frl_name_map variables;
    frl_name_map values;  /* of the block at hand */
    frl_name_map earlier; /* of all blocks so far */
} decoder;

/* A value's note, while its block is decoded. */
typedef struct declaration {
    frl_flat_vector data;
    bool is_ready; /* an input, a constant, a variable, or the result of an operator in order */
} declaration;

static declaration *declared(const tosa_value *value)
{
    return value->note;
}

static frl_error *list_of(decoder *self, frl_flat_table table, size_t field, frl_flat_vector *list)
{
    *list = frl_flat_list(table, field, 4);
    if (frl_checked_sub(self->budget, list->count, &self->budget))
        return NULL;
    return frl_tosa_illegal("its lists have more items than the file has room for");
}

static frl_error *name_once(frl_name_map *map, const char *what, const char *name, void *item)
{
    if (frl_name_map_get(map, name, strlen(name)))
        return frl_tosa_illegal("two %s are named '%s'", what, name);
    return frl_name_map_put(map, name, strlen(name), item) ? NULL : frl_out_of_memory();
}

/* ---- Values ---- */

static int64_t packed_element(tosa_type type, const uint8_t *bytes, size_t index)
{
    if (type == TOSA_INT4)
        return (int8_t)(bytes[index / 2] << (index % 2 ? 0 : 4)) >> 4;
    if (type == TOSA_INT48)
        return frl_little_signed(bytes + index * TOSA_INT48_BYTES, TOSA_INT48_BYTES);
    return bytes[index] != 0;
}

static frl_error *take_data(tosa_value *value)
{
    FRL_TRY(frl_tosa_check_value(value));
    frl_flat_vector data = declared(value)->data;
    size_t count = frl_tosa_count(value);
    size_t needed = value->type == TOSA_INT48 ? count * TOSA_INT48_BYTES : frl_tosa_bytes(value);
    if (value->type == TOSA_INT4)
        needed = frl_divide_up(count, 2);
    if (data.count < needed)
        return frl_tosa_illegal("'%s' is %s %s, of %zu bytes, but has %zu", value->name,
                                frl_tosa_type_name(value->type), TOSA_SHAPE_TEXT(value->shape),
                                needed, data.count);
    value->data = data.bytes;
    value->data_lasts =
        value->type != TOSA_BOOL && value->type != TOSA_INT4 && value->type != TOSA_INT48;
    if (value->data_lasts)
        return NULL;
    void *unpacked = frl_tosa_allocate(value->program, 1, frl_tosa_bytes(value));
    for (size_t i = 0; unpacked && i < count; i++)
        frl_store_int(unpacked, frl_tosa_host_type(value->type), i,
                      packed_element(value->type, data.bytes, i));
    value->data = unpacked;
    return unpacked ? NULL : frl_out_of_memory();
}

static frl_error *declare(decoder *self, const tosa_value *like, frl_flat_vector data,
                          tosa_value **made)
{
    tosa_value *value = *made = frl_tosa_new_value(self->program, like->type, like->shape);
    declaration *note = frl_tosa_allocate(self->program, 1, sizeof *note);
    if (!note)
        return frl_out_of_memory();
    note->data = data;
    value->note = note;
    value->name = like->name;
    if (!frl_name_map_put(&self->earlier, value->name, strlen(value->name), value))
        return frl_out_of_memory();
    return name_once(&self->values, "tensors", value->name, value);
}

/* Tensors of several blocks are one variable if they have its name. */
static frl_error *declare_variable(decoder *self, tosa_value *value, const char *name)
{
    FRL_TRY(declared(value)->data.count ? take_data(value) : frl_tosa_check_value(value));
    declared(value)->is_ready = true;
    tosa_value *first = frl_name_map_get(&self->variables, name, strlen(name));
    if (!first) {
        frl_tosa_append(&self->program->variables, value);
        value->variable = self->program->variables.count;
        return name_once(&self->variables, "variables", name, value);
    }
    if (first->type != value->type || !frl_tosa_same_shape(&first->shape, &value->shape))
        return frl_tosa_illegal("variable '%s' is both %s %s and %s %s", name,
                                frl_tosa_type_name(first->type), TOSA_SHAPE_TEXT(first->shape),
                                frl_tosa_type_name(value->type), TOSA_SHAPE_TEXT(value->shape));
    value->variable = first->variable;
    if (!first->data) {
        first->data = value->data;
        first->data_lasts = value->data_lasts;
    }
    return NULL;
}

/* In a file of more than 2 GiB, the bytes lie after the FlatBuffer. */
static frl_flat_vector data_of(decoder *self, frl_flat_table tensor)
{
    uint64_t offset = frl_flat_unsigned(tensor, TENSOR_OFFSET, 8);
    uint64_t size = frl_flat_unsigned(tensor, TENSOR_SIZE, 8);
    if (offset <= 1)
        return frl_flat_list(tensor, TENSOR_DATA, 1);
    const uint8_t *bytes = frl_flat_range(&self->buffer, offset, size);
    return (frl_flat_vector){&self->buffer, bytes, bytes ? (size_t)size : 0, 1};
}

static frl_error *decode_tensor(decoder *self, frl_flat_table table)
{
    frl_flat_vector dims = frl_flat_list(table, TENSOR_SHAPE, 4);
    tosa_value like = {.name = frl_flat_string(table, TENSOR_NAME),
                       .type = (tosa_type)frl_flat_unsigned(table, TENSOR_TYPE, 4)};
    if (dims.count > FRL_MAX_RANK)
        return frl_error_create(FRL_ERROR_LIMIT, "tensor '%s' has rank %zu, and the limit is %d",
                                like.name, dims.count, FRL_MAX_RANK);
    if (frl_flat_int(table, TENSOR_IS_UNRANKED, 1, 0) ||
        frl_flat_int(table, TENSOR_SCALE_TYPE, 4, 0))
        return frl_error_create(FRL_ERROR_UNSUPPORTED,
                                "tensor '%s' is unranked or block-scaled, and TOSA 1.0 has neither",
                                like.name);
    for (; (size_t)like.shape.rank < dims.count; like.shape.rank++)
        like.shape.dims[like.shape.rank] = frl_flat_int_at(dims, (size_t)like.shape.rank);
    tosa_value *value = NULL;
    FRL_TRY(declare(self, &like, data_of(self, table), &value));
    if (!frl_flat_int(table, TENSOR_IS_VARIABLE, 1, 0))
        return NULL;
    const char *name = frl_flat_string(table, TENSOR_VARIABLE_NAME);
    return declare_variable(self, value, name[0] ? name : value->name);
}

static frl_error *decode_shape(decoder *self, frl_flat_table table)
{
    tosa_value like = {.name = frl_flat_string(table, SHAPE_NAME),
                       .type = TOSA_SHAPE,
                       .shape = {1, {(int64_t)frl_flat_unsigned(table, SHAPE_RANK, 4)}}};
    tosa_value *value = NULL;
    return declare(self, &like, frl_flat_list(table, SHAPE_DATA, 1), &value);
}

/* Arm's converter lets a body read the tensors of the blocks around it. */
static tosa_value *capture(decoder *self, const char *name)
{
    tosa_value *value = frl_name_map_get(&self->earlier, name, strlen(name));
    if (!value || !declared(value)->is_ready)
        return NULL;
    if (!value->is_constant && !value->variable) {
        frl_tosa_append(&self->program->variables, value);
        value->variable = self->program->variables.count;
        value->is_captured = true;
    }
    return value;
}

static frl_error *look_up(decoder *self, frl_flat_table table, size_t field, bool reads,
                          tosa_values *values)
{
    frl_flat_vector names;
    FRL_TRY(list_of(self, table, field, &names));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = frl_flat_string_at(names, i);
        tosa_value *value = frl_name_map_get(&self->values, name, strlen(name));
        if (!value && reads)
            value = capture(self, name);
        if (!value)
            return frl_tosa_illegal("there is no tensor '%s'", name);
        frl_tosa_append(values, value);
    }
    return self->program->error ? frl_out_of_memory() : NULL;
}

/* ---- Operators ---- */

static frl_error *decode_list(decoder *self, frl_flat_table table, size_t field, tosa_list *list)
{
    frl_flat_vector stored;
    FRL_TRY(list_of(self, table, field, &stored));
    int64_t *values = frl_tosa_allocate(self->program, stored.count, sizeof *values);
    for (size_t i = 0; values && i < stored.count; i++)
        values[i] = frl_flat_int_at(stored, i);
    *list = (tosa_list){stored.count, values};
    return values ? NULL : frl_out_of_memory();
}

static frl_error *decode_bound(const tosa_op *op, frl_flat_vector bytes, double *bound)
{
    tosa_value element = {.type = op->inputs.count ? frl_tosa_input(op, 0)->type : TOSA_NO_TYPE,
                          .data = bytes.bytes};
    if (!frl_tosa_host_type(element.type) || element.type == TOSA_INT48)
        return NULL; /* the check has more to say */
    if (bytes.count < frl_tosa_bytes(&element))
        return frl_tosa_illegal("a bound has %zu bytes, too few for %s", bytes.count,
                                frl_tosa_type_name(element.type));
    *bound = frl_tosa_real(&element, 0);
    return NULL;
}

static frl_error *decode_field(decoder *self, tosa_op *op, frl_flat_table table, size_t index)
{
    tosa_field field = frl_tosa_row(op->code)->fields[index];
    void *member = (char *)&op->attributes + field.offset;
    const char *text = NULL;
    frl_flat_vector bytes;
    switch (field.kind) {
    case TOSA_FIELD_NUMBER:
        *(int64_t *)member = frl_flat_int(table, index, 4, 0);
        return NULL;
    case TOSA_FIELD_FLAG:
        *(bool *)member = frl_flat_int(table, index, 1, 0);
        return NULL;
    case TOSA_FIELD_NAN_MODE:
        *(bool *)member = frl_flat_int(table, index, 4, 0) == TOSA_IGNORE_NAN;
        return NULL;
    case TOSA_FIELD_LIST:
        return decode_list(self, table, index, member);
    case TOSA_FIELD_BOUND:
        return decode_bound(op, frl_flat_list(table, index, 1), member);
    case TOSA_FIELD_GRAPH:
        text = frl_flat_string(table, index);
        *(tosa_block **)member = frl_name_map_get(&self->blocks, text, strlen(text));
        if (!*(tosa_block **)member)
            *(tosa_block **)member = frl_name_map_get(&self->block_aliases, text, strlen(text));
        return *(tosa_block **)member ? NULL : frl_tosa_illegal("there is no graph '%s'", text);
    case TOSA_FIELD_TEXT:
        *(const char **)member = frl_flat_string(table, index);
        return NULL;
    case TOSA_FIELD_BYTES:
        bytes = frl_flat_list(table, index, 1);
        *(tosa_bytes *)member = (tosa_bytes){bytes.count, bytes.bytes};
        return NULL;
    default:
        return NULL;
    }
}

static frl_error *decode_attributes(decoder *self, tosa_op *op, frl_flat_table table)
{
    /* Each operator has a table of attributes of its own, under its own number. */
    uint64_t kind = frl_flat_unsigned(table, OPERATOR_ATTRIBUTE_TYPE, 1);
    if (frl_tosa_row(op->code)->fields[0].kind && kind != op->code)
        return frl_tosa_illegal("its attributes are missing, or another operator's");
    frl_flat_table attributes = frl_flat_child(table, OPERATOR_ATTRIBUTE);
    for (size_t i = 0; i < TOSA_MOST_FIELDS; i++)
        FRL_TRY(decode_field(self, op, attributes, i));
    if (op->code == TOSA_CAST && kind == TOSA_CAST && frl_flat_int(attributes, 0, 1, 0))
        return frl_error_create(FRL_ERROR_UNSUPPORTED, "TOSA 1.0 has no cast of unsigned values");
    return NULL;
}

static frl_error *claim(tosa_value *value, tosa_op *op)
{
    if (value->variable)
        return NULL;
    if (value->producer || declared(value)->is_ready)
        return frl_tosa_illegal("'%s' already has its values from elsewhere", value->name);
    value->producer = op;
    return NULL;
}

static frl_error *decode_constant(tosa_op *op)
{
    if (op->inputs.count || op->outputs.count != 1)
        return frl_tosa_illegal("it must have no input and one output but has %zu and %zu",
                                op->inputs.count, op->outputs.count);
    tosa_value *value = frl_tosa_output(op);
    if ((op->code == TOSA_CONST_SHAPE) != (value->type == TOSA_SHAPE))
        return frl_tosa_illegal("it cannot give a value of type %s",
                                frl_tosa_type_name(value->type));
    FRL_TRY(claim(value, NULL));
    value->is_constant = !value->variable;
    declared(value)->is_ready = true;
    return take_data(value);
}

static frl_error *decode_op(decoder *self, frl_flat_table table, tosa_op *op)
{
    if (!frl_tosa_row(op->code))
        return frl_error_create(
            FRL_ERROR_UNSUPPORTED,
            "operator number %u is not of TOSA 1.0, but of an unknown extension "
            "or a later version",
            (unsigned)op->code);
    FRL_TRY(look_up(self, table, OPERATOR_INPUTS, true, &op->inputs));
    FRL_TRY(look_up(self, table, OPERATOR_OUTPUTS, false, &op->outputs));
    if (op->outputs.count && !op->location[0])
        op->location = frl_tosa_output(op)->name;
    if (op->code == TOSA_CONST || op->code == TOSA_CONST_SHAPE)
        return decode_constant(op);
    if (op->code == TOSA_VARIABLE) /* it gives nothing: the tensor itself says that it is one */
        return NULL;
    for (size_t i = 0; i < op->inputs.count; i++)
        frl_tosa_input(op, i)->use_count++;
    for (size_t i = 0; i < op->outputs.count; i++)
        FRL_TRY(claim(op->outputs.items[i], op));
    FRL_TRY(decode_attributes(self, op, table));
    if (op->attributes.input_unsigned && op->inputs.count)
        frl_tosa_input(op, 0)->unsigned_uses++;
    return NULL;
}

static frl_error *blame(const tosa_op *op, frl_error *error)
{
    if (!error)
        return NULL;
    const tosa_row *row = frl_tosa_row(op->code);
    const frl_origin *origin = &(frl_origin){op->index, op->location, row ? row->name : "unknown"};
    return frl_error_wrap(error, "%s", frl_layer_label_of((frl_origins){1, &origin}).text);
}

/* ---- Blocks ---- */

typedef struct visit {
    tosa_op *op;
    size_t next_input;
} visit;

enum {
    UNSEEN,
    WAITING,
    PLACED
};

/* Appends `first` to the block, after whatever it needs: a file may list operators in any order. */
static frl_error *place(tosa_program *program, tosa_block *block, tosa_op *first, visit *stack,
                        uint8_t *states)
{
    size_t depth = 0;
    stack[depth++] = (visit){first};
    while (depth) {
        visit *top = &stack[depth - 1];
        tosa_op *op = top->op;
        states[op->index] = WAITING;
        if (top->next_input == op->inputs.count) {
            for (size_t i = 0; i < op->outputs.count; i++)
                declared(op->outputs.items[i])->is_ready = true;
            frl_tosa_append_op(program, block, op);
            states[op->index] = PLACED;
            depth--;
            continue;
        }
        const tosa_value *input = frl_tosa_input(op, top->next_input++);
        if (declared(input)->is_ready)
            continue;
        if (!input->producer || states[input->producer->index] == WAITING)
            return blame(op, frl_tosa_illegal(input->producer ? "its input '%s' depends on itself"
                                                              : "nothing gives its input '%s'",
                                              input->name));
        stack[depth++] = (visit){input->producer};
    }
    return NULL;
}

static frl_error *decode_ops(decoder *self, frl_flat_table table, tosa_block *block)
{
    frl_flat_vector list;
    FRL_TRY(list_of(self, table, BLOCK_OPERATORS, &list));
    tosa_op *ops = frl_tosa_allocate(self->program, list.count, sizeof *ops);
    visit *stack = frl_tosa_allocate(self->program, list.count, sizeof *stack);
    uint8_t *states = frl_tosa_allocate(self->program, list.count, 1);
    if (!states)
        return frl_out_of_memory();
    for (size_t i = 0; i < list.count; i++) {
        frl_flat_table op = frl_flat_table_at(list, i);
        ops[i] = (tosa_op){(tosa_opcode)frl_flat_unsigned(op, OPERATOR_CODE, 4), i,
                           frl_flat_string(frl_flat_child(op, OPERATOR_LOCATION), LOCATION_TEXT)};
        FRL_TRY(blame(&ops[i], decode_op(self, op, &ops[i])));
    }
    for (size_t i = 0; i < list.count; i++) {
        if (states[i] == UNSEEN && frl_tosa_row(ops[i].code)->rule)
            FRL_TRY(place(self->program, block, &ops[i], stack, states));
    }
    return NULL;
}

static frl_error *decode_block(decoder *self, frl_flat_table table, tosa_block *block)
{
    frl_flat_vector tensors;
    frl_flat_vector shapes;
    self->values = (frl_name_map){.arena = &self->program->arena};
    FRL_TRY(list_of(self, table, BLOCK_TENSORS, &tensors));
    FRL_TRY(list_of(self, table, BLOCK_SHAPES, &shapes));
    for (size_t i = 0; i < tensors.count; i++)
        FRL_TRY(decode_tensor(self, frl_flat_table_at(tensors, i)));
    for (size_t i = 0; i < shapes.count; i++)
        FRL_TRY(decode_shape(self, frl_flat_table_at(shapes, i)));

    FRL_TRY(look_up(self, table, BLOCK_INPUTS, false, &block->inputs));
    FRL_TRY(look_up(self, table, BLOCK_OUTPUTS, true, &block->outputs));
    for (size_t i = 0; i < block->inputs.count; i++)
        declared(block->inputs.items[i])->is_ready = true;
    FRL_TRY(decode_ops(self, table, block));
    for (size_t i = 0; i < block->outputs.count; i++) {
        tosa_value *output = block->outputs.items[i];
        output->use_count++;
        if (!declared(output)->is_ready)
            return frl_tosa_illegal("nothing gives the output '%s'", output->name);
    }
    return NULL;
}

/* Some tools call a graph by the name of its block, and some by that of a region of one block. */
static frl_error *add_block(decoder *self, const char *region, const char *own)
{
    tosa_block *block = frl_tosa_add_block(self->program, region[0] ? region : own);
    if (!block || !frl_name_map_put(&self->block_aliases, own, strlen(own), block))
        return frl_out_of_memory();
    return name_once(&self->blocks, "graphs", block->name, block);
}

/* Blocks name each other, so all are made in one walk and filled in a second. */
static frl_error *walk_blocks(decoder *self, frl_flat_table root, bool fill)
{
    frl_flat_vector regions = frl_flat_list(root, GRAPH_REGIONS, 4);
    size_t index = 0;
    for (size_t i = 0; i < regions.count; i++) {
        frl_flat_vector blocks;
        frl_flat_table region = frl_flat_table_at(regions, i);
        FRL_TRY(list_of(self, region, REGION_BLOCKS, &blocks));
        for (size_t j = 0; j < blocks.count; j++, index++) {
            frl_flat_table table = frl_flat_table_at(blocks, j);
            FRL_TRY(fill ? decode_block(self, table, self->program->blocks[index])
                         : add_block(self,
                                     blocks.count == 1 ? frl_flat_string(region, REGION_NAME) : "",
                                     frl_flat_string(table, BLOCK_NAME)));
        }
    }
    return index ? NULL : frl_tosa_illegal("it holds no graph");
}

static frl_error *check_block(const tosa_block *block)
{
    for (size_t i = 0; i < block->op_count; i++)
        FRL_TRY(blame(block->ops[i], frl_tosa_check(block->ops[i])));
    for (size_t i = 0; i < block->inputs.count; i++)
        FRL_TRY(frl_tosa_check_value(block->inputs.items[i]));
    return NULL;
}

static frl_error *decode_graph(decoder *self)
{
    frl_flat_table root = frl_flat_root(&self->buffer);
    frl_flat_table version = frl_flat_child(root, GRAPH_VERSION);
    int64_t major = frl_flat_int(version, VERSION_MAJOR, 4, -1);
    if (major < 0)
        return frl_tosa_illegal("it does not say which version of TOSA it is");
    if (major != 1)
        return frl_error_create(
            FRL_ERROR_UNSUPPORTED,
            "this is TOSA %" PRId64 ".%" PRId64 ", which has other operators and another format "
            "than the TOSA 1.0 that Ferrule reads; convert or export the model again",
            major, frl_flat_int(version, VERSION_MINOR, 4, 0));
    FRL_TRY(walk_blocks(self, root, false));
    FRL_TRY(walk_blocks(self, root, true));

    tosa_program *program = self->program;
    for (size_t i = 0; i < program->block_count; i++) {
        tosa_block *block = program->blocks[i];
        frl_error *error = check_block(block);
        FRL_TRY(program->block_count > 1 ? frl_error_wrap(error, "graph '%s'", block->name)
                                         : error);
        if (!strcmp(block->name, TOSA_MAIN)) {
            program->blocks[i] = program->blocks[0];
            program->blocks[0] = block;
        }
    }
    return NULL;
}

void frl_tosa_decode(tosa_program *program, const uint8_t *bytes, size_t size)
{
    decoder self = {program, {.bytes = bytes, .size = size}, size};
    self.earlier.arena = self.blocks.arena = self.block_aliases.arena = self.variables.arena =
        &program->arena;
    frl_error *error = decode_graph(&self);
    /* Damage explains whatever else went wrong. */
    frl_tosa_fail(program, frl_flat_check(&self.buffer));
    frl_tosa_fail(program, error);
}
