/* Sorting a stage's layers into those of a decoding plan and those of its prologue. */
#include "graph/compose.h"
#include "graph/constant.h"
#include "graph/edit.h"
#include "passes/passes.h"
#include "runtime/caches/decoding.h"

enum {
    MOST_OPERANDS = 32,
    /* The most that the prologue computes, or reads, where the plan could do so instead. */
    SMALL_BYTES = 16 * 1024,
    LONGEST_BORROWING = 64,
    /* The passes treat an axis of one or two differently, so the graph's length is at least this.
     */
    LEAST_LENGTH = 8,
};

typedef enum standing {
    STEADY, /* the plan computes it, in one shape */
    EARLY,  /* the prologue computes it */
    LOOSE,  /* a cache, or what attention makes of one. Only the passes see its values */
} standing;

typedef struct scope scope;

/* What became of one of the stage's tensors. */
typedef struct trace {
    standing is;
    frl_tensor *planned; /* unless it is EARLY */
    frl_tensor *early;   /* in the prologue, where a LOOSE one is an outline */
    /* The prologue can also compute a STEADY one, from so many layers; 0 if not. */
    int borrowing;
    const frl_tensor *source;
    const scope *home;
    size_t port;
} trace;

/* The stage, or a branch within it. */
struct scope {
    frl_decoding_maker *maker;
    frl_copier copier;
    trace *traces;
};

bool frl_decoding_refuse(const frl_decoding_maker *maker, const frl_layer *layer, const char *why)
{
    frl_graph *graph = maker->plan->graph;
    const frl_error *cause = maker->prologue.builder.error;
    graph->origins = layer ? layer->origins : (frl_origins){0};
    return frl_graph_fail(graph, FRL_ERROR_UNSUPPORTED, "%s",
                          cause ? frl_error_message(cause) : why);
}

frl_tensor *frl_decoding_feed(frl_decoding_maker *maker, const frl_tensor *tensor)
{
    frl_graph *graph = maker->plan->graph;
    if (!frl_prologue_guard(&maker->prologue, tensor, false))
        return NULL;
    const char *key = (const char *)&tensor->id;
    frl_tensor *input = frl_name_map_get(&maker->fed, key, sizeof tensor->id);
    if (input)
        return input;
    const size_t index = graph->input_count - maker->plan->stage->input_count - FRL_DECODING_FEEDS;
    const frl_tensor **feeds =
        frl_graph_grow(graph, (void *)maker->decoding->feeds, index, sizeof(void *));
    const frl_tensor *like = frl_probe(&maker->prologue, tensor, FRL_LONGER_PROBE);
    input = frl_graph_add_input(graph, "prologue", like->type, like->rank, like->dims);
    if (!feeds || !input || !frl_name_map_put(&maker->fed, key, sizeof tensor->id, input))
        return NULL;
    frl_tensor_encode_like(input, like);
    feeds[index] = tensor;
    maker->decoding->feeds = feeds;
    return input;
}

/* ---- One tensor, in either graph ---- */

static trace *trace_of(const scope *self, const frl_tensor *tensor)
{
    trace *found = &self->traces[tensor->id];
    if (tensor->is_constant && !found->planned)
        found->planned = frl_copy_of(&self->copier, tensor);
    return found;
}

static frl_tensor *plan_constant(frl_graph *graph, frl_tensor *probe)
{
    const void *values = frl_constant_values(probe);
    frl_tensor *constant =
        values ? frl_graph_add_constant(graph, probe->type, probe->rank, probe->dims, values)
               : NULL;
    frl_tensor_encode_like(constant, probe);
    if (constant)
        constant->varies_with_plan = true;
    return constant;
}

/* An attribute must have some value, even if it varies. */
static frl_tensor *in_plan(const scope *self, const trace *of, bool is_attribute)
{
    frl_prologue_maker *prologue = &self->maker->prologue;
    if (of->is != EARLY)
        return of->planned;
    const bool stays = frl_values_stay(prologue, of->early);
    if (stays && !frl_prologue_guard(prologue, of->early, true))
        return NULL;
    return stays || is_attribute
               ? plan_constant(self->copier.graph, frl_probe(prologue, of->early, FRL_LONGER_PROBE))
               : frl_decoding_feed(self->maker, of->early);
}

static frl_tensor *add_steady_input(frl_prologue_maker *prologue, frl_prologue_input source,
                                    const frl_tensor *like)
{
    frl_tensor shape = *like;
    shape.data = NULL;
    return frl_prologue_add_input(prologue, source, (const frl_tensor *[]){&shape, &shape});
}

static frl_tensor *in_prologue(const scope *self, trace *of);

static frl_tensor **add_to_prologue(const scope *self, const frl_layer *layer, bool as_outline)
{
    frl_prologue_maker *prologue = &self->maker->prologue;
    frl_tensor *operands[MOST_OPERANDS];
    size_t count = 0;
    FRL_EACH_OPERAND (use, layer) {
        trace *of = trace_of(self, use->tensor);
        if (count == MOST_OPERANDS)
            return NULL;
        const bool is_input = use >= layer->inputs && use < layer->inputs + layer->input_count;
        operands[count++] =
            as_outline && is_input && of->is == STEADY
                ? add_steady_input(prologue, (frl_prologue_input){FRL_NO_PORT}, of->planned)
                : in_prologue(self, of);
    }
    return frl_prologue_add_layer(prologue, layer, operands);
}

static frl_tensor *in_prologue(const scope *self, trace *of)
{
    frl_prologue_maker *prologue = &self->maker->prologue;
    if (of->early)
        return of->early;
    if (of->planned->is_constant)
        return of->early = frl_prologue_add_constant(prologue, of->planned);
    if (!of->borrowing)
        return NULL;
    const frl_layer *layer = of->source->producer;
    if (!of->home)
        return of->early =
                   add_steady_input(prologue, (frl_prologue_input){of->port, true}, of->planned);
    frl_tensor **outputs = add_to_prologue(of->home, layer, false);
    for (size_t i = 0; outputs && i < layer->output_count; i++)
        of->early = layer->outputs[i] == of->source ? outputs[i] : of->early;
    return of->early;
}

/* ---- One layer ---- */

/* Of a layer's operands. */
typedef struct survey {
    bool follows_length; /* any is EARLY or LOOSE */
    bool has_loose;
    bool shapes_vary;
    bool attributes_vary;
    bool has_unknown; /* the probes lack its values */
    bool has_large;
    bool has_own; /* only the plan can compute it */
    int borrowing;
} survey;

static survey survey_of(const scope *self, const frl_layer *layer)
{
    const frl_prologue_maker *prologue = &self->maker->prologue;
    survey found = {0};
    FRL_EACH_OPERAND (use, layer) {
        const trace *of = trace_of(self, use->tensor);
        const frl_tensor *seen =
            of->is == STEADY ? of->planned : frl_probe(prologue, of->early, FRL_LONGER_PROBE);
        if (!seen)
            continue;
        found.follows_length |= of->is != STEADY;
        found.has_loose |= of->is == LOOSE;
        found.shapes_vary |= of->is != STEADY && frl_shape_varies(prologue, of->early);
        found.has_unknown |= !seen->is_constant;
        found.has_large |= of->is == STEADY && frl_tensor_bytes(seen) > SMALL_BYTES;
        found.has_own |= of->is == STEADY && (seen->is_constant ? seen->is_costly : !of->borrowing);
        found.borrowing = FRL_MAX(found.borrowing, of->borrowing);
    }
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
        const trace *of = attribute->bound.tensor ? trace_of(self, attribute->bound.tensor) : NULL;
        found.attributes_vary |= of && of->is == EARLY && !frl_values_stay(prologue, of->early);
    }
    return found;
}

static bool is_cheap(const frl_layer *layer)
{
    return layer->op != FRL_OP_MATMUL && layer->op != FRL_OP_CONV && layer->op != FRL_OP_IF &&
           layer->op != FRL_OP_CUSTOM && layer->op != FRL_OP_CACHED_ATTENTION;
}

/* Copies the layer into the plan's graph, with STEADY outputs. */
static bool plan_layer(const scope *self, const frl_layer *layer, survey operands)
{
    frl_tensor **copies = self->copier.copies;
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
        const frl_tensor *bound = attribute->bound.tensor;
        if (bound && !(copies[bound->id] = in_plan(self, trace_of(self, bound), true)))
            return false;
    }
    for (size_t i = 0; i < layer->input_count; i++) {
        const frl_tensor *input = frl_input(layer, i);
        if (input && !(copies[input->id] = in_plan(self, trace_of(self, input), false)))
            return false;
    }
    frl_copy_layer(&self->copier, layer);
    const bool lends = is_cheap(layer) && !operands.has_loose && !operands.has_own &&
                       !operands.has_large && operands.borrowing < LONGEST_BORROWING;
    for (size_t i = 0; i < layer->output_count; i++) {
        frl_tensor *output = copies[layer->outputs[i]->id];
        if (frl_graph_failed(self->copier.graph) || !frl_tensor_has_shape(output))
            return false;
        output->varies_with_plan = output->is_constant;
        const bool is_small = frl_tensor_bytes(output) <= SMALL_BYTES;
        self->traces[layer->outputs[i]->id] = (trace){
            STEADY, output, NULL, lends && is_small ? operands.borrowing + 1 : 0, layer->outputs[i],
            self};
    }
    return true;
}

static bool add_early(const scope *self, const frl_layer *layer)
{
    frl_tensor **outputs = add_to_prologue(self, layer, false);
    for (size_t i = 0; outputs && i < layer->output_count; i++)
        self->traces[layer->outputs[i]->id] = (trace){EARLY, NULL, outputs[i]};
    return outputs != NULL;
}

/* How many elements there are for each step along the axis that varies. */
static int64_t stride_of_length(const frl_prologue_maker *prologue, const frl_tensor *outline)
{
    const frl_tensor *shorter = frl_probe(prologue, outline, FRL_SHORTER_PROBE);
    const frl_tensor *longer = frl_probe(prologue, outline, FRL_LONGER_PROBE);
    int64_t stride = 1;
    for (int axis = longer->rank; axis-- > 0 && longer->dims[axis] == shorter->dims[axis];)
        stride *= longer->dims[axis];
    return stride;
}

/* The passes see a loose layer at one length. Is it the same layer at every other? */
static bool means_the_same(const scope *self, const frl_layer *layer, survey operands,
                           const frl_tensor *outline)
{
    const frl_prologue_maker *prologue = &self->maker->prologue;
    const trace *x = trace_of(self, frl_input(layer, 0));
    if (layer->op == FRL_OP_RESHAPE || layer->op == FRL_OP_FLATTEN)
        return x->is == LOOSE &&
               stride_of_length(prologue, x->early) == stride_of_length(prologue, outline);
    if (layer->op == FRL_OP_SLICE && operands.attributes_vary)
        return x->is == LOOSE &&
               frl_same_shape(x->planned, self->traces[layer->outputs[0]->id].planned);
    return !operands.attributes_vary || layer->op == FRL_OP_BROADCAST || layer->op == FRL_OP_APPEND;
}

static bool is_plan_input(const frl_tensor *tensor)
{
    return !tensor->producer && !tensor->is_constant;
}

/* A concatenation onto a past becomes an APPEND, which the passes leave alone. */
static void append_instead(const scope *self, const frl_layer *layer)
{
    trace *present = &self->traces[layer->outputs[0]->id];
    frl_layer *concat = present->planned->producer;
    if (!concat || concat->op != FRL_OP_CONCAT || concat->input_count != 2 ||
        frl_layer_int(concat, FRL_ATTR_AXIS) != FRL_CACHE_POSITIONS ||
        trace_of(self, frl_input(layer, 0))->is != LOOSE ||
        !is_plan_input(frl_before_widening(frl_input(concat, 0))))
        return;
    frl_graph *graph = concat->graph;
    frl_tensor *past = frl_input(concat, 0);
    graph->origins = layer->origins;
    frl_tensor *ends = frl_make_with(FRL_OP_BROADCAST, frl_make_scalar(graph, FRL_INT64, INT32_MAX),
                                     FRL_ATTR_SHAPE, 1, past->dims);
    frl_layer *append =
        frl_layer_begin(graph, FRL_OP_APPEND, FRL_TENSORS(past, frl_input(concat, 1), ends));
    frl_layer_set_int(append, FRL_ATTR_COUNT, present->planned->dims[FRL_CACHE_POSITIONS]);
    frl_tensor *appended = frl_layer_end(append);
    present->planned = appended ? appended : present->planned;
    graph->origins = (frl_origins){0};
}

/* For a layer of the plan's graph whose operands vary in shape. The passes must do away with it. */
static bool add_outline(const scope *self, const frl_layer *layer, survey operands)
{
    frl_prologue_maker *prologue = &self->maker->prologue;
    frl_tensor **outlines = add_to_prologue(self, layer, true);
    if (!outlines || !means_the_same(self, layer, operands, outlines[0]))
        return false;
    for (size_t i = 0; i < layer->output_count; i++) {
        trace *output = &self->traces[layer->outputs[i]->id];
        output->borrowing = 0;
        if (frl_shape_varies(prologue, outlines[i]))
            *output = (trace){LOOSE, output->planned, outlines[i]};
        /* A cast has its operand's shape, which for a past is not the present's. */
        if ((layer->op != FRL_OP_CAST && !frl_prologue_guard(prologue, outlines[i], false)) ||
            (output->is == LOOSE && output->planned->is_constant))
            return false;
    }
    if (layer->op == FRL_OP_CONCAT)
        append_instead(self, layer);
    const frl_layer *planned = self->traces[layer->outputs[0]->id].planned->producer;
    if (planned && planned->op == FRL_OP_APPEND && !prologue->prologue->present)
        prologue->prologue->present = outlines[0];
    return true;
}

static bool open_scope(scope *self, frl_decoding_maker *maker, const frl_graph *source)
{
    *self = (scope){
        maker, frl_copier_begin(maker->plan->graph, source),
        frl_arena_allocate(&maker->prologue.builder.arena, source->tensor_count, sizeof(trace))};
    return self->copier.copies && self->traces;
}

static bool trace_layer(const scope *self, const frl_layer *layer);

static bool trace_branch(const scope *self, const frl_layer *layer)
{
    const frl_tensor *condition = in_plan(self, trace_of(self, frl_input(layer, 0)), false);
    scope *inner = frl_arena_allocate(&self->maker->prologue.builder.arena, 1, sizeof *inner);
    if (!condition || !condition->data || frl_tensor_count(condition) != 1 || !inner)
        return false;
    const bool holds = frl_load_int(condition->data, FRL_BOOL, 0);
    const frl_graph *body = frl_layer_graph(layer, holds ? FRL_ATTR_BODY : FRL_ATTR_ELSE);
    if (!open_scope(inner, self->maker, body))
        return false;
    for (size_t i = 0; i < body->input_count; i++)
        inner->traces[frl_graph_input(body, i)->id] = *trace_of(self, frl_input(layer, i + 1));
    FRL_EACH_LAYER (each, body) {
        /* A branch's float16 layers have not been widened yet. */
        if (frl_type_is_short_float(each->outputs[0]->type) || !trace_layer(inner, each))
            return false;
    }
    for (size_t i = 0; i < layer->output_count; i++)
        self->traces[layer->outputs[i]->id] = *trace_of(inner, frl_graph_result(body, i));
    return true;
}

static bool place_layer(const scope *self, const frl_layer *layer)
{
    const survey operands = survey_of(self, layer);
    const bool varies = operands.shapes_vary || operands.attributes_vary;
    if (frl_graph_failed(self->copier.graph))
        return false;
    if (!operands.follows_length)
        return plan_layer(self, layer, operands);
    if (layer->op == FRL_OP_IF)
        return trace_branch(self, layer);
    if (layer->op == FRL_OP_CUSTOM)
        return false;
    if (layer->op == FRL_OP_SHAPE || (!operands.has_loose && !operands.has_own &&
                                      (varies || (!operands.has_unknown && !operands.has_large))))
        return add_early(self, layer);
    if (varies && !operands.shapes_vary)
        return false;
    return plan_layer(self, layer, operands) && (!varies || add_outline(self, layer, operands));
}

static bool trace_layer(const scope *self, const frl_layer *layer)
{
    return place_layer(self, layer) ||
           frl_decoding_refuse(self->maker, layer, "it depends on the cache's length");
}

/* ---- The inputs, and the probes' ---- */

int64_t frl_decoding_tokens(const frl_stage *stage, const frl_tensor *const *inputs)
{
    int64_t fewest = INT64_MAX;
    for (size_t i = 0; i < stage->input_count; i++) {
        const frl_tensor *declared = stage->inputs[i].tensor;
        const frl_tensor *given = inputs[i];
        /* A model for one token at a time may say so in its shapes. */
        if (declared->rank == 2 && declared->dims[1] == 1 && !declared->producer)
            return 1;
        for (int axis = 1; axis < given->rank && !stage->inputs[i].is_past; axis++) {
            if (given->dims[axis] &&
                (declared->rank != given->rank || declared->dims[axis] == FRL_OPEN))
                fewest = FRL_MIN(fewest, given->dims[axis]);
        }
    }
    return fewest == INT64_MAX ? 1 : fewest;
}

/* A guess at what the caller changes from step to step. */
typedef struct lengths {
    int64_t past, tokens;
    int64_t total; /* with the new tokens, as in the width of a mask */
} lengths;

/* The size of an open last axis, or the value of a keyed integer. Otherwise 0. */
static int64_t length_in(const frl_link *link, const frl_tensor *given)
{
    if (link->keyed)
        return frl_tensor_count(given) == 1 && !frl_type_is_float(given->type) &&
                       given->type != FRL_BOOL
                   ? frl_load_int(given->data, given->type, 0)
                   : 0;
    const int last = given->rank - 1;
    const bool is_open =
        last >= 0 && (link->tensor->rank != given->rank || link->tensor->dims[last] == FRL_OPEN);
    return is_open && !link->is_past ? given->dims[last] : 0;
}

/* A past with room to spare is longer than the total. */
static lengths guess_lengths(const frl_stage *stage, const frl_tensor *const *inputs)
{
    lengths found = {.tokens = frl_decoding_tokens(stage, inputs)};
    for (size_t i = 0; i < stage->input_count; i++)
        found.past = stage->inputs[i].is_past ? inputs[i]->dims[FRL_CACHE_POSITIONS] : found.past;
    for (size_t i = 0; i < stage->input_count; i++) {
        const int64_t length = length_in(&stage->inputs[i], inputs[i]);
        if (length > found.tokens && length <= found.past + found.tokens)
            found.total = FRL_MAX(found.total, length);
    }
    return found;
}

/* The input as it would be `lead` positions later. It has data only if it is keyed. */
static frl_tensor *shift_input(frl_arena *arena, const frl_link *link, const frl_tensor *given,
                               int64_t total, int64_t lead)
{
    frl_tensor *shifted = frl_arena_copy(arena, given, sizeof *given);
    int64_t *value = frl_arena_allocate(arena, 1, sizeof *value);
    if (!shifted || !value)
        return NULL;
    shifted->data = link->keyed ? given->data : NULL;
    if (link->is_past) {
        shifted->dims[FRL_CACHE_POSITIONS] += lead;
    } else if (total && length_in(link, given) == total && link->keyed) {
        frl_store_int(value, given->type, 0, total + lead);
        shifted->data = value;
    } else if (total && length_in(link, given) == total) {
        shifted->dims[given->rank - 1] += lead;
    }
    return shifted;
}

static bool trace_input(const scope *self, size_t port, const frl_tensor *const *probes)
{
    const frl_link *link = &self->maker->plan->stage->inputs[port];
    const frl_tensor *shorter = probes[FRL_SHORTER_PROBE];
    const frl_tensor *longer = probes[FRL_LONGER_PROBE];
    const bool varies = !frl_same_shape(shorter, longer) || shorter->data != longer->data;
    frl_tensor *input = frl_copy_as_input(&self->copier, link->tensor);
    trace *of = &self->traces[link->tensor->id];
    *of = (trace){STEADY, input, NULL, frl_tensor_bytes(longer) <= SMALL_BYTES, link->tensor};
    of->port = port;
    /* The plan never reads an input that the prologue takes. */
    if (varies && !link->is_past)
        frl_tensor_set_shape(input, 1, (int64_t[]){0});
    else
        frl_tensor_set_shape(input, longer->rank, longer->dims);
    if (varies) {
        of->is = link->is_past ? LOOSE : EARLY;
        of->early = frl_prologue_add_input(&self->maker->prologue,
                                           (frl_prologue_input){port, !link->is_past}, probes);
    } else if (link->keyed) {
        frl_tensor keyed = *longer;
        keyed.is_constant = true;
        of->planned = plan_constant(self->copier.graph, &keyed);
    }
    return of->planned && (!varies || of->early) && !frl_graph_failed(self->copier.graph);
}

static bool mark_varying_words(frl_decoding_maker *maker, const frl_plan_request *request,
                               const frl_tensor **const *inputs)
{
    const size_t length = request->key_length;
    int64_t *keys = frl_arena_allocate(&maker->prologue.builder.arena, 2 * length, sizeof *keys);
    bool *varies = frl_graph_allocate(maker->plan->graph, length, sizeof *varies);
    if (!keys || !varies)
        return false;
    for (size_t i = 0; i < FRL_PROBE_COUNT; i++)
        frl_plan_key(maker->plan->stage, &(frl_plan_request){inputs[i], request->kinds},
                     keys + i * length);
    for (size_t i = 0; i < length; i++)
        varies[i] = keys[i] != keys[length + i];
    maker->decoding->varying_words = varies;
    return true;
}

static bool trace_inputs(const scope *self, const frl_plan_request *request)
{
    const frl_stage *stage = self->maker->plan->stage;
    frl_arena *arena = &self->maker->prologue.builder.arena;
    const lengths now = guess_lengths(stage, request->inputs);
    /* A model may have no position after this one. */
    const int64_t lead = FRL_MAX(LEAST_LENGTH - now.past, 0);
    const frl_tensor **inputs[FRL_PROBE_COUNT];
    for (int probe = 0; probe < FRL_PROBE_COUNT; probe++) {
        inputs[probe] = frl_arena_allocate(arena, stage->input_count, sizeof(void *));
        for (size_t i = 0; i < stage->input_count; i++) {
            if (!inputs[probe] ||
                !(inputs[probe][i] = shift_input(arena, &stage->inputs[i], request->inputs[i],
                                                 now.total, lead + probe - FRL_LONGER_PROBE)))
                return false;
        }
    }
    for (size_t i = 0; i < stage->input_count; i++) {
        if (!trace_input(self, i, (const frl_tensor *[]){inputs[0][i], inputs[1][i]}))
            return false;
    }
    frl_graph *graph = self->copier.graph;
    frl_graph_add_input(graph, "length", FRL_INT64, 1, (int64_t[]){1});
    frl_tensor *sizes = frl_graph_add_input(graph, "sizes", FRL_INT64, 1, (int64_t[]){2});
    if (sizes)
        sizes->gives_sizes = true;
    return sizes && mark_varying_words(self->maker, request, inputs);
}

/* ---- The whole ---- */

static bool trace_stage(frl_decoding_maker *maker, const frl_plan_request *request)
{
    frl_plan *plan = maker->plan;
    const frl_stage *stage = plan->stage;
    scope self;
    if (!open_scope(&self, maker, stage->layers[0]->graph) || !trace_inputs(&self, request))
        return false;
    plan->copies = self.copier.copies;
    for (size_t i = 0; i < stage->layer_count; i++) {
        const frl_layer *layer = stage->layers[i];
        plan->builder.budget.mode = layer->is_deferred    ? FRL_FOLD_NOTHING
                                    : stage->is_wanted[i] ? FRL_FOLD_ALL
                                                          : FRL_FOLD_AFFORDABLE;
        if (!trace_layer(&self, layer))
            return false;
    }
    for (size_t i = 0; i < stage->output_count; i++) {
        frl_graph_add_output(plan->graph, NULL,
                             in_plan(&self, trace_of(&self, stage->outputs[i].tensor), false));
        if (frl_graph_failed(plan->graph))
            return false;
        plan->graph->outputs[i]->declared.exactness = stage->outputs[i].tensor->exactness;
    }
    frl_remove_dead(plan->graph);
    return maker->decoding->prologue.present != NULL;
}

static void free_prologue(void *prologue)
{
    frl_builder_free(&((frl_prologue *)prologue)->builder);
}

void frl_decoding_specialise(frl_plan *plan, const frl_plan_request *request)
{
    frl_decoding *decoding = plan->decoding = frl_graph_allocate(plan->graph, 1, sizeof *decoding);
    if (!decoding)
        return;
    frl_decoding_maker maker = {plan, decoding, .fed.arena = &maker.prologue.builder.arena};
    const bool has_begun = frl_prologue_begin(&maker.prologue, &decoding->prologue, &plan->builder);
    if (frl_plan_defer(plan, free_prologue, &decoding->prologue) && has_begun &&
        trace_stage(&maker, request)) {
        plan->builder.budget.mode = FRL_FOLD_REWRITES;
        frl_restore_atan2(plan->graph);
        frl_optimise(plan->graph);
        frl_decoding_attend(&maker);
    } else {
        frl_decoding_refuse(&maker, NULL, "no cache is appended to");
    }
    frl_prologue_end(&maker.prologue);
}
