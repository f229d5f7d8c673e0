/* The layer table is whole, and each decomposition computes what its layer does. */
#include "support.h"

#include <math.h>

#include "backends/ref/kernels.h"
#include "graph/compose.h"
#include "graph/rules/rules.h"

static bool is_the_runtimes(frl_op op)
{
    return op == FRL_OP_IF || op == FRL_OP_LOOP || op == FRL_OP_CUSTOM || op == FRL_OP_FUSED;
}

static void every_operator_has_rules_and_runs_or_expands(void **state)
{
    for (frl_op op = FRL_OP_CONV; op <= FRL_OP_FUSED || frl_op_row_of(op); op++) {
        const frl_op_row *row = frl_op_row_of(op);
        assert_non_null(row);
        assert_true(row->least_inputs <= row->most_inputs);
        assert_true(row->types || op == FRL_OP_FUSED);
        for (const frl_attr *attr = row->attributes; *attr; attr++)
            assert_non_null(frl_attr_row_of(*attr));
        if (is_the_runtimes(op))
            assert_null(frl_ref_kernel_of(op));
        else if (row->resolve ? !frl_ref_kernel_of(op) : !row->expand || frl_ref_kernel_of(op))
            fail_msg("%s needs a kernel and a resolve rule, or only an expansion", row->name);
    }
}

static bool some_operator_takes(frl_attr wanted)
{
    for (frl_op op = FRL_OP_CONV; frl_op_row_of(op); op++)
        for (const frl_attr *attr = frl_op_row_of(op)->attributes; *attr; attr++)
            if (*attr == wanted)
                return true;
    return false;
}

static void every_attribute_and_function_has_a_name(void **state)
{
    for (frl_attr attr = FRL_ATTR_FUNCTION; attr <= FRL_ATTR_REASON || frl_attr_name(attr);
         attr++) {
        assert_non_null(frl_attr_name(attr));
        assert_true(some_operator_takes(attr));
    }
    static const struct {
        frl_function first;
        frl_function last;
        int arity;
    } families[] = {{FRL_FN_ADD, FRL_FN_GREATER_EQUAL, 2},
                    {FRL_FN_ABS, FRL_FN_LINEAR, 1},
                    {FRL_FN_MEAN, FRL_FN_STANDARDISE, 0}};
    for (size_t i = 0; i < FRL_COUNT_OF(families); i++) {
        for (frl_function function = families[i].first; function <= families[i].last; function++) {
            assert_non_null(frl_function_name(function));
            assert_int_equal(frl_function_row_of(function)->arity, families[i].arity);
        }
    }
    assert_null(frl_op_name(0));
    assert_null(frl_attr_name(0));
    assert_null(frl_function_name(0));
    assert_null(frl_function_row_of(-1));
}

/* ---- Decompositions ---- */

typedef struct compound {
    frl_op op;
    frl_function function;
    size_t inputs;
    frl_attr attr; /* set to a half, or to 1 if it is an integer */
} compound;

static const compound compounds[] = {
    {FRL_OP_UNARY, FRL_FN_SQUARE, 1},
    {FRL_OP_UNARY, FRL_FN_NEG, 1},
    {FRL_OP_UNARY, FRL_FN_LINEAR, 1, FRL_ATTR_BETA},
    {FRL_OP_UNARY, FRL_FN_SOFTPLUS, 1},
    {FRL_OP_UNARY, FRL_FN_SILU, 1},
    {FRL_OP_UNARY, FRL_FN_GELU, 1},
    {FRL_OP_UNARY, FRL_FN_GELU_TANH, 1},
    {FRL_OP_UNARY, FRL_FN_HARD_SWISH, 1},
    {FRL_OP_UNARY, FRL_FN_HARD_SIGMOID, 1, FRL_ATTR_BETA},
    {FRL_OP_UNARY, FRL_FN_LEAKY_RELU, 1, FRL_ATTR_ALPHA},
    {FRL_OP_UNARY, FRL_FN_ELU, 1, FRL_ATTR_ALPHA},
    {FRL_OP_BINARY, FRL_FN_PRELU, 2},
    {FRL_OP_BINARY, FRL_FN_SQUARED_DIFFERENCE, 2, FRL_ATTR_MIN},
    {FRL_OP_SOFTMAX, 0, 1, FRL_ATTR_BETA},
    {FRL_OP_SOFTMAX, 0, 1, FRL_ATTR_LOGARITHM},
    {FRL_OP_NORMALISE, FRL_FN_STANDARDISE, 3, FRL_ATTR_EPSILON},
    {FRL_OP_NORMALISE, FRL_FN_RMS, 2, FRL_ATTR_EPSILON},
    {FRL_OP_NORMALISE, FRL_FN_L2, 1, FRL_ATTR_EPSILON},
};

static const int64_t dims[] = {3, 4};
static const float values[] = {-100, -2.5F, 0, 100, 0.1F, -0.2F, 0.3F, -0.4F, 1, 2, 3.5F, -4};

static frl_model *build(const compound *whole)
{
    frl_graph *graph = NULL;
    assert_ok(frl_graph_create(NULL, &graph));
    frl_tensor *row = frl_graph_add_constant(graph, FRL_FLOAT32, 1, dims + 1, values + 4);
    frl_tensor *inputs[] = {frl_graph_add_input(graph, "x", FRL_FLOAT32, 2, dims), row, row};
    frl_layer *layer = frl_layer_begin(graph, whole->op, whole->inputs, inputs);
    if (whole->function)
        frl_layer_set_int(layer, FRL_ATTR_FUNCTION, whole->function);
    if (whole->attr == FRL_ATTR_LOGARITHM)
        frl_layer_set_int(layer, whole->attr, 1);
    else if (whole->attr)
        frl_layer_set_float(layer, whole->attr, 0.5);
    frl_graph_add_output(graph, "y", frl_layer_end(layer));
    frl_model *model = NULL;
    assert_ok(frl_graph_finish(graph, &model));
    return model;
}

static bool supports_only_parts(void *state, const frl_layer *layer, frl_reason *reason)
{
    for (size_t i = 0; i < FRL_COUNT_OF(compounds); i++)
        if (frl_layer_op(layer) == compounds[i].op &&
            frl_layer_int(layer, FRL_ATTR_FUNCTION) == compounds[i].function)
            return frl_refuse(reason, "it is compound");
    return true;
}

static void run_on(frl_model *model, const char *settings, float *results)
{
    frl_backend parts = frl_ref_backend;
    parts.name = "parts";
    parts.alias = NULL;
    parts.supports = supports_only_parts;
    frl_options *options = options_from(settings);
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    assert_ok(frl_options_add_backend(options, &parts));
    assert_ok(frl_network_create(model, options, &network));
    assert_ok(frl_runner_create(network, &runner));
    assert_ok(frl_runner_set_input(runner, 0, FRL_FLOAT32, 2, dims, values));
    assert_ok(frl_runner_run(runner));
    memcpy(results, frl_tensor_data(frl_runner_output(runner, 0)), sizeof values);
    frl_runner_free(runner);
    frl_network_free(network);
    frl_options_free(options);
}

static void a_backend_that_refuses_compound_layers_runs_their_parts(void **state)
{
    for (size_t i = 0; i < FRL_COUNT_OF(compounds); i++) {
        float whole[FRL_COUNT_OF(values)];
        float parts[FRL_COUNT_OF(values)];
        frl_model *model = build(&compounds[i]);
        run_on(model, "backends=ref", whole);
        run_on(model, "backends=parts", parts);
        frl_model_free(model);
        for (size_t j = 0; j < FRL_COUNT_OF(values); j++)
            if (!(fabsf(whole[j] - parts[j]) <= 1e-6F * (1 + fabsf(whole[j]))))
                fail_msg("compound %zu gives %g but its parts %g", i, whole[j], parts[j]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operator_has_rules_and_runs_or_expands),
        cmocka_unit_test(every_attribute_and_function_has_a_name),
        cmocka_unit_test(a_backend_that_refuses_compound_layers_runs_their_parts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
