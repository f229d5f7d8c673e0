/* Each stage keeps its latest plans. They are built outside the lock, and one that leaves the cache
 * lives on while a runner holds it. */
#include "runtime/caches/decoding.h"

size_t frl_plan_key(const frl_stage *stage, const frl_plan_request *request, int64_t *words)
{
    size_t length = stage->input_count + stage->output_count;
    for (size_t i = 0; words && i < length; i++)
        words[i] = (int64_t)request->kinds[i]->index;
    for (size_t i = 0; i < stage->input_count; i++) {
        const frl_tensor *input = request->inputs[i];
        size_t shape_words = 1 + (size_t)input->rank;
        size_t bytes = stage->inputs[i].keyed ? frl_tensor_bytes(input) : 0;
        size_t value_words = frl_divide_up(bytes, sizeof *words);
        if (words) {
            words[length] = input->rank;
            memcpy(&words[length + 1], input->dims, (size_t)input->rank * sizeof *words);
        }
        length += shape_words + value_words;
        if (words && bytes) {
            words[length - 1] = 0;
            memcpy(&words[length - value_words], input->data, bytes);
        }
    }
    return length;
}

bool frl_plan_matches(const frl_plan *plan, const frl_plan_request *request)
{
    if (plan->key_length != request->key_length ||
        !plan->decoding != (request->kind == FRL_PLAN_EXACT))
        return false;
    if (!plan->decoding)
        return !memcmp(plan->key, request->key, plan->key_length * sizeof *plan->key);
    for (size_t i = 0; i < plan->key_length; i++) {
        if (plan->key[i] != request->key[i] && !plan->decoding->varying_words[i])
            return false;
    }
    return true;
}

static void push(frl_stage *stage, frl_plan *plan)
{
    plan->next = stage->plans;
    stage->plans = plan;
    atomic_fetch_add(&plan->references, 1);
}

/* Moves the plan to the front, with a reference for the caller. */
static frl_plan *find(frl_stage *stage, const frl_plan_request *request)
{
    for (frl_plan **link = &stage->plans; *link; link = &(*link)->next) {
        frl_plan *plan = *link;
        if (frl_plan_matches(plan, request)) {
            *link = plan->next;
            push(stage, plan);
            return plan;
        }
    }
    return NULL;
}

static frl_plan *evict(frl_stage *stage, size_t cache_size)
{
    frl_plan **link = &stage->plans;
    for (size_t kept = 0; *link && kept < cache_size; kept++)
        link = &(*link)->next;
    frl_plan *evicted = *link;
    *link = NULL;
    return evicted;
}

/* A forked child cannot trust lists that a thread of its parent was changing, and starts anew. */
static void lock_cache(frl_network *network)
{
    if (frl_lock_take(&network->cache_lock, NULL) == FRL_LOCK_TAKEN)
        return;
    for (size_t i = 0; i < network->stage_count; i++)
        network->stages[i]->plans = NULL;
}

frl_error *frl_plan_get(frl_network *network, frl_stage *stage, const frl_plan_request *request,
                        frl_plan **plan)
{
    lock_cache(network);
    *plan = find(stage, request);
    frl_lock_release(&network->cache_lock);
    if (*plan || request->kind == FRL_PLAN_KNOWN_DECODING)
        return NULL;

    frl_plan *built = NULL;
    FRL_TRY(frl_plan_build(network, stage, request, &built));
    network->plans_built++;

    /* Another thread may have built the same meanwhile. */
    frl_plan *surplus = built;
    lock_cache(network);
    *plan = find(stage, request);
    if (!*plan) {
        *plan = built;
        push(stage, built);
        surplus = evict(stage, network->cache_size);
    }
    frl_lock_release(&network->cache_lock);
    frl_plan_release(surplus);
    return NULL;
}

void frl_plan_cache_clear(frl_network *network)
{
    lock_cache(network);
    for (size_t i = 0; i < network->stage_count; i++) {
        frl_stage *stage = network->stages[i];
        while (stage->plans) {
            frl_plan *plan = stage->plans;
            stage->plans = plan->next;
            frl_plan_release(plan);
        }
    }
    frl_lock_release(&network->cache_lock);
}

static frl_error *plan_fixed(frl_network *network, frl_stage *stage)
{
    frl_arena *arena = &network->builder.arena;
    size_t port_count = stage->input_count + stage->output_count;
    const frl_tensor **inputs = frl_arena_allocate(arena, stage->input_count, sizeof(void *));
    const frl_kind **kinds = frl_arena_allocate(arena, port_count, sizeof(void *));
    if (!inputs || !kinds)
        return frl_out_of_memory();
    for (size_t i = 0; i < stage->input_count; i++)
        inputs[i] = stage->inputs[i].tensor;
    for (size_t i = 0; i < port_count; i++)
        kinds[i] = &network->kinds.items[0];

    frl_plan_request request = {inputs, kinds, .cancellation = network->builder.cancellation};
    int64_t *key = frl_arena_allocate(arena, frl_plan_key(stage, &request, NULL), sizeof *key);
    if (!key)
        return frl_out_of_memory();
    request.key_length = frl_plan_key(stage, &request, key);
    request.key = key;
    frl_plan *plan = NULL;
    FRL_TRY(frl_plan_get(network, stage, &request, &plan));
    frl_plan_release(plan);
    return NULL;
}

frl_error *frl_plan_ahead(frl_network *network)
{
    const frl_program *program = network->program;
    for (size_t i = 0; i < program->stage_count; i++) {
        if (program->stages[i]->kind == FRL_STAGE_LAYERS && !program->stages[i]->shapes_vary)
            FRL_TRY(plan_fixed(network, program->stages[i]));
    }
    return NULL;
}
