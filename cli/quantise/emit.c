#include "quantise/emit.h"

#include <math.h>
#include <stdlib.h>

#include "quantise/copy.h"

/* What the library's integer softmax gives. */
static const encoding probabilities = {FRL_INT8, 1.0F / 256, INT8_MIN};

/* A value has only the forms that something has asked for. The copier holds its float one. */
typedef struct emitter {
    copier copy;
    const flow *flow;
    frl_tensor *(*integers)[WIDTH_FLOAT];
} emitter;

static frl_tensor **forms_of(const emitter *self, const value *x)
{
    return self->integers[x - self->flow->values];
}

static frl_tensor *encode(emitter *self, frl_op op, frl_tensor *x, encoding to)
{
    return convert(self->copy.graph, op, x, to.type, to.scale, to.zero_point);
}

static frl_tensor *retype(emitter *self, frl_op op, frl_tensor *x, frl_type type)
{
    return encode(self, op, x, (encoding){type});
}

static frl_tensor *dequantised(copier *copy, const frl_tensor *tensor)
{
    emitter *self = copy->user;
    const value *x = map_get(&self->flow->value_of, tensor);
    if (!x)
        return NULL;
    frl_tensor **forms = forms_of(self, x);
    frl_tensor *widest = forms[WIDTH_INT16] ? forms[WIDTH_INT16] : forms[WIDTH_INT8];
    return retype(self, FRL_OP_CAST, retype(self, FRL_OP_DEQUANTISE, widest, FRL_FLOAT32),
                  frl_tensor_type(tensor));
}

static frl_tensor *as_float32(emitter *self, const value *x)
{
    return retype(self, FRL_OP_CAST, copy_of(&self->copy, x->tensor), FRL_FLOAT32);
}

static frl_tensor *as_integers(emitter *self, const value *x, width size)
{
    frl_tensor **forms = forms_of(self, x);
    frl_tensor *other = forms[size == WIDTH_INT8 ? WIDTH_INT16 : WIDTH_INT8];
    const frl_layer *maker = other ? frl_tensor_producer(other) : NULL;
    const bool was_float = !other || (maker && frl_layer_op(maker) == FRL_OP_QUANTISE);
    if (!forms[size])
        forms[size] = was_float
                          ? encode(self, FRL_OP_QUANTISE, as_float32(self, x), x->encodings[size])
                          : encode(self, FRL_OP_RESCALE, other, x->encodings[size]);
    return forms[size];
}

static encoding encoding_of(const frl_tensor *tensor)
{
    if (!tensor)
        return probabilities;
    return (encoding){frl_tensor_type(tensor), frl_tensor_scale(tensor, 0),
                      frl_tensor_zero_point(tensor, 0)};
}

static double stored_value(double real, encoding by)
{
    const double steps = nearbyint(real / by.scale) + by.zero_point;
    return fmin(fmax(steps, type_least(by.type)), type_greatest(by.type));
}

static void set_bounds(frl_layer *layer, const node *at, const encoding *by)
{
    if (isfinite(at->least))
        frl_layer_set_float(layer, FRL_ATTR_MIN, by ? stored_value(at->least, *by) : at->least);
    if (isfinite(at->most))
        frl_layer_set_float(layer, FRL_ATTR_MAX, by ? stored_value(at->most, *by) : at->most);
}

static void end_in_integers(emitter *self, const node *at, frl_layer *layer, encoding by)
{
    set_bounds(layer, at, &by);
    for (size_t i = 0; i < frl_layer_output_count(at->layer); i++) {
        const value *y = output_of(self->flow, at, i);
        frl_tensor *result = frl_layer_result(layer, i);
        frl_tensor_set_name(result, frl_tensor_name(y->tensor));
        frl_tensor_set_type(result, by.type);
        frl_tensor_set_scale(result, by.scale, by.zero_point);
        forms_of(self, y)[by.type == FRL_INT8 ? WIDTH_INT8 : WIDTH_INT16] = result;
    }
    frl_layer_end(layer);
}

static void end_in_floats(emitter *self, const node *at, frl_layer *layer)
{
    const frl_tensor *y = at->result->tensor;
    set_bounds(layer, at, NULL);
    frl_tensor_set_name(frl_layer_result(layer, 0), frl_tensor_name(y));
    map_put(&self->copy.copies, y,
            retype(self, FRL_OP_CAST, frl_layer_end(layer), frl_tensor_type(y)));
}

/* ---- Products -------------------------------------------------------------------------------- */

static frl_layer *begin_product(emitter *self, const node *at, frl_tensor *const *operands)
{
    frl_layer *layer = copy_begin(&self->copy, at->layer, 3, operands);
    if (frl_layer_op(at->layer) == FRL_OP_MATMUL)
        frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, 1);
    return layer;
}

static frl_tensor *integer_bias(emitter *self, const node *at, encoding by)
{
    const frl_type type = by.type == FRL_INT8 ? FRL_INT32 : FRL_INT64;
    const int64_t rows = at->weights.dims[0];
    int64_t *steps = allocate((size_t)rows, sizeof *steps);
    for (size_t i = 0; i < (size_t)rows; i++)
        store_rounded(steps, type, i, at->corrected_bias[i] / ((double)by.scale * at->scales[i]));
    frl_tensor *bias = frl_graph_add_constant(self->copy.graph, type, 1, &rows, steps);
    free(steps);
    return bias;
}

/* The exact sums, times what one step of each channel's is worth. */
static void end_in_scaled_sums(emitter *self, const node *at, frl_layer *product, float input_scale)
{
    frl_graph *graph = self->copy.graph;
    const int64_t dims[] = {at->weights.dims[0], 1, 1, 1};
    float *units = allocate((size_t)dims[0], sizeof *units);
    for (size_t i = 0; i < (size_t)dims[0]; i++)
        units[i] = input_scale * at->scales[i];
    frl_tensor_set_type(frl_layer_result(product, 0), FRL_INT32);
    frl_tensor *operands[] = {
        retype(self, FRL_OP_CAST, frl_layer_end(product), FRL_FLOAT32),
        frl_graph_add_constant(graph, FRL_FLOAT32, is_channels_first(at) ? at->weights.rank - 1 : 1,
                               dims, units),
    };
    free(units);
    frl_layer *scaling = frl_layer_begin(graph, FRL_OP_BINARY, 2, operands);
    frl_layer_set_int(scaling, FRL_ATTR_FUNCTION, FRL_FN_MUL);
    end_in_floats(self, at, scaling);
}

static void emit_float_product(emitter *self, const node *at)
{
    frl_graph *graph = self->copy.graph;
    const array *weights = &at->weights;
    frl_tensor *operands[] = {
        as_float32(self, input_of(self->flow, at, 0)),
        frl_graph_borrow_constant(graph, FRL_FLOAT32, weights->rank, weights->dims, weights->data),
        frl_graph_borrow_constant(graph, FRL_FLOAT32, 1, weights->dims, at->bias),
    };
    end_in_floats(self, at, begin_product(self, at, operands));
}

/* To give int16, it computes in int16. */
static void emit_integer_product(emitter *self, const node *at)
{
    const array *weights = &at->weights;
    const width wanted = at->result->wanted;
    const width size = wanted == WIDTH_INT16 ? wanted : at->width;
    frl_tensor *operands[3] = {
        as_integers(self, input_of(self->flow, at, 0), size),
        frl_graph_borrow_constant(self->copy.graph, FRL_INT8, weights->rank, weights->dims,
                                  at->stored),
    };
    const encoding read = encoding_of(operands[0]);
    frl_tensor_set_scales(operands[1], 0, (size_t)weights->dims[0], at->scales, NULL);
    operands[2] = integer_bias(self, at, read);
    frl_layer *product = begin_product(self, at, operands);
    if (size == WIDTH_INT16 || wanted == WIDTH_INT8)
        end_in_integers(self, at, product, at->result->encodings[size]);
    else
        end_in_scaled_sums(self, at, product, read.scale);
}

/* ---- Other layers ---------------------------------------------------------------------------- */

static frl_tensor *integer_operand(emitter *self, const node *at, size_t index, width size)
{
    const value *x = input_of(self->flow, at, index);
    if (x)
        return as_integers(self, x, size);
    array values = {0};
    statistics seen = {0};
    const frl_tensor *fixed = frl_layer_input(at->layer, index);
    frl_error_free(fixed_values(self->flow->source, fixed, &values));
    for (size_t i = 0; values.data && i < values.count; i++) {
        seen.least = fminf(seen.least, ((const float *)values.data)[i]);
        seen.most = fmaxf(seen.most, ((const float *)values.data)[i]);
    }
    const encoding by = choose_encoding(&seen, FRL_INT8);
    int8_t *stored = allocate(values.count + 1, 1);
    for (size_t i = 0; values.data && i < values.count; i++)
        stored[i] = (int8_t)stored_value(((const float *)values.data)[i], by);
    frl_tensor *constant =
        frl_graph_add_constant(self->copy.graph, FRL_INT8, values.rank, values.dims, stored);
    frl_tensor_set_scale(constant, by.scale, by.zero_point);
    free(stored);
    free(values.data);
    return constant;
}

/* A quantised pool keeps its input's scale, but a mean over the same axes has its own. */
static frl_layer *begin_global_mean(emitter *self, const node *at, frl_tensor *x)
{
    const int64_t axes[] = {1, 2, 3, 4};
    frl_layer *mean = frl_layer_begin(self->copy.graph, FRL_OP_REDUCE, 1, &x);
    frl_layer_set_int(mean, FRL_ATTR_FUNCTION, FRL_FN_MEAN);
    frl_layer_set_ints(mean, FRL_ATTR_AXES, (size_t)at->result->seen.rank - 2,
                       axes + is_channels_first(at));
    frl_layer_set_int(mean, FRL_ATTR_KEEP_DIMS, 1);
    return mean;
}

static void emit_in_integers(emitter *self, const node *at)
{
    const frl_op op = frl_layer_op(at->layer);
    const bool reads_all = at->role == ROLE_CONCAT || at->role == ROLE_ARITHMETIC;
    const size_t count = reads_all || op == FRL_OP_PAD ? frl_layer_input_count(at->layer) : 1;
    const width size = integer_width(self->flow, at);
    frl_tensor **operands = (frl_tensor **)allocate(count, sizeof(void *));
    for (size_t i = 0; i < (reads_all ? count : 1); i++)
        operands[i] = integer_operand(self, at, i, size);
    frl_layer *layer = at->role == ROLE_MEAN && op == FRL_OP_POOL
                           ? begin_global_mean(self, at, operands[0])
                           : copy_begin(&self->copy, at->layer, count, operands);
    end_in_integers(self, at, layer,
                    at->role == ROLE_SOFTMAX ? probabilities
                    : at->role == ROLE_MOVE  ? encoding_of(operands[0])
                                             : at->result->encodings[size]);
    free((void *)operands);
}

static bool rewrite(copier *copy, const frl_layer *layer)
{
    emitter *self = copy->user;
    const node *at = map_get(&self->flow->node_of, layer);
    if (!at)
        return false;
    if (at->role == ROLE_PRODUCT)
        (at->width == WIDTH_FLOAT ? emit_float_product : emit_integer_product)(self, at);
    else if (integer_width(self->flow, at))
        emit_in_integers(self, at);
    else if (at->role == ROLE_ARITHMETIC)
        end_in_floats(self, at, copy_begin(copy, layer, 0, NULL));
    else
        return at->role == ROLE_ABSORBED;
    return true;
}

/* ---- Ports ----------------------------------------------------------------------------------- */

/* The same values under the other type of byte. */
static encoding as_type(encoding by, frl_type type)
{
    return (encoding){type, by.scale,
                      by.zero_point + (int32_t)(frl_type_min(type) - frl_type_min(by.type))};
}

static frl_tensor *with_type(emitter *self, frl_tensor *x, frl_type type)
{
    const encoding by = encoding_of(x);
    return by.type == type ? x : encode(self, FRL_OP_RESCALE, x, as_type(by, type));
}

static frl_error *emit_layers(emitter *self, const flow *from, bool integer_ports)
{
    const frl_graph *graph = from->source->graph;
    *self = (emitter){{from->source, rewrite, dequantised, self}, from};
    TRY(frl_graph_create(NULL, &self->copy.graph));
    self->integers = allocate(from->value_count + 1, sizeof *self->integers);
    for (size_t i = 0; i < frl_graph_input_count(graph); i++) {
        const frl_tensor *port = frl_graph_input(graph, i);
        const value *x = integer_ports ? map_get(&from->value_of, port) : NULL;
        frl_tensor *added =
            copy_input(&self->copy, graph, i, x ? from->port_type : frl_tensor_type(port));
        if (!x)
            continue;
        const encoding by = as_type(x->encodings[WIDTH_INT8], from->port_type);
        frl_tensor_set_scale(added, by.scale, by.zero_point);
        forms_of(self, x)[WIDTH_INT8] = with_type(self, added, FRL_INT8);
    }
    copy_layers(&self->copy, graph);
    return NULL;
}

static frl_error *finish(emitter *self, frl_model **model)
{
    free((void *)self->integers);
    return copy_finish(&self->copy, model);
}

frl_error *emit_model(const flow *from, bool integer_ports, frl_model **model)
{
    const frl_graph *graph = from->source->graph;
    emitter self;
    TRY(emit_layers(&self, from, integer_ports));
    for (size_t i = 0; i < frl_graph_output_count(graph); i++) {
        const frl_tensor *result = frl_graph_result(graph, i);
        const value *y = integer_ports ? map_get(&from->value_of, result) : NULL;
        copy_output(&self.copy, graph, i,
                    y ? with_type(&self, as_integers(&self, y, WIDTH_INT8), from->port_type)
                      : copy_of(&self.copy, result));
    }
    return finish(&self, model);
}

frl_error *emit_probe(flow *from, frl_model **model)
{
    for (node *at = from->nodes; at < from->nodes + from->node_count; at++)
        at->width = WIDTH_FLOAT;
    flow_want(from, false);
    emitter self;
    TRY(emit_layers(&self, from, false));
    for (size_t i = 0; i < from->value_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "measured %zu", i);
        if (from->values[i].is_measured)
            frl_graph_add_output(self.copy.graph, name, as_float32(&self, &from->values[i]));
    }
    return finish(&self, model);
}
