/* Float RNNs, GRUs and LSTMs, each as one launch. */
#include <stdio.h>

#include "backends/opencl/kernel.h"
#include "numerics/recurrence.h"

static bool supports_recurrent(const frl_layer *layer, frl_reason *reason)
{
    return frl_cl_is_float(frl_layer_input(layer, FRL_RECURRENT_X)) ||
           frl_refuse(reason, "it has no kernel for an integer LSTM");
}

/* Defines NAME(i) as the operand's element, or else as `otherwise`. */
static bool describe_optional(frl_cl_builder *builder, const char *name, frl_recurrent_input input,
                              const char *otherwise)
{
    const frl_tensor *tensor = frl_layer_input(builder->layer, input);
    if (tensor) {
        frl_cl_operand(builder, name, tensor);
        frl_cl_define(builder, "%s(i) %s_READ(%s_DATA[i])", name, name, name);
    } else {
        frl_cl_define(builder, "%s(i) %s", name, otherwise);
    }
    return tensor;
}

/* A constant one is transposed, so that neighbouring work-items read neighbouring weights. */
static void describe_matrix(frl_cl_builder *builder, const char *name, const frl_tensor *matrix)
{
    const size_t rows = (size_t)frl_tensor_dims(matrix)[0];
    const size_t depth = (size_t)frl_tensor_dims(matrix)[1];
    const bool is_packed = frl_tensor_is_constant(matrix);
    if (is_packed)
        frl_cl_transposed(builder, name, matrix, rows, depth);
    else
        frl_cl_operand(builder, name, matrix);
    char full_name[32];
    snprintf(full_name, sizeof full_name, "%s_ROW", name);
    frl_cl_size(builder, full_name, is_packed ? 1 : (int64_t)depth);
    snprintf(full_name, sizeof full_name, "%s_DEPTH", name);
    frl_cl_size(builder, full_name, is_packed ? (int64_t)rows : 1);
}

static void describe_operands(frl_cl_builder *builder)
{
    static const char *const results[] = {"Y", "LAST_HIDDEN", "LAST_CELL"};
    const frl_layer *layer = builder->layer;
    const frl_tensor *projection = frl_layer_input(layer, FRL_RECURRENT_PROJECTION);
    frl_cl_operand(builder, "X", frl_layer_input(layer, FRL_RECURRENT_X));
    frl_cl_operand(builder, "HIDDEN", frl_layer_input(layer, FRL_RECURRENT_HIDDEN));
    describe_matrix(builder, "W", frl_layer_input(layer, FRL_RECURRENT_WEIGHTS));
    describe_optional(builder, "CELL", FRL_RECURRENT_CELL, "0");
    describe_optional(builder, "BIAS", FRL_RECURRENT_BIAS, "0");
    describe_optional(builder, "LENGTH", FRL_RECURRENT_LENGTHS, "STEPS");
    describe_optional(builder, "PROJECTION_BIAS", FRL_RECURRENT_PROJECTION_BIAS, "0");
    const bool peeps = describe_optional(builder, "PEEPHOLES", FRL_RECURRENT_PEEPHOLES, "0");
    const bool normalises = describe_optional(builder, "NORM", FRL_RECURRENT_NORM, "0");
    frl_cl_define(builder, "HAS_PEEPHOLES %d", peeps);
    frl_cl_define(builder, "NORMALISES %d", normalises);
    frl_cl_define(builder, "PROJECTS %d", projection != NULL);
    if (projection)
        describe_matrix(builder, "PROJECTION", projection);
    for (size_t i = 0; i < FRL_MIN(frl_layer_output_count(layer), FRL_COUNT_OF(results)); i++)
        frl_cl_operand(builder, results[i], frl_layer_output(layer, i));
}

static void describe_activations(frl_cl_builder *builder, const frl_recurrence *layer)
{
    int64_t activations[8] = {0};
    float factors[2][4] = {0};
    float limits[4] = {0};
    for (size_t i = 0; i < FRL_ACTIVATION_COUNT; i++) {
        activations[i] = layer->activations[i];
        factors[0][i] = (float)layer->factors[2 * i];
        factors[1][i] = (float)layer->factors[2 * i + 1];
        limits[i] = (float)layer->limits[i];
    }
    frl_cl_sizes(builder, "ACTIVATIONS", 8, activations);
    frl_cl_value(builder, "ALPHAS", "float4", factors[0], sizeof factors[0]);
    frl_cl_value(builder, "BETAS", "float4", factors[1], sizeof factors[1]);
    frl_cl_value(builder, "LIMITS", "float4", limits, sizeof limits);
    frl_cl_float(builder, "EPSILON", layer->epsilon);
}

static void describe_recurrent(frl_cl_builder *builder)
{
    const frl_recurrence layer = frl_recurrence_of(builder->layer);
    size_t group = frl_cl_group_size(builder, 1);
    while (builder->cl->device.has_ptx && group < FRL_MIN(layer.units, 512))
        group *= 2;
    describe_operands(builder);
    describe_activations(builder, &layer);
    frl_cl_define(builder, "GROUP %zu", group);
    frl_cl_size(builder, "GATES", layer.gates.count);
    frl_cl_size(builder, "CANDIDATE", layer.gates.candidate);
    frl_cl_size(builder, "INPUT", layer.gates.input);
    frl_cl_size(builder, "OUTPUT", layer.gates.output);
    frl_cl_size(builder, "FORGET", layer.gates.forget);
    frl_cl_size(builder, "RESETS_AFTER", layer.cell == FRL_CELL_GRU_RESET_AFTER);
    frl_cl_size(builder, "REVERSE", layer.reverse);
    frl_cl_size(builder, "STEPS", (int64_t)layer.steps);
    frl_cl_size(builder, "SEQUENCES", (int64_t)layer.batch);
    frl_cl_size(builder, "UNITS", (int64_t)layer.units);
    frl_cl_size(builder, "WIDTH", (int64_t)layer.width);
    const size_t state = layer.width + (size_t)(layer.gates.count + 2) * layer.units;
    builder->aliases = true; /* work-items pass the state to one another */
    frl_cl_scratch(builder, "STATE", FRL_FLOAT32, layer.batch * state);
    frl_cl_add_launch(builder, "recurrent", frl_cl_recurrent_source, layer.batch * group, group);
}

const frl_cl_op frl_cl_recurrent_op = {describe_recurrent, supports_recurrent};
