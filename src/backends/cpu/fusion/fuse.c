/* Joins each layer with the elementwise layers that follow it, and those into pipelines. */
#include <stdio.h>

#include "backends/cpu/windows/windows.h"
#include "chain.h"
#include "pipeline.h"

enum {
    /* A substitution takes time for every layer that lies between its members. */
    FARTHEST_USER = 256
};

typedef struct fusion {
    const frl_cpu *cpu;
    frl_part *part;
    const frl_layer *members[FRL_CPU_MOST_PIPED_LAYERS];
    const frl_layer *heads[FRL_CPU_MOST_SECTIONS];
    size_t member_count, head_count;
} fusion;

static bool follows_soon(const frl_layer *layer, const frl_layer *later)
{
    for (size_t i = 0; i < FARTHEST_USER && layer && layer != later; i++)
        layer = frl_layer_next(layer);
    return layer == later;
}

/* The one layer that uses the last member's result, perhaps twice; or NULL. */
static const frl_layer *only_user(const fusion *fused)
{
    const frl_tensor *y = frl_layer_output(fused->members[fused->member_count - 1], 0);
    const size_t uses = frl_tensor_use_count(y);
    const frl_layer *user = uses ? frl_tensor_user(y, 0) : NULL;
    if (!user || uses > 2 || frl_tensor_user(y, uses - 1) != user ||
        !follows_soon(frl_tensor_producer(y), user))
        return NULL;
    return frl_part_contains(fused->part, user) && frl_cpu_is_fast(fused->cpu, user) ? user : NULL;
}

static size_t weight_of(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_SELECT || frl_cpu_tensor_with_scales(layer) ? 2 : 1;
}

static void add_with_chain(fusion *fused, const frl_layer *head)
{
    size_t links = weight_of(head);
    fused->heads[fused->head_count++] = fused->members[fused->member_count++] = head;
    while (fused->member_count < FRL_CPU_MOST_PIPED_LAYERS) {
        const frl_tensor *value = frl_layer_output(fused->members[fused->member_count - 1], 0);
        const frl_layer *next = only_user(fused);
        links += next ? weight_of(next) : 0;
        if (!next || links > FRL_CPU_MOST_LINKS ||
            !frl_cpu_chain_can_take(next, value, !frl_cpu_is_elementwise(head)))
            break;
        fused->members[fused->member_count++] = next;
    }
}

static bool add_section(fusion *fused)
{
    const frl_layer *next = only_user(fused);
    if (!next || fused->head_count == FRL_CPU_MOST_SECTIONS ||
        fused->member_count + FRL_CPU_MOST_LINKS > FRL_CPU_MOST_PIPED_LAYERS ||
        !frl_cpu_can_pipe(fused->cpu, fused->heads[0]) || !frl_cpu_can_pipe(fused->cpu, next))
        return false;
    fused->heads[fused->head_count] = next;
    if (!frl_cpu_pipeline_pays(fused->cpu, fused->heads, fused->head_count + 1))
        return false;
    add_with_chain(fused, next);
    return true;
}

/* The operator that runs the first member together with its user, a reduction; or NULL. */
static const frl_cpu_op *add_reduction(fusion *fused)
{
    const frl_layer *head = fused->members[0];
    const frl_layer *next = fused->member_count == 1 ? only_user(fused) : NULL;
    const frl_cpu_op *op = NULL;
    if (next && frl_layer_op(head) == FRL_OP_RESIZE)
        op = frl_cpu_resize_with(head, next);
    else if (next && frl_layer_op(head) == FRL_OP_GRID_SAMPLE)
        op = frl_cpu_grid_sample_with(head, next);
    if (op && op->takes_chain)
        add_with_chain(fused, next);
    else if (op)
        fused->members[fused->member_count++] = next;
    return op;
}

static frl_error *fuse_from(const frl_cpu *cpu, frl_part *part, const frl_layer *head)
{
    fusion fused = {cpu, part};
    add_with_chain(&fused, head);
    const frl_cpu_op *reducing = add_reduction(&fused);
    if (reducing)
        return frl_part_substitute(part, frl_op_name(frl_layer_op(head)), fused.member_count,
                                   fused.members, (void *)reducing, NULL);
    while (add_section(&fused))
        ;
    if (fused.member_count == 1)
        return NULL;
    const bool is_pipeline = fused.head_count > 1;
    char name[64];
    (void)snprintf(name, sizeof name, "%s %s", frl_op_name(frl_layer_op(head)),
                   is_pipeline ? "pipeline" : "chain");
    return frl_part_substitute(part, name, fused.member_count, fused.members,
                               is_pipeline ? (void *)&frl_cpu_pipeline_op : NULL, NULL);
}

frl_error *frl_cpu_rewrite(void *state, frl_part *part)
{
    const frl_cpu *cpu = state;
    for (size_t i = 0; i < frl_part_layer_count(part) && cpu->fuses; i++) {
        const frl_layer *layer = frl_part_layer(part, i);
        if (!frl_part_contains(part, layer) || !frl_cpu_is_fast(cpu, layer))
            continue;
        if (frl_layer_op(layer) == FRL_OP_FOURIER)
            FRL_TRY(frl_cpu_join_real_transform(part, layer));
        else if (frl_layer_op(layer) == FRL_OP_PAD)
            FRL_TRY(frl_cpu_join_gathered_sum(part, layer));
        else if (frl_cpu_op_of(layer)->takes_chain)
            FRL_TRY(fuse_from(cpu, part, layer));
    }
    return NULL;
}
