/* A recurrent layer as the parts of each of its steps, for a backend that refuses it whole. */
#include "graph/rules/quantised.h"
#include "numerics/fixed_lstm.h"

enum {
    MOST_STEPS = 8192
};

typedef struct unrolling {
    frl_layer *layer;
    frl_gates gates;
    int64_t units;
    const double *limits;
    frl_tensor *tables[FRL_ACTIVATION_COUNT]; /* of an integer LSTM */
    /* Of the step that is being built. `sums` is the hidden state's product. */
    frl_tensor *x, *sums, *hidden, *cell;
} unrolling;

static frl_tensor *operand(const unrolling *loop, frl_recurrent_input index)
{
    return frl_input(loop->layer, index);
}

/* `b` may be an omitted operand. */
static frl_tensor *plus(frl_tensor *a, frl_tensor *b)
{
    return b ? frl_make_binary(FRL_FN_ADD, a, b) : a;
}

static frl_tensor *times(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_MUL, a, b);
}

static frl_tensor *taken_from(double whole, frl_tensor *x)
{
    return x ? frl_make_binary(FRL_FN_SUB, frl_make_scalar(x->graph, x->type, whole), x) : NULL;
}

static frl_tensor *limited(frl_tensor *x, double limit)
{
    return isfinite(limit) ? frl_make_clamp(x, -limit, limit) : x;
}

/* Gates `first` up to `end`, of a tensor that may be omitted. */
static frl_tensor *gates_in(const unrolling *loop, frl_tensor *x, int axis, int first, int end)
{
    return x ? frl_make_slice(x, axis, first * loop->units, end * loop->units) : NULL;
}

static frl_tensor *gate_of(const unrolling *loop, frl_tensor *x, int gate)
{
    return gates_in(loop, x, -1, gate, gate + 1);
}

static frl_tensor *multiply(frl_tensor *x, frl_tensor *weights, frl_tensor *bias)
{
    frl_layer *layer =
        frl_layer_begin(x ? x->graph : NULL, FRL_OP_MATMUL, FRL_TENSORS(x, weights, bias));
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, 1);
    return frl_layer_end(layer);
}

/* ---- Floats ---- */

static frl_tensor *unary(frl_function function, frl_tensor *x, double alpha, double beta)
{
    frl_layer *layer = frl_begin_on(FRL_OP_UNARY, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_layer_set_float(layer, FRL_ATTR_ALPHA, alpha);
    frl_layer_set_float(layer, FRL_ATTR_BETA, beta);
    return frl_layer_end(layer);
}

static frl_tensor *or_zero(frl_tensor *condition, frl_tensor *x)
{
    return x ? frl_make_select(condition, x, frl_make_scalar(x->graph, x->type, 0)) : NULL;
}

static frl_tensor *activate(const unrolling *loop, size_t slot, frl_tensor *x)
{
    static const frl_function functions[] = {
        [FRL_ACTIVATION_SIGMOID] = FRL_FN_SIGMOID,
        [FRL_ACTIVATION_TANH] = FRL_FN_TANH,
        [FRL_ACTIVATION_LINEAR] = FRL_FN_LINEAR,
        [FRL_ACTIVATION_HARD_SIGMOID] = FRL_FN_HARD_SIGMOID,
        [FRL_ACTIVATION_LEAKY_RELU] = FRL_FN_LEAKY_RELU,
        [FRL_ACTIVATION_ELU] = FRL_FN_ELU,
        [FRL_ACTIVATION_SOFTPLUS] = FRL_FN_SOFTPLUS,
    };
    int64_t activation = frl_layer_ints(loop->layer, FRL_ATTR_ACTIVATIONS, NULL)[slot];
    double alpha = frl_layer_floats(loop->layer, FRL_ATTR_FACTORS, NULL)[2 * slot];
    double beta = frl_layer_floats(loop->layer, FRL_ATTR_FACTORS, NULL)[2 * slot + 1];
    switch (activation) {
    case FRL_ACTIVATION_CLAMP:
        return frl_make_clamp(x, alpha, beta);
    case FRL_ACTIVATION_SCALED_TANH:
        x = frl_make_unary(FRL_FN_TANH, frl_make_binary_by(FRL_FN_MUL, x, beta));
        return frl_make_binary_by(FRL_FN_MUL, x, alpha);
    case FRL_ACTIVATION_THRESHOLD:
        return or_zero(frl_make_binary_by(FRL_FN_GREATER, x, alpha), x);
    case FRL_ACTIVATION_SOFTSIGN:
        return frl_make_binary(FRL_FN_DIV, x,
                               frl_make_binary_by(FRL_FN_ADD, frl_make_unary(FRL_FN_ABS, x), 1));
    default:
        return unary(functions[activation], x, alpha, beta);
    }
}

static frl_tensor *standardise(const unrolling *loop, int gate, frl_tensor *sum)
{
    frl_tensor *scale = gate_of(loop, operand(loop, FRL_RECURRENT_NORM), gate);
    frl_tensor *bias = gate_of(loop, operand(loop, FRL_RECURRENT_BIAS), gate);
    frl_layer *layer =
        frl_layer_begin(loop->layer->graph, FRL_OP_NORMALISE, FRL_TENSORS(sum, scale, bias));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_STANDARDISE);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_layer_float(loop->layer, FRL_ATTR_EPSILON));
    return frl_layer_end(layer);
}

static frl_tensor *peepholes_of(const unrolling *loop, int gate)
{
    return gate == loop->gates.candidate
               ? NULL
               : gate_of(loop, operand(loop, FRL_RECURRENT_PEEPHOLES), gate);
}

static frl_tensor *finish_gate(const unrolling *loop, int gate, frl_tensor *recurrent)
{
    frl_tensor *sum = plus(recurrent, gate_of(loop, loop->x, gate));
    frl_tensor *peepholes = peepholes_of(loop, gate);
    if (peepholes)
        sum = plus(sum, times(loop->cell, peepholes));
    if (operand(loop, FRL_RECURRENT_NORM))
        sum = standardise(loop, gate, sum);
    return activate(loop,
                    gate == loop->gates.candidate ? FRL_ACTIVATE_CANDIDATE : FRL_ACTIVATE_GATES,
                    limited(sum, loop->limits[FRL_LIMIT_SUMS]));
}

/* NULL if the cell has no such gate. */
static frl_tensor *open_gate(const unrolling *loop, int gate)
{
    return gate == FRL_NO_GATE ? NULL : finish_gate(loop, gate, gate_of(loop, loop->sums, gate));
}

/* The recurrent product for gates `first` up to `end`. */
static frl_tensor *recur(const unrolling *loop, frl_tensor *hidden, int first, int end)
{
    frl_tensor *bias = operand(loop, FRL_RECURRENT_NORM) ? NULL : operand(loop, FRL_RECURRENT_BIAS);
    frl_tensor *weights = gates_in(loop, operand(loop, FRL_RECURRENT_WEIGHTS), 0, first, end);
    return multiply(hidden, weights, gates_in(loop, bias, 0, first, end));
}

static void step_plain(unrolling *loop)
{
    loop->hidden = finish_gate(loop, 0, recur(loop, loop->hidden, 0, 1));
}

static void step_gru(unrolling *loop)
{
    int last = loop->gates.candidate;
    bool resets_first = frl_layer_int(loop->layer, FRL_ATTR_CELL) == FRL_CELL_GRU;
    loop->sums = recur(loop, loop->hidden, 0, resets_first ? last : last + 1);
    frl_tensor *update = open_gate(loop, FRL_GATE_UPDATE);
    frl_tensor *reset = open_gate(loop, FRL_GATE_RESET);
    frl_tensor *recurrent = resets_first ? recur(loop, times(reset, loop->hidden), last, last + 1)
                                         : times(reset, gate_of(loop, loop->sums, last));
    frl_tensor *candidate = finish_gate(loop, last, recurrent);
    frl_tensor *change = frl_make_binary(FRL_FN_SUB, loop->hidden, candidate);
    loop->hidden = plus(candidate, times(update, change));
}

static void step_lstm(unrolling *loop)
{
    loop->sums = recur(loop, loop->hidden, 0, loop->gates.count);
    frl_tensor *input = open_gate(loop, loop->gates.input);
    frl_tensor *forget = open_gate(loop, loop->gates.forget);
    frl_tensor *candidate = open_gate(loop, loop->gates.candidate);
    frl_tensor *kept = times(loop->cell, forget ? forget : taken_from(1, input));
    frl_tensor *admitted = times(candidate, input ? input : taken_from(1, forget));
    loop->cell = limited(plus(kept, admitted), loop->limits[FRL_LIMIT_CELL]);
    frl_tensor *output = open_gate(loop, loop->gates.output);
    loop->hidden = times(output, activate(loop, FRL_ACTIVATE_CELL, loop->cell));
    if (operand(loop, FRL_RECURRENT_PROJECTION))
        loop->hidden = limited(multiply(loop->hidden, operand(loop, FRL_RECURRENT_PROJECTION),
                                        operand(loop, FRL_RECURRENT_PROJECTION_BIAS)),
                               loop->limits[FRL_LIMIT_PROJECTION]);
}

/* ---- Integers, as plain int32 between the layers ---- */

static frl_tensor *widened(frl_tensor *x)
{
    return x ? frl_make_cast(frl_make_bitcast(x, &(frl_tensor){.type = x->type}), FRL_INT32) : NULL;
}

static frl_tensor *saturated(frl_tensor *x)
{
    return frl_make_clamp(x, INT16_MIN, INT16_MAX);
}

static frl_tensor *rescale_by(frl_tensor *x, frl_multiplier by, const frl_tensor *like)
{
    frl_layer *layer = frl_begin_on(FRL_OP_RESCALE, x);
    frl_layer_set_int(layer, FRL_ATTR_MULTIPLIERS, by.multiplier);
    frl_layer_set_int(layer, FRL_ATTR_SHIFTS, by.shift);
    return frl_end_like(layer, like ? like : x);
}

/* By one of the layer's SCALES, to the encoding of `like` if that is given. */
static frl_tensor *rescale(const unrolling *loop, frl_tensor *x, int entry, const frl_tensor *like)
{
    int64_t multiplier = frl_layer_ints(loop->layer, FRL_ATTR_MULTIPLIERS, NULL)[entry];
    int64_t shift = frl_layer_ints(loop->layer, FRL_ATTR_SHIFTS, NULL)[entry];
    return rescale_by(x, (frl_multiplier){(int32_t)multiplier, (int32_t)shift}, like);
}

/* A multiplier just short of 1 changes no product of 30 bits, so only the second rounding acts. */
static frl_tensor *shifted_product(frl_tensor *a, frl_tensor *b, int shift)
{
    return rescale_by(times(a, b), (frl_multiplier){INT32_MAX, 31 + shift}, NULL);
}

static frl_tensor *look_up(const unrolling *loop, size_t slot, frl_tensor *x)
{
    frl_tensor *index = frl_make_cast(x, FRL_INT16);
    return widened(frl_layer_end(
        frl_layer_begin(loop->layer->graph, FRL_OP_TABLE, FRL_TENSORS(index, loop->tables[slot]))));
}

static frl_tensor *open_integer_gate(const unrolling *loop, int gate, frl_tensor *cell)
{
    if (gate == FRL_NO_GATE)
        return NULL;
    frl_tensor *sum =
        saturated(rescale(loop, gate_of(loop, loop->x, gate), FRL_SCALE_INPUT + gate, NULL));
    sum = saturated(plus(
        sum, rescale(loop, gate_of(loop, loop->sums, gate), FRL_SCALE_RECURRENT + gate, NULL)));
    frl_tensor *peepholes = widened(peepholes_of(loop, gate));
    if (peepholes)
        sum = saturated(
            plus(sum, rescale(loop, times(cell, peepholes), FRL_SCALE_PEEPHOLE + gate, NULL)));
    return look_up(
        loop, gate == loop->gates.candidate ? FRL_ACTIVATE_CANDIDATE : FRL_ACTIVATE_GATES, sum);
}

static int cell_bits(const unrolling *loop)
{
    return -ilogbf(frl_tensor_scale(operand(loop, FRL_RECURRENT_CELL), 0));
}

static frl_tensor *integer_hidden(const unrolling *loop, frl_tensor *product)
{
    const frl_tensor *like = operand(loop, FRL_RECURRENT_HIDDEN);
    frl_tensor *bytes = frl_tensor_new(loop->layer->graph, FRL_INT8);
    frl_tensor_set_scale(bytes, 1, (int32_t)frl_layer_int(loop->layer, FRL_ATTR_ZERO_POINT));
    product = rescale(loop, product, FRL_SCALE_PRODUCT, bytes);
    if (!operand(loop, FRL_RECURRENT_PROJECTION))
        return frl_make_bitcast(product, like);
    frl_tensor *sums = multiply(product, operand(loop, FRL_RECURRENT_PROJECTION),
                                operand(loop, FRL_RECURRENT_PROJECTION_BIAS));
    return limited(rescale(loop, sums, FRL_SCALE_PROJECTION, like),
                   floor(loop->limits[FRL_LIMIT_PROJECTION]));
}

static void step_integers(unrolling *loop)
{
    loop->sums = multiply(loop->hidden, operand(loop, FRL_RECURRENT_WEIGHTS), NULL);
    frl_tensor *cell = widened(loop->cell);
    frl_tensor *input = open_integer_gate(loop, loop->gates.input, cell);
    frl_tensor *forget = open_integer_gate(loop, loop->gates.forget, cell);
    frl_tensor *candidate = open_integer_gate(loop, loop->gates.candidate, cell);
    frl_tensor *kept =
        shifted_product(cell, forget ? forget : taken_from(INT16_MAX, input), FRL_UNIT_BITS);
    frl_tensor *admitted = shifted_product(candidate, input ? input : taken_from(INT16_MAX, forget),
                                           2 * FRL_UNIT_BITS - cell_bits(loop));
    cell = limited(saturated(plus(kept, admitted)), floor(loop->limits[FRL_LIMIT_CELL]));
    frl_tensor *output = open_integer_gate(loop, loop->gates.output, cell);
    loop->hidden = integer_hidden(loop, times(output, look_up(loop, FRL_ACTIVATE_CELL, cell)));
    loop->cell = frl_make_bitcast(frl_make_cast(cell, FRL_INT16), loop->cell);
}

static void tabulate_curves(unrolling *loop)
{
    frl_graph *graph = loop->layer->graph;
    for (size_t slot = 0; slot < FRL_ACTIVATION_COUNT; slot++)
        loop->tables[slot] =
            frl_make_fixed_curve(graph, slot == FRL_ACTIVATE_GATES ? FRL_FN_SIGMOID : FRL_FN_TANH,
                                 slot == FRL_ACTIVATE_CELL ? cell_bits(loop) : FRL_GATE_BITS);
}

/* ---- The sequence ---- */

typedef void step_fn(unrolling *loop);

static step_fn *step_of(const unrolling *loop)
{
    if (loop->tables[0])
        return step_integers;
    if (frl_is_lstm(loop->gates))
        return step_lstm;
    return loop->gates.count > 1 ? step_gru : step_plain;
}

/* Returns the step's output. */
static frl_tensor *take_step(unrolling *loop, int64_t time)
{
    frl_tensor *x = frl_make_slice(operand(loop, FRL_RECURRENT_X), 0, time, time + 1);
    frl_tensor *hidden = loop->hidden;
    frl_tensor *cell = loop->cell;
    loop->x = frl_make_with(FRL_OP_SQUEEZE, x, FRL_ATTR_AXES, FRL_INTS(0));
    step_of(loop)(loop);
    frl_tensor *lengths = operand(loop, FRL_RECURRENT_LENGTHS);
    if (!lengths)
        return loop->hidden;
    frl_tensor *is_running = frl_make_binary_by(
        FRL_FN_GREATER, frl_make_reshape(lengths, FRL_INTS(-1, 1)), (double)time);
    frl_tensor *y = or_zero(is_running, loop->hidden);
    loop->hidden = frl_make_select(is_running, loop->hidden, hidden);
    loop->cell = cell ? frl_make_select(is_running, loop->cell, cell) : NULL;
    return y;
}

bool frl_recurrent_decompose(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *x = frl_input(layer, FRL_RECURRENT_X);
    unrolling loop = {
        .layer = layer,
        .gates = frl_gates_of((frl_cell)frl_layer_int(layer, FRL_ATTR_CELL)),
        .limits = frl_layer_floats(layer, FRL_ATTR_LIMITS, NULL),
        .hidden = frl_input(layer, FRL_RECURRENT_HIDDEN),
        .cell = frl_input(layer, FRL_RECURRENT_CELL),
    };
    loop.units = x->dims[2] / loop.gates.count;
    int64_t steps = x->dims[0];
    bool is_integer = !frl_type_is_float(x->type);
    if (steps > MOST_STEPS || (is_integer && operand(&loop, FRL_RECURRENT_NORM)))
        return false;
    if (is_integer)
        tabulate_curves(&loop);
    frl_tensor **outputs = frl_graph_allocate(layer->graph, (size_t)steps, sizeof(void *));
    for (int64_t done = 0; done < steps && !frl_graph_failed(layer->graph); done++) {
        int64_t time = frl_layer_int(layer, FRL_ATTR_REVERSE) ? steps - 1 - done : done;
        outputs[time] = take_step(&loop, time);
    }
    if (frl_graph_failed(layer->graph))
        return false;
    frl_dims shape = frl_dims_of(layer->outputs[0]);
    results[0] = frl_reshape_to(frl_make_concat(0, (size_t)steps, outputs), &shape);
    results[1] = loop.hidden;
    if (loop.cell)
        results[2] = loop.cell;
    return results[0] != NULL;
}
