/* From tensors to blocks of memory with lifetimes, and from those to places in a runner's buffers.
 */
#include "runtime/planning/lifetimes.h"
#include "runtime/planning/plan.h"
#include "runtime/planning/strategies.h"

/* The tensor whose memory holds this one, through any view and import. */
static frl_tensor *holder_of(const frl_tensor *tensor)
{
    frl_tensor *owner = frl_owner_of(tensor, NULL);
    frl_tensor *exporter = frl_placement_of(owner)->imported_from;
    return exporter ? exporter : owner;
}

static frl_block *new_block(frl_plan *plan, frl_block block)
{
    frl_block *created = frl_graph_allocate(plan->graph, 1, sizeof block);
    frl_block **blocks =
        frl_graph_grow(plan->graph, (void *)plan->blocks, plan->block_count, sizeof(void *));
    if (!created || !blocks)
        return NULL;
    *created = block;
    created->alignment = FRL_MAX(block.alignment, block.kind->is.alignment);
    blocks[plan->block_count++] = created;
    plan->blocks = blocks;
    return created;
}

static void touch(frl_plan *plan, const frl_tensor *tensor, size_t step)
{
    const frl_tensor *holder = holder_of(tensor);
    frl_placement *placement = frl_placement_of(holder);
    if (placement->is_port || holder->is_constant)
        return;
    size_t bytes = frl_kind_bytes(placement->kind, holder) + placement->padding;
    if (!placement->block)
        placement->block = new_block(
            plan, (frl_block){placement->kind, holder, bytes, placement->alignment, step});
    if (placement->block)
        placement->block->last = step;
}

static void find_lifetimes(frl_plan *plan)
{
    FRL_EACH_LAYER (layer, plan->graph) {
        frl_task *task = frl_task_of(layer);
        task->step = plan->step_count;
        if (!frl_task_runs(task))
            continue;
        plan->step_count++;
        for (size_t i = 0; i < layer->input_count + layer->output_count; i++) {
            if (frl_operand_at(layer, i))
                touch(plan, frl_operand_at(layer, i), task->step);
        }
        if (task->workload->scratch)
            task->scratch =
                new_block(plan, (frl_block){task->backend->kinds[0], NULL, task->workload->scratch,
                                            0, task->step, task->step});
    }
}

/* The block that the tensor fills entirely, if there is one that may be reused. */
static frl_block *whole_block(const frl_tensor *tensor)
{
    const frl_tensor *owner = frl_owner_of(tensor, NULL);
    const frl_placement *placement = frl_placement_of(owner);
    bool whole = frl_tensor_bytes(tensor) == frl_tensor_bytes(owner);
    return whole && !placement->is_shared ? placement->block : NULL;
}

static bool can_overwrite(const frl_layer *layer, const frl_tensor *output, const frl_tensor *input)
{
    const frl_block *old = whole_block(input);
    const frl_block *new = whole_block(output);
    size_t step = frl_task_of(layer)->step;
    if (!old || !new || old->last != step || new->first != step || old->kind != new->kind ||
        frl_kind_bytes(old->kind, input) != frl_kind_bytes(new->kind, output) ||
        frl_tensor_count(input) != frl_tensor_count(output))
        return false;
    bool padded = frl_kind_bytes(old->kind, input) != frl_tensor_bytes(input);
    if (padded && !frl_same_shape(input, output))
        return false;
    for (size_t i = 0; i < layer->input_count + layer->output_count; i++) {
        const frl_tensor *other = frl_operand_at(layer, i);
        if (other && other != input && frl_owner_of(other, NULL) == old->tensor)
            return false;
    }
    return true;
}

/* The output's block becomes part of the input's, and is left without a tensor or any bytes. */
static void overwrite(const frl_tensor *output, const frl_tensor *input)
{
    frl_block *old = whole_block(input);
    frl_block *new = whole_block(output);
    old->last = new->last;
    old->bytes = FRL_MAX(old->bytes, new->bytes);
    old->alignment = FRL_MAX(old->alignment, new->alignment);
    frl_placement_of(new->tensor)->owner = (frl_tensor *)old->tensor;
    frl_placement_of(new->tensor)->block = NULL;
    *new = (frl_block){0};
}

static void work_in_place(frl_plan *plan)
{
    FRL_EACH_LAYER (layer, plan->graph) {
        const frl_task *task = frl_task_of(layer);
        for (size_t i = 0; task->role == FRL_ROLE_WORKLOAD && i < layer->output_count; i++) {
            uint64_t candidates = task->needs[layer->input_count + i].may_overwrite;
            for (; candidates; candidates &= candidates - 1) {
                const frl_tensor *input = frl_input(layer, (size_t)__builtin_ctzll(candidates));
                if (can_overwrite(layer, layer->outputs[i], input))
                    overwrite(layer->outputs[i], input);
            }
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < plan->block_count; i++) {
        if (plan->blocks[i]->kind)
            plan->blocks[kept++] = plan->blocks[i];
    }
    plan->block_count = kept;
}

/* A request for the blocks of one kind, or with a NULL kind for them all. */
static frl_error *describe(const frl_plan *plan, const frl_kind *kind, frl_arena *arena,
                           frl_memory_request *request)
{
    size_t most = plan->block_count;
    size_t *columns = frl_arena_allocate(arena, 6 * most, sizeof *columns);
    if (!columns)
        return frl_out_of_memory();
    size_t count = 0;
    uint64_t total = 0;
    for (size_t i = 0; i < most; i++) {
        const frl_block *block = plan->blocks[i];
        const size_t row[] = {block->bytes, block->alignment, block->first, block->last};
        if (kind && block->kind != kind)
            continue;
        for (size_t column = 0; column < FRL_COUNT_OF(row); column++)
            columns[column * most + count] = row[column];
        count++;
        total += FRL_MIN(block->bytes, SIZE_MAX / 2) + block->alignment;
        if (total > SIZE_MAX / 2)
            return frl_error_create(FRL_ERROR_LIMIT, "its tensors are more than can be addressed");
    }
    *request = (frl_memory_request){.size = sizeof *request,
                                    .count = count,
                                    .bytes = columns,
                                    .alignments = columns + most,
                                    .first = columns + 2 * most,
                                    .last = columns + 3 * most,
                                    .offsets_allowed = kind && kind->is.flags & FRL_BUFFER_OFFSETS,
                                    .buffers = columns + 4 * most,
                                    .offsets = columns + 5 * most};
    return NULL;
}

static frl_error *run_strategy(const frl_options *options, frl_arena *arena,
                               const frl_memory_request *request)
{
    if (options->strategy)
        FRL_TRY(options->strategy(options->strategy_user, request));
    else if (request->offsets_allowed && frl_option_is(options, "memory_strategy", "offsets"))
        FRL_TRY(frl_place_at_offsets(arena, request));
    else
        FRL_TRY(frl_place_in_buffers(arena, request));
    return frl_check_placement(arena, request);
}

/* Each is filled out so that they could lie end to end, as they do in an arena that is lent. */
static void count_buffers(frl_plan *plan, size_t first_region)
{
    for (size_t i = first_region; i < plan->region_count; i++) {
        frl_region *region = &plan->regions[i];
        if (i + 1 < plan->region_count)
            region->bytes = frl_round_up(region->bytes, region[1].alignment);
        plan->arena_bytes += region->bytes;
    }
}

static bool fits_buffers(const frl_kind *kind, const frl_memory_request *request)
{
    const size_t most = kind->is.largest_bytes ? kind->is.largest_bytes(kind->state) : SIZE_MAX;
    for (size_t i = 0; i < request->count; i++) {
        if (request->offsets[i] + request->bytes[i] > most)
            return false;
    }
    return true;
}

static frl_error *place_kind(frl_plan *plan, const frl_kind *kind, frl_arena *arena)
{
    frl_memory_request request = {0};
    FRL_TRY(describe(plan, kind, arena, &request));
    if (!request.count)
        return NULL;
    FRL_TRY(frl_error_wrap(run_strategy(plan->network->options, arena, &request),
                           "the memory strategy, on '%s' memory", kind->is.name));
    if (!fits_buffers(kind, &request)) {
        memset(request.offsets, 0, request.count * sizeof *request.offsets);
        FRL_TRY(frl_place_in_buffers(arena, &request));
    }

    size_t first_region = plan->region_count;
    size_t *regions = frl_arena_allocate(arena, request.count, sizeof *regions);
    for (size_t i = 0, row = 0; regions && i < plan->block_count; i++) {
        frl_block *block = plan->blocks[i];
        if (block->kind != kind)
            continue;
        size_t buffer = request.buffers[row];
        if (!regions[buffer])
            regions[buffer] =
                frl_plan_add_region(plan, (frl_region){FRL_REGION_BUFFER, kind, buffer});
        block->region = regions[buffer];
        block->offset = request.offsets[row++];
        frl_region *region = &plan->regions[block->region];
        region->bytes = FRL_MAX(region->bytes, block->offset + block->bytes);
        region->alignment = FRL_MAX(region->alignment, block->alignment);
    }
    count_buffers(plan, first_region);
    return regions ? NULL : frl_out_of_memory();
}

static frl_error *place_blocks(frl_plan *plan, frl_arena *arena)
{
    const frl_kinds *kinds = &plan->network->kinds;
    frl_memory_request all = {0};
    FRL_TRY(describe(plan, NULL, arena, &all));
    FRL_TRY(frl_lower_bound(arena, &all, &plan->lower_bound_bytes));
    for (size_t i = 0; i < kinds->count; i++)
        FRL_TRY(place_kind(plan, &kinds->items[i], arena));
    return NULL;
}

static void measure_ports(frl_plan *plan)
{
    for (size_t i = 0; i < plan->region_count; i++) {
        frl_region *port = &plan->regions[i];
        if (port->origin != FRL_REGION_PORT)
            continue;
        port->bytes = frl_kind_bytes(port->kind, port->tensor);
        port->alignment =
            FRL_MAX(frl_placement_of(port->tensor)->alignment, frl_type_size(port->tensor->type));
        plan->boundary_bytes += port->bytes;
    }
}

void frl_plan_memory(frl_plan *plan)
{
    measure_ports(plan);
    find_lifetimes(plan);
    if (frl_graph_failed(plan->graph))
        return;
    if (frl_option_number(plan->network->options, "in_place"))
        work_in_place(plan);
    frl_arena arena = {.allocator = plan->network->allocator};
    frl_error *error = place_blocks(plan, &arena);
    if (error)
        frl_graph_fail_with(plan->graph, error);
    frl_arena_free(&arena);
}
