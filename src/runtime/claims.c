#include "runtime/claims.h"

#include "graph/constant.h"

enum {
    MOST_READERS_SEEN = 32,
};

typedef enum claim_state {
    HELD,
    NEEDED, /* held while the network lives */
    GIVEN_UP,
} claim_state;

struct frl_claim {
    frl_claim *next;
    frl_extent *extent;
    size_t index; /* in its stage */
    atomic_int state;
};

static frl_claim *find(const frl_stage *stage, const frl_extent *extent)
{
    return frl_name_map_get(&stage->claim_of_extent, (const char *)&extent->owner, sizeof(void *));
}

static bool change(frl_claim *claim, claim_state to)
{
    return atomic_compare_exchange_strong(&claim->state, &(int){HELD}, to);
}

/* ---- Making and ending ---- */

typedef struct claimant {
    frl_stage *stage;
    bool is_needed; /* since one plan may pack it in one way, and the next in another */
} claimant;

static frl_error *claim_extent(void *user, frl_extent *extent)
{
    const claimant *self = user;
    frl_stage *stage = self->stage;
    frl_claim *claim = find(stage, extent);
    if (!claim) {
        frl_name_map *map = &stage->claim_of_extent;
        claim = frl_arena_allocate(map->arena, 1, sizeof *claim);
        if (!claim)
            return frl_out_of_memory();
        *claim = (frl_claim){stage->claims, extent->owner, map->count};
        if (!frl_name_map_put(map, (const char *)&claim->extent, sizeof(void *), claim))
            return frl_out_of_memory();
        FRL_TRY(frl_extent_hold(extent));
        stage->claims = claim;
    }
    if (self->is_needed)
        change(claim, NEEDED);
    return NULL;
}

/* Whether some shapes make the layer a mere copy, as a length of 1 does to a slice. */
static bool may_vanish(frl_op op)
{
    return op == FRL_OP_SLICE || op == FRL_OP_CONCAT || op == FRL_OP_PAD ||
           op == FRL_OP_BROADCAST || op == FRL_OP_SELECT;
}

static bool only_rearranges(frl_op op)
{
    return op == FRL_OP_RESHAPE || op == FRL_OP_SQUEEZE || op == FRL_OP_UNSQUEEZE ||
           op == FRL_OP_FLATTEN || op == FRL_OP_TRANSPOSE;
}

static bool is_affine(const frl_layer *layer)
{
    return layer->op == FRL_OP_BATCH_NORM ||
           (layer->op == FRL_OP_BINARY &&
            (frl_input(layer, 0)->is_constant || frl_input(layer, 1)->is_constant));
}

/* Whether arithmetic after `x` is folded into the weights that made it in some shapes only. */
static bool folds_by_chance(const frl_tensor *x, bool is_past_vanishing, int *fuel)
{
    FRL_EACH_USE (use, x) {
        const frl_layer *reader = use->layer;
        if (!reader || --*fuel < 0)
            continue;
        if (is_affine(reader) && is_past_vanishing)
            return true;
        bool passes = is_affine(reader) || may_vanish(reader->op) || only_rearranges(reader->op);
        if (passes &&
            folds_by_chance(reader->outputs[0], is_past_vanishing || may_vanish(reader->op), fuel))
            return true;
    }
    return false;
}

static frl_error *claim_branch(frl_stage *stage, const frl_graph *body);

static frl_error *claim_layer(claimant self, const frl_layer *layer)
{
    self.is_needed |= layer->op == FRL_OP_IF;
    if (self.stage->shapes_vary && layer->output_count)
        self.is_needed |= folds_by_chance(layer->outputs[0], false, &(int){MOST_READERS_SEEN});
    FRL_EACH_OPERAND (use, layer)
        FRL_TRY(frl_constant_each_extent(use->tensor, claim_extent, &self));
    FRL_TRY(claim_branch(self.stage, frl_layer_graph(layer, FRL_ATTR_BODY)));
    return claim_branch(self.stage, frl_layer_graph(layer, FRL_ATTR_ELSE));
}

static frl_error *claim_branch(frl_stage *stage, const frl_graph *body)
{
    if (!body)
        return NULL;
    claimant self = {stage, true};
    FRL_EACH_LAYER (layer, body)
        FRL_TRY(claim_layer(self, layer));
    for (size_t i = 0; i < body->output_count; i++)
        FRL_TRY(frl_constant_each_extent(frl_graph_result(body, i), claim_extent, &self));
    return NULL;
}

frl_error *frl_claims_make(frl_network *network)
{
    for (size_t i = 0; i < network->stage_count; i++) {
        frl_stage *stage = network->stages[i];
        stage->claim_of_extent.arena = &network->builder.arena;
        for (size_t j = 0; j < stage->layer_count && stage->kind == FRL_STAGE_LAYERS; j++)
            FRL_TRY(claim_layer((claimant){stage}, stage->layers[j]));
    }
    return NULL;
}

void frl_claims_end(const frl_stage *stage)
{
    for (frl_claim *claim = stage->claims; claim; claim = claim->next) {
        if (atomic_exchange(&claim->state, GIVEN_UP) != GIVEN_UP)
            frl_extent_let_go(claim->extent);
    }
}

/* ---- While a plan is built ---- */

static frl_error *count_use(void *user, frl_extent *extent)
{
    frl_plan *plan = user;
    const frl_claim *claim = find(plan->stage, extent);
    if (claim)
        plan->unsettled_uses[claim->index]++;
    return NULL;
}

void frl_claims_count_uses(frl_plan *plan)
{
    size_t count = plan->stage->claim_of_extent.count;
    plan->unsettled_uses = count ? frl_graph_allocate(plan->graph, count, sizeof(size_t)) : NULL;
    if (!plan->unsettled_uses)
        return;
    FRL_EACH_LAYER (layer, plan->graph) {
        FRL_EACH_OPERAND (use, layer)
            frl_constant_each_extent(use->tensor, count_use, plan);
    }
}

static frl_error *settle_use(void *user, frl_extent *extent)
{
    frl_plan *plan = user;
    frl_claim *claim = find(plan->stage, extent);
    if (claim && --plan->unsettled_uses[claim->index] == 0 && change(claim, GIVEN_UP))
        frl_extent_let_go(extent);
    return NULL;
}

static frl_error *need_later(void *user, frl_extent *extent)
{
    const frl_plan *plan = user;
    frl_claim *claim = find(plan->stage, extent);
    if (claim)
        change(claim, NEEDED);
    return NULL;
}

void frl_claims_settle(frl_plan *plan, const frl_tensor *operand, bool is_needed_later)
{
    if (operand && plan->unsettled_uses)
        frl_constant_each_extent(operand, is_needed_later ? need_later : settle_use, plan);
}
