/* Checks one operator against its row and lowers it, or else leaves it to a plug-in. */
#include "formats/lowerings.h"
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/scope.h"

int frl_lite_open_shape(const frl_lite_tensor *tensor, int64_t *dims)
{
    for (int i = 0; i < tensor->declared.rank; i++)
        dims[i] = tensor->open_axes >> i & 1 ? FRL_OPEN : tensor->declared.dims[i];
    return tensor->open_rank ? FRL_OPEN : tensor->declared.rank;
}

static bool counts_suit(frl_lite_call *call)
{
    const frl_lite_row *row = call->row;
    size_t required = row->most_inputs == FRL_LITE_MANY ? call->input_count : row->least_inputs;
    if (call->input_count < row->least_inputs)
        return frl_lite_fail(call, "it has %zu inputs, but needs %d", call->input_count,
                             row->least_inputs);
    if (row->most_inputs != FRL_LITE_MANY && call->input_count > row->most_inputs)
        return frl_lite_refuse(call, "it has %zu inputs, and only %d are implemented",
                               call->input_count, row->most_inputs);
    for (size_t i = 0; i < required; i++)
        if (call->record->inputs.values[i] < 0)
            return frl_lite_fail(call, "its input %zu is omitted", i);
    if (row->extra_outputs != FRL_LITE_MANY && call->output_count != row->extra_outputs + 1U)
        return frl_lite_fail(call, "it has %zu outputs, but should have %d", call->output_count,
                             row->extra_outputs + 1);
    return true;
}

static bool operand_suits(frl_lite_call *call, const frl_lite_tensor *tensor)
{
    unsigned types = call->row->types;
    const char *kind = tensor->foreign;
    if (tensor->is_resource && !(types & FRL_LITE_RESOURCE))
        kind = "a resource";
    if (tensor->is_complex && !(types & (FRL_LITE_COMPLEX | FRL_LITE_PARTWISE)))
        kind = "complex";
    if (kind)
        frl_lite_refuse(call, "the tensor '%s' is %s", tensor->declared.name, kind);
    return !kind;
}

static unsigned set_of(const frl_tensor *tensor)
{
    if (tensor->quantisation.count > 1)
        return FRL_LITE_PER_AXIS;
    if (frl_is_quantised(tensor))
        return frl_type_size(tensor->type) == 1 ? FRL_LITE_QUANTISED_8 : FRL_LITE_QUANTISED_16;
    if (tensor->type == FRL_BOOL)
        return FRL_LITE_BOOL;
    return frl_type_is_float(tensor->type) ? FRL_LITE_FLOATS : FRL_LITE_INTEGERS;
}

static bool types_suit(frl_lite_call *call)
{
    for (size_t i = 0; i < call->input_count; i++)
        if (call->record->inputs.values[i] >= 0 && !operand_suits(call, frl_lite_input(call, i)))
            return false;
    for (size_t i = 0; i < call->output_count; i++)
        if (!operand_suits(call, frl_lite_output(call, i)))
            return false;

    size_t index = call->row->subject;
    const frl_tensor *subject = index < call->input_count ? call->in[index] : NULL;
    if (!subject || frl_lite_input(call, index)->is_complex || call->row->types & set_of(subject))
        return true;
    return frl_lite_refuse(call, "it is not implemented for %s%s%s",
                           frl_is_quantised(subject) ? "quantised " : "",
                           frl_type_name(subject->type),
                           subject->quantisation.count > 1 ? " with several scales" : "");
}

static void lower_partwise(frl_lite_call *call)
{
    frl_lite_call components[2] = {*call, *call};
    for (int part = 0; part < 2; part++) {
        frl_lite_call *component = &components[part];
        size_t room = call->input_count + call->row->most_inputs % FRL_LITE_MANY;
        component->in = frl_lite_scratch(call->scope->context, room, sizeof(void *));
        component->results =
            frl_lite_scratch(call->scope->context, call->output_count + 1, sizeof(void *));
        if (!component->in || !component->results)
            return;
        for (size_t i = 0; i < call->input_count; i++) {
            bool is_complex = call->in[i] && frl_lite_input(call, i)->is_complex;
            component->in[i] = is_complex ? frl_lite_part(call->in[i], part) : call->in[i];
        }
        if (frl_graph_failed(call->graph))
            return;
        component->results[0] = call->row->lower(component);
    }
    for (size_t i = 0; i < call->output_count; i++)
        call->results[i] = frl_lite_complex(components[0].results[i], components[1].results[i]);
}

/* LiteRT's operators that move values copy them whatever their scales, and so does this. */
static void conform_results(frl_lite_call *call)
{
    for (size_t i = 0; i < call->output_count && !frl_graph_failed(call->graph); i++) {
        const frl_lite_tensor *output = frl_lite_output(call, i);
        frl_tensor *result = call->results[i];
        if (output->is_resource)
            continue;
        if (!result)
            frl_lite_fail(call, "nothing gives its output %zu a value", i);
        else if (result->type != output->declared.type)
            frl_lite_refuse(call, "it would give %s, but its output '%s' is %s",
                            frl_type_name(result->type), output->declared.name,
                            frl_type_name(output->declared.type));
        else
            call->results[i] = frl_make_bitcast(result, &output->declared);
    }
}

static void lower_by_row(frl_lite_call *call)
{
    if (!counts_suit(call) || !types_suit(call))
        return;
    if (call->record->has_unknown_options)
        frl_lite_refuse(call, "it has options that are newer than this reader");
    else if (call->row->types & FRL_LITE_PARTWISE &&
             frl_lite_input(call, call->row->subject)->is_complex)
        lower_partwise(call);
    else
        call->results[0] = call->row->lower(call);
    conform_results(call);
}

/* An operator without outputs is there for its effects, and must not vanish as dead code. So its
 * layer has one, which becomes a state. A body has no states, and its caller is refused instead. */
static void end_and_keep_alive(frl_lite_call *call, frl_layer *layer, const char *name)
{
    if (call->graph != call->scope->context->root) {
        frl_lite_refuse(call, "it cannot be left to a plug-in within a branch or loop");
        return;
    }
    frl_tensor *state =
        frl_graph_add_state(call->graph, name, frl_make_scalar(call->graph, FRL_BOOL, 0));
    frl_tensor_set_shape(frl_layer_result(layer, 0), 0, NULL);
    frl_graph_update_state(call->graph, state, frl_end_like(layer, state));
}

static void lower_as_custom(frl_lite_call *call, const char *name, const frl_error *refusal)
{
    frl_layer *layer = frl_begin_custom(call->graph, name, call->input_count, call->in, refusal);
    if (call->record->custom_size)
        frl_layer_set_bytes(layer, FRL_ATTR_DATA, call->record->custom_size,
                            call->record->custom_data);
    if (!call->output_count) {
        end_and_keep_alive(call, layer, name);
        return;
    }
    frl_layer_set_output_count(layer, call->output_count);
    for (size_t i = 0; i < call->output_count; i++) {
        const frl_lite_tensor *output = frl_lite_output(call, i);
        int64_t dims[FRL_MAX_RANK];
        call->results[i] = frl_layer_result(layer, i);
        if (!call->results[i])
            return;
        frl_tensor_encode_like(call->results[i], &output->declared);
        frl_tensor_set_shape(call->results[i], frl_lite_open_shape(output, dims), dims);
    }
    (void)frl_layer_end(layer);
}

void frl_lite_dispatch(frl_lite_call *call, const char *operator_name)
{
    if (!call->row || !call->row->lower) {
        lower_as_custom(call, operator_name, NULL);
        return;
    }
    lower_by_row(call);
    frl_builder *builder = call->graph->builder;
    if (!builder->error || frl_error_code(builder->error) != FRL_ERROR_UNSUPPORTED)
        return;
    frl_error *error = frl_builder_take_error(builder);
    lower_as_custom(call, operator_name, error);
    frl_error_free(error);
}
