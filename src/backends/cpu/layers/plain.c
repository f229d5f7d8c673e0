/* What no fast kernel takes, run on one thread by the code of `ref`. A backend that is listed after
 * cpu may do better, so cpu offers these only when it is the last. */
#include <stdio.h>

#include "backends/cpu/cpu.h"
#include "numerics/elements.h"

typedef struct plain_step {
    frl_cpu_step step;
    frl_run_fn *kernel;
} plain_step;

static bool is_short_float(const frl_tensor *tensor)
{
    return tensor && frl_type_is_float(frl_tensor_type(tensor)) &&
           frl_cpu_element_bytes(tensor) < sizeof(float);
}

static bool has_few_phases(const frl_layer *layer)
{
    size_t count = 0;
    const int64_t *strides = frl_layer_ints(layer, FRL_ATTR_STRIDES, &count);
    double phases = 1;
    for (size_t i = 0; i < count; i++)
        phases *= (double)strides[i];
    return phases <= 256 && frl_tensor_count(frl_layer_output(layer, 0));
}

static bool is_window_with_parts(const frl_layer *layer)
{
    const frl_op op = frl_layer_op(layer);
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *bias = frl_layer_input(layer, 2);
    const int64_t function = frl_layer_int(layer, FRL_ATTR_FUNCTION);
    if (op == FRL_OP_POOL)
        return frl_tensor_count(x) && frl_tensor_count(frl_layer_output(layer, 0)) &&
               (function == FRL_FN_L2 ? frl_cpu_is_f32(x)
                                      : function == FRL_FN_MAX && frl_tensor_rank(x) == 5);
    if ((op != FRL_OP_CONV && op != FRL_OP_TRANSPOSE_CONV) || !frl_tensor_count(x) ||
        !frl_tensor_count(frl_layer_input(layer, 1)))
        return false;
    if (op == FRL_OP_TRANSPOSE_CONV)
        return has_few_phases(layer);
    return frl_tensor_rank(x) == 5 || frl_cpu_prefers_depthwise(layer) ||
           (bias && !frl_tensor_is_constant(bias) && frl_cpu_is_f32(x));
}

/* The runtime offers these again in other terms, which the fast kernels may take. */
static bool comes_again(const frl_layer *layer)
{
    const frl_op op = frl_layer_op(layer);
    if (op == FRL_OP_NORMALISE || op == FRL_OP_ATTENTION || op == FRL_OP_RECURRENT ||
        frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) ||
        (op == FRL_OP_MATMUL && frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A)))
        return true;
    if (is_window_with_parts(layer))
        return true;
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (op == FRL_OP_CAST) {
        const frl_tensor *x = frl_layer_input(layer, 0);
        return is_short_float(x)
                   ? !frl_type_is_float(frl_tensor_type(y))
                   : frl_tensor_type(y) == FRL_FLOAT16 && !frl_type_is_float(frl_tensor_type(x));
    }
    for (size_t i = 0; i < frl_layer_input_count(layer); i++)
        if (is_short_float(frl_layer_input(layer, i)))
            return true;
    return is_short_float(y);
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    size_t scratch_bytes = 0;
    return cpu->is_last && frl_reference_kernel(layer, &scratch_bytes) && !comes_again(layer);
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    frl_reference_backend()->needs(NULL, layer, needs);
}

static frl_error *run(const void *step, const frl_call *call)
{
    return ((const plain_step *)step)->kernel(call);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    const frl_op op = frl_layer_op(build->layer);
    const size_t size = sizeof "plain " + strlen(frl_op_name(op));
    char *name = frl_cpu_allocate(build, size, 1);
    if (!name)
        return frl_out_of_memory();
    (void)snprintf(name, size, "plain %s", frl_op_name(op));
    *kernel = name;
    size_t scratch_bytes = 0;
    ((plain_step *)build->step)->kernel = frl_reference_kernel(build->layer, &scratch_bytes);
    frl_cpu_reserve(build, scratch_bytes);
    /* These kernels may fail, as only a check can. */
    build->step->check = run;
    build->step->tasks = 0;
    if (build->step->scratch_bytes > SIZE_MAX / 4)
        return frl_error_create(FRL_ERROR_LIMIT, "its scratch is too large for this machine");
    return NULL;
}

const frl_cpu_op frl_cpu_plain_op = {supports, needs, create, sizeof(plain_step), false, true};
