/* Tensors as values, a program's ports, and the table of lowerings. */
#include "formats/tosa/lower/build.h"
#include "formats/tosa/schema.h"

/* ---- Tensors ---- */

static tosa_type held_type(frl_type type)
{
    static const uint8_t types[FRL_BOOL + 1] = {
        [FRL_FLOAT32] = TOSA_FP32, [FRL_FLOAT16] = TOSA_FP16, [FRL_BFLOAT16] = TOSA_BF16,
        [FRL_INT8] = TOSA_INT8,    [FRL_UINT8] = TOSA_INT8,   [FRL_INT16] = TOSA_INT16,
        [FRL_UINT16] = TOSA_INT16, [FRL_INT32] = TOSA_INT32,  [FRL_BOOL] = TOSA_BOOL,
    };
    return (size_t)type < FRL_COUNT_OF(types) ? types[type] : TOSA_NO_TYPE;
}

tosa_type frl_tosa_type_of(tosa_lowering *self, const frl_tensor *tensor)
{
    tosa_type type = held_type(tensor->type);
    return type ? type
                : frl_tosa_refuse(&self->program, "TOSA has no %s", frl_type_name(tensor->type))
                      ->type;
}

int64_t frl_tosa_offset_of(const frl_tensor *tensor)
{
    bool is_unsigned = tensor->type == FRL_UINT8 || tensor->type == FRL_UINT16;
    return is_unsigned ? frl_type_max(tensor->type) / 2 + 1 : 0;
}

int64_t frl_tosa_zero_of(tosa_lowering *self, const frl_tensor *tensor)
{
    int64_t zero_point = frl_tensor_zero_point(tensor, 0);
    for (size_t i = 1; i < tensor->quantisation.count && !self->program.error; i++) {
        if (tensor->quantisation.zero_points[i] != zero_point)
            frl_tosa_refuse(&self->program, "TOSA has no zero points that differ along an axis");
    }
    return zero_point - frl_tosa_offset_of(tensor);
}

static tosa_shape shape_of(const frl_tensor *tensor)
{
    return frl_tosa_shape((size_t)tensor->rank, tensor->dims);
}

static tosa_value *new_like(tosa_lowering *self, const frl_tensor *tensor, tosa_type type)
{
    if (!frl_tensor_count(tensor))
        return frl_tosa_refuse(&self->program, "TOSA has no empty tensors, such as %s",
                               FRL_SHAPE_OF(tensor));
    return frl_tosa_new_value(&self->program, type, shape_of(tensor));
}

/* Gives `value` the tensor's stored values, as TOSA holds them. */
static void hold(tosa_value *value, const frl_tensor *tensor, const void *stored)
{
    frl_type type = frl_tosa_host_type(value->type);
    int64_t offset = frl_tosa_offset_of(tensor);
    int64_t most = value->type == TOSA_INT48 ? (INT64_C(1) << 47) - 1 : frl_type_max(type);
    value->data = stored;
    if (!stored || (type == tensor->type && value->type != TOSA_INT48))
        return;
    void *held = frl_tosa_allocate(value->program, 1, frl_tosa_bytes(value));
    value->data = held;
    for (size_t i = 0, count = frl_tosa_count(value); held && i < count; i++) {
        int64_t element = frl_load_int(stored, tensor->type, i) - offset;
        if (element > most || element < -most - 1) {
            frl_tosa_refuse(value->program, "a constant has values beyond %s",
                            frl_tosa_type_name(value->type));
            return;
        }
        frl_store_int(held, type, i, element);
    }
}

static tosa_value *new_constant(tosa_lowering *self, const frl_tensor *tensor, tosa_type type)
{
    tosa_value *value = new_like(self, tensor, type);
    const void *stored = NULL;
    if (self->read && !self->program.error)
        frl_tosa_fail(&self->program, self->read(self->user, tensor, &stored));
    if (self->program.error)
        return frl_tosa_fail(&self->program, NULL);
    value->is_constant = true;
    value->name = tensor->name;
    hold(value, tensor, stored);
    return value;
}

static tosa_value *remember(tosa_lowering *self, const frl_tensor *tensor, tosa_value *value)
{
    if (!frl_name_map_put(&self->values, (const char *)&tensor->id, sizeof tensor->id, value))
        return frl_tosa_fail(&self->program, frl_out_of_memory());
    return value;
}

/* Only in a trial can a tensor be new that is not a constant. */
static tosa_value *value_of(tosa_lowering *self, const frl_tensor *tensor)
{
    tosa_value *value =
        frl_name_map_get(&self->values, (const char *)&tensor->id, sizeof tensor->id);
    if (value)
        return value;
    tosa_type type = frl_tosa_type_of(self, tensor);
    return remember(self, tensor,
                    (tensor->is_constant ? new_constant : new_like)(self, tensor, type));
}

tosa_value *frl_tosa_operand(tosa_lowering *self, size_t input)
{
    return value_of(self, frl_input(self->layer, input));
}

tosa_value *frl_tosa_operand_as(tosa_lowering *self, size_t input, tosa_type type)
{
    const frl_tensor *tensor = frl_input(self->layer, input);
    if (held_type(tensor->type) == type && !frl_tosa_offset_of(tensor))
        return value_of(self, tensor);
    if (tensor->is_constant && frl_type_is_signed(tensor->type) && !frl_tosa_is_float(type))
        return new_constant(self, tensor, type);
    return frl_tosa_refuse(&self->program, "input %zu is %s, where TOSA takes %s", input,
                           frl_type_name(tensor->type), frl_tosa_type_name(type));
}

/* ---- Layers ---- */

static tosa_lower_fn *const lowerings[] = {
    [FRL_OP_CONV] = frl_tosa_lower_conv,           [FRL_OP_TRANSPOSE_CONV] = frl_tosa_lower_conv,
    [FRL_OP_MATMUL] = frl_tosa_lower_matmul,       [FRL_OP_POOL] = frl_tosa_lower_pool,
    [FRL_OP_RESIZE] = frl_tosa_lower_resize,       [FRL_OP_UNARY] = frl_tosa_lower_unary,
    [FRL_OP_BINARY] = frl_tosa_lower_binary,       [FRL_OP_CLAMP] = frl_tosa_lower_clamp,
    [FRL_OP_SELECT] = frl_tosa_lower_select,       [FRL_OP_CAST] = frl_tosa_lower_cast,
    [FRL_OP_QUANTISE] = frl_tosa_lower_quantise,   [FRL_OP_DEQUANTISE] = frl_tosa_lower_dequantise,
    [FRL_OP_RESCALE] = frl_tosa_lower_rescale,     [FRL_OP_TABLE] = frl_tosa_lower_table,
    [FRL_OP_REDUCE] = frl_tosa_lower_reduce,       [FRL_OP_ARG_REDUCE] = frl_tosa_lower_arg_reduce,
    [FRL_OP_SOFTMAX] = frl_tosa_lower_softmax,     [FRL_OP_COPY] = frl_tosa_lower_copy,
    [FRL_OP_BITCAST] = frl_tosa_lower_copy,        [FRL_OP_RESHAPE] = frl_tosa_lower_copy,
    [FRL_OP_TRANSPOSE] = frl_tosa_lower_transpose, [FRL_OP_SLICE] = frl_tosa_lower_slice,
    [FRL_OP_CONCAT] = frl_tosa_lower_concat,       [FRL_OP_PAD] = frl_tosa_lower_pad,
    [FRL_OP_BROADCAST] = frl_tosa_lower_broadcast, [FRL_OP_GATHER] = frl_tosa_lower_gather,
    [FRL_OP_GATHER_ND] = frl_tosa_lower_gather_nd,
};

void frl_tosa_lower_layer(tosa_lowering *self, const frl_layer *layer)
{
    tosa_program *program = &self->program;
    if ((size_t)layer->op >= FRL_COUNT_OF(lowerings) || !lowerings[layer->op])
        frl_tosa_refuse(program, "it has no lowering of %s", frl_op_name(layer->op));
    else if (frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT))
        frl_tosa_refuse(program, "TOSA quantises no input at run time");
    else if (!layer->resolved)
        frl_tosa_refuse(program, "its shape depends on values, and TOSA's shapes are fixed");
    for (size_t i = 0; i < layer->input_count + 1 && !program->error; i++) {
        const frl_tensor *operand = i ? frl_input(layer, i - 1) : layer->outputs[0];
        if (operand && !frl_tensor_count(operand))
            new_like(self, operand, TOSA_BOOL);
    }
    if (program->error)
        return;
    const frl_tensor *y = layer->outputs[0];
    self->layer = layer;
    program->location = frl_layer_origin_name(layer, 0);
    tosa_value *result = frl_tosa_reshape(lowerings[layer->op](self), (size_t)y->rank, y->dims);
    if (!result->name[0])
        result->name = y->name;
    remember(self, y, result);
    program->location = NULL;
}

void frl_tosa_begin_lowering(tosa_lowering *self, const frl_allocator *allocator,
                             tosa_read_fn *read, void *user)
{
    *self = (tosa_lowering){{.arena.allocator = allocator}, read, user};
    self->values.arena = &self->program.arena;
    self->program.block = frl_tosa_add_block(&self->program, TOSA_MAIN);
}

frl_error *frl_tosa_try_layer(const frl_layer *layer, const frl_allocator *allocator)
{
    tosa_lowering trial;
    frl_tosa_begin_lowering(&trial, allocator, NULL, NULL);
    frl_tosa_lower_layer(&trial, layer);
    return frl_tosa_finish(&trial.program);
}

/* ---- Ports ---- */

void frl_tosa_lower_input(tosa_lowering *self, const frl_tensor *tensor, const char *name)
{
    tosa_value *port = new_like(self, tensor, frl_tosa_type_of(self, tensor));
    if (self->program.error)
        return;
    port->name = name;
    frl_tosa_append(&self->program.block->inputs, port);
    remember(self, tensor, frl_tosa_cross_border(port, tensor, true));
}

/* A port has a value to itself, which so can have the port's name. */
void frl_tosa_lower_output(tosa_lowering *self, const frl_tensor *tensor, const char *name)
{
    tosa_value *port = frl_tosa_cross_border(value_of(self, tensor), tensor, false);
    if (!port->producer || port->use_count)
        port = frl_tosa_unary(TOSA_IDENTITY, port);
    if (self->program.error)
        return;
    port->name = name;
    port->use_count++;
    frl_tosa_append(&self->program.block->outputs, port);
}

/* In a file a variable is read and written by IDENTITY: Arm's tools take no other form. */
tosa_value *frl_tosa_lower_state(tosa_lowering *self, const frl_tensor *tensor, const void *initial)
{
    tosa_value *variable = new_like(self, tensor, frl_tosa_type_of(self, tensor));
    if (self->program.error)
        return variable;
    frl_tosa_append(&self->program.variables, variable);
    variable->variable = self->program.variables.count;
    variable->name = tensor->name;
    hold(variable, tensor, initial);
    remember(self, tensor, frl_tosa_unary(TOSA_IDENTITY, variable));
    return variable;
}

void frl_tosa_lower_update(tosa_lowering *self, tosa_value *variable, const frl_tensor *next)
{
    const tosa_value *written = frl_tosa_unary(TOSA_IDENTITY, value_of(self, next));
    if (self->program.error)
        return;
    if (frl_tosa_same_shape(&written->shape, &variable->shape))
        written->producer->outputs.items[0] = variable;
    else
        frl_tosa_refuse(&self->program, "state '%s' is %s but its next value is %s", variable->name,
                        TOSA_SHAPE_TEXT(variable->shape), FRL_SHAPE_OF(next));
}

/* Merging reshapes leaves operators that nothing reads. */
const uint8_t *frl_tosa_end_lowering(tosa_lowering *self, size_t *size)
{
    if (self->program.error)
        return NULL;
    tosa_block *block = self->program.block;
    size_t first = block->op_count;
    for (size_t i = block->op_count; i-- > 0;) {
        tosa_op *op = block->ops[i];
        if (!frl_tosa_output(op)->use_count && !frl_tosa_output(op)->variable)
            continue;
        for (size_t j = 0; j < op->inputs.count; j++)
            frl_tosa_input(op, j)->use_count++;
        block->ops[--first] = op;
    }
    block->ops = first ? block->ops + first : block->ops;
    block->op_count -= first;
    return frl_tosa_encode(&self->program, size);
}
