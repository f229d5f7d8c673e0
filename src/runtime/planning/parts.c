/* Connected parts of one backend's layers, and the substitutions that it makes in them. */
#include "graph/edit.h"
#include "runtime/planning/plan.h"
#include "support/hash.h"

struct frl_part {
    frl_plan *plan;
    size_t count;
    frl_layer **layers;
    size_t fused_count;
    frl_layer **fused;
    frl_workload *workload; /* holds what `rewrite` reads and shares; NULL until it does */
    frl_part *next;
};

size_t frl_part_layer_count(const frl_part *part)
{
    return part->count;
}

const frl_layer *frl_part_layer(const frl_part *part, size_t index)
{
    return index < part->count ? part->layers[index] : NULL;
}

bool frl_part_contains(const frl_part *part, const frl_layer *layer)
{
    return layer && layer->annotation && frl_task_of(layer)->part == part &&
           frl_layer_is_linked(layer);
}

/* ---- Compiling ---- */

static uint64_t hash_operand(uint64_t hash, const frl_part *part, const frl_tensor *tensor)
{
    if (!tensor)
        return frl_hash_word(hash, 0);
    bool leaves = false;
    if (frl_part_contains(part, tensor->producer)) {
        FRL_EACH_USE (use, tensor)
            leaves |= !frl_part_contains(part, use->layer);
    }
    hash = frl_hash_word(frl_hash_word(hash, tensor->id + 1), leaves);
    hash = frl_hash_word(hash, frl_tensor_needs_exact(tensor));
    return frl_hash_bytes(hash, tensor->dims, (size_t)tensor->rank * sizeof *tensor->dims);
}

uint64_t frl_part_key(const frl_part *part)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < part->count; i++) {
        const frl_layer *layer = part->layers[i];
        hash = frl_hash_attributes(frl_hash_word(hash, frl_layer_key(layer)), layer);
        for (size_t j = 0; j < layer->input_count + layer->output_count; j++)
            hash = hash_operand(hash, part, frl_operand_at(layer, j));
    }
    return hash;
}

static void destroy_workload(void *workload)
{
    frl_workload_destroy(workload);
}

static frl_error *make_workload(frl_part *part)
{
    frl_plan *plan = part->plan;
    if (part->workload)
        return NULL;
    frl_workload *workload = frl_graph_allocate(plan->graph, 1, sizeof *workload);
    if (!workload)
        return frl_out_of_memory();
    *workload = (frl_workload){plan->network,
                               &plan->builder.arena,
                               &plan->resolver,
                               frl_task_of(part->layers[0])->backend,
                               plan->stage->shapes_vary,
                               .packing_varies = true};
    if (!frl_plan_defer(plan, destroy_workload, workload))
        return frl_out_of_memory();
    part->workload = workload;
    return NULL;
}

frl_error *frl_part_constant(frl_part *part, const frl_tensor *constant, const void **data)
{
    *data = NULL;
    FRL_TRY(make_workload(part));
    return frl_workload_constant(part->workload, constant, data);
}

frl_error *frl_part_share(frl_part *part, const frl_shared *shared, const void **memory)
{
    *memory = NULL;
    FRL_TRY(make_workload(part));
    return frl_workload_share(part->workload, shared, memory);
}

/* ---- Substitution ---- */

/* The layers to be fused, and those between them that read their results, carry these marks. */
typedef struct frl_group {
    size_t count;
    size_t member;
    size_t dependent;
    frl_layer *first;
    frl_layer *last;
} frl_group;

static bool has_mark(const frl_layer *layer, size_t mark)
{
    return layer && layer->annotation && frl_task_of(layer)->mark == mark;
}

static bool reads_from(const frl_layer *layer, size_t mark)
{
    FRL_EACH_OPERAND (use, layer) {
        if (has_mark(use->tensor->producer, mark))
            return true;
    }
    return false;
}

/* Looks both ways from one member, so that the search is as short as the group is. */
static void find_ends(frl_group *group, frl_layer *start)
{
    group->first = group->last = start;
    frl_layer *before = start->previous;
    frl_layer *after = start->next;
    for (size_t found = 1; found < group->count;) {
        if (has_mark(before, group->member)) {
            group->first = before;
            found++;
        }
        if (has_mark(after, group->member)) {
            group->last = after;
            found++;
        }
        before = before ? before->previous : NULL;
        after = after ? after->next : NULL;
    }
}

static frl_error *mark_dependents(const frl_group *group)
{
    for (frl_layer *layer = group->first; layer != group->last->next; layer = layer->next) {
        bool is_member = has_mark(layer, group->member);
        if (is_member && reads_from(layer, group->dependent))
            return frl_error_create(FRL_ERROR_BACKEND,
                                    "a substitution would form a cycle: %s needs a layer outside "
                                    "it that needs one inside",
                                    frl_layer_label_of(layer->origins).text);
        if (!is_member && (reads_from(layer, group->member) || reads_from(layer, group->dependent)))
            frl_task_of(layer)->mark = group->dependent;
    }
    return NULL;
}

static bool is_used_outside(const frl_group *group, const frl_tensor *tensor)
{
    FRL_EACH_USE (use, tensor) {
        if (!has_mark(use->layer, group->member))
            return true;
    }
    return false;
}

static void add_distinct(frl_tensor **tensors, size_t *count, frl_tensor *tensor)
{
    for (size_t i = *count; i-- > 0;) {
        if (tensors[i] == tensor)
            return;
    }
    tensors[(*count)++] = tensor;
}

static frl_layer *new_fused(frl_graph *graph, const frl_group *group, frl_layer **members)
{
    size_t most = 0;
    for (size_t i = 0; i < group->count; i++)
        most += members[i]->input_count + members[i]->output_count;
    frl_tensor **inputs = frl_graph_allocate(graph, most, sizeof(void *));
    frl_tensor **outputs = frl_graph_allocate(graph, most, sizeof(void *));
    size_t input_count = 0;
    size_t output_count = 0;
    for (size_t i = 0; inputs && outputs && i < group->count; i++) {
        FRL_EACH_OPERAND (use, members[i]) {
            if (!has_mark(use->tensor->producer, group->member))
                add_distinct(inputs, &input_count, use->tensor);
        }
        for (size_t j = 0; j < members[i]->output_count; j++) {
            if (is_used_outside(group, members[i]->outputs[j]))
                outputs[output_count++] = members[i]->outputs[j];
        }
    }

    frl_layer *fused = frl_layer_new(graph, FRL_OP_FUSED, input_count, inputs);
    if (!fused || !frl_annotate_layer(fused))
        return NULL;
    fused->resolved = true;
    fused->output_count = output_count;
    fused->outputs = outputs;
    fused->member_count = group->count;
    fused->members = members;
    fused->origins = members[0]->origins;
    for (size_t i = 1; i < group->count; i++)
        frl_layer_inherit(fused, members[i]);
    frl_task_of(fused)->backend = frl_task_of(members[0])->backend;
    frl_task_of(fused)->refusals = frl_task_of(members[0])->refusals;
    return fused;
}

/* The fused layer takes the last member's place, and whatever read an earlier one moves after it.
 */
static void put_in_place(frl_layer *fused, const frl_group *group)
{
    frl_layer *end = group->last->next;
    frl_layer_insert(fused, end);
    for (frl_layer *layer = group->first, *next; layer != fused; layer = next) {
        next = layer->next;
        if (has_mark(layer, group->dependent)) {
            frl_layer_unlink(layer);
            frl_layer_link(layer, end);
        } else if (has_mark(layer, group->member)) {
            frl_layer_unlink(layer);
            FRL_EACH_OPERAND (use, layer) {
                if (!has_mark(use->tensor->producer, group->member))
                    frl_use_unlist(use);
            }
        }
    }
}

static frl_error *fuse(frl_part *part, const char *name, const frl_group *group, void *compiled)
{
    frl_graph *graph = part->plan->graph;
    frl_layer **members = frl_graph_allocate(graph, group->count, sizeof(void *));
    frl_layer **all = frl_graph_grow(graph, (void *)part->fused, part->fused_count, sizeof(void *));
    if (!members || !all)
        return frl_out_of_memory();
    part->fused = all;
    size_t count = 0;
    for (frl_layer *layer = group->first; count < group->count; layer = layer->next) {
        if (has_mark(layer, group->member))
            members[count++] = layer;
    }

    frl_layer *fused = new_fused(graph, group, members);
    frl_layer_set_bytes(fused, FRL_ATTR_NAME, strlen(name), name);
    if (!fused || frl_graph_failed(graph))
        return frl_out_of_memory();
    fused->compiled = compiled;
    all[part->fused_count++] = fused;
    put_in_place(fused, group);
    return NULL;
}

static frl_error *find_group(frl_part *part, size_t count, const frl_layer *const *layers,
                             frl_group *group)
{
    part->plan->last_mark += 2;
    *group = (frl_group){count, part->plan->last_mark - 1, part->plan->last_mark};
    if (!count)
        return frl_error_create(FRL_ERROR_BACKEND, "a substitution has no layers");
    for (size_t i = 0; i < count; i++) {
        if (!frl_part_contains(part, layers[i]) || has_mark(layers[i], group->member))
            return frl_error_create(FRL_ERROR_BACKEND,
                                    "layer %zu of a substitution is repeated, already substituted "
                                    "or not in the part",
                                    i);
        frl_task_of(layers[i])->mark = group->member;
    }
    find_ends(group, (frl_layer *)layers[0]);
    return mark_dependents(group);
}

frl_error *frl_part_substitute(frl_part *part, const char *name, size_t count,
                               const frl_layer *const *layers, void *compiled,
                               void (*destroy)(void *compiled))
{
    frl_group group;
    frl_error *error = find_group(part, count, layers, &group);
    if (error && destroy)
        destroy(compiled);
    if (error)
        return error;
    if (destroy && !frl_plan_defer(part->plan, destroy, compiled))
        return frl_out_of_memory();
    return fuse(part, name ? name : "", &group, compiled);
}

static void undo_substitutions(frl_part *part)
{
    while (part->fused_count) {
        frl_layer *fused = part->fused[--part->fused_count];
        for (size_t i = 0; i < fused->member_count; i++)
            frl_layer_insert(fused->members[i], fused);
        frl_layer_remove(fused);
    }
}

/* ---- Finding parts ---- */

static bool is_new(const frl_layer *layer, const frl_context *backend)
{
    const frl_task *task = frl_task_of(layer);
    return task->backend == backend && !task->part && layer->op != FRL_OP_FUSED;
}

static frl_task *leader_of(frl_task *task)
{
    for (; task->group != task; task = task->group)
        task->group = task->group->group;
    return task;
}

/* A layer's level counts the times that a path to it has come into the backend's layers. A path
 * that leaves and returns rises a level, so joining only neighbours of one level makes no cycle. */
static void join_neighbours(frl_layer *layer, const frl_context *backend)
{
    frl_task *task = frl_task_of(layer);
    bool inside = is_new(layer, backend);
    task->group = task;
    task->level = 0;
    FRL_EACH_OPERAND (use, layer) {
        const frl_layer *producer = use->tensor->producer;
        size_t level =
            producer ? frl_task_of(producer)->level + (inside && !is_new(producer, backend)) : 0;
        task->level = FRL_MAX(task->level, level);
    }
    FRL_EACH_OPERAND (use, layer) {
        const frl_layer *producer = use->tensor->producer;
        if (inside && producer && is_new(producer, backend) &&
            frl_task_of(producer)->level == task->level)
            leader_of(task)->group = leader_of(frl_task_of(producer));
    }
}

static frl_part *find_parts(frl_plan *plan, const frl_context *backend)
{
    frl_graph *graph = plan->graph;
    FRL_EACH_LAYER (layer, graph) {
        if (!frl_annotate_layer(layer))
            return NULL;
        join_neighbours(layer, backend);
    }

    frl_part *parts = NULL;
    frl_part **end = &parts;
    FRL_EACH_LAYER (layer, graph) {
        if (!is_new(layer, backend))
            continue;
        frl_task *leader = leader_of(frl_task_of(layer));
        if (!leader->led) {
            leader->led = *end = frl_graph_allocate(graph, 1, sizeof(frl_part));
            if (!leader->led)
                return NULL;
            end = &leader->led->next;
        }
        frl_part *part = leader->led;
        part->plan = plan;
        part->layers = frl_graph_grow(graph, (void *)part->layers, part->count, sizeof(void *));
        if (!part->layers)
            return NULL;
        part->layers[part->count++] = layer;
        frl_task_of(layer)->part = part;
    }
    return parts;
}

static void hand_on(frl_part *part, const frl_context *backend, const frl_error *cause)
{
    frl_reason reason;
    frl_refuse(&reason, "it failed: %s", frl_error_message(cause));
    frl_log(part->plan->network->options, FRL_LOG_WARNING,
            "backend '%s' failed on %zu layers from %s: %s", backend->backend.name, part->count,
            frl_layer_label_of(part->layers[0]->origins).text, frl_error_message(cause));
    undo_substitutions(part);
    for (size_t i = 0; i < part->count; i++) {
        frl_task_of(part->layers[i])->part = frl_task_of(part->layers[i])->led = NULL;
        frl_task_refuse(part->layers[i], backend, reason.text);
    }
}

void frl_rewrite_parts(frl_plan *plan, frl_context *backend)
{
    frl_part *part = backend->backend.rewrite ? find_parts(plan, backend) : NULL;
    plan->graph->origins = (frl_origins){0};
    for (; part && !frl_graph_failed(plan->graph); part = part->next) {
        frl_error *error = backend->backend.rewrite(backend->state, part);
        if (part->workload)
            frl_workload_drop_constants(part->workload);
        if (error && frl_allows_fallback(error) && !frl_is_cancelled(plan->builder.cancellation)) {
            hand_on(part, backend, error);
            frl_error_free(error);
        } else if (error) {
            frl_graph_fail_with(plan->graph,
                                frl_error_wrap(error, "backend '%s'", backend->backend.name));
        }
    }
}
