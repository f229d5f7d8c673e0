/* The report as JSON. docs/memory.md describes its keys, which are only ever added to. */
#include "inspect/explain.h"

frl_json frl_json_into(frl_text *text)
{
    return (frl_json){frl_text_write, text, .indented_depth = 2};
}

void frl_json_origin(frl_json *json, const char *key, const frl_origin *origin)
{
    if (!origin) {
        frl_json_string(json, key, NULL);
        return;
    }
    frl_json_object(json, key);
    frl_json_unsigned(json, "index", origin->index);
    frl_json_string(json, "name", origin->name);
    frl_json_string(json, "operator", origin->operator_name);
    frl_json_end(json);
}

void frl_json_origins(frl_json *json, const char *key, frl_origins origins)
{
    frl_json_array(json, key);
    for (size_t i = 0; i < origins.count; i++)
        frl_json_origin(json, NULL, origins.items[i]);
    frl_json_end(json);
}

void frl_json_network(frl_json *json, const frl_network *network)
{
    frl_json_string(json, "model", network->model->path);
    frl_json_array(json, "backends");
    for (size_t i = 0; i < network->backend_count; i++) {
        frl_json_object(json, NULL);
        frl_json_string(json, "name", frl_network_backend_name(network, i));
        frl_json_string(json, "device", frl_network_backend_device(network, i));
        frl_json_end(json);
    }
    frl_json_end(json);
}

static void put_operator(frl_json *json, const frl_layer *layer)
{
    frl_json_string(json, "op", frl_op_name(layer->op));
    frl_json_string(json, "function",
                    frl_layer_has(layer, FRL_ATTR_FUNCTION) ? frl_detail_of_layer(layer) : NULL);
    frl_json_string(json, "name", frl_layer_origin_name(layer, 0));
}

static void put_refusals(frl_json *json, const frl_refusal *refusal)
{
    if (!refusal)
        return;
    put_refusals(json, refusal->earlier);
    frl_json_object(json, NULL);
    frl_json_string(json, "backend", refusal->backend->backend.name);
    frl_json_string(json, "reason", refusal->reason);
    frl_json_end(json);
}

static void put_operands(frl_json *json, const frl_chapter *chapter, const frl_layer *layer)
{
    frl_json_array(json, "inputs");
    for (size_t i = 0; i < layer->input_count; i++) {
        if (frl_input(layer, i))
            frl_json_unsigned(json, NULL, chapter->first_tensor + frl_input(layer, i)->id);
        else
            frl_json_string(json, NULL, NULL);
    }
    frl_json_end(json);
    frl_json_array(json, "outputs");
    for (size_t i = 0; i < layer->output_count; i++)
        frl_json_unsigned(json, NULL, chapter->first_tensor + layer->outputs[i]->id);
    frl_json_end(json);
}

static void put_layer(frl_json *json, const frl_chapter *chapter, const frl_layer *layer)
{
    const frl_task *task = frl_task_of(layer);
    frl_json_object(json, NULL);
    put_operator(json, layer);
    frl_json_unsigned(json, "stage", chapter->stage);
    if (frl_task_runs(task))
        frl_json_unsigned(json, "step", chapter->first_step + task->step);
    else
        frl_json_string(json, "step", NULL);
    frl_json_string(json, "backend", frl_backend_of_layer(layer));
    frl_json_string(json, "kernel", frl_kernel_of(layer));
    frl_json_flag(json, "view", task->role == FRL_ROLE_VIEW);
    frl_json_unsigned(json, "scratch_bytes", task->workload->scratch);
    put_operands(json, chapter, layer);

    frl_json_origins(json, "origins", layer->origins);
    frl_json_array(json, "members");
    for (size_t i = 0; i < layer->member_count; i++) {
        frl_json_object(json, NULL);
        put_operator(json, layer->members[i]);
        frl_json_end(json);
    }
    frl_json_end(json);
    frl_json_array(json, "refusals");
    put_refusals(json, task->refusals);
    frl_json_end(json);
    frl_json_end(json);
}

static void put_tensor(frl_json *json, const frl_chapter *chapter, const frl_tensor *tensor)
{
    size_t offset = 0;
    const frl_tensor *owner = frl_owner_of(tensor, &offset);
    frl_json_object(json, NULL);
    frl_json_unsigned(json, "id", chapter->first_tensor + tensor->id);
    frl_json_string(json, "name", tensor->name);
    frl_json_string(json, "dtype", frl_type_name(tensor->type));
    frl_json_shape(json, "shape", tensor->rank, tensor->dims);
    frl_json_shape(json, "strides", tensor->rank, tensor->strides);
    frl_json_unsigned(json, "bytes", frl_tensor_bytes(tensor));
    frl_json_flag(json, "constant", tensor->is_constant);
    frl_json_flag(json, "quantised", frl_is_quantised(tensor));
    frl_json_flag(json, "boundary", frl_placement_of(owner)->is_port);
    frl_json_string(json, "kind", frl_placement_of(tensor)->kind->is.name);
    frl_json_unsigned(json, "owner", chapter->first_tensor + owner->id);
    frl_json_unsigned(json, "offset", offset);
    frl_json_end(json);
}

/* Each tensor once: where it is produced, or else at its first use. */
static void put_tensors(frl_json *json, const frl_chapter *chapter)
{
    const frl_graph *graph = chapter->plan->graph;
    for (size_t i = 0; i < graph->input_count; i++)
        put_tensor(json, chapter, frl_graph_input(graph, i));
    FRL_EACH_LAYER (layer, graph) {
        FRL_EACH_OPERAND (use, layer) {
            if (use->tensor->is_constant && use == use->tensor->uses)
                put_tensor(json, chapter, use->tensor);
        }
        for (size_t i = 0; i < layer->output_count; i++)
            put_tensor(json, chapter, layer->outputs[i]);
    }
}

static void put_edge(const frl_report *report, const frl_chapter *chapter, const frl_edge *edge)
{
    frl_json *json = report->json;
    frl_json_object(json, NULL);
    frl_json_unsigned(json, "tensor", chapter->first_tensor + edge->from->id);
    frl_json_string(json, "name", edge->from->name);
    frl_json_unsigned(json, "bytes", frl_tensor_bytes(edge->from));
    frl_json_string(json, "from", edge->writer);
    frl_json_string(json, "to", edge->reader);
    frl_json_string(json, "from_kind", frl_placement_of(edge->from)->kind->is.name);
    frl_json_string(json, "to_kind", frl_placement_of(edge->to)->kind->is.name);
    frl_json_string(json, "strategy", edge->strategy);
    frl_json_end(json);
}

static void put_blocks(frl_json *json, const frl_chapter *chapter)
{
    const frl_plan *plan = chapter->plan;
    for (size_t i = 0; i < plan->block_count; i++) {
        const frl_block *block = plan->blocks[i];
        frl_json_object(json, NULL);
        if (block->tensor)
            frl_json_unsigned(json, "tensor", chapter->first_tensor + block->tensor->id);
        else
            frl_json_string(json, "tensor", NULL);
        frl_json_unsigned(json, "bytes", block->bytes);
        frl_json_unsigned(json, "first", chapter->first_step + block->first);
        frl_json_unsigned(json, "last", chapter->first_step + block->last);
        frl_json_string(json, "kind", block->kind->is.name);
        frl_json_unsigned(json, "buffer", plan->regions[block->region].index);
        frl_json_unsigned(json, "offset", block->offset);
        frl_json_end(json);
    }
}

static void put_memory(const frl_report *report)
{
    frl_json *json = report->json;
    frl_json_object(json, "memory");
    frl_json_unsigned(json, "arena_bytes", report->counters[FRL_COUNTER_ARENA]);
    frl_json_unsigned(json, "lower_bound_bytes", report->counters[FRL_COUNTER_LOWER_BOUND]);
    frl_json_unsigned(json, "boundary_bytes", report->counters[FRL_COUNTER_BOUNDARY]);
    frl_json_unsigned(json, "weight_bytes", report->counters[FRL_COUNTER_WEIGHTS]);
    frl_json_array(json, "blocks");
    for (size_t i = 0; i < report->chapter_count; i++)
        put_blocks(json, &report->chapters[i]);
    frl_json_end(json);
    frl_json_unsigned(json, "copied_bytes", report->copied_bytes);
    frl_json_end(json);
}

void frl_explain_json(const frl_report *report)
{
    frl_json *json = report->json;
    frl_json_object(json, NULL);
    frl_json_network(json, report->runner->network);
    frl_json_unsigned(json, "stages", report->chapter_count);

    frl_json_array(json, "layers");
    for (size_t i = 0; i < report->chapter_count; i++) {
        FRL_EACH_LAYER (layer, report->chapters[i].plan->graph)
            put_layer(json, &report->chapters[i], layer);
    }
    frl_json_end(json);
    frl_json_array(json, "tensors");
    for (size_t i = 0; i < report->chapter_count; i++)
        put_tensors(json, &report->chapters[i]);
    frl_json_end(json);
    frl_json_array(json, "edges");
    frl_each_edge(report, put_edge);
    frl_json_end(json);
    put_memory(report);
    frl_json_end(json);
}
