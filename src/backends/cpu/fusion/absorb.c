/* Moves the first links of a chain into the kernel before it, which does them in registers. */
#include <math.h>

#include "chain.h"

/* A kernel clamps last, so nothing can follow a clamp. */
static bool can_absorb(const frl_cpu_build *build, const frl_cpu_chain *chain,
                       const frl_cpu_result *result)
{
    return chain->link_count && frl_cpu_is_f32(frl_layer_output(build->layer, 0)) &&
           frl_cpu_is_f32(frl_layer_output(chain->links->layer, 0)) && result->least == -INFINITY &&
           result->most == INFINITY;
}

static bool is_function(const frl_cpu_link *link, frl_op op, frl_function function)
{
    return frl_layer_op(link->layer) == op &&
           frl_layer_int(link->layer, FRL_ATTR_FUNCTION) == function;
}

static void take_link(frl_cpu_chain *chain, frl_cpu_result *result)
{
    if (frl_layer_op(chain->links->layer) != FRL_OP_UNARY) {
        result->least = chain->links->math.least;
        result->most = chain->links->math.most;
    }
    chain->links++;
    chain->link_count--;
}

void frl_cpu_absorb_addend(const frl_cpu_build *build, frl_cpu_chain *chain, frl_cpu_result *result)
{
    const frl_cpu_link *link = chain->links;
    if (!can_absorb(build, chain, result) || !is_function(link, FRL_OP_BINARY, FRL_FN_ADD))
        return;
    const frl_cpu_operand *other = link->operands[!link->operands[0]];
    if (!other || !other->strides[0])
        return;
    chain->addend = other;
    take_link(chain, result);
}

/* Whether it has one constant slope for all below zero, or one for each column. */
static bool leaks(const frl_cpu_link *link)
{
    if (!is_function(link, FRL_OP_BINARY, FRL_FN_PRELU))
        return is_function(link, FRL_OP_UNARY, FRL_FN_LEAKY_RELU);
    const frl_tensor *slopes = frl_layer_input(link->layer, 1);
    return !link->operands[0] && frl_tensor_is_constant(slopes) &&
           frl_tensor_count(slopes) == frl_cpu_dim(slopes, -1);
}

static frl_error *make_slopes(frl_cpu_build *build, const frl_cpu_chain *chain,
                              frl_cpu_result *result)
{
    const frl_tensor *tensor = frl_layer_input(chain->links->layer, 1);
    const size_t count = tensor ? frl_tensor_count(tensor) : 1;
    const void *given = &chain->links->math.alpha;
    if (tensor)
        FRL_TRY(frl_workload_constant(build->workload, tensor, &given));
    float *slopes = frl_cpu_allocate(build, chain->dims[0] + FRL_CPU_MOST_LANES, sizeof *slopes);
    if (!slopes)
        return frl_out_of_memory();
    for (size_t i = 0; i < chain->dims[0]; i++)
        slopes[i] = ((const float *)given)[count == 1 ? 0 : i];
    result->slopes = slopes;
    return NULL;
}

frl_error *frl_cpu_absorb_activation(frl_cpu_build *build, frl_cpu_chain *chain,
                                     frl_cpu_result *result)
{
    if (!can_absorb(build, chain, result))
        return NULL;
    result->hard_swish = is_function(chain->links, FRL_OP_UNARY, FRL_FN_HARD_SWISH);
    if (leaks(chain->links))
        FRL_TRY(make_slopes(build, chain, result));
    if (result->hard_swish || result->slopes || frl_layer_op(chain->links->layer) == FRL_OP_CLAMP)
        take_link(chain, result);
    return NULL;
}
