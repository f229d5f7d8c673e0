/* Joins each layer with the elementwise layers that follow it. */
#include <stdio.h>

#include "chain.h"

/* The one layer that uses the result, perhaps twice; or NULL. */
static const frl_layer *only_user(const frl_part *part, const frl_layer *layer)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    const size_t uses = frl_tensor_use_count(y);
    const frl_layer *user = uses ? frl_tensor_user(y, 0) : NULL;
    if (!user || uses > 2 || frl_tensor_user(y, uses - 1) != user)
        return NULL;
    return frl_part_contains(part, user) ? user : NULL;
}

static frl_error *fuse_from(const frl_cpu *cpu, frl_part *part, const frl_layer *head)
{
    const frl_layer *members[FRL_CPU_MOST_LINKS] = {head};
    const bool has_head = !frl_cpu_is_elementwise(head);
    size_t count = 1;
    while (count < FRL_COUNT_OF(members)) {
        const frl_layer *last = members[count - 1];
        const frl_layer *next = only_user(part, last);
        if (!next || !frl_cpu_is_fast(cpu, next) ||
            !frl_cpu_chain_can_take(next, frl_layer_output(last, 0), has_head))
            break;
        members[count++] = next;
    }
    if (count == 1)
        return NULL;
    char name[64];
    (void)snprintf(name, sizeof name, "%s chain", frl_op_name(frl_layer_op(head)));
    return frl_part_substitute(part, name, count, members, NULL, NULL);
}

frl_error *frl_cpu_rewrite(void *state, frl_part *part)
{
    const frl_cpu *cpu = state;
    for (size_t i = 0; i < frl_part_layer_count(part) && cpu->fuses; i++) {
        const frl_layer *layer = frl_part_layer(part, i);
        if (frl_part_contains(part, layer) && frl_cpu_is_fast(cpu, layer) &&
            frl_cpu_op_of(layer)->takes_chain)
            FRL_TRY(fuse_from(cpu, part, layer));
    }
    return NULL;
}
