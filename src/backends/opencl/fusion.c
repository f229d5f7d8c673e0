/* Which layers become one launch: a kernel, the elementwise layers after it, and any among those
 * that put its rows in another order. epilogue.c writes the source of those. A step of decoding is
 * bound by its launches, so its kernels also take in the norm or the rotation before them. */
#include <stdio.h>

#include "kernel.h"

enum {
    /* A kernel may have only 1024 bytes of arguments, and each layer's broadcasts are among them.
     */
    MOST_COMPUTED = 4,
    USUAL_ARGUMENT_BYTES = 1024,
    MOST_BEFORE = 8, /* members that are added before the kernel, or beside it */
};

/* The elementwise layer that alone uses the result, element for element; or NULL. */
static const frl_layer *follower_of(const frl_part *part, const frl_tensor *y)
{
    const size_t uses = frl_tensor_use_count(y);
    const frl_layer *user = uses && uses <= 2 ? frl_tensor_user(y, 0) : NULL;
    if (!frl_part_contains(part, user) || frl_tensor_user(y, uses - 1) != user ||
        !frl_cl_is_elementwise(user))
        return NULL;
    if (frl_layer_op(user) == FRL_OP_TABLE && frl_layer_input(user, 1) == y)
        return NULL;
    return frl_tensor_count(frl_layer_output(user, 0)) == frl_tensor_count(y) ? user : NULL;
}

/* The layer that alone uses the result, if it only regroups its rows for a follower; or NULL. */
static const frl_layer *reshape_of(const frl_part *part, const frl_tensor *y)
{
    const frl_layer *user = frl_tensor_use_count(y) == 1 ? frl_tensor_user(y, 0) : NULL;
    if (!frl_part_contains(part, user) || frl_layer_op(user) != FRL_OP_RESHAPE)
        return NULL;
    const frl_tensor *reshaped = frl_layer_output(user, 0);
    return frl_cl_last_dim(reshaped) == frl_cl_last_dim(y) && follower_of(part, reshaped) ? user
                                                                                          : NULL;
}

/* Adds to the first member, and returns how many there then are. */
static size_t extend(const frl_cl *cl, const frl_part *part, const frl_layer **members)
{
    const size_t most = cl->device.argument_bytes < USUAL_ARGUMENT_BYTES ? 2 : MOST_COMPUTED;
    size_t count = 1;
    bool is_relocated = false;
    for (size_t computed = 1; computed < most; computed++) {
        const frl_tensor *y = frl_layer_output(members[count - 1], 0);
        members[count] = follower_of(part, y);
        size_t added = members[count] != NULL;
        if (!added && !is_relocated && cl->specialises) {
            added = frl_cl_find_relocation(cl, part, y, members + count,
                                           FRL_CL_MOST_MEMBERS - MOST_BEFORE - 2 * MOST_COMPUTED -
                                               count);
            is_relocated = true;
        }
        if (!added && (members[count] = reshape_of(part, y))) {
            members[count + 1] = follower_of(part, frl_layer_output(members[count], 0));
            added = 2;
        }
        if (!added)
            break;
        count += added;
    }
    return count;
}

static bool lists(const frl_layer *const *members, size_t count, const frl_layer *layer)
{
    for (size_t i = 0; i < count; i++) {
        if (members[i] == layer)
            return true;
    }
    return false;
}

/* The layer that gives the tensor, if that is used by the members alone; or NULL. */
static const frl_layer *sole_source(const frl_part *part, const frl_layer *const *members,
                                    size_t count, const frl_tensor *x)
{
    for (size_t use = 0; use < frl_tensor_use_count(x); use++) {
        if (!lists(members, count, frl_tensor_user(x, use)))
            return NULL;
    }
    return frl_part_contains(part, frl_tensor_producer(x)) ? frl_tensor_producer(x) : NULL;
}

/* Adds another product of the same input, if its result joins the chain at once or after one layer,
 * as in a gated feed-forward block. */
static size_t add_twin(const frl_part *part, const frl_layer **members, size_t count)
{
    const frl_tensor *x = frl_layer_input(members[0], 0);
    for (size_t i = 0; i < count; i++) {
        if (frl_cl_relocates(members[i]))
            return count;
    }
    for (size_t use = 0; use < frl_tensor_use_count(x); use++) {
        const frl_layer *twin = frl_tensor_user(x, use);
        if (twin == members[0] || !frl_part_contains(part, twin) ||
            !frl_cl_are_twins(members[0], twin))
            continue;
        members[count] = twin;
        for (size_t end = count + 1; end <= count + 2 && members[end - 1]; end++) {
            members[end] = follower_of(part, frl_layer_output(members[end - 1], 0));
            if (lists(members, count, members[end]))
                return end;
        }
    }
    return count;
}

/* Adds the ROTARY that gives an operand of attention, and a reshaping of its rows between them. */
static size_t add_rotary(const frl_part *part, const frl_layer **members, size_t count,
                         size_t index)
{
    const frl_tensor *x = frl_layer_input(members[0], index);
    for (size_t other = 0; other < frl_layer_input_count(members[0]); other++) {
        if (other != index && frl_layer_input(members[0], other) == x)
            return count;
    }
    const frl_layer *source = members[count] = sole_source(part, members, 1, x);
    size_t end = count + 1;
    if (source && frl_layer_op(source) == FRL_OP_RESHAPE)
        source = members[end++] = sole_source(part, members + count, 1, frl_layer_input(source, 0));
    const bool is_rotary = source && frl_layer_op(source) == FRL_OP_ROTARY &&
                           frl_cl_last_dim(frl_layer_input(source, 0)) == frl_cl_last_dim(x);
    return is_rotary ? end : count;
}

static size_t add_preparation(const frl_cl *cl, const frl_part *part, const frl_layer **members,
                              size_t count)
{
    if (cl->device.argument_bytes < USUAL_ARGUMENT_BYTES || !cl->specialises)
        return count;
    if (frl_layer_op(members[0]) == FRL_OP_CACHED_ATTENTION && frl_cl_appends(members[0]) &&
        count == 1)
        return add_rotary(part, members, add_rotary(part, members, count, FRL_ATTENTION_QUERIES),
                          FRL_ATTENTION_KEYS);
    if (!frl_cl_multiplies_blocks(members[0]))
        return count;
    count = add_twin(part, members, count);
    const frl_tensor *x = frl_layer_input(members[0], 0);
    for (size_t use = 0; use < frl_tensor_use_count(x); use++) {
        const frl_layer *user = frl_tensor_user(x, use);
        if (!user || !frl_cl_multiplies_blocks(user) || frl_layer_input(user, 2) == x)
            return count;
    }
    members[count] = sole_source(part, members, count, x);
    return count + (members[count] && frl_cl_can_normalise_input(cl, members[count]));
}

frl_error *frl_cl_rewrite(void *state, frl_part *part)
{
    const frl_cl *cl = state;
    for (size_t i = 0; i < frl_part_layer_count(part) && cl->fuses; i++) {
        const frl_layer *members[FRL_CL_MOST_MEMBERS] = {frl_part_layer(part, i)};
        if (!frl_part_contains(part, members[0]) || !frl_cl_op_of(members[0])->finishes)
            continue;
        const size_t count = add_preparation(cl, part, members, extend(cl, part, members));
        char name[64];
        snprintf(name, sizeof name, "%s chain", frl_op_name(frl_layer_op(members[0])));
        if (count > 1)
            FRL_TRY(frl_part_substitute(part, name, count, members, (void *)members[0], NULL));
    }
    return NULL;
}
