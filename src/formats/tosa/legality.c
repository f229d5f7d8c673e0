/* Checks an operator against its row of the table. */
#include <inttypes.h>

#include "formats/tosa/operators.h"
#include "graph/graph.h"

typedef struct use_types {
    tosa_type input;
    tosa_type weight;
    tosa_type output;
} use_types;

frl_error *frl_tosa_check_length(const char *what, size_t length, size_t expected)
{
    if (length == expected)
        return NULL;
    return frl_tosa_illegal("%s must have %zu values but has %zu", what, expected, length);
}

frl_error *frl_tosa_check_range(const char *what, int64_t value, int64_t least, int64_t most)
{
    if (value >= least && value <= most)
        return NULL;
    return frl_tosa_illegal("%s is %" PRId64 " but must be at %s %" PRId64, what, value,
                            value < least ? "least" : "most", value < least ? least : most);
}

frl_error *frl_tosa_check_equal(const char *what, int64_t value, const char *other,
                                int64_t expected)
{
    if (value == expected)
        return NULL;
    return frl_tosa_illegal("%s is %" PRId64 " but %s is %" PRId64, what, value, other, expected);
}

frl_error *frl_tosa_check_value(const tosa_value *value)
{
    const tosa_shape *shape = &value->shape;
    if (!value->type)
        return frl_tosa_illegal("tensor '%s' has no type", value->name);
    if (!frl_tosa_host_type(value->type))
        return frl_error_create(FRL_ERROR_UNSUPPORTED,
                                "tensor '%s' is %s, of an extension that Ferrule does not have",
                                value->name, frl_tosa_type_name(value->type));
    for (int axis = 0; axis < shape->rank && value->type != TOSA_SHAPE; axis++) {
        if (shape->dims[axis] < 1 || shape->dims[axis] > INT32_MAX)
            return frl_tosa_illegal("tensor '%s' is %s, but a dimension must be from 1 to 2^31 - 1",
                                    value->name, TOSA_SHAPE_TEXT(*shape));
    }
    size_t bytes = 0;
    return frl_shape_bytes(frl_tosa_host_type(value->type), shape->rank, shape->dims, &bytes);
}

/* A CONCAT repeats its one operand. */
static const tosa_operand *operand_of(const tosa_op *op, size_t index)
{
    return frl_tosa_row(op->code)->operands + (op->code == TOSA_CONCAT ? 0 : index);
}

static frl_error *check_counts(const tosa_op *op)
{
    size_t inputs = 0;
    while (frl_tosa_row(op->code)->operands[inputs].name)
        inputs++;
    size_t outputs = op->code == TOSA_FFT2D || op->code == TOSA_RFFT2D ? 2 : 1;
    if (op->code == TOSA_CONCAT ? !op->inputs.count : op->inputs.count != inputs)
        return frl_tosa_illegal("it takes %zu inputs but has %zu", inputs, op->inputs.count);
    if (op->outputs.count != outputs)
        return frl_tosa_illegal("it gives %zu outputs but has %zu", outputs, op->outputs.count);
    return NULL;
}

static bool is_among(tosa_type type, unsigned set, tosa_type fallback)
{
    return set ? (size_t)type < TOSA_TYPE_END && set >> type & 1 : type == fallback;
}

static frl_error *check_typing(const tosa_op *op, use_types *types)
{
    const tosa_row *row = frl_tosa_row(op->code);
    tosa_type accumulator = (tosa_type)op->attributes.accumulator;
    types->input = types->weight = frl_tosa_input(op, op->code == TOSA_SELECT)->type;
    types->output = frl_tosa_output(op)->type;
    if (row->operands[1].type == TOSA_AS_WEIGHT)
        types->weight = frl_tosa_input(op, 1)->type;

    bool only_accumulator = false;
    for (const tosa_typing *typing = row->typings; typing->inputs; typing++) {
        if (!is_among(types->input, typing->inputs, 0) ||
            !is_among(types->output, typing->outputs, types->input) ||
            !is_among(types->weight, typing->weights, types->input))
            continue;
        if (is_among(accumulator, typing->accumulators, TOSA_NO_TYPE))
            return NULL;
        only_accumulator = true;
    }
    const char *input = frl_tosa_type_name(types->input);
    if (only_accumulator)
        return frl_tosa_illegal("acc_type is %s, which does not go with an input of %s",
                                frl_tosa_type_name(accumulator), input);
    bool weighs = types->weight != types->input;
    return frl_tosa_illegal(
        "it does not take %s%s%s to %s", input, weighs ? " and weights of " : "",
        weighs ? frl_tosa_type_name(types->weight) : "", frl_tosa_type_name(types->output));
}

static frl_error *check_rank(const tosa_operand *operand, const tosa_value *value)
{
    int rank = value->shape.rank;
    if (operand->rank >= 0 && rank != operand->rank)
        return frl_tosa_illegal("%s must have rank %d but has %d", operand->name, operand->rank,
                                rank);
    if (operand->rank == TOSA_SOME_AXES && !rank)
        return frl_tosa_illegal("%s must have an axis but is a scalar", operand->name);
    if (operand->rank <= TOSA_ONE_VALUE && (rank != 1 || value->shape.dims[0] != 1))
        return frl_tosa_illegal("%s must have the shape 1 but has %s", operand->name,
                                TOSA_SHAPE_TEXT(value->shape));
    return NULL;
}

static frl_error *check_operand(const tosa_operand *operand, const tosa_value *value,
                                const use_types *types)
{
    const tosa_type relative[] = {types->input, types->weight, types->output, value->type};
    tosa_type type = operand->type >= TOSA_AS_INPUT ? relative[operand->type - TOSA_AS_INPUT]
                                                    : (tosa_type)operand->type;
    if (value->type != type)
        return frl_tosa_illegal("%s must be %s but is %s", operand->name, frl_tosa_type_name(type),
                                frl_tosa_type_name(value->type));
    FRL_TRY(check_rank(operand, value));
    if (operand->is_constant && !value->is_constant)
        return frl_error_create(FRL_ERROR_UNSUPPORTED,
                                "%s must be a constant: Ferrule does not have EXT-DYNAMIC",
                                operand->name);
    if (operand->rank == TOSA_ZERO_POINT && type != TOSA_INT8 && frl_tosa_real(value, 0) != 0)
        return frl_tosa_illegal("%s is %g but must be 0 for %s", operand->name,
                                frl_tosa_real(value, 0), frl_tosa_type_name(type));
    for (size_t i = 0; type == TOSA_SHAPE && i < frl_tosa_count(value); i++)
        FRL_TRY(frl_tosa_check_range(operand->name, frl_tosa_int(value, i), INT32_MIN, INT32_MAX));
    return NULL;
}

static frl_error *check_output(tosa_value *output, tosa_type type, const tosa_shape *shape)
{
    if (output->shape.rank == FRL_OPEN) {
        output->shape = *shape;
        return frl_tosa_check_value(output);
    }
    if (output->type != type)
        return frl_tosa_illegal("its outputs are both %s and %s", frl_tosa_type_name(type),
                                frl_tosa_type_name(output->type));
    if (!frl_tosa_same_shape(&output->shape, shape))
        return frl_tosa_illegal("the output must be %s but is %s", TOSA_SHAPE_TEXT(*shape),
                                TOSA_SHAPE_TEXT(output->shape));
    return NULL;
}

static frl_error *check_values(tosa_values values)
{
    for (size_t i = 0; i < values.count; i++) {
        if (values.items[i]->shape.rank != FRL_OPEN)
            FRL_TRY(frl_tosa_check_value(values.items[i]));
    }
    return NULL;
}

frl_error *frl_tosa_check(const tosa_op *op)
{
    const tosa_row *row = frl_tosa_row(op->code);
    FRL_TRY(check_values(op->inputs));
    FRL_TRY(check_values(op->outputs));
    if (!row->operands)
        return row->rule(op, NULL);

    use_types types;
    FRL_TRY(check_counts(op));
    FRL_TRY(check_typing(op, &types));
    for (size_t i = 0; i < op->inputs.count; i++)
        FRL_TRY(check_operand(operand_of(op, i), frl_tosa_input(op, i), &types));
    tosa_shape shape = frl_tosa_input(op, 0)->shape;
    FRL_TRY(row->rule(op, &shape));
    for (size_t i = 0; i < op->outputs.count; i++)
        FRL_TRY(check_output(op->outputs.items[i], types.output, &shape));
    return NULL;
}
