/* The flat lists that a runner walks: steps, the locations of their operands, and segments. */
#include "graph/constant.h"
#include "runtime/claims.h"

enum {
    /* A table that the file misaligns is worth copying whole, for its rows, up to this size. */
    LARGEST_COPIED_TABLE = 16 << 20
};

typedef struct frl_upload {
    frl_network *network;
    const frl_resolver *resolver;
    const frl_placement *placement;
    const frl_tensor *constant;
    size_t bytes;
} frl_upload;

static frl_error *write_constant(const frl_upload *upload, const frl_memory *memory)
{
    const frl_network *network = upload->network;
    const frl_tensor *constant = upload->constant;
    if (frl_kind_is_host(memory->kind)) {
        memset((char *)memory->handle + frl_tensor_bytes(constant), 0,
               upload->bytes - frl_tensor_bytes(constant));
        return frl_constant_read(constant, upload->resolver, network->allocator, memory->handle);
    }
    int64_t packed[FRL_MAX_RANK];
    frl_dense_strides(constant, 1, packed);
    void *values = frl_allocate_raw(network->allocator, frl_tensor_bytes(constant), 1);
    frl_error *error =
        values ? frl_constant_read(constant, upload->resolver, network->allocator, values)
               : frl_out_of_memory();
    if (!error)
        error = frl_transfer(constant, (frl_operand){network->kinds.items, values, 0, packed},
                             (frl_operand){memory->kind, memory->handle, 0, constant->strides});
    frl_release(network->allocator, values);
    return error;
}

static frl_error *fill_upload(void *argument, void *memory)
{
    const frl_upload *upload = argument;
    const frl_placement *placement = upload->placement;
    FRL_TRY(frl_memory_create(placement->kind, upload->bytes, placement->alignment, memory));
    frl_error *error = write_constant(upload, memory);
    if (error)
        frl_memory_destroy(memory);
    return error;
}

static void destroy_upload(void *memory)
{
    frl_memory_destroy(memory);
}

/* A constant is read where it lies if it can be. Otherwise all plans share one copy of it. */
static frl_error *place_constant(frl_workload *reader, const frl_placement *placement,
                                 const frl_tensor *constant, void **handle)
{
    *handle = (void *)frl_constant_aligned(constant);
    if (*handle && frl_kind_is_host(placement->kind) && !placement->padding &&
        (uintptr_t)*handle % FRL_MAX(placement->alignment, 1) == 0)
        return frl_constant_keep_sources(constant);

    frl_upload upload = {reader->network, reader->resolver, placement, constant,
                         frl_kind_bytes(placement->kind, constant) + placement->padding};
    const uint64_t key[] = {frl_tensor_key(constant), upload.bytes, placement->alignment};
    frl_shared shared = {.size = sizeof shared,
                         .key = key,
                         .key_bytes = sizeof key,
                         .bytes = sizeof(frl_memory),
                         .fill = fill_upload,
                         .argument = &upload,
                         .destroy = destroy_upload,
                         .device_bytes = upload.bytes};
    frl_store_entry *entry = NULL;
    FRL_TRY(frl_workload_hold(reader, placement->kind, &shared, &entry));
    *handle = ((const frl_memory *)frl_store_memory(entry))->handle;
    return NULL;
}

static bool may_be_misaligned(const frl_tensor *constant)
{
    FRL_EACH_USE (use, constant) {
        const frl_operand_needs *needs =
            use->layer ? &frl_task_of(use->layer)->needs[use - use->layer->inputs] : NULL;
        if (!needs || (needs->alignment != 1 && !needs->packed))
            return false;
    }
    return true;
}

/* Plans for different shapes take different rows of a table, and can all read them in the table. */
static frl_error *find_constant(frl_workload *reader, const frl_tensor *constant, void **handle)
{
    const frl_placement *placement = frl_placement_of(constant);
    const bool is_plain = frl_kind_is_host(placement->kind) && !placement->padding &&
                          placement->alignment <= frl_type_size(constant->type);
    *handle = (void *)constant->stored;
    if (is_plain && constant->stored && !constant->data && may_be_misaligned(constant))
        return frl_constant_keep_sources(constant);
    const bool may_share = is_plain && reader->shapes_vary && !frl_constant_aligned(constant);
    size_t offset = 0;
    const frl_tensor *table = may_share ? frl_constant_table(constant, &offset) : NULL;
    if (!table || (!frl_constant_aligned(table) && frl_tensor_bytes(table) > LARGEST_COPIED_TABLE))
        return place_constant(reader, placement, constant, handle);
    FRL_TRY(place_constant(reader, placement, table, handle));
    *handle = (char *)*handle + offset;
    return NULL;
}

static size_t bytes_in_place(const frl_tensor *constant, const void *handle)
{
    const size_t bytes = frl_tensor_bytes(constant);
    if (bytes <= FRL_SMALL_CONSTANT_BYTES || constant->varies_with_plan ||
        handle != frl_constant_address(constant))
        return 0;
    return bytes - (constant->extent ? FRL_MIN(constant->extent->bytes, bytes) : 0);
}

static frl_location locate(frl_plan *plan, const frl_layer *layer, const frl_tensor *tensor)
{
    size_t offset = 0;
    const frl_tensor *owner = frl_owner_of(tensor, &offset);
    frl_placement *placement = frl_placement_of(owner);
    if (placement->block)
        return (frl_location){placement->block->region, placement->block->offset + offset};
    if (!placement->region && placement->imported_from) {
        frl_location home = locate(plan, layer, placement->imported_from);
        placement->region = frl_plan_add_region(
            plan, (frl_region){FRL_REGION_IMPORT, placement->kind, home.region, home.offset,
                               frl_kind_bytes(placement->kind, owner) + placement->padding});
    } else if (!placement->region) {
        frl_region region = {FRL_REGION_CONSTANT, placement->kind};
        frl_error *error = find_constant(frl_task_of(layer)->workload, owner, &region.handle);
        if (error)
            frl_graph_fail_with(plan->graph, frl_layer_wrap_error(layer, error));
        plan->in_place_bytes += bytes_in_place(owner, region.handle);
        placement->region = frl_plan_add_region(plan, region);
    }
    return (frl_location){placement->region, offset};
}

static void add_step(frl_plan *plan, const frl_layer *layer)
{
    const frl_task *task = frl_task_of(layer);
    plan->steps[task->step] = (frl_step){layer, plan->slot_count};
    for (size_t i = 0; i < layer->input_count + layer->output_count; i++) {
        const frl_tensor *operand = frl_operand_at(layer, i);
        if (operand && !task->needs[i].packed && !frl_graph_failed(plan->graph)) {
            plan->slots[plan->slot_count] = locate(plan, layer, operand);
            frl_claims_settle(plan, operand, plan->stage->shapes_vary);
        }
        plan->slot_count++;
    }
    if (task->scratch)
        plan->slots[plan->slot_count] =
            (frl_location){task->scratch->region, task->scratch->offset};
    plan->slot_count++;

    if (!plan->segment_count || plan->segments[plan->segment_count - 1].backend != task->backend)
        plan->segments[plan->segment_count++] = (frl_segment){task->backend, task->step};
    plan->segments[plan->segment_count - 1].count++;
}

static bool lies_in_port(const frl_tensor *tensor)
{
    return frl_placement_of(frl_owner_of(tensor, NULL))->is_port;
}

/* Counts what moves without being computed on, and would not have to if memory could be shared. */
static void count_copies(frl_plan *plan, const frl_layer *layer)
{
    frl_role role = frl_task_of(layer)->role;
    bool moves = layer->op == FRL_OP_COPY || layer->op == FRL_OP_RESHAPE ||
                 layer->op == FRL_OP_BITCAST || layer->op == FRL_OP_SLICE ||
                 layer->op == FRL_OP_CONCAT;
    if (!moves || role == FRL_ROLE_SHARE)
        return;
    size_t bytes = frl_tensor_bytes(layer->outputs[0]);
    if (role == FRL_ROLE_TRANSFER &&
        (lies_in_port(frl_input(layer, 0)) || lies_in_port(layer->outputs[0])))
        plan->io_copied_bytes += bytes;
    else
        plan->copied_bytes += bytes;
}

void frl_schedule(frl_plan *plan)
{
    frl_graph *graph = plan->graph;
    size_t slot_count = 0;
    FRL_EACH_LAYER (layer, graph)
        slot_count += layer->input_count + layer->output_count + 1;
    plan->steps = frl_graph_allocate(graph, plan->step_count, sizeof *plan->steps);
    plan->segments = frl_graph_allocate(graph, plan->step_count, sizeof *plan->segments);
    plan->slots = frl_graph_allocate(graph, slot_count, sizeof *plan->slots);
    for (frl_layer *layer = graph->first; layer && !frl_graph_failed(graph); layer = layer->next) {
        if (frl_task_runs(frl_task_of(layer))) {
            add_step(plan, layer);
            count_copies(plan, layer);
        }
    }
}
