/* Neighbouring links that one kernel does in one pass over a block, with the same roundings. Each
 * function here is given `count` links, and returns how many it has made one with the first. */
#include <math.h>

#include "chain.h"

static bool is_function(const frl_cpu_kernels *kernels, const frl_cpu_link *link,
                        frl_function function)
{
    return link->kernel == kernels->function_f32[function];
}

static bool is_unclamped(const frl_cpu_link *link)
{
    return link->math.least == -INFINITY && link->math.most == INFINITY;
}

/* What a link adds to the chain's value, or NULL. */
static const frl_cpu_operand *addend_of(const frl_cpu_kernels *kernels, const frl_cpu_link *link)
{
    return is_function(kernels, link, FRL_FN_ADD) ? link->operands[!link->operands[0]] : NULL;
}

static size_t join_product_and_sum(const frl_cpu_kernels *kernels, frl_cpu_link *links,
                                   size_t count)
{
    const frl_cpu_operand *addend = count >= 2 ? addend_of(kernels, &links[1]) : NULL;
    if (!addend || !is_function(kernels, links, FRL_FN_MUL) || !is_unclamped(links))
        return 0;
    links->kernel = kernels->mul_add_f32;
    links->math = links[1].math;
    links->operands[links->arity++] = addend;
    return 1;
}

static bool repeats(const frl_cpu_operand *operand)
{
    return operand && !operand->strides[0];
}

/* Quantising with a scale and a zero point that are found in the run. */
static size_t join_quantising(const frl_cpu_kernels *kernels, frl_cpu_link *links, size_t count)
{
    const frl_cpu_operand *zero = count >= 4 ? addend_of(kernels, &links[2]) : NULL;
    if (!repeats(zero) || !is_unclamped(&links[2]) || !is_function(kernels, links, FRL_FN_DIV) ||
        !is_unclamped(links) || repeats(links->operands[0]) || !repeats(links->operands[1]) ||
        !is_function(kernels, &links[1], FRL_FN_ROUND) || links[3].kernel != kernels->quantise_q8 ||
        links[3].math.ties != FRL_CPU_TRUNCATE)
        return 0;
    links->kernel = kernels->quantise_by_operands;
    links->layer = links[3].layer;
    links->math = links[3].math;
    links->result_bytes = links[3].result_bytes;
    links->operands[links->arity++] = zero;
    return 3;
}

void frl_cpu_join_links(const frl_cpu_kernels *kernels, frl_cpu_chain *chain)
{
    size_t count = 0;
    for (size_t l = 0; l < chain->link_count; l++) {
        frl_cpu_link *first = &chain->links[l];
        const size_t left = chain->link_count - l;
        l += join_product_and_sum(kernels, first, left);
        l += join_quantising(kernels, first, left);
        chain->links[count++] = *first;
    }
    chain->link_count = count;
}
