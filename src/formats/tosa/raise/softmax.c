/* The operators that an 8-bit SOFTMAX is lowered to become that layer again. Its operands are read
 * off a candidate and lowered once more, and the two must then be the same, operator by operator.
 */
#include "formats/tosa/lower/lower.h"
#include "formats/tosa/raise/raise.h"
#include "numerics/fixed_softmax.h"

enum {
    LONGEST_PATH = 16 /* from the last operator to the REDUCE_MAX, by first operands */
};

typedef struct candidate {
    const tosa_op *largest;
    int64_t table[FRL_SOFTMAX8_ENTRIES];
    int columns; /* of the table's bytes, the lowest first */
} candidate;

static void read_column(candidate *found, const tosa_op *op)
{
    if (!op || op->code != TOSA_TABLE || frl_tosa_output(op)->type != TOSA_INT8 ||
        found->columns == 4)
        return;
    for (size_t i = 0; i < FRL_SOFTMAX8_ENTRIES; i++)
        found->table[i] += (frl_tosa_int(frl_tosa_input(op, 1), i) - INT8_MIN)
                           << 8 * found->columns;
    found->columns++;
}

static const tosa_op *first_producer(const tosa_op *op)
{
    return op && op->inputs.count ? frl_tosa_input(op, 0)->producer : NULL;
}

static bool find_candidate(const tosa_op *op, candidate *found)
{
    for (int step = 0; op && op->code != TOSA_REDUCE_MAX && step < LONGEST_PATH; step++) {
        read_column(found,
                    op->code == TOSA_ADD ? first_producer(frl_tosa_input(op, 1)->producer) : op);
        op = first_producer(op);
    }
    found->largest = op;
    if (!op || op->code != TOSA_REDUCE_MAX || found->columns != 4 ||
        frl_tosa_input(op, 0)->type != TOSA_INT8 || frl_tosa_input(op, 0)->variable)
        return false;
    for (size_t i = 0; i < FRL_SOFTMAX8_ENTRIES; i++) {
        if (found->table[i] > INT32_MAX)
            return false;
    }
    return found->table[0] > INT32_MAX / 2;
}

/* Those that a softmax's operators have. */
static bool same_attributes(const tosa_attributes *a, const tosa_attributes *b)
{
    return a->axis == b->axis && a->round == b->round && a->rounding == b->rounding &&
           a->input_unsigned == b->input_unsigned && a->output_unsigned == b->output_unsigned;
}

/* The note of a lowered value is the file's value that it has been found to be. */
static bool is_same(tosa_value *lowered, tosa_value *read)
{
    if (lowered->note)
        return lowered->note == read;
    if (lowered->type != read->type || !frl_tosa_same_shape(&lowered->shape, &read->shape))
        return false;
    if (lowered->is_constant)
        return read->is_constant && !memcmp(lowered->data, read->data, frl_tosa_bytes(read));
    const tosa_op *ours = lowered->producer;
    const tosa_op *theirs = read->producer;
    if (!theirs || ours->code != theirs->code ||
        !same_attributes(&ours->attributes, &theirs->attributes))
        return false;
    for (size_t i = 0; i < ours->inputs.count; i++) {
        if (!is_same(frl_tosa_input(ours, i), frl_tosa_input(theirs, i)))
            return false;
    }
    lowered->note = read;
    return true;
}

static bool lowers_to(const tosa_raiser *self, const candidate *found, tosa_value *result)
{
    tosa_value *input = frl_tosa_input(found->largest, 0);
    tosa_program again = {.arena.allocator = self->program->arena.allocator};
    again.block = frl_tosa_add_block(&again, "");
    tosa_value *x = frl_tosa_new_value(&again, input->type, input->shape);
    x->note = input;
    tosa_value *y = frl_tosa_softmax8(x, found->largest->attributes.axis, found->table);
    bool matches = !again.error && is_same(y, result);
    frl_error_free(frl_tosa_finish(&again));
    return matches;
}

frl_tensor *frl_tosa_raise_softmax(const tosa_raiser *self, const tosa_op *op)
{
    const tosa_op *before = first_producer(op);
    if (!before || before->code != TOSA_ARITHMETIC_RIGHT_SHIFT)
        return NULL;
    candidate found = {0};
    if (!find_candidate(op, &found) || !lowers_to(self, &found, frl_tosa_output(op)))
        return NULL;
    frl_tensor *x = frl_tosa_stored(self, found.largest, 0);
    if (x && !frl_is_quantised(x))
        x = frl_make_bitcast(x, frl_tosa_encoding(self->graph, FRL_INT8, 0));
    frl_layer *layer = frl_begin_on(FRL_OP_SOFTMAX, x);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, found.largest->attributes.axis);
    frl_layer_set_ints(layer, FRL_ATTR_TABLE, FRL_SOFTMAX8_ENTRIES, found.table);
    frl_tensor_set_type(frl_layer_result(layer, 0), FRL_INT8);
    frl_tensor_set_scale(frl_layer_result(layer, 0), 1.0F / 256, INT8_MIN);
    return frl_make_bitcast(frl_layer_end(layer),
                            frl_tosa_encoding(self->graph, FRL_INT8, INT8_MIN));
}
